"""Tuning, labels and the finding, in `compare` and `scorecard`."""

import csv
import json
from dataclasses import dataclass

import pytest

import seqgym
from seqgym import UsageError
from seqgym.agents import CreditScheme
from seqgym.cli.main import main
from seqgym.studies.comparison.study import ComparisonStudy
from seqgym.studies.experiment_file import with_experiment
from seqgym.studies.options import CompareOptions
from tests.studies.comparing import ALONE, FAULTY, SMALL, compare, scorecard, training_nothing

ONE = ALONE | {"seeds": 1, "tuning_seeds": 1, "variance": False}


class Powered(CreditScheme):
    @dataclass(frozen=True)
    class Settings:
        power: float = 1.0

    def forward(self, rollout):
        return rollout.rewards.sum(-1, keepdim=True).abs() ** self.settings.power


def tuned_by_label(**options):
    lineup = ComparisonStudy(with_experiment(CompareOptions, SMALL | options), None).lineup
    return {entry.label: [each.tuned for each in entry.variants] for entry in lineup.entries}


def rescore(folder, score_of):
    """Gives each trial the validation score that its place among them says."""
    for place, path in enumerate(sorted(folder.glob("tuning/*/*.json"))):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"valid": score_of(place)}))


def test_each_agent_tries_the_keys_that_it_has_under_each_scheme():
    tune = ["gamma=0.5,1", "credit=to-go,sequence", "clip_range=0.1,0.10,0.3"]
    found = tuned_by_label(agents=["reinforce", "grpo"], tune=tune)
    assert found["mle"] == found["constant-reward"] == [{}]
    assert found["grpo"] == [{"clip_range": 0.3}, {"clip_range": 0.1}]
    assert found["reinforce"] == [
        {"credit": "sequence"},
        {"credit": "to-go", "gamma": 0.5},
        {"credit": "to-go", "gamma": 1.0},
    ]


def test_trials_have_seeds_of_their_own_and_never_meet_the_test_split(tmp_path):
    data = {
        name: [(f"{name} {n}", f"{name} a") for n in range(6)] for name in ("train", "dev", "test")
    }
    tested = []

    def reward(text, references):
        tested.append(references[0].startswith("test") and not any(tmp_path.glob("*/seed-0.*")))
        return len(text)

    options = ONE | {"env": None, "data": data, "tokenizer": "word", "metric": reward}
    agents, tune = {"Ours": {"credit": Powered}, "RLOO": "reinforce"}, {"power": [0.5, 2]}
    found = compare(
        tmp_path, **options, agents=agents, tune=tune, learning_rates=[0.01], against="RLOO"
    )
    assert tested
    assert not any(tested)
    assert [(row["label"], row["agent"], row["verdict"]) for row in found.rows][-1] == (
        ("RLOO", "reinforce", "control")
    )
    assert found.rows[-1]["tuned"] == {"learning_rate": 0.01}
    assert [trial["tuned"]["power"] for trial in found.trials] == [0.5, 2]
    assert {path.name for path in tmp_path.glob("tuning/*/*")} == {"seed-1000000.json"}
    (folder,) = [tmp_path / run["folder"] for run in found.runs if run["label"] == "Ours"]
    assert seqgym.load(folder).config["agent"]["power"] == found.rows[1]["tuned"]["power"]
    assert found.finding in (tmp_path / "report.html").read_text().partition("<h2>")[0]
    assert not any(tmp_path.glob("runs/*/gradients*"))
    curves = [*csv.DictReader((tmp_path / "curves.csv").read_text().splitlines())]
    assert float(curves[-1]["valid"]) == pytest.approx(found.rows[-1]["valid"])


def test_a_trial_scores_what_a_run_on_its_seed_would_and_goes_on_from_its_checkpoint(tmp_path):
    (flag := tmp_path / "flag").touch()
    agent = f"{FAULTY}:while_there={flag},how=interrupt"
    options = ONE | {
        "agents": [agent],
        "evaluations": 2,
        "metric": "edit",
        "warm_start_updates": 20,
    }
    with pytest.raises(KeyboardInterrupt):
        compare(tmp_path / "tuned", **options, learning_rates=[1e-4, 0.1])
    assert any(tmp_path.glob("tuned/tuning/*/*/checkpoint.safetensors"))
    flag.unlink()
    trials = compare(tmp_path / "tuned", **options).trials
    options |= {"agents": [f"{agent},learning_rate={rate}" for rate in (1e-4, 0.1)], "seed": 10**6}
    runs = compare(tmp_path / "plain", **options).runs[1:]
    assert [trial["valid"] for trial in trials] == [run["valid"] for run in runs]
    assert trials[0]["valid"] != trials[1]["valid"]


@pytest.mark.parametrize(("metric", "best"), [("edit", max), ("ter", min)])
def test_the_best_on_validation_is_run_and_the_control_follows_it(tmp_path, metric, best):
    rates = [1e-4, 1e-3, 1e-2]
    options = ONE | {"agents": ["constant-reward", "reinforce"], "metric": metric}
    compare(tmp_path, **options, learning_rates=rates)
    for first in range(3):
        rescore(tmp_path, lambda place, first=first: (place + first) % 3)
        found = compare(tmp_path, jobs=1, quiet=True, device="cpu")
        rate = best(found.trials, key=lambda trial: trial["valid"])["tuned"]["learning_rate"]
        assert [row["learning_rate"] for row in found.rows[1:]] == [rate, rate]
        assert found.rows[2]["edge"] == (None if rate == 1e-3 else "learning_rate")
        assert ("at the edge" in str(found)) == (rate != 1e-3)
    rescore(tmp_path, lambda _: 1)
    with training_nothing(tmp_path):
        assert compare(tmp_path, **options).rows[2]["edge"] is None


def test_a_trial_that_fails_is_passed_over(tmp_path):
    tune = {"while_there": ["/", str(tmp_path / "nothing")]}
    options = {"tasks": ["Trap"], "lengths": [8], "seeds": 1, "updates": 2, "learning_rates": [0.1]}
    card = scorecard(tmp_path, agents={"Mine": FAULTY}, tune=tune, **options, jobs=1, quiet=True)
    assert [(bool(trial["error"]), trial["chosen"]) for trial in card.trials] == [(1, 0), (0, 1)]
    assert "1 of the 2 trials failed" in str(card)
    assert (card.failed, card.rows[0]["label"]) == ([], "Mine")


def test_labels_and_grids_on_the_command_line_and_in_a_file(tmp_path, capsys):
    (tmp_path / "mine.toml").write_text('agent = "reinforce"')
    (path := tmp_path / "card.toml").write_text('agents = ["λ=0.5=mine.toml:credit=gae", "grpo"]')
    flags = (
        "--tasks Trap --lengths 8 --seeds 2 --updates 1 --jobs 1 --tuning-seeds 1 --against grpo"
    )
    tune = ["--tune", "gae_lambda=0.5,1", "--tune", "learning_rate=0.1"]
    main(["scorecard", str(path), *flags.split(), *tune, "--out", str(tmp_path / "out")])
    assert "λ=0.5 is " in capsys.readouterr().out
    trials = csv.DictReader((tmp_path / "out" / "trials.csv").read_text().splitlines())
    assert [row["tuned"][:14] for row in trials] == ["gae_lambda=0.5", "gae_lambda=1.0"]


def test_a_folder_keeps_its_grid_and_its_control_while_the_agents_change(tmp_path):
    agents = {"Ours": "reinforce:credit=to-go", "RLOO": "reinforce", "PPO": "ppo"}
    options = ONE | {"updates": 1}
    compare(tmp_path, **options, agents=agents, tune={"gamma": [0.5], "kl": [0.1]}, against="RLOO")
    with training_nothing(tmp_path):
        with pytest.raises(UsageError, match="tunes every agent"):
            compare(tmp_path, **options, agents=agents | {"New": "reinforce:kl=1"})
        rows = compare(tmp_path, **options, agents={"PPO": "ppo", "Other": "reinforce"}).rows
        assert (rows[-1]["verdict"], rows[-1]["tuned"]) == ("control", {"kl": 0.1})
        assert compare(tmp_path, **options, agents=["reinforce"]).rows[-1]["tuned"] == {"kl": 0.1}


def test_a_files_grid_yields_to_flags_and_its_teacher_lies_beside_it(tmp_path):
    (path := tmp_path / "a.toml").write_text(
        'agents = ["T=ppo:credit=teacher,teacher=../t,kl=1"]\n[tune]\nlearning_rate = [1]\nkl = [2]'
    )
    options = with_experiment(CompareOptions, {"experiment": path, "learning_rates": [3]})
    assert (options.tune, options.learning_rates) == ({"kl": [2]}, (3,))
    assert options.agents == (f"T=ppo:credit=teacher,teacher={tmp_path.parent / 't'},kl=1",)


def test_a_folders_grid_imports_no_code(tmp_path):
    options = ONE | {"agents": ["reinforce"], "updates": 1}
    compare(tmp_path, **options, tune={"credit": [Powered]})
    with pytest.raises(UsageError, match="repeat the command's --tune"):
        compare(tmp_path, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": {"learnin_rate": [1]}}, "Did you mean 'learning_rate'"),
        ({"tune": {"samples": [2, "many"]}}, "samples must be"),
        ({"tune": {"samples": 4}}, "a list"),
        ({"tune": {"updates": [1, 2]}}, "same for all agents"),
        ({"tune": ["samples=2,kl=1"]}, "Cannot read"),
        ({"tune": {"kl": range(40), "entropy": range(40)}}, "limit is 1,000"),
        ({"tune": ["learning_rate=1"], "learning_rates": [2]}, "tuned twice"),
        ({"tune": ["kl=0,1"], "seed": 10**6}, "for tuning"),
        ({"against": "reinfroce"}, "Did you mean 'reinforce'"),
        ({"agents": {"mle": "reinforce"}}, "name of a control"),
        ({"agents": {"warm start": "reinforce"}}, "named twice"),
        ({"agents": {"credit": len}}, "a label and a spec"),
        ({"agents": ["=reinforce"]}, "a label and a spec"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(UsageError, match=message):
        tuned_by_label(**{"agents": ["reinforce"]} | options)
