"""The last step of every reader: from rows to examples, with a count of what was dropped."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.data.examples import Example, Reading, clean, trimmed, with_columns
from seqgym.data.reading.doubts import doubts

Row = tuple[int, str, Sequence[str]] | tuple[int, str, Sequence[str], Mapping[str, Any]]
"""A line number, a source and its references, before cleaning; then any columns that are kept."""


class NoRowsError(UsageError):
    """The file is valid but empty. One shard among others may be."""


def rest_of(
    cells: Mapping[str, Any], sources: Collection[str], targets: Collection[str], prompt: Any
) -> dict[str, Any]:
    """The columns that a reward function is given: all but a source that is one of them.

    A column of references keeps its name, unless that is the one under which they are all given.
    """
    prompt = getattr(prompt, "plain", None) or prompt
    gone = {*(sources if len(sources) == 1 else ()), *({"references"} & {*targets})}
    return {name: cell for name, cell in cells.items() if name not in gone} | {"prompt": prompt}


def to_reading(
    rows: Iterable[Row],
    origin: str,
    form: str,
    dropped: Mapping[str, list[int]] | None = None,
    has_references: bool = True,
    is_verbatim: bool = False,
    splits: Mapping[int, str] | None = None,
    keeps_space: bool = False,
) -> Reading:
    """Clean the rows, and warn of each drop. `dropped` has those that the reader made itself.

    A source that `is_verbatim` stays as it is, unless it is blank. `splits` has what the `split`
    column says in each line, by the time that its row is yielded.
    """
    examples, labels, drops = [], [], defaultdict(list, dropped or {})
    trim = trimmed if keeps_space else clean
    for row in rows:
        line, source, references = row[:3]
        example = Example(trim(source), tuple(filter(None, map(trim, references))))
        if example.source and (example.references or not has_references):
            example = example._replace(source=source) if is_verbatim else example
            examples.append(with_columns(example, row[3]) if len(row) == 4 else example)
            if splits is not None:
                labels.append((line, splits.get(line, "")))
        elif example.source:
            drops["a blank reference"].append(line)
        elif example.references or not has_references:
            drops["a blank source"].append(line)
        else:
            drops["a blank source and reference"].append(line)
    if not examples:
        wanted = "both a source and a reference" if has_references else "a source"
        advice = " For sources alone, give target=none." * ("a blank reference" in drops)
        raise UsageError(f"{origin} holds no examples: no row has {wanted}.{advice}")
    dropped = {reason: lines for reason, lines in drops.items() if lines}
    reading = Reading(origin, form, tuple(examples), dropped, tuple(labels))
    for note in [*(f"dropped {drop}." for drop in reading.drops()), *doubts(examples)]:
        advice = " If the reward needs none, unlabelled=keep keeps them." * (
            "blank reference" in note
        )
        warnings.warn(f"In {origin}: {note}{advice}", stacklevel=2)
    return reading
