"""From the rows of a user's data to examples: one for each source, in one split alone."""

from collections.abc import Collection, Mapping, Sequence

from seqgym.core.errors import UsageError
from seqgym.data.examples import Example, clean, columns_of, joined
from seqgym.data.holding_out import folded
from seqgym.data.reading.rules import Rules

ANY_COLUMN = "*"
"""In `group_by`, every column but those of the source and the references."""


def without_overlap(files: Mapping[str, Sequence[Example]]) -> Sequence[Example]:
    """The training rows whose source is in no other split."""
    taken = {folded(row.source) for name, rows in files.items() if name != "train" for row in rows}
    if not taken:
        return files["train"]
    if not (kept := [row for row in files["train"] if folded(row.source) not in taken]):
        raise UsageError(
            "Every training source is also in the valid or test split, so nothing is left to train "
            "on. Give splits that differ, or keep_overlap=true to score on what is trained on."
        )
    return kept


def grouped(rows: Sequence[Example], columns: Collection[str], rules: Rules) -> list[Example]:
    """With one example for the rows that have the same source and agree in those columns."""
    groups: dict[object, list[Example]] = {}
    for row in rows:
        groups.setdefault(_key(row, columns) if rules.joins_rows else row.source, []).append(row)
    return [joined(group, rules.joins_rows) for group in groups.values()]


def _key(row: Example, columns: Collection[str]) -> object:
    """Two chats may have the same text and other messages."""
    if type(row.source) is str and not columns:
        return row.source
    cells = {
        name: cell
        for name, cell in columns_of(row).items()
        if name in columns
        or (ANY_COLUMN in columns and name != "prompt" and not _is_reference(cell, row))
    }
    return row.source, repr(getattr(row.source, "__dict__", None)), repr(cells)


def _is_reference(cell: object, row: Example) -> bool:
    texts = cell if isinstance(cell, list | tuple) and cell else [cell]
    return all(clean(str(text)) in row.references for text in texts)
