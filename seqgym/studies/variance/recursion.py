"""Exact gradients on a diagnostic and on Lake, at any length."""

import numpy as np
import torch
from torch import Tensor

from seqgym.agents.advantages import builtin_schemes as schemes
from seqgym.agents.advantages.base import CreditScheme
from seqgym.agents.advantages.truth import lake_values, tables_and_chances
from seqgym.agents.base import Agent
from seqgym.agents.policy_gradient.ppo import Ppo
from seqgym.agents.policy_gradient.reinforce import Reinforce
from seqgym.core.plugins import declares
from seqgym.envs.diagnostics.recursion import action_values, slopes
from seqgym.envs.diagnostics.scorer import DiagnosticScorer
from seqgym.games.task import GameTask
from seqgym.studies.variance.gradients import flat_gradient

_SOURCES = 64  # Taken at a time.
_OTHER_TERMS = ("entropy", "kl", "mle_weight", "entropy_quantile")


class Recursion:
    """What `Enumeration` gives, for a policy that sees only its last token."""

    squared_error = 0.0

    def __init__(self, agent: Agent, scorer: DiagnosticScorer) -> None:
        self._agent, self._scorer = agent, scorer
        self.true_gradient = self._gradient(1.0)
        """Of the expected reward, over the training examples."""

    def expected_gradient(self, sources: int) -> Tensor | None:
        """Of the agent's estimate from so many independent sources; None if there is no formula.

        There is one where the credit is on average a discounted return. A baseline then
        changes the mean only by the share that it holds of the episode's own credit.
        """
        agent, keys = self._agent, self._agent.settings
        if not (declares(agent, "enumerable") and isinstance(agent, Reinforce | Ppo)):
            return None
        gamma = _discount(agent.estimator.scheme)
        own_share = agent.estimator.baseline._own_share(sources * keys.samples)
        if gamma is None or own_share is None or any(getattr(keys, key) for key in _OTHER_TERMS):
            return None
        scale = 1 - own_share
        if (loss := getattr(keys, "loss", None)) or keys.length_norm:
            scale /= agent.policy.max_length if loss == "dr-grpo" else len(self._scorer.due)
        return scale * (self.true_gradient if gamma == 1 else self._gradient(gamma))

    def _gradient(self, gamma: float) -> Tensor:
        """The mean of the sum over t of G_t grad log p(y_t), where G is discounted by `gamma`."""
        policy, world, due = self._agent.policy, self._agent.world, self._scorer.due
        examples = world.mdp.task.pool
        waits, parts = due - np.arange(len(due)), []
        for indices in np.array_split(examples, -(-len(examples) // _SOURCES)):
            tables, chances = tables_and_chances(policy, self._scorer, world.batch(indices))
            tables = tables._replace(rewards=tables.rewards * gamma ** waits[:, None, None])
            fixed = chances.detach().numpy()
            slope = torch.from_numpy(slopes(tables, fixed, action_values(tables, fixed, gamma)))
            parts.append(flat_gradient((chances * slope).sum(), self._agent))
        return torch.stack(parts).sum(dim=0) / len(examples)


class LakeRecursion:
    """The true gradient alone. An agent's expected one is sampled."""

    squared_error = 0.0

    def __init__(self, agent: Agent, game: GameTask) -> None:
        self.true_gradient = flat_gradient(lake_values(agent.policy, game)[0][0, 0], agent)

    def expected_gradient(self, sources: int) -> None:
        return None


def _discount(scheme: CreditScheme) -> float | None:
    """The gamma of the rewards to go whose expected gradient the scheme has, if there is one."""
    keys = vars(scheme.settings)
    if isinstance(scheme, schemes.ToGo | schemes.MonteCarlo):
        return keys["gamma"] if keys.get("gae_lambda", 1) == 1 and keys.get("cut") is None else None
    if isinstance(scheme, schemes.Counterfactual):
        return 1.0 if keys["swap"] == "control" else None
    fixed: dict[type, float] = {schemes.WholeReturn: 1.0, schemes.Immediate: 0.0}
    return fixed.get(type(scheme))
