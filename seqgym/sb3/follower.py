"""Hidden states during a rollout, from a cache that follows each environment's episode."""

from itertools import count
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqgym.models.base import Model
from seqgym.sb3.steps import Steps, on

_Group = tuple[NDArray, Tensor, Any]  # Some rows, their hidden states and their cache.


class Follower:
    """Costs one token for a row that has grown by one since the last call.

    SB3 does not tell a policy when an episode ends, so that is read from the observations. Any
    other row is decoded from its start, and so is every row once the weights have changed.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._weights = model, list(model.parameters())
        self._groups: list[tuple[NDArray, Any]] = []
        self._last: Steps | None = None
        self._versions: list[tuple[int, int]] = []

    def forget(self) -> None:
        self._groups, self._last = [], None

    @torch.no_grad()
    def __call__(self, steps: Steps) -> Tensor:
        """`[steps, width]`."""
        continues = self._continues(steps)
        groups = [
            self._advanced(steps, rows, cache, continues[rows], steps.lengths[rows] - 1)
            for rows, cache in self._groups
            if continues.any() and continues[rows].any()
        ]
        groups += self._decoded(steps, np.flatnonzero(~continues))
        rows, states, caches = zip(*groups, strict=True)
        order = np.concatenate(rows)
        joined = self._model.join(caches) if len(caches) > 1 else None
        self._groups = list(zip(rows, caches, strict=True)) if joined is None else [(order, joined)]
        self._last = steps
        return torch.cat(states).index_select(0, self._tensor(order.argsort()))

    def _continues(self, steps: Steps) -> NDArray[np.bool_]:
        versions = [(weight._version, weight.data_ptr()) for weight in self._weights]
        last, is_stale, self._versions = self._last, versions != self._versions, versions
        if is_stale or last is None or len(last.lengths) != len(steps.lengths):
            return np.zeros(len(steps.lengths), bool)
        return (steps.lengths == last.lengths + 1) & last.lead_to(steps)

    def _decoded(self, steps: Steps, rows: NDArray) -> list[_Group]:
        """From their sources on, in a group for each length of prefix."""
        if not len(rows):
            return []
        model, groups = self._model, []
        hidden, cache = model.start(model.encode(*steps.sources_of(rows, self._weights[0].device)))
        for time in count():
            is_done = steps.lengths[rows] == time
            if is_done.all():
                break
            if is_done.any():
                done = self._tensor(np.flatnonzero(is_done))
                groups.append((rows[is_done], hidden[done], model.select(cache, done)))
            rows, hidden, cache = self._advanced(steps, rows, cache, ~is_done, time)
        return [*groups, (rows, hidden, cache)]

    def _advanced(
        self, steps: Steps, rows: NDArray, cache: Any, kept: NDArray, time: NDArray | int
    ) -> _Group:
        """The `kept` of `rows`, after their tokens at `time`."""
        if not kept.all():
            cache = self._model.select(cache, self._tensor(np.flatnonzero(kept)))
        tokens = self._tensor(steps.prefixes[rows, time][kept])
        return rows[kept], *self._model.step(cache, tokens)

    def _tensor(self, array: NDArray) -> Tensor:
        return on(self._weights[0].device, array)
