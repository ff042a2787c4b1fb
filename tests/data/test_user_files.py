import csv
import gzip
import io
import json
import random

import pytest

from seqgym import UsageError
from seqgym.data.examples import Example
from seqgym.data.user_files import UserFiles

PAIRS = [Example("Grüß dich", ("Hello",)), Example('"Ja", sagte er', ('"Yes," he said',))]
TSV = 'Grüß dich\tHello\n"Ja", sagte er\t"Yes," he said\n'
JSONL = "".join(json.dumps({"de": e.source, "en": e.references[0]}) + "\n" for e in PAIRS)
DE_EN = {"source": "de", "target": "en"}


def spreadsheet(quoting):
    text = io.StringIO()
    rows = [("de", "en"), *((e.source, *e.references) for e in PAIRS)]
    csv.writer(text, "excel-tab", quoting=quoting).writerows(rows)
    return text.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(files, data=None, split="all", **columns):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        path = tmp_path / (next(iter(files)) if data is None else data)
        return list(UserFiles(path, **columns).read().splits[split])

    return read


@pytest.mark.parametrize(
    ("name", "content", "columns"),
    [
        ("a.tsv", TSV, {}),
        ("a.TSV", TSV.rstrip(), {}),
        ("a.tsv", "\ufeff" + TSV.replace("\n", "\r\n"), {}),
        ("a.tsv", TSV.replace("\n", "\r"), {}),
        ("a.tsv", TSV.replace("\n", "\n\n\t\n").replace("\t", " \t "), {}),
        ("a.tsv", TSV.replace("ü", "u\u0308"), {}),
        ("a.tsv.gz", gzip.compress(TSV.encode()), {}),
        ("a.tsv", "source\ttarget\n" + TSV, {}),
        ("a.tsv", "German\tEnglish\n" + TSV, {}),
        ("a.tsv", " DE \tEn\n" + TSV, DE_EN),
        ("a.tsv", "de\ten\tnote\n" + TSV.replace("\n", "\t-\n"), DE_EN),
        ("a.tsv", TSV.replace("\n", "\tCC-BY\n"), {"source": "1", "target": "2"}),
        ("a.tsv", TSV.replace("\n", "\t\n"), {}),
        ("a.tsv", "My pairs\t\nexported today\nsource\ttarget\n" + TSV, {}),
        ("a.tsv", spreadsheet(csv.QUOTE_MINIMAL), {}),
        ("a.tsv", spreadsheet(csv.QUOTE_ALL), DE_EN),
        ("a.jsonl", JSONL, {}),
        ("a.jsonl", "\n" + JSONL.replace("{", '{"id": 1, '), DE_EN),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("a.") else "",
)
def test_forms_of_one_table(read, name, content, columns):
    assert read({name: content}, **columns) == PAIRS


def test_names_decide_the_direction(read):
    swapped = [Example("b", ("a",))]
    assert read({"a.tsv": "target\tsource\na\tb\n"}) == swapped
    assert read({"a.jsonl": '{"target": "a", "source": "b"}'}) == swapped
    assert read({"a.tsv": "de\ten\na\tb\n"}, source="en", target="de") == swapped
    assert read({"a.tsv": "a\tb\n"}, source=2, target=1) == swapped


def test_later_files_follow_the_training_files_direction(read):
    files = {
        "train.tsv": "de\ten\nHund\tdog\n",
        "valid.jsonl": '{"en": "cow", "de": "Kuh"}',
        "test.tsv": "EN\tde\ncat\tKatze\n",
    }
    assert [example.source for example in read(files, data="")] == ["Hund", "Kuh", "Katze"]


def test_a_test_file_under_another_name_is_reported(read):
    with pytest.warns(UserWarning, match=r"no test file.*not read: test2016\.tsv\."):
        read({"train.tsv": TSV, "dev.tsv": TSV, "test2016.tsv": TSV, "notes.md": ""}, data="")


def test_several_references_and_a_missing_one(read):
    expected = [Example("a", ("x", "y")), Example("b", ("z",))]
    assert read({"a.tsv": "s\tr1\tr2\na\tx\ty\nb\tz\t\n"}, source="s", target="r1,r2") == expected
    assert read({"a.jsonl": '{"s": "a", "r": ["x", "y"]}\n{"s": "b", "r": ["z", ""]}'}) == expected
    files = {"c.de": "a\nb\n", "c.en": "x\nz\n", "c.en2": "y\n\n"}
    assert read(files, data="c", source="de", target=("en", "en2")) == expected


def test_only_line_feeds_end_a_line(read):
    sentence = "a\u2028b\x0bc\x0cd\x85e\x1cf\rg\th"
    files = {"train.de": f"{sentence}\nzwei\n", "train.en": "one\ntwo\n"}
    assert read(files, data="", **DE_EN) == [Example(sentence, ("one",)), Example("zwei", ("two",))]


def test_a_blank_side_drops_the_pair_and_is_reported(read):
    files = {"train.de": "eins\n\ndrei\n", "train.en": "one\ntwo\nthree\n"}
    with pytest.warns(UserWarning, match=r"Dropped 1 .*line 2"):
        assert [e.references[0] for e in read(files, data="", **DE_EN)] == ["one", "three"]


def test_blank_lines_at_the_end_of_one_file_shift_nothing(read):
    files = {"train.de": "eins\n\n \n", "train.en": "one"}
    assert read(files, data="", **DE_EN) == [Example("eins", ("one",))]
    with pytest.raises(UsageError, match=r"2 lines .* has 1"):
        read(files | {"train.de": "\neins"}, data="", **DE_EN)


def test_quotes_that_could_be_either_are_text_and_reported(read):
    with pytest.warns(UserWarning, match="wrapped in quotes"):
        assert read({"a.tsv": '"Ja, gut"\tYes\n'}) == [Example('"Ja, gut"', ("Yes",))]


def test_a_folder_keeps_its_splits(read):
    files = {"train.tsv": "a\t1\nb\t2\n", "dev.tsv": "c\t3\n", "test.jsonl": '{"s": "d", "t": "4"}'}
    sources = {
        split: "".join(e.source for e in read(files, data="", split=split))
        for split in ("train", "valid", "test", "all")
    }
    assert sources == {"train": "ab", "valid": "c", "test": "d", "all": "abcd"}


def test_one_file_is_split_by_source_whatever_its_order(read):
    lines = [f"s{number % 100}\tt{number}\n" for number in range(300)]

    def splits():
        files = {"a.tsv": "".join(lines)}
        return [set(read(files, split=name)) for name in ("train", "valid", "test")]

    first = splits()
    assert [len(part) for part in first] == [240, 30, 30]
    assert [len({e.source for e in part}) for part in first] == [80, 10, 10]
    random.Random(0).shuffle(lines)
    assert splits() == first


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"a.tsv": ""}, {}, "no examples"),
        ({"a.tsv": "a,b\n"}, {}, "no tab"),
        ({"a.tsv": "a\tb\tc\n"}, {}, "3 columns.*source="),
        ({"a.tsv": "a\tb\nc\td\te\n"}, {}, "Line 2 .* 2 tabs"),
        ({"a.tsv": "de\teng\na\tb\n"}, DE_EN, "Did you mean 'eng'"),
        ({"a.tsv": "de\ten\ten\na\tb\tc\n"}, DE_EN, "2 columns named 'en'"),
        ({"a.tsv": "de\ten\na\tb\n"}, {"source": "de"}, "both source= and target="),
        ({"a.tsv": "a\tb\nü\tc".encode("cp1252")}, {}, "Line 2 .* not UTF-8"),
        ({"a.tsv": "a\tb".encode("utf-16-le")}, {}, "UTF-16"),
        ({"a.tsv.gz": "a\tb"}, {}, "Cannot read"),
        ({"a.jsonl": JSONL + "{oops"}, {}, "Line 3 .* not JSON"),
        ({"a.jsonl": "[1]"}, {}, "not a JSON object"),
        ({"a.jsonl": "[" * 100_000}, {}, "not JSON"),
        ({"a.jsonl": JSONL + '{"de": "x"}'}, {}, "Line 3 .* no key 'en'"),
        ({"a.jsonl": '{"a": "x", "b": {"c": "y"}}'}, {}, "must be a string"),
        ({"a.jsonl": '{"a": "x", "b": "\\ud800"}'}, {}, "surrogate"),
        ({"a.de": "x"}, {}, "data=corpus, source=de"),
        ({"a.tsv": TSV}, {"data": "b.tsv"}, "no file or folder"),
        ({"a.tsv": TSV}, {"data": ""}, "no training file"),
        ({"train.de": "a\nb\n", "train.en": "a\n"}, {"data": "", **DE_EN}, "2 lines .* has 1"),
        ({"train.de": "a", "train.en": "a"}, {"data": ""}, "suffixes are: de, en"),
        ({"train.de": "a", "train.eng": "a"}, {"data": "", **DE_EN}, "Did you mean 'eng'"),
        ({"train.tsv": TSV, "train.jsonl": JSONL}, {"data": ""}, "keep one"),
        ({"train.tsv": TSV, "dev.tsv": TSV, "valid.tsv": TSV}, {"data": ""}, "keep one"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(read, files, options, message):
    with pytest.raises(UsageError, match=message):
        read(files, **options)
