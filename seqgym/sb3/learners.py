"""SB3's algorithms as learners, so that their runs can be compared with any other."""

import math
import statistics
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from seqgym.agents.world import World
from seqgym.config.run_config import Phase, RunConfig
from seqgym.config.schedule import Schedule
from seqgym.core.errors import UsageError
from seqgym.core.parts import HasParts, Part, Slot
from seqgym.core.plugins import attributing_errors, keys_from_signature, parameters_of
from seqgym.core.settings import (
    Bounds,
    Count,
    Few,
    Many,
    NonNegative,
    Positive,
    Share,
    key_names,
)
from seqgym.decoding.policy import Policy
from seqgym.runs.tensors import Tensors, load_moments, moments, under_prefix, with_prefix
from seqgym.sb3.buffer import EpisodeBuffer
from seqgym.sb3.policies import SequencePolicy, SequenceQPolicy
from seqgym.sb3.vec_env import SequenceVecEnv
from seqgym.training.checks.nonfinite import not_finite
from seqgym.training.learner import Demand, Learner, Log, own_name

_NOT_PARAMETERS = ("n_steps", "scale", "exploration_rate")  # For DQN, they set others.
_NOT_LOGGED = ("n_updates", "learning_rate", "clip_range")
_RESERVED = (  # Parameters of an algorithm that a run sets, or has no use for.
    *("policy", "env", "max_grad_norm", "stats_window_size", "seed", "device", "verbose"),
    *("tensorboard_log", "_init_setup_model", "use_sde", "sde_sample_freq", "learning_starts"),
    *("train_freq", "exploration_initial_eps", "exploration_final_eps", "exploration_fraction"),
)


def _keys_of_algorithm(name: str, code: Any, taken: Collection[str]) -> type:
    """Its parameters that the agent has no key for become keys too."""
    if not (isinstance(code, type) and issubclass(code, BaseAlgorithm)):
        raise UsageError(f"The algorithm {name} must be a class of Stable-Baselines3, such as PPO.")
    return keys_from_signature(code, [*taken, *_RESERVED])


@dataclass(frozen=True)
class _RolloutSettings(HasParts):
    algorithm: Any = None
    """A class, or its dotted path, to run in place of SB3's own."""
    n_envs: Many = 64
    """The episodes that are played side by side."""
    n_steps: Many = 32
    """The steps of each environment in one update."""
    gamma: Share = 1.0
    """The discount."""

    slots: ClassVar = {"algorithm": Slot("algorithm", {}, _keys_of_algorithm)}

    @property
    def ignored_keys(self) -> list[str]:
        """The keys that `algorithm` has no parameter for."""
        if not self.algorithm:
            return []
        used = {"algorithm", "n_envs", *_NOT_PARAMETERS, *parameters_of(self.algorithm.code)}
        return [key for key in key_names(self) if key not in used]


@dataclass(frozen=True)
class _OnPolicySettings(_RolloutSettings):
    gae_lambda: Share = 1.0
    """GAE's lambda."""
    ent_coef: NonNegative = 0.0
    """The weight of the entropy bonus."""
    vf_coef: NonNegative = 0.5
    """The weight of the value loss."""


class _Sb3Learner(Learner):
    """An update is one rollout and the training on it. The keys have SB3's names."""

    unsupported_keys: ClassVar = {
        "samples": "each of its n_envs environments draws its own examples",
        "max_epochs": "it counts steps, not passes over the examples. Set updates",
        "optimizer": "SB3 is given AdamW",
        "accumulate": "SB3 takes each gradient in one piece",
        "critic_learning_rate": "SB3 trains the value head at learning_rate",
    }
    library = "stable-baselines3"
    imitates = reads_references = False
    algorithm: ClassVar[type[BaseAlgorithm]]
    _fixed_arguments: ClassVar[dict[str, Any]] = {"policy": SequencePolicy}

    def __init__(self, settings: Any, policy: Policy, world: World, schedule: Schedule) -> None:
        super().__init__(replace(policy, global_scores=None), world, schedule)
        self.settings, self._update = settings, 1
        self._venv = (
            DummyVecEnv([world.wrapped.copy] * settings.n_envs)
            if world.wrapped
            else SequenceVecEnv(world.mdp, settings.n_envs)
        )
        own = settings.algorithm or Part("", self.algorithm, {})
        self._name, parameters = own.name, parameters_of(own.code)
        keys = {key: getattr(settings, key) for key in key_names(settings)}
        keys |= {key: value for key, value in own.keys.items() if value != parameters[key].default}
        del keys["algorithm"]
        arguments = self._arguments(
            **{key: value for key, value in keys.items() if value is not None},
            learning_rate=lambda _: (
                schedule.learning_rate * self.schedule.rate_factor(self._update)
            ),
            max_grad_norm=schedule.clip,
            stats_window_size=settings.n_envs * settings.n_steps,
            policy_kwargs={
                "init": policy.model,
                "optimizer_class": torch.optim.AdamW,
                "optimizer_kwargs": {"weight_decay": schedule.weight_decay},
            },
            device=world.device,
        )
        taken = {key: value for key, value in arguments.items() if key in parameters}
        with attributing_errors("algorithm", self._name):
            self._algorithm = own.code(env=VecMonitor(self._venv), **taken)
        if not any(each is policy.model for each in self._algorithm.policy.modules()):
            raise UsageError(
                f"The algorithm {own.name} would not train the run's model. It must take policy "
                "and policy_kwargs, and hand them on to its parent."
            )
        self._algorithm.set_logger(Logger(None, []))

    def _arguments(self, **arguments: Any) -> dict[str, Any]:
        """Those of the algorithm, from the keys. It is given the ones that it takes."""
        return arguments | self._fixed_arguments

    @classmethod
    def of(cls, phase: Phase, policy: Policy, world: World, seed: list[int]) -> Learner:
        return cls(phase.settings, policy, world, phase.schedule)

    @classmethod
    def require_machine(cls, phase: Phase, config: RunConfig) -> None:
        if config.machine.ranks.world_size > 1:
            raise UsageError(
                f"{phase.agent} trains inside {cls.library}, in one process. "
                "Use one of seqgym's own agents, such as ppo or a2c."
            )

    @classmethod
    def check(cls, phase: Phase, policy: Policy, world: World) -> None:
        """A user's algorithm may not take our policies."""
        if phase.settings.algorithm:
            cls(phase.settings, policy, world, phase.schedule)

    def learn(self, update: int) -> list[Log]:
        algorithm, self._update = self._algorithm, update
        seed = int(torch.randint(2**31, (), device="cpu"))
        self._venv.seed(seed)  # Read at a reset, so only in this process's first update.
        self._venv.action_space.seed(seed)
        self.world.mdp.ledger.take()
        with _numpy_seeded(seed), attributing_errors("algorithm", self._name):
            steps = self.settings.n_envs * self.settings.n_steps
            algorithm.learn(steps, log_interval=None, reset_num_timesteps=False)
        if not all(weight.isfinite().all() for weight in algorithm.policy.parameters()):
            raise not_finite(update, agent=self._name)

        log = {
            name.removeprefix("train/"): float(value)
            for name, value in algorithm.logger.name_to_value.items()
            if name.startswith("train/") and not name.endswith(_NOT_LOGGED) and math.isfinite(value)
        }
        log |= {own_name(name): mean for name, mean in self.world.mdp.ledger.take().items()}
        if episodes := algorithm.ep_info_buffer:
            log["reward"] = statistics.fmean(episode["r"] for episode in episodes)
            log["length"] = statistics.fmean(episode["l"] for episode in episodes)
            self.world.played += len(episodes)
            episodes.clear()
        return [{name: torch.tensor(value, device="cpu") for name, value in log.items()}]

    def demand(self) -> Demand:
        keys, task = self.settings, self.world.mdp.task
        rows = f"{keys.n_envs:,} environments of {keys.n_steps:,} steps"
        shrinking = ("n_envs", "n_steps", "batch_size", "buffer_size")
        return Demand(rows, task.longest_source, task.max_length, shrinking)

    def state(self) -> Tensors:
        policy = self._algorithm.policy
        return with_prefix("policy", policy.state_dict()) | moments(policy.optimizer)

    def restore(self, tensors: Tensors) -> None:
        self._algorithm.policy.load_state_dict(under_prefix("policy", tensors))
        load_moments(self._algorithm.policy.optimizer, tensors)


class Ppo(_Sb3Learner):
    """Stable-Baselines3's PPO, one token to a step."""

    @dataclass(frozen=True)
    class Settings(_OnPolicySettings):
        batch_size: Annotated[int, Bounds(2, 1_000_000)] = 1024
        """The steps in a minibatch."""
        n_epochs: Few = 2
        """The passes over a rollout."""
        clip_range: Positive = 0.2
        """PPO's epsilon."""
        target_kl: Positive | None = None
        """The KL divergence at which an update stops early."""

        def __post_init__(self) -> None:
            if (steps := self.n_envs * self.n_steps) < 2:
                raise UsageError(f"n_envs times n_steps must be at least 2, not {steps}.")
            object.__setattr__(self, "batch_size", min(self.batch_size, steps))

    algorithm = PPO
    _fixed_arguments: ClassVar = {"policy": SequencePolicy, "rollout_buffer_class": EpisodeBuffer}


class A2c(_Sb3Learner):
    """Stable-Baselines3's A2C, one token to a step."""

    @dataclass(frozen=True)
    class Settings(_OnPolicySettings):
        normalize_advantage: bool = True
        """Whiten the advantages of each rollout."""

    unsupported_keys: ClassVar = _Sb3Learner.unsupported_keys | {
        "batch_size": "its batch is n_envs times n_steps steps"
    }

    algorithm = A2C


class Dqn(_Sb3Learner):
    """Stable-Baselines3's DQN, with Q-values made from the decoder's logits."""

    @dataclass(frozen=True)
    class Settings(_RolloutSettings):
        batch_size: Many = 256
        """The replayed steps in a gradient step."""
        gradient_steps: Few = 4
        """The gradient steps in each update."""
        buffer_size: Count = 100_000
        """The steps that the replay buffer holds."""
        target_update_interval: Count = 4096
        """The steps between updates of the target network, counted over all environments."""
        exploration_rate: Share = 0.05
        """The probability that a step's tokens are drawn uniformly from all ids."""
        scale: Positive = 0.05
        """What a difference of 1 between two logits is worth in reward."""

    algorithm = DQN

    def _arguments(self, **arguments: Any) -> dict[str, Any]:
        arguments["policy_kwargs"]["scale"] = arguments.pop("scale")
        rate, steps = arguments.pop("exploration_rate"), arguments.pop("n_steps")
        arguments |= {"exploration_initial_eps": rate, "exploration_final_eps": rate}
        return arguments | {"policy": SequenceQPolicy, "learning_starts": 0, "train_freq": steps}


@contextmanager
def _numpy_seeded(seed: int) -> Iterator[None]:
    """SB3 shuffles and explores with numpy's global generator, whose state is then restored."""
    state = np.random.get_state()
    np.random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(state)
