"""Draw the README's picture from `results/scorecard/results.csv`.

python -m experiments.picture
"""

from experiments import tables
from seqgym.studies.report.plots import figure_files
from seqgym.studies.scorecard.report import figures

PATH = tables.EXPERIMENTS.parent / "docs/images/scorecard.png"
SCHEMES = ("sequence", "to-go", "immediate", "gae", "counterfactual", "oracle")


def drawn() -> bytes:
    rows = [row for row in tables.read("scorecard/results") if row["label"] in SCHEMES]
    return figure_files(figures([row | {"length": int(row["length"])} for row in rows]))[
        "lengths.png"
    ]


if __name__ == "__main__":
    PATH.write_bytes(drawn())
