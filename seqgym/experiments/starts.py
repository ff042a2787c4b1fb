"""What every study needs: a plan for each agent, and the one model that they all start from."""

import os
from collections.abc import Sequence
from dataclasses import fields

from seqgym.errors import UsageError
from seqgym.experiments.options import Spec
from seqgym.training.display import Display
from seqgym.training.options import StartOptions, TrainOptions
from seqgym.training.plan import Plan, make_plan
from seqgym.training.workbench import Workbench


def options_for(options: StartOptions, spec: Spec) -> TrainOptions:
    start = {field.name: getattr(options, field.name) for field in fields(StartOptions)}
    return TrainOptions(**start, agent=spec)


def plans_for(options: StartOptions, specs: Sequence[Spec], weights: str = "final") -> list[Plan]:
    if not specs:
        raise UsageError("Name at least one agent, as in --agents reinforce grpo.")
    return [make_plan(options_for(options, spec), weights) for spec in specs]


def require_one_start(plans: Sequence[Plan]) -> None:
    if len({(plan.architecture, plan.warm_start) for plan in plans}) > 1:
        raise UsageError(
            "The agents are compared on one model, but their recipes differ in [model] or "
            "[warm_start]. Choose these for all with --model and --warm-start, or give a trained "
            "model with --init."
        )


def label_of(spec: Spec, plan: Plan) -> str:
    return plan.agent.agent if isinstance(spec, type) else os.fspath(spec)


def load_warm_start(bench: Workbench, display: Display) -> None:
    """Bring the model to its warm start, outside any run."""
    if not (phase := bench.plan.warm_start):
        return
    if not (warm := bench.cached_warm_start()):
        trainer = bench.trainer(phase)
        with display.progress(phase, trainer) as advance:
            trainer.run(advance)
        warm = bench.keep_warm_start(trainer)
    bench.model.load_state_dict(warm.weights)
