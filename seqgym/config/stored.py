"""The settings that a folder holds. Whatever a command leaves out comes from them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.core.settings import checked
from seqgym.data.examples import SPLITS
from seqgym.data.tokenizers import Tokenizer
from seqgym.runs import folder as files

_NEEDED = {
    "env": ["id"],
    "model": ["name"],
    "warm_start": ["updates"],
    "agent": ["name"],
    "hashes": [*SPLITS, "source_tokenizer", "target_tokenizer"],
    "machine": [],
}


@dataclass(frozen=True)
class Stored:
    """They take the place of the card and the recipes, which may have changed since."""

    folder: Path
    config: Mapping[str, Any]
    """Laid out as `config.toml`. That of a comparison has no agent."""
    tokenizers: tuple[Tokenizer, Tokenizer] | None = None
    has_warm_start: bool = False
    batch_limit: int | None = None
    is_default_start: bool | None = None
    """Whether a comparison's agents take the tables `default_start` of their recipes.

    A run holds its agent's keys whole, and so does not say.
    """

    @classmethod
    def of_run(cls, folder: Path) -> "Stored":
        config = files.read_config(folder)
        try:
            checked("seed", config["seed"], int)
            for table, keys in _NEEDED.items():
                for key in keys:
                    checked(key, dict(config[table])[key], str | int)
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(f"{folder / files.CONFIG} is damaged ({error!r}).") from error
        tokenizers = None
        with suppress(OSError, ValueError):  # If they are not written yet, they are learnt again.
            tokenizers = files.read_tokenizers(folder, config)
        return cls(folder, config, tokenizers, (folder / files.WEIGHTS[files.WARM_START]).exists())
