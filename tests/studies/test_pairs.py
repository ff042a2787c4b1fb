"""The table of all pairs, and the bands on the curves."""

import csv
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from scipy import stats

from seqgym.studies.comparison import plots, tables
from seqgym.studies.comparison.summary import Series, _pairs
from seqgym.studies.significance import resampling
from tests.studies.comparing import ALONE, compare


def test_a_pair_is_tested_as_a_comparison_of_those_two_would_be(tmp_path):
    agents = ["reinforce:learning_rate=0.03", "mrt:learning_rate=0.02", "grpo:learning_rate=0.05"]
    whole = compare(tmp_path, **ALONE, agents=agents)
    written = [*csv.DictReader((tmp_path / "pairs.csv").read_text().splitlines())]
    assert [(row["agent"], row["against"]) for row in written] == [
        (agents[1], agents[0]),
        (agents[2], agents[0]),
        (agents[2], agents[1]),
    ]
    pair, alone = whole.pairs[-1], compare(tmp_path, **ALONE, agents=agents[1:]).rows[-1]
    assert pair["difference"] == alone["difference"] != 0
    assert pair["difference_margin"] >= alone["difference_margin"]
    assert pair["p"] >= alone["p"]
    (line,) = [line for line in str(whole).splitlines() if line.startswith(f"3 {agents[2]}")]
    assert line.rstrip("*").endswith(f"{pair['difference']:+.4f} ± {pair['difference_margin']:.4f}")


def test_the_pairs_of_many_agents_are_each_shown_once_in_narrow_tables():
    pairs = [
        {"agent": f"a{row}", "against": f"a{column}", "difference": 100 * row + column}
        | {"difference_margin": None, "p": 1, "beam": None}
        for column in range(1, 13)
        for row in range(column + 1, 13)
    ]
    lineup = mock.Mock(**{"setup.validate.digits": 0})
    shown = tables.pair_tables(SimpleNamespace(pairs=pairs, lineup=lineup))
    assert [len(table.headings) for table in shown] == [6, 6, 2]
    cells = [
        (100 * int(label.split()[0]) + int(heading), int(cell))
        for table in shown
        for label, *row in table.cells
        for heading, cell in zip(table.headings[1:], row, strict=True)
        if cell
    ]
    assert sorted(cells) == sorted((pair["difference"],) * 2 for pair in pairs)


@pytest.mark.parametrize("seeds", [2, 5])
def test_among_equal_agents_any_claim_at_all_is_rare_and_a_better_one_is_found(seeds):
    draws, counts = np.random.default_rng(0), resampling(50)[:100] / 50

    def agent(label, gain):
        scores = (
            gain
            + draws.normal(size=50)
            + draws.normal(size=(seeds, 50))
            + 0.2 * draws.normal(size=(seeds, 1))
        )
        tests = [
            {"score": each.mean(), "resampled": counts @ each, "search": ""} for each in scores
        ]
        return Series(label, {seed: {"tests": [test]} for seed, test in enumerate(tests)})

    def claims(*gains):
        rows = _pairs([agent(f"{n}", gain) for n, gain in enumerate(gains)], 0, 1)
        return [(row["agent"], row["verdict"]) for row in rows if row["verdict"] != "within noise"]

    assert np.mean([bool(claims(0, 0, 0, 0)) for _ in range(100)]) <= 0.05
    assert claims(0, 0, 100) == [("2", "better")] * 2


def test_a_curve_lies_in_the_interval_of_its_seeds():
    ends = [2.0, 3.0, 7.0]
    found = {
        n: {"log": [{"episodes": 0, "valid": 1}, {"episodes": 9, "valid": end}]}
        for n, end in enumerate(ends)
    }
    (band,) = plots._curves([Series("a", found)], [("episodes", "valid", "")]).axes[0].collections
    heights = band.get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == pytest.approx(
        stats.t.interval(0.95, 2, 4, stats.sem(ends))
    )
