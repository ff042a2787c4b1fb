"""The script that tests a comparison again, with each run at its best length."""

import csv

import pytest
import torch

import seqgym
from experiments import free_length
from tests.studies.comparing import compare
from tests.support import SMALL_SPEC, write_jsonl


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    folder = tmp_path_factory.mktemp("free-length")
    pairs = [(f"{n} {'x ' * (n % 5)}", f"a b c {'d ' * (n % 5)}.") for n in range(200)]
    return compare(
        folder / "out",
        data=write_jsonl(folder / "pairs.jsonl", pairs),
        tokenizer="word",
        model=SMALL_SPEC,
        warm_start="evaluations=1,learning_rate=0.02",
        warm_start_updates=20,
        agents=["mle:learning_rate=0.02", "raml:learning_rate=0.1"],
        no_controls=True,
        seeds=2,
        updates=3,
        evaluations=1,
        jobs=1,
        quiet=True,
    )


def retested(comparison, name):
    free_length.retest(comparison.folder)
    with (comparison.folder / f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_the_penalty_falls_on_the_full_stop_and_the_end_alone(comparison):
    plain = seqgym.load(comparison.folder / comparison.runs[-1]["folder"]).policy
    policy = free_length.Penalized(plain.model, plain.tokenizer, plain.max_length, penalty=2)
    hidden, tokens = torch.ones(1, 16), plain.tokenizer.tokens
    lowered = (plain.logits(hidden) - policy.logits(hidden))[0].tolist()
    found = {token: change for token, change in zip(tokens, lowered, strict=True) if change}
    assert found == pytest.approx({".": 2, tokens[plain.tokenizer.eos_id]: 2})


def test_with_no_penalty_it_repeats_the_comparison(comparison, monkeypatch):
    monkeypatch.setattr(free_length, "PENALTIES", (0.0,))
    found, wanted = retested(comparison, "free-length")[1], comparison.rows[-1]
    assert wanted["difference"]
    assert (found["agent"], found["verdict"]) == (wanted["agent"], wanted["verdict"])
    for key in ("test", "test_margin", "difference", "difference_margin", "p"):
        assert float(found[key]) == pytest.approx(wanted[key], rel=1e-4)


def test_a_run_gets_the_penalty_that_is_best_on_validation(comparison, monkeypatch):
    def first_run(*penalties):
        monkeypatch.setattr(free_length, "PENALTIES", penalties)
        return retested(comparison, "free-length-runs")[0]

    worse, better = sorted([first_run(-50.0), first_run(50.0)], key=lambda run: float(run["valid"]))
    assert worse["valid"] != better["valid"]
    assert first_run(-50.0, 50.0) == first_run(50.0, -50.0) == better


@pytest.mark.parametrize("last", ["mle,0,b,", "raml,0,b,Out of memory"])
def test_a_second_rate_or_a_failed_run_is_refused(tmp_path, last):
    (tmp_path / "runs.csv").write_text(f"agent,seed,folder,error\nmle,0,a,\n{last}\n")
    with pytest.raises(SystemExit, match="one finished run"):
        free_length.retest(tmp_path)
