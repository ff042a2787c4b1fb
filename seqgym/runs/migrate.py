"""All that seqgym knows of earlier formats. Files are migrated in memory, and never rewritten.

Format 1 left out any setting that had the first behaviour. Migration writes out what that was, so
today's defaults are free to change.
"""

import csv
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from seqgym.core.plugins import is_path
from seqgym.core.storage import read_toml
from seqgym.huggingface import is_pretrained

Table = dict[str, Any]

_RENAMED_TENSORS = {
    "estimator.critic.": "estimator.baseline.critic.",
    "estimator.mean_rewards": "estimator.baseline.mean",
    "estimator.batches": "estimator.baseline.batches",
}
_GLOBAL_AGENTS = ("sequence-nll", "crf", "perceptron", "hinge", "cost-hinge", "bso", "soft-beam")
_OF_EVERY_SCHEME = {"gamma": 1.0, "gae_lambda": 0.95, "branches": 4, "momentum": 0.9}
"""Format 1 stored these keys whichever credit scheme and baseline were in use."""
_OF_PHASES = {"optimizer": "adamw", "gae_alpha": 0.05, "scores": "sum", "cost": "zero-one"}
_OF_CORPORA: dict[str, Table] = {
    "files": {
        **{"reader_version": 1, "group": False, "group_by": []},
        **{"keep_overlap": True, "bleu_tokenize": "13a"},
    },
    "treebank": {"reader_version": 2},
    "reasoning": {"unguarded": True},
}
_NEW_KEYWORDS = ("reward_model_version", "bleu_tokenize")
_OF_MODELS = {"positions": "sinusoidal"}


def config(stored: Mapping[str, Any]) -> Table:
    """The tables of a run's `config.toml`, less its format."""
    tables = dict(stored)
    if tables.pop("format", 1) > 1:
        return tables
    tables |= _implied_at_top(stored)
    for name, table in stored.items():
        if isinstance(table, Mapping):
            tables[name] = _implied(name, table) | dict(table)
            if name == "machine" and table.get("device") != "cpu":  # Graphs had to be asked for.
                tables[name]["cuda_graph"] = True
    return tables


def _implied_at_top(stored: Mapping[str, Any]) -> Table:
    return {"eval_head": True} if stored.get("eval_examples") else {}


def _implied(name: str, table: Mapping[str, Any]) -> Table:
    """What format 1 meant by the keys that one table of a configuration may lack."""
    kind, keys = str(table.get("name", "")), []
    if name == "env":
        implied = dict(_OF_CORPORA.get(table.get("corpus", "files"), {}))
        if is_pretrained(table.get("tokenizer")):
            implied |= {"chat_template": False, "stop_ids": []}
        metrics = " ".join(str(value) for key, value in table.items() if "metric" in key)
        has_model = re.search(r"\b(classifier|embedding)\s*:", metrics)
        return implied | ({"reward_model_version": 1} if has_model else {})
    if name == "model":
        return dict(_OF_MODELS) if kind == "transformer" else {}
    if name in ("warm_start", "agent") and kind and not (is_path(kind) or kind.startswith("sb3-")):
        keys = ["optimizer", *["gae_alpha"] * (table.get("credit") == "gae")]
        keys += ["scores", "cost"] * (kind == "bso")
    return {key: _OF_PHASES[key] for key in keys}


def checkpoint(tensors: Table, notes: Table, run: Mapping[str, Any]) -> tuple[Table, Table]:
    """`run` is the configuration of its folder."""
    if notes.get("format", 1) > 1:
        return tensors, notes
    phase = run.get(notes["phase"], {})
    # A user's agent that lacks these keys may have an `estimator` of its own.
    for old, new in _RENAMED_TENSORS.items() if {"credit", "baseline"} <= phase.keys() else ():
        tensors = {name.replace(f".{old}", f".{new}"): value for name, value in tensors.items()}
    due = notes["update"] * phase.get("evaluations", 1) // phase.get("updates", 1)
    implied = {"evaluations": due, "evaluations_since_gain": 0, "ended_by": None}
    if "global_scores" not in notes and phase.get("name") in _GLOBAL_AGENTS:
        implied["caveat"] = (
            "does not record its agent's search, so it is decoded by its softmax. Resume the run "
            "to have the search that it is trained for."
        )
    recorded = _flat_config(notes["config"]) if "config" in notes else run
    return tensors, implied | notes | {"config": recorded}


def _nested(flat: Mapping[str, Any]) -> Table:
    tables: Table = {}
    for key, value in flat.items():
        table, dot, name = key.partition(".")
        (tables.setdefault(table, {}) if dot else tables)[name or key] = value
    return tables


def _flat_config(flat: Mapping[str, Any]) -> Table:
    """The same for a configuration with dotted keys."""
    tables = (each for each in _nested(flat).items() if isinstance(each[1], dict))
    implied = {f"{n}.{k}": value for n, table in tables for k, value in _implied(n, table).items()}
    return implied | _implied_at_top(flat) | dict(flat)


def comparison_settings(settings: Table) -> Table:
    """The content of `settings.json`, less its format."""
    version = settings.pop("format", 1)
    return {"precision": "float32"} | _flat_config(settings) if version == 1 else settings


def comparison_lineup(folder: Path, lineup: Table | None, settings: Table) -> Table:
    """The content of `lineup.json`, which the first comparisons do not have.

    Its `is_guessed` says that the agents are only the defaults of that time. Format 1 chose among
    learning rates on the seeds that it reported.
    """
    lineup = {"is_default_start": False} | (lineup or _inferred_lineup(folder, settings))
    if lineup.get("format", 1) == 1 and lineup["options"].get("learning_rates"):
        lineup["tunes_on_reported_seeds"] = True
    return lineup | {"config": config(lineup["config"] | {"format": lineup.get("format", 1)})}


def _inferred_lineup(folder: Path, settings: Table) -> Table:
    """From the folder's files, and the defaults that it was made with."""
    lineup = json.loads((resources.files(__package__) / "format_1_lineup.json").read_bytes())
    options, seeds = lineup["options"], []
    if runs := sorted(folder.glob("runs/*/seed-*/config.toml")):  # So every seed has a warm start.
        shared = read_toml(runs[0], "run configuration")
        options["evaluations"] = shared.pop("agent")["evaluations"]
        del shared["env"]["reward"], shared["machine"]
        seeds = [int(path.stem.partition("-")[2]) for path in folder.glob("warm-starts/*.json")]
    else:  # Costs are left to the command, since a tag may hold a dot.
        shared = _nested({key: value for key, value in settings.items() if key.count(".") < 2})
    options |= (reported := _reported_agents(folder / "runs.csv"))
    options |= {"seeds": max(seeds) - min(seeds) + 1} if seeds else {}
    shared["seed"] = min(seeds, default=0)
    return lineup | {"config": shared, "is_guessed": not reported}


def _reported_agents(path: Path) -> Table:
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


def earlier_agents(table: Mapping[str, Any]) -> Iterator[Table]:
    """Each form in which a study may have hashed an agent's keys, to name its folder."""
    for each in _unset(table, _OF_PHASES):
        kept = {key: value for key, value in each.items() if value is not None}
        yield kept
        # An agent's own key of such a name was hashed at that value, and a scheme's at its own.
        choices = ((kept.get(key, usual), usual) for key, usual in _OF_EVERY_SCHEME.items())
        for values in itertools.product(*choices):
            yield kept | dict(zip(_OF_EVERY_SCHEME, values, strict=True))


def earlier_cells(shared: Mapping[str, Any]) -> Iterator[Table]:
    """The same for all else in a cell of a scorecard. These hashes include unset keys."""
    if shared["precision"] == "float32":
        rest = {key: value for key, value in shared.items() if key != "precision"}
        rest["env"] = {k: v for k, v in rest["env"].items() if k not in _NEW_KEYWORDS}
        models, starts = _unset(rest["model"], _OF_MODELS), _unset(rest["warm_start"], _OF_PHASES)
        for model, start in itertools.product(models, starts):
            yield rest | {"model": model, "warm_start": start}


def _unset(table: Mapping[str, Any], implied: Mapping[str, Any]) -> Iterator[Table]:
    """The table with None for any of the values that None once implied."""
    keys = [key for key in implied if table.get(key) == implied[key]]
    for values in itertools.product(*((None, implied[key]) for key in keys)):
        yield dict(table) | dict(zip(keys, values, strict=True))
