"""SB3's batches of single steps, and their hidden states with one pass for each episode."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqgym.core.errors import UsageError
from seqgym.decoding.policy import Sources
from seqgym.models.base import Model
from seqgym.models.layers import length_mask

ALTERED = (
    "This policy needs the observations of a seqgym environment as they are. Leave out any "
    "wrapper that changes them, and give VecNormalize norm_obs=False."
)
_BLANK = -1  # After a length. Any id may be generated, so none can stand for padding.


class Steps(NamedTuple):
    """Observations as arrays, cut to the longest source and to one past the longest prefix."""

    sources: NDArray  # [steps, source time]
    source_lengths: NDArray  # [steps]
    prefixes: NDArray  # [steps, time]
    lengths: NDArray  # [steps]

    @classmethod
    def of(cls, observations: Mapping[str, Tensor]) -> "Steps":
        arrays = []
        for name in ("source", "prefix"):
            counted = observations[f"{name}_length"].flatten().cpu().numpy()
            lengths = counted.astype(np.int64)
            if (counted != lengths).any() or lengths.min() < 0:
                raise UsageError(ALTERED)
            longest = lengths.max()
            ids = np.full((len(lengths), longest + 1), _BLANK)
            given = observations[name][:, :longest].cpu().numpy()
            ids[:, :-1] = np.where(np.arange(longest) < lengths[:, None], given, _BLANK)
            arrays += [ids, lengths]
        return cls(*arrays)

    def take(self, rows: NDArray | slice) -> "Steps":
        return Steps(*(array[rows] for array in self))

    def sources_of(self, rows: NDArray, device: torch.device) -> Sources:
        lengths = self.source_lengths[rows]
        tokens = self.sources[rows, : lengths.max()].clip(min=0)
        return Sources(on(device, tokens), on(device, lengths))

    def lead_to(self, others: "Steps") -> NDArray[np.bool_]:
        """For each row, whether the other has the same source and begins with this prefix."""
        is_same_source = self.source_lengths == others.source_lengths
        is_same_source &= _begins(others.sources, self.sources)
        is_longer = self.lengths <= others.lengths
        return is_same_source & is_longer & _begins(others.prefixes, self.prefixes)


def hidden_states(model: Model, steps: Steps, device: torch.device) -> Tensor:
    """`[steps, width]`. Each source is encoded once, and each episode decoded once."""
    # In lexicographic order a prefix comes just before its continuations, which are scored for it.
    order = np.lexsort(np.hstack([steps.sources, steps.prefixes]).T[::-1])
    ordered = steps.take(order)
    is_last = np.append(~ordered.take(slice(-1)).lead_to(ordered.take(slice(1, None))), True)
    episodes = ordered.take(is_last)
    is_new = np.append(True, (episodes.sources[1:] != episodes.sources[:-1]).any(axis=1))
    source = is_new.cumsum() - 1
    counts = np.bincount(source)[source]

    # The episodes of a source fill a rectangle, so the few sources with many are scored apart.
    groups = np.ceil(np.log2(counts) / 2)
    parts = [np.flatnonzero(groups == group) for group in np.unique(groups)]
    hidden = torch.cat([_states(model, episodes.take(p), is_new[p], device) for p in parts])
    scored = np.concatenate(parts)
    starts = np.empty_like(scored)
    starts[scored] = np.append(0, np.cumsum(episodes.lengths[scored] + 1)[:-1])
    places = np.empty_like(order)
    places[order] = starts[is_last.cumsum() - is_last] + ordered.lengths
    return hidden.index_select(0, on(device, places))


def on(device: torch.device, array: NDArray) -> Tensor:
    return torch.from_numpy(array).to(device)


def _states(model: Model, episodes: Steps, is_new: NDArray, device: torch.device) -> Tensor:
    """After every prefix of each episode, the whole one included. `is_new` marks a new source."""
    firsts, source = np.flatnonzero(is_new), is_new.cumsum() - 1
    sample, time = np.arange(len(source)) - firsts[source], episodes.lengths.max() + 1
    lengths = np.zeros((len(firsts), sample.max() + 1), np.int64)
    tokens = np.zeros((*lengths.shape, time), np.int64)
    lengths[source, sample] = episodes.lengths + 1
    tokens[source, sample] = episodes.prefixes[:, :time].clip(min=0)
    encoded = model.encode(*episodes.sources_of(firsts, device))
    return model.states(encoded, on(device, tokens), length_mask(on(device, lengths), time))


def _begins(whole: NDArray, beginning: NDArray) -> NDArray[np.bool_]:
    time = min(whole.shape[1], beginning.shape[1])
    whole, beginning = whole[:, :time], beginning[:, :time]
    return ((whole == beginning) | (beginning == _BLANK)).all(axis=1)
