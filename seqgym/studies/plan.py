"""Who is trained in a study, on which budget, and under which names their runs are kept."""

import pickle
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from seqgym.agents.base import Agent
from seqgym.agents.registry import AGENTS
from seqgym.config.own_code import Code, agent_code, edits, shared_code
from seqgym.config.recipes import Table, parse_agent
from seqgym.config.run_config import Machine, RunConfig
from seqgym.config.schedule import BUDGETS
from seqgym.core.distributed import ALONE
from seqgym.core.errors import UsageError, unknown
from seqgym.core.parts import parts_of
from seqgym.core.settings import checked
from seqgym.core.storage import digest
from seqgym.runs import migrate
from seqgym.runs.folder import without_none
from seqgym.studies.grid import OF_THE_STUDY, RATE, Grid, combinations, distance, grid_of
from seqgym.studies.labels import as_typed
from seqgym.studies.options import CompareOptions, Spec
from seqgym.studies.resolver import Resolver
from seqgym.training.setup import TrainingSetup

_OVERRUN, _SPARE_SECONDS = 1.5, 5
_UNITS = {"updates": "updates", "episodes": "sampled episodes", "seconds": "seconds of training"}


class Budget(NamedTuple):
    unit: str
    amount: float

    def __str__(self) -> str:
        return f"{self.amount:,.10g} {_UNITS[self.unit]}"

    def overrun(self, last: Mapping[str, Any]) -> str | None:
        """The error of a run, with that last line in its log, which spent too much to be compared.

        Ending at the nearest update never does so. A first update may take time to compile.
        """
        spent = last.get({"seconds": "training_seconds"}.get(self.unit, self.unit), 0)
        if spent <= _OVERRUN * self.amount + _SPARE_SECONDS * (self.unit == "seconds"):
            return None
        return (
            f"Its updates are too large for the budget of {self}: it spent {spent:,.0f} in "
            f"{last['update']:,}. Raise the budget, give one of --updates, or lower its batch_size."
        )

    @classmethod
    def parse(cls, text: str) -> "Budget":
        number, words = text.replace(",", "").split(" ", 1)
        unit = {words: unit for unit, words in _UNITS.items()}[words]
        return cls(unit, float(number) if unit == "seconds" else int(number))


@dataclass(frozen=True)
class Variant:
    """An agent at one point of its grid, on the study's budget."""

    config: RunConfig | bytes
    name: str
    """For its folder. Specs that come to the same settings share one."""
    tuned: Table
    budget: Budget
    device: str
    """As it was asked for, since each worker chooses among its own."""
    cuda_graph: bool
    keys: Table
    """The agent's, but for its budget."""
    start: str
    """For the folder of its warm starts, which others share."""
    code: Code
    edited: tuple[str, ...]
    """Those of its parts that have changed since the study began."""

    def __getstate__(self) -> dict[str, Any]:
        """A worker opens the configuration within its job, where it can import the user's code."""
        is_sealed = isinstance(self.config, bytes)
        return vars(self) | ({} if is_sealed else {"config": cloudpickle.dumps(self.config)})

    @property
    def learning_rate(self) -> float:
        return self.keys[RATE]

    def for_seed(self, seed: int, device: str) -> RunConfig:
        config = pickle.loads(self.config) if isinstance(self.config, bytes) else self.config
        machine = Machine.of(device, config.machine.precision, self.cuda_graph, ALONE)
        return replace(config, seed=seed, machine=machine)


@dataclass(frozen=True)
class Entry:
    label: str
    spec: str
    agent: str
    variants: list[Variant]
    """Those nearest to its own keys come first."""
    has_gradients: bool
    """Whether they can be measured."""
    leader: str | None
    """The label of the agent whose tuned keys it takes, if it is a control."""

    def at_any_rate(self, chosen: Variant) -> list[Variant]:
        """The variants that differ from that one in their learning rate at most."""
        return [v for v in self.variants if v.tuned | {RATE: 0} == chosen.tuned | {RATE: 0}]


def given_budget(options: CompareOptions, specs: Iterable[Spec]) -> Budget | None:
    """A spec may name it too, but then for all."""
    budgets = {Budget(unit, amount) for unit in BUDGETS if (amount := getattr(options, unit))}
    for keys in (parse_agent(spec).keys for spec in specs):
        if "max_epochs" in keys:
            raise UsageError("All agents get one budget, so leave out max_epochs.")
        for unit in keys.keys() & set(BUDGETS):
            kind = float if isinstance(keys[unit], float) else int | float
            budgets.add(Budget(unit, checked(unit, keys[unit], kind)))
    if len(budgets) > 1:
        raise UsageError(
            f"All agents get one budget, not {' and '.join(sorted(map(str, budgets)))}. "
            "Give it with one flag, such as --episodes or --updates, and none in a spec."
        )
    return next(iter(budgets), None)


def entries_for(
    options: CompareOptions,
    agents: Mapping[str, Spec],
    resolver: Resolver,
    setup: TrainingSetup,
    budget: Budget,
    runs: Path | None,
    first_code: Code,
    factors: Sequence[float] = (),
) -> list[Entry]:
    """`setup` is that of any of them, and `runs` the folder of any runs that there are already.

    `first_code` has each of the user's parts as the study first met it, and gets any new ones. Runs
    of code that has been edited since are kept under other names.

    An agent whose rate is neither given nor in the grid tries those `factors` of its recipe's.
    """
    entries, of_all = [], shared_code(setup.config)
    shared, parts = edits(first_code, of_all), dict[str, Any]()
    start = f"warm-starts-{digest(shared)[:8]}" if shared else "warm-starts"
    for label, spec in agents.items():
        leaders = resolver.leaders(spec, agents)
        inherited = resolver.inherited(spec, [agents[each] for each in leaders])
        variants, tried = {}, set()
        for tuned, config in _trials(options, spec, resolver, inherited, factors):
            own = parts_of(config.agent.settings)
            for part in own:  # Two with one name could share their runs.
                if parts.setdefault(part.name, part.code) != part.code:
                    raise UsageError(f"Two different parts are called {part.name}: rename one.")
            if (names := tuple(part.name for part in own)) not in tried:
                try_out(setup, config)
                tried.add(names)
            code = of_all | agent_code(config)
            edited = edits(first_code, code)
            variant = _variant(options, config, budget, tuned, runs, start, code, edited)
            variants[variant.name] = variant
        phase, leader = config.agent, next(iter(leaders), None)
        is_ours = issubclass(phase.kind, Agent)
        entries.append(
            Entry(label, as_typed(spec), phase.agent, [*variants.values()], is_ours, leader)
        )
    return entries


def _trials(
    options: CompareOptions,
    spec: Spec,
    resolver: Resolver,
    inherited: Table,
    factors: Sequence[float],
) -> list[tuple[Table, RunConfig]]:
    """The checked values of the keys that are tuned, and the configuration that they give."""
    given, grid = parse_agent(spec).keys, grid_of(options) or {}
    if clashing := [key for key in grid if key in given]:
        raise UsageError(
            f"Tuning {clashing[0]} tunes every agent that has it: leave it out of "
            f"{as_typed(spec)}, or give a --tune without it."
        )
    if "evaluations" in given and int(given["evaluations"]) != options.evaluations:
        raise UsageError(
            f"All agents are validated alike: give --evaluations, and not {as_typed(spec)}."
        )

    def table_with(keys: Table) -> Table:
        return _keys_of(resolver(spec, inherited | keys))

    usual = table_with({})
    if factors and RATE not in (*given, *grid):
        grid[RATE] = [float(f"{usual[RATE] * each:.3g}") for each in factors]
    trials = [
        ({key: table_with(keys)[key] for key in keys}, resolver(spec, inherited | keys))
        for keys in combinations(grid, table_with)
    ]
    return sorted(trials, key=lambda trial: distance(trial[0], usual))


def _keys_of(config: RunConfig) -> Table:
    timing = {} if config.agent.kind.imitates else {"reward": config.mdp.reward}
    return config.agent.to_table() | timing


def require_tuned(grid: Grid | None, entries: Sequence[Entry]) -> None:
    variants = [variant for entry in entries for variant in entry.variants]
    for key in grid or ():
        if not any(key in variant.tuned for variant in variants):
            keys = (each for variant in variants for each in variant.keys)
            raise UsageError(f"No agent has a key to tune. {unknown('key', key, keys)}")


def try_out(setup: TrainingSetup, config: RunConfig) -> None:
    """An agent may not apply to the task, which is better known before anything is trained."""
    if config.mdp.game:
        setup.check(config.agent, setup.world_for(config))
    elif config.agent.agent in AGENTS:
        setup.agent(config.agent, setup.world_for(config))


def _variant(
    options: CompareOptions,
    config: RunConfig,
    budget: Budget,
    tuned: Table,
    runs: Path | None,
    start: str,
    code: Code,
    edited: Code,
) -> Variant:
    length = {"episodes": None, "seconds": None, budget.unit: budget.amount}
    phase = config.agent.scheduled(**length, evaluations=options.evaluations)
    table = without_none(phase.to_table()) | {"reward": config.mdp.reward}
    forms = (
        {k: repr(v) for k, v in each.items()} | edited
        for each in (table, *migrate.earlier_agents(table))
    )
    keys = {key: value for key, value in table.items() if key not in OF_THE_STUDY}
    if phase.kind.imitates:
        del keys["reward"]
    name, has_graphs = folder_name(phase.agent, forms, runs), options.cuda_graph is not False
    return Variant(
        replace(config, agent=phase),
        name,
        tuned,
        budget,
        options.device,
        has_graphs,
        keys,
        start,
        code,
        (*edited,),
    )


def differing_keys(tables: Sequence[Table], agents: Sequence[str]) -> list[Table]:
    """Each agent's keys, less those at the value that most agents with such a key have."""

    def differs(key: str, value: Any, agent: str) -> bool:
        others = zip(tables, agents, strict=True)
        values = [table.get(key) for table, name in others if key in table or name == agent]
        return 2 * values.count(value) <= len(values)

    return [
        {key: value for key, value in table.items() if differs(key, value, agent)}
        for table, agent in zip(tables, agents, strict=True)
    ]


def folder_name(stem: str, forms: Iterable[Any], parent: Path | None, suffix: str = "") -> str:
    """By a hash of settings in their first form, unless `parent` has a folder under another."""
    stem = re.sub(r"[^-0-9A-Za-z_]+", "-", stem)[-40:] + suffix
    names = [f"{stem}-{digest(each)[:8]}" for each in forms]
    return next((name for name in names if parent and (parent / name).is_dir()), names[0])
