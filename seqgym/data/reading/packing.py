"""From a file to its bytes, and the limit on the decompressed size."""

import gzip
import hashlib
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from seqgym.core.errors import UsageError

MOST_UNPACKED, ALWAYS_UNPACKED, HIGHEST_RATIO = 1_000_000_000, 100_000_000, 100
"""A file may decompress to so many times its size in bytes, held between those two bounds."""

_GZIP = b"\x1f\x8b"


class Allowance:
    """Counts a file's decompressed bytes, and refuses it once they pass the limit."""

    def __init__(self, name: str, packed_size: int) -> None:
        self.limit = min(MOST_UNPACKED, max(ALWAYS_UNPACKED, HIGHEST_RATIO * packed_size))
        self._name, self._total = name, 0

    def spend(self, size: int) -> None:
        self._total += size
        self.require(self._total)

    def require(self, size: int) -> None:
        """Refuse the file if that is the size of the whole."""
        if size > self.limit:
            raise UsageError(
                f"{self._name} unpacks to more than {self.limit / 1e6:,.0f} MB, which is the limit "
                "for a packed file of its size. Unpack it to plain text, or cut it into shards."
            )


def stamp_of(path: Path) -> str:
    """Changes whenever the file does."""
    with reading(path), path.open("rb") as file:
        return f"{path} {hashlib.file_digest(file, 'sha256').hexdigest()}"


def head_of(path: Path) -> bytes:
    """Enough of its decompressed start to tell what it is."""
    with reading(path), path.open("rb") as file:
        return decompressing(file).read(1 << 16)


def read_bytes(path: Path, is_limited: bool = True) -> bytes:
    with reading(path), path.open("rb") as file:
        return decompressed(file, str(path), is_limited)


def decompressed(file: IO[bytes], name: str, is_limited: bool = True) -> bytes:
    """All of a file, which may be gzipped. It is measured before any of it is kept."""
    stream = decompressing(file)
    if is_limited and stream is not file:
        allowance = Allowance(name, file.seek(0, io.SEEK_END))
        file.seek(0)
        while chunk := stream.read(1 << 20):
            allowance.spend(len(chunk))
        stream.seek(0)
    return stream.read()


def decompressing(file: IO[bytes]) -> Any:
    """A stream of the file's content, from its start."""
    file.seek(0)
    is_gzip = file.read(len(_GZIP)) == _GZIP
    file.seek(0)
    return gzip.GzipFile(fileobj=file, mode="rb") if is_gzip else file


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Turns the errors of reading or decompressing a file into a UsageError."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot read {name}: {reason}.") from None
