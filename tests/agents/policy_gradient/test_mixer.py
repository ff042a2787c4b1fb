from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.distributions import Categorical

from tests.support import agent_of, policy_for, world_of


def forced(rollout):
    return rollout.mask & ~rollout.sampled


def collected(spec, update=1, updates=5, **keywords):
    world = world_of("Tiny-v0", **keywords)
    agent = agent_of(spec, world, policy_for(world, dropout=0))
    agent.update, agent.updates = update, updates
    return agent, agent.collect(world.batch(np.arange(14)))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("anneal=1", [3, 3, 2, 1, 0]),
        ("anneal=0.5", [3, 2, 0, 0, 0]),
        ("anneal=1,gold_share=0.5", [2, 1, 1, 0, 0]),
        ("anneal=0", [0, 0, 0, 0, 0]),
    ],
)
def test_the_gold_prefix_of_a_reference_of_four_tokens_shrinks(keys, expected):
    for update, length in enumerate(expected, 1):
        agent, rollout = collected(f"mixer:{keys}", update)
        gold = agent.world.references(rollout.batch).tokens
        assert forced(rollout)[13].sum(dim=-1).unique().tolist() == [length]
        assert (rollout.tokens[13, :, :length] == gold[13, :, :length]).all()
        assert (rollout.sampled).any(dim=-1).all()


def test_only_labelled_examples_get_a_prefix():
    agent, rollout = collected("mixer", labelled=3)
    assert forced(rollout)[:, 0, 0].nonzero()[:, 0].tolist() == agent.world.labelled.tolist()


def test_forced_tokens_get_cross_entropy_and_no_policy_gradient():
    agent, rollout = collected("mixer:gold_weight=0.5,gold_share=0.7")
    scored = agent.score(rollout)
    agent.score = lambda _: scored
    loss = agent.loss(replace(rollout, credit=rollout.credit * 0 + 7)).value
    weights = -torch.autograd.grad(loss, scored.log_probs)[0] * 14 * 8
    assert weights[forced(rollout)].unique().tolist() == pytest.approx([0.5])
    assert weights[rollout.sampled].unique().tolist() == pytest.approx([7])


def test_the_suffix_is_sampled_given_the_prefix():
    agent, rollout = collected("mixer:gold_share=0.7")
    expected = agent.score(rollout).log_probs.where(~forced(rollout), 0)
    torch.testing.assert_close(rollout.log_probs, expected)


def test_the_greedy_baseline_starts_from_the_same_prefix():
    _, rollout = collected("mixer:baseline=greedy,temperature=0.001")
    assert rollout.rewards.sum() > 0
    assert rollout.advantages.abs().max() == 0


def test_the_entropy_bonus_is_for_sampled_tokens_only():
    (agent, rollout), (plain, _) = collected("mixer:entropy=1"), collected("mixer")
    entropy = Categorical(logits=agent.score(rollout).logits).entropy()[
        ~forced(rollout)[rollout.mask]
    ]
    bonus = plain.loss(rollout).value - agent.loss(rollout).value
    torch.testing.assert_close(bonus, entropy.sum() / (14 * 8))
