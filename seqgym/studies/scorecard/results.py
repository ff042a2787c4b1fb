"""A scorecard's findings as rows: the means, and the tests within each cell."""

import statistics
from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple, cast

from seqgym.studies.jobs import Findings
from seqgym.studies.plan import differing_keys
from seqgym.studies.report.formats import Row
from seqgym.studies.scorecard.jobs import CURVES, HALFWAY
from seqgym.studies.scorecard.plan import Contender, Plan
from seqgym.studies.significance import margin, mean_of, paired_test, verdicts
from seqgym.studies.tuning import Choice

_MEANS = {"return": "return", "updates": "update", "episodes": "episodes", "scored": "scored"}
_UNTESTED: Row = dict.fromkeys(["difference", "difference_margin", "p", "verdict"])


class Result(NamedTuple):
    choice: Choice
    runs: list[Findings]
    """One for each seed. None at all if any failed, since the others would flatter the agent."""
    credit: Findings
    error: str | None
    credit_error: str | None

    @property
    def contender(self) -> Contender:
        return cast(Contender, self.choice.entry)

    @property
    def scores(self) -> list[float]:
        return [run["score"] for run in self.runs]

    @property
    def row(self) -> Row:
        measured = next((run for run in self.runs if HALFWAY[0] in run), {})
        return {
            **self.contender.names,
            **_summary(self.scores),
            "seeds": len(self.runs),
            "learning_rate": self.choice.best.learning_rate,
            **{name: mean_of([run[key] for run in self.runs]) for name, key in _MEANS.items()},
            **{key: self.credit.get(key) for key in ("correlation", "leakage")},
            **{key: measured.get(key) for key in HALFWAY},
            "error": self.error,
        }

    def rows_by_seed(self, seeds: range, has_labels: bool) -> list[Row]:
        """A cell that failed has its error in place of the figures."""
        figures = {"score": "score", "valid_return": "valid", **_MEANS}
        return [
            {
                key: name
                for key, name in self.contender.names.items()
                if has_labels or key != "label"
            }
            | {"seed": seed, "learning_rate": self.choice.best.learning_rate}
            | {name: run.get(key) for name, key in figures.items()}
            | {"error": self.error}
            for seed, run in zip(seeds, self.runs or [{}] * len(seeds), strict=True)
        ]

    def curves(self, seeds: range) -> list[Row]:
        return [
            self.contender.names | {"seed": seed} | {key: line.get(key) for key in CURVES}
            for seed, run in zip(seeds, self.runs, strict=False)
            for line in run.get("log", [run])
        ]

    @property
    def trials(self) -> list[Row]:
        return [self.contender.names | row for row in self.choice.trial_rows()]


def cells_of(results: Sequence[Result]) -> list[list[Result]]:
    tasks = grouped(results, "task").values()
    return [cell for own in tasks for cell in grouped(own, "length").values()]


def rows_of(plan: Plan, results: Sequence[Result]) -> list[Row]:
    """`keys` leaves out those that are tuned. Each cell's tests are one family."""
    rows = []
    for cell in cells_of(results):
        bests = [each.choice.best for each in cell]
        tables = [{k: v for k, v in best.keys.items() if k not in best.tuned} for best in bests]
        keys = differing_keys(tables, [each.contender.agent for each in cell])
        control = [each for each in cell if each.contender.label == plan.against]
        pairs = [(each, other) for each in cell for other in control if each is not other]
        tests = {row["agent"]: row for row in _tests(pairs)}
        tests[plan.against] = _UNTESTED | {"verdict": "control"}
        for each, own in zip(cell, keys, strict=True):
            test = {key: tests.get(each.contender.label, _UNTESTED)[key] for key in _UNTESTED}
            rows.append(each.row | test | plan.setting | {"keys": own} | each.choice.row)
    return rows


def pairs_of(results: Sequence[Result]) -> list[Row]:
    families = ([pair[::-1] for pair in combinations(cell, 2)] for cell in cells_of(results))
    return [row for pairs in families for row in _tests(pairs)]


def _tests(pairs: Sequence[tuple[Result, Result]]) -> list[Row]:
    """Of the pairs in which neither failed. One seed shows no noise, so it gives no verdict."""
    pairs = [pair for pair in pairs if all(each.runs for each in pair)]
    tests = [paired_test(ours.scores, theirs.scores) for ours, theirs in pairs]
    return [
        {"task": ours.contender.task, "length": ours.contender.length}
        | {"agent": ours.contender.label, "against": theirs.contender.label}
        | (row if len(ours.runs) > 1 else _UNTESTED | {"difference": row["difference"]})
        for (ours, theirs), row in zip(pairs, verdicts(tests), strict=True)
    ]


def _summary(scores: Sequence[float]) -> Row:
    return {"score": mean_of(scores), "margin": margin(scores)}


def grouped(results: Sequence[Result], key: str) -> dict[Any, list[Result]]:
    """By the contenders' `label`, `task`, `length` or `cell`, in the order given."""
    groups: dict[Any, list[Result]] = {}
    for result in results:
        groups.setdefault(getattr(result.contender, key), []).append(result)
    return groups


def ability(ladder: Sequence[Result]) -> Row:
    """Of one agent on one task: each seed's mean over the lengths, and then over the seeds."""
    by_seed = zip(*(result.runs for result in ladder), strict=False)
    return _summary([statistics.fmean(run["score"] for run in runs) for runs in by_seed])


def abilities(results: Sequence[Result]) -> dict[str, list[Row | None]]:
    """Each agent's on each task, or None where it cannot work."""
    tasks = grouped(results, "task")
    ladders = {agent: grouped(own, "task") for agent, own in grouped(results, "label").items()}
    return {
        agent: [ability(own[task]) if task in own else None for task in tasks]
        for agent, own in ladders.items()
    }
