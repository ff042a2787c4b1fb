"""DAPO's dynamic sampling (Yu et al. 2025): replacing sources whose samples all tie."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.rounding import gaps_to_first
from seqgym.agents.splitting import joined, take
from seqgym.agents.world import World


def informative(
    draw: Callable[[Batch], Rollout], batch: Batch, world: World, pool: NDArray, rounds: int
) -> Rollout:
    """As many sources as the batch has, with those first whose returns differ.

    While they are too few, it draws up to `rounds` further batches from the `pool`.
    """
    size, differ = len(batch.indices), np.zeros(0, bool)
    rollouts: list[Rollout] = []
    while differ.sum() < size and len(rollouts) <= rounds:
        if rollouts:
            batch = world.batch(pool[torch.randint(len(pool), (size,), device="cpu").numpy()])
        rollouts.append(rollout := draw(batch))
        differ = np.r_[differ, gaps_to_first(rollout.rewards).flatten(1).any(dim=1).cpu().numpy()]
    every = joined(rollouts)
    world.log("unfiltered_reward", every.rewards.sum(dim=-1))
    world.log("tied", 1 - differ.mean())
    return take(every, np.argsort(~differ, kind="stable")[:size])
