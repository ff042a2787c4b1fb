"""Games as Gymnasium and Stable-Baselines3 environments."""

import random
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env, data_equivalence
from stable_baselines3.common.env_checker import check_env as check_for_sb3

from seqgym import UsageError, sb3
from tests.games.playing import WITH_CHANCE, Echo, GemStyle, own

FEW = {"seeds": 16}
CASES = {
    "lake": ("seqgym/Lake-v0", FEW),
    "guess": ("seqgym/Guess-v0", FEW),
    "calculator": ("seqgym/Calculator-v0", FEW),
    "id": ("seqgym/Turns-v0", {"game": "FrozenLake-v1", **FEW}),
    "gem": ("seqgym/Turns-v0", own(GemStyle)),
}
every_case = pytest.mark.parametrize(("env_id", "keywords"), CASES.values(), ids=CASES)


def say(env, text):
    """The last step of a turn."""
    tokenizer = env.unwrapped.task.target_tokenizer
    ids = tokenizer.encode(text) + tokenizer.ending * (env.unwrapped.task.turn_length > 1)
    return [env.step(token) for token in ids][-1]


def read(env, observation):
    tokens = env.unwrapped.task.target_tokenizer.tokens
    return " ".join(tokens[id_] for id_ in observation["prefix"][: observation["prefix_length"][0]])


@every_case
def test_both_checkers_pass(env_id, keywords):
    with warnings.catch_warnings(action="error"):
        check_env(gym.make(env_id, **keywords).unwrapped)
        check_for_sb3(gym.make(env_id, **keywords))


@every_case
def test_the_vector_environments_equal_single_ones(env_id, keywords):
    keywords = keywords | {"render_mode": "ansi"}
    mode = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}
    native = gym.make_vec(env_id, 3, **mode, **keywords)
    sync = gym.make_vec(env_id, 3, "sync", vector_kwargs=mode, **keywords)
    venv = sb3.make_vec_env(env_id, 3, seed=5, **keywords)
    assert data_equivalence(native.reset(seed=5), first := sync.reset(seed=5), exact=True)
    assert data_equivalence(venv.reset(), first[0], exact=True)
    rng, ended = np.random.default_rng(0), 0
    for _ in range(40):
        actions = rng.integers(native.single_action_space.n, size=3)
        step = native.step(actions)
        assert data_equivalence(step, sync.step(actions), exact=True)
        assert data_equivalence(venv.step(actions)[0], step[0], exact=True)
        assert step[0] in native.observation_space
        ended += step[2].sum()
    assert ended >= 3
    assert native.render() == sync.render()


def test_a_discrete_game_is_gymnasiums_own_move_by_move():
    env = gym.make("seqgym/Lake-v0", slippery=False, render_mode="ansi", **FEW)
    lake = gym.make("FrozenLake-v1", is_slippery=False)
    env.reset(), lake.reset()
    for move in (1, 1, 2, 1, 2, 2):
        observation, reward, is_over, *_ = say(env, str(move))
        assert (reward, is_over) == lake.step(move)[1:3]
    assert (reward, read(env, observation)) == (1, "1 [4] 1 [8] 2 [9] 1 [13] 2 [14] 2")
    assert env.render().endswith("game    14\nagent   2  (+1)\ngame    15\nreturn  1.0000\n")
    assert env.unwrapped.action_masks().sum() == 4


def test_a_turn_that_is_cut_is_sent_and_the_last_turn_ends_the_episode():
    env = gym.make("seqgym/Turns-v0", **own(GemStyle, max_turns=2))
    source = env.reset(seed=0)[0]["source"]
    tokenizer = env.unwrapped.task.target_tokenizer
    assert tokenizer.decode(source) == "a f"
    steps = [env.step(token) for token in [*tokenizer.encode("b b b c"), tokenizer.eos_id]]
    assert [step[1:4] for step in steps[2:]] == [
        (0.5, False, False),
        (0, False, False),
        (0.5, True, False),
    ]
    words = read(env, steps[-1][0]).split()
    assert [*words[:4], *words[5:]] == ["b", "b", "b", "</s>", "f", "</s>", "c", "</s>"]
    assert steps[-1][4]["score"] == 1


@pytest.mark.parametrize("game", WITH_CHANCE)
def test_an_example_decides_the_first_state_and_not_the_luck(game):
    env = gym.make("seqgym/Turns-v0", **own(game))

    def episode(seed):
        source = env.reset(seed=seed, options={"index": 3})[0]["source"]
        return source.tolist(), read(env, [say(env, "a") for _ in range(2)][-1][0])

    random.seed(1), np.random.seed(1), torch.manual_seed(1)  # noqa: NPY002
    episodes = [*map(episode, range(6))]
    assert random.random() == random.Random(1).random()
    assert np.random.rand() == np.random.RandomState(1).rand()  # noqa: NPY002
    assert torch.rand(()) == torch.rand((), generator=torch.Generator().manual_seed(1))
    assert episodes == [*map(episode, range(6))]
    assert all(source == episodes[0][0] for source, _ in episodes)
    assert len({replies for _, replies in episodes}) > 3


def test_the_splits_are_apart_and_do_not_move_with_the_number_of_seeds():
    few, more = (gym.make("seqgym/Guess-v0", seeds=n).unwrapped.task.seeds for n in (16, 17))
    assert len({*few["all"]}) == sum(len(few[split]) for split in ("train", "valid", "test"))
    assert (few["valid"], few["test"]) == (more["valid"], more["test"])


def test_bisection_always_wins_guess():
    env = gym.make("seqgym/Guess-v0", **FEW)
    for index in range(16):
        guess, reward = 8, env.reset(options={"index": index}) and 0
        for gap in (4, 2, 1, 0):
            if not reward:
                observation, reward, *_ = say(env, str(guess))
                guess += gap if read(env, observation).endswith("higher") else -gap
        assert reward == 1


@pytest.mark.parametrize("tool", [True, False])
def test_the_calculator_answers_expressions_and_pays_the_product(tool):
    env = gym.make("seqgym/Calculator-v0", tool=tool, **FEW)
    source = env.reset(seed=0)[0]["source"]
    question = env.unwrapped.task.target_tokenizer.decode(source)
    a, b = map(int, question.replace(" ", "").split("*"))
    observation, reward, is_over, *_ = say(env, "1 2 - 3 0")
    assert (reward, is_over) == (0, not tool)
    assert not tool or read(env, observation).endswith("</s> - 1 8 </s>")
    for answer, paid in [(a * b, 1), (a * b + 1, 0)]:
        env.reset(seed=0)
        assert say(env, " ".join(str(answer)))[1:3] == (paid, True)


def test_replies_that_read_alike_are_pointed_out():
    env = gym.make("seqgym/Turns-v0", **own(GemStyle, words="x f"))
    env.reset(seed=0)
    with pytest.warns(UserWarning, match="cannot tell the replies"):
        [say(env, "x") for _ in range(5)]


@pytest.mark.parametrize("texts", [["a red.", "a blue."], ["a", "A"]])
def test_first_observations_that_read_alike_are_pointed_out(texts):
    class Asking(Echo):
        def reset(self, seed=None, options=None):
            return texts[seed % 2], {}

    with pytest.warns(UserWarning, match="cannot tell the first observations"):
        gym.make("seqgym/Turns-v0", **own(Asking, words="a b"))


def test_a_word_is_found_in_a_sentence():
    class Telling(Echo):
        def reset(self, seed=None, options=None):
            return 'Door "red", X x -1 1.', {}

        def step(self, action):
            return "(Red!)", 0.0, False, False, {}

    env = gym.make("seqgym/Turns-v0", **own(Telling, words="door red X x 1"))
    tokenizer = env.unwrapped.task.target_tokenizer
    source = env.reset(seed=0)[0]["source"].tolist()
    assert source[:6] == tokenizer.encode("door red X x other 1")
    assert tokenizer.encode("red")[0] in say(env, "x")[0]["prefix"]


def test_a_game_that_has_changed_is_made_again():
    def make():
        return gym.wrappers.TransformReward(Echo(), lambda _, paid=paid: paid)

    for paid in (1, 5):
        env = gym.make("seqgym/Turns-v0", **own(make))
        env.reset()
        assert say(env, "a")[1] == paid


class Unseeded(Echo):
    def reset(self, seed=None, options=None):
        return str(np.random.default_rng().random()), {}


class OldStyle(Echo):
    def reset(self, seed=None, options=None):
        return "a"


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"game": None}, "needs game="),
        ({"game": "NoSuch-v0"}, "cannot make the game NoSuch-v0"),
        ({"game": "CartPole-v1"}, "observation_space of the game CartPole-v1 is Box"),
        ({"game": dict}, "needs the methods reset and step"),
        ({"game": Echo()}, "game must be text or a function"),
        ({"game": lambda one=Echo(): one}, "the same object each time"),  # noqa: B008
        ({"game": Unseeded}, "the seed must decide"),
        ({"game": OldStyle}, r"must return \(observation, info\)"),
        ({"words": None}, "needs a vocabulary"),
        ({"metric": "bleu"}, "pays its own rewards"),
        ({"eval_metric": "bleu"}, "score a transcript alone"),
        ({"reward": "terminal"}, "pays each turn as it ends"),
        ({"tokenizer": "char"}, "leave out the tokenizer"),
        ({"max_turns": 10**9}, "at most 10,000"),
        ({"max_reply": 1, "max_length": 1, "max_turns": 2}, "Raise max_reply"),
    ],
)
def test_what_cannot_be_played_is_refused(keywords, message):
    def play():
        env = gym.make("seqgym/Turns-v0", **own() | keywords)
        env.reset(seed=0), env.step(4), env.step(4)

    with pytest.raises(UsageError, match=message):
        play()
