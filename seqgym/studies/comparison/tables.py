"""A comparison's rows as cells of text, and the words that explain them."""

from seqgym.rewards.pass_at import PREFIX
from seqgym.studies.comparison.jobs import EPISODES
from seqgym.studies.comparison.summary import Row, Summary
from seqgym.studies.report.formats import Column, Table, interval, keys_notes, listed, table_of
from seqgym.studies.significance import LEVEL, NOISE, RESAMPLES
from seqgym.studies.tuning import tuning_notes

_PAIR_COLUMNS = 5


def score_tables(summary: Summary) -> list[Table]:
    """One under the agents' own searches, and then one for any beam."""
    name, digits = summary.criterion, summary.lineup.setup.validate.digits
    tables = []
    for rows in summary.tables:
        searches = list(dict.fromkeys(row["search"] for row in rows if row["search"]))
        columns = [
            Column("label", heading="agent"),
            *[Column("search")] * (len(searches) != 1),
            Column("learning_rate", "g", "rate"),
            Column("valid", f".{digits}f"),
            Column("test", lambda r: interval(r["test"], r["test_margin"], digits)),
            Column("reward", ".4f"),
            Column("difference", lambda r: _difference(r, digits)),
            Column("p", lambda r: f"{r['p']:.3f}" if r["p"] >= 0.001 else "<0.001"),
            Column("verdict"),
        ]
        search = f", {' or '.join(searches)}" * (not name.startswith(PREFIX))
        tables.append(table_of(f"Test {name}{search}", rows, columns))
    return tables


def pair_tables(summary: Summary) -> list[Table]:
    """For each search, where there are more pairs than the one in the table of scores.

    Many agents get several tables, so that each fits a terminal and a page.
    """
    tables, digits = [], summary.lineup.setup.validate.digits
    for beam in dict.fromkeys(row["beam"] for row in summary.pairs):
        pairs = {(r["agent"], r["against"]): r for r in summary.pairs if r["beam"] == beam}
        agents = [*dict.fromkeys(label for pair in pairs for label in pair[::-1])]
        if len(agents) < 3:
            continue
        for first in range(0, len(agents) - 1, _PAIR_COLUMNS):
            columns = agents[:-1][first : first + _PAIR_COLUMNS]
            cells = [
                [f"{number} {agent}", *(_pair_cell(pairs.get((agent, c)), digits) for c in columns)]
                for number, agent in enumerate(agents[first:], first + 1)
            ]
            title = f"Row minus column{f', beam {beam}' if beam else ''}"
            headings = ["agent", *(str(agents.index(each) + 1) for each in columns)]
            is_figure = [False] + [True] * len(columns)
            tables.append(Table(title + ", continued" * (first > 0), headings, cells, is_figure))
    return tables


def _pair_cell(pair: Row | None, digits: int) -> str:
    if pair is None:
        return ""
    return _difference(pair, digits) + ("*" if pair["p"] < LEVEL else " ")


def pair_note(summary: Summary) -> str:
    count = sum(row["beam"] is None for row in summary.pairs)
    return (
        f"Pairs are tested in the same way. * marks an interval without 0. Holm's correction is "
        f"for all {count} of them, which is stricter than that for the control alone."
    )


def cost_note(summary: Summary) -> str:
    return (
        "scored: the outputs and prefixes that training asked the reward to score. "
        * ("scored" in summary.runs[0])
        + "seconds: of training alone. entropy: nats for each sampled token. length: of the test "
        "outputs over that of their first references."
        + f" variance: of a gradient estimate from {EPISODES} episodes at the first seed's warm "
        "start; it grows with the scale of the loss." * bool(summary.gradients)
    )


def cost_table(summary: Summary) -> Table:
    columns = [Column("label", heading="agent")]
    columns += [Column(key, ",.0f") for key in ("updates", "episodes", "scored")]
    columns += [Column("seconds", ".0f"), Column("entropy", ".3f")]
    columns += [Column("length_ratio", ".3f", "length"), Column("variance", ".3g")]
    return table_of("Cost and behaviour", summary.tables[0], columns)


def _difference(row: Row, digits: int) -> str:
    return interval(row["difference"], row["difference_margin"], digits, "+z")


def heading(summary: Summary) -> str:
    lineup = summary.lineup
    seeds = f"{len(lineup.seeds)} seed" + "s" * (len(lineup.seeds) > 1)
    scored = len(lineup.setup.config.scored("test").places)
    whole = len(lineup.setup.config.mdp.task.split("test"))
    examples = f"{scored:,}{f' of {whole:,}' * (scored < whole)} test examples"
    return f"{lineup.setup.config.env.id}: {seeds}, {lineup.budget} for each agent, {examples}"


def tuning_lines(summary: Summary) -> list[str]:
    seeds = summary.lineup.tuning_seeds
    return tuning_notes(summary.choices, seeds, are_reported=seeds == summary.lineup.seeds)


def finding(summary: Summary) -> str:
    """Of the first table."""
    rows, validate = summary.tables[0][1:], summary.lineup.setup.validate
    control, score = summary.lineup.yardstick.label, f"test {summary.criterion}"
    tested = [row for row in rows if row["p"] is not None]
    tested.sort(key=lambda row: -validate.sign * row["difference"])
    labels = {
        verdict: [row["label"] for row in tested if row["verdict"].startswith(verdict)]
        for verdict in ("better", "worse", NOISE)
    }
    seeds = " on this one seed" * (len(summary.lineup.seeds) == 1)

    def are(verdict: str) -> str:
        return f"{listed(labels[verdict])} {'are' if labels[verdict][1:] else 'is'} {verdict}"

    if not tested:
        first, others = f"No difference in {score} was tested.", []
    elif better := labels["better"]:
        best = next(row for row in tested if row["label"] == better[0])
        lead = f"{better[0]} beats {control} by {_difference(best, validate.digits).lstrip('+-')}"
        first, labels["better"] = f"{lead} in {score}{seeds}.", better[1:]
        others = [are(each) + " too" * (each == "better") for each in labels if labels[each]]
    else:
        first = f"No agent is shown to beat {control} in {score}{seeds}."
        others = [are(verdict) for verdict in labels if labels[verdict]]
    if failed := [each.label for each in summary.chosen if each.errors]:
        others.append(f"{listed(failed)} failed")
    return " ".join(
        [first, *(f"{each}." for each in [", while ".join(others[:2]), *others[2:]] if each)]
    )


def notes(summary: Summary) -> list[str]:
    """How to read the tables, and what else a paper must say of them."""
    lineup, level = summary.lineup, f"{1 - LEVEL:.0%}"
    tested = sum(row["p"] is not None for row in summary.tables[0])
    found = [findings for series in summary.chosen for findings in series.found.values()]
    lines = [
        f"test: the mean over seeds with its {level} interval, of the checkpoints that were best "
        "on validation.",
        f"difference: from {lineup.yardstick.label} on the same seeds. Its {level} interval and p "
        f"count the noise of the seeds and of the test examples ({RESAMPLES:,} paired bootstrap "
        f"samples). Both are corrected by Holm's method for {tested} "
        f"comparison{'s' * (tested != 1)}, so a difference is within noise if its interval has 0.",
        *[pair_note(summary)] * bool(pair_tables(summary)),
        cost_note(summary),
        *keys_notes(summary.tables[0]),
        *tuning_lines(summary),
    ]
    if not tested:
        del lines[1]
    if not lineup.setup.validate.reports_reward:
        lines.append(
            "reward: the mean that the test outputs would be paid. If it rises while the score "
            "does not, the agent is gaming it."
        )
    if (hashes := lineup.setup.record["hashes"])["valid"] == hashes["test"] and not (
        lineup.setup.config.mdp.game
    ):
        lines.append("The test examples are those of validation, so no score here is held out.")
    if len(lineup.seeds) == 1:
        lines.append("With one seed, nothing here shows how much another seed would differ.")
    if found:
        devices = sorted({each["machine"]["device"].partition(":")[0] for each in found})
        signature = found[0]["tests"][0]["signature"]
        low = ", in bfloat16" * (lineup.setup.config.machine.precision == "bf16")
        lines.append(f"Signature: {signature}. Trained on {' and '.join(devices)}{low}.")
    for series in summary.chosen:
        for error in dict.fromkeys(series.errors.values()):
            seeds = ", ".join(str(seed) for seed, own in series.errors.items() if own == error)
            lines.append(f"{series.label} failed on seed {seeds}: {error}")
    lines += [f"{label} has no variance: {error}" for label, error in summary.unmeasured.items()]
    return lines
