"""A piece of a study that a worker can do. It leaves one JSON file, and is then done."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from seqgym.core.storage import FORMAT, write_atomically
from seqgym.studies.plan import Variant
from seqgym.studies.report.formats import keys_text
from seqgym.training.callbacks.base import Callbacks
from seqgym.training.display import Display, ProgressBar
from seqgym.training.setup import TrainingSetup

Findings = dict[str, Any]


@dataclass(frozen=True)
class Job(ABC):
    root: Path
    """The study's folder."""
    label: str
    variant: Variant
    seed: int
    beam: int | None = None
    is_trial: bool = False
    """If so, it is for tuning, and never decodes the test split."""

    def __str__(self) -> str:
        keys = f" with {keys_text(self.variant.tuned)}" * bool(self.variant.tuned)
        return f"{self.label}{keys}, seed {self.seed}"

    @property
    @abstractmethod
    def path(self) -> Path:
        """Where its findings are kept."""

    @property
    def _starts(self) -> Path:
        return self.root / self.variant.start

    @abstractmethod
    def _find(self, setup: TrainingSetup, display: Display) -> Findings: ...

    def findings(self) -> Findings | None:
        """None if it is still to do. A damaged file is made again."""
        try:
            findings = json.loads(self.path.read_bytes())
            is_done = findings["format"] <= FORMAT and self.beam in (None, findings["beam"])
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return findings if is_done else None

    @property
    def name(self) -> str:
        """For files about it."""
        return "-".join(self.path.relative_to(self.root).with_suffix("").parts)

    def carry_out(self, device: str) -> None:
        """Waits for any earlier attempt, which a cluster may have left running."""
        with FileLock(self.root / ".locks" / self.name):
            if not self.findings():
                self._write(device)

    def _write(self, device: str) -> None:
        config = self.variant.for_seed(self.seed, device)
        setup = TrainingSetup(config, self._starts / f"seed-{self.seed}.safetensors")
        findings = self._find(setup, Display(config, setup.validate, quiet=True))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path, json.dumps({"format": FORMAT, "beam": self.beam, **findings}))


def any_of(jobs: Sequence[Job]) -> Job:
    """Of jobs that would find the same, one that is done, or else the first."""
    return next((job for job in jobs if job.findings()), jobs[0])


def load_warm_start(setup: TrainingSetup, display: Display) -> None:
    """Bring the model to its warm start, outside any run."""
    if not (phase := setup.config.warm_start):
        return
    if not (warm := setup.cached_warm_start()):
        trainer, callbacks = setup.trainer(phase), Callbacks([ProgressBar(display)])
        with callbacks.phase(trainer):
            trainer.run(callbacks)
        warm = setup.keep_warm_start(trainer)
    setup.model.load_state_dict(warm.weights)
