"""The native `VectorEnv`. It gives what a `SyncVectorEnv` of single environments would."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from seqgym.core.compiling import kernel
from seqgym.core.errors import UsageError
from seqgym.core.settings import (
    Many,
    checked,
    choose,
)
from seqgym.envs.config import parse_keywords
from seqgym.envs.draws import ExampleDraws
from seqgym.envs.mdp import load_mdp
from seqgym.envs.oracles import Distance, best_actions
from seqgym.envs.turns import observed_episodes
from seqgym.envs.views import RENDER_MODES, Observation, require_known_options

_NEXT_STEP, _SAME_STEP = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP
_MODES = {"next-step": _NEXT_STEP, "same-step": _SAME_STEP, "disabled": AutoresetMode.DISABLED}
_SHARED = (
    *("task", "diagnostic", "observation_space", "action_space"),
    *("render_mode", "metadata", "spec"),
)


class SequenceVectorEnv(VectorEnv):
    """Many episodes in one set of arrays. Takes `autoreset_mode` besides the usual keywords."""

    def __init__(
        self,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        **keywords: Any,
    ) -> None:
        self.num_envs = checked("num_envs", num_envs, Many)
        self.autoreset_mode = _parse_mode(autoreset_mode)
        settings, source = parse_keywords(keywords)
        mdp = load_mdp(settings, source)
        self.task, self.diagnostic = mdp.task, mdp.diagnostic
        self.render_mode = settings.render_mode
        self.metadata = {
            "render_modes": RENDER_MODES,
            "render_fps": 4,
            "autoreset_mode": self.autoreset_mode,
        }
        self._episodes = observed_episodes(mdp, self.num_envs)
        self._draws = ExampleDraws(self.num_envs, len(mdp.examples))
        self._rows = np.arange(self.num_envs)
        self._order, self._all = self._rows.copy(), np.ones(self.num_envs, bool)
        self._has_begun = False
        self.single_observation_space = self._episodes.observation_space()
        self.single_action_space = self._episodes.action_space()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Observation, dict[str, Any]]:
        """An integer seed means `seed + i` for row i.

        The options are `index`, one for all rows or one for each, and `reset_mask`.
        """
        options = options or {}
        require_known_options(options, ["index", "reset_mask"])
        mask = self._per_row(options.get("reset_mask", True), "reset_mask").astype(bool)
        rows = self._rows[mask]
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            seed = range(seed, seed + self.num_envs)
        seeds = self._per_row(seed, "seed").tolist()
        for row in rows:
            if seeds[row] is not None:
                self._draws.seed(row, seeds[row])
                self._episodes.seed_noise(row, seeds[row])
        if options.get("index") is None:
            self._restart(rows)
        else:
            self._episodes.reset(rows, self._per_row(options["index"], "index")[rows])
        self._has_begun = self._has_begun or bool(mask.all())
        return self._episodes.observe(), self._index_info(mask)

    def step(self, actions: Any) -> tuple[Observation, NDArray, NDArray, NDArray, dict[str, Any]]:
        if not self._has_begun:
            raise ResetNeeded("Call reset() before step().")
        actions, episodes = np.asarray(actions), self._episodes
        if actions.shape != (self.num_envs,):
            raise UsageError(f"Expected actions of shape ({self.num_envs},), not {actions.shape}.")
        order, running = self._order, _running_first(episodes.over, self._order)
        if self.autoreset_mode is _NEXT_STEP and running < self.num_envs:
            rows, rewards = order[:running], np.zeros(self.num_envs)
            rewards[rows] = episodes.step(rows, actions[rows])
            self._restart(order[running:])
        else:
            rewards = episodes.step(self._rows, actions)

        ended, scores = episodes.over.copy(), np.empty(self.num_envs)
        if not _final_scores(ended, episodes.scores, scores):
            info = {}
        elif self.autoreset_mode is _SAME_STEP:
            info = self._final_info(ended, scores)
            self._restart(self._rows[ended])
        else:
            info = {"score": scores, "_score": ended.copy()}
        info["index"], info["_index"] = episodes.indices.copy(), self._all.copy()
        return episodes.observe(), rewards, ended, np.zeros(self.num_envs, bool), info

    def render(self) -> Any:
        frames = tuple(self._episodes.render(row, self.render_mode) for row in self._rows)
        return frames if self.render_mode else None

    def oracle(self, distance: Distance | None = None) -> NDArray[np.bool_]:
        """`[num_envs, vocabulary]`: each row's best next tokens, as a single environment's."""
        return best_actions(self._episodes, distance)

    def action_masks(self) -> NDArray[np.bool_]:
        """`[num_envs, vocabulary]`: true for the tokens that a policy may generate."""
        return np.tile(self.task.target_tokenizer.allowed, (self.num_envs, 1))

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """For each row, what a single environment's method returns, or its attribute."""
        if name in ("action_masks", "oracle", "render"):
            rows = getattr(self, name)(*args, **kwargs)
            return (None,) * self.num_envs if rows is None else tuple(rows)
        if name not in _SHARED:
            raise AttributeError(
                f"A row of this vector environment has no {name!r}. It has action_masks, oracle, "
                f"render, {', '.join(_SHARED)}. For rows that are objects, make it with "
                "vectorization_mode='sync'."
            )
        return (getattr(self, f"single_{name}" if "space" in name else name),) * self.num_envs

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """As in Gymnasium's own vector environments, a method is called."""
        return self.call(name)

    def _restart(self, rows: NDArray[np.int64]) -> None:
        if len(rows):
            self._episodes.reset(rows, self._draws.draw(rows))

    def _index_info(self, mask: NDArray[np.bool_]) -> dict[str, Any]:
        return {"index": self._episodes.indices * mask, "_index": mask.copy()}

    def _final_info(self, ended: NDArray[np.bool_], scores: NDArray) -> dict[str, Any]:
        observations = np.full(self.num_envs, None, object)
        for row in self._rows[ended].tolist():
            observations[row] = self._episodes.observe(row)
        return {
            "final_obs": observations,
            "_final_obs": ended.copy(),
            "final_info": self._index_info(ended) | {"score": scores, "_score": ended.copy()},
            "_final_info": ended.copy(),
        }

    def _per_row(self, value: Any, name: str) -> NDArray:
        array = np.asarray(value, object if name == "seed" else None)
        if array.shape not in ((), (self.num_envs,)):
            raise UsageError(f"{name} needs one value, or one for each of {self.num_envs} rows.")
        return np.broadcast_to(array, self.num_envs)


@kernel
def _running_first(over: NDArray, order: NDArray) -> int:
    """Fill `order` with the rows that are running, and then the others. Returns how many run."""
    running, waiting = 0, len(over)
    for row in range(len(over)):
        order[running] = order[waiting - 1] = row
        running, waiting = running + 1 - over[row], waiting - over[row]
    return running


@kernel
def _final_scores(ended: NDArray, scores: NDArray, final: NDArray) -> bool:
    """Fill `final`, with 0 for the rows that go on. Returns whether any has ended."""
    count = 0
    for row in range(len(ended)):
        final[row] = scores[row] if ended[row] else 0.0
        count += ended[row]
    return count > 0


def _parse_mode(mode: AutoresetMode | str) -> AutoresetMode:
    try:
        return AutoresetMode(mode)
    except ValueError:
        return choose("autoreset_mode", str(mode).replace("_", "-").lower(), _MODES)
