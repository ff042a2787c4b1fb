"""The public functions. Each imports what it needs when called, so `import seqgym` is light."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, cast

import gymnasium as gym

from seqgym.config.options import TrainOptions
from seqgym.core.process import let_threads_sleep
from seqgym.core.settings import build, choose
from seqgym.envs.cards import descriptions
from seqgym.studies.experiment_file import with_experiment
from seqgym.studies.options import CompareOptions, ScorecardOptions, VarianceOptions

if TYPE_CHECKING:
    from seqgym.runs.run import Run
    from seqgym.studies.comparison.report import Comparison
    from seqgym.studies.report.page import Report
    from seqgym.studies.variance.report import VarianceReport

_Env = str | os.PathLike | gym.Env | None


def train(env: _Env = None, **options: Any) -> "Run":
    """Train a decoder and return the finished run, with the agent's `final` weights.

    The options are the flags of `seqgym train`, with underscores for hyphens:
    `train("seqgym/Copy-v0", agent="reinforce:baseline=state", updates=200, out="runs/copy")`.
    `metric`, `model`, `agent` and `callbacks` also take your own functions and classes, and `agent`
    and `model` a dictionary: `agent={"name": "ppo", "credit": my_function}`.
    `env` may be a Gymnasium environment that wraps or subclasses one of seqgym's.
    Under torchrun, only the process of rank 0 gets the run; the others get None.
    """
    checked = build(TrainOptions, {"env": env, **options}, "train")
    let_threads_sleep()
    from seqgym.training.train import run_training

    return cast("Run", run_training(checked))


def compare(env: _Env = None, **options: Any) -> "Comparison":
    """Train several agents over seeds, and test each against continued maximum likelihood.

    The options are the flags of `seqgym compare`, with underscores for hyphens:
    `compare("seqgym/Copy-v0", agents=["reinforce", "mrt"], seeds=3, out="runs/copy")`, or
    `compare(experiment="mine.toml")`. `agents` may be a dictionary from labels to specs, and
    `tune` one from keys to their values. The result has `rows`, `pairs`, `runs` and a `folder`.
    """
    checked = with_experiment(CompareOptions, {"env": env, **options})
    from seqgym.studies.comparison.study import ComparisonStudy

    return ComparisonStudy.run(checked)


def variance(env: _Env = None, **options: Any) -> "VarianceReport":
    """Compare agents' gradient estimates on one model. The report has `rows` and a `folder`.

    The options are the flags of `seqgym variance`, with underscores for hyphens:
    `variance("seqgym/Tiny-v0", agents=["reinforce:baseline=none", "grpo"], episodes=32)`.
    """
    checked = build(VarianceOptions, {"env": env, **options}, "variance")
    let_threads_sleep()
    from seqgym.studies.variance.study import measure_variance

    return measure_variance(checked)


def scorecard(agents: Sequence[Any] | Mapping[str, Any] | None = None, **options: Any) -> "Report":
    """Score agents from 0 to 1 on the diagnostic tasks. It has `rows`, `pairs` and a `folder`.

    The options are the flags of `seqgym scorecard`, with underscores for hyphens:
    `scorecard(["reinforce", {"credit": my_function}], tasks=["Pivot"], lengths=[8, 64])`, or
    `scorecard(experiment="mine.toml")`.
    """
    checked = with_experiment(ScorecardOptions, {"agents": agents, **options})
    let_threads_sleep()
    from seqgym.studies.scorecard.study import ScorecardStudy

    return ScorecardStudy.run(checked)


def load(
    folder: str | os.PathLike,
    *,
    weights: str = "best",
    device: str = "auto",
    model: Any = None,
    env: gym.Env | None = None,
    game: Any = None,
) -> "Run":
    """Open a run, to decode, evaluate or export.

    `weights` are best, final, last or warm_start; a run that has not finished has only the last
    two. best is final, or the warm start if that was better on validation.
    A folder imports no code, so a run of your own model needs that as `model`. To evaluate a run
    that your own environment paid, give that as `env`, and to play your own game, give `game`.
    """
    let_threads_sleep()
    from seqgym.runs.run import Run

    return Run(folder, weights, device, model, env, game)


def available(kind: str) -> dict[str, str]:
    """The names of the `envs`, `agents` or `metrics`, each with a line about it."""
    return choose(
        "kind", kind, {"envs": descriptions.copy, "agents": _agents, "metrics": _metrics}
    )()


def _agents() -> dict[str, str]:
    from seqgym.agents.registry import NAMES, find_agent

    return {name: _summary(find_agent(name)[1]) for name in NAMES}


def _metrics() -> dict[str, str]:
    from seqgym.rewards.specs import BUILT_IN

    return {name: _summary(metric) for name, metric in BUILT_IN.items()}


def _summary(cls: type) -> str:
    return (cls.__doc__ or "").partition("\n")[0].rstrip(".")
