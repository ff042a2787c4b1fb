"""State values from extra rollouts, as in VinePPO (Kazemnejad et al. 2024)."""

import torch
from torch import Tensor

from seqgym.agents.credit import rewards_to_go
from seqgym.agents.rollouts import Rollout
from seqgym.agents.world import World
from seqgym.decoding.policy import Policy
from seqgym.decoding.sampling import Prefixes, sample

_ROWS = 1024  # Decoded together. There is a prefix for every token, so memory needs this bound.


def branch_values(
    policy: Policy, world: World, rollout: Rollout, branches: int, gamma: float
) -> Tensor:
    """Before each token, the mean return to go of `branches` new continuations of that prefix."""
    values = torch.zeros_like(rollout.rewards)
    for cells in rollout.mask.nonzero().split(max(1, _ROWS // branches)):
        source, episode, time = cells.unbind(dim=1)
        batch = world.batch(rollout.batch.indices[source.cpu().numpy()])
        # The prefixes of an episode lie on one path of the tree, so the model steps along it once.
        distinct, owners = source.unique_consecutive(return_inverse=True)
        sources = world.batch(rollout.batch.indices[distinct.cpu().numpy()]).sources
        prefixes = Prefixes(rollout.tokens[source, episode], time)
        continued = world.compute_rewards(
            batch, sample(policy, sources, branches, prefixes, owners)
        )
        returns = rewards_to_go(continued.rewards, gamma).mean(dim=1)
        values[source, episode, time] = returns.gather(1, time[:, None])[:, 0]
    return values
