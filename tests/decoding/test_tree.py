"""Shared prefixes against the plain path, in which every sample has a row of its own."""

import math
from collections import Counter
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
import torch
from scipy.stats import chi2

from seqgym.decoding.policy import Policy
from seqgym.decoding.sampling import Prefixes, greedy, sample
from seqgym.decoding.shortcuts.tree import _draw
from seqgym.models.hf import packing
from seqgym.models.prefix_tree import PrefixTree
from tests.every_agent import SPECS, TAGGERS, learn, make_agent, pretrained_agent
from tests.support import agent_of, every_output, policy_for, world_of
from tests.tiny_models import FAMILIES

SAMPLERS = ("constant-reward", "reinforce", "mixer", "a2c", "actor-critic", "ppo", "grpo", "mrt")
MODELS = [*(("text", name) for name in ("transformer", "lstm", "conv", "rotary"))]
MODELS += [*(("tags", name) for name in ("transformer", "lstm", "conv", "crf"))]
MODELS += [*(("hf", family) for family in (*FAMILIES, "mistral", "chat"))]


@pytest.fixture(params=MODELS, ids=" ".join)
def setting(request, pretrained):
    """A policy whose samples often agree, and three sources."""
    kind, name = request.param
    if kind == "hf":
        agent = pretrained_agent(pretrained(name), 6)
    elif kind == "tags":
        agent = make_agent("reinforce", name)
    else:
        world = world_of("Copy-v0", length=4, vocabulary=6, max_length=5)
        keys = {"positions": name} if name == "rotary" else {"name": name}
        agent = agent_of("reinforce", world, policy_for(world, **keys))
    return replace(agent.policy, temperature=0.3), agent.world.batch(np.arange(3)).sources


def both_ways(policy, function):
    results = []
    for shares in (True, False):
        torch.manual_seed(0)
        results.append(function(replace(policy, shares_prefixes=shares)))
    return results


def test_both_paths_write_the_same_outputs(setting):
    policy, sources = setting
    prefixes = Prefixes(torch.tensor([[6], [7], [6], [7]]), torch.tensor([0, 0, 1, 0]))
    longest = int(policy.limits(sources).argmax())
    owners = torch.tensor([2, 0, longest, longest])

    def written(policy):
        return (
            sample(policy, sources, 7),
            greedy(policy, sources),
            sample(policy, sources, 3, prefixes, owners),
        )

    torch.testing.assert_close(*both_ways(policy, written), atol=2e-4, rtol=0)


def test_both_paths_give_the_same_scores_and_gradients(setting, monkeypatch):
    policy, sources = setting
    monkeypatch.setattr(packing, "_COPY_COST", 0)
    packs = getattr(policy.model, "_packs", False)
    torch.manual_seed(0)
    outputs, start = sample(policy, sources, 7), replace(policy, temperature=1.0)
    mask, weights = outputs.mask.clone(), torch.randn(outputs.tokens.shape)
    mask[0, 0], mask[1, 1, 1:] = False, False
    assert PrefixTree.of(outputs.tokens, mask).is_own.sum() < mask.sum()

    def scores(policy):
        if hasattr(policy.model, "_packs"):  # The plain path is the reference, so it packs nothing.
            monkeypatch.setattr(policy.model, "_packs", packs and policy.shares_prefixes)
        scored = policy.score(sources, outputs.tokens, mask, reads="logits")
        other = replace(start, shares_prefixes=policy.shares_prefixes).score(
            sources, outputs.tokens, mask, reads="logits"
        )
        terms = [
            scored.entropy(),
            scored.divergence_from(other),
            scored.hidden[:, 0],
            scored.logits[:, 6],
        ]
        lean = policy.score(sources, outputs.tokens, mask, reads="log_probs")
        terms.append(lean.likelihood(scored.tokens, 0.1 * policy.allowed / policy.allowed.sum()))
        whole = [scored.log_probs, lean.log_probs, scored.raw_scores]
        values = torch.stack([*whole, *map(scored.padded, terms)])
        trained = [each for each in policy.model.parameters() if each.requires_grad]
        slopes = torch.autograd.grad((values * weights).sum(), trained, materialize_grads=True)
        return values, torch.cat([each.flatten() for each in slopes])

    for shared, plain in zip(*both_ways(policy, scores), strict=True):
        torch.testing.assert_close(shared, plain, atol=1e-4 * plain.abs().max().item(), rtol=0)


@pytest.mark.parametrize(
    ("spec", "tagger"),
    [
        ("reinforce:samples=2", None),
        *((s, None) for s in SPECS if s.startswith(SAMPLERS)),
        TAGGERS[3],
    ],
)
def test_every_sampling_agent_takes_the_same_step(spec, tagger):
    def gradient(shares):
        with mock.patch.object(Policy, "takes_shortcuts", shares):
            steps = learn(make_agent(spec, tagger), [3])[1]
        return torch.cat([each.flatten() for step in steps for each in step if each is not None])

    torch.testing.assert_close(gradient(True), gradient(False), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("family", [*FAMILIES, "mistral"])
def test_a_pretrained_models_linear_layers_read_each_prefix_once(pretrained, family):
    agent = pretrained_agent(pretrained(family), 6)
    model, sources = agent.policy.model, agent.world.batch(np.arange(1)).sources
    tokens = torch.tensor([[[7, 7, 7, 7, 7, 7, last, 9] for last in range(10, 16)]])
    encoded, rows = model.encode(*sources), []
    with packing.linear_layers(model._bare)[-1].register_forward_hook(
        lambda _, inputs, __: rows.append(inputs[0].shape[:-1].numel())
    ):
        model.tree_states(encoded, tokens, tokens > 0, PrefixTree.of(tokens, tokens > 0))
    assert rows == [6 + 6]


def test_many_branches_off_one_path_attend_under_one_mask():
    world = world_of("Copy-v0", length=12, vocabulary=6)
    policy, sources = policy_for(world), world.batch(np.arange(2)).sources
    tokens = 5 + torch.eye(12, dtype=torch.int64).repeat(2, 1, 1)
    mask = torch.ones(2, 12, 12, dtype=torch.bool).tril(2)
    mask[1, 5:] = False

    def scores(policy):
        log_probs = policy.score(sources, tokens, mask).log_probs
        return log_probs, torch.autograd.grad(log_probs.sum(), policy.model.parameters())

    with mock.patch.object(
        PrefixTree, "ancestors", autospec=True, side_effect=PrefixTree.ancestors
    ) as ancestors:
        torch.testing.assert_close(*both_ways(policy, scores), atol=1e-3, rtol=1e-4)
    ancestors.assert_called_once()


def test_a_draw_passes_whole_blocks_of_a_large_vocabulary():
    random = np.random.default_rng(0)
    chances = random.dirichlet(np.full(700, 0.05), 50).astype(np.float32)
    points, rows, tokens = random.random(50, np.float32), np.arange(50), np.zeros(50, np.int64)
    _draw(chances, points, rows, rows, 0, tokens)
    assert (tokens == (chances.cumsum(axis=1, dtype=float) < 1.0 - points[:, None]).sum(1)).all()


@pytest.mark.parametrize(
    "spec", ["grpo:samples=3", "ppo:samples=3,baseline=leave-one-out,credit=sequence"]
)
def test_clipped_agents_leave_out_a_source_with_no_advantage(spec):
    agent = make_agent(spec)
    rollout, model = agent.collect(agent.world.batch(np.arange(4))), agent.policy.model
    advantages = torch.randn(rollout.tokens.shape) * torch.tensor([0, 1, 0, 1])[:, None, None]
    rollout = replace(rollout, advantages=advantages, log_probs=rollout.log_probs + advantages / 4)
    with mock.patch.object(model, "encode", wraps=model.encode) as encode:
        loss = agent.loss(rollout)
    assert len(encode.call_args.args[0]) == 2
    agent.policy = replace(agent.policy, shares_prefixes=False)
    whole = agent.loss(rollout)
    assert 0 < loss.logs["clipped"].value == whole.logs["clipped"].value
    torch.testing.assert_close(
        *(torch.autograd.grad(each.value, model.parameters()) for each in (loss, whole))
    )


@pytest.mark.parametrize(("keys", "scored"), [("", 2), (",entropy=0.1", 4), (",kl=0.1", 4)])
def test_a_source_with_no_advantage_is_scored_only_for_another_term(keys, scored):
    agent = make_agent(f"reinforce:samples=3{keys}")
    rollout = agent.sample(agent.world.batch(np.arange(4)), 3)
    rewards = torch.zeros_like(rollout.rewards)
    rewards[..., 0] = torch.tensor([[0.35] * 3, [0, 1, 0], [0.1] * 3, [1, 0, 0]])
    rollout, model = agent.estimator.estimate(replace(rollout, rewards=rewards)), agent.policy.model
    with mock.patch.object(model, "encode", wraps=model.encode) as encode:
        loss = agent.loss(rollout).value
    assert len(encode.call_args.args[0]) == scored
    agent.policy = replace(agent.policy, shares_prefixes=False)
    whole = agent.loss(rollout).value
    torch.testing.assert_close(
        *(torch.autograd.grad(each, model.parameters()) for each in (loss, whole))
    )


def test_a_users_agent_has_the_gradient_at_each_tokens_state():
    def slopes(shares):
        torch.manual_seed(0)
        agent = make_agent("reinforce:samples=3")
        agent.__class__ = type("Mine", (type(agent),), {"__module__": "mine"})
        with mock.patch.object(Policy, "takes_shortcuts", shares):
            scored = agent.score(agent.sample(agent.world.batch(np.arange(4)), 3))
        return torch.autograd.grad(scored.log_probs.sum(), scored.hidden)

    torch.testing.assert_close(slopes(True), slopes(False), atol=1e-5, rtol=1e-3)


def test_a_model_is_given_no_empty_sample():
    world = world_of("Tiny-v0")
    policy, sources = policy_for(world, name="lstm"), world.batch(np.arange(2)).sources
    outputs = sample(replace(policy, temperature=1e-3), sources, 4)
    with mock.patch.object(policy.model, "states", wraps=policy.model.states) as states:
        policy.score(sources, outputs.tokens, outputs.mask)
    assert states.call_args.args[2].any(dim=-1).all()


def test_a_caller_may_decode_under_autocast():
    world = world_of("Tiny-v0")
    policy, sources = policy_for(world), world.batch(np.arange(4)).sources
    with torch.autocast("cpu"):
        shared, plain = both_ways(policy, lambda each: greedy(each, sources).tokens)
    assert torch.equal(shared, plain)


def test_a_node_is_a_distinct_prefix_of_a_source():
    torch.manual_seed(0)
    tokens = torch.randint(2, (4, 9, 5))
    mask = torch.arange(5) < torch.randint(6, (4, 9, 1))
    tree, numbers = PrefixTree.of(tokens, mask), {}
    for source, row, time in mask.nonzero().tolist():
        prefix = (source, *tokens[source, row, :time].tolist())
        assert tree.is_own[source, row, time] == (prefix not in numbers)
        assert tree.nodes[source, row, time] == numbers.setdefault(prefix, len(numbers))


def test_samples_come_as_often_as_enumeration_says():
    world = world_of("Tiny-v0")
    policy, sources = policy_for(world, temperature=2.0), world.batch(np.array([9])).sources
    every, count = every_output(policy), 200_000
    plain = replace(policy, shares_prefixes=False)
    totals = plain.score(sources, every.tokens, every.mask).log_probs.sum(dim=-1)[0].tolist()
    torch.manual_seed(0)
    seen = Counter(map(tuple, sample(policy, sources, count).tokens[0].tolist()))
    expected = {
        tuple(ids): count * math.exp(t)
        for ids, t in zip(every.tokens[0].tolist(), totals, strict=True)
    }
    assert seen.keys() <= expected.keys()
    assert (
        chi2.sf(sum((seen[ids] - n) ** 2 / n for ids, n in expected.items()), len(expected) - 1)
        > 0.001
    )


def test_branches_step_along_each_episode_once():
    agent = make_agent("reinforce", length=12)
    policy, steps = replace(agent.policy, temperature=1e-4), []
    rollout = agent.world.compute_rewards(
        batch := agent.world.batch(np.arange(2)), greedy(policy, batch.sources)
    )
    step = policy.model.step
    with mock.patch.object(policy.model, "step", lambda c, t: steps.append(len(t)) or step(c, t)):
        agent.world.branch_returns(policy, rollout, rollout.mask, 3)
    assert (
        2 < sum(steps) == rollout.mask.sum() - 2
    )  # At this temperature no branch leaves the path.
