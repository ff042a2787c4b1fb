"""From the jobs' findings to a row for each agent: the choice of rate, the means and the tests."""

from dataclasses import dataclass, field
from itertools import chain, combinations
from pathlib import Path
from typing import Any

import numpy as np

from seqgym.config.recipes import Table
from seqgym.studies import significance
from seqgym.studies.comparison.jobs import GradientJob, RunJob, WarmStartJob
from seqgym.studies.comparison.lineup import Lineup
from seqgym.studies.jobs import Findings, Job
from seqgym.studies.plan import Entry, differing_keys
from seqgym.studies.report.formats import Row
from seqgym.studies.significance import mean_of

WARM_START = "warm start"
_SPENT = {
    "updates": "update",
    "episodes": "episodes",
    "scored": "scored",
    "seconds": "training_seconds",
}


@dataclass(frozen=True)
class Series:
    """One agent at one learning rate, over the seeds."""

    label: str
    learning_rate: float | None
    found: dict[int, Findings]
    errors: dict[int, str]
    folder: str | None = None
    """Of its runs, within the comparison's."""
    keys: Table = field(default_factory=dict)

    def mean(self, key: str) -> float | None:
        return mean_of([each[key] for each in self.found.values()])


@dataclass(frozen=True)
class Summary:
    lineup: Lineup
    chosen: list[Series]
    """The warm start, and then each agent at its best rate."""
    tables: list[list[Row]]
    """A row for each of those: under their own searches, and then with any beam."""
    runs: list[Row]
    """A row for each seed, at every rate."""
    gradients: dict[str, Findings]
    unmeasured: dict[str, str]
    """Why an agent's gradients are missing."""
    pairs: list[Row]
    """Each agent against each earlier one: under their own searches, and then with any beam."""

    @property
    def criterion(self) -> str:
        return self.lineup.setup.validate.criterion


def summarize(lineup: Lineup, root: Path, errors: dict[Path, str]) -> Summary:
    def series(kind: type[Job], entry: Entry, place: int = 0) -> Series:
        variant = entry.variants[place]
        jobs = {
            seed: kind(root, entry.label, variant, seed, lineup.options.beam)
            for seed in lineup.seeds
        }
        failed = {seed: errors[job.path] for seed, job in jobs.items() if job.path in errors}
        found = {seed: job.findings() or {} for seed, job in jobs.items() if seed not in failed}
        if kind is WarmStartJob:
            return Series(WARM_START, None, found, failed)
        folder = f"runs/{variant.name}"
        return Series(entry.label, variant.learning_rate, found, failed, folder, variant.keys)

    sign, reports_reward = lineup.setup.validate.sign, lineup.setup.validate.reports_reward
    tried = [[series(WarmStartJob, lineup.entries[0])]]
    tried += [[series(RunJob, e, n) for n in range(len(e.variants))] for e in lineup.entries]
    chosen = [
        max(rates, key=lambda s: (len(s.found), sign * (s.mean("valid") or 0))) for rates in tried
    ]
    jobs = [GradientJob(root, e.label, e.variants[0], lineup.seeds[0]) for e in lineup.entries]
    gradients = {job.label: findings for job in jobs if (findings := job.findings())}
    unmeasured = {job.label: errors[job.path] for job in jobs if job.path in errors}
    yardstick = chosen[1 + lineup.entries.index(lineup.yardstick)]
    keys = differing_keys([each.keys for each in chosen[1:]], [e.agent for e in lineup.entries])
    tables, pairs = [], []
    for search in range(2 if lineup.options.beam else 1):
        rows = [
            _row(each, search, gradients.get(each.label, {}), reports_reward) for each in chosen
        ]
        _add_tests(rows[1:], chosen[1:], yardstick, search, sign)
        beam = {"beam": lineup.options.beam if search else None}
        scored = {"examples": len(lineup.setup.config.scored("test").places)}
        tables.append(
            [
                row | beam | scored | {"keys": own}
                for row, own in zip(rows, [{}, *keys], strict=True)
            ]
        )
        pairs += [row | beam for row in _pairs(chosen[1:], search, sign)]
    runs = [_run(each, seed, lineup) for rates in tried for each in rates for seed in lineup.seeds]
    if all(run["scored"] is None for run in runs):  # Their logs did not count it.
        for row in chain(runs, *tables):
            del row["scored"]
    return Summary(lineup, chosen, tables, runs, gradients, unmeasured, pairs)


def _row(series: Series, search: int, gradients: Findings, reports_reward: bool) -> Row:
    """Unless the score `reports_reward`, the row has the mean reward too."""
    tests = [each["tests"][search] for each in series.found.values()]
    ends = [each["log"][-1] for each in series.found.values() if "log" in each]
    scores, failed = [test["score"] for test in tests], len(series.errors)
    return {
        "agent": series.label,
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

    def differences(pair: tuple[Series, Series], key: str) -> Any:
        return np.subtract(_of_tests(pair[0], search, key), _of_tests(pair[1], search, key))

    tests = [
        significance.paired_test(differences(each, "score"), differences(each, "resampled"))
        for each in pairs
    ]
    rows = []
    for pair, test, p in zip(
        pairs, tests, significance.holm([each.p for each in tests]), strict=True
    ):
        claim = "better" if sign * test.mean > 0 else "worse"
        claim += " on this seed" * (len(pair[0].found) == 1)
        claim += " with another search" * (
            len({_of_tests(each, search, "search")[0] for each in pair}) > 1
        )
        verdict = claim if p < significance.LEVEL else "within noise"
        rows.append(
            {"difference": test.mean, "difference_margin": test.margin, "p": p, "verdict": verdict}
        )
    return rows


def _of_tests(series: Series, search: int, key: str) -> list:
    return [each["tests"][search][key] for each in series.found.values()]


def _run(series: Series, seed: int, lineup: Lineup) -> Row:
    findings = series.found.get(seed, {})
    scores = [test["score"] for test in findings.get("tests", [])] or [None, None]
    paid = findings.get("tests", [{}])[0].get("reward")
    end = findings.get("log", [{}])[-1]
    return {
        "agent": series.label,
        "learning_rate": series.learning_rate,
        "seed": seed,
        "valid": findings.get("valid"),
        "test": scores[0],
        **({"test_with_beam": scores[1]} if lineup.options.beam else {}),
        **({} if lineup.setup.validate.reports_reward else {"reward": paid}),
        **{name: end.get(key) for name, key in _SPENT.items()},
        "folder": series.folder and f"{series.folder}/seed-{seed}",
        "error": series.errors.get(seed),
    }
