"""What the training loop needs of an algorithm: something that makes updates and can be saved."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from torch import Tensor

from seqgym.agents.base import Agent
from seqgym.agents.world import World
from seqgym.config.run_config import Phase, RunConfig
from seqgym.config.schedule import Schedule
from seqgym.core.errors import UsageError
from seqgym.decoding.policy import Policy
from seqgym.runs.tensors import Tensors

Log = dict[str, Tensor]
_COMMON_LOGS = {
    *("phase", "update", "episodes", "scored", "seconds", "training_seconds", "loss"),
    *("gradient_norm", "reward", "length", "capped", "replay_age", "greedy_reward"),
    *("entropy", "kl"),
}


def own_name(name: str) -> str:
    """The figure of an agent or a reward never takes the place of one that every run logs."""
    return f"agent_{name}" if name in _COMMON_LOGS or name.startswith("valid_") else name


class Demand(NamedTuple):
    """What an update is asking of the memory."""

    rows: str
    """Its batch, in words."""
    source_length: int
    output_length: int
    keys: tuple[str, ...]
    """Those that would shrink it."""
    most_pieces: int = 0
    """Into how many `accumulate` could split the present step; 0 while the batch is collected."""


class Learner(ABC):
    """`AgentLearner` is ours, for any `Agent`. Each of SB3's algorithms is another."""

    library: ClassVar[str | None] = None
    """The distribution that it trains with, whose version a run records."""

    def __init__(self, policy: Policy, world: World, schedule: Schedule) -> None:
        self.policy, self.world = policy, world
        self.schedule = schedule
        """The trainer replaces it when the number of updates is estimated anew."""
        self.is_unchanged = False
        """Whether the update that it is making has changed nothing yet, and could be made again."""

    @classmethod
    @abstractmethod
    def of(cls, phase: Phase, policy: Policy, world: World, seed: list[int]) -> "Learner":
        """One that trains `policy.model` in place, from the weights that it has now."""

    @classmethod
    @abstractmethod
    def require_machine(cls, phase: Phase, config: RunConfig) -> None:
        """Refuse a machine or a number of processes that it cannot use."""

    @classmethod
    @abstractmethod
    def check(cls, phase: Phase, policy: Policy, world: World) -> None:
        """Find what is wrong before the warm start, and not after it. It changes no weight."""

    @classmethod
    def make_agent(cls, phase: Phase, policy: Policy, world: World) -> Agent:
        raise UsageError(
            f"{phase.agent} takes its gradients inside {cls.library}, where they cannot "
            "be measured. Use one of seqgym's own agents, such as ppo or a2c."
        )

    @property
    def has_changed_model(self) -> bool:
        """False while it has trained only weights of its own, such as a critic's."""
        return True

    @abstractmethod
    def learn(self, update: int) -> list[Log]:
        """Make that update, with all randomness from torch's generator, and return its figures.

        The episodes that it spends are added to `world.played`.
        """

    @abstractmethod
    def demand(self) -> Demand:
        """That of the update in which memory has run out."""

    @abstractmethod
    def state(self) -> Tensors:
        """What a checkpoint holds."""

    @abstractmethod
    def restore(self, tensors: Tensors) -> None: ...
