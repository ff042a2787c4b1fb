"""Who is compared, on which budget, and under which names their runs are kept."""

import pickle
import re
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cloudpickle

from seqgym.agents.registry import AGENTS
from seqgym.config.config_diff import settings_in
from seqgym.config.recipes import parse_agent, shipped_recipes
from seqgym.config.run_config import Machine, RunConfig
from seqgym.config.schedule import BUDGETS
from seqgym.config.stored import Stored
from seqgym.core.distributed import ALONE
from seqgym.core.errors import UsageError
from seqgym.core.parts import parts_of
from seqgym.core.settings import checked
from seqgym.core.storage import digest
from seqgym.experiments.options import CompareOptions, Spec
from seqgym.experiments.starts import configs_for, label_of, require_one_start
from seqgym.metrics.compiled import CompiledScorer
from seqgym.runs.folder import without_none
from seqgym.training.setup import TrainingSetup, learner_of

CONTROLS = ("mle", "constant-reward")
CREDIT_SCHEMES = (
    "reinforce",
    "reinforce:credit=to-go,reward=delta",
    "reinforce:credit=immediate,reward=delta",
)
_COUNTERFACTUAL = "reinforce:credit=counterfactual"
_GAE = "reinforce:credit=gae,baseline=state,reward=delta"
SEEDS = 5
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
    """An agent at one learning rate, on the comparison's budget."""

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


class Entry(NamedTuple):
    label: str
    agent: str
    variants: list[Variant]
    has_gradients: bool
    """Whether they can be measured."""


@dataclass(frozen=True)
class Lineup:
    entries: list[Entry]
    seeds: range
    budget: Budget
    beam: int | None
    setup: TrainingSetup
    """Of the first entry: its data and its metric are everyone's."""
    record: dict[str, Any]
    """What a later command needs in order to line up the same runs."""

    @property
    def yardstick(self) -> Entry:
        """What the others are tested against."""
        has_references = self.setup.config.mdp.task.corpus.has_references
        control = CONTROLS[0] if has_references else CONTROLS[1]
        return next((each for each in self.entries if each.agent == control), self.entries[0])

    @property
    def digits(self) -> int:
        """How many decimals of a score are shown."""
        return self.setup.validate.digits

    @property
    def settings(self) -> dict[str, Any]:
        """What all runs share. It may not change while a folder is in use."""
        shared = {
            key: value
            for key, value in settings_in(self.setup.record).items()
            if not (key.startswith("agent.") or key in ("seed", "env.reward") or value is None)
        }
        return shared | {"budget": str(self.budget)} | low_precision(self.setup)


def low_precision(setup: TrainingSetup) -> dict[str, str]:
    """Runs of two precisions are never mixed. A folder that names none has float32."""
    return {} if (used := setup.config.machine.precision) == "float32" else {"precision": used}


def line_up(
    options: CompareOptions, stored: Stored | None = None, usual: Budget | None = None
) -> Lineup:
    """`stored` and the `usual` budget are those of the folder, if the comparison has begun."""
    specs: list[Spec] = [*(_default_agents(options) if options.agents is None else options.agents)]
    configs = configs_for(options, specs, stored)
    evaluations = options.evaluations or configs[0].agent.schedule.evaluations
    options = replace(options, agents=tuple(specs), evaluations=evaluations)
    named = [config.agent.agent for config in configs]
    usable = CONTROLS if configs[0].mdp.task.corpus.has_references else CONTROLS[1:]
    if controls := [name for name in usable if name not in named and not options.no_controls]:
        specs, is_default_start = [*controls, *specs], configs[0].is_default_start
        configs = configs_for(options, controls, stored, is_default_start) + configs
    require_one_start(configs)
    setup = TrainingSetup(configs[0])
    budget = given_budget(options, specs) or usual or _default_budget(options, configs[0])
    entries: list[Entry] = []
    for spec, config in zip(specs, configs, strict=True):
        if (label := label_of(spec)) in [entry.label for entry in entries]:
            raise UsageError(f"The agent {label} is named twice: keep one, or rename a function.")
        if config.agent.agent in AGENTS:  # It may not apply here, which is better known now.
            setup.agent(config.agent, setup.world_for(config))
        variants = variants_of(options, spec, config, budget)
        entries.append(
            Entry(label, config.agent.agent, variants, learner_of(config.agent).has_agent)
        )
    require_distinct_names(configs)
    seeds = range(configs[0].seed, configs[0].seed + (options.seeds or SEEDS))
    record = _record(replace(options, seeds=len(seeds)), setup, stored)
    return Lineup(entries, seeds, budget, options.beam, setup, record)


def require_distinct_names(configs: list[RunConfig]) -> None:
    """Folders are named by the parts' names, so two parts with one name could share their runs."""
    seen: dict[str, Any] = {}
    for part in (part for config in configs for part in parts_of(config.agent.settings)):
        if seen.setdefault(part.name, part.code) != part.code:
            raise UsageError(f"Two different parts are called {part.name}: rename one of them.")


def _record(options: CompareOptions, setup: TrainingSetup, stored: Stored | None) -> dict[str, Any]:
    kept = ["seeds", "evaluations", "beam", "learning_rates", "no_controls", "reward"]
    kept += ["precision", "cuda_graph"]
    config = {k: v for k, v in setup.record.items() if k not in ("agent", "machine", "versions")}
    config["env"] = config["env"] | {"reward": setup.config.env.keywords.reward}
    return {
        "options": {key: getattr(options, key) for key in kept}
        | {"agents": [*map(label_of, options.agents or ())]},
        "config": without_none(config),
        "batch_limit": setup.config.batch_limit,
        "is_default_start": setup.config.is_default_start,
        "recipes": shipped_recipes() | dict(stored.recipes if stored else {}),
    }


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


def _default_agents(options: CompareOptions) -> list[Spec]:
    """Counterfactual credit asks for many scores, so it needs a reward that is compiled."""
    config = configs_for(options, CREDIT_SCHEMES[:1])[0]
    is_cheap = config.env.wrapper is None and isinstance(config.mdp.scorer, CompiledScorer)
    return [*CREDIT_SCHEMES, _COUNTERFACTUAL if is_cheap else _GAE]


def _default_budget(options: CompareOptions, like: RunConfig) -> Budget:
    usual = configs_for(options, ["reinforce"], None, like.is_default_start)[0].agent
    episodes = usual.schedule.updates * usual.schedule.batch_size * usual.settings.samples
    return Budget("episodes", max(1, episodes // 4))


def variants_of(
    options: CompareOptions, spec: Spec, config: RunConfig, budget: Budget
) -> list[Variant]:
    keys, label = parse_agent(spec).keys, label_of(spec)
    if options.learning_rates == ():
        raise UsageError("Give at least one rate, as in --learning-rates 1e-4 3e-4.")
    if options.learning_rates and "learning_rate" in keys:
        raise UsageError(f"--learning-rates tunes every agent: leave the rate out of {label}.")
    if "evaluations" in keys and int(keys["evaluations"]) != options.evaluations:
        raise UsageError(f"All agents are validated alike: give --evaluations, and not {label}.")
    shared = {"episodes": None, "seconds": None, budget.unit: budget.amount}
    variants = []
    for rate in sorted({*(options.learning_rates or [config.agent.schedule.learning_rate])}):
        phase = config.agent.scheduled(
            **shared, evaluations=options.evaluations, learning_rate=rate
        )
        # Keys that are None are left out. A new key's default is None, so old names stay.
        table = without_none(phase.to_table()) | {"reward": config.mdp.reward}
        stem = re.sub(r"[^-0-9A-Za-z_]+", "-", phase.agent)[-40:]
        name = f"{stem}-{digest({key: repr(value) for key, value in table.items()})[:8]}"
        machine = options.device, options.cuda_graph is not False
        variants.append(Variant(replace(config, agent=phase), name, rate, *machine))
    return variants
