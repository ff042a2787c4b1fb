"""A treebank: Universal Dependencies' English Web Treebank, or a user's."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from seqgym.core.settings import Bounds
from seqgym.data.corpora.downloads import Download
from seqgym.data.examples import SPLITS, Corpus, CorpusSource
from seqgym.data.reading.columns import Columns
from seqgym.data.reading.formats.conllu import TagSet, read_conllu
from seqgym.data.reading.layout import find_files
from seqgym.data.reading.lines import read_text
from seqgym.data.reading.packing import stamp_of
from seqgym.data.reading.rules import READER_VERSION, Rules
from seqgym.data.reading.splits import concatenated

UD_EWT = Download(
    "ud-ewt",
    "https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/"
    "15d613d8447b3478787d4c278730a1e48a945efb/",
    {
        "en_ewt-ud-train.conllu": (
            "3fb78e2b55482c8ee00caa653af436c88c9e5bc9a73ce26e4ae3ddc79d2b7e7b"
        ),
        "en_ewt-ud-dev.conllu": "531a54ff90d6ab12201c5a50c3e78e6ddac4de69abc4bce5d275d3cd29efe2b6",
        "en_ewt-ud-test.conllu": "e266e515a0a7547657ed3d90d9ba46487d6bd251f27ad4269d4e8a427c8555cd",
    },
)


@dataclass(frozen=True)
class Treebank(CorpusSource):
    """Words and their parts of speech."""

    data: str | os.PathLike | None = None
    """A CoNLL-U file, or a folder of them. By default UD English EWT."""
    tags: TagSet = "upos"
    """`upos` for the 17 universal tags, `xpos` for the treebank's own."""
    encoding: str | None = None
    """Of the files. By default it is detected."""
    reader_version: Annotated[int, Bounds(2, READER_VERSION)] = READER_VERSION
    """A run stores it, so that its files always give the same examples."""

    def stamp(self) -> tuple[str, ...]:
        return tuple(stamp_of(path) for shards in self._files().values() for path in shards)

    def read(self) -> Corpus:
        readings, rules = {}, Rules.of(self.reader_version)
        for split, shards in self._files(True).items():
            parts = [
                read_conllu(read_text(path, self.encoding, rules), self.tags) for path in shards
            ]
            readings[split] = concatenated(parts, ", ".join(map(str, shards)))
        return Corpus.from_readings(readings)

    def _files(self, warn: bool = False) -> dict[str, list[Path]]:
        if self.data is None:
            return {s: [UD_EWT.path(n)] for s, n in zip(SPLITS, UD_EWT.checksums, strict=True)}
        columns = Columns((), (), rules=Rules.of(self.reader_version)._replace(unlabelled=False))
        found = find_files(Path(self.data).expanduser().absolute(), columns, warn)
        return {split: [paths[0] for paths in shards] for split, shards in found.items()}
