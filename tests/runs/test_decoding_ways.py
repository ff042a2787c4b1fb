"""Samples, n-best lists and minimum Bayes risk, against every output of a small model."""

import json
import math
from collections import Counter
from dataclasses import replace

import pytest
import sacrebleu
import torch

import seqgym
from seqgym import UsageError
from seqgym.decoding.policy import GlobalScores, Sources
from tests.support import QUICK, every_output


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    options = {
        "env_options": "length=2,vocabulary=2",
        "max_length": 2,
        "updates": 1,
        "metric": "chrf",
    }
    return seqgym.train(**QUICK | options, out=tmp_path_factory.mktemp("run"))


def every_text(run, source, temperature=1.0):
    """Each possible output's log-probability and length."""
    policy, ids = replace(run.policy, temperature=temperature), run.tokenizers[0].encode(source)
    outputs, sources = every_output(policy), Sources(torch.tensor([ids]), torch.tensor([len(ids)]))
    totals = policy.score(sources, outputs.tokens, outputs.mask).log_probs.sum(dim=-1)[0].tolist()
    rows = zip(outputs.tokens[0].tolist(), outputs.lengths[0].tolist(), totals, strict=True)
    return {policy.tokenizer.decode(tokens[:n]): (total, n) for tokens, n, total in rows}


@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_samples_come_as_often_as_their_log_probabilities_say(run, temperature):
    _, blank, drawn = run.sample(["b", " ", "a b"], 4000, temperature, seed=1)
    truth, counts = every_text(run, "a b", temperature), Counter(each.text for each in drawn)
    assert (blank, len(drawn)) == ([], 4000)
    assert [each.log_prob for each in drawn] == pytest.approx(
        [truth[e.text][0] for e in drawn], abs=1e-4
    )
    assert (
        max(abs(counts[text] / 4000 - math.exp(total)) for text, (total, _) in truth.items()) < 0.03
    )


def test_a_seed_repeats_samples_and_leaves_the_global_generator_alone(run):
    state = torch.get_rng_state()
    assert (
        run.sample(["a"], 9, seed=1) == run.sample(["a"], 9, seed=1) != run.sample(["a"], 9, seed=2)
    )
    assert state.equal(torch.get_rng_state())


def test_a_wide_nbest_list_is_every_output_in_the_beams_order(run):
    truth, (found,) = every_text(run, "a b"), run.nbest(["a b"], 20)
    assert [each.text for each in found] == sorted(truth, key=lambda t: -truth[t][0] / truth[t][1])
    assert run.nbest(["a b"], 3)[0][0].text == run.decode(["a b"], beam=3)[0]


@pytest.mark.parametrize("scores", [None, GlobalScores(beam=2, offset=3.0)])
def test_an_nbest_list_has_log_probabilities_under_any_search(run, monkeypatch, scores):
    truth = {text: total for text, (total, _) in every_text(run, "b").items()}
    monkeypatch.setattr(run, "policy", replace(run.policy, global_scores=scores))
    assert dict(run.nbest(["b"], 20)[0]) == pytest.approx(truth, abs=1e-4)


def shorter(hypothesis, references):
    return len(references[0]) - len(hypothesis)


@pytest.mark.parametrize(
    ("utility", "score"),
    [(None, lambda h, r: sacrebleu.sentence_chrf(h, r).score), (shorter, shorter)],
)
def test_mbr_takes_the_sample_with_the_best_mean_utility(run, utility, score):
    sources = ["a", "b", "a b", "b b"]
    chosen = run.decode(sources, mbr=12, utility=utility, seed=3)
    for text, drawn in zip(chosen, run.sample(sources, 12, seed=3), strict=True):
        totals = {a.text: sum(score(a.text, [b.text]) for b in drawn) for a in drawn}
        assert totals[text] == pytest.approx(max(totals.values()))


def test_the_flags_of_decode(run, command, tmp_path):
    (file := tmp_path / "sources.txt").write_text("a b\n\nb\n")
    sources = ["a b", "", "b"]
    for flags, expected in [
        (["--sample", 3, "--temperature", 2, "--seed", 5], run.sample(sources, 3, 2, seed=5)),
        (["--nbest", 2], run.nbest(sources, 2)),
    ]:
        lines = command("decode", run.folder, file, *flags).splitlines()
        assert [*map(json.loads, lines)] == [[each._asdict() for each in row] for row in expected]
    printed = command("decode", run.folder, file, "--mbr", 5, "--utility", "edit")
    assert printed.splitlines() == run.decode(sources, mbr=5, utility="edit", seed=0)
    for flags in (["--mbr", 2, "--nbest", 2], ["--temperature", 2], ["--sample", 0]):
        with pytest.raises(SystemExit, match="2"):
            command("decode", run.folder, file, *flags)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.sample("a b", 2), "list of strings"),
        (lambda run: run.sample(["a"], 2, temperature=0), "temperature must be"),
        (lambda run: run.nbest([[{"role": "user"}]], 2), "A chat has a message"),
        (lambda run: run.decode(["a"], beam=2, mbr=2), "give one of them"),
        (lambda run: run.decode(["a"], utility="bleu"), "needs mbr"),
        (lambda run: run.decode(["a"], mbr=2, utility="checker"), "compares two samples"),
    ],
)
def test_mistakes_are_explained(run, call, message):
    with pytest.raises(UsageError, match=message):
        call(run)
