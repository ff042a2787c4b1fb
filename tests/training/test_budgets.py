"""Phases that last for so many episodes or seconds."""

import itertools
import time

import pytest

import seqgym
from seqgym.training.agent_learner import AgentLearner
from tests.runs.folders import assert_same_run, records
from tests.support import BRIEF, log_of, train_until_interrupted

OPEN_ENDED = {key: value for key, value in BRIEF.items() if key not in ("agent", "updates")}


def last_line(folder, spec):
    seqgym.train(**OPEN_ENDED, agent=f"{spec},evaluations=2", out=folder)
    return records(folder, "agent")[-1]


@pytest.mark.parametrize(
    ("spec", "each"),
    [
        ("reinforce:batch_size=4,samples=3", 12),
        ("reinforce:batch_size=4,samples=3,baseline=greedy", 16),
        ("reinforce:batch_size=4,samples=3,replay=2", 12),
        ("mle:batch_size=4", 4),
    ],
)
def test_every_episode_that_is_played_counts_once(tmp_path, spec, each):
    line = last_line(tmp_path, f"{spec},episodes=96")
    assert (line["episodes"], line["update"]) == (96, 96 // each)
    assert sum("valid_bleu" in line for line in records(tmp_path, "agent")) == 3


def test_sb3_stops_within_an_update_of_its_budget(tmp_path):
    line = last_line(tmp_path, "sb3-a2c:n_envs=2,n_steps=8,episodes=40")
    assert abs(line["episodes"] - 40) <= 16
    assert line["update"] >= 3


def test_a_budget_below_one_update_makes_one(tmp_path):
    assert last_line(tmp_path, "reinforce:batch_size=4,episodes=1")["update"] == 1


def test_the_rate_follows_the_share_of_the_budget(tmp_path, monkeypatch):
    learn, seen = AgentLearner.learn_from, []

    def watched(learner, batch, update):
        if not learner.agent.imitates:
            seen.append(learner.schedule.rate_factor(update))
        return learn(learner, batch, update)

    monkeypatch.setattr(AgentLearner, "learn_from", watched)
    last_line(tmp_path, "reinforce:batch_size=2,samples=2,episodes=20,warmup=0,decay=1")
    assert seen == pytest.approx([1, 0.8, 0.6, 0.4, 0.2])


def test_only_the_seconds_of_updates_count(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "seqgym.training.meter.monotonic", itertools.count().__next__
    )  # 1 for each update.
    assert last_line(tmp_path, "reinforce:batch_size=2,seconds=7")["update"] == 7


def test_a_resumed_run_spends_the_same_budget(tmp_path):
    spec = "reinforce:batch_size=2,samples=2,episodes=48,evaluations=4"
    seqgym.train(**OPEN_ENDED, agent=spec, out=tmp_path / "whole")
    train_until_interrupted(9, **OPEN_ENDED, agent=spec, out=tmp_path / "cut")
    seqgym.train(out=tmp_path / "cut", resume=True, quiet=True, device="cpu")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


@pytest.mark.parametrize("keys", ["episodes=5,seconds=1", "episodes=5,updates=2"])
def test_two_lengths_are_refused(keys):
    with pytest.raises(seqgym.UsageError, match="give one of them"):
        seqgym.train(**OPEN_ENDED, agent=f"mle:{keys}")


def test_seconds_include_waiting_for_a_reward(tmp_path):
    def served(completions, **_):
        time.sleep(0.05)
        return [0.0] * len(completions)

    options = OPEN_ENDED | {"metric": served, "agent": "reinforce:batch_size=2,evaluations=1"}
    run = seqgym.train(**options, updates=2, out=tmp_path)
    assert log_of(run)[-1]["training_seconds"] >= 0.1
