"""The keys that a study tunes, and the combinations of them that each agent tries."""

import math
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any

from seqgym.config.recipes import Table
from seqgym.config.schedule import BUDGETS
from seqgym.core.errors import UsageError
from seqgym.studies.options import StudyOptions

OF_THE_STUDY = ("name", "evaluations", "max_epochs", *BUDGETS)
"""Keys that are the same for all agents, or say nothing of them."""
RATE = "learning_rate"
Grid = dict[str, list[Any]]
_MOST_TRIALS = 1000
PARTS = ("credit", "baseline", "algorithm")  # They bring keys of their own, so they come first.


def grid_of(options: StudyOptions) -> Grid | None:
    """From `tune` and `learning_rates`. None if neither is given."""
    if options.tune is None and options.learning_rates is None:
        return None
    given = options.tune or ()
    pairs: list[tuple[str, Any]]
    pairs = [*given.items()] if isinstance(given, Mapping) else [*map(_parsed, given)]
    pairs += [(RATE, options.learning_rates)] * (options.learning_rates is not None)
    grid: Grid = {}
    for key, values in pairs:
        if key in OF_THE_STUDY:
            raise UsageError(f"{key} cannot be tuned: it is the same for all agents of a study.")
        if key in grid:
            raise UsageError(f"{key} is tuned twice: give all its values in one place.")
        grid[key] = [*values] if _is_list(values) else []
        if not grid[key]:
            one = "rate" if key == RATE else "value"
            raise UsageError(f"To tune {key}, give a list with at least one {one}.")
    if (trials := math.prod(map(len, grid.values()))) > _MOST_TRIALS:
        raise UsageError(f"The grid has {trials:,} trials, and the limit is {_MOST_TRIALS:,}.")
    return grid


def _is_list(values: Any) -> bool:
    return isinstance(values, Iterable) and not isinstance(values, str | Mapping)


def _parsed(text: str) -> tuple[str, list[str]]:
    key, equals, values = text.partition("=")
    if not equals or "=" in values:
        raise UsageError(f"Cannot read {text!r}. Write --tune learning_rate=3e-4,1e-3 gamma=0.9,1.")
    return key.strip(), [*filter(None, map(str.strip, values.split(",")))]


def combinations(grid: Grid, table_with: Callable[[Table], Table]) -> list[Table]:
    """Of the keys that one agent has. `table_with` gives all of its keys, under some of these."""
    found: list[Table] = [{}]
    for key in sorted(grid, key=lambda key: (*PARTS, key).index(key)):
        found = [
            keys | more
            for keys in found
            for more in ([{key: each} for each in grid[key]] if key in table_with(keys) else [{}])
        ]
    return found


def distance(tuned: Table, usual: Table) -> list[float]:
    """For sorting trials, so that a tie goes to the one nearest to the agent's own keys."""
    return [
        abs(value - usual[key]) if is_number(value, usual.get(key)) else value != usual.get(key)
        for key, value in tuned.items()
    ]


def is_number(*values: Any) -> bool:
    return all(isinstance(each, Real) and not isinstance(each, bool) for each in values)
