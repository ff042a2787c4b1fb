"""Parquet, workbooks, TMX and SGML, and the limits on what they may unpack or expand to."""

import datetime
import gzip
import io
import json
import zipfile

import openpyxl
import pyarrow
import pytest

from seqgym import UsageError
from seqgym.data.examples import SPLITS
from seqgym.data.reading import packing
from tests.data.reading.samples import DE_EN, PAIRS, TSV, parquet, sgml, tmx, workbook

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ROWS = [("de", "en"), *((e.source, *e.references) for e in PAIRS)]
RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
UNITS = [list(record.items()) for record in RECORDS]


def rewritten(book, old, new, part="xl/worksheets/sheet1.xml"):
    with (
        zipfile.ZipFile(io.BytesIO(book)) as source,
        zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as target,
    ):
        assert old in source.read(part)
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new if name == part else old))
    return file.getvalue()


@pytest.mark.parametrize("name", ["a.csv", "a"])
@pytest.mark.parametrize("content", [lambda: parquet(RECORDS), lambda: workbook(Pairs=ROWS)])
def test_a_binary_file_is_told_by_its_content(read, name, content):
    assert read({name: content()}) == read({name: gzip.compress(content())}) == PAIRS


def test_a_folder_mixes_forms_and_prefers_a_plain_export(corpus):
    files = {"train.xlsx": b"", "train.tsv": "de\ten\na\tx", "test_scores.xlsx": b""}
    files |= {"dev.parquet": parquet([{"en": "y", "de": "b"}])}
    files |= {"test.tmx": tmx([[("en-US", "z"), ("de-DE", "c")]], source="en-US")}
    with pytest.warns(UserWarning, match=r"not read: test_scores\.xlsx\.$"):
        found = corpus(files, data="")
    assert [found.splits[split][0].source for split in SPLITS] == ["a", "b", "c"]


def test_parquet_as_pandas_and_others_write_it(read):
    table = pyarrow.Table.from_pylist(RECORDS).append_column("__index_level_0__", [[7, 3]])
    categorical = table.set_column(1, "en", table["en"].dictionary_encode())
    assert read({"a.parquet": parquet(categorical)}) == PAIRS
    maps = pyarrow.array(UNITS, pyarrow.map_(pyarrow.string(), pyarrow.string()))
    assert read({"a.parquet": parquet(pyarrow.table({"translation": maps}))}) == PAIRS


def test_cells_are_read_as_they_were_typed(read):
    book = workbook(Pairs=[("source", "target"), (7, 0.1 + 0.2), (3.0, "a_x000D_b"), ("007", "=1")])
    expected = [("7", ("0.3",)), ("3", ("a\rb",)), ("007", ("=1",))]
    assert read({"a.xlsx": rewritten(book, b'ref="A1:B4"', b'ref="A1"')}) == expected


def edited(rows, edit):
    book = openpyxl.load_workbook(io.BytesIO(workbook(Pairs=rows)))
    edit(book.active)
    book.save(file := io.BytesIO())
    return {"a.xlsx": file.getvalue()}


def test_a_cell_that_is_not_stored_as_it_is_shown_is_refused_if_it_is_read(read):
    rows = [(*ROWS[0], "date"), ("wahr", True), ("Viertel", 0.25, datetime.date(2020, 1, 1))]
    assert read({"a.xlsx": workbook(Pairs=rows)}) == [("wahr", ("TRUE",)), ("Viertel", ("0.25",))]
    with pytest.raises(UsageError, match=r"formatted numbers.*'0\.25'"):
        read(edited(rows, lambda sheet: setattr(sheet["B3"], "number_format", "0%")))
    with pytest.raises(UsageError, match=r"dates.*'2024-03-01'"):
        read({"a.xlsx": workbook(Pairs=[*rows, ("1. März", datetime.date(2024, 3, 1))])})


def test_nor_does_an_unread_cell_count_that_has_the_same_text(read):
    rows = [(*ROWS[0], "weight"), ("zwei", 2, 2)]
    files = edited(rows, lambda sheet: setattr(sheet["C2"], "number_format", "0.00"))
    assert read(files, **DE_EN) == [("zwei", ("2",))]


def test_a_merged_cell_is_in_each_of_its_rows(read):
    rows = [["Pairs"], ROWS[0], ("a", "x"), (None, "y"), ("b", "z"), ("c", None)]
    files = edited(rows, lambda sheet: [*map(sheet.merge_cells, ["A1:B1", "A3:A4", "B5:B6"])])
    assert read(files) == [(s, (t,)) for s, t in ["ax", "ay", "bz", "cz"]]


def test_parquet_columns_that_are_not_text_do_no_harm(read, monkeypatch):
    twice = pyarrow.array([[("a", 1), ("a", 2)]] * 2, pyarrow.map_(pyarrow.string(), "int8"))
    table = pyarrow.Table.from_pylist(RECORDS).append_column("notes", twice)
    table = table.append_column("date", pyarrow.array([1, 2], pyarrow.timestamp("ns")))
    assert read({"a.parquet": parquet(table)}) == PAIRS
    monkeypatch.setattr(packing, "ALWAYS_UNPACKED", 10**6)
    table = table.append_column("image", [[b"a" * 10**6] * 2])
    assert read({"a.parquet": parquet(table, compression="zstd")}, **DE_EN) == PAIRS


def test_a_dotted_name_is_a_nested_column(read):
    rows = [{"prompt": "1+1", "reward_model": {"style": "rule", "ground_truth": "2"}}]
    for files in {"a.parquet": parquet(rows)}, {"a.jsonl": json.dumps(rows[0])}:
        assert read(files, target="reward_model.ground_truth") == [("1+1", ("2",))]
        with pytest.raises(UsageError, match="a dot and one of its keys: style, ground_truth"):
            read(files, source="prompt", target="reward_model")


def test_which_sheet_is_read(read):
    book = workbook(About=[["Read me."]], _Old=[("a", "b")], Empty=[], Pairs=ROWS)
    assert read({"a.xlsx": book}) == PAIRS
    book = workbook(French=[("fr", "en"), ("a", "b")], German=ROWS)
    assert read({"a.xlsx": book}, **DE_EN) == PAIRS
    with pytest.raises(UsageError, match="sheets 'French', 'German'"):
        read({"a.xlsx": book})
    assert read({"a.xlsx": workbook(About=[("Made by", "us.")], Pairs=ROWS)}) == PAIRS
    book = workbook(Test=[ROWS[0], ROWS[2]], Train=ROWS[:2])
    assert [read({"a.xlsx": book}, split=split) for split in ("train", "test")] == [
        PAIRS[:1],
        PAIRS[1:],
    ]


def test_sources_alone(read):
    expected = [(e.source, ()) for e in PAIRS]
    texts = [text for text, _ in expected]
    for name, content in {
        "a.xlsx": workbook(Prompts=[(None, text) for text in ["Prompt", *texts]]),
        "a.parquet": parquet([{"prompt": text, "n": 1} for text in texts]),
        "a.tmx": tmx(UNITS),
        "a.sgm": sgml([("d", "", texts)]),
    }.items():
        assert read({name: content}, target="none") == expected


def test_tmx_loses_its_formatting_codes(read):
    text = '<bpt i="1">&lt;b></bpt>Ja<ept i="1">&lt;/b></ept>, <hi>g<!-- -->ut</hi><ph>{1}</ph>!'
    content = tmx([[("de", text), ("en", "<![CDATA[a<b]]>")]], spelt=str)
    content = content.replace("<tmx ", '<tmx xmlns="http://www.lisa.org/tmx14" ')
    assert read({"a.tmx": content}) == [("Ja, gut!", ("a<b",))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('one.<ph type="lb"/>two', "one. two"),
        ("one<br/>two", "one two"),
        ("Tom<ph>&amp;apos;</ph>s hy<ph>&amp;shy;</ph>phen", "Tom's hyphen"),
        ("one <ph>&lt;br/></ph> two", "one two"),
        ('one<ept i="1">&lt;/p></ept><bpt i="2">&lt;p></bpt>two', "one two"),
        ('one<ph x="1"/>two <ph>{0}</ph> three', "one two three"),
        ('<bpt i="1">&lt;b></bpt>O<ept i="1">&lt;/b></ept>ne 一<ph/>二', "One 一二"),
    ],
)
def test_a_code_in_tmx_neither_joins_words_nor_cuts_one(read, text, expected):
    assert read({"a.tmx": tmx([[("de", text), ("en", "x")]], spelt=str)}) == [(expected, ("x",))]


@pytest.mark.parametrize(
    ("content", "what"),
    [
        ("1\r\n00:00:01,000 --> 00:00:01,900\r\nHi.\r\n", "subtitles"),
        ("WEBVTT\n\n00:01.000 --> 00:02.000\nHi.\n", "subtitles"),
        ("[Script Info]\nTitle: Hi\n", "subtitles"),
        ('<?xml version="1.0"?>\n<xliff version="1.2"/>', "XLIFF"),
        ('# Made by us.\n\nmsgid "Hi"\nmsgstr "Hallo"\n', "gettext"),
    ],
)
def test_a_format_with_no_reader_is_refused_by_name(read, content, what):
    for options in {"target": "none"}, {"data": "c", **DE_EN}:
        with pytest.raises(UsageError, match=what):
            read({"c.de": content, "c.en": content}, **options)


@pytest.mark.parametrize("name", ["a.lrc", "a.ass"])
def test_subtitles_are_told_by_their_suffix_too(read, name):
    with pytest.raises(UsageError, match="subtitles"):
        read({name: "[00:01.00]Hi, there\n[00:02.00]Yes, it is\n"})


def test_tmx_with_more_languages(read):
    files = {"a.tmx": tmx([[("de", "a"), ("pt-BR", "b"), ("pt-PT", "c")], [("de", "d")]])}
    with pytest.raises(UsageError, match=r"languages .* are de, pt-br, pt-pt.*--source"):
        read(files)
    with pytest.raises(UsageError, match="'pt' could be pt-br or pt-pt"):
        read(files, source="de", target="pt")
    with pytest.warns(UserWarning, match="1 row for a blank reference, at 5"):
        assert read(files, source="de", target="pt_PT,pt-BR") == [("a", ("c", "b"))]


def test_tmx_that_declares_the_wrong_encoding(read):
    files = {"a.tmx": tmx(UNITS).encode("cp1252")}
    with pytest.raises(UsageError, match="--encoding"):
        read(files)
    assert read(files, encoding="cp1252") == PAIRS


def test_wmts_xml(read):
    sides = [("ref", "en", "x"), ("hyp", "en", "no"), ("src", "de", "a"), ("ref", "en", "y")]
    inner = "".join(f'<{s} lang="{tag}"><p><seg id="1">{t}</seg></p></{s}>' for s, tag, t in sides)
    assert read({"a.xml": f"<dataset><doc>{inner}</doc></dataset>"}) == [("a", ("x", "y"))]


@pytest.mark.parametrize("data", ["news-deen", "news-deen-src.de.sgm"])
def test_sgml_has_bare_marks_in_its_text(read, data):
    text = "AT&T <unk> a < b ?a=1&copy=2"
    files = {
        "news-deen-src.de.sgm": f"<DOC docid=d>\n<SEG id=1>{text}\n&quot;&#228;</SEG>\n</DOC>",
        "news-deen-ref.en.sgm": sgml([("d", "", ["x"])], "refset"),
        "news-deen-src.en.sgm": sgml([("e", "", ["The other direction."])]),
    }
    assert read(files, data=data, **DE_EN) == [(f'{text} "ä', ("x",))]


def test_sgml_serves_beside_plain_training_files(read):
    files = {"train.de": "a", "train.en": "x", "test.de.sgm": sgml([("d", "", ["b"])])}
    files |= {"test.en.sgm": sgml([("d", "", ["y"])])}
    assert read(files, data="", split="test", **DE_EN) == [("b", ("y",))]


def test_sgml_with_other_ids_is_refused(read):
    files = {"c.de": sgml([("d", "", ["a"])]), "c.en": sgml([("e", "", ["x"])])}
    with pytest.raises(UsageError, match="different ids"):
        read(files, data="c", **DE_EN)


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        (lambda: {"a.parquet": parquet(RECORDS)[:-20]}, {}, "not Parquet, or is damaged"),
        (lambda: {"a.parquet": parquet([{"de": b"a", "en": "b"}])}, {}, "Row 1 .* not bytes"),
        (lambda: {"a.xlsx": workbook(Pairs=ROWS)[:-20]}, {}, "is damaged"),
        (lambda: {"a.parquet": "version 1, not fetched"}, {}, "not Parquet"),
        (lambda: {"a.xlsx": b""}, {}, "it is empty"),
        (lambda: {"a.xlsx": workbook(Pairs=[])}, {}, "sheets are empty"),
        (lambda: {"a.tmx": tmx(UNITS)[:-9]}, {}, "not well-formed XML.*line 6"),
        (lambda: {"a.tmx": tmx([])}, {}, "no translation units"),
        (lambda: {"a.tmx": tmx([[("", "a")]])}, {}, "Line 4 .* no language"),
        (lambda: {"a.xml": '<?xml version="1.0"?>\n<html/>'}, {}, "root <html>"),
        (lambda: {"a.sgm": sgml([("d", "", ["a, b"])])}, {}, "one side of WMT's SGML"),
        (lambda: {"c.de": sgml([("d", "", "ab")]), "c.en": "x"}, DE_EN, "2 segments .* has 1"),
        (lambda: {"c.de": "<seg>a\n<seg>b</seg>", "c.en": "x"}, DE_EN, "line 1 .* no </seg>"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(read, files, options, message):
    with pytest.raises(UsageError, match=message):
        read(files(), **options)


def test_no_entity_is_expanded_and_no_other_file_is_opened(read, tmp_path):
    (tmp_path / "other").write_text("secret")
    (tmp_path / "other.dtd").write_text('<!ENTITY e "secret">')
    inner, outer = '[<!ENTITY e "secret">]', f'[<!ENTITY e SYSTEM "{tmp_path}/other">]'
    declaration = f"<!DOCTYPE worksheet {inner}><worksheet".encode()
    files = [
        tmx([[("de", "&e;"), ("en", "x")]], doctype=doctype, spelt=str)
        for doctype in (inner, outer, f'SYSTEM "{tmp_path}/other.dtd"')
    ]
    files.append(tmx([[("&e;", "a"), ("en", "x")]], doctype=inner))
    files.append(f"<!DOCTYPE srcset {inner}>\n" + sgml([("d", "", ["&e;"])], spelt=str))
    files.append(rewritten(workbook(Pairs=ROWS), b"<worksheet", declaration))
    for content in files:
        with pytest.raises(UsageError, match=r"entities.* not expanded"):
            read({"a": content}, target="none")


def repeated(column):
    return parquet(pyarrow.table({"de": column, "en": column}), compression="zstd")


@pytest.mark.parametrize(
    "content",
    [
        lambda: gzip.compress(TSV.encode() * 30_000),
        lambda: gzip.compress(tmx(UNITS * 5000).encode()),
        lambda: rewritten(workbook(Pairs=ROWS), b"<sheetData>", b" " * 10**6 + b"<sheetData>"),
        lambda: workbook(Pairs=[*ROWS * 10, {"XFD": "far"}]),
        lambda: repeated(pyarrow.array(["a" * 10_000] * 100)),
        lambda: repeated(pyarrow.array(["a" * 10_000] * 100).dictionary_encode()),
        lambda: repeated(pyarrow.nulls(10**6)),
    ],
    ids=["gzip", "XML", "zip", "a far cell", "one value", "one category", "no values"],
)
def test_a_packed_file_is_refused_past_its_limit(read, monkeypatch, content):
    monkeypatch.setattr(packing, "ALWAYS_UNPACKED", 10**6)
    with pytest.raises(UsageError, match=r"unpacks to more than \d MB, which is the limit"):
        read({"a": content()})


@pytest.mark.parametrize(("packed", "limit"), [(1, 100), (3, 300), (50, 1000)])
def test_the_limit_in_megabytes(packed, limit):
    allowance = packing.Allowance("a", packed * 10**6)
    allowance.spend(limit * 10**6)
    with pytest.raises(UsageError, match=f"more than {limit:,} MB"):
        allowance.spend(1)


def test_a_variant_that_is_named_in_full_is_kept_apart(read):
    files = {"a.tmx": tmx([[("de", "a"), ("zh-CN", "b")], [("de", "c"), ("zh-TW", "d")]])}
    assert read(files, source="de", target="zh") == [("a", ("b",)), ("c", ("d",))]
    with pytest.warns(UserWarning, match="dropped 1 row"):
        assert read(files, source="de", target="zh-CN") == [("a", ("b",))]


def test_one_bad_byte_does_not_garble_a_file_of_cyrillic(read):
    content = "Привет\tHello\nДа\tYes\nПока\tBye\n".encode() + b"caf\xe9\tcafe\n"
    with pytest.raises(UsageError, match=r"Line 4 .* other text in the file is"):
        read({"a.tsv": content})


def test_a_split_that_is_named_only_in_late_rows_is_noticed(read):
    rows = [f'{{"source": "a{n}", "target": "b{n}"}}' for n in range(120)]
    rows.append('{"source": "c", "target": "d", "split": "test"}')
    with pytest.raises(UsageError, match="no row is marked train"):
        read({"a.jsonl": "\n".join(rows).encode()})
