"""Minimum Bayes risk decoding from samples (Eikema and Aziz 2020)."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from seqgym.data.examples import Example
from seqgym.metrics.base import Metric
from seqgym.rewards.completions import Completion, Completions
from seqgym.rewards.reports import values_of


def least_risk(source: str, samples: Sequence[str], utility: Metric) -> str:
    """The sample with the best mean score, when every sample in turn is taken as the reference.

    Ties go to the one that was drawn most often, and then to the first.
    """
    texts, counts = zip(*Counter(samples).most_common(), strict=True)
    pairs = [
        Completion(Example(source, (reference,)), 0, [], True, text)
        for text in texts
        for reference in texts
    ]
    scores = values_of(utility, Completions(pairs, "sampled", None)).reshape(len(texts), -1)
    return texts[int(np.argmax(scores @ counts))]
