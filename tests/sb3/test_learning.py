"""SB3's algorithms learn with our policies, from random weights and from a warm start."""

import numpy as np
import pytest
from sb3_contrib import TRPO, MaskablePPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.evaluation import evaluate_policy

import seqgym
from seqgym import sb3

MODEL = {"model": "transformer:width=64,encoder_layers=1,decoder_layers=2"}
SMALL = {"model": "transformer:width=32,encoder_layers=1,decoder_layers=1"}
STOCK = {"features_extractor_class": sb3.SequenceExtractor, "features_extractor_kwargs": MODEL}
CLIPPED = {"n_steps": 16, "batch_size": 256, "n_epochs": 4, "learning_rate": 5e-4, "ent_coef": 0.03}


def copy_task(length, seed=None):
    return sb3.make_vec_env("Copy-v0", 32, seed, length=length, vocabulary=4, reward="delta")


def reward_after(algorithm, policy, steps, length=3, policy_kwargs=MODEL, **keys):
    venv = copy_task(length)
    model = algorithm(policy, venv, gamma=1.0, seed=0, policy_kwargs=dict(policy_kwargs), **keys)
    return evaluate_policy(model.learn(steps), copy_task(length, seed=99), 320)[0]


def random_play():
    venv, scores = copy_task(3, seed=99), []
    venv.reset()
    for actions in np.random.default_rng(0).integers(venv.action_space.n, size=(100, 32)):
        scores += [info["score"] for info in venv.step(actions)[3] if "score" in info]
    return np.mean(scores)


@pytest.mark.slow
def test_ppo_solves_copy():
    assert reward_after(PPO, sb3.SequencePolicy, 40_000, **CLIPPED) > 0.9


@pytest.mark.slow
def test_a2c_solves_copy():
    keys = {"n_steps": 8, "learning_rate": 1e-3, "ent_coef": 0.1, "normalize_advantage": True}
    assert reward_after(A2C, sb3.SequencePolicy, 100_000, use_rms_prop=False, **keys) > 0.9


@pytest.mark.slow
def test_dqn_beats_random_play():
    keys = {"learning_rate": 1e-3, "batch_size": 128, "train_freq": 1, "exploration_fraction": 0.5}
    reward = reward_after(
        DQN, sb3.SequenceQPolicy, 15_000, 3, SMALL, target_update_interval=500, **keys
    )
    assert reward > random_play() + 0.4


@pytest.mark.slow
def test_trpo_learns():
    keys = {"n_steps": 16, "batch_size": 512, "n_critic_updates": 2, "cg_max_steps": 5}
    assert reward_after(TRPO, sb3.SequencePolicy, 10_000, 1, SMALL, target_kl=0.03, **keys) > 0.9


@pytest.mark.slow
def test_maskable_ppo_learns_with_the_extractor():
    assert reward_after(MaskablePPO, "MultiInputPolicy", 10_000, 1, STOCK, **CLIPPED) > 0.9


def test_new_weights_do_not_just_repeat_the_last_token():
    venv = copy_task(3)
    model = A2C(sb3.SequencePolicy, venv, n_steps=40, learning_rate=0, seed=0).learn(1)
    actions = model.rollout_buffer.actions.reshape(32, 40)
    assert (actions[:, 1:] == actions[:, :-1]).mean() < 0.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "least"), [("sb3-ppo", 0.9), ("sb3-a2c", 0.7), ("sb3-dqn:updates=80", 0.5)]
)
def test_the_recipes_learn_from_random_weights(tmp_path, agent, least):
    """A2C stalls near 0.78, and the seed and the processor decide when it gets further."""
    options = {"env_options": "length=3,vocabulary=4", "warm_start_updates": 0, "quiet": True}
    result = seqgym.train("Copy-v0", agent=agent, eval_examples=100, **options, out=tmp_path).result
    assert result["warm_start"]["valid"]["reward"] < 0.3
    assert result["final"]["test"]["reward"] > least
