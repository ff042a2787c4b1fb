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
from seqgym.studies.grid import grid_of
from seqgym.studies.labels import as_typed, label_named, labelled
from seqgym.studies.options import CompareOptions, ScorecardOptions
from seqgym.studies.plan import (
    Budget,
    Entry,
    entries_for,
    folder_name,
    given_budget,
    require_tuned,
    try_out,
)
from seqgym.studies.records import completed, read_json, reading
from seqgym.studies.resolver import Resolver, study_recipes
from seqgym.studies.tuning import tuning_seeds
from seqgym.training.setup import TrainingSetup

RECORD = "scorecard.json"
_USUAL = (8, 32, 128), 640
"""The lengths and the episodes of a user's task."""
_SIZES = {
    "aligned": ((64, 256), 640),
    "pivot": ((16, 64), 640),
    "delay": ((64, 256), 640),
    "trap": ((64, 256), 640),
    "chain": ((16, 64), 640),
    "fork": ((8, 32), 640),
    "lake": ((32, 64), 1920),
    "guess": ((4,), 25_600),
    "calculator": ((3,), 12_800),
}
"""At which the schemes neither all solve a task nor all fail."""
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
    tasks=tuple(f"seqgym/{name.title()}-v0" for name in _SIZES if name != "calculator"),
    seeds=5,
    seed=0,
)
_RATE_FACTORS = (0.3, 1, 3)
KEPT = ("tasks", "lengths", "seed", "env_options", "model")
_OF_A_CELL = (
    *("agents", "tune", "episodes", "updates"),
    *("model", "device", "precision", "cuda_graph"),
)
_NOT_OF_A_CELL = ("agent", "machine", "versions", "seed")


@dataclass(frozen=True)
class Contender(Entry):
    """An agent on one task at one length."""

    task: str
    length: int
    cell: str
    """The name of the folder for that task, length and model."""

    @property
    def names(self) -> dict[str, Any]:
        return {"agent": self.spec, "label": self.label, "task": self.task, "length": self.length}


@dataclass(frozen=True)
class Plan:
    contenders: list[Contender]
    seeds: range
    tuning_seeds: range
    against: str
    sizes: Mapping[str, Any]
    """The lengths and the episodes that each task has where none are given."""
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
    before, budget, recipes, sizes = _stored(given, folder) if folder else (_DEFAULTS, None, {}, {})
    if not folder and (given.lengths or given.model or given.env_options):
        # They are meant for the diagnostics, and need not suit a game.
        before = replace(before, tasks=(before.tasks or ())[: len(DIAGNOSTICS)])
    options, recipes = completed(given, before, KEPT), study_recipes(recipes)
    agents, tasks = labelled(options.agents or ()), _distinct(options, "tasks")
    if not agents:
        raise UsageError("Give --agents at least one value.")
    against = label_named(options.against or next(iter(agents)), agents)
    lengths = None if options.lengths is None else sorted(_distinct(options, "lengths"))
    first = options.seed or 0
    seeds = range(first, first + (options.seeds or 1))
    trials = tuning_seeds(options, seeds)
    shared = CompareOptions(**{key: getattr(options, key) for key in _OF_A_CELL}, evaluations=1)
    budget, abilities = given_budget(shared, agents.values()) or budget, {}
    contenders: list[Contender] = []
    left_out: dict[tuple[str, str], UsageError] = {}
    for task, label in zip(tasks, map(as_typed, tasks), strict=True):
        env, keywords, corpus = _environment(task, options.env_options)
        ladder, episodes = sizes.setdefault(label, _SIZES.get(corpus, _USUAL))
        for length in lengths or ladder:
            own = keywords | {_length_key(corpus): length}
            cell = _Cell(label, length, replace(shared, env=env, env_options=own))
            if (usable := _usable(cell, recipes, left_out)).options.agents:
                spent = budget or Budget("episodes", episodes)
                found, abilities[label] = _in_cell(usable, spent, recipes, folder, first_code)
                contenders += found
    trained = {each.label for each in contenders}
    for (agent, _), error in left_out.items():
        if agent not in trained and given.agents is not None:
            raise error
    require_tuned(grid_of(given), contenders)
    tasks = [task for task in tasks if as_typed(task) in abilities]
    model = options.model and as_typed(options.model)
    keys = ",".join(f"{key}={value}" for key, value in as_keys(options.env_options).items())
    setting = {"model": model, "env_options": keys or None}
    setting |= {"precision": "bf16"} if options.precision == "bf16" else {}
    options = replace(options, tasks=tuple(map(as_typed, tasks)), model=model)
    options = replace(options, against=options.against and against)
    reasons = {key: str(error) for key, error in left_out.items()}
    return Plan(
        contenders,
        seeds,
        trials,
        against,
        sizes,
        budget,
        abilities,
        setting,
        options,
        recipes,
        reasons,
    )


def short_name(task: str) -> str:
    name, colon, keys = task.partition(":")
    return name.removeprefix("seqgym/").removesuffix("-v0") + colon + keys


def _distinct(options: ScorecardOptions, key: str) -> list[Any]:
    values = [*getattr(options, key)]
    labels = [*map(as_typed, values)]
    if not values:
        raise UsageError(f"Give --{key} at least one value.")
    if twice := [label for label in labels if labels.count(label) > 1]:
        raise UsageError(f"--{key} has {twice[0]} twice: keep one, or rename it.")
    return values


def _environment(task: Any, shared: str | Mapping | None) -> tuple[Any, dict[str, Any], Any]:
    """A task as `env`, its keywords and its corpus."""
    env, keys = (
        parse_spec(task) if isinstance(task, str) and not cards.is_card(task) else (task, {})
    )
    if isinstance(env, str) and env.lower() in _SIZES:
        env = f"seqgym/{env.title()}-v0"
    elif isinstance(env, str) and env.isalpha():
        raise unknown("task", env, map(str.title, _SIZES))
    if not (is_diagnostic(corpus := cards.find(env)[1].get("corpus")) or corpus in _SIZES):
        raise UsageError(
            f"{as_typed(task)} is not a diagnostic, so its best return is not known. Choose from "
            f"{', '.join(map(str.title, _SIZES))} and your own, or use `seqgym compare`."
        )
    if _length_key(corpus) in (keywords := as_keys(shared) | keys):
        raise UsageError("Give the lengths with --lengths, and not as a task's key.")
    if keywords.keys() & {"metric", "eval_metric"}:
        raise UsageError("A scorecard is of each task's own return: leave out the metric.")
    return env, keywords, corpus


def _length_key(corpus: Any) -> str:
    return GAMES[corpus].length_key if corpus in GAMES else "length"


def _usable(
    cell: _Cell, recipes: Mapping[str, Table], left_out: dict[tuple[str, str], UsageError]
) -> _Cell:
    """Without the agents that cannot work in it, which are added to `left_out`."""
    resolver, setup, specs = Resolver(cell.options, recipes=recipes), None, {}
    for label, spec in labelled(cell.options.agents or ()).items():
        try:
            config = resolver(spec)
            setup = setup or TrainingSetup(config)
            try_out(setup, config)
            specs[label] = spec
        except InapplicableError as error:
            left_out[label, cell.task] = error
    return cell._replace(options=replace(cell.options, agents=specs))


def _in_cell(
    planned: _Cell,
    budget: Budget,
    recipes: Mapping[str, Table],
    folder: Path | None,
    first_code: Code,
) -> tuple[list[Contender], str]:
    """The contenders, and what the task tests."""
    task, length, cell = planned
    agents, resolver = labelled(cell.agents or ()), Resolver(cell, recipes=recipes)
    configs = resolver.with_one_start([*agents.values()])
    setup, env = TrainingSetup(configs[0]), configs[0].env
    diagnostic: Any = env.source
    if not diagnostic.best_return > diagnostic.random_return + 1e-9:
        raise UsageError(f"On {env.id} no output beats a random one, so there is no score.")
    shared = {k: v for k, v in setup.record.items() if k not in _NOT_OF_A_CELL}
    shared |= {"env": shared["env"] | {"reward": None}, "precision": setup.config.machine.precision}
    forms, runs = [without_none(shared), *migrate.earlier_cells(shared)], folder and folder / "runs"
    name = folder_name(env.name, forms, runs, f"-{length}")
    entries = entries_for(
        cell, agents, resolver, setup, budget, runs and runs / name, first_code, _RATE_FACTORS
    )
    contenders = [Contender(**vars(each), task=task, length=length, cell=name) for each in entries]
    return contenders, (type(diagnostic).__doc__ or "").partition("\n")[0].replace("`", "")


def _stored(
    given: ScorecardOptions, folder: Path
) -> tuple[ScorecardOptions, Budget | None, dict, dict]:
    """A folder imports no code, so what names any must be given again."""
    record = read_json(folder / RECORD)
    with reading(folder, "scorecard"):
        before = build(ScorecardOptions, record["options"], RECORD)
        budget, recipes = (
            record["budget"] and Budget.parse(record["budget"]),
            dict(record["recipes"]),
        )
        sizes = {k: ([*map(int, a)], int(b)) for k, (a, b) in record.get("sizes", {}).items()}
    for kind, flag, labels in [
        ("task", "tasks", before.tasks or ()),
        ("model", "model", [before.model or ""]),
    ]:
        for label in map(str, () if getattr(given, flag) else labels):
            if is_path(label.partition(":")[0]) or cards.is_card(label):
                raise not_given(kind, label, f"repeat the command's --{flag}")
    return before, budget, recipes, sizes
