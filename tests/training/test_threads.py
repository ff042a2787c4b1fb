"""A small model trains on one thread, unless the user or a stored run says otherwise."""

import pytest
import torch

import seqgym
from seqgym.core import process as threads
from tests.support import BRIEF, interrupting

# Two threads that share a busy core wait for each other at every product, so there are few.
LEAST = BRIEF | {"env_options": "length=1,vocabulary=3", "max_length": 2, "eval_examples": 1}
LEAST |= {"model": "conv:width=4", "tokenizer": "tag", "metric": "hamming", "warm_start_updates": 0}
LEAST |= {"agent": "mle:batch_size=1,evaluations=2", "updates": 2}


@pytest.fixture(autouse=True)
def _two_threads():
    with threads.keeping_threads():
        torch.set_num_threads(2)
        yield


@pytest.mark.parametrize(
    ("is_left_to_us", "few", "expected"), [(True, 10**6, 1), (True, 100, 2), (False, 10**6, 2)]
)
def test_only_a_small_model_gets_one(tmp_path, monkeypatch, is_left_to_us, few, expected):
    monkeypatch.setattr(threads, "_is_left_to_us", is_left_to_us)
    monkeypatch.setattr(threads, "_FEW_WEIGHTS", few)
    run = seqgym.train(**LEAST, out=tmp_path)
    assert (run.config["machine"]["threads"], torch.get_num_threads()) == (expected, 2)


def test_a_run_goes_on_with_the_threads_that_it_began_with(tmp_path, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        seqgym.train(**LEAST, callbacks=[interrupting("agent", 1)], out=tmp_path)
    monkeypatch.setattr(threads, "_is_left_to_us", True)
    seen = set()
    watch = [lambda _: seen.add(torch.get_num_threads())]
    seqgym.train(out=tmp_path, resume=True, quiet=True, callbacks=watch)
    assert seen == {2}
