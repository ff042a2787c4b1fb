"""Sampling on the CPU, in which the model steps each distinct prefix once.

Every sample draws its own tokens, with the random numbers that the plain loop would give it.
Samples that have written the same so far share a node, which is one row of the model's batch.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqgym.core.compiling import float_kernel, kernel
from seqgym.decoding.policy import Outputs, Policy, Sources
from seqgym.decoding.rows import Prefixes

_BLOCK = 128


class Tree:
    """Writes one output for each of `owners`, the numbers of their sources, after its prefix."""

    def __init__(
        self, policy: Policy, sources: Sources, owners: Tensor, given: Prefixes, is_greedy: bool
    ) -> None:
        self._policy, self._is_greedy, count = policy, is_greedy, len(owners)
        hidden, self._cache = policy.model.start_shared(policy.model.encode(*sources))
        is_stop = policy.stopping.is_stop(np.arange(len(policy.tokenizer)))
        limits = policy.limits(sources)[owners].numpy()
        self._rules = *(each.contiguous().numpy() for each in given), is_stop, limits
        self._live, self._nodes = np.arange(count), owners.numpy().copy()
        self._lengths = np.zeros(count, np.int64)
        self._tokens: list[NDArray] = []
        self._log_probs: list[NDArray] = []
        self._write(hidden)

    def has_finished(self) -> bool:
        return not len(self._live)

    def step(self) -> None:
        model, (parents, written, _) = self._policy.model, self._children
        if not np.array_equal(parents, np.arange(self._node_count)):
            self._cache = model.select(self._cache, torch.from_numpy(parents))
        hidden, self._cache = model.step(self._cache, torch.from_numpy(written))
        self._write(hidden)

    def outputs(self) -> Outputs:
        arrays = np.stack(self._tokens, axis=1), self._lengths, np.stack(self._log_probs, axis=1)
        return Outputs(*map(torch.from_numpy, arrays))

    def _write(self, hidden: Tensor) -> None:
        logits, tokenizer = self._policy.logits(hidden), self._policy.tokenizer
        chances, live, nodes = logits.softmax(dim=-1).numpy(), self._live, self._nodes
        tokens, log_probs = np.full(len(nodes), tokenizer.pad_id), np.zeros(len(nodes), np.float32)
        if self._is_greedy:
            tokens[live] = logits.numpy().argmax(axis=1)[nodes[live]]
        else:
            points = torch.rand(len(live), device="cpu").numpy()
            _draw(chances, points, live, nodes, tokenizer.last_id, tokens)
        children = np.full((3, len(live)), -1)
        running, branches = _advance(
            *(len(self._tokens), chances, *self._rules, live, nodes, tokens, log_probs),
            *(self._lengths, np.full(len(chances), -1), *children),
        )
        self._tokens.append(tokens)
        self._log_probs.append(log_probs)
        self._live, self._children = live[:running], children[:, :branches]
        self._node_count = len(chances)


@float_kernel
def _draw(
    chances: NDArray, points: NDArray, live: NDArray, nodes: NDArray, fallback: int, tokens: NDArray
) -> None:
    """Invert the cumulative sum. If rounding leaves it short, the last possible token is drawn."""
    for place, row in enumerate(live):
        own, left, start = chances[nodes[row]], 1.0 - points[place], 0
        while start + _BLOCK < len(own):  # Whole blocks are passed first, in vectorized sums.
            block, total = own[start : start + _BLOCK], 0.0
            for token in range(len(block)):
                total += block[token]
            if total >= left:
                break
            left, start = left - total, start + _BLOCK
        tokens[row] = fallback  # It stays only where the logits are not numbers.
        for token in range(start, len(own)):
            left -= own[token]
            if left <= 0:
                tokens[row] = token
                break
        else:
            for token in range(len(own)):
                if own[token] > 0:
                    tokens[row] = token


@kernel
def _advance(
    time: int,
    chances: NDArray,
    given: NDArray,
    given_lengths: NDArray,
    is_stop: NDArray,
    limits: NDArray,
    live: NDArray,
    nodes: NDArray,
    tokens: NDArray,
    log_probs: NDArray,
    lengths: NDArray,
    last_child: NDArray,
    parents: NDArray,
    written: NDArray,
    siblings: NDArray,
) -> tuple[int, int]:
    """Record each live row's token, and move those that go on to the front, and to their new nodes.

    Returns how many go on, and how many nodes they have.
    """
    running = branches = 0
    for row in live:
        parent = nodes[row]
        if time < given_lengths[row]:
            tokens[row] = given[row, time]
        else:
            log_probs[row] = math.log(chances[parent, tokens[row]])
        lengths[row] = time + 1
        if is_stop[tokens[row]] or lengths[row] >= limits[row]:
            continue
        child = last_child[parent]
        while child >= 0 and written[child] != tokens[row]:
            child = siblings[child]
        if child < 0:
            child, branches = branches, branches + 1
            parents[child], written[child] = parent, tokens[row]
            siblings[child], last_child[parent] = last_child[parent], child
        nodes[row], live[running] = child, row
        running += 1
    return running, branches
