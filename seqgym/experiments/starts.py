"""What every study needs: a plan for each agent, and the one model that they all start from."""

import os
from collections.abc import Sequence
from dataclasses import fields

from seqgym.config.options import StartOptions, TrainOptions
from seqgym.config.resolving import RunConfig, resolve
from seqgym.core.errors import UsageError
from seqgym.experiments.options import Spec
from seqgym.training.display import Display
from seqgym.training.setup import TrainingSetup


def options_for(options: StartOptions, spec: Spec) -> TrainOptions:
    start = {field.name: getattr(options, field.name) for field in fields(StartOptions)}
    return TrainOptions(**start, agent=spec)


def configs_for(
    options: StartOptions, specs: Sequence[Spec], weights: str = "final"
) -> list[RunConfig]:
    if not specs:
        raise UsageError("Name at least one agent, as in --agents reinforce grpo.")
    return [resolve(options_for(options, spec), weights) for spec in specs]


def require_one_start(configs: Sequence[RunConfig]) -> None:
    if len({(config.architecture, config.warm_start) for config in configs}) > 1:
        raise UsageError(
            "The agents are compared on one model, but their recipes differ in [model] or "
            "[warm_start]. Choose these for all with --model and --warm-start, or give a trained "
            "model with --init."
        )


def label_of(spec: Spec, config: RunConfig) -> str:
    return config.agent.agent if isinstance(spec, type) else os.fspath(spec)


def load_warm_start(setup: TrainingSetup, display: Display) -> None:
    """Bring the model to its warm start, outside any run."""
    if not (phase := setup.config.warm_start):
        return
    if not (warm := setup.cached_warm_start()):
        trainer = setup.trainer(phase)
        with display.progress(phase, trainer) as advance:
            trainer.run(advance)
        warm = setup.keep_warm_start(trainer)
    setup.model.load_state_dict(warm.weights)
