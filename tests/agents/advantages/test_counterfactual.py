"""Counterfactual credit against its formula, with every variant played in a plain environment."""

import functools

import gymnasium as gym
import numpy as np
import pytest
import torch

from seqgym.agents.world import World
from seqgym.envs.wrapped import WrappedEnv
from tests.agents.advantages.test_truth import uneven_policy
from tests.support import CPU, agent_of, policy_for, world_of

COPY = {"length": 4, "vocabulary": 4, "max_length": 5}


def played(env, index, tokens):
    """The return, where an output that has not ended gets an end-of-sequence."""
    env.reset(options={"index": index})
    total = 0
    for token in [*tokens, env.unwrapped.task.target_tokenizer.eos_id]:
        _, reward, terminated, truncated, _ = env.step(token)
        total += reward
        if terminated or truncated:
            return total
    raise AssertionError("The episode has not ended.")


def plain_loss(agent, rollout, env):
    """With a term for every token of the vocabulary. Also returns how many variants there are."""
    rows, total, count = iter(agent.score(rollout).distributions.exp()), 0, 0
    keys = agent.estimator.scheme.settings
    for source, episode in np.ndindex(rollout.mask.shape[:2]):
        y = rollout.tokens[source, episode][rollout.mask[source, episode]].tolist()
        reward = functools.partial(played, env, rollout.batch.indices[source])
        for t in range(len(y)):
            chances, gains = next(rows), {}
            for a in filter(chances.__getitem__, chances.topk(3).indices.tolist()):
                resumes = [t + 1]
                if keys.swap == "edit" and a != y[t]:
                    resumes += [t + 2 if y[t + 1 : t + 2] == [a] else t]
                gains[a] = max(reward([*y[:t], a, *y[at:]]) for at in resumes) - reward(y)
                count += len(resumes) * (a != y[t])
            untried = min(gains.values()) if keys.untried == "worst" else 0
            total -= sum(chance * gains.get(a, untried) for a, chance in enumerate(chances))
    return total / rollout.mask[..., 0].numel(), count


def check(world, env, keys="", policy=None, samples=1):
    spec = f"reinforce:credit=counterfactual,alternatives=3,samples={samples},{keys}"
    agent = agent_of(spec, world, policy or policy_for(world))
    with torch.no_grad():
        rollout = agent.sample(world.batch(np.arange(6)), samples)
        before, estimated = world.mdp.ledger.scored, agent.estimator.estimate(rollout)
    scored, weights = world.mdp.ledger.scored - before, [*agent.policy.model.parameters()]
    wanted, variants = plain_loss(agent, rollout, env)
    ours, plain = (torch.autograd.grad(x, weights) for x in (agent.loss(estimated).value, wanted))
    torch.testing.assert_close(ours, plain, atol=1e-6, rtol=1e-4)
    assert max(each.abs().max() for each in ours) > 1e-3
    if "untried=sampled" in keys:
        assert estimated.credit.sum(dim=-1).mean().item() == pytest.approx(wanted.item(), abs=1e-6)
    return scored, variants


@pytest.mark.parametrize(
    ("metric", "reward", "keys"),
    [
        ("bleu", "terminal", "untried=sampled"),
        ("bleu", "delta", "swap=edit"),
        ("chrf", "terminal", "swap=edit"),
        ("edit", "terminal", ""),
        ("0.5*bleu+0.5*ter", "delta", ""),
        (lambda hypothesis, references: len(set(hypothesis)), "delta", "swap=edit"),
    ],
)
def test_the_gradient_is_that_of_the_formula_and_each_variant_is_scored_once(metric, reward, keys):
    keywords = COPY | {"metric": metric, "reward": reward}
    scored, variants = check(
        world_of("Copy-v0", **keywords), gym.make("seqgym/Copy-v0", **keywords), keys
    )
    assert scored == variants


def test_samples_that_are_the_same_are_asked_about_once():
    keywords = {"max_length": 2}
    scored, variants = check(
        world_of("Tiny-v0", **keywords), gym.make("seqgym/Tiny-v0", **keywords), samples=6
    )
    assert 0 < scored < 0.8 * variants


@pytest.mark.parametrize("name", ["Chain", "Trap", "Pivot", "Delay"])
def test_on_the_diagnostics(name):
    world = world_of(f"{name}-v0", length=10)
    scored, variants = check(
        world, gym.make(f"seqgym/{name}-v0", length=10), policy=uneven_policy(world)
    )
    assert scored == variants


def test_a_wrapper_pays_the_variants_too():
    env = gym.wrappers.TransformReward(gym.make("seqgym/Copy-v0", **COPY), lambda r: 3 * r - 0.1)
    plain = world_of("Copy-v0", **COPY)
    check(World(plain.mdp, plain.labelled, CPU, wrapped=WrappedEnv(env, plain.mdp)), env)


def test_each_variant_has_noise_of_its_own():
    world = world_of("Aligned-v0", length=64, noise=2)
    agent = agent_of(
        "reinforce:credit=counterfactual,samples=1,untried=sampled", world, uneven_policy(world)
    )
    rollout = agent.collect(world.batch(np.arange(8)))
    _, log_probs, advantages = rollout.alternatives
    gains = (advantages / log_probs.exp()).sum(dim=-1)
    assert gains.std(dim=-1).mean() == pytest.approx(2, abs=0.25)
