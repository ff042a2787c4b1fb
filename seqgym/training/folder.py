"""The run folder: its files, and claiming one without overwriting anything."""

import itertools
import re
import time
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout

from seqgym.errors import UsageError
from seqgym.storage import FORMAT, read_toml, write_atomically

CONFIG = "config.toml"
RESULT = "result.json"
CHECKPOINT = "checkpoint.safetensors"
HYPOTHESES = "test_hypotheses.txt"
METRICS = "metrics.jsonl"
CURVES = "curves.png"
PRETRAINED = "pretrained"
TOKENIZERS = ("source_tokenizer.json", "target_tokenizer.json")
WEIGHTS = {name: f"{name}.safetensors" for name in ("final", "last", "warm_start")}

_LOCK = ".lock"
_MAY_CHANGE = ("machine.", "versions.", "env.data", "init.folder")  # Hashes stand for the last two.


def check_free(folder: Path, resume: bool | None = None, called: str = "--out") -> None:
    """Refuse a folder that holds anything, unless it is a run to be resumed.

    `resume` is None for a command that has no such flag. `called` names the folder to the user.
    """
    if resume and (folder / CONFIG).is_file():
        return
    if folder.exists() and not (folder.is_dir() and _is_empty(folder)):
        could_resume = resume is not None and (folder / CONFIG).exists()
        advice = ", or add --resume to continue that run" if could_resume else ""
        raise UsageError(
            f"{folder} already exists and is not empty. Choose another {called}{advice}."
        )


@contextmanager
def claim(
    folder: Path | None, label: str, config: Mapping[str, Any], resume: bool
) -> Iterator[Path]:
    """Hold the folder, by default a new one under `runs/`, as this process's alone."""
    text = tomli_w.dumps({"format": FORMAT, **_without_none(config)})
    with ExitStack() as held:
        try:
            folder = folder or _new_folder(label)
            check_free(folder, resume)
            if not (folder / RESULT).is_file():  # A finished run is only read.
                folder.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(folder / _LOCK, timeout=0))
                check_free(folder, resume)
            if (folder / CONFIG).is_file():
                _check_unchanged(folder, tomllib.loads(text))
            else:
                write_atomically(folder / CONFIG, text)
        except Timeout:
            raise UsageError(
                f"Another process is training in {folder}. Stop it, or choose another --out."
            ) from None
        except OSError as error:
            raise _unwritable(folder, error) from None
        yield folder


def make_folder(folder: Path | None, label: str) -> Path:
    """For results that are not a run: `folder`, or by default a new one under `runs/`."""
    try:
        folder = folder or _new_folder(label)
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _unwritable(folder, error) from None
    return folder


def _unwritable(folder: Path | None, error: OSError) -> UsageError:
    return UsageError(
        f"Cannot write to {folder or 'runs'}: {error.strerror}. Choose another --out."
    )


def read_config(folder: Path) -> dict[str, Any]:
    if not (folder / CONFIG).is_file():
        raise UsageError(f"{folder} is not a run folder: it has no {CONFIG}.")
    return read_toml(folder / CONFIG, "run configuration")


def _new_folder(label: str) -> Path:
    stem = f"{re.sub(r'[^-.0-9A-Za-z_]+', '-', label)}-{time.strftime('%Y%m%d-%H%M%S')}"
    Path("runs").mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        folder = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        try:
            folder.mkdir()
            break
        except FileExistsError:
            continue
    return folder


def _is_empty(folder: Path) -> bool:
    """A process killed in its first write leaves only its lock and a partial file."""
    return all(path.name == _LOCK or path.match(".*.partial") for path in folder.iterdir())


def _check_unchanged(folder: Path, config: Mapping[str, Any]) -> None:
    old, new = dict(_flatten(read_config(folder))), dict(_flatten(config))
    changes = [
        f"{key} was {old.get(key, 'unset')} and is now {new.get(key, 'unset')}"
        for key in old | new
        if old.get(key) != new.get(key) and key != "format" and not key.startswith(_MAY_CHANGE)
    ]
    if changes:
        more = f"; and {len(changes) - 6} more" if len(changes) > 6 else ""
        raise UsageError(
            f"Cannot resume {folder} with other settings or data: {'; '.join(changes[:6])}{more}. "
            "Repeat the first command with --resume, or start a new run with --init."
        )


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _without_none(table: Mapping[str, Any]) -> dict[str, Any]:
    """TOML has no null, so a setting that is None is left out."""
    return {
        key: _without_none(value) if isinstance(value, Mapping) else value
        for key, value in table.items()
        if value is not None
    }
