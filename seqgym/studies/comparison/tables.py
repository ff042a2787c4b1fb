"""A comparison's rows as cells of text, and the words that explain them."""

from collections.abc import Callable

from seqgym.studies.comparison.measures import EPISODES
from seqgym.studies.comparison.summary import Row, Summary
from seqgym.studies.report.formats import Table
from seqgym.studies.significance import LEVEL, RESAMPLES

_WORDS = ("agent", "search", "verdict")
_PAIR_COLUMNS = 5


def score_tables(summary: Summary) -> list[Table]:
    """One under the agents' own searches, and then one for any beam."""
    name, digits = summary.criterion, summary.lineup.setup.validate.digits
    tables = []
    for rows in summary.tables:
        searches = list(dict.fromkeys(row["search"] for row in rows if row["search"]))
        columns: dict[str, tuple[str, Callable[[Row], str]]] = {
            "agent": ("agent", lambda r: r["agent"]),
            "search": ("search", lambda r: r["search"]),
            "learning_rate": ("rate", lambda r: f"{r['learning_rate']:g}"),
            "valid": ("valid", lambda r: f"{r['valid']:.{digits}f}"),
            "test": ("test", lambda r: _interval(r, "test", "", digits)),
            "reward": ("reward", lambda r: f"{r['reward']:.4f}"),
            "difference": ("difference", lambda r: _interval(r, "difference", "+z", digits)),
            "p": ("p", lambda r: f"{r['p']:.3f}" if r["p"] >= 0.001 else "<0.001"),
            "verdict": ("verdict", lambda r: r["verdict"]),
        }
        if len(searches) == 1:
            del columns["search"]
        tables.append(_table(f"Test {name}, {' or '.join(searches)}", rows, columns))
    return tables


def pair_tables(summary: Summary) -> list[Table]:
    """For each search, where there are more pairs than the one in the table of scores.

    Many agents get several tables, so that each fits a terminal and a page.
    """
    tables = []
    for beam in dict.fromkeys(row["beam"] for row in summary.pairs):
        pairs = {(r["agent"], r["against"]): r for r in summary.pairs if r["beam"] == beam}
        agents = [*dict.fromkeys(label for pair in pairs for label in pair[::-1])]
        if len(agents) < 3:
            continue
        for first in range(0, len(agents) - 1, _PAIR_COLUMNS):
            columns = agents[:-1][first : first + _PAIR_COLUMNS]
            cells = [
                [f"{number} {agent}"]
                + [
                    _pair_cell(pairs.get((agent, each)), summary.lineup.setup.validate.digits)
                    for each in columns
                ]
                for number, agent in enumerate(agents[first:], first + 1)
            ]
            title = f"Each row less each column{f', beam {beam}' if beam else ''}"
            headings = ["agent", *(str(agents.index(each) + 1) for each in columns)]
            is_figure = [False] + [True] * len(columns)
            tables.append(Table(title + ", continued" * (first > 0), headings, cells, is_figure))
    return tables


def _pair_cell(pair: Row | None, digits: int) -> str:
    if pair is None:
        return ""
    return _interval(pair, "difference", "+z", digits) + ("*" if pair["p"] < LEVEL else " ")


def pair_note(summary: Summary) -> str:
    count = sum(row["beam"] is None for row in summary.pairs)
    return (
        f"Pairs are tested in the same way. * marks p below {LEVEL} after Holm's correction for "
        f"all {count} of them, which is stricter than that for the control alone."
    )


def cost_note(summary: Summary) -> str:
    return (
        "scored: the outputs and prefixes that training asked the reward to score. "
        * ("scored" in summary.runs[0])
        + "seconds: of training alone. entropy: nats for each sampled token. length: of the test "
        "outputs over that of their first references. variance: of a gradient estimate from "
        f"{EPISODES} episodes at the first seed's warm start; it grows with the scale of the loss."
    )


def cost_table(summary: Summary) -> Table:
    columns: dict[str, tuple[str, Callable[[Row], str]]] = {
        "agent": ("agent", lambda r: r["agent"]),
        "updates": ("updates", lambda r: f"{r['updates']:,.0f}"),
        "episodes": ("episodes", lambda r: f"{r['episodes']:,.0f}"),
        "scored": ("scored", lambda r: f"{r['scored']:,.0f}"),
        "seconds": ("seconds", lambda r: f"{r['seconds']:.0f}"),
        "entropy": ("entropy", lambda r: f"{r['entropy']:.3f}"),
        "length_ratio": ("length", lambda r: f"{r['length_ratio']:.3f}"),
        "variance": ("variance", lambda r: f"{r['variance']:.3g}"),
    }
    return _table("Cost and behaviour", summary.tables[0], columns)


def _interval(row: Row, key: str, sign: str, digits: int) -> str:
    mean, margin = f"{row[key]:{sign}.{digits}f}", row[f"{key}_margin"]
    return mean if margin is None else f"{mean} ± {margin:.{digits}f}"


def _table(
    title: str, rows: list[Row], columns: dict[str, tuple[str, Callable[[Row], str]]]
) -> Table:
    keys = [key for key in columns if any(row.get(key) is not None for row in rows)]
    cells = [["" if row[key] is None else columns[key][1](row) for key in keys] for row in rows]
    return Table(title, [columns[key][0] for key in keys], cells, [k not in _WORDS for k in keys])


def heading(summary: Summary) -> str:
    lineup = summary.lineup
    seeds = f"{len(lineup.seeds)} seed" + "s" * (len(lineup.seeds) > 1)
    return f"{lineup.setup.config.env.id}: {seeds}, {lineup.budget} for each agent"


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
        f"samples). p is corrected by Holm's method for {tested} comparison{'s' * (tested != 1)}, "
        f"and from {LEVEL} up the difference is within noise.",
        *[pair_note(summary)] * bool(pair_tables(summary)),
        cost_note(summary),
    ]
    if not tested:
        del lines[1]
    if not lineup.setup.validate.reports_reward:
        lines.append(
            "reward: the mean that the test outputs would be paid. If it rises while the score "
            "does not, the agent is gaming it."
        )
    if len(lineup.seeds) == 1:
        lines.append("With one seed, nothing here shows how much another seed would differ.")
    if rates := ", ".join(f"{v.learning_rate:g}" for v in lineup.entries[0].variants[1:]):
        first = lineup.entries[0].variants[0].learning_rate
        lines.append(f"rate: of {first:g}, {rates}, the one with the best mean validation score.")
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
