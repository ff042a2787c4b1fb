"""What every agent offers."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from seqgym.agents.rollouts import Batch, World
from seqgym.decoding.policy import Policy


class Loss(NamedTuple):
    value: Tensor
    logs: dict[str, Tensor]
    """Scalars for the run's log."""


class Agent(nn.Module, ABC):
    """A training method.

    Its own parameters and buffers, such as a critic's, are trained and saved with the model's. It
    keeps no other state, and takes its randomness from torch's global generator.
    """

    Settings: ClassVar[type]
    """A frozen dataclass, whose fields are the agent's keys."""
    imitates: ClassVar[bool] = False
    """Whether its batches come from the labelled examples, and not from all."""

    def __init__(self, settings: Any, policy: Policy, world: World) -> None:
        super().__init__()
        self.settings, self.policy, self.world = settings, policy, world

    @abstractmethod
    def collect(self, batch: Batch) -> Any:
        """Gather experience, without gradients. It is handed unread to `loss`."""

    @abstractmethod
    def loss(self, experience: Any) -> Loss:
        """What one update minimizes."""


def episode_mean(per_token: Tensor, mask: Tensor) -> Tensor:
    """Sum over each episode's tokens, then average over episodes: how every loss is reduced."""
    return per_token.where(mask, 0).sum(dim=-1).mean()
