"""The commands: thin shells over `seqgym.api`, whose field docs become `--help`."""

import json
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import tyro

from seqgym import api
from seqgym.config.options import DATA_ENV, TrainOptions, Weights, as_keys, merge_flag
from seqgym.core.errors import UsageError
from seqgym.core.printing import one_line, visible, with_json_escapes
from seqgym.core.settings import (
    Few,
    Width,
    build,
    checked,
)
from seqgym.data.examples import SplitName
from seqgym.data.reading.lines import decode, read_text
from seqgym.data.user_data import ReadingOptions, UserData
from seqgym.envs import cards
from seqgym.studies.options import CompareOptions, ScorecardOptions, VarianceOptions

if TYPE_CHECKING:
    from seqgym.runs.run import Run

_RunFolder = Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="RUN")]
_Experiment = Annotated[str | None, tyro.conf.Positional, tyro.conf.arg(metavar="FILE")]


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
    no_group: bool = False
    """Keep an example for each row, as the keyword group=false does."""

    def __call__(self) -> None:
        from seqgym.cli.summary import as_jsonl, summary

        keys = self.reading_keys() | ({"group": False} if self.no_group else {})
        source = build(UserData, {"data": self.path, **keys}, "data")
        corpus = source.read()
        if self.jsonl:
            _write_utf8(as_jsonl(corpus.splits[self.split]))
            return
        print(*map(visible, summary(corpus, self.split)), sep="\n", flush=True)


@dataclass(frozen=True)
class _WithCudaGraph:
    """In Python, this flag is `cuda_graph=False`."""

    no_cuda_graph: bool = False
    """Launch every kernel from Python. It is slower, and computes the same."""


def _with_negations(options: dict[str, Any]) -> dict[str, Any]:
    for key in ("cuda_graph", "variance"):
        if options.pop(f"no_{key}", False):
            if options.get(key):
                flag = key.replace("_", "-")
                raise UsageError(f"Give one of --{flag} and --no-{flag}, not both.")
            options[key] = False
    return options


@dataclass(frozen=True)
class Train(_WithCudaGraph, TrainOptions):
    __doc__ = TrainOptions.__doc__

    def __call__(self) -> None:
        api.train(**_with_negations(asdict(self)))


@dataclass(frozen=True)
class _StudyFlags(_WithCudaGraph):
    experiment: _Experiment = None
    """An experiment: these options in TOML. Flags overrule it."""
    agents: tuple[str, ...] | None = None
    """SPEC or LABEL=SPEC, with spaces between them. A spec is as for --agent of `seqgym train`."""
    tune: tyro.conf.UseAppendAction[tuple[tuple[str, ...], ...]] = ()
    """Grids with spaces between them, such as learning_rate=3e-4,1e-3 gamma=0.9,1. Each agent
    tries those of its own keys, on validation and on seeds that are not reported."""


@dataclass(frozen=True)
class Compare(_StudyFlags, CompareOptions):
    __doc__ = CompareOptions.__doc__

    no_variance: bool = False
    """Do not measure the agents' gradient variance."""
    device: str | None = None  # type: ignore[assignment]
    """cpu, cuda, cuda:N, or auto (the default) for CUDA when it is there."""

    def __call__(self) -> None:
        _exit_if_failed(api.compare(**_with_negations(_typed_flags(self))).failed)


@dataclass(frozen=True)
class Variance(VarianceOptions):
    __doc__ = VarianceOptions.__doc__

    def __call__(self) -> None:
        api.variance(**asdict(self))


@dataclass(frozen=True)
class Scorecard(_StudyFlags, ScorecardOptions):
    __doc__ = ScorecardOptions.__doc__

    device: str | None = None  # type: ignore[assignment]
    """cpu (the default), cuda or cuda:N. The default model is too small to gain from a GPU."""

    def __call__(self) -> None:
        _exit_if_failed(api.scorecard(**_with_negations(_typed_flags(self))).failed)


@dataclass(frozen=True)
class _WithRun:
    run: _RunFolder
    """A run folder."""
    beam: int | None = None
    """The width of the beam; 1 is greedy decoding. By default as the run was validated."""
    weights: Weights = "best"
    """best is final, or the warm start if that was better on validation. A run that has not
    finished has only last and warm_start."""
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
    """Evaluate on a fixed sample of N examples. By default as many as the run did."""
    metric: str | None = None
    """What to report beside BLEU. By default the run's metric."""
    data: str | None = None
    """Where the run's data is, if it has moved."""
    eval_metric: str | None = None
    """A second metric to report. By default the run's, unless --metric is given."""
    samples: int | None = None
    """Also draw N samples of each example, for pass@1 to pass@N."""
    game: str | None = None
    """The dotted path of the run's game, if that is your own."""

    def __call__(self) -> None:
        run = _load(self.run, self.weights, self.device, self.model, self.game)
        metrics = self.metric, self.data, self.eval_metric
        scores = run.evaluate(self.split, self.beam, self.eval_examples, *metrics, self.samples)
        _print_scores(scores, f"{self.split} split", run.search(self.beam))


@dataclass(frozen=True)
class Decode(_WithRun):
    """Write one output line for each input line, or several outputs as JSON."""

    file: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="FILE")] = "-"
    """Text with one source to a line; - is standard input. The output is UTF-8."""
    encoding: str | None = None
    """Of the input, such as cp1251. By default it is detected."""
    sample: int | None = None
    """Draw N outputs, and print a JSON list of their text and log_prob for each line."""
    nbest: int | None = None
    """Print such a list of the N outputs in a beam, best first."""
    mbr: int | None = None
    """Draw N outputs, and print the one that is most like the others."""
    utility: str | None = None
    """The metric by which --mbr compares them. By default the run's, or chrf."""
    temperature: float | None = None
    """Of --sample. By default 1."""
    seed: int = 0
    """Of --sample and --mbr."""

    def __call__(self) -> None:
        names = ("beam", "sample", "nbest", "mbr")
        ways = [f"--{name}" for name in names if getattr(self, name) is not None]
        if len(ways) > 1:
            raise UsageError(f"{' and '.join(ways)} are different ways to decode: give one.")
        for way in ways:
            checked(way, getattr(self, way[2:]), Width if way == "--sample" else Few)
        for flag, way in (("temperature", "sample"), ("utility", "mbr")):
            if getattr(self, flag) is not None and ways != [f"--{way}"]:
                raise UsageError(f"--{flag} would have no effect: it needs --{way}.")
        run = _load(self.run, self.weights, self.device, self.model)
        sources = _lines_of(self.file, self.encoding)
        if self.sample is not None:
            temperature = 1.0 if self.temperature is None else self.temperature
            _write_utf8(map(_as_json, run.sample(sources, self.sample, temperature, self.seed)))
        elif self.nbest is not None:
            _write_utf8(map(_as_json, run.nbest(sources, self.nbest)))
        else:
            texts = run.decode(sources, self.beam, self.mbr, self.utility, self.seed)
            outputs = map(one_line, texts)
            _write_utf8(map(visible, outputs) if sys.stdout.isatty() else outputs)


@dataclass(frozen=True)
class _WithHypotheses:
    hypotheses: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="HYPOTHESES")]
    """Text with one output to a line; - is standard input."""
    data: str | None = None
    """The sources and references: a file, or a folder of train, valid and test files."""
    env: str | None = None
    """Or the id or card that has them."""


@dataclass(frozen=True)
class Score(ReadingOptions, _WithHypotheses):
    """Score a file of outputs from any system, as a run's own are scored."""

    split: SplitName | None = None
    """By default test, or all if that is the one with as many examples as there are lines."""
    metric: str | None = None
    """What to report beside BLEU. By default the environment's metric."""
    eval_examples: int | None = None
    """Score the sample of N that runs do. Give a line for each of those, or of the whole split."""
    env_options: str | None = None
    """The environment's other keywords, such as language=kor."""

    def __call__(self) -> None:
        from seqgym.cli.scoring import score_lines  # Loads the metrics.

        if not (self.data or self.env):
            raise UsageError("Say what the outputs are scored against, with --data or --env.")
        given = as_keys(self.env_options)
        flags = {"data": self.data, "metric": self.metric} | self.reading_keys()
        for key, value in flags.items():
            merge_flag(given, key, value)
        keywords = cards.find(self.env or DATA_ENV)[1] | given
        # --encoding is the data's, and the outputs may come from anywhere.
        lines = _lines_of(self.hypotheses, None)
        split, scores = score_lines(lines, keywords, self.split, self.eval_examples)
        _print_scores(scores, "all splits" if split == "all" else f"{split} split")


@dataclass(frozen=True)
class Export:
    """Write a run's Hugging Face model to a folder that from_pretrained loads."""

    run: _RunFolder
    """A run folder."""
    folder: Annotated[str, tyro.conf.Positional, tyro.conf.arg(metavar="DIR")]
    """A new or empty folder."""
    weights: Weights = "best"
    """best is final, or the warm start if that was better on validation."""

    def __call__(self) -> None:
        run = _load(self.run, self.weights, "cpu")
        print(visible(f"Wrote {run.export(self.folder)}"))
        tokenizer = run.tokenizers[0]
        is_chat = getattr(tokenizer, "is_chat", False)
        where = ", as the user's message in its chat template" if is_chat else ""
        print(visible(f"Its prompt is {getattr(tokenizer, 'prompt', None)!r}{where}"))


COMMANDS: Any = (
    List | Data | Train | Evaluate | Decode | Score | Export | Compare | Variance | Scorecard
)


def _typed_flags(command: Compare | Scorecard) -> dict[str, Any]:
    """Only these may overrule an experiment file. A flag that was not typed is None or False."""
    grids = tuple(grid for each in command.tune for grid in each) if command.tune else None
    flags = (vars(command) | {"tune": grids}).items()
    return {name: value for name, value in flags if value is not None and value is not False}


def _exit_if_failed(agents: list[str]) -> None:
    if agents:
        sys.exit(visible(f"seqgym: These failed: {', '.join(agents)}"))


def _load(
    folder: str, weights: Weights, device: str, model: str | None = None, game: str | None = None
) -> "Run":
    run = api.load(folder, weights=weights, device=device, model=model, game=game)
    if weights == "best" and run.weights != "final":
        print("Using the warm start, which was better on validation than final.", file=sys.stderr)
    return run


def _lines_of(file: str, encoding: str | None) -> list[str]:
    if file == "-":
        return decode(sys.stdin.buffer, "the standard input", encoding).lines
    return read_text(Path(file), encoding).lines


def _as_json(outputs: Iterable[Any]) -> str:
    return with_json_escapes(json.dumps([each._asdict() for each in outputs], ensure_ascii=False))


def _print_scores(scores: Mapping[str, Any], split: str, *search: str) -> None:
    print(split, f"{scores['examples']} examples", *search, sep=", ")
    for name, value in scores.items():
        if signature := scores.get(f"{name}_signature"):
            digits = 4 if name == "function" or name.startswith("pass@") else 2
            print(visible(f"{name} {value:.{digits}f}  {signature}"))
    for name, value in scores.items():
        if name.startswith("reward"):
            print(visible(f"mean {name} {value:.4f}"))


def _write_utf8(lines: Iterable[str]) -> None:
    sys.stdout.buffer.writelines(f"{line}\n".encode() for line in lines)
    sys.stdout.flush()
