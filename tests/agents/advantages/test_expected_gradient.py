"""Each estimator against the true gradient of the expected reward, by enumeration on Tiny."""

import pytest
import torch

from seqgym.agents import credit
from tests.agents.tiny import Tinier, Tiny, cosine, distance
from tests.support import agent_of, policy_for, world_of

EXACT = 1e-4  # float32 leaves a relative error of about 1e-6.


def bias(tiny, spec):
    return distance(tiny.expected_estimate(tiny.agent(spec)), tiny.true_gradient())


@pytest.mark.parametrize("baseline", ["none", "running-mean", "sentence", "state", "greedy"])
@pytest.mark.parametrize(
    ("reward", "credit"), [("terminal", "sequence"), ("terminal", "to-go"), ("delta", "to-go")]
)
def test_one_sample_is_unbiased(reward, credit, baseline):
    assert bias(Tinier(reward), f"reinforce:samples=1,baseline={baseline},credit={credit}") < EXACT


def test_under_delta_the_return_to_go_is_the_score_less_the_prefixs():
    tiny = Tiny("delta")
    returns = credit.rewards_to_go(tiny.rollout(slice(None)).rewards)[0]
    for episode, row in zip(tiny.episodes, returns.tolist(), strict=True):
        expected = [tiny.bleu(episode) - tiny.bleu(episode[:t]) for t in range(len(episode))]
        assert row[: len(episode)] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("baseline", "samples", "scale", "reward", "credit"),
    [
        ("leave-one-out", 2, 1, "terminal", "sequence"),
        ("leave-one-out", 2, 1, "delta", "to-go"),
        ("batch-mean", 2, 1 / 2, "terminal", "sequence"),
        ("batch-mean", 3, 2 / 3, "delta", "to-go"),
    ],
)
def test_mean_baselines_over_every_set_of_samples(baseline, samples, scale, reward, credit):
    tiny = Tinier(reward, cap=2)
    agent = tiny.agent(f"reinforce:baseline={baseline},credit={credit},samples={samples}")
    assert distance(tiny.expected_estimate(agent), scale * tiny.true_gradient()) < EXACT


def test_a_temperature_is_part_of_the_policy():
    assert bias(Tiny(temperature=0.6), "reinforce:baseline=none,samples=1") < EXACT


@pytest.mark.parametrize("keys", ["credit=to-go,gamma=0.5", "credit=immediate", "length_norm=true"])
def test_what_turns_the_gradient_to_another_direction(keys):
    """No multiple of the estimate comes within 3% of the true gradient."""
    tiny = Tiny("delta")
    estimate = tiny.expected_estimate(tiny.agent(f"reinforce:baseline=none,samples=1,{keys}"))
    assert (1 - cosine(estimate, tiny.true_gradient()) ** 2) ** 0.5 > 0.03


def test_a_reward_for_the_reference_alone_gives_a_multiple_of_the_mle_gradient():
    tiny = Tiny(metric=lambda text, references: float(text in references))
    estimate = tiny.expected_estimate(tiny.agent("reinforce:baseline=none,samples=1"))
    world = world_of("Tiny-v0")
    mle = agent_of("mle", world, policy_for(world, decoder_layers=1, dropout=0))
    loss = mle.loss(mle.collect(tiny.batch)).value
    parts = torch.autograd.grad(-loss, mle.policy.model.parameters())
    expected = (-loss).exp() * torch.nn.utils.parameters_to_vector(parts)  # Times p(reference).
    assert distance(estimate, expected) < EXACT


def test_a_constant_reward_has_no_expected_gradient():
    tiny = Tiny()
    estimate = tiny.expected_estimate(tiny.agent("constant-reward:samples=1"))
    assert estimate.norm() < EXACT * tiny.true_gradient().norm()


@pytest.mark.parametrize("name", ["a2c", "ppo"])
@pytest.mark.parametrize("reward", ["terminal", "delta"])
def test_gae_with_a_wrong_critic_is_unbiased_only_at_lambda_1(name, reward):
    assert bias(Tinier(reward), f"{name}:samples=1,gae_lambda=1") < EXACT
    assert bias(Tinier(reward), f"{name}:samples=1,gae_lambda=0.5") > 0.05


def true_values(tiny):
    """Under `delta`: `[1, outputs, time]`."""
    scores, values = tiny.expected_scores(), torch.zeros(tiny.outputs.tokens.shape)
    for row, episode in enumerate(tiny.episodes):
        for t in range(len(episode)):
            values[0, row, t] = scores[episode[:t]] - tiny.bleu(episode[:t])
    return values


@pytest.mark.parametrize("gae_lambda", [0, 0.5])
def test_gae_with_the_true_values_is_unbiased(gae_lambda):
    tiny = Tiny("delta")
    rollout = tiny.rollout(slice(None))
    advantages = credit.generalized_advantages(rollout.rewards, true_values(tiny), 1, gae_lambda)
    log_probs = tiny.policy.score(tiny.batch.sources, rollout.tokens, rollout.mask).log_probs
    objective = (advantages * log_probs).sum(dim=-1)[0] @ tiny.probabilities().detach()
    assert distance(tiny.gradient(objective), tiny.true_gradient()) < EXACT


def test_branches_find_the_true_values():
    """A score's deviation is at most 0.5, so 1,000 branches err by at most 0.016: allow 4 times."""
    tiny, some = Tiny("delta"), slice(None, None, 3)
    rollout = tiny.rollout(some)
    values = tiny.world.branch_returns(tiny.policy, rollout, rollout.mask, 1000).mean(dim=-1)
    torch.testing.assert_close(values, true_values(tiny)[:, some], atol=0.064, rtol=0)
    assert true_values(tiny).abs().max() > 0.2


@pytest.mark.parametrize("keys", ["credit=to-go", "credit=monte-carlo,baseline=none,branches=1"])
def test_the_agents_own_samples_average_to_the_true_gradient(keys):
    """End to end. The sampling error of 40,000 episodes is about 0.015: allow 4 times that."""
    tiny = Tiny("delta")
    estimate = tiny.estimate(tiny.agent(f"reinforce:{keys},samples=1000"), copies=40)
    assert distance(estimate, tiny.true_gradient()) < 0.06


@pytest.mark.parametrize("reward", ["terminal", "delta"])
def test_actor_critic_with_the_true_q_is_unbiased_and_meets_its_targets(reward):
    tiny = Tiny(reward)
    scores = tiny.expected_scores()

    def true_q_and_values(rollout, *_):
        episode = tuple(rollout.tokens[rollout.mask].tolist())
        prefixes = [episode[:t] for t in range(len(episode))]
        paid = torch.tensor([[tiny.bleu(p) if reward == "delta" else 0.0] for p in prefixes])
        q = torch.tensor([[scores.get((*p, a), 9) for a in range(6)] for p in prefixes]) - paid
        return q, torch.tensor([scores[p] for p in prefixes]) - paid[:, 0]

    agent = tiny.agent("actor-critic:samples=1,pretrain=0")
    for critic in (agent.critic, agent.target_critic):
        critic.forward = true_q_and_values
        critic.preferences, critic.values = lambda q, _: q + 3, lambda reading: reading[1]
    assert distance(tiny.expected_estimate(agent), tiny.true_gradient()) < EXACT
    assert max(agent.loss(tiny.rollout([n])).logs["critic_loss"] for n in range(40)) < 1e-10
