"""How long a phase trains, on which batches and how fast."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from seqgym.core.errors import UsageError
from seqgym.core.settings import (
    Count,
    Many,
    NonNegative,
    Positive,
    Share,
)

BUDGETS = ("updates", "episodes", "seconds")
"""The keys that each say how long a phase is."""
_POOL = 16  # Batches are cut from pools of this many, sorted by length to save padding.


@dataclass(frozen=True)
class Schedule:
    """The keys that every agent takes besides its own."""

    updates: Count = 1000
    """The length of the phase."""
    max_epochs: Count | None = None
    """Lowers `updates` to this many passes over the examples, unless you give `updates`."""
    episodes: Count | None = None
    """Train for this many episodes, however many updates that takes."""
    seconds: Positive | None = None
    """Train for this many seconds of updates, in place of `updates`."""
    batch_size: Many = 32
    """The most sources in an update. A batch holds sources of similar length."""
    accumulate: Many = 1
    """Take each step's gradient in this many pieces, to save memory. It stays the same."""
    learning_rate: NonNegative = 1e-4
    """The optimizer's peak rate."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """`muon` is for the model's hidden matrices, and leaves the rest to AdamW. It has a momentum of
    0.9 and 4 Newton-Schulz steps, scaled to the size of AdamW's. Tune the rate again for it."""
    critic_learning_rate: NonNegative = 1e-3
    """The peak rate for the agent's own parameters, such as a critic's."""
    warmup: Share = 0.05
    """The share of the updates over which the rate rises from 0."""
    decay: Share = 0.5
    """The last share of the updates, over which the rate falls to 0."""
    weight_decay: NonNegative = 0.0
    """The weight decay of the model's matrices."""
    clip: Positive = 1.0
    """The largest gradient norm; the model's and the agent's are clipped apart."""
    evaluations: Count = 10
    """How often the phase is validated and saved."""
    patience: Count | None = None
    """End the phase after this many evaluations in a row that do not beat its best."""

    def __post_init__(self) -> None:
        if self.episodes and self.seconds:
            raise UsageError("Give one of episodes and seconds, not both.")

    @property
    def is_open_ended(self) -> bool:
        """Whether `updates` is only a first guess."""
        return bool(self.episodes or self.seconds)

    def projected(self, update: int, episodes: int, seconds: float) -> "Schedule":
        """With the `updates` that fit the budget, if the first `update` took so much of it.

        So whatever follows the share of the updates made follows the share of the budget spent.
        """
        spent = episodes / self.episodes if self.episodes else seconds / (self.seconds or math.inf)
        return replace(self, updates=max(update, round(update / spent))) if spent else self

    def length(self, examples: int) -> int:
        """The updates that a phase on so many examples makes."""
        if self.max_epochs is None:
            return self.updates
        return min(self.updates, self.max_epochs * math.ceil(examples / self.batch_size))

    def smallest_batch(self, examples: int) -> int:
        """An epoch is cut into batches of like size, none larger than `batch_size`."""
        return examples // math.ceil(examples / self.batch_size)

    def rate_factor(self, update: int) -> float:
        """The share of the peak rate for an update, counted from 1. Never 0."""
        rising = update / max(1, self.warmup * self.updates)
        falling = (self.updates - update + 1) / max(1, self.decay * self.updates)
        return min(1, rising, falling)

    def evaluations_due(self, update: int) -> int:
        """It rises at evenly spread updates, the last among them."""
        return update * self.evaluations // self.updates


def batches(
    examples: NDArray[np.int64], lengths: NDArray, size: int, seed: list[int], skip: int = 0
) -> Iterator[NDArray[np.int64]]:
    """Endless epochs over `examples`, less the first `skip` batches. `lengths` are the split's."""
    per_epoch = math.ceil(len(examples) / size)
    first_epoch, skip = divmod(skip, per_epoch)
    for epoch in count(first_epoch):
        random = np.random.default_rng([*seed, epoch])
        order = random.permutation(examples)
        pools = np.arange(len(order)) // (_POOL * size)
        cut = np.array_split(order[np.lexsort((lengths[order], pools))], per_epoch)
        for place in random.permutation(per_epoch)[skip:]:
            yield cut[place]
        skip = 0
