"""Arrays that are held in dataclasses, tuples, lists and dictionaries."""

from collections.abc import Callable, Hashable
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

T = TypeVar("T")


def map_arrays(value: T, change: Callable[[Any], Any], kind: Any = Tensor | np.ndarray) -> T:
    """A copy in which everything of that `kind` has been through `change`."""
    node: Any = value
    if isinstance(node, kind):
        return change(node)
    if is_dataclass(node) and not isinstance(node, type):
        names = [field.name for field in fields(node) if field.init]
        node = replace(node, **{n: map_arrays(getattr(node, n), change, kind) for n in names})
    elif isinstance(node, dict):
        node = {key: map_arrays(item, change, kind) for key, item in node.items()}
    elif isinstance(node, tuple | list):
        items = [map_arrays(item, change, kind) for item in node]
        node = getattr(node, "_make", type(node))(items)
    return node


def flatten(value: Any) -> tuple[list[Tensor], Hashable]:
    """Its tensors, and a layout that holds everything about it but the numbers in them."""
    tensors: list[Tensor] = []

    def layout(node: Any) -> Hashable:
        if isinstance(node, Tensor):
            tensors.append(node)
            return node.shape, node.dtype
        if is_dataclass(node) and not isinstance(node, type):
            return type(node), *(layout(getattr(node, field.name)) for field in fields(node))
        if isinstance(node, dict):
            return dict, *((key, layout(item)) for key, item in node.items())
        if isinstance(node, tuple | list):
            return type(node), *map(layout, node)
        if not isinstance(node, Hashable) or (hasattr(node, "__dict__") and not callable(node)):
            raise TypeError(f"a {type(node).__name__} is no dataclass, tuple, list or dictionary")
        return node

    return tensors, layout(value)


def cloned(value: T) -> T:
    """With a contiguous copy of each tensor."""
    return map_arrays(value, lambda x: x.clone(memory_format=torch.contiguous_format), Tensor)


def overwrite(old: Any, new: Any) -> None:
    """Copy the tensors of `new` into those of `old`, which has the same layout."""
    pairs = zip(flatten(old)[0], flatten(new)[0], strict=True)
    if changed := [(target, source) for target, source in pairs if target is not source]:
        targets, sources = zip(*changed, strict=True)
        torch._foreach_copy_(targets, sources)
