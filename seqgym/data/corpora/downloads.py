"""Finding a public corpus on disk, or fetching it."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from seqgym.core.errors import UsageError
from seqgym.core.storage import cache_folder
from seqgym.data.examples import SPLITS, Corpus, Example, clean
from seqgym.data.reading.lines import read_text


def pair_of(line: str) -> Example:
    """From a source, a tab and its reference. Any further cells are left out."""
    source, reference, *_ = map(clean, line.split("\t"))
    return Example(source, (reference,))


@dataclass(frozen=True)
class Download:
    """The files of a corpus, and where they are published."""

    name: str
    url: str
    checksums: Mapping[str, str]
    """The sha256 of each file, by its name."""

    def path(self, file: str) -> Path:
        """The file under `$SEQGYM_DATA`, else in the cache, else downloaded to the cache."""
        data = os.environ.get("SEQGYM_DATA")
        if data and (path := Path(data).expanduser() / self.name / file).is_file():
            if not self._matches_checksum(path):
                raise UsageError(
                    f"{path} is not the published file: its sha256 differs. "
                    f"Replace it with {self.url}{file}."
                )
            return path
        path = cache_folder() / self.name / file
        if not (path.is_file() and self._matches_checksum(path)):
            self._fetch(path)
        return path

    def paths(self) -> tuple[str, ...]:
        return tuple(str(self.path(file)) for file in self.checksums)

    def corpus(self, parse: Callable[[str], Example]) -> Corpus:
        """From three files, in the order of the splits, with an example on each line."""
        lines = (read_text(Path(path), "utf-8").lines for path in self.paths())
        files = ([*map(parse, each)] for each in lines)
        return Corpus.covering(dict(zip(SPLITS, files, strict=True)))

    def _matches_checksum(self, path: Path) -> bool:
        return hashlib.sha256(path.read_bytes()).hexdigest() == self.checksums[path.name]

    def _fetch(self, path: Path) -> None:
        import pooch  # Slow to import, and needed once.

        try:
            checksum = f"sha256:{self.checksums[path.name]}"
            pooch.retrieve(self.url + path.name, checksum, fname=path.name, path=path.parent)
        except (OSError, ValueError) as error:
            reason = "its sha256 differs" if type(error) is ValueError else type(error).__name__
            raise UsageError(
                f"Cannot fetch {path.name} of the corpus {self.name} ({reason}). Download "
                f"{', '.join(self.checksums)} from {self.url} and put them in {path.parent}, "
                f"or in $SEQGYM_DATA/{self.name}."
            ) from error
