"""Agents by name, each with a recipe of that name, and users' agents by dotted path."""

import importlib
import inspect
import sys
from dataclasses import is_dataclass
from pathlib import Path

from seqgym.agents.base import Agent
from seqgym.agents.imitation.exposure import Dagger, ScheduledSampling, WordDropout
from seqgym.agents.imitation.mle import Mle
from seqgym.agents.imitation.raml import Raml, SwitchOut
from seqgym.agents.imitation.self_training import CoTraining, SelfTraining
from seqgym.agents.policy_gradient.actor_critic import ActorCritic
from seqgym.agents.policy_gradient.mixer import Mixer
from seqgym.agents.policy_gradient.ppo import Grpo, Ppo
from seqgym.agents.policy_gradient.reinforce import A2c, ConstantReward, Reinforce
from seqgym.agents.structured.bso import Bso
from seqgym.agents.structured.global_likelihood import CrfLikelihood, SequenceNll
from seqgym.agents.structured.margins import CostHinge, Hinge, Perceptron
from seqgym.agents.structured.mrt import Mrt
from seqgym.agents.structured.soft_beam import SoftBeam
from seqgym.core.errors import UsageError, unknown
from seqgym.core.settings import choose

AGENTS: dict[str, type[Agent]] = {
    "mle": Mle,
    "reinforce": Reinforce,
    "mixer": Mixer,
    "a2c": A2c,
    "actor-critic": ActorCritic,
    "ppo": Ppo,
    "grpo": Grpo,
    "constant-reward": ConstantReward,
    "mrt": Mrt,
    "sequence-nll": SequenceNll,
    "crf": CrfLikelihood,
    "perceptron": Perceptron,
    "hinge": Hinge,
    "cost-hinge": CostHinge,
    "bso": Bso,
    "soft-beam": SoftBeam,
    "word-dropout": WordDropout,
    "scheduled-sampling": ScheduledSampling,
    "dagger": Dagger,
    "raml": Raml,
    "switchout": SwitchOut,
    "self-training": SelfTraining,
    "co-training": CoTraining,
}


def is_built_in(agent: Agent) -> bool:
    """False for a user's subclass too, which may have changed anything."""
    return type(agent) in AGENTS.values()


def find_agent(name: str | type) -> tuple[str, type[Agent]]:
    """The name and the class that a name, a dotted path or a class stands for."""
    if isinstance(name, type):
        path = f"{name.__module__}.{name.__qualname__}"
        return path, _checked(path, name)
    if isinstance(name, str) and "." in name:
        return name, _checked(name, _imported(name))
    return name, choose("agent", name, AGENTS)


def _imported(path: str) -> object:
    module_name, _, name = path.rpartition(".")
    if name == "py" or not all(part.isidentifier() for part in path.split(".")):
        raise UsageError(
            f"Cannot read the agent {path!r}. For the class Mine in the file my_agent.py, write "
            "my_agent.Mine. The name of a recipe file ends in .toml."
        )
    # A console script does not look in the current folder. Last, so that it shadows nothing.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # The user's module was found, and its traceback shows what it lacks.
        raise UsageError(
            f"Cannot import the agent {path}: there is no module {error.name!r} in the current "
            "folder or on PYTHONPATH."
        ) from None
    if not hasattr(module, name):
        classes = [key for key, value in vars(module).items() if _is_agent(value)]
        raise unknown(f"agent class of {module_name}", name, classes)
    return getattr(module, name)


def _is_agent(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Agent) and value is not Agent


def _checked(path: str, kind: object) -> type[Agent]:
    if not (isinstance(kind, type) and issubclass(kind, Agent)):
        raise UsageError(f"The agent {path} must be a subclass of seqgym.agents.Agent.")
    if inspect.isabstract(kind):
        missing = " and ".join(sorted(kind.__abstractmethods__))
        raise UsageError(f"The agent {path} must define {missing}.")
    own = vars(kind.Settings)
    if not is_dataclass(kind.Settings) or (
        inspect.get_annotations(kind.Settings) and "__dataclass_fields__" not in own
    ):
        raise UsageError(f"The Settings of {path} must be marked @dataclass(frozen=True).")
    return kind
