"""Examples from records with named fields, whether a file or a program holds them."""

import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from numbers import Real
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.data.conversations import Conversation, is_chat
from seqgym.data.examples import Reading
from seqgym.data.reading.chats import (
    CONTEXT,
    MESSAGES,
    REPLY,
    chat_columns,
    require_text_reply,
    whole_chat,
    with_context,
    with_messages,
    without_reply,
)
from seqgym.data.reading.columns import FEWEST_CONSTANT, Columns, describe_columns, joined
from seqgym.data.reading.lines import LONGEST_LINE
from seqgym.data.reading.names import fold, role_of, stem_of
from seqgym.data.reading.rows import NoRowsError, Row, rest_of, to_reading
from seqgym.data.reading.splits import SPLIT, are_splits

Record = Mapping[str, Any]

_SAMPLE = 100
_SURROGATE = re.compile("[\ud800-\udfff]")


class Number(str):
    """As written in a JSON file, so that 1.50 does not become 1.5."""


def read_records(
    records: Iterator[tuple[int, Record]], origin: str, form: str, columns: Columns, unit: str
) -> Reading:
    """Each is flat, or has a `translation` object or `messages`.

    A source is a string or a list of messages. A target is that, or a list of strings.
    """
    splits: dict[int, str] = {}
    flat = _flattened(records, columns, splits)
    if not (seen := list(islice(flat, _SAMPLE))):
        raise NoRowsError(f"{origin} holds no examples.")
    names, guessed_from = list(seen[0][1]), []
    if columns.rules.unlabelled and columns.has_targets:  # The first may have no reference.
        names = [*dict.fromkeys(name for _, record in seen for name in record)]
    columns.keep_whole(names)
    if are_splits([*splits.values()]) and columns.rules.split_column:
        names = [name for name in names if fold(name) != SPLIT]
    chat = chat_columns([record for _, record in seen], columns)
    if chat and REPLY in chat.wanted:
        keys = dict.fromkeys(key for _, record in seen for key in record)
        columns.require_unrated(origin, keys, chat.wanted)
    columns = chat or columns
    if not (columns.wanted or columns.has_targets):
        columns = columns.guessed_source(origin, names, "key")
    elif not columns.wanted:
        constant = _constant(names, seen, flat) if len(names) > 2 else []
        source, *targets = (names[p] for p in columns.guessed(origin, names, "key", constant))
        columns, guessed_from = columns.naming(source, targets), names
    form += f", {describe_columns(columns.wanted, columns.source_count)}"
    every: Iterable[tuple[int, Record]] = chain(seen, flat)
    if fold(columns.wanted[0]) == MESSAGES:
        every = ((number, without_reply(record, columns)) for number, record in every)
    return to_reading(
        _rows(every, origin, columns, unit, guessed_from),
        origin,
        form,
        has_references=columns.needs_targets,
        is_verbatim=not columns.has_targets,
        keeps_space=columns.rules.white_space,
        splits=splits if SPLIT not in map(fold, columns.wanted) else None,
    )


def _flattened(
    records: Iterator[tuple[int, Record]], columns: Columns, splits: dict[int, str]
) -> Iterator[tuple[int, Record]]:
    """Notes in `splits` what each record says of its split."""
    for number, record in records:
        for key, value in record.items():
            if key.strip().lower() == SPLIT:
                splits[number] = sys.intern("" if value is None else str(value)[:80])
        if isinstance(languages := record.get("translation"), Mapping):
            others = {key: value for key, value in record.items() if key != "translation"}
            record = {**others, **languages} if columns.wanted else languages
        for name in columns.wanted:
            if "." in name and not columns.places_of(name, [*record]):
                record = {**record, **_nested(record, name)}
        yield number, with_messages(record, columns) if columns.rules.chats else record


def _nested(record: Record, name: str) -> dict[str, Any]:
    """The value that a dotted name leads to, under that name; nothing if there is no such key."""
    value: Any = record
    for part in map(fold, name.split(".")):
        if value is None:
            break
        if isinstance(value, list | tuple):
            value = {str(place): item for place, item in enumerate(value)}
        keys = (
            [key for key in value if fold(str(key)) == part] if isinstance(value, Mapping) else []
        )
        if not keys:
            return {}
        value = value[keys[0]]
    return {name: value}


def _constant(
    names: list[str], seen: list[tuple[int, Record]], rest: Iterator[tuple[int, Record]]
) -> list[int]:
    """The places of the keys that never change. It moves records from `rest` to `seen` to tell."""
    first = seen[0][1]
    same = [name for name in names if isinstance(first.get(name, ()), str | Real | None)]
    same = [name for name in same if all(each.get(name, ()) == first[name] for _, each in seen)]
    while same and (following := next(rest, None)):
        seen.append(following)
        same = [name for name in same if following[1].get(name, ()) == first[name]]
    return list(map(names.index, same)) if len(seen) >= FEWEST_CONSTANT else []


def _rows(
    records: Iterable[tuple[int, Record]],
    origin: str,
    columns: Columns,
    unit: str,
    guessed_from: list[str],
) -> Iterator[Row]:
    names: list[str] | None = None
    count = columns.source_count
    for number, record in records:
        if list(record) != names:
            names, where = list(record), f"{unit.lower()} {number} of {origin}"
            keys = [names[place] for place in columns.named(where, names, "key")]
            if guessed_from:
                keys += _more_references(names, guessed_from, columns.wanted[1], where)
            sources, targets = keys[:count], keys[count:]
        parts, references = [], []
        try:
            for key in sources:
                parts.append(_source(record, key, columns) if count == 1 else _text(record[key]))
            source = joined(parts)
            if columns.rules.plain_chats and not isinstance(source, Conversation):
                source = _checked(with_context(source, _for_template(record, keys)))
            for key in targets:
                if columns.rules.whole_chats and is_chat(record[key]):
                    require_text_reply(_plain(record[key]), source)
                references += _texts(record[key])
        except UsageError as error:
            raise UsageError(f"{unit} {number} of {origin}: {key!r} {error}.") from None
        if columns.keeps_rest:
            cells = {name: _plain(value) for name, value in record.items() if name != REPLY}
            yield number, source, references, rest_of(cells, sources, targets, source)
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


def _plain(value: Any) -> Any:
    """As `json.loads` or a `datasets.Dataset` gives it: with numbers, and lists for tuples."""
    if isinstance(value, Number):
        return json.loads(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _for_template(record: Record, read: list[str]) -> Record:
    return {k: _plain(v) for k, v in record.items() if fold(k) in CONTEXT and k not in read}


def _source(record: Record, key: str, columns: Columns) -> str:
    if not is_chat(value := record[key]):
        return _text(value)
    if columns.rules.whole_chats:
        row = _for_template(record, columns.wanted)
        return _checked(whole_chat(_plain(value), row, is_whole=REPLY in record))
    return _checked(Conversation.of(_plain(value)))


def _texts(value: Any) -> list[str]:
    if is_chat(value):
        return [_text(Conversation.of(value[-1:]).messages[0]["content"])]
    if not isinstance(value, list | tuple):
        return [_text(value)]
    if any(isinstance(item, Number | int) for item in value):
        raise UsageError("must be a string or a list of strings, not a list of numbers")
    return list(map(_text, value))


def text_error(text: str) -> str | None:
    """Why it cannot be a source or a reference, as the end of a sentence."""
    if len(text) > LONGEST_LINE:
        return f"has more than {LONGEST_LINE:,} characters, which is the limit"
    if "\0" in text or (not text.isascii() and _SURROGATE.search(text)):
        return "holds a NUL or half of a surrogate pair, which is not text"
    return None


def _checked(text: str) -> str:
    if problem := text_error(text):
        raise UsageError(problem)
    return text


def _text(value: Any) -> str:
    if isinstance(value, str):
        return str(_checked(value))
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, Real) and not isinstance(value, bool):
        return str(value)
    advice = ""
    if isinstance(value, dict) and "0" in value:
        advice = "; from pandas, save with orient='records', lines=True"
    elif isinstance(value, dict):
        advice = f"; add a dot and one of its keys: {', '.join(map(str, [*value][:12]))}"
    raise UsageError(f"must be a string, not {type(value).__name__}{advice}")
