import gzip

import pytest

from seqgym import UsageError
from seqgym.data.corpora.treebank import Treebank
from seqgym.data.examples import SPLITS, Example, untrimmed
from tests.data.reading.samples import DE_EN, JSONL, PAIRS, TSV, sgml
from tests.support import conllu

pytestmark = pytest.mark.filterwarnings("error")


def sources(corpus):
    return ["".join(example.source for example in corpus.splits[split]) for split in SPLITS]


@pytest.mark.parametrize("valid", ["valid", "val", "dev", "validation", "Dev"])
def test_a_folder_keeps_its_splits(corpus, valid):
    files = {"train.tsv": "a\t1\nb\t2\n", f"{valid}.csv": "c,3\n", "test.json": '{"s":"d","t":"4"}'}
    others = {"train.py": "", "test_model.py": "", "._train.tsv": "", "~$train.csv": ""}
    found = corpus(files | others, data="")
    assert sources(found) == ["ab", "c", "d"]
    assert [example.source for example in found.splits["all"]] == list("abcd")


@pytest.mark.parametrize(
    ("pattern", "sides", "options"),
    [
        ("{split}.{side}", ("de", "en"), DE_EN),
        ("{split}.{side}.gz", ("de", "en"), DE_EN),
        ("{split}.de-en.{side}", ("de", "en"), DE_EN),
        ("news_{split}.{side}.txt", ("de", "en"), DE_EN),
        ("{side}-{split}.txt", ("src", "tgt"), {}),
        ("{split}.{side}", ("source", "target"), {}),
    ],
)
def test_names_of_parallel_files(corpus, pattern, sides, options):
    pack = gzip.compress if pattern.endswith(".gz") else bytes
    files = {
        pattern.format(split=split, side=side): pack(text.encode())
        for split, source in zip(SPLITS, "abc", strict=True)
        for side, text in zip(sides, (source, "x"), strict=True)
    }
    assert sources(corpus(files, data="", **options)) == ["a", "b", "c"]


@pytest.mark.parametrize("data", ["c", "c.de", "c.en", ""])
def test_one_pair_of_files_by_its_stem_either_name_or_its_folder(read, data):
    assert read({"c.de": "a\n", "c.en": "b\n"}, data=data, **DE_EN) == [Example("a", ("b",))]


def test_a_table_whose_name_ends_like_a_side_is_still_a_table(read):
    files = {"pairs_de.txt": "de\ten\n" + TSV, "pairs_notes.txt": ""}
    assert read(files, **DE_EN) == PAIRS


@pytest.mark.parametrize(
    ("own", "other", "hint"),
    [
        ("c.de", "c.en", "source=de and target=en"),
        ("c_de.txt", "c_en.txt", "source=de and target=en"),
        ("c.pt-BR", "c.sw", "source=pt-br and target=sw"),
        ("c.complex", "c.simple", "source=complex and target=simple"),
    ],
)
def test_one_side_is_not_cut_at_its_commas(read, own, other, hint):
    files = {own: "Ja, gut.\nNein, nie.\n", other: "Yes.\nNo.\n"}
    with pytest.raises(UsageError, match=hint):
        read(files)
    assert read(files, separator="comma") == [("Ja", ("gut.",)), ("Nein", ("nie.",))]


@pytest.mark.parametrize(
    "files",
    [
        {"c.de": "a b\tc d\n", "c.fr": "e\tf\n"},
        {"c_de.txt": "de,en\na b,c d\n", "c_fr.txt": "fr,en\n"},
        {"c_a.txt": "a b,c d\n", "c_b.txt": "e,f\n"},
    ],
)
def test_a_table_beside_another_is_still_a_table(read, files):
    assert read(files) == [("a b", ("c d",))]


@pytest.mark.parametrize(
    "pattern",
    [
        "{split}-{n:05}-of-00012.tsv",
        "{split}-{n:05}-of-00012-{n:016x}.tsv",
        "{split}_{n}.tsv",
        "{split}.part{n}.txt",
        "{split}/part-{n:05}-c000.tsv",
    ],
)
def test_shards_are_read_in_the_order_of_their_numbers(corpus, pattern):
    files = {
        pattern.format(split=split, n=n): f"{split}{n} \tx{n}\n"
        for split in SPLITS
        for n in range(12)
    }
    expected = ["".join(f"{split}{n}" for n in range(12)) for split in SPLITS]
    assert sources(corpus(files, data="")) == expected


def test_shards_of_parallel_text_and_of_a_treebank(read, tmp_path):
    files = {"c.1.de": "a", "c.1.en": "x", "c.2.de": "b", "c.2.en": "y"}
    assert read(files, data="c", **DE_EN) == [("a", ("x",)), ("b", ("y",))]
    with pytest.raises(UsageError, match=r"are 3, and those .* are 2"):
        read({"c.3.de": "c"}, data="c", **DE_EN)
    for n in (1, 2):
        (tmp_path / f"train-{n}.conllu").write_text(conllu([[(f"w{n}", "X", "-")]]))
    assert Treebank(tmp_path).read().splits["all"] == (("w1", ("X",)), ("w2", ("X",)))


def test_a_missing_shard_is_refused_and_an_empty_one_is_not(read):
    files = {"train-0-of-3.jsonl": JSONL, "train-2-of-3.jsonl": ""}
    with pytest.raises(UsageError, match="one of 3 shards, of which only 2"):
        read(files, data="")
    with pytest.raises(UsageError, match="one of 3 shards, of which only 1"):
        read(files)
    assert read({"train-1-of-3.jsonl": ""}, data="") == PAIRS


@pytest.mark.parametrize("options", [{}, DE_EN, {"source": "en", "target": "de"}])
def test_an_iwslt_folder_as_it_ships(corpus, options):
    files = {"train.en": "Other talks.", "IWSLT17.TED.tst2017.de-en.de.xml": sgml([("d", "", "?")])}
    for side in ("de", "en"):
        talk = f"<doc docid='1'>\n<talkid>1</talkid>\n<title>T</title>\n{side}\n</doc>\n"
        files[f"train.tags.de-en.{side}"] = talk
        for name in ("TED.dev2010", "TED.tst2010", "TED.tst2011"):
            files[f"IWSLT17.{name}.de-en.{side}.xml"] = sgml([("d", "", [f"{side}{name[4:]}"])])
    side = options.get("source", "de")
    expected = [side, f"{side}dev2010", f"{side}tst2010{side}tst2011"]
    assert sources(corpus(files, data="", **options)) == expected


@pytest.mark.parametrize("options", [{}, {"source": "en-US", "target": "pt"}])
def test_iwslt_takes_language_tags_and_needs_both_sides_of_dev(corpus, options):
    files = {f"train.tags.en-pt-br.{side}": f"{side} 1\n{side} 2\n" for side in ("en", "pt-br")}
    files["IWSLT14.TED.dev2010.en-pt-br.en.xml"] = sgml([("d", "", ["Yes."])])
    with pytest.raises(UsageError, match=r"lacks IWSLT14\.TED\.dev2010\.en-pt-br\.pt-br\.xml"):
        corpus(files, data="", **options)
    files["IWSLT14.TED.dev2010.en-pt-br.pt-br.xml"] = sgml([("d", "", ["Sim."])])
    assert corpus(files, data="", **options).splits["valid"] == (("Yes.", ("Sim.",)),)


@pytest.mark.parametrize(("space", "kept"), [("    ", "    "), (" ", "")])
def test_an_indent_is_remembered_and_padding_is_not(read, space, kept):
    table = read({"a.csv": f'prompt,completion\n"def f():","{space}return 1"\n'})
    parallel = read({"c.src": "def f():\n", "c.tgt": f"{space}return 1\n"}, data="c")
    assert [untrimmed(e.references[0]) for e in table + parallel] == [f"{kept}return 1"] * 2


def test_numbered_references_are_no_shards(read):
    files = {"c.orig": "a", "c.simp.0": "x", "c.simp.1": "y"}
    assert read(files, data="c", source="orig", target="simp.0,simp.1") == [("a", ("x", "y"))]


def test_conllu_is_told_by_its_content(read):
    text = "# sent_id = 1\n" + conllu([[("We", "PRON", "-"), ("run", "VERB", "-")]])
    assert read({"a.txt": text}) == [Example("We run", ("PRON VERB",))]


def test_later_files_follow_the_training_files_direction(read):
    files = {
        "train.tsv": "de\ten\nHund\tdog\n",
        "valid.jsonl": '{"en": "cow", "de": "Kuh"}',
        "test.tsv": "EN\tde\ncat\tKatze\n",
    }
    assert [example.source for example in read(files, data="")] == ["Hund", "Kuh", "Katze"]


@pytest.mark.parametrize("names", ["German\tEnglish", "de_DE\ten_US"])
def test_a_language_is_followed_under_its_other_names(read, names):
    files = {"train.tsv": "en\tde\ndog\tHund\n", "test.tsv": f"{names}\nKuh\tcow\n"}
    assert [example.source for example in read(files, data="")] == ["dog", "cow"]


def test_other_names_than_the_training_files_are_refused(read):
    files = {"train.jsonl": '{"a": "1", "b": "2"}', "test.jsonl": '{"x": "3", "y": "4"}'}
    with pytest.raises(UsageError, match="x -> y, which is a guess"):
        read(files, data="")


def test_a_subfolder_beside_a_training_file_is_reported(read, tmp_path):
    (tmp_path / "test").mkdir()
    with pytest.warns(UserWarning, match="not read: test/"):
        read({"train.csv": "a,b\n"}, data="")


def test_a_later_file_with_no_header_may_have_either_order(read):
    files = {"train.tsv": "target\tsource\ndog\tHund\n", "test.tsv": "cow\tKuh\n"}
    with pytest.raises(UsageError, match=r"test\.tsv could be 2 -> 1"):
        read(files, data="")
    assert [example.source for example in read(files, data="", source=2, target=1)] == [
        "Hund",
        "Kuh",
    ]


@pytest.mark.parametrize("ends", [("ref0", "ref1"), ("tgt", "tgt2")])
def test_a_test_split_keeps_references_that_the_training_split_lacks(read, ends):
    files = {"train.src": "a", "train.tgt": "x", "test.src": "b, c"}
    files |= {f"test.{end}": end for end in ends}
    assert read(files, data="") == [("a", ("x",)), ("b, c", ends)]


def test_a_second_file_of_a_split_is_reported(corpus):
    files = {"train.tsv": "a\t1", "train_more.tsv": "z\t1", "dev.tsv": "b\t2", "test.tsv": "c\t3"}
    with pytest.warns(UserWarning, match=r"not read: train_more\.tsv\."):
        assert sources(corpus(files, data="")) == ["a", "b", "c"]


def test_a_test_file_under_another_name_is_reported(corpus, tmp_path):
    files = {"train.tsv": "a\t1", "dev.tsv": "b\t2", "news14.tsv": "c\t3", "notes.md": ""}
    with pytest.warns(UserWarning, match=r"no test file.*not read: news14\.tsv\."):
        corpus(files, data="")
    (tmp_path / "news14.tsv").rename(tmp_path / "test2014.tsv")
    with pytest.warns(UserWarning, match=r"test split is read from .*test2014\.tsv"):
        assert sources(corpus({}, data="")) == ["a", "b", "c"]


def test_several_references_and_a_missing_one(read):
    expected = [Example("a", ("x", "y")), Example("b", ("z",))]
    assert read({"a.tsv": "s\tr1\tr2\na\tx\ty\nb\tz\t\n"}, source="s", target="r1,r2") == expected
    assert read({"a.csv": "source,ref1,ref2\na,x,y\nb,z,\n"}) == expected
    assert read({"a.jsonl": '{"s": "a", "r": ["x", "y"]}\n{"s": "b", "r": ["z", ""]}'}) == expected
    files = {"c.de": "a\nb\n", "c.en": "x\nz\n", "c.en2": "y\n\n"}
    assert read(files, data="c", source="de", target=("en", "en2")) == expected


def test_only_the_test_split_may_have_a_second_reference(read):
    files = {"train.de": "a", "train.en": "x", "test.de": "b", "test.en": "y", "test.en2": "z"}
    assert read(files, data="", source="de", target="en,en2") == [("a", ("x",)), ("b", ("y", "z"))]


def test_a_blank_side_drops_the_pair_and_is_reported(read):
    files = {"train.de": "eins\n\ndrei\n", "train.en": "one\ntwo\nthree\n"}
    with pytest.warns(UserWarning, match="dropped 1 row for a blank source, at 2"):
        assert [e.references[0] for e in read(files, data="", **DE_EN)] == ["one", "three"]


def test_blank_lines_at_the_end_of_one_file_shift_nothing(read):
    files = {"train.de": "eins\n\n \n", "train.en": "one"}
    assert read(files, data="", **DE_EN) == [Example("eins", ("one",))]
    with pytest.raises(UsageError, match=r"2 lines .* has 1"):
        read(files | {"train.de": "\neins"}, data="", **DE_EN)


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"a.tsv": TSV}, {"data": "b.tsv"}, "no file or folder"),
        ({"test.tsv": TSV}, {}, "no training file"),
        ({"a.tsv": TSV, "b.tsv": TSV}, {}, "keep one"),
        ({"train.de": "a\nb\n", "train.en": "a\n"}, DE_EN, "2 lines .* has 1"),
        ({"train.de": "a", "train.en": "a"}, {}, "suffixes are: de, en"),
        ({"train.de": "a", "train.eng": "a"}, DE_EN, "Did you mean 'eng'"),
        ({"train.de": "a", "train.en": "a", "dev.de": "b"}, DE_EN, "valid .* suffix 'en'"),
        ({"train.de": "a", "train.en": "a"}, {"source": "de", "target": "en,x"}, "suffix 'x'"),
        ({"train.src": "a", "train.tgt": "x", "test.src": "b, c"}, {}, "no file of the other side"),
        ({"train.csv": "id,de,en\n1,a,b", "test.csv": "id,de\n2,c"}, {}, r"\(id, de\)"),
        ({"train.tsv": TSV, "train.jsonl": JSONL}, {}, "keep one"),
        ({"train.tsv": TSV, "dev.tsv": TSV, "valid.tsv": TSV}, {}, "keep one"),
        ({"train_100.tsv": TSV, "train_1000.tsv": TSV}, {}, "keep one"),
        ({"train_2014.tsv": TSV, "train_2015.tsv": TSV}, {}, "keep one"),
        ({"train_fold_0.tsv": TSV, "train_fold_1.tsv": TSV}, {}, "keep one"),
    ],
)
def test_an_unclear_folder_is_refused_with_the_cause(read, files, options, message):
    with pytest.raises(UsageError, match=message):
        read(files, **{"data": ""} | options)
