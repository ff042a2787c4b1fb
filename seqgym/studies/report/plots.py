"""What the figures of all reports share."""

from collections.abc import Mapping
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from seqgym.core.printing import visible


def name_for(label: str) -> str:
    """Specs that are too long lose their middle, since they tend to differ at the end."""
    name = visible(label)
    return name if len(name) <= 80 else f"{name[:30]}…{name[-49:]}"


def tidy(axes: Axes) -> None:
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def style_of(place: int) -> dict[str, Any]:
    """The line of the agent in that place."""
    return {
        "color": colormaps["tab10"](place % 10),
        "linestyle": ["-", "--", ":", "-."][place // 10 % 4],
    }


def add_legend(figure: Figure, lines: Mapping[str, Line2D]) -> None:
    legend = figure.legend(
        lines.values(), ["agent"] * len(lines), loc="outside lower center", ncols=2, frameon=False
    )
    for text, name in zip(legend.get_texts(), lines, strict=True):  # It would drop a name in _.
        text.set(text=name_for(name), parse_math=False)
