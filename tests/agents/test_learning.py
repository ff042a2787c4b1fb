"""Each agent learns from random weights, and does so because of the reward."""

from dataclasses import replace

import pytest
import torch

import seqgym
from seqgym.agents.registry import AGENTS
from seqgym.agents.rollouts import World
from tests.support import QUICK

MARGIN = 0.4  # In mean greedy BLEU, from 0 to 1.
KEYS = "batch_size=16,samples=4,learning_rate=3e-3,evaluations=1"
EXPLORING = "entropy=0.02,pretrain=0.3"  # The critic knows only the tokens that have been tried.
REWARDED = [
    "reinforce:baseline=leave-one-out",
    "reinforce:replay=4",
    "mixer:gold_share=0",
    "a2c:replay=0",
    f"actor-critic:{EXPLORING},updates=160",
    "ppo:minibatches=1",
    "grpo:minibatches=1",
]
VARIANTS = [
    "reinforce:baseline=none",
    "reinforce:baseline=batch-mean,credit=to-go,reward=delta",
    "reinforce:baseline=running-mean,credit=to-go,gamma=0.9",
    "reinforce:baseline=sentence",
    "reinforce:baseline=greedy",
    "reinforce:baseline=none,credit=monte-carlo,branches=2",
    "mixer:gold_share=1",
    "a2c:replay=4",
    f"actor-critic:{EXPLORING},updates=100,replay=4",
]


def gain(tmp_path, agent):
    task = {"env_options": "length=2,vocabulary=3", "warm_start_updates": 0}
    task["updates"] = None if "updates=" in agent else 80
    result = seqgym.train(**QUICK | task | {"agent": agent}, out=tmp_path).result
    return result["last"]["valid"]["reward"] - result["warm_start"]["valid"]["reward"]


def test_every_agent_is_tested_here():
    names = {spec.partition(":")[0] for spec in REWARDED}
    assert names | {"mle", "constant-reward"} == set(AGENTS)


@pytest.mark.parametrize(
    "spec", REWARDED + [pytest.param(spec, marks=pytest.mark.slow) for spec in VARIANTS]
)
def test_the_agent_learns(tmp_path, spec):
    assert gain(tmp_path, f"{spec},{KEYS}") > MARGIN


@pytest.mark.parametrize("spec", REWARDED)
def test_it_does_not_when_each_episode_gets_anothers_reward(tmp_path, monkeypatch, spec):
    play = World.play

    def shuffled(world, batch, outputs):
        rollout = play(world, batch, outputs)
        returns = rollout.rewards.sum(dim=-1).flatten()
        returns = returns[torch.randperm(len(returns))].view(*outputs.lengths.shape, 1)
        rewards = torch.zeros_like(rollout.rewards)
        return replace(
            rollout, rewards=rewards.scatter(-1, outputs.lengths[..., None] - 1, returns)
        )

    monkeypatch.setattr(World, "play", shuffled)
    assert gain(tmp_path, f"{spec},{KEYS}") < MARGIN


def test_mle_learns(tmp_path):
    assert gain(tmp_path, "mle:batch_size=16,learning_rate=3e-3,evaluations=1") > MARGIN


def test_the_control_does_not_learn(tmp_path):
    assert gain(tmp_path, f"constant-reward:{KEYS}") < MARGIN
