"""Credit by turns. An output that nothing answers is one turn."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import spsolve
from torch import Tensor
from torch.nn.functional import pad

from seqgym.agents.advantages.base import Baseline, CreditScheme, Enumerated
from seqgym.agents.credit import generalized_advantages, rewards_to_go
from seqgym.agents.rollouts import Rollout
from seqgym.core.settings import Share


@dataclass(frozen=True)
class _ByTurn:
    gamma: Share = 1.0
    """The discount for each turn. Below 1 the gradient is biased."""


class Turn(CreditScheme):
    """Every token of a turn gets the return to go from that turn."""

    Settings = _ByTurn
    is_in_reward_units = True

    def forward(self, rollout: Rollout) -> Tensor:
        returns = rewards_to_go(_summed(rollout.rewards, rollout), self.settings.gamma)
        return _for_tokens(returns, rollout)

    def expected(self, episodes: Enumerated) -> Tensor:
        return self(episodes.rollout)


class TurnGae(Turn):
    """Wang et al. 2025 (RAGEN): GAE over the turns' last tokens, and then GAE inside each turn."""

    @dataclass(frozen=True)
    class Settings(_ByTurn):
        gae_lambda: Share = 0.95
        """GAE's lambda, both between turns and inside them."""

    needs_baseline = ("state", "is made of a critic's state values")
    capturable = True

    def value_targets(self, credit: Tensor, values: Tensor, rollout: Rollout) -> Tensor:
        """Inside a turn, its lambda-return stands for the reward of its last token."""
        gamma, gae_lambda, is_last = self.settings.gamma, self.settings.gae_lambda, ends(rollout)
        at_ends, rewards = _summed(values * is_last, rollout), _summed(rollout.rewards, rollout)
        returns = at_ends + generalized_advantages(rewards, at_ends, gamma, gae_lambda)
        returns, targets = _for_tokens(returns, rollout), [torch.zeros_like(values[..., 0])]
        following = pad(values[..., 1:], (0, 1))
        for time in reversed(range(values.shape[-1])):
            inside = following[..., time].lerp(targets[-1], gae_lambda)
            targets.append(returns[..., time].where(is_last[..., time], inside))
        return torch.stack(targets[:0:-1], dim=-1) * rollout.mask


class Pooled(CreditScheme):
    """r + gamma V' - V for each turn, where V solves the graph of the whole batch's observations.

    That is batch TD(0). It is biased wherever an observation does not determine the state.
    """

    Settings = _ByTurn
    needs_baseline = ("none", "subtracts its own state values")
    needs_samples, is_in_reward_units = 2, True

    def forward(self, rollout: Rollout) -> Tensor:
        """On the host, in double precision."""
        is_last, gamma = ends(rollout), self.settings.gamma
        own = [is_last.long(), rollout.states * is_last, rollout.rewards.double()]
        own[2] = _for_tokens(_summed(own[2], rollout), rollout)
        is_turn, states, rewards = (self.world.whole_batch(each).cpu().numpy() for each in own)
        is_turn = is_turn.astype(bool)
        distinct, nodes = np.unique(states[is_turn], return_inverse=True)
        goes_on = (is_turn.cumsum(axis=-1) < is_turn.sum(axis=-1, keepdims=True))[is_turn]
        edges, size = (nodes[goes_on], np.roll(nodes, -1)[goes_on]), len(distinct)
        moves = sparse.csr_array((np.ones(len(edges[0])), edges), (size, size))
        visits = sparse.diags_array(np.bincount(nodes), dtype=float)
        # Every episode ends, so the system has one solution even with no discount.
        solved = spsolve(visits - gamma * moves, np.bincount(nodes, rewards[is_turn]))
        places = torch.searchsorted(torch.from_numpy(distinct), own[1].cpu()).clamp(max=size - 1)
        values = _summed(torch.from_numpy(solved)[places].to(own[2]) * is_last, rollout)
        errors = own[2] + _for_tokens(gamma * pad(values[..., 1:], (0, 1)) - values, rollout)
        return errors.to(rollout.rewards)


class SameState(Baseline):
    """After Feng et al. 2025 (GiGPO): the mean credit of the turns that began from the same
    observation, in the source's other samples.

    GiGPO counts the episode's own turns too, which biases the gradient. Where no other sample has
    met the observation, this takes the mean of all their turns.
    """

    needs_samples = 2

    def forward(self, credit: Tensor, rollout: Rollout) -> Tensor:
        """On the host, in double precision. A turn's credit is that of its last token."""
        is_last, states = ends(rollout).cpu(), rollout.states.cpu()
        nodes = states.unique(return_inverse=True)[1]
        source, episode = (
            torch.arange(states.shape[:axes].numel(), device="cpu").view(
                *states.shape[:axes], *more
            )
            for axes, more in [(1, (1, 1)), (2, (1,))]
        )
        weights = torch.stack([credit.cpu().double() * is_last, is_last.double()], dim=-1)

        def of_others(kinds: Tensor) -> Tensor:
            """The sum and the count over the other samples' turns of each token's kind."""
            size = int(kinds.max()) + 1
            every, own = (_totals(weights, owner * size + kinds) for owner in (source, episode))
            return every - own

        same, any_kind = of_others(nodes), of_others(torch.zeros_like(nodes))
        sums, counts = same.where(same[..., 1:] > 0, any_kind).unbind(dim=-1)
        return (sums / counts).to(credit)

    def _own_share(self, episodes: int) -> float:
        return 0


def ends(rollout: Rollout) -> Tensor:
    """True for the last token of each turn."""
    turns = rollout.turns.where(rollout.mask, -1)
    return rollout.mask & (turns != pad(turns[..., 1:], (0, 1), value=-1))


def _summed(values: Tensor, rollout: Rollout) -> Tensor:
    """Over each turn's tokens. The last axis then counts turns, with 0 after the last."""
    return torch.zeros_like(values).scatter_add(-1, rollout.turns, values.where(rollout.mask, 0))


def _for_tokens(of_turns: Tensor, rollout: Rollout) -> Tensor:
    return of_turns.gather(-1, rollout.turns).where(rollout.mask, 0)


def _totals(weights: Tensor, groups: Tensor) -> Tensor:
    """For each cell, the sum of `weights [..., any]` over its group."""
    distinct, numbers = groups.unique(return_inverse=True)
    sums = weights.new_zeros(len(distinct), weights.shape[-1])
    return sums.index_add_(0, numbers.flatten(), weights.flatten(0, -2))[numbers]
