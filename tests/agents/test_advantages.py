"""What a report shows as a token's credit is what the loss does with it."""

import numpy as np
import pytest
import torch

from seqgym.agents import episode_mean
from tests.support import agent_of, world_of


@pytest.mark.parametrize(
    "spec",
    [
        *("reinforce", "reinforce:credit=to-go,baseline=state,length_norm=true", "a2c", "ppo"),
        *("ppo:length_norm=true", "grpo", "mrt", "mrt:length_norm=true", "constant-reward"),
    ],
)
def test_weighting_log_probabilities_by_them_gives_the_agents_gradient(spec):
    world = world_of("Tiny-v0", reward="delta")
    agent = agent_of(spec, world)
    with torch.no_grad():
        rollout = agent.collect(world.batch(np.arange(6)))
        advantages = agent.advantages(rollout)
    shown = -episode_mean(advantages * agent.score(rollout).log_probs, rollout.mask)
    weights = list(agent.policy.model.parameters())
    expected = torch.autograd.grad(agent.loss(rollout).value, weights)
    assert max(part.abs().max() for part in expected) > 1e-3
    torch.testing.assert_close(torch.autograd.grad(shown, weights), expected, atol=1e-5, rtol=1e-4)


def test_the_actor_critics_have_a_mean_of_zero_under_the_policy():
    world = world_of("Tiny-v0", reward="delta")
    agent = agent_of("actor-critic:samples=200", world)
    with torch.no_grad():
        for weight in agent.critic.parameters():
            weight.normal_()
        rollout = agent.collect(world.batch(np.arange(1)))
        firsts = agent.advantages(rollout)[0, :, 0]
    by_token = dict(
        zip(
            rollout.tokens[0, :, 0].tolist(),
            zip(firsts, rollout.log_probs[0, :, 0].exp(), strict=True),
            strict=True,
        )
    )
    assert sum(chance for _, chance in by_token.values()) == pytest.approx(1, abs=1e-5)
    assert firsts.std() > 0.01
    assert sum(a * chance for a, chance in by_token.values()) == pytest.approx(0, abs=1e-4)
