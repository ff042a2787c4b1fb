"""A scorecard's rows as cells of text, and the words that explain them."""

from collections import Counter
from collections.abc import Sequence

from seqgym.studies.report.formats import Column, Row, Table, interval, keys_notes, listed
from seqgym.studies.scorecard.plan import Plan, short_name
from seqgym.studies.scorecard.results import Result, abilities, grouped
from seqgym.studies.tuning import tuning_notes

_MARKS = {"better": " ↑", "worse": " ↓"}
_MEASURED = [
    Column("correlation", "z.2f"),
    Column("correlation_halfway", "z.2f", "corr. halfway"),
    Column("leakage", ".2f"),
    Column("leakage_halfway", ".2f", "leak. halfway"),
    Column("scored", ",.0f"),
]


def _is_ceiling(spec: str) -> bool:
    return "credit=oracle" in spec


def _name(row: Row) -> str:
    return row["label"] + " (the ceiling)" * _is_ceiling(row["agent"])


def _score(row: Row) -> str:
    return "failed" if row["score"] is None else interval(row["score"], row["margin"])


def ability_table(results: Sequence[Result]) -> Table:
    tasks = [*map(short_name, grouped(results, "task"))]
    names = [_name(own[0].contender.names) for own in grouped(results, "label").values()]
    cells = [
        [name, *(_score(row) if row else "-" for row in rows)]
        for name, rows in zip(names, abilities(results).values(), strict=True)
    ]
    return Table("Mean over the lengths", ["agent", *tasks], cells, [False] + [True] * len(tasks))


def task_table(task: str, rows: Sequence[Row]) -> Table:
    """The scores and their tests at each length, and the figures of the credit at the longest."""
    ladders: dict[str, list[Row]] = {}
    for row in (row for row in rows if row["task"] == task):
        ladders.setdefault(row["label"], []).append(row)
    shown = [each for each in _MEASURED if any(own[-1][each.key] for own in ladders.values())]
    cells = [
        [
            _name(own[0]),
            *(_score(row) + _MARKS.get(row["verdict"], "  ") for row in own),
            *(each.cell(own[-1]) for each in shown),
        ]
        for own in ladders.values()
    ]
    headings = ["agent", *(f"length {row['length']}" for row in next(iter(ladders.values())))]
    headings += [each.heading or each.key for each in shown]
    return Table(short_name(task), headings, cells, [False] + [True] * (len(headings) - 1))


def heading(plan: Plan) -> str:
    parts = [f"{len(plan.seeds)} seed{'s' * (len(plan.seeds) > 1)}", f"{plan.budgets} a run"]
    return f"Scorecard: {', '.join([*parts, *filter(None, plan.setting.values())])}"


def finding(plan: Plan, rows: Sequence[Row]) -> str:
    """Who beats the control in the most cells, and who else does anywhere."""
    tested = [row for row in rows if row["p"] is not None and not _is_ceiling(row["agent"])]
    if not tested:
        return "No difference was tested, which takes two agents and two seeds."
    wins, losses = (
        Counter(row["label"] for row in tested if row["verdict"] == verdict)
        for verdict in ("better", "worse")
    )
    if not wins:
        lose = f" {listed([*losses])} lost to it in some." if losses else ""
        return f"No agent is shown to beat {plan.against} in any cell.{lose}"
    best, *others = sorted(wins, key=lambda label: (-wins[label], losses[label]))
    own = [row for row in tested if row["label"] == best]
    tasks = [*dict.fromkeys(short_name(row["task"]) for row in own if row["verdict"] == "worse")]
    lost = f"loses in {losses[best]}, on {listed(tasks)}" if tasks else "loses in none"
    also = f" {listed(others)} also beat it somewhere." if others else ""
    return f"{best} beats {plan.against} in {wins[best]} of {len(own)} cells, and {lost}.{also}"


def notes(plan: Plan, results: Sequence[Result], rows: Sequence[Row]) -> list[str]:
    """How to read the tables, and what else a paper must say of them."""
    lines = [
        "A score is the test return of a run's last policy, without noise: 0 for random tokens or "
        "worse, and 1 for the best outputs. ± is half the 95% interval over seeds.",
        f"An arrow after a score marks it as better or worse than that of {plan.against}, by a "
        "paired test over the seeds, with Holm's correction for the agents of that cell.",
        "At a task's greatest length, correlation is of a token's credit with its true advantage, "
        "and leakage is the share of the credit that falls on idle tokens. Both are under the "
        "first policy, and then halfway through training. "
        "scored: the outputs and prefixes that a run asked the reward to score.",
        *tuning_notes([each.choice for each in results], plan.tuning_seeds),
    ]
    agents = grouped(results, "label")
    rates = {k: {v.learning_rate for v in own[0].contender.variants} for k, own in agents.items()}
    if fixed := [agent for agent, own in rates.items() if len(own) == 1]:
        lines.append(f"The learning rate was given, and not tuned, for {' and '.join(fixed)}.")
    lines += keys_notes(rows)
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
