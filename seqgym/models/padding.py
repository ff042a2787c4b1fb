"""Whether padding is computed like real tokens, or left out.

A CPU gains by leaving it out. But the shapes then depend on values, which forces a GPU to
synchronize and which a CUDA graph cannot capture. So within `keeping_padding` every position has
a row, and a mask gives the padding no weight.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from seqgym.models.prefix_tree import PrefixTree

LENGTH_STEP = 16
_KEEPS_PADDING: ContextVar[bool] = ContextVar("keeps_padding", default=False)


@contextmanager
def keeping_padding() -> Iterator[None]:
    before = _KEEPS_PADDING.set(True)
    try:
        yield
    finally:
        _KEEPS_PADDING.reset(before)


def keeps_padding() -> bool:
    return _KEEPS_PADDING.get()


def rows_of(values: Tensor, mask: Tensor) -> Tensor:
    """`values[mask]`, or where padding is kept, the rows of all the mask's positions."""
    return values.flatten(0, mask.dim() - 1) if keeps_padding() else values[mask]


def cells_of(mask: Tensor) -> Tensor:
    """`[rows, mask.dim()]`: where each of those rows lies in the mask."""
    if not keeps_padding():
        return mask.nonzero()
    axes = [torch.arange(size, device=mask.device) for size in mask.shape]
    return torch.stack(torch.meshgrid(axes, indexing="ij"), dim=-1).view(-1, mask.dim())


def rounded_up(size: int, least_step: int) -> int:
    """To one of four sizes in each doubling, so that a run meets few shapes."""
    step = max(least_step, (1 << max(0, size - 1).bit_length()) // 8)
    return max(1, -(-size // step)) * step


def lengthened(tensor: Tensor, dim: int, limit: int | None = None) -> Tensor:
    """With zeros along `dim` up to a round length, but not past `limit`."""
    length = rounded_up(tensor.shape[dim], LENGTH_STEP)
    return padded_to(tensor, dim, length if limit is None else min(length, limit))


def padded_to(tensor: Tensor, dim: int, size: int) -> Tensor:
    """With zeros along `dim`, if it is shorter than `size`."""
    more = size - tensor.shape[dim]
    return pad(tensor, (0, 0) * (tensor.dim() - dim - 1) + (0, more)) if more > 0 else tensor


def fitted(tensor: Tensor, time: int) -> Tensor:
    """Cut, or padded with zeros, to that size in its last dimension."""
    return padded_to(tensor[..., :time], tensor.dim() - 1, time)


class Packing:
    """Moves between `[rows, time, ...]` and the `rows_of` a mask, `[tokens, ...]`.

    Sampled outputs differ much in length, so all but attention is computed on those.
    """

    def __init__(self, mask: Tensor) -> None:
        self._shape, self._cells = mask.shape, cells_of(mask.flatten())[:, 0]
        self._is_full = len(self._cells) == mask.numel()
        self.positions = self._cells % mask.shape[1]

    def pack(self, padded: Tensor) -> Tensor:
        flat = padded.flatten(0, 1)
        return flat if self._is_full else flat.index_select(0, self._cells)

    def pad(self, packed: Tensor) -> Tensor:
        if not self._is_full:
            blank = packed.new_zeros(self._shape.numel(), packed.shape[1])
            packed = blank.index_copy_(0, self._cells, packed)
        return packed.view(*self._shape, -1)


class TreePacking(Packing):
    """The same between the distinct samples `[rows, time, ...]` and the nodes of their tree."""

    def __init__(self, tree: PrefixTree) -> None:
        is_distinct = tree.is_distinct
        super().__init__(tree.is_own[is_distinct])
        self._nodes = tree.nodes[is_distinct].flatten()

    def pad(self, packed: Tensor) -> Tensor:
        """What follows a row's end is some other node, which causal attention never sees."""
        return packed.index_select(0, self._nodes).view(*self._shape, -1)
