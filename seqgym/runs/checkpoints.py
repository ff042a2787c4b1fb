"""Reading a run's checkpoint, or the one before it if that is damaged."""

from pathlib import Path
from typing import Any, NamedTuple

from seqgym.core.errors import UsageError
from seqgym.runs import folder as files
from seqgym.runs import migrate
from seqgym.runs.tensors import Tensors, read_tensors, under_prefix

_MODEL_PREFIXES = ("model", "policy.reader.model", "policy.q_net.reader.model")  # Ours, and SB3's.


class Checkpoint(NamedTuple):
    tensors: Tensors
    notes: dict[str, Any]
    damage: UsageError | None = None
    """What is wrong with the latest one, if this is the one before."""

    @property
    def model(self) -> Tensors:
        """The model's weights as they were when it was saved."""
        found = (under_prefix(prefix, self.tensors) for prefix in _MODEL_PREFIXES)
        return next(filter(None, found), {})


def read_checkpoint(folder: Path) -> Checkpoint | None:
    """None if none has been saved. It changes no file, so the run may be training meanwhile."""
    errors: list[UsageError] = []
    for path in filter(
        Path.exists, (folder / files.CHECKPOINT, folder / files.PREVIOUS_CHECKPOINT)
    ):
        try:
            stored = read_tensors(path)
        except UsageError as error:
            errors.append(error)
        else:
            return Checkpoint(*migrate.checkpoint(*stored, files.read_config(folder)), *errors)
    if errors:
        them = "it" if len(errors) == 1 else f"it and {files.PREVIOUS_CHECKPOINT}"
        raise UsageError(f"{errors[0]} Delete {them} to train that phase again.")
    return None
