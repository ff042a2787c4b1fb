"""The published figures are those that the experiment files gave."""

import io
import itertools
import re
import tomllib
from dataclasses import replace

import pytest
from matplotlib.image import imread

from experiments import g2p, picture, tables
from seqgym.agents.registry import NAMES
from seqgym.studies.comparison.lineup import CONTROLS, line_up
from seqgym.studies.experiment_file import with_experiment
from seqgym.studies.options import CompareOptions
from tests.manual import page
from tests.support import shared_data

PLANS = {
    path.stem: tomllib.loads(path.read_text("utf-8"))
    for path in sorted(tables.EXPERIMENTS.glob("*.toml"))
}
COMPARISONS = [name for name in PLANS if "tasks" not in PLANS[name]]
CORPORA = {name: name for name in ("multi30k", "cogs", "g2p")}
CORPORA |= {"tagging": "ud-ewt", "t5": "multi30k"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.download] * ("t5" in name)) for name in COMPARISONS],
)
def test_an_experiment_file_is_accepted_and_has_the_control(name):
    if corpus := CORPORA.get(name.split("-")[0]):
        shared_data(corpus)
    options = with_experiment(CompareOptions, {"experiment": tables.EXPERIMENTS / f"{name}.toml"})
    if name == "teacher":  # Its teacher takes minutes to train.
        options = replace(options, agents={"reinforce": options.agents["reinforce"]})
    lineup, agents = line_up(options), [*options.agents]
    assert {entry.label for entry in lineup.entries} >= {*agents}
    is_among_rivals = name.endswith(("teacher", "-short", "-tuning", "-sources"))
    mle = next((spec for spec in agents if spec.partition(":")[0] == "mle"), "mle")
    assert lineup.yardstick.label == PLANS[name].get(
        "against", agents[0] if is_among_rivals else mle
    )


@pytest.mark.parametrize("name", COMPARISONS)
def test_every_run_of_an_experiment_is_published(name):
    plan = PLANS[name]
    named = {spec.partition(":")[0] for spec in plan["agents"]}
    agents = [*(() if plan.get("no_controls") else {*CONTROLS} - named), *plan["agents"]]
    rates = len(plan.get("learning_rates", [None]))
    seeds = range(plan.get("seed", 0), plan.get("seed", 0) + plan["seeds"])
    languages = g2p.LANGUAGES if name == "g2p" else [""]
    planned = itertools.product([tables.WARM_START, *agents * rates], seeds, languages)
    runs = [row for row in tables.read(f"{name}/runs") if row["test"]]
    found = [
        (row.get("label", row["agent"]), int(row["seed"]), row.get("language", "")) for row in runs
    ]
    assert sorted(found) == sorted(planned)


@pytest.mark.parametrize("name", sorted(PLANS.keys() - {*COMPARISONS}))
def test_every_run_of_a_scorecard_is_published(name):
    plan = PLANS[name]
    runs = [row for row in tables.read(f"{name}/runs") if row["score"]]
    cells = [(row["label"], row["task"], row["length"]) for row in tables.read(f"{name}/results")]
    assert [{cell[n] for cell in cells} for n in (0, 1)] == [{*plan["agents"]}, {*plan["tasks"]}]
    planned = itertools.product(cells, range(plan["seed"], plan["seed"] + plan["seeds"]))
    found = [((row["label"], row["task"], row["length"]), int(row["seed"])) for row in runs]
    assert sorted(found) == sorted(planned)


@pytest.mark.parametrize(
    "name",
    ["pronounce-rewards", "cogs", "g2p", "multi30k", "multi30k-few-labels"],
)
def test_each_rate_was_the_best_on_validation_and_on_other_seeds(name):
    tunings = [each for each in PLANS if re.fullmatch(f"{name}(-low|-edges)?-tuning", each)]
    trials = [row for each in tunings for row in tables.read(f"{each}/runs")]
    assert min(int(row["seed"]) for row in trials) >= PLANS[name]["seeds"]
    for row in tables.read(f"{name}/results"):
        agent = tables.label(row["agent"])
        own = [one for one in trials if tables.label(one["agent"]) == agent]
        if own or agent.startswith("reinforce"):
            best = max(own, key=lambda one: float(one["valid"]))
            assert row["learning_rate"] == best["learning_rate"], row["agent"]


def test_word_error_rates_are_what_exact_match_leaves(monkeypatch):
    keys = ("language", "agent", "test", "test_margin", "verdict")
    rows = [
        ("kor", "warm start", "81.5", "1", ""),
        ("kor", "mrt:learning_rate=1", "83", "0.5", "better"),
        ("ice", "warm start", "80", "2", ""),
        ("ice", "mrt:learning_rate=1", "79", "3", "within noise"),
    ]
    files = {
        "g2p/results": [dict(zip(keys, row, strict=True)) for row in rows],
        "g2p/baseline": [{"language": "ice", "wer": "12"}, {"language": "kor", "wer": "16.3"}],
    }
    monkeypatch.setattr(tables, "read", files.get)
    assert tables.word_error_rates("Zen").splitlines()[2:] == [
        "| Agent | `kor` | `ice` |",
        "|---|---|---|",
        "| The warm start | 18.50 ± 1.00 | 20.00 ± 2.00 |",
        "| `mrt` | **17.00 ± 0.50** | 21.00 ± 3.00 |",
        "| The baseline | 16.3 | 12 |",
    ]


def test_a_table_gives_the_figures_of_its_file(monkeypatch):
    keys = ("agent", "valid", "test", "test_margin", "difference", "difference_margin", "verdict")
    rows = [
        ("mle", "1", "60", "0.5", "", "", "control"),
        ("ppo:learning_rate=1,clip=2", "1", "62.016", "1", "2.016", "0.7", "better"),
        ("mrt:learning_rate=1", "1", "59.999", "1", "-0.001", "3", "within noise"),
        ("mrt:learning_rate=1", "", "70", "1", "5", "3", "better"),
    ]
    rows = [dict(zip(keys, row, strict=True), search="greedy") for row in rows]
    monkeypatch.setattr(tables, "read", lambda _: rows)
    assert tables.comparison("multi30k", "Zen", "test", "gain").splitlines()[2:] == [
        "| Agent | Test, greedy | Over `mle` |",
        "|---|---|---|",
        "| `mle` | 60.00 ± 0.50 |  |",
        "| `ppo:clip=2` | 62.02 ± 1.00 | **+2.02 ± 0.70** |",
        "| `mrt` | 60.00 ± 1.00 | +0.00 ± 3.00 |",
    ]


def test_a_comparison_of_all_pairs_is_marked_by_that_test(monkeypatch):
    gain = {"agent": "mrt", "difference": "1", "difference_margin": "0.5"}
    files = {
        "cogs/results": [{"agent": "mle", "verdict": "control"}, gain | {"verdict": "better"}],
        "cogs/pairs": [gain | {"against": "mle", "verdict": "within noise"}],
    }
    monkeypatch.setattr(
        tables, "read", lambda name: [{"valid": "1", "test": "2"} | row for row in files[name]]
    )
    assert tables.gains("mrt", "cogs=Cogs").splitlines()[-1] == "| `mrt` | +1.00 ± 0.50 |"


def test_the_tables_are_up_to_date():
    pages = {path.name: path.read_text("utf-8") for path in tables.PAGES}
    assert all(tables.REQUEST.search(pages[name]) for name in ("README.md", "results.md"))
    stale = [name for name, text in pages.items() if tables.filled(text) != text]
    assert not stale, "Run python experiments/tables.py"


def test_the_picture_is_up_to_date():
    drawn, published = imread(io.BytesIO(picture.drawn())), imread(picture.PATH)
    assert abs(drawn - published).max() < 0.1, "Run python -m experiments.picture"


def test_the_speeds_are_those_of_the_benchmarks():
    benchmarks = (page("performance") + page("your-own-data")).replace(",", "")
    for row in tables.read("single-runs/speed"):
        scale = 10**6 if row["unit"].startswith("million") else 1
        assert f"| {round(float(row['figure']) * scale, 2):.10g} " in benchmarks


def test_every_agent_has_a_result():
    text = page("results")
    assert {*re.findall(r"^\| `([\w-]+)", text, re.MULTILINE)} >= {*NAMES}
