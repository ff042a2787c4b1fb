"""Saving a run's checkpoint, and going on from it."""

import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from seqgym.config.config_diff import check_unedited, settings_in
from seqgym.core.distributed import Ranks
from seqgym.core.errors import UsageError
from seqgym.core.storage import FORMAT, write_atomically
from seqgym.runs import folder as files
from seqgym.runs.checkpoints import Checkpoint, read_checkpoint
from seqgym.runs.tensors import serialize
from seqgym.training.callbacks.base import Callback, Record
from seqgym.training.checks.nonfinite import not_finite
from seqgym.training.trainer import Trainer

SECONDS_BETWEEN = 60
_MOST_TIME_SAVING = 0.05  # A large model is saved less often.


class Checkpoints(Callback):
    """Saves at each evaluation, and about once a minute between them.

    Every process has one, and only the writer's touches the folder.
    """

    def __init__(self, folder: Path, ranks: Ranks) -> None:
        self._latest, self._previous = folder / files.CHECKPOINT, folder / files.PREVIOUS_CHECKPOINT
        self._ranks, self._config = ranks, {}
        found = None
        if ranks.is_writer:
            self._config = settings_in(files.read_config(folder))
            found = self._read(folder)
        self._found: Checkpoint | None = ranks.broadcast(found)
        self._due = time.monotonic() + SECONDS_BETWEEN

    def _read(self, folder: Path) -> Checkpoint | None:
        if not (found := read_checkpoint(folder)):
            return None
        if found.damage:
            warnings.warn(f"{found.damage} Going on from the one before it.", stacklevel=2)
            self._previous.replace(self._latest)
        check_unedited(folder / files.CONFIG, settings_in(found.notes["config"]), self._config)
        return found

    def restore(self, trainer: Trainer) -> bool:
        """Whether there was a checkpoint of the trainer's phase."""
        if not (self._found and self._found.notes.get("phase") == trainer.phase.name):
            return False
        try:
            trainer.restore(self._found.tensors, self._found.notes)
        except (KeyError, RuntimeError, ValueError) as error:
            reason = " ".join(str(error).split())[:300]
            raise UsageError(f"{self._latest} does not fit this run: {reason}") from error
        self._found = None
        return True

    @property
    def is_due(self) -> bool:
        return self._ranks.broadcast(time.monotonic() >= self._due)

    def on_update(self, trainer: Trainer, record: Record | None) -> None:
        if trainer.was_evaluated or (record and self.is_due):
            self.save(trainer)

    def _is_ahead_of(self, trainer: Trainer) -> bool:
        is_agents = self._found is not None and self._found.notes.get("phase") == files.AGENT
        return is_agents and trainer.phase.name == files.WARM_START

    def save(self, trainer: Trainer) -> None:
        # While a lost warm start is trained again, the agent's checkpoint waits and must stay.
        if self._is_ahead_of(trainer):
            return
        start = time.monotonic()
        tensors, notes = trainer.state()
        weights = trainer.learner.policy.model.parameters()
        if not torch.stack([weight.isfinite().all() for weight in weights]).all():
            raise not_finite(trainer.update)
        if not self._ranks.is_writer:
            return
        notes = {"format": FORMAT, "phase": trainer.phase.name, "config": self._config, **notes}
        write_atomically(self._latest, serialize(tensors, notes), keep_old_as=self._previous)
        end = time.monotonic()
        self._due = end + max(SECONDS_BETWEEN, (end - start) / _MOST_TIME_SAVING)

    def on_result(self, result: Mapping[str, Any]) -> None:
        self._previous.unlink(missing_ok=True)
