import random

import numpy as np
import pytest
import sacrebleu
from sacrebleu.significance import PairedTest
from scipy import stats

from seqgym.experiments.comparison.significance import holm, margin, paired_test, resampling
from seqgym.metrics.registry import make_metric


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
    assert paired_test([theirs.score], [resampled]).margin == pytest.approx(theirs.ci, rel=0.1)


def test_where_the_examples_add_no_noise_it_is_students_paired_test():
    ours, control = np.array([3.0, 4.5, 3.9, 5.2]), np.array([2.8, 3.1, 3.5, 3.9])
    test = paired_test(ours - control, np.repeat((ours - control)[:, None], 50, axis=1))
    theirs = stats.ttest_rel(ours, control)
    assert test.p == pytest.approx(theirs.pvalue)
    assert test.mean + test.margin == pytest.approx(theirs.confidence_interval().high)
    assert margin(ours - control) == pytest.approx(test.margin)
    assert margin([1.0]) is None


@pytest.mark.parametrize(("seeds", "seed_noise"), [(3, 0.0), (3, 0.1), (3, 1.0), (5, 0.3)])
def test_equal_methods_are_seldom_told_apart_and_unequal_ones_are(seeds, seed_noise):
    draws, counts = np.random.default_rng(0), resampling(100)[:200] / 100

    def share_of_claims(effect):
        ps = []
        for _ in range(250):
            of_examples = draws.normal(size=100) + draws.normal(size=(seeds, 100))
            differences = effect + of_examples + seed_noise * draws.normal(size=(seeds, 1))
            ps.append(paired_test(differences.mean(axis=1), differences @ counts.T).p)
        return np.mean(np.less(ps, 0.05))

    assert share_of_claims(0) < 0.1
    assert share_of_claims(0.6 + 5 * seed_noise) > 0.9


def test_identical_outputs_do_not_differ():
    assert paired_test([0, 0], np.zeros((2, 10))) == (0, 0, 1)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.005]) == pytest.approx([0.06, 0.03, 0.06, 0.02])
    assert holm([0.6, 0.7]) == [1, 1]
    assert holm([]) == []
