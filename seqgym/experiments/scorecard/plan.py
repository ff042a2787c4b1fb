"""The cells of a scorecard, and the agents that are trained in each."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from seqgym.agents.registry import AGENTS
from seqgym.config.options import as_keys
from seqgym.config.recipes import Table, parse_agent, shipped_recipes
from seqgym.core.errors import UsageError, unknown
from seqgym.core.plugins import is_path, not_given
from seqgym.core.settings import build, parse_spec
from seqgym.core.storage import FORMAT, digest
from seqgym.envs import cards
from seqgym.envs.diagnostics.registry import DIAGNOSTICS, is_diagnostic
from seqgym.experiments.comparison.lineup import (
    Budget,
    Variant,
    given_budget,
    low_precision,
    require_distinct_names,
    variants_of,
)
from seqgym.experiments.comparison.resuming import read_json, require_built_in
from seqgym.experiments.options import CompareOptions, ScorecardOptions
from seqgym.experiments.starts import configs_for, label_of, require_one_start
from seqgym.training.setup import TrainingSetup, learner_of

RECORD = "scorecard.json"
TUNING_SEEDS = range(10**6, 10**6 + 2)
_DEFAULTS = ScorecardOptions(
    agents=(
        "reinforce:credit=sequence",
        "reinforce:credit=to-go",
        "reinforce:credit=to-go,gamma=0.7",
        "reinforce:credit=immediate",
        "reinforce:credit=gae",
        "reinforce:credit=counterfactual",
    ),
    tasks=tuple(f"seqgym/{name.title()}-v0" for name in DIAGNOSTICS),
    lengths=(8, 32, 128),
    seeds=5,
    seed=0,
)
_BUDGET = Budget("episodes", 640)
_RATE_FACTORS = (0.3, 1, 3)
_KEPT = (
    *("agents", "tasks", "lengths", "seeds", "seed", "learning_rates", "env_options", "model"),
    *("precision", "cuda_graph"),
)


class Contender(NamedTuple):
    """One agent on one task at one length."""

    agent: str
    task: str
    length: int
    cell: str
    """The name of the folder for that task, length and model."""
    variants: list[Variant]
    """One for each rate, those nearest to the recipe's first."""
    has_credit: bool
    """Whether that can be measured."""


@dataclass(frozen=True)
class Plan:
    contenders: list[Contender]
    seeds: range
    budget: Budget
    abilities: Mapping[str, str]
    """What each task tests."""
    setting: dict[str, Any]
    """The `model` and the `env_options`, as they were given."""
    record: str
    """What a later command needs in order to plan the same runs."""


def plan_for(given: ScorecardOptions, folder: Path | None) -> Plan:
    """What is not `given` comes from the `folder`, if it has begun, or else is the default."""
    before, budget, recipes = _stored(given, folder) if folder else (_DEFAULTS, _BUDGET, {})
    options = replace(given, **{k: getattr(before, k) for k in _KEPT if getattr(given, k) is None})
    specs, tasks, lengths = (_distinct(options, key) for key in ("agents", "tasks", "lengths"))
    first = options.seed or 0
    seeds = range(first, first + (options.seeds or 1))
    if max(seeds.start, TUNING_SEEDS.start) < min(seeds.stop, TUNING_SEEDS.stop):
        raise UsageError(f"The seeds {[*TUNING_SEEDS]} tune the rates: choose another --seed.")
    shared = CompareOptions(
        model=options.model,
        device=options.device,
        precision=options.precision,
        cuda_graph=options.cuda_graph,
        episodes=options.episodes,
        updates=options.updates,
        evaluations=1,
    )
    budget, recipes = given_budget(shared, specs) or budget, shipped_recipes() | recipes
    contenders, abilities = [], {}
    for task in tasks:
        env, keywords = _environment(task, options.env_options)
        for length in sorted(lengths):
            cell = replace(shared, env=env, env_options=keywords | {"length": length})
            found, abilities[label_of(task)] = _in_cell(cell, options, budget, recipes)
            contenders += [each._replace(task=label_of(task)) for each in found]
    kept = {key: getattr(options, key) for key in _KEPT} | {
        "agents": [*map(label_of, specs)],
        "tasks": [*map(label_of, tasks)],
        "model": options.model and label_of(options.model),
    }
    record = {"format": FORMAT, "options": kept, "budget": str(budget), "recipes": recipes}
    keys = ",".join(f"{key}={value}" for key, value in as_keys(options.env_options).items())
    setting = {"model": kept["model"], "env_options": keys or None}
    setting |= {"precision": "bf16"} if options.precision == "bf16" else {}
    text = json.dumps(record, default=label_of) + "\n"
    return Plan(contenders, seeds, budget, abilities, setting, text)


def _distinct(options: ScorecardOptions, key: str) -> list[Any]:
    values = [*getattr(options, key)]
    labels = [*map(label_of, values)]
    if not values:
        raise UsageError(f"Give --{key} at least one value.")
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise UsageError(f"--{key} has {twice[0]} twice: keep one, or rename it.")
    return values


def _environment(task: Any, shared: str | Mapping | None) -> tuple[Any, dict[str, Any]]:
    """A task as `env` and its keywords."""
    env, keys = (
        parse_spec(task) if isinstance(task, str) and not cards.is_card(task) else (task, {})
    )
    if isinstance(env, str) and env.lower() in DIAGNOSTICS:
        env = f"seqgym/{env.title()}-v0"
    elif isinstance(env, str) and env.isalpha():
        raise unknown("task", env, map(str.title, DIAGNOSTICS))
    if not is_diagnostic(cards.find(env)[1].get("corpus")):
        raise UsageError(
            f"{label_of(task)} is not a diagnostic, so its best return is not known. Choose from "
            f"{', '.join(map(str.title, DIAGNOSTICS))} and your own, or use `seqgym compare`."
        )
    if "length" in (keywords := as_keys(shared) | keys):
        raise UsageError("Give the lengths with --lengths, and not as a task's key.")
    if keywords.keys() & {"metric", "eval_metric"}:
        raise UsageError("A scorecard is of each task's own return: leave out the metric.")
    return env, keywords


def _in_cell(
    cell: CompareOptions, options: ScorecardOptions, budget: Budget, recipes: Mapping[str, Table]
) -> tuple[list[Contender], str]:
    """The contenders, still without their task's label, and what the task tests."""
    specs = options.agents or ()
    configs = configs_for(cell, specs, recipes=recipes)
    require_one_start(configs)
    require_distinct_names(configs)
    setup = TrainingSetup(configs[0])
    diagnostic: Any = setup.config.mdp.diagnostic
    if not diagnostic.best_return > diagnostic.random_return + 1e-9:
        raise UsageError(
            f"On {setup.config.env.id} no output beats a random one, so there is no score."
        )
    shared = {
        k: v for k, v in setup.record.items() if k not in ("agent", "machine", "versions", "seed")
    }
    shared["env"] = shared["env"] | {"reward": None}
    shared |= low_precision(setup)
    stem = re.sub(r"[^-0-9A-Za-z_]+", "-", setup.config.env.name)[-40:]
    name, contenders = f"{stem}-{diagnostic.length}-{digest(shared)[:8]}", []
    for spec, config in zip(specs, configs, strict=True):
        if config.agent.agent in AGENTS:  # It may not apply here, which is better known now.
            setup.agent(config.agent, setup.world_for(config))
        usual, rates = config.agent.schedule.learning_rate, options.learning_rates
        if rates is None and "learning_rate" not in parse_agent(spec).keys:
            rates = tuple(float(f"{usual * factor:.3g}") for factor in _RATE_FACTORS)
        variants = variants_of(replace(cell, learning_rates=rates), spec, config, budget)
        variants.sort(key=lambda variant: abs(variant.learning_rate - usual))
        has_credit = learner_of(config.agent).has_agent
        contenders.append(
            Contender(label_of(spec), "", diagnostic.length, name, variants, has_credit)
        )
    return contenders, (type(diagnostic).__doc__ or "").partition("\n")[0]


def _stored(given: ScorecardOptions, folder: Path) -> tuple[ScorecardOptions, Budget, dict]:
    """A folder imports no code, so what names any must be given again."""
    record = read_json(folder / RECORD)
    try:
        before = build(ScorecardOptions, record["options"], RECORD)
        budget, recipes = Budget.parse(record["budget"]), dict(record["recipes"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"The scorecard in {folder} is damaged ({error!r}).") from error
    for label in () if given.agents else before.agents or ():
        require_built_in(str(label))
    for kind, flag, labels in [
        ("task", "tasks", before.tasks or ()),
        ("model", "model", [before.model or ""]),
    ]:
        for label in map(str, () if getattr(given, flag) else labels):
            if is_path(label.partition(":")[0]) or cards.is_card(label):
                raise not_given(kind, label, f"repeat the command's --{flag}")
    return before, budget, recipes
