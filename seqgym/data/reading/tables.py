"""Examples from rows of cells: finding the header, and the columns under it."""

import warnings
from collections import Counter
from collections.abc import Sequence

from seqgym.core.errors import UsageError
from seqgym.data.examples import Reading, clean
from seqgym.data.reading.cells import Cells, Rows
from seqgym.data.reading.columns import Columns, warn_of_split_column
from seqgym.data.reading.lines import Text
from seqgym.data.reading.names import fold, is_name, role_of
from seqgym.data.reading.rows import Row, rest_of, to_reading

_MOST_TITLES = 50
_MOST_PAIRLIKE_TITLES = 3


def read_table(text: Text, cells: Cells, columns: Columns, header: int | None) -> Reading:
    """`header` is its line, 0 if there is none, or None to tell from the content."""
    rows, origin = cells.rows, text.name
    widths = Counter(len(row) for _, row in rows if len(row) > 1)
    if not widths:
        raise UsageError(f"{origin} holds no examples: no row has a {cells.separator} in it.")
    width = widths.most_common(1)[0][0]
    place = _header(rows, origin, columns, width) if header is None else _given(rows, header)
    line, names = (0, []) if place is None else rows[place]
    titles, body = ([], rows) if place is None else (rows[:place], rows[place + 1 :])
    width = max(len(names), 2) if names else width

    dropped = {
        "standing above the header (see header=)": [n for n, row in titles if _filled(row) > 1],
        "repeating the header": [n for n, row in body if row == names],
        "being a rule": [n for n, row in body[:1] if _is_rule(row)],
        "having one cell": [n for n, row in body if len(row) == 1],
    }
    gone = {number for numbers in dropped.values() for number in numbers}
    body = [(n, row) for n, row in body if n not in gone]
    if wide := next(((n, row) for n, row in body if _filled(row[width:])), None):
        problem = (
            f"Line {wide[0]} of {origin} has {len(wide[1])} cells, and the table has {width} "
            f"columns. A cell that holds a {cells.separator} must be in quotes (quotes=csv)."
        )
        if not columns.are_numbers(width):
            raise UsageError(
                f"{problem} If the rest is an extra column, choose by number, as in source=1 and "
                "target=2 (--source and --target)."
            )
        warnings.warn(f"{problem} The further cells of such rows are not read.", stacklevel=2)
    warn_of_split_column(origin, names)
    source, *targets = places = _places(origin, names, body, columns, width)
    chosen = [names[p].strip() if p < len(names) else f"column {p + 1}" for p in places]
    form = f"a table, {text.encoding}, {cells.form}, header={line}"
    form += f", {chosen[0]} -> {', '.join(chosen[1:]) or 'none'}"
    headings = {place: name.strip() for place, name in enumerate(names) if name.strip()}

    def pick(number: int, row: list[str]) -> Row:
        row += [""] * (width - len(row))
        references = [row[target] for target in targets]
        if not columns.keeps_rest:
            return number, row[source], references
        cells = {name: row[place] for place, name in headings.items()}
        return (
            number,
            row[source],
            references,
            rest_of(cells, chosen, row[source] if targets else clean(row[source])),
        )

    return to_reading((pick(*row) for row in body), origin, form, dropped, columns.has_targets)


def _places(origin: str, names: list[str], body: Rows, columns: Columns, width: int) -> list[int]:
    if columns.are_numbers(width):
        return columns.named(origin, [str(place + 1) for place in range(width)])
    if columns.wanted:
        try:
            return columns.named(origin, names)
        except UsageError as error:
            raise UsageError(f"{error} Columns also have numbers, from 1 to {width}.") from None
    names = names + [""] * (width - len(names))
    used = [p for p in range(width) if any(_filled(row[p : p + 1]) for _, row in body)]
    if len(used) < 2:
        raise UsageError(f"{origin} holds no examples: it needs two columns with text in them.")
    return [used[place] for place in columns.guessed(origin, [names[p] for p in used])]


def _given(rows: Rows, line: int) -> int | None:
    places = (place for place, (number, _) in enumerate(rows) if number >= line)
    return next(places, len(rows) - 1) if line else None


def _header(rows: Rows, origin: str, columns: Columns, width: int) -> int | None:
    """Its place among the rows. Above it there may be titles."""
    top = [place for place, (_, row) in enumerate(rows[:_MOST_TITLES]) if _filled(row) > 1]
    if not top:
        return None
    if columns.wanted and not columns.are_numbers(width):
        wanted = set(map(fold, columns.wanted[:2]))
        return next((p for p in top if wanted <= set(map(fold, rows[p][1]))), top[0])
    for place in top[: _MOST_PAIRLIKE_TITLES + 1]:
        below = [row for _, row in rows[place + 1 : place + 21]]
        # In a list of words, "de" or "answer" may be an entry, so there only the first row counts.
        is_word_list = 2 * sum(map(_could_be_header, below)) > len(below)
        row = rows[place][1]
        is_alone = not any(_has_usual_names(other, loosely=True) for other in below)
        if _has_usual_names(row, loosely=is_alone) and (place == top[0] or not is_word_list):
            return place
    first, *below = (row for _, row in rows[top[0] : top[0] + 200])
    if _is_counted(first) and not any("".join(row).isdigit() for row in below):
        return top[0]
    suspects = [place for place in top if _has_usual_names(rows[place][1], loosely=False)]
    if _could_be_header(first) and 50 * sum(map(_could_be_header, below)) < len(below):
        suspects.append(top[0])
    if suspects:
        line, row = rows[suspects[0]]
        warnings.warn(
            f"Line {line} of {origin} ({', '.join(row[:4])}) is read as an example. If it names "
            f"the columns, give header={line} (--header); if not, header=0.",
            stacklevel=2,
        )
    return None


def _has_usual_names(row: Sequence[str], loosely: bool) -> bool:
    """Two different ones. A sentence such as `Hi` or `Answer it` does not make a header."""
    names = {fold(cell) for cell in row if role_of(cell)}
    if loosely:
        names |= {fold(cell) for cell in row if role_of(cell, loosely) and _is_compound(cell)}
    return len(names) > 1


def _is_counted(row: Sequence[str]) -> bool:
    """As pandas heads columns that have no names."""
    cells = [cell for cell in row if cell]
    return cells == [str(number) for number in range(len(cells))]


def _is_rule(row: Sequence[str]) -> bool:
    """As under the header of a Markdown table."""
    return _filled(row) > 1 and all("---" in cell and not cell.strip("-: ") for cell in row if cell)


def _is_compound(cell: str) -> bool:
    words = fold(cell).replace("(", " ").replace(")", " ").split()
    return len(words) == 1 or all(role_of(word) for word in words)


def _could_be_header(row: Sequence[str]) -> bool:
    return all(is_name(cell) for cell in row if cell.strip())


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)
