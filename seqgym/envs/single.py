"""The `gymnasium.Env`."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from seqgym.core.errors import UsageError
from seqgym.envs.config import parse_keywords
from seqgym.envs.mdp import load_mdp
from seqgym.envs.oracles import Distance, best_actions
from seqgym.envs.turns import observed_episodes
from seqgym.envs.views import RENDER_MODES, Observation, require_known_options

_ROW = np.zeros(1, np.int64)


class SequenceEnv(gym.Env):
    """One episode at a time. `docs/reference.md` lists the keywords."""

    metadata = {"render_modes": RENDER_MODES, "render_fps": 4}  # noqa: RUF012

    def __init__(self, **keywords: Any) -> None:
        if "autoreset_mode" in keywords:
            raise UsageError(
                "autoreset_mode is a keyword of the native vector environment. With "
                "vectorization_mode='sync' or 'async', give it in vector_kwargs."
            )
        settings, source = parse_keywords(keywords)
        mdp = load_mdp(settings, source)
        self.task, self.diagnostic = mdp.task, mdp.diagnostic
        self._keywords = keywords | ({"data": vars(source)["data"]} if "data" in keywords else {})
        """For training on this environment. Rows that came from an iterator are kept."""
        self.render_mode = settings.render_mode
        self._episodes = observed_episodes(mdp, 1)
        self.observation_space = self._episodes.observation_space()
        self.action_space = self._episodes.action_space()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start on a random example of the split, or on `options["index"]`."""
        require_known_options(options, ["index"])
        super().reset(seed=seed)
        if seed is not None:
            self._episodes.seed_noise(0, seed)
        index = (options or {}).get("index")
        if index is None:
            index = self.np_random.integers(len(self._episodes.mdp.examples))
        self._episodes.reset(_ROW, index)
        return self._episodes.observe(0), self._info()

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        reward = float(self._episodes.step(_ROW, action)[0])
        return self._episodes.observe(0), reward, bool(self._episodes.over[0]), False, self._info()

    def render(self) -> Any:
        return self._episodes.render(0, self.render_mode)

    def action_masks(self) -> NDArray[np.bool_]:
        """True for the tokens that a policy may generate, for sb3-contrib's MaskablePPO."""
        return self.task.target_tokenizer.allowed

    def oracle(self, distance: Distance | None = None) -> NDArray[np.bool_]:
        """True for the next tokens that keep the least `hamming` or `edit` distance in reach."""
        return best_actions(self._episodes, distance)[0]

    def _info(self) -> dict[str, Any]:
        info: dict[str, Any] = {"index": int(self._episodes.indices[0])}
        if self._episodes.over[0]:
            info["score"] = float(self._episodes.scores[0])
        return info
