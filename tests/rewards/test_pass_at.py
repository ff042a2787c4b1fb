"""pass@k, against enumeration."""

import itertools
import math

import numpy as np
import pytest
import torch

import seqgym
from seqgym import UsageError
from seqgym.decoding.policy import gather_sources
from seqgym.rewards.pass_at import pass_at
from tests.support import SMALL_SPEC, every_output, log_of, mdp_of

TINY = {"env": "Tiny-v0", "model": SMALL_SPEC, "quiet": True, "device": "cpu", "updates": 2}
TINY["warm_start"] = "evaluations=1"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    options = {
        "eval_metric": "pass@4:samples=8",
        "agent": "reinforce:temperature=0.3,evaluations=2",
    }
    return seqgym.train(**TINY, **options, warm_start_updates=30, out=tmp_path_factory.mktemp("r"))


def chances_of_the_references(run):
    task, every = mdp_of("Tiny-v0").task, every_output(run.policy)
    texts = [
        task.target_tokenizer.decode(ids[mask].tolist())
        for ids, mask in zip(every.tokens[0], every.mask[0], strict=True)
    ]
    chances = []
    for index, example in enumerate(task.split("test")):
        sources = gather_sources(task.sources("test"), np.array([index]), run.policy.device)
        with torch.no_grad():
            each = run.policy.score(sources, every.tokens, every.mask).log_probs[0].sum(-1).exp()
        chances.append(each[[text in example.references for text in texts]].sum().item())
    return np.array(chances)


def test_the_estimator_is_the_share_of_subsets_with_a_right_sample_and_has_no_bias():
    outcomes = np.array([*itertools.product([False, True], repeat=5)])
    odds = np.where(outcomes, 0.3, 0.7).prod(axis=1)
    for k in range(1, 6):
        subsets = [sum(map(any, itertools.combinations(row, k))) for row in outcomes]
        assert pass_at(outcomes, k) == pytest.approx(np.divide(subsets, math.comb(5, k)))
        assert odds @ pass_at(outcomes, k) == pytest.approx(1 - 0.7**k)


@pytest.mark.parametrize("metric", [None, "nist", "bleu:effective_order=false"])
def test_it_equals_enumeration_on_tiny(run, metric):
    chances, scores = chances_of_the_references(run), run.evaluate(samples=512, metric=metric)
    assert 0.05 < chances.mean() < 0.6
    for k in (1, 2, 8):
        assert scores[f"pass@{k}"] == pytest.approx((1 - (1 - chances) ** k).mean(), abs=0.02)


def test_it_selects_checkpoints_at_its_own_temperature_and_repeats(run, command):
    logged = [line["valid_pass@4"] for line in log_of(run) if "valid_pass@4" in line]
    assert run.result["selected_by"] == "pass@4"
    assert logged[0] == run.result["warm_start"]["valid"]["pass@4"]
    assert run.evaluate("valid")["pass@4"] == max(logged[1:])
    printed = command("evaluate", run.folder, "--weights", "final", "--samples", 2)
    assert f"pass@2 {run.evaluate(samples=2)['pass@2']:.4f}  pass@2|samples:2" in printed


def test_a_reward_with_no_one_full_mark_is_refused(run):
    with pytest.raises(UsageError, match="but outputs got 5 and"):
        run.evaluate(metric=lambda text, _: 5 + len(text), samples=4)


def is_short(text, _):
    return float(len(text) < 2)


def test_in_a_sum_the_named_term_decides(run):
    alone = run.evaluate(metric=is_short, samples=4)["pass@2"]
    summed = {"metric": ["bleu", (0.1, is_short)], "eval_metric": "pass@2:samples=4,term=is_short"}
    assert 0 < run.evaluate(**summed)["pass@2"] == alone < 1


@pytest.mark.parametrize(
    ("env", "keys"), [("Trap-v0", "length=8"), ("Guess-v0", "numbers=2,turns=1")]
)
def test_a_best_output_of_a_diagnostic_and_a_win_in_a_game_are_right(env, keys, tmp_path):
    agent = "reinforce:learning_rate=0,evaluations=1"
    options = {"env_options": keys, "updates": 1, "eval_examples": 16, "quiet": True}
    scores = seqgym.train(env, agent=agent, **options, out=tmp_path).evaluate(samples=128)
    assert scores["pass@1"] == pytest.approx(2**-7 if env == "Trap-v0" else 0.5, rel=0.5)
    assert scores["pass@8"] > 1.5 * scores["pass@1"]


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"metric": "pass@2"}, "alone, as eval_metric"),
        ({"eval_metric": "bleu+pass@2"}, "alone, as eval_metric"),
        ({"eval_metric": "pass@0"}, "k must be"),
        ({"eval_metric": "pass@8:samples=4"}, "at least 8 samples"),
        ({"eval_metric": "pass@8", "metric": "bleu+exact"}, "term=NAME, with one of bleu, exact"),
        ({"eval_metric": "pass@8", "metric": "embedding:model=a/b"}, "calls none right"),
    ],
)
def test_mistakes(keywords, message):
    with pytest.raises(UsageError, match=message):
        mdp_of("Tiny-v0", **keywords)
