"""Examples, and a corpus of them in splits."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from seqgym.core.storage import digest_of_list
from seqgym.data.conversations import Conversation
from seqgym.data.holding_out import hold_out, hold_out_alike

SplitName = Literal["train", "valid", "test", "all"]
SPLITS = ("train", "valid", "test")
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["valid", "val", "dev", "validation"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
}
"""The aliases of each split."""


class Example(NamedTuple):
    """A source and its references as read: NFC, trimmed, none of them empty.

    An unlabelled example has no references. In a corpus of those alone, a source may be untrimmed.
    """

    source: str
    references: tuple[str, ...]


class _WithColumns(Example):
    """It equals the plain example and unpacks like it, so no hash of a split changes."""

    columns: dict[str, Any]
    rows: tuple[str, ...] = ()
    """If it was joined from several rows, the first reference of each."""


def with_columns(example: Example, columns: Mapping[str, Any]) -> Example:
    """The example with the rest of its row. The column `prompt` is its source as it was given."""
    if not columns:
        return example
    extended = _WithColumns(*example)
    extended.columns = dict(columns)
    return extended


def columns_of(example: Example) -> Mapping[str, Any]:
    return example.columns if isinstance(example, _WithColumns) else {}


def rows_of(example: Example) -> tuple[str, ...]:
    """The texts that an agent imitates for it: one for each of its rows."""
    return getattr(example, "rows", ()) or ("".join(example.references[:1]),)


def joined(rows: Sequence[Example], imitates_all: bool) -> Example:
    """One example with the references of all the rows, and the other columns of the first."""
    if len(rows) == 1 and len({*rows[0].references}) == len(rows[0].references):
        return rows[0]
    example = _WithColumns(rows[0].source, tuple(dict.fromkeys(references_of(rows))))
    example.columns = dict(columns_of(rows[0]))
    if imitates_all:
        example.rows = tuple(text for row in rows if row.references for text in rows_of(row))
    return example


def fill_columns(examples: Sequence[Example]) -> None:
    """Give each example None for the columns that only others have, as a `Dataset` would."""
    blanks = dict.fromkeys(name for example in examples for name in columns_of(example))
    for example in examples:
        if isinstance(example, _WithColumns):
            example.columns = blanks | example.columns


class Trimmed(str):
    """A trimmed text that remembers its white space, which a pretrained model reads in code."""

    whole: str

    @classmethod
    def of(cls, text: str, whole: str) -> "Trimmed":
        kept = cls(text)
        kept.whole = unicodedata.normalize("NFC", whole)
        return kept


def trimmed(text: str) -> str:
    """The same as `clean`, but `untrimmed` undoes it."""
    cleaned, whole = clean(text), untrimmed(text)
    return Trimmed.of(cleaned, whole) if cleaned and cleaned != whole else cleaned


def untrimmed(text: str) -> str:
    if isinstance(text, Trimmed):
        return text.whole
    return text if type(text) is Conversation else unicodedata.normalize("NFC", text)


def clean(text: str) -> str:
    """The one normalization that text gets. Messages stay as they are."""
    return text if type(text) is Conversation else unicodedata.normalize("NFC", text).strip()


class Reading(NamedTuple):
    """The examples that a reader found in a file."""

    origin: str
    form: str
    """How it was read, for display."""
    examples: tuple[Example, ...]
    dropped: Mapping[str, Sequence[int]]
    """For each reason, the numbers of the lines."""
    labels: tuple[tuple[int, str], ...] = ()
    """If the file says which split each example is in: its line, and what is said there."""

    def drops(self) -> list[str]:
        return [
            f"{len(lines):,} row{'s' * (len(lines) > 1)} for {reason}, at "
            f"{', '.join(map(str, lines[:5]))}{', ...' * (len(lines) > 5)}"
            for reason, lines in self.dropped.items()
        ]


@dataclass(frozen=True, eq=False)
class Corpus:
    """The splits `train`, `valid`, `test` and `all`."""

    splits: Mapping[str, tuple[Example, ...]]
    held_out: tuple[Example, ...] = ()
    """Examples of `valid` and `test` that the vocabularies and the length cap must cover too."""
    readings: Mapping[str, Reading] = field(default_factory=dict)
    """Of a user's data, by split."""
    given: tuple[Example, ...] = ()
    """Those that a user gave apart. The cap and the outputs' alphabet cover their references."""
    notes: tuple[str, ...] = ()
    """What became of the rows that were read, in sentences."""

    @classmethod
    def from_files(
        cls,
        files: Mapping[str, Sequence[Example]],
        join_paraphrases: bool = False,
        folds: bool = False,
    ) -> "Corpus":
        """A corpus from `train` and any of the other two; those missing are cut from `train`.

        With `join_paraphrases`, sources that share a reference go to the same part. If it
        `folds`, so do texts that differ only in case and punctuation.
        """
        splits = {name: tuple(files[name]) for name in SPLITS if name in files}
        missing = [name for name in SPLITS if name not in files]
        train, *others = splits.values()
        splits["all"] = sum(others, train)
        if missing:
            taken = {example.source for part in others for example in part}
            moved = (
                hold_out_alike(train, missing, taken)
                if folds
                else hold_out(train, missing, taken, join_paraphrases)
            )
            for name in ["train", *missing]:
                splits[name] = tuple(e for e in train if moved.get(e.source, "train") == name)
        return cls(splits, held_out=tuple(e for name in missing for e in splits[name]))

    @classmethod
    def covering(cls, files: Mapping[str, Sequence[Example]]) -> "Corpus":
        """From all three files, such that the references of each can be generated."""
        return replace(cls.from_files(files), held_out=(*files["valid"], *files["test"]))

    @classmethod
    def from_readings(cls, readings: Mapping[str, Reading]) -> "Corpus":
        files = {split: reading.examples for split, reading in readings.items()}
        return replace(cls.from_files(files), readings=readings)

    @cached_property
    def has_references(self) -> bool:
        """Whether any training example has one."""
        return any(example.references for example in self.splits["train"])

    @cached_property
    def columns_hash(self) -> str | None:
        """Of the rows' other columns, if any were kept. An object counts by its class alone."""
        rows = [columns_of(example) for name in SPLITS for example in self.splits[name]]
        text = json.dumps(rows, default=lambda value: type(value).__name__, skipkeys=True)
        return hashlib.sha256(text.encode()).hexdigest() if any(rows) else None

    @cached_property
    def hashes(self) -> dict[str, str]:
        """The sha256 of each split's examples, whatever files they were read from."""
        return {name: digest_of_list(self.splits[name]) for name in SPLITS}


class CorpusSource:
    """The base of frozen dataclasses whose fields are the keywords of one kind of corpus."""

    def stamp(self) -> tuple[str, ...]:
        """A cache key that changes whenever `read` would give other examples."""
        return ()

    def read(self) -> Corpus:
        raise NotImplementedError


def sources_of(examples: Iterable[Example]) -> list[str]:
    return [example.source for example in examples]


def references_of(examples: Iterable[Example]) -> list[str]:
    return [reference for example in examples for reference in example.references]
