import copy
import json

import gymnasium as gym
import numpy as np
import pytest

import seqgym
from seqgym import UsageError
from seqgym.data.examples import Example
from seqgym.data.user_data import UserData
from tests.data.reading.samples import DE_EN, JSONL, PAIRS

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TUPLES = [(e.source, e.references[0]) for e in PAIRS]
DICTS = [{"de": source, "en": target} for source, target in TUPLES]
NESTED = [{"id": number, "translation": pair} for number, pair in enumerate(DICTS)]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def held(data, split="all", **options):
    return list(UserData(data=data, group=False, **options).read().splits[split])


@pytest.mark.parametrize("options", [{}, DE_EN])
@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.txt"])
@pytest.mark.parametrize(
    "content",
    [
        JSONL,
        "\n" + JSONL.replace("{", '{"id": 1, '),
        lines(NESTED),
        lines([DICTS[0], {"EN": DICTS[1]["en"], "x": [{}], " de": DICTS[1]["de"]}]),
    ],
    ids=["flat", "id", "translation", "uneven"],
)
def test_forms_of_json_lines(read, name, content, options):
    assert read({name: content}, **options) == PAIRS


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        DICTS,
        NESTED,
        TUPLES,
        [("source", "target"), *TUPLES],
        [(source, [target]) for source, target in TUPLES],
        {"version": "1", "name": "mine", "data": DICTS},
        {"columns": ["target", "source"], "index": [0, 1], "data": [t[::-1] for t in TUPLES]},
        dict(zip(("de", "en"), zip(*TUPLES, strict=True), strict=True)),
    ],
)
def test_forms_of_one_json_document(read, document, indent):
    assert read({"a.json": json.dumps(document, indent=indent)}) == PAIRS


def test_an_array_on_one_line_may_be_longer_than_a_line(read):
    rows = [{"de": letter * 600_000, "en": letter} for letter in "abcdefgh"]
    assert read({"a.json": json.dumps(rows)}) == [(row["de"], (row["en"],)) for row in rows]


def test_a_number_is_the_text_that_the_file_has(read):
    assert read({"a.jsonl": '{"target": 1.50, "source": 7}'}) == [Example("7", ("1.50",))]


def test_a_later_line_may_have_more_references(read):
    records = [{"source": "a", "ref1": "x"}, {"source": "b", "ref1": "y", "ref2": "z"}]
    assert read({"a.jsonl": lines(records)}) == [("a", ("x",)), ("b", ("y", "z"))]


def test_nesting_is_limited_but_brackets_in_text_are_not(read):
    def nested(depth):
        extra = "[" * depth + "]" * depth
        return {"a.jsonl": f'{{"de": "\\"{"[" * 500}", "en": "b", "x": {extra}}}'}

    assert read(nested(99)) == [Example('"' + "[" * 500, ("b",))]
    for depth in (100, 400_000):
        with pytest.raises(UsageError, match="nests more than 100 deep"):
            read(nested(depth))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", "\n", "no examples"),
        ("a.jsonl", JSONL + "{oops", "Line 3 .* not a JSON object"),
        ("a.json", "[\n]", "no examples"),
        ("a.json", json.dumps(DICTS, indent=2)[:-2] + ",\n]", "Line 10 .* not a JSON object"),
        ("a.json", json.dumps([*DICTS, 5]), "Row 3 .* not an object"),
        ("a.json", '[["a", "\\u0000"]]', "NUL"),
        ("a.json", "[" * 400_000, "nests more than 100 deep"),
        ("a.json", '{"de": {"0": "a"}, "en": {"0": "b"}}', "orient='records'"),
        ("a.jsonl", JSONL + '{"de": "x", "fr": "y"}', "line 3 .* Unknown key 'en'"),
        ("a.jsonl", '{"a": "x"}', "1 key"),
        ("a.jsonl", JSONL + '{"de": "x", "input": "y", "en": "z"}', "'input' is in line 3"),
        ("a.jsonl", '{"a": "x", "b": {"c": "y"}}', "'b' must be a string"),
        ("a.jsonl", '{"a": ["x"], "b": "y"}', "'a' must be a string"),
        ("a.jsonl", '{"a": "x", "b": [5, 17]}', "not a list of numbers"),
        ("a.jsonl", '{"a": "x", "b": "\\ud800"}', "surrogate"),
    ],
    ids=lambda value: value[:40],
)
def test_what_is_not_json_lines_of_text_is_refused(read, name, content, message):
    with pytest.raises(UsageError, match=message):
        read({name: content})


@pytest.mark.parametrize(
    "make",
    [
        lambda: TUPLES,
        lambda: [[source, [target]] for source, target in TUPLES],
        lambda: iter(TUPLES),
        lambda: np.array(TUPLES),
        lambda: PAIRS,
        lambda: DICTS,
        lambda: NESTED,
        lambda: {"validation": TUPLES[1:], "train": DICTS[:1]},
    ],
)
def test_forms_in_memory(make):
    assert held(make()) == PAIRS


def test_a_dataset_and_its_splits():
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_list(NESTED)
    env = gym.make("seqgym/Text-v0", data=rows, split="all", source="en", target="de")
    assert env.unwrapped.task.split("all") == tuple((t, (s,)) for s, t in TUPLES)
    both = datasets.DatasetDict(train=rows.select([0]), validation=rows.select([1]))
    assert [held(both, split) for split in ("train", "valid")] == [PAIRS[:1], PAIRS[1:]]


def test_environments_share_equal_rows_and_do_not_see_later_changes():
    rows = [[f"s{number}", [f"t{number}"]] for number in range(20)]
    name = seqgym.register("mine/Rows-v0", data=iter(rows), tokenizer="word")
    assert seqgym.register(name, data=copy.deepcopy(rows), tokenizer="word") == name
    first = gym.make("seqgym/Text-v0", data=rows, tokenizer="word").unwrapped.task
    rows[0][1][0] = "changed"
    assert gym.make(name).unwrapped.task is gym.make(name).unwrapped.task is first
    changed = gym.make("seqgym/Text-v0", data=rows, tokenizer="word").unwrapped.task
    assert [task.split("all")[0].references for task in (first, changed)] == [("t0",), ("changed",)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (lambda n: ("a b c", ["x", "y", "z"]), "join them with spaces"),
        (lambda n: ("a", "['x y', 'z']"), "looks like a list"),
        (lambda n: (n, "x y"), "count the rows"),
    ],
)
def test_pairs_that_look_like_a_mistake_are_kept_and_reported(row, message):
    with pytest.warns(UserWarning, match=message):
        assert len(held([row(n) for n in range(6)])) == 6


def test_a_missing_value_drops_its_row():
    with pytest.warns(UserWarning, match="dropped 2 rows for a blank reference, at 1, 2"):
        assert held([("a", None), ("b", float("nan")), *TUPLES]) == PAIRS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no examples"),
        ([4, 5], "Row 1 .* is a int"),
        (["ab", ("c", "d")], "Row 2 .* is a tuple, and the first is a str"),
        ([("a", "b", "c")], "3 keys"),
        ([("a", "b"), ("c",)], "row 2 "),
        ([("a", "b"), ("c", "d", "e")], "Row 2 .* 3 values"),
        ([("a", b"b")], "must be a string, not bytes"),
        ({"de": ["a"], "en": ["b"]}, "Unknown split 'de'"),
        ((["a"] * 60, ["b"] * 60), r"zip\(sources, targets\)"),
        ({"test": TUPLES}, "no train split"),
        ({"train": "train.tsv"}, "list of pairs, not str"),
        (5, "data must be text or a path or a list of rows"),
    ],
)
def test_what_is_not_pairs_is_refused(data, message):
    with pytest.raises(UsageError, match=message):
        gym.make("seqgym/Text-v0", data=data)
