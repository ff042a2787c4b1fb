"""The native `VecEnv`. It gives what a `DummyVecEnv` of single environments would."""

import copy
import os
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from numpy.typing import NDArray
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecEnvWrapper, VecMonitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from seqgym.core.errors import UsageError
from seqgym.core.settings import (
    Many,
    checked,
)
from seqgym.envs import cards
from seqgym.envs.config import parse_keywords
from seqgym.envs.draws import ExampleDraws
from seqgym.envs.mdp import MDP, load_mdp
from seqgym.envs.oracles import Distance, best_actions
from seqgym.envs.registering import ENTRY_POINT
from seqgym.envs.turns import observed_episodes
from seqgym.envs.views import require_known_options
from seqgym.envs.wrapped import inner_of, wrapper_name


def make_vec_env(
    env_id: str | os.PathLike, n_envs: int = 1, seed: int | None = None, **keywords: Any
) -> VecMonitor:
    """`n_envs` episodes of an id or a card in one set of arrays. Takes the id's keywords."""
    env_id, values = cards.find(env_id)
    values |= keywords.pop("env_kwargs", None) or {}  # As SB3's function of this name takes them.
    values |= keywords
    settings, source = parse_keywords(values)
    spec = EnvSpec(env_id, ENTRY_POINT, kwargs=values)
    venv = SequenceVecEnv(load_mdp(settings, source), n_envs, settings.render_mode, spec)
    if seed is not None:
        venv.seed(seed)
        venv.action_space.seed(seed)
    return VecMonitor(venv)


def environment_of(venv: VecEnv | None) -> tuple[str, dict[str, Any]]:
    """The id and the keywords behind a `VecEnv`, ours or SB3's."""
    if venv is None:
        raise UsageError("The model has no environment. Give it one: load(path, env=venv).")
    spec = venv.get_attr("spec", 0)[0]
    if spec is None or spec.entry_point != ENTRY_POINT:
        raise UsageError("Make the environment from a seqgym id, with make_vec_env or gym.make.")
    return spec.id, {key: value for key, value in spec.kwargs.items() if key != "render_mode"}


def wrapped_in(venv: VecEnv) -> gym.Env | None:
    """A copy of a row's environment without its `Monitor`, if anything in it may change rewards."""
    while isinstance(venv, VecEnvWrapper):
        if not type(venv).__module__.startswith("stable_baselines3."):
            raise _unreachable(type(venv).__name__)
        venv = venv.venv
    if isinstance(venv, DummyVecEnv):
        return env if wrapper_name(env := _without_monitor(venv.envs[0])) else None
    for layer in venv.get_attr("spec", 0)[0].additional_wrappers:
        if layer.name != Monitor.__name__:
            raise _unreachable(layer.name)
    return None


def _without_monitor(env: gym.Env) -> gym.Env:
    """Its wrappers have a state of their own, so that playing it leaves training as it was."""
    if not isinstance(env, gym.Wrapper):
        return copy.copy(env)
    below, task = _without_monitor(env.env), inner_of(env).task
    if isinstance(env, Monitor):
        return below
    try:
        shared = {id(env.env): below, id(env.unwrapped): below.unwrapped, id(task): task}
        return copy.deepcopy(env, shared)
    except TypeError as error:
        raise UsageError(f"The wrapper {type(env).__name__} cannot be copied: {error}") from error


def _unreachable(name: str) -> UsageError:
    return UsageError(
        f"The wrapper {name} may change the rewards, and held-out examples cannot be played "
        "through it. Give the model a DummyVecEnv, with any wrappers around its environments."
    )


class SequenceVecEnv(VecEnv):
    """A row whose episode ends starts the next one in the same step."""

    def __init__(
        self, mdp: MDP, n_envs: int, render_mode: str | None = None, spec: EnvSpec | None = None
    ) -> None:
        self.num_envs = checked("n_envs", n_envs, Many)
        self.task, self.render_mode, self.spec = mdp.task, render_mode, spec
        self._episodes = episodes = observed_episodes(mdp, self.num_envs)
        self._draws = ExampleDraws(self.num_envs, len(mdp.examples))
        self._rows = self._actions = np.arange(self.num_envs)
        super().__init__(self.num_envs, episodes.observation_space(), episodes.action_space())

    def reset(self) -> dict[str, NDArray]:
        for row, (seed, options) in enumerate(zip(self._seeds, self._options, strict=True)):
            require_known_options(options, ["index"])
            if seed is not None:
                self._draws.seed(row, seed)
                self._episodes.seed_noise(row, seed)
            self._restart(self._rows[[row]], options.get("index"))
        self._reset_seeds()
        self._reset_options()
        return self._episodes.observe()

    def step_async(self, actions: NDArray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[dict[str, NDArray], NDArray, NDArray, list[dict[str, Any]]]:
        episodes = self._episodes
        rewards = episodes.step(self._rows, self._actions).astype(np.float32)
        ended = episodes.over.copy()
        infos: list[dict[str, Any]] = [
            {"index": index, "TimeLimit.truncated": False} for index in episodes.indices.tolist()
        ]
        for row in self._rows[ended].tolist():
            infos[row]["score"] = float(episodes.scores[row])
            infos[row]["terminal_observation"] = episodes.observe(row)
        self._restart(self._rows[ended])
        return episodes.observe(), rewards, ended, infos

    def _restart(self, rows: NDArray[np.int64], index: int | None = None) -> None:
        self._episodes.reset(rows, self._draws.draw(rows) if index is None else index)
        for row in rows.tolist():
            self.reset_infos[row] = {"index": int(self._episodes.indices[row])}

    def action_masks(self) -> NDArray[np.bool_]:
        """`[n_envs, vocabulary]`: true for the tokens worth writing."""
        return np.stack(self.env_method("action_masks"))

    def oracle(self, distance: Distance | None = None) -> NDArray[np.bool_]:
        """`[n_envs, vocabulary]`: true for each row's best next tokens."""
        return best_actions(self._episodes, distance)

    def env_method(
        self, method_name: str, *_: Any, indices: VecEnvIndices = None, **__: Any
    ) -> list:
        rows = self._rows[list(self._get_indices(indices))].tolist()
        if method_name == "action_masks":
            return [self.task.target_tokenizer.allowed for _ in rows]
        if method_name == "render":
            return [self._episodes.render(row, self.render_mode) for row in rows]
        raise UsageError(
            f"The rows of this VecEnv have the methods action_masks and render, not {method_name}. "
            "For environments that are objects, use the make_vec_env of Stable-Baselines3."
        )

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise UsageError(
            f"The rows of this VecEnv share their settings: give {attr_name} to make_vec_env."
        )

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def get_images(self) -> list:
        return [self._episodes.render(row, "rgb_array") for row in self._rows]

    def close(self) -> None:
        """There is nothing to release."""
