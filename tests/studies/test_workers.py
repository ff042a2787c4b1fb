"""Comparisons in other processes, threads and clusters give what one process gives."""

import csv
import gc
import signal
import time
import warnings
import weakref
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import gymnasium as gym
import joblib
import psutil
import pytest
import torch

import seqgym
from seqgym.envs import cards
from seqgym.studies import workers
from tests.processes import COMMAND, Forked, start_server
from tests.studies.comparing import ALONE, FAULTY, HOARDER, assert_same_runs, compare
from tests.support import SMALL_SPEC, write_jsonl

WITH_FORKED_WORKERS = f"""
from joblib.externals import loky
import warnings; warnings.filterwarnings("ignore", ".fork. start method")
loky.backend.context.set_start_method("fork")
{COMMAND}
loky.get_reusable_executor(reuse=True).shutdown()  # A forked process runs no exit handlers.
"""
OPTIONS = ALONE | {"agents": ["mle", "reinforce"]}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return compare(tmp_path_factory.mktemp("alone"), **OPTIONS)


@pytest.mark.slow
def test_threads(expected, tmp_path):
    with joblib.parallel_config("threading", n_jobs=3):
        assert_same_runs(compare(tmp_path, **OPTIONS | {"jobs": None}), expected)


@pytest.mark.slow
def test_a_local_dask_cluster(expected, tmp_path, fresh_cache):
    import dask
    from distributed import Client, LocalCluster, get_task_stream

    start_server()
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        cluster = LocalCluster(
            n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
        )
    with cluster, Client(cluster), get_task_stream() as tasks, joblib.parallel_config("dask"):
        comparison = seqgym.compare(**OPTIONS | {"jobs": None}, out=tmp_path / "out")
    assert len({task["worker"] for task in tasks.data}) == 2
    assert_same_runs(comparison, expected)


def started(out, *agents, seeds, updates=2):
    """The command with two workers, which are forked so that they too start at once."""
    flags = f"--env Tiny-v0 --model {SMALL_SPEC} --warm-start evaluations=1 --no-controls --jobs 2"
    flags += f" --seeds {seeds} --updates {updates} --evaluations {updates // 2}"
    return Forked(WITH_FORKED_WORKERS, "compare", *flags.split(), "--out", out, "--agents", *agents)


def errors_in(folder):
    return [row["error"] for row in csv.DictReader((folder / "runs.csv").read_text().splitlines())]


@pytest.mark.slow
def test_a_process_that_dies_fails_its_own_run_alone(tmp_path):
    with started(tmp_path, f"{FAULTY}:how=death", "mle", "grpo", seeds=1) as process:
        assert "1 of the jobs failed" in process.output()
    assert [error[:16] for error in errors_in(tmp_path)] == ["", "Its process died", "", ""]
    assert "SIGKILL" in next((tmp_path / "errors").iterdir()).read_text()


@pytest.mark.slow
def test_a_worker_that_grows_is_replaced_in_silence(tmp_path):
    with started(tmp_path, HOARDER, seeds=4) as process:
        assert "seqgym: warning" not in process.output()
    assert errors_in(tmp_path) == [""] * 8


@pytest.mark.slow
def test_workers_get_a_registered_id_a_function_and_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "a.jsonl", [(f"a {n}", f"b {n}") for n in range(30)])
    (tmp_path / "mine.toml").write_text('agent = "reinforce"')
    env = seqgym.register("mine/Workers-v0", data="a.jsonl", metric=lambda text, _: 0.25)
    try:
        comparison = compare("out", **ALONE | {"env": env, "agents": ["mine.toml"], "jobs": 2})
    finally:
        del gym.registry[env], cards.descriptions[env]
    assert [run["test"] for run in comparison.runs] == [0.25] * 4


@pytest.mark.slow
@pytest.mark.parametrize("sign", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_command_leaves_no_worker_and_goes_on(tmp_path, sign):
    with started(tmp_path, "reinforce", seeds=2, updates=40) as process:
        while process.returncode is None and not any(tmp_path.glob("runs/*/*/checkpoint.safe*")):
            time.sleep(0.02)
        children = psutil.Process(process.pid).children()
        process.send_signal(sign)
        process.output()
    assert len(children) >= 2
    psutil.wait_procs([each for each in children if is_alive(each)], timeout=10)
    assert not any(map(is_alive, children))
    assert not (tmp_path / "results.csv").exists()
    with warnings.catch_warnings(action="error"):
        again = compare(tmp_path, env="Tiny-v0", jobs=1, quiet=True)
    assert [run["updates"] for run in again.runs if not run["error"]] == [None, None, 40, 40]


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_each_job_gets_a_gpu_of_its_own_unless_more_are_asked_for(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(workers, "_leaving_the_gpu_empty", ExitStack)
    job = SimpleNamespace(root=tmp_path, variant=SimpleNamespace(device="cuda"))
    with workers._a_device(job) as first:
        with workers._a_device(job) as second:
            assert (first, second) == ("cuda:0", "cuda:1")
        with workers._a_device(job) as third:
            assert third == "cuda:1"
    with ExitStack() as held:
        devices = [held.enter_context(workers._a_device(job, jobs=3)) for _ in range(3)]
    assert devices == ["cuda:0", "cuda:1", "cuda:0"]


@pytest.mark.parametrize("fails", [False, True])
def test_a_job_gives_its_memory_back_before_it_lets_go_of_the_gpu(tmp_path, monkeypatch, fails):
    def work():
        model = torch.nn.Linear(1, 1)
        model.circle = [model]
        tensors.append(weakref.ref(model.weight))
        if fails:
            raise ValueError

    gc.freeze()  # The job's collection need not search all that earlier tests have cached.
    tensors, seen = [], []
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: seen.append(tensors[0]() is None))
    job = SimpleNamespace(root=tmp_path, variant=SimpleNamespace(device="cuda"))
    with suppress(ValueError), workers._a_device(job):
        work()
    assert seen == [True]


@pytest.mark.gpu
def test_on_cuda(tmp_path):
    comparison = compare(tmp_path, **OPTIONS | {"device": "cuda", "jobs": None})
    assert "Trained on cuda" in str(comparison)
    assert not any(run["error"] for run in comparison.runs)
