"""Diagnostics by name."""

import inspect
from collections.abc import Iterator
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.core.plugins import find, is_path, is_same_part, name_of, not_given
from seqgym.envs.diagnostics.aligned import Aligned
from seqgym.envs.diagnostics.base import Diagnostic
from seqgym.envs.diagnostics.chain import Chain
from seqgym.envs.diagnostics.delay import Delay
from seqgym.envs.diagnostics.fork import Fork
from seqgym.envs.diagnostics.pivot import Pivot
from seqgym.envs.diagnostics.trap import Trap

DIAGNOSTICS: dict[str, type[Diagnostic]] = {
    kind.__name__.lower(): kind for kind in (Aligned, Pivot, Delay, Trap, Chain, Fork)
}
KEYWORDS = {"tokenizer": "tag", "source_tokenizer": "word", "metric": "return", "reward": "delta"}
"""The defaults of an environment whose corpus is a diagnostic."""


def is_diagnostic(corpus: Any) -> bool:
    """Whether the keyword `corpus` names one. Every corpus of a user's own is."""
    return isinstance(corpus, type) or is_path(corpus) or corpus in [*DIAGNOSTICS]


def find_diagnostic(given: Any) -> tuple[str, type[Diagnostic]]:
    """The name and the class that a user's dotted path or class stands for."""
    name, kind = find("diagnostic", given, DIAGNOSTICS)
    if not (isinstance(kind, type) and issubclass(kind, Diagnostic)):
        raise UsageError(f"The task {name} must be a subclass of seqgym.Diagnostic.")
    if "__dataclass_fields__" not in vars(kind) and (keys := inspect.get_annotations(kind)):
        raise UsageError(f"Mark {name} @dataclass(frozen=True) for its keys: {', '.join(keys)}.")
    return name_of(kind) if is_path(name) else name, kind


def defined(name: str) -> type[Diagnostic]:
    """The user's diagnostic that a folder names, among those that this process has imported."""
    found = [kind for kind in _subclasses(Diagnostic) if is_same_part(name, name_of(kind), kind)]
    if not found:
        raise not_given("diagnostic", name, f"--env {name}, or in Python import it first")
    return found[-1]  # A notebook's cell may have been run again.


def _subclasses(kind: type[Diagnostic]) -> Iterator[type[Diagnostic]]:
    for child in kind.__subclasses__():
        yield child
        yield from _subclasses(child)
