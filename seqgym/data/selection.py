"""Which examples of a split are scored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seqgym.data.examples import Example


class Selection(NamedTuple):
    split: str
    places: Sequence[int]
    """Of the examples in the split, in rising order."""
    examples: Sequence[Example]


def select(
    split: str, examples: Sequence[Example], count: int | None = None, is_head: bool = False
) -> Selection:
    """A sample of the whole split, which every run, seed and release shares. None takes it all."""
    # Unlike numpy's newer generators, this one is promised to give the same numbers for ever.
    order = range(len(examples)) if is_head else np.random.RandomState(0).permutation(len(examples))
    places = sorted(map(int, order[:count]))
    return Selection(split, places, [examples[place] for place in places])
