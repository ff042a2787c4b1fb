"""Files that say which split each example is in, and several readings that make one."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

from seqgym.data.examples import SPLIT_NAMES, SPLITS, Example, Reading
from seqgym.data.reading.names import fold
from seqgym.data.reading.rules import Rules

SPLIT = "split"
"""The name of the column."""


def split_named(label: object) -> str | None:
    return SPLIT_NAMES.get(fold(label)) if isinstance(label, str) else None


def are_splits(labels: Sequence[object]) -> bool:
    """A column called `split` may also hold text, such as a sentence that was split in two."""
    filled = [label for label in labels if label and str(label).strip()]
    return 2 * sum(split_named(label) is not None for label in filled) > len(filled)


def labelled(reading: Reading, label: str) -> Reading:
    """With all of its examples in that split, as those of a sheet called `test` are."""
    return reading._replace(labels=((0, label),) * len(reading.examples))


def concatenated(readings: Sequence[Reading], origin: str) -> Reading:
    """The shards of a split, or the sheets of a workbook, as one."""
    if len(readings) == 1:
        return readings[0]
    dropped = {
        f"{reason} in {Path(each.origin).name}": lines
        for each in readings
        for reason, lines in each.dropped.items()
    }
    if any(each.labels for each in readings):
        readings = [each if each.labels else labelled(each, "") for each in readings]
    return Reading(
        origin,
        readings[0].form,
        tuple(chain.from_iterable(each.examples for each in readings)),
        dropped,
        tuple(chain.from_iterable(each.labels for each in readings)),
    )


def assign_splits(readings: Mapping[str, Reading], rules: Rules) -> dict[str, Reading]:
    """With the training file's examples in the splits that it names for them."""
    splits: dict[str, Reading] = {}
    for split, reading in readings.items():
        labels = [label for _, label in reading.labels]
        named = set(map(split_named, set(labels)))
        if named <= {split} or not any(labels):
            reason = None
        elif not rules.split_column:
            reason = "the run began before such fields were read (reader_version=1)"
        elif not are_splits(labels):
            reason = "its values are not train, valid, dev or test"
        elif split != "train":
            reason = f"the whole file is the {split} split"
        elif "train" not in named:
            reason = "no row is marked train"
        elif taken := [other for other in readings if other != split and other in named]:
            reason = f"the {taken[0]} split is given apart"
        else:
            splits |= _parts(reading, rules)
            continue
        unused = f"The field 'split' of {reading.origin} is not used, since {reason}."
        if reason and len(named) > 1:  # Rows that it holds apart would be mixed.
            rules.refuse(f"{unused} Mend its values, or rename it.")
        elif reason:
            warnings.warn(unused, stacklevel=2)
        splits[split] = reading._replace(labels=())
    return {split: splits[split] for split in SPLITS if split in splits}


def _parts(reading: Reading, rules: Rules) -> dict[str, Reading]:
    parts: dict[str, list[Example]] = defaultdict(list)
    unknown: dict[str, list[int]] = defaultdict(list)
    known = {label: split_named(label) for label in {label for _, label in reading.labels}}
    for example, (line, label) in zip(reading.examples, reading.labels, strict=True):
        if split := known[label]:
            parts[split].append(example)
        else:
            unknown[f"the split {label[:40]!r}, which is not train, valid or test"] += [line]
    for drop in reading._replace(dropped=unknown).drops()[:5]:
        rules.refuse(f"In {reading.origin} no split takes {drop}. Mend or remove those rows.")
    return {
        split: Reading(
            f"{reading.origin}, {split} split",
            reading.form,
            tuple(examples),
            {**reading.dropped, **unknown} if split == "train" else {},
        )
        for split, examples in parts.items()
    }
