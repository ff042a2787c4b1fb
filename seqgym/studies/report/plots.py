"""What the figures of all reports share: each fits a paper's column, and reads in grey."""

import io
import textwrap
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from seqgym.core.printing import visible

WIDTH, LINE = 3.3, 0.135
"""Of a figure, and the height of a line of its text, in inches."""
_STYLE: Any = {
    "font.size": 8,
    **dict.fromkeys(["xtick.labelsize", "ytick.labelsize", "legend.fontsize"], 7),
    "axes.titlesize": 8,
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "text.parse_math"], False),
    **{"axes.grid": True, "grid.alpha": 0.25, "grid.linewidth": 0.5},
    **{"lines.linewidth": 1.1, "lines.markersize": 3.5, "lines.markeredgewidth": 0.7},
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
}
# Okabe and Ito's colours. The three lists are of different lengths, so 100 lines all differ.
_COLOURS = ("#000000", "#e69f00", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9")
_MARKERS = "os^DvPX<>*h"
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))


def figure_files(figures: Iterable[tuple[str, Figure]]) -> dict[str, bytes]:
    """Each as PNG and as PDF. They must be made as they are asked for, to get the style."""
    files = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables have the name whole.
        for name, figure in figures:
            for kind, metadata in [("png", None), ("pdf", {"CreationDate": None})]:
                figure.savefig(image := io.BytesIO(), format=kind, dpi=250, metadata=metadata)
                files[f"{name}.{kind}"] = image.getvalue()
                figure.set_layout_engine("none")
    return files


def column(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height), layout="constrained")


def name_for(label: str, width: int = 44) -> str:
    """In at most three lines. A longer spec loses its middle, as specs differ at the end."""
    name = visible(label)
    name = name if len(name) <= 2.5 * width else f"{name[:width]}…{name[-width:]}"
    lines = textwrap.wrap(
        name.replace(",", ",\t"), width, expand_tabs=False, replace_whitespace=False
    )
    return "\n".join(lines).replace("\t", "")


def style_of(place: int) -> dict[str, Any]:
    """The line of the agent in that place."""
    colour = _COLOURS[place % len(_COLOURS)]
    return {
        "color": colour,
        "linestyle": _DASHES[place % len(_DASHES)],
        "marker": _MARKERS[place % len(_MARKERS)],
        "markerfacecolor": "white" if place % 2 else colour,
    }


def add_legend(figure: Figure, lines: Mapping[str, Line2D]) -> None:
    """Below the plots, for which the figure grows."""
    names = [*map(name_for, lines)]
    columns = 2 if max(map(len, names), default=0) <= 17 else 1
    legend = figure.legend(
        lines.values(),
        ["agent"] * len(lines),
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        handlelength=3.5,
        labelspacing=0.25,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):  # It would drop a name in _.
        text.set_text(name)
    rows = -(-sum(name.count("\n") + 1 for name in names) // columns)
    figure.set_figheight(figure.get_figheight() + LINE * rows + 0.1)
