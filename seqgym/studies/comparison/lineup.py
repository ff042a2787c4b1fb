"""Who is compared: the agents and their controls, over seeds and on one budget."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from seqgym.config.config_diff import settings_in
from seqgym.config.own_code import Code
from seqgym.config.recipes import Table
from seqgym.config.run_config import RunConfig
from seqgym.config.stored import Stored
from seqgym.core.errors import UsageError
from seqgym.metrics.compiled import CompiledScorer
from seqgym.studies.grid import grid_of
from seqgym.studies.labels import label_named, labelled
from seqgym.studies.options import CompareOptions, Spec
from seqgym.studies.plan import Budget, Entry, entries_for, given_budget
from seqgym.studies.resolver import Resolver, study_recipes
from seqgym.studies.tuning import tuning_seeds
from seqgym.training.setup import TrainingSetup

CONTROLS = ("mle", "constant-reward")
CREDIT_SCHEMES = (
    "reinforce",
    "reinforce:credit=to-go,reward=delta",
    "reinforce:credit=immediate,reward=delta",
)
_COUNTERFACTUAL = "reinforce:credit=counterfactual"
_GAE = "reinforce:credit=gae,baseline=state,reward=delta"
_BY_TURNS = (
    "reinforce",
    "reinforce:credit=turn,baseline=same-state",
    "reinforce:credit=turn-gae",
    "reinforce:credit=pooled",
)
SEEDS = 5


@dataclass(frozen=True)
class Lineup:
    entries: list[Entry]
    seeds: range
    budget: Budget
    setup: TrainingSetup
    """Of the first entry: its data and its metric are everyone's."""
    options: CompareOptions
    """With the agents, the seeds and the evaluations filled in."""
    tuning_seeds: range

    @property
    def yardstick(self) -> Entry:
        """What the others are tested against."""
        if self.options.against:
            return next(each for each in self.entries if each.label == self.options.against)
        control = _controls(self.setup.config)[0]
        return next((each for each in self.entries if each.agent == control), self.entries[0])

    @property
    def settings(self) -> dict[str, Any]:
        """What all runs share. It may not change while a folder is in use."""
        shared = {
            key: value
            for key, value in settings_in(self.setup.record).items()
            if not (key.startswith("agent.") or key in ("seed", "env.reward") or value is None)
        }
        return shared | {
            "budget": str(self.budget),
            "precision": self.setup.config.machine.precision,
        }


def line_up(
    options: CompareOptions,
    stored: Stored | None = None,
    budget: Budget | None = None,
    recipes: Mapping[str, Table] | None = None,
    first_code: Code | None = None,
) -> Lineup:
    """All but the options are those of the folder, if the comparison has begun."""
    resolver = Resolver(options, stored, study_recipes(recipes or {}))
    agents = labelled(_default_agents(resolver) if options.agents is None else options.agents)
    configs, grid = resolver.with_one_start([*agents.values()]), grid_of(options)
    first, named = configs[0], [config.agent.agent for config in configs]
    evaluations = options.evaluations or first.agent.schedule.evaluations
    seeds = range(first.seed, first.seed + (options.seeds or SEEDS))
    options = replace(options, agents=agents, evaluations=evaluations, seeds=len(seeds))
    if not options.no_controls:
        controls = {name: name for name in _controls(first) if name not in named}
        if taken := sorted(controls.keys() & agents.keys()):
            raise UsageError(f"{taken[0]} is the name of a control: choose another label.")
        agents = {**controls, **agents}
        configs = resolver.with_one_start([*agents.values()])
    against = options.against and label_named(options.against, agents)
    options = replace(options, tune=grid, learning_rates=None, against=against)
    budget = given_budget(options, agents.values()) or budget or _default_budget(resolver)
    setup, runs = TrainingSetup(configs[0]), stored.folder / "runs" if stored else None
    code = {} if first_code is None else first_code
    entries = entries_for(options, agents, resolver, setup, budget, runs, code)
    trials = tuning_seeds(options, seeds) if grid else range(0)
    return Lineup(entries, seeds, budget, setup, options, trials)


def _controls(config: RunConfig) -> tuple[str, ...]:
    game, task = config.mdp.game, config.mdp.task
    return CONTROLS if (game.transcripts if game else task.corpus.has_references) else CONTROLS[1:]


def _default_agents(resolver: Resolver) -> list[Spec]:
    """Counterfactual credit asks for many scores, so it needs a reward that is compiled."""
    config = resolver(CREDIT_SCHEMES[0])
    if config.mdp.game:
        return [*_BY_TURNS]
    is_cheap = config.env.wrapper is None and isinstance(config.mdp.scorer, CompiledScorer)
    return [*CREDIT_SCHEMES, _COUNTERFACTUAL if is_cheap else _GAE]


def _default_budget(resolver: Resolver) -> Budget:
    usual = resolver("reinforce").agent
    episodes = usual.schedule.updates * usual.schedule.batch_size * usual.settings.samples
    return Budget("episodes", max(1, episodes // 4))
