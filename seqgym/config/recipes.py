"""Recipes: an agent's tuned keys, in general and for each environment."""

import os
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from seqgym.config.schedule import BUDGETS, Schedule
from seqgym.core.errors import UsageError, unknown
from seqgym.core.huggingface import is_pretrained
from seqgym.core.settings import checked, parse_keys, parse_spec
from seqgym.core.storage import catalogue, read_toml
from seqgym.envs.cards import descriptions
from seqgym.training.foreign import NAMES, ForeignAgent, Kind, find_kind

WARM_START_AGENT = "mle"
_TRAITS = ("tagging", "own_data", "pretrained")


@dataclass
class Recipe:
    """Unchecked keys, gathered layer by layer."""

    agent: str
    kind: Kind
    traits: Collection[str]
    """Those of `_TRAITS` that the run has."""
    keys: dict[str, Any] = field(default_factory=dict)
    model: dict[str, Any] = field(default_factory=dict)
    warm_start: dict[str, Any] = field(default_factory=dict)

    def add(self, table: Mapping[str, Any], env_id: str) -> None:
        """Lay a recipe file's keys over these: in general, for the data, the id, then the model."""
        keys = dict(table)
        by_env = checked("env", keys.pop("env", {}), Mapping)
        by_trait = {name: checked(name, keys.pop(name, {}), Mapping) for name in _TRAITS}
        by_trait = {name: by_trait[name] for name in self.traits if by_trait[name]}
        pretrained = by_trait.pop("pretrained", None)
        self.choose_model(checked("model", keys.pop("model", {}), Mapping))
        overlay(self.warm_start, checked("warm_start", keys.pop("warm_start", {}), Mapping))
        overlay(self.keys, keys)
        for for_trait in by_trait.values():
            self.add(for_trait, env_id)
        known = [env_id, *descriptions]
        for name, for_env in by_env.items():
            if env_id in (name, f"seqgym/{name}"):
                self.add(checked(name, for_env, Mapping), env_id)
            elif name not in known and f"seqgym/{name}" not in known:
                # Not an error: it may be a card's id, which is known only when that card is used.
                problem = unknown("environment", name, known)
                warnings.warn(f"A table of the recipe is not used. {problem}", stacklevel=2)
        if pretrained:
            self.add(pretrained, env_id)

    def choose_model(self, table: Mapping[str, Any]) -> None:
        """Another model's keys do not carry over."""
        is_same = table.get("name") in (None, self.model.get("name"))
        self.model = {**(self.model if is_same else {}), **table}


def overlay(keys: dict[str, Any], above: Mapping[str, Any]) -> None:
    """Update `keys`. A length for the phase overrules those of the layers below it."""
    lengths = [key for key in BUDGETS if key in above]
    if len(lengths) > 1:
        raise UsageError(f"{' and '.join(lengths)} each say how long to train: give one of them.")
    for key in ("max_epochs", "episodes", "seconds") if lengths else ():
        keys.pop(key, None)
    keys.update(above)


def load_recipe(
    spec: str | os.PathLike | type,
    env_id: str,
    models: Sequence[Mapping[str, Any]] = (),
    is_tagging: bool = False,
    sized: Mapping[str, Any] | None = None,
) -> tuple[Recipe, dict[str, str]]:
    """The recipe that an agent spec names, with `models` chosen last, and the spec's own keys.

    The model and the warm start come from `mle`'s recipe, so that all agents start alike, and
    from `sized` for a user's corpus. Then comes the agent's recipe, then the user's file.
    """
    name, users, keys = (spec, {}, {}) if isinstance(spec, type) else _parse(os.fspath(spec))
    # Which model it is decides which tables count, and is known only when all have been read.
    traits = ["tagging"] if is_tagging else ["own_data"] if sized else []
    recipe = _layered(Recipe(*find_kind(name), traits), env_id, users, models, sized)
    if is_pretrained(recipe.model["name"]):
        recipe = _layered(Recipe(recipe.agent, recipe.kind, ["pretrained"]), env_id, users, models)
    return recipe, keys


def spec_keys(spec: str | os.PathLike | type) -> dict[str, str]:
    """Those after its colon."""
    return {} if isinstance(spec, type) else _parse(os.fspath(spec))[2]


def _layered(
    recipe: Recipe,
    env_id: str,
    users: Mapping[str, Any],
    models: Sequence[Mapping[str, Any]],
    sized: Mapping[str, Any] | None = None,
) -> Recipe:
    name = recipe.agent
    if name not in NAMES:  # A user's class borrows a schedule.
        name = WARM_START_AGENT if recipe.kind.imitates else "reinforce"
    recipe.add(_shipped(WARM_START_AGENT), env_id)
    recipe.add(sized or {}, env_id)
    if name != WARM_START_AGENT:
        recipe.keys.clear()
        recipe.add(_shipped(name), env_id)
    if sized and "batch_size" in recipe.keys and not issubclass(recipe.kind, ForeignAgent):
        # The shipped sizes are for sentences, and would not fit in memory with long texts.
        most = sized["warm_start"]["batch_size"]
        recipe.keys["batch_size"] = min(recipe.keys["batch_size"], most)
    if name != recipe.agent:
        schedule = {field.name for field in fields(Schedule)}
        recipe.keys = {key: value for key, value in recipe.keys.items() if key in schedule}
    recipe.add(users, env_id)
    for table in models:
        recipe.choose_model(table)
    return recipe


def _parse(spec: str) -> tuple[str, dict[str, Any], dict[str, str]]:
    """The agent's name, the table of the user's recipe file, and the keys after the colon."""
    path, suffix, rest = spec.rpartition(".toml")
    if not (suffix and rest[:1] in ("", ":")):
        if mistaken := re.fullmatch(r"([\w.]+?)(?:\.py)?:([A-Z]\w*)(:.*)?", spec):
            raise UsageError(f"For a class of your own, write {mistaken[1]}.{mistaken[2]}.")
        name, keys = parse_spec(spec)
        return name, {}, keys
    users = read_toml(Path(path + suffix), "recipe")
    if "agent" not in users:
        raise UsageError(f'The recipe {path}{suffix} needs a line such as agent = "reinforce".')
    return users.pop("agent"), users, parse_keys(rest[1:])


def _shipped(name: str) -> dict[str, Any]:
    table = read_toml(catalogue("agents") / f"{name}.toml", "recipe")
    del table["agent"]
    return table
