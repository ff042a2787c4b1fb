"""Tables for a terminal, Markdown, LaTeX and spreadsheets. In each, a user's text stays text."""

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rich.cells import cell_len

from seqgym.core.printing import visible

Row = dict[str, Any]
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a row's end, these two would be read as its options.
    "*": "{*}",
    "±": r"$\pm$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}


class Table(NamedTuple):
    title: str
    headings: list[str]
    cells: list[list[str]]
    is_figure: list[bool]
    """For each column."""


class Column(NamedTuple):
    key: str
    """Of its value in a row. A row whose value is None has an empty cell."""
    show: str | Callable[[Row], str] = ""
    """A format for that value, or a function of the whole row. Text has neither."""
    heading: str = ""
    """By default the key."""
    meaning: str = ""

    def cell(self, row: Row) -> str:
        if row[self.key] is None:
            return ""
        return format(row[self.key], self.show) if isinstance(self.show, str) else self.show(row)


def table_of(title: str, rows: Sequence[Row], columns: Sequence[Column]) -> Table:
    """Without the columns that no row has a value for."""
    shown = [each for each in columns if any(row.get(each.key) is not None for row in rows)]
    cells = [[each.cell(row) for each in shown] for row in rows]
    return Table(title, [c.heading or c.key for c in shown], cells, [bool(c.show) for c in shown])


def interval(mean: float, margin: float | None, digits: int = 2, sign: str = "") -> str:
    return f"{mean:{sign}.{digits}f}" + ("" if margin is None else f" ± {margin:.{digits}f}")


def keys_text(keys: Mapping[str, Any], comma: str = ",") -> str:
    """As in a spec."""
    return comma.join(
        f"{k}={str(v).lower() if isinstance(v, bool) else v}" for k, v in keys.items()
    )


def keys_notes(rows: Sequence[Row]) -> list[str]:
    """A sentence for each agent that has a label, or `keys` of its own."""
    notes = []
    for label, spec in dict.fromkeys((row["label"], row["agent"]) for row in rows):
        own = [keys_text(row["keys"], ", ") for row in rows if row["label"] == label]
        facts = [f"is {spec}"] * (spec != label)
        if keys := dict.fromkeys(key for text in own for key in filter(None, text.split(", "))):
            facts.append(f"differs from the others in {', '.join(keys)}")
        notes += [f"{label} {', and '.join(facts)}."] * bool(facts)
    return notes


def listed(names: Sequence[str], most: int = 3) -> str:
    """As in `a, b and c`, or `a, b, c and 2 more`."""
    *first, last = [*names[:most], f"{len(names) - most} more"] if names[most + 1 :] else names
    comma = "; " if any("," in name for name in first) else ", "
    return " and ".join(filter(None, [comma.join(first), last]))


def as_text(table: Table) -> str:
    rows = [[*map(visible, row)] for row in [table.headings, *table.cells]]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = [visible(table.title)]
    for row in rows:
        cells = []
        for cell, width, is_figure in zip(row, widths, table.is_figure, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if is_figure else cell + padding)
        lines.append("  ".join(cells).rstrip())
    return "\n".join(lines)


def markdown_text(text: str) -> str:
    """An underscore inside a word has no meaning, and is left readable."""
    marks = r"[\\`*\[\]<>|~$&#@]|(?<![0-9A-Za-z])_|_(?![0-9A-Za-z])|:(?=//)|(?<=www)\."
    return re.sub(marks, r"\\\g<0>", visible(text))


def as_markdown(table: Table) -> str:
    rule = ["---:" if is_figure else "---" for is_figure in table.is_figure]
    head, *body = ([*map(markdown_text, row)] for row in [table.headings, *table.cells])
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *body])


def _latex_text(text: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in visible(text))


def as_latex(table: Table, caption: str) -> str:
    """It needs the package booktabs. With graphicx too, it shrinks to the width of the text."""

    def line(row: list[str]) -> str:
        cells = [
            _latex_text(cell).replace("-", "$-$") if is_figure else _latex_text(cell)
            for cell, is_figure in zip(row, table.is_figure, strict=True)
        ]
        return " & ".join(cells) + r" \\"

    columns = "".join("r" if is_figure else "l" for is_figure in table.is_figure)
    return "\n".join(
        [
            *(r"\begin{table}", r"\centering", r"\footnotesize"),
            r"\providecommand{\resizebox}[3]{#3}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            *(rf"\begin{{tabular}}{{{columns}}}", r"\toprule", line(table.headings), r"\midrule"),
            *map(line, table.cells),
            *(r"\bottomrule", r"\end{tabular}}"),
            rf"\caption{{{_latex_text(f'{table.title}. {caption}')}}}",
            r"\end{table}",
        ]
    )


def as_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    if not rows:
        return ""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(rows[0])
    writer.writerows([*map(_csv_cell, row.values())] for row in rows)
    return text.getvalue()


def _csv_cell(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, also after a `;` if it splits there."""
    if isinstance(value, float):
        return f"{value:.8g}"
    if isinstance(value, Mapping):
        value = keys_text(value)
    if isinstance(value, str):
        return re.sub(r"(^|;)(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])", r"\1'", visible(value))
    return value
