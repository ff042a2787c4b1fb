"""A reward or a loss that fails on one example."""

import math
from dataclasses import replace

import gymnasium as gym
import pytest
import torch

import seqgym
from seqgym import UsageError
from seqgym.agents import Reinforce
from seqgym.config.schedule import Schedule
from seqgym.runs.tensors import read_tensors, snapshot
from seqgym.training.agent_learner import AgentLearner
from tests.support import BRIEF, agent_of, world_of

DATA = {
    "train": [(f"s{number} a", f"t{number} b") for number in range(40)],
    "valid": [("s1 b", "t1 a")],
    "test": [("s2 b", "t2 a")],
}
OPTIONS = BRIEF | {"env": None, "env_options": None, "data": DATA, "tokenizer": "word"}


def failing_on(reference, fault):
    return lambda output, references: fault() if references[0] == reference else len(output)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda: 1 / 0, "It raised ZeroDivisionError"),
        (lambda: math.nan, "returned nan"),
        (lambda: 1e300, r"returned 1e\+300"),
    ],
)
def test_a_failing_reward_names_its_example(tmp_path, fault, cause):
    options = OPTIONS | {"metric": failing_on("t23 b", fault), "updates": 10}
    with pytest.raises(UsageError, match=f"example 23 of the train split .'s23 a'.*{cause}"):
        seqgym.train(**options, out=tmp_path)


@pytest.mark.parametrize(("split", "source"), [("valid", "s1 b"), ("test", "s2 b")])
def test_a_run_goes_on_once_the_reward_is_mended(tmp_path, split, source):
    failing = failing_on(DATA[split][0][1], lambda: [][0])
    with pytest.raises(UsageError, match=f"example 0 of the {split} split .'{source}'") as raised:
        seqgym.train(**OPTIONS, metric=failing, out=tmp_path)
    assert isinstance(raised.value.__cause__, IndexError)
    mended = failing_on("", None)
    run = seqgym.train(**OPTIONS, metric=mended, out=tmp_path, resume=True)
    assert run.result["last"]["update"] == 4


@pytest.mark.slow
def test_sb3_names_it_too(tmp_path):
    options = {"agent": "sb3-a2c:n_envs=64,n_steps=20", "metric": failing_on("t23 b", lambda: None)}
    with pytest.raises(UsageError, match="example 23 of the train split"):
        seqgym.train(**OPTIONS | options, out=tmp_path)


def test_an_environment_raises_the_functions_own_error_with_a_note():
    env = gym.make("seqgym/Text-v0", data=DATA, metric=failing_on("t3 b", lambda: 1 / 0))
    env.reset(options={"index": 3})
    with pytest.raises(ZeroDivisionError, match="example 3 of the train split"):
        env.step(env.unwrapped.task.target_tokenizer.eos_id)


@pytest.mark.parametrize("part", ["loss", "gradient"])
def test_a_loss_that_is_not_finite_names_its_example_and_changes_no_weight(monkeypatch, part):
    world = world_of("Text-v0", data=DATA, tokenizer="word")
    agent, loss = agent_of("reinforce", world), Reinforce.loss

    def spoilt(self, rollout):
        whole = loss(self, rollout)
        if 23 not in rollout.batch.indices:
            return whole
        zero = whole.value - whole.value.detach()
        return whole._replace(value=math.nan * zero if part == "loss" else zero.sqrt())

    monkeypatch.setattr(Reinforce, "loss", spoilt)
    before = snapshot(agent.policy.model)
    with pytest.raises(UsageError, match=r"update 7, on example 23 of the train split \('s23 a'"):
        AgentLearner(agent, replace(Schedule(), accumulate=2)).learn_from(
            world.batch(world.labelled[20:]), 7
        )
    torch.testing.assert_close(snapshot(agent.policy.model), before, atol=0, rtol=0)


def test_weights_that_overflow_are_never_saved(tmp_path):
    agent = "mle:learning_rate=1e39,batch_size=4,evaluations=4"
    with pytest.raises(UsageError, match="not finite at update 1"):
        seqgym.train(**OPTIONS | {"agent": agent}, out=tmp_path)
    saved = [read_tensors(path)[0] for path in tmp_path.glob("*.safetensors")]
    assert saved
    assert all(tensor.isfinite().all() for tensors in saved for tensor in tensors.values())
