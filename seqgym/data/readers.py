"""Examples from parallel text, TSV and JSON Lines."""

import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from seqgym.data.examples import Example, clean
from seqgym.data.lines import read_lines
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
_HEADER_NAMES = {*_SOURCE_NAMES, *_TARGET_NAMES, "text", "translation", *_LANGUAGES.split()}


def read_parallel(source: Path, targets: Sequence[Path]) -> list[Example]:
    """One sentence per line; each target file gives one reference."""
    sources, columns = read_lines(source), [read_lines(target) for target in targets]
    for target, column in zip(targets, columns, strict=True):
        if len(column) != len(sources):
            raise UsageError(
                f"{source} has {len(sources)} lines and {target} has {len(column)}. "
                "Parallel files need one line for each pair."
            )
    rows = enumerate(zip(sources, *columns, strict=True), 1)
    return _examples(((line, cells[0], cells[1:]) for line, cells in rows), source)


def read_tsv(path: Path, source: str | None, targets: Sequence[str]) -> list[Example]:
    """Tab-separated cells. Quotes are text: sentences hold them bare."""
    rows = [(n, line.split("\t")) for n, line in enumerate(read_lines(path), 1) if line.strip()]
    if not rows:
        raise UsageError(f"{path} holds no examples.")
    first_line, first = rows[0]
    if len(first) == 1:
        raise UsageError(f"Line {first_line} of {path} has no tab. Separate the columns by tabs.")
    columns, has_header = _tsv_columns(path, first, source, targets)
    for line, cells in rows:
        if len(cells) != len(first):
            raise UsageError(
                f"Line {line} of {path} has {len(cells)} columns and line {first_line} has "
                f"{len(first)}. A cell cannot hold a tab or a line break; JSON Lines can."
            )
    body = rows[1:] if has_header else rows
    return _examples(
        ((line, cells[columns[0]], [cells[c] for c in columns[1:]]) for line, cells in body), path
    )


def read_jsonl(path: Path, source: str | None, targets: Sequence[str]) -> list[Example]:
    """One flat object per line. A target is a string or a list of them."""
    return _examples(_jsonl_rows(path, source, targets), path)


def _tsv_columns(
    path: Path, first: list[str], source: str | None, targets: Sequence[str]
) -> tuple[list[int], bool]:
    """The source's column, then the targets', and whether the row `first` is a header."""
    names = [_fold(cell) for cell in first]
    wanted = [name for name in [source, *targets] if name]
    if all(name.isdecimal() and name not in names for name in wanted):
        has_header = set(names) <= _HEADER_NAMES
        if not wanted:
            return _two_columns(path, first if has_header else [""] * len(first)), has_header
        numbers = [str(number) for number in range(1, len(first) + 1)]
        return _named_columns(path, numbers, source, targets), has_header
    return _named_columns(path, first, source, targets), True


def _two_columns(path: Path, names: Sequence[str]) -> list[int]:
    """Source and target where the user named neither: in order, unless the names say otherwise."""
    if len(names) != 2:
        raise UsageError(
            f"{path} has {len(names)} columns. Say which to read with source= and target= "
            "(--source and --target)."
        )
    is_swapped = _fold(names[0]) in _TARGET_NAMES or _fold(names[1]) in _SOURCE_NAMES
    return [1, 0] if is_swapped else [0, 1]


def _named_columns(
    path: Path, names: Sequence[str], source: str | None, targets: Sequence[str]
) -> list[int]:
    if source is None or not targets:
        raise UsageError(f"Give both source= and target= (--source and --target) for {path}.")
    columns = []
    for wanted in [source, *targets]:
        matches = [column for column, name in enumerate(names) if _fold(name) == _fold(wanted)]
        if not matches:
            raise UsageError(f"In {path}: {unknown('column', wanted, names)}")
        if len(matches) > 1:
            raise UsageError(f"{path} has {len(matches)} columns named {wanted!r}. Rename them.")
        columns += matches
    return columns


def _jsonl_rows(path: Path, source: str | None, targets: Sequence[str]) -> Iterator[Row]:
    keys: list[str] = []
    for line, text in enumerate(read_lines(path), 1):
        if not text.strip():
            continue
        where = f"Line {line} of {path}"
        record = _json_object(text, where)
        if not keys:
            names = list(record)
            named = source or targets
            columns = (
                _named_columns(path, names, source, targets) if named else _two_columns(path, names)
            )
            keys = [names[column] for column in columns]
        for key in keys[:2]:
            if key not in record:
                raise UsageError(f"{where} has no key {key!r}.")
        references = []
        for key in keys[1:]:
            value = record.get(key)
            items = value if isinstance(value, list) else [value]
            references += [_json_text(item, key, where) for item in items]
        yield line, _json_text(record[keys[0]], keys[0], where), references


def _json_object(text: str, where: str) -> dict[str, Any]:
    try:
        record = json.loads(text)
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", error)
        raise UsageError(f"{where} is not JSON ({reason}). Write one object per line.") from None
    if not isinstance(record, dict):
        raise UsageError(f"{where} is not a JSON object. Write one object per line.")
    return record


def _json_text(value: Any, key: str, where: str) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        raise UsageError(f"{where}: {key!r} must be a string, not {type(value).__name__}.")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise UsageError(f"{where}: {key!r} holds half of a surrogate pair.") from None
    return value


def _examples(rows: Iterable[Row], path: Path) -> list[Example]:
    """Clean the rows. A blank reference is left out; a pair with a blank side is reported."""
    examples, dropped = [], []
    for line, source, references in rows:
        example = Example(clean(source), tuple(filter(None, map(clean, references))))
        if example.source and example.references:
            examples.append(example)
        else:
            dropped.append(line)
    if not examples:
        raise UsageError(f"{path} holds no examples.")
    if dropped:
        lines = ", ".join(map(str, dropped[:5])) + (", ..." if len(dropped) > 5 else "")
        warnings.warn(
            f"Dropped {len(dropped)} of the pairs in {path} for a blank side (line {lines}).",
            stacklevel=2,
        )
    return examples


def _fold(name: str) -> str:
    return clean(name).casefold()
