"""Whether a graph's replay does what the function that it was captured from does."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from seqgym.core.devices import forked_generators
from seqgym.core.nested import cloned, flatten, overwrite

# CUDA's kernels may add in any order, and bfloat16 then rounds some sums the other way.
_TOLERANCE = 0.02
_FLOOR = 1e-3  # A tensor this much smaller than the largest may be nothing but such rounding.


def agree(
    eager: Callable[[], Any],
    replay: Callable[[], Any],
    writes: Sequence[Tensor],
    device: torch.device,
) -> bool:
    """Try both from the same `writes` and random numbers, and leave those as they were.

    The results must agree, and so must the changes to `writes`, which may be far smaller than they.
    """
    before = [tensor.detach().clone() for tensor in writes]

    def effects(function: Callable[[], Any]) -> tuple[Any, list[Tensor]]:
        try:
            with forked_generators(device):
                result = cloned(function())
            return result, [_minus(new, old) for new, old in zip(writes, before, strict=True)]
        finally:
            with torch.no_grad():
                overwrite(writes, before)

    return all(map(_are_close, effects(eager), effects(replay)))


def _are_close(expected: Any, found: Any) -> bool:
    (wanted, layout), (given, other_layout) = flatten(expected), flatten(found)
    if layout != other_layout:
        return False
    sizes = [_norm(each) * each.is_floating_point() for each in wanted]
    floor = _FLOOR * max(sizes, default=0)
    return all(
        _norm(_minus(a, b)) <= _TOLERANCE * (size + floor) * a.is_floating_point()
        for a, b, size in zip(wanted, given, sizes, strict=True)
    )


def _minus(first: Tensor, second: Tensor) -> Tensor:
    """A number that is not finite counts as 0. The step's own check is what reports it."""
    if first.dtype == torch.bool:
        return first ^ second
    return first.detach().nan_to_num(0, 0, 0).sub_(second.nan_to_num(0, 0, 0))


def _norm(tensor: Tensor) -> float:
    return tensor.float().nan_to_num(0, 0, 0).norm().item()
