"""Credit schemes and baselines against their definitions, written out with loops."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import seqgym
from seqgym.agents import credit
from seqgym.agents.advantages.truth import truth_of
from seqgym.config.schedule import Schedule
from seqgym.studies.variance.enumeration import Enumeration
from seqgym.studies.variance.gradients import fit
from tests.agents.advantages.test_truth import uneven_policy
from tests.agents.tiny import INDEX, Tinier, Tiny, distance
from tests.every_agent import make_agent
from tests.support import agent_of, world_of

DRAWN = [4, 14, 15, 15, 0, 39]


def episodes_of(rollout):
    """Each as its tokens and its rewards."""
    pairs = zip(rollout.tokens[0], rollout.rewards[0], rollout.mask[0], strict=True)
    return [(tokens[mask].tolist(), rewards[mask].tolist()) for tokens, rewards, mask in pairs]


def to_go(rewards, gamma):
    return sum(gamma**steps * reward for steps, reward in enumerate(rewards))


def test_tree_takes_values_from_the_samples_that_share_a_prefix():
    tiny = Tiny("delta")
    rollout = tiny.rollout(DRAWN)
    found = tiny.agent("reinforce:credit=tree,gamma=0.9").estimator.estimate(rollout).advantages
    episodes = episodes_of(rollout)

    def value(prefix):
        time = len(prefix)
        return np.mean([to_go(r[time:], 0.9) for tokens, r in episodes if tokens[:time] == prefix])

    for place, (tokens, rewards) in enumerate(episodes):
        for t, reward in enumerate(rewards):
            wanted = reward + 0.9 * value(tokens[: t + 1]) - value(tokens[:t])
            assert found[0, place, t].item() == pytest.approx(wanted, abs=1e-6)
    assert found.abs().max() > 0.05


def test_a_segment_shares_one_advantage_and_only_its_start_is_branched_from(monkeypatch):
    tiny, asked = Tiny("delta"), []
    chances = torch.tensor([[[0.95, 0.95, 0.5], [0.5, 0.5, 0.95]]])
    rollout = replace(tiny.rollout([20, 30]), log_probs=chances.log())
    values = torch.tensor([[[1.0, 2, 3], [4, 5, 6]]])

    def branch_returns(world, policy, rollout, where, *_):
        asked.append(where.tolist())
        return values[..., None]

    monkeypatch.setattr("seqgym.agents.world.World.branch_returns", branch_returns)
    agent = tiny.agent("reinforce:credit=monte-carlo,cut=0.9,gamma=0.5")
    (a, b, c), (d, e, f) = rollout.rewards[0].tolist()
    wanted = [[a + b / 2 + 3 / 4 - 1] * 2 + [c - 3], [d + 5 / 2 - 4] + [e + f / 2 - 5] * 2]
    assert torch.allclose(agent.estimator.estimate(rollout).advantages[0], torch.tensor(wanted))
    assert asked == [[[[True, False, True], [True, True, False]]]]


def test_optimal_token_weights_the_others_that_are_still_running():
    tiny = Tiny("delta")
    rollout = tiny.rollout([0, 1, 2, 30])
    agent = tiny.agent("reinforce:credit=to-go,baseline=optimal-token")
    scored = agent.score(rollout)
    norms = (
        1 - 2 * scored.log_probs.exp() + scored.padded(scored.distributions.exp().square().sum(-1))
    )
    weights, returns = norms[0].cumsum(dim=-1), credit.rewards_to_go(rollout.rewards)[0]
    found = agent.estimator.estimate(rollout).advantages[0]
    for own, time in rollout.mask[0].nonzero().tolist():
        others = [n for n in range(4) if n != own and rollout.mask[0, n, time]]
        mean = (
            weights[others, time] @ returns[others, time] / weights[others, time].sum()
            if others
            else 0
        )
        assert found[own, time].item() == pytest.approx(
            (returns[own, time] - mean).item(), abs=1e-6
        )


@pytest.mark.parametrize(
    "keys",
    [
        "credit=to-go,baseline=optimal-token,samples=3",
        "baseline=optimal-token,samples=2",
        "baseline=privileged,samples=1",
        "credit=gae,gae_lambda=1,baseline=privileged,samples=1",
        "credit=counterfactual,swap=control,alternatives=2,samples=1",
    ],
)
def test_unbiased_by_enumeration(keys):
    tiny = Tinier("delta", cap=3 if "samples=1" in keys else 2)
    found = tiny.expected_estimate(tiny.agent(f"reinforce:{keys}"))
    assert distance(found, tiny.true_gradient()) < 1e-3


@pytest.mark.parametrize(
    "keys",
    [
        "credit=tree,samples=2",
        "credit=counterfactual,samples=1",
        "credit=gae,baseline=privileged,samples=1",
    ],
)
def test_the_bias_that_variance_computes_is_that_over_every_batch(keys, monkeypatch):
    tiny = Tiny("delta", cap=2)
    agent = tiny.agent(f"reinforce:{keys}")
    monkeypatch.setattr(type(tiny.world.mdp.task), "pool", np.array([INDEX]))
    found = tiny.expected_estimate(agent)
    assert distance(Enumeration(agent).expected_gradient(1), found) < 1e-3
    assert distance(found, tiny.true_gradient()) > 0.05


def test_an_adaptive_lambda_follows_each_episodes_length():
    tiny = Tiny("delta")
    rollout = tiny.rollout([0, 2, 30])  # Of 1, 2 and 3 tokens.

    def advantages(keys):
        torch.manual_seed(0)
        agent = tiny.agent(f"a2c:{keys}")
        return agent.advantages(agent.estimator.estimate(rollout))[0]

    found = advantages("gae_lambda=adaptive,gae_alpha=0.8")
    for place, gae_lambda in enumerate([0, 1 - 1 / 1.6, 1 - 1 / 2.4]):
        assert torch.allclose(
            found[place], advantages(f"gae_lambda={gae_lambda}")[place], atol=1e-6
        )
    assert not torch.allclose(found[2], advantages("gae_lambda=0")[2])


def fitted(spec, updates):
    """The agent with its own weights trained on Aligned, paid at the end, and a fresh batch."""
    world = world_of("Aligned-v0", length=8, reward="terminal")
    agent = agent_of(spec, world, uneven_policy(world))
    fit(agent, Schedule(batch_size=16, critic_learning_rate=1e-2), updates, seed=0)
    with torch.no_grad():
        return agent, agent.collect(world.batch(np.arange(32)))


def correlation_with_truth(agent, rollout):
    true = truth_of(agent.policy, agent.world, rollout, 2).advantages
    return np.corrcoef(agent.advantages(rollout).flatten(), true.flatten())[0, 1]


def test_rudder_keeps_the_return_and_learns_to_move_it_to_the_tokens_that_earned_it():
    agent, rollout = fitted("reinforce:credit=rudder,samples=4", 80)
    assert torch.allclose(rollout.credit.sum(dim=-1), rollout.rewards.sum(dim=-1), atol=1e-5)
    assert correlation_with_truth(agent, rollout) > 0.6  # That of `sequence` is 0.3.


def test_only_a_critic_that_reads_the_reference_can_do_with_a_low_lambda():
    plain, privileged = (
        correlation_with_truth(*fitted(f"a2c:gae_lambda=0.7,baseline={name},samples=2", 120))
        for name in ("state", "privileged")
    )
    assert privileged > 0.45 > 0.25 > plain


@pytest.mark.parametrize("share", [0.2, 0.5, 1])
def test_entropy_quantile_learns_from_the_tokens_of_highest_entropy(share):
    agent = make_agent(f"reinforce:entropy_quantile={share},samples=1,baseline=batch-mean")
    with torch.no_grad():
        rollout = agent.collect(agent.world.batch(np.arange(12)))
    scored = agent.score(rollout)
    entropies, weights = scored.entropy(), rollout.advantages[rollout.mask]
    kept = entropies.argsort(descending=True)[: int(np.ceil(share * len(entropies)))]
    wanted = -(weights * scored.log_probs[rollout.mask])[kept].sum() / 12
    assert agent.loss(rollout).value.item() == pytest.approx(wanted.item(), abs=1e-6)
    assert weights[kept].any()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("reinforce:credit=tree,samples=1", "samples=2 or more"),
        ("reinforce:credit=counterfactual,baseline=state", "needs baseline=none"),
        ("reinforce:credit=counterfactual,baseline=operator.sub", "needs baseline=none"),
        ("reinforce:credit=gae,baseline=sentence", "needs baseline=state"),
        ("reinforce:credit=gae,gae_alpha=0.1", "needs gae_lambda=adaptive"),
        ("reinforce:cut=0.9", "needs credit=monte-carlo"),
        ("reinforce:entropy_quantile=0", "entropy_quantile must be"),
        ("grpo:loss=gspo,length_norm=true", "its own divisor"),
        ("dpo:samples=1", "samples=2 or more"),
    ],
)
def test_keys_that_do_not_go_together(spec, message):
    with pytest.raises(seqgym.UsageError, match=message):
        make_agent(spec)
