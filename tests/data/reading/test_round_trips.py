"""Random examples, written by a library in a random form, are read back the same."""

import csv
import gzip
import json
import random
import unicodedata
import warnings

import pytest

from seqgym import UsageError
from seqgym.data.examples import SPLITS, Example
from tests.data.reading.samples import parquet, sgml, tmx, workbook, written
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
SEEDS, FEW = range(60), range(10)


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


@pytest.fixture
def read(read):
    """Random text may be ambiguous. Then it must be refused, and is given the option asked for."""

    def settled(files, **options):
        try:
            return read(files, **options)
        except UsageError as error:
            answers = {"encoding": "cp1252", "quotes": "text", "header": 0}
            asked = [key for key in answers if f"(--{key})" in str(error) and key not in options]
            if not asked:
                raise
            return settled(files, **options, **{asked[0]: answers[asked[0]]})

    return settled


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


def records_of(draws, examples):
    """With a key that never changes, and one that counts."""
    pairs = [{"de": e.source, "en": e.references} for e in examples]
    if draws.random() < 0.5:
        return [{"id": n, "translation": pair} for n, pair in enumerate(pairs)]
    return [{"origin": "web", "id": n, **pair} for n, pair in enumerate(pairs)]


@pytest.mark.parametrize("seed", FEW)
def test_json_arrays(read, seed):
    draws, encoding, examples = start(seed, "\t", "\n", "\r", "]", "}")
    options = {"indent": draws.choice([None, 0, 2]), "ensure_ascii": draws.random() < 0.5}
    text = json.dumps(records_of(draws, examples), **options)
    assert read({draws.choice(["a.json", "a"]): saved(draws, text, encoding)}) == examples


@pytest.mark.parametrize("seed", FEW)
def test_parquet_in_shards(read, seed):
    draws, _, examples = start(seed, "\t", "\n", "\r")
    records, cut = records_of(draws, examples), draws.randint(3, len(examples) - 1)
    options = {"row_group_size": draws.randint(1, 9), "compression": draws.choice(["zstd", "none"])}
    files = {
        f"train-0000{n}-of-00002.parquet": parquet(part, **options)
        for n, part in enumerate([records[:cut], records[cut:]])
    }
    assert read(files, data="") == examples


def start_in_xml(seed, *more):
    draws = random.Random(seed)
    pieces = [*PLAIN, "你", "😀", "\u2028", "<", ">", "&", "&amp;", "<b>", "]]>", "\t", *more]
    return draws, examples_of(draws, pieces, draws.randint(1, 3))


@pytest.mark.parametrize("seed", FEW)
def test_workbooks_with_a_split_column(corpus, seed):
    draws, examples = start_in_xml(seed, "\n")
    names, options = columns(examples)
    splits = ["train", "valid", "test", *draws.choices(SPLITS, k=len(examples) - 3)]
    order = draws.sample(range(len(names) + 2), len(names) + 2)
    rows = [
        [split, None, e.source, *e.references] for split, e in zip(splits, examples, strict=True)
    ]
    rows = [[row[place] for place in order] for row in [["Split", None, *names], *rows]]
    rows.insert(draws.randrange(len(rows)), [])
    found = corpus({"a.xlsx": workbook(Pairs=[["My corpus"]] * (seed % 3) + rows)}, **options)
    for name in SPLITS:
        expected = [e for e, split in zip(examples, splits, strict=True) if split == name]
        assert list(found.splits[name]) == expected


@pytest.mark.parametrize("seed", FEW)
def test_tmx(read, seed):
    draws, examples = start_in_xml(seed, "\n")
    units = []
    for example in examples:
        english = draws.choice(["en", "EN-us", "en_GB"])
        unit = [(english, text) for text in example.references]
        unit.insert(draws.randint(0, len(unit)), (draws.choice(["de-DE", "DE"]), example.source))
        units.append(unit)
    encoding = draws.choice(["utf-8", "utf-16", "iso-8859-2"])
    content = tmx(units, encoding=encoding).encode(encoding, "xmlcharrefreplace")
    options = draws.choice([{}, {"source": "de", "target": "en"}])
    assert read({draws.choice(["a.tmx", "a.xml"]): content}, **options) == examples


@pytest.mark.parametrize("seed", FEW)
def test_sgml_with_its_documents_in_any_order(read, seed):
    draws, examples = start_in_xml(seed)
    texts = [[e.source, *e.references] for e in examples]
    sources, *references = (
        [(f"d{n}", version, [row[version] for row in texts[n::3]]) for n in range(3)]
        for version in range(len(texts[0]))
    )
    shuffled = [doc for docs in references for doc in draws.sample(docs, 3)]
    files = {"c-src.de.sgm": sgml(sources), "c-ref.en.sgm": sgml(shuffled, "refset")}
    files = {name: saved(draws, text, "utf-8") for name, text in files.items()}
    assert read(files, data="") == [e for n in range(3) for e in examples[n::3]]


@pytest.mark.parametrize("seed", SEEDS[:20])
def test_conllu(read, seed):
    draws, encoding, examples = start(seed)
    sentences = [[(w, draws.choice("XYZ"), "_") for w in e.source.split()] for e in examples]
    expected = [(" ".join(w for w, *_ in s), (" ".join(t for _, t, _ in s),)) for s in sentences]
    name = draws.choice(["a.conllu", "a"])
    assert read({name: saved(draws, conllu(sentences), encoding)}) == expected
