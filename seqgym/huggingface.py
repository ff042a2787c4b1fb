"""Naming Hugging Face models, and reaching the optional libraries that load them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seqgym.core.errors import UsageError, import_extra

PREFIX = "hf:"
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


def is_pretrained(spec: object) -> bool:
    return isinstance(spec, str) and spec.startswith(PREFIX)


def located(spec: str) -> str:
    """`hf:NAME_OR_PATH` with a folder made absolute, so that it means the same from anywhere."""
    name = spec.removeprefix(PREFIX).strip()
    if not name:
        raise UsageError("Write a model's name or folder after hf:, as in hf:google-t5/t5-small.")
    folder = Path(name).expanduser()
    return PREFIX + (str(folder.resolve()) if folder.is_dir() else name)


def stamp(spec: str) -> tuple:
    """Changes when a folder's files do, so that what is cached of it is read again."""
    folder = Path(spec.removeprefix(PREFIX))
    files = sorted(path for path in (*folder.glob("*"), *folder.glob("?_*/*")) if path.is_file())
    return tuple((str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files)


def file_of(spec: str, file: str) -> str | None:
    """The path of one of a model's files, if it has it."""
    find = library("transformers").utils.cached_file
    return find(spec.removeprefix(PREFIX), file, _raise_exceptions_for_missing_entries=False)


def rope_switch(config: Any) -> int | None:
    """The length past which LongRoPE gives every row of a batch other frequencies."""
    rope = getattr(config, "rope_parameters", None) or {}
    for each in (rope, *rope.values()):  # Each type of layer may have its own.
        if isinstance(each, dict) and each.get("rope_type") == "longrope":
            return each["original_max_position_embeddings"]
    return None


def library(name: str) -> Any:
    """The module `transformers` or `peft`."""
    return import_extra(name, "hf", f"Hugging Face models need {name}")


@contextmanager
def quietly() -> Iterator[Any]:
    """`transformers`, without the progress bars that it draws for each load and save."""
    transformers = library("transformers")
    logging = transformers.utils.logging
    previous = logging.set_tqdm_hook(
        lambda make, args, keys: make(*args, **keys | {"disable": True})
    )
    try:
        yield transformers
    finally:
        logging.set_tqdm_hook(previous)


def load(auto_class: str, spec: str, **options: Any) -> Any:
    """`from_pretrained` of a class such as `AutoTokenizer`. No code that a model names is run."""
    name = located(spec).removeprefix(PREFIX)
    with quietly() as transformers:
        if not (Path(name).is_dir() or _HUB_NAME.fullmatch(name)):
            raise UsageError(f"Cannot load the Hugging Face model {name}: there is no such folder.")
        try:
            loader = getattr(transformers, auto_class)
            return loader.from_pretrained(name, trust_remote_code=False, **options)
        except Exception as error:  # Each file format and each network fault has its own class.
            reason = " ".join(str(error).split())[:300]
            raise UsageError(
                f"Cannot load the Hugging Face model {name}. {_advice(Path(name))} ({reason})"
            ) from error


def _advice(folder: Path) -> str:
    if (folder / "config.toml").is_file():
        return "It is a run folder: start from it with --init, or write one with `seqgym export`."
    if (folder / "adapter_config.json").is_file():
        return "It holds only adapters: merge them with peft's merge_and_unload, and save that."
    if folder.is_dir():
        return "The folder must hold a model and its tokenizer, as save_pretrained writes them."
    return "Check the name and the connection, or give the path of a folder."
