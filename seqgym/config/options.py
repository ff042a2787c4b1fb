"""What a user may ask of a training run. No torch is imported here, so `--help` is quick."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import gymnasium as gym

from seqgym.core.errors import UsageError
from seqgym.core.settings import (
    Count,
    Length,
    Natural,
    Seed,
    parse_keys,
)
from seqgym.data.reading.memory import held
from seqgym.data.user_data import ReadingOptions

DEFAULT_ENV = "seqgym/Pronounce-v0"
DATA_ENV = "seqgym/Text-v1"
TREEBANK_ENV = "seqgym/PosTagging-v0"
DEFAULT_AGENT = "reinforce"

_NOT_SETTINGS = (
    *("out", "resume", "data", "init", "quiet", "callbacks", "log_to"),
    *("device", "precision", "cuda_graph"),
)

Precision = Literal["float32", "bf16"]
Weights = Literal["best", "final", "last", "warm_start"]


@dataclass(frozen=True)
class _Place:
    env: str | os.PathLike | type | gym.Env | gym.vector.VectorEnv | None = None
    """An id, a card, a diagnostic's dotted path, or MODULE:ID for one of gym.register.
    By default Pronounce-v0; with --data, Text-v1; with --init, that run's."""
    data: str | os.PathLike | Iterable | None = None
    """Your own pairs or prompts: a file, or a folder of train, valid and test files."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", held(self.data))


@dataclass(frozen=True)
class StartOptions(ReadingOptions, _Place):
    """The environment, and the model that agents start from."""

    model: str | Mapping | Callable | None = None
    """transformer, lstm, conv, crf, markov, table, hf:NAME or mine.Model, then any keys, as in
    lstm:width=64."""
    prompt: str | None = None
    """What a Hugging Face model reads, such as 'In German: {source}'. By default the card's,
    within any chat template that the model has."""
    reward: Literal["terminal", "delta"] | None = None
    """Reward the score once at the end, or its change at each step."""
    metric: str | Callable | Sequence | None = None
    """The reward: chrf, bleu:tokenize=zh, 0.5*bleu+0.5*meteor, a function's dotted path, ..."""
    eval_metric: str | Callable | Sequence | None = None
    """What is reported and selects checkpoints, if not --metric."""
    tokenizer: str | None = None
    """word, char or sentencepiece, with an optional :size=N; tag; or hf:NAME_OR_PATH."""
    max_length: Length | None = None
    """The most tokens in an output."""
    env_options: str | Mapping | None = None
    """The environment's other keywords, such as length=4,vocabulary=5."""
    warm_start_updates: Natural | None = None
    """Updates of the warm start; 0 starts the agent from random weights."""
    warm_start: str | Mapping | None = None
    """The warm start's other keys, such as learning_rate=0.001,batch_size=32."""
    labelled: Count | Literal["all"] | None = None
    """How many training examples may be imitated, the same ones for every seed. Rewards come from
    all of them."""
    eval_examples: Count | None = None
    """Evaluate on a fixed sample of N examples of each split."""
    init: str | os.PathLike | None = None
    """A run folder whose weights take the place of the warm start."""
    weights: Weights | None = None
    """Which weights of --init. By default final, or last if that run has not finished."""
    seed: Seed | None = None
    """Decides the first weights, the order of the examples and every sample. By default 0."""
    device: str = "auto"
    """cpu, cuda, cuda:N, or auto for CUDA when it is there."""
    quiet: bool = False
    """Show no progress and no closing table."""


@dataclass(frozen=True, kw_only=True)
class SpeedOptions:
    precision: Precision | None = None
    """bf16 runs the model's layers in bfloat16 while it trains. By default float32."""
    cuda_graph: bool | None = None
    """On a GPU, replay decoding and updates as CUDA graphs. That is the default."""


@dataclass(frozen=True)
class TrainOptions(SpeedOptions, StartOptions):
    """Train a decoder: a warm start by maximum likelihood, then the agent.

    What is not given comes from the environment's card and the agent's recipe.
    """

    agent: str | os.PathLike | type | Mapping | None = None
    """NAME, NAME:key=value,key=value, a recipe file, or the dotted path of your own class.
    By default reinforce."""
    updates: Count | None = None
    """Updates of the agent."""
    patience: Count | None = None
    """End the agent's phase after this many evaluations in a row that do not beat its best."""
    callbacks: tuple[str | Callable, ...] | None = None
    """Dotted paths of functions, each called with every line of the log. True ends that phase."""
    log_to: str | tuple[str, ...] | None = None
    """wandb, mlflow or wandb,mlflow: also log there."""
    out: str | os.PathLike | None = None
    """The run folder, which must be new or empty. By default a new one under runs/."""
    resume: bool = False
    """Continue the run in --out from its last checkpoint. What is left out comes from there."""

    @property
    def has_settings(self) -> bool:
        """False if they say only where things are and how to run, or hand over the user's code."""
        given = {key.name: getattr(self, key.name) for key in fields(self)}
        return any(
            value is not None and key not in _NOT_SETTINGS and not _is_only_code(key, value)
            for key, value in given.items()
        )


def _is_only_code(key: str, value: object) -> bool:
    is_path = isinstance(value, str) and re.fullmatch(r"(\w+\.)+(?!toml$)\w+", value) is not None
    return key in ("agent", "model", "metric", "eval_metric") and (is_path or callable(value))


def as_keys(keys: str | Mapping[str, Any] | None) -> dict[str, Any]:
    """From an option that is `key=value,key=value`, or in Python a dictionary."""
    return parse_keys(keys) if isinstance(keys, str) else dict(keys or {})


def merge_flag(keys: dict[str, Any], key: str, value: Any, flag: str | None = None) -> None:
    """Add an option that can also be written as a key. The two may not disagree."""
    if value is None:
        return
    if str(keys.get(key, value)) != str(value):
        flag = flag or f"--{key.replace('_', '-')}"
        raise UsageError(f"{key}={keys[key]} and {flag} {value} disagree: give one of them.")
    keys[key] = value
