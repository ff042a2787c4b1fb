"""Which files a path means, and which split each of them is."""

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from seqgym.core.errors import UsageError
from seqgym.data.examples import SPLIT_NAMES, SPLITS
from seqgym.data.reading.columns import Columns
from seqgym.data.reading.names import role_of, stem_of

SUFFIXES = {
    "table": (".tsv", ".csv", ".tab"),
    "jsonl": (".jsonl", ".ndjson"),
    "conllu": (".conllu", ".conll"),
}
_KNOWN = tuple(suffix for suffixes in SUFFIXES.values() for suffix in suffixes)
_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)})(?![a-z])")

_Labelled = dict[Path, str]
"""Files, each with what is left of its name without the split: `de` for `train.de.gz`."""


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_side(path: Path, side: str) -> bool:
    """Whether it is named like one side of parallel text, as `train.de` is for `de`."""
    return _ending(_label(path.name)) == side.lower()


def find_files(path: Path, columns: Columns, warn: bool = False) -> dict[str, list[Path]]:
    """For each split found: one file of pairs, or a source file and its target files."""
    if path.is_dir():
        return _files_in(path, columns, warn)
    stem = path.name
    if path.is_file():
        sides = "|".join(map(re.escape, columns.wanted))
        side = re.fullmatch(rf"(.+)[-_.](?:{sides})(?:\.txt)?(?:\.gz)?", stem, re.IGNORECASE)
        if not (sides and side):
            return {"train": [path]}
        stem = side[1]
    siblings = _listed(path.parent) if path.parent.is_dir() else []
    named = [file for file in siblings if re.match(rf"{re.escape(stem)}[-_.]", file.name)]
    if not named:
        raise UsageError(f"There is no file or folder {path}.")
    files = {file: _label(file.name[len(stem) :]) for file in named}
    if path.is_file() and not {name.lower() for name in columns.wanted[:2]} <= {*files.values()}:
        return {"train": [path]}
    return {"train": _choose(files, columns, f"{path.with_name(stem)}*")}


def _files_in(folder: Path, columns: Columns, warn: bool) -> dict[str, list[Path]]:
    listed = _listed(folder)
    by_split: dict[str, _Labelled] = {split: {} for split in SPLITS}
    for file in listed:
        if words := list(_SPLIT_WORD.finditer(name := file.name.lower())):
            word = words[-1]
            by_split[SPLIT_NAMES[word[1]]][file] = _label(name[: word.start()] + name[word.end() :])
    if not any(by_split.values()):
        endings = (*_KNOWN, *(f".{name.lower()}" for name in columns.wanted))
        by_split["train"] = {f: _label(f.name) for f in listed if suffix_of(f) in endings}
    if not by_split["train"]:
        raise UsageError(
            f"{folder} has no training file. Add one named like train.tsv, or parallel text such "
            "as train.de and train.en; or give the path of one file. Subfolders are not read."
        )
    train = _choose(by_split["train"], columns, f"the training files of {folder}")
    labels = {by_split["train"][file] for file in train}
    kinds = {*_KNOWN, *map(suffix_of, train), *(f".{name.lower()}" for name in columns.wanted)}
    files, notes = {"train": train}, []
    is_by_role = len(train) > 1 and not columns.wanted
    for split in SPLITS[1:]:
        usable = {
            file: label
            for file, label in by_split[split].items()
            if suffix_of(file) in kinds
            or label in (*labels, "txt", "json")
            or (is_by_role and role_of(_ending(label)) in ("source", "target"))
        }
        if not usable:
            continue
        alike = {file: label for file, label in usable.items() if label in labels}
        is_whole = len(train) == 1 and alike
        files[split] = _choose(
            alike if is_whole else usable, columns, f"{split} in {folder}", labels
        )
        first = files[split][0]
        if len(train) > len(files[split]) == 1 and suffix_of(first) not in (*_KNOWN, ".json"):
            raise UsageError(
                f"{first} has no file of the other side beside it. Add that, or move this one away "
                f"to have the {split} split cut from the training files."
            )
        if usable[first] not in (*labels, suffix_of(first)[1:]):
            notes.append(f"The {split} split is read from {first}.")
    read = {file.name.removesuffix(".gz") for group in files.values() for file in group}
    unread = [
        f.name for f in listed if suffix_of(f) in kinds and f.name.removesuffix(".gz") not in read
    ]
    unread += [
        f"{p.name}/"
        for p in sorted(folder.iterdir())
        if p.name.lower() in SPLIT_NAMES and p.is_dir()
    ]
    if unread and (missing := [split for split in SPLITS if split not in files]):
        notes.append(
            f"{folder} has no {' or '.join(missing)} file, so those examples are cut from the "
            f"training file. These files are not read: {', '.join(unread[:6])}. To use one, "
            f"name it like {missing[-1]}{suffix_of(train[0])}."
        )
    elif of_splits := [name for name in unread if _SPLIT_WORD.search(name.lower())]:
        notes.append(f"These files of {folder} are not read: {', '.join(of_splits[:6])}.")
    for note in notes if warn else []:
        warnings.warn(note, stacklevel=2)
    return files


def _choose(
    files: _Labelled, columns: Columns, what: str, usual: Sequence[str] | set[str] = ()
) -> list[Path]:
    """Among the files of one split. `usual` has the labels of the training files."""
    sides = columns.wanted or _sides_by_role(files)
    found = [_with_suffix(files, side.lower(), what, usual) for side in sides]
    names = [side if file else "" for side, file in zip(sides, found, strict=True)]
    tables = [file for file in files if suffix_of(file) in _KNOWN]
    if sides and all(found[:2]):
        if columns.wanted:
            columns.named(what, [*dict.fromkeys(names)], "file suffix")
        return [file for file in found if file]
    if tables:
        plain = [file for file in tables if files[file] == suffix_of(file)[1:]]
        return [_only(plain or tables, what)]
    if len(files) == 1 and not any(found):
        return list(files)
    suffixes = sorted(set(files.values()))
    if columns.wanted:
        columns.named(what, suffixes, "file suffix")
    raise UsageError(
        f"For {what}, say which to read with source= and target= (--source and --target). "
        f"The suffixes are: {', '.join(suffixes)}."
    )


def _sides_by_role(files: _Labelled) -> list[str]:
    """As for `train.src` and `train.tgt`, or `test.src`, `test.ref0` and `test.ref1`."""
    ends = sorted(set(map(_ending, files.values())))
    sources, targets = ([end for end in ends if role_of(end) == r] for r in ("source", "target"))
    is_clear = len(sources) == 1 and len(set(map(stem_of, targets))) == 1
    return sources + targets if is_clear else []


def _with_suffix(
    files: _Labelled, suffix: str, what: str, usual: Sequence[str] | set[str]
) -> Path | None:
    ending = [
        f for f, label in files.items() if re.search(rf"(^|[-_.]){re.escape(suffix)}$", label)
    ]
    exact = [f for f in ending if files[f] in usual] or [f for f in ending if files[f] == suffix]
    return _only(exact or ending, what) if ending else None


def _only(files: list[Path], what: str) -> Path:
    """A file that was unpacked beside its archive is the same file."""
    files = [f for f in files if not (f.suffix == ".gz" and f.with_suffix("") in files)]
    if len(files) > 1:
        raise UsageError(
            f"Both {files[0].name} and {files[1].name} could be {what}: join them, or keep one."
        )
    return files[0]


def _label(rest: str) -> str:
    label = re.sub(r"[-_. ]+(?=[-_.])", "", rest.lower().removesuffix(".gz")).strip("-_. ")
    return label.removesuffix(".txt")


def _ending(label: str) -> str:
    return re.split(r"[-_.]", label)[-1]


def _listed(folder: Path) -> list[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise UsageError(f"Cannot read {folder}: {error.strerror}.") from None
    # Hidden files, and the lock that Excel keeps beside an open one.
    return [path for path in paths if not (path.name.startswith((".", "~$")) or path.is_dir())]
