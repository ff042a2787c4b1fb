"""Running jobs through joblib, so that no job's failure stops another."""

import gc
import itertools
import math
import os
import socket
import threading
import time
import traceback
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import joblib
import torch
from filelock import FileLock, Timeout
from joblib.parallel import LokyBackend, get_active_backend

from seqgym.config.own_code import Code, edits
from seqgym.core.devices import choose_device
from seqgym.core.errors import UsageError
from seqgym.core.plugins import explained, import_from_here
from seqgym.core.process import keeping_threads, tune_allocator
from seqgym.core.storage import digest, write_atomically
from seqgym.rewards.models import unload_models
from seqgym.studies.jobs import Job
from seqgym.training.checks.memory import release

_ONE_AT_A_TIME = threading.Lock()  # A process's threads share torch's random numbers.
_VARIABLES = ("SEQGYM_DATA", "SEQGYM_CACHE")
_CODE: Code = {}
_EDITS: list[str] = []
"""The user's parts as this process last sent them, and the name of each that has changed."""
_DIED = "Its process died: it may have run out of memory, or been unable to import its agent."


class Ending(NamedTuple):
    place: int
    """Of the job among those given."""
    error: str | None
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class _Caller:
    """What a worker takes over from the process that compares."""

    jobs: int | None = None
    """How many runs at a time the user asked for."""
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    folder: Path = field(default_factory=Path.cwd)
    variables: dict[str, str] = field(
        default_factory=lambda: {name: os.environ.get(name, "") for name in _VARIABLES}
    )


def carry_out(jobs: Sequence[Job], count: int | None) -> Iterator[Ending]:
    """Each job's ending, as they come. `count` is how many run at a time."""
    if not jobs:
        return
    caller = _Caller(count)
    backend, configured = get_active_backend()
    count = count or configured or _most_at_a_time(jobs[0].variant.device, backend)
    for job in jobs:
        _EDITS.extend(edits(_CODE, job.variant.code))
        _CODE.update(job.variant.code)
    # loky keeps its workers, with the modules that they have imported, until its arguments change.
    is_stale = _EDITS and isinstance(backend, LokyBackend)
    renewal = {"initializer": int, "initargs": (len(_EDITS),)} if is_stale else {}
    waiting, suspects = dict(enumerate(jobs)), 0
    while waiting:
        # A process that dies takes the pool with it. Then each job that was running goes alone.
        group = dict(itertools.islice(waiting.items(), 1 if suspects else None))
        parallel = joblib.Parallel(
            count,
            batch_size=1,
            return_as="generator_unordered" if backend.supports_return_generator else "list",
            **renewal,
        )
        calls = (joblib.delayed(_attempt)(*each, caller) for each in group.items())
        try:
            for ending in parallel(calls):
                del waiting[ending.place]
                yield ending
        except Exception as error:
            if not (isinstance(error, BrokenExecutor) or type(error).__name__ == "KilledWorker"):
                raise
            if not suspects:
                suspects = joblib.effective_n_jobs(count)
                continue
            del waiting[min(group)]
            _keep_traceback(group[min(group)])
            yield Ending(min(group), _DIED)
        suspects = max(0, suspects - 1)


def _most_at_a_time(device: str, backend: object) -> int:
    if isinstance(backend, LokyBackend) and (chosen := choose_device(device)).type == "cuda":
        # With 1, joblib would use this process, which a crash would end. The second job waits.
        return max(2, torch.cuda.device_count() if chosen.index is None else 1)
    return -1


def _attempt(place: int, job: Job, caller: _Caller) -> Ending:
    with _ONE_AT_A_TIME, warnings.catch_warnings(record=True) as caught:
        try:
            with _as_in(caller), explained(), _a_device(job, caller.jobs) as device:
                job.carry_out(device)
            _error_file(job).unlink(missing_ok=True)
            message = None
        except (Exception, SystemExit) as error:
            message = str(error) if isinstance(error, UsageError) else repr(error)
            _keep_traceback(job)
    return Ending(place, message, [str(each.message) for each in caught])


def _error_file(job: Job) -> Path:
    return job.root / "errors" / f"{job.name}.txt"


def _keep_traceback(job: Job) -> None:
    """Of the error that is being handled."""
    with suppress(OSError):
        _error_file(job).parent.mkdir(exist_ok=True)
        write_atomically(_error_file(job), traceback.format_exc().encode(errors="replace"))


@contextmanager
def _as_in(caller: _Caller) -> Iterator[None]:
    """With one thread, so that a run's result does not depend on how many go at a time."""
    if caller.host == socket.gethostname() and caller.pid == os.getppid():
        _adopt(caller)
    with ExitStack() as stack:
        stack.enter_context(keeping_threads())
        torch.set_num_threads(1)
        if caller.folder.is_dir():
            stack.enter_context(chdir(caller.folder))
            import_from_here()
        yield


def _adopt(caller: _Caller) -> None:
    """Set up a process that the caller started, perhaps for an earlier comparison."""
    tune_allocator()
    os.environ.update(caller.variables)
    if not any(thread.name == __name__ for thread in threading.enumerate()):
        threading.Thread(None, _end_with, __name__, [caller.pid], daemon=True).start()


def _end_with(parent: int) -> None:
    """An orphan would hold its run's folder against the command that comes to continue it."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(1)


@contextmanager
def _a_device(job: Job, jobs: int | None = None) -> Iterator[str]:
    """The CPU, or a GPU of this machine with a free place. `jobs` are spread evenly over them."""
    if not job.root.is_dir():
        raise UsageError(f"{socket.gethostname()} cannot see {job.root}: workers must share --out.")
    device = choose_device(job.variant.device)
    if device.type == "cpu":
        yield "cpu"
        return
    indices = range(torch.cuda.device_count()) if device.index is None else [device.index]
    machine = digest(socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES"))[:8]
    places = range(math.ceil((jobs or 1) / len(indices)))
    for place, index in itertools.cycle(itertools.product(places, indices)):
        try:
            held = FileLock(job.root / f".gpu-{machine}-{index}-{place}.lock").acquire(timeout=0.1)
        except Timeout:
            continue
        with held, _leaving_the_gpu_empty():
            yield f"cuda:{index}"
        return


@contextmanager
def _leaving_the_gpu_empty() -> Iterator[None]:
    """torch would keep a job's memory for this process, while the next job runs in another."""
    try:
        yield
    except BaseException as error:
        release(error)
        raise
    finally:
        unload_models()
        gc.collect()
        torch.cuda.empty_cache()
