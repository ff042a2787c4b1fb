"""What users stored with each format still opens."""

import shutil

import pytest

import seqgym
from seqgym import UsageError
from seqgym.training.options import TrainOptions
from seqgym.training.plan import make_plan
from tests.support import ROOT
from tests.training.folders import records

SOURCES, OUTPUTS = ["eins zwei", "fünf drei eins"], ["one two", "five three one"]


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests" / "fixtures" / "format-1", tmp_path / "stored")


@pytest.mark.parametrize("weights", ["warm_start", "final", "last"])
def test_a_finished_run_decodes_and_scores_as_it_did(stored, weights):
    run = seqgym.load(stored / "finished", weights=weights, device="cpu")
    assert run.decode(SOURCES) == OUTPUTS
    scores = run.evaluate("valid", data=stored / "pairs.tsv")
    assert scores["reward"] == pytest.approx(run.result[weights]["valid"]["reward"])


@pytest.mark.filterwarnings("ignore:Since the run began")
def test_an_interrupted_run_resumes(stored, capsys):
    folder = stored / "interrupted"
    before = records(folder)
    run = seqgym.train(out=folder, resume=True, data=stored / "pairs.tsv", device="cpu")
    printed = capsys.readouterr()
    assert "Resuming after update 2." in printed.out + printed.err
    assert records(folder, "warm_start") == [r for r in before if r["phase"] == "warm_start"]
    assert [line["update"] for line in records(folder, "agent")] == [0, 2, 4]
    assert run.decode(SOURCES) == OUTPUTS


def test_a_card_and_a_recipe_mean_what_they_did(stored):
    plan = make_plan(TrainOptions(env=stored / "card.toml", agent=stored / "recipe.toml"))
    assert (plan.rules.metric.lowercase, len(plan.rules.examples)) == (True, 68)
    assert (plan.agent.settings.replay, plan.warm_start.schedule.updates) == (2, 300)


@pytest.mark.parametrize("name", ["card.toml", "recipe.toml", "finished/config.toml"])
def test_a_later_format_is_refused(stored, name):
    text = (stored / name).read_text("utf-8")
    (stored / name).write_text(text.replace("format = 1", "format = 99"), "utf-8")
    options = {"env": stored / "card.toml", "agent": stored / "recipe.toml"}
    with pytest.raises(UsageError, match=r"format 99.*Upgrade"):
        make_plan(TrainOptions(**options, init=stored / "finished"))


def test_a_tokenizer_that_was_swapped_is_noticed(stored, finished_run):
    shutil.copy(finished_run.folder / "source_tokenizer.json", stored / "finished")
    with pytest.raises(UsageError, match=r"source_tokenizer\.json is not the tokenizer"):
        seqgym.load(stored / "finished")
