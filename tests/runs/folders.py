"""Reading and comparing run folders."""

import json

import torch

import seqgym


def records(folder, phase=None):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [
        line | {"seconds": 0, "training_seconds": 0}
        for line in lines
        if phase in (None, line["phase"])
    ]


def weights(folder):
    names = ("warm_start", "final", "last")
    return [seqgym.load(folder, weights=name).model.state_dict() for name in names]


def assert_same_weights(first, second):
    torch.testing.assert_close(weights(first), weights(second), atol=0, rtol=0)


def assert_same_run(first, second):
    assert_same_weights(first, second)
    assert records(first) == records(second)


def flip_a_bit(path, place=-5):
    content = bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)
