"""Rewards from Hugging Face models. torch is imported only when one of them is used."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from seqgym import huggingface
from seqgym.core.errors import UsageError, unknown
from seqgym.data.chat_templates import rendered, user_message
from seqgym.data.conversations import Conversation
from seqgym.metrics.base import Metric
from seqgym.rewards.batched import BatchedMetric
from seqgym.rewards.completions import Completions
from seqgym.rewards.sums import with_parts

_TOKENS_IN_BATCH = 4096


@dataclass(frozen=True)
class ModelMetric(BatchedMetric):
    model: str
    """A name on the Hub, or a folder."""
    device: str | None = None
    """By default the run's, and outside a run the CPU."""
    _auto_class: ClassVar[str]

    def prepare(self) -> None:
        self._loaded()

    def _loaded(self) -> tuple[Any, Any]:
        return _load(self._auto_class, huggingface.located(self.model), self.device or "cpu")

    def _forward(
        self, texts: Iterable[str], read: Callable[[Any, Any], Any], adds_specials: bool = True
    ) -> dict[str, NDArray]:
        """For each distinct text, its row of `read(model's output, attention mask)`."""
        torch, (network, tokenizer) = huggingface.library("torch"), self._loaded()
        distinct = list(dict.fromkeys(texts))
        results: dict[str, NDArray] = {}
        positions = getattr(network.config, "max_position_embeddings", None) or _TOKENS_IN_BATCH
        encoded = tokenizer(
            distinct,
            add_special_tokens=adds_specials,
            truncation=True,
            max_length=min(positions, tokenizer.model_max_length),
        )["input_ids"]
        # Attention needs one token at least, where an empty text would have none.
        ids = {
            text: row or [tokenizer.eos_token_id or 0]
            for text, row in zip(distinct, encoded, strict=True)
        }
        pad_id = getattr(network.config, "pad_token_id", None)
        waiting = sorted(distinct, key=lambda text: -len(ids[text]))
        while waiting:
            width = len(ids[waiting[0]])
            count = 1 if pad_id is None else max(1, _TOKENS_IN_BATCH // width)
            rows = [ids[text] for text in waiting[:count]]
            tokens = torch.tensor(
                [row + [pad_id] * (width - len(row)) for row in rows], device=network.device
            )
            mask = tokens.new_tensor([[1] * len(row) + [0] * (width - len(row)) for row in rows])
            with torch.no_grad():
                found = read(network(input_ids=tokens, attention_mask=mask), mask)
            results |= dict(zip(waiting, found.cpu().numpy(), strict=False))
            waiting = waiting[count:]
        return results


@dataclass(frozen=True)
class Classifier(ModelMetric):
    """A Hugging Face classifier's probability of a label, or a reward model's one logit."""

    name = "classifier"
    needs_references = False
    _auto_class = "AutoModelForSequenceClassification"

    label: str | None = None
    """Its name or its number. A model with one output needs none."""
    with_source: bool = False
    """Whether it reads the source and then the output, in its chat template if it has one."""

    def prepare(self) -> None:
        self._column()

    def score_batch(self, batch: Completions) -> list[float]:
        column, (network, tokenizer) = self._column(), self._loaded()
        is_chat = self.with_source and bool(tokenizer.chat_template)
        texts = batch.texts
        if self.with_source:
            pairs = zip((row.example.source for row in batch.rows), texts, strict=True)
            texts = [_chat(tokenizer, *pair) if is_chat else " ".join(pair) for pair in pairs]

        def read(output: Any, _: Any) -> Any:
            if network.config.problem_type == "multi_label_classification":
                return output.logits.sigmoid()
            return output.logits if output.logits.shape[1] == 1 else output.logits.softmax(dim=1)

        results = self._forward(texts, read, adds_specials=not is_chat)
        return [float(results[text][column]) for text in texts]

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

    pooling: Literal["mean", "cls"] = "mean"

    def score_batch(self, batch: Completions) -> list[float]:
        references = batch.references
        vectors = self._forward([*batch.texts, *(t for ts in references for t in ts)], self._pooled)
        return [
            max(float(np.clip(vectors[output] @ vectors[text], -1, 1)) for text in texts)
            for output, texts in zip(batch.texts, references, strict=True)
        ]

    def _pooled(self, output: Any, mask: Any) -> Any:
        states = output.last_hidden_state.double()
        sums = states[:, 0] if self.pooling == "cls" else (states * mask[..., None]).sum(dim=1)
        return sums / sums.norm(dim=1, keepdim=True).clamp(min=1e-12)


def on_device(metric: Metric, device: object) -> Metric:
    """The metric with its models on that device, but for those that name their own."""
    parts = [
        replace(part, device=part.device or str(device)) if isinstance(part, ModelMetric) else part
        for part in metric.parts
    ]
    return with_parts(metric, parts)


def _chat(tokenizer: Any, source: str, output: str) -> str:
    before = source.messages if isinstance(source, Conversation) else [user_message(source)]
    reply = {"role": "assistant", "content": output}
    return rendered(tokenizer, [*before, reply], opens_reply=False)


def unload_models() -> None:
    """Free their memory. Each is loaded again when it is next asked for a score."""
    _load.cache_clear()


@lru_cache(maxsize=4)
def _load(auto_class: str, name: str, device: str) -> tuple[Any, Any]:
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
