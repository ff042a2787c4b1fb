"""The cells of a scorecard, and the agents that are trained in each."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from seqgym.config.options import as_keys
from seqgym.config.own_code import Code
from seqgym.config.recipes import Table
from seqgym.core.errors import InapplicableError, UsageError, unknown
from seqgym.core.plugins import is_path, not_given
from seqgym.core.settings import build, parse_spec
from seqgym.envs import cards
from seqgym.envs.diagnostics.registry import DIAGNOSTICS, is_diagnostic
from seqgym.games.registry import GAMES
from seqgym.runs import migrate
from seqgym.runs.folder import without_none
from seqgym.studies.options import CompareOptions, ScorecardOptions
from seqgym.studies.plan import (
    Budget,
    Entry,
    entries_for,
    folder_name,
    given_budget,
    label_of,
    try_out,
)
from seqgym.studies.records import completed, read_json, reading
from seqgym.studies.resolver import Resolver, study_recipes
from seqgym.training.setup import TrainingSetup

RECORD = "scorecard.json"
TUNING_SEEDS = range(10**6, 10**6 + 2)
_TASKS = [*DIAGNOSTICS, *(name for name, kind in GAMES.items() if kind.lengths)]
_LENGTHS = (8, 32, 128)
_DEFAULTS = ScorecardOptions(
    agents=(
        "reinforce:credit=sequence",
        "reinforce:credit=to-go",
        "reinforce:credit=to-go,gamma=0.7",
        "reinforce:credit=immediate",
        "reinforce:credit=gae",
        "reinforce:credit=counterfactual",
        "reinforce:credit=pooled",
        "reinforce:credit=oracle",
    ),
    tasks=tuple(f"seqgym/{name.title()}-v0" for name in _TASKS),
    seeds=5,
    seed=0,
)
_EPISODES = 640
_RATE_FACTORS = (0.3, 1, 3)
KEPT = ("tasks", "lengths", "seed", "env_options", "model")
_OF_A_CELL = (
    *("agents", "learning_rates", "episodes", "updates"),
    *("model", "device", "precision", "cuda_graph"),
)
_NOT_OF_A_CELL = ("agent", "machine", "versions", "seed")


@dataclass(frozen=True)
class Contender(Entry):
    """An agent on one task at one length. The variants nearest to its recipe's rate come first."""

    task: str
    length: int
    cell: str
    """The name of the folder for that task, length and model."""

    @property
    def names(self) -> dict[str, Any]:
        return {"agent": self.label, "task": self.task, "length": self.length}


@dataclass(frozen=True)
class Plan:
    contenders: list[Contender]
    seeds: range
    budget: Budget | None
    """None if each task has its own."""
    abilities: Mapping[str, str]
    """What each task tests."""
    setting: dict[str, Any]
    """The `model` and the `env_options`, as they were given."""
    options: ScorecardOptions
    """With all that was left out filled in."""
    recipes: Mapping[str, Table]
    left_out: Mapping[tuple[str, str], str]
    """For an agent and a task that it cannot work on, the reason."""

    @property
    def budgets(self) -> str:
        """In words: that of most tasks, and then any other."""
        own = {each.task: each.variants[0].budget for each in self.contenders}
        usual = statistics.mode(own.values())
        others = [
            f"{short_name(task)} {each.amount:,}" for task, each in own.items() if each != usual
        ]
        return str(usual) + f" ({', '.join(others)})" * bool(others)


class _Cell(NamedTuple):
    task: str
    length: int
    options: CompareOptions


def plan_for(given: ScorecardOptions, folder: Path | None, first_code: Code) -> Plan:
    """What is not `given` comes from the `folder`, if it has begun, or else is the default."""
    before, budget, recipes = _stored(given, folder) if folder else (_DEFAULTS, None, {})
    if not folder and (given.lengths or given.model or given.env_options):
        # They are meant for the diagnostics, and need not suit a game.
        before = replace(before, tasks=(before.tasks or ())[: len(DIAGNOSTICS)])
    options, recipes = completed(given, before, KEPT), study_recipes(recipes)
    specs, tasks = (_distinct(options, key) for key in ("agents", "tasks"))
    lengths = None if options.lengths is None else sorted(_distinct(options, "lengths"))
    first = options.seed or 0
    seeds = range(first, first + (options.seeds or 1))
    if max(seeds.start, TUNING_SEEDS.start) < min(seeds.stop, TUNING_SEEDS.stop):
        raise UsageError(f"The seeds {[*TUNING_SEEDS]} tune the rates: choose another --seed.")
    shared = CompareOptions(**{key: getattr(options, key) for key in _OF_A_CELL}, evaluations=1)
    budget, abilities = given_budget(shared, specs) or budget, {}
    contenders: list[Contender] = []
    left_out: dict[tuple[str, str], UsageError] = {}
    for task, label in zip(tasks, map(label_of, tasks), strict=True):
        env, keywords, game = _environment(task, options.env_options)
        for length in lengths or (game.lengths if game else _LENGTHS):
            own = keywords | {game.length_key if game else "length": length}
            cell = _Cell(label, length, replace(shared, env=env, env_options=own))
            if (usable := _usable(cell, recipes, left_out)).options.agents:
                spent = budget or Budget("episodes", (game and game.episodes) or _EPISODES)
                found, abilities[label] = _in_cell(usable, spent, recipes, folder, first_code)
                contenders += found
    trained = {each.label for each in contenders}
    for (agent, _), error in left_out.items():
        if agent not in trained and given.agents is not None:
            raise error
    tasks = [task for task in tasks if label_of(task) in abilities]
    model = options.model and label_of(options.model)
    keys = ",".join(f"{key}={value}" for key, value in as_keys(options.env_options).items())
    setting = {"model": model, "env_options": keys or None}
    setting |= {"precision": "bf16"} if options.precision == "bf16" else {}
    options = replace(options, tasks=tuple(map(label_of, tasks)), model=model)
    reasons = {key: str(error) for key, error in left_out.items()}
    return Plan(contenders, seeds, budget, abilities, setting, options, recipes, reasons)


def short_name(task: str) -> str:
    name, colon, keys = task.partition(":")
    return name.removeprefix("seqgym/").removesuffix("-v0") + colon + keys


def _distinct(options: ScorecardOptions, key: str) -> list[Any]:
    values = [*getattr(options, key)]
    labels = [*map(label_of, values)]
    if not values:
        raise UsageError(f"Give --{key} at least one value.")
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise UsageError(f"--{key} has {twice[0]} twice: keep one, or rename it.")
    return values


def _environment(task: Any, shared: str | Mapping | None) -> tuple[Any, dict[str, Any], Any]:
    """A task as `env` and its keywords, with its class if it is a game."""
    env, keys = (
        parse_spec(task) if isinstance(task, str) and not cards.is_card(task) else (task, {})
    )
    if isinstance(env, str) and env.lower() in _TASKS:
        env = f"seqgym/{env.title()}-v0"
    elif isinstance(env, str) and env.isalpha():
        raise unknown("task", env, map(str.title, _TASKS))
    if not (is_diagnostic(corpus := cards.find(env)[1].get("corpus")) or corpus in _TASKS):
        raise UsageError(
            f"{label_of(task)} is not a diagnostic, so its best return is not known. Choose from "
            f"{', '.join(map(str.title, _TASKS))} and your own, or use `seqgym compare`."
        )
    keywords, game = as_keys(shared) | keys, GAMES.get(str(corpus))
    if (game.length_key if game else "length") in keywords:
        raise UsageError("Give the lengths with --lengths, and not as a task's key.")
    if keywords.keys() & {"metric", "eval_metric"}:
        raise UsageError("A scorecard is of each task's own return: leave out the metric.")
    return env, keywords, game


def _usable(
    cell: _Cell, recipes: Mapping[str, Table], left_out: dict[tuple[str, str], UsageError]
) -> _Cell:
    """Without the agents that cannot work in it, which are added to `left_out`."""
    resolver, setup, specs = Resolver(cell.options, recipes=recipes), None, []
    for spec in cell.options.agents or ():
        try:
            config = resolver(spec)
            setup = setup or TrainingSetup(config)
            try_out(setup, config)
            specs.append(spec)
        except InapplicableError as error:
            left_out[label_of(spec), cell.task] = error
    return cell._replace(options=replace(cell.options, agents=tuple(specs)))


def _in_cell(
    planned: _Cell,
    budget: Budget,
    recipes: Mapping[str, Table],
    folder: Path | None,
    first_code: Code,
) -> tuple[list[Contender], str]:
    """The contenders, and what the task tests."""
    task, length, cell = planned
    specs = cell.agents or ()
    resolver = Resolver(cell, recipes=recipes)
    configs = resolver.with_controls_following(specs, resolver.with_one_start(specs))
    setup, env = TrainingSetup(configs[0]), configs[0].env
    diagnostic: Any = env.source
    if not diagnostic.best_return > diagnostic.random_return + 1e-9:
        raise UsageError(f"On {env.id} no output beats a random one, so there is no score.")
    shared = {k: v for k, v in setup.record.items() if k not in _NOT_OF_A_CELL}
    shared |= {"env": shared["env"] | {"reward": None}, "precision": setup.config.machine.precision}
    forms, runs = [without_none(shared), *migrate.earlier_cells(shared)], folder and folder / "runs"
    name = folder_name(env.name, forms, runs, f"-{length}")
    given, contenders = [*zip(specs, configs, strict=True)], []
    entries = entries_for(
        cell, given, setup, budget, runs and runs / name, first_code, _RATE_FACTORS
    )
    for entry, config in zip(entries, configs, strict=True):
        usual = config.agent.schedule.learning_rate
        entry.variants.sort(key=lambda variant: abs(variant.learning_rate - usual))
        contenders.append(Contender(**vars(entry), task=task, length=length, cell=name))
    return contenders, (type(diagnostic).__doc__ or "").partition("\n")[0]


def _stored(given: ScorecardOptions, folder: Path) -> tuple[ScorecardOptions, Budget | None, dict]:
    """A folder imports no code, so what names any must be given again."""
    record = read_json(folder / RECORD)
    with reading(folder, "scorecard"):
        before = build(ScorecardOptions, record["options"], RECORD)
        budget, recipes = (
            record["budget"] and Budget.parse(record["budget"]),
            dict(record["recipes"]),
        )
    for kind, flag, labels in [
        ("task", "tasks", before.tasks or ()),
        ("model", "model", [before.model or ""]),
    ]:
        for label in map(str, () if getattr(given, flag) else labels):
            if is_path(label.partition(":")[0]) or cards.is_card(label):
                raise not_given(kind, label, f"repeat the command's --{flag}")
    return before, budget, recipes
