"""A task that cannot be won is refused, and the defaults give one that can."""

import random
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch

import seqgym
from seqgym import UsageError
from seqgym.cli.main import main
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from tests.support import QUICK, mdp_of, play, shared_data, text_env, world_of, write_jsonl

BRIEF = QUICK | {"env": None, "env_options": None}
SENTENCES = [(f"Satz Nummer {n}.", f"This is sentence number {n}.") for n in range(30)]
LONG = {"train": SENTENCES, "valid": SENTENCES[:2], "test": [("Satz.", "This is " * 30 + "number")]}
UNSEEN = {"train": SENTENCES, "valid": [("Satz.", "This is ⟨it⟩.")], "test": SENTENCES[:2]}
REPEATED = [(f"Satz {n % 10}.", text) for n, (_, text) in enumerate(SENTENCES)]
UNSPACED = {
    "Chinese": "他今天早上去市场买了水果。",
    "Thai": "เด็กกำลังอ่านหนังสืออยู่ในห้องสมุด",
    "Khmer": "ក្មេងកំពុងអានសៀវភៅនៅក្នុងបណ្ណាល័យ",
    "Lao": "ເດັກນ້ອຍກຳລັງອ່ານປຶ້ມຢູ່ຫ້ອງສະໝຸດ",
    "Burmese": "ကလေးသည်စာကြည့်တိုက်တွင်စာဖတ်နေသည်",
}


def words(count=300, letters="bdgklmnprst"):
    draw = random.Random(0)
    made = (
        "".join(draw.choice(letters) + draw.choice("aeo") for _ in range(4)) for _ in range(count)
    )
    return sorted(set(made))


def faults(data, env="Text-v1", **keywords):
    with warnings.catch_warnings(record=True, action="always") as caught:
        mdp_of(env, data=data, **keywords)
    return [str(each.message) for each in caught]


SPELLINGS = [(word, word.upper()) for word in words()]
PHONES = [(word, " ".join(word)) for word in words()]
RUSSIAN = [(source, f"Это предложение {'ещё ' * n}раз.") for n, (source, _) in enumerate(SENTENCES)]
CHINESE = [(f"Sentence {n}.", UNSPACED["Chinese"][n:]) for n in range(10)]
NUMBERED = [(source, f"Это предложение {n}.") for n, (source, _) in enumerate(SENTENCES)]


@pytest.mark.parametrize(
    ("data", "keywords", "says", "mend"),
    [
        (SENTENCES, {"tokenizer": "word:size=8"}, "cannot write", {"tokenizer": "char"}),
        (SPELLINGS, {"metric": "nist"}, "nist cannot score", {"metric": "exact"}),
        (SPELLINGS, {"metric": "rouge:variant=2"}, "rouge cannot score", {"metric": "chrf"}),
        (RUSSIAN, {"eval_metric": "rouge"}, "rouge cannot score", {"eval_metric": "chrf"}),
        (NUMBERED, {"metric": "rouge"}, "rouge cannot score", {"metric": "chrf"}),
        (SPELLINGS, {"metric": "ter"}, "single words", {"metric": "0.5*bleu+0.5*edit"}),
        (PHONES, {"tokenizer": "word"}, "list of words", {"source_tokenizer": "char"}),
        (CHINESE, {"tokenizer": "word"}, "no spaces between", {"tokenizer": "auto"}),
        (SENTENCES, {"prompt": "Say {source}"}, "prompt", {"prompt": "{source}"}),
    ],
)
def test_a_fault_is_refused_and_its_remedy_mends_it(data, keywords, says, mend):
    with pytest.raises(UsageError, match=says):
        faults(data, **keywords)
    assert faults(data, **keywords | mend) == []


def test_a_run_that_has_begun_is_not_refused(tmp_path, monkeypatch):
    options = BRIEF | {"data": RUSSIAN, "metric": "rouge", "max_length": None, "out": tmp_path}
    with monkeypatch.context() as before:
        before.setattr("seqgym.envs.mdp.require_winnable", lambda *given: None)
        result = seqgym.train(**options).result
    assert seqgym.train(**options, resume=True).result == result


@pytest.mark.parametrize("data", [LONG, UNSEEN])
def test_the_cap_and_the_vocabulary_cover_every_split(data):
    assert faults(data) == []


def test_a_run_keeps_the_cap_that_a_long_test_reference_needs():
    data = LONG | {"test": [("Satz.", "is " * 400)]}
    task = resolve(TrainOptions(data=data, tokenizer="word")).mdp.task
    assert task.max_length == 500


def test_a_column_that_only_the_reward_reads_sets_no_cap():
    rows = [{"prompt": f"What is {n} plus 1?", "answer": str(n + 1)} for n in range(30)]
    mdp = mdp_of("Text-v1", data=rows, metric=lambda completions, answer, **_: 1 / 0)
    assert mdp.task.max_length == 64


def test_a_word_list_is_paid_by_its_letters():
    mdp = mdp_of("Text-v1", data=SPELLINGS)
    assert mdp.metric.score("BADEGOK", ["BADEGOKA"]) == 7 / 8
    assert mdp_of("Text-v1", data=PHONES).metric.tokenize == "13a"


@pytest.mark.parametrize(
    ("references", "name"),
    [
        (words(10), "edit"),
        ([word * 5 for word in words()], "edit"),
        ([f"ሰላም፡{'ለ' * n}፡ዓለም።" for n in range(1, 30)], "edit"),
        ([str(8 * n) for n in range(100, 400)], "exact"),
        (["positive", "negative"] * 5, "bleu"),
    ],
)
def test_references_of_one_token_choose_the_metric(references, name):
    data = [(f"Question {n}?", text) for n, text in enumerate(references)]
    assert mdp_of("Text-v1", data=data).metric.name == name


def test_a_small_split_in_chinese_chooses_the_tokenizer():
    data = {"train": SENTENCES, "test": CHINESE[:2]}
    assert mdp_of("Text-v1", data=data).metric.tokenize == "zh"


def test_each_row_keeps_its_answer_for_kwargs_and_has_all_the_references():
    rows = [{"prompt": f"q {n}", "answer": answer} for n in range(5) for answer in "ab"]

    def reward(completions, **columns):
        return [float(c == a) for c, a in zip(completions, columns["answer"], strict=True)]

    env = gym.make("seqgym/Text-v1", data=rows, metric=reward, split="all")
    task = env.unwrapped.task
    assert [e.references for e in task.split("all")[:2]] == [("a", "b"), ("b", "a")]
    for index, answer in enumerate("ab"):
        env.reset(options={"index": index})
        ids = [*task.target_tokenizer.encode(answer), task.target_tokenizer.eos_id]
        assert sum(env.step(id_)[1] for id_ in ids) == 1


def test_the_rows_of_a_source_are_one_example_and_each_is_imitated():
    world = world_of("Text-v1", data=REPEATED, tokenizer="word", split="train")
    decode, seen = world.mdp.task.target_tokenizer.decode, set()
    assert (len(world.mdp.examples), len(world.labelled_rows)) == (8, 24)
    for seed in range(30):
        torch.manual_seed(seed)
        seen |= {*map(decode, world.references(world.batch(np.arange(8))).tokens[:, 0].tolist())}
    assert seen == {text for example in world.mdp.examples for text in example.references}
    assert len(seen) == 24


@pytest.mark.parametrize(
    ("metric", "count"),
    [
        (lambda completions, **_: 0, 10),
        (lambda completions, level, **_: 0, 15),
        (lambda completions, **columns: columns["level"], 30),
        (lambda completions, target, **_: 0, 30),
    ],
)
def test_rows_stay_apart_if_a_column_in_use_differs(metric, count):
    rows = [{"source": s, "target": t, "level": n < 5} for n, (s, t) in enumerate(REPEATED)]
    assert len(mdp_of("Text-v1", data=rows, metric=metric, split="all").examples) == count


def test_the_cap_is_at_fault_just_when_the_reference_cannot_earn_everything(tmp_path):
    for cap, is_winnable in [(4, False), (5, True)]:
        with warnings.catch_warnings(record=True, action="always") as caught:
            env = text_env(tmp_path, SENTENCES, tokenizer="word", max_length=cap)
        task = env.unwrapped.task
        ids = task.target_tokenizer.encode(task.split("all")[0].references[0])
        assert (sum(play(env, ids[:cap])) == pytest.approx(1)) == is_winnable
        assert any("max_length" in str(each.message) for each in caught) != is_winnable


@pytest.mark.parametrize("script", UNSPACED)
def test_a_script_without_spaces_needs_a_metric_that_cuts_it(script):
    data = [(f"Sentence {n}.", UNSPACED[script][n:]) for n in range(5)]
    with pytest.raises(UsageError, match="no spaces between words"):
        faults(data, metric="ter")
    tokenize = "zh" if script == "Chinese" else "char"
    assert mdp_of("Text-v1", data=data).metric.tokenize == tokenize
    assert mdp_of("Text-v1", data=data, metric="chrf").judge.bleu.tokenize == tokenize
    assert mdp_of("Text-v1", data=data, metric="bleu:tokenize=13a").metric.tokenize == "13a"
    for metric in ("bleu:tokenize=char", "chrf", "exact"):
        assert faults(data, metric=metric) == []
    cut = [(source, " ".join(text)) for source, text in data]
    assert mdp_of("Text-v1", data=cut).metric.tokenize == "13a"


def test_thai_that_is_cut_into_words_is_fine():
    assert faults([(f"Sentence {n}.", "เด็ก กำลัง อ่าน หนังสือ อยู่ ใน ห้องสมุด") for n in range(5)]) == []


def test_a_users_reward_is_not_called_and_labels_are_no_word_list():
    assert faults(SENTENCES, metric=lambda hypothesis, references: 1 / 0) == []
    assert faults([(f"Word {word}.", "yes" if "a" in word else "no") for word in words()]) == []


def test_score_chooses_the_tokenizer_and_takes_a_line_for_each_row(tmp_path, capsys):
    rows = [("Tea.", "他喜欢水。"), ("Tea.", "他喜欢茶。"), ("Go.", "他去市场。")]
    (tmp_path / "lines.txt").write_text("他喜欢茶。\n他喜欢茶。\n他去市场。\n", "utf-8")
    path = write_jsonl(tmp_path / "rows.jsonl", rows)
    main(["score", str(tmp_path / "lines.txt"), "--data", str(path)])
    printed = capsys.readouterr().out
    assert "bleu 100.00" in printed
    assert "tok:zh" in printed


@pytest.mark.slow
@pytest.mark.parametrize("columns", [(1, 2), (2, 1)])
def test_tatoeba_is_clean(columns):
    assert faults(shared_data("tatoeba-de-en"), source=columns[0], target=columns[1]) == []
