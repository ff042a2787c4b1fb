"""From the rows of a user's data to examples: one for each source, in one split alone."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import regex

from seqgym.core.errors import UsageError
from seqgym.data.examples import Corpus, Example, clean, columns_of, joined, with_columns
from seqgym.data.reading.rules import Rules

ANY_COLUMN = "*"
"""In `group_by`, every column but that of the source."""

_OF_PROSE = regex.compile(
    r"""^[¿¡"“„«「\s]+ | [，。、？；：¿¡]
    | (?<=[\pL\pM]{2}\ ?) [\p{Term}…"”“»」\ ]++$ | (?<=[\pL\pM]{2}) \p{Term}(?=\ )
    | (?<=\w\ ?) [.?"”“»」\ ]++$""",
    regex.VERBOSE,
)
"""Marks around a sentence or after a word. Any other may be an operator, as in `5!` or `a-b`."""
_TOKEN = regex.compile(r"\p{Han}|\p{Hiragana}|[^\W\p{Han}\p{Hiragana}]+|\S")


def _wording(source: str) -> str:
    """Its words and signs, whatever their case and spacing, and the punctuation of prose."""
    text = " ".join(source.lower().replace("’", "'").split())
    return " ".join(_TOKEN.findall(_OF_PROSE.sub(" ", text))) or text


def without_overlap(files: Mapping[str, Sequence[Example]]) -> Sequence[Example]:
    """The training rows whose source is in no other split."""
    taken = {_wording(e.source) for name, rows in files.items() if name != "train" for e in rows}
    if not taken:
        return files["train"]
    if not (kept := [row for row in files["train"] if _wording(row.source) not in taken]):
        raise UsageError(
            "Every training source is also in the valid or test split, so nothing is left to train "
            "on. Give splits that differ, or keep_overlap=true to score on what is trained on."
        )
    return kept


def with_unlabelled(corpus: Corpus, rows: Sequence[Example], keeps_overlap: bool) -> Corpus:
    """With those rows in its training split, less any whose source it has held out."""
    taken = set() if keeps_overlap else {_wording(each.source) for each in corpus.held_out}
    kept = tuple(row for row in rows if _wording(row.source) not in taken)
    longer = {name: corpus.splits[name] + kept for name in ("train", "all")}
    return replace(corpus, splits={**corpus.splits, **longer})


def grouped(rows: Sequence[Example], columns: Collection[str], rules: Rules) -> list[Example]:
    """With one example for the rows that have the same source and agree in those columns."""
    if columns and rules.joins_rows:
        rows = _sharing_references(rows, columns)
    groups: dict[object, list[Example]] = {}
    for row in rows:
        groups.setdefault(_key(row, columns) if rules.joins_rows else row.source, []).append(row)
    return [joined(group, rules.joins_rows) for group in groups.values()]


def _sharing_references(rows: Sequence[Example], columns: Collection[str]) -> list[Example]:
    """Rows that only a column of references keeps apart have each other's, after their own."""
    keys = [_key(row, columns, skips_references=True) for row in rows]
    shared: dict[object, dict[str, None]] = {}
    for key, row in zip(keys, rows, strict=True):
        shared.setdefault(key, {}).update(dict.fromkeys(row.references))
    return [
        with_columns(Example(row.source, (*row.references, *shared[key])), columns_of(row))
        for key, row in zip(keys, rows, strict=True)
    ]


def _key(row: Example, columns: Collection[str], skips_references: bool = False) -> object:
    """Two chats may have the same text and other messages."""
    if type(row.source) is str and not columns:
        return row.source
    cells = {
        name: cell
        for name, cell in columns_of(row).items()
        if name in columns or (ANY_COLUMN in columns and name != "prompt")
        if not (skips_references and _is_reference(cell, row))
    }
    return row.source, repr(getattr(row.source, "__dict__", None)), repr(cells)


def _is_reference(cell: object, row: Example) -> bool:
    texts = cell if isinstance(cell, list | tuple) and cell else [cell]
    return all(clean(str(text)) in row.references for text in texts)
