"""Two real processes, over gloo on the loopback address."""

import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace

import pytest
import torch

import seqgym
from seqgym import UsageError
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.config.run_config import Machine
from seqgym.core.distributed import Ranks
from seqgym.runs.tensors import read_tensors
from seqgym.training.setup import TrainingSetup
from tests.processes import COMMAND, Forked
from tests.runs.folders import assert_same_run, records
from tests.support import CPU, QUICK, ROOT
from tests.training.two_processes import SPECS

TRAIN = [
    *("train", "--env", "Copy-v0", "--env-options", QUICK["env_options"], "--device", "cpu"),
    *("--model", QUICK["model"], "--eval-examples", "40", "--max-length", "8", "--resume"),
    *("--warm-start", "updates=120,batch_size=16,evaluations=3"),
    *("--agent", "reinforce:updates=20,baseline=batch-mean,replay=8,batch_size=5,evaluations=4"),
]
KILLED_AT = """
import os
from seqgym.cli.main import main
from seqgym.training.agent_learner import AgentLearner
learn = AgentLearner.learn_from
def learn_or_die(self, batch, update):
    if (self.agent.imitates, update, os.environ["RANK"]) == {}:
        os.kill(os.getpid(), 9)
    return learn(self, batch, update)
AgentLearner.learn_from = learn_or_die
main()
"""
THREADS_AT_EXIT = """
import atexit, pathlib, runpy
from tests import shortcuts
shortcuts.take()
threads = pathlib.Path("/proc/self/task").glob
atexit.register(lambda: print("Left:", [path.read_text() for path in threads("*/comm")]))
runpy.run_module("seqgym", run_name="__main__")
"""
SWEEP = """
import os, seqgym
from tests.support import QUICK
def fails_in_one(*_):
    return 1 / (1 - int(os.environ["RANK"]))
for out, metric in [("a", "bleu"), ("a", "bleu"), ("b", fails_in_one), ("c", "bleu")]:
    try:
        print(type(seqgym.train(**QUICK, out=out, metric=metric)).__name__)
    except seqgym.UsageError as error:
        print(error)
"""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def environment(folder, **more):
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    own = {"PYTHONPATH": ROOT, "GLOO_SOCKET_IFNAME": loopback, "SEQGYM_CACHE": folder / "cache"}
    return os.environ | own | more


def torchrun_flags():
    return ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]


def torchrun(folder, *arguments):
    command = [sys.executable, "-m", "torch.distributed.run", *torchrun_flags(), "-m", *arguments]
    done = subprocess.run(
        command, cwd=folder, env=environment(folder), capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def on_two_machines(folder, *arguments, code=COMMAND, first=(), second=()):
    """Each process has a working folder and a cache that the other does not see."""
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    with ExitStack() as stack:
        children = []
        for rank, more in [("0", first), ("1", second)]:
            (folder / rank).mkdir(exist_ok=True)
            variables = environment(folder / rank, RANK=rank, **meeting)
            child = Forked(code, *arguments, *more, cwd=folder / rank, **variables)
            children.append(stack.enter_context(child))
        shown = [child.output() for child in children]
    assert "Traceback" not in "".join(shown), shown
    return [child.returncode for child in children], shown


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("found")
    on_two_machines(folder, code="from tests.training.two_processes import main; main()")
    return [torch.load(folder / rank / "found.pt") for rank in "01"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    (folder / "watched.py").write_text(THREADS_AT_EXIT)
    return folder / "run", torchrun(folder, "watched", *TRAIN, "--out", "run")


@pytest.mark.slow
@pytest.mark.parametrize("spec", SPECS)
def test_the_gradient_and_the_log_are_one_processs_on_the_same_episodes(found, spec):
    """Seven sources are shared out as four and three."""
    together, others = (each[spec] for each in found)
    alone = found[SPECS.index(spec) % 2][f"{spec} alone"]
    assert any(log.get("gradient_norm") for log in alone[0][-1])
    torch.testing.assert_close(together, alone, atol=2e-5, rtol=1e-4)
    torch.testing.assert_close(together, others, atol=0, rtol=0)


@pytest.mark.slow
def test_the_smaller_share_bounds_the_minibatches(found):
    assert len(found[0]["minibatches"][1]) == 3
    torch.testing.assert_close(*(each["minibatches"] for each in found), atol=0, rtol=0)


@pytest.mark.slow
def test_faults_of_one_process_are_told_by_both(found):
    for each in found:
        assert "more steps in one process than in another" in each["steps"]
        faulty, message = each["fault"]
        assert f"not finite at update 1, on example {faulty} of the train split" in message


@pytest.mark.slow
def test_decoding_is_shared_out_and_gives_the_same_texts(found):
    for together, alone in (each["texts"] for each in found):
        assert together == alone
        assert len(set(map(tuple, alone))) > 1


@pytest.mark.slow
def test_torchrun_trains_one_run_with_one_writer(unbroken):
    folder, shown = unbroken
    run = seqgym.load(folder)
    assert run.config["machine"]["processes"] == 2
    assert (shown.count("Left:"), "gloo" in shown) == (2, False)  # They could abort the exit.
    assert run.result["warm_start"]["test"]["bleu"] > 10  # Untrained: 0.
    assert shown.count("cpu x 2 processes") == shown.count("final - warm start") == 1
    assert [line["update"] for line in records(folder, "agent")] == [0, 5, 10, 15, 20]
    tensors, _ = read_tensors(folder / "checkpoint.safetensors")
    assert not torch.equal(*(tensors[f"{each}.buffer._extra_state"] for each in ("agent", "rank1")))
    statuses, again = on_two_machines(folder.parent, "train", "--resume", "--out", folder)
    assert statuses == [0, 0]
    assert "".join(again).count("has finished already") == 1


@pytest.mark.slow
def test_machines_with_no_shared_folder_resume_exactly_whichever_one_died(tmp_path, unbroken):
    for phase_update_rank in [(True, 90, "0"), (False, 13, "1")]:
        code = KILLED_AT.format(phase_update_rank)
        statuses, shown = on_two_machines(tmp_path, *TRAIN, "--out", "run", code=code)
        assert sorted(statuses) == [-9, 1]
        assert "Lost touch with another process" in shown[statuses.index(1)]
    shutil.copytree(tmp_path / "0" / "run", tmp_path / "fewer")

    statuses, shown = on_two_machines(tmp_path, *TRAIN, "--out", "run")
    assert statuses == [0, 0]
    assert "Resuming after update 10" in shown[0]
    assert not shown[1]
    assert not (tmp_path / "1" / "run").exists()
    assert_same_run(tmp_path / "0" / "run", unbroken[0])

    with pytest.warns(UserWarning, match="machine.processes was 2 and is now 1"):
        fewer = seqgym.train(out=tmp_path / "fewer", resume=True, device="cpu", quiet=True)
    assert fewer.result["last"]["update"] == 20


@pytest.mark.slow
def test_torchrun_restarts_a_run_whose_process_was_killed(tmp_path, unbroken):
    once = '(False, 13, "1") and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"'
    (tmp_path / "dying.py").write_text(KILLED_AT.format(once))
    flags = [*torchrun_flags(), "--max-restarts=1", "--start-method=fork", "--run-path"]
    command = [*flags, tmp_path / "dying.py", *TRAIN, "--out", "run"]
    launch = "from torch.distributed.run import main; main()"
    with Forked(launch, *command, cwd=tmp_path, **environment(tmp_path)) as launcher:
        shown = launcher.output()
    assert launcher.returncode == 0, shown
    assert "Resuming after update 10" in shown
    assert_same_run(tmp_path / "run", unbroken[0])


@pytest.mark.slow
def test_a_program_goes_on_after_a_mistake_that_one_process_met(tmp_path):
    statuses, shown = on_two_machines(tmp_path, code=SWEEP)
    assert statuses == [0, 0]
    first, second = (text.splitlines() for text in shown)
    assert (first[0], first[3], second[0], second[3]) == ("Run", "Run", "NoneType", "NoneType")
    assert "already exists" in first[1]
    assert second[1] == f"Process 0 has stopped: {first[1]}"
    assert "The reward failed on example" in second[2]
    assert first[2] == f"Process 1 has stopped: {second[2]}"


@pytest.mark.slow
def test_only_the_writer_needs_the_folder_and_its_precision_holds(tmp_path):
    command = [word for word in TRAIN if word != "--resume"]
    code = KILLED_AT.replace("    if (self", "    assert bf16_enabled()\n    if (self").format(None)
    code = f"from seqgym.models.precision import bf16_enabled\n{code}"
    first = ["--out", "run", "--precision", "bf16"]
    command = [re.sub(r"updates=\d+", "updates=3", word) for word in command]
    assert on_two_machines(tmp_path, *command, code=code, first=first)[0] == [0, 0]


@pytest.mark.slow
def test_two_processes_pool_a_games_turns_and_share_its_evaluation(tmp_path):
    command = ["train", "--env", "Lake-v0", "--env-options", "size=2,max_turns=4,seeds=16"]
    command += ["--agent", "reinforce:credit=pooled,updates=10,evaluations=1", "--out", "run"]
    assert on_two_machines(tmp_path, *command)[0] == [0, 0]
    run = seqgym.load(tmp_path / "0" / "run", weights="final")
    assert run.evaluate() == run.result["final"]["test"]
    assert run.result["final"]["test"]["return"] > run.result["warm_start"]["test"]["return"]


@pytest.mark.slow
def test_machines_with_other_settings_are_refused(tmp_path):
    statuses, shown = on_two_machines(tmp_path, *TRAIN, "--out", "run", second=["--seed", "1"])
    assert statuses == [2, 2]
    assert all("Process 1 has other settings or data than process 0: seed." in s for s in shown)
    assert not (tmp_path / "0" / "run").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"agent": "sb3-ppo"}, "sb3-ppo trains inside stable.baselines3, in one process"),
        ({"agent": "reinforce:batch_size=2"}, "The agent .* as small as 2, and each of the 3"),
        ({"labelled": 5, "warm_start": "batch_size=4"}, "The warm start cuts its 5 examples"),
    ],
)
def test_what_cannot_be_shared_out_is_refused(keys, message):
    config = resolve(TrainOptions(**QUICK | keys))
    with pytest.raises(UsageError, match=message):
        TrainingSetup(replace(config, machine=Machine(CPU, ranks=Ranks(world_size=3))))


@pytest.mark.parametrize(("rank", "message"), [("2", "names no process"), ("0", "MASTER_ADDR")])
def test_stray_variables_get_a_clear_error(monkeypatch, tmp_path, rank, message):
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", rank)
    with pytest.raises(UsageError, match=message):
        seqgym.train(**QUICK, out=tmp_path)
