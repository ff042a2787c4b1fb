import gzip
import io

import pytest

from seqgym import UsageError
from seqgym.data.examples import Example
from seqgym.data.reading.lines import LONGEST_LINE, decode
from tests.data.reading.samples import DE_EN, PAIRS, TSV

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("packed", [bytes, gzip.compress])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_encodings_line_ends_and_gzip_under_any_name(read, encoding, end, packed):
    assert read({"a.tsv": packed(TSV.replace("\n", end).encode(encoding))}) == PAIRS


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Très bien, à bientôt", "cp1252"),
        ("Er ist groß…\nSchöne Grüße für dich", "cp1252"),  # ß… happens to be valid UTF-8.
        ("Dziękuję za książkę", "cp1250"),
        ("Привет, мир!", "cp1251"),
        ("Jestem zmęczony i śpiący. Proszę usiąść.", "iso8859-2"),
        ("Le cœur a ses raisons. Où est la sœur ?", "iso8859-15"),
        ("J’ai déjà mangé à l’école, c’était très bon.", "mac-roman"),  # So does ’é.
        ("Il a dit «\xa0j'ai déjà mangé\xa0» à côté de moi.", "cp1252"),
        ("Где находится вокзал? Я тебя люблю.", "mac-cyrillic"),
        ("Schöne Grüße aus Köln, wir müssen gehen.", "cp850"),
        ("Καλημέρα σου!", "cp1253"),
        ("今日は晴れです。C:\\~", "cp932"),
        ("你好，世界，没有什么问题", "gbk"),
    ],
)
def test_a_code_page_is_detected(text, encoding):
    assert "\n".join(decode(io.BytesIO(text.encode(encoding)), "a").lines) == text


@pytest.mark.parametrize("text", ["5 €", "東京", "水", "café", "łazienka"])
@pytest.mark.parametrize("end", ["\n", " "])
def test_a_little_utf8_amid_a_code_page_is_refused(text, end):
    rest = "Schöne Grüße aus Köln, wir müssen gehen.\n" * 4
    with pytest.raises(UsageError, match="not UTF-8, though other"):
        decode(io.BytesIO(f"It is {text}{end}".encode() + rest.encode("cp1252")), "a")


def test_an_unclear_encoding_is_refused_until_it_is_named(read):
    text, encoding = "ñ.", "cp1252"
    files = {"a.tsv": f"Hello!\t{text}\n".encode(encoding)}
    with pytest.raises(UsageError, match=r"cannot be told.*--encoding"):
        read(files)
    assert read(files, encoding=encoding) == [Example("Hello!", (text,))]


@pytest.mark.parametrize(
    "text",
    ["a ʃ ə ˈt͡s", "a§§¶¶±±××", "aÃ©Ã¨", "a 你é", "a # coding: cp1252 é", "\x1b[0m", "%PDF- é"],
)
def test_utf8_is_taken_however_odd_its_text(text):
    assert decode(io.BytesIO(text.encode()), "a") == ("a", [text], "utf-8")


def test_a_mark_overrules_the_option_and_is_not_text_where_files_were_joined(read):
    assert read({"a.tsv": TSV.encode("utf-8-sig") * 2}, encoding="cp1251") == PAIRS * 2


def test_only_line_feeds_end_a_line(read):
    sentence = "a\u2028b\x0bc\x0cd\x85e\x1cf\rg\th"
    files = {"train.de": f"{sentence}\nzwei\n", "train.en": "one\ntwo\n"}
    assert read(files, data="", **DE_EN) == [Example(sentence, ("one",)), Example("zwei", ("two",))]


def test_a_line_may_be_as_long_as_the_limit():
    line = "ü" * LONGEST_LINE
    assert decode(io.BytesIO(f"\ufeff{line}\r\nb".encode()), "a").lines == [line, "b"]


def test_a_longer_line_is_refused_without_reading_it_all():
    bomb = io.BytesIO(gzip.compress(b"a" * 20 * LONGEST_LINE) * 500)
    with pytest.raises(UsageError, match="Line 1 of a has more than 1,000,000 characters"):
        decode(bomb, "a")
    assert bomb.tell() < len(bomb.getvalue()) / 20


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (TSV.encode() + "ü\tc".encode("cp1252"), {}, "Line 3 .* not UTF-8, though other"),
        ((TSV * 9).encode("cp1252") + TSV.encode(), {}, "Line 1 .* not UTF-8, though other"),
        (TSV.encode("cp1252"), {"encoding": "utf-8"}, "Line 1 .* not utf-8"),
        (TSV.encode(), {"encoding": "klingon"}, "Unknown encoding 'klingon'"),
        (TSV.encode(), {"encoding": "zip"}, "Unknown encoding 'zip'"),
        (TSV.encode("utf-16")[:-1], {}, "not utf-16, or is cut short"),
        ("a\tb".encode("utf-16-le"), {}, "NUL.*encoding=utf-16-le"),
        (gzip.compress(TSV.encode())[:-9], {}, "Cannot read"),
        (b"PK\x03\x04....", {}, "no Excel workbook"),
        (b"\xd0\xcf\x11\xe0....", {}, "Excel workbook in the old format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bytes_that_are_not_its_text_are_refused(read, content, options, message):
    with pytest.raises(UsageError, match=message):
        read({"a.tsv": content}, **options)
