"""SB3's algorithms as agents, so that their runs can be compared with any other."""

import math
import statistics
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecMonitor

from seqgym.agents.world import World
from seqgym.config.schedule import Schedule
from seqgym.core.errors import UsageError
from seqgym.core.settings import Bounds, Count, NonNegative, Positive, Share
from seqgym.decoding.policy import Policy
from seqgym.runs.tensors import Tensors, load_moments, moments, under_prefix, with_prefix
from seqgym.sb3.buffer import EpisodeBuffer
from seqgym.sb3.policies import SequencePolicy, SequenceQPolicy
from seqgym.sb3.vec_env import SequenceVecEnv
from seqgym.training.checks.nonfinite import not_finite
from seqgym.training.foreign import ForeignAgent
from seqgym.training.learner import Log

_NOT_LOGGED = ("n_updates", "learning_rate", "clip_range")


@dataclass(frozen=True)
class _RolloutSettings:
    n_envs: Count = 64
    n_steps: Count = 32
    """The steps of each environment in one update."""
    gamma: Share = 1.0


@dataclass(frozen=True)
class _OnPolicySettings(_RolloutSettings):
    gae_lambda: Share = 1.0
    ent_coef: NonNegative = 0.0
    vf_coef: NonNegative = 0.5


class _Sb3Agent(ForeignAgent):
    """An update is one rollout and the training on it. The keys have SB3's names."""

    lacks: ClassVar = {
        "samples": "each of its n_envs environments draws its own examples",
        "max_epochs": "it counts steps, not passes over the examples. Set updates",
        "accumulate": "SB3 takes each gradient in one piece",
        "critic_learning_rate": "SB3 trains the value head at learning_rate",
    }
    library = "stable-baselines3"

    def __init__(self, settings: Any, policy: Policy, world: World, schedule: Schedule) -> None:
        super().__init__(settings, policy, world, schedule)
        keys = asdict(settings)
        self._venv = SequenceVecEnv(world.mdp, keys.pop("n_envs"))
        self._update = 1
        self._algorithm = self._make(
            env=VecMonitor(self._venv),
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
            **keys,
        )
        self._algorithm.set_logger(Logger(None, []))

    @abstractmethod
    def _make(self, **arguments: Any) -> Any:
        """The algorithm."""

    def learn(self, update: int) -> list[Log]:
        algorithm, self._update = self._algorithm, update
        seed = int(torch.randint(2**31, (), device="cpu"))
        self._venv.seed(seed)  # Read at a reset, so only in this process's first update.
        self._venv.action_space.seed(seed)
        with _numpy_seeded(seed):
            steps = self.settings.n_envs * self.settings.n_steps
            algorithm.learn(steps, log_interval=None, reset_num_timesteps=False)
        if not all(weight.isfinite().all() for weight in algorithm.policy.parameters()):
            raise not_finite(update)

        log = {
            name.removeprefix("train/"): float(value)
            for name, value in algorithm.logger.name_to_value.items()
            if name.startswith("train/") and not name.endswith(_NOT_LOGGED) and math.isfinite(value)
        }
        if episodes := algorithm.ep_info_buffer:
            log["reward"] = statistics.fmean(episode["r"] for episode in episodes)
            log["length"] = statistics.fmean(episode["l"] for episode in episodes)
            self.world.played += len(episodes)
            episodes.clear()
        return [{name: torch.tensor(value, device="cpu") for name, value in log.items()}]

    def state(self) -> Tensors:
        policy = self._algorithm.policy
        return with_prefix("policy", policy.state_dict()) | moments(policy.optimizer)

    def restore(self, tensors: Tensors) -> None:
        self._algorithm.policy.load_state_dict(under_prefix("policy", tensors))
        load_moments(self._algorithm.policy.optimizer, tensors)


class Ppo(_Sb3Agent):
    """Stable-Baselines3's PPO, one token to a step."""

    @dataclass(frozen=True)
    class Settings(_OnPolicySettings):
        batch_size: Annotated[int, Bounds(2)] = 1024
        """The steps in a minibatch."""
        n_epochs: Count = 2
        clip_range: Positive = 0.2
        target_kl: Positive | None = None

        def __post_init__(self) -> None:
            if (steps := self.n_envs * self.n_steps) < 2:
                raise UsageError(f"n_envs times n_steps must be at least 2, not {steps}.")
            object.__setattr__(self, "batch_size", min(self.batch_size, steps))

    def _make(self, **arguments: Any) -> PPO:
        return PPO(SequencePolicy, rollout_buffer_class=EpisodeBuffer, **arguments)


class A2c(_Sb3Agent):
    """Stable-Baselines3's A2C, one token to a step."""

    @dataclass(frozen=True)
    class Settings(_OnPolicySettings):
        normalize_advantage: bool = True

    lacks: ClassVar = _Sb3Agent.lacks | {"batch_size": "its batch is n_envs times n_steps steps"}

    def _make(self, **arguments: Any) -> A2C:
        return A2C(SequencePolicy, **arguments)


class Dqn(_Sb3Agent):
    """Stable-Baselines3's DQN, with Q-values made from the decoder's logits."""

    @dataclass(frozen=True)
    class Settings(_RolloutSettings):
        batch_size: Count = 256
        """The replayed steps in a gradient step."""
        gradient_steps: Count = 4
        """In each update."""
        buffer_size: Count = 100_000
        target_update_interval: Count = 4096
        """In steps, counted over all environments."""
        exploration_rate: Share = 0.05
        """The chance that a step's tokens are drawn evenly from all ids."""
        scale: Positive = 0.05
        """What a difference of 1 between two logits is worth in reward."""

    def _make(self, **arguments: Any) -> DQN:
        arguments["policy_kwargs"]["scale"] = arguments.pop("scale")
        rate, steps = arguments.pop("exploration_rate"), arguments.pop("n_steps")
        exploration: Any = {"exploration_initial_eps": rate, "exploration_final_eps": rate}
        return DQN(SequenceQPolicy, learning_starts=0, train_freq=steps, **exploration, **arguments)


@contextmanager
def _numpy_seeded(seed: int) -> Iterator[None]:
    """SB3 shuffles and explores with numpy's global generator, whose state is then given back."""
    state = np.random.get_state()
    np.random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(state)
