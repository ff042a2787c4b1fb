"""Intervals over seeds, and paired tests that know both kinds of noise: seeds and test examples."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

LEVEL = 0.05
RESAMPLES = 1000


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

    The bootstrap gives the variance that is due to the examples. A few seeds are too few to
    resample, so theirs is Student's, and the two are added as Welch and Satterthwaite do.
    """
    differences = np.asarray(differences)
    seeds, mean = len(differences), float(differences.mean())
    of_seeds = differences.var(ddof=1) / seeds if seeds > 1 else 0
    variance = of_seeds + np.asarray(resampled).mean(axis=0).var(ddof=1)
    if variance < 1e-18:
        return Difference(mean, 0, float(math.isclose(mean, 0, abs_tol=1e-9)))
    freedom = (seeds - 1) * (variance / of_seeds) ** 2 if of_seeds else math.inf
    noise = stats.t(freedom, scale=math.sqrt(variance))
    return Difference(mean, float(noise.isf(LEVEL / 2)), float(2 * noise.sf(abs(mean))))


def holm(ps: Sequence[float]) -> list[float]:
    """Holm's (1979) correction, under which the level bounds the chance of any false claim."""
    order = np.argsort(ps, kind="stable")
    scaled = np.maximum.accumulate(np.take(ps, order) * np.arange(len(ps), 0, -1))
    return scaled.clip(max=1)[np.argsort(order)].tolist()
