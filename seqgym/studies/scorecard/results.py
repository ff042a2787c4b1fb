"""A scorecard's findings as rows and tables."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from seqgym.studies.jobs import Findings
from seqgym.studies.plan import differing_keys
from seqgym.studies.report.formats import Column, Row, Table, interval, keys_notes
from seqgym.studies.scorecard.plan import TUNING_SEEDS, Contender, Plan, short_name
from seqgym.studies.significance import margin, mean_of

_MEANS = {"return": "return", "updates": "update", "episodes": "episodes", "scored": "scored"}


class Result(NamedTuple):
    contender: Contender
    learning_rate: float
    runs: list[Findings]
    """One for each seed. None at all if any failed, since the others would flatter the agent."""
    credit: Findings
    error: str | None
    credit_error: str | None

    @property
    def row(self) -> Row:
        return {
            **self.contender.names,
            **_summary([run["score"] for run in self.runs]),
            "seeds": len(self.runs),
            "learning_rate": self.learning_rate,
            **{name: mean_of([run[key] for run in self.runs]) for name, key in _MEANS.items()},
            **{key: self.credit.get(key) for key in ("correlation", "leakage")},
            "error": self.error,
        }

    def rows_by_seed(self, seeds: range) -> list[Row]:
        """A cell that failed has its error in place of the figures."""
        figures = {"score": "score", "valid_return": "valid", **_MEANS}
        return [
            self.contender.names
            | {"seed": seed, "learning_rate": self.learning_rate}
            | {name: run.get(key) for name, key in figures.items()}
            | {"error": self.error}
            for seed, run in zip(seeds, self.runs or [{}] * len(seeds), strict=True)
        ]


def rows_of(plan: Plan, results: Sequence[Result]) -> list[Row]:
    """`keys` are before any tuning of the rate."""
    keys: dict[int, Row] = {}
    for cell in grouped(results, "cell").values():
        own = [each.contender for each in cell]
        found = differing_keys([c.variants[0].keys for c in own], [c.agent for c in own])
        keys |= dict(zip(map(id, cell), found, strict=True))
    return [each.row | plan.setting | {"keys": keys[id(each)]} for each in results]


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


def shown_name(agent: str) -> str:
    return f"{agent} (the ceiling)" if "credit=oracle" in agent else agent


def _score(row: Row) -> str:
    return "failed" if row["score"] is None else interval(row["score"], row["margin"])


def ability_table(results: Sequence[Result]) -> Table:
    tasks = [*map(short_name, grouped(results, "task"))]
    cells = [
        [shown_name(agent), *(_score(row) if row else "-" for row in rows)]
        for agent, rows in abilities(results).items()
    ]
    return Table("Mean over the lengths", ["agent", *tasks], cells, [False] + [True] * len(tasks))


def task_table(task: str, results: Sequence[Result]) -> Table:
    """The scores at each length, and what is measured of the credit at the longest."""
    ladders = {
        agent: [each.row for each in own] for agent, own in grouped(results, "label").items()
    }
    measured = [Column("correlation", "z.2f"), Column("leakage", ".2f"), Column("scored", ",.0f")]
    shown = [each for each in measured if any(rows[-1][each.key] for rows in ladders.values())]
    cells = [
        [shown_name(agent), *map(_score, rows), *(each.cell(rows[-1]) for each in shown)]
        for agent, rows in ladders.items()
    ]
    headings = ["agent", *(f"length {length}" for length in grouped(results, "length"))]
    headings += [each.key for each in shown]
    return Table(short_name(task), headings, cells, [False] + [True] * (len(headings) - 1))


def heading(plan: Plan) -> str:
    parts = [f"{len(plan.seeds)} seed{'s' * (len(plan.seeds) > 1)}", f"{plan.budgets} a run"]
    return f"Scorecard: {', '.join([*parts, *filter(None, plan.setting.values())])}"


def notes(plan: Plan, results: Sequence[Result]) -> list[str]:
    """How to read the tables, and what else a paper must say of them."""
    lines = [
        "A score is the test return of a run's last policy, without noise: 0 for random tokens or "
        "worse, and 1 for the best outputs. ± is half the 95% interval over seeds.",
        "At a task's greatest length, correlation is of a token's credit with its true advantage, "
        "and leakage is the share of the credit that falls on idle tokens, both under the first "
        "policy. "
        "scored: the outputs and prefixes that a run asked the reward to score.",
    ]
    agents = grouped(results, "label")
    if fixed := [agent for agent, own in agents.items() if len(own[0].contender.variants) == 1]:
        lines.append(f"The learning rate was given, and not tuned, for {' and '.join(fixed)}.")
    if len(fixed) < len(agents):
        count = max(len(each.variants) for each in plan.contenders)
        lines.append(
            f"An agent's learning rate in a cell is the best of {count} on the validation split, "
            f"with {len(TUNING_SEEDS)} other seeds."
        )
    lines += keys_notes(rows_of(plan, results))
    by_reason: dict[tuple[str, str], list[str]] = {}
    for (agent, task), reason in plan.left_out.items():
        by_reason.setdefault((agent, reason), []).append(short_name(task))
    for (agent, reason), tasks in by_reason.items():
        lines.append(f"{agent} is left out of {', '.join(tasks)}. {reason}")
    for agent, own in agents.items():
        for key, what in [("error", "failed"), ("credit_error", "has no figures of its credit")]:
            failed = [
                each for each in own if getattr(each, key) and (key == "error" or not each.error)
            ]
            if failed:
                first = failed[0].contender
                more = f" and in {len(failed) - 1} more cells" * (len(failed) > 1)
                place = f"{short_name(first.task)} at length {first.length}{more}"
                lines.append(f"{agent} {what} on {place}: {getattr(failed[0], key)}")
    return lines
