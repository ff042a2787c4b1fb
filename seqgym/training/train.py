"""From a user's options to a finished run: its processes, its settings and its folder."""

import shlex
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from seqgym.config.config_diff import check_alike, check_unchanged
from seqgym.config.options import TrainOptions
from seqgym.config.own_code import (
    CODE,
    Code,
    agent_code,
    edits,
    read_code,
    release_code,
    shared_code,
    write_code,
)
from seqgym.config.resolving import resolve
from seqgym.config.run_config import Phase
from seqgym.config.schedule import Schedule
from seqgym.config.stored import Stored
from seqgym.core.devices import choose_device
from seqgym.core.distributed import Ranks
from seqgym.core.errors import UsageError
from seqgym.core.parts import parts_of
from seqgym.core.plugins import advise, explained
from seqgym.core.process import keeping_threads
from seqgym.core.storage import writing_to
from seqgym.runs import folder as files
from seqgym.runs.run import Run
from seqgym.runs.saved import SavedRun
from seqgym.training.callbacks.own import OwnCallbacks
from seqgym.training.checks.memory import explaining_memory
from seqgym.training.display import Display, say
from seqgym.training.runner import Runner
from seqgym.training.setup import TrainingSetup


def run_training(options: TrainOptions) -> Run | None:
    """None in all processes but the writer, since theirs may be machines without the folder."""
    ranks = Ranks.from_environment()
    device = choose_device(options.device, ranks)
    ranks.connect(device)
    with ranks.together(), explained(), explaining_memory(device), keeping_threads():
        return _run(options, ranks, str(device))


def _run(options: TrainOptions, ranks: Ranks, device: str) -> Run | None:
    out = None if options.out is None else Path(options.out).expanduser()
    if options.resume and not out:
        raise UsageError("--resume needs --out, the folder of the run to continue.")
    own = OwnCallbacks(options.callbacks or (), options.log_to or ())
    stored = ranks.broadcast(_stored(out, options) if out and ranks.is_writer else None)
    is_finished = ranks.broadcast(bool(out and (out / files.RESULT).is_file()))
    first_code = ranks.broadcast(read_code(out if ranks.is_writer else None))
    is_only_model = options.model and len(first_code) == 1
    gives_code = first_code and (
        options.agent or options.metric or options.eval_metric or is_only_model
    )
    if (
        stored
        and is_finished
        and not (options.has_settings or options.data is not None or gives_code)
    ):
        if not ranks.is_writer:
            return None
        run = Run(stored.folder, "final", device, options.model)
        say(f"The run in {out} has finished already.", options.quiet)
        return run

    config = resolve(options, stored, ranks)
    precision = ranks.broadcast(config.machine.precision)
    config = replace(config, machine=replace(config.machine, precision=precision))
    if edited := edits(first_code, shared_code(config) | agent_code(config)):
        raise UsageError(
            f"The code of the {' and the '.join(edited)} has changed since the run in {out} began, "
            f"so its results would not be of that code. Choose another --out. If the edit changes "
            f"no result, delete {CODE} there."
        )
    began_with_more = stored and stored.config["machine"].get("threads", 1) != 1
    setup = TrainingSetup(config, fits_threads=not began_with_more)
    check_alike(ranks.all_gather(setup.record))
    setup.check(config.agent)
    display = Display(config, setup.validate, options.quiet or not ranks.is_writer)
    if not ranks.is_writer:
        if unfinished := ranks.broadcast(out):
            Runner(setup, unfinished, display).run()
        return None

    with claimed(out, f"{config.env.name}-{config.agent.agent}", setup, options.resume) as folder:
        if ranks.broadcast(None if (folder / files.RESULT).is_file() else folder):
            _carry_out(setup, folder, display, own, first_code)
        else:
            display.say(f"The run in {folder} has finished already.")
            display.scores(SavedRun(folder).result)
    game = getattr(config.env.source, "game", None)
    return Run(folder, "final", device, config.architecture.own, config.env.wrapper, game)


def _stored(out: Path, options: TrainOptions) -> Stored | None:
    """The settings of the run that is to be resumed, or None if one is to begin."""
    files.check_free(out, options.resume)
    if (out / files.CONFIG).is_file():
        return Stored.of_run(out)
    names_data = not (options.data is None and options.init is None)
    if options.resume and not (options.has_settings or names_data):
        raise UsageError(
            f"There is no run in {out} to resume: if one was stopped, it had not begun to "
            "train. Start it with its whole command, which names --env or --data."
        )
    return None


@contextmanager
def claimed(out: Path | None, label: str, setup: TrainingSetup, resume: bool) -> Iterator[Path]:
    """Hold the run's folder. If that has a run already, its settings must be this one's."""
    record, config = files.without_none(setup.record), setup.config
    tables = ", ".join(f"[{name}]" for name in ("env", *config.traits))
    comment = f"What the command left out is from the recipes, with their tables {tables}."
    with files.claim(out, label, record, resume, comment) as folder:
        saved = files.read_config(folder)
        for phase in filter(None, (config.warm_start, config.agent)):
            saved[phase.name] = _as_keys_of(phase, saved.get(phase.name, {}))
        drift = check_unchanged(folder, saved, files.as_stored(record))
        if not (folder / files.RESULT).is_file():
            if drift:
                warnings.warn(drift, stacklevel=2)
            _keep_accumulate(folder, record)
        yield folder


def _keep_accumulate(folder: Path, record: dict[str, Any]) -> None:
    """So that the run is next resumed with the pieces that it has been given now."""
    saved = files.read_config(folder)
    now = {
        phase: saved[phase] | {"accumulate": record[phase]["accumulate"]}
        for phase in (files.WARM_START, files.AGENT)
        if record[phase].get("accumulate", 1) != saved[phase].get("accumulate", 1)
    }
    if now:
        with writing_to(folder, "Make room."):
            files.write_config(folder, saved | now)


def _as_keys_of(phase: Phase, saved: dict[str, Any]) -> dict[str, Any]:
    """Only the keys in use count. One that a user's class has gained since has its default."""
    table, parts = phase.to_table(), [part.code for part in parts_of(phase.settings)]
    kinds = [Schedule, phase.kind.Settings, *(getattr(code, "Settings", None) for code in parts)]
    defaults = {k: v for k, v in table.items() for kind in kinds if getattr(kind, k, None) == v}
    return files.without_none(defaults) | {k: v for k, v in saved.items() if k in table}


def _carry_out(
    setup: TrainingSetup, folder: Path, display: Display, own: OwnCallbacks, code: Code
) -> None:
    advice = files.how_to_resume(folder, setup.record)
    try:
        with writing_to(folder, f"The last checkpoint is whole. Make room. {advice}"):
            write_code(folder, code)
            Runner(setup, folder, display, own).run()
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(advice)
        raise
    except Exception as error:
        release_code(folder, code, error)
        flags = f"--resume --out {shlex.quote(str(folder))}"
        advise(error, f"What was saved is whole: mend it, and repeat the command with {flags}")
        raise
