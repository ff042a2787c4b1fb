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
from seqgym.training.callbacks.logs import png

_SOURCES = 4


@dataclass(frozen=True, repr=False)
class Comparison(Report):
    """Its `rows` are the warm start and each agent; with a beam, all of them again."""

    runs: list[Row]
    """Each seed of each, as in `runs.csv`."""
    pairs: list[Row]
    """Each agent tested against each earlier one, as in `pairs.csv`."""


def write_report(summary: Summary, folder: Path) -> Comparison:
    heading, notes = tables.heading(summary), tables.notes(summary)
    scores, pairs = tables.score_tables(summary), tables.pair_tables(summary)
    shown = [*scores, *pairs, tables.cost_table(summary)]
    rows = [row for table in summary.tables for row in table]
    images = {name: png(figure) for name, figure in plots.figures(summary)}
    markdown = [f"# {formats.markdown_text(heading)}"]
    for table in shown:
        markdown += [f"## {formats.markdown_text(table.title)}", formats.as_markdown(table)]
    markdown.append("\n".join(f"- {formats.markdown_text(note)}" for note in notes))
    captions = [" ".join([f"{heading}.", *notes[:2]])] * len(scores)
    captions += [tables.pair_note(summary)] * len(pairs) + [tables.cost_note(summary)]
    captions = [" ".join([each, *formats.keys_notes(summary.tables[0])]) for each in captions]
    parts: dict[str, Any] = {"scores": scores, "pairs": pairs, "costs": shown[-1]}
    parts |= {"examples": _examples(summary), "settings": summary.lineup.settings}
    texts = {
        "results.csv": formats.as_csv(rows),
        "runs.csv": formats.as_csv(summary.runs),
        "pairs.csv": formats.as_csv(summary.pairs) if summary.pairs else "",
        "results.md": "\n\n".join(markdown) + "\n",
        "results.tex": "\n\n".join(map(formats.as_latex, shown, captions)) + "\n",
        PAGE: rendered(__package__, images, heading=heading, notes=notes, **parts),
    }
    for name in {*plots.NAMES} - {*images}:  # It would be of other agents.
        (folder / f"{name}.png").unlink(missing_ok=True)
    files = texts | {f"{name}.png": image for name, image in images.items()}
    text = publish(folder, files, heading, shown, notes)
    failed = [each.label for each in summary.chosen if each.errors]
    return Comparison(rows, folder, text, failed, summary.runs, summary.pairs)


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
