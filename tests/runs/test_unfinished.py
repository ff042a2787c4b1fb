"""A run that has not finished loads, decodes and starts others."""

import shutil

import pytest
import torch

import seqgym
from seqgym import UsageError
from seqgym.cli.main import main
from seqgym.runs.tensors import read_tensors
from tests.runs.folders import flip_a_bit
from tests.support import BRIEF, at, interrupting

NEXT = {"agent": "mle:evaluations=2", "updates": 2, "quiet": True, "device": "cpu"}


def cut(out, phase, update, **options):
    with pytest.raises(KeyboardInterrupt):
        seqgym.train(**BRIEF | options, callbacks=[interrupting(phase, update)], out=out)
    return out


def weights(folder, name):
    return seqgym.load(folder, weights=name).model.state_dict()


def assert_equal(first, second):
    torch.testing.assert_close(first, second, atol=0, rtol=0)


@pytest.mark.parametrize(
    "agent",
    ["ppo:batch_size=4", "hinge:beam=3", "sb3-a2c:n_envs=4", "sb3-dqn:n_envs=4,batch_size=8"],
)
def test_last_is_what_a_run_that_ended_there_has(tmp_path, agent):
    options = {"agent": f"{agent},evaluations=2"}
    ended = seqgym.train(**BRIEF | options, callbacks=[at("agent", 2)], out=tmp_path / "ended")
    folder = cut(tmp_path / "cut", "agent", 2, **options)
    files = {path: path.read_bytes() for path in folder.iterdir()}
    for name in ("last", "warm_start"):
        assert_equal(weights(folder, name), weights(ended.folder, name))
        assert seqgym.load(folder, weights=name).evaluate() == ended.result[name]["test"]
    assert {path: path.read_bytes() for path in folder.iterdir()} == files
    with pytest.raises(UsageError, match=r"no final weights yet.*--weights last.*--resume"):
        seqgym.load(folder)


def test_in_and_just_after_the_warm_start(tmp_path, fresh_cache, capsys):
    early = cut(tmp_path / "early", "warm_start", 3)
    assert seqgym.load(early, weights="last").update == 3
    with pytest.raises(UsageError, match="no warm_start weights yet"):
        seqgym.load(early, weights="warm_start")
    main(["evaluate", str(early), "--weights", "last"])
    assert "12 examples" in capsys.readouterr().out
    (early / "checkpoint.safetensors").unlink()
    with pytest.raises(UsageError, match="no last weights yet"):
        seqgym.load(early, weights="last")
    later = cut(tmp_path / "later", "agent", 0)
    assert_equal(weights(later, "last"), read_tensors(later / "warm_start.safetensors")[0])


def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path):
    flip_a_bit(cut(tmp_path, "agent", 4) / "checkpoint.safetensors")
    with pytest.warns(UserWarning, match="the one before"):
        assert seqgym.load(tmp_path, weights="last").update == 2


def test_it_serves_as_init(tmp_path):
    folder = cut(tmp_path / "cut", "agent", 2)
    for number, (name, given) in enumerate(
        [
            ("last", {"init": folder}),
            ("warm_start", {"init": folder, "weights": "warm_start"}),
            ("warm_start", {"init": seqgym.load(folder, weights="warm_start")}),
        ]
    ):
        run = seqgym.train(**given, **NEXT, out=tmp_path / str(number))
        assert_equal(weights(run.folder, "warm_start"), weights(folder, name))


def test_a_run_that_started_from_it_resumes_after_it_has_gone_on(tmp_path):
    first = cut(tmp_path / "first", "agent", 2)
    whole = seqgym.train(init=first, **NEXT, out=tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        seqgym.train(init=first, **NEXT, callbacks=[interrupting("agent", 1)], out=tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    seqgym.train(out=first, resume=True, quiet=True, device="cpu")
    for name, command in [("a", {"device": "cpu"}), ("b", NEXT | {"init": first})]:
        run = seqgym.train(**command, out=tmp_path / name, resume=True)
        assert run.weights_hash == whole.weights_hash
