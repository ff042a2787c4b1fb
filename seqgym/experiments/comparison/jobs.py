"""The work of a comparison, in pieces that a worker can do. Each leaves one JSON file."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from seqgym.core.storage import FORMAT, write_atomically
from seqgym.experiments.comparison import measures
from seqgym.experiments.comparison.lineup import Variant
from seqgym.experiments.starts import load_warm_start
from seqgym.runs import folder as files
from seqgym.runs.folder import AGENT
from seqgym.runs.run import Run
from seqgym.training.display import Display
from seqgym.training.runner import Runner
from seqgym.training.setup import TrainingSetup
from seqgym.training.train import claimed

Findings = dict[str, Any]
_CURVES = ("update", "episodes", "scored", "training_seconds", "valid_reward", "entropy", "length")


@dataclass(frozen=True)
class Job(ABC):
    root: Path
    """The comparison's folder."""
    label: str
    variant: Variant
    seed: int
    beam: int | None = None

    def __str__(self) -> str:
        return f"{self.label}, seed {self.seed}"

    @property
    @abstractmethod
    def path(self) -> Path:
        """Where its findings are kept."""

    @abstractmethod
    def _find(self, setup: TrainingSetup, display: Display) -> Findings: ...

    def findings(self) -> Findings | None:
        """None if it is still to do. A damaged file is made again."""
        try:
            findings = json.loads(self.path.read_bytes())
            is_done = findings["format"] == FORMAT and self.beam in (None, findings["beam"])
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
        setup = TrainingSetup(config, self.root / "warm-starts" / f"seed-{self.seed}.safetensors")
        findings = self._find(setup, Display(config, setup.validate, quiet=True))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path, json.dumps({"format": FORMAT, "beam": self.beam, **findings}))


class WarmStartJob(Job):
    @property
    def path(self) -> Path:
        return self.root / "warm-starts" / f"seed-{self.seed}.json"

    def _find(self, setup: TrainingSetup, display: Display) -> Findings:
        load_warm_start(setup, display)
        valid = setup.validate(setup.warm_policy)[0][f"valid_{setup.validate.criterion}"]
        return {"valid": valid} | measures.of_policy(setup, setup.warm_policy, self.beam)


class RunJob(Job):
    @property
    def path(self) -> Path:
        return self.root / "runs" / self.variant.name / f"seed-{self.seed}" / "findings.json"

    def _find(self, setup: TrainingSetup, display: Display) -> Findings:
        setup.check(setup.config.agent)
        with claimed(self.path.parent, self.label, setup, resume=True) as folder:
            if not (folder / files.RESULT).is_file():
                Runner(setup, folder, display).run()
        run = Run(folder, device=str(setup.config.device), model=setup.config.architecture.own)
        criterion = setup.validate.criterion
        lines = map(json.loads, (folder / files.METRICS).read_text("utf-8").splitlines())
        log = [
            {key: line[key] for key in _CURVES if key in line}
            | ({"valid": line[f"valid_{criterion}"]} if f"valid_{criterion}" in line else {})
            for line in lines
            if line["phase"] == AGENT
        ]
        valid = run.result["final"]["valid"][criterion]
        return {"valid": valid, "log": log} | measures.of_policy(setup, run.policy, self.beam)


class GradientJob(Job):
    def __str__(self) -> str:
        return f"{self.label}, gradient variance"

    @property
    def path(self) -> Path:
        return self.root / "runs" / self.variant.name / f"gradients-{self.seed}.json"

    def _find(self, setup: TrainingSetup, display: Display) -> Findings:
        load_warm_start(setup, display)
        return measures.of_gradients(setup)
