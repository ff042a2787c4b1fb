"""Cogs, SciTldr, G2p and Reasoning: each can be won."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import reasoning_gym

import seqgym
from seqgym import UsageError
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.data.corpora import g2p, reasoning
from seqgym.data.corpora.reasoning import Reasoning
from seqgym.data.examples import columns_of
from seqgym.envs.episodes import compute_rewards
from tests.support import QUICK, mdp_of, play, shared_data

LANGUAGES = ["fre", "hun", "ice", "ita", "jpn_hira", "kor", "rum"]


@pytest.mark.parametrize(
    ("env_id", "keywords", "size"),
    [
        ("Cogs-v0", {}, 30_155),
        ("SciTldr-v0", {}, 3229),
        *(
            ("G2p-v0", {"language": each}, 1000 if each in "ice ita rum" else 10_000)
            for each in LANGUAGES
        ),
        ("Reasoning-v0", {"task": "n_queens", "size": 20}, 20),
        ("Reasoning-v0", {"task": "caesar_cipher", "size": 30}, 30),
    ],
)
def test_every_reference_fits_and_earns_the_whole_reward(env_id, keywords, size):
    if env_id != "Reasoning-v0":
        shared_data(env_id.removesuffix("-v0").lower())
    mdp = mdp_of(env_id, split="all", **keywords)
    tokenizer, cap = mdp.task.target_tokenizer, mdp.task.max_length
    pairs = [(n, text) for n, example in enumerate(mdp.examples) for text in example.references]
    tokens, lengths = np.zeros((len(pairs), cap), np.int32), np.zeros(len(pairs), np.int64)
    for row, (_, text) in enumerate(pairs):
        ids = tokenizer.encode(text) + tokenizer.ending
        tokens[row, : len(ids)], lengths[row] = ids, len(ids)
    paid = compute_rewards(mdp, np.array([index for index, _ in pairs]), tokens, lengths)
    assert (len(mdp.examples), paid.sum(axis=1).min()) == (size, pytest.approx(1))


@pytest.mark.parametrize("env_id", ["Cogs-v0", "SciTldr-v0", "G2p-v0", "Reasoning-v0"])
def test_each_trains_from_its_card(env_id, tmp_path):
    if env_id != "Reasoning-v0":
        shared_data(env_id.removesuffix("-v0").lower())
    options = {"env": env_id, "env_options": None, "max_length": None, "eval_examples": 2}
    options |= {"warm_start": "batch_size=2", "agent": "reinforce:batch_size=1,samples=2"}
    run = seqgym.train(**QUICK | options | {"warm_start_updates": 1, "updates": 1}, out=tmp_path)
    assert run.result["selected_by"] == gym.spec(f"seqgym/{env_id}").kwargs.get("metric", "bleu")


def test_every_language_has_the_published_checksums():
    published = (shared_data("g2p") / "SHA256SUMS").read_text().splitlines()
    ours = [
        f"{checksum}  {download.url.split('/')[-2]}/{file}"
        for download in g2p.downloads().values()
        for file, checksum in download.checksums.items()
    ]
    assert (sorted(ours), len(g2p.downloads())) == (sorted(published), 21)


def test_reasoning_pays_what_the_packages_checker_gives():
    dataset = reasoning_gym.create_dataset("spell_backward", seed=0, size=30, max_word_len=4)
    entries = {entry["question"]: entry for entry in dataset}
    env = gym.make(
        "seqgym/Reasoning-v0", task="spell_backward:max_word_len=4 min_word_len=3", size=30
    )
    task, scores = env.unwrapped.task, set()
    for index, example in enumerate(task.split("train")):
        for text in (right := example.references[0], right[:2], right[::-1], ""):
            scores.add(expected := dataset.score_answer(text, entries[example.source]))
            assert sum(play(env, text, index)) == expected
    assert len(scores) > 2


def test_the_last_answer_tag_is_what_is_checked(pretrained):
    env = gym.make(
        "seqgym/Reasoning-v0", task="gcd", size=9, tokenizer=pretrained("gpt2"), max_length=80
    )
    right = env.unwrapped.task.split("train")[0].references[0]
    assert sum(play(env, f"<answer>0</answer> no, <answer> {right} </answer>")) == 1


def test_an_answer_that_the_checker_cannot_parse_earns_nothing():
    env = gym.make("seqgym/Reasoning-v0", task="prime_factorization", size=9)
    assert sum(play(env, "2 2")) == 0


@pytest.mark.parametrize(
    "task", ["spell_backward", "gsm_symbolic", "number_format", "complex_arithmetic"]
)
def test_junk_after_an_answer_costs_and_no_answer_raises(task):
    for example in Reasoning(task, 20).read().splits["all"]:
        check, right = columns_of(example)["checker"], example.references[0]
        assert check(right) == 1
        assert max(check(right + junk) for junk in ("e", " and so on", "e" * 8)) < 0.95
        assert max(check("1e999"), check("nan")) < 0.5


def test_junk_around_another_right_answer_costs_its_share():
    for example in Reasoning("knights_knaves", 3).read().splits["all"]:
        first, second = example.references[0].removesuffix(".").split(", and ")
        check, other = columns_of(example)["checker"], f"{second}, and {first}."
        assert check(other) == 1
        assert check(f"x {other} ???") == pytest.approx(len(other) / (len(other) + 6))


def test_questions_are_the_same_each_time_or_are_refused(monkeypatch):
    first, second = (Reasoning("list_functions", 20).read().hashes for _ in range(2))
    assert first == second
    monkeypatch.setattr(
        reasoning, "sys", SimpleNamespace(flags=SimpleNamespace(hash_randomization=1))
    )
    with pytest.raises(UsageError, match="PYTHONHASHSEED=0"):
        Reasoning("ransom_note", 5).read()


def test_a_task_with_no_answers_has_no_references():
    assert not mdp_of("Reasoning-v0", task="graph_color", size=9).examples[0].references


@pytest.mark.parametrize(
    ("env_id", "keywords", "message"),
    [
        ("G2p-v0", {"language": "fr"}, "Did you mean 'fre'"),
        ("Reasoning-v0", {"task": "chainsum"}, "Did you mean 'chain_sum'"),
        ("Reasoning-v0", {"task": "chain_sum:terms=2"}, "Unknown chain_sum key"),
        ("Reasoning-v0", {"task": "chain_sum:max_terms=0"}, "cannot make the task"),
    ],
)
def test_mistakes_are_explained(env_id, keywords, message):
    with pytest.raises(UsageError, match=message):
        gym.make(f"seqgym/{env_id}", **keywords)


@pytest.mark.parametrize(("language", "width"), [("kor", 96), ("ice", 64)])
def test_a_language_starts_as_a_word_list_of_its_size(language, width):
    shared_data("g2p")
    config = resolve(TrainOptions(env="G2p-v0", env_options=f"language={language}"))
    assert (config.architecture.name, config.architecture.keys["width"]) == ("lstm", width)
    assert config.mdp.task.source_tokenizer.kind == "letter"
