"""What is computed with its padding, against what the CPU computes without."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from seqgym.agents.candidates import as_outputs
from seqgym.agents.capturing import for_graph, is_capturable
from seqgym.decoding.policy import Sources
from seqgym.decoding.sampling import Prefixes, greedy, sample
from seqgym.graphs.cache import Graphs
from seqgym.models.padding import keeping_padding, rounded_up
from seqgym.training.stepping import backward, trainable
from tests.every_agent import make_agent, on_device, pretrained_agent
from tests.pretend_gpu import syncing_every
from tests.tiny_models import FAMILIES, RELATIVES

pytestmark = pytest.mark.filterwarnings("error:.*without CUDA graphs")
OURS = {
    "transformer": (None, {"decoder_layers": 2}),
    "rotary": (None, {"positions": "rotary"}),
    "lstm": (None, {"name": "lstm"}),
    **{f"{name} tagger": (name, {}) for name in ("transformer", "lstm", "conv", "crf")},
}
LOSSES = [
    "mle:label_smoothing=0.1",
    "reinforce:entropy=0.1,kl=0.1,mle_weight=0.1",
    "reinforce:credit=counterfactual,samples=2",
    "reinforce:credit=rudder,baseline=optimal-token,entropy_quantile=0.5,samples=3",
    "ppo:credit=tree,loss=dapo,samples=3",
    "ppo:baseline=privileged,gae_lambda=adaptive,loss=gspo,samples=2",
    *("a2c", "grpo", "actor-critic:pretrain=0", "mixer", "dpo", "constant-reward"),
    *("word-dropout", "scheduled-sampling", "dagger", "raml:samples=2,reweight=true"),
]


def agent_for(model, pretrained, spec="reinforce:samples=3"):
    if model not in OURS:
        return pretrained_agent(pretrained(model), 9, spec)
    return make_agent(spec, OURS[model][0], 8, dropout=0, **OURS[model][1])


def assert_padding_changes_no_gradient(agent):
    weights = [*trainable(agent.policy.model), *trainable(agent)]

    def effects(experience):
        torch.manual_seed(1)  # For the examples of mle_weight.
        figures = backward(agent, experience(), 1)
        found = [torch.zeros_like(each) if each.grad is None else each.grad for each in weights]
        agent.zero_grad(), agent.policy.model.zero_grad()
        return torch.cat([*map(torch.flatten, found)]), {k: v.sums for k, v in figures.items()}

    agent.update, agent.updates = 2, 3
    with torch.no_grad():
        experience = agent.collect(agent.world.batch(np.arange(7)))
    with syncing_every(1):
        packed = effects(lambda: experience)
    with syncing_every(8), keeping_padding():
        assert is_capturable(agent)
        dense = effects(lambda: for_graph(agent, experience))
    assert (dense[0] - packed[0]).norm() < 1e-4 * packed[0].norm()
    torch.testing.assert_close(dense[1], packed[1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("model", ["transformer", "lstm"])
@pytest.mark.parametrize("spec", LOSSES)
def test_the_dense_gradient_and_log_are_the_packed_ones(spec, model):
    assert_padding_changes_no_gradient(agent_for(model, None, spec))


@pytest.mark.parametrize("model", [*OURS, *FAMILIES, "cohere"])
def test_they_are_for_every_model(pretrained, model):
    assert_padding_changes_no_gradient(agent_for(model, pretrained, "constant-reward:samples=3"))


@pytest.mark.parametrize("model", [*OURS, *FAMILIES, *RELATIVES])
def test_graphs_decode_and_score_as_the_cpu_does(device, replayed, pretrained, model):
    """The graphs serve batches of other lengths, and weights that have changed."""
    agent = agent_for(model, pretrained)
    plain, world = agent.policy, agent.world
    policy = replace(on_device(agent, device).policy, graphs=Graphs(device))
    for first in range(0, 12, 3):
        batch = world.batch(np.arange(first, first + 3))
        gold = as_outputs(world.references(batch))
        prefixes = Prefixes(gold.tokens[:, 0], gold.lengths[:, 0] // 2)
        sources = Sources(*(each.to(device) for each in batch.sources))
        best = greedy(policy, sources, Prefixes(*(each.to(device) for each in prefixes)))
        drawn = sample(policy, sources, 2)
        with torch.no_grad():
            scored = policy.score(sources, drawn.tokens, drawn.mask).log_probs
            with syncing_every(1):
                expected = greedy(plain, batch.sources, prefixes)
                exact = plain.score(batch.sources, drawn.tokens.cpu(), drawn.mask.cpu()).log_probs
            found = best, drawn.log_probs, scored
            torch.testing.assert_close(
                found, (expected, exact, exact), atol=1e-3, rtol=0, check_device=False
            )
            for weight in trainable(plain.model):
                weight.add_(torch.randn_like(weight), alpha=0.02)
        policy.model.load_state_dict(plain.model.state_dict())
    parts = {"sampling", "greedy decoding", "scoring"}
    assert set(replayed) == (set() if model == "mistral" else parts)


def test_sizes_are_rounded_up_by_under_a_quarter_and_to_few_values():
    sizes = {size: rounded_up(size, 1) for size in range(1, 1025)}
    assert all(size <= rounded < 1.25 * size for size, rounded in sizes.items())
    assert len(set(sizes.values())) == 36
    assert [rounded_up(size, 16) for size in (0, 1, 16, 17, 129)] == [16, 16, 16, 32, 160]
