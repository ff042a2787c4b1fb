"""Who is compared, on which budget, and under which names their runs are kept."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from seqgym.agents.registry import AGENTS
from seqgym.agents.world import World
from seqgym.errors import UsageError
from seqgym.experiments.options import CompareOptions, Spec
from seqgym.experiments.starts import label_of, options_for, plans_for, require_one_start
from seqgym.settings import checked
from seqgym.storage import digest
from seqgym.training.changes import settings_in
from seqgym.training.foreign import ForeignAgent
from seqgym.training.options import TrainOptions
from seqgym.training.plan import Plan, make_plan
from seqgym.training.recipes import spec_keys
from seqgym.training.schedule import BUDGETS
from seqgym.training.workbench import Workbench

CONTROLS = ("mle", "constant-reward")
CREDIT_SCHEMES = (
    "reinforce",
    "reinforce:credit=to-go,reward=delta",
    "reinforce:credit=immediate,reward=delta",
    "reinforce:credit=gae,baseline=state,reward=delta",
)
SEEDS = 3


class Budget(NamedTuple):
    unit: str
    amount: float

    def __str__(self) -> str:
        unit = {"episodes": "sampled episodes", "seconds": "seconds of training"}
        return f"{self.amount:,.10g} {unit.get(self.unit, self.unit)}"


@dataclass(frozen=True)
class Variant:
    """An agent at one learning rate. It is small, as it is sent to workers."""

    options: TrainOptions
    schedule: Mapping[str, Any]
    """The keys that the comparison lays over the recipe's."""
    name: str
    """For its folder. Specs that come to the same settings share one."""
    learning_rate: float

    def plan(self, seed: int, device: str) -> Plan:
        plan = make_plan(replace(self.options, seed=seed, device=device))
        return _scheduled(plan, self.schedule)


class Entry(NamedTuple):
    label: str
    agent: str
    variants: list[Variant]
    is_foreign: bool


@dataclass(frozen=True)
class Lineup:
    entries: list[Entry]
    seeds: range
    budget: Budget
    beam: int | None
    bench: Workbench
    """Of the first entry: its data and its metric are everyone's."""

    @property
    def yardstick(self) -> Entry:
        """What the others are tested against."""
        return next((each for each in self.entries if each.agent == CONTROLS[0]), self.entries[0])

    @property
    def digits(self) -> int:
        """Of a score, after the point."""
        is_reward = self.bench.validate.criterion == "reward"
        return 4 if is_reward or self.bench.plan.rules.metric.corpus_scale == 1 else 2

    @property
    def settings(self) -> dict[str, Any]:
        """What all runs share. It may not change while a folder is in use."""
        shared = {
            key: value
            for key, value in settings_in(self.bench.config).items()
            if not (key.startswith("agent.") or key in ("seed", "env.reward") or value is None)
        }
        return shared | {"budget": str(self.budget)}


def line_up(options: CompareOptions) -> Lineup:
    specs: list[Spec] = [*(CREDIT_SCHEMES if options.agents is None else options.agents)]
    plans = plans_for(options, specs)
    named, evaluations = [plan.agent.agent for plan in plans], plans[0].agent.schedule.evaluations
    if controls := [name for name in CONTROLS if name not in named and not options.no_controls]:
        specs, plans = [*controls, *specs], plans_for(options, controls) + plans
    require_one_start(plans)
    bench, budget = Workbench(plans[0]), _budget(options, specs)
    shared = {"episodes": None, "seconds": None, budget.unit: budget.amount}
    shared["evaluations"] = options.evaluations or evaluations
    entries: list[Entry] = []
    for spec, plan in zip(specs, plans, strict=True):
        if (label := label_of(spec, plan)) in [entry.label for entry in entries]:
            raise UsageError(f"The agent {label} is named twice: keep one.")
        if plan.agent.agent in AGENTS:  # It may not apply here, which is better known now.
            bench.agent(plan.agent, World(plan.rules, bench.world.labelled, plan.device))
        variants, kind = _variants(options, spec, plan, shared), plan.agent.kind
        entries.append(Entry(label, plan.agent.agent, variants, issubclass(kind, ForeignAgent)))
    first = plans[0].seed
    seeds = range(first, first + (options.seeds or SEEDS))
    return Lineup(entries, seeds, budget, options.beam, bench)


def _budget(options: CompareOptions, specs: list[Spec]) -> Budget:
    """A spec may name it too, but then for all."""
    budgets = {Budget(unit, amount) for unit in BUDGETS if (amount := getattr(options, unit))}
    for keys in map(spec_keys, specs):
        if "max_epochs" in keys:
            raise UsageError("All agents get one budget, so leave out max_epochs.")
        for unit in keys.keys() & set(BUDGETS):
            budgets.add(Budget(unit, checked(unit, keys[unit], int | float)))
    if len(budgets) > 1:
        raise UsageError(
            f"All agents get one budget, not {' and '.join(sorted(map(str, budgets)))}. "
            "Give one of --episodes, --updates and --seconds, and none in a spec."
        )
    if budgets:
        return budgets.pop()
    usual = plans_for(options, ["reinforce"])[0].agent
    episodes = usual.schedule.updates * usual.schedule.batch_size * usual.settings.samples
    return Budget("episodes", max(1, episodes // 2))


def _variants(
    options: CompareOptions, spec: Spec, plan: Plan, shared: dict[str, Any]
) -> list[Variant]:
    if options.learning_rates == ():
        raise UsageError("Give at least one rate, as in --learning-rates 1e-4 3e-4.")
    if options.learning_rates and "learning_rate" in spec_keys(spec):
        raise UsageError(f"--learning-rates tunes every agent: leave the rate out of {spec}.")
    if int(spec_keys(spec).get("evaluations", shared["evaluations"])) != shared["evaluations"]:
        raise UsageError(f"All agents are validated alike: give --evaluations, and not {spec}.")
    variants = []
    for rate in sorted({*(options.learning_rates or [plan.agent.schedule.learning_rate])}):
        keys = shared | {"learning_rate": rate}
        table = _scheduled(plan, keys).agent.to_table() | {"reward": plan.rules.reward}
        settings = {key: repr(value) for key, value in table.items() if value is not None}
        stem = re.sub(r"[^-0-9A-Za-z_]+", "-", plan.agent.agent)[-40:]
        name = f"{stem}-{digest(settings)[:8]}"
        variants.append(Variant(options_for(options, spec), keys, name, rate))
    return variants


def _scheduled(plan: Plan, keys: Mapping[str, Any]) -> Plan:
    return replace(plan, agent=replace(plan.agent, schedule=replace(plan.agent.schedule, **keys)))
