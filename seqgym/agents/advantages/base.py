"""What a credit scheme and a baseline are. A token's advantage is its credit less its baseline."""

import os
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from seqgym.agents.rollouts import CreditedRollout, Rollout
from seqgym.agents.world import World
from seqgym.core.errors import UsageError
from seqgym.core.plugins import NoKeys
from seqgym.core.settings import Count, Share, checked
from seqgym.decoding.policy import Policy
from seqgym.decoding.scored import Scored
from seqgym.models.padding import keeps_padding

WARM_START = "warm_start"


class Enumerated(NamedTuple):
    """Every possible episode of every source, for the exact gradients of `seqgym variance`."""

    rollout: Rollout
    chances: Tensor
    """`[sources, episodes, 1]`: the probability of each."""
    sources: int
    samples: int
    """The size of the batch whose expected gradient is wanted."""


class _Part(nn.Module):
    Settings: ClassVar[type] = NoKeys
    """A dataclass, whose fields become keys of the agent's spec."""
    needs_samples: ClassVar[int] = 1
    capturable: ClassVar[bool] = False
    """Whether what it adds to the loss may be replayed as a CUDA graph. A subclass must say so
    again."""
    _needs: ClassVar[str | None] = None
    """What a built-in part does that takes more than the rollout, as the end of a sentence."""

    def __init__(self, settings: Any, policy: Policy, world: World) -> None:
        super().__init__()
        self.settings, self.policy, self.world = settings, policy, world
        self._others: dict[str, Policy] = {}
        self._first_weights: dict[str, Tensor] = {}

    def score(self, rollout: Rollout, model: str | os.PathLike | None = None) -> Scored:
        """The rollout under the policy as it is now. No gradient passes from it into the model.

        Or under another `model`: "warm_start", a run folder or "hf:NAME".
        """
        known = getattr(rollout, "scores", None)
        if model is None and known and known[0] is rollout.tokens:
            return known[1]
        policy = self.policy if model is None else self._other(model)
        with torch.no_grad():
            return policy.score(rollout.batch.sources, rollout.tokens, rollout.mask).detached()

    def branch(self, rollout: Rollout, where: Tensor, n: int, gamma: float = 1.0) -> Tensor:
        """The mean return to go of `n` new episodes from the state before each token in `where`.

        It is shaped like the rollout, with 0 elsewhere.
        """
        mask = rollout.mask
        if not (
            isinstance(where, Tensor) and (where.shape, where.dtype) == (mask.shape, mask.dtype)
        ):
            raise UsageError(
                f"`branch` needs a tensor of booleans shaped like rollout.mask, {[*mask.shape]}."
            )
        where, n = where.to(mask.device) & mask, checked("The n of `branch`", n, Count)
        if not where.any():
            return torch.zeros_like(rollout.rewards)
        gamma = checked("The discount of `branch`", gamma, Share)
        returns = self.world.branch_returns(self.policy, rollout, where, n, gamma)
        return returns.double().mean(dim=-1).to(returns)

    def texts(self, rollout: Rollout) -> dict[str, list]:
        """What a batched reward is given: lists with an item for each episode, source by source."""
        return self.world.texts(rollout)

    def log(self, name: str, value: Tensor | float) -> None:
        """Put the mean of `value` in the run's log."""
        if keeps_padding():
            raise UsageError("A capturable loss cannot log: do that in `forward` or `observe`.")
        self.world.log(str(name), value)

    def _other(self, model: str | os.PathLike) -> Policy:
        """It is frozen, and has the policy's temperature."""
        if (name := os.fspath(checked("model", model, str | os.PathLike))) not in self._others:
            if name == WARM_START:
                other = self.policy.frozen().model
                for key, weight in self._first_weights.items():
                    other.get_parameter(key).copy_(weight)
            else:
                other = self.world.open_model(name)
            self._others[name] = replace(self.policy, model=other, global_scores=None)
        return self._others[name]

    def _remember_start(self) -> None:
        """For a part that may first ask for the warm start when the policy has left it."""
        weights = self.policy.model.named_parameters()
        self._first_weights = {
            name: each.detach().to("cpu", copy=True) for name, each in weights if each.requires_grad
        }

    def observe(self, rollout: CreditedRollout) -> None:
        """Called once an update, after the steps on its fresh rollout. Change any state here."""


class CreditScheme(_Part):
    """Decides what each token is credited with.

    Its parameters are trained by its `loss`, and they and its buffers are saved in checkpoints.
    """

    needs_baseline: ClassVar[tuple[str, str] | None] = None
    """The only built-in baseline that it works with, which is then the default, and the reason."""
    _default_baseline: ClassVar[str | None] = None
    is_in_reward_units: ClassVar[bool] = False
    """If so, an advantage within the rounding of the rewards counts as 0."""

    def forward(self, rollout: Rollout) -> Tensor:
        """The credit `[sources, samples, time]` of a whole batch. It runs without gradients."""
        raise NotImplementedError("A credit scheme must define forward(self, rollout).")

    def loss(self, rollout: CreditedRollout) -> Tensor | None:
        """What trains its own parameters: a scalar, or a loss for each token."""
        return None

    def value_targets(self, credit: Tensor, values: Tensor, rollout: Rollout) -> Tensor:
        """What the baseline's `values` are subtracted from, and what a learned one predicts."""
        return credit

    def expected(self, episodes: Enumerated) -> Tensor | None:
        """For `seqgym variance`: the credit that each possible episode would get on average.

        None if there is no formula for it. The gradient's mean is then sampled.
        """
        return None

    @property
    def _is_in_loss(self) -> bool:
        kind = type(self)
        return (kind.loss, kind.value_targets) != (CreditScheme.loss, CreditScheme.value_targets)

    def _credit(self, rollout: Rollout) -> CreditedRollout:
        return rollout.extended(CreditedRollout, credit=self(rollout))

    def _expected_rollout(self, episodes: Enumerated) -> CreditedRollout | None:
        credit = self.expected(episodes)
        return None if credit is None else episodes.rollout.extended(CreditedRollout, credit=credit)


class Baseline(_Part):
    """Decides what is subtracted from each token's credit.

    One without parameters sees a whole batch, without gradients. One with parameters is called
    where the loss is taken, perhaps on some of the sources, and is trained by its `loss`.
    """

    scheme: CreditScheme
    """The credit scheme that it serves."""

    def forward(self, credit: Tensor, rollout: Rollout) -> Tensor:
        """The values to subtract, which broadcast to `credit [sources, samples, time]`."""
        raise NotImplementedError("A baseline must define forward(self, credit, rollout).")

    def loss(self, values: Tensor, rollout: CreditedRollout) -> Tensor:
        """What trains its parameters: a scalar, or a loss for each token."""
        return (values - rollout.value_targets).square()

    @property
    def _is_in_loss(self) -> bool:
        return any(weight.requires_grad for weight in self.parameters())

    def _own_share(self, episodes: int) -> float | None:
        """The weight of an episode's own credit in its baseline, in a batch of so many."""
        return None

    def expected(self, credit: Tensor, episodes: Enumerated) -> Tensor | None:
        """For `seqgym variance`: each possible episode's values, averaged over the batches that it
        might be in. None if there is no formula for that.
        """
        return None
