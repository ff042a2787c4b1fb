"""What every study needs: each agent's configuration, and the model that they all start from."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields

from seqgym.agents.registry import AGENTS
from seqgym.config.options import DEFAULT_AGENT, StartOptions, TrainOptions
from seqgym.config.recipes import Table
from seqgym.config.resolving import resolve
from seqgym.config.run_config import RunConfig
from seqgym.config.stored import Stored
from seqgym.core.devices import choose_device
from seqgym.core.distributed import ALONE
from seqgym.core.errors import UsageError
from seqgym.core.plugins import name_of
from seqgym.experiments.options import CompareOptions, Spec
from seqgym.training.callbacks.base import Callbacks
from seqgym.training.callbacks.progress import ProgressBar
from seqgym.training.display import Display
from seqgym.training.setup import TrainingSetup


def configs_for(
    options: StartOptions,
    specs: Sequence[Spec],
    stored: Stored | None = None,
    may_start_by_default: bool = True,
    recipes: Mapping[str, Table] | None = None,
) -> list[RunConfig]:
    if not specs:
        raise UsageError("Name at least one agent, as in --agents reinforce grpo.")
    start = {field.name: getattr(options, field.name) for field in fields(StartOptions)}
    if isinstance(options, CompareOptions):  # It only plans, and leaves any GPU to its workers.
        choose_device(options.device)
        start |= {"device": "cpu", "precision": options.precision}
    each = [TrainOptions(**start, agent=spec) for spec in specs]
    configs = [resolve(own, stored, ALONE, may_start_by_default, recipes) for own in each]
    if len({config.is_default_start for config in configs}) > 1:  # A recipe chose for all.
        return configs_for(options, specs, stored, False, recipes)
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
