"""The published figures are those that the experiment files gave."""

import itertools
import re
import tomllib

import pytest

from experiments import g2p, tables
from seqgym.agents.registry import NAMES
from seqgym.experiments.comparison.lineup import CONTROLS, line_up
from seqgym.experiments.experiment_file import with_experiment
from seqgym.experiments.options import CompareOptions
from tests.manual import page
from tests.support import ROOT, shared_data

PLANS = {
    path.stem: tomllib.loads(path.read_text("utf-8"))
    for path in sorted(tables.EXPERIMENTS.glob("*.toml"))
}
COMPARISONS = [name for name in PLANS if name != "scorecard"]
CORPORA = {"multi30k": "multi30k", "cogs": "cogs", "tagging": "ud-ewt", "g2p": "g2p"}
FIGURE = re.compile(r"(?<![\w.])[+-]?\d+\.\d+(?: ± \d+\.\d+)?")


def published(pattern):
    folder = tables.EXPERIMENTS / "results"
    return [str(path.relative_to(folder).with_suffix("")) for path in sorted(folder.glob(pattern))]


@pytest.mark.slow
@pytest.mark.parametrize("name", COMPARISONS)
def test_an_experiment_file_is_accepted_and_has_the_control(name):
    if corpus := CORPORA.get(name.split("-")[0]):
        shared_data(corpus)
    options = with_experiment(CompareOptions, {"experiment": tables.EXPERIMENTS / f"{name}.toml"})
    lineup, agents = line_up(options), PLANS[name]["agents"]
    assert {entry.label for entry in lineup.entries} >= {*agents}
    is_among_rivals = name == "pronounce-credit" or name.endswith(("-short", "-tuning"))
    mle = next((spec for spec in agents if spec.partition(":")[0] == "mle"), "mle")
    assert lineup.yardstick.label == (agents[0] if is_among_rivals else mle)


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
    found = [(row["agent"], int(row["seed"]), row.get("language", "")) for row in runs]
    assert sorted(found) == sorted(planned)


def test_every_run_of_the_scorecard_is_published():
    plan = PLANS["scorecard"]
    runs = [row for row in tables.read("scorecard/runs") if row["score"]]
    tasks = {row["task"] for row in runs}
    planned = itertools.product(plan["agents"], tasks, plan["lengths"], range(plan["seeds"]))
    found = [(row["agent"], row["task"], int(row["length"]), int(row["seed"])) for row in runs]
    assert len(tasks) == 5
    assert sorted(found) == sorted(planned)


@pytest.mark.parametrize(
    "name",
    ["pronounce-credit", "pronounce-rewards", "cogs", "g2p", "multi30k", "multi30k-few-labels"],
)
def test_each_rate_was_the_best_on_validation_and_on_other_seeds(name):
    tunings = [each for each in PLANS if re.fullmatch(f"{name}(-low|-edges)?-tuning", each)]
    trials = [row for each in tunings for row in tables.read(f"{each}/runs")]
    assert min(int(row["seed"]) for row in trials) >= PLANS[name]["seeds"]
    for row in tables.read(f"{name}/results"):
        if (agent := tables.label(row["agent"])).startswith("reinforce"):
            own = [one for one in trials if tables.label(one["agent"]) == agent]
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
    assert tables.comparison("cogs", "Zen", "test", "gain").splitlines()[2:] == [
        "| Agent | Test, greedy | Over `mle` |",
        "|---|---|---|",
        "| `mle` | 60.00 ± 0.50 |  |",
        "| `ppo:clip=2` | 62.02 ± 1.00 | **+2.02 ± 0.70** |",
        "| `mrt` | 60.00 ± 1.00 | +0.00 ± 3.00 |",
    ]


@pytest.mark.parametrize("path", tables.PAGES, ids=lambda path: path.name)
def test_the_tables_are_up_to_date(path):
    text = path.read_text("utf-8")
    assert tables.REQUEST.search(text)
    assert tables.filled(text) == text, "Run python experiments/tables.py"


@pytest.mark.parametrize("path", ["README.md", "docs/results.md"])
def test_each_figure_in_the_text_is_in_a_table_or_a_file(path):
    measured = [request[0] for request in tables.REQUEST.finditer(page("results"))]
    measured += [
        tables.difference(row) for name in published("*/pairs.csv") for row in tables.read(name)
    ]
    for name in published("single-runs/*.csv"):
        measured += [cell for row in tables.read(name) for cell in row.values()]
    known = {figure.lstrip("+") for figure in FIGURE.findall(" | ".join(measured))}
    text = tables.REQUEST.sub("", (ROOT / path).read_text("utf-8"))
    text = re.sub(r"(?s)```.*?```|`[^`]*`|(Python|TRL|below) \d\.\d+", "", text)
    figures = {figure.lstrip("+") for figure in FIGURE.findall(" ".join(text.split()))}
    assert figures
    assert figures <= known


def test_the_speeds_are_those_of_the_benchmarks():
    benchmarks = (page("performance") + page("your-own-data")).replace(",", "")
    for row in tables.read("single-runs/speed"):
        scale = 10**6 if row["unit"].startswith("million") else 1
        assert f"| {round(float(row['figure']) * scale, 2):.10g} " in benchmarks


def test_the_results_page_is_short_and_every_agent_has_a_result():
    assert len(page("results").splitlines()) <= 250
    text = page("results") + page("tagging")
    assert {*re.findall(r"^\| `([\w-]+)", text, re.MULTILINE)} >= {*NAMES}
