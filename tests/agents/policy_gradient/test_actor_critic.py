from dataclasses import replace

import numpy as np
import pytest
import torch

from seqgym.agents.losses import squared_deviations
from seqgym.agents.splitting import take
from seqgym.config.schedule import Schedule
from seqgym.runs.tensors import snapshot
from seqgym.training.agent_learner import AgentLearner
from tests.agents.tiny import Tiny, cosine
from tests.every_agent import learn, make_agent
from tests.support import agent_of, policy_for, world_of

ALL = np.arange(14)


def q_values(agent, rollout):
    references = agent.world.references_for_critic(rollout.batch)
    scored = agent.score(rollout)
    reading = agent.critic(rollout, references, scored)
    preferences = agent.critic.preferences(*reading)
    mean = (scored.logits.softmax(dim=-1) * preferences).sum(dim=-1)
    return preferences + (agent.critic.values(reading) - mean)[:, None]


def pretrained(agent, batch, updates):
    learner = AgentLearner(agent, Schedule(updates, learning_rate=0, critic_learning_rate=0.01))
    for update in range(1, updates + 1):
        learner.learn_from(batch, update)
    return agent


@pytest.fixture
def random_critic():
    agent = Tiny("delta", cap=4).agent("actor-critic:samples=4")
    return agent, agent.collect(agent.world.batch(ALL))


def test_q_sees_no_token_or_reward_from_its_own_step_on(random_critic):
    agent, rollout = random_critic
    time = rollout.mask.nonzero()[:, 2]
    tokens, rewards = rollout.tokens.clone(), rollout.rewards.clone()
    tokens[..., 1:], rewards[..., 1:] = 4, 9
    before = q_values(agent, rollout)
    after = q_values(agent, replace(rollout, tokens=tokens, rewards=rewards))
    torch.testing.assert_close(before[time <= 1], after[time <= 1])
    assert not torch.allclose(before[time == 2], after[time == 2])


def test_q_is_the_same_alone_and_beside_longer_references(random_critic):
    agent, rollout = random_critic
    first = replace(take(rollout, ALL[:1]), batch=agent.world.batch(ALL[:1]))
    alone = q_values(agent, first)
    torch.testing.assert_close(alone, q_values(agent, rollout)[: len(alone)], atol=1e-3, rtol=1e-4)


def test_the_critic_learns_q_well_enough_to_point_the_actor():
    tiny = Tiny("delta")
    agent = agent_of("actor-critic:samples=64,pretrain=0.99", tiny.world, tiny.policy)
    pretrained(agent, tiny.batch, 100).settings = replace(agent.settings, samples=1)
    assert cosine(tiny.expected_estimate(agent), tiny.true_gradient()) > 0.98


def test_tokens_that_are_always_sampled_teach_values_and_no_preferences():
    """Otherwise a sure ending is valued below untried tokens, and the actor stops ending."""
    world = world_of("Tiny-v0", reward="delta", metric=lambda output, _: len(output))
    agent = agent_of("actor-critic:temperature=1e-6,variance_penalty=0,pretrain=0.99", world)
    rollout = pretrained(agent, world.batch(ALL), 30).collect(world.batch(ALL))
    q = q_values(agent, rollout)
    assert q.max() > 0.5
    assert squared_deviations(q, agent.policy.allowed).max() < 1e-6


def test_the_variance_penalty_draws_the_q_values_together():
    def spread_after(penalty):
        world = world_of("Tiny-v0", reward="delta")
        agent = agent_of(f"actor-critic:variance_penalty={penalty}", world)
        rollout = pretrained(agent, world.batch(ALL), 30).collect(world.batch(ALL))
        return squared_deviations(q_values(agent, rollout), agent.policy.allowed).mean()

    assert spread_after(10) < spread_after(0) / 10


def test_the_actor_waits_for_the_critic_and_the_delayed_networks_trail():
    world = world_of("Tiny-v0", reward="delta")
    agent = agent_of("actor-critic:pretrain=0.5,actor_delay=4,critic_delay=10", world)
    learner = AgentLearner(agent, Schedule(4, learning_rate=0.01, weight_decay=0.1))
    pairs = [(agent.delayed_actor, agent.policy.model, 4), (agent.target_critic, agent.critic, 10)]
    start = snapshot(agent.policy.model)
    for update in (1, 2, 3):
        before = [snapshot(delayed) for delayed, _, _ in pairs]
        learner.learn_from(world.batch(ALL), update)
        for old, (delayed, trained, delay) in zip(before, pairs, strict=True):
            expected = {k: old[k] + (new - old[k]) / delay for k, new in snapshot(trained).items()}
            torch.testing.assert_close(snapshot(delayed), expected)
        is_frozen = all(torch.equal(v, start[k]) for k, v in snapshot(agent.policy.model).items())
        assert is_frozen == (update <= 2)


def test_the_delayed_actor_samples():
    world = world_of("Tiny-v0")
    agent = agent_of("actor-critic", world)
    agent.policy.model.load_state_dict(policy_for(world, seed=1).model.state_dict())
    rollout = agent.collect(world.batch(ALL))
    expected = policy_for(world).score(rollout.batch.sources, rollout.tokens, rollout.mask)
    torch.testing.assert_close(rollout.log_probs, expected.log_probs)


def test_the_target_discounts_the_next_value_and_has_none_after_the_end():
    world = world_of("Tiny-v0", metric=lambda *_: 0)
    agent = agent_of("actor-critic:gamma=0.5", world)
    agent.target_critic.value[-1].bias.fill_(4)
    rollout = agent.collect(world.batch(ALL))
    later_steps = (rollout.mask.sum(dim=-1) - 1).float().mean()
    assert agent.loss(rollout).logs["critic_loss"].item() == pytest.approx(2**2 * later_steps)


def test_the_critic_gives_the_same_gradient_in_chunks(monkeypatch):
    whole = learn(make_agent("actor-critic"), [3])[1]
    monkeypatch.setattr("seqgym.agents.advantages.critics._COPIES", 2**16)
    torch.testing.assert_close(learn(make_agent("actor-critic"), [3])[1], whole)
