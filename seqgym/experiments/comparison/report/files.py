"""The outcome of `seqgym compare`, and the files that show it."""

import io
import warnings
from dataclasses import dataclass
from pathlib import Path

from seqgym.core.printing import visible
from seqgym.core.storage import write_atomically
from seqgym.experiments.comparison.report import formats, plots, tables
from seqgym.experiments.comparison.report.page import page
from seqgym.experiments.comparison.summary import Row, Summary

PAGE = "report.html"


@dataclass(frozen=True, repr=False)
class Comparison:
    rows: list[Row]
    """The warm start and each agent, as in `results.csv`; with a beam, all of them again."""
    runs: list[Row]
    """Each seed of each, as in `runs.csv`."""
    folder: Path
    _text: str

    def __repr__(self) -> str:
        return self._text


def write_report(summary: Summary, folder: Path) -> Comparison:
    heading, notes = tables.heading(summary), tables.notes(summary)
    shown = [*tables.score_tables(summary), tables.cost_table(summary)]
    rows, images = [row for table in summary.tables for row in table], _images(summary)
    markdown = [f"# {formats.markdown_text(heading)}"]
    for table in shown:
        markdown += [f"## {formats.markdown_text(table.title)}", formats.as_markdown(table)]
    markdown.append("\n".join(f"- {formats.markdown_text(note)}" for note in notes))
    captions = [" ".join([f"{heading}.", *notes[:2]])] * (len(shown) - 1) + [notes[2]]
    texts = {
        "results.csv": formats.as_csv(rows),
        "runs.csv": formats.as_csv(summary.runs),
        "results.md": "\n\n".join(markdown) + "\n",
        "results.tex": "\n\n".join(map(formats.as_latex, shown, captions)) + "\n",
        PAGE: page(summary, images),
    }
    for name, text in texts.items():
        write_atomically(folder / name, text.encode(errors="backslashreplace"))
    for name in plots.NAMES:
        if name in images:
            write_atomically(folder / f"{name}.png", images[name])
        else:  # It would be of other agents.
            (folder / f"{name}.png").unlink(missing_ok=True)
    ending = "\n".join(map(visible, [*notes, f"The report is {folder / PAGE}"]))
    text = "\n\n".join([visible(heading), *map(formats.as_text, shown), ending])
    return Comparison(rows, summary.runs, folder, text)


def _images(summary: Summary) -> dict[str, bytes]:
    images = {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables have the name whole.
        for name, figure in plots.figures(summary):
            figure.savefig(image := io.BytesIO(), format="png", dpi=100)
            images[name] = image.getvalue()
    return images
