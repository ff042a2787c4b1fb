"""The outcome of `seqgym scorecard`, and the files that show it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from seqgym.studies.report import formats, plots
from seqgym.studies.report.page import PAGE, Report, publish, rendered
from seqgym.studies.scorecard import results as tables
from seqgym.studies.scorecard.plan import Plan, short_name
from seqgym.studies.scorecard.results import Result, Row, grouped
from seqgym.training.callbacks.logs import png

CSV, RUNS, PLOT = "results.csv", "runs.csv", "lengths.png"
_SHOWN_LENGTH, _COLUMNS = 32, 3


def write_report(plan: Plan, results: Sequence[Result], folder: Path) -> Report:
    tasks, rows = grouped(results, "task"), tables.rows_of(plan, results)
    heading, notes = tables.heading(plan), tables.notes(plan, results)
    overview, image = tables.ability_table(results), png(curves(rows))
    sections = [
        {
            "table": tables.task_table(task, own),
            "about": plan.abilities[task],
            "episodes": _episodes(own),
        }
        for task, own in tasks.items()
    ]
    shades = [
        [(row and row["score"]) or 0 for row in own] for own in tables.abilities(results).values()
    ]
    page = rendered(
        __package__,
        {"lengths": image},
        heading=heading,
        overview=overview,
        shades=shades,
        notes=notes,
        sections=sections,
    )
    runs = [row for each in results for row in each.rows_by_seed(plan.seeds)]
    files: dict[str, Any] = {CSV: formats.as_csv(rows), RUNS: formats.as_csv(runs)}
    shown: list[Any] = [*(section["table"] for section in sections), overview]
    text = publish(folder, files | {PAGE: page, PLOT: image}, heading, shown, notes)
    return Report(rows, folder, text, [*{row["agent"]: 0 for row in rows if row["error"]}])


def curves(rows: Sequence[Row]) -> Figure:
    """A panel for each task, with each agent's score and interval against length."""
    tasks, agents = ([*dict.fromkeys(row[key] for row in rows)] for key in ("task", "agent"))
    columns = min(_COLUMNS, len(tasks))
    tiers = -(-len(tasks) // columns)
    figure = Figure(figsize=(10, 2.7 * tiers + 0.4 + 0.11 * len(agents)), layout="constrained")
    lines = {}
    for number, task in enumerate(tasks, 1):
        axes = figure.add_subplot(tiers, columns, number)
        lengths = sorted({row["length"] for row in rows if row["task"] == task})
        for place, agent in enumerate(agents):
            ladder = [row for row in rows if (row["task"], row["agent"]) == (task, agent)]
            if not ladder:
                continue
            scores, margins = (
                np.array([row[key] for row in ladder], float) for key in ("score", "margin")
            )
            # Set a little apart, so that equal scores do not hide each other.
            places = np.multiply(lengths, 2 ** (0.3 * ((place + 0.5) / len(agents) - 0.5)))
            style: Any = plots.style_of(place) | {"marker": "o", "markersize": 3.5, "elinewidth": 1}
            lines[agent] = axes.errorbar(places, scores, margins, **style)[0]
        axes.set(xscale="log", ylim=(-0.05, 1.05), xlabel="length", ylabel="score")
        axes.set_xticks(lengths, [*map(str, lengths)])
        axes.minorticks_off()
        axes.set_title(plots.name_for(short_name(task)), parse_math=False)
        plots.tidy(axes)
    plots.add_legend(figure, lines)
    return figure


def _episodes(results: Sequence[Result]) -> list[dict[str, Any]]:
    """At the length that is best to read: each episode, with a line for each agent's credit."""
    found = [result for result in results if result.credit.get("episode")]
    by_length, shown = grouped(found, "length"), {}
    nearest = min(by_length, key=lambda length: abs(np.log(length / _SHOWN_LENGTH)), default=None)
    for result in by_length.get(nearest, []):
        episode = result.credit["episode"]
        key = (*episode["symbols"], *episode["tokens"], *episode["rewards"])
        if key not in shown:
            lines = [
                _line("reward", episode["rewards"]),
                _line("true advantage", episode["advantages"]),
            ]
            shown[key] = episode | {"lines": lines}
        shown[key]["lines"].append(_line(result.contender.label, episode["credit"]))
    return [*shown.values()]


def _line(label: str, values: Sequence[float]) -> dict[str, Any]:
    largest = max(map(abs, values))
    shares = [value / largest if largest > 1e-12 else 0 for value in values]
    return {"label": label, "largest": largest, "cells": [*zip(values, shares, strict=True)]}
