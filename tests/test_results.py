"""The published figures are those that the experiment files gave."""

import io
import itertools
import re
import tomllib
from dataclasses import replace

import pytest
from matplotlib.image import imread

from experiments import picture, tables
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
CORPORA = {name: name for name in ("multi30k", "cogs")} | {"tagging": "ud-ewt"}


@pytest.mark.slow
@pytest.mark.parametrize("name", COMPARISONS)
def test_an_experiment_file_is_accepted_and_has_the_control(name):
    if corpus := CORPORA.get(name.split("-")[0]):
        shared_data(corpus)
    options = with_experiment(CompareOptions, {"experiment": tables.EXPERIMENTS / f"{name}.toml"})
    if name == "teacher":  # Its teacher takes minutes to train.
        options = replace(options, agents={"reinforce": options.agents["reinforce"]})
    lineup, agents = line_up(options), [*options.agents]
    assert {entry.label for entry in lineup.entries} >= {*agents}
    control = "reinforce" if name == "teacher" else "mle"
    assert lineup.yardstick.label == PLANS[name].get("against", control)


@pytest.mark.parametrize("name", COMPARISONS)
def test_every_run_of_an_experiment_is_published(name):
    plan = PLANS[name]
    named = {spec.partition(":")[0] for spec in plan["agents"]}
    agents = [*(() if plan.get("no_controls") else {*CONTROLS} - named), *plan["agents"]]
    planned = itertools.product([tables.WARM_START, *agents], range(plan["seeds"]))
    runs = [row for row in tables.read(f"{name}/runs") if row["test"]]
    found = [(row.get("label", row["agent"]), int(row["seed"])) for row in runs]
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


@pytest.mark.parametrize("name", [name for name in COMPARISONS if "tune" in PLANS[name]])
def test_each_agent_has_the_keys_that_were_best_on_validation(name):
    trials = [row for row in tables.read(f"{name}/trials") if row["valid"]]
    tuned = {row["label"]: row["tuned"] for row in tables.read(f"{name}/results")}
    for label in PLANS[name]["agents"]:
        own = [row for row in trials if row["label"] == label]
        assert tuned[label] == max(own, key=lambda row: float(row["valid"]))["tuned"]


def test_a_table_gives_the_figures_of_its_file(monkeypatch):
    keys = ("label", "valid", "test", "test_margin", "difference", "difference_margin", "verdict")
    rows = [
        ("mle", "1", "60", "0.5", "", "", "control"),
        ("ppo:clip=2", "1", "62.016", "1", "2.016", "0.7", "better"),
        ("mrt", "1", "59.999", "1", "-0.001", "3", "within noise"),
        ("mrt", "", "70", "1", "5", "3", "better"),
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


def test_the_headline_finds_an_agent_by_its_scheme(monkeypatch):
    keys = ("agent", "label", "test", "verdict")
    rows = [
        ("mle", "mle", "60.04", "control"),
        ("reinforce:credit=to-go,reward=delta", "ours", "62", "better"),
        ("reinforce:temperature=0.5", "plain", "59", "within noise"),
    ]
    rows = [dict(zip(keys, row, strict=True), valid="1") for row in rows]
    monkeypatch.setattr(tables, "read", lambda _: rows)
    table = tables.headline("mle reinforce to-go", "cogs=Cogs")
    assert table.splitlines()[-1] == "| Cogs | 60.0 | 59.0 | **62.0** |"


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
