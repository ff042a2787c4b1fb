"""A user's function as a metric: of one output and its references, or batched as in TRL."""

import asyncio
import copy
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.core.plugins import attribute_error, takes
from seqgym.data.conversations import Conversation
from seqgym.data.examples import Example, columns_of
from seqgym.metrics.base import Detokenizer, Metric, PrefixScorer
from seqgym.rewards.batched import BatchedMetric, Value, finite
from seqgym.rewards.completions import Completions, describe_output

MetricFunction = Callable[..., Any]
_OUTPUTS = {"completions", "completion_ids"}


@dataclass(frozen=True)
class Function(Metric):
    """Its values are not scaled, and its corpus score is their mean."""

    name = "function"
    corpus_scale = 1
    needs_references = False

    function: MetricFunction

    @property
    def display_name(self) -> str:
        return getattr(self.function, "__qualname__", type(self.function).__qualname__)

    @property
    def own_name(self) -> str:
        function = self.function.func if isinstance(self.function, partial) else self.function
        return getattr(function, "__name__", type(function).__name__).strip("<>_")

    @property
    def signature(self) -> str:
        return f"mean of {self.display_name}"


@dataclass(frozen=True)
class FunctionMetric(Function):
    """A function of (hypothesis, references)."""

    def __post_init__(self) -> None:
        if not takes(self.function, 2):
            raise UsageError(
                f"The metric {self.display_name} must take two arguments: "
                "(hypothesis, references). A batched one takes completions and **kwargs."
            )

    def score(self, hypothesis: str, references: Sequence[str]) -> float:
        value = self.function(hypothesis, references)
        advice = " To be batched, it must take completions and **kwargs." * (type(value) is list)
        return finite(value, self.display_name, advice)


@dataclass(frozen=True)
class BatchedFunction(Function, BatchedMetric):
    """A function that is called as `GRPOTrainer._calculate_rewards` of TRL 1.20 calls one."""

    reads_columns = True

    _kinds: set[type] = field(default_factory=set, compare=False, repr=False)
    """Of the values that it has returned."""

    @property
    def is_per_token(self) -> bool | None:
        return list in self._kinds if self._kinds else None

    def values(self, batch: Completions) -> list[Value]:
        values = super().values(batch)
        self._kinds.update(type(value) for value in values if value is not None)
        return values

    def score_batch(self, batch: Completions) -> Any:
        arguments: dict[str, Any] = {
            **arguments_of(batch),
            "trainer_state": copy.copy(batch.ledger.trainer_state),
            "log_metric": lambda name, value: batch.ledger.log(name, value),
            "log_extra": lambda column, values: None,  # There is no table of completions.
        }
        try:
            inspect.signature(self.function).bind(**arguments)
        except TypeError as error:
            raise UsageError(
                f"The metric {self.display_name} cannot be called: {error}. It is given "
                f"{', '.join(arguments)}."
            ) from None
        values = self.function(**arguments)
        return _run_async(values) if inspect.isawaitable(values) else values


def arguments_of(batch: Completions) -> dict[str, list]:
    """What a batched function is told of each output."""
    rows = [columns_of(row.example) for row in batch.rows]
    prompts, completions = [], []
    for row, columns, text in zip(batch.rows, rows, batch.raw_texts, strict=True):
        source: Any = columns.get("prompt", row.example.source)
        is_chat = isinstance(source, Conversation)
        prompts.append([*map(dict, source.messages)] if is_chat else source)
        completions.append([{"role": "assistant", "content": text}] if is_chat else text)
    return {
        "references": [[*texts] for texts in batch.references],
        "finished": [row.finished for row in batch.rows],
        **{name: [_copied(each[name]) for each in rows] for name in rows[0] if name != "prompt"},
        "prompts": prompts,
        "completions": completions,
        "completion_ids": [[*row.ids] for row in batch.rows],
    }


def _copied(value: Any) -> Any:
    """So that a function which changes a list or a dictionary does not change the data."""
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return [*map(_copied, value)] if type(value) is list else value


def as_metric(function: MetricFunction) -> Function:
    """It is batched if it takes `**kwargs`, and `completions` or `completion_ids`."""
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # Some built-in functions have no signature.
        return FunctionMetric(function)
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
    is_batched = takes_any and _OUTPUTS & parameters.keys()
    return BatchedFunction(function) if is_batched else FunctionMetric(function)


def functions_in(metric: Metric) -> list[Function]:
    return [part for part in metric.parts if isinstance(part, Function)]


def _run_async(awaitable: Awaitable) -> Any:
    async def result() -> Any:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(result(), _event_loop(os.getpid())).result()


@cache
def _event_loop(process: int) -> asyncio.AbstractEventLoop:
    """One for all calls, since clients are bound to theirs. A notebook's own is always busy."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def score_example(metric: Metric, output: str, example: Example, index: int, split: str) -> float:
    """An exception keeps its type, and gains a note that names the example."""
    try:
        return metric.score(output, example.references)
    except Exception as error:
        where = describe_output(output, example, index, split)
        attribute_error(error, "The reward", f" on {where}, in the metric {metric.display_name}")
        raise


class FunctionScorer(PrefixScorer):
    """Scores with a function of one output, whose errors are given the example."""

    def __init__(
        self, metric: Metric, examples: Sequence[Example], split: str, tokenizer: Detokenizer
    ) -> None:
        super().__init__(metric, (), tokenizer)
        self._examples, self._split = examples, split

    def _score(self, text: str, index: int) -> float:
        return score_example(self._metric, text, self._examples[index], index, self._split)
