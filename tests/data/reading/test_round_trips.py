"""Random examples, written by the standard library in a random form, are read back the same."""

import csv
import gzip
import json
import random
import unicodedata
import warnings

import pytest

from seqgym.data.examples import Example
from tests.data.reading.samples import written
from tests.support import conllu

PLAIN = [
    *["ab", "ü", "é", "ß", "7", ".", "-", "'", "\\", "#", "="],
    " ",
    '"',
    '""',
    ",",
    ";",
    "|",
    "{",
    "[",
    "sep=",
    "NA",
]
WIDE = ["你", "😀", "\u2028", "\x85", "\x0c", "\x1b[0m", "\u200b"]
SEEDS = range(60)


def examples_of(draws, pieces, references):
    def text():
        return "".join(draws.choices(pieces, k=draws.randint(1, 8))).strip() or "x"

    rows = range(draws.randint(8, 30))
    return [Example(text(), tuple(text() for _ in range(references))) for _ in rows]


def saved(draws, text, encoding):
    """As some program would."""
    if encoding != "cp1252" and draws.random() < 0.3:
        text = unicodedata.normalize("NFD", text)
    content = text.replace("\n", draws.choice(["\n", "\r\n"])).encode(encoding)
    return gzip.compress(content) if draws.random() < 0.3 else content


def start(seed, *more):
    draws = random.Random(seed)
    encoding = draws.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    pieces = [*PLAIN, *more, *WIDE * (encoding != "cp1252")]
    return draws, encoding, examples_of(draws, pieces, draws.randint(1, 3))


@pytest.fixture(autouse=True)
def _quiet():
    with warnings.catch_warnings(action="ignore"):
        yield


def columns(examples):
    targets = [f"en{number}" for number in range(len(examples[0].references))]
    return ["de", *targets], {"source": "de", "target": tuple(targets)}


@pytest.mark.parametrize("seed", SEEDS)
def test_quoted_tables(read, seed):
    draws, encoding, examples = start(seed, "\t", "\n")
    names, options = columns(examples)
    order = draws.sample(range(len(names) + 1), len(names) + 1)
    rows = [["id", *names], *([n, e.source, *e.references] for n, e in enumerate(examples))]
    rows = [[row[place] for place in order] for row in rows]
    rows.insert(draws.randrange(len(rows)), [""] * len(order))
    rows = [["My corpus"]] * draws.randint(0, 2) + rows
    quoting = draws.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    text = written(rows, draws.choice(",;\t"), quoting=quoting, lineterminator="\n")
    name = draws.choice(["a.csv", "a.txt", "a.tsv"])
    assert read({name: saved(draws, text, encoding)}, **options) == examples


@pytest.mark.parametrize("seed", SEEDS)
def test_tsv_with_bare_quotes_and_no_header(read, seed):
    draws, encoding, examples = start(seed)
    text = "".join("\t".join([e.source, *e.references]) + "\n" for e in examples)
    targets = tuple(str(2 + number) for number in range(len(examples[0].references)))
    assert read({"a.tsv": saved(draws, text, encoding)}, source=1, target=targets) == examples


@pytest.mark.parametrize("seed", SEEDS)
def test_parallel_text(read, seed):
    draws, encoding, examples = start(seed, "\t", "\r")
    names, options = columns(examples)
    sides = zip(*([e.source, *e.references] for e in examples), strict=True)
    files = {
        f"c.{name}": saved(draws, "\n".join(lines) + "\n" * draws.randint(0, 2), encoding)
        for name, lines in zip(names, sides, strict=True)
    }
    assert read(files, data="c", **options) == examples


@pytest.mark.parametrize("seed", SEEDS)
def test_json_lines(read, seed):
    draws, encoding, examples = start(seed, "\t", "\n", "\r")
    records = [{"de": e.source, "en": e.references} for e in examples]
    if draws.random() < 0.5:
        records = [{"translation": record} for record in records]
    escapes = draws.random() < 0.5
    text = "".join(json.dumps(record, ensure_ascii=escapes) + "\n" for record in records)
    assert read({draws.choice(["a.jsonl", "a"]): saved(draws, text, encoding)}) == examples


@pytest.mark.parametrize("seed", SEEDS[:20])
def test_conllu(read, seed):
    draws, encoding, examples = start(seed)
    sentences = [[(w, draws.choice("XYZ"), "_") for w in e.source.split()] for e in examples]
    expected = [(" ".join(w for w, *_ in s), (" ".join(t for _, t, _ in s),)) for s in sentences]
    name = draws.choice(["a.conllu", "a"])
    assert read({name: saved(draws, conllu(sentences), encoding)}) == expected
