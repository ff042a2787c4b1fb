"""Choosing each agent's keys on validation, and showing how they were chosen."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from seqgym.core.errors import UsageError
from seqgym.studies.grid import is_number
from seqgym.studies.jobs import Job
from seqgym.studies.options import StudyOptions
from seqgym.studies.plan import Entry, Variant
from seqgym.studies.report.formats import Column, Row, Table, keys_text, table_of

_FIRST_SEED, _SEEDS = 10**6, 2

TrialJobs = Callable[[Entry, Variant], list[Job]]


def tuning_seeds(options: StudyOptions, reported: range) -> range:
    seeds = range(_FIRST_SEED, _FIRST_SEED + (options.tuning_seeds or _SEEDS))
    if max(seeds.start, reported.start) < min(seeds.stop, reported.stop):
        raise UsageError(f"The seeds from {seeds.start} are for tuning: choose another --seed.")
    return seeds


class Trial(NamedTuple):
    variant: Variant
    scores: list[float]
    """On validation, for each seed that did not fail."""
    error: str | None

    def merit(self, sign: int) -> tuple[int, float]:
        return len(self.scores), round(sign * statistics.fmean(self.scores or [0]), 9)


class Choice(NamedTuple):
    entry: Entry
    best: Variant
    trials: Sequence[Trial] = ()
    edge: Sequence[str] = ()
    """The keys that were best at their least or greatest value, and at no other."""

    @property
    def row(self) -> Row:
        return {"tuned": self.best.tuned, "edge": ",".join(self.edge) or None}

    def trial_rows(self) -> list[Row]:
        """In the order of the values."""
        return [
            {
                "label": self.entry.label,
                "tuned": variant.tuned,
                "seeds": len(scores),
                "valid": statistics.fmean(scores) if scores else None,
                "chosen": variant is self.best,
                "edge": self.row["edge"] if variant is self.best else None,
                "error": error,
            }
            for variant, scores, error in sorted(self.trials, key=_by_values)
        ]


def _by_values(trial: Trial) -> list[tuple[float, str]]:
    values = trial.variant.tuned.values()
    return [(each, "") if is_number(each) else (0, str(each)) for each in values]


def trial_jobs(entries: Sequence[Entry], jobs_of: TrialJobs) -> list[Job]:
    tuned = (entry for entry in entries if len(entry.variants) > 1 and not entry.leader)
    return [job for entry in tuned for each in entry.variants for job in jobs_of(entry, each)]


def choices(
    entries: Sequence[Entry], jobs_of: TrialJobs, errors: Mapping[Path, str], sign: int = 1
) -> list[Choice]:
    """After the `trial_jobs`. A control tuned by itself would choose to learn nothing."""
    own = {e.label: _choice(e, jobs_of, errors, sign) for e in entries if not e.leader}
    return [_following(e, own[e.leader].best) if e.leader else own[e.label] for e in entries]


def _choice(entry: Entry, jobs_of: TrialJobs, errors: Mapping[Path, str], sign: int) -> Choice:
    """A trial that failed on a seed comes after those that did not."""
    if len(entry.variants) == 1:
        return Choice(entry, entry.variants[0])
    trials = []
    for variant in entry.variants:
        jobs = jobs_of(entry, variant)
        scores = [(job.findings() or {})["valid"] for job in jobs if job.path not in errors]
        error = next((errors[job.path] for job in jobs if job.path in errors), None)
        trials.append(Trial(variant, scores, error))
    most = max(trial.merit(sign) for trial in trials)
    best, *tied = (trial.variant for trial in trials if trial.merit(sign) == most)
    edge = []
    for key, value in best.tuned.items():
        values = {each.tuned[key] for each in entry.variants if is_number(each.tuned.get(key))}
        is_alone = all(each.tuned.get(key) == value for each in tied)
        if len(values) > 1 and value in (min(values), max(values)) and is_alone:
            edge.append(key)
    return Choice(entry, best, trials, edge)


def _following(entry: Entry, leader: Variant) -> Choice:
    alike = (v for v in entry.variants if v.tuned.items() <= (v.tuned | leader.tuned).items())
    return Choice(entry, next(alike, entry.variants[0]))


def trials_table(title: str, rows: Sequence[Row], digits: int) -> Table:
    def outcome(row: Row) -> str:
        edge = (row["edge"] or "").replace(",", " and ")
        words = ["chosen"] * row["chosen"] + ["failed"] * bool(row["error"])
        return ", ".join(words + [f"at the edge for {edge}"] * bool(edge))

    shown = [row | {"keys": keys_text(row["tuned"], ", "), "outcome": outcome(row)} for row in rows]
    columns = [Column("label", heading="agent"), Column("length", "d"), Column("keys")]
    return table_of(title, shown, [*columns, Column("valid", f".{digits}f"), Column("outcome")])


def tuning_notes(chosen: Sequence[Choice], seeds: range, are_reported: bool = False) -> list[str]:
    if not (tuned := [each for each in chosen if each.trials]):
        return []
    keys = dict.fromkeys(k for each in tuned for trial in each.trials for k in trial.variant.tuned)
    count = f"{len(seeds)} other seed{'s' * (len(seeds) > 1)}"
    where = "the reported seeds, which flatters the agents" if are_reported else count
    lines = [f"Tuned by the mean validation score on {where}: {', '.join(keys)}. See trials.csv."]
    if edges := sum(bool(each.edge) for each in tuned):
        lines[0] += (
            f" {edges} of the {len(tuned)} choices lay at the edge of the grid, so a wider one "
            "may do better."
        )
    errors = [trial.error for each in tuned for trial in each.trials]
    if failed := [*filter(None, errors)]:
        lines.append(f"{len(failed)} of the {len(errors)} trials failed. The first: {failed[0]}")
    followers = {c.entry.label: c.entry.leader for c in chosen if c.entry.leader and c.best.tuned}
    return lines + [f"{k} takes the keys that were chosen for {v}." for k, v in followers.items()]
