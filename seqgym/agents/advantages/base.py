"""What a credit scheme and a baseline are. A token's advantage is its credit less its baseline."""

from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from seqgym.agents.rollouts import CreditedRollout, Rollout
from seqgym.agents.world import World
from seqgym.core.plugins import NoKeys
from seqgym.decoding.policy import Policy
from seqgym.decoding.scored import Scored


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

    def __init__(self, settings: Any, policy: Policy, world: World) -> None:
        super().__init__()
        self.settings, self.policy, self.world = settings, policy, world

    def score(self, rollout: Rollout) -> Scored:
        """The rollout under the policy as it is now. No gradient passes from it into the model."""
        if (known := getattr(rollout, "scores", None)) and known[0] is rollout.tokens:
            return known[1]
        with torch.no_grad():
            return self.policy.score(rollout.batch.sources, rollout.tokens, rollout.mask).detached()

    def observe(self, rollout: CreditedRollout) -> None:
        """Called once an update, after the steps on its fresh rollout. Change any state here."""


class CreditScheme(_Part):
    """Decides what each token is credited with.

    Its parameters are trained by its `loss`, and they and its buffers are saved in checkpoints.
    """

    needs_baseline: ClassVar[tuple[str, str] | None] = None
    """The only built-in baseline that it works with, which is then the default, and the reason."""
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
