"""Giving each episode its own luck, whichever random generators a game draws from."""

import random
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from types import ModuleType, NoneType
from typing import Any

import numpy as np

_MOST_OBJECTS, _MOST_ITEMS = 1000, 64  # A game may hold a whole model, or a long list of words.
_PLAIN = {str, int, float, bool, NoneType, dict, list, tuple, np.ndarray}
_CODE = ModuleType, type


def seed_own_generators(game: Any, luck: int) -> None:
    """Those among its attributes, and theirs in turn: a wrapped game's, a helper's, a space's."""
    torch = sys.modules.get("torch")
    kinds = (
        np.random.Generator,
        np.random.RandomState,
        random.Random,
        *([torch.Generator] if torch else []),
    )
    found: Iterator[Any] = (
        each for each in islice(_objects_in(game), _MOST_OBJECTS) if isinstance(each, kinds)
    )
    for number, each in enumerate(found):
        if isinstance(each, np.random.Generator):
            each.bit_generator.state = type(each.bit_generator)([luck, number]).state
        else:
            getattr(each, "manual_seed", each.seed)(hash((luck, number)) % 2**32)


def _objects_in(root: Any) -> Iterator[Any]:
    """The nearest first. It looks into lists and dictionaries, but not into nested ones."""
    waiting, seen = deque([root]), {id(root)}
    while waiting:
        yield (holder := waiting.popleft())
        for value in getattr(holder, "__dict__", {}).values():
            kind, items = type(value), [value]
            if kind in (dict, list, tuple):
                items = [*islice(value.values() if kind is dict else value, _MOST_ITEMS)]
            for each in items:
                if not (type(each) in _PLAIN or id(each) in seen or isinstance(each, _CODE)):
                    seen.add(id(each))
                    waiting.append(each)


def seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed % 2**32)


@contextmanager
def keeping_global_generators() -> Iterator[None]:
    """After the block, those of Python, numpy and torch are as they were before it."""
    states, torch = (random.getstate(), np.random.get_state()), sys.modules.get("torch")
    gpus = [torch.cuda.current_device()] if torch and torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(gpus, device_type="cuda") if torch else nullcontext():
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
