"""What a run shows in the terminal."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.table import Table

from seqgym.config.run_config import RunConfig
from seqgym.core.printing import shortened, visible
from seqgym.data.examples import SPLITS, Example
from seqgym.rewards.reports import EVAL_MEAN, PAID
from seqgym.runs.folder import WARM_START
from seqgym.runs.saved import best_weights
from seqgym.training.callbacks.base import Callback, Record
from seqgym.training.evaluation import Validator
from seqgym.training.trainer import Trainer

_SHOWN_OUTPUTS = 4


def say(text: str, quiet: bool) -> None:
    _console(quiet).print(visible(text), soft_wrap=True)


def _console(quiet: bool) -> Console:
    return Console(quiet=quiet, markup=False, emoji=False, highlight=False)


class Display:
    def __init__(self, config: RunConfig, validate: Validator, quiet: bool) -> None:
        self._config, self._validate = config, validate
        self._console = _console(quiet)

    def say(self, text: str) -> None:
        say(text, self._console.quiet)

    def validation(self, record: Mapping[str, Any]) -> str:
        """The scores in a line of the log, if it has any: the criterion, and then the reward."""
        validate = self._validate
        names = dict.fromkeys([validate.criterion, *[PAID] * (not validate.reports_reward)])
        known = (name for name in names if f"valid_{name}" in record)
        return "  ".join(f"valid {n} {record[f'valid_{n}']:5.{self._digits(n)}f}" for n in known)

    def _digits(self, name: str) -> int:
        return self._validate.digits if name == self._validate.criterion else 2 + 2 * (name == PAID)

    def opening(self, folder: Path, weights: int) -> None:
        config, task = self._config, self._config.mdp.task
        train, valid, test = (len(task.split(name)) for name in SPLITS)
        labelled, first = len(task.labelled(config.env.keywords.labelled)), config.mdp.examples[0]
        labels = f"{labelled:,} labelled" if task.corpus.has_references else "no references"
        if game := config.mdp.game:
            labels = (
                f"seeds, and {len(game.labelled_rows(config.env.keywords.labelled)):,} transcripts"
            )
        self.say(
            f"{config.env.id}: {train:,} training examples ({labels}), "
            f"{valid:,} valid, {test:,} test"
        )
        for note in task.corpus.notes:
            self.say(note)
        self.say(f"The first: {' -> '.join(map(shortened, (first.source, *first.references[:1])))}")
        processes = config.machine.ranks.world_size
        where = config.device if processes == 1 else f"{config.device.type} x {processes} processes"
        self.say(f"{config.architecture.name} of {weights:,} weights on {where}, in {folder}")
        if config.init and not (run := config.init.run).is_finished:
            self.say(f"{run.folder} has not finished: starting from its {run.weights} weights.")
        if self._validate.is_metric_flat:
            mean = "reward" if self._validate.reports_reward else "score of single outputs"
            self.say(f"The references are too short for corpus BLEU, so the mean {mean} decides.")

    @contextmanager
    def bar(self, label: str, total: int) -> Iterator[Callable[..., None]]:
        """A bar that goes away at the end, and a function that moves it on by one."""
        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            disable=not self._console.is_terminal,
        )
        task = bar.add_task(visible(label), total=total)
        with bar:
            yield partial(bar.update, task, advance=1)

    def scores(self, result: Mapping[str, Any]) -> None:
        """The closing table."""
        # BLEU says nothing of tags, or of single words.
        config = self._config
        is_text = (
            config.env.keywords.unit == "word" and not config.mdp.task.target_tokenizer.writes_tags
        )
        warm, final = result["warm_start"], result["final"]
        other = ["bleu"] * is_text if self._validate.reports_reward else [PAID]
        metrics = dict.fromkeys(
            name for name in [result["selected_by"], *other] if name in final["test"]
        )
        cells = list(product(metrics, ["valid", "test"]))
        table = Table("", box=box.SIMPLE_HEAD)
        table.add_column("update", justify="right")
        for metric, split in cells:
            table.add_column(visible(f"{split} {metric}"), justify="right")
        for name in filter(result.__contains__, ["warm_start", "same_search", "final", "last"]):
            row = result[name]
            figures = [f"{row[split][metric]:.{self._digits(metric)}f}" for metric, split in cells]
            label = f"  with {row['search']}" if name == "same_search" else name.replace("_", " ")
            table.add_row(visible(label), visible(str(row["update"])), *figures)
        gains = [
            f"{final[split][metric] - warm[split][metric]:+.{self._digits(metric)}f}"
            for metric, split in cells
        ]
        table.add_row("final - warm start", "", *gains, style="bold")
        self._console.print(table)
        search = f"Search: {final['search']}"
        search += f" (warm start: {warm['search']})" * (warm["search"] != final["search"])
        name = result["selected_by"]
        name = self._validate.judge.reported.name if name in (PAID, EVAL_MEAN) else name
        self.say(f"{search}; {name} signature {final['test'][f'{name}_signature']}")
        self.say(
            f"Scored on {final['valid']['examples']:,} validation and "
            f"{final['test']['examples']:,} test examples."
        )
        if best_weights(result) != "final":
            self.say("The warm start is better on validation, so decode and load take that.")
        if "scored" in result:
            self.say(
                f"The agent took {result['episodes']:,} episodes and "
                f"{result['seconds']['agent']:.0f} seconds, "
                f"and had {result['scored']:,} outputs scored."
            )

    def outputs(
        self, examples: Sequence[Example], before: Sequence[str], after: Sequence[str]
    ) -> None:
        """The first few outputs that training changed, for better or worse."""
        rows = sorted(zip(examples, before, after, strict=True), key=lambda row: row[1] == row[2])
        table = Table(box=box.SIMPLE_HEAD)
        references = ["reference"] * any(example.references for example in examples)
        for heading in ("test source", *references, "warm start", "final"):
            table.add_column(heading, overflow="fold")
        for example, *texts in rows[:_SHOWN_OUTPUTS]:
            cells = [example.source, *(*example.references, "")[: len(references)], *texts]
            table.add_row(*(visible(shortened(text)) for text in cells))
        self._console.print(table)


class ProgressBar(Callback):
    """A bar that goes away at the end, and a line that stays for each evaluation."""

    def __init__(self, display: Display) -> None:
        self._display, self._shown = display, ExitStack()

    def on_phase_start(self, trainer: Trainer) -> None:
        phase = trainer.phase
        self._label = "warm start" if phase.name == WARM_START else phase.agent
        self._tick = self._shown.enter_context(
            self._display.bar(self._label, phase.schedule.updates)
        )

    def on_update(self, trainer: Trainer, record: Record | None) -> None:
        total = trainer.learner.schedule.updates
        self._tick(total=total, completed=trainer.update)
        if record and (scores := self._display.validation(record)):
            sampled = f"  sampled reward {record['reward']:.3f}" if "reward" in record else ""
            self._display.say(
                f"{self._label} {record['update']:>{len(str(total))}}/{total} "
                f"{record['seconds']:5.0f} s  {scores}{sampled}"
            )

    def on_phase_end(self) -> None:
        self._shown.close()
