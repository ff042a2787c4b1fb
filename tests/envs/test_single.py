import gymnasium as gym
import numpy as np
import pytest
import sacrebleu
from gymnasium.error import ResetNeeded

from seqgym import UsageError
from seqgym.metrics.registry import METRICS
from seqgym.rewards.specs import make_metric
from tests.support import every_episode, text_env, write_jsonl


def write(env, text, index=0):
    """The steps of an episode that writes `text` and stops."""
    tokenizer = env.unwrapped.task.target_tokenizer
    env.reset(options={"index": index})
    return [env.step(token) for token in [*tokenizer.encode(text), tokenizer.eos_id]]


@pytest.mark.parametrize(
    ("reward", "paid"),
    [("delta", [4.98, 36.79, 71.65, 100, 66.87, 66.87]), ("terminal", [0, 0, 0, 0, 0, 66.87])],
)
def test_rewards_of_a_prefix_that_overshoots(tmp_path, reward, paid):
    env = text_env(tmp_path, [("s", "a b c d"), ("t", "x")], tokenizer="word", reward=reward)
    _, rewards, terminated, truncated, infos = zip(*write(env, "a b c d x"), strict=True)
    assert 100 * np.cumsum(rewards) == pytest.approx(paid, abs=0.005)
    assert terminated == (False,) * 5 + (True,)
    assert not any(truncated)
    assert infos[-1] == {"index": 0, "score": pytest.approx(sum(rewards))}
    assert "score" not in infos[-2]


@pytest.mark.parametrize(
    "metric", [*METRICS, "bleu:tokenize=char,smooth_method=floor", "0.3*bleu+2*edit"]
)
def test_both_timings_sum_to_the_metric_of_the_output(tmp_path, metric):
    references = ["The cat sat down.", "A cat sat."]
    for reward in ("terminal", "delta"):
        env = text_env(tmp_path, [("s", references)], metric=metric, reward=reward)
        for text in ("A cat sat.", "The cat down down", ""):
            total = sum(step[1] for step in write(env, text))
            assert total == pytest.approx(make_metric(metric).score(text, references), abs=1e-12)


def test_every_episode_of_tiny_with_every_action_id():
    env = gym.make("seqgym/Tiny-v0", reward="delta")
    task = env.unwrapped.task
    episodes = list(every_episode(range(env.action_space.n), task.target_tokenizer.eos_id, 4))
    assert len(episodes) == 1 + 5 + 25 + 125 + 625
    for episode in episodes:
        env.reset(options={"index": 7})
        steps = [env.step(token) for token in episode]
        assert [step[2] for step in steps] == [False] * (len(episode) - 1) + [True]
        expected = sacrebleu.sentence_bleu(task.target_tokenizer.decode(episode), ["b a a"]).score
        assert sum(step[1] for step in steps) == pytest.approx(expected / 100, abs=1e-12)


def test_a_missing_second_reference_is_not_an_empty_one(tmp_path):
    env = text_env(tmp_path, [("s", ["the cat sat on the mat", ""])])
    assert write(env, "the cat")[-1][1] == pytest.approx(0.1353, abs=5e-5)


def test_an_unknown_never_matches_the_word_it_stands_for(tmp_path):
    write_jsonl(tmp_path / "train.jsonl", [("s", "a b"), ("t", "b a")])
    write_jsonl(tmp_path / "test.jsonl", [("u", "a b zebra"), ("v", "<unk>")])
    write_jsonl(tmp_path / "valid.jsonl", [("w", "a")])
    env = gym.make("seqgym/Text-v0", data=tmp_path, split="test", tokenizer="word")
    expected = sacrebleu.sentence_bleu("a b wrong", ["a b zebra"]).score / 100
    assert write(env, "a b zebra")[-1][1] == pytest.approx(expected)
    assert write(env, "<unk>", index=1)[-1][1] == 0


def test_the_cap_pays_and_terminates(tmp_path):
    env = text_env(tmp_path, [("s", "a b")], tokenizer="word", max_length=2)
    env.reset()
    first, second = env.unwrapped.task.target_tokenizer.encode("a b")
    env.step(first)
    assert env.step(second)[1:] == (1.0, True, False, {"index": 0, "score": 1.0})


def test_observations_hold_the_source_and_prefix_and_no_reference(tmp_path):
    pairs = [("x y", "a b"), ("x y", "b b b"), ("x y z", "a")]
    env = text_env(tmp_path, pairs, tokenizer="word", group=False)
    for index in (2, 1, 0):
        observation = write(env, "b a", index)[1][0]
        assert observation["source"].tolist() == [4, 5, 6 if index == 2 else 0]
        assert observation["source_length"].tolist() == [3 if index == 2 else 2]
        assert observation["prefix"].tolist() == [5, 4] + [0] * 17
        assert observation["prefix_length"].tolist() == [2]


def test_a_function_is_paid_from_zero_and_asked_only_when_needed(tmp_path):
    calls = []

    def metric(hypothesis, references):
        calls.append((hypothesis, references))
        return 10 + len(hypothesis)

    env = text_env(tmp_path, [("s", "a b")], tokenizer="word", metric=metric)
    assert [step[1] for step in write(env, "a b")] == [0, 0, 13]
    assert calls == [("a b", ("a b",))]
    env = text_env(tmp_path, [("s", "a b")], tokenizer="word", metric=metric, reward="delta")
    assert [step[1] for step in write(env, "a b")] == [11, 2, 0]


def test_a_function_that_raises_leaves_the_episode_as_it_was():
    env = gym.make("seqgym/Tiny-v0", metric=lambda text, _: 1 / len(text), disable_env_checker=True)
    env.reset()
    with pytest.raises(ZeroDivisionError):
        env.step(2)
    assert env.step(4)[0]["prefix"].tolist() == [4, 0, 0, 0]


def test_rendering_shows_each_tokens_reward_and_no_control_code(tmp_path):
    pairs = [("\x1b[2Jhi", "a b"), ("t", "x")]
    env = text_env(tmp_path, pairs, tokenizer="word", reward="delta", render_mode="ansi")
    write(env, "a b x")
    assert env.render().splitlines() == [
        "source     \\x1b[2Jhi",
        "reference  a b",
        "output     a b x",
        "  +0.3679  a",
        "  +0.6321  b",
        "  -0.4497  x",
        "  +0.0000  </s>",
        "return     0.5503",
    ]


@pytest.mark.parametrize(
    "action", [-1, 6, 2**32 + 4, 2**64 - 1, 2**70, 4.0, True, "a", None, [4, 4]]
)
def test_a_bad_action_is_refused_and_changes_nothing(action):
    env = gym.make("seqgym/Tiny-v0").unwrapped
    env.reset()
    with pytest.raises(UsageError, match="action"):
        env.step(action)
    assert env.step(np.uint8(4))[0]["prefix_length"] == 1


def test_a_step_needs_a_running_episode():
    env = gym.make("seqgym/Tiny-v0").unwrapped
    with pytest.raises(ResetNeeded):
        env.step(4)
    write(env, "a")
    with pytest.raises(ResetNeeded, match=r"ended.*reset"):
        env.step(4)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"index": 14}, "0 to 13"), ({"index": -1}, "0 to 13"), ({"idx": 1}, "Did you mean 'index'")],
)
def test_bad_reset_options(options, message):
    with pytest.raises(UsageError, match=message):
        gym.make("seqgym/Tiny-v0").reset(options=options)


@pytest.mark.parametrize(
    ("env_id", "keywords", "message"),
    [
        ("Copy", {"rewards": "delta"}, "Did you mean 'reward'"),
        ("Copy", {"reward": "dleta"}, "Did you mean 'delta'"),
        ("Copy", {"split": "validation"}, "Did you mean 'valid'"),
        ("Copy", {"tokenizer": "words"}, "Did you mean 'word'"),
        ("Copy", {"lenght": 3}, "Did you mean 'length'"),
        ("Copy", {"max_length": 0}, "whole number of at least 1"),
        ("Copy", {"metric": 3}, "text or a function"),
        ("Copy", {"min_length": 9}, "exceeds length"),
        ("Text", {}, "needs data="),
    ],
)
def test_bad_keywords(env_id, keywords, message):
    with pytest.raises(UsageError, match=message):
        gym.make(f"seqgym/{env_id}-v0", **keywords)
