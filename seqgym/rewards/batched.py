"""Rewards that score many outputs in one call, and finding the example on which one fails."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import islice
from typing import Any, NoReturn

from seqgym.core.errors import UsageError
from seqgym.core.plugins import attribute_error
from seqgym.core.printing import shortened
from seqgym.metrics.base import Metric, References
from seqgym.rewards.completions import Completions

Value = float | list[float] | None
"""An output's reward, or one for each of its ids, or None where the reward does not apply."""

_FLOAT32_MAX = 3.4e38


@dataclass(frozen=True)
class BatchedMetric(Metric):
    """It may read a whole example. Its corpus score is the mean, which `rewards.reports` takes."""

    @abstractmethod
    def score_batch(self, batch: Completions) -> Any:
        """A `Value` for each output. They are checked afterwards."""

    @property
    def is_per_token(self) -> bool | None:
        """Whether it gives rewards for single tokens; None until that has been seen."""
        return False

    def prepare(self) -> None:
        """Load and check whatever it needs."""

    def score(self, hypothesis: str, references: Sequence[str]) -> NoReturn:
        raise UsageError(f"The metric {self.display_name} cannot compare two texts by themselves.")

    def corpus_score(self, hypotheses: Sequence[str], references: References) -> NoReturn:
        self.score("", ())

    def values(self, batch: Completions) -> list[Value]:
        """The checked values, from one call. An error gains a note of the example at fault."""
        if not len(batch):
            return []
        try:
            values = self._unchecked_values(batch)
        except Exception as error:
            attribute_error(
                error,
                "The reward",
                f" on {self._failing_example(batch)}, in the metric {self.display_name}",
            )
            raise
        checked = []
        for place, (value, row) in enumerate(zip(values, batch.rows, strict=True)):
            try:
                checked.append(self._checked(value, len(row.ids)))
            except UsageError as error:
                attribute_error(error, "The reward", f" on {batch.describe(place)}")
                raise
        return checked

    def _unchecked_values(self, batch: Completions) -> Sequence[Any]:
        values = self.score_batch(batch)
        is_ordered = not isinstance(values, str | bytes | Mapping | Set)
        if not (is_ordered and isinstance(values, Iterable)) or getattr(values, "ndim", 1) == 0:
            raise UsageError(
                f"The metric {self.display_name} returned {shortened(repr(values))}. "
                "It must return a list, with a reward for each completion."
            )
        values = _listed(values, len(batch))
        if len(values) != len(batch):
            raise UsageError(
                f"The metric {self.display_name} returned {len(values)} rewards for {len(batch)} "
                "completions. It must return one for each."
            )
        return values

    def _checked(self, value: Any, tokens: int) -> Value:
        if not isinstance(value := _as_python(value), list | tuple):
            return None if value is None else finite(value, self.display_name)
        if len(value) != tokens:
            raise UsageError(
                f"The metric {self.display_name} returned a list of {len(value)} rewards for an "
                f"output of {tokens} tokens. It needs one for each of its completion_ids."
            )
        return [finite(each, self.display_name) for each in value]

    def _failing_example(self, batch: Completions) -> str:
        """Bisects the batch for as long as one half fails by itself."""
        while len(batch) > 1:
            middle = len(batch) // 2
            half = next(filter(self._fails, (batch[:middle], batch[middle:])), None)
            if half is None:
                return f"a batch of {len(batch)} outputs, the first {batch.describe(0)}"
            batch = half
        return batch.describe(0)

    def _fails(self, batch: Completions) -> bool:
        try:
            self._unchecked_values(batch)
        except Exception:
            return True
        return False


def finite(value: Any, label: str, advice: str = "") -> float:
    """What a user's function returned, as a number."""
    try:
        is_number = math.fabs(value) <= _FLOAT32_MAX
    except (OverflowError, TypeError, ValueError):
        is_number = False
    if not is_number:
        raise UsageError(
            f"The metric {label} returned {shortened(repr(value))}. "
            f"It must return a finite number, which 32 bits can hold.{advice}"
        )
    return float(value)


def nothing_applies(where: str, metric: Metric) -> UsageError:
    """For an output on which every term of the reward returned None."""
    labels = " and ".join(part.display_name for part in metric.parts)
    error = UsageError(
        f"The metric {labels} returned None, so the output has no reward. None leaves one term "
        "out of a sum, and some other term must then give a number."
    )
    attribute_error(error, "The reward", f" on {where}")
    return error


def _listed(values: Any, count: int) -> list[Any]:
    """Arrays that all hold one number, as a model's `[rows, 1]` does, are rewards of outputs."""
    if getattr(values, "ndim", 0) == 1:
        return values.tolist()
    values = list(values if hasattr(values, "__len__") else islice(values, count + 1))
    shapes = (getattr(value, "shape", None) for value in values if value is not None)
    if all(shape is not None and math.prod(shape) == 1 for shape in shapes):
        return [None if value is None else value.item() for value in values]
    return values


def _as_python(value: Any) -> Any:
    """From an array or a tensor."""
    return value.tolist() if hasattr(value, "tolist") else value
