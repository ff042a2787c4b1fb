import itertools
import random

import numpy as np
import pytest
import sacrebleu
from sacrebleu.significance import PairedTest
from scipy import stats

from seqgym.rewards.specs import make_metric
from seqgym.studies.significance import holm, margin, paired_test, resampling, verdicts


def corpus(size, *noises):
    """References, and for each noise the outputs with that share of their words replaced."""
    draws = random.Random(0)
    gold = [draws.choices("abcdefgh", k=draws.randint(4, 9)) for _ in range(size)]
    systems = [
        [" ".join("x" if draws.random() < noise else word for word in words) for words in gold]
        for noise in noises
    ]
    return [" ".join(words) for words in gold], *systems


@pytest.mark.parametrize(
    "spec", ["bleu", "chrf", "ter", "edit", "hamming", "0.3*bleu+0.7*ter", lambda h, r: len(h)]
)
def test_a_resampled_score_is_that_of_the_resampled_corpus(spec):
    first, second, outputs = corpus(12, 0.1, 0.3)
    references = [[a, b][: 1 + n % 2] for n, (a, b) in enumerate(zip(first, second, strict=True))]
    metric, counts = make_metric(spec), resampling(12)[:4]
    for row, value in zip(counts, metric.resampled(outputs, references, counts), strict=True):
        drawn = np.arange(12).repeat(row.astype(int))
        whole = metric.corpus_score([outputs[n] for n in drawn], [references[n] for n in drawn])
        assert value == pytest.approx(whole.value)


def test_the_noise_of_the_examples_is_sacrebleus():
    gold, outputs = corpus(300, 0.2)
    theirs = PairedTest(
        [("a", outputs), ("b", gold)], {"BLEU": sacrebleu.BLEU(references=[gold])}, None, "bs"
    )()[1]["BLEU"][0]
    resampled = make_metric("bleu").resampled(outputs, [[g] for g in gold], resampling(300))
    assert paired_test([theirs.score], [0], [resampled]).margin() == pytest.approx(
        theirs.ci, rel=0.1
    )


def test_where_the_examples_add_no_noise_it_is_students_paired_test():
    ours, control = np.array([3.0, 4.5, 3.9, 5.2]), np.array([2.8, 3.1, 3.5, 3.9])
    test = paired_test(ours, control)
    theirs = stats.ttest_rel(ours, control)
    assert test.p == pytest.approx(theirs.pvalue)
    assert test.mean + test.margin() == pytest.approx(theirs.confidence_interval().high)
    assert margin(ours - control) == pytest.approx(test.margin())
    assert margin([1.0]) is None


@pytest.mark.parametrize(("seeds", "seed_noise"), [(3, 0.0), (3, 0.1), (3, 1.0), (5, 0.3)])
def test_equal_methods_are_seldom_told_apart_and_unequal_ones_are(seeds, seed_noise):
    draws, counts = np.random.default_rng(0), resampling(100)[:200] / 100

    def share_of_claims(effect):
        ps = []
        for _ in range(250):
            of_examples = draws.normal(size=100) + draws.normal(size=(seeds, 100))
            differences = effect + of_examples + seed_noise * draws.normal(size=(seeds, 1))
            ps.append(
                paired_test(differences.mean(axis=1), np.zeros(seeds), differences @ counts.T).p
            )
        return np.mean(np.less(ps, 0.05))

    assert share_of_claims(0) < 0.075
    assert share_of_claims(0.6 + 5 * seed_noise) > 0.9


def with_noise_of_examples(differences, deviation):
    return paired_test(differences, np.zeros(len(differences)), [[-deviation, 0, deviation]])


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize("of_examples", [0.1, 0.4, 1.0])
def test_the_level_holds_however_the_noise_is_shared(seeds, of_examples):
    """The mean is normal and independent of the seeds' spread, whose quantiles are all tried."""
    pattern = stats.zscore(np.arange(seeds), ddof=1) * np.sqrt(seeds)
    spreads = stats.chi.ppf((np.arange(100) + 0.5) / 100, seeds - 1) / np.sqrt(seeds - 1)
    margins = [with_noise_of_examples(spread * pattern, of_examples).margin() for spread in spreads]
    assert 0.002 < 2 * stats.norm.sf(margins, scale=np.hypot(1, of_examples)).mean() <= 0.05


@pytest.mark.parametrize("differences", [[1.0], [0.9, 1.2], [0.3, 1.1, 0.9]])
def test_p_is_the_level_where_the_interval_touches_zero(differences):
    test = with_noise_of_examples(differences, 0.2)
    assert test.margin() > (margin(differences) or 0)
    touching = np.add(differences, test.margin() - test.mean)
    assert with_noise_of_examples(touching, 0.2).p == pytest.approx(0.05)


def test_the_ends_of_p():
    assert paired_test([3, 4], [3, 4]).p == paired_test([0.1 + 0.2] * 9, [0.3] * 9).p == 1
    assert with_noise_of_examples([-1, 1], 0.2).p == 1
    assert with_noise_of_examples([50], 0.2).p <= 1e-15


@pytest.mark.parametrize(("seeds", "steps"), [(2, 1), (3, 1), (5, 1), (2, 3), (3, 2)])
@pytest.mark.parametrize("chance", [0.5, 0.85])
def test_where_scores_come_in_steps_under_a_twentieth_of_null_differences_are_claimed(
    seeds, steps, chance
):
    """Every outcome of two equal agents, each of whose runs gets some of a few things right."""
    odds = stats.binom.pmf(range(steps + 1), steps, chance)
    claimed = 0
    for scores in itertools.product(range(steps + 1), repeat=2 * seeds):
        test = paired_test(scores[:seeds], scores[seeds:])
        claimed += odds[[*scores]].prod() * (abs(test.mean) > test.margin())
    assert claimed < 0.05


def test_seeds_that_all_tie_get_the_p_of_a_permutation_test():
    for seeds in (2, 3, 5):
        exact = stats.permutation_test(([1] * seeds, [0] * seeds), lambda a, b: a.mean() - b.mean())
        assert paired_test([1] * seeds, [0] * seeds).p == pytest.approx(exact.pvalue)


def test_an_interval_excludes_zero_just_where_there_is_a_claim():
    draws, seen = np.random.default_rng(0), set()
    for _ in range(60):
        gains = draws.choice([0, 1.5, 3, -3], (5, 1))
        family = [paired_test(each, np.zeros(4)) for each in gains + draws.normal(size=(5, 4))]
        for test, row in zip(family, verdicts(family), strict=True):
            is_claim = row["verdict"] != "within noise"
            assert (
                (abs(row["difference"]) > row["difference_margin"]) == is_claim == (row["p"] < 0.05)
            )
            seen.add((test.p < 0.05, is_claim))
    assert seen == {(False, False), (True, False), (True, True)}


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.005]) == pytest.approx([0.06, 0.03, 0.06, 0.02])
    assert holm([0.6, 0.7]) == [1, 1]
    assert holm([]) == []
