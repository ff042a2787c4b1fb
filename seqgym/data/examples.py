"""Examples, and a corpus of them in splits."""

import hashlib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from seqgym.storage import digest

SplitName = Literal["train", "valid", "test", "all"]
SPLITS = ("train", "valid", "test")
MOST_HELD_OUT = 2000


class Example(NamedTuple):
    """A source and its references as read: NFC, trimmed, none of them empty."""

    source: str
    references: tuple[str, ...]


def clean(text: str) -> str:
    """The one normalization that text gets."""
    return unicodedata.normalize("NFC", text).strip()


@dataclass(frozen=True, eq=False)
class Corpus:
    """The splits `train`, `valid`, `test` and `all`."""

    splits: Mapping[str, tuple[Example, ...]]
    held_out: tuple[Example, ...] = ()
    """The examples of the training file that `from_files` moved to `valid` or `test`."""

    @classmethod
    def from_files(cls, files: Mapping[str, Sequence[Example]]) -> "Corpus":
        """A corpus from `train` and any of the other two; those missing are cut from `train`.

        Each takes a tenth of the distinct sources, at most 2,000, chosen by their hash. So no
        source is in two of the parts, and the order of the lines does not matter.
        """
        missing = [name for name in SPLITS if name not in files]
        sources = sorted({e.source for e in files["train"]}, key=_hash) if missing else []
        size = min(MOST_HELD_OUT, max(1, len(sources) // 10)) if len(sources) > len(missing) else 0
        moved = {
            source: name
            for place, name in enumerate(missing)
            for source in sources[place * size : (place + 1) * size]
        }
        splits = {name: tuple(files[name]) for name in SPLITS if name in files}
        splits["all"] = tuple(example for part in splits.values() for example in part)
        for name in ["train", *missing]:
            splits[name] = tuple(e for e in files["train"] if moved.get(e.source, "train") == name)
        return cls(splits, held_out=tuple(e for name in missing for e in splits[name]))

    @cached_property
    def hashes(self) -> dict[str, str]:
        """The sha256 of each split's examples, whatever files they were read from."""
        return {name: digest(self.splits[name]) for name in SPLITS}


def sources_of(examples: Iterable[Example]) -> list[str]:
    return [example.source for example in examples]


def references_of(examples: Iterable[Example]) -> list[str]:
    return [reference for example in examples for reference in example.references]


def _hash(source: str) -> bytes:
    return hashlib.sha256(source.encode()).digest()
