"""Agents that another library runs, and finding an agent of either kind by name."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from seqgym.agents.base import Agent
from seqgym.agents.registry import AGENTS, find_agent
from seqgym.agents.world import World
from seqgym.config.schedule import Schedule
from seqgym.core.errors import unknown
from seqgym.decoding.policy import Policy
from seqgym.runs.tensors import Tensors
from seqgym.training.learner import Log

_ENTRY_POINTS = {  # Imported only when asked for, and so is their library.
    "sb3-ppo": "seqgym.sb3.learners:Ppo",
    "sb3-a2c": "seqgym.sb3.learners:A2c",
    "sb3-dqn": "seqgym.sb3.learners:Dqn",
}
NAMES = (*AGENTS, *_ENTRY_POINTS)
"""Every agent that has a recipe."""


class ForeignAgent(ABC):
    """Takes the place of an `Agent` and its `Learner`: it collects and optimizes by itself."""

    Settings: ClassVar[type]
    lacks: ClassVar[Mapping[str, str]]
    library: ClassVar[str]
    """The distribution whose version a run records."""
    imitates = False
    has_changed_model = True

    def __init__(self, settings: Any, policy: Policy, world: World, schedule: Schedule) -> None:
        self.settings, self.policy, self.world, self.schedule = settings, policy, world, schedule

    @abstractmethod
    def learn(self, update: int) -> list[Log]:
        """Train `policy.model` in place, with all randomness drawn from torch's generator.

        Adds the episodes that it finishes to `world.played`. `schedule` may change between calls.
        """

    @abstractmethod
    def state(self) -> Tensors:
        """What a checkpoint holds."""

    @abstractmethod
    def restore(self, tensors: Tensors) -> None: ...


Kind = type[Agent] | type[ForeignAgent]


def find_kind(name: str | type) -> tuple[str, Kind]:
    """The name and the class that a name, a dotted path or a class stands for."""
    if isinstance(name, str) and name in _ENTRY_POINTS:
        return name, pkgutil.resolve_name(_ENTRY_POINTS[name])
    if isinstance(name, str) and name not in NAMES and "." not in name:
        raise unknown("agent", name, NAMES)
    return find_agent(name)
