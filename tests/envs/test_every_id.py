"""The same checks over every environment in the catalogue."""

import copy
import json
import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
import sacrebleu
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode

import seqgym
from seqgym.decoding.policy import Outputs
from tests.support import world_of

IDS = list(seqgym.available("envs"))


def noisy_output(task, index, rng):
    """A reference with some tokens replaced by any id, up to where the episode ends."""
    tokenizer = task.target_tokenizer
    tokens = [*tokenizer.encode(task.split("train")[index].references[0]), *tokenizer.ending]
    tokens = [int(rng.integers(len(tokenizer))) if rng.random() < 0.2 else t for t in tokens]
    if tokenizer.writes_tags:
        return tokens
    tokens += [tokenizer.unknown_id] * task.max_length
    tokens = tokens[: task.max_length]
    return tokens[: tokens.index(tokenizer.eos_id) + 1] if tokenizer.eos_id in tokens else tokens


def test_the_catalogue_is_complete():
    names = ["Cogs", "Copy", "G2p", "Multi30kDeEn", "Multi30kEnDe", "PosTagging", "Pronounce"]
    names += ["Reasoning", "Reverse", "SciTldr", "Spelling", "Text", "Tiny"]
    names += ["Calculator", "Guess", "Lake", "Turns"]
    names = sorted([*names, "Aligned", "Chain", "Delay", "Fork", "Pivot", "Trap"])
    assert sorted(IDS) == sorted([*(f"seqgym/{name}-v0" for name in names), "seqgym/Text-v1"])


@pytest.mark.parametrize("reward", ["terminal", "delta"])
def test_check_env_has_no_warning(env_and_keywords, reward):
    env_id, keywords = env_and_keywords
    with warnings.catch_warnings(record=True, action="always") as caught:
        env = gym.make(env_id, reward=reward, **keywords)
        check_env(env.unwrapped)
    # Gymnasium itself points out that Text-v0 has a later version.
    assert [str(each.message) for each in caught if "out of date" not in str(each.message)] == []
    assert json.loads(env.spec.to_json())["id"] == env_id


def test_a_seed_decides_the_examples(env_and_keywords):
    env_id, keywords = env_and_keywords

    def indices(seed):
        env = gym.make(env_id, **keywords)
        return [env.reset(seed=seed if n == 0 else None)[1]["index"] for n in range(12)]

    assert indices(1) == indices(1) != indices(2)


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.slow
def test_a_copy_goes_on_from_the_middle_of_an_episode(env_and_keywords, make, clone):
    env_id, keywords = env_and_keywords
    env = make(env_id, reward="delta", **keywords)
    task, shape = env.unwrapped.task, env.action_space.shape
    index = np.ravel(env.reset(seed=3)[1]["index"])[0]
    tokens = task.target_tokenizer.encode(task.split("train")[index].references[0])
    env.step(np.full(shape, tokens[0]))
    twin = clone(env)
    for token in [*tokens[1:], *task.target_tokenizer.ending]:
        assert data_equivalence(*(e.step(np.full(shape, token)) for e in (env, twin)), exact=True)
    assert data_equivalence(env.reset(), twin.reset(), exact=True)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_native_vector_equals_gymnasiums_own(env_and_keywords, mode):
    env_id, keywords = env_and_keywords
    keywords = keywords | {"num_envs": 3, "reward": "delta", "render_mode": "ansi"}
    native = gym.make_vec(env_id, autoreset_mode=mode, **keywords)
    sync = gym.make_vec(
        env_id, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode}, **keywords
    )
    assert native.metadata["autoreset_mode"] is mode
    assert native.observation_space == sync.observation_space
    assert native.action_space == sync.action_space
    assert data_equivalence(native.reset(seed=5), sync.reset(seed=5), exact=True)
    rng, ended = np.random.default_rng(0), 0
    for _ in range(60):
        actions = rng.integers(native.single_action_space.n, size=3)
        actions[rng.random(3) < 0.2] = native.task.target_tokenizer.eos_id
        step = native.step(actions)
        assert data_equivalence(step, sync.step(actions), exact=True)
        assert step[0] in native.observation_space
        ended += step[2].sum()
    assert ended >= (3 if native.diagnostic else 10)
    assert native.render() == sync.render()


@pytest.mark.parametrize("reward", ["terminal", "delta"])
def test_single_vector_and_agent_paths_pay_what_sacrebleu_says(env_and_keywords, reward):
    env_id, keywords = env_and_keywords
    metric = "bleu:tokenize=char" if "Spelling" in env_id else "bleu"
    keywords = keywords | {"reward": reward, "metric": metric}
    bleu = sacrebleu.BLEU(tokenize=metric.partition("=")[2] or "13a", effective_order=True)
    env, envs = gym.make(env_id, **keywords), gym.make_vec(env_id, num_envs=12, **keywords)
    task, rng = env.unwrapped.task, np.random.default_rng(0)
    indices = rng.integers(len(task.split("train")), size=6)
    outputs = [noisy_output(task, index, rng) for index in indices.repeat(2)]
    lengths = np.array([len(output) for output in outputs])
    tokens, expected, single = (np.zeros((12, lengths.max()), t) for t in (int, float, float))

    for row, (index, output) in enumerate(zip(indices.repeat(2), outputs, strict=True)):
        env.reset(options={"index": index})
        tokens[row, : len(output)] = output
        single[row, : len(output)] = [env.step(token)[1] for token in output]
        ends = range(len(output) + 1) if reward == "delta" else [len(output)]
        texts = [task.target_tokenizer.decode(output[:end]) for end in ends]
        references = task.split("train")[index].references
        scores = [bleu.sentence_score(text, references).score / 100 for text in texts]
        paid = scores if reward == "delta" else [0] * len(output) + scores
        expected[row, : len(output)] = np.diff(paid)

    envs.reset(options={"index": indices.repeat(2)})
    vector = np.stack([envs.step(column)[1] for column in tokens.T], axis=1)
    world = world_of(env_id, labelled=1, **keywords)
    written = torch.from_numpy(tokens).view(6, 2, -1)
    batch = Outputs(written, torch.from_numpy(lengths).view(6, 2), written.double())
    agent = world.compute_rewards(world.batch(indices), batch).rewards.view(12, -1).numpy()

    assert expected.sum() > 1
    np.testing.assert_allclose(single, expected, rtol=0, atol=1e-12)
    np.testing.assert_array_equal(vector * (np.arange(lengths.max()) < lengths[:, None]), single)
    np.testing.assert_array_equal(agent, single)
