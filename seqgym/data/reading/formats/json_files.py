"""Examples from JSON: one value on each line, or one document that holds them all."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.data.conversations import is_chat
from seqgym.data.examples import Reading
from seqgym.data.reading.chats import MESSAGES
from seqgym.data.reading.columns import Columns
from seqgym.data.reading.formats.prompts import read_sheet
from seqgym.data.reading.lines import lines_of
from seqgym.data.reading.memory import read_rows
from seqgym.data.reading.records import Number, Record, read_records, text_error
from seqgym.data.reading.splits import concatenated, labelled, split_named

DEEPEST = 100
"""How far JSON may nest."""

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_DECODER = json.JSONDecoder(parse_float=Number, parse_int=Number)


def read_json(
    text: str, name: str, encoding: str, columns: Columns, is_lines: bool, header: int | None
) -> Reading:
    """JSON Lines, an array of rows, or an object that holds such arrays, or columns.

    If the file `is_lines`, an object on a single line is one row, whatever it holds.
    """
    if _is_lines(text, is_lines):
        records = _line_records(lines_of(text, name), name)
        return read_records(records, name, f"JSON Lines, {encoding}", columns, "Line")
    document, form = _parsed(text, name, 1), f"JSON, {encoding}"
    if isinstance(document, list):
        return _read_array(document, name, form, columns, header)
    if not isinstance(document, dict):
        raise UsageError(f"{name} holds neither an array of rows nor one object per line.")
    arrays = {key: value for key, value in document.items() if _is_array(value)}
    if "train" in map(split_named, arrays):
        parts = [
            labelled(_read_array(rows, f"{key!r} of {name}", form, columns, header), key)
            for key, rows in arrays.items()
        ]
        return concatenated(parts, name)
    return _read_array(_rows_in(document, arrays), name, form, columns, header)


def _rows_in(document: dict[str, Any], arrays: dict[str, list[Any]]) -> list[Any]:
    if len(arrays) == 1:
        (rows,), names = arrays.values(), document.get("columns")  # As pandas' orient="split".
        return [names, *rows] if isinstance(names, list) and isinstance(rows[0], list) else rows
    lengths = {len(value) if isinstance(value, list) else None for value in document.values()}
    if len(lengths) == 1 and None not in lengths and not any(map(is_chat, document.values())):
        values = zip(*document.values(), strict=True)
        return [dict(zip(document, row, strict=True)) for row in values]
    return [document]


def _is_lines(text: str, is_expected: bool) -> bool:
    """Whether the first line is a whole value, and more follows it."""
    if not (first := re.match(r"\s*(\S[^\r\n]*)\s*", text)):
        return True
    if first.end() == len(text):
        return is_expected and first[1].startswith("{")
    bare = _STRING.sub("", first[1])
    return bare.count("{") + bare.count("[") <= bare.count("}") + bare.count("]")


def _line_records(lines: list[str], name: str) -> Iterator[tuple[int, Record]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        value = _parsed(line, name, number)
        if not (isinstance(value, dict) or is_chat(value)):
            raise UsageError(f"Line {number} of {name} is not a JSON object.")
        yield number, value if isinstance(value, dict) else {MESSAGES: value}


def _is_array(value: Any) -> bool:
    """Whether it holds rows, unlike a list of references or of messages."""
    is_list = isinstance(value, list) and len(value) > 0
    return is_list and isinstance(value[0], dict | list) and not is_chat(value)


def _read_array(
    rows: list[Any], origin: str, form: str, columns: Columns, header: int | None
) -> Reading:
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict | list | str) or isinstance(row, Number):
            raise UsageError(f"Row {number} of {origin} is not an object, an array or a string.")
    if rows and all(isinstance(row, list) and _are_cells(row) for row in rows):
        # The first of them may be a header.
        cells = [(n, [*map(str, row)]) for n, row in enumerate(rows, 1) if "".join(row).strip()]
        return read_sheet(origin, cells, form, columns, header)
    return read_rows(rows, origin, form, columns)


def _are_cells(row: list[Any]) -> bool:
    return all(isinstance(cell, str) and not text_error(cell) for cell in row)


def _parsed(text: str, name: str, line: int) -> Any:
    """`line` is that of the file on which the text begins."""
    if text.count("[") + text.count("{") > DEEPEST:
        brackets = re.sub(r"[^][{}]+", "", _STRING.sub("", text))
        if max(accumulate(1 if each in "[{" else -1 for each in brackets), default=0) > DEEPEST:
            raise UsageError(
                f"Line {line} of {name} nests more than {DEEPEST} deep, which is the limit."
            )
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise UsageError(
            f"Line {line + error.lineno - 1} of {name} is not a JSON object or part of an array "
            f"({error.msg}, at column {error.colno}). Write one object per line, or one array."
        ) from None
