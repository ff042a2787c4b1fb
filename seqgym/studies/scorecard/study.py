"""A whole scorecard: the tuning, the runs on other seeds, and then the report."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, cast

from seqgym.studies.jobs import Job, any_of
from seqgym.studies.options import ScorecardOptions
from seqgym.studies.plan import Variant
from seqgym.studies.records import write_record
from seqgym.studies.scorecard.jobs import CreditJob, ScoreJob
from seqgym.studies.scorecard.plan import KEPT, RECORD, Contender, plan_for
from seqgym.studies.scorecard.report import Report, write_report
from seqgym.studies.scorecard.results import Result
from seqgym.studies.study import Study
from seqgym.studies.tuning import Choice


class ScorecardStudy(Study):
    command = label = "scorecard"
    marker = RECORD

    def __init__(self, options: ScorecardOptions, begun: Path | None) -> None:
        super().__init__(options, begun)
        self.plan = plan_for(self.options, begun, self.first_code)
        self.budget = self.plan.budgets

    def record(self, folder: Path) -> None:
        plan = self.plan
        write_record(
            folder / RECORD,
            plan.options,
            KEPT,
            plan.recipes,
            budget=plan.budget and str(plan.budget),
            sizes=plan.sizes,
        )

    def carry_out(self, folder: Path) -> tuple[Report, list[str | None]]:
        root, plan, work = folder.absolute(), self.plan, []

        def trials(each: Any, variant: Variant) -> list[Job]:
            keys: Any = {"is_trial": True, "cell": each.cell}
            return [ScoreJob(root, each.label, variant, seed, **keys) for seed in plan.tuning_seeds]

        cells = [
            [*own] for _, own in groupby(plan.contenders, lambda each: (each.task, each.length))
        ]
        for chosen in self.tune(cells, trials):
            each, first = cast(Contender, chosen.entry), plan.seeds[0]
            scores = [
                ScoreJob(root, each.label, chosen.best, n, cell=each.cell, measures=n == first)
                for n in plan.seeds
            ]
            variants = each.at_any_rate(chosen.best)
            credit = any_of(
                [CreditJob(root, each.label, v, first, cell=each.cell) for v in variants]
            )
            work.append((chosen, scores, [credit] * each.has_gradients))
        self.finish([job for _, scores, credit in work for job in [*scores, *credit]])
        results = [self._result(*each) for each in work]
        return write_report(plan, results, folder), [result.error for result in results]

    def _result(self, chosen: Choice, scores: Sequence[Job], credit: Sequence[Job]) -> Result:
        error, credit_error = (
            next((self.errors[job.path] for job in jobs if job.path in self.errors), None)
            for jobs in (scores, credit)
        )
        found = [] if error else [job.findings() or {} for job in scores]
        measured = next((job.findings() or {} for job in credit), {})
        return Result(chosen, found, measured, error, credit_error)
