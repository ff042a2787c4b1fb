"""What users stored with each format still opens."""

import json
import shutil

import pytest
import torch
from stable_baselines3 import A2C, PPO

import seqgym
from seqgym import UsageError, sb3
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.runs import migrate
from seqgym.runs.folder import read_config
from seqgym.runs.tensors import read_tensors
from seqgym.studies.comparison.study import ComparisonStudy
from seqgym.studies.options import CompareOptions
from seqgym.training.trainer import Trainer
from tests.runs.folders import records
from tests.studies.comparing import compare, training_nothing
from tests.support import ROOT, interrupting, sampled

SOURCES, OUTPUTS = ["eins zwei", "fünf drei eins"], ["one two", "five three one"]
FIXTURES = ROOT / "tests" / "fixtures" / "format-1"
COMMANDS = json.loads((FIXTURES / "commands.json").read_text())
EXPECTED = json.loads((FIXTURES / "expected.json").read_text("utf-8"))
HERE = {"device": "cpu", "quiet": True}

pytestmark = pytest.mark.filterwarnings("ignore:Since the run began")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(folder := shutil.copytree(FIXTURES, tmp_path / "stored"))
    return folder


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", EXPECTED)
def test_a_run_reads_decodes_scores_and_resumes_as_it_did(stored, tune_again, name):
    tune_again()
    expected, run = EXPECTED[name], seqgym.load(name, weights="last", device="cpu")
    given = {key: value for key, value in COMMANDS[name].items() if key == "metric"}
    assert run.decode(expected["decoded"].keys()) == [*expected["decoded"].values()]
    assert run.evaluate("valid", **given) == pytest.approx(expected["valid"])
    for split in ("train", "test"):
        assert run.evaluate(split, **given)["examples"] == expected["examples"][split]
    before = (stored / name / "config.toml").read_text("utf-8")
    for command in (given, COMMANDS[name]):
        result = seqgym.train(**command, **HERE, out=name, resume=True).result
    assert result["last"]["valid"]["reward"] == pytest.approx(expected["resumed"])
    assert records(stored / name)[-1].get("reward") == pytest.approx(expected["sampled_reward"])
    assert (stored / name / "config.toml").read_text("utf-8") == before


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "study"), [("lineup", compare), ("scorecard", seqgym.scorecard)])
def test_a_study_is_reused_whole_and_takes_another_seed(stored, tune_again, name, study):
    tune_again()
    table, runs = stored / name / "runs.csv", sorted((stored / name).glob("runs/*"))
    before = table.read_text()
    for command in ({}, COMMANDS[name]):
        with training_nothing(name):
            study(**command, **HERE, out=name, jobs=1)
        assert table.read_text() == before
    study(**HERE, out=name, jobs=1, seeds=2)
    assert set(before.splitlines()) < set(table.read_text().splitlines())
    assert sorted((stored / name).glob("runs/*")) == runs


@pytest.mark.parametrize("weights", ["warm_start", "final", "last"])
def test_a_finished_run_decodes_and_scores_as_it_did(stored, weights):
    run = seqgym.load(stored / "finished", weights=weights, device="cpu")
    assert run.decode(SOURCES) == OUTPUTS
    scores = run.evaluate("valid", data=stored / "pairs.tsv")
    assert scores["reward"] == pytest.approx(run.result[weights]["valid"]["reward"])


def test_an_interrupted_run_resumes(stored, capsys):
    folder = stored / "interrupted"
    before = records(folder)
    run = seqgym.train(out=folder, resume=True, data=stored / "pairs.tsv", device="cpu")
    printed = capsys.readouterr()
    assert "Resuming after update 2." in printed.out + printed.err
    assert records(folder, "warm_start") == [r for r in before if r["phase"] == "warm_start"]
    assert [line["update"] for line in records(folder, "agent")] == [0, 2, 4]
    assert run.decode(SOURCES) == OUTPUTS


def by_value(tensors):
    """Whatever their names are now."""
    return sorted((each.shape, each.flatten().tolist()) for each in tensors.values())


@pytest.mark.parametrize("name", ["ppo", "actor-critic", "running-mean", "sb3-ppo"])
def test_an_agent_goes_on_with_all_its_state_whatever_the_recipes_now_say(
    stored, monkeypatch, tune_again, name
):
    tune_again()
    assert seqgym.load(stored / name, weights="last").decode(["a"]) == ["a"]
    saved, restored, run = (
        read_tensors(stored / name / "checkpoint.safetensors")[0],
        [],
        Trainer.run,
    )

    def watched(trainer, *given):
        restored.append((trainer.update, by_value(trainer.state()[0])))
        return run(trainer, *given)

    monkeypatch.setattr(Trainer, "run", watched)
    result = seqgym.train(**COMMANDS[name], **HERE, out=stored / name, resume=True).result
    assert restored == [(2, by_value(saved))]
    assert result["last"]["update"] == 4


def test_an_lstm_with_global_scores_decodes_as_it_did(stored):
    run = seqgym.load(stored / "lstm", device="cpu")
    assert (run.search(), run.decode(["a", "a b", "b b a"])) == ("beam 2", ["a", "b a", "a b b"])
    assert run.evaluate()["reward"] == pytest.approx(run.result["final"]["test"]["reward"])


def test_sb3s_file_decodes_as_it_did_and_learns_on(stored):
    model = PPO.load(stored / "ppo.zip", sb3.make_vec_env("Tiny-v0", 16), device="cpu")
    run = sb3.export(model, stored / "exported")
    assert run.decode(["a", "a b", "b b a"]) == ["a", "b a", "a b"]
    assert isinstance(model.learn(256).rollout_buffer, sb3.EpisodeBuffer)
    assert not torch.equal(model.policy.reader.model.embedding.weight, run.model.embedding.weight)


def test_sb3s_file_opens_without_the_run_that_it_began_from(stored):
    policy, run = A2C.load("init.zip", device="cpu").policy, seqgym.load("muon", weights="last")
    torch.testing.assert_close(policy.reader.model.state_dict(), run.model.state_dict())


def test_a_run_that_began_on_a_gpu_goes_on_with_graphs(stored):
    config = stored / "muon" / "config.toml"
    config.write_text(config.read_text().replace('device = "cpu"', 'device = "cuda"'))
    assert seqgym.load("muon", weights="last", device="cpu").config["machine"]["cuda_graph"]


def test_a_run_of_format_1_goes_on_from_a_checkpoint_of_format_2(stored):
    with pytest.raises(KeyboardInterrupt):
        seqgym.train(out="ppo", resume=True, **HERE, callbacks=[interrupting("agent", 4)])
    assert seqgym.train(out="ppo", resume=True, **HERE).result["last"]["update"] == 4


@pytest.mark.parametrize(
    ("command", "lost"),
    [(COMMANDS["comparison"], None), (COMMANDS["comparison"], "runs.csv"), ({}, None)],
    ids=["its command", "with no report", "only its folder"],
)
def test_a_comparison_is_reused_with_no_run_trained_again(stored, tune_again, command, lost):
    tune_again()
    folder = stored / "comparison"
    before = (folder / "runs.csv").read_text()
    if lost:
        (folder / lost).unlink()
    for given in (command, {}):
        with training_nothing(folder):
            compare(folder, **given, **HERE, jobs=1)
        assert (folder / "runs.csv").read_text() == before


def test_a_comparison_that_does_not_record_its_agents_asks_for_them(stored):
    table = stored / "comparison" / "runs.csv"
    table.write_text(table.read_text().replace(",", ";"), "utf-16")  # As a spreadsheet may save it.
    with pytest.raises(UsageError, match="does not record its agents"):
        compare(stored / "comparison", **HERE)
    assert len(compare(stored / "comparison", **COMMANDS["comparison"], **HERE, jobs=1).runs) == 3


def test_a_comparisons_label_names_no_recipe_file(stored):
    table = stored / "comparison" / "runs.csv"
    table.write_text(table.read_text().replace("\nreinforce,", "\nppo:a=b.toml,"))
    with pytest.raises(UsageError, match="never gets to import"):
        compare(stored / "comparison", **HERE)


def test_a_comparisons_missing_runs_get_the_recipes_that_it_began_with(stored, tune_again):
    tune_again()
    folder, command = stored / "comparison", COMMANDS["comparison"]
    stored_keys = [read_config(run)["agent"] for run in sorted(folder.glob("runs/*/seed-0"))]
    shutil.rmtree(folder / "runs")
    options = CompareOptions(**command | {"agents": tuple(command["agents"])}, **HERE)
    planned = [entry.variants[0].keys for entry in ComparisonStudy(options, folder).lineup.entries]
    for key in ("learning_rate", "batch_size", "samples", "decay", "patience"):
        assert {keys.get(key) for keys in planned} == {keys.get(key) for keys in stored_keys}


def test_the_whole_command_of_a_users_card_and_recipe_resumes(stored, tune_again):
    tune_again()
    command = {"env": stored / "card.toml", "agent": stored / "recipe.toml", **HERE}
    run = seqgym.train(**command, out=stored / "interrupted", resume=True)
    assert run.decode(SOURCES) == OUTPUTS


def test_a_card_and_a_recipe_mean_what_they_did(stored):
    config = resolve(TrainOptions(env=stored / "card.toml", agent=stored / "recipe.toml"))
    assert (config.mdp.metric.lowercase, len(config.mdp.examples)) == (True, 68)
    assert (config.agent.settings.replay, config.warm_start.schedule.updates) == (2, 300)


@pytest.mark.parametrize("name", ["card.toml", "recipe.toml", "finished/config.toml"])
def test_a_later_format_is_refused(stored, name):
    text = (stored / name).read_text("utf-8")
    (stored / name).write_text(text.replace("format = 1", "format = 99"), "utf-8")
    options = {"env": stored / "card.toml", "agent": stored / "recipe.toml"}
    with pytest.raises(UsageError, match=r"format 99.*Upgrade"):
        resolve(TrainOptions(**options, init=stored / "finished"))


def test_a_tokenizer_that_was_swapped_is_noticed(stored, finished_run):
    shutil.copy(finished_run.folder / "source_tokenizer.json", stored / "finished")
    with pytest.raises(UsageError, match=r"source_tokenizer\.json is not the tokenizer"):
        seqgym.load(stored / "finished")


def test_an_estimator_of_a_users_own_keeps_the_names_of_its_tensors():
    tensors, notes = {"agent.estimator.critic.weight": 1}, {"phase": "agent", "update": 1}
    own, built_in = {"name": "mine.Agent"}, {"name": "a2c", "credit": "gae", "baseline": "state"}
    assert migrate.checkpoint(tensors, notes, {"agent": own})[0] == tensors
    renamed = migrate.checkpoint(tensors, notes, {"agent": built_in})[0]
    assert [*renamed] == ["agent.estimator.baseline.critic.weight"]


def test_an_agents_own_momentum_was_hashed_at_the_baselines_default():
    forms = migrate.earlier_agents({"name": "mine.Agent", "momentum": 0.5, "gamma": 0.7})
    assert (0.9, 0.7) in {(form["momentum"], form["gamma"]) for form in forms}


def test_a_run_that_was_scored_on_its_first_examples_still_is(stored):
    config = stored / "finished" / "config.toml"
    config.write_text("eval_examples = 1\n" + config.read_text("utf-8"), "utf-8")
    run, seen = seqgym.load("finished"), []
    run.evaluate("train", metric=lambda _, references: seen.append(references) or 0)
    run.evaluate("train", eval_examples="all", metric=lambda _, texts: seen.append(texts) or 0)
    assert seen[0] == seen[1] != sampled(seen[1:], 1)[0]
