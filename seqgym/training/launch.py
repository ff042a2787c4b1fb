"""From a user's options to a finished run: its processes, its plan and its folder."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path

from seqgym.envs.faults import naming_the_example
from seqgym.errors import UsageError
from seqgym.ranks import Ranks
from seqgym.storage import writing_to
from seqgym.training import folder as files
from seqgym.training.changes import check_alike
from seqgym.training.devices import choose_device
from seqgym.training.display import Display, say
from seqgym.training.options import TrainOptions
from seqgym.training.plan import make_plan
from seqgym.training.resuming import saved_plan, takes_own_settings
from seqgym.training.run import Run
from seqgym.training.runner import Runner
from seqgym.training.workbench import Workbench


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
    if ranks.writers(out and is_own and (out / files.RESULT).is_file() and options.data is None):
        if not (out and ranks.is_writer):
            return None
        run = Run(out, device=device)
        say(f"The run in {out} has finished already.", options.quiet)
        return run

    plan = saved_plan(out, options, ranks) if out and is_own else make_plan(options, ranks=ranks)
    precision = ranks.writers(plan.machine.precision)  # It may come from the folder.
    bench = Workbench(replace(plan, machine=replace(plan.machine, precision=precision)))
    check_alike(ranks.exchange(bench.config))
    bench.check(plan.agent)
    display = Display(plan, bench.validate.criterion, options.quiet or not ranks.is_writer)
    if not ranks.is_writer:
        if unfinished := ranks.writers(out):
            with closing(Runner(bench, unfinished, display)) as runner:
                runner.run()
        return None

    label = f"{plan.env_name}-{plan.agent.agent}"
    with files.claim(out, label, bench.config, options.resume, is_own) as folder:
        if ranks.writers(None if (folder / files.RESULT).is_file() else folder):
            _carry_out(bench, folder, display)
        else:
            display.say(f"The run in {folder} has finished already.")
            display.scores(Run(folder, device="cpu").result)
    return Run(folder, device=device)


def _carry_out(bench: Workbench, folder: Path, display: Display) -> None:
    advice = files.how_to_resume(folder, bench.config)
    try:
        with (
            writing_to(folder, f"The last checkpoint is whole. Make room. {advice}"),
            closing(Runner(bench, folder, display)) as runner,
        ):
            runner.run()
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(advice)
        raise
