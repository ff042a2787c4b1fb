"""What a callback is, and the list of them that a trainer reports to."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from seqgym.core.distributed import ALONE, Ranks

if TYPE_CHECKING:
    from seqgym.training.trainer import Trainer

Record = dict[str, Any]
"""A line of the log."""


class Callback:
    """Is called with each line of the log, as a user's function is. The rest is optional."""

    def __call__(self, record: Record) -> bool | None:
        """True ends the phase."""
        return None

    def replay(self, record: Record) -> None:
        """Take a line that was logged before the run was interrupted."""

    def measure(self) -> Record:
        """Figures to add to the next line."""
        return {}

    def on_phase_start(self, trainer: "Trainer") -> None:
        """The model is as the phase first found it, also when the run is resumed."""

    def on_update(self, trainer: "Trainer", record: Record | None) -> None:
        """After each update, and before its line, if it has one, is logged."""

    def on_phase_end(self) -> None:
        """Also after an error."""

    def on_result(self, result: Mapping[str, Any]) -> None:
        """Just before `result.json` is written."""

    def close(self) -> None:
        """Also after an error."""


class Callbacks:
    """Under torchrun each process has its own, and the writer's decide when a phase ends."""

    def __init__(self, callbacks: Iterable[Callback] = (), ranks: Ranks = ALONE) -> None:
        self.all, self._ranks = list(callbacks), ranks

    @contextmanager
    def phase(self, trainer: "Trainer") -> Iterator[None]:
        with ExitStack() as stack:
            for callback in self.all:
                callback.on_phase_start(trainer)
                stack.callback(callback.on_phase_end)
            yield

    def measure(self) -> Record:
        return {name: value for each in self.all for name, value in each.measure().items()}

    def on_update(self, trainer: "Trainer", record: Record | None) -> None:
        for callback in self.all:
            callback.on_update(trainer, record)

    def log(self, phase: str, record: Record) -> bool:
        """Whether any asks to end the phase. Each gets a copy of the line."""
        answers = [callback({"phase": phase, **record}) for callback in self.all]
        return self._ranks.broadcast(any(answers))

    def replay(self, phase: str, records: Iterable[Record]) -> None:
        for record in records:
            for callback in self.all:
                callback.replay({"phase": phase, **record})
