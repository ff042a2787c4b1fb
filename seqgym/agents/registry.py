"""Agents by name, each with a recipe of that name, and users' agents."""

import inspect
import pkgutil
from typing import Any

from seqgym import agents
from seqgym.agents.base import Agent
from seqgym.core.errors import UsageError
from seqgym.core.plugins import declared_keys, find, is_path

AGENTS: dict[str, type[Agent]] = {
    "mle": agents.Mle,
    "reinforce": agents.Reinforce,
    "mixer": agents.Mixer,
    "a2c": agents.A2c,
    "actor-critic": agents.ActorCritic,
    "ppo": agents.Ppo,
    "grpo": agents.Grpo,
    "dpo": agents.Dpo,
    "constant-reward": agents.ConstantReward,
    "mrt": agents.Mrt,
    "sequence-nll": agents.SequenceNll,
    "crf": agents.CrfLikelihood,
    "perceptron": agents.Perceptron,
    "hinge": agents.Hinge,
    "cost-hinge": agents.CostHinge,
    "bso": agents.Bso,
    "soft-beam": agents.SoftBeam,
    "word-dropout": agents.WordDropout,
    "scheduled-sampling": agents.ScheduledSampling,
    "dagger": agents.Dagger,
    "raml": agents.Raml,
    "switchout": agents.SwitchOut,
    "self-training": agents.SelfTraining,
    "co-training": agents.CoTraining,
}

_OF_OTHER_LIBRARIES = {  # Learners, which are imported with their library only when asked for.
    "sb3-ppo": "seqgym.sb3.learners:Ppo",
    "sb3-a2c": "seqgym.sb3.learners:A2c",
    "sb3-dqn": "seqgym.sb3.learners:Dqn",
}
NAMES = (*AGENTS, *_OF_OTHER_LIBRARIES)


def built_in_parent(kind: type) -> str | None:
    """The name of the nearest built-in agent that a class derives from."""
    names = {agent: name for name, agent in AGENTS.items()}
    return next((names[each] for each in kind.__mro__ if each in names), None)


def find_agent(given: Any) -> tuple[str, Any]:
    """The name and the class that a name, a dotted path or a class stands for.

    The class is an `Agent` or a `Learner`. Both have `Settings`, `unsupported_keys`, `imitates` and
    `reads_references`.
    """
    if isinstance(given, str) and given in _OF_OTHER_LIBRARIES:
        return given, pkgutil.resolve_name(_OF_OTHER_LIBRARIES[given])
    name, kind = find("agent", given, AGENTS | _OF_OTHER_LIBRARIES)
    if is_path(name):
        _check(name, kind)
    return name, kind


def _check(name: str, kind: Any) -> None:
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        is_sb3s = hasattr(kind, "policy_aliases")
        raise UsageError(
            f"The agent {name} must be a subclass of seqgym.agents.Agent."
            + f" For an algorithm of Stable-Baselines3, write sb3-ppo:algorithm={name}." * is_sb3s
        )
    if inspect.isabstract(kind):
        missing = " and ".join(sorted(kind.__abstractmethods__))
        raise UsageError(f"The agent {name} must define {missing}.")
    declared_keys(name, kind)
