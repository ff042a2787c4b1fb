"""What `compare` and `scorecard` do alike: plan, claim a folder, run the jobs, and report."""

import shlex
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from filelock import FileLock, Timeout

from seqgym.config.own_code import read_code, write_code
from seqgym.core.distributed import Ranks
from seqgym.core.errors import UsageError
from seqgym.core.plugins import explained
from seqgym.core.printing import shortened
from seqgym.core.storage import writing_to
from seqgym.runs import folder as files
from seqgym.studies import tuning, workers
from seqgym.studies.grid import grid_of
from seqgym.studies.jobs import Job
from seqgym.studies.labels import labelled
from seqgym.studies.plan import Entry
from seqgym.training.display import say

_LINES = 40  # At most so many lines of progress, in each stage.


class Study(ABC):
    """Its folder is its only state, so running it again does just what is still to do."""

    command: ClassVar[str]
    marker: ClassVar[str]
    """The file that shows that one has begun in a folder."""
    label: str
    """For the name of a new folder."""
    budget: object
    """Of a run, to be shown."""

    def __init__(self, options: Any, begun: Path | None) -> None:
        """Plan it. Whatever the options leave out comes from a folder where it has `begun`."""
        agents = None if options.agents is None else labelled(options.agents)
        self.options = replace(options, agents=agents, tune=grid_of(options), learning_rates=None)
        self.errors: dict[Path, str] = {}
        """Of each job that failed, by its path."""
        self.first_code = read_code(begun)

    @abstractmethod
    def record(self, folder: Path) -> None:
        """Write what a later command needs in order to plan the same jobs."""

    @abstractmethod
    def carry_out(self, folder: Path) -> tuple[Any, list[str | None]]:
        """`finish` the jobs and write the report. Returns that, and each run's error or None."""

    @classmethod
    @explained()
    def run(cls, options: Any) -> Any:
        if Ranks.from_environment().world_size > 1:
            raise UsageError(f"{cls.command} starts its own processes: run it without torchrun.")
        out = None if options.out is None else Path(options.out).expanduser()
        begun = out if out and (out / cls.marker).is_file() else None
        if out and not begun:
            files.check_free(out)
        study = cls(options, begun)
        folder = files.make_folder(out, study.label)
        with _working_in(folder):
            study.record(folder)
            write_code(folder, study.first_code)
            say(f"Comparing on {study.budget} each, in {folder}", options.quiet)
            report, errors = study.carry_out(folder)
        for line in ["", *str(report).splitlines()]:
            say(line, options.quiet)
        if all(errors):
            raise UsageError(f"Every run failed. The first: {next(iter(study.errors.values()))}")
        if count := len(study.errors):
            first = shortened(next(iter(study.errors.values())))
            where = f" See {folder / 'errors'}." * (folder / "errors").is_dir()
            warnings.warn(f"{count} of the jobs failed. The first: {first}{where}", stacklevel=4)
        return report

    def tune(
        self, groups: Sequence[Sequence[Entry]], jobs_of: tuning.TrialJobs, sign: int = 1
    ) -> list[tuning.Choice]:
        """Run every trial, and choose for each group's agents. One that fails is passed over."""
        self.finish([job for group in groups for job in tuning.trial_jobs(group, jobs_of)])
        errors, self.errors = self.errors, {}
        return [each for group in groups for each in tuning.choices(group, jobs_of, errors, sign)]

    def finish(self, jobs: Sequence[Job]) -> None:
        """Do those that are still to do, and note the `errors` of those that fail."""
        distinct = {job.path: job for job in jobs}
        waiting = [job for job in distinct.values() if not job.findings()]
        for name in dict.fromkeys(name for job in waiting for name in job.variant.edited):
            say(f"The code of the {name} has changed, so it gets new runs.", self.options.quiet)
        endings, warned = workers.carry_out(waiting, self.options.jobs), set[str]()
        for done, ending in enumerate(endings, len(distinct) - len(waiting) + 1):
            job = waiting[ending.place]
            for message in {*ending.warnings} - warned:
                warnings.warn(message, stacklevel=1)
            warned.update(ending.warnings)
            if (findings := job.findings()) is None:
                lost = f"It left no {job.path}: workers must share --out."
                self.errors[job.path] = ending.error or lost
                outcome = f"failed. {shortened(self.errors[job.path])}"
            else:
                outcome = f"valid {findings['valid']:.2f}" if "valid" in findings else "done"
            if done * _LINES // len(distinct) > (done - 1) * _LINES // len(distinct):
                say(f"[{done}/{len(distinct)}] {job}: {outcome}", self.options.quiet)
        for path, job in distinct.items():
            findings = job.findings() or {}
            if error := job.variant.budget.overrun(findings.get("log", [findings])[-1]):
                self.errors[path] = error


@contextmanager
def _working_in(folder: Path) -> Iterator[None]:
    advice = f"To go on, repeat the command with --out {shlex.quote(str(folder))}"
    try:
        with writing_to(folder, f"Make room. {advice}"), warnings.catch_warnings():
            # loky replaces a worker between jobs once it has grown by 300 MB. Nothing is lost.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs")
            try:
                held = FileLock(folder / files.LOCK).acquire(timeout=0)
            except Timeout:
                raise UsageError(f"Another process is comparing in {folder}.") from None
            with held:
                yield
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(advice)
        raise
