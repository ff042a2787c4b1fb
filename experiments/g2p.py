"""Run the comparison of `g2p.toml` on each language, and join the CSV files.

python experiments/g2p.py runs/g2p
"""

import csv
import sys
from pathlib import Path

import seqgym

LANGUAGES = ("fre", "hun", "jpn_hira", "kor", "ice", "ita", "rum")


def compare_languages(out: Path) -> None:
    plan = Path(__file__).with_suffix(".toml")
    for language in LANGUAGES:
        seqgym.compare(experiment=plan, env_options=f"language={language}", out=out / language)
    for name in ("results.csv", "runs.csv", "pairs.csv"):
        rows = []
        for language in LANGUAGES:
            with (out / language / name).open(encoding="utf-8", newline="") as file:
                rows += [{"language": language} | row for row in csv.DictReader(file)]
        with (out / name).open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    compare_languages(Path(sys.argv[1]))
