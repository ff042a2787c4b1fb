from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.agents.tiny import Tinier, distance
from tests.support import agent_of, policy_for, world_of


def replayed_gradient(tiny, spec):
    """Its expectation, when another model wrote the episodes."""
    agent, total = tiny.agent(f"{spec},samples=1,replay=1"), 0
    old = policy_for(tiny.world, seed=1, decoder_layers=1)
    for number in range(len(tiny.episodes)):
        rollout = tiny.rollout([number])
        with torch.no_grad():
            then = old.score(tiny.batch.sources, rollout.tokens, rollout.mask).log_probs
            agent.buffer.add(replace(rollout, log_probs=then))
            _, replayed = agent.steps(agent.estimator.estimate(rollout))
        total += then.sum().exp() * tiny.gradient(-agent.loss(replayed).value)
    return total


@pytest.mark.parametrize(
    "spec",
    ["reinforce:baseline=none", "reinforce:baseline=greedy,credit=to-go", "a2c:gae_lambda=1"],
)
def test_whole_weights_remove_the_bias_and_truncated_ones_lessen_it(spec):
    tiny = Tinier("delta")
    whole, truncated, uncorrected = (
        distance(replayed_gradient(tiny, f"{spec},{keys}"), tiny.true_gradient())
        for keys in ("importance_cap=1e9", "importance=truncated", "importance=none")
    )
    assert whole < 1e-4
    assert 0.01 < truncated < uncorrected


@pytest.mark.parametrize("name", ["reinforce", "a2c", "actor-critic"])
def test_the_buffer_holds_the_latest_rollouts_with_their_ages(name):
    world = world_of("Tiny-v0")
    agent, history = agent_of(f"{name}:replay=3,replay_steps=30", world), []
    for update in range(6):
        with torch.no_grad():
            history.append(agent.collect(world.batch(np.arange(update, 2 * update + 1))))
            fresh, *old = agent.steps(history[-1])
        assert fresh is history[-1]
        assert len(old) == (30 if update else 0)
        assert {rollout.age for rollout in old} == set(range(1, min(update, 3) + 1))
        for rollout in old:
            assert torch.equal(rollout.log_probs, history[update - rollout.age].log_probs)
    assert len(agent.buffer) == 3


def test_a_weight_scales_the_critics_loss_and_the_regularizers_too():
    world = world_of("Tiny-v0")
    agent = agent_of("a2c:replay=1,entropy=0.5", world)
    fresh = agent.collect(world.batch(np.arange(14)))
    then = fresh.log_probs.clone()
    then[..., 0] += np.log(4)
    loss = agent.loss(replace(fresh, log_probs=then, age=1))
    assert loss.logs["importance_weight"].item() == pytest.approx(1 / 4)
    torch.testing.assert_close(loss.value, agent.loss(fresh).value / 4)
