"""Examples from tab-separated text."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from seqgym.data.examples import Example
from seqgym.data.lines import read_lines
from seqgym.data.rows import HEADER_NAMES, Columns, fold, to_examples
from seqgym.errors import UsageError

Table = list[tuple[int, list[str]]]
"""Line numbers and their cells."""

_QUOTED = re.compile(r'"[^"]*(?:""[^"]*)*"')


def read_tsv(path: Path, columns: Columns) -> list[Example]:
    """One example per line, under a header or none."""
    table = [(n, line.split("\t")) for n, line in enumerate(read_lines(path), 1) if line.strip()]
    wanted = columns.wanted
    table = _without_titles(_unquoted(table, path), wanted)
    if not table:
        raise UsageError(f"{path} holds no examples.")
    first_line, first = table[0]
    if len(first) == 1:
        raise UsageError(f"Line {first_line} of {path} has no tab. Separate the columns by tabs.")
    for line, cells in table:
        if len(cells) != len(first):
            raise UsageError(
                f"Line {line} of {path} has {len(cells) - 1} tabs and line {first_line} has "
                f"{len(first) - 1}. A cell cannot hold a tab or a line break; JSON Lines can."
            )
    width = len(first)
    while width > 2 and not any(cells[width - 1].strip() for _, cells in table):
        width -= 1

    names = first[:width]
    has_header = _is_header(names, wanted)
    if not wanted:
        names = names if has_header else [""] * width
    elif all(name.isdecimal() and name not in names for name in wanted):
        names = [str(place + 1) for place in range(len(first))]
    else:
        has_header = True
    source, *targets = columns.places(path, names)
    body = table[1:] if has_header else table
    return to_examples(((n, row[source], [row[t] for t in targets]) for n, row in body), path)


def _is_header(cells: Sequence[str], wanted: Sequence[str]) -> bool:
    names = {fold(cell) for cell in cells} - {""}
    has_wanted = bool(wanted) and names >= set(map(fold, wanted))
    return len(names) > 1 and (has_wanted or names <= HEADER_NAMES)


def _without_titles(table: Table, wanted: Sequence[str]) -> Table:
    """Rows of one cell above a header are no examples."""
    for place, (_, cells) in enumerate(table):
        if sum(bool(cell.strip()) for cell in cells) > 1:
            return table[place:] if _is_header(cells, wanted) else table
    return table


def _unquoted(table: Table, path: Path) -> Table:
    """Sentences hold bare quotes, so quotes are text unless the whole file shows a writer's hand.

    A spreadsheet wraps every cell that has a quote in it, and doubles the inner ones.
    """
    cells = [cell for _, row in table for cell in row if cell.strip()]
    with_quotes = [cell for cell in cells if '"' in cell]
    if not with_quotes or not all(map(_QUOTED.fullmatch, with_quotes)):
        return table
    if len(with_quotes) < len(cells) and not any('""' in cell for cell in with_quotes):
        warnings.warn(
            f"{len(with_quotes)} cells of {path} are wrapped in quotes, which are read as text. "
            "If a spreadsheet added them, save the pairs without quoting, or as JSON Lines.",
            stacklevel=2,
        )
        return table
    return [
        (line, [cell[1:-1].replace('""', '"') if '"' in cell else cell for cell in row])
        for line, row in table
    ]
