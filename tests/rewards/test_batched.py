"""Batched reward functions in the environments: their arguments, their timing and their faults."""

import asyncio
import itertools
import math

import gymnasium as gym
import numpy as np
import pytest
import sacrebleu
import torch

from seqgym import UsageError, sb3
from seqgym.core.plugins import explained
from seqgym.envs.episodes import compute_rewards
from tests.support import every_episode, mdp_of, play

ROWS = [
    {"question": " a b ", "answer": "b a", "level": 1, "tests": [[1, 2]]},
    {"question": "b", "answer": "b", "level": 2.5},
]
DATA = {"data": ROWS, "source": "question", "target": "answer", "split": "all"}
DATA |= {"tokenizer": "word", "max_length": 3}
A, B, END = 4, 5, 2
EPISODES = list(every_episode([END, A, B], END, 3))


def share(prompts, completions, finished, level, **_):
    """It depends on the example, on the text and on how that ended."""
    rows = zip(prompts, completions, finished, level, strict=True)
    return [(text.count("a") + len(p)) * n / (1 + len(text)) + done for p, text, done, n in rows]


def each_a(completion_ids, level, **_):
    rows = zip(completion_ids, level, strict=True)
    return [[n * (token == A) - 0.1 * t for t, token in enumerate(ids)] for ids, n in rows]


def text_of(ids):
    return " ".join("ab"[token - A] for token in ids if token != END)


def alone(function, index, ids):
    row = ROWS[index]
    columns = {"prompts": [row["question"]], "level": [row["level"]], "completion_ids": [ids]}
    return function(**columns, completions=[text_of(ids)], finished=[ids[-1] == END])[0]


def recorded(function, calls):
    def recording(completions, **columns):
        calls.append({"completions": completions, **columns})
        return function(completions=completions, **columns)

    return recording


def in_batch(mdp, episodes, indices):
    tokens = np.array([[*ids, *[0] * (3 - len(ids))] for ids in episodes])
    paid = compute_rewards(mdp, np.array(indices), tokens, np.array([*map(len, episodes)]))
    return [row[: len(ids)].tolist() for row, ids in zip(paid, episodes, strict=True)]


@pytest.mark.parametrize("reward", ["terminal", "delta"])
def test_every_path_pays_every_episode_what_its_terms_give_one_at_a_time(reward):
    keywords = DATA | {"reward": reward, "metric": [(2, share), (-0.5, each_a), "0.25*bleu"]}
    bleu, cases = sacrebleu.BLEU(effective_order=True), [*itertools.product([0, 1], EPISODES)]
    expected = np.zeros((len(cases), 3))
    for row, (index, ids) in enumerate(cases):
        scores = [
            2 * alone(share, index, ids[:n])
            + 0.0025 * bleu.sentence_score(text_of(ids[:n]), [ROWS[index]["answer"]]).score
            for n in range(1, len(ids) + 1)
        ]
        scores = scores if reward == "delta" else [0] * (len(ids) - 1) + scores[-1:]
        expected[row, : len(ids)] = np.diff([0, *scores]) - 0.5 * np.array(
            alone(each_a, index, ids)
        )

    indices, episodes = zip(*cases, strict=True)
    columns = np.array([[*ids, END, END][:3] for ids in episodes]).T
    env, envs = (
        gym.make("seqgym/Text-v0", **keywords),
        gym.make_vec("seqgym/Text-v0", len(cases), **keywords),
    )
    envs.reset(options={"index": indices})
    venv = sb3.make_vec_env("Text-v0", len(cases), **keywords)
    venv.set_options([{"index": index} for index in indices])
    venv.reset()
    paths = {
        "single": [play(env, ids, index) for index, ids in cases],
        "vector": np.stack([envs.step(column)[1] for column in columns], axis=1),
        "sb3": np.stack([venv.step(column)[1] for column in columns], axis=1),
        "agents": in_batch(mdp_of("Text-v0", **keywords), episodes, indices),
    }
    for name, paid in paths.items():
        for row, ids in enumerate(episodes):
            assert paid[row][: len(ids)] == pytest.approx(expected[row, : len(ids)], abs=1e-6), name


def test_one_call_has_every_episode_with_its_row():
    calls = []
    mdp = mdp_of("Text-v0", **DATA, metric=recorded(share, calls))
    in_batch(mdp, [(B, END), (B, END), (A, A, B)], [0, 0, 1])
    (call,) = calls
    assert {key: value for key, value in call.items() if isinstance(value, list)} == {
        "prompts": [" a b ", " a b ", "b"],
        "completions": ["b", "b", "a a b"],
        "completion_ids": [[B, END], [B, END], [A, A, B]],
        "references": [["b a"], ["b a"], ["b"]],
        "finished": [True, True, False],
        "answer": ["b a", "b a", "b"],
        "level": [1, 1, 2.5],
        "tests": [[[1, 2]], [[1, 2]], None],
    }
    assert mdp.ledger.scored == 3


def test_a_column_that_a_whole_batch_lacks_is_none():
    env = gym.make(
        "seqgym/Text-v0", **DATA, metric=lambda completions, tests, **_: [tests == [None]]
    )
    assert [sum(play(env, "a", index)) for index in (0, 1)] == [0, 1]


def test_delta_scores_each_distinct_prefix_once_in_one_call():
    calls = []
    mdp = mdp_of("Text-v0", **DATA, reward="delta", metric=recorded(share, calls))
    in_batch(mdp, [(A, B, END), (A, B, A), (A, B, END), (A, END)], [0, 0, 0, 1])
    (call,) = calls
    assert sorted(zip(call["level"], call["completion_ids"], strict=True)) == [
        *[(1, [A]), (1, [A, B]), (1, [A, B, END]), (1, [A, B, A])],
        *[(2.5, [A]), (2.5, [A, END])],
    ]
    assert mdp.ledger.scored == 6


def test_rewards_for_tokens_need_no_prefixes_once_that_is_known():
    calls = []
    mdp = mdp_of("Text-v0", **DATA, reward="delta", metric=recorded(each_a, calls))
    paid = [in_batch(mdp, [(A, B, END)], [0]) for _ in range(2)]
    assert paid[0] == paid[1] == [pytest.approx([1, -0.1, -0.2])]
    assert calls[-1]["completion_ids"] == [[A, B, END]]


def test_a_function_may_pay_tokens_for_some_examples_and_outputs_for_others():
    def mixed(level, completions, **columns):
        tokens = each_a(level=level, **columns)
        return [t if n == 1 else len(c) for t, c, n in zip(tokens, completions, level, strict=True)]

    mdp = mdp_of("Text-v0", **DATA, reward="delta", metric=mixed)
    for _ in range(2):
        paid = in_batch(mdp, [(A, END), (A, B, END)], [0, 1])
        assert paid == [pytest.approx([1, -0.1]), [1, 2, 0]]


@pytest.mark.parametrize("meanwhile", [0.0, None])
def test_a_list_at_the_end_alone_is_paid_whole(meanwhile):
    def at_the_end(completion_ids, finished, **_):
        return [
            [1] * len(ids) if done else meanwhile
            for ids, done in zip(completion_ids, finished, strict=True)
        ]

    env = gym.make("seqgym/Text-v0", **DATA, metric=at_the_end)
    assert [play(env, "a b") for _ in range(2)] == [[0, 0, 3]] * 2


def test_a_function_cannot_change_the_data():
    env = gym.make(
        "seqgym/Text-v0", **DATA, metric=lambda completions, tests, **_: [tests[0][0].pop()]
    )
    assert [sum(play(env, "a")) for _ in range(2)] == [2, 2]


def test_a_stepped_environment_shows_a_terminal_reward_one_prefix_and_then_only_ends():
    calls = []
    env = gym.make("seqgym/Text-v0", **DATA, metric=recorded(share, calls))
    play(env, "a b"), play(env, "b b")
    assert [call["completions"] for call in calls] == [["a"], ["a b"], ["b b"]]


def test_a_terminal_reward_may_refuse_unfinished_outputs():
    def second_word(completions, **_):
        return [text.split()[1] == "b" for text in completions]

    assert play(gym.make("seqgym/Text-v0", **DATA, metric=second_word), "a b")[-1] == 1


@pytest.mark.parametrize("convert", [np.array, torch.tensor, tuple, lambda v: [*torch.tensor(v)]])
def test_arrays_and_tensors_are_lists(convert):
    mdp = mdp_of("Text-v0", **DATA, metric=lambda completions, **_: convert([0.5, 2.0]))
    assert in_batch(mdp, [(END,), (A, END)], [0, 1]) == [[0.5], [0, 2]]


def test_an_async_function_works_within_a_running_loop():
    async def slow(completions, **_):
        await asyncio.sleep(0)
        return [*map(len, completions)]

    async def notebook():
        return play(gym.make("seqgym/Text-v0", **DATA, metric=slow), "a b")

    assert asyncio.run(notebook()) == [0, 0, 3]


@pytest.mark.parametrize("reward", ["terminal", "delta"])
def test_none_leaves_a_term_out_of_the_sum_and_of_its_logged_mean(reward):
    def easy_only(completions, level, finished, **_):
        return [4 if n == 1 or not done else None for n, done in zip(level, finished, strict=True)]

    mdp = mdp_of("Text-v0", **DATA, reward=reward, metric=[easy_only, (0.5, "exact")])
    paid = in_batch(mdp, [(A, END), (B, END)], [0, 1])
    assert [*map(sum, paid)] == [4, 0.5]
    assert mdp.ledger.take() == {"reward_easy_only": 4, "reward_exact": 0.5}


def failing_on_b(fault):
    def picky(completions, **_):
        return [value for text in completions for value in (fault() if text == "b b" else [1])]

    return picky


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (list, "returned 4 rewards for 5 completions"),
        (lambda: [None], "returned None, so the output has no reward"),
        (lambda: [math.nan], "returned nan"),
        (lambda: [1e39], "32 bits"),
        (lambda: ["1"], "returned '1'"),
        (lambda: [[1, 2]], "list of 2 rewards for an output of 3 tokens"),
        (lambda: [[1, math.inf, 2]], "returned inf"),
    ],
)
def test_a_fault_names_the_example_and_the_output(fault, message):
    mdp = mdp_of("Text-v0", **DATA, metric=failing_on_b(fault))
    with pytest.raises(UsageError, match=message) as caught, explained():
        in_batch(mdp, [(A, END)] * 3 + [(B, B, END), (END,)], [0, 0, 0, 1, 0])
    assert "example 1 of the all split ('b' -> 'b'), for the output 'b b'" in str(caught.value)


@pytest.mark.parametrize(
    "form", [iter, lambda x: torch.tensor(x)[:, None], lambda x: [torch.tensor([n]) for n in x]]
)
def test_rewards_may_come_as_an_iterator_or_with_a_dimension_of_one(form):
    def length(completions, **_):
        return form([float(len(text)) for text in completions])

    env = gym.make("seqgym/Text-v0", **DATA, metric=length)
    assert play(env, [A, B, END]) == [0, 0, 3]


def test_a_step_that_fails_can_be_taken_again():
    failures = [None, ValueError("once")]

    def flaky(completions, **columns):
        if failures and (failure := failures.pop(0)):
            raise failure
        return each_a(**columns)

    env = gym.make("seqgym/Text-v0", **DATA, metric=flaky)
    assert play(env, [A]) == [1]
    with pytest.raises(ValueError, match="once"):
        env.step(A)
    assert env.step(A)[1] == pytest.approx(0.9)
    assert env.step(END)[4]["score"] == pytest.approx(1.7)


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        (lambda completions, solution, **_: [1], "'solution'.*It is given .*answer, level"),
        (lambda completions, **_: 1.0, "must return a list"),
        (lambda prompts, completions: [1], r"must take completions and \*\*kwargs"),
        ([], "is empty"),
        ("bleu - 0.1*exact", "To subtract"),
        ("org/reward-model", "classifier:model=org/reward-model"),
        ([(share, 0.5)], "each weight first"),
        ("checker", "needs the environment seqgym/Reasoning-v0"),
    ],
)
def test_mistakes_are_explained(metric, message):
    with pytest.raises(UsageError, match=message):
        play(gym.make("seqgym/Text-v0", **DATA, metric=metric), "a")
