"""Hidden states during a rollout, from a cache that follows each environment's episode."""

from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqgym.models.base import Model
from seqgym.sb3.steps import Steps, on

_Group = tuple[NDArray, Tensor, Any]  # Some rows, their hidden states and their cache.


class Follower:
    """Reads only the new tokens of a row that has grown since the last call.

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
        groups: list[_Group] = []
        for rows, cache in self._groups if self._last and continues.any() else ():
            if (kept := continues[rows]).any():
                times = cast(Steps, self._last).lengths[rows]
                groups += self._caught_up(steps, *self._advanced(steps, rows, cache, kept, times))
        if len(rows := np.flatnonzero(~continues)):
            encoded = self._model.encode(*steps.sources_of(rows, self._weights[0].device))
            groups += self._caught_up(steps, rows, *self._model.start(encoded), np.zeros_like(rows))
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
        return (steps.lengths > last.lengths) & last.lead_to(steps)

    def _caught_up(
        self, steps: Steps, rows: NDArray, hidden: Tensor, cache: Any, times: NDArray
    ) -> list[_Group]:
        """From so many tokens of each row on, in a group for each number of tokens that it took."""
        groups = []
        while not (is_done := steps.lengths[rows] == times).all():
            if is_done.any():
                done = self._tensor(np.flatnonzero(is_done))
                groups.append((rows[is_done], hidden[done], self._model.select(cache, done)))
            rows, hidden, cache, times = self._advanced(steps, rows, cache, ~is_done, times)
        return [*groups, (rows, hidden, cache)]

    def _advanced(
        self, steps: Steps, rows: NDArray, cache: Any, kept: NDArray, times: NDArray
    ) -> tuple[NDArray, Tensor, Any, NDArray]:
        """The `kept` of `rows`, after their tokens at `times`."""
        if not kept.all():
            cache = self._model.select(cache, self._tensor(np.flatnonzero(kept)))
        rows, times = rows[kept], times[kept]
        return rows, *self._model.step(cache, self._tensor(steps.prefixes[rows, times])), times + 1

    def _tensor(self, array: NDArray) -> Tensor:
        return on(self._weights[0].device, array)
