"""Episodes of a run's policy, each with the true value of every prefix."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seqgym.agents.advantages.truth import truth_of
from seqgym.agents.world import World
from seqgym.decoding.policy import Policy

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
    """Q - V."""
    luck: NDArray[np.float64]
    """r + V' - Q: what a game's chance added to the token's advantage."""
    error: float
    """The largest standard error of an advantage, which bounds those of the values. 0 if exact."""


def episodes_of(
    policy: Policy, world: World, examples: int, samples: int, rollouts: int
) -> Iterator[Episode]:
    """`samples` for each of `examples` that are spread evenly over the split."""
    indices, size = world.evenly_spaced(examples), max(1, _TOKENS // (samples * policy.max_length))
    for start in range(0, len(indices), size):
        batch = world.batch(indices[start : start + size])
        rollout = world.play(policy, batch, samples, is_noisy=False)
        truth, mask = truth_of(policy, world, rollout, rollouts), rollout.mask.cpu()
        for at in np.ndindex(mask.shape[:2]):
            rewards, values, advantages, errors = (each[at][mask[at]].numpy() for each in truth)
            tokens = rollout.tokens[at][: len(rewards)].tolist()
            index = int(batch.indices[at[0]])
            luck = rewards + np.append(values[1:], 0) - values - advantages
            yield Episode(index, tokens, rewards, values, advantages, luck, float(errors.max()))
