"""The GPU's ways of decoding, against the CPU's."""

import numpy as np
import pytest
import torch

from seqgym.agents.candidates import as_outputs
from seqgym.agents.structured.bso import violations
from seqgym.agents.structured.costs import HammingCost
from seqgym.decoding.beam import beam_search
from seqgym.decoding.sampling import Prefixes, _made_possible, generate
from tests.every_agent import make_agent
from tests.pretend_gpu import syncing_every

MODELS = [None, "transformer", "lstm"]  # As `make_agent` takes them: the last two write tags.


def setting(tagger, indices=range(9), **keys):
    agent = make_agent(
        "reinforce", tagger, length=12, **keys, **({} if tagger else {"decoder_layers": 2})
    )
    return agent.policy, agent.world, agent.world.batch(np.array(indices))


def written(policy, batch, prefixes=None):
    """Random outputs, whose tokens belong to a row and a time, and not to a place in the batch.

    Probabilities only rule tokens out, so that rounding cannot turn a near tie.
    """
    shape = (len(batch.indices) * 3, policy.max_length, len(policy.tokenizer))
    noise = torch.rand(shape, generator=torch.Generator().manual_seed(0), device=policy.device)

    def choose(log_probs, rows, time):
        return (noise[rows, time] * (log_probs.exp() > 0)).argmax(dim=-1)

    outputs = generate(policy, batch.sources, 3, choose, prefixes)
    assert len(outputs.lengths.unique()) > 1
    return outputs


@pytest.mark.parametrize("tagger", MODELS)
def test_looking_less_often_changes_no_output(tagger):
    policy, world, batch = setting(tagger)
    gold = as_outputs(world.references(batch))
    prefixes = Prefixes(gold.tokens[:, 0], gold.lengths[:, 0] // 2)

    def decoded():
        rivals, gold_lengths = violations(policy, batch.sources, gold, 3, 1.0)
        return [
            written(policy, batch),
            written(policy, batch, prefixes),
            beam_search(policy, batch.sources, 4),
            beam_search(policy, batch.sources, 20, 0.0, HammingCost(world, gold).at),
            rivals.trimmed(0),
            gold_lengths * (rivals.lengths > 0),
        ]

    expected = decoded()
    for steps in (3, 8, 1000):
        with syncing_every(steps):
            torch.testing.assert_close(decoded(), expected)


@pytest.mark.parametrize("spec", ["dagger:choice=greedy", "scheduled-sampling:choice=greedy"])
def test_nor_does_it_change_the_length_of_a_lesson(spec):
    agent = make_agent(spec, length=12, decoder_layers=2)
    with syncing_every(1000):
        supervised = agent.collect(agent.world.batch(np.arange(3)))
    assert supervised.inputs.shape == supervised.labels.shape == supervised.mask.shape
    assert supervised.mask[..., -1].any()


def test_a_banned_token_that_rounding_drew_gives_way_to_the_likeliest():
    distributions = torch.tensor([[-1e9, -0.1, -30.0]]).expand(3, -1)
    assert _made_possible(torch.arange(3), distributions).tolist() == [1, 1, 2]
