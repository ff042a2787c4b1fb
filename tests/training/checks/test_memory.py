"""A run that runs out of memory."""

import re
import shlex

import pytest
import torch

import seqgym
from seqgym import UsageError
from seqgym.core.errors import is_out_of_memory
from seqgym.decoding import text
from seqgym.runs.checkpoints import read_checkpoint
from seqgym.runs.folder import read_config
from seqgym.training import stepping
from tests.support import BRIEF, SMALL_SPEC, log_of, same_weights

OPTIONS = BRIEF | {"model": f"{SMALL_SPEC},dropout=0", "eval_examples": 4, "warm_start_updates": 2}
KEYS = "batch_size=4,samples=3,evaluations=1"


def allocate_too_much():
    torch.empty(2**60, dtype=torch.uint8)


def failing(monkeypatch, step):
    """The gradient of that step, counted through both phases, is the first not to fit."""
    backward, steps = stepping.backward, []

    def limited(agent, experience, accumulate, weight):
        steps.append(accumulate)
        log = backward(agent, experience, accumulate, weight)
        return allocate_too_much() if len(steps) == step else log

    monkeypatch.setattr(stepping, "backward", limited)
    return steps


def test_what_counts_as_out_of_memory():
    with pytest.raises(RuntimeError) as raised:
        allocate_too_much()
    cublas = RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate")
    assert all(
        map(is_out_of_memory, [raised.value, MemoryError(), torch.OutOfMemoryError(), cublas])
    )
    assert not any(map(is_out_of_memory, [RuntimeError("shape"), ValueError("out of memory")]))


@pytest.mark.parametrize(("agent", "step", "saved"), [("reinforce", 5, 2), ("grpo", 8, None)])
def test_it_resumes_exactly(tmp_path, monkeypatch, fresh_cache, agent, step, saved):
    """`grpo` fails in the second step of an update, so its weights are not fit to be saved."""
    options = OPTIONS | {"agent": f"{agent}:{KEYS}"}
    failing(monkeypatch, step)
    batch = r"of the agent ran out of memory on cpu. The batch has 4 sources times 3 samples, with"
    with pytest.raises(UsageError, match=rf"{batch} .*batch_size \(now 4\), samples \(now 3\)"):
        seqgym.train(**options, out=tmp_path / "cut")
    notes = read_checkpoint(tmp_path / "cut").notes
    assert (notes["update"] if notes["phase"] == "agent" else None) == saved
    runs = [seqgym.train(out=tmp_path / "cut", resume=True, quiet=True)]
    runs.append(seqgym.train(**options, out=tmp_path / "whole"))
    assert same_weights(*runs)
    logs = [
        [{k: v for k, v in r.items() if "seconds" not in k} for r in log_of(run)] for run in runs
    ]
    assert logs[0] == logs[1]


@pytest.mark.parametrize(("phase", "step"), [("warm_start", 1), ("agent", 4)])
def test_the_command_that_it_gives_goes_on_in_pieces(
    tmp_path, monkeypatch, command, fresh_cache, phase, step
):
    options = OPTIONS | {"agent": "mle:batch_size=4,evaluations=1", "updates": 2}
    steps = failing(monkeypatch, step)
    with pytest.raises(UsageError, match=r"up to \d tokens in a source and \d in an") as raised:
        seqgym.train(**options, out=tmp_path / "cut")
    command(*shlex.split(re.split("To go on: seqgym", str(raised.value))[1]))
    assert steps[step - 1 : step + 1] == [1, 2]
    assert read_config(tmp_path / "cut")[phase]["accumulate"] == 2
    whole = seqgym.train(**options, out=tmp_path / "whole")
    ours, theirs = (log_of(run, phase)[-1] for run in (tmp_path / "cut", whole))
    assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-4)


def test_accumulate_is_not_advised_where_it_would_not_help(tmp_path, monkeypatch):
    monkeypatch.setattr(seqgym.agents.Reinforce, "collect", lambda *_: allocate_too_much())
    with pytest.raises(UsageError, match="accumulate does not split, so lower batch_size"):
        seqgym.train(**OPTIONS, out=tmp_path)


def test_decoding_halves_a_batch_that_does_not_fit(finished_run, tmp_path, monkeypatch):
    sources, greedy = ["a b c", "b", "c a", "d d a b", "a"], text.greedy
    expected, most = finished_run.decode(sources), 2

    def limited(policy, batch):
        return allocate_too_much() if len(batch.lengths) > most else greedy(policy, batch)

    monkeypatch.setattr(text, "greedy", limited)
    assert finished_run.decode(sources) == expected
    most = 0
    with pytest.raises(UsageError, match="out of memory on cpu outside an update"):
        seqgym.train(**OPTIONS, out=tmp_path)
