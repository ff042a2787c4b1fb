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
    """Updates that first fit a critic or a running mean, while the model stays as it is."""
    out: str | os.PathLike | None = None
    """A new or empty folder for the figures and the plot. By default a new one under runs/."""
    rollouts: Annotated[int, Bounds(2, 1_000_000)] | None = None
    """From each prefix, for the true advantages where they are not exact. By default 256 on Tiny,
    and none elsewhere."""


@dataclass(frozen=True)
class CompareOptions(SpeedOptions, StartOptions):
    """Train several agents over seeds, from the same warm starts and on the same budget.

    By default it compares the main credit schemes on Pronounce.
    """

    experiment: str | os.PathLike | None = None
    """A TOML file of these options. Flags overrule it."""
    agents: tuple[Spec, ...] | None = None
    """Agent specs with spaces between them, each as for --agent of `seqgym train`."""
    seeds: Few | None = None
    """How many seeds, counted from --seed. By default 5."""
    episodes: Count | None = None
    """Each run's budget in episodes. By default a quarter of what reinforce's recipe samples."""
    updates: Count | None = None
    """Or in updates."""
    seconds: Positive | None = None
    """Or in seconds of training."""
    evaluations: Count | None = None
    """How often each run is validated. By default as often as the first agent's recipe says."""
    learning_rates: tuple[Positive, ...] | None = None
    """Rates with spaces between them. Each agent is reported at its best on validation."""
    no_controls: bool = False
    """Leave out continued mle and constant-reward."""
    beam: Several | None = None
    """Also score the test split with a beam of this width."""
    jobs: Few | None = None
    """Runs at a time. By default one for each core, or for each GPU."""
    out: str | os.PathLike | None = None
    """A new folder, or that of a comparison to go on with. By default a new one under runs/."""


@dataclass(frozen=True)
class ScorecardOptions(SpeedOptions):
    """Score agents from 0 to 1 on the diagnostic tasks, over a ladder of lengths.

    All get the same budget, and the same tuning of the learning rate on seeds of its own.
    """

    experiment: str | os.PathLike | None = None
    """A TOML file of these options. Flags overrule it."""
    agents: tuple[Spec, ...] | None = None
    """Agent specs, each as for --agent of `seqgym train`. By default the main credit schemes."""
    tasks: tuple[str | os.PathLike | type, ...] | None = None
    """Tasks with any keys, as in Pivot Delay:delay=12 Lake mine.Task. By default all seven."""
    lengths: tuple[Count, ...] | None = None
    """Of the episodes, in a game's turns. By default 8 32 128; Lake has 32 64, and Guess 4."""
    seeds: Few | None = None
    """How many seeds, counted from --seed. By default 5."""
    seed: Seed | None = None
    """By default 0."""
    episodes: Count | None = None
    """Each run's budget in episodes. By default 640, and on Guess 12,800."""
    updates: Count | None = None
    """Or in updates, so that a scheme's extra rollouts are free."""
    learning_rates: tuple[Positive, ...] | None = None
    """Rates to choose among. By default 0.3, 1 and 3 times that of each agent's recipe."""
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
