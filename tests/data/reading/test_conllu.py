import gzip

import gymnasium as gym
import pytest

from seqgym import UsageError
from seqgym.data.corpora.treebank import Treebank
from seqgym.data.examples import Example
from seqgym.data.tagging import WordShapes
from seqgym.data.vocabularies import tokenizer_from_json
from tests.support import conllu, shared_data

TEXT = (
    "# text = I don't # 10 000\n"
    "1\tI\tI\tPRON\tPRP\t_\t0\t_\t_\t_\n"
    "2-3\tdon't\t_\t_\t_\t_\t_\t_\t_\t_\n"
    "2\tdo\tdo\tAUX\tVBP\t_\t0\t_\t_\t_\n"
    "3\tn't\tnot\tPART\tRB\t_\t0\t_\t_\t_\n"
    "3.1\tknow\tknow\tVERB\tVB\t_\t_\t_\t_\t_\n"
    "4\t#\t#\tSYM\tNN\t_\t0\t_\t_\t_\n"
    "5\t10\u00a0000\t_\tNUM\tCD\t_\t0\t_\t_\t_\n"
    "\n"
    '1\t"cafe\u0301\t_\tNOUN\tNN\t_\t0\t_\t_\t_\n'
    "2\t_\t_\tPUNCT\tNFP\t_\t0\t_\t_\t_\n"
)
WORDS = ["I do n't # 10_000", '"café _']
ONE = conllu([[("a", "X", "Y")]])


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n\n" + text.replace("\n\n", "\n \t\n\n") + "\n\n",
        lambda text: text.replace("\n\n", "\n").rstrip("\n"),
        lambda text: text.replace("\n", "\t\n"),
    ],
)
def test_ranges_empty_nodes_comments_and_spaces(tmp_path, change):
    path = tmp_path / "a.conllu"
    path.write_bytes(change(TEXT).encode())
    for tags, labels in [
        ("upos", ["PRON AUX PART SYM NUM", "NOUN PUNCT"]),
        ("xpos", ["PRP VBP RB NN CD", "NN NFP"]),
    ]:
        assert list(Treebank(path, tags).read().splits["all"]) == [
            Example(w, (t,)) for w, t in zip(WORDS, labels, strict=True)
        ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tDET\n", "Line 1 .* not CoNLL-U"),
        (TEXT.replace("\t", " "), "Line 2 .* 10 columns"),
        (TEXT.replace("4\t#", "5\t#"), "Line 7 .* ID '5', where word 4"),
        (TEXT.replace("4\t#", "\n4\t#"), "Line 8 .* where word 1"),
        (TEXT.replace("SYM", "_"), "Line 7 .* no UPOS tag.* tags=xpos"),
        ("# only a comment\n", "no sentences"),
    ],
)
def test_a_damaged_file_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "a.conllu").write_text(text, encoding="utf-8")
    with pytest.raises(UsageError, match=message):
        Treebank(tmp_path / "a.conllu").read()


def test_a_folder_as_universal_dependencies_names_it(tmp_path):
    for name, word in [("xx_pud-ud-train.conllu", "a"), ("DEV.conllu", "b"), ("README.md", "")]:
        (tmp_path / name).write_text(ONE.replace("a", word))
    (tmp_path / "x.test.conllu.gz").write_bytes(gzip.compress(ONE.replace("a", "c").encode()))
    task = gym.make("seqgym/PosTagging-v0", data=tmp_path).unwrapped.task
    assert [task.split(name)[0].source for name in ("train", "valid", "test")] == ["a", "b", "c"]
    (tmp_path / "DEV.conllu").write_text(ONE.replace("a", "d"))
    assert (
        gym.make("seqgym/PosTagging-v0", data=tmp_path).unwrapped.task.split("valid")[0][0] == "d"
    )


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["dev.conllu"], "no training file"),
        (["a-train.conllu", "b-train.conllu"], "keep one"),
    ],
)
def test_an_unclear_folder(tmp_path, names, message):
    for name in names:
        (tmp_path / name).write_text(ONE)
    with pytest.raises(UsageError, match=message):
        Treebank(tmp_path).read()


def test_the_english_web_treebank_has_its_published_sizes():
    shared_data("ud-ewt")
    splits = Treebank(tags="xpos").read().splits
    parts = [splits[name] for name in ("train", "valid", "test")]
    assert [len(part) for part in parts] == [12_544, 2001, 2077]
    assert [sum(len(e.source.split()) for e in part) for part in parts] == [204_577, 25_147, 25_094]
    assert splits["valid"][0] == ("From the AP comes this story :", ("IN DT NNP VBZ DT NN :",))


def test_an_unseen_word_is_read_by_its_shape_and_suffix():
    letters = "abcdefghijkl"
    rare = [f"{x}{end}" for x in letters for end in ("king", x, "-7")] + [
        f"Z{x}{x}" for x in letters
    ]
    tokenizer = WordShapes().learn(["the the sing sing", *rare], held_out=["held held"])
    names = [tokenizer.tokens[i] for i in tokenizer.encode("the sing Rome walking held bb q-99 3")]
    assert names == ["the", "sing", "Xx -", "x -ing", "x -", "x -", "<unk>", "<unk>"]
    assert tokenizer.tokens[tokenizer.encode("zz-7")[0]] == "x-0 --7"
    assert tokenizer_from_json(tokenizer.to_json()).encode("walking") == tokenizer.encode("eking")
