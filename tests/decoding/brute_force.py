"""Every output of a small model with its score, from the model's own steps."""

import itertools

import numpy as np
import torch

from seqgym.decoding.policy import GlobalScores
from tests.support import every_episode, policy_for, world_of

TAGS = {"tokenizer": "tag", "metric": "hamming", "length": 4, "vocabulary": 3}


def setting(model, is_tagging, seed=0, **keywords):
    """A world, a policy whose scores are far from flat, and a batch of each length of source."""
    world = (
        world_of("Copy-v0", **TAGS | keywords) if is_tagging else world_of("Tiny-v0", **keywords)
    )
    policy = policy_for(world, seed, name=model, dropout=0)
    if model == "crf":
        torch.nn.init.normal_(policy.model.transitions)
    _, firsts = np.unique(world.sources.lengths[::-1], return_index=True)
    return world, policy, world.batch(len(world.sources.lengths) - 1 - firsts)


def raw_scores(policy, sources, row, prefixes=False):
    """From each output of a source, or each of their prefixes too, to the sum of its logits."""
    model, tokenizer, words = policy.model.eval(), policy.tokenizer, int(sources.lengths[row])
    actions = np.flatnonzero(tokenizer.allowed).tolist()
    if tokenizer.writes_tags:
        outputs = list(itertools.product(actions, repeat=min(words, policy.max_length)))
    else:
        outputs = list(every_episode(actions, tokenizer.eos_id, policy.max_length))
    tokens = torch.tensor([[*o, *[0] * (policy.max_length - len(o))] for o in outputs])
    hidden, cache = model.start(model.encode(sources.tokens[[row], :words], sources.lengths[[row]]))
    rows, steps = torch.zeros(len(outputs), dtype=torch.int64), []
    hidden, cache = hidden[rows], model.select(cache, rows)
    for column in tokens.T:
        steps.append(model.logits(hidden).gather(1, column[:, None])[:, 0])
        hidden, cache = model.step(cache, column)
    totals = (torch.stack(steps, dim=1) - (policy.global_scores or GlobalScores()).offset).cumsum(1)
    return {
        output[:end]: total[end - 1]
        for output, total in zip(outputs, totals, strict=True)
        for end in range(1 if prefixes else len(output), len(output) + 1)
    }


def ranked(scores):
    return sorted(scores, key=lambda output: -scores[output].item())


def listed(outputs, row):
    pairs = zip(outputs.tokens[row].tolist(), outputs.lengths[row].tolist(), strict=True)
    return [tuple(tokens[:length]) for tokens, length in pairs if length]


def gold_of(world, batch, row):
    tokenizer = world.mdp.task.target_tokenizer
    ids = tokenizer.encode(world.mdp.examples[batch.indices[row]].references[0])
    return (*ids, *([] if tokenizer.writes_tags else [tokenizer.eos_id]))[
        : world.mdp.task.max_length
    ]


def flat_gradient(value, model):
    parts = torch.autograd.grad(value, model.parameters(), materialize_grads=True)
    return torch.cat([part.flatten() for part in parts])


def assert_same_loss(agent, batch, expected):
    """In value and in gradient."""
    with torch.no_grad():
        experience = agent.collect(batch)
    value, model = agent.loss(experience).value, agent.policy.model
    torch.testing.assert_close(value, expected, atol=2e-5, rtol=1e-5)
    wanted = flat_gradient(expected, model)
    assert wanted.norm() > 1e-3
    assert (flat_gradient(value, model) - wanted).norm() < 1e-3 * wanted.norm()
