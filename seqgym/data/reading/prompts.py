"""Sources with no references, from plain lines or from a table."""

from pathlib import Path

from seqgym.core.errors import UsageError
from seqgym.data.examples import Reading
from seqgym.data.reading.cells import Cells, NoSeparatorError, Quotes, split_cells
from seqgym.data.reading.columns import Columns
from seqgym.data.reading.layout import SUFFIXES, is_side, suffix_of
from seqgym.data.reading.lines import Text
from seqgym.data.reading.names import fold, role_of
from seqgym.data.reading.rows import to_reading
from seqgym.data.reading.tables import read_table

_NO_SEPARATOR = "\x1f"
_MOST_TITLES = 4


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
    if not (suffix in SUFFIXES["table"] or separator or names_a_column):
        lines = [(n, [line]) for n, line in enumerate(text.lines, 1) if line.strip()]
        return _one_column(
            text, Cells(lines, "", "one to a line"), Columns(None, None), header or 0
        )
    first = next(filter(str.strip, text.lines), "")
    if separator or not _is_heading(first.strip('" '), columns):
        try:
            cells = split_cells(text, suffix, separator, quotes)
        except NoSeparatorError:
            pass
        else:
            return read_table(text, cells, _named(text, cells, columns, header), header)
    cells = split_cells(
        text, suffix, _NO_SEPARATOR, quotes or ("csv" if suffix == ".csv" else None)
    )
    return _one_column(text, cells._replace(form="one column"), columns, header)


def _is_heading(cell: str, columns: Columns) -> bool:
    return role_of(cell) == "source" or fold(cell) in map(fold, columns.wanted)


def _named(text: Text, cells: Cells, columns: Columns, header: int | None) -> Columns:
    """If the user named no column, the one with a usual name for sources."""
    if columns.wanted:
        return columns
    top = [row for n, row in cells.rows if n >= (header or 0) and len(row) > 1][:_MOST_TITLES]
    names = next((row for row in top if any(_is_heading(cell, columns) for cell in row)), [])
    return columns.guessed_source(text.name, names if header != 0 else [], "column")


def _one_column(text: Text, cells: Cells, columns: Columns, header: int | None) -> Reading:
    rows = [(number, _NO_SEPARATOR.join(row)) for number, row in cells.rows]
    if not rows:
        raise UsageError(f"{text.name} holds no examples.")
    is_by_name = bool(columns.wanted) and not columns.are_numbers(1)
    if header is None:
        header = rows[0][0] if is_by_name or _is_heading(rows[0][1], Columns(None, None)) else 0
    if is_by_name:
        columns.named(text.name, [cell for number, cell in rows if number == header])
    body = ((number, cell, ()) for number, cell in rows if number > header)
    form = f"sources alone, {text.encoding}, {cells.form}, header={int(header)}"
    return to_reading(body, text.name, form, has_references=False)
