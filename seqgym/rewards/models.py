"""Rewards from Hugging Face models. torch is imported only when one of them is used."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import cycle, islice
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from seqgym import huggingface
from seqgym.core.errors import UsageError, unknown
from seqgym.data.chat_templates import messages_of, rendered, require_written
from seqgym.data.conversations import Conversation
from seqgym.data.examples import rows_of
from seqgym.data.task import Task
from seqgym.data.word_lists import evenly_spaced
from seqgym.metrics.base import Metric
from seqgym.rewards.batched import BatchedMetric
from seqgym.rewards.completions import Completions
from seqgym.rewards.sentence_transformers import Head, head_of
from seqgym.rewards.sums import with_parts

_TOKENS_IN_BATCH = 4096
Inputs = Mapping[str, list[int]]
"""What a tokenizer makes of one text, or of one pair."""


@dataclass(frozen=True)
class ModelMetric(BatchedMetric):
    model: str
    """A name on the Hub, or a folder."""
    device: str | None = None
    """By default the run's, and outside a run the CPU."""
    version: Literal[1, 2] = 2
    """Version 1 joins a pair, cuts off a text's end, and ignores regression and pooling."""
    _auto_class: ClassVar[str]

    def prepare(self) -> None:
        self._loaded()

    @cached_property
    def _files(self) -> tuple[str, tuple]:
        """Stamped once, so that a reward does not change in the middle of a run."""
        name = huggingface.located(self.model)
        return name, huggingface.stamp(name)

    def _loaded(self) -> tuple[Any, Any]:
        return _load(self._auto_class, *self._files, self.device or "cpu")

    @cached_property
    def _room(self) -> int:
        """The most tokens that the model reads."""
        network, tokenizer = self._loaded()
        positions = max(0, getattr(network.config, "max_position_embeddings", None) or 0)
        table = getattr(
            getattr(network.base_model, "embeddings", None), "position_embeddings", None
        )
        if (padding := getattr(table, "padding_idx", None)) is not None:
            positions -= padding + 1  # RoBERTa counts on from its padding id.
        return min(positions or _TOKENS_IN_BATCH, self._head().length or tokenizer.model_max_length)

    def _head(self) -> Head:
        return Head()

    def _inputs(self, source: str, output: str) -> Inputs:
        return self._encoded(output)

    def _encoded(self, text: str, cut: bool = False, **options: bool) -> Inputs:
        cut, text = cut or self.version == 1, self._head().prompted(text)
        limit = self._room if cut else None
        return self._loaded()[1](text, truncation=cut, max_length=limit, verbose=False, **options)

    def _fitting(self, inputs: Inputs) -> Inputs:
        if (length := len(inputs["input_ids"])) > self._room:
            raise UsageError(
                f"{self.model} has {self._room} positions, and needs {length} to read an output "
                "whole. An output is never cut: start a new run with a lower max_length "
                "(--max-length), or use a model that reads more."
            )
        return inputs

    def _forward(self, rows: Sequence[Inputs], read: Callable[[Any, Any], Any]) -> list[NDArray]:
        """For each of them, its row of `read(model's output, attention mask)`."""
        torch, (network, tokenizer) = huggingface.library("torch"), self._loaded()
        # Attention needs one token at least, where an empty text would have none.
        ids = [row["input_ids"] or [tokenizer.eos_token_id or 0] for row in rows]
        segments = [row.get("token_type_ids", []) for row in rows]
        pad_id = getattr(network.config, "pad_token_id", None)
        switch = huggingface.rope_switch(network.config) or self._room
        waiting = sorted(range(len(rows)), key=lambda place: -len(ids[place]))
        results: dict[int, NDArray] = {}

        def padded(lists: Sequence[list[int]], filler: Any) -> Any:
            filled = [row + [filler] * (len(lists[0]) - len(row)) for row in lists]
            return torch.tensor(filled, device=network.device)

        while waiting:
            width = len(ids[waiting[0]])
            count = 1 if pad_id is None or width > switch else max(1, _TOKENS_IN_BATCH // width)
            places, waiting = waiting[:count], waiting[count:]
            mask = padded([[1] * len(ids[place]) for place in places], 0)
            inputs = {"input_ids": padded([ids[place] for place in places], pad_id)}
            if self.version > 1 and any(any(segments[place]) for place in places):
                inputs["token_type_ids"] = padded([segments[place] for place in places], 0)
            with torch.no_grad():
                found = read(network(**inputs, attention_mask=mask), mask)
            results |= dict(zip(places, found.cpu().numpy(), strict=True))
        return [results[place] for place in range(len(rows))]


@dataclass(frozen=True)
class Classifier(ModelMetric):
    """A Hugging Face classifier's probability of a label, or a reward model's raw output."""

    name = "classifier"
    needs_references = False
    _auto_class = "AutoModelForSequenceClassification"

    label: str | None = None
    """Its name or its number. A model with one output needs none."""
    with_source: bool = False
    """Whether it reads the source too. A chat model gets both in its template, a cross-encoder gets
    a pair, and any other model the source, a space and the output."""

    def prepare(self) -> None:
        self._column()

    def score_batch(self, batch: Completions) -> list[float]:
        column, kind = self._column(), self._loaded()[0].config.problem_type
        sources = [row.example.source if self.with_source else "" for row in batch.rows]
        pairs = [
            (source, raw if self._is_prefilled(source) else text)
            for source, text, raw in zip(sources, batch.texts, batch.raw_texts, strict=True)
        ]
        distinct = [*dict.fromkeys(pairs)]

        def read(output: Any, _: Any) -> Any:
            if kind == "multi_label_classification":
                return output.logits.sigmoid()
            is_raw = output.logits.shape[1] == 1 or (kind == "regression" and self.version > 1)
            return output.logits if is_raw else output.logits.softmax(dim=1)

        found = self._forward([self._fitting(self._inputs(*pair)) for pair in distinct], read)
        results = dict(zip(distinct, found, strict=True))
        return [float(results[pair][column]) for pair in pairs]

    def _inputs(self, source: str, output: str) -> Inputs:
        """A source that is too long loses its end in a pair, and otherwise its beginning."""
        tokenizer = self._loaded()[1]
        if not self.with_source:
            return self._encoded(output)
        if self.version > 1 and not tokenizer.chat_template and _reads_pairs(tokenizer):
            # As batches, since the library takes a single empty output for no pair.
            shortest = tokenizer([tokenizer.unk_token or "a"], [output], verbose=False)
            self._fitting({"input_ids": shortest["input_ids"][0]})
            pair = tokenizer([source], [output], truncation="only_first", max_length=self._room)
            return {name: rows[0] for name, rows in pair.items()}

        def without(count: int) -> Inputs:
            if not tokenizer.chat_template:
                return self._encoded(f"{source[count:]} {output}")
            text = self._chat(source, output, count)
            return self._encoded(text, add_special_tokens=False)

        def fits(count: int) -> bool:
            return len(without(count)["input_ids"]) <= self._room

        if len((whole := without(0))["input_ids"]) <= self._room:
            return whole
        return without(bisect_left(range(len(source)), True, key=fits))

    def _chat(self, source: str, output: str, cut: int) -> str:
        """In the template, less the first `cut` characters that the source's messages hold."""
        tokenizer, messages = self._loaded()[1], messages_of(source)
        tools = getattr(source, "tools", ())
        begun = messages.pop()["content"] if self._is_prefilled(source) else ""
        reply = {"role": "assistant", "content": begun + output}
        if self.version > 1:
            require_written(tokenizer, [*messages, reply], tools)
        for message in messages:
            content = message["content"]
            message["content"], cut = content[cut:], max(0, cut - len(content))
        return rendered(tokenizer, [*messages, reply], tools)

    def _is_prefilled(self, source: str) -> bool:
        """The output then goes on from its last message, with its own white space."""
        is_chat = isinstance(source, Conversation) and self._loaded()[1].chat_template
        return bool(is_chat) and self.version > 1 and getattr(source, "is_prefilled", False)

    def _column(self) -> int:
        labels = self._loaded()[0].config.id2label
        known = {str(number): number for number in labels}
        known |= {name.casefold(): number for number, name in labels.items()}
        if self.label is None and len(labels) > 1:
            raise UsageError(
                f"Say which label of {self.model} is rewarded, as in "
                f"label={labels[len(labels) - 1]}. It has {', '.join(labels.values())}."
            )
        if (wanted := (self.label or "0").casefold()) not in known:
            raise unknown("label", self.label, labels.values())
        return known[wanted]


@dataclass(frozen=True)
class Embedding(ModelMetric):
    """The cosine between a Hugging Face encoder's embeddings of the output and of a reference."""

    name = "embedding"
    _auto_class = "AutoModel"

    pooling: Literal["mean", "cls"] | None = None
    """Of the encoder's states, in place of the pooling and the layers that its files name."""

    def prepare(self) -> None:
        self._loaded()
        self._head()

    def score_batch(self, batch: Completions) -> list[float]:
        references, head = batch.references, self._head()
        inputs = {text: self._fitting(self._encoded(text)) for text in dict.fromkeys(batch.texts)}
        others = dict.fromkeys(text for texts in references for text in texts)
        inputs |= {text: self._encoded(text, cut=True) for text in others}
        found = self._forward([*inputs.values()], lambda out, m: head(out.last_hidden_state, m))
        vectors = dict(zip(inputs, found, strict=True))
        return [
            max(float(np.clip(vectors[output] @ vectors[text], -1, 1)) for text in texts)
            for output, texts in zip(batch.texts, references, strict=True)
        ]

    def _head(self) -> Head:
        if self.pooling or self.version == 1:
            return Head([self.pooling or "mean"])
        return head_of(*self._files)


def require_room(parts: Sequence[Metric], task: Task) -> None:
    """Refuse a model that could not read `max_length` tokens of text like the task's own."""
    if models := [part for part in parts if isinstance(part, ModelMetric)]:
        tokenizer, examples = task.target_tokenizer, evenly_spaced(task.split("train"), 50)
        text = " ".join(rows_of(each)[0] or each.source for each in examples)
        output = tokenizer.decode([*islice(cycle(tokenizer.encode(text)), task.max_length)])
        for model in models:
            model._fitting(model._inputs("", output))


def on_device(metric: Metric, device: object) -> Metric:
    """The metric with its models on that device, but for those that name their own."""
    return _with_models(metric, lambda part: replace(part, device=part.device or str(device)))


def in_version(metric: Metric, version: Literal[1, 2] | None) -> Metric:
    """The metric with its models in that version, if one is given."""
    return _with_models(metric, lambda part: replace(part, version=version)) if version else metric


def _with_models(metric: Metric, change: Callable[[ModelMetric], Metric]) -> Metric:
    parts = [change(part) if isinstance(part, ModelMetric) else part for part in metric.parts]
    return with_parts(metric, parts)


def _reads_pairs(tokenizer: Any) -> bool:
    """A causal model's tokenizer puts nothing between two texts, or only a second start token."""
    added = tokenizer.num_special_tokens_to_add
    return added(pair=True) > added() and bool(tokenizer.sep_token or not tokenizer.bos_token)


def unload_models() -> None:
    """Free their memory. Each is loaded again when it is next asked for a score."""
    _load.cache_clear()


@lru_cache(maxsize=4)
def _load(auto_class: str, name: str, stamp: tuple, device: str) -> tuple[Any, Any]:
    torch, tokenizer = huggingface.library("torch"), huggingface.load("AutoTokenizer", name)
    with torch.random.fork_rng([]):  # Loading may draw random numbers, which would change a run.
        network, report = huggingface.load(
            auto_class, name, dtype="float32", output_loading_info=True, use_kernels=False
        )
    is_encoder = auto_class == "AutoModel"
    if is_encoder and network.config.is_encoder_decoder:
        network = network.get_encoder()
    unread = ("pooler.", "decoder.") if is_encoder else ()
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(unread)):
        raise UsageError(
            f"{name} lacks {len(missing)} of the weights that this reward needs, such as "
            f"{missing[0]}, so its scores would be random. Use a model that was trained for it."
        )
    try:
        return network.eval().to(device), tokenizer
    except (AssertionError, RuntimeError) as error:  # The first is torch's for a missing CUDA.
        raise UsageError(f"Cannot put {name} on the device {device}: {error}") from error
