"""Training on a user's wrapper or subclass of an environment."""

import statistics
from collections import defaultdict

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import wrappers
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env

import seqgym
from seqgym import UsageError, sb3
from seqgym.envs.single import SequenceEnv
from tests.studies.comparing import ALONE, compare
from tests.support import QUICK, SMALL_SPEC, interrupting, log_of, same_weights, sampled

KEYWORDS = {"length": 3, "vocabulary": 4, "max_length": 5}
RUN = QUICK | {"env": None, "env_options": None, "max_length": None, "eval_examples": 10}
RUN |= {"warm_start": "batch_size=16,evaluations=1"}


def copy_env(**keywords):
    return gym.make("seqgym/Copy-v0", **KEYWORDS | keywords)


def train(env, out, **options):
    return seqgym.train(**RUN | {"env": env} | options, out=out)


class Doubled(SequenceEnv):
    def __init__(self, factor=2, **keywords):
        super().__init__(**keywords)
        self.factor = float(factor)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, self.factor * reward, *rest


class SourceLength(gym.Wrapper):
    """Pays the number of words in the example's source at the first step."""

    def reset(self, **keywords):
        observation, info = self.env.reset(**keywords)
        self.owed = len(self.examples()[info["index"]].source.split())
        return observation, info

    def examples(self):
        return self.unwrapped.task.split("train")

    def step(self, action):
        observation, _, *rest = self.env.step(action)
        reward, self.owed = self.owed, 0
        return observation, reward, *rest


@pytest.fixture
def registered():
    def made(**keywords):
        return wrappers.TransformReward(copy_env(**keywords), lambda reward: 2 * reward)

    gym.register("mine/Made-v0", made)
    gym.register("mine/Sub-v0", Doubled, kwargs={"corpus": "copy", "tokenizer": "word", **KEYWORDS})
    yield
    del gym.registry["mine/Made-v0"], gym.registry["mine/Sub-v0"]


@pytest.mark.parametrize(
    "agent",
    ["reinforce:batch_size=4,credit=to-go,reward=delta", "sb3-a2c:n_envs=3,n_steps=8,reward=delta"],
)
def test_a_wrapper_and_a_subclass_teach_what_the_same_metric_does(tmp_path, registered, agent):
    options = {"agent": f"{agent},evaluations=1", "updates": 2}
    plain = train(copy_env(metric="2*bleu"), tmp_path / "plain", **options)
    assert "wrapper" not in plain.config["env"]
    envs = [wrappers.TransformReward(copy_env(), lambda r: 2 * r), "mine/Made-v0", "mine/Sub-v0"]
    for number, env in enumerate(envs):
        run = train(env, tmp_path / str(number), **options)
        assert same_weights(run, plain)
        for key in ("reward", "valid_reward", "scored"):
            assert log_of(run)[-1][key] == pytest.approx(log_of(plain)[-1][key])
    assert (run.result["env"], run.result["selected_by"]) == ("mine/Sub-v0", "reward")


def test_a_registered_subclass_takes_keywords_of_its_own(tmp_path, registered):
    run = train("mine/Sub-v0", tmp_path, env_options="factor=-1,length=2", warm_start_updates=30)
    scores, loaded = run.result["final"]["test"], seqgym.load(tmp_path, weights="final")
    assert run.evaluate() == scores
    assert loaded.evaluate(metric="bleu")["reward"] == pytest.approx(-scores["reward"]) != 0
    with pytest.raises(UsageError, match="wrapped environment Doubled"):
        loaded.evaluate()
    with pytest.raises(UsageError, match="paid by Doubled"):
        seqgym.load(tmp_path, env=copy_env())
    env = gym.make("mine/Sub-v0", factor=-1, length=2)
    assert seqgym.load(tmp_path, weights="final", env=env).evaluate() == scores
    assert max(sum(episode.rewards) for episode in run.advantages(4, rollouts=2)) <= 0


def test_sb3s_export_and_callback_score_what_the_wrapper_pays(tmp_path):
    venv = make_vec_env(
        "seqgym/Copy-v0", 2, env_kwargs=KEYWORDS, monitor_dir=tmp_path, wrapper_class=SourceLength
    )
    keys = {"n_steps": 2, "policy_kwargs": {"model": SMALL_SPEC}, "device": "cpu"}
    callback = sb3.BleuCallback(eval_examples=10)
    model = A2C(sb3.SequencePolicy, venv, **keys).learn(8, callback)
    run = sb3.export(model, tmp_path / "run", eval_examples=10)
    valid = sampled(venv.envs[0].unwrapped.task.split("valid"), 10)
    paid = pytest.approx(statistics.fmean(len(example.source.split()) for example in valid))
    assert run.result["final"]["valid"]["reward"] == callback.history[-1]["reward"] == paid
    model.learn(8, reset_num_timesteps=False)


def test_the_callback_leaves_the_state_of_a_wrapper_to_training():
    env = wrappers.NormalizeReward(copy_env())
    keys = {"n_steps": 4, "policy_kwargs": {"model": SMALL_SPEC}, "device": "cpu"}
    A2C(sb3.SequencePolicy, env, **keys).learn(4, sb3.BleuCallback(eval_examples=5))
    assert env.return_rms.count == pytest.approx(4, abs=0.01)


def test_held_out_examples_are_paid_as_themselves(tmp_path):
    env = SourceLength(copy_env())
    task = env.unwrapped.task
    run = train(env, tmp_path, agent="ppo:evaluations=1,batch_size=2", updates=1)
    for split in ("valid", "test"):
        lengths = [len(example.source.split()) for example in sampled(task.split(split), 10)]
        assert run.result["final"][split]["reward"] == pytest.approx(statistics.fmean(lengths))
    assert env.unwrapped.task is task
    assert run.config["env"]["reward"] == "terminal"  # Its own, although ppo's recipe has delta.


@pytest.mark.parametrize(
    "table", [list, lambda rows: defaultdict(lambda: rows[0], enumerate(rows))]
)
def test_a_table_of_the_training_examples_is_not_used_for_others(tmp_path, table):
    env = SourceLength(copy_env())
    env.examples = table(env.examples()).copy
    with pytest.raises(UsageError, match=r"cannot pay for held-out examples.*eval_metric"):
        train(env, tmp_path, updates=1)
    run = train(env, tmp_path, updates=1, eval_metric="chrf")
    assert run.result["selected_by"] == "chrf"
    assert log_of(run)[-1]["reward"] >= 1
    assert "reward" not in run.result["final"]["test"] | seqgym.load(tmp_path).evaluate()


def test_a_noisy_wrapper_resumes_exactly_and_must_be_given_again(tmp_path):
    class Noisy(gym.RewardWrapper):
        def reward(self, reward):
            return reward + self.np_random.normal()

    with pytest.raises(KeyboardInterrupt):
        train(Noisy(copy_env()), tmp_path / "run", callbacks=[interrupting("agent", 2)])
    with pytest.raises(UsageError, match=r"environment Noisy .* give it again"):
        seqgym.train(out=tmp_path / "run", resume=True)
    with pytest.raises(UsageError, match="wrapper was Noisy"):
        train(copy_env(), tmp_path / "run", resume=True)
    resumed = seqgym.train(Noisy(copy_env()), out=tmp_path / "run", resume=True, quiet=True)
    assert same_weights(resumed, train(Noisy(copy_env()), tmp_path / "whole"))
    with pytest.raises(UsageError, match="give it again"):
        seqgym.train(init=resumed, out=tmp_path / "next")


def test_a_comparison_tests_what_the_environment_pays(tmp_path):
    env = wrappers.TransformReward(gym.make("seqgym/Tiny-v0"), lambda reward: reward + 10)
    found = compare(tmp_path, **ALONE | {"env": env, "seeds": 1, "agents": ["reinforce"]})
    assert [row["test"] >= 10 for row in found.rows] == [True, True]


class OwnExamples(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)


def blind(observation):
    return observation | {"source": np.zeros_like(observation["source"])}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: wrappers.FlattenObservation(copy_env()), "changes the observations"),
        (
            lambda: wrappers.TransformObservation(copy_env(), blind, None),
            "changes the observations",
        ),
        (lambda: wrappers.TransformAction(copy_env(), lambda a: 5, None), "changes, adds or drops"),
        (lambda: wrappers.TransformAction(copy_env(), int, gym.spaces.Discrete(2)), "the actions"),
        (lambda: copy_env(max_episode_steps=2), "set max_length"),
        (lambda: OwnExamples(copy_env()), "options of reset"),
        (lambda: wrappers.TransformReward(copy_env(), lambda _: np.nan), "example 0 .* nan"),
        (lambda: wrappers.TransformReward(copy_env(), lambda _: 1 / 0), "example 0 .*ZeroDivision"),
        (lambda: gym.make_vec("seqgym/Copy-v0"), "Give a single environment"),
        (lambda: "CartPole-v1", "must wrap one of seqgym's"),
        (lambda: "no_such_module:Mine-v0", "Gymnasium cannot make"),
    ],
)
def test_what_cannot_be_followed_is_refused_before_a_folder_is_made(tmp_path, make, message):
    with pytest.raises(UsageError, match=message):
        train(make(), tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("option", [{"metric": "chrf"}, {"max_length": 3}, {"tokenizer": "char"}])
def test_a_flag_cannot_remake_a_wrapped_environment(tmp_path, option):
    with pytest.raises(UsageError, match=f"made already.*{next(iter(option))}="):
        train(SourceLength(copy_env()), tmp_path, **option)
