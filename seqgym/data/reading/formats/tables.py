"""Examples from rows of cells: finding the header, and the columns under it."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence

from seqgym.core.errors import UsageError
from seqgym.data.examples import Reading, clean
from seqgym.data.reading.chats import with_context
from seqgym.data.reading.columns import FEWEST_CONSTANT, Columns, describe_columns, joined
from seqgym.data.reading.formats.cells import Cells, Rows, has_indents, refuse_converted
from seqgym.data.reading.names import fold, is_name, role_of, task_role_of
from seqgym.data.reading.rows import Row, rest_of, to_reading
from seqgym.data.reading.splits import SPLIT, are_splits

_MOST_TITLES = 50
_MOST_PAIRLIKE_TITLES = 3
_ATTRIBUTION = re.compile(r"\s*CC[- ]?(BY|0)\b.*Attribution")


def read_table(origin: str, cells: Cells, columns: Columns, header: int | None) -> Reading:
    """`header` is its line, 0 if there is none, or None to tell from the content."""
    rows = cells.rows
    columns.keep_whole([cell for _, row in rows[:_MOST_TITLES] for cell in row])
    widths = Counter(len(row) for _, row in rows if len(row) > 1)
    if not widths:
        raise UsageError(f"{origin} holds no examples: no row has a {cells.separator} in it.")
    width = widths.most_common(1)[0][0]
    place = _header(rows, origin, columns, width) if header is None else _given(rows, header)
    line, names = (0, []) if place is None else rows[place]
    titles, body = ([], rows) if place is None else (rows[:place], rows[place + 1 :])
    width = max(len(names), 2) if names else width

    def is_source(cell: str) -> bool:
        return columns.rules.unlabelled and any(map(str.isalnum, cell))

    dropped = {
        "standing above the header (see header=)": [n for n, row in titles if _filled(row) > 1],
        "repeating the header": [n for n, row in body if row == names],
        "being a rule": [n for n, row in body[:1] if _is_rule(row)],
        "having one cell": [n for n, row in body if len(row) == 1 and not is_source(row[0])],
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
        if cells.separator != "tab":  # The rest is more likely the end of a sentence.
            columns.rules.refuse(problem)
        warnings.warn(f"{problem} The further cells of such rows are not read.", stacklevel=2)
    for _, row in body:
        row += [""] * (width - len(row))
    split = next((place for place, name in enumerate(names) if fold(name) == SPLIT), None)
    splits = None if split is None else {number: row[split] for number, row in body}
    is_apart = splits and are_splits([*splits.values()]) and columns.rules.split_column
    places = _places(origin, names, body, columns, width, split if is_apart else None)
    chosen = [names[p].strip() if p < len(names) else f"column {p + 1}" for p in places]
    count = columns.source_count
    sources, targets = places[:count], places[count:]
    form = f"{cells.form}, header={line}, {describe_columns(chosen, count)}"
    headings = {place: name.strip() for place, name in enumerate(names) if name.strip()}

    def pick(number: int, row: list[str]) -> Row:
        source = joined([row[place] for place in sources])
        references = [row[place] for place in targets]
        if columns.rules.plain_chats:
            others = {name: row[p] for p, name in headings.items() if p not in places}
            try:
                source = with_context(source, others)
            except UsageError as error:
                raise UsageError(f"Line {number} of {origin}: the prompt {error}.") from None
        if not columns.keeps_rest:
            return number, source, references
        cells = {name: row[place] for place, name in headings.items()}
        prompt = source if targets else clean(source)
        return number, source, references, rest_of(cells, chosen[:count], chosen[count:], prompt)

    picked, splits = (pick(*row) for row in body), None if split in places else splits
    texts = [row[place] for _, row in body for place in places]
    refuse_converted(origin, texts, columns.rules)
    is_code = columns.rules.white_space and cells.separator != "pipe" and has_indents(texts)
    return to_reading(
        picked, origin, form, dropped, columns.needs_targets, splits=splits, keeps_space=is_code
    )


def _places(
    origin: str, names: list[str], body: Rows, columns: Columns, width: int, split: int | None
) -> list[int]:
    """`split` is the place of a column that holds the names of splits."""
    if columns.are_numbers(width):
        return columns.named(origin, [str(place + 1) for place in range(width)])
    if columns.wanted:
        try:
            return columns.named(origin, names)
        except UsageError as error:
            raise UsageError(f"{error} Columns also have numbers, from 1 to {width}.") from None
    names = names + [""] * (width - len(names))
    used = [p for p in range(width) if p != split and any(row[p].strip() for _, row in body)]
    if not any(names) and columns.rules.task_names:
        used = _without_tatoebas(used, body)
    if len(used) < 2:
        raise UsageError(f"{origin} holds no examples: it needs two columns with text in them.")
    # With no header, the first row may still be one.
    rows = [row for _, row in (body if any(names) or len(body) <= FEWEST_CONSTANT else body[1:])]
    constant = [n for n, place in enumerate(used) if _is_constant(place, rows)]
    rest = [place for n, place in enumerate(used) if n not in constant and not names[place]]
    if any(all(row[place].strip().isdigit() for row in rows) for place in rest):
        constant = []  # What is left could be ids.
    guess = columns.guessed(origin, [names[place] for place in used], constant=constant)
    return [used[place] for place in guess]


def _without_tatoebas(places: list[int], body: Rows) -> list[int]:
    """Tatoeba's pairs come with an attribution after them, or with an id before each sentence."""
    if len(places) == 3 and all(
        _ATTRIBUTION.match(cell) for _, row in body if (cell := row[places[2]])
    ):
        return places[:2]
    are_ids = [all(row[place].strip().isdigit() for _, row in body) for place in places]
    return places[1::2] if are_ids == [True, False, True, False] else places


def _is_constant(place: int, rows: Sequence[Sequence[str]]) -> bool:
    """A few blanks do not count, but a column that is mostly blank may hold further references."""
    cells = (cell for row in rows if (cell := row[place].strip()))
    first, count = next(cells, ""), 1
    for cell in cells:
        if cell != first and fold(cell) != fold(first):
            return False
        count += 1
    return count >= FEWEST_CONSTANT and 2 * count > len(rows)


def _given(rows: Rows, line: int) -> int | None:
    places = (place for place, (number, _) in enumerate(rows) if number >= line)
    return next(places, len(rows) - 1) if line else None


def _header(rows: Rows, origin: str, columns: Columns, width: int) -> int | None:
    """Its place among the rows. Above it there may be titles."""
    top = [place for place, (_, row) in enumerate(rows[:_MOST_TITLES]) if _filled(row) > 1]
    if not top:
        return None
    if columns.wanted and not columns.are_numbers(width):
        return next((place for place in top if columns.are_in(rows[place][1])), top[0])
    labels = _labels([rows[p][1] for p in top], width) if columns.rules.constant_columns else {}
    given, rows = rows, [(line, _without(labels, row)) for line, row in rows[: top[0] + 200]]
    for place in top[: _MOST_PAIRLIKE_TITLES + 1]:
        below = [row for _, row in rows[place + 1 : place + 21]]
        # In a list of words, "de" or "answer" may be an entry, so there only the first row counts.
        is_word_list = 2 * sum(map(_could_be_header, below)) > len(below)
        row = rows[place][1]
        is_alone = not any(_has_usual_names(other, loosely=True) for other in below)
        if _has_usual_names(row, loosely=is_alone) and (place == top[0] or not is_word_list):
            return place
        is_first = place == top[0] and columns.rules.task_names
        if is_first and _could_be_header(row) and _headings(row) > is_word_list:
            return place
        if _heads_splits(row, below) and columns.rules.split_column:
            return place
    first, *below = (row for _, row in rows[top[0] : top[0] + 200])
    if _is_counted(first) and not any("".join(row).isdigit() for row in below):
        return top[0]
    suspects = [place for place in top if _has_usual_names(rows[place][1], loosely=False)]
    if _could_be_header(first) and 50 * sum(map(_could_be_header, below)) < len(below):
        suspects.append(top[0])
    if columns.rules.task_names and _could_be_header(first) and _headings(first):
        suspects.append(top[0])
    if len(first) >= width and any(first[p] and label for p, label in labels.items()):
        suspects.append(top[0])
    if suspects:
        line, row = given[suspects[0]]
        columns.rules.refuse(
            f"Line {line} of {origin} ({', '.join(row[:4])}) could be a header or an example. If "
            f"it names the columns, give header={line} (--header), or two of the names as source "
            "and target. If not, give header=0."
        )
    return None


def _labels(rows: Sequence[Sequence[str]], width: int) -> dict[int, str | None]:
    """The columns that label the rows: each with its one value, or None if it names languages."""
    distinct = {tuple(map(fold, row)) for row in rows if len(row) == width}
    labels: dict[int, str | None] = {}
    for place in range(width if width > 2 and len(distinct) > 1 else 0):
        cells = [row[place] for row in distinct]
        value, count = Counter(cells).most_common(1)[0]
        if value and count >= max(2, len(cells) - 1):
            labels[place] = value
        elif count > 1 and 3 * sum(role_of(cell) == "language" for cell in cells) > 2 * len(cells):
            labels[place] = None
    return labels


def _without(labels: Mapping[int, str | None], row: Sequence[str]) -> list[str]:
    """With blanks for its labels, since `deu` and `eng` in every row do not make a header."""
    cells = list(row)
    for place, label in labels.items():
        cell = "".join(row[place : place + 1])
        if fold(cell) == label or (role_of(label or cell) == role_of(cell) == "language"):
            cells[place] = ""
    return cells


def _heads_splits(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    places = (place for place, cell in enumerate(row) if fold(cell) == SPLIT)
    return any(are_splits([each[p] for each in below if p < len(each)]) for p in places)


def _has_usual_names(row: Sequence[str], loosely: bool) -> bool:
    """Two different ones. A sentence such as `Hi` or `Answer it` does not make a header."""
    names = {fold(cell) for cell in row if role_of(cell)}
    if loosely:
        names |= {fold(cell) for cell in row if role_of(cell, loosely) and _is_compound(cell)}
    return len(names) > 1


def _headings(row: Sequence[str]) -> int:
    """How many different cells are written like the name of a column of text.

    A language's code, such as `hi` or `it`, is too often a word.
    """
    roles = {fold(cell): role_of(cell) or task_role_of(cell) for cell in row if is_name(cell)}
    return sum(
        role in ("source", "target") or name == "rejected" or (role == "language" and len(name) > 3)
        for name, role in roles.items()
    )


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
