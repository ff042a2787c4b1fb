from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from seqgym.config.schedule import Schedule
from seqgym.training.agent_learner import AgentLearner
from tests.support import agent_of, gradients, world_of

ALL = np.arange(14)


@pytest.mark.parametrize("keys", ["", "credit=to-go,baseline=leave-one-out,length_norm=true"])
def test_the_first_step_of_ppo_is_that_of_a2c(keys):
    world = world_of("Tiny-v0", reward="delta")
    ppo, a2c = (gradients(agent_of(f"{n}:{keys}", world), world.batch(ALL)) for n in ("ppo", "a2c"))
    torch.testing.assert_close(ppo, a2c)


@pytest.mark.parametrize("name", ["ppo", "grpo"])
def test_each_pass_takes_each_source_once(name):
    world = world_of("Tiny-v0")
    agent = agent_of(f"{name}:passes=3,minibatches=4", world)
    rollout = agent.collect(world.batch(ALL))
    steps = list(agent.steps(rollout))
    assert [len(step.tokens) for step in steps] == [4, 4, 3, 3] * 3
    assert Counter(i for step in steps[4:8] for i in step.batch.indices) == Counter(ALL)
    assert all(
        torch.equal(step.advantages, rollout.advantages[step.batch.indices]) for step in steps
    )
    assert len(list(agent.steps(agent.collect(world.batch(ALL[:1]))))) == 3


@pytest.mark.parametrize("name", ["ppo", "grpo"])
def test_no_ratio_is_clipped_until_the_model_moves(name):
    def clipped(rate):
        world = world_of("Tiny-v0")
        agent = agent_of(f"{name}:temperature=0.7,clip_range=0.001", world)
        logs = AgentLearner(agent, Schedule(1, learning_rate=rate)).learn_from(world.batch(ALL), 1)
        return [log["clipped"].item() for log in logs if "clipped" in log]

    assert clipped(0) == [0] * 4
    first, *later = clipped(0.01)
    assert first == 0
    assert min(later) > 0.5


def test_grpo_gives_every_token_its_episodes_z_score():
    world = world_of("Tiny-v0", reward="delta", metric=lambda text, _: len(text))
    rollout = agent_of("grpo:samples=16", world).collect(world.batch(ALL))
    expected = stats.zscore(rollout.rewards.sum(dim=-1).numpy(), axis=1)
    for position in rollout.advantages.unbind(dim=-1):
        np.testing.assert_allclose(position, expected, atol=1e-3)


@pytest.mark.parametrize("name", ["ppo", "grpo"])
@pytest.mark.parametrize(("ratio", "is_stopped"), [(1.25, False), (1.35, True)])
def test_a_token_that_has_gained_enough_gets_no_gradient(name, ratio, is_stopped):
    world = world_of("Tiny-v0")
    agent = agent_of(f"{name}:clip_range=0.3", world)
    rollout = agent.collect(world.batch(ALL))
    then = rollout.log_probs - np.log(ratio) * rollout.mask
    loss = agent.loss(replace(rollout, log_probs=then, advantages=torch.ones_like(then))).value
    parts = torch.autograd.grad(loss, agent.policy.model.parameters())
    assert all((part == 0).all() for part in parts) == is_stopped
