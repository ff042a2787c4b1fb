"""Examples from parallel text, plain or in WMT's SGML."""

from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

from seqgym.core.errors import UsageError
from seqgym.data.examples import Reading
from seqgym.data.reading.columns import Columns, describe_columns, joined
from seqgym.data.reading.formats.cells import has_indents
from seqgym.data.reading.formats.sgml import Key, Segments, is_sgml, read_sgml
from seqgym.data.reading.iwslt import without_metadata
from seqgym.data.reading.lines import Text, read_text
from seqgym.data.reading.rows import to_reading
from seqgym.data.reading.rules import Rules


def read_parallel(
    paths: Sequence[Path], encoding: str | None = None, columns: Columns | None = None
) -> Reading:
    """One sentence per line or segment. The first file has the sources, the others references.

    `columns` may say that the source is in more of them.
    """
    columns = columns or Columns((), ())
    count = columns.source_count
    texts = [read_text(path, encoding, columns.rules) for path in paths]
    texts = list(map(without_metadata, texts)) if columns.rules.iwslt else texts
    marked = [read_sgml(text) if is_sgml(text) and columns.rules.markup else [] for text in texts]
    order = marked[0][0] if marked[0] else None
    sides: list[list[str]] = []
    for place, (text, versions) in enumerate(zip(texts, marked, strict=True)):
        keys = _aligned(versions[0], order, text, texts[0], columns.rules) if versions else []
        # Those after the first are further translators, who may each have left out documents.
        own = [[each.get(key, (0, ""))[1] for key in keys] for each in versions] or [text.lines]
        sides += own if place >= count else own[:1]
        if len(sides[0]) != len(own[0]) and _filled(sides[0]) != _filled(own[0]):
            unit = "segment" if any(marked) else "line"
            raise UsageError(
                f"{texts[0].name} has {len(sides[0])} {unit}s and {text.name} has {len(own[0])}. "
                f"Parallel files need one {unit} for each pair."
            )
    lines = [line for line, _ in order.values()] if order else range(1, len(sides[0]) + 1)
    rows = zip(lines, zip_longest(*sides, fillvalue=""), strict=False)
    encodings = " and ".join(dict.fromkeys(text.encoding for text in texts))
    return to_reading(
        ((n, joined(row[:count]), row[count:]) for n, row in rows if "".join(row).strip()),
        describe_columns([texts[0].name, *(path.name for path in paths[1:])], count),
        f"parallel {'SGML' if any(marked) else 'text'}, {encodings}",
        has_references=columns.needs_targets,
        keeps_space=columns.rules.white_space and not any(marked) and any(map(has_indents, sides)),
    )


def _aligned(
    segments: Segments, order: Segments | None, text: Text, source: Text, rules: Rules
) -> list[Key]:
    """Their keys, in the order of the source's if those are the same."""
    if order and order.keys() == segments.keys():
        return list(order)
    if order and len(order) == len(segments):
        rules.refuse(
            f"The documents and segments of {source.name} and {text.name} have different ids, so "
            "they may not belong together. If they do, give them the same ids."
        )
    return list(segments)


def _filled(lines: list[str]) -> int:
    """How many lines there are, not counting blank ones at the end."""
    return next((n for n in range(len(lines), 0, -1) if lines[n - 1].strip()), 0)
