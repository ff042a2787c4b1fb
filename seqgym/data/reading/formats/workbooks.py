"""Examples from Excel workbooks, through openpyxl, which parses them with defusedxml."""

import io
import re
import warnings
import zipfile
from bisect import bisect
from collections.abc import Iterator
from datetime import date, time, timedelta
from typing import Any, NamedTuple

from seqgym.core.errors import UsageError
from seqgym.data.examples import Reading
from seqgym.data.reading.columns import Columns
from seqgym.data.reading.formats.cells import Converted, Rows
from seqgym.data.reading.formats.prompts import read_sheet
from seqgym.data.reading.names import role_of
from seqgym.data.reading.packing import Allowance
from seqgym.data.reading.records import text_error
from seqgym.data.reading.splits import concatenated, labelled, split_named

_BYTES_IN_A_CELL = 8
_MOST_TITLES = 50
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


class _Sheet(NamedTuple):
    title: str
    rows: Rows


def read_workbook(
    content: bytes, name: str, columns: Columns, header: int | None, allowance: Allowance
) -> Reading:
    """The sheets that are named for splits, or else the one that holds a table."""
    visible = _sheets(content, name, allowance, columns.rules.as_shown)
    if not (sheets := [sheet for sheet in visible if sheet.rows]):
        raise UsageError(f"{name} holds no examples: its visible sheets are empty.")
    tables = [sheet for sheet in sheets if len(sheet.rows[0][1]) > columns.has_targets] or sheets
    chosen = [sheet for sheet in tables if split_named(sheet.title)]
    has_splits = len(chosen) > 1 and "train" in [split_named(sheet.title) for sheet in chosen]
    if not has_splits:
        fitting = [s for s in tables if any(columns.are_in(r) for _, r in s.rows[:_MOST_TITLES])]
        tables = fitting or tables
        if columns.rules.strict:
            named = [s for s in tables if split_named(s.title)]
            tables = named or [*filter(_has_header, tables)] or tables
        chosen = ([s for s in tables if split_named(s.title) == "train"] or tables)[:1]
    titles = [sheet.title for sheet in chosen]
    unread = [repr(sheet.title) for sheet in tables if sheet.title not in titles]
    if unread and not has_splits:
        columns.rules.refuse(
            f"{name} has tables in the sheets {', '.join([*map(repr, titles), *unread[:6]])}. "
            "Hide those that you do not mean, or name the sheets train, valid and test."
        )
    if not has_splits:
        return _read(chosen[0], name, columns, header)
    parts = [labelled(_read(s, f"{name} ({s.title})", columns, header), s.title) for s in chosen]
    return concatenated(parts, name)._replace(form="Excel, a sheet for each split")


def _has_header(sheet: _Sheet) -> bool:
    roles = ([role_of(cell) for cell in row] for _, row in sheet.rows[:_MOST_TITLES])
    return any(sum(role not in (None, "other") for role in row) > 1 for row in roles)


def _read(sheet: _Sheet, origin: str, columns: Columns, header: int | None) -> Reading:
    return read_sheet(origin, sheet.rows, f"Excel, sheet {sheet.title!r}", columns, header)


def _sheets(content: bytes, name: str, allowance: Allowance, fills_merged: bool) -> list[_Sheet]:
    from defusedxml import DefusedXmlException
    from openpyxl import load_workbook

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:  # It enforces the listed sizes.
            allowance.require(sum(member.file_size for member in archive.infolist()))
            if "[Content_Types].xml" not in archive.namelist():
                raise UsageError(
                    f"{name} is a zip archive, and no Excel workbook. Unpack it, or save it as "
                    ".xlsx, CSV or TSV."
                )
        with warnings.catch_warnings(action="ignore"):  # Of styles and the like that it skips.
            book = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            visible = (sheet for sheet in book.worksheets if sheet.sheet_state == "visible")
            return [_sheet(sheet, name, allowance, fills_merged) for sheet in visible]
    except (UsageError, MemoryError):
        raise
    except Exception as error:  # openpyxl lets through whatever its parsers raise.
        cause = error.__cause__ or error
        if isinstance(cause, DefusedXmlException):
            raise UsageError(f"{name} declares XML entities, which are not expanded.") from None
        raise UsageError(
            f"{name} is no Excel workbook, or is damaged ({str(cause)[:200]}). Save it again, as "
            ".xlsx, CSV or TSV."
        ) from None


def _sheet(sheet: Any, name: str, allowance: Allowance, fills_merged: bool) -> _Sheet:
    """With rows of one width, as Excel saves them in CSV."""
    rows: Rows = []
    sheet.reset_dimensions()  # Some programs declare fewer rows than they write.
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = list(_texts(row))
        allowance.spend(_BYTES_IN_A_CELL * (1 + len(cells)) + sum(map(len, cells)))
        if problem := next(filter(None, map(text_error, filter(None, cells))), None):
            raise UsageError(f"A cell in row {number} of {name} {problem}.")
        while cells and not cells[-1].strip():
            cells.pop()
        rows += [(number, cells)] if cells else []
    width = max((len(cells) for _, cells in rows), default=0)
    allowance.require(_BYTES_IN_A_CELL * width * len(rows))
    for _, cells in rows:
        cells += [""] * (width - len(cells))
    if fills_merged:
        _fill_merged(sheet, rows, allowance)
    return _Sheet(sheet.title, rows)


def _fill_merged(sheet: Any, rows: Rows, allowance: Allowance) -> None:
    """A cell that spans rows is in each of them. One that spans columns is in the first."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:  # A read-only sheet does not list its merged cells.
        ranges = _MERGED.findall(source.read())
    numbers = [number for number, _ in rows]
    for column, top, _, bottom in (range_boundaries(each.decode()) for each in ranges):
        spanned = rows[bisect(numbers, top - 1) : bisect(numbers, bottom)]
        allowance.spend(_BYTES_IN_A_CELL * len(spanned))
        if spanned and spanned[0][0] == top and column <= len(first := spanned[0][1]):
            allowance.spend(len(first[column - 1]) * len(spanned))
            for _, cells in spanned:
                cells[column - 1] = first[column - 1]


def _texts(row: Any) -> Iterator[str]:
    from openpyxl.utils.escape import unescape

    for cell in row:
        if (value := cell.value) is None:
            yield ""
        elif isinstance(value, str):
            yield unescape(value)  # As of a carriage return, which Excel writes as _x000D_.
        elif isinstance(value, bool):
            yield str(value).upper()
        elif isinstance(value, date | time | timedelta):
            yield Converted(str(value).upper().removesuffix(" 00:00:00"))
        else:
            text = str(value) if isinstance(value, int) else f"{value:.15g}"  # Excel's digits.
            as_shown = ("General", "@") if "." in text else ("General", "@", "0")
            yield text if cell.number_format in as_shown else Converted(text)
