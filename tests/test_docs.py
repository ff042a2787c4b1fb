"""The examples in the manual run, and its links lead somewhere."""

import importlib
import re
import sys

import gymnasium as gym
import joblib
import pytest

import seqgym
from seqgym.cli.main import main
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.envs import cards
from seqgym.studies.comparison.lineup import line_up
from seqgym.studies.experiment_file import with_experiment
from seqgym.studies.options import CompareOptions
from tests.manual import PAGES, blocks
from tests.support import ROOT


@pytest.fixture(autouse=True)
def _a_readers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "legal").mkdir()
    for name in ("pairs.tsv", "legal/train.de", "legal/train.en"):
        (tmp_path / name).write_text("a\tb\nc\td\ne\tf\n")
    yield
    gym.registry.pop("mine/Legal-v0", None)
    cards.descriptions.pop("mine/Legal-v0", None)


def example(code):
    marks = [pytest.mark.download] if re.search("hf:|distilbert/", code) else []
    marks += (
        [pytest.mark.slow]
        if marks or re.search(r"seqgym\.(train|compare|scorecard)\(", code)
        else []
    )
    return pytest.param(code, id=code.splitlines()[-1][:30], marks=marks)


def extending_example(name):
    (code,) = [each for each in blocks("python", [ROOT / "docs" / "extending.md"]) if name in each]
    return code


@pytest.mark.parametrize("code", list(map(example, blocks("python"))))
def test_python_examples(code):
    names = {}
    with joblib.parallel_config(n_jobs=1):
        exec(code, names)
    if "env.render()" in code:
        assert names["info"]["score"] == 1


@pytest.mark.slow
def test_the_users_agent_learns_by_its_dotted_path(tmp_path, monkeypatch):
    code = extending_example("class BestOfN")
    (tmp_path / "best_of_n.py").write_text(code)
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if folder])
    spec = "best_of_n.BestOfN:samples=4"
    main(["train", "--env", "Tiny-v0", "--agent", spec, "--updates", "100", "--out", "run"])
    result = seqgym.load("run").result
    assert result["last"]["valid"]["reward"] > result["warm_start"]["valid"]["reward"] + 0.3
    assert '"kept": ' in (tmp_path / "run" / "metrics.jsonl").read_text()
    assert seqgym.variance("Tiny-v0", agents=[spec], estimates=20).rows[0]["cosine"] > 0.5


def test_the_experiment_the_card_and_the_recipe(tmp_path):
    experiment, card, recipe, start = blocks("toml")
    (tmp_path / "study.toml").write_text(experiment)
    assert len(line_up(with_experiment(CompareOptions, {"experiment": "study.toml"})).entries) == 4
    (tmp_path / "legal.toml").write_text(card)
    (tmp_path / "mine.toml").write_text(recipe)
    assert seqgym.register("legal.toml") == "mine/Legal-v0"
    config = resolve(TrainOptions(env="legal.toml", agent="mine.toml"))
    assert (config.mdp.metric.lowercase, config.agent.settings.baseline.name) == (True, "state")
    (tmp_path / "start.toml").write_text(start)
    model = resolve(TrainOptions(agent="start.toml")).architecture
    assert (model.name, model.settings.width) == ("lstm", 96)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [heading.replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "name", ["def front_loaded", "class Critic", "class BestOfN", "class Decoder", "def watch"]
)
def test_the_examples_of_extending_use_public_names(name):
    code = extending_example(name)
    for module, names in re.findall(r"^from (seqgym\S*) import (.*)", code, re.MULTILINE):
        assert set(names.split(", ")) <= set(importlib.import_module(module).__all__)
    assert not re.search(r"\._[a-z]", code)
