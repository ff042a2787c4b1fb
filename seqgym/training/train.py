"""From a user's options to a finished run: its processes, its plan and its folder."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from seqgym.config.config_diff import check_alike
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.config.resuming import saved_plan, takes_own_settings
from seqgym.core.devices import choose_device
from seqgym.core.distributed import Ranks
from seqgym.core.errors import UsageError
from seqgym.core.storage import writing_to
from seqgym.rewards.function import naming_the_example
from seqgym.runs import folder as files
from seqgym.runs.run import Run
from seqgym.training.display import Display, say
from seqgym.training.runner import Runner
from seqgym.training.setup import TrainingSetup


def run_training(options: TrainOptions) -> Run | None:
    """None in all processes but the writer, since theirs may be machines without the folder."""
    ranks = Ranks.from_environment()
    device = choose_device(options.device, ranks)
    ranks.connect(device)
    with ranks.together(), naming_the_example():
        return _run(options, ranks, str(device))


def _run(options: TrainOptions, ranks: Ranks, device: str) -> Run | None:
    out = None if options.out is None else Path(options.out).expanduser()
    if options.resume and not out:
        raise UsageError("--resume needs --out, the folder of the run to continue.")
    if out and ranks.is_writer:
        files.check_free(out, options.resume)
    is_own = bool(out and options.resume and takes_own_settings(out, options))
    if ranks.broadcast(out and is_own and (out / files.RESULT).is_file() and options.data is None):
        if not (out and ranks.is_writer):
            return None
        run = Run(out, device=device)
        say(f"The run in {out} has finished already.", options.quiet)
        return run

    config = saved_plan(out, options, ranks) if out and is_own else resolve(options, ranks=ranks)
    precision = ranks.broadcast(config.machine.precision)  # It may come from the folder.
    setup = TrainingSetup(replace(config, machine=replace(config.machine, precision=precision)))
    check_alike(ranks.all_gather(setup.record))
    setup.check(config.agent)
    display = Display(config, setup.validate.criterion, options.quiet or not ranks.is_writer)
    if not ranks.is_writer:
        if unfinished := ranks.broadcast(out):
            with closing(Runner(setup, unfinished, display)) as runner:
                runner.run()
        return None

    label = f"{config.env_name}-{config.agent.agent}"
    with files.claim(out, label, setup.record, options.resume, is_own) as folder:
        if ranks.broadcast(None if (folder / files.RESULT).is_file() else folder):
            _carry_out(setup, folder, display)
        else:
            display.say(f"The run in {folder} has finished already.")
            display.scores(Run(folder, device="cpu").result)
    return Run(folder, device=device)


def _carry_out(setup: TrainingSetup, folder: Path, display: Display) -> None:
    advice = files.how_to_resume(folder, setup.record)
    try:
        with (
            writing_to(folder, f"The last checkpoint is whole. Make room. {advice}"),
            closing(Runner(setup, folder, display)) as runner,
        ):
            runner.run()
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(advice)
        raise
