"""A run's checkpoint: when it is saved, and going back to the one before if it is damaged."""

import time
import warnings
from pathlib import Path

from seqgym.config.config_diff import check_unedited, settings_in
from seqgym.config.resolving import AGENT, WARM_START
from seqgym.core.distributed import Ranks
from seqgym.core.errors import UsageError
from seqgym.core.storage import write_atomically
from seqgym.runs import folder as files
from seqgym.runs.tensors import read_tensors, serialize
from seqgym.training.checks.nonfinite import not_finite
from seqgym.training.trainer import Trainer

SECONDS_BETWEEN = 60
_MOST_TIME_SAVING = 0.05  # A large model is saved less often.


class Checkpoints:
    """Every process has one, and only the writer's touches the folder."""

    def __init__(self, folder: Path, ranks: Ranks) -> None:
        self._paths = folder / files.CHECKPOINT, folder / files.PREVIOUS_CHECKPOINT
        self._ranks, self._config = ranks, {}
        tensors: dict = {}
        notes: dict = {}
        if ranks.is_writer:
            tensors, notes = self._read()
            self._config = settings_in(files.read_config(folder))
            check_unedited(folder / files.CONFIG, notes.get("config", self._config), self._config)
        self._tensors, self._notes = ranks.broadcast((tensors, notes))
        self._due = time.monotonic() + SECONDS_BETWEEN

    def _read(self) -> tuple[dict, dict]:
        errors: list[UsageError] = []
        for path in filter(Path.exists, self._paths):
            try:
                saved = read_tensors(path)
            except UsageError as error:
                errors.append(error)
                continue
            for damage in errors:
                warnings.warn(f"{damage} Going on from the one before it.", stacklevel=2)
                path.replace(self._paths[0])
            return saved
        if errors:
            them = "it" if len(errors) == 1 else f"it and {self._paths[1].name}"
            raise UsageError(f"{errors[0]} Delete {them} to train that phase again.")
        return {}, {}

    def restore(self, phase: str, trainer: Trainer) -> bool:
        """Whether the checkpoint was of that phase."""
        if self._notes.get("phase") != phase:
            return False
        try:
            trainer.restore(self._tensors, self._notes)
        except (KeyError, RuntimeError, ValueError) as error:
            reason = " ".join(str(error).split())[:300]
            raise UsageError(f"{self._paths[0]} does not fit this run: {reason}") from error
        self._tensors, self._notes = {}, {}
        return True

    @property
    def is_due(self) -> bool:
        return self._ranks.broadcast(time.monotonic() >= self._due)

    def save(self, phase: str, trainer: Trainer) -> None:
        if phase == WARM_START and self._notes.get("phase") == AGENT:
            return  # Lost weights are being trained again, and the agent's progress must stay.
        start = time.monotonic()
        tensors, notes = trainer.state()
        if not all(weight.isfinite().all() for weight in trainer.agent.policy.model.parameters()):
            raise not_finite(trainer.update)
        if not self._ranks.is_writer:
            return
        content = serialize(tensors, {"phase": phase, "config": self._config, **notes})
        write_atomically(self._paths[0], content, keep_old_as=self._paths[1])
        end = time.monotonic()
        self._due = end + max(SECONDS_BETWEEN, (end - start) / _MOST_TIME_SAVING)

    def drop_previous(self) -> None:
        self._paths[1].unlink(missing_ok=True)
