"""The work of a comparison: warm starts, runs, and measurements of gradients."""

import json
from pathlib import Path

from seqgym.runs import folder as files
from seqgym.runs.folder import AGENT
from seqgym.runs.run import Run
from seqgym.studies.comparison import measures
from seqgym.studies.jobs import Findings, Job
from seqgym.studies.starts import load_warm_start
from seqgym.training.display import Display
from seqgym.training.runner import Runner
from seqgym.training.setup import TrainingSetup
from seqgym.training.train import claimed

_CURVES = ("update", "episodes", "scored", "training_seconds", "valid_reward", "entropy", "length")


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
