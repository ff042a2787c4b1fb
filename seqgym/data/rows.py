"""What the file readers share: choosing columns, and turning rows into examples."""

import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from seqgym.data.examples import Example, clean
from seqgym.errors import UsageError, unknown

Row = tuple[int, str, Sequence[str]]
"""A line number, a source and its references, before cleaning."""

_SOURCE_NAMES = {"source", "src", "input", "prompt", "question"}
_TARGET_NAMES = {"target", "tgt", "trg", "output", "reference", "references", "ref", "answer"}
_LANGUAGES = (
    "ar arabic cs czech de german en english es spanish fi finnish fr french hi hindi it italian "
    "ja japanese ko korean nl dutch pl polish pt portuguese ro romanian ru russian sv swedish "
    "tr turkish uk ukrainian zh chinese"
)
HEADER_NAMES = {*_SOURCE_NAMES, *_TARGET_NAMES, "text", "translation", *_LANGUAGES.split()}


class Columns:
    """Chooses the source and target columns in each file of one corpus."""

    def __init__(self, source: str | None, targets: Sequence[str]) -> None:
        if bool(source) != bool(targets):
            raise UsageError("Give both source= and target= (--source and --target), or neither.")
        self.wanted = [source, *targets] if source else []
        """The user's names: the source, then the targets."""
        self._first_names: list[str] = []

    def places(self, path: Path, names: Sequence[str]) -> list[int]:
        """Where in `names` the source is, and then the targets. A nameless column is ""."""
        if not self.wanted:
            return self._unnamed(path, list(map(fold, names)))
        places = []
        for wanted in self.wanted:
            matches = [place for place, name in enumerate(names) if fold(name) == fold(wanted)]
            if not matches:
                raise UsageError(f"In {path}: {unknown('column', wanted, names)}")
            if len(matches) > 1:
                raise UsageError(f"{path} has {len(matches)} columns named {wanted!r}: rename one.")
            places += matches
        return places

    def _unnamed(self, path: Path, names: list[str]) -> list[int]:
        """In order, unless the names say otherwise, or an earlier file had them the other way."""
        if len(names) != 2:
            raise UsageError(
                f"{path} has {len(names)} columns. Say which to read with source= and target= "
                "(--source and --target)."
            )
        if names[0] != names[1] and set(names) == set(self._first_names):
            return [names.index(name) for name in self._first_names]
        is_swapped = names[0] in _TARGET_NAMES or names[1] in _SOURCE_NAMES
        if all(names) and not self._first_names:
            self._first_names = names[::-1] if is_swapped else names
        return [1, 0] if is_swapped else [0, 1]


def to_examples(rows: Iterable[Row], path: Path) -> list[Example]:
    """Clean the rows. A blank reference is left out; a pair with a blank side is reported."""
    examples, dropped = [], []
    for line, source, references in rows:
        example = Example(clean(source), tuple(filter(None, map(clean, references))))
        if example.source and example.references:
            examples.append(example)
        else:
            dropped.append(line)
    if not examples:
        raise UsageError(f"{path} holds no examples: no line has both a source and a reference.")
    if dropped:
        lines = ", ".join(map(str, dropped[:5])) + (", ..." if len(dropped) > 5 else "")
        warnings.warn(
            f"Dropped {len(dropped)} of the pairs in {path} for a blank side (line {lines}).",
            stacklevel=2,
        )
    return examples


def fold(name: str) -> str:
    """Column names match whatever their case and surrounding space."""
    return clean(name).casefold()
