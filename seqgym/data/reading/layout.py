"""Which files a path means, and which split each of them is."""

import re
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path

from seqgym.core.errors import UsageError
from seqgym.data.examples import SPLIT_NAMES, SPLITS
from seqgym.data.reading.columns import Columns
from seqgym.data.reading.file_names import (
    DOCUMENTS,
    PLAIN,
    SGML,
    SPLIT_WORD,
    SUFFIXES,
    Labelled,
    files_of,
    is_in_language,
    label_of,
    last_word,
    split_of,
    stem_and_side,
    suffix_of,
)
from seqgym.data.reading.iwslt import iwslt_files
from seqgym.data.reading.names import matching, role_of
from seqgym.data.reading.shards import missing_from, shards_in
from seqgym.data.reading.sides import choose_files

Shards = list[list[Path]]
"""Those of one split, each one file of pairs, or the source's files and then the targets'."""


def find_files(path: Path, columns: Columns, warn: bool = False) -> dict[str, Shards]:
    """The files of each split that is found."""
    notes: list[str] = []
    if path.is_dir():
        if columns.rules.iwslt and (talks := iwslt_files(path, columns)):
            return talks
        listed = files_of(path)
        if columns.rules.wide_layouts and "train" not in {split_of(file.name) for file in listed}:
            listed += [file for folder in _folders_of_splits(path) for file in files_of(folder)]
    elif not (listed := _with_its_stem(path, columns)):
        if warn and (note := missing_from([path])):
            columns.rules.refuse(note)
        return {"train": [[path]]}
    shards = shards_in(listed, columns.wanted) if columns.rules.wide_layouts else {}
    later = {file for parts in shards.values() for file in parts[1:]}
    later |= {file.with_name(f"{file.name}.gz") for file in later}
    listed = [file for file in listed if file not in later]
    if path.is_dir():
        files = _files_in(path, listed, columns, shards, notes)
    else:
        stem = _stem(path, columns)
        labelled = {file: label_of(file.name[len(stem) :]) for file in listed}
        files = {"train": choose_files(labelled, columns, f"{path.with_name(stem)}*")}
    found = {split: _with_shards(first, shards) for split, first in files.items()}
    for side in (side for each in found.values() for side in zip(*each, strict=True)):
        if warn and (note := missing_from(side)):
            columns.rules.refuse(note)
    for note in notes if warn else []:
        warnings.warn(note, stacklevel=2)
    return found


def _with_shards(first: list[Path], shards: Mapping[Path, list[Path]]) -> Shards:
    sides = [shards.get(file, [file]) for file in first]
    for side in sides:
        if len(side) != len(sides[0]):
            raise UsageError(
                f"The shards that begin with {first[0]} are {len(sides[0])}, and those that begin "
                f"with {side[0].name} are {len(side)}. Each needs its other side."
            )
    return list(map(list, zip(*sides, strict=True)))


def _stem(path: Path, columns: Columns) -> str:
    """What the files of parallel text share, if the path is one of them. Otherwise its name."""
    if not (path.is_file() and columns.wanted):
        return path.name
    stem, own = stem_and_side(path)
    if stem and columns.rules.language_tags and any(matching(n, [own]) for n in columns.wanted):
        return stem
    sides = "|".join(map(re.escape, columns.wanted))
    side = re.fullmatch(rf"(.+)[-_.](?:{sides})(?:\.txt)?(?:\.gz)?", path.name, re.IGNORECASE)
    return side[1] if side else path.name


def _with_its_stem(path: Path, columns: Columns) -> list[Path]:
    """The files that the path stands for. There are none for a file that stands alone."""
    stem = _stem(path, columns)
    if path.is_file() and stem == path.name:
        return []
    siblings = files_of(path.parent) if path.parent.is_dir() else []
    named = [file for file in siblings if re.match(rf"{re.escape(stem)}[-_.]", file.name)]
    if not named:
        raise UsageError(f"There is no file or folder {path}.")
    if not path.is_file():
        return named
    sides = [label_of(file.name[len(stem) :]) for file in named]
    if columns.rules.language_tags:
        sides += [side for own, side in map(stem_and_side, named) if own == stem]
    return named if columns.are_in(sides) else []


def _files_in(
    folder: Path, listed: list[Path], columns: Columns, shards: Collection[Path], notes: list[str]
) -> dict[str, list[Path]]:
    by_split: dict[str, Labelled] = {split: {} for split in SPLITS}
    for file in listed:
        if file.parent != folder:
            by_split[SPLIT_NAMES[file.parent.name.lower()]][file] = label_of(file.name)
        elif words := list(SPLIT_WORD.finditer(name := file.name.lower())):
            start, end = words[-1].span()
            by_split[SPLIT_NAMES[name[start:end]]][file] = label_of(name[:start] + name[end:])
    if not any(by_split.values()):
        by_split["train"] = {file: label_of(file.name) for file in _without_splits(listed, columns)}
    if not by_split["train"]:
        raise UsageError(
            f"{folder} has no training file. Add one named like train.tsv, or parallel text such "
            "as train.de and train.en; or give the path of one file, or of the subfolder that has "
            "them. For parallel text under other names, give its suffixes with source= and target= "
            "(--source and --target)."
        )
    train = choose_files(by_split["train"], columns, f"the training files of {folder}")
    labels = {by_split["train"][file] for file in train}
    kinds = {*PLAIN, *map(suffix_of, train), *(f".{name.lower()}" for name in columns.wanted)}
    is_treebank = suffix_of(train[0]) in SUFFIXES["conllu"]
    documents = DOCUMENTS if columns.rules.wide_layouts and not is_treebank else ()
    files = {"train": train}
    is_by_role = len(train) > 1 and not columns.wanted
    for split in SPLITS[1:]:
        usable = {
            file: label
            for file, label in by_split[split].items()
            if suffix_of(file) in kinds
            or label in (*labels, "txt", "json")
            or (is_by_role and role_of(last_word(label)) in ("source", "target"))
            or (documents and any(is_in_language(label, name) for name in columns.wanted))
        } or {
            file: label
            for file, label in by_split[split].items()
            if f".{label}" in documents or (file in shards and suffix_of(file) in documents)
        }
        if not usable:
            continue
        alike = {file: label for file, label in usable.items() if label in labels}
        is_whole = len(train) == 1 and alike
        files[split] = choose_files(
            alike if is_whole else usable, columns, f"{split} in {folder}", labels
        )
        first = files[split][0]
        is_side_alone = suffix_of(first) not in (*PLAIN, *DOCUMENTS, ".json")
        if len(train) > len(files[split]) == 1 and is_side_alone:
            raise UsageError(
                f"{first} has no file of the other side beside it. Add that, or move this one away "
                f"to have the {split} split cut from the training files."
            )
        is_usual = usable[first] in (*labels, suffix_of(first)[1:]) or first.parent != folder
        if not (is_usual or first in shards or SGML.sub("", usable[first]) in labels):
            notes.append(f"The {split} split is read from {first}.")
    notes += _unread(folder, listed, files, {*kinds, *documents})
    return files


def _without_splits(listed: list[Path], columns: Columns) -> list[Path]:
    """The files that may hold the corpus, in a folder where none is named for a split."""
    endings = (*PLAIN, *(f".{name.lower()}" for name in columns.wanted))
    return [file for file in listed if suffix_of(file) in endings] or [
        file
        for file in listed
        if suffix_of(file) in (*DOCUMENTS, ".json")
        or SGML.search(file.name)
        or any(is_in_language(label_of(file.name), name) for name in columns.wanted)
    ]


def _unread(
    folder: Path, listed: list[Path], files: Mapping[str, list[Path]], kinds: Collection[str]
) -> list[str]:
    """A warning of files that seem meant to be read."""
    used = [file for group in files.values() for file in group]
    read = {file.name.removesuffix(".gz") for file in used}
    exported = {file.name.partition(".")[0] for file in used}
    unread = [
        file.name
        for file in listed
        if suffix_of(file) in kinds
        and file.name.removesuffix(".gz") not in read
        and not (suffix_of(file) in DOCUMENTS and file.stem in exported)
    ]
    parents = {file.parent for file in used}
    unread += [f"{path.name}/" for path in _folders_of_splits(folder) if path not in parents]
    if unread and (missing := [split for split in SPLITS if split not in files]):
        return [
            f"{folder} has no {' or '.join(missing)} file, so those examples are cut from the "
            f"training file. These files are not read: {', '.join(unread[:6])}. To use one, "
            f"name it like {missing[-1]}{suffix_of(used[0])}."
        ]
    of_splits = ", ".join([name for name in unread if split_of(name)][:6])
    return [f"These files of {folder} are not read: {of_splits}."] if of_splits else []


def _folders_of_splits(folder: Path) -> list[Path]:
    return [p for p in sorted(folder.iterdir()) if p.name.lower() in SPLIT_NAMES and p.is_dir()]
