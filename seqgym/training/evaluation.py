"""Decoding a split and scoring it."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from seqgym.data.examples import Example, sources_of
from seqgym.data.tokenizers import Tokenizer
from seqgym.decoding.policy import Policy
from seqgym.decoding.text import decode_texts
from seqgym.metrics.base import Metric
from seqgym.metrics.bleu import Bleu


@dataclass(frozen=True)
class Evaluation:
    hypotheses: list[str]
    scores: dict[str, Any]
    """Corpus BLEU and the metric's corpus score, each with its signature; the mean `reward`; and
    how many `examples` there were."""
    merit: tuple[float, float]
    """What checkpoints are ranked by: the metric's corpus score, then the mean reward."""


def evaluate(
    policy: Policy,
    source_tokenizer: Tokenizer,
    examples: Sequence[Example],
    metric: Metric,
    beam: int = 1,
) -> Evaluation:
    hypotheses = decode_texts(policy, source_tokenizer, sources_of(examples), beam)
    references = [example.references for example in examples]
    scores: dict[str, Any] = {}
    for reported in [metric] if isinstance(metric, Bleu) else [Bleu(), metric]:
        score = reported.corpus_score(hypotheses, references)
        scores |= {reported.name: score.value, f"{reported.name}_signature": score.signature}
    reward = statistics.fmean(map(metric.score, hypotheses, references))
    scores |= {"reward": reward, "examples": len(examples)}
    return Evaluation(hypotheses, scores, (metric.corpus_sign * scores[metric.name], reward))
