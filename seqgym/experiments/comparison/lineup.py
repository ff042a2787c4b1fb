"""Who is compared, on which budget, and under which names their runs are kept."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from seqgym.agents.registry import AGENTS
from seqgym.agents.world import World
from seqgym.config.config_diff import settings_in
from seqgym.config.options import TrainOptions
from seqgym.config.recipes import spec_keys
from seqgym.config.resolving import RunConfig, resolve
from seqgym.config.schedule import BUDGETS
from seqgym.core.errors import UsageError
from seqgym.core.settings import checked
from seqgym.core.storage import digest
from seqgym.experiments.options import CompareOptions, Spec
from seqgym.experiments.starts import configs_for, label_of, options_for, require_one_start
from seqgym.training.foreign import ForeignAgent
from seqgym.training.setup import TrainingSetup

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

    def config(self, seed: int, device: str) -> RunConfig:
        config = resolve(replace(self.options, seed=seed, device=device))
        return _scheduled(config, self.schedule)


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
    setup: TrainingSetup
    """Of the first entry: its data and its metric are everyone's."""

    @property
    def yardstick(self) -> Entry:
        """What the others are tested against."""
        return next((each for each in self.entries if each.agent == CONTROLS[0]), self.entries[0])

    @property
    def digits(self) -> int:
        """Of a score, after the point."""
        is_reward = self.setup.validate.criterion == "reward"
        return 4 if is_reward or self.setup.config.mdp.metric.corpus_scale == 1 else 2

    @property
    def settings(self) -> dict[str, Any]:
        """What all runs share. It may not change while a folder is in use."""
        shared = {
            key: value
            for key, value in settings_in(self.setup.record).items()
            if not (key.startswith("agent.") or key in ("seed", "env.reward") or value is None)
        }
        return shared | {"budget": str(self.budget)}


def line_up(options: CompareOptions) -> Lineup:
    specs: list[Spec] = [*(CREDIT_SCHEMES if options.agents is None else options.agents)]
    configs = configs_for(options, specs)
    named, evaluations = (
        [config.agent.agent for config in configs],
        configs[0].agent.schedule.evaluations,
    )
    if controls := [name for name in CONTROLS if name not in named and not options.no_controls]:
        specs, configs = [*controls, *specs], configs_for(options, controls) + configs
    require_one_start(configs)
    setup, budget = TrainingSetup(configs[0]), _budget(options, specs)
    shared = {"episodes": None, "seconds": None, budget.unit: budget.amount}
    shared["evaluations"] = options.evaluations or evaluations
    entries: list[Entry] = []
    for spec, config in zip(specs, configs, strict=True):
        if (label := label_of(spec, config)) in [entry.label for entry in entries]:
            raise UsageError(f"The agent {label} is named twice: keep one.")
        if config.agent.agent in AGENTS:  # It may not apply here, which is better known now.
            setup.agent(config.agent, World(config.mdp, setup.world.labelled, config.device))
        variants, kind = _variants(options, spec, config, shared), config.agent.kind
        entries.append(Entry(label, config.agent.agent, variants, issubclass(kind, ForeignAgent)))
    first = configs[0].seed
    seeds = range(first, first + (options.seeds or SEEDS))
    return Lineup(entries, seeds, budget, options.beam, setup)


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
    usual = configs_for(options, ["reinforce"])[0].agent
    episodes = usual.schedule.updates * usual.schedule.batch_size * usual.settings.samples
    return Budget("episodes", max(1, episodes // 2))


def _variants(
    options: CompareOptions, spec: Spec, config: RunConfig, shared: dict[str, Any]
) -> list[Variant]:
    if options.learning_rates == ():
        raise UsageError("Give at least one rate, as in --learning-rates 1e-4 3e-4.")
    if options.learning_rates and "learning_rate" in spec_keys(spec):
        raise UsageError(f"--learning-rates tunes every agent: leave the rate out of {spec}.")
    if int(spec_keys(spec).get("evaluations", shared["evaluations"])) != shared["evaluations"]:
        raise UsageError(f"All agents are validated alike: give --evaluations, and not {spec}.")
    variants = []
    for rate in sorted({*(options.learning_rates or [config.agent.schedule.learning_rate])}):
        keys = shared | {"learning_rate": rate}
        table = _scheduled(config, keys).agent.to_table() | {"reward": config.mdp.reward}
        settings = {key: repr(value) for key, value in table.items() if value is not None}
        stem = re.sub(r"[^-0-9A-Za-z_]+", "-", config.agent.agent)[-40:]
        name = f"{stem}-{digest(settings)[:8]}"
        variants.append(Variant(options_for(options, spec), keys, name, rate))
    return variants


def _scheduled(config: RunConfig, keys: Mapping[str, Any]) -> RunConfig:
    return replace(
        config, agent=replace(config.agent, schedule=replace(config.agent.schedule, **keys))
    )
