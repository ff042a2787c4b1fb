"""Recipes: an agent's tuned keys, in general and for each kind of task, id and model."""

import copy
import os
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from seqgym.agents.registry import AGENTS, NAMES, built_in_parent
from seqgym.config.schedule import BUDGETS, Schedule
from seqgym.core.errors import UsageError, unknown
from seqgym.core.settings import checked, key_names, parse_keys, parse_spec
from seqgym.core.storage import catalogue, read_toml
from seqgym.envs.cards import descriptions, serves

WARM_START_AGENT = "mle"
_TRAITS = (
    *("tagging", "diagnostic", "own_data", "turns"),  # The environment's table comes after these.
    *("default_start", "no_references", "pretrained", "counterfactual", "step_rewards"),
)

Table = dict[str, Any]


class AgentSpec(NamedTuple):
    """What a user gives as an agent, in its three pieces."""

    agent: Any
    """A name, a dotted path or a class; None if only keys are given."""
    recipe: Table
    """The user's own recipe file."""
    keys: Table


def parse_agent(spec: Any) -> AgentSpec:
    """From `NAME:key=value,key=value`, `FILE.toml:key=value`, a class, or a table with a `name`."""
    if isinstance(spec, Mapping):
        agent, recipe, keys = parse_agent(spec.get("name"))
        return AgentSpec(agent, recipe, keys | {k: v for k, v in spec.items() if k != "name"})
    if not isinstance(spec, str | os.PathLike):
        return AgentSpec(spec, {}, {})
    text = os.fspath(spec)
    path, suffix, rest = text.rpartition(".toml")
    if not (suffix and rest[:1] in ("", ":")):
        if mistaken := re.fullmatch(r"([\w.]+?)(?:\.py)?:([A-Z]\w*)(:.*)?", text):
            raise UsageError(f"For a class of your own, write {mistaken[1]}.{mistaken[2]}.")
        name, keys = parse_spec(text)
        return AgentSpec(name, {}, keys)
    recipe = read_toml(Path(path + suffix), "recipe")
    if "agent" not in recipe:
        raise UsageError(f'The recipe {path}{suffix} needs a line such as agent = "reinforce".')
    return AgentSpec(recipe.pop("agent"), recipe, parse_keys(rest[1:]))


class Layer(NamedTuple):
    """One table of a recipe, with no further tables in it."""

    keys: Table
    model: Table
    warm_start: Table


def layers(recipe: Mapping[str, Any], env_id: str, traits: Collection[str]) -> Iterator[Layer]:
    """The tables that apply, lowest first: in general, by task, id, data and model."""
    keys = {key: value for key, value in recipe.items() if key != "follows"}
    by_env, model, warm_start, *tables = (
        dict(checked(name, keys.pop(name, {}), Mapping))
        for name in ("env", "model", "warm_start", *_TRAITS)
    )
    chosen = [table if name in traits else {} for name, table in zip(_TRAITS, tables, strict=True)]
    yield Layer(keys, model, warm_start)
    for table in filter(None, [*chosen[:4], *_for_environment(by_env, env_id), *chosen[4:]]):
        yield from layers(table, env_id, traits)


def _for_environment(by_env: Mapping[str, Any], env_id: str) -> Iterator[Mapping[str, Any]]:
    """A table's name is an id, or several with commas between them.

    An unknown one may be that of a card not in use, unless it is like an id that is known.
    """
    tables = [(name.strip(), table) for names, table in by_env.items() for name in names.split(",")]
    serving = [checked(name, table, Mapping) for name, table in tables if serves(name, env_id)]
    known = [*[env_id] * (not serving), *descriptions]
    for name, _ in tables:
        whole = name if "/" in name else f"seqgym/{name}"
        is_known = serves(name, env_id) or {name, whole} & descriptions.keys()
        is_like = get_close_matches(name, known, cutoff=0.8) or get_close_matches(
            whole, known, cutoff=0.8
        )
        if not is_known and (is_like or name.startswith("seqgym/")):
            raise UsageError(f"In the recipe: {unknown('environment', name, known)}")
    yield from serving


def overlay(keys: Table, above: Mapping[str, Any]) -> None:
    """Update `keys`. A length for the phase overrules those of the layers below it."""
    lengths = [key for key in BUDGETS if key in above]
    if len(lengths) > 1:
        raise UsageError(f"{' and '.join(lengths)} each say how long to train: give one of them.")
    for key in ("max_epochs", "episodes", "seconds") if lengths else ():
        keys.pop(key, None)
    keys.update(above)


def recipe_keys(
    name: str, kind: Any, recipes: Mapping[str, Table], env_id: str, traits: Collection[str]
) -> Table:
    """An agent's keys in its recipe.

    A subclass of a built-in agent has its parent's, but for those whose defaults it has changed.
    Any other agent of a user's borrows a schedule.
    """
    parent = name if name in recipes else built_in_parent(kind)
    keys: Table = {}
    lender = parent or (WARM_START_AGENT if kind.imitates else "reinforce")
    for layer in layers(recipes[lender], env_id, traits):
        overlay(keys, layer.keys)
    if parent == name:
        return keys
    kept = set(key_names(Schedule))
    if parent:
        inherited = fields(AGENTS[parent].Settings)  # One that is declared again is another object.
        kept |= {"reward", *(key.name for key in fields(kind.Settings) if key in inherited)}
    return {key: value for key, value in keys.items() if key in kept}


def without_key(recipe: Table, key: str) -> Table:
    """The recipe less that key, in all of its tables."""
    kept = {name: value for name, value in recipe.items() if name != key}
    return {k: without_key(v, key) if isinstance(v, dict) else v for k, v in kept.items()}


def shipped_recipes() -> dict[str, Table]:
    """Every built-in agent's, each joined with the files that it extends."""
    return {name: _shipped(name) for name in NAMES}


def _shipped(name: str) -> Table:
    path = catalogue("agents") / f"{name}.toml"
    table = copy.deepcopy(_read(path, path.stat().st_mtime_ns))
    table.pop("agent", None)
    table["env"] = _by_single_ids(table.get("env", {}))
    return _merged(_shipped(table.pop("extends")), table) if "extends" in table else table


@lru_cache(maxsize=256)
def _read(path: Path, _: int) -> Table:
    return read_toml(path, "recipe")


def _by_single_ids(by_env: Mapping[str, Table]) -> Table:
    tables: Table = {}
    for names, table in by_env.items():
        ids = (f"seqgym/{name.strip().removeprefix('seqgym/')}" for name in names.split(","))
        tables = _merged(tables, dict.fromkeys(ids, table))
    return tables


def _merged(below: Table, above: Table) -> Table:
    """Table by table, so a key of `above` does not overrule a more specific table of `below`."""
    return below | {
        key: _merged(below.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in above.items()
    }
