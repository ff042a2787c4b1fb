"""Examples from records with named fields: JSON Lines, and what a program holds in memory."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, chain
from numbers import Real
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.data.conversations import Conversation, is_chat
from seqgym.data.examples import Reading
from seqgym.data.reading.chats import MESSAGES, REPLY, chat_columns, without_reply
from seqgym.data.reading.columns import Columns, warn_of_split_column
from seqgym.data.reading.lines import LONGEST_LINE, Text
from seqgym.data.reading.names import fold, role_of, stem_of
from seqgym.data.reading.rows import Row, rest_of, to_reading

Record = Mapping[str, Any]
DEEPEST = 100
"""How far JSON may nest."""

_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_SURROGATE = re.compile("[\ud800-\udfff]")


class _Number(str):
    """As the file spells it, so that 1.50 does not become 1.5."""


_JSON = json.JSONDecoder(parse_float=_Number, parse_int=_Number)


def read_jsonl(text: Text, columns: Columns) -> Reading:
    """One object per line."""
    lines = ((number, line) for number, line in enumerate(text.lines, 1) if line.strip())
    records = ((n, _json_object(line, f"Line {n} of {text.name}")) for n, line in lines)
    return read_records(records, text.name, f"JSON Lines, {text.encoding}", columns, "Line")


def read_records(
    records: Iterator[tuple[int, Record]], origin: str, form: str, columns: Columns, unit: str
) -> Reading:
    """Each is flat, or has a `translation` object or `messages`.

    A source is a string or a list of messages. A target is that, or a list of strings.
    """
    flat = ((number, _flattened(record, columns)) for number, record in records)
    if not (first := next(flat, None)):
        raise UsageError(f"{origin} holds no examples.")
    names, guessed_from = list(first[1]), []
    warn_of_split_column(origin, names)
    columns = chat_columns(first[1], columns) or columns
    if not (columns.wanted or columns.has_targets):
        columns = columns.guessed_source(origin, names, "key")
    elif not columns.wanted:
        source, *targets = (names[place] for place in columns.guessed(origin, names, "key"))
        columns, guessed_from = columns.naming(source, targets), names
    form += f", {columns.wanted[0]} -> {', '.join(columns.wanted[1:]) or 'none'}"
    every: Iterable[tuple[int, Record]] = chain([first], flat)
    if fold(columns.wanted[0]) == MESSAGES:
        every = ((number, without_reply(record)) for number, record in every)
    rows = _rows(every, origin, columns, unit, guessed_from)
    has_references = columns.has_targets
    return to_reading(rows, origin, form, None, has_references, is_verbatim=not has_references)


def _rows(
    records: Iterable[tuple[int, Record]],
    origin: str,
    columns: Columns,
    unit: str,
    guessed_from: list[str],
) -> Iterator[Row]:
    names: list[str] | None = None
    for number, record in records:
        if list(record) != names:
            names, where = list(record), f"{unit.lower()} {number} of {origin}"
            keys = [names[place] for place in columns.named(where, names, "key")]
            keys += _more_references(names, guessed_from, keys[1], where) if guessed_from else []
        key, references = keys[0], []
        try:
            source = _source(record[key])
            for key in keys[1:]:
                references += _texts(record[key])
        except UsageError as error:
            raise UsageError(f"{unit} {number} of {origin}: {key!r} {error}.") from None
        if columns.keeps_rest:
            cells = {name: _plain(value) for name, value in record.items() if name != REPLY}
            yield number, source, references, rest_of(cells, keys, source)
        else:
            yield number, source, references


def _more_references(names: list[str], first: list[str], target: str, where: str) -> list[str]:
    """Of the keys that the first record lacks. One that would have changed the guess is refused."""
    known = set(map(fold, first))
    new = [n for n in names if fold(n) not in known and role_of(n) in ("source", "target")]
    for name in new:
        if stem_of(name) != stem_of(target):
            raise UsageError(
                f"The key {name!r} is in {where}, but not in the first. Say which keys to read "
                "with source= and target= (--source and --target)."
            )
    return new


def _flattened(record: Record, columns: Columns) -> Record:
    languages = record.get("translation")
    if not isinstance(languages, Mapping):
        return record
    others = {key: value for key, value in record.items() if key != "translation"}
    return {**others, **languages} if columns.wanted else languages


def _json_object(line: str, where: str) -> Record:
    if line.count("[") + line.count("{") > DEEPEST:
        brackets = re.findall(r"[][{}]", _STRING.sub("", line))
        if max(accumulate(1 if each in "[{" else -1 for each in brackets), default=0) > DEEPEST:
            raise UsageError(f"{where} nests more than {DEEPEST} deep, which is the limit.")
    advice = "Write one object per line, as pandas does with orient='records', lines=True."
    try:
        record = _JSON.decode(line)
    except json.JSONDecodeError as error:
        raise UsageError(f"{where} is not a JSON object ({error.msg}). {advice}") from None
    if not isinstance(record, dict):
        raise UsageError(f"{where} is not a JSON object. {advice}")
    return record


def _plain(value: Any) -> Any:
    """As `json.loads` or a `datasets.Dataset` gives it: with numbers, and lists for tuples."""
    if isinstance(value, _Number):
        return json.loads(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _source(value: Any) -> str:
    if not is_chat(value):
        return _text(value)
    _text(conversation := Conversation.of(_plain(value)))
    return conversation


def _texts(value: Any) -> list[str]:
    if is_chat(value):
        return [_text(Conversation.of(value[-1:]).messages[0]["content"])]
    if not isinstance(value, list | tuple):
        return [_text(value)]
    if any(isinstance(item, _Number | int) for item in value):
        raise UsageError("must be a string or a list of strings, not a list of numbers")
    return list(map(_text, value))


def _text(value: Any) -> str:
    if isinstance(value, str):
        if len(value) > LONGEST_LINE:
            raise UsageError(f"has more than {LONGEST_LINE:,} characters, which is the limit")
        if "\0" in value or (not value.isascii() and _SURROGATE.search(value)):
            raise UsageError("holds a NUL or half of a surrogate pair, which is not text")
        return str(value)
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, Real) and not isinstance(value, bool):
        return str(value)
    advice = "; from pandas, save with orient='records', lines=True" * isinstance(value, dict)
    raise UsageError(f"must be a string, not {type(value).__name__}{advice}")
