"""The run folder: its files, and claiming one without overwriting anything."""

import itertools
import re
import shlex
import time
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import tomli_w
from filelock import FileLock, Timeout

from seqgym.core.errors import UsageError
from seqgym.core.plugins import is_path
from seqgym.core.storage import FORMAT, read_toml, remove_partials, write_atomically
from seqgym.data.tokenizers import Tokenizer
from seqgym.data.vocabularies import tokenizer_from_json
from seqgym.games.source import names_code
from seqgym.huggingface import is_pretrained
from seqgym.runs import migrate

T = TypeVar("T")

WARM_START, AGENT = "warm_start", "agent"
"""The names of a run's two phases."""

CONFIG = "config.toml"
RESULT = "result.json"
CHECKPOINT = "checkpoint.safetensors"
PREVIOUS_CHECKPOINT = "checkpoint.previous.safetensors"
HYPOTHESES = "test_hypotheses.txt"
METRICS = "metrics.jsonl"
CURVES = "curves.png"
PRETRAINED = "pretrained"
TOKENIZERS = ("source_tokenizer.json", "target_tokenizer.json")
WEIGHTS = {name: f"{name}.safetensors" for name in ("final", "last", "warm_start")}

LOCK = ".lock"
_PARTS = ("credit", "baseline", "algorithm")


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
    folder: Path | None, label: str, config: Mapping[str, Any], resume: bool, comment: str = ""
) -> Iterator[Path]:
    """Hold the folder, by default a new one under `runs/`, as this process's alone.

    `config` is written there, unless the folder has one already.
    """
    with ExitStack() as held:
        try:
            folder = folder or _new_folder(label)
            check_free(folder, resume)
            if not (folder / RESULT).is_file():  # A finished run is only read.
                folder.mkdir(parents=True, exist_ok=True)
                held.enter_context(FileLock(folder / LOCK, timeout=0))
                check_free(folder, resume)
                remove_partials(folder)
            if not (folder / CONFIG).is_file():
                write_config(folder, config, comment)
        except Timeout:
            raise UsageError(
                f"Another process is training in {folder}. Stop it, or choose another --out."
            ) from None
        except OSError as error:
            raise _unwritable(folder, error) from None
        yield folder


def write_config(folder: Path, config: Mapping[str, Any], comment: str = "") -> None:
    write_atomically(folder / CONFIG, f"# {comment}\n" * bool(comment) + _as_toml(config))


def _as_toml(config: Mapping[str, Any]) -> str:
    text = tomli_w.dumps({"format": FORMAT, **without_none(config)})
    return text.encode(errors="replace").decode()  # A path need not be valid Unicode.


def as_stored(config: Mapping[str, Any]) -> dict[str, Any]:
    """`config` as it would be read back from `config.toml`."""
    return tomllib.loads(_as_toml(config))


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


def how_to_resume(
    folder: Path, config: Mapping[str, Any], keys: Mapping[str, str] | None = None
) -> str:
    """`keys` are to be given to the phases that they name."""
    keys = keys or {}
    flags = f"--resume --out {shlex.quote(str(folder))} "
    flags += f"--warm-start {keys[WARM_START]} " if WARM_START in keys else ""
    flags = (flags + own_parts_as_flags(config, keys.get(AGENT, ""))).rstrip()
    machine = config.get("machine")
    if isinstance(machine, Mapping) and machine.get("processes", 1) != 1:
        return f"To go on, repeat its torchrun command with {flags}"
    return f"To go on: seqgym train {flags}"


def own_parts_as_flags(config: Mapping[str, Any], more: str = "") -> str:
    """The flags that give a run's own parts again, from the names in its configuration."""
    agent, model = config.get("agent", {}), config.get("model", {}).get("name")
    keys = ",".join(f"{key}={agent[key]}" for key in _PARTS if is_path(agent.get(key)))
    keys, words = f"{keys},{more}".strip(","), []
    if keys or is_path(agent.get("name")):
        words += ["--agent", f"{agent.get('name')}:{keys}".rstrip(":")]
    if is_path(model) and not is_pretrained(model):
        words += ["--model", model]
    if names_code(game := config.get("env", {}).get("game")):
        words += ["--env-options", f"game={game}"]
    needs_python = any(word in " ".join(words) for word in ("__main__.", "<", "("))
    return shlex.join(words) + " (or in Python, the objects themselves)" * needs_python


def read_config(folder: Path) -> dict[str, Any]:
    if not (folder / CONFIG).is_file():
        raise UsageError(f"{folder} is not a run folder: it has no {CONFIG}.")
    return migrate.config(read_toml(folder / CONFIG, "run configuration", keeps_format=True))


def parsed(path: Path, parse: Callable[[bytes], T]) -> T:
    """Raises OSError or ValueError, either of which names the file."""
    try:
        return parse(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from error


def read_tokenizers(folder: Path, config: Mapping[str, Any]) -> tuple[Tokenizer, Tokenizer]:
    """Raises OSError or ValueError if they are not the ones that the run was trained with."""
    source, target = (parsed(folder / name, tokenizer_from_json) for name in TOKENIZERS)
    for name, tokenizer in zip(TOKENIZERS, (source, target), strict=True):
        if tokenizer.hash != config.get("hashes", {}).get(name.removesuffix(".json")):
            raise ValueError(f"{name} is not the tokenizer that {CONFIG} records")
    return source, target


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
    return all(path.name == LOCK or path.match(".*.partial") for path in folder.iterdir())


def without_none(table: Mapping[str, Any]) -> dict[str, Any]:
    """TOML has no null, so a setting that is None is left out."""
    return {
        key: without_none(value) if isinstance(value, Mapping) else value
        for key, value in table.items()
        if value is not None
    }
