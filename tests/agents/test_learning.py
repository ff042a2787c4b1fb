"""Each agent learns from random weights, and REINFORCE does so because of the reward."""

import random

import pytest

import seqgym
from tests.support import QUICK

KEYS = "batch_size=16,learning_rate=3e-3,evaluations=1"


def scores(tmp_path, agent, **options):
    """The mean greedy BLEU, from 0 to 1, before and after."""
    task = {"env_options": "length=2,vocabulary=3", "warm_start_updates": 0, "updates": 80}
    folder = seqgym.train(**QUICK | task | options | {"agent": agent}, out=tmp_path).folder
    runs = [seqgym.load(folder, weights=name) for name in ("warm_start", "last")]
    return [run.evaluate("valid", metric="bleu")["reward"] for run in runs]


@pytest.mark.parametrize(
    "agent",
    [
        f"mle:{KEYS}",
        f"reinforce:{KEYS},baseline=leave-one-out",
        f"reinforce:{KEYS},baseline=none",
        f"reinforce:{KEYS},baseline=batch-mean,credit=to-go,reward=delta",
        f"reinforce:{KEYS},baseline=sentence",
        f"reinforce:{KEYS},baseline=state,credit=to-go,reward=delta",
    ],
)
def test_the_agent_learns(tmp_path, agent):
    before, after = scores(tmp_path, agent)
    assert before < 0.2
    assert after > 0.6


def test_reinforce_does_not_learn_from_a_random_reward(tmp_path):
    rng = random.Random(0)
    assert scores(tmp_path, f"reinforce:{KEYS}", metric=lambda *_: rng.random())[1] < 0.35


def test_the_control_does_not_learn(tmp_path):
    assert scores(tmp_path, f"constant-reward:{KEYS}")[1] < 0.35
