"""The error for a user's mistake, and telling other errors apart."""

import errno
import importlib
import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

_REPORTS = re.compile(
    r"out of memory|can't allocate memory|not enough memory|bad_alloc|_ALLOC(ATION)?_FAILED", re.I
)

_SYNONYMS = {
    "gpu": "cuda",
    "dev": "valid",
    "lr": "learning_rate",
    "steps": "updates",
    "epochs": "passes",
    "lambda": "gae_lambda",
}


class UsageError(ValueError):
    """Bad input. The message names the cause and the fix; the command line exits with status 2."""


class MissingExtraError(UsageError):
    """An optional library is not installed."""


class InapplicableError(UsageError):
    """An agent, or a part of one, that works elsewhere cannot work on this task or model."""


class NoTurnsError(InapplicableError):
    """Something would go on without waiting for a game's replies."""

    def __init__(self, reason: str, who: str = "") -> None:
        super().__init__(reason, who)

    def __str__(self) -> str:
        return f"{self.args[1] or 'That code'} cannot play a game in turns: {self.args[0]}."

    def of(self, who: str) -> "NoTurnsError":
        """With a name for the culprit, unless it has one."""
        return NoTurnsError(self.args[0], self.args[1] or who)


class PeerLostError(RuntimeError):
    """Another process of a distributed run has stopped, or cannot be reached."""


def import_extra(module: str, extra: str, need: str) -> Any:
    """A module that comes with an extra. `need` says who needs it, as the start of the error."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{need}, which cannot be imported ({error}). "
            f"Install seqgym with its {extra} extra: pip install '.[{extra}]' in its folder."
        ) from None


def unknown(kind: str, name: object, choices: Iterable[str]) -> UsageError:
    """The error for a name that is not among `choices`, with the nearest one that is."""
    valid = list(dict.fromkeys(choices))
    if not valid:
        return UsageError(f"Unknown {kind} {name!r}: there is none to choose from.")
    folded = {choice.casefold(): choice for choice in valid}
    typed = str(name).casefold()
    nearest = get_close_matches(typed, folded, n=1, cutoff=0.45)
    if _SYNONYMS.get(typed) in folded:
        nearest = [_SYNONYMS[typed]]
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    return UsageError(f"Unknown {kind} {name!r}.{hint} Choose from: {', '.join(valid)}.")


def is_out_of_memory(error: BaseException) -> bool:
    """torch raises a plain RuntimeError on the CPU, and so do cuBLAS and cuDNN."""
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    return isinstance(error, RuntimeError) and bool(_REPORTS.search(str(error)))
