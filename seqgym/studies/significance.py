"""Intervals over seeds, and paired tests that know both kinds of noise: seeds and test examples."""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import optimize, special, stats

LEVEL = 0.05
RESAMPLES = 1000
_LEAST_P = 1e-15


class Difference(NamedTuple):
    mean: float
    margin: float
    """Half the width of its confidence interval."""
    p: float


def resampling(examples: int) -> NDArray[np.float64]:
    """How often each example is in each bootstrap sample: `[RESAMPLES, examples]`.

    They are the same for every run, which pairs the tests. RandomState's numbers never change.
    """
    random = np.random.RandomState(0)
    return random.multinomial(examples, np.full(examples, 1 / examples), RESAMPLES).astype(float)


def margin(values: Sequence[float]) -> float | None:
    """Half the width of Student's interval for the mean."""
    if len(values) < 2:
        return None
    return float(stats.t.isf(LEVEL / 2, len(values) - 1) * stats.sem(values))


def paired_test(differences: ArrayLike, resampled: ArrayLike) -> Difference:
    """From each seed's difference in score, and the same on each bootstrap sample of the test set.

    The bootstrap gives the noise of the examples. A few seeds are too few to resample, so theirs
    is Student's. The two margins are added in squares, which holds the level whatever their ratio
    (Banerjee, 1960). Welch's degrees of freedom do not, when a few seeds happen to agree.
    """
    differences = np.asarray(differences)
    seeds, mean = len(differences), float(differences.mean())
    of_seeds = stats.sem(differences) if seeds > 1 else 0
    of_examples = np.asarray(resampled).mean(axis=0).std(ddof=1)
    if math.hypot(of_seeds, of_examples) < 1e-9:
        return Difference(mean, 0, float(abs(mean) < 1e-9))

    def margin_at(level: float) -> float:
        student = -special.stdtrit(max(seeds - 1, 1), level / 2)
        return math.hypot(student * of_seeds, special.ndtri(level / 2) * of_examples)

    p = _LEAST_P
    if margin_at(p) > abs(mean):
        p = 10 ** optimize.brentq(lambda x: margin_at(10**x) - abs(mean), math.log10(p), 0)
    return Difference(mean, margin_at(LEVEL), p)


def holm(ps: Sequence[float]) -> list[float]:
    """Holm's (1979) correction, under which the level bounds the chance of any false claim."""
    order = np.argsort(ps, kind="stable")
    scaled = np.maximum.accumulate(np.take(ps, order) * np.arange(len(ps), 0, -1))
    return scaled.clip(max=1)[np.argsort(order)].tolist()


def mean_of(values: Sequence[Any]) -> float | None:
    """None unless every seed has the figure."""
    return statistics.fmean(values) if values and None not in values else None
