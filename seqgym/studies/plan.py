"""Who is trained in a study, on which budget, and under which names their runs are kept."""

import os
import pickle
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from seqgym.agents.base import Agent
from seqgym.agents.registry import AGENTS
from seqgym.config.options import DEFAULT_AGENT, StartOptions, TrainOptions
from seqgym.config.recipes import Table, parse_agent
from seqgym.config.resolving import resolve
from seqgym.config.run_config import Machine, RunConfig
from seqgym.config.schedule import BUDGETS
from seqgym.config.stored import Stored
from seqgym.core.devices import choose_device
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

_UNITS = {"updates": "updates", "episodes": "sampled episodes", "seconds": "seconds of training"}


class Budget(NamedTuple):
    unit: str
    amount: float

    def __str__(self) -> str:
        return f"{self.amount:,.10g} {_UNITS[self.unit]}"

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
    device: str
    """As it was asked for, since each worker chooses among its own."""
    cuda_graph: bool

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
    factors: Sequence[float] = (),
) -> list[Entry]:
    """`setup` is that of any of them, and `runs` the folder of any runs that there are already.

    Unless rates are given, each agent is tried at its recipe's, or at those `factors` of it.
    """
    if options.learning_rates == ():
        raise UsageError("Give at least one rate, as in --learning-rates 1e-4 3e-4.")
    entries: dict[str, Entry] = {}
    parts: dict[str, Any] = {}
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
        if phase.agent in AGENTS:  # It may not apply here, which is better known now.
            setup.agent(phase, setup.world_for(config))
        usual = phase.schedule.learning_rate
        around = [float(f"{usual * each:.3g}") for each in factors if "learning_rate" not in keys]
        rates = options.learning_rates or around or [usual]
        variants = [_variant(options, config, budget, rate, runs) for rate in sorted({*rates})]
        entries[label] = Entry(label, phase.agent, variants, issubclass(phase.kind, Agent))
    return [*entries.values()]


def _variant(
    options: CompareOptions, config: RunConfig, budget: Budget, rate: float, runs: Path | None
) -> Variant:
    length = {"episodes": None, "seconds": None, budget.unit: budget.amount}
    phase = config.agent.scheduled(**length, evaluations=options.evaluations, learning_rate=rate)
    table = without_none(phase.to_table()) | {"reward": config.mdp.reward}
    forms = (
        {k: repr(v) for k, v in each.items()} for each in (table, *migrate.earlier_agents(table))
    )
    name, has_graphs = folder_name(phase.agent, forms, runs), options.cuda_graph is not False
    return Variant(replace(config, agent=phase), name, rate, options.device, has_graphs)


def folder_name(stem: str, forms: Iterable[Any], parent: Path | None, suffix: str = "") -> str:
    """By a hash of settings in their first form, unless `parent` has a folder under another."""
    stem = re.sub(r"[^-0-9A-Za-z_]+", "-", stem)[-40:] + suffix
    names = [f"{stem}-{digest(each)[:8]}" for each in forms]
    return next((name for name in names if parent and (parent / name).is_dir()), names[0])


class Resolver:
    """Gives each agent's configuration within one study, and resolves a spec only once."""

    def __init__(
        self,
        options: StartOptions,
        stored: Stored | None = None,
        recipes: Mapping[str, Table] | None = None,
    ) -> None:
        self._start = {field.name: getattr(options, field.name) for field in fields(StartOptions)}
        if isinstance(options, CompareOptions):  # It only plans, and leaves any GPU to its workers.
            choose_device(options.device)
            self._start |= {"device": "cpu", "precision": options.precision}
        self._resolve = partial(resolve, stored=stored, recipes=recipes)
        self._known: dict[str | int, RunConfig] = {}

    def __call__(self, spec: Spec) -> RunConfig:
        key = spec if isinstance(spec, str) else id(spec)
        if key not in self._known:
            self._known[key] = self._resolve(TrainOptions(**self._start, agent=spec))
        return self._known[key]

    def with_one_start(self, specs: Sequence[Spec]) -> list[RunConfig]:
        """If the recipe of one agent chooses the general start, it does so for all."""
        if not specs:
            raise UsageError("Name at least one agent, as in --agents reinforce grpo.")
        configs = [*map(self, specs)]
        if not all(is_default := ["default_start" in config.traits for config in configs]):
            self._resolve = partial(self._resolve, may_start_by_default=False)
            if any(is_default):
                self._known.clear()
                configs = [*map(self, specs)]
        require_one_start(configs)
        return configs


def require_one_start(configs: Sequence[RunConfig]) -> None:
    if len({(config.architecture, config.warm_start) for config in configs}) > 1:
        raise UsageError(
            "The agents are compared on one model, but their recipes differ in [model] or "
            "[warm_start]. Choose these for all with --model and --warm-start, or give a trained "
            "model with --init."
        )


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
