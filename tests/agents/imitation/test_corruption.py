"""The distributions of RAML and SwitchOut, against enumeration and the papers' formulas."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from seqgym.agents.imitation import corruption

ORDINARY = np.array([4, 5, 7])


def assert_drawn_from(weights, draw, count=6000):
    random = np.random.default_rng(0)
    seen = Counter(draw(random) for _ in range(count))
    assert seen.keys() <= {key for key, weight in weights.items() if weight}
    expected = {key: count * weight / sum(weights.values()) for key, weight in weights.items()}
    common = [key for key in expected if expected[key] >= 5]
    table = np.array([(seen[key], expected[key]) for key in common])
    if (rest := count - table.sum(axis=0))[1] > 1e-6:
        table = np.vstack([table, rest])
    assert len(table) > 3
    assert chisquare(*table.T).pvalue > 0.001


def differences(first, second):
    return sum(a != b for a, b in zip(first, second, strict=True))


def test_hamming_raml_draws_each_output_by_its_payoff():
    gold, temperature = (4, 7, 7), 1.5
    outputs = itertools.product(ORDINARY, repeat=3)
    weights = {
        o: math.exp(-differences(o, gold) * (1 + math.log(3)) / temperature) for o in outputs
    }

    def draw(random):
        tokens, distance = corruption.substituted(np.array(gold), ORDINARY, temperature, random)
        assert distance == differences(tokens, gold)
        return tuple(tokens)

    assert_drawn_from(weights, draw)


@pytest.mark.parametrize(("m", "v", "temperature"), [(20, 61, 0.6), (3, 5, 1.0), (0, 9, 0.8)])
def test_the_number_of_edits_follows_the_papers_count(m, v, temperature):
    def count(e):
        ways = (math.comb(m, s) * math.comb(m + e - 2 * s, e - s) for s in range(min(m, e) + 1))
        return v**e * sum(ways)

    weights = [count(e) * math.exp(-e * (1 + math.log(v)) / temperature) for e in range(2 * m + 1)]
    found = corruption.edit_distribution(m, v, temperature)
    np.testing.assert_allclose(found, np.array(weights) / sum(weights), rtol=1e-9)


def test_the_papers_example_leaves_61_percent_untouched():
    assert corruption.edit_distribution(20, 61, 0.6)[0] == pytest.approx(0.61, abs=0.01)
    assert np.isfinite(corruption.edit_distribution(500, 50_000, 0.9)).all()


def test_edit_raml_draws_evenly_from_the_ways_to_make_its_edits():
    """A way keeps, replaces or deletes each token, and inserts before kept ones or at the end."""
    gold, ordinary, temperature = (4, 5), [4, 5], 1.3
    payoff, weights = math.exp(-(1 + math.log(2)) / temperature), Counter()

    def ways(rest, left):
        if left and rest:
            for new in [(), *((id_,) for id_ in ordinary if id_ != rest[0])]:
                yield from (new + way for way in ways(rest[1:], left - 1))
        for count in range(left + 1):
            for inserted in itertools.product(ordinary, repeat=count):
                if rest:
                    yield from (inserted + rest[:1] + way for way in ways(rest[1:], left - count))
                elif count == left:
                    yield inserted

    for edits in range(5):
        for output in ways(gold, edits):
            weights[output, edits] += payoff**edits

    def draw(random):
        tokens, edits = corruption.edited(np.array(gold), np.array(ordinary), temperature, random)
        return tuple(tokens), edits

    assert_drawn_from(weights, draw, 4000)


def test_switchout_has_no_counting_term_and_leaves_special_tokens():
    gold, temperature, weights = (4, 3, 7, 5, 9), 2.0, Counter()
    for a, b, c in itertools.product(ORDINARY, repeat=3):
        changed = differences(output := (a, 3, b, c, 9), gold)
        for n in range(4):
            chance = (n / 3 / 2) ** changed * (1 - n / 3) ** (3 - changed)
            weights[output] += math.exp(-n / temperature) * chance
    assert_drawn_from(
        weights,
        lambda random: tuple(
            corruption.switched_out(np.array(gold), ORDINARY, temperature, random)
        ),
    )


@pytest.mark.parametrize(("drops", "expected"), [(True, [7000, 1500]), (False, [7000, 3000])])
def test_noise_blanks_and_drops(drops, expected):
    noised = corruption.noised(np.full(10_000, 5), 0.3, 3, drops, np.random.default_rng(0))
    assert [np.count_nonzero(noised == id_) for id_ in (5, 3)] == pytest.approx(expected, rel=0.06)


def test_one_ordinary_token_has_no_other_to_become():
    one, random = np.array([4]), np.random.default_rng(0)
    for _ in range(20):
        assert corruption.switched_out(one, one, 9, random) == one
        assert corruption.substituted(one, one, 9, random) == (one, 0)
