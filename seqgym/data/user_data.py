"""A user's own corpus, in files or in memory."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from seqgym.core.errors import UsageError
from seqgym.core.settings import Bounds, Natural
from seqgym.data.examples import Corpus, CorpusSource, Example, Reading, fill_columns
from seqgym.data.grouping import grouped, with_unlabelled, without_overlap
from seqgym.data.reading.chats import MESSAGES, REPLY
from seqgym.data.reading.columns import Columns
from seqgym.data.reading.doubts import faults
from seqgym.data.reading.files import FileReader
from seqgym.data.reading.formats.cells import Quotes
from seqgym.data.reading.layout import find_files
from seqgym.data.reading.memory import InMemory
from seqgym.data.reading.packing import stamp_of
from seqgym.data.reading.rules import READER_VERSION, Rules
from seqgym.data.reading.splits import assign_splits


@dataclass(frozen=True)
class ReadingOptions:
    """How to read the user's pairs. What is not given is detected from their content."""

    source: str | int | tuple[str | int, ...] | None = None
    """The sources' column (a name, or a number from 1), key, language or file suffix.
    Several, with commas between them, are joined into one source."""
    target: str | int | tuple[str | int, ...] | None = None
    """The same for the references; several with commas between them, or none."""
    encoding: str | None = None
    """Of the files, such as cp1251. A byte-order mark overrules it. By default it is detected, but
    name mac-latin2, mac-iceland, mac-turkish, and any Latin DOS page except cp850."""
    separator: str | None = None
    """Between the cells of a table: tab, comma, semicolon, pipe, or the characters themselves."""
    header: Natural | bool | None = None
    """The line of a table that names its columns; 0 if none does."""
    quotes: Quotes | None = None
    """Whether a table's quotes are text, or wrap its cells as in CSV."""
    group: bool | None = None
    """Join the rows of one source into one example with several references. On by default."""
    keep_overlap: bool | None = None
    """Keep the training rows whose source is also in the valid or test split."""

    def reading_keys(self) -> dict[str, Any]:
        """These options alone, without the fields that a subclass adds."""
        return {each.name: getattr(self, each.name) for each in fields(ReadingOptions)}


@dataclass(frozen=True)
class UserData(ReadingOptions, CorpusSource):
    data: str | os.PathLike | Iterable | None = None
    """A file, a folder of `train`, `valid` and `test` files, or rows in memory."""
    reader_version: Annotated[int, Bounds(1, READER_VERSION)] = READER_VERSION
    """A run stores it, so that its files always give the same examples."""
    group_by: tuple[str, ...] | None = None
    """The columns in which rows must agree to be joined. By default those that a reward reads."""
    plain_chats: bool | None = None
    """Whether a plain prompt gets its row's `system` and `tools`. By default for a chat model."""
    unlabelled: Literal["drop", "train", "keep"] | None = None
    """What becomes of rows with no reference. `train` keeps them for training alone. By default
    they are kept wherever the metrics need none."""
    keeps_columns: ClassVar[bool] = False

    def __post_init__(self) -> None:
        rules = Rules.of(self.reader_version)
        for key, usual in {
            "group": rules.joins_rows,
            "keep_overlap": not rules.parts_splits,
        }.items():
            if getattr(self, key) is None:
                object.__setattr__(self, key, usual)
        if isinstance(self.data, str | os.PathLike):
            object.__setattr__(self, "data", str(Path(self.data).expanduser().absolute()))
        elif self.data is not None:
            object.__setattr__(self, "data", InMemory.of(self.data))

    def stamp(self) -> tuple[str, ...]:
        if isinstance(self.data, InMemory):
            return ()
        splits = find_files(self._path, self._columns()).values()
        return tuple(stamp_of(path) for shards in splits for shard in shards for path in shard)

    def read(self) -> Corpus:
        columns = self._columns()
        if isinstance(self.data, InMemory):
            readings = self.data.read(columns)
        else:
            files, reader = find_files(self._path, columns, warn=True), self._reader(columns)
            readings = {split: reader.read(shards) for split, shards in files.items()}
        columns.require_all_found()
        for reading in readings.values():
            for fault in faults(reading.examples):
                columns.rules.refuse(f"In {reading.origin}: {fault}")
        readings = assign_splits(readings, columns.rules)
        has_any = {k: any(e.references for e in each.examples) for k, each in readings.items()}
        if len({*has_any.values()}) > 1 and not columns.rules.unlabelled:
            raise UsageError(
                "Some splits of the data have references, and some have none. Add them, or give "
                "target=none to read the sources alone."
            )
        if self.keeps_columns or self.group_by:
            fill_columns([example for each in readings.values() for example in each.examples])
        return self._corpus(readings, columns.rules)

    def _corpus(self, readings: Mapping[str, Reading], rules: Rules) -> Corpus:
        files: dict[str, Sequence[Example]] = {k: each.examples for k, each in readings.items()}
        notes = []
        if not self.keep_overlap:
            kept = without_overlap(files)
            if dropped := len(files["train"]) - len(kept):
                notes.append(f"Training rows left out as their source is held out: {dropped:,}.")
            files["train"] = kept
        if self.group:
            rows = sum(map(len, files.values()))
            files = {k: grouped(each, self.group_by or (), rules) for k, each in files.items()}
            if (examples := sum(map(len, files.values()))) < rows:
                notes.append(f"{rows:,} rows are grouped by source into {examples:,} examples.")
        unlabelled = [each for each in files["train"] if not each.references]
        if is_apart := self.unlabelled == "train" and len(unlabelled) < len(files["train"]):
            count = sum(not e.references for k, each in files.items() if k != "train" for e in each)
            notes += [f"Held-out rows left out as they have no reference: {count:,}."] * (count > 0)
            files = {k: [e for e in each if e.references] for k, each in files.items()}
            if not all(files.values()):
                raise UsageError("eval_metric needs references, and a held-out split has none.")
        corpus = Corpus.from_files(files, join_paraphrases=True, folds=rules.parts_splits)
        if is_apart:
            corpus = with_unlabelled(corpus, unlabelled, bool(self.keep_overlap))
        if rules.covers_splits:
            corpus = replace(corpus, given=(*files.get("valid", ()), *files.get("test", ())))
        return replace(corpus, readings=readings, notes=tuple(notes))

    def is_treebank(self) -> bool:
        """Whether the training file is CoNLL-U."""
        if not (isinstance(self.data, str) and (columns := self._columns()).has_targets):
            return False
        path, *others = find_files(self._path, columns)["train"][0]
        return not others and self._reader(columns).kind_of(path) == "conllu"

    @property
    def _path(self) -> Path:
        if not isinstance(self.data, str):
            raise UsageError("This environment needs data= (--data): a file or a folder of pairs.")
        return Path(self.data)

    def _columns(self) -> Columns:
        names = _names(self.target) or [REPLY] * (self.source == MESSAGES)
        return Columns(
            _names(None if self.source == "" else self.source),
            None if [*map(str.lower, names)] == ["none"] else names,
            self.keeps_columns or bool(self.group_by),
            Rules.of(self.reader_version)._replace(
                plain_chats=bool(self.plain_chats), unlabelled=self.unlabelled in ("train", "keep")
            ),
        )

    def _reader(self, columns: Columns) -> FileReader:
        return FileReader(columns, self.encoding, self.separator, self.quotes, self.header)


@dataclass(frozen=True)
class UserDataWithColumns(UserData):
    """The same with every column kept, which costs memory and only a batched reward needs."""

    keeps_columns: ClassVar[bool] = True


def _names(given: str | int | Iterable[str | int] | None) -> list[str]:
    if isinstance(given, str | int):
        return [name.strip() for name in str(given).split(",")]
    return [*map(str, given or ())]
