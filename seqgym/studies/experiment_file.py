"""Experiment files: the options of a comparison or a scorecard, in TOML."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqgym.config.schedule import BUDGETS
from seqgym.core.errors import UsageError
from seqgym.core.settings import build
from seqgym.core.storage import read_toml
from seqgym.studies.options import CompareOptions, Options, ScorecardOptions, split_label

_COMMANDS = {CompareOptions: "compare", ScorecardOptions: "scorecard"}
_TEACHER = re.compile(r"(?<=[:,]teacher=)(?!hf:|warm_start(,|$))[^,]+")


def with_experiment(kind: type[Options], keywords: Mapping[str, Any]) -> Options:
    """The keywords that are not None, over those of their file, whose paths are relative to it."""
    options = build(kind, keywords, _COMMANDS[kind])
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
        build(kind, table, "experiment")
    except UsageError as error:
        raise UsageError(f"In {path}: {error}") from None
    if given.keys() & set(BUDGETS):
        table = {key: value for key, value in table.items() if key not in BUDGETS}
    if given.keys() & {"tune", "learning_rates"}:
        table.pop("learning_rates", None)
    if "learning_rates" in given and isinstance(table.get("tune"), dict):
        table["tune"].pop("learning_rate", None)
    return build(kind, _from_folder(table, path.parent) | given, _COMMANDS[kind])


def _from_folder(table: dict[str, Any], folder: Path) -> dict[str, Any]:
    def moved(path: Any) -> Any:
        return str(folder / Path(path).expanduser()) if isinstance(path, str) else path

    def moved_if_file(name: Any) -> Any:
        if not isinstance(name, str):
            return name
        name = _TEACHER.sub(lambda found: os.path.normpath(moved(found[0])), name)
        return moved(name) if re.search(r"\.toml(:|$)", name) else name

    paths: dict[str, Any] = {
        key: moved(table[key]) for key in ("data", "init", "out") if key in table
    }
    if "env" in table:
        paths["env"] = moved_if_file(table["env"])
    if "tasks" in table:
        paths["tasks"] = [*map(moved_if_file, table["tasks"])]
    if isinstance(agents := table.get("agents"), Mapping):
        paths["agents"] = {label: moved_if_file(spec) for label, spec in agents.items()}
    elif agents is not None:
        paths["agents"] = [
            moved_if_file(spec) if label is None else f"{label}={moved_if_file(spec)}"
            for label, spec in map(split_label, agents)
        ]
    return table | paths
