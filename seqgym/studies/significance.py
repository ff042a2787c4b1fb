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
NOISE = "within noise"
_LEAST_P, _DIGITS = 1e-15, 9
_MOST_TIED = 100  # Beyond so many seeds, ties are no accident.


class Difference(NamedTuple):
    """A mean difference, with the standard errors that its seeds and its examples give it.

    The bootstrap gives the noise of the examples. A few seeds are too few to resample, so theirs
    is Student's. The two margins are added in squares, which holds the level whatever their ratio
    (Banerjee, 1960). Welch's degrees of freedom do not, when a few seeds happen to agree.
    """

    mean: float
    seeds: int
    of_seeds: float
    of_examples: float

    def margin(self, level: float = LEVEL) -> float:
        """Half the width of its confidence interval."""
        student = special.stdtrit(max(self.seeds - 1, 1), level / 2)
        return math.hypot(student * self.of_seeds, special.ndtri(level / 2) * self.of_examples)

    @property
    def p(self) -> float:
        """The level at which the interval touches 0."""
        if not (size := abs(self.mean)):
            return 1
        if self.margin(_LEAST_P) <= size:
            return _LEAST_P
        return 10 ** optimize.brentq(lambda x: self.margin(10**x) - size, math.log10(_LEAST_P), 0)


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


def paired_test(ours: ArrayLike, theirs: ArrayLike, resampled: ArrayLike = ((0, 0),)) -> Difference:
    """From each seed's two scores, and their difference on each bootstrap sample of the test set.

    Seeds that tie show that scores come in steps, and not that they do not vary. Their error is
    then so large that one step on every seed gets the p of a permutation test, 2 / C(2n, n).
    """
    differences = np.subtract(ours, theirs)
    seeds, rounded = len(differences), differences.round(_DIGITS)
    of_seeds = float(stats.sem(differences)) if len({*rounded}) > 1 else 0
    if len({*rounded}) < seeds <= _MOST_TIED and rounded.any():
        step = np.diff(np.unique(np.round([ours, theirs], _DIGITS))).min()
        of_seeds = max(of_seeds, step / stats.t.isf(1 / math.comb(2 * seeds, seeds), seeds - 1))
    mean = float(differences.mean())
    of_examples = float(np.asarray(resampled).mean(axis=0).std(ddof=1))
    return Difference(mean * bool(round(mean, _DIGITS)), seeds, of_seeds, of_examples)


def holm(ps: Sequence[float]) -> list[float]:
    """Holm's (1979) correction, under which the level bounds the chance of any false claim."""
    order = np.argsort(ps, kind="stable")
    scaled = np.maximum.accumulate(np.take(ps, order) * np.arange(len(ps), 0, -1))
    return scaled.clip(max=1)[np.argsort(order)].tolist()


def verdicts(family: Sequence[Difference], sign: int = 1) -> list[dict[str, Any]]:
    """Each margin is at the level at which Holm's steps tested that difference, or stopped.

    So an interval excludes 0 just where the verdict is a claim. `sign` is -1 if less is better.
    """
    ps = [each.p for each in family]
    corrected, rows = holm(ps), []
    claims = sum(p < LEVEL for p in corrected)
    for each, p, own in zip(family, corrected, ps, strict=True):
        step = min(claims, sum(other < own for other in ps))
        claim = "better" if sign * each.mean > 0 else "worse"
        rows.append(
            {
                "difference": each.mean,
                "difference_margin": each.margin(LEVEL / (len(family) - step)),
                "p": p,
                "verdict": claim + " on this seed" * (each.seeds == 1) if p < LEVEL else NOISE,
            }
        )
    return rows


def mean_of(values: Sequence[Any]) -> float | None:
    """None unless every seed has the figure."""
    return statistics.fmean(values) if values and None not in values else None
