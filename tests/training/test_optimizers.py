"""Muon, against torch's own."""

import copy

import pytest
import torch
from torch import nn

import seqgym
from seqgym.config.schedule import Schedule
from seqgym.training.optimizers import make_optimizer
from tests.support import BRIEF, interrupting, same_weights


def test_a_square_embedding_hides_no_matrix_from_muon():
    model = nn.Sequential(nn.Embedding(8, 8), nn.Linear(8, 8))
    optimizer = make_optimizer(model, [*model.parameters()], [], Schedule(optimizer="muon"))
    assert set(optimizer.param_groups[-1]["params"]) == {model[1].weight}


def test_hidden_matrices_move_as_under_torchs_muon_and_the_rest_as_under_adamw():
    torch.manual_seed(0)
    ours = nn.Sequential(nn.Embedding(7, 8), nn.Linear(8, 24), nn.Linear(24, 8), nn.Linear(8, 7))
    theirs, start = copy.deepcopy(ours), copy.deepcopy(ours)
    schedule = Schedule(optimizer="muon", weight_decay=0.1)
    optimizer = make_optimizer(ours, [*ours.parameters()], [], schedule)
    for group in optimizer.param_groups:
        group["lr"] = 0.01
    rates = {"lr": 0.01, "betas": (0.9, 0.98)}
    others = [
        torch.optim.Muon(
            [theirs[1].weight, theirs[2].weight],
            0.01,
            0.1,
            0.9,
            ns_steps=4,
            adjust_lr_fn="match_rms_adamw",
        ),
        torch.optim.AdamW([theirs[0].weight, theirs[3].weight], weight_decay=0.1, **rates),
        torch.optim.AdamW([layer.bias for layer in theirs[1:]], weight_decay=0, **rates),
    ]
    for _ in range(4):
        for first, second in zip(ours.parameters(), theirs.parameters(), strict=True):
            first.grad = second.grad = torch.randn_like(first)
        for each in (optimizer, *others):
            each.step()
    for weights in zip(*(model.parameters() for model in (ours, theirs, start)), strict=True):
        first, second, before = weights
        assert (first - second).norm() < 0.03 * (second - before).norm()  # torch's is in bfloat16.


@pytest.mark.parametrize("model", [BRIEF["model"], "conv:width=8"])
def test_a_run_resumes_exactly_with_the_optimizer_that_it_began_with(tmp_path, model):
    options = BRIEF | {"model": model, "agent": "a2c:batch_size=4,evaluations=2,optimizer=muon"}
    with pytest.raises(KeyboardInterrupt):
        seqgym.train(**options, out=tmp_path / "cut", callbacks=[interrupting("agent", 2)])
    resumed = seqgym.train(out=tmp_path / "cut", resume=True, quiet=True)
    assert same_weights(resumed, seqgym.train(**options, out=tmp_path / "whole"))
    options["agent"] = "a2c:batch_size=4,evaluations=2"
    assert not same_weights(resumed, seqgym.train(**options, out=tmp_path / "adamw"))
