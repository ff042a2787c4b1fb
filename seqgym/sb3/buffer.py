"""A rollout buffer whose minibatches hold whole episodes."""

from collections.abc import Generator
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import DictRolloutBuffer


class EpisodeBuffer(DictRolloutBuffer):
    """Shuffles episodes, where SB3's shuffles steps. Give it as `rollout_buffer_class`.

    An episode costs one pass in every minibatch that has a step of it, and here that is one or two.
    """

    def get(self, batch_size: int | None = None) -> Generator[Any, None, None]:
        next(super().get(1))  # Lays the steps out environment by environment.
        is_first = self.episode_starts.T.astype(bool)
        is_first[:, 0] = True
        episode = is_first.cumsum() - 1
        order = np.argsort(np.random.permutation(episode[-1] + 1)[episode], kind="stable")
        size = batch_size or len(order)
        for start in range(0, len(order), size):
            yield self._get_samples(order[start : start + size])
