import numpy as np
import pytest
import torch

import seqgym
from seqgym.agents.registry import AGENTS
from seqgym.decoding.beam import beam_search
from seqgym.settings import build, parse_spec
from tests.support import QUICK, policy_for, world_of

SPECS = [
    "mle:label_smoothing=0.1",
    "constant-reward:samples=2",
    "reinforce:baseline=leave-one-out",
    "reinforce:baseline=state,credit=to-go,gamma=0.9",
]


@pytest.mark.parametrize("spec", SPECS)
def test_no_tensor_is_made_on_the_default_device(spec):
    """With `meta` as the default, most tensors made without a device fail when they are used."""
    name, keys = parse_spec(spec)
    world = world_of("Tiny-v0")
    agent = AGENTS[name](build(AGENTS[name].Settings, keys, name), policy_for(world), world)
    with torch.device("meta"):
        batch = world.batch(np.arange(14))
        agent.loss(agent.collect(batch)).value.backward()
        outputs = beam_search(agent.policy, batch.sources, 3)
    assert all(tensor.device.type == "cpu" for tensor in outputs)
    assert all(p.grad.isfinite().all() for p in agent.policy.model.parameters())


@pytest.mark.gpu
@pytest.mark.parametrize("spec", SPECS)
def test_a_run_on_cuda_learns_and_decodes_alike_on_the_cpu(tmp_path, spec):
    options = {"agent": spec, "device": "auto", "warm_start_updates": 200}
    run = seqgym.train(**QUICK | options, out=tmp_path)
    assert run.config["machine"]["device"] == "cuda"
    assert run.result["warm_start"]["valid"]["bleu"] > 20
    sources = ["a b c", "d a", "b b a c"]
    for beam in (1, 3):
        assert run.decode(sources, beam) == seqgym.load(tmp_path, device="cpu").decode(
            sources, beam
        )
