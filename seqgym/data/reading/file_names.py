"""What a file's name says of its format, its split and its language."""

import re
from pathlib import Path

from seqgym.core.errors import UsageError
from seqgym.data.examples import SPLIT_NAMES
from seqgym.data.reading.names import matching, primary_subtag

SUFFIXES = {
    "table": (".tsv", ".csv", ".tab"),
    "json": (".jsonl", ".ndjson"),
    "conllu": (".conllu", ".conll"),
}
PLAIN = tuple(suffix for suffixes in SUFFIXES.values() for suffix in suffixes)
DOCUMENTS = (".parquet", ".pq", ".xlsx", ".xlsm", ".tmx")
"""Beside a plain file these are skipped, since that is often their export."""
SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_NAMES)})(?![a-z])")
SGML = re.compile(r"\.sgml?(?=\.|$)", re.IGNORECASE)

Labelled = dict[Path, str]
"""Files, each with what is left of its name without the split: `de` for `train.de.gz`."""


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def label_of(rest: str) -> str:
    label = re.sub(r"[-_. ]+(?=[-_.])", "", rest.lower().removesuffix(".gz")).strip("-_. ")
    return label.removesuffix(".txt")


def last_word(label: str) -> str:
    return re.split(r"[-_.]", label)[-1]


def stem_and_side(path: Path) -> tuple[str, str]:
    """`news` and `de` for `news.de.gz`, `news_de.txt`, `news-src.de.sgm` or `news-de.sgm.de`."""
    name = re.sub(r"(\.txt)?(\.gz)?$", "", SGML.sub("", path.name), flags=re.IGNORECASE)
    stem, dot, side = name.rpartition(".")
    if not dot:
        stem, side = re.split(r"(?:^|[-_])(?=[^-_]*$)", name)[-2:]
    if SGML.search(path.name):
        stem = re.sub(rf"[-_.](src|ref|{re.escape(side)})$", "", stem, flags=re.IGNORECASE)
    return stem, side.lower()


def is_in_language(label: str, side: str) -> bool:
    bare = SGML.sub("", label)
    is_marked = bare != label and last_word(bare) == side.lower()
    return is_marked or bool(primary_subtag(side) and matching(side, [bare.rpartition(".")[2]]))


def split_of(name: str) -> str | None:
    words = SPLIT_WORD.findall(name.lower())
    return SPLIT_NAMES[words[-1]] if words else None


def files_of(folder: Path) -> list[Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise UsageError(f"Cannot read {folder}: {error.strerror}.") from None
    # Hidden files, and the lock that Excel keeps beside an open one.
    return [path for path in paths if not (path.name.startswith((".", "~$")) or path.is_dir())]
