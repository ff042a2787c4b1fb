"""The last step of every reader: from rows to examples, with a count of what was dropped."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from seqgym.core.errors import UsageError
from seqgym.data.examples import Example, Reading, clean
from seqgym.data.reading.doubts import doubts

Row = tuple[int, str, Sequence[str]]
"""A line number, a source and its references, before cleaning."""


def to_reading(
    rows: Iterable[Row], origin: str, form: str, dropped: Mapping[str, list[int]] | None = None
) -> Reading:
    """Clean the rows, and warn of each drop. `dropped` has those that the reader made itself."""
    examples, drops = [], defaultdict(list, dropped or {})
    for line, source, references in rows:
        example = Example(clean(source), tuple(filter(None, map(clean, references))))
        if example.source and example.references:
            examples.append(example)
        elif example.source or example.references:
            drops["a blank reference" if example.source else "a blank source"].append(line)
        else:
            drops["a blank source and reference"].append(line)
    if not examples:
        raise UsageError(f"{origin} holds no examples: no row has both a source and a reference.")
    reading = Reading(origin, form, tuple(examples), {k: v for k, v in drops.items() if v})
    for note in [*(f"dropped {drop}." for drop in reading.drops()), *doubts(examples)]:
        warnings.warn(f"In {origin}: {note}", stacklevel=2)
    return reading
