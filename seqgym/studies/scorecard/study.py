"""A whole scorecard: the tuning, the runs on other seeds, and then the report."""

import statistics
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from seqgym.studies.jobs import Job
from seqgym.studies.options import ScorecardOptions
from seqgym.studies.plan import Variant
from seqgym.studies.records import write_record
from seqgym.studies.scorecard.jobs import CreditJob, ScoreJob
from seqgym.studies.scorecard.plan import KEPT, RECORD, TUNING_SEEDS, Contender, plan_for
from seqgym.studies.scorecard.report import Report, write_report
from seqgym.studies.scorecard.results import Result
from seqgym.studies.study import Study


class ScorecardStudy(Study):
    command = label = "scorecard"
    marker = RECORD

    def __init__(self, options: ScorecardOptions, begun: Path | None) -> None:
        super().__init__(options, begun)
        self.plan = plan_for(options, begun, self.first_code)
        self.budget = self.plan.budgets

    def record(self, folder: Path) -> None:
        plan = self.plan
        write_record(
            folder / RECORD,
            plan.options,
            KEPT,
            plan.recipes,
            budget=plan.budget and str(plan.budget),
        )

    def carry_out(self, folder: Path) -> tuple[Report, list[str | None]]:
        root, plan, work = folder.absolute(), self.plan, []

        def runs(each: Contender, variant: Variant, seeds: range = TUNING_SEEDS) -> list[Job]:
            return [ScoreJob(root, each.label, variant, seed, cell=each.cell) for seed in seeds]

        def merit(each: Contender, variant: Variant) -> tuple[int, float]:
            """A rate at which a run failed comes last."""
            found = [
                findings["valid"] for job in runs(each, variant) if (findings := job.findings())
            ]
            return len(found), round(statistics.fmean(found or [0]), 9)

        tuned = [each for each in plan.contenders if len(each.variants) > 1]
        self.finish([job for each in tuned for v in each.variants for job in runs(each, v)])
        self.errors.clear()  # A rate that fails is only passed over.
        for each in plan.contenders:
            best = max(each.variants, key=partial(merit, each))
            credit = CreditJob(root, each.label, each.variants[0], plan.seeds[0], cell=each.cell)
            work.append((each, runs(each, best, plan.seeds), [credit] * each.has_gradients))
        self.finish([job for _, scores, credit in work for job in [*scores, *credit]])
        results = [self._result(*each) for each in work]
        return write_report(plan, results, folder), [result.error for result in results]

    def _result(self, each: Contender, scores: Sequence[Job], credit: Sequence[Job]) -> Result:
        error, credit_error = (
            next((self.errors[job.path] for job in jobs if job.path in self.errors), None)
            for jobs in (scores, credit)
        )
        found = [] if error else [job.findings() or {} for job in scores]
        measured = next((job.findings() or {} for job in credit), {})
        return Result(each, scores[0].variant.learning_rate, found, measured, error, credit_error)
