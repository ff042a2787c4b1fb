"""The outcome of `seqgym scorecard`, and the files that show it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from seqgym.studies.report import formats, plots
from seqgym.studies.report.page import PAGE, Report, publish, rendered
from seqgym.studies.scorecard import tables
from seqgym.studies.scorecard.plan import Plan, short_name
from seqgym.studies.scorecard.results import Result, Row, abilities, grouped, pairs_of, rows_of
from seqgym.studies.tuning import trials_table

_SHOWN_LENGTH, _COLUMNS = 32, 2


def write_report(plan: Plan, results: Sequence[Result], folder: Path) -> Report:
    rows, pairs = rows_of(plan, results), pairs_of(results)
    heading, finding = tables.heading(plan), tables.finding(plan, rows)
    notes, overview = tables.notes(plan, results, rows), tables.ability_table(results)
    sections: list[dict[str, Any]] = [
        {
            "table": tables.task_table(task, rows),
            "about": plan.abilities[task],
            "trials": trials_table("Trials", [row for each in own for row in each.trials], 3),
            "episodes": _episodes(own),
        }
        for task, own in grouped(results, "task").items()
    ]
    shades = [[(row and row["score"]) or 0 for row in own] for own in abilities(results).values()]
    words = {"heading": heading, "finding": finding, "notes": notes}
    parts = {"overview": overview, "shades": shades, "sections": sections, "width": _SHOWN_LENGTH}
    images = plots.figure_files(figures(rows))
    has_labels = any(row["label"] != row["agent"] for row in rows)
    csvs = {
        "results": rows,
        "runs": [row for each in results for row in each.rows_by_seed(plan.seeds, has_labels)],
        "pairs": pairs,
        "trials": [row for each in results for row in each.trials],
        "curves": [row for each in results for row in each.curves(plan.seeds)],
    }
    shown = [*(section["table"] for section in sections), overview]
    captions = [[*notes[:3]]] * len(sections) + [[notes[0], *formats.keys_notes(rows)]]
    latex = map(formats.as_latex, shown, (" ".join([f"{heading}.", *each]) for each in captions))
    files = {f"{name}.csv": formats.as_csv(lines) for name, lines in csvs.items()}
    files["results.tex"] = "\n\n".join(latex) + "\n"
    files[PAGE] = rendered(__package__, images, **words, **parts)
    text = publish(folder, {**files, **images}, [heading, finding], shown, notes)
    failed = [*dict.fromkeys(row["label"] for row in rows if row["error"])]
    return Report(rows, pairs, csvs["trials"], finding, failed, folder, text)


def figures(rows: Sequence[Row]) -> Iterator[tuple[str, Figure]]:
    """One, with a panel for each task: each agent's score and interval against length."""
    tasks, agents = ([*dict.fromkeys(row[key] for row in rows)] for key in ("task", "label"))
    columns = min(_COLUMNS, len(tasks))
    tiers = -(-len(tasks) // columns)
    figure, lines = plots.column(2.6 / columns * tiers), {}
    for number, task in enumerate(tasks):
        axes = figure.add_subplot(tiers, columns, number + 1)
        lengths = sorted({row["length"] for row in rows if row["task"] == task})
        for place, agent in enumerate(agents):
            ladder = [row for row in rows if (row["task"], row["label"]) == (task, agent)]
            if not ladder:
                continue
            scores, margins = (
                np.array([row[key] for row in ladder], float) for key in ("score", "margin")
            )
            # Set apart, so that equal scores do not hide each other.
            places = np.arange(len(lengths)) + 0.6 * ((place + 0.5) / len(agents) - 0.5)
            style: Any = plots.style_of(place) | {"linewidth": 0.7, "elinewidth": 0.6}
            lines[agent] = axes.errorbar(places, scores, margins, **style)[0]
        axes.set(ylim=(-0.07, 1.07), yticks=[0, 0.5, 1], title=plots.name_for(short_name(task), 22))
        axes.set(xlabel="length" * (number >= len(tasks) - columns))
        axes.set(ylabel="score" * (number % columns == 0))
        axes.set_xlim((-0.5, len(lengths) - 0.5) if lengths[1:] else (-1, 1))
        axes.set_xticks(range(len(lengths)), [*map(str, lengths)])
    plots.add_legend(figure, lines)
    yield "lengths", figure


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
