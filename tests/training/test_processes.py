"""Signals, a full disk and a shared folder or cache, with real processes."""

import signal
import time

import pytest

import seqgym
from seqgym import UsageError
from seqgym.runs.tensors import read_tensors
from tests.processes import COMMAND, Forked
from tests.runs.folders import assert_same_run
from tests.support import QUICK, write_jsonl

pytestmark = pytest.mark.slow
SETTINGS = [
    *("--model", QUICK["model"], "--device", "cpu", "--eval-examples", "20", "--max-length", "10"),
    *("--warm-start", "updates=120,batch_size=4,evaluations=6"),
    *(
        "--agent",
        "reinforce:updates=60,baseline=state,replay=3,batch_size=2,samples=2,evaluations=6",
    ),
]


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    pairs = [(" ".join(f"{n:b}"), " ".join(f"{n:b}"[::-1])) for n in range(200)]
    return ["--data", write_jsonl(tmp_path_factory.mktemp("data") / "a.jsonl", pairs), *SETTINGS]


def started(out, *arguments, cache=None, largest_file=None, before=""):
    """Each folder has a cache of its own, so that its warm start is really trained."""
    if largest_file:
        before = f"import resource as r; r.setrlimit(r.RLIMIT_FSIZE, [{largest_file}] * 2)"
    command = ["train", "--resume", "--out", out, *arguments]
    return Forked(f"{before}\n{COMMAND}", *command, SEQGYM_CACHE=cache or f"{out}-cache")


def finished(out, *arguments, **options):
    with started(out, *arguments, **options) as child:
        shown = child.output()
        assert "Traceback" not in shown
        return child.returncode, shown


def wait_for(child, out, phase, update):
    log = out / "metrics.jsonl"
    while not (log.exists() and f'"{phase}", "update": {update},' in log.read_text()):
        assert child.returncode is None, child.output()
        time.sleep(0.005)


@pytest.fixture(scope="module")
def whole(tmp_path_factory, arguments):
    out = tmp_path_factory.mktemp("whole") / "run"
    assert finished(out, *arguments)[0] == 0
    return out


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_a_signal_in_each_phase_changes_nothing(tmp_path, arguments, whole, number, status):
    out = tmp_path / "run"
    for moment in [("warm_start", 50), ("agent", 20)]:
        with started(out, *arguments) as child:
            wait_for(child, out, *moment)
            child.send_signal(number)
            shown = child.output()
        assert child.returncode == status
        assert status < 0 or shown.endswith(f"To go on: seqgym train --resume --out {out}\n")
    status, shown = finished(out, "--device", "cpu")
    assert (status, "Resuming after update" in shown) == (0, True)
    assert_same_run(whole, out)


def test_a_kill_in_the_middle_of_each_kind_of_write(tmp_path, arguments, whole):
    """Just before the new file takes its name; for a checkpoint, the old one has given it up."""
    out = tmp_path / "run"
    for name, count in [
        ("config.toml", 1),
        ("checkpoint.safetensors", 3),
        ("warm_start.safetensors", 1),
        ("result.json", 1),
    ]:
        hook = (
            "import os, sys; seen = []\n"
            "def hook(event, given):\n"
            f"    if event == 'os.rename' and str(given[1]).endswith({name!r}): seen.append(1)\n"
            f"    if len(seen) == {count}: seen.clear(); os.kill(os.getpid(), 9)\n"
            "sys.addaudithook(hook)"
        )
        assert finished(out, *arguments, before=hook)[0] == -9
        assert len(list(out.glob(f".{name}.*.partial"))) == len(list(out.glob(".*.partial"))) == 1
    assert finished(out, *arguments)[0] == 0
    assert_same_run(whole, out)
    assert not list(out.glob(".*.partial"))


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path, arguments, whole):
    out = tmp_path / "run"
    with started(out, *arguments) as child:
        wait_for(child, out, "warm_start", 40)
    saved = {path: path.read_bytes() for path in out.glob("checkpoint*")}
    for largest_file in (300, 50_000):  # The first stops the log, and the second the checkpoint.
        status, shown = finished(out, *arguments, largest_file=largest_file)
        assert (status, f"Cannot write to {out}: File too large" in shown) == (2, True)
        assert {path: path.read_bytes() for path in out.glob("checkpoint*")} == saved
        assert not list(out.glob(".*.partial"))
    assert finished(out, *arguments)[0] == 0
    assert_same_run(whole, out)


def test_a_second_process_is_kept_out_of_the_folder(tmp_path, arguments, whole):
    out = tmp_path / "run"
    with started(out, *arguments) as child:
        wait_for(child, out, "warm_start", 20)
        child.send_signal(signal.SIGSTOP)
        with pytest.raises(UsageError, match="Another process is training"):
            seqgym.train(out=out, resume=True, device="cpu")
        child.send_signal(signal.SIGCONT)
        child.output()
    assert_same_run(whole, out)


def test_processes_share_a_cache_and_mend_a_damaged_one(tmp_path, arguments, whole):
    cache = tmp_path / "cache"
    with started(tmp_path / "a", *arguments, cache=cache) as child:
        assert finished(tmp_path / "b", *arguments, cache=cache)[0] == 0
        child.output()
    tokenizer, warm_start = sorted(path for path in cache.rglob("*") if path.is_file())
    for path in (tokenizer, warm_start):
        path.write_bytes(path.read_bytes()[:-9])
    assert finished(tmp_path / "c", *arguments, cache=cache)[0] == 0
    assert read_tensors(warm_start)[1]["log"][-1]["update"] == 120
    for name in "abc":
        assert_same_run(whole, tmp_path / name)
