"""The agents' configurations within one study, with all that they share for fairness."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial

from seqgym.config.options import StartOptions, TrainOptions
from seqgym.config.recipes import Table, parse_agent, shipped_recipes, without_key
from seqgym.config.resolving import resolve
from seqgym.config.run_config import RunConfig
from seqgym.config.stored import Stored
from seqgym.core.devices import choose_device
from seqgym.core.errors import UsageError
from seqgym.studies.grid import OF_THE_STUDY
from seqgym.studies.options import CompareOptions, Spec


def study_recipes(stored: Mapping[str, Table]) -> dict[str, Table]:
    """Less the keys that were tuned for one credit scheme, which would pass for its merit."""
    fair = {name: without_key(each, "counterfactual") for name, each in shipped_recipes().items()}
    return fair | dict(stored)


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
        self._recipes = recipes or {}
        self._known: dict[tuple[str | int, str], RunConfig] = {}

    def __call__(self, spec: Spec, keys: Table | None = None) -> RunConfig:
        key = spec if isinstance(spec, str) else id(spec), repr(keys or {})
        if key not in self._known:
            agent = {"name": spec, **keys} if keys else spec
            self._known[key] = self._resolve(TrainOptions(**self._start, agent=agent))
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
        if any(config.env.is_imitated for config in configs):  # All read the same prompts.
            self._resolve = partial(self._resolve, is_imitated=True)
            self._known.clear()
            configs = [*map(self, specs)]
        _require_one_start(configs)
        return configs

    def leaders(self, spec: Spec, agents: Mapping[str, Spec]) -> list[str]:
        """If it is a control that `follows` some of the agents, their labels."""
        name = self._recipes.get(self(spec).agent.agent, {}).get("follows")
        labels = [label for label, other in agents.items() if self(other).agent.agent == name]
        return [] if parse_agent(spec).recipe else labels

    def inherited(self, spec: Spec, leaders: Sequence[Spec]) -> Table:
        """A control takes the keys on which its leaders agree, but for its own."""
        tables, given = [self(each).agent.to_table() for each in leaders], parse_agent(spec).keys
        return {
            key: tables[0][key]
            for key, value in (self(spec).agent.to_table().items() if tables else ())
            if key not in (*OF_THE_STUDY, *given)
            and value != tables[0][key]
            and all(table[key] == tables[0][key] for table in tables)
        }


def _require_one_start(configs: Sequence[RunConfig]) -> None:
    if len({(config.architecture, config.warm_start) for config in configs}) > 1:
        raise UsageError(
            "The agents are compared on one model, but their recipes differ in [model] or "
            "[warm_start]. Choose these for all with --model and --warm-start, or give a trained "
            "model with --init."
        )
