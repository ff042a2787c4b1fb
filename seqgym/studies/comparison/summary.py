"""From the jobs' findings to a row for each agent: the means and the tests."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain, combinations
from pathlib import Path

import numpy as np

from seqgym.studies import significance
from seqgym.studies.comparison.jobs import CURVES, GradientJob, RunJob, WarmStartJob
from seqgym.studies.comparison.lineup import Lineup
from seqgym.studies.jobs import Findings, Job
from seqgym.studies.labels import WARM_START
from seqgym.studies.plan import Variant, differing_keys
from seqgym.studies.report.formats import Row
from seqgym.studies.significance import NOISE, mean_of
from seqgym.studies.tuning import Choice

_SPENT = {
    "updates": "update",
    "episodes": "episodes",
    "scored": "scored",
    "seconds": "training_seconds",
}


@dataclass(frozen=True)
class Series:
    """One agent with one set of keys, over the seeds."""

    label: str
    found: dict[int, Findings]
    errors: dict[int, str] = field(default_factory=dict)
    spec: str = WARM_START
    variant: Variant | None = None
    """None for the warm start."""

    @property
    def learning_rate(self) -> float | None:
        return self.variant.learning_rate if self.variant else None

    def mean(self, key: str) -> float | None:
        return mean_of([each[key] for each in self.found.values()])


@dataclass(frozen=True)
class Summary:
    lineup: Lineup
    chosen: list[Series]
    """The warm start, and then each agent with its chosen keys."""
    choices: Sequence[Choice]
    tables: list[list[Row]]
    """A row for each of those: under their own searches, and then with any beam."""
    runs: list[Row]
    """A row for each seed of each."""
    gradients: dict[str, Findings]
    unmeasured: dict[str, str]
    """Why an agent's gradients are missing."""
    pairs: list[Row]
    """Each agent against each earlier one: under their own searches, and then with any beam."""

    @property
    def criterion(self) -> str:
        return self.lineup.setup.validate.criterion

    @property
    def trials(self) -> list[Row]:
        return [row for each in self.choices for row in each.trial_rows()]

    @property
    def curves(self) -> list[Row]:
        """Each line of each run's log."""
        return [
            {"agent": each.spec, "label": each.label, "seed": seed}
            | {key: line.get(key) for key in (*CURVES, "valid")}
            for each in self.chosen[1:]
            for seed, findings in each.found.items()
            for line in findings["log"]
        ]


def summarize(
    lineup: Lineup, choices: Sequence[Choice], root: Path, errors: dict[Path, str]
) -> Summary:
    def series(kind: type[Job], choice: Choice, variant: Variant) -> Series:
        label, beam = choice.entry.label, lineup.options.beam
        jobs = {seed: kind(root, label, variant, seed, beam) for seed in lineup.seeds}
        failed = {seed: errors[job.path] for seed, job in jobs.items() if job.path in errors}
        found = {seed: job.findings() or {} for seed, job in jobs.items() if seed not in failed}
        if kind is WarmStartJob:
            return Series(WARM_START, found, failed)
        return Series(label, found, failed, choice.entry.spec, variant)

    sign, reports_reward = lineup.setup.validate.sign, lineup.setup.validate.reports_reward
    agents = [series(RunJob, each, each.best) for each in choices]
    chosen = [series(WarmStartJob, choices[0], choices[0].best), *agents]
    jobs = [GradientJob.of(root, each, lineup.seeds[0]) for each in choices]
    gradients = {job.label: findings for job in jobs if (findings := job.findings())}
    unmeasured = {job.label: errors[job.path] for job in jobs if job.path in errors}
    yardstick = agents[lineup.entries.index(lineup.yardstick)]
    keys = differing_keys([each.best.keys for each in choices], [e.agent for e in lineup.entries])
    settings = [{"keys": own} | each.row for own, each in zip(keys, choices, strict=True)]
    settings.insert(0, {"keys": {}, "tuned": {}, "edge": None})
    tables, pairs = [], []
    for search in range(2 if lineup.options.beam else 1):
        rows = [
            _row(each, search, gradients.get(each.label, {}), reports_reward) for each in chosen
        ]
        _add_tests(rows[1:], agents, yardstick, search, sign)
        beam = {"beam": lineup.options.beam if search else None}
        scored = {"examples": len(lineup.setup.config.scored("test").places)}
        tables.append([row | beam | scored | own for row, own in zip(rows, settings, strict=True)])
        pairs += [row | beam for row in _pairs(agents, search, sign)]
    listed = chosen
    if lineup.tuning_seeds == lineup.seeds:  # Every trial is a whole run.
        every = ((c, v) for c in choices for v in sorted(c.entry.variants, key=_rate))
        listed = [chosen[0], *(series(RunJob, *each) for each in every)]
    runs = [_run(each, seed, lineup) for each in listed for seed in lineup.seeds]
    if all(run["scored"] is None for run in runs):  # Their logs did not count it.
        for row in chain(runs, *tables):
            del row["scored"]
    return Summary(lineup, chosen, choices, tables, runs, gradients, unmeasured, pairs)


def _rate(variant: Variant) -> float:
    return variant.learning_rate


def _row(series: Series, search: int, gradients: Findings, reports_reward: bool) -> Row:
    """Unless the score `reports_reward`, the row has the mean reward too."""
    tests = [each["tests"][search] for each in series.found.values()]
    ends = [each["log"][-1] for each in series.found.values() if "log" in each]
    scores, failed = [test["score"] for test in tests], len(series.errors)
    return {
        "agent": series.spec,
        "label": series.label,
        "search": tests[0]["search"] if tests else None,
        "learning_rate": series.learning_rate,
        "seeds": len(tests),
        "valid": None if search else series.mean("valid"),
        "test": mean_of(scores),
        "test_margin": significance.margin(scores),
        **({} if reports_reward else {"reward": mean_of([test["reward"] for test in tests])}),
        **dict.fromkeys(["difference", "difference_margin", "p"]),
        "verdict": f"failed on {failed} of {failed + len(tests)} seeds" if failed else None,
        **{name: mean_of([end.get(key) for end in ends]) for name, key in _SPENT.items()},
        "entropy": series.mean("entropy"),
        "length_ratio": mean_of([test["length_ratio"] for test in tests]),
        "variance": gradients.get("variance"),
        "variance_error": gradients.get("variance_error"),
    }


def _add_tests(
    rows: list[Row], agents: list[Series], yardstick: Series, search: int, sign: int
) -> None:
    """An agent that failed on a seed is not tested, as its other seeds would flatter it."""
    tested = []
    for row, series in zip(rows, agents, strict=True):
        if series is yardstick:
            row["verdict"] = row["verdict"] or "control"
        elif not (series.errors or yardstick.errors):
            tested.append((row, series))
        else:
            row["verdict"] = row["verdict"] or "not tested: the control failed"
    tests = _tests([(series, yardstick) for _, series in tested], search, sign)
    for (row, _), test in zip(tested, tests, strict=True):
        row |= test


def _pairs(agents: list[Series], search: int, sign: int) -> list[Row]:
    pairs = [pair[::-1] for pair in combinations([each for each in agents if not each.errors], 2)]
    return [
        {"agent": agent.label, "against": other.label} | test
        for (agent, other), test in zip(pairs, _tests(pairs, search, sign), strict=True)
    ]


def _tests(pairs: list[tuple[Series, Series]], search: int, sign: int) -> list[Row]:
    """Each first against its second, as one family of tests."""
    tests = []
    for pair in pairs:
        ours, theirs = (_of_tests(each, search, "score") for each in pair)
        first, second = (_of_tests(each, search, "resampled") for each in pair)
        tests.append(significance.paired_test(ours, theirs, np.subtract(first, second)))
    rows = significance.verdicts(tests, sign)
    for row, pair in zip(rows, pairs, strict=True):
        searches = {_of_tests(each, search, "search")[0] for each in pair}
        row["verdict"] += " with another search" * (len(searches) > 1 and row["verdict"] != NOISE)
    return rows


def _of_tests(series: Series, search: int, key: str) -> list:
    return [each["tests"][search][key] for each in series.found.values()]


def _run(series: Series, seed: int, lineup: Lineup) -> Row:
    findings = series.found.get(seed, {})
    scores = [test["score"] for test in findings.get("tests", [])] or [None, None]
    paid = findings.get("tests", [{}])[0].get("reward")
    end = findings.get("log", [{}])[-1]
    return {
        "agent": series.spec,
        **({"label": series.label} if any(e.label != e.spec for e in lineup.entries) else {}),
        "learning_rate": series.learning_rate,
        "seed": seed,
        "valid": findings.get("valid"),
        "test": scores[0],
        **({"test_with_beam": scores[1]} if lineup.options.beam else {}),
        **({} if lineup.setup.validate.reports_reward else {"reward": paid}),
        **{name: end.get(key) for name, key in _SPENT.items()},
        "folder": series.variant and f"runs/{series.variant.name}/seed-{seed}",
        "error": series.errors.get(seed),
    }
