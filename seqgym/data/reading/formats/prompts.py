"""Sources with no references, from plain lines or from a table."""

from contextlib import suppress
from pathlib import Path

from seqgym.data.examples import Reading
from seqgym.data.reading.columns import Columns
from seqgym.data.reading.file_names import SUFFIXES, suffix_of
from seqgym.data.reading.formats.cells import (
    SEPARATORS,
    Cells,
    NoSeparatorError,
    Quotes,
    Rows,
    refuse_converted,
    split_cells,
)
from seqgym.data.reading.formats.tables import read_table
from seqgym.data.reading.lines import Text
from seqgym.data.reading.names import role_of
from seqgym.data.reading.rows import to_reading
from seqgym.data.reading.sides import is_side

_NO_SEPARATOR = "\x1f"
_MOST_TITLES = 6


def read_prompts(
    path: Path,
    text: Text,
    columns: Columns,
    separator: str | None,
    quotes: Quotes | None,
    header: int | None,
) -> Reading:
    """A file is a table if its suffix or an option says so. Otherwise each line is a source."""
    suffix = suffix_of(path)
    names_a_column = bool(columns.wanted) and not is_side(path, columns.wanted[0])
    columns.keep_whole(text.lines[:_MOST_TITLES])
    if not (suffix in SUFFIXES["table"] or separator or names_a_column):
        lines = [(number, line) for number, line in enumerate(text.lines, 1) if line.strip()]
        return _below(header or 0, lines, text.name, f"{text.encoding}, one to a line")
    top = [line for line in text.lines if line.strip()][:_MOST_TITLES]
    heading = next((line for line in top if _is_heading(line.strip('" ,;\t'), columns)), None)
    if separator or heading is None or columns.source_count > 1:
        with suppress(NoSeparatorError):
            cells = split_cells(text, suffix, separator, quotes, columns.rules)
            return read_table(text.name, cells, _named(text.name, cells, columns, header), header)
    # A spreadsheet may end each row with a separator.
    separator = next((mark for mark in ",;\t" if mark in (heading or "")), _NO_SEPARATOR)
    quotes = quotes or ("csv" if suffix == ".csv" else None)
    cells = split_cells(text, suffix, separator, quotes, columns.rules)
    mark = SEPARATORS.get(cells.separator, separator)
    rows = [(number, mark.join(filter(None, row))) for number, row in cells.rows]
    return _one_column(text.name, rows, f"{text.encoding}, one column", columns, header)


def read_sheet(origin: str, rows: Rows, form: str, columns: Columns, header: int | None) -> Reading:
    """From rows that come in cells already, whether of sources alone or of pairs."""
    cells = Cells(rows, "second cell", form)
    if columns.has_targets:
        return read_table(origin, cells, columns, header)
    filled = [(number, [*filter(str.strip, row)]) for number, row in cells.rows]
    if any(len(row) > 1 for _, row in filled):
        return read_table(origin, cells, _named(origin, cells, columns, header), header)
    return _one_column(origin, [(n, row[0]) for n, row in filled], cells.form, columns, header)


def _one_column(
    origin: str, rows: list[tuple[int, str]], form: str, columns: Columns, header: int | None
) -> Reading:
    if header is None:
        header = next((n for n, cell in rows[:_MOST_TITLES] if _is_heading(cell, columns)), 0)
    if columns.wanted and not columns.are_numbers(1):
        columns.named(origin, [cell for number, cell in rows if number >= header][:1])
    refuse_converted(origin, (cell for number, cell in rows if number > header), columns.rules)
    return _below(header, rows, origin, form)


def _is_heading(cell: str, columns: Columns) -> bool:
    if columns.wanted and not columns.are_numbers(1):
        return bool(columns.places_of(columns.wanted[0], [cell]))
    return role_of(cell) == "source"


def _named(origin: str, cells: Cells, columns: Columns, header: int | None) -> Columns:
    """If the user named no column, the one with a usual name for sources."""
    if columns.wanted:
        return columns
    top = [row for n, row in cells.rows if n >= (header or 0) and len(row) > 1][:_MOST_TITLES]
    names = next((row for row in top if any(_is_heading(cell, columns) for cell in row)), [])
    return columns.guessed_source(origin, names if header != 0 else [], "column")


def _below(header: int, rows: list[tuple[int, str]], origin: str, form: str) -> Reading:
    body = ((number, cell, ()) for number, cell in rows if number > header)
    above = {"standing above the header (see header=)": [n for n, _ in rows if n < header]}
    form = f"sources alone, {form}, header={int(header)}"
    return to_reading(body, origin, form, above, has_references=False)
