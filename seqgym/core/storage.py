"""Where seqgym's files are, and how they are written and read back."""

import errno
import hashlib
import json
import os
import shutil
import tomllib
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import platformdirs

from seqgym.core.errors import UsageError

FORMAT = 2
"""The version of cards, recipes and run folders that this release writes."""

DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS)


def catalogue(name: Literal["envs", "agents"]) -> Path:
    """The folder of cards or recipes: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parents[1]
    inside = package / f"_{name}"
    return inside if inside.is_dir() else package.parent / name


def cache_folder() -> Path:
    """`$SEQGYM_CACHE`, or the platform's cache folder for this user."""
    return Path(
        os.environ.get("SEQGYM_CACHE") or platformdirs.user_cache_dir("seqgym")
    ).expanduser()


def digest(*parts: Any) -> str:
    """The sha256 of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def digest_of_list(items: Sequence[Any]) -> str:
    """The same as `digest(items)`, without holding all of the JSON at once."""
    state = hashlib.sha256(b"[[")
    for start in range(0, len(items), 10_000):
        part = json.dumps(items[start : start + 10_000], sort_keys=True)[1:-1]
        state.update(f"{', ' if start else ''}{part}".encode())
    state.update(b"]]")
    return state.hexdigest()


def write_atomically(path: Path, content: bytes | str, keep_old_as: Path | None = None) -> None:
    """Write `path` so that a reader, or a crash, finds either the old content or the new.

    With `keep_old_as`, the old content moves there once the new is safely on disk.
    """
    partial = _partial(path)
    try:
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        if keep_old_as and path.exists():
            path.replace(keep_old_as)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def folder_written_atomically(path: Path) -> Iterator[Path]:
    """A folder to fill, which then becomes `path`. That must be new or empty."""
    partial = _partial(path)
    try:
        partial.mkdir(parents=True)
        yield partial
        for file in filter(Path.is_file, partial.rglob("*")):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        if path.is_dir():  # It may be a mount, or someone's current folder.
            for file in partial.iterdir():
                shutil.move(file, path)
        else:
            partial.replace(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")


def remove_partials(folder: Path) -> None:
    """Remove what killed writers left. No other process may be writing there."""
    for path in folder.glob(".*.partial"):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()


@contextmanager
def writing_to(folder: Path, advice: str) -> Iterator[None]:
    """Gives a clear error for a disk that is full or failing, or a folder that is not ours."""
    try:
        yield
    except OSError as error:
        is_here = Path(str(error.filename)).absolute().is_relative_to(folder.absolute())
        if not (error.errno in DISK_FAULTS or (error.filename and is_here)):
            raise
        raise UsageError(f"Cannot write to {folder}: {error.strerror}. {advice}") from error


def write_to_cache(path: Path, content: bytes | str) -> None:
    """Keep something that can be made again. A cache that cannot be written only costs time."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except OSError as error:
        warnings.warn(
            f"Cannot write to the cache at {path.parent} ({error.strerror}). "
            "Set SEQGYM_CACHE to a writable folder to keep this work for next time.",
            stacklevel=2,
        )


def read_toml(path: Path, kind: str, keeps_format: bool = False) -> dict[str, Any]:
    """A card, recipe, experiment or run configuration, whose `format` key is checked."""
    try:
        table = tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read the {kind} {path}: {error.strerror}.") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"The {kind} {path} is not valid UTF-8 TOML: {error}.") from None
    version = table.get("format", FORMAT) if keeps_format else table.pop("format", FORMAT)
    if isinstance(version, str):
        raise UsageError(f"In the {kind} {path}, write format = {FORMAT} with no quotes.")
    if version not in range(1, FORMAT + 1):
        raise UsageError(
            f"The {kind} {path} has format {version!r}, and this release reads up to {FORMAT}. "
            "Upgrade seqgym."
        )
    return table
