"""The recursion against every episode, and against sampled returns where they are too many."""

import itertools
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

import seqgym
from seqgym.agents.advantages.truth import idle_tokens, truth_of
from seqgym.decoding.policy import Outputs, Policy
from seqgym.decoding.sampling import Prefixes, sample
from seqgym.models.registry import Architecture
from seqgym.studies.variance.recursion import Recursion
from tests.agents.tiny import Tiny, distance
from tests.envs.test_diagnostics import NAMES, Echo
from tests.support import agent_of, play, world_of


def uneven_policy(world, name="markov"):
    """Its chances depend on the symbol and on the last token."""
    torch.manual_seed(0)
    task, keys = world.mdp.task, {"width": 8} if name == "crf" else {}
    model = Architecture.from_table({"name": name, **keys}).make(
        task.source_tokenizer, task.target_tokenizer
    )
    for key, weight in model.named_parameters():
        torch.nn.init.normal_(weight, std=6 if key == "following" else 0.5)
    return Policy(model, task.target_tokenizer, task.max_length, temperature=1.3)


class Listed:
    """All 256 episodes of two sources, with probabilities from the policy's ordinary scoring."""

    def __init__(self, task, model="markov", **keywords):
        self.world = world = world_of(task, length=8, **keywords)
        self.policy, self.batch = uneven_policy(world, model), world.batch(np.array([0, 1]))
        ids = self.policy.allowed.nonzero()[:, 0].tolist()
        tokens = torch.tensor([*itertools.product(ids, repeat=8)]).repeat(2, 1, 1)
        outputs = Outputs(tokens, torch.full(tokens.shape[:2], 8), torch.zeros(tokens.shape))
        rollout = world.compute_rewards(self.batch, outputs, is_noisy=False)
        self.log_probs = self.policy.score(self.batch.sources, tokens, rollout.mask).log_probs
        self.rollout = replace(rollout, log_probs=self.log_probs.detach())
        self.chances = self.log_probs.sum(dim=-1, keepdim=True).exp()

    def gradient(self, objective):
        weights = [*self.policy.model.parameters()]
        return parameters_to_vector(
            torch.autograd.grad(objective / 2, weights, retain_graph=True, materialize_grads=True)
        )

    def recursion(self, agent, monkeypatch):
        monkeypatch.setattr(type(self.world.mdp.task), "pool", self.batch.indices)
        return Recursion(agent, self.world.mdp.scorer)


@pytest.mark.parametrize(
    ("name", "model", "keywords"),
    [
        *((name, "markov", {}) for name in NAMES),
        ("Trap", "markov", {"reward": "terminal", "noise": 1}),
        ("Delay", "crf", {"delay": 2}),
    ],
)
def test_values_and_the_gradient_equal_enumeration(name, model, keywords, monkeypatch):
    every = Listed(f"{name}-v0", model, **keywords)
    rewards, chances = every.rollout.rewards.double(), every.chances.detach().double()
    truth = truth_of(every.policy, every.world, every.rollout, 2)
    for time in range(8):  # Episodes that share so many tokens lie next to each other.
        weights = chances.view(2, 2**time, -1)
        to_go = rewards[..., time:].sum(dim=-1).view_as(weights)
        means = (weights * to_go).sum(dim=-1, keepdim=True) / weights.sum(dim=-1, keepdim=True)
        assert torch.allclose(truth.values[..., time].view_as(weights), means, atol=1e-5)
    assert torch.allclose(truth.rewards, rewards, atol=1e-6)
    assert not truth.errors.any()
    agent = agent_of("reinforce:temperature=1.3", every.world, every.policy)
    wanted = every.gradient((every.chances * every.rollout.rewards).sum())
    assert distance(every.recursion(agent, monkeypatch).true_gradient, wanted) < 1e-4


@pytest.mark.parametrize("name", ["Delay", "Trap"])
@pytest.mark.parametrize(
    ("keys", "is_biased"),
    [
        ("credit=sequence,baseline=state", False),
        ("credit=gae,gae_lambda=1,baseline=privileged", False),
        ("credit=counterfactual,swap=control", False),
        ("credit=to-go,gamma=0.6,baseline=none", True),
        ("credit=immediate,baseline=greedy,length_norm=true", True),
    ],
)
def test_the_expected_gradient_is_the_mean_of_the_agents_own(name, keys, is_biased, monkeypatch):
    every = Listed(f"{name}-v0")
    agent = agent_of(f"reinforce:temperature=1.3,{keys}", every.world, every.policy)
    for weight in agent.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    estimated, scored = agent.estimator.estimate(every.rollout), agent.score(every.rollout)
    log_probs, _, advantages = agent.actions(estimated, scored)
    wanted = every.gradient((every.chances.detach() * advantages * log_probs).sum())
    recursion = every.recursion(agent, monkeypatch)
    assert distance(recursion.expected_gradient(2), wanted) < 1e-4
    assert (distance(wanted, recursion.true_gradient) > 0.1) == is_biased


@pytest.mark.parametrize("task", [*(f"{name}-v0" for name in NAMES), Echo])
def test_at_100_tokens_values_are_the_means_of_sampled_returns(task):
    world = world_of(task, length=100)
    policy, batch = uneven_policy(world), world.batch(np.array([5]))
    rollout = world.compute_rewards(batch, sample(policy, batch.sources, 1))
    rewards, values, advantages, _ = (each[0, 0] for each in truth_of(policy, world, rollout, 2))
    assert advantages.sum() == pytest.approx(rewards.sum() - values[0])
    for time in (0, 1, 53, 98):
        prefixes = Prefixes(rollout.tokens[:, 0], torch.tensor([time]))
        later = world.compute_rewards(batch, sample(policy, batch.sources, 800, prefixes))
        returns = later.rewards[0, :, time:].sum(dim=-1)
        assert abs(returns.mean() - values[time]) <= 4 * returns.std() / 800**0.5 + 1e-5


@pytest.mark.parametrize(("name", "share"), [("Aligned", 0), ("Pivot", 5 / 8), ("Trap", 1 / 8)])
def test_a_token_is_idle_where_changing_it_changes_no_return(name, share):
    every = Listed(f"{name}-v0")
    is_idle, returns = (
        idle_tokens(every.world.mdp.scorer, every.rollout),
        every.rollout.rewards.sum(dim=-1),
    )
    for time in range(8):
        flipped = returns[:, torch.arange(256) ^ (128 >> time)]
        assert torch.equal(is_idle[..., time], flipped.isclose(returns, atol=1e-6))
    assert is_idle.float().mean() == share


def test_sampled_values_lie_within_their_error_of_those_by_enumeration():
    tiny = Tiny("delta")
    scores, drawn = tiny.expected_scores(), [5, 20, 39]
    truth, gaps = truth_of(tiny.policy, tiny.world, tiny.rollout(drawn), 400), []
    for place, episode in enumerate(tiny.episodes[number] for number in drawn):
        for time in range(len(episode)):
            true = scores[episode[: time + 1]] - scores[episode[:time]]
            gaps.append((truth.advantages[0, place, time] - true) / truth.errors[0, place, time])
    assert 0.3 < torch.stack(gaps).square().mean().sqrt() < 2


@pytest.mark.parametrize(("model", "is_exact"), [(None, True), ("lstm:width=8", False)])
def test_a_run_gives_episodes_that_its_environment_pays_alike(model, is_exact, tmp_path):
    keywords = {"length": 8, "delay": 2}
    options = {"model": model, "updates": 2, "eval_examples": 2, "out": tmp_path, "quiet": True}
    seqgym.train("Delay-v0", env_options=keywords | {"noise": 1}, **options)
    run, env = seqgym.load(tmp_path), gym.make("seqgym/Delay-v0", **keywords)
    episodes = run.advantages(examples=2, samples=3, rollouts=8)
    assert [each.index for each in episodes] == [0] * 3 + [256] * 3
    assert episodes[0].tokens == run.advantages(2, 3, rollouts=8)[0].tokens
    for each in episodes:
        assert each.rewards.tolist() == pytest.approx(play(env, each.tokens, each.index))
        assert each.advantages == pytest.approx(each.rewards + np.diff(each.values, append=0))
        assert (each.error == 0) == is_exact
    with pytest.raises(seqgym.UsageError, match="rollouts must be"):
        run.advantages(rollouts=1)


def test_a_run_is_paid_when_its_agent_was(tmp_path):
    options = {"updates": 1, "eval_examples": 2, "out": tmp_path, "quiet": True}
    run = seqgym.train("Aligned-v0", agent="reinforce:reward=terminal", **options)
    (episode,) = run.advantages(1, 1)
    assert np.flatnonzero(episode.rewards).tolist() == [31]
