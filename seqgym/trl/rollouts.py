"""Between TRL's completions and a `Rollout`, which holds the policy's own tokens alone."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqgym.agents.rollouts import Batch, Rollout
from seqgym.core.storage import digest
from seqgym.decoding.policy import Dialogues
from seqgym.decoding.turns import stacked
from seqgym.trl.hooks import Generated


def rollout_of(completions: Sequence[Generated], samples: int, device: torch.device) -> Rollout:
    """A tool's reply begins a new turn, and any reward on it goes to the token before it."""
    sources, places = len(completions) // samples, [*map(_places, completions)]

    def padded(rows: Sequence, dtype: type = np.int64) -> Tensor:
        return stacked(rows, sources, device, dtype)

    def of_written(name: str, dtype: type) -> Tensor:
        rows = zip(completions, places, strict=True)
        return padded([np.take(getattr(each, name), at) for each, at in rows], dtype)

    prompts = [each.prompt for each in completions[::samples]]
    turns, states = zip(*map(_turns, completions, places), strict=True)
    dialogues = Dialogues(
        padded(prompts)[:, 0],
        torch.tensor([*map(len, prompts)], device=device),
        read=padded([each.ids for each in completions]),
        places=padded(places),
        turns=padded(turns),
        states=padded(states),
        luck=torch.zeros(sources, samples, dtype=torch.int64, device=device),
    )
    rewards = [np.add.reduceat(c.rewards, at) for c, at in zip(completions, places, strict=True)]
    for start in range(0, len(completions), samples):  # So that no baseline takes None for 0.
        group = range(start, start + samples)
        returns = [rewards[row].sum() for row in group if completions[row].is_scored]
        for row in (row for row in group if returns and not completions[row].is_scored):
            rewards[row][-1] = np.mean(returns)
    return Rollout(
        Batch(np.arange(sources), dialogues),
        of_written("ids", np.int64),
        padded([np.ones(len(at)) for at in places], bool),
        padded(rewards, np.float32),
        of_written("log_probs", np.float32),
    )


def for_each_id(advantages: Tensor, completions: Sequence[Generated]) -> list[list[float]]:
    """With 0 for a tool's reply, and for a completion that no reward function scored."""
    rows = []
    for own, completion in zip(advantages.flatten(0, 1).cpu().numpy(), completions, strict=True):
        row, places = np.zeros(len(completion.ids)), _places(completion)
        row[places] = own[: len(places)] * completion.is_scored
        rows.append(row.tolist())
    return rows


def _places(completion: Generated) -> NDArray[np.int64]:
    return np.flatnonzero(completion.is_written[: len(completion.ids)])


def _turns(completion: Generated, places: NDArray) -> tuple[NDArray, NDArray]:
    """For each written id, its turn and a hash of the prompt or the reply that began that."""
    replies = [completion.ids[a + 1 : b] for a, b in pairwise(places.tolist()) if b > a + 1]
    hashes = [int(digest(ids)[:15], 16) for ids in (completion.prompt, *replies)]
    turns = np.r_[0, np.cumsum(np.diff(places) > 1)]
    return turns, np.take(hashes, turns)
