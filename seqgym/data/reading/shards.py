"""Files that are numbered parts of one: `train-00000-of-00002.parquet`, or `train.1.de`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from seqgym.data.examples import SPLIT_NAMES

_COUNTED = re.compile(r"(\d+)[-_]of[-_](\d+)(?:-[0-9a-f]{16})?")  # Hugging Face may add a hash.
_WORDS = "|".join([*SPLIT_NAMES, "part", "shard", "chunk"])
_NUMBERED = re.compile(rf"(?:(?<![a-z0-9])|{_WORDS})(\d+)(?![^-_.])")
_ALTERNATIVE = re.compile(r"(?<![a-z])(fold|cv|run|seed|v|version|ref|reference)[-_. ]*$")


def shards_in(files: Iterable[Path], sides: Sequence[str]) -> dict[Path, list[Path]]:
    """Each set of shards, in order, under its first one.

    Their names differ in one number. Unless they say how many they are, it must count from 0 or 1
    without a gap, which years and sizes do not. A number in one of the user's `sides`, such as
    `simple.0`, is no shard's.
    """
    sets: dict[tuple[Path, str, str, str], dict[int, Path]] = defaultdict(dict)
    numbered = tuple(mark + s.lower() for s in sides if re.search(r"\d", s) for mark in "-_.")
    for file in sorted(files):  # So one that was unpacked comes before its archive.
        name = file.name.lower().removesuffix(".gz")
        counted = _COUNTED.search(name)
        if name.removesuffix(".txt").endswith(numbered) and not counted:
            continue
        for match in [counted] if counted else _NUMBERED.finditer(name):
            if not _ALTERNATIVE.search(before := name[: match.start(1)]):
                total = match[2] if counted else ""
                key = (file.parent, before, total, name[match.end() :])
                sets[key].setdefault(int(match[1]), file)
    return {
        parts[min(parts)]: [parts[number] for number in sorted(parts)]
        for (_, _, total, _), parts in sets.items()
        if total or (len(parts) > 1 and min(parts) <= 1 and max(parts) - min(parts) < len(parts))
    }


def missing_from(shards: Sequence[Path]) -> str | None:
    """What is wrong, if their names say that there are more."""
    counted = _COUNTED.search(shards[0].name.lower())
    if not counted or len(shards) >= int(counted[2]):
        return None
    return (
        f"{shards[0]} is one of {int(counted[2])} shards, of which only {len(shards)} "
        f"{'is' if len(shards) == 1 else 'are'} there to be read. Give a folder with all of "
        "them, or take the count out of the names to read a part."
    )
