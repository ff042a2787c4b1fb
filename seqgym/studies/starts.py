"""What every study needs: each agent's configuration, and the model that they all start from."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields
from functools import partial

from seqgym.agents.registry import AGENTS
from seqgym.config.options import DEFAULT_AGENT, StartOptions, TrainOptions
from seqgym.config.recipes import Table
from seqgym.config.resolving import resolve
from seqgym.config.run_config import RunConfig
from seqgym.config.stored import Stored
from seqgym.core.devices import choose_device
from seqgym.core.errors import UsageError
from seqgym.core.plugins import name_of
from seqgym.studies.options import CompareOptions, Spec
from seqgym.training.callbacks.base import Callbacks
from seqgym.training.callbacks.progress import ProgressBar
from seqgym.training.display import Display
from seqgym.training.setup import TrainingSetup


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
        self._known: dict[str, RunConfig] = {}

    def __call__(self, spec: Spec) -> RunConfig:
        if not isinstance(spec, str):
            return self._resolve(TrainOptions(**self._start, agent=spec))
        if spec not in self._known:
            self._known[spec] = self._resolve(TrainOptions(**self._start, agent=spec))
        return self._known[spec]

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


def load_warm_start(setup: TrainingSetup, display: Display) -> None:
    """Bring the model to its warm start, outside any run."""
    if not (phase := setup.config.warm_start):
        return
    if not (warm := setup.cached_warm_start()):
        trainer, callbacks = setup.trainer(phase), Callbacks([ProgressBar(display)])
        with callbacks.phase(trainer):
            trainer.run(callbacks)
        warm = setup.keep_warm_start(trainer)
    setup.model.load_state_dict(warm.weights)
