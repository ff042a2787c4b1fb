"""Gradient accumulation, and what is logged."""

import json

import numpy as np
import pytest
import sacrebleu
import torch
from torch.distributions import Categorical, kl_divergence

import seqgym
from seqgym.agents.splitting import pieces
from seqgym.config.schedule import Schedule
from seqgym.core.devices import seeded
from seqgym.decoding.policy import Outputs
from seqgym.decoding.sampling import sample
from seqgym.decoding.text import decode_texts
from seqgym.training.agent_learner import AgentLearner
from seqgym.training.callbacks.probe import Probe
from seqgym.training.stepping import backward, trainable
from tests.support import BRIEF, CPU, ROOT, agent_of, policy_for, world_of

ALL = np.arange(14)


@pytest.mark.parametrize(
    "spec",
    [
        "mle",
        "reinforce:baseline=batch-mean,entropy=0.1",
        "mixer",
        "a2c",
        "actor-critic",
        "ppo",
        "grpo",
        "constant-reward",
        "mrt:add_reference=true",
        "sequence-nll",
        "cost-hinge",
        "bso",
        "dagger:anneal=0",
        "raml:samples=2,reweight=true",
        "co-training:pretrain=0,peer_dropout=0,peer_width=8",
    ],
)
def test_accumulation_leaves_the_gradient_and_the_log_as_they_are(spec):
    def gradient(accumulate):
        world, sizes = world_of("Tiny-v0", reward="delta"), []
        agent = agent_of(spec, world, policy_for(world, dropout=0))
        agent.updates, loss = 3, agent.loss
        for parameter in trainable(agent):
            torch.nn.init.normal_(parameter, std=0.1)
        agent.loss = lambda piece: sizes.append(len([*pieces(piece, 99)])) or loss(piece)
        with torch.no_grad():
            log = backward(agent, agent.collect(world.batch(ALL)), accumulate)
        return (
            sizes,
            {name: figure.value for name, figure in log.items()},
            [p.grad for p in trainable(agent.policy.model) + trainable(agent)],
        )

    whole, split = gradient(1), gradient(3)
    assert (whole[0], split[0]) == ([14], [5, 5, 4])
    torch.testing.assert_close(whole[1:], split[1:])


def test_any_nest_of_arrays_is_split_by_source():
    experience = {"a": (torch.arange(3), "note"), "b": [np.arange(3), torch.tensor(1.0)]}
    (share, first), *others = pieces(experience, 9)
    assert (share, len(others)) == (1 / 3, 2)
    assert first == {"a": (0, "note"), "b": [0, 1]}
    with pytest.raises(seqgym.UsageError, match=r"one row for each source.*\[2, 3\]"):
        list(pieces((torch.zeros(3), torch.zeros(2)), 2))


def test_an_episode_that_ends_itself_at_the_cap_is_not_cut():
    world = world_of("Tiny-v0", metric=lambda text, _: len(text.split()))
    agent, tokens = (
        agent_of("reinforce", world),
        torch.tensor([[4, 4, 4, 2], [4] * 4, [2, 0, 0, 0]]),
    )
    outputs = Outputs(tokens[None], torch.tensor([[4, 4, 1]]), torch.zeros(1, 3, 4))
    agent.sample = lambda batch, _: world.compute_rewards(batch, outputs)
    log = AgentLearner(agent, Schedule()).learn_from(world.batch(ALL[:1]), 1)[0]
    assert log == pytest.approx({"reward": 7 / 3, "length": 3, "capped": 1 / 3})


def test_the_age_of_what_is_replayed_is_logged():
    world = world_of("Tiny-v0")
    learner = AgentLearner(agent_of("reinforce:replay=2,replay_steps=12", world), Schedule())
    for update, ages in enumerate([set(), {1}, {1, 2}], 1):
        logs = learner.learn_from(world.batch(ALL[:2]), update)
        assert {log["replay_age"].item() for log in logs if "replay_age" in log} == ages


@pytest.mark.parametrize(("cap", "sources"), [(100, 64), (1000, 8), (9000, 4)])
def test_the_probe_decodes_fewer_sources_where_outputs_may_be_long(no_shortcuts, cap, sources):
    world = world_of("Copy-v0", max_length=cap)
    assert len(Probe(policy_for(world), world)._batch.indices) == sources


def test_the_probe_measures_the_model_against_its_warm_start(no_shortcuts):
    world = world_of("Tiny-v0")
    policy, start = policy_for(world), policy_for(world)
    probe = Probe(policy, world)
    assert probe()["kl"] == 0
    policy.model.load_state_dict(policy_for(world, seed=1).model.state_dict())
    sources, examples = world.batch(ALL).sources, world.mdp.examples
    with seeded([0], CPU):
        outputs = sample(policy, sources)
    now, then = (
        Categorical(logits=each.score(sources, outputs.tokens, outputs.mask).logits[:, 2:])
        for each in (policy, start)
    )
    texts = decode_texts(policy, world.mdp.task.source_tokenizer, [e.source for e in examples], 1)
    bleu = [sacrebleu.sentence_bleu(t, e.references) for t, e in zip(texts, examples, strict=True)]
    expected = {
        "greedy_reward": np.mean([each.score for each in bleu]) / 100,
        "entropy": now.entropy().mean().item(),
        "kl": kl_divergence(now, then).mean().item(),
    }
    assert probe() == pytest.approx(expected, abs=1e-5)


CRITIC = "critic_loss explained_variance"


@pytest.mark.parametrize(
    ("spec", "more"),
    [
        ("reinforce:replay=2", "replay_age importance_weight"),
        ("mixer:", f"{CRITIC} forced"),
        ("a2c:mle_weight=0.1", f"{CRITIC} token_loss"),
        ("actor-critic:replay=2", f"{CRITIC} replay_age"),
        ("ppo:", f"{CRITIC} clipped"),
        ("grpo:", "clipped"),
        ("constant-reward:", ""),
    ],
)
@pytest.mark.slow
def test_each_agent_logs_what_applies_to_it_and_the_docs_explain_it(tmp_path, spec, more):
    seqgym.train(**BRIEF | {"agent": f"{spec},batch_size=4,evaluations=1"}, out=tmp_path)
    line = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[-1])
    names = f"loss gradient_norm reward length capped greedy_reward entropy kl valid_bleu {more}"
    spent = ("episodes", "scored", "seconds", "training_seconds")
    assert line.keys() == {"phase", "update", "valid_reward", *spent, *names.split()}
    assert all(np.isfinite(line[name]) for name in names.split())
    manual = (ROOT / "docs" / "training.md").read_text()
    assert [name for name in line if f"`{name}`" not in manual] == []
