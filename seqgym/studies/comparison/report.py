"""The outcome of `seqgym compare`, and the files that show it."""

from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

from seqgym.core.printing import shortened
from seqgym.studies.comparison import plots, tables
from seqgym.studies.comparison.summary import Row, Summary
from seqgym.studies.report import formats
from seqgym.studies.report.page import PAGE, Report, publish, rendered
from seqgym.studies.report.plots import figure_files
from seqgym.studies.tuning import trials_table

_SOURCES = 4


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    """Its `rows` are the warm start and each agent; with a beam, all of them again."""

    runs: list[Row]
    """Each seed of each, as in `runs.csv`."""


def write_report(summary: Summary, folder: Path) -> Comparison:
    heading, finding, notes = (
        tables.heading(summary),
        tables.finding(summary),
        tables.notes(summary),
    )
    scores, pairs = tables.score_tables(summary), tables.pair_tables(summary)
    costs, trials, digits = (
        tables.cost_table(summary),
        summary.trials,
        summary.lineup.setup.validate.digits,
    )
    tuning = [trials_table("Tuning", trials, digits)] if trials else []
    shown = [*scores, *pairs, costs, *tuning]
    rows = [row for table in summary.tables for row in table]
    figures = figure_files(plots.figures(summary))
    markdown = [f"# {formats.markdown_text(heading)}", formats.markdown_text(finding)]
    for table in shown:
        markdown += [f"## {formats.markdown_text(table.title)}", formats.as_markdown(table)]
    markdown.append("\n".join(f"- {formats.markdown_text(note)}" for note in notes))
    captions = [" ".join([f"{heading}.", *notes[:2]])] * len(scores)
    captions += [tables.pair_note(summary)] * len(pairs) + [tables.cost_note(summary)]
    captions += [" ".join(tables.tuning_lines(summary))] * len(tuning)
    captions = [" ".join([each, *formats.keys_notes(summary.tables[0])]) for each in captions]
    parts: dict[str, Any] = {"scores": scores, "pairs": pairs, "costs": costs, "tuning": tuning}
    parts |= {"examples": _examples(summary), "settings": summary.lineup.settings}
    csvs = {"results": rows, "runs": summary.runs, "pairs": summary.pairs}
    csvs |= {"trials": trials, "curves": summary.curves}
    texts = {f"{name}.csv": formats.as_csv(lines) for name, lines in csvs.items()} | {
        "results.md": "\n\n".join(markdown) + "\n",
        "results.tex": "\n\n".join(map(formats.as_latex, shown, captions)) + "\n",
        PAGE: rendered(
            __package__, figures, heading=heading, finding=finding, notes=notes, **parts
        ),
    }
    for name in {f"{name}.{kind}" for name in plots.NAMES for kind in ("png", "pdf")} - {*figures}:
        (folder / name).unlink(missing_ok=True)  # It would be of other agents.
    best = [trials_table("Tuning", [row for row in trials if row["chosen"]], digits)] * len(tuning)
    text = publish(
        folder, {**texts, **figures}, [heading, finding], [*scores, *pairs, costs, *best], notes
    )
    failed = [each.label for each in summary.chosen if each.errors]
    return Comparison(rows, summary.pairs, trials, finding, failed, folder, text, summary.runs)


def _examples(summary: Summary) -> list[dict[str, Any]]:
    """The sources on which credit differs most between tokens, each with every agent's episode."""
    agents = {
        label: each["samples"] for label, each in summary.gradients.items() if each["samples"]
    }
    scales = {
        label: max(abs(credit) for sample in samples for credit in sample["credit"]) or 1
        for label, samples in agents.items()
    }
    by_source = [
        dict(zip(agents, each, strict=True)) for each in zip(*agents.values(), strict=True)
    ]

    def spread(samples: dict[str, Any]) -> float:
        return sum((max(s["credit"]) - min(s["credit"])) / scales[k] for k, s in samples.items())

    examples = []
    for samples in sorted(by_source, key=spread, reverse=True)[:_SOURCES]:
        first = next(iter(samples.values()))
        episodes = [
            {"agent": label, "reward": sample["reward"], "tokens": _tokens(sample, scales[label])}
            for label, sample in samples.items()
        ]
        texts = {key: shortened(first[key]) for key in ("source", "reference")}
        examples.append({**texts, "episodes": episodes})
    return examples


def _tokens(sample: dict[str, Any], scale: float) -> list[dict[str, Any]]:
    rows = zip_longest(sample["tokens"], sample["credit"], sample.get("replies", ()))
    return [
        {"text": text.replace(" ", "▁"), "credit": credit, "share": credit / scale, "reply": reply}
        for text, credit, reply in rows
    ]
