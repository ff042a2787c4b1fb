"""What a user may ask of a training run. No torch is imported here, so `--help` is quick."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from seqgym.core.settings import Count, Natural
from seqgym.data.reading.memory import held
from seqgym.data.user_data import ReadingOptions

DEFAULT_ENV = "seqgym/Pronounce-v0"
DATA_ENV = "seqgym/Text-v0"
TREEBANK_ENV = "seqgym/PosTagging-v0"
DEFAULT_AGENT = "reinforce"

Precision = Literal["float32", "bf16"]
Weights = Literal["final", "last", "warm_start"]


@dataclass(frozen=True)
class _Place:
    env: str | os.PathLike | None = None
    """An id or a card. By default Pronounce-v0; with --data, Text-v0; with --init, that run's."""
    data: str | os.PathLike | Iterable | None = None
    """Your own pairs: a file, or a folder of train, valid and test files."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", held(self.data))


@dataclass(frozen=True)
class StartOptions(ReadingOptions, _Place):
    """The environment, and the model that agents start from."""

    model: str | None = None
    """transformer, lstm, conv, crf or hf:NAME_OR_PATH, then any keys, as in lstm:width=256."""
    prompt: str | None = None
    """What a Hugging Face model reads, such as 'In German: {source}'. By default the card's."""
    reward: Literal["terminal", "delta"] | None = None
    """Pay the score once at the end, or its change at each step."""
    metric: str | Callable | None = None
    """The score, such as chrf, bleu:tokenize=zh or 0.5*bleu+0.5*meteor."""
    tokenizer: str | None = None
    """word, char or sentencepiece, with an optional :size=N; tag; or hf:NAME_OR_PATH."""
    max_length: Count | None = None
    """The most tokens in an output."""
    env_options: str | Mapping | None = None
    """The environment's other keywords, such as length=4,vocabulary=5."""
    warm_start_updates: Natural | None = None
    """Updates of the warm start; 0 starts the agent from random weights."""
    warm_start: str | Mapping | None = None
    """The warm start's other keys, such as learning_rate=0.001,batch_size=32."""
    labelled: Count | Literal["all"] | None = None
    """How many training examples may be imitated. Rewards come from all of them."""
    eval_examples: Count | None = None
    """Evaluate on the first N examples of each split."""
    init: str | os.PathLike | None = None
    """A run folder whose final weights take the place of the warm start."""
    seed: Natural | None = None
    """Decides the first weights, the order of the examples and every sample. By default 0."""
    device: str = "auto"
    """cpu, cuda, cuda:N, or auto for CUDA when it is there."""
    quiet: bool = False
    """Show no progress and no closing table."""


@dataclass(frozen=True)
class TrainOptions(StartOptions):
    """Train a decoder: a warm start by maximum likelihood, then the agent.

    What is not given comes from the environment's card and the agent's recipe.
    """

    agent: str | os.PathLike | type | None = None
    """NAME, NAME:key=value,key=value, a recipe file, or the dotted path of your own class.
    By default reinforce."""
    updates: Count | None = None
    """Updates of the agent."""
    precision: Precision | None = None
    """bf16 runs the model's layers in bfloat16 while it trains. By default float32."""
    cuda_graph: bool = False
    """Replay our transformer's sampling step as a CUDA graph. Not yet run on a GPU."""
    out: str | os.PathLike | None = None
    """The run folder, which must be new or empty. By default a new one under runs/."""
    resume: bool = False
    """Continue the run in --out from its last checkpoint, with the settings that it has."""
