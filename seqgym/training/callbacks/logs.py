"""A run's log, as JSON Lines, TensorBoard events and a plot."""

import io
import json
import time
from collections.abc import Iterable
from pathlib import Path

from matplotlib.figure import Figure
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from seqgym.core.storage import write_atomically
from seqgym.runs import folder as files
from seqgym.training.trainer import Record

_EVENTS = "brain.Event:2"  # The version of their format.


class RunLog:
    """Starts empty: a resumed run adds again the records that its checkpoint kept."""

    def __init__(self, folder: Path) -> None:
        for stale in folder.glob("events.out.tfevents.*"):
            stale.unlink()
        self._folder = folder
        self._lines = (folder / files.METRICS).open("w", encoding="utf-8", buffering=1)
        # SummaryWriter's thread would die on a full disk, and leave the run waiting for it.
        name = f"events.out.tfevents.{int(time.time())}.seqgym"
        self._events = RecordWriter((folder / name).open("wb"))
        self._events.write(Event(wall_time=time.time(), file_version=_EVENTS).SerializeToString())
        self._phases: dict[str, list[Record]] = {}

    def add(self, phase: str, records: Iterable[Record]) -> None:
        for record in records:
            self._phases.setdefault(phase, []).append(record)
            self._lines.write(json.dumps({"phase": phase, **record}) + "\n")
            event = Event(wall_time=time.time(), step=record["update"])
            for name, value in record.items():
                if name != "update":
                    event.summary.value.add(tag=f"{phase}/{name}", simple_value=value)
            self._events.write(event.SerializeToString())
            self._events.flush()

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
            upper.set(title=phase.replace("_", " "), ylabel=f"validation {metric}")
            lower.set(xlabel="update", ylabel="sampled reward" if signal == "reward" else signal)
        save_figure(figure, self._folder / files.CURVES, dpi=110)

    def close(self) -> None:
        with self._lines:
            self._events.close()


def save_figure(figure: Figure, path: Path, dpi: int) -> None:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=dpi)
    write_atomically(path, image.getvalue())
