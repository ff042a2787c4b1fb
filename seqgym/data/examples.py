"""Examples, and a corpus of them in splits."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

from seqgym.core.storage import digest_of_list
from seqgym.data.holding_out import hold_out

SplitName = Literal["train", "valid", "test", "all"]
SPLITS = ("train", "valid", "test")
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["valid", "val", "dev", "validation"], "valid"),
    **dict.fromkeys(["test", "testing"], "test"),
}
"""What people call each split."""


class Example(NamedTuple):
    """A source and its references as read: NFC, trimmed, none of them empty."""

    source: str
    references: tuple[str, ...]


def clean(text: str) -> str:
    """The one normalization that text gets."""
    return unicodedata.normalize("NFC", text).strip()


class Reading(NamedTuple):
    """What a reader made of a file."""

    origin: str
    form: str
    """How it was read, in words."""
    examples: tuple[Example, ...]
    dropped: Mapping[str, Sequence[int]]
    """For each reason, the numbers of the lines."""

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
    """The examples of the training file that `from_files` moved to `valid` or `test`."""
    readings: Mapping[str, Reading] = field(default_factory=dict)
    """Of a user's data, by split."""

    @classmethod
    def from_files(
        cls, files: Mapping[str, Sequence[Example]], join_paraphrases: bool = False
    ) -> "Corpus":
        """A corpus from `train` and any of the other two; those missing are cut from `train`.

        With `join_paraphrases`, sources that share a reference go to the same part.
        """
        splits = {name: tuple(files[name]) for name in SPLITS if name in files}
        missing = [name for name in SPLITS if name not in files]
        train, *others = splits.values()
        splits["all"] = sum(others, train)
        if missing:
            taken = {example.source for part in others for example in part}
            moved = hold_out(train, missing, taken, join_paraphrases)
            for name in ["train", *missing]:
                splits[name] = tuple(e for e in train if moved.get(e.source, "train") == name)
        return cls(splits, held_out=tuple(e for name in missing for e in splits[name]))

    @classmethod
    def from_readings(
        cls, readings: Mapping[str, Reading], join_paraphrases: bool = False
    ) -> "Corpus":
        files = {split: reading.examples for split, reading in readings.items()}
        return replace(cls.from_files(files, join_paraphrases), readings=readings)

    @cached_property
    def hashes(self) -> dict[str, str]:
        """The sha256 of each split's examples, whatever files they were read from."""
        return {name: digest_of_list(self.splits[name]) for name in SPLITS}


def sources_of(examples: Iterable[Example]) -> list[str]:
    return [example.source for example in examples]


def references_of(examples: Iterable[Example]) -> list[str]:
    return [reference for example in examples for reference in example.references]
