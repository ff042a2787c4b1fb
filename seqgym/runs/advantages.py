"""Episodes of a run's policy, each with the true value of every prefix."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seqgym.agents.advantages.truth import truth_of
from seqgym.agents.world import World
from seqgym.decoding.policy import Policy
from seqgym.decoding.sampling import sample

_TOKENS = 1 << 15  # At most about so many are sampled at once.


@dataclass(frozen=True, eq=False)
class Episode:
    index: int
    """Of its example in the split."""
    tokens: list[int]
    """The actions. The arrays have one number for each."""
    rewards: NDArray[np.float64]
    """Without a diagnostic's noise."""
    values: NDArray[np.float64]
    """The expected return to go before each token."""
    advantages: NDArray[np.float64]
    """r + V' - V."""
    error: float
    """The largest standard error of an advantage, which bounds those of the values. 0 if exact."""


def episodes_of(
    policy: Policy, world: World, examples: int, samples: int, rollouts: int
) -> Iterator[Episode]:
    """`samples` for each of `examples` that are spread evenly over the split."""
    indices, size = world.evenly_spaced(examples), max(1, _TOKENS // (samples * policy.max_length))
    for start in range(0, len(indices), size):
        batch = world.batch(indices[start : start + size])
        rollout = world.compute_rewards(batch, sample(policy, batch.sources, samples), False)
        truth, mask = truth_of(policy, world, rollout, rollouts), rollout.mask.cpu()
        for at in np.ndindex(mask.shape[:2]):
            rewards, values, advantages, errors = (each[at][mask[at]].numpy() for each in truth)
            tokens = rollout.tokens[at][: len(rewards)].tolist()
            index = int(batch.indices[at[0]])
            yield Episode(index, tokens, rewards, values, advantages, float(errors.max()))
