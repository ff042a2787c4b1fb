"""The outcome of `seqgym variance`, as a table, a plot and JSON."""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.cells import cell_len, set_cell_size

from seqgym.core.printing import visible
from seqgym.core.storage import FORMAT, write_atomically
from seqgym.studies.report.formats import Column, Row
from seqgym.training.callbacks.logs import png

FIGURES, PLOT = "variance.json", "variance.png"


def _digits(value: float) -> str:
    """Three significant ones."""
    return f"{value:#.3g}".rstrip(".")


def _variance(row: Row) -> str:
    error = row["variance_error"] / row["variance"] if row["variance"] else 0
    return f"{_digits(row['variance'])} ±{error:3.0%}"


def _against_truth(key: str) -> Callable[[Row], str]:
    return lambda row: f"{row[key]:z.3f}" if row["is_exact"] else f"~{row[key]:z.2f}"


_COLUMNS = [
    Column("sources", lambda r: f"{r['sources']}x{r['samples']}", "batch", "sources x samples"),
    Column("variance", _variance, "variance", "summed over the weights, ± its standard error"),
    Column("relative", ".3f", "ratio", "to the first row's variance"),
    Column(
        "variance_at_equal_cost",
        lambda row: _digits(row["variance_at_equal_cost"]),
        "same cost",
        "the variance if greedy and branched episodes counted too",
    ),
    Column(
        "noise_to_signal",
        lambda row: ("" if row["is_exact"] else "~") + _digits(row["noise_to_signal"]),
        "noise",
        "variance / |mean|², so scale cancels; ~ is sampled, - too noisy to tell",
    ),
    Column("bias", _against_truth("bias"), "bias", "|mean - true| / |true|; exact unless ~"),
    Column("cosine", _against_truth("cosine"), "cosine", "of mean and true; 1 if only rescaled"),
    Column("correlation", "z.2f", "corr", "of a token's credit with its true advantage"),
    Column("leakage", ".2f", "leak", "the share of the credit that falls on idle tokens"),
    Column("scored", ",.0f", "scored", "outputs and prefixes, for one estimate"),
    Column("explained_variance", "z.2f", "critic", "its explained variance"),
    Column("seconds", lambda row: f"{1000 * row['seconds']:.0f}", "ms", "for one estimate"),
]


@dataclass(frozen=True, repr=False)
class VarianceReport:
    rows: list[Row]
    """One for each agent, in order."""
    config: dict[str, Any]
    """The environment, the model and the options."""
    folder: Path

    def __repr__(self) -> str:
        columns = [column for column in _COLUMNS if self._shows(column.key)]
        cells = [
            [column.heading, *(column.cell(row) or "-" for row in self.rows)] for column in columns
        ]
        aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
        figures = ["  ".join(line) for line in zip(*aligned, strict=True)]
        labels = ["agent", *(visible(row["agent"]) for row in self.rows)]
        width = max(map(cell_len, labels))
        if sys.stdout.isatty() and width + 2 + len(figures[0]) > shutil.get_terminal_size().columns:
            table = [figures[0], *chain(*zip(labels[1:], figures[1:], strict=True))]
        else:
            table = [
                f"{set_cell_size(a, width)}  {b}" for a, b in zip(labels, figures, strict=True)
            ]
        legend = [f"{column.heading}: {column.meaning}" for column in columns]
        plot = f"The plot is {visible(str(self.folder / PLOT))}"
        return "\n".join([self._title, "", *table, "", *legend, plot])

    @property
    def _title(self) -> str:
        config = self.config
        episodes = f"{config['estimates']} gradient estimates of {config['episodes']} episodes each"
        return f"{visible(config['env']['id'])}: {episodes}"

    def _shows(self, key: str) -> bool:
        if key == "variance_at_equal_cost":
            return any(row["extra_episodes"] for row in self.rows)
        if key == "scored":
            return len({row["scored"] for row in self.rows}) > 1
        return key == "noise_to_signal" or any(row[key] is not None for row in self.rows)

    def save(self) -> None:
        content = {"format": FORMAT, "rows": self.rows, "config": self.config}
        write_atomically(self.folder / FIGURES, json.dumps(content, indent=2, default=str) + "\n")
        write_atomically(self.folder / PLOT, png(self._plot(), dpi=130))

    def _plot(self) -> Figure:
        titles = {"variance": "variance", "noise_to_signal": "noise / signal", "bias": "bias"}
        keys = [key for key in titles if any(row[key] is not None for row in self.rows)]
        labels = [visible(row["agent"]) for row in self.rows]
        size = (0.08 * max(map(len, labels)) + 3.3 * len(keys) + 1, 0.4 * len(labels) + 1.6)
        figure = Figure(figsize=size, layout="constrained")
        panels = figure.subplots(1, len(keys), sharey=True, squeeze=False)[0]
        for axes, key in zip(panels, keys, strict=True):
            self._bars(axes, key)
            axes.set(xlabel=f"{titles[key]} (lower is better)")
        panels[0].set_yticks(range(len(labels)), labels, parse_math=False)
        panels[0].invert_yaxis()
        figure.suptitle(self._title, parse_math=False)
        return figure

    def _bars(self, axes: Axes, key: str) -> None:
        cell = next(column.cell for column in _COLUMNS if column.key == key)
        values = [row[key] or 0 for row in self.rows]
        errors = [row["variance_error"] for row in self.rows] if key == "variance" else None
        bars = axes.barh(range(len(values)), values, height=0.6, xerr=errors)
        axes.bar_label(bars, [cell(row) or "-" for row in self.rows], padding=3)
        if key != "bias" and 0 < 30 * min(values) < max(values):
            axes.set(xscale="log", xlim=(min(values) / 3, max(values) ** 1.5 / min(values) ** 0.5))
        else:
            axes.set(xlim=(0, 1.6 * max(*values, 0.1 if key == "bias" else 0) or 1))
        axes.spines[["top", "right"]].set_visible(False)
