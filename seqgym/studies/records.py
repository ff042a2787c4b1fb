"""A study's record of its options and recipes. Whatever a later command leaves out comes from it.

The recipes are those that it began with, so a spec keeps its meaning after they have been tuned.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from seqgym.agents.registry import NAMES, find_agent
from seqgym.config.recipes import parse_agent
from seqgym.core.errors import UsageError
from seqgym.core.parts import slots_of
from seqgym.core.plugins import is_path, not_given
from seqgym.core.settings import parse_spec
from seqgym.core.storage import FORMAT, write_atomically
from seqgym.runs import folder as files
from seqgym.studies.grid import PARTS, grid_of
from seqgym.studies.labels import as_typed, labelled
from seqgym.studies.options import Options
from seqgym.studies.resolver import study_recipes

_ALWAYS_KEPT = ("agents", "seeds", "tune", "tuning_seeds", "against", "precision", "cuda_graph")


def write_record(
    path: Path, options: Options, keys: Iterable[str], recipes: Mapping, **more: Any
) -> None:
    """`keys` are the options that this kind of study keeps besides those that all do."""
    kept: dict[str, Any] = {key: getattr(options, key) for key in (*_ALWAYS_KEPT, *keys)}
    kept["agents"] = {label: as_typed(spec) for label, spec in kept["agents"].items()}
    record = {"format": FORMAT, "options": kept, "recipes": study_recipes(recipes)}
    write_atomically(path, json.dumps(record | more, default=_plain) + "\n")


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else as_typed(value)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return {**files.parsed(path, json.loads)}
    except (ValueError, TypeError) as error:
        raise UsageError(f"{path} is damaged ({error}). Choose another --out.") from None


@contextmanager
def reading(folder: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"The {kind} in {folder} is damaged ({error!r}).") from error


def completed(given: Options, before: Options, keys: Iterable[str]) -> Options:
    """With what was recorded for the options left out. What names code must be given again."""
    stored, agents = labelled(before.agents or ()), labelled(given.agents or ())
    grid = grid_of(before) or {}
    for spec in () if given.agents is not None else stored.values():
        _require_built_in(as_typed(spec))
    for key in grid.keys() & {*PARTS} if given.tune is None else ():
        for name in filter(is_path, grid[key]):
            raise not_given(key, name, "repeat the command's --tune")
    specs = [parse_agent(spec).keys for spec in agents.values()]
    grid = {key: grid[key] for key in grid if not (specs and all(key in each for each in specs))}
    against = before.against
    if agents and against in stored.keys() - agents.keys():  # It may have another label now.
        against = next((k for k, spec in agents.items() if as_typed(spec) == stored[against]), None)
    before = replace(before, agents=stored, tune=grid, against=against)
    left_out = (key for key in (*_ALWAYS_KEPT, *keys) if getattr(given, key) is None)
    return replace(given, **{key: getattr(before, key) for key in left_out})


def _require_built_in(label: str) -> None:
    """A recipe file may name code too."""
    if label.partition(":")[0] in NAMES and ".toml" not in label:
        name, keys = parse_spec(label)
        if not any(is_path(keys.get(key)) for key in slots_of(find_agent(name)[1].Settings)):
            return
    raise not_given("agent", label, "repeat the command's --agents")
