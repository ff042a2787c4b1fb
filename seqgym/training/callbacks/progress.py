"""A phase's progress in the terminal."""

from contextlib import ExitStack

from seqgym.runs.folder import WARM_START
from seqgym.training.callbacks.base import Callback, Record
from seqgym.training.display import Display
from seqgym.training.trainer import Trainer


class ProgressBar(Callback):
    """A bar that goes away at the end, and a line that stays for each evaluation."""

    def __init__(self, display: Display) -> None:
        self._display, self._shown = display, ExitStack()

    def on_phase_start(self, trainer: Trainer) -> None:
        phase = trainer.phase
        self._label = "warm start" if phase.name == WARM_START else phase.agent
        self._tick = self._shown.enter_context(
            self._display.bar(self._label, phase.schedule.updates)
        )

    def on_update(self, trainer: Trainer, record: Record | None) -> None:
        total = trainer.learner.schedule.updates
        self._tick(total=total, completed=trainer.update)
        if record and (scores := self._display.validation(record)):
            sampled = f"  sampled reward {record['reward']:.3f}" if "reward" in record else ""
            self._display.say(
                f"{self._label} {record['update']:>{len(str(total))}}/{total} "
                f"{record['seconds']:5.0f} s  {scores}{sampled}"
            )

    def on_phase_end(self) -> None:
        self._shown.close()
