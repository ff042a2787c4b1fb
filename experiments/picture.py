"""Draw the README's picture from `results/scorecard/results.csv`.

python -m experiments.picture
"""

from experiments import tables
from seqgym.studies.report.plots import figure_files
from seqgym.studies.scorecard.report import figures

PATH = tables.EXPERIMENTS.parent / "docs/images/scorecard.png"
CREDITS = ("to-go", "to-go,gamma=0.7", "immediate", "gae", "counterfactual")
AGENTS = ("reinforce", *(f"reinforce:credit={credit}" for credit in CREDITS))


def drawn() -> bytes:
    rows = [row for row in tables.read("scorecard/results") if row["agent"] in AGENTS]
    typed = [row | {"length": int(row["length"]), "label": row["agent"]} for row in rows]
    return figure_files(figures(typed))["lengths.png"]


if __name__ == "__main__":
    PATH.write_bytes(drawn())
