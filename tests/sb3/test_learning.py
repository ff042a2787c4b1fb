"""SB3's algorithms learn with our policies, from random weights and from a warm start."""

import numpy as np
import pytest
from sb3_contrib import TRPO, MaskablePPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.evaluation import evaluate_policy

import seqgym
from seqgym import sb3

LSTM = {"model": "lstm:width=32"}
SMALL = {"model": "transformer:width=32,encoder_layers=1,decoder_layers=1"}
STOCK = {"features_extractor_class": sb3.SequenceExtractor, "features_extractor_kwargs": SMALL}
CLIPPED = {"n_steps": 16, "batch_size": 256, "n_epochs": 4, "learning_rate": 3e-3, "ent_coef": 0.03}


def copy_task(length, seed=None):
    keywords = {"length": length, "vocabulary": 4, "max_length": length + 3, "reward": "delta"}
    return sb3.make_vec_env("Copy-v0", 32, seed, **keywords)


def reaches(reward, algorithm, policy, steps, length, policy_kwargs, **keys):
    """Whether it does within so many steps. It stops as soon as it has."""
    venv = copy_task(length)
    model = algorithm(policy, venv, gamma=1.0, seed=0, policy_kwargs=dict(policy_kwargs), **keys)
    rounds = (model.learn(steps // 20, reset_num_timesteps=False) for _ in range(20))
    return any(evaluate_policy(each, copy_task(length, 99), 320)[0] > reward for each in rounds)


def random_play():
    venv, scores = copy_task(3, seed=99), []
    venv.reset()
    for actions in np.random.default_rng(0).integers(venv.action_space.n, size=(100, 32)):
        scores += [info["score"] for info in venv.step(actions)[3] if "score" in info]
    return np.mean(scores)


@pytest.mark.slow
def test_ppo_solves_copy():
    assert reaches(0.9, PPO, sb3.SequencePolicy, 80_000, 3, LSTM, **CLIPPED)


@pytest.mark.slow
def test_a2c_solves_copy():
    keys = {"n_steps": 8, "learning_rate": 5e-3, "ent_coef": 0.1, "normalize_advantage": True}
    assert reaches(0.9, A2C, sb3.SequencePolicy, 100_000, 2, LSTM, use_rms_prop=False, **keys)


@pytest.mark.slow
def test_dqn_beats_random_play():
    keys = {"learning_rate": 1e-3, "batch_size": 128, "train_freq": 1, "exploration_final_eps": 0.3}
    least = random_play() + 0.4
    assert reaches(
        least, DQN, sb3.SequenceQPolicy, 30_000, 3, SMALL, target_update_interval=500, **keys
    )


@pytest.mark.slow
def test_trpo_learns():
    keys = {"n_steps": 8, "batch_size": 256, "n_critic_updates": 2, "cg_max_steps": 5}
    assert reaches(0.9, TRPO, sb3.SequencePolicy, 20_000, 1, SMALL, target_kl=0.06, **keys)


@pytest.mark.slow
def test_maskable_ppo_learns_with_the_extractor():
    assert reaches(0.9, MaskablePPO, "MultiInputPolicy", 20_000, 1, STOCK, **CLIPPED)


def test_new_weights_do_not_just_repeat_the_last_token():
    venv = copy_task(3)
    model = A2C(sb3.SequencePolicy, venv, n_steps=40, learning_rate=0, seed=0).learn(1)
    actions = model.rollout_buffer.actions.reshape(32, 40)
    assert (actions[:, 1:] == actions[:, :-1]).mean() < 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "length", "least"), [("sb3-ppo", 1, 0.9), ("sb3-a2c", 2, 0.7), ("sb3-dqn", 2, 0.5)]
)
def test_the_recipes_learn_from_random_weights(tmp_path, agent, length, least):
    """A2C stalls near 0.8, and the seed and the processor decide when it gets further."""
    options = {"env_options": f"length={length},vocabulary=4", "max_length": 5, "quiet": True}
    options |= {"warm_start_updates": 0, "eval_examples": 100, "agent": f"{agent}:evaluations=30"}
    options["callbacks"] = [lambda line: line.get("valid_reward", 0) > least + 0.07]
    result = seqgym.train("Copy-v0", **options, out=tmp_path).result
    assert result["warm_start"]["valid"]["reward"] < 0.3
    assert result["final"]["test"]["reward"] > least
