"""Logging to Weights & Biases and MLflow. Each is set up by its own environment variables."""

import os
import re
import sys
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from seqgym.config.config_diff import flatten
from seqgym.core.errors import import_extra
from seqgym.core.storage import write_atomically
from seqgym.runs.folder import AGENT, WARM_START
from seqgym.training.callbacks.base import Callback, Record
from seqgym.training.callbacks.logs import figures_of

_PROJECT = "seqgym"


class Tracker(Callback):
    """A resumed run goes on in the same tracked run, whose id is kept in the folder."""

    name: ClassVar[str]

    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        self._id_file = folder / f"{self.name}_run_id.txt"
        self._id = self._id_file.read_text("utf-8").strip() if self._id_file.is_file() else None

    @classmethod
    def library(cls) -> Any:
        return import_extra(cls.name, cls.name, f"Logging to {cls.name} needs that package")

    @staticmethod
    def _scores(result: Mapping[str, Any]) -> dict[str, float]:
        """Under names such as `final/test_bleu`."""
        return {
            f"{weights}/{split}_{name}": value
            for weights, label in [("final", "final"), ("last", "last"), ("start", WARM_START)]
            for split in ("valid", "test")
            for name, value in result[label][split].items()
            if isinstance(value, float)
        }


class WeightsAndBiases(Tracker):
    """A run that the program has begun itself, as in a sweep, is used and left open."""

    name = "wandb"

    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        super().__init__(folder, config)
        wandb = self.library()
        self._is_ours = wandb.run is None
        self._run = wandb.run or wandb.init(
            id=self._id or os.environ.get("WANDB_RUN_ID") or uuid.uuid4().hex[:12],
            resume="allow" if self._id else None,
            project=os.environ.get("WANDB_PROJECT", _PROJECT),
            name=os.environ.get("WANDB_NAME", folder.absolute().name),
            dir=os.environ.get("WANDB_DIR", folder),
        )
        write_atomically(self._id_file, self._run.id)
        known = self._run.config.keys()
        self._run.config.update({key: value for key, value in config.items() if key not in known})
        for phase in (WARM_START, AGENT):
            self._run.define_metric(f"{phase}/*", step_metric=f"{phase}/update")

    def __call__(self, record: Record) -> None:
        self._run.log(figures_of(record) | {f"{record['phase']}/update": record["update"]})

    def on_result(self, result: Mapping[str, Any]) -> None:
        self._run.summary.update(self._scores(result))

    def close(self) -> None:
        if self._is_ours:
            self._run.finish(exit_code=int(sys.exception() is not None))


class Mlflow(Tracker):
    """A run that the program has begun itself is used and left open."""

    name = "mlflow"

    def __init__(self, folder: Path, config: Mapping[str, Any]) -> None:
        super().__init__(folder, config)
        self._mlflow = mlflow = self.library()
        self._is_ours = mlflow.active_run() is None
        # The default store is in the working directory, which may be another on resuming.
        store_file = folder / "mlflow_store.txt"
        is_default = self._is_ours and not mlflow.is_tracking_uri_set()
        self._has_set_store = is_default and store_file.is_file()
        if self._has_set_store:
            mlflow.set_tracking_uri(store_file.read_text("utf-8").strip())
        elif is_default:
            write_atomically(store_file, mlflow.get_tracking_uri())
        if self._is_ours:
            run_name = None if self._id else folder.absolute().name
            mlflow.start_run(run_id=self._id, run_name=run_name)
        run = mlflow.active_run()
        write_atomically(self._id_file, run.info.run_id)
        # MLflow refuses a new value for a parameter, and the machine's may differ on resuming.
        known = mlflow.get_run(run.info.run_id).data.params
        params = _for_mlflow(dict(flatten(config)))
        mlflow.log_params({k: v for k, v in params.items() if v is not None and k not in known})

    def __call__(self, record: Record) -> None:
        self._mlflow.log_metrics(_for_mlflow(figures_of(record)), step=record["update"])

    def on_result(self, result: Mapping[str, Any]) -> None:
        self._mlflow.log_metrics(_for_mlflow(self._scores(result)))

    def close(self) -> None:
        if self._is_ours:
            self._mlflow.end_run("FINISHED" if sys.exception() is None else "FAILED")
        if self._has_set_store:
            self._mlflow.set_tracking_uri(None)


def _for_mlflow(values: Mapping[str, Any]) -> dict[str, Any]:
    """Under names that it allows: `pass@1` is `pass_at_1`, and other signs go by their codes."""

    def spelt(sign: re.Match[str]) -> str:
        return "_at_" if sign[0] == "@" else f"_{ord(sign[0]):x}_"

    # A name must also be a normalized path.
    refused = re.compile(r"[^/\w.\- ]|(?<=/)[/.]|/$")
    return {refused.sub(spelt, name): value for name, value in values.items()}


TRACKERS: dict[str, type[Tracker]] = {"wandb": WeightsAndBiases, "mlflow": Mlflow}
