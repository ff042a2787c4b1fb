"""Test a finished comparison again, with each run's outputs at the length that suits it best.

    python experiments/free_length.py runs/multi30k

A reward can teach a model to write more or less, which maximum likelihood is not free to do. So
every run here gets a penalty on ending its sentence, chosen on validation, and is decoded greedily.
The penalty covers the full stop, since nothing but end-of-sequence is likely after one.
"""

import csv
import statistics
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import seqgym
from seqgym.data.selection import select
from seqgym.decoding.policy import Policy
from seqgym.decoding.text import evaluate
from seqgym.envs.config import parse_keywords
from seqgym.rewards.reports import Report
from seqgym.studies import significance
from seqgym.studies.report.formats import as_csv

PENALTIES = (0.0, -0.5, 0.5, -1.0, 1.0)
"""In nats. A tie goes to the earlier."""
CONTROL = "mle"

Row = dict[str, Any]


@dataclass(frozen=True)
class Penalized(Policy):
    penalty: float = 0.0

    def logits(self, hidden: Tensor) -> Tensor:
        ends = [n for n, token in enumerate(self.tokenizer.tokens) if token.lstrip("▁") == "."]
        ids = torch.tensor([*ends, *self.tokenizer.stop_ids], device=hidden.device)
        logits = super().logits(hidden)
        logits[..., ids] -= self.penalty
        return logits


def tuned(folder: Path) -> tuple[Row, np.ndarray]:
    """One run's scores at its best penalty, and its test BLEU on each bootstrap sample."""
    run = seqgym.load(folder, weights="final")
    keywords, source = parse_keywords(run.environment[1])
    splits, plain = source.read().splits, run.policy

    def scored(split: str, penalty: float) -> Report:
        policy = Penalized(plain.model, plain.tokenizer, plain.max_length, penalty=penalty)
        return evaluate(policy, run.tokenizers[0], select(split, splits[split]), keywords.judge())

    valid = {penalty: scored("valid", penalty).scores["bleu"] for penalty in PENALTIES}
    best = max(valid, key=valid.__getitem__)
    test = scored("test", best)
    row = {"penalty": best, "valid": valid[best], "test": test.scores["bleu"]}
    return row, test.resampled("bleu", significance.resampling(len(splits["test"])))


def retest(comparison: Path) -> None:
    """Write `free-length.csv` and `free-length-runs.csv` in the comparison's folder."""
    runs, scores, resampled = [], defaultdict(list), defaultdict(list)
    with (comparison / "runs.csv").open(encoding="utf-8", newline="") as file:
        trained = [row for row in csv.DictReader(file) if row["folder"] or row["error"]]
    cells = {(row["agent"], row["seed"]) for row in trained if not row["error"]}
    if len(cells) < len(trained):
        raise SystemExit("Each agent needs one finished run on each seed, at one learning rate.")
    for listed in trained:
        row, samples = tuned(comparison / listed["folder"])
        runs.append({"agent": listed["agent"], "seed": listed["seed"]} | row)
        scores[listed["agent"]].append(row["test"])
        resampled[listed["agent"]].append(samples)
    control, *agents = sorted(scores, key=lambda agent: agent.partition(":")[0] != CONTROL)
    tests = [
        significance.paired_test(
            scores[agent],
            scores[control],
            np.subtract(resampled[agent], resampled[control]),
        )
        for agent in agents
    ]
    rows = [_row(control, scores[control]) | {"verdict": "control"}]
    for agent, found in zip(agents, significance.verdicts(tests), strict=True):
        rows.append(_row(agent, scores[agent]) | found)
    (comparison / "free-length.csv").write_text(as_csv(rows), "utf-8")
    (comparison / "free-length-runs.csv").write_text(as_csv(runs), "utf-8")


def _row(agent: str, scores: list[float]) -> Row:
    mean = {"test": statistics.fmean(scores), "test_margin": significance.margin(scores)}
    return {"agent": agent} | mean | dict.fromkeys(["difference", "difference_margin", "p"])


if __name__ == "__main__":
    retest(Path(sys.argv[1]))
