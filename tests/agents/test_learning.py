"""Each agent and each model learns, and those that are paid do so because of the reward."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import seqgym
from seqgym.agents.registry import AGENTS
from seqgym.agents.world import World
from seqgym.config.schedule import Schedule
from seqgym.models.registry import MODELS
from seqgym.training.agent_learner import AgentLearner
from tests.support import QUICK, agent_of, policy_for, world_of, write_treebank

MARGIN = 0.4  # In mean greedy BLEU, from 0 to 1.
KEYS = "batch_size=16,samples=4,learning_rate=3e-3,evaluations=4"
EXPLORING = "entropy=0.02,pretrain=0.3"  # The critic knows only the tokens that have been tried.
REWARDED = [
    "reinforce:baseline=leave-one-out",
    "reinforce:replay=4",
    "mixer:gold_share=0",
    "a2c:replay=0",
    f"actor-critic:{EXPLORING},updates=160",
    "ppo:minibatches=1",
    "grpo:minibatches=1",
    "dpo:beta=0.5",
    "mrt:length_norm=false,temperature=1",
]
IMITATING = [
    "mle",
    "sequence-nll:mle_weight=0",
    "perceptron:mle_weight=0",
    "hinge:mle_weight=0",
    "cost-hinge:mle_weight=0",
    "bso:mle_weight=0",
    "word-dropout:rate=0.3",
    "scheduled-sampling:rate=0.5",
    "dagger:rate=1,anneal=0",
    "raml:temperature=0.7",
    "switchout:raml=true,temperature=0.7",
]
TAGGING = [
    ("crf", "crf"),
    ("cost-hinge", "crf"),
    ("soft-beam:sharpness=0.3,final_sharpness=1", "lstm"),
]
VARIANTS = [
    "reinforce:baseline=none",
    "reinforce:baseline=batch-mean,credit=to-go,reward=delta",
    "reinforce:baseline=running-mean,credit=to-go,gamma=0.9",
    "reinforce:baseline=sentence",
    "reinforce:baseline=greedy",
    "reinforce:baseline=none,credit=monte-carlo,branches=2",
    "reinforce:credit=counterfactual",
    "reinforce:credit=tree",
    "reinforce:credit=to-go,baseline=optimal-token",
    "grpo:minibatches=1,loss=cispo",
    "mixer:gold_share=1",
    "a2c:replay=4",
    f"actor-critic:{EXPLORING},updates=100,replay=4",
]


def gain(tmp_path, agent, enough=MARGIN, **options):
    """The run ends as soon as it has gained `enough`."""
    task = {"env_options": "length=2,vocabulary=3", "max_length": None, "warm_start_updates": 0}
    task["updates"] = None if "updates=" in agent else 80
    seen = []

    def has_learnt(line):
        seen.extend([line["valid_reward"]] if "valid_reward" in line else [])
        return seen[-1] - seen[0] > enough

    seqgym.train(**QUICK | task | {"agent": agent} | options, callbacks=[has_learnt], out=tmp_path)
    return seen[-1] - seen[0]


def test_every_agent_is_tested_here():
    names = {spec.partition(":")[0] for spec in REWARDED}
    names |= {spec.partition(":")[0] for spec in [*IMITATING, *dict(TAGGING)]}
    assert names | {"constant-reward", "self-training", "co-training"} == set(AGENTS)


@pytest.mark.parametrize(
    "spec",
    REWARDED[:2] + [pytest.param(spec, marks=pytest.mark.slow) for spec in REWARDED[2:] + VARIANTS],
)
def test_the_agent_learns(tmp_path, spec):
    assert gain(tmp_path, f"{spec},{KEYS}") > MARGIN


@pytest.mark.slow
@pytest.mark.parametrize("spec", REWARDED)
def test_it_does_not_when_each_episode_gets_anothers_reward(tmp_path, monkeypatch, spec):
    play = World.compute_rewards

    def shuffled(world, batch, outputs, *rest):
        rollout = play(world, batch, outputs, *rest)
        returns = rollout.rewards.sum(dim=-1).flatten()
        returns = returns[torch.randperm(len(returns))].view(*outputs.lengths.shape, 1)
        rewards = torch.zeros_like(rollout.rewards)
        return replace(
            rollout, rewards=rewards.scatter(-1, outputs.lengths[..., None] - 1, returns)
        )

    monkeypatch.setattr(World, "compute_rewards", shuffled)
    assert gain(tmp_path, f"{spec},{KEYS}", math.inf) < MARGIN


@pytest.mark.slow
def test_rudder_learns_a_diagnostic(tmp_path):
    """On Copy, its bias can leave it at a poor output."""
    task = {"env_options": "length=8", "device": "cpu", "quiet": True}
    run = seqgym.train("Aligned-v0", agent="reinforce:credit=rudder", out=tmp_path, **task)
    assert run.result["warm_start"]["valid"]["reward"] < 0.8
    assert run.result["last"]["valid"]["reward"] > 0.95


def with_schedule(spec, updates=80):
    keys = f"updates={updates},batch_size=16,learning_rate=1e-2,evaluations=4"
    return f"{spec}{',' if ':' in spec else ':'}{keys}"


@pytest.mark.parametrize("spec", IMITATING)
@pytest.mark.slow
def test_an_imitating_agent_learns(tmp_path, spec):
    assert gain(tmp_path, with_schedule(spec), 0.6, model="lstm:width=16,dropout=0") > 0.6


@pytest.mark.parametrize(("agent", "model"), TAGGING)
def test_a_tagger_learns_what_only_the_context_tells(tmp_path, agent, model):
    """The word "run" is 43% of all, and its three tags are equally common."""
    task = {"env": "PosTagging-v0", "data": write_treebank(tmp_path), "env_options": "tags=xpos"}
    task |= {"model": f"{model}:width=16", "warm_start_updates": 0, "updates": None}
    task |= {"agent": with_schedule(agent, 60), "out": tmp_path / "run"}
    run = seqgym.train(**QUICK | task, callbacks=[lambda line: line.get("valid_hamming", 0) > 95])
    assert run.result["warm_start"]["valid"]["hamming"] < 40
    assert run.result["last"]["valid"]["hamming"] > 95


@pytest.mark.parametrize(
    "model", [name for name in MODELS if name not in ("crf", "markov", "table")]
)
@pytest.mark.slow
def test_a_model_learns_to_reverse(tmp_path, model):
    task = {"env": "Reverse-v0", "env_options": "length=4,vocabulary=4", "metric": "exact"}
    task["model"] = f"{model}:width=32,encoder_layers=1,dropout=0"
    assert gain(tmp_path, with_schedule("mle", 150), 0.8, **task) > 0.8


@pytest.mark.parametrize(
    "spec",
    [
        "self-training",
        "self-training:teacher=warm-start,noise=0.1",
        "co-training:mle_weight=0,peer_width=16,peer_dropout=0",
    ],
)
@pytest.mark.slow
def test_its_own_outputs_teach_a_model_to_sample_well(spec):
    """The model sees no right answer, so it can learn only what its greedy outputs know."""
    world = world_of("Copy-v0", length=3, vocabulary=3)
    policy, held_out = policy_for(world, width=32, dropout=0), world.batch(np.arange(9000, 9500))

    def sampled_reward_after(agent, updates, rate):
        learner = AgentLearner(
            agent, Schedule(updates=updates, learning_rate=rate, critic_learning_rate=0.02)
        )
        for update in range(updates):
            learner.learn_from(world.batch(np.arange(16) + 16 * update), update + 1)
        return agent.sample(held_out).rewards.sum(dim=-1).mean()

    before = sampled_reward_after(agent_of("mle:label_smoothing=0.4", world, policy), 120, 3e-3)
    assert sampled_reward_after(agent_of(spec, world, policy), 80, 5e-4) > before + 0.2


@pytest.mark.slow
def test_the_control_does_not_learn(tmp_path):
    assert gain(tmp_path, f"constant-reward:{KEYS}", math.inf) < MARGIN
