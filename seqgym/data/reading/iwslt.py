"""IWSLT's folders as they ship: `train.tags.de-en.de`, and XML for `dev2010` and `tst2010`."""

import re
from pathlib import Path

from seqgym.core.errors import UsageError
from seqgym.data.reading.columns import Columns
from seqgym.data.reading.file_names import files_of
from seqgym.data.reading.lines import Text
from seqgym.data.reading.names import matching

_TRAINING = re.compile(r"train\.tags\.([\w-]+)-([\w-]+)\.(?:\1|\2)(?:\.gz)?")
_METADATA = re.compile(
    r"\s*</?(doc|url|keywords|speaker|talkid|title|description|reviewer|translator|transcript)\b"
)


def iwslt_files(folder: Path, columns: Columns) -> dict[str, list[list[Path]]] | None:
    """The files of each split, with each year's set as a shard. None for any other folder."""
    files = {file.name.removesuffix(".gz"): file for file in reversed(files_of(folder))}
    pairs = {found.groups() for name in files if (found := _TRAINING.fullmatch(name))}
    places = {pair: [matching(name, pair) for name in columns.wanted] for pair in pairs}
    fitting = [pair for pair in pairs if all(len(each) == 1 for each in places[pair])]
    fitting = [pair for pair in fitting if places[pair][:1] == [[0]]] or fitting
    if len(fitting) != 1:
        return None
    (languages,), pair = fitting, "-".join(fitting[0])
    sides = [languages[p] for (p,) in places[languages]] or languages[: 1 + columns.has_targets]
    splits: dict[str, list[list[Path]]] = {}
    for split, word in {
        "train": r"^train\.tags",
        "valid": r"\bdev\d+",
        "test": r"\btst\d+",
    }.items():
        end = "" if split == "train" else ".xml"
        pattern = re.compile(rf"{word}\.{pair}(?=\.({'|'.join(sides)}){end}$)")
        stems = sorted({name[: found.end()] for name in files if (found := pattern.search(name))})
        for names in ([f"{stem}.{side}{end}" for side in sides] for stem in stems):
            if not (missing := [name for name in names if name not in files]):
                splits.setdefault(split, []).append([files[name] for name in names])
            elif split != "test":  # That of the campaign's own year ships without references.
                raise UsageError(f"{folder} lacks {missing[0]}. Add it, or remove its other side.")
    return splits if "train" in splits and len(splits) > 1 else None


def without_metadata(text: Text) -> Text:
    """With blanks for the lines about each talk, so that the others keep their numbers."""
    is_tagged = _TRAINING.fullmatch(Path(text.name).name) or any(
        line.lstrip().startswith("<talkid>") for line in text.lines[:20]
    )
    if not is_tagged:
        return text
    return text._replace(lines=["" if _METADATA.match(line) else line for line in text.lines])
