"""The diagnostics as environments, against their rules written out in plain Python."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest

import seqgym
from tests.support import mdp_of, play, world_of

NAMES = ["Aligned", "Delay", "Chain", "Trap", "Pivot"]


def plain_rewards(name, symbols, tokens):
    length, rewards = len(symbols), [0.0] * len(symbols)
    right = [token == symbol % 2 for symbol, token in zip(symbols, tokens, strict=True)]
    bills = {*range(7, length, 8), length - 1}
    for time in range(length):
        if name == "Aligned":
            rewards[time] += right[time] / length
        elif name == "Delay":
            rewards[min(time + 6, length - 1)] += right[time] / length
        elif name == "Chain":
            rewards[time] += all(right[: time + 1]) / length
        elif name == "Pivot":
            rewards[-1] += (time > 0 and symbols[time - 1] == 0 and right[time]) / 3
        elif time not in bills and not right[time]:
            rewards[time] += 1 / (length - len(bills))
            rewards[min(bill for bill in bills if bill > time)] -= 2 / (length - len(bills))
    return rewards


@pytest.mark.parametrize("reward", ["delta", "terminal"])
@pytest.mark.parametrize("name", NAMES)
def test_stepping_and_paying_whole_episodes_follow_the_rules(name, reward):
    keywords, random = {"length": 19, "reward": reward}, np.random.default_rng(0)
    env, world = gym.make(f"seqgym/{name}-v0", **keywords), world_of(f"{name}-v0", **keywords)
    task = env.unwrapped.task
    letters = np.array(task.target_tokenizer.encode("a b"))
    for index in range(6):
        symbols = np.array(task.split("train")[index].source.split(), int)
        tokens = (symbols + (random.random(19) < 0.2)) % 2
        wanted = plain_rewards(name, symbols.tolist(), tokens.tolist())
        wanted = wanted if reward == "delta" else [0] * 18 + [sum(wanted)]
        whole = world.host_rewards(np.array([index]), letters[tokens][None], np.array([19]))[0]
        assert play(env, letters[tokens].tolist(), index) == pytest.approx(wanted)
        assert whole.tolist() == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("name", "best", "random"),
    [
        ("Aligned", 1, 0.5),
        ("Delay", 1, 0.5),
        ("Pivot", 1, 0.5),
        ("Trap", 0, -0.5),
        ("Chain", 1, (1 - 2**-19) / 19),
        ("Fork", 1, 1.5 / 16),
    ],
)
def test_the_best_and_the_random_return_are_known_and_a_reference_gets_the_best(name, best, random):
    env = gym.make(f"seqgym/{name}-v0", length=19)
    diagnostic, example = env.unwrapped.diagnostic, env.unwrapped.task.split("train")[0]
    assert (diagnostic.best_return, diagnostic.random_return) == pytest.approx((best, random))
    assert sum(play(env, example.references[0])) == pytest.approx(best)


def test_a_fork_pays_for_a_choice_that_is_followed_through():
    env = gym.make("seqgym/Fork-v0", length=9)
    symbols = [*map(int, env.unwrapped.task.split("train")[0].source.split())]
    better, worse = (
        [("a c", "b d")[(each + shift) % 2] for each in symbols[::2]] for shift in (0, 1)
    )
    text = f"{better[0]} {worse[1]} {better[2][0]} {worse[2][-1]} c c a"
    assert play(env, text) == [0, 1 / 4, 0, 0.5 / 4, 0, 0, 0, 0, 0]


@pytest.mark.parametrize("reward", ["delta", "terminal"])
def test_noise_has_mean_0_and_its_deviation_in_the_return_and_is_not_in_the_score(reward):
    keywords = {"length": 8, "noise": 0.5, "reward": reward}
    envs = gym.make_vec("seqgym/Aligned-v0", num_envs=600, **keywords)
    world = world_of("Aligned-v0", **keywords)
    ids = envs.task.target_tokenizer.encode(envs.task.split("train")[0].references[0])
    envs.reset(seed=0, options={"index": [0] * 600})
    steps = [envs.step(np.full(600, token)) for token in ids]
    episodes = (np.zeros(600, int), np.tile(ids, (600, 1)), np.full(600, 8))
    for returns in (sum(step[1] for step in steps), world.host_rewards(*episodes).sum(axis=1)):
        assert (returns.mean(), returns.std()) == pytest.approx((1, 0.5), abs=0.08)
    assert (steps[-1][4]["score"] == 1).all()
    assert (world.host_rewards(*episodes, is_noisy=False).sum(axis=1) == 1).all()


def test_the_longest_length_is_played():
    env = gym.make("seqgym/Pivot-v0", length=1024)
    assert sum(play(env, env.unwrapped.task.split("train")[0].references[0])) == pytest.approx(1)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"length": 7}, "from 8 to 1024"),
        ({"noise": -1}, "at least 0"),
        ({"length": 16, "max_length": 8}, "would cut episodes"),
        ({"tokenizer": "word"}, "needs tokenizer=tag"),
    ],
)
def test_bad_keywords(keywords, message):
    with pytest.raises(seqgym.UsageError, match=message):
        gym.make("seqgym/Aligned-v0", **keywords)


@dataclass(frozen=True)
class Echo(seqgym.Diagnostic):
    """Write the symbol before this one."""

    prize: float = 1.0
    tokens = states = 3

    def source(self, random):
        return random.randint(3, size=self.length)

    def step(self, symbol, time, state, token):
        return symbol, self.prize * (token == state)


def test_a_users_diagnostic_has_its_own_keys_and_returns():
    diagnostic = mdp_of(f"{__name__}.Echo", length=9, prize=2).diagnostic
    assert (diagnostic.best_return, diagnostic.random_return) == pytest.approx((18, 6))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"states": 2}, "must be from 0 to 1"),
        ({"source": lambda self, random: [1, 2]}, "must return 32 whole numbers"),
        ({"step": lambda self, symbol, time, state, token: (state, np.nan)}, "not finite"),
        ({"paid_at": lambda self, time: time - 1}, "that step or a later one"),
        ({"step": lambda self, symbol, time, state, token: (token / 32, state)}, "whole numbers"),
        ({"step": lambda self, *arrays: (0, np.random.default_rng().random())}, "the same result"),
        ({"tokens": 1}, "from 2 to 26"),
    ],
)
def test_a_faulty_diagnostic_is_told_why(change, message):
    with pytest.raises(seqgym.UsageError, match=message):
        mdp_of(type("Faulty", (Echo,), change))


def test_outputs_from_a_file_get_their_return(tmp_path, command):
    examples = mdp_of("Chain-v0").task.split("test")
    (tmp_path / "a.txt").write_text("".join(f"{each.references[0]}\n" for each in examples))
    assert "mean reward 1.0000" in command("score", tmp_path / "a.txt", "--env", "Chain-v0")
