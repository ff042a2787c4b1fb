"""Who is trained in a study, on which budget, and under which names their runs are kept."""

import os
import pickle
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from seqgym.agents.base import Agent
from seqgym.agents.registry import AGENTS
from seqgym.config.options import DEFAULT_AGENT
from seqgym.config.own_code import Code, agent_code, edits, shared_code
from seqgym.config.recipes import Table, parse_agent
from seqgym.config.run_config import Machine, RunConfig
from seqgym.config.schedule import BUDGETS
from seqgym.core.distributed import ALONE
from seqgym.core.errors import UsageError
from seqgym.core.parts import parts_of
from seqgym.core.plugins import name_of
from seqgym.core.settings import checked
from seqgym.core.storage import digest
from seqgym.runs import migrate
from seqgym.runs.folder import without_none
from seqgym.studies.options import CompareOptions, Spec
from seqgym.training.setup import TrainingSetup

OF_THE_STUDY = ("name", "evaluations", *BUDGETS)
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
    """An agent at one learning rate, on the study's budget."""

    config: RunConfig | bytes
    name: str
    """For its folder. Specs that come to the same settings share one."""
    learning_rate: float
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

    def for_seed(self, seed: int, device: str) -> RunConfig:
        config = pickle.loads(self.config) if isinstance(self.config, bytes) else self.config
        machine = Machine.of(device, config.machine.precision, self.cuda_graph, ALONE)
        return replace(config, seed=seed, machine=machine)


@dataclass(frozen=True)
class Entry:
    label: str
    agent: str
    variants: list[Variant]
    has_gradients: bool
    """Whether they can be measured."""


def given_budget(options: CompareOptions, specs: list[Spec]) -> Budget | None:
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
    configs: Sequence[tuple[Spec, RunConfig]],
    setup: TrainingSetup,
    budget: Budget,
    runs: Path | None,
    first_code: Code,
    factors: Sequence[float] = (),
) -> list[Entry]:
    """`setup` is that of any of them, and `runs` the folder of any runs that there are already.

    `first_code` has each of the user's parts as the study first met it, and gets any new ones. Runs
    of code that has been edited since are kept under other names.

    Unless rates are given, each agent is tried at its recipe's, or at those `factors` of it.
    """
    if options.learning_rates == ():
        raise UsageError("Give at least one rate, as in --learning-rates 1e-4 3e-4.")
    entries: dict[str, Entry] = {}
    parts: dict[str, Any] = {}
    of_all = shared_code(setup.config)
    shared = edits(first_code, of_all)
    start = f"warm-starts-{digest(shared)[:8]}" if shared else "warm-starts"
    for spec, config in configs:
        keys, label, phase = parse_agent(spec).keys, label_of(spec), config.agent
        if label in entries:
            raise UsageError(f"The agent {label} is named twice: keep one, or rename a function.")
        for part in parts_of(phase.settings):  # Two with one name could share their runs.
            if parts.setdefault(part.name, part.code) != part.code:
                raise UsageError(f"Two different parts are called {part.name}: rename one of them.")
        if options.learning_rates and "learning_rate" in keys:
            raise UsageError(f"--learning-rates tunes every agent: leave the rate out of {label}.")
        if "evaluations" in keys and int(keys["evaluations"]) != options.evaluations:
            raise UsageError(
                f"All agents are validated alike: give --evaluations, and not {label}."
            )
        try_out(setup, config)
        usual = phase.schedule.learning_rate
        around = [float(f"{usual * each:.3g}") for each in factors if "learning_rate" not in keys]
        rates = options.learning_rates or around or [usual]
        code = of_all | agent_code(config)
        variants = [
            _variant(options, config, budget, rate, runs, start, code, edits(first_code, code))
            for rate in sorted({*rates})
        ]
        entries[label] = Entry(label, phase.agent, variants, issubclass(phase.kind, Agent))
    return [*entries.values()]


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
    rate: float,
    runs: Path | None,
    start: str,
    code: Code,
    edited: Code,
) -> Variant:
    length = {"episodes": None, "seconds": None, budget.unit: budget.amount}
    phase = config.agent.scheduled(**length, evaluations=options.evaluations, learning_rate=rate)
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
        rate,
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


def label_of(spec: object) -> str:
    """The spec as it would be typed."""
    if isinstance(spec, Mapping):
        name = label_of(spec.get("name", DEFAULT_AGENT))
        keys = ",".join(f"{key}={label_of(value)}" for key, value in spec.items() if key != "name")
        return f"{name}{',' if ':' in name else ':'}{keys}" if keys else name
    if isinstance(spec, str | os.PathLike):
        return os.fspath(spec)
    if not callable(spec):
        return str(spec)
    return next((name for name, kind in AGENTS.items() if kind is spec), name_of(spec))
