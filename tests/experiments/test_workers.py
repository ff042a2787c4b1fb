"""Comparisons in other processes, threads and clusters give what one process gives."""

import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import gymnasium as gym
import joblib
import psutil
import pytest
import torch

import seqgym
from seqgym.envs import cards
from seqgym.experiments.comparison import workers
from tests.experiments.comparing import ALONE, FAULTY, HOARDER, assert_same_runs, compare
from tests.support import ROOT, write_jsonl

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
    from distributed import Client, LocalCluster, get_task_stream

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster), get_task_stream() as tasks, joblib.parallel_config("dask"):
        comparison = seqgym.compare(**OPTIONS | {"jobs": None}, out=tmp_path / "out")
    assert len({task["worker"] for task in tasks.data}) == 2
    assert_same_runs(comparison, expected)


@pytest.mark.slow
def test_a_process_that_dies_fails_its_own_run_alone(tmp_path):
    options = ALONE | {"agents": [f"{FAULTY}:how=death", "mle", "grpo"], "seeds": 1, "jobs": 2}
    with pytest.warns(UserWarning, match="1 of the jobs failed"):
        comparison = compare(tmp_path, **options)
    assert [bool(run["error"]) for run in comparison.runs] == [False, True, False, False]
    assert "Its process died" in comparison.runs[1]["error"]
    assert "SIGKILL" in next((tmp_path / "errors").iterdir()).read_text()


@pytest.mark.slow
def test_a_worker_that_grows_is_replaced_in_silence(tmp_path, recwarn):
    comparison = compare(tmp_path, **ALONE | {"agents": [HOARDER], "seeds": 6, "jobs": 2})
    assert not any(run["error"] for run in comparison.runs)
    assert [str(each.message) for each in recwarn if each.category is UserWarning] == []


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
    flags = "--env Tiny-v0 --agents reinforce --no-controls --seeds 2 --updates 60 --jobs 2"
    command = [sys.executable, "-m", "seqgym", "compare", *flags.split(), "--out", tmp_path]
    with subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and not any(tmp_path.glob("runs/*/*/checkpoint.safetensors")):
            time.sleep(0.02)
        children = psutil.Process(process.pid).children()
        os.kill(process.pid, sign)
    psutil.wait_procs(children, timeout=10, callback=children.remove)
    assert all(not child.is_running() or child.status() == "zombie" for child in children)
    assert not (tmp_path / "results.csv").exists()
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "failed" not in done.stdout


def test_each_job_gets_a_gpu_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    job = SimpleNamespace(root=tmp_path, variant=SimpleNamespace(device="cuda"))
    with workers._a_device(job) as first:
        with workers._a_device(job) as second:
            assert (first, second) == ("cuda:0", "cuda:1")
        with workers._a_device(job) as third:
            assert third == "cuda:1"


@pytest.mark.gpu
def test_on_cuda(tmp_path):
    comparison = compare(tmp_path, **OPTIONS | {"device": "cuda", "jobs": None})
    assert "Trained on cuda" in str(comparison)
    assert not any(run["error"] for run in comparison.runs)
