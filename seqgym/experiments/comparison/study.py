"""A whole comparison: its folder, the warm starts, the runs, and then the report."""

import json
import shlex
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from seqgym.config.config_diff import differences
from seqgym.core.distributed import Ranks
from seqgym.core.errors import UsageError
from seqgym.core.plugins import explained
from seqgym.core.printing import shortened
from seqgym.core.storage import FORMAT, write_atomically, writing_to
from seqgym.experiments.comparison import workers
from seqgym.experiments.comparison.jobs import GradientJob, Job, RunJob, WarmStartJob
from seqgym.experiments.comparison.lineup import Lineup, line_up
from seqgym.experiments.comparison.report.files import Comparison, write_report
from seqgym.experiments.comparison.resuming import LINEUP, SETTINGS, read_json, resumed_lineup
from seqgym.experiments.comparison.summary import summarize
from seqgym.experiments.options import CompareOptions
from seqgym.runs import folder as files
from seqgym.training.display import say


@explained()
def run_comparison(options: CompareOptions) -> Comparison:
    if Ranks.from_environment().world_size > 1:
        raise UsageError("compare starts its own processes: run it without torchrun.")
    out = None if options.out is None else Path(options.out).expanduser()
    if out and (out / SETTINGS).is_file():
        lineup = resumed_lineup(options, out)
    else:
        if out:
            files.check_free(out)
        lineup = line_up(options)
    folder = files.make_folder(out, f"{lineup.setup.config.env.name}-compare")
    advice = f"To go on, repeat the command with --out {shlex.quote(str(folder))}"
    try:
        with writing_to(folder, f"Make room. {advice}"), _claimed(folder, lineup):
            say(f"Comparing on {lineup.budget} each, in {folder}", options.quiet)
            with warnings.catch_warnings():
                # loky replaces a worker between jobs once it has grown by 300 MB. Nothing is lost.
                warnings.filterwarnings("ignore", "A worker stopped while some jobs")
                errors = _work(lineup, folder.absolute(), options)
            comparison = write_report(summarize(lineup, folder.absolute(), errors), folder)
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(advice)
        raise
    for line in ["", *str(comparison).splitlines()]:
        say(line, options.quiet)
    if all(run["error"] for run in comparison.runs if run["learning_rate"] is not None):
        raise UsageError(f"Every run failed. The first: {next(iter(errors.values()))}")
    if errors:
        warnings.warn(f"{len(errors)} of the jobs failed: see {folder / 'errors'}.", stacklevel=4)
    return comparison


@contextmanager
def _claimed(folder: Path, lineup: Lineup) -> Iterator[None]:
    path, text = folder / SETTINGS, json.dumps({"format": FORMAT, **lineup.settings}, indent=2)
    try:
        held = FileLock(folder / files.LOCK).acquire(timeout=0)
    except Timeout:
        raise UsageError(f"Another process is comparing in {folder}.") from None
    with held:
        if not path.is_file():
            write_atomically(path, f"{text}\n")
        if changes := differences(read_json(path), json.loads(text)):
            raise UsageError(
                f"The comparison in {folder} has other settings or data: {changes}. "
                "Put them back, or choose another --out."
            )
        write_atomically(folder / LINEUP, json.dumps({"format": FORMAT, **lineup.record}) + "\n")
        yield


def _work(lineup: Lineup, root: Path, options: CompareOptions) -> dict[Path, str]:
    """Do what is still to do. Returns the error of each job that failed, by its path."""
    entries, seeds, beam = lineup.entries, lineup.seeds, lineup.beam
    finish = partial(_finish, options=options, criterion=lineup.setup.validate.criterion)
    starts = [WarmStartJob(root, "warm start", entries[0].variants[0], s, beam) for s in seeds]
    errors = finish(starts)
    jobs: list[Job] = [
        RunJob(root, entry.label + f" at {v.learning_rate:g}" * is_grid, v, seed, beam)
        for seed in seeds
        for entry in entries
        for is_grid in [len(entry.variants) > 1]
        for v in entry.variants
    ]
    jobs += [
        GradientJob(root, entry.label, entry.variants[0], seeds[0])
        for entry in entries
        if entry.has_gradients
    ]
    lost = {start.seed for start in starts if start.path in errors}
    errors |= finish([job for job in jobs if job.seed not in lost])
    return errors | {job.path: "Its warm start failed." for job in jobs if job.seed in lost}


def _finish(jobs: Sequence[Job], options: CompareOptions, criterion: str) -> dict[Path, str]:
    distinct = {job.path: job for job in jobs}
    waiting = [job for job in distinct.values() if not job.findings()]
    done, errors = len(distinct) - len(waiting), {}
    warned: set[str] = set()
    for count, ending in enumerate(workers.carry_out(waiting, options.jobs), done + 1):
        job = waiting[ending.place]
        for message in {*ending.warnings} - warned:
            warnings.warn(message, stacklevel=1)
        warned.update(ending.warnings)
        if (findings := job.findings()) is None:
            errors[job.path] = ending.error or f"It left no {job.path}: workers must share --out."
            outcome = f"failed. {shortened(errors[job.path])}"
        else:
            outcome = (
                f"valid {criterion} {findings['valid']:.2f}" if "valid" in findings else "done"
            )
        say(f"[{count}/{len(distinct)}] {job}: {outcome}", options.quiet)
    return errors
