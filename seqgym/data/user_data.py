"""A user's own corpus, in files or in memory."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, ClassVar

from seqgym.core.errors import UsageError
from seqgym.core.settings import Natural
from seqgym.data.examples import Corpus, Reading, fill_columns
from seqgym.data.reading.cells import Quotes, split_cells
from seqgym.data.reading.chats import MESSAGES, REPLY
from seqgym.data.reading.columns import Columns
from seqgym.data.reading.conllu import is_conllu, read_conllu
from seqgym.data.reading.layout import SUFFIXES, find_files, suffix_of
from seqgym.data.reading.lines import Text, peek, read_text, stamp_of
from seqgym.data.reading.memory import InMemory
from seqgym.data.reading.parallel import read_parallel
from seqgym.data.reading.prompts import read_prompts
from seqgym.data.reading.records import read_jsonl
from seqgym.data.reading.tables import read_table


@dataclass(frozen=True)
class ReadingOptions:
    """How to read the user's pairs. What is not given is told from their content."""

    source: str | int | None = None
    """The sources' column (a name, or a number from 1), key or file suffix."""
    target: str | int | tuple[str | int, ...] | None = None
    """The same for the references; several with commas between them, or none."""
    encoding: str | None = None
    """Of the files, such as cp1251. By default UTF-8, UTF-16 or Windows-1252."""
    separator: str | None = None
    """Between the cells of a table: tab, comma, semicolon, pipe, or the characters themselves."""
    header: Natural | bool | None = None
    """The line of a table that names its columns; 0 if none does."""
    quotes: Quotes | None = None
    """Whether a table's quotes are text, or wrap its cells as in CSV."""
    group: bool | None = None
    """Join the rows of one source into one example with several references."""

    def reading_keys(self) -> dict[str, Any]:
        """These options alone, without the fields that a subclass adds."""
        return {each.name: getattr(self, each.name) for each in fields(ReadingOptions)}


@dataclass(frozen=True)
class UserData(ReadingOptions):
    data: str | os.PathLike | Iterable | None = None
    """A file, a folder of `train`, `valid` and `test` files, or rows in memory."""
    keeps_columns: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if isinstance(self.data, str | os.PathLike):
            object.__setattr__(self, "data", str(Path(self.data).expanduser().absolute()))
        elif self.data is not None:
            object.__setattr__(self, "data", InMemory.of(self.data))

    def stamp(self) -> tuple[str, ...]:
        if isinstance(self.data, InMemory):
            return ()
        groups = find_files(self._path, self._columns()).values()
        return tuple(stamp_of(path) for group in groups for path in group)

    def read(self) -> Corpus:
        columns = self._columns()
        if isinstance(self.data, InMemory):
            readings = self.data.read(columns)
        else:
            files = find_files(self._path, columns, warn=True)
            readings = {split: self._read(paths, columns) for split, paths in files.items()}
        columns.require_all_found()
        if len({bool(reading.examples[0].references) for reading in readings.values()}) > 1:
            raise UsageError(
                "Some splits of the data have references, and some have none. Add them, or give "
                "target=none to read the sources alone."
            )
        if self.keeps_columns:
            fill_columns([example for each in readings.values() for example in each.examples])
        if self.group:
            readings = {split: reading.grouped() for split, reading in readings.items()}
        return Corpus.from_readings(readings, join_paraphrases=True)

    def is_treebank(self) -> bool:
        """Whether the training file is CoNLL-U."""
        if not (isinstance(self.data, str) and self._columns().has_targets):
            return False
        path, *others = find_files(self._path, self._columns())["train"]
        return not others and self._kind(path, peek(path)) == "conllu"

    @property
    def _path(self) -> Path:
        if not isinstance(self.data, str):
            raise UsageError("This environment needs data= (--data): a file or a folder of pairs.")
        return Path(self.data)

    def _columns(self) -> Columns:
        targets = self.target if self.target is not None else ()
        if isinstance(targets, str | int):
            targets = tuple(name.strip() for name in str(targets).split(","))
        names = [*map(str, targets)] or [REPLY] * (self.source == MESSAGES)
        return Columns(
            None if self.source is None else str(self.source),
            None if [*map(str.lower, names)] == ["none"] else names,
            self.keeps_columns,
        )

    def _read(self, paths: list[Path], columns: Columns) -> Reading:
        if len(paths) > 1 and columns.has_targets:
            return read_parallel(paths, self.encoding)
        text = read_text(paths[0], self.encoding)
        kind = self._kind(paths[0], text)
        if kind == "jsonl":
            return read_jsonl(text, columns)
        if not columns.has_targets:
            return read_prompts(paths[0], text, columns, self.separator, self.quotes, self.header)
        if kind == "conllu":
            return read_conllu(text, "upos")
        cells = split_cells(text, suffix_of(paths[0]), self.separator, self.quotes)
        text.lines.clear()  # The cells are a second copy of the file.
        return read_table(text, cells, columns, self.header)

    def _kind(self, path: Path, text: Text) -> str:
        kind = next((k for k, known in SUFFIXES.items() if suffix_of(path) in known), None)
        return kind or ("table" if self.separator else _kind_by_content(text))


@dataclass(frozen=True)
class UserDataWithColumns(UserData):
    """The same with every column kept, which costs memory and serves only a batched reward."""

    keeps_columns: ClassVar[bool] = True


def _kind_by_content(text: Text) -> str:
    first = next(filter(None, map(str.strip, text.lines)), "")
    if "\t" not in first and (
        first in ("{", "[") or "".join(first[:20].split())[:2] in ('{"', "[{")
    ):
        return "jsonl"
    return "conllu" if is_conllu(text) else "table"
