"""A run's log, as JSON Lines, TensorBoard events and a plot.

Each starts empty: a resumed run replays the lines that its checkpoint kept.
"""

import io
import json
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from seqgym.core.storage import write_atomically
from seqgym.runs import folder as files
from seqgym.training.callbacks.base import Callback, Record

_EVENTS = "brain.Event:2"  # The version of their format.


def figures_of(record: Record) -> dict[str, float]:
    """Under names such as `agent/reward`."""
    return {f"{record['phase']}/{k}": v for k, v in record.items() if k not in ("phase", "update")}


class _Log(Callback):
    def replay(self, record: Record) -> None:
        self(record)


class JsonLines(_Log):
    def __init__(self, folder: Path) -> None:
        self._lines = (folder / files.METRICS).open("w", encoding="utf-8", buffering=1)

    def __call__(self, record: Record) -> None:
        self._lines.write(json.dumps(record) + "\n")

    def close(self) -> None:
        self._lines.close()


class TensorBoard(_Log):
    def __init__(self, folder: Path) -> None:
        for stale in folder.glob("events.out.tfevents.*"):
            stale.unlink()
        # SummaryWriter's thread would die on a full disk, and leave the run waiting for it.
        name = f"events.out.tfevents.{int(time.time())}.seqgym"
        self._events = RecordWriter((folder / name).open("wb"))
        self._events.write(Event(wall_time=time.time(), file_version=_EVENTS).SerializeToString())

    def __call__(self, record: Record) -> None:
        event = Event(wall_time=time.time(), step=record["update"])
        for name, value in figures_of(record).items():
            event.summary.value.add(tag=name, simple_value=value)
        self._events.write(event.SerializeToString())
        self._events.flush()

    def close(self) -> None:
        self._events.close()


class Curves(_Log):
    """A column for each phase: the validation score above, the training signal below."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / files.CURVES
        self._phases: dict[str, list[Record]] = {}

    def __call__(self, record: Record) -> None:
        self._phases.setdefault(record["phase"], []).append(record)

    def on_result(self, result: Mapping[str, Any]) -> None:
        write_atomically(self._path, png(self._plot(result["selected_by"]), dpi=110))

    def _plot(self, metric: str) -> Figure:
        figure = Figure(figsize=(5 * len(self._phases), 6), layout="constrained")
        columns = figure.subplots(2, len(self._phases), sharex="col", squeeze=False).T
        for (phase, records), (upper, lower) in zip(self._phases.items(), columns, strict=True):
            signal = "reward" if any("reward" in record for record in records) else "loss"
            for axes, name, marker in [(upper, f"valid_{metric}", "o"), (lower, signal, "")]:
                points = [(record["update"], record[name]) for record in records if name in record]
                axes.plot(*zip(*points, strict=True), marker=marker if len(points) > 1 else "o")
                axes.grid(alpha=0.3)
            upper.set(title=phase.replace("_", " "), ylabel=f"validation {metric}")
            lower.set(xlabel="update", ylabel="sampled reward" if signal == "reward" else signal)
        return figure


def png(figure: Figure, dpi: int = 100) -> bytes:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables have the name whole.
        figure.savefig(image := io.BytesIO(), format="png", dpi=dpi)
    return image.getvalue()
