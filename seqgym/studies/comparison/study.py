"""A whole comparison: the tuning, the warm starts, the runs, and then the report.

`settings.json` has what all its runs share, which may never change. `lineup.json` is its record.
"""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from seqgym.config.config_diff import differences, settings_in
from seqgym.config.stored import Stored
from seqgym.core.errors import UsageError
from seqgym.core.settings import build
from seqgym.core.storage import FORMAT, write_atomically
from seqgym.data.tokenizers import Tokenizer
from seqgym.huggingface import is_pretrained
from seqgym.runs import folder as files
from seqgym.runs import migrate
from seqgym.studies.comparison.jobs import GradientJob, RunJob, TrialJob, WarmStartJob
from seqgym.studies.comparison.lineup import Lineup, line_up
from seqgym.studies.comparison.report import Comparison, write_report
from seqgym.studies.comparison.summary import summarize
from seqgym.studies.grid import grid_of
from seqgym.studies.jobs import Job
from seqgym.studies.labels import WARM_START
from seqgym.studies.options import CompareOptions
from seqgym.studies.plan import Budget, Entry, Variant, require_tuned
from seqgym.studies.records import completed, read_json, reading, write_record
from seqgym.studies.study import Study
from seqgym.studies.tuning import Choice, trial_jobs

SETTINGS, LINEUP = "settings.json", "lineup.json"
_KEPT = ("evaluations", "beam", "reward", "no_controls", "variance")


class ComparisonStudy(Study):
    command, marker = "compare", SETTINGS

    def __init__(self, options: CompareOptions, begun: Path | None) -> None:
        super().__init__(options, begun)
        self._recipes: dict = {}
        given, code = self.options, self.first_code
        self.lineup = self._resumed(given, begun) if begun else line_up(given, first_code=code)
        require_tuned(grid_of(given), self.lineup.entries)
        self.label, self.budget = f"{self.lineup.setup.config.env.name}-compare", self.lineup.budget

    def _resumed(self, given: CompareOptions, folder: Path) -> Lineup:
        found = read_json(folder / LINEUP) if (folder / LINEUP).is_file() else None
        settings = read_json(folder / SETTINGS)
        with reading(folder, "comparison"):
            record = migrate.comparison_lineup(folder, found, settings)
            config, self._recipes = record["config"], record["recipes"]
            tokenizers = (
                _tokenizers_in(folder) if is_pretrained(config["env"]["tokenizer"]) else None
            )
            start = record.get("batch_limit"), record["is_default_start"]
            stored = Stored(folder, config, tokenizers, False, *start)
            before = build(CompareOptions, record["options"], LINEUP)
            grid = grid_of(before)
            budget = Budget.parse(settings["budget"])
        if given.agents is None:
            given = replace(given, no_controls=given.no_controls or before.no_controls)
        lineup = line_up(
            completed(given, before, _KEPT), stored, budget, self._recipes, self.first_code
        )
        if record.get("tunes_on_reported_seeds") and lineup.options.tune == grid:
            entries = [replace(entry, leader=None) for entry in lineup.entries]
            lineup = replace(lineup, entries=entries, tuning_seeds=lineup.seeds)
        names = {variant.name for entry in lineup.entries for variant in entry.variants}
        others = {path.name for path in folder.glob("runs/*")} - names
        if others and given.agents is None and record.get("is_guessed"):
            raise UsageError(
                f"The comparison in {folder} does not record its agents, and they are not the "
                "default ones. Repeat its whole command."
            )
        return lineup

    def record(self, folder: Path) -> None:
        path, setup = folder / SETTINGS, self.lineup.setup
        text = json.dumps({"format": FORMAT, **self.lineup.settings}, indent=2)
        if not path.is_file():
            write_atomically(path, f"{text}\n")
        before, now = map(migrate.comparison_settings, (read_json(path), json.loads(text)))
        if changes := differences(settings_in(before), now):
            raise UsageError(
                f"The comparison in {folder} has other settings or data: {changes}. "
                "Put them back, or choose another --out."
            )
        config = {
            k: v for k, v in setup.record.items() if k not in ("agent", "machine", "versions")
        }
        config["env"] = config["env"] | {"reward": setup.config.env.keywords.reward}
        more = {"config": files.without_none(config), "batch_limit": setup.config.batch_limit}
        more["is_default_start"] = "default_start" in setup.config.traits
        more["tunes_on_reported_seeds"] = self.lineup.tuning_seeds == self.lineup.seeds
        write_record(folder / LINEUP, self.lineup.options, _KEPT, self._recipes, **more)

    def carry_out(self, folder: Path) -> tuple[Comparison, list[str | None]]:
        root, lineup = folder.absolute(), self.lineup
        chosen, seeds, beam = self._chosen(root), lineup.seeds, lineup.options.beam
        starts = [WarmStartJob(root, WARM_START, chosen[0].best, seed, beam) for seed in seeds]
        self.finish(starts)
        jobs: list[Job] = [
            RunJob(root, each.entry.label, each.best, seed, beam)
            for seed in seeds
            for each in chosen
        ]
        is_wanted = lineup.options.variance
        if is_wanted or (is_wanted is None and not lineup.setup.config.architecture.is_pretrained):
            jobs += [GradientJob.of(root, c, seeds[0]) for c in chosen if c.entry.has_gradients]
        lost = {start.seed for start in starts if start.path in self.errors}
        self.finish([job for job in jobs if job.seed not in lost])
        self.errors |= {job.path: "Its warm start failed." for job in jobs if job.seed in lost}
        report = write_report(summarize(lineup, chosen, root, self.errors), folder)
        return report, [run["error"] for run in report.runs if run["learning_rate"] is not None]

    def _chosen(self, root: Path) -> list[Choice]:
        lineup, seeds = self.lineup, self.lineup.tuning_seeds
        is_trial = seeds != lineup.seeds
        kind, beam = (TrialJob, None) if is_trial else (RunJob, lineup.options.beam)

        def jobs_of(entry: Entry, variant: Variant) -> list[Job]:
            return [kind(root, entry.label, variant, seed, beam) for seed in seeds]

        if trials := trial_jobs(lineup.entries, jobs_of):
            variant = trials[0].variant
            self.finish([WarmStartJob(root, WARM_START, variant, n, beam, is_trial) for n in seeds])
        return self.tune([lineup.entries], jobs_of, lineup.setup.validate.sign)


def _tokenizers_in(folder: Path) -> tuple[Tokenizer, Tokenizer] | None:
    """Those of its runs, since a model's own may begin an output in another way by now."""
    runs = (path.parent for path in sorted(folder.glob(f"runs/*/seed-*/{files.CONFIG}")))
    for run in runs:
        with suppress(OSError, ValueError):
            return files.read_tokenizers(run, files.read_config(run))
    return None
