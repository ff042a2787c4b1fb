"""A comparison's figures."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from seqgym.core.printing import visible
from seqgym.studies.comparison.jobs import EPISODES
from seqgym.studies.comparison.summary import Row, Series, Summary
from seqgym.studies.report.plots import add_legend, name_for, style_of, tidy
from seqgym.studies.significance import margin

NAMES = ("differences", "curves", "behaviour", "variance")
_VERDICTS = {"better": "#0b6fb8", "worse": "#c4510a"}
_GREY = "#707070"
_AXES = {"episodes": "episodes", "training_seconds": "seconds of training"}


def figures(summary: Summary) -> Iterator[tuple[str, Figure]]:
    """Those that have something to show, by name."""
    rows, agents = summary.tables[0], [each for each in summary.chosen[1:] if each.found]
    alike = min(summary.tables, key=lambda table: len({row["search"] for row in table} - {None}))
    if tested := [row for row in alike if row["difference"] is not None]:
        beam = f", beam {tested[0]['beam']}," if tested[0]["beam"] else ""
        label = f"test {summary.criterion}{beam} minus that of {summary.lineup.yardstick.label}"
        yield "differences", _differences(tested, label)
    if agents:
        label = f"validation {summary.criterion}"
        curves = [(x, "valid", label) for x in _AXES]
        validate = summary.lineup.setup.validate
        if validate.judge.knows_reward and not validate.reports_reward:
            curves.append(("episodes", "valid_reward", "validation reward"))
        yield "curves", _curves(agents, curves)
    logged = {key for each in agents for run in each.found.values() for key in run["log"][-1]}
    labels = {"entropy": "entropy, in nats for each token", "length": "tokens in a sampled episode"}
    if panels := [("episodes", key, label) for key, label in labels.items() if key in logged]:
        yield "behaviour", _curves(agents, panels)
    if measured := [row for row in rows if row["variance"]]:
        yield "variance", _variances(measured)


def _by_agent(rows: list[Row], label: str) -> tuple[Figure, Axes]:
    names = [name_for(row["agent"]) for row in rows]
    size = (0.085 * max(map(len, names)) + 5, 0.3 * len(rows) + 1.1)
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(rows)), names, parse_math=False)
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlabel(visible(label), parse_math=False)
    tidy(axes)
    return figure, axes


def _differences(rows: list[Row], label: str) -> Figure:
    figure, axes = _by_agent(rows, f"{label}; hollow is within noise")
    axes.axvline(0, color="black", linewidth=0.8)
    for place, row in enumerate(rows):
        colour = _VERDICTS.get(row["verdict"].split()[0], _GREY)
        style: Any = {"color": colour, "markerfacecolor": "white" if colour == _GREY else colour}
        axes.errorbar(row["difference"], place, xerr=row["difference_margin"], fmt="o", **style)
    return figure


def _variances(rows: list[Row]) -> Figure:
    figure, axes = _by_agent(rows, f"variance of a gradient from {EPISODES} episodes")
    values, errors = ([row[key] for row in rows] for key in ("variance", "variance_error"))
    axes.errorbar(values, range(len(rows)), xerr=errors, fmt="o", color=_VERDICTS["better"])
    axes.set_xscale("log")
    return figure


def _curves(agents: list[Series], panels: list[tuple[str, str, str]]) -> Figure:
    """An agent has the same line in every figure."""
    figure = Figure(figsize=(10, 3.9 + 0.11 * len(agents)), layout="constrained")
    lines: dict[str, Line2D] = {}
    all_axes = figure.subplots(1, len(panels), squeeze=False)[0]
    for axes, (x, y, label) in zip(all_axes, panels, strict=True):
        for place, series in enumerate(agents):
            if curve := _seed_curves(series, x, y):
                xs, heights = curve
                mean, style = heights.mean(axis=0), style_of(place)
                lines[series.label] = axes.plot(xs, mean, marker="." * (len(xs) < 15), **style)[0]
                if len(heights) > 1:
                    half = np.array([*map(margin, heights.T)])
                    axes.fill_between(
                        xs, mean - half, mean + half, color=style["color"], alpha=0.15, linewidth=0
                    )
        axes.set(xlabel=_AXES[x], ylabel=label)
        if x == "episodes":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        tidy(axes)
    add_legend(figure, lines)
    return figure


def _seed_curves(series: Series, x: str, y: str) -> tuple[np.ndarray, np.ndarray] | None:
    """The places, and a row of heights for each seed, read at the same shares of its run."""
    curves = [
        np.array([(line[x], line[y]) for line in run["log"] if y in line]).T
        for run in series.found.values()
    ]
    if not all(curve.size for curve in curves):
        return None
    shares = curves[0][0] / (curves[0][0, -1] or 1)
    heights = [np.interp(shares * xs[-1], xs, ys) for xs, ys in curves]
    return shares * np.mean([xs[-1] for xs, _ in curves]), np.array(heights)
