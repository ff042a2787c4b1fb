"""Arrays that are held in dataclasses, tuples, lists and dictionaries."""

from collections.abc import Callable, Hashable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map

T = TypeVar("T")


def map_arrays(value: T, change: Callable[[Any], Any], kind: Any = Tensor | np.ndarray) -> T:
    """A copy in which everything of that `kind` has been through `change`."""

    def visit(leaf: Any) -> Any:
        if isinstance(leaf, kind):
            return change(leaf)
        return replace(leaf, **map_arrays(own, change, kind)) if (own := _fields(leaf)) else leaf

    return tree_map(visit, value, is_leaf=lambda node: isinstance(node, kind))


def flatten(value: Any) -> tuple[list[Tensor], Hashable]:
    """Its tensors, and a layout that holds everything about it but the numbers in them."""
    tensors: list[Tensor] = []

    def layout(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            tensors.append(leaf)
            return leaf.shape, leaf.dtype
        if own := _fields(leaf):
            return type(leaf), of_tree(own)
        if not isinstance(leaf, Hashable) or (hasattr(leaf, "__dict__") and not callable(leaf)):
            raise TypeError(f"a {type(leaf).__name__} is no dataclass, tuple, list or dictionary")
        return leaf

    def of_tree(tree: Any) -> Hashable:
        leaves, spec = tree_flatten(tree)
        return spec, *map(layout, leaves)

    return tensors, of_tree(value)


def _fields(node: Any) -> dict[str, Any]:
    """A pytree takes a dataclass for a leaf, and to register a user's would change it for all."""
    is_instance = is_dataclass(node) and not isinstance(node, type)
    return (
        {key.name: getattr(node, key.name) for key in fields(node) if key.init}
        if is_instance
        else {}
    )


def cloned(value: T) -> T:
    """With a contiguous copy of each tensor."""
    return map_arrays(value, lambda x: x.clone(memory_format=torch.contiguous_format), Tensor)


def overwrite(old: Any, new: Any) -> None:
    """Copy the tensors of `new` into those of `old`, which has the same layout."""
    pairs = zip(flatten(old)[0], flatten(new)[0], strict=True)
    if changed := [(target, source) for target, source in pairs if target is not source]:
        targets, sources = zip(*changed, strict=True)
        torch._foreach_copy_(targets, sources)
