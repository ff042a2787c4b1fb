"""Among the files of one split, those that hold its sources and its references."""

import re
from collections.abc import Collection
from pathlib import Path

from seqgym.core.errors import UsageError
from seqgym.data.reading.columns import Columns
from seqgym.data.reading.file_names import (
    DOCUMENTS,
    PLAIN,
    SGML,
    Labelled,
    files_of,
    is_in_language,
    label_of,
    last_word,
    stem_and_side,
    suffix_of,
)
from seqgym.data.reading.names import matching, primary_subtag, role_of, stem_of
from seqgym.data.reading.packing import read_bytes


def is_side(path: Path, side: str) -> bool:
    """Whether it is named like one side of parallel text, as `train.de` is for `de`."""
    return last_word(label := label_of(path.name)) == side.lower() or is_in_language(label, side)


def other_side(path: Path) -> tuple[str, str] | None:
    """Its own suffix and that of a file beside it, if the two look like parallel text."""
    stem, own = stem_and_side(path)
    if suffix_of(path) in (*PLAIN, *DOCUMENTS, ".json"):
        return None
    for file in files_of(path.parent):
        other_stem, other = stem_and_side(file)
        if other_stem != stem or other == own or suffix_of(file) in (*PLAIN, *DOCUMENTS):
            continue
        if all(map(_names_a_side, (own, other))):
            return own, other
        # Suffixes such as `complex` and `simple` tell nothing, but the lengths do.
        if stem and suffix_of(path) == f".{own}" != ".txt" and suffix_of(file) == f".{other}":
            ours, theirs = (read_bytes(each) for each in (path, file))
            if ours != theirs and ours.strip().count(b"\n") == theirs.strip().count(b"\n") > 0:
                return own, other
    return None


def choose_files(
    files: Labelled, columns: Columns, what: str, usual: Collection[str] = ()
) -> list[Path]:
    """Among the files of one split. `usual` has the labels of the training files."""
    sides = columns.wanted or _sides_by_role(files)
    found: list[Path | None] = []
    for place, side in enumerate(sides):
        fitting = _with_suffix(files, side.lower(), usual)
        if not fitting and columns.rules.language_tags:
            fitting = _in_language({f: files[f] for f in files if f not in found}, side, sides)
        role = "src" if place < columns.source_count else "ref"  # WMT has both in each language.
        fitting = [file for file in fitting if _has_word(files[file], role)] or fitting
        found.append(_only(fitting, what) if fitting else None)
    names = [side if file else "" for side, file in zip(sides, found, strict=True)]
    if sides and all(found[: columns.source_count + 1]):
        if columns.wanted:
            columns.named(what, [*dict.fromkeys(names)], "file suffix")
        return [file for file in found if file]
    for suffixes in (PLAIN, DOCUMENTS):
        if tables := [file for file in files if suffix_of(file) in suffixes]:
            plain = [file for file in tables if files[file] == suffix_of(file)[1:]]
            return [_only(plain or tables, what)]
    if len(files) == 1 and not any(found):
        return list(files)
    if "json" in files.values():
        return [_only([file for file in files if files[file] == "json"], what)]
    if not sides and (pair := _wmt_pair(files)):
        return pair
    labels = sorted(
        {last_word(SGML.sub("", each)) if SGML.search(each) else each for each in files.values()}
    )
    if columns.wanted:
        columns.named(what, labels, "file suffix")
    raise UsageError(
        f"For {what}, say which to read with source= and target= (--source and --target). "
        f"The suffixes are: {', '.join(labels)}."
    )


def _wmt_pair(files: Labelled) -> list[Path]:
    """As for `newstest2014-deen-src.de.sgm` and `newstest2014-deen-ref.en.sgm`."""
    marked = {file: label for file, label in files.items() if SGML.search(file.name)}
    pair = [[f for f in marked if _has_word(marked[f], role)] for role in ("src", "ref")]
    return [*pair[0], *pair[1]] if len(pair[0]) == len(pair[1]) == 1 else []


def _sides_by_role(files: Labelled) -> list[str]:
    """As for `train.src` and `train.tgt`, or `test.src`, `test.ref0` and `test.ref1`."""
    ends = sorted(set(map(last_word, files.values())))
    sources, targets = ([end for end in ends if role_of(end) == r] for r in ("source", "target"))
    is_clear = len(sources) == 1 and len(set(map(stem_of, targets))) == 1
    return sources + targets if is_clear else []


def _with_suffix(files: Labelled, suffix: str, usual: Collection[str]) -> list[Path]:
    ending = [
        f for f, label in files.items() if re.search(rf"(^|[-_.]){re.escape(suffix)}$", label)
    ]
    exact = [f for f in ending if files[f] in usual] or [f for f in ending if files[f] == suffix]
    return exact or ending


def _in_language(files: Labelled, side: str, sides: list[str]) -> list[Path]:
    """Those that end in it before `.sgm`, or else in another tag of its language."""
    bare = {file: SGML.sub("", label) for file, label in files.items()}
    tags = [label.rpartition(".")[2] for label in bare.values()]
    found = _with_suffix(bare, side.lower(), ())
    return found or [[*files][place] for place in matching(side, tags, sides)]


def _has_word(label: str, word: str) -> bool:
    return word in re.split(r"[-_.]", label)


def _names_a_side(suffix: str) -> bool:
    is_language = len(primary_subtag(suffix) or "") == 2 and suffix not in ("md", "py")
    return is_language or role_of(suffix) in ("source", "target", "language")


def _only(files: list[Path], what: str) -> Path:
    """A file that was unpacked beside its archive is the same file."""
    files = [f for f in files if not (f.suffix == ".gz" and f.with_suffix("") in files)]
    if len(files) > 1:
        raise UsageError(
            f"Both {files[0].name} and {files[1].name} could be {what}: join them, or keep one."
        )
    return files[0]
