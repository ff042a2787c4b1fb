"""A user's Gymnasium environment that wraps or subclasses ours, and has rewards of its own.

Agents still sample whole episodes in batches. Each is then played through that environment, step by
step, for its rewards.
"""

import copy
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any, SupportsFloat, cast

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from seqgym.core.errors import UsageError
from seqgym.core.plugins import attribute_error
from seqgym.data.examples import SPLITS
from seqgym.envs.mdp import MDP
from seqgym.envs.single import SequenceEnv
from seqgym.envs.views import ObservedEpisodes
from seqgym.rewards.batched import finite
from seqgym.rewards.completions import Completions, describe_example
from seqgym.rewards.reports import Judge

_NEUTRAL = (gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)
_REPEATS = 32
_OTHER_OBSERVATIONS = "changes the observations, but the model reads the source and prefix"


def inner_of(env: Any) -> SequenceEnv:
    if not isinstance(inner := env.unwrapped, SequenceEnv):
        advice = (
            "Give a single environment: training plays batches by itself."
            if isinstance(env, gym.vector.VectorEnv)
            else "It must wrap one of seqgym's, or subclass seqgym.envs.single.SequenceEnv."
        )
        raise UsageError(f"Cannot train on the environment {type(inner).__name__}. {advice}")
    return inner


def wrapper_name(env: gym.Env) -> str:
    """The classes that may change the rewards, outermost first. Empty if there is none."""
    layers = [env]
    while isinstance(layers[-1], gym.Wrapper):
        layers.append(layers[-1].env)
    own = (type(layer) for layer in layers if type(layer) not in (*_NEUTRAL, SequenceEnv))
    return " around ".join(kind.__name__ for kind in own)


class RewardOnlyGuard(gym.Wrapper):
    """Refuses a user's environment as soon as it changes anything but the rewards."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._inner, self._name = inner_of(env), wrapper_name(env)
        episodes = self._inner._episodes
        if env.observation_space != episodes.observation_space():
            raise self._refusal(_OTHER_OBSERVATIONS)
        if env.action_space != episodes.action_space():
            raise self._refusal("changes the actions, but the model writes the tokenizer's ids")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        episodes = self._inner._episodes
        if episodes.lengths[0] or episodes.over[0]:
            raise self._refusal("does not start its episodes with an empty output")
        if options and episodes.indices[0] != options["index"]:
            raise self._refusal("does not pass the options of reset on, which choose the example")
        self._require_same(observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        episodes = self._inner._episodes
        time = episodes.lengths[0]
        observation, reward, terminated, truncated, info = self.env.step(action)
        if episodes.lengths[0] != time + 1 or episodes.prefixes[0, time] != action:
            raise self._refusal("changes, adds or drops actions, so the output is not the model's")
        if bool(terminated or truncated) != episodes.over[0]:
            raise self._refusal(
                "ends episodes by a rule of its own, which decoding would not know (to limit their "
                "length, set max_length)"
            )
        self._require_same(observation)
        return observation, finite(reward, f"of {self._name}"), bool(episodes.over[0]), False, info

    def _require_same(self, observation: Any) -> None:
        own = self._inner._episodes.observe(0)
        has_keys = isinstance(observation, dict) and observation.keys() == own.keys()
        if not (has_keys and all(np.array_equal(observation[key], own[key]) for key in own)):
            raise self._refusal(_OTHER_OBSERVATIONS)

    def _refusal(self, reason: str) -> UsageError:
        return UsageError(
            f"Cannot train on the environment {self._name}: it {reason}. Only changes to the "
            "reward can be followed. Stable-Baselines3's own policies take any environment."
        )


class WrappedEnv:
    """Computes the rewards of episodes of every split through the user's one environment.

    While it runs, the validation and test examples are appended to its training split, so a
    wrapper that looks its example up finds the right one. Last come some training examples again,
    which detect a wrapper that keeps a table of its own.
    """

    def __init__(self, env: gym.Env, mdp: MDP) -> None:
        """`mdp` is the run's. It has the environment's task, but its reward timing may differ."""
        self._env, self._mdp, self.name = RewardOnlyGuard(env), mdp, wrapper_name(env)
        self._parts = {name: mdp.task.split(name) for name in SPLITS}
        self._stride = -(-len(self._parts["train"]) // _REPEATS)
        self._parts["repeated"] = self._parts["train"][:: self._stride]
        starts = np.cumsum([0, *map(len, self._parts.values())]).tolist()
        self._starts = dict(zip(self._parts, starts, strict=False))

    @cached_property
    def _episodes(self) -> ObservedEpisodes:
        task = self._mdp.task
        examples = [example for part in self._parts.values() for example in part]
        task = task.training_on(examples, task.max_length)
        return ObservedEpisodes(replace(self._mdp, task=task, split="train"), 1)

    @contextmanager
    def _playing(self) -> Iterator[None]:
        inner = inner_of(self._env)
        before = inner.task, inner._episodes
        inner.task, inner._episodes = self._episodes.mdp.task, self._episodes
        try:
            yield
        finally:
            inner.task, inner._episodes = before

    def rewards(
        self,
        indices: Sequence[int],
        outputs: Sequence[list[int]],
        split: str = "train",
        seed: int = 0,
        is_noisy: bool = False,
    ) -> list[list[float]]:
        """Of each step of whole episodes. `seed` and the outputs seed the environment."""
        seed += zlib.crc32(repr(outputs).encode())
        rewards: list[list[float]] = []
        self._episodes.is_noisy = is_noisy
        with self._playing():
            for index, ids in zip(indices, outputs, strict=True):
                try:
                    self._env.reset(
                        seed=None if rewards else seed,
                        options={"index": self._starts[split] + index},
                    )
                    rewards.append([cast(float, self._env.step(token)[1]) for token in ids])
                except Exception as error:
                    example = describe_example(self._parts[split][index], index, split)
                    attribute_error(error, f"The environment {self.name}", f" on {example}")
                    raise
        return rewards

    def judging(self, judge: Judge, has_begun: bool = False) -> Judge:
        """With this environment's returns as the reward, or else with no reward at all.

        A run that `has_begun` to choose its checkpoints by the inner metric goes on so.
        """
        if self._plays_held_out():
            return replace(judge, environment=self._returns)
        if not (judge.scores_without_reward or has_begun):
            raise UsageError(
                f"The environment {self.name} cannot pay for held-out examples, so nothing could "
                "score them or choose a checkpoint. Name a score with eval_metric, or look each "
                "example up in env.unwrapped.task.split('train') when it is played."
            )
        return replace(judge, knows_reward=not judge.scores_without_reward)

    def _returns(self, outputs: Completions) -> NDArray[np.float64]:
        indices, ids = zip(*((row.place, row.ids) for row in outputs.rows), strict=True)
        return np.array([*map(sum, self.rewards(indices, ids, outputs.split))])

    def _plays_held_out(self) -> bool:
        """Whether an example gets the same rewards at another index. Refusals come from here."""
        task, count = self._mdp.task, len(self._parts["repeated"])
        indices = range(0, count * self._stride, self._stride)
        filler, limits = [int(task.target_tokenizer.ordinary[0])], task.limits("train")
        # A reference earns a reward. The other output runs to the cap, where a TimeLimit shows.
        self.rewards([0], [filler * limits[0]])
        outputs = [task.targets("train")[index].tolist()[: limits[index]] for index in indices]
        first, second = (self.rewards(indices, outputs) for _ in range(2))
        try:
            return self.rewards(range(count), outputs, "repeated") == first or first != second
        except LookupError:
            return False

    def copy(self) -> gym.Env:
        """One with episodes of its own, for a library that steps many at a time."""
        inner = inner_of(self._env)
        shared = {id(inner.task): inner.task, id(inner._episodes): ObservedEpisodes(self._mdp, 1)}
        try:
            return copy.deepcopy(self._env, shared)
        except TypeError as error:
            raise UsageError(
                f"SB3's agents step many copies of the environment, and {self.name} cannot be "
                f"copied ({error}). Use one of seqgym's own agents, such as ppo or a2c."
            ) from error
