"""IWSLT's folders as they ship: `train.tags.de-en.de`, and XML for `dev2010` and `tst2010`."""

import re
from pathlib import Path

from seqgym.data.reading.columns import Columns
from seqgym.data.reading.file_names import files_of
from seqgym.data.reading.lines import Text

_TRAINING = re.compile(r"train\.tags\.(\w+)-(\w+)\.\w+(?:\.gz)?")
_METADATA = re.compile(
    r"\s*</?(doc|url|keywords|speaker|talkid|title|description|reviewer|translator|transcript)\b"
)


def iwslt_files(folder: Path, columns: Columns) -> dict[str, list[list[Path]]] | None:
    """The files of each split, with each year's set as a shard. None for any other folder."""
    files = {file.name.removesuffix(".gz"): file for file in reversed(files_of(folder))}
    pairs = {found.groups() for name in files if (found := _TRAINING.fullmatch(name))}
    wanted = [name.lower() for name in columns.wanted]
    fitting = [pair for pair in pairs if {*wanted} <= {*pair}]
    fitting = [pair for pair in fitting if [*pair[: len(wanted)]] == wanted] or fitting
    if len(fitting) != 1:
        return None
    pair, sides = "-".join(fitting[0]), wanted or fitting[0][: 1 + columns.has_targets]
    splits = {}
    for split, word in {
        "train": r"^train\.tags",
        "valid": r"\bdev\d+",
        "test": r"\btst\d+",
    }.items():
        end = "" if split == "train" else ".xml"
        pattern = re.compile(rf"{word}\.{pair}(?=\.{sides[0]}{end}$)")
        stems = sorted(name[: found.end()] for name in files if (found := pattern.search(name)))
        sets = [[f"{stem}.{side}{end}" for side in sides] for stem in stems]
        # The test set of the campaign's own year ships without its references.
        if whole := [[files[name] for name in names] for names in sets if {*names} <= {*files}]:
            splits[split] = whole
    return splits if "train" in splits and len(splits) > 1 else None


def without_metadata(text: Text) -> Text:
    """With blanks for the lines about each talk, so that the others keep their numbers."""
    is_tagged = _TRAINING.fullmatch(Path(text.name).name) or any(
        line.lstrip().startswith("<talkid>") for line in text.lines[:20]
    )
    if not is_tagged:
        return text
    return text._replace(lines=["" if _METADATA.match(line) else line for line in text.lines])
