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
        _number(tokens.contiguous().numpy(), mask.sum(dim=-1).numpy(), is_own, nodes)
        return cls(torch.from_numpy(is_own), torch.from_numpy(nodes))

    @property
    def is_distinct(self) -> Tensor:
        """`[sources, samples]`: false for a sample all of whose states an earlier one has."""
        return self.is_own.any(dim=-1)


@kernel
def _number(tokens: NDArray, lengths: NDArray, is_own: NDArray, nodes: NDArray) -> None:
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
