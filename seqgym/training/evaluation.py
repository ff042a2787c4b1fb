"""Decoding a split and scoring it."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from seqgym.core.distributed import ALONE, Ranks
from seqgym.data.examples import Example, sources_of
from seqgym.data.tokenizers import Tokenizer
from seqgym.decoding.policy import Policy
from seqgym.decoding.text import decode_texts
from seqgym.metrics.base import Metric
from seqgym.metrics.bleu import Bleu
from seqgym.metrics.registry import FunctionMetric
from seqgym.rewards.function import score_example


@dataclass(frozen=True)
class Evaluation:
    hypotheses: list[str]
    scores: dict[str, Any]
    """Corpus BLEU and the metric's corpus score, each with its signature; the mean `reward`; and
    how many `examples` there were."""


def evaluate(
    policy: Policy,
    source_tokenizer: Tokenizer,
    examples: Sequence[Example],
    split: str,
    metric: Metric,
    beam: int | None = None,
    ranks: Ranks = ALONE,
) -> Evaluation:
    hypotheses = decode_texts(policy, source_tokenizer, sources_of(examples), beam, ranks)
    return Evaluation(hypotheses, corpus_scores(hypotheses, examples, split, metric))


def corpus_scores(
    hypotheses: Sequence[str], examples: Sequence[Example], split: str, metric: Metric
) -> dict[str, Any]:
    references = [example.references for example in examples]
    reward = statistics.fmean(
        score_example(metric, output, example, index, split)
        for index, (output, example) in enumerate(zip(hypotheses, examples, strict=True))
    )
    scores: dict[str, Any] = {}
    for reported in [metric] if isinstance(metric, Bleu) else [Bleu(), metric]:
        if isinstance(reported, FunctionMetric):  # It may be slow, so it is not called again.
            score = reported.as_corpus_score(reward)
        else:
            score = reported.corpus_score(hypotheses, references)
        scores |= {reported.name: score.value, f"{reported.name}_signature": score.signature}
    return scores | {"reward": reward, "examples": len(examples)}


class Validator:
    """Scores a policy on the validation examples, and ranks its checkpoints."""

    def __init__(
        self,
        source_tokenizer: Tokenizer,
        examples: Sequence[Example],
        metric: Metric,
        ranks: Ranks = ALONE,
    ) -> None:
        self._evaluate = partial(
            evaluate,
            source_tokenizer=source_tokenizer,
            examples=examples,
            split="valid",
            metric=metric,
            ranks=ranks,
        )
        references = [example.references for example in examples]
        if not any(isinstance(part, Bleu) for part in metric.parts):  # BLEU is reported anyway.
            Bleu().warn_if_unsegmented(references)
        # With no reference of four words, right answers get a corpus BLEU of 0 and wordy ones more.
        best = [texts[0] for texts in references]
        is_blind = any(
            isinstance(part, Bleu) and not part.corpus_score(best, references).value
            for part in metric.parts
        )
        self.criterion = "reward" if is_blind else metric.name
        """The score that decides; the mean reward breaks its ties."""
        self.sign = 1 if is_blind else metric.corpus_sign
        """-1 if less of it is better."""

    def __call__(self, policy: Policy) -> tuple[dict[str, float], tuple[float, float]]:
        """The scores for the log, and a merit of which more is better."""
        scores = self._evaluate(policy).scores
        record = {f"valid_{k}": value for k, value in scores.items() if isinstance(value, float)}
        return record, (self.sign * scores[self.criterion], scores["reward"])
