"""Examples from JSON Lines."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seqgym.data.examples import Example
from seqgym.data.lines import read_lines
from seqgym.data.rows import Columns, Row, to_examples
from seqgym.errors import UsageError


def read_jsonl(path: Path, columns: Columns) -> list[Example]:
    """One flat object per line. A target is a string or a list of them."""
    return to_examples(_jsonl_rows(path, columns), path)


def _jsonl_rows(path: Path, columns: Columns) -> Iterator[Row]:
    keys: list[str] = []
    for line, text in enumerate(read_lines(path), 1):
        if not text.strip():
            continue
        where = f"Line {line} of {path}"
        record = _json_object(text, where)
        if not keys:
            names = list(record)
            if len(names) < 2:
                raise UsageError(f"{where} needs a key for the source and one for the target.")
            keys = [names[place] for place in columns.places(path, names)]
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
