"""Rows that a program holds: a list, a `datasets.Dataset`, or a dictionary of such splits."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self
from weakref import WeakValueDictionary

from seqgym.core.errors import UsageError, unknown
from seqgym.data.conversations import is_chat
from seqgym.data.examples import SPLIT_NAMES, SPLITS, Reading
from seqgym.data.reading.chats import MESSAGES
from seqgym.data.reading.columns import Columns
from seqgym.data.reading.records import Record, read_records

_MOST_VALUES = 50
_PROMPT = "prompt"
_KNOWN: WeakValueDictionary[str, "InMemory"] = WeakValueDictionary()


@dataclass(frozen=True)
class InMemory(Mapping[str, tuple[Any, ...]]):
    """A snapshot of the user's rows by split, which equals another of the same content."""

    digest: str
    _splits: Mapping[str, tuple[Any, ...]] = field(compare=False, repr=False)

    @classmethod
    def of(cls, data: Any) -> "InMemory":
        """Equal data gives the same object, so that environments share it."""
        if isinstance(data, cls):
            return data
        splits, digest = {}, hashlib.sha256()
        for split, rows in _by_split(data).items():
            splits[split] = tuple(_row(row, number) for number, row in enumerate(rows, 1))
            for part in (split, *splits[split]):
                digest.update(ascii(part).encode())
        return _KNOWN.setdefault(digest.hexdigest(), cls(digest.hexdigest(), splits))

    def __getitem__(self, split: str) -> tuple[Any, ...]:
        return self._splits[split]

    def __iter__(self) -> Iterator[str]:
        return iter(self._splits)

    def __len__(self) -> int:
        return len(self._splits)

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def read(self, columns: Columns) -> dict[str, Reading]:
        origin = "the {} data" if len(self) > 1 else "the data"
        return {
            split: read_rows(rows, origin.format(split), "in memory", columns)
            for split, rows in self.items()
        }


def read_rows(rows: Sequence[Any], origin: str, form: str, columns: Columns) -> Reading:
    """Each is a dictionary, a list of messages or of values, or a string."""
    if rows and isinstance(rows[0], str):
        if columns.wanted[1:]:
            raise UsageError(
                f"The rows of {origin} are strings, which have no column for target=. For a pandas "
                "table, give its to_dict('records')."
            )
        columns = columns.naming(_PROMPT, None)
    records = ((n, _record(row, n, rows[0], origin)) for n, row in enumerate(rows, 1))
    return read_records(records, origin, form, columns, "Row")


def held(data: Any) -> Any:
    """A `data` keyword that can be used more than once, as an iterator cannot."""
    is_rows = isinstance(data, Iterable) and not isinstance(data, str)
    return InMemory.of(data) if is_rows else data


def _by_split(data: Any) -> dict[str, Iterable[Any]]:
    splits: dict[str, Any] = {}
    for name, rows in data.items() if isinstance(data, Mapping) else [("train", data)]:
        if name not in SPLIT_NAMES:
            raise UsageError(
                f"In data: {unknown('split', name, SPLIT_NAMES)} If these are columns, give "
                "zip(sources, targets)."
            )
        if SPLIT_NAMES[name] in splits:
            raise UsageError(f"The data has two {SPLIT_NAMES[name]} splits: keep one.")
        if hasattr(rows, "iloc") and rows.ndim == 2:  # Its rows would be read as its headings.
            raise UsageError(f"The {name} data is a pandas table: give its to_dict('records').")
        if not isinstance(rows, Iterable) or isinstance(rows, str | bytes | Mapping):
            raise UsageError(f"The {name} data must be a list of pairs, not {type(rows).__name__}.")
        splits[SPLIT_NAMES[name]] = rows
    if "train" not in splits:
        raise UsageError("The data has no train split. Add one, or give a single list of pairs.")
    return {split: splits[split] for split in SPLITS if split in splits}


def _row(row: Any, number: int) -> Any:
    row = _copied(row)
    if not isinstance(row, tuple | dict | str):
        raise UsageError(
            f"Row {number} of the data is a {type(row).__name__}. Give (source, target) pairs, "
            "dictionaries or strings; for a pandas table, its to_dict('records')."
        )
    return row


def _copied(value: Any, depth: int = 3) -> Any:
    """Deep enough for a `translation` of lists, so that the user's later changes do not show."""
    if type(value) is str or not depth:
        return value
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _copied(item, depth - 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return tuple(_copied(item, depth - 1) for item in value)
    return value


def _record(row: Any, number: int, first: Any, origin: str) -> Record:
    if isinstance(row, str) != isinstance(first, str):
        raise UsageError(
            f"Row {number} of {origin} is a {type(row).__name__}, and the first is a "
            f"{type(first).__name__}. Give strings in every row, or in none."
        )
    if isinstance(row, str):
        return {_PROMPT: row}
    if is_chat(row):
        return {MESSAGES: row}
    if isinstance(row, dict):
        return row
    if len(first) > _MOST_VALUES:
        raise UsageError(
            f"Row 1 of {origin} has {len(first):,} values. For a list of sources and a list of "
            "targets, give zip(sources, targets)."
        )
    if len(row) > len(first):
        raise UsageError(
            f"Row {number} of {origin} has {len(row)} values, and the first has {len(first)}. "
            "Several references go in one list: (source, [first, second])."
        )
    return {str(place): cell for place, cell in enumerate(row, 1)}
