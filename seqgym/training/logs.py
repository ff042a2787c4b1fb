"""A run's log, as JSON Lines, TensorBoard events and a plot."""

import json
from collections.abc import Iterable
from pathlib import Path

from matplotlib.figure import Figure
from torch.utils.tensorboard import SummaryWriter

from seqgym.training import folder as files
from seqgym.training.trainer import Record


class RunLog:
    """Starts empty: a resumed run adds again the records that its checkpoint kept."""

    def __init__(self, folder: Path) -> None:
        for stale in folder.glob("events.out.tfevents.*"):
            stale.unlink()
        self._folder = folder
        self._lines = (folder / files.METRICS).open("w", encoding="utf-8", buffering=1)
        self._events = SummaryWriter(str(folder), flush_secs=10)
        self._phases: dict[str, list[Record]] = {}

    def add(self, phase: str, records: Iterable[Record]) -> None:
        for record in records:
            self._phases.setdefault(phase, []).append(record)
            self._lines.write(json.dumps({"phase": phase, **record}) + "\n")
            for name, value in record.items():
                if name != "update":
                    self._events.add_scalar(f"{phase}/{name}", value, record["update"])

    def plot(self, metric: str) -> None:
        """A column for each phase: the validation score above, the training signal below."""
        figure = Figure(figsize=(5 * len(self._phases), 6), layout="constrained")
        columns = figure.subplots(2, len(self._phases), sharex="col", squeeze=False).T
        for (phase, records), (upper, lower) in zip(self._phases.items(), columns, strict=True):
            signal = "reward" if "reward" in records[-1] else "loss"
            for axes, name, marker in [(upper, f"valid_{metric}", "o"), (lower, signal, "")]:
                points = [(record["update"], record[name]) for record in records if name in record]
                axes.plot(*zip(*points, strict=True), marker=marker if len(points) > 1 else "o")
                axes.grid(alpha=0.3)
            upper.set(title=phase.replace("_", " "), ylabel=f"validation {metric}, greedy")
            lower.set(xlabel="update", ylabel="sampled reward" if signal == "reward" else signal)
        figure.savefig(self._folder / files.CURVES, dpi=110)

    def close(self) -> None:
        self._events.close()
        self._lines.close()
