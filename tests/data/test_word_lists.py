"""Text-v1 cuts a word list into letters, and sentences into pieces."""

import pickle
import random

import pytest

import seqgym
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from tests.envs.test_winnable import BRIEF, PHONES, SPELLINGS, words
from tests.support import mdp_of, write_jsonl

DRAW = random.Random(0)
LEXICON = words(3000)
PROSE = [" ".join(DRAW.choices(LEXICON, k=6)) for _ in range(400)]
HAN = ["".join(map(chr, DRAW.choices(range(0x4E00, 0x5200), k=9))) + "。" for _ in range(200)]
COMMANDS = [" ".join(DRAW.choices(["hop", "left", "twice", "and"], k=4)) for _ in range(200)]


def tokenizers(env, data, **keywords):
    task = mdp_of(env, data=data, metric="exact", **keywords).task
    return task.source_tokenizer, task.target_tokenizer


@pytest.mark.parametrize(
    ("data", "kinds"),
    [
        (PHONES, ["letter", "word"]),
        ([pair[::-1] for pair in PHONES], ["word", "char"]),
        (SPELLINGS, ["letter", "char"]),
        ([(f"{word} V;PST", f"{word}de") for word in words()], ["letter", "char"]),
        ([(f"{w} V;{n}", f"{w}{'s' * n}") for w in words() for n in range(8)], ["letter", "char"]),
        ([(f"{w}{'s' * n}", w) for w in words() for n in range(8)], ["letter", "char"]),
        ([(f"{word} V PRS 2 PL", f"{word}te") for word in words()], ["letter", "char"]),
        ([(word, "short" if "a" in word else "long") for word in words()], ["letter", "word"]),
    ],
)
def test_each_side_of_a_word_list_gets_its_own_unit(data, kinds):
    assert [each.kind for each in tokenizers("Text-v1", data)] == kinds
    assert [each.kind for each in tokenizers("Text-v0", data)] == kinds


@pytest.mark.parametrize(
    "sides",
    [
        (PROSE[:200], PROSE[200:]),
        (HAN[:100], HAN[100:]),
        ([text[:-1] for text in HAN[:100]], [text[:-1] for text in HAN[100:]]),
        ([text[:26] for text in PROSE], words(letters="fhjvwxz")),
        (COMMANDS, [text.upper() for text in COMMANDS]),
        (PROSE[:200], words()),
        ([f"{word}!" for word in words()], [f"{word.upper()}!" for word in words()]),
    ],
)
def test_sentences_are_cut_into_pieces(sides):
    data = [*zip(*sides, strict=False)]
    for keywords in ({}, {"source_tokenizer": "char"}):
        pieces = tokenizers("Text-v1", data, tokenizer="sentencepiece", **keywords)
        assert tokenizers("Text-v1", data, **keywords) == pieces


def test_a_syllable_that_was_never_seen_is_read_by_its_letters():
    syllables = [chr(code) for code in range(0xAC00, 0xD7A4, 37)]
    data = [
        (a + b, " ".join(w)) for a, b, w in zip(syllables, syllables[1:], words(), strict=False)
    ]
    reader, _ = tokenizers("Text-v1", data)
    assert "한" not in syllables
    assert [reader.tokens[id_] for id_ in reader.encode("한")] == [
        "<unk>",
        "\u1112",
        "\u1161",
        "\u11ab",
    ]
    assert pickle.loads(pickle.dumps(reader)).encode("한") == reader.encode("한")


def test_a_word_list_has_a_start_of_its_own_unless_a_model_is_chosen():
    def start(**options):
        config = resolve(TrainOptions(**options))
        return config.env.id, config.architecture.name, config.warm_start.schedule.optimizer

    assert start(data=PHONES) == ("seqgym/Text-v1", "lstm", "muon")
    assert start(data=PHONES, model="conv")[1:] == ("conv", "adamw")
    assert start(data=[(text, text) for text in PROSE])[1:] == ("transformer", "muon")


def test_a_run_and_a_recipe_of_the_first_version_go_on_working(tmp_path):
    data = write_jsonl(tmp_path / "words.jsonl", PHONES)
    old = seqgym.train(**BRIEF | {"env": "Text-v0", "data": data, "out": tmp_path / "old"})
    config = resolve(TrainOptions(data=str(data), init=old.folder))
    assert (config.env.id, config.mdp.task.source_tokenizer) == (
        "seqgym/Text-v0",
        old.tokenizers[0],
    )
    recipe = tmp_path / "mine.toml"
    recipe.write_text('format = 1\nagent = "reinforce"\n[env."seqgym/Text-v0"]\nsamples = 3\n')
    assert resolve(TrainOptions(data=str(data), agent=str(recipe))).agent.settings.samples == 3


def test_a_run_on_letters_loads_and_decodes(tmp_path):
    run = seqgym.train(**BRIEF, data=PHONES, out=tmp_path)
    loaded = seqgym.load(tmp_path)
    assert loaded.tokenizers[0].kind == "letter"
    assert loaded.decode(["bédo"]) == run.decode(["bédo"])
