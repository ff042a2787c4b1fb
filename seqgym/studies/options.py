"""What a user may ask of a study. No torch is imported here, so `--help` is quick."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, TypeVar

from seqgym.config.options import SpeedOptions, StartOptions
from seqgym.core.settings import (
    Bounds,
    Count,
    Few,
    Many,
    Natural,
    Positive,
    Seed,
    Several,
)

Spec = str | os.PathLike | type | Mapping


def split_label(given: Spec) -> tuple[str | None, Spec]:
    """From `LABEL=SPEC`. An `=` after a colon belongs to a key, and a file's name may have one."""
    head = given.partition(":")[0] if isinstance(given, str) else ""
    if "=" not in head or os.path.isfile(head):  # noqa: PTH113
        return None, given
    label = head.rpartition("=")[0]
    return label.strip(), str(given)[len(label) + 1 :].strip()


@dataclass(frozen=True)
class VarianceOptions(StartOptions):
    """Compare the agents' gradient estimates on one model: their variance and their bias.

    The model is that of --init, or else the environment's warm start. Bias is known on Tiny and on
    the diagnostics.
    """

    agents: tuple[Spec, ...] = (
        "reinforce:baseline=none",
        "reinforce:baseline=batch-mean",
        "reinforce:baseline=leave-one-out",
        "reinforce:baseline=greedy",
        "reinforce:baseline=state",
        "reinforce:baseline=leave-one-out,credit=to-go,reward=delta",
        "reinforce:baseline=leave-one-out,credit=immediate,reward=delta",
    )
    """Agent specs, as for --agent of `seqgym train`. The first is the yardstick."""
    episodes: Many = 64
    """In each estimate. An agent's `samples` must divide it."""
    estimates: Annotated[int, Bounds(3, 1_000_000)] = 200
    """How many estimates each agent makes."""
    critic_updates: Natural = 200
    """Updates that first fit a critic or a running mean, while the model stays as it is. If more of
    them raise a critic's explained variance, its row understates that method."""
    out: str | os.PathLike | None = None
    """A new or empty folder for the figures and the plot. By default a new one under runs/."""
    rollouts: Annotated[int, Bounds(2, 1_000_000)] | None = None
    """From each prefix, for the true advantages where they are not exact. By default 256 on Tiny,
    and none elsewhere."""


@dataclass(frozen=True, kw_only=True)
class StudyOptions(SpeedOptions):
    tune: tuple[str, ...] | Mapping | None = None
    """Grids with spaces between them, such as learning_rate=3e-4,1e-3 gamma=0.9,1. Each agent
    tries those of its own keys, on validation and on seeds that are not reported."""
    learning_rates: tuple[Positive, ...] | None = None
    """Rates with spaces between them: short for --tune learning_rate=..."""
    tuning_seeds: Few | None = None
    """How many seeds each trial has. By default 2."""
    against: str | None = None
    """The label of the agent that the others are tested against. By default a comparison's
    control, and the first agent of a scorecard."""


@dataclass(frozen=True)
class CompareOptions(StudyOptions, StartOptions):
    """Train several agents over seeds, from the same warm starts and on the same budget.

    By default it compares the main credit schemes on Pronounce.
    """

    experiment: str | os.PathLike | None = None
    """A TOML file of these options. Flags overrule it."""
    agents: tuple[Spec, ...] | Mapping | None = None
    """SPEC or LABEL=SPEC, with spaces between them. A spec is as for --agent of `seqgym train`."""
    seeds: Few | None = None
    """How many seeds, counted from --seed. By default 5."""
    episodes: Count | None = None
    """Each run's budget in episodes. By default a quarter of what reinforce's recipe samples."""
    updates: Count | None = None
    """Each run's budget in updates, in place of episodes."""
    seconds: Positive | None = None
    """Each run's budget in seconds of training, in place of episodes."""
    evaluations: Count | None = None
    """How often each run is validated. By default as often as the first agent's recipe says."""
    no_controls: bool = False
    """Leave out continued mle and constant-reward."""
    variance: bool | None = None
    """Measure each agent's gradient variance. That is the default, but for a pretrained model."""
    beam: Several | None = None
    """Also score the test split with a beam of this width."""
    jobs: Few | None = None
    """Runs at a time, each with the memory of a whole run. By default one for each core, or for
    each GPU. 1 trains in the command's own process, as a debugger needs."""
    out: str | os.PathLike | None = None
    """A new folder, or that of a comparison to go on with. By default a new one under runs/."""


@dataclass(frozen=True)
class ScorecardOptions(StudyOptions):
    """Score agents from 0 to 1 on the diagnostic tasks, over a ladder of lengths.

    All get the same budget. By default each tries 0.3, 1 and 3 times its recipe's learning rate.
    """

    experiment: str | os.PathLike | None = None
    """A TOML file of these options. Flags overrule it."""
    agents: tuple[Spec, ...] | Mapping | None = None
    """SPEC or LABEL=SPEC, as for `seqgym compare`. By default the main credit schemes."""
    tasks: tuple[str | os.PathLike | type, ...] | None = None
    """Tasks with any keys, as in Pivot Delay:delay=12 Calculator mine.Task, or cards. By default
    the six diagnostics, and without --lengths, --model or --env-options also Lake and Guess."""
    lengths: tuple[Count, ...] | None = None
    """Of the episodes, in a game's turns. By default each task has its own."""
    seeds: Few | None = None
    """How many seeds, counted from --seed. By default 5."""
    seed: Seed | None = None
    """The first seed. By default 0."""
    episodes: Count | None = None
    """Each run's budget in episodes. By default each task has its own."""
    updates: Count | None = None
    """Each run's budget in updates, so that a scheme's extra rollouts are free."""
    env_options: str | Mapping | None = None
    """Keywords for every task, such as noise=0.5."""
    model: str | Mapping | Callable | None = None
    """By default a table whose true advantages are exact, and for Guess an LSTM."""
    device: str = "cpu"
    """cpu, cuda or cuda:N. The default model is too small to gain from a GPU."""
    jobs: Few | None = None
    """Runs at a time. By default one for each core, or for each GPU."""
    out: str | os.PathLike | None = None
    """A new folder, or that of a scorecard to go on with. By default a new one under runs/."""
    quiet: bool = False
    """Show no progress and no closing table."""


Options = TypeVar("Options", CompareOptions, ScorecardOptions)
