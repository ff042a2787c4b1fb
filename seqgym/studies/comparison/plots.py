"""A comparison's figures."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator

from seqgym.studies.comparison.jobs import EPISODES
from seqgym.studies.comparison.summary import Row, Series, Summary
from seqgym.studies.report.plots import LINE, add_legend, column, name_for, style_of
from seqgym.studies.significance import margin

NAMES = ("differences", "curves", "behaviour", "variance")
_VERDICTS = {"better": "#0b6fb8", "worse": "#c4510a"}
_GREY = "#707070"
_MOST_BANDS, _MARKS = 2, 4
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
    labels = {"entropy": "entropy, nats per token", "length": "tokens per episode"}
    if panels := [("episodes", key, label) for key, label in labels.items() if key in logged]:
        yield "behaviour", _curves(agents, panels)
    if measured := [row for row in rows if row["variance"]]:
        yield "variance", _variances(measured)


def _by_agent(rows: list[Row], label: str) -> tuple[Figure, Axes, np.ndarray]:
    """Each name stands above its mark, where it takes none of the width. Also the marks' places."""
    names, label = [name_for(row["label"], 52) for row in rows], name_for(label)
    places = np.cumsum([name.count("\n") + 2.2 for name in names])
    figure = column(LINE * (places[-1] + label.count("\n")) + 0.6)
    axes = figure.subplots()
    axes.set(yticks=[], ylim=(places[-1] + 0.8, 0.4), xlabel=label)
    axes.spines["left"].set_visible(False)
    text: Any = {"transform": axes.get_yaxis_transform(), "va": "bottom", "size": 7}
    for name, place in zip(names, places, strict=True):
        axes.text(0, place - 0.45, name, bbox={"color": "white", "alpha": 0.8, "pad": 0}, **text)
    return figure, axes, places


def _differences(rows: list[Row], label: str) -> Figure:
    figure, axes, places = _by_agent(rows, label)
    axes.axvline(0, color="black", linewidth=0.8)
    for place, row in zip(places, rows, strict=True):
        colour = _VERDICTS.get(row["verdict"].split()[0], _GREY)
        style: Any = {"color": colour, "markerfacecolor": "white" if colour == _GREY else colour}
        axes.errorbar(row["difference"], place, xerr=row["difference_margin"], fmt="o", **style)
    return figure


def _variances(rows: list[Row]) -> Figure:
    figure, axes, places = _by_agent(rows, f"variance of a gradient from {EPISODES} episodes")
    values, errors = ([row[key] for row in rows] for key in ("variance", "variance_error"))
    axes.errorbar(values, places, xerr=errors, fmt="o", color=_VERDICTS["better"])
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=_ticks(values)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    return figure


def _ticks(values: list[float]) -> tuple[float, ...]:
    return (1, 2, 5) if max(values) < 300 * min(values) else (1,)


def _curves(agents: list[Series], panels: list[tuple[str, str, str]]) -> Figure:
    """An agent has the same line in every figure. Many bands would hide each other, so beyond two
    only each line's last mark has its interval.
    """
    figure = column(1.95 * len(panels))
    lines: dict[str, Line2D] = {}
    all_axes = figure.subplots(len(panels), squeeze=False)[:, 0]
    for axes, (x, y, label) in zip(all_axes, panels, strict=True):
        for place, series in enumerate(agents):
            if not (curve := _seed_curves(series, x, y)):
                continue
            (xs, heights), style = curve, style_of(place)
            mean, half = heights.mean(axis=0), np.array([margin(h) or 0 for h in heights.T])
            shares = (np.arange(_MARKS) + (place + 1) / len(agents)) / _MARKS
            marks = xs[0] + shares * (xs[-1] - xs[0])
            axes.plot(xs, mean, **style | {"marker": ""})
            axes.plot(marks, np.interp(marks, xs, mean), **style | {"linestyle": ""})
            if len(agents) <= _MOST_BANDS:
                shade: Any = {"color": style["color"], "alpha": 0.15, "linewidth": 0}
                axes.fill_between(xs, mean - half, mean + half, **shade)
            else:
                height, bar = (np.interp(marks[-1], xs, each) for each in (mean, half))
                axes.errorbar(marks[-1], height, bar, color=style["color"], elinewidth=0.7)
            lines[series.label] = Line2D([], [], **style)
        axes.set(xlabel=_AXES[x], ylabel=name_for(label))
        if x == "episodes":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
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
