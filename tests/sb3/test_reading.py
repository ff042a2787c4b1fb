"""The two fast ways to hidden states, against scoring each observation alone."""

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.utils import obs_as_tensor

from seqgym import sb3
from seqgym.sb3.reader import Reader
from tests.support import CPU, SMALL_SPEC


@pytest.fixture(params=["transformer", "t5", "gpt2"])
def venv_and_reader(request, pretrained):
    torch.manual_seed(0)
    if request.param == "transformer":
        venv = sb3.make_vec_env("Tiny-v0", 9, seed=0, max_length=7)
        return venv, Reader(venv.observation_space, None, {"name": SMALL_SPEC, "decoder_layers": 2})
    venv = sb3.make_vec_env("Tiny-v0", 9, seed=0, tokenizer=pretrained(request.param), max_length=7)
    return venv, Reader(venv.observation_space, pretrained(request.param), None)


def played(venv, steps):
    """Few tokens and few sources, so that episodes share prefixes. Padding is written too."""
    rng, tokenizer = np.random.default_rng(0), venv.task.target_tokenizer
    tokens = [tokenizer.eos_id, tokenizer.pad_id, 4, 4, 5, 5, 5]
    observations = [venv.reset()]
    observations += [venv.step(rng.choice(tokens, venv.num_envs))[0] for _ in range(steps)]
    return [obs_as_tensor(each, CPU) for each in observations]


def joined(observations, rows=slice(None)):
    return {
        name: torch.cat([each[name] for each in observations])[rows] for name in observations[0]
    }


def one_by_one(model, observations):
    states = []
    for row, length in enumerate(observations["source_length"].long()):
        source = observations["source"][None, row, :length].long()
        hidden, cache = model.start(model.encode(source, length))
        for token in observations["prefix"][row, : observations["prefix_length"][row]]:
            hidden, cache = model.step(cache, token[None].long())
        states.append(hidden)
    return torch.cat(states)


def counted(monkeypatch, model, method, size):
    sizes, original = [], getattr(model, method)
    monkeypatch.setattr(model, method, lambda *args: sizes.append(size(*args)) or original(*args))
    return sizes


@pytest.mark.parametrize("size", [1, 2, 30])
def test_any_minibatch_has_the_states_and_the_gradient_of_its_steps(venv_and_reader, size):
    venv, reader = venv_and_reader
    batch = joined(played(venv, 7), torch.randint(8 * 9, (size,)))
    ours, expected = reader(batch), one_by_one(reader.model, batch)
    torch.testing.assert_close(ours, expected, atol=2e-5, rtol=0)
    weight, direction = next(reader.parameters()), torch.randn_like(ours)
    gradients = [torch.autograd.grad(each, weight, direction) for each in (ours, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_a_prefix_at_the_length_cap_is_read(venv_and_reader):
    venv, reader = venv_and_reader
    venv.reset()
    infos = [venv.step(np.full(9, 4))[3] for _ in range(7)][-1]
    batch = {k: torch.tensor(v)[None] for k, v in infos[0]["terminal_observation"].items()}
    torch.testing.assert_close(reader(batch), one_by_one(reader.model, batch), atol=2e-5, rtol=0)


def test_each_source_is_encoded_once_and_each_episode_decoded_once(venv_and_reader, monkeypatch):
    venv, reader = venv_and_reader
    batch = joined(played(venv, 12), torch.randperm(13 * 9))
    encoded = counted(monkeypatch, reader.model, "encode", lambda source, _: len(source))
    decoded = counted(monkeypatch, reader.model, "states", lambda _, __, mask: mask[..., 0].sum())
    reader(batch)
    rows = zip(
        *(batch[name].tolist() for name in ("source", "prefix", "prefix_length")), strict=True
    )
    steps = {(tuple(source), tuple(prefix[:length])) for source, prefix, (length,) in rows}
    extended = {(source, prefix[:n]) for source, prefix in steps for n in range(len(prefix))}
    assert sum(encoded) == len({source for source, _ in steps})
    assert sum(decoded) == len(steps - extended)


@torch.no_grad()
def test_a_rollout_costs_one_token_a_step(venv_and_reader, monkeypatch):
    venv, reader = venv_and_reader
    observations = played(venv, 14)
    expected = reader(joined(observations))
    encoded = counted(monkeypatch, reader.model, "encode", lambda source, _: len(source))
    stepped = counted(monkeypatch, reader.model, "step", lambda _, tokens: len(tokens))
    ours = torch.cat([reader(each, is_rollout=True) for each in observations])
    torch.testing.assert_close(ours, expected, atol=2e-5, rtol=0)
    assert sum(encoded) == (joined(observations)["prefix_length"] == 0).sum()
    assert sum(stepped) <= len(ours)


@torch.no_grad()
def test_a_rollout_that_jumps_about(venv_and_reader):
    """Skipped steps, repeated ones, rows that swap places, and batches of another size."""
    venv, reader = venv_and_reader
    observations = played(venv, 14)
    for time in [5, 6, 8, 8, 9, 3, 4]:
        for rows in (slice(None), torch.randperm(9), slice(None), slice(4)):
            batch = joined(observations[time : time + 1], rows)
            torch.testing.assert_close(reader(batch, True), reader(batch), atol=2e-5, rtol=0)
    for name in ("source", "prefix"):
        reader(observations[1], True)
        other = observations[2] | {name: observations[2][name] ^ 1}
        torch.testing.assert_close(reader(other, True), reader(other), atol=2e-5, rtol=0)


@pytest.mark.parametrize("how", ["in place", "new data", "unmarked, in training"])
@torch.no_grad()
def test_the_cache_does_not_outlive_the_weights(venv_and_reader, how):
    venv, reader = venv_and_reader
    observations = played(venv, 2)
    reader(observations[1], True)
    for weight in reader.parameters():
        if how == "in place":
            weight.mul_(1.5)
        elif how == "new data":
            weight.data = weight * 1.5
        else:
            weight.data.mul_(1.5)
            reader.train()
    torch.testing.assert_close(
        reader(observations[2], True), reader(observations[2]), atol=1e-4, rtol=0
    )


def test_the_episode_buffer_gives_each_step_once_and_keeps_episodes_together():
    venv = sb3.make_vec_env("Copy-v0", 4, max_length=5)
    keys = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "policy_kwargs": {"model": SMALL_SPEC}}
    model = PPO(sb3.SequencePolicy, venv, rollout_buffer_class=sb3.EpisodeBuffer, seed=0, **keys)
    buffer = model.learn(128).rollout_buffer
    buffer.returns[:, 0] = np.arange(128)
    first, second = ([*buffer.get(50)] for _ in range(2))
    order = torch.cat([batch.returns for batch in first])
    assert [len(batch.returns) for batch in first] == [50, 50, 28]
    assert sorted(order.tolist()) == list(range(128))
    assert not torch.equal(first[0].returns, second[0].returns)
    lengths = joined([batch.observations for batch in first])["prefix_length"][:, 0]
    assert ((order.diff() == 1) | (lengths[1:] == 0)).all()
