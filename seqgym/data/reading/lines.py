"""From a file to its lines."""

import codecs
import gzip
import hashlib
import io
import json
import re
import warnings
import zlib
from pathlib import Path
from typing import IO, Any, NamedTuple

from seqgym.core.errors import UsageError

LONGEST_LINE = 1_000_000
"""In characters."""

_GZIP = b"\x1f\x8b"
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"PAR1\x15": "a Parquet file",
    b"\xfd7zXZ": "an xz archive",
    b"BZh91AY&": "a bzip2 archive",
}
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_UNDECODED = re.compile("[\ud800-\udfff]")
_SURELY_UTF8 = re.compile("[\xa0-\xff\u2010-\u20ff]")  # Windows-1252 spells none of them by chance.
_NAME_IT = "Save it as UTF-8, or name its encoding, as in encoding=cp1251 (--encoding)."


class Text(NamedTuple):
    name: str
    lines: list[str]
    """Without their ends."""
    encoding: str


def stamp_of(path: Path) -> str:
    """Changes whenever the file does."""
    try:
        with path.open("rb") as file:
            return f"{path} {hashlib.file_digest(file, 'sha256').hexdigest()}"
    except OSError as error:
        raise _unreadable(path, error) from None


def read_text(path: Path, encoding: str | None = None) -> Text:
    try:
        with path.open("rb") as file:
            return decode(file, str(path), encoding)
    except OSError as error:
        raise _unreadable(path, error) from None


def peek(path: Path) -> Text:
    """The first lines, roughly decoded: enough to tell a file's kind, and no more."""
    try:
        with path.open("rb") as file:
            head = (gzip.GzipFile(fileobj=file) if _head(file)[:2] == _GZIP else file).read(1 << 16)
    except (OSError, EOFError, zlib.error) as error:
        raise _unreadable(path, error) from None
    encoding = json.detect_encoding(head)
    return Text(str(path), re.split("\r\n?|\n", head.decode(encoding, "replace")), encoding)


def decode(file: IO[bytes], name: str, encoding: str | None = None) -> Text:
    """The text of a stream, which may be gzipped. A byte-order mark overrules `encoding`."""
    stream: Any = file if file.seekable() else io.BytesIO(file.read())
    try:
        if _head(stream).startswith(_GZIP):
            stream = gzip.GzipFile(fileobj=stream, mode="rb")
        head = _head(stream)
        for start, what in _OTHER_FORMATS.items():
            if head.startswith(start):
                raise UsageError(
                    f"{name} is {what}, not text. Unpack it, or save it as CSV or TSV."
                )
        is_guess = encoding is None and not head.startswith(_MARKS)
        if encoding is None or head.startswith(_MARKS):
            encoding = json.detect_encoding(head).removesuffix("-sig")
        text = Text(name, _lines(stream, name, encoding), encoding)
    except (OSError, EOFError, zlib.error) as error:
        raise _unreadable(name, error) from None
    wrong = [n for n, line in enumerate(text.lines, 1) if _is_undecoded(line)]
    if not wrong:
        return text
    if is_guess and encoding == "utf-8":
        return _as_windows_1252(text, wrong)
    raise UsageError(f"Line {wrong[0]} of {name} is not {encoding}. {_NAME_IT}")


def _head(stream: IO[bytes]) -> bytes:
    start, head = stream.tell(), stream.read(8)
    stream.seek(start)
    return head


def _lines(stream: IO[bytes], name: str, encoding: str) -> list[str]:
    """Only `\\n` and `\\r\\n` end a line, and `\\r` in a file with no `\\n`.

    `str.splitlines` also splits on characters that occur inside sentences, which would shift
    every later pair.
    """
    lines: list[str] = []
    start = stream.tell()
    try:
        text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline="\n")
        end = "\n" if text.readline(LONGEST_LINE + 3).endswith("\n") else "\r"
        text.detach().seek(start)
        text = io.TextIOWrapper(stream, encoding, "surrogateescape", newline=end)
        while line := text.readline(LONGEST_LINE + 4):
            if "\0" in line:
                raise UsageError(
                    f"Line {len(lines) + 1} of {name} holds a NUL, which is not text. If the file "
                    "is UTF-16, give encoding=utf-16-le (--encoding)."
                )
            whole = line.removesuffix("\n").removesuffix("\r").removeprefix("\ufeff")
            if len(whole) > LONGEST_LINE:
                raise UsageError(
                    f"Line {len(lines) + 1} of {name} has more than {LONGEST_LINE:,} characters, "
                    "which is the limit. Write one example to a line."
                )
            lines.append(whole)
        text.detach()
    except LookupError:
        raise UsageError(f"Unknown encoding {encoding!r}. Try utf-8, utf-16 or cp1252.") from None
    except UnicodeError:
        raise UsageError(f"{name} is not {encoding}, or is cut short. {_NAME_IT}") from None
    return lines


def _is_undecoded(line: str) -> bool:
    return not line.isascii() and bool(_UNDECODED.search(line))


def _as_windows_1252(text: Text, wrong: list[int]) -> Text:
    """Any bytes decode as something, so this is refused unless the result looks Western."""
    where = f"Line {wrong[0]} of {text.name} is not UTF-8"
    accented = [line for line in text.lines if not line.isascii()]
    if len(accented) > 2 * len(wrong) or any(map(_SURELY_UTF8.search, accented)):
        raise UsageError(f"{where}, though other text in the file is. Mend or remove that line.")
    try:
        lines = [line.encode("utf-8", "surrogateescape").decode("cp1252") for line in text.lines]
    except UnicodeError:
        raise UsageError(f"{where}. {_NAME_IT}") from None
    runs = [len(run) for n in wrong[:1000] for run in re.findall("[^\0-\x7f]+", lines[n - 1])]
    if 3 * sum(run for run in runs if run > 3) > sum(runs):
        raise UsageError(f"{where}. {_NAME_IT}")
    word = next(w for w in re.split("[ \t,;]", lines[wrong[0] - 1]) if not w.isascii())
    warnings.warn(
        f"{where}, so the file is read as Windows-1252, which gives {word[:40]!r}. If that is "
        "wrong, name the encoding with encoding= (--encoding).",
        stacklevel=2,
    )
    return Text(text.name, lines, "cp1252")


def _unreadable(name: object, error: Exception) -> UsageError:
    return UsageError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.")
