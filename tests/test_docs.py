"""The examples in the manual run, and its links lead somewhere."""

import re

import gymnasium as gym
import pytest

import seqgym
from seqgym.envs import cards
from seqgym.training.options import TrainOptions
from seqgym.training.plan import make_plan
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, pages=PAGES):
    pattern = re.compile(f"^```{language}\n(.*?)^```", re.DOTALL | re.MULTILINE)
    return [block for page in pages for block in pattern.findall(page.read_text("utf-8"))]


@pytest.fixture(autouse=True)
def _a_readers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "legal").mkdir()
    for name in ("pairs.tsv", "legal/train.de", "legal/train.en"):
        (tmp_path / name).write_text("a\tb\nc\td\ne\tf\n")
    yield
    gym.registry.pop("mine/Legal-v0", None)
    cards.descriptions.pop("mine/Legal-v0", None)


@pytest.mark.parametrize("code", blocks("python"), ids=lambda code: code.splitlines()[-1][:30])
def test_python_examples(code):
    names = {}
    exec(code, names)
    if "env.render()" in code:
        assert names["info"]["score"] == 1


def test_the_card_and_the_recipe(tmp_path):
    card, recipe = blocks("toml")
    (tmp_path / "legal.toml").write_text(card)
    (tmp_path / "mine.toml").write_text(recipe)
    assert seqgym.register("legal.toml") == "mine/Legal-v0"
    plan = make_plan(TrainOptions(env="legal.toml", agent="mine.toml"))
    assert (plan.rules.metric.lowercase, plan.agent.settings.baseline) == (True, "state")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in target.read_text("utf-8").lower()
