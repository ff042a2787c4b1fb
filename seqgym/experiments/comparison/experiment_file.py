"""Experiment files: the options of a comparison, in TOML."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqgym.config.schedule import BUDGETS
from seqgym.core.errors import UsageError
from seqgym.core.settings import build
from seqgym.core.storage import read_toml
from seqgym.experiments.options import CompareOptions


def with_experiment(keywords: Mapping[str, Any]) -> CompareOptions:
    """The keywords that are not None, over those of their file, whose paths are relative to it."""
    options = build(CompareOptions, keywords, "compare")
    if options.experiment is None:
        return options
    path = Path(options.experiment).expanduser()
    table = read_toml(path, "experiment")
    given = {key: getattr(options, key) for key, value in keywords.items() if value is not None}
    try:
        if not table:
            raise UsageError('It sets nothing. Add lines such as agents = ["reinforce"].')
        if "experiment" in table:
            raise UsageError("It cannot name another experiment.")
        build(CompareOptions, table, "experiment")
    except UsageError as error:
        raise UsageError(f"In {path}: {error}") from None
    if given.keys() & set(BUDGETS):
        table = {key: value for key, value in table.items() if key not in BUDGETS}
    return build(CompareOptions, _from_folder(table, path.parent) | given, "compare")


def _from_folder(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    def moved(path: Any) -> Any:
        return str(folder / Path(path).expanduser()) if isinstance(path, str) else path

    def moved_if_file(name: str) -> str:
        return moved(name) if re.search(r"\.toml(:|$)", name) else name

    paths: dict[str, Any] = {
        key: moved(table[key]) for key in ("data", "init", "out") if key in table
    }
    if "env" in table:
        paths["env"] = moved_if_file(table["env"])
    if "agents" in table:
        paths["agents"] = [*map(moved_if_file, table["agents"])]
    return table | paths
