"""The callbacks that a user asks for: functions, and trackers by name."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seqgym.core.errors import UsageError
from seqgym.core.plugins import attribute_error, attributing_errors, find, is_path, takes
from seqgym.core.settings import choose
from seqgym.training.callbacks.base import Callback, Record
from seqgym.training.callbacks.trackers import TRACKERS


class OwnCallbacks(Callback):
    """Checked when it is made, which is before the run has a folder."""

    def __init__(self, given: Sequence[Any] = (), log_to: str | Sequence[str] = ()) -> None:
        names = [*map(str.strip, log_to.split(","))] if isinstance(log_to, str) else log_to
        self._trackers = {name: choose("tracker", name, TRACKERS) for name in filter(None, names)}
        self._functions: list[tuple[str, Callable]] = []
        for name, code in (find("callback", each, TRACKERS) for each in given):
            if is_path(name):
                self._functions.append((name, _function(name, code)))
            else:
                self._trackers[name] = code
        for tracker in self._trackers.values():
            tracker.library()
        self._answers: deque[bool] = deque()

    def trackers(self, folder: Path, config: Mapping[str, Any]) -> Iterator[Callback]:
        for name, tracker in self._trackers.items():
            with _starting(name):
                started = tracker(folder, config)
            yield started

    def __call__(self, record: Record) -> bool:
        return self._answers.popleft() if self._answers else self._ask(record)

    def would_end(self, phase: str, records: Sequence[Record]) -> bool:
        """Whether they end a cached phase before its last line, so that it must be trained anew.

        Their answers are kept for when those lines are logged, so they see each line once.
        """
        for record in records[:-1]:
            self._answers.append(self._ask({"phase": phase, **record}))
            if self._answers[-1]:
                return True
        return False

    def _ask(self, record: Record) -> bool:
        answers = []
        for name, function in self._functions:
            with attributing_errors("callback", name):
                answer = function(dict(record))
            # Only true counts, of Python, numpy or torch: `file.write` returns a number too.
            answers.append((answer.item() if getattr(answer, "shape", 0) == () else answer) is True)
        return any(answers)


def _function(name: str, code: Any) -> Callable:
    """A class stands for an instance of it, so that a dotted path can name one with state."""
    with attributing_errors("callback", name):
        function = code() if isinstance(code, type) else code
    if not takes(function, 1):
        raise UsageError(f"The callback {name} must take one argument: a line of the log.")
    return function


@contextmanager
def _starting(name: str) -> Iterator[None]:
    """Each library has its own errors for a missing key or a server that cannot be reached."""
    try:
        yield
    except Exception as error:
        attribute_error(error, f"Logging to {name}")
        raise
