"""What writing one tag for another costs: a user's dictionary or table."""

import csv
import io
import os
from collections.abc import Mapping
from pathlib import Path

from seqgym.core.errors import UsageError
from seqgym.core.settings import Share, checked

Costs = dict[str, dict[str, float]]
"""`costs[right][written]`, from 0 to 1. A mistake that is not listed costs 1."""


def checked_costs(costs: Mapping) -> Costs:
    """A plain, sorted copy. Keys may also be pairs `(right, written)`."""
    found: Costs = {}
    for key, row in costs.items():
        is_pair = isinstance(key, tuple) and len(key) == 2
        right, cells = (key[0], {key[1]: row}) if is_pair else (key, row)
        if not (isinstance(cells, Mapping) and all(isinstance(t, str) for t in (right, *cells))):
            raise UsageError(
                f"Cannot read the costs of {key!r}. Give the right tag, then the one written: "
                "{'VBP': {'VB': 0.2}}."
            )
        for written, value in cells.items():
            cost = checked(f"The cost of writing {written!r} for {right!r}", value, Share)
            if written == right and cost:
                raise UsageError(f"Writing {right!r} for itself must cost 0, not {value!r}.")
            if written != right:
                found.setdefault(right, {})[written] = cost
    return {right: dict(sorted(row.items())) for right, row in sorted(found.items())}


def parse_costs(text: str, path: str | os.PathLike) -> Costs:
    """A row for each right tag and a column for each written one. A blank cell is not listed."""
    first = text.lstrip("\r\n").partition("\n")[0]
    readings = {mark: next(csv.reader([first], delimiter=mark), []) for mark in "\t;,"}
    mark = max(readings, key=lambda mark: len(readings[mark]))
    try:
        table = list(csv.reader(io.StringIO(text, newline=""), delimiter=mark, strict=True))
    except csv.Error as error:
        raise UsageError(f'Cannot read {path}: {error}. Write a tag " as """".') from None
    rows = [[cell.strip() for cell in row] for row in table if "".join(row).strip()]
    if len(rows) < 2 or len(rows[0]) < 2:
        raise UsageError(
            f"{Path(path)} is not a table of costs: it needs a first row of the tags that are "
            "written, and a first column of the right ones."
        )
    (_, *columns), names = rows[0], [row[0] for row in rows[1:]]
    for tags in ([tag for tag in columns if tag], names):
        if twice := [tag for place, tag in enumerate(tags) if tag in tags[:place]]:
            raise UsageError(f"{path} has two rows or columns for {twice[0]!r}: keep one.")
    costs = {}
    for right, *cells in rows[1:]:
        filled = {place: cell.replace(",", ".") for place, cell in enumerate(cells) if cell}
        if not right or any(place >= len(columns) or not columns[place] for place in filled):
            raise UsageError(
                f"In {path}, the row {right!r} has a cost with no tag above or before it. "
                "The first row must begin with one cell for the corner."
            )
        costs[right] = {columns[place]: cell for place, cell in filled.items()}
    try:
        return checked_costs(costs)
    except UsageError as error:
        raise UsageError(f"In {path}: {error}") from None
