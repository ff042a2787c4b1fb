"""Going on with a comparison. Whatever the command leaves out comes from its folder.

`settings.json` has what all runs share, which may never change. `lineup.json` has the last
command's agents and seeds, and the recipes as they were when the comparison began. So a spec keeps
its meaning, and its runs are found again, after the recipes have been tuned.
"""

import csv
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import resources
from pathlib import Path
from typing import Any

from seqgym.agents.registry import NAMES, find_agent
from seqgym.config.recipes import parse_agent
from seqgym.config.stored import Stored
from seqgym.core.errors import UsageError
from seqgym.core.huggingface import is_pretrained
from seqgym.core.parts import slots_of
from seqgym.core.plugins import is_path, not_given
from seqgym.core.settings import build, parse_spec
from seqgym.data.tokenizers import Tokenizer
from seqgym.experiments.comparison.lineup import Budget, Lineup, line_up
from seqgym.experiments.options import CompareOptions
from seqgym.runs import folder as files

SETTINGS, LINEUP = "settings.json", "lineup.json"


def read_json(path: Path) -> dict[str, Any]:
    try:
        return {**files.parsed(path, json.loads)}
    except (ValueError, TypeError) as error:
        raise UsageError(f"{path} is damaged ({error}). Choose another --out.") from None


def resumed_lineup(options: CompareOptions, folder: Path) -> Lineup:
    settings = read_json(folder / SETTINGS)
    try:
        has_lineup = (folder / LINEUP).is_file()
        lineup = read_json(folder / LINEUP) if has_lineup else _inferred_lineup(folder, settings)
        limit, budget = lineup.get("batch_limit"), Budget.parse(settings["budget"])
        stored = Stored(folder, lineup["config"], recipes=lineup["recipes"], batch_limit=limit)
        stored = replace(stored, is_default_start=lineup.get("is_default_start", False))
        if is_pretrained(stored.config["env"].get("tokenizer")):
            stored = replace(stored, tokenizers=_tokenizers_in(folder))
        before = build(CompareOptions, lineup["options"], LINEUP)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"The comparison in {folder} is damaged ({error!r}).") from error
    # Agents that were read from runs.csv include the controls, and so have `no_controls`.
    is_guessed = options.agents is None and not (has_lineup or before.no_controls)
    kept = ["seeds", "evaluations", "beam", "reward", "precision", "cuda_graph"]
    if options.agents is None:
        for label in before.agents or ():
            require_built_in(str(label))
        kept.append("agents")
        options = replace(options, no_controls=options.no_controls or before.no_controls)
    if not any("learning_rate" in parse_agent(spec).keys for spec in options.agents or ()):
        kept.append("learning_rates")
    left_out = {key: getattr(before, key) for key in kept if getattr(options, key) is None}
    found = line_up(replace(options, **left_out), stored, budget)
    names = {variant.name for entry in found.entries for variant in entry.variants}
    if is_guessed and {path.name for path in folder.glob("runs/*")} - names:
        raise UsageError(
            f"The comparison in {folder} does not record its agents, and they are not the default "
            "ones. Repeat its whole command."
        )
    return found


def _tokenizers_in(folder: Path) -> tuple[Tokenizer, Tokenizer] | None:
    """Those of its runs, since a model's own may begin an output in another way by now."""
    runs = (path.parent for path in sorted(folder.glob(f"runs/*/seed-*/{files.CONFIG}")))
    for run in runs:
        with suppress(OSError, ValueError):
            return files.read_tokenizers(run, files.read_config(run))
    return None


def require_built_in(label: str) -> None:
    """A recipe file may name code too."""
    if label.partition(":")[0] in NAMES and ".toml" not in label:
        name, keys = parse_spec(label)
        if not any(is_path(keys.get(key)) for key in slots_of(find_agent(name)[1].Settings)):
            return
    raise not_given("agent", label, "repeat the command's --agents")


def _inferred_lineup(folder: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    """For a folder with no `lineup.json`, from its files and the defaults that it was made with."""
    lineup = json.loads((resources.files(__package__) / "format_1_lineup.json").read_bytes())
    options, runs = lineup["options"], sorted(folder.glob(f"runs/*/seed-*/{files.CONFIG}"))
    seeds = []
    if runs:  # Then every seed has had its warm start.
        config = files.read_config(runs[0].parent)
        options["evaluations"] = config.pop("agent")["evaluations"]
        del config["env"]["reward"], config["machine"]
        seeds = [int(path.stem.partition("-")[2]) for path in folder.glob("warm-starts/*.json")]
    else:
        config = _nested(settings)
    options |= _reported_agents(folder / "runs.csv")
    if seeds:
        options["seeds"] = max(seeds) - min(seeds) + 1
    return lineup | {"config": {**config, "seed": min(seeds, default=0)}}


def _reported_agents(path: Path) -> dict[str, Any]:
    """Nothing if the table is not as it was written, since it is the user's to edit."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = [row for row in csv.DictReader(file) if row["folder"] and row["agent"]]
        agents = list(dict.fromkeys(row["agent"] for row in rows))
        rates = {float(row["learning_rate"]) for row in rows if row["agent"] == agents[0]}
    except (OSError, KeyError, ValueError, csv.Error):
        return {}
    grid = sorted(rates) if len(rates) > 1 else None
    return {"agents": agents, "no_controls": True, "learning_rates": grid} if agents else {}


def _nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The tables behind dotted keys. Costs are left to the command, since a tag may hold a dot."""
    config: dict[str, Any] = {}
    for key, value in settings.items():
        table, dot, name = key.partition(".")
        if not dot:
            config[key] = value
        elif "." not in name:
            config.setdefault(table, {})[name] = value
    return config
