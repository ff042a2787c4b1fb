"""The distinct prefixes among each source's samples, whose states need be computed only once."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seqgym.core.compiling import kernel


class PrefixTree(NamedTuple):
    """A node is the state before a token. It belongs to the first sample that reaches it."""

    is_own: Tensor  # [sources, samples, time]: true once for each node, in the nodes' order
    nodes: Tensor  # [sources, samples, time]: the node of each token, and 0 after the end

    @classmethod
    def of(cls, tokens: Tensor, mask: Tensor) -> "PrefixTree":
        """For tensors on the CPU."""
        is_own, nodes = np.zeros(mask.shape, bool), np.zeros(mask.shape, np.int64)
        _number_nodes(tokens.contiguous().numpy(), mask.sum(dim=-1).numpy(), is_own, nodes)
        return cls(torch.from_numpy(is_own), torch.from_numpy(nodes))

    @property
    def is_distinct(self) -> Tensor:
        """`[sources, samples]`: false for a sample all of whose states an earlier one has."""
        return self.is_own.any(dim=-1)

    def ancestors(self, most: int) -> Tensor:
        """`[sources, most, most]`, among each source's nodes: true for a node's own path.

        A padding node sees only itself.
        """
        sees = np.tile(np.eye(most, dtype=bool), (len(self.nodes), 1, 1))
        _mark_paths(self.is_own.numpy(), self.nodes.numpy(), sees)
        return torch.from_numpy(sees)


@kernel
def _mark_paths(is_own: NDArray, nodes: NDArray, sees: NDArray) -> None:
    count = 0
    for source in range(len(nodes)):
        first = count
        for sample in range(nodes.shape[1]):
            path = nodes[source, sample]
            for time in range(len(path)):
                if is_own[source, sample, time]:
                    for before in range(time):
                        sees[source, count - first, path[before] - first] = True
                    count += 1


@kernel
def _number_nodes(tokens: NDArray, lengths: NDArray, is_own: NDArray, nodes: NDArray) -> None:
    count = 0
    for source in range(len(tokens)):
        for sample in range(tokens.shape[1]):
            length, nearest, shared = lengths[source, sample], 0, 0
            for other in range(sample):
                most = min(length, lengths[source, other])
                same = min(1, most)  # Each has the state before its first token.
                while (
                    same < most
                    and tokens[source, other, same - 1] == tokens[source, sample, same - 1]
                ):
                    same += 1
                if same > shared:
                    nearest, shared = other, same
            for time in range(length):
                if time < shared:
                    nodes[source, sample, time] = nodes[source, nearest, time]
                else:
                    nodes[source, sample, time], is_own[source, sample, time] = count, True
                    count += 1
