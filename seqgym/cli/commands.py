"""The commands: thin shells over `seqgym.api`, whose field docs become `--help`."""

import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Annotated, Literal

import tyro

from seqgym import api
from seqgym.config.options import TrainOptions, Weights
from seqgym.core.printing import one_line, visible
from seqgym.core.settings import build
from seqgym.data.examples import SplitName
from seqgym.data.reading.lines import decode, read_text
from seqgym.data.user_data import ReadingOptions, UserData
from seqgym.experiments.options import CompareOptions, VarianceOptions

_RunFolder = Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="RUN")]


@dataclass(frozen=True)
class List:
    """List the environments, agents or metrics."""

    kind: tyro.conf.Positional[Literal["envs", "agents", "metrics"]]
    """What to list."""

    def __call__(self) -> None:
        entries = api.available(self.kind)
        for name, description in entries.items():
            print(visible(f"{name:{max(map(len, entries))}}  {description}"))


@dataclass(frozen=True)
class _WithPath:
    path: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="PATH")]
    """A file, or a folder of train, valid and test files."""


@dataclass(frozen=True)
class Data(ReadingOptions, _WithPath):
    """Show what is read from your files: counts, lengths, drops, overlap and samples."""

    split: SplitName = "all"
    """Whose examples to print."""
    jsonl: bool = False
    """Print only the examples, one {"source": ..., "references": [...]} to a line."""

    def __call__(self) -> None:
        from seqgym.cli.summary import as_jsonl, summary  # Loads the metrics.

        corpus = build(UserData, {"data": self.path, **self.reading_keys()}, "data").read()
        if self.jsonl:
            _write_utf8(as_jsonl(corpus.splits[self.split]))
        else:
            print(*map(visible, summary(corpus, self.split)), sep="\n")


@dataclass(frozen=True)
class Train(TrainOptions):
    __doc__ = TrainOptions.__doc__

    def __call__(self) -> None:
        api.train(**asdict(self))


@dataclass(frozen=True)
class Compare(CompareOptions):
    __doc__ = CompareOptions.__doc__

    experiment: Annotated[str | None, tyro.conf.Positional, tyro.conf.arg(metavar="FILE")] = None
    """An experiment: these options in TOML. Flags overrule it."""
    device: str | None = None  # type: ignore[assignment]
    """cpu, cuda, cuda:N, or auto (the default) for CUDA when it is there."""

    def __call__(self) -> None:
        # Only the flags that were typed may overrule the file. The others are None or False.
        typed = [each.name for each in fields(self) if getattr(self, each.name) is not each.default]
        api.compare(**{name: getattr(self, name) for name in typed})


@dataclass(frozen=True)
class Variance(VarianceOptions):
    __doc__ = VarianceOptions.__doc__

    def __call__(self) -> None:
        api.variance(**asdict(self))


@dataclass(frozen=True)
class _WithRun:
    run: _RunFolder
    """A run folder."""
    beam: int | None = None
    """The width of the beam; 1 is greedy decoding. By default as the run was validated."""
    weights: Weights = "final"
    """Which of the run's checkpoints to use. One that has not finished has no final."""
    device: str = "auto"
    """cpu, cuda, cuda:N, or auto for CUDA when it is there."""
    model: str | None = None
    """The dotted path of the run's model, if that is your own."""


@dataclass(frozen=True)
class Evaluate(_WithRun):
    """Score a run on a split of its data."""

    split: SplitName = "test"
    """The split to decode."""
    eval_examples: int | Literal["all"] | None = None
    """Evaluate on the first N examples. By default as many as the run did."""
    metric: str | None = None
    """What to report beside BLEU. By default the run's metric."""
    data: str | None = None
    """Where the run's data is, if it has moved."""

    def __call__(self) -> None:
        run = api.load(self.run, weights=self.weights, device=self.device, model=self.model)
        scores = run.evaluate(self.split, self.beam, self.eval_examples, self.metric, self.data)
        search = run.search(self.beam)
        print(f"{self.split} split, {scores['examples']} examples, {search}")
        for name, value in scores.items():
            if signature := scores.get(f"{name}_signature"):
                print(f"{name} {value:.2f}  {signature}")
        print(f"mean reward {scores['reward']:.4f}")


@dataclass(frozen=True)
class Decode(_WithRun):
    """Write one output line for each input line."""

    file: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="FILE")] = "-"
    """Text with one source to a line; - is standard input. The output is UTF-8."""
    encoding: str | None = None
    """Of the input, such as cp1251. By default UTF-8, UTF-16 or Windows-1252."""

    def __call__(self) -> None:
        run = api.load(self.run, weights=self.weights, device=self.device, model=self.model)
        if self.file == "-":
            sources = decode(sys.stdin.buffer, "the standard input", self.encoding).lines
        else:
            sources = read_text(Path(self.file), self.encoding).lines
        outputs = map(one_line, run.decode(sources, self.beam))
        _write_utf8(map(visible, outputs) if sys.stdout.isatty() else outputs)


@dataclass(frozen=True)
class Export:
    """Write a run's Hugging Face model to a folder that from_pretrained loads."""

    run: _RunFolder
    """A run folder."""
    folder: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="DIR")]
    """A new or empty folder."""
    weights: Weights = "final"
    """Which of the run's checkpoints to use."""

    def __call__(self) -> None:
        run = api.load(self.run, weights=self.weights, device="cpu")
        print(visible(f"Wrote {run.export(self.folder)}"))
        print(visible(f"Its prompt is {getattr(run.tokenizers[0], 'prompt', None)!r}"))


def _write_utf8(lines: Iterable[str]) -> None:
    sys.stdout.buffer.writelines(f"{line}\n".encode() for line in lines)
    sys.stdout.flush()
