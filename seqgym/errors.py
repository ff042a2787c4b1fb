"""The error for a user's mistake."""

from collections.abc import Iterable
from difflib import get_close_matches


class UsageError(ValueError):
    """Bad input. The message names the cause and the fix; the command line exits with status 2."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> UsageError:
    """The error for a name that is not among `choices`, with the nearest one that is."""
    valid = list(dict.fromkeys(choices))
    if not valid:
        return UsageError(f"Unknown {kind} {name!r}: there is none to choose from.")
    folded = {choice.casefold(): choice for choice in valid}
    nearest = folded[get_close_matches(str(name).casefold(), folded, n=1, cutoff=0)[0]]
    return UsageError(
        f"Unknown {kind} {name!r}. Did you mean {nearest!r}? Choose from: {', '.join(valid)}."
    )
