"""A run whose sampling and scoring disagree stops at once, and names the likely cause."""

import pytest

import seqgym
from seqgym.decoding import sampling
from seqgym.decoding.policy import Policy
from seqgym.models.transformer import Transformer
from seqgym.training.checks.agreement import check_agreement
from tests.support import QUICK, agent_of, world_of

STEP, STATES = Transformer.step, Transformer.tree_states


def forgetful_step(model, cache, tokens):
    return STEP(model, cache._replace(places=cache.places[:, :0]), tokens)


def sharper_start(model, encoded, start=Transformer.start_shared):
    hidden, cache = start(model, encoded)
    return 2 * hidden, cache


FAULTS = {
    "dropout or other noise": (Policy, "use_dropout", lambda policy, _: policy.model.train()),
    "its own temperature": (Transformer, "start_shared", sharper_start),
    "cache, positions or causal mask": (Transformer, "step", forgetful_step),
    "low precision": (Transformer, "tree_states", lambda *given: STATES(*given).bfloat16().float()),
    "not finite": (Transformer, "tree_states", lambda *given: STATES(*given) * float("nan")),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_stops_the_run_before_anything_is_written(tmp_path, monkeypatch, cause):
    monkeypatch.setattr(*FAULTS[cause])
    with pytest.raises(seqgym.UsageError, match=f"Sampling and scoring disagree.*{cause}"):
        seqgym.train(**QUICK, out=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("temperature", [1e-3, 0.7, 50])
def test_the_check_takes_the_agents_own_way_of_sampling(temperature):
    world = world_of("Copy-v0")
    agent = agent_of(f"reinforce:temperature={temperature}", world)
    check_agreement(agent)
    plain = agent_of("reinforce", world).policy
    agent.sample = lambda batch, n: world.compute_rewards(
        batch, sampling.sample(plain, batch.sources, n)
    )
    with pytest.raises(seqgym.UsageError, match="its own temperature"):
        check_agreement(agent)
