"""What each token truly deserved: exactly on a diagnostic or Lake, elsewhere by many rollouts."""

from typing import Any, NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from seqgym.agents.advantages.base import CreditScheme
from seqgym.agents.advantages.turn_schemes import ends
from seqgym.agents.credit import value_differences
from seqgym.agents.game_world import GameWorld
from seqgym.agents.rollouts import Batch, Rollout
from seqgym.agents.world import World
from seqgym.core.errors import InapplicableError
from seqgym.decoding.chain import Chain
from seqgym.decoding.policy import Outputs, Policy
from seqgym.envs.diagnostics.base import choices_of, tables_of
from seqgym.envs.diagnostics.recursion import Tables, action_values
from seqgym.envs.diagnostics.scorer import DiagnosticScorer
from seqgym.games.lake import Lake
from seqgym.games.task import GameTask
from seqgym.models.crf import ChainModel
from seqgym.models.table import Table


class Truth(NamedTuple):
    """Each is `[sources, samples, time]`, in double precision on the CPU, and free of noise."""

    rewards: Tensor
    values: Tensor
    """The expected return to go before each token."""
    advantages: Tensor
    """Q - V. Unless a game has chance in it, that is r + V' - V."""
    errors: Tensor
    """The standard error of each advantage."""


def diagnostic_scorer(world: World) -> DiagnosticScorer | None:
    """What rewards the episodes, if that is a diagnostic's own automaton."""
    scorer = world.mdp.scorer if world.mdp.diagnostic and not world.wrapped else None
    return scorer if isinstance(scorer, DiagnosticScorer) else None


def is_exact(policy: Policy, world: World) -> bool:
    """Whether a recursion applies: the policy sees no more of the output than its last token."""
    if game := world.mdp.game:
        return isinstance(game.rules.source, Lake) and isinstance(policy.model, Table)
    return bool(diagnostic_scorer(world)) and isinstance(policy.model, ChainModel)


class Oracle(CreditScheme):
    """The true advantage. No agent could have it: it is the ceiling for the other schemes."""

    needs_baseline = ("none", "is an advantage already")
    _needs = "needs the exact values of a task"

    def __init__(self, settings: Any, policy: Policy, world: World) -> None:
        super().__init__(settings, policy, world)
        if not is_exact(policy, world):
            raise InapplicableError(
                "credit=oracle needs exact values, which only the diagnostics and Lake have, with "
                "their default models. credit=monte-carlo estimates them anywhere."
            )

    def forward(self, rollout: Rollout) -> Tensor:
        return truth_of(self.policy, self.world, rollout, 0).advantages.to(rollout.rewards)


def lake_values(policy: Policy, game: GameTask) -> tuple[Tensor, Tensor]:
    """V `[turn, square]` and Q `[turn, square, move]`, with a gradient if that is enabled."""
    rewards, chances = map(torch.from_numpy, cast(Lake, game.rules.source).table)
    ids = [game.language.reply(square, 0) for square in range(len(rewards))]
    squares = torch.tensor(ids, device=policy.device)
    hidden, _ = policy.model.start(policy.model.encode(squares, torch.ones_like(squares[:, 0])))
    moves = policy.logits(hidden)[:, policy.allowed].cpu().double().softmax(dim=-1)
    values, q_values = [torch.zeros_like(rewards[:, 0])], []
    for _ in range(game.max_turns):
        q_values.append(rewards + chances @ values[-1])
        values.append((moves * q_values[-1]).sum(dim=-1))
    return torch.stack(values[:0:-1]), torch.stack(q_values[::-1])


def tables_and_chances(
    policy: Policy, scorer: DiagnosticScorer, batch: Batch
) -> tuple[Tables, Tensor]:
    """What the recursion needs. The chances have a gradient, if that is enabled."""
    local = Chain.of(policy, batch.sources).local(policy.temperature).cpu().double()
    return tables_of(scorer.diagnostic, scorer.symbols[batch.indices]), local.softmax(dim=-1)


@torch.no_grad()
def truth_of(policy: Policy, world: World, rollout: Rollout, rollouts: int) -> Truth:
    """Where values are not exact, each is the mean of so many `rollouts`."""
    if isinstance(world, GameWorld):
        return _of_game(policy, world, rollout, rollouts)
    if (scorer := diagnostic_scorer(world)) and is_exact(policy, world):
        rewards, values = map(torch.from_numpy, _exact(policy, scorer, rollout))
        variances = torch.zeros_like(values)
    else:
        outputs = Outputs(rollout.tokens, rollout.mask.sum(dim=-1), rollout.log_probs)
        rewards = (
            world.compute_rewards(rollout.batch, outputs, is_noisy=False).rewards.cpu().double()
        )
        returns = world.branch_returns(policy, rollout, rollout.mask, rollouts, is_noisy=False)
        variances, values = torch.var_mean(returns.cpu().double(), dim=-1)
    errors = ((variances + pad(variances[..., 1:], (0, 1))) / max(rollouts, 1)).sqrt()
    return Truth(rewards, values, value_differences(rewards, values), errors)


def _of_game(policy: Policy, world: GameWorld, rollout: Rollout, rollouts: int) -> Truth:
    """The Q of a turn's last token is a mean over the game's chance. Any other's is the next V."""
    rewards, mask = rollout.rewards.cpu().double(), rollout.mask.cpu()
    if is_exact(policy, world):
        values, q_values = lake_values(policy, world.task)
        at = rollout.turns.cpu(), rollout.states.cpu()
        moves = (policy.allowed.cumsum(dim=0) - 1).clamp(min=0)[rollout.tokens].cpu()
        advantages = q_values[(*at, moves)] - values[at]
        return Truth(rewards, values[at] * mask, advantages * mask, torch.zeros_like(rewards))
    is_last = ends(rollout)
    before, after = (
        world.branch_returns(policy, rollout, where, rollouts, keeps_token=keeps).cpu().double()
        for where, keeps in [(rollout.mask, False), (is_last, True)]
    )
    after = after.where(is_last.cpu()[..., None], pad(before[:, :, 1:], (0, 0, 0, 1)))
    errors = ((before.var(dim=-1) + after.var(dim=-1)) / rollouts).sqrt()
    return Truth(rewards, before.mean(dim=-1), (after - before).mean(dim=-1), errors)


def idle_tokens(scorer: DiagnosticScorer, rollout: Rollout) -> Tensor:
    """`[sources, samples, time]` on the CPU: where any other token would have done the same."""
    is_idle = tables_of(scorer.diagnostic, scorer.symbols[rollout.batch.indices]).is_idle
    return torch.from_numpy(
        np.take_along_axis(is_idle[:, None], _walk(scorer, rollout)[0][..., None], -1)[..., 0]
    )


def _walk(scorer: DiagnosticScorer, rollout: Rollout) -> list[NDArray]:
    """For each token, the state before it, what it earns, and its step's reward."""
    ids = rollout.tokens.flatten(0, 1).cpu().numpy()
    states, earned = scorer.walk(rollout.batch.indices.repeat(rollout.tokens.shape[1]), ids)
    return [
        each.reshape(rollout.tokens.shape) for each in (states, earned, scorer.as_rewards(earned))
    ]


def _exact(policy: Policy, scorer: DiagnosticScorer, rollout: Rollout) -> tuple[NDArray, NDArray]:
    """The rewards and the values. A value includes what is earned and not yet rewarded."""
    tables, chances = tables_and_chances(policy, scorer, rollout.batch)
    states, earned, rewards = _walk(scorer, rollout)
    last = np.roll(choices_of(scorer.diagnostic, rollout.tokens.cpu().numpy()), 1, axis=-1)
    sources, times = np.arange(len(states))[:, None, None], np.arange(states.shape[-1])
    q_values = action_values(tables, chances.numpy())[sources, times, states]
    to_earn = (chances.numpy()[sources, times, last] * q_values).sum(axis=-1)
    return rewards, to_earn + (earned - rewards).cumsum(axis=-1) - (earned - rewards)
