"""Decoding a split and scoring it."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from seqgym.core.distributed import ALONE, Ranks
from seqgym.data.examples import Example, sources_of
from seqgym.data.tokenizers import Tokenizer
from seqgym.decoding.policy import Policy
from seqgym.decoding.text import decode_texts
from seqgym.metrics.base import Metric
from seqgym.metrics.bleu import Bleu
from seqgym.rewards.function import FunctionMetric, score_example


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
