"""Write the tables of results in the README and the manual from the CSV files in `results/`.

    python experiments/tables.py

A page asks for a table with a line such as `<!-- table: comparison cogs "Zen 5" test gain -->`,
which names a function of this file and its arguments. The table below it is replaced.
"""

import csv
import re
import shlex
import tomllib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

EXPERIMENTS = Path(__file__).resolve().parent
PAGES = [EXPERIMENTS.parent / "README.md", *sorted(EXPERIMENTS.parent.glob("docs/*.md"))]
REQUEST = re.compile(r"^(<!-- table: (.*) -->\n)(?:`.*\n\n)?(?:\|.*\n)*", re.MULTILINE)
WARM_START = "warm start"
STARTS = ("general", "default")

Row = dict[str, str]


def read(name: str) -> list[Row]:
    with (EXPERIMENTS / "results" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def markdown(header: Sequence[str], rows: Iterable[Iterable[str]]) -> str:
    lines = ["| " + " | ".join(cells) + " |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) + "\n"


def _named(label: str) -> str:
    return "The warm start" if label == WARM_START else f"`{label}`"


def _number(text: str, style: str) -> str:
    return format(float(text), style) if text else ""


def _interval(mean: str, margin: str, style: str = ".2f") -> str:
    return " ± ".join(filter(None, [_number(mean, style), _number(margin, ".2f")]))


def _marked(figure: str, row: Row) -> str:
    """In bold if the row's difference is beyond the noise."""
    return f"**{figure}**" if row["verdict"].startswith(("better", "worse")) else figure


def difference(row: Row) -> str:
    return _marked(_interval(row["difference"], row["difference_margin"], "+z.2f"), row)


def _scores(name: str, beam: bool = False) -> dict[str, Row]:
    """A comparison's rows by agent, under each agent's own search or under the common beam."""
    rows = [row for row in read(f"{name}/results") if bool(row["valid"]) != beam]
    return {row["label"]: row for row in rows}


def _column(name: str, column: str) -> tuple[str, dict[str, str]]:
    """The heading, and each agent's cell."""
    rows = _scores(name, beam=column.startswith("beam-"))
    control = next(agent for agent, row in rows.items() if row["verdict"] == "control")
    searches = {row["search"] for row in rows.values()}
    test = f"Test, {searches.pop()}" if len(searches) == 1 else "Test"
    gain = f"Over `{control}`" + ", beam" * column.startswith("beam-")
    columns: dict[str, tuple[str, Callable[[Row], str]]] = {
        "test": (test, lambda row: _interval(row["test"], row["test_margin"])),
        "gain": (gain, difference),
        "rate": ("Rate", lambda row: row["learning_rate"] + " (edge)" * ("rate" in row["edge"])),
        "episodes": ("Episodes", lambda row: _number(row["episodes"], ",.0f")),
        "scored": ("Scored", lambda row: _number(row["scored"], ",.0f")),
        "length": ("Length", lambda row: _number(row["length_ratio"], ".3f")),
    }
    heading, cell = columns[column.removeprefix("beam-")]
    return heading, {agent: cell(row) for agent, row in rows.items()}


def _method(command: str, name: str, processor: str) -> str:
    plan = tomllib.loads((EXPERIMENTS / f"{name}.toml").read_text("utf-8"))
    units = [key for key in ("episodes", "seconds", "updates") if key in plan]
    budget = f"{plan[units[0]]:,} {units[0]} a run" if units else "each task's default budget"
    seeds = f"{plan['seeds']} seed{'s' * (plan['seeds'] > 1)}"
    return f"`{command}` ({seeds}, {budget}, {processor})\n\n"


def comparison(name: str, processor: str, *columns: str) -> str:
    headings, cells = zip(*(_column(name, column) for column in columns), strict=True)
    rows = ([_named(agent), *(each.get(agent, "") for each in cells)] for agent in _scores(name))
    method = _method(f"seqgym compare experiments/{name}.toml", name, processor)
    return method + markdown(["Agent", *headings], rows)


def _scheme(row: Row) -> str:
    """The agent's credit scheme if its spec names one, and otherwise its name."""
    credit = re.search(r"credit=([\w-]+)", row["agent"])
    return credit[1] if credit else row["agent"].partition(":")[0]


def headline(agents: str, *comparisons: str) -> str:
    """Some agents' scores, in each comparison given as `NAME=HEADING`."""
    names, headings = zip(*(each.split("=") for each in comparisons), strict=True)
    tables = [{_scheme(row): row for row in _scores(name).values()} for name in names]
    rows = (
        [heading, *(_marked(_number(table[a]["test"], ".1f"), table[a]) for a in agents.split())]
        for heading, table in zip(headings, tables, strict=True)
    )
    return markdown(["Test BLEU", *map(_named, agents.split())], rows)


def scorecard(name: str, processor: str) -> str:
    """The scores at each task's greatest length, in bold where they differ from the control's."""
    rows = read(f"{name}/results")
    lengths = {row["task"]: row["length"] for row in rows}
    cells: dict[str, dict[str, str]] = {}
    for row in (row for row in rows if row["length"] == lengths[row["task"]]):
        figure = _marked(_interval(row["score"], row["margin"]), row)
        cells.setdefault(_named(row["label"]), {})[row["task"]] = figure
    header = ["Scheme", *(f"{task}, {length}" for task, length in lengths.items())]
    lines = ([agent, *(own.get(task, "") for task in lengths)] for agent, own in cells.items())
    method = _method(f"seqgym scorecard experiments/{name}.toml", name, processor)
    return method + markdown(header, lines)


def starts() -> str:
    """Each corpus's default start beside the general one."""
    rows = (
        [
            row["data"],
            *(f"{row[f'{start}_valid']} / {row[f'{start}_test']}" for start in STARTS),
            *(_number(row[f"{start}_seconds"], ",.0f") for start in STARTS),
        ]
        for row in read("single-runs/starts")
    )
    header = [f"{what}, {start}" for what in ("Valid / test BLEU", "Seconds") for start in STARTS]
    return markdown(["Data", *header], rows)


def filled(page: str) -> str:
    """The page with each of its tables written anew."""
    tables: list[Callable[..., str]] = [comparison, headline, scorecard, starts]

    def answer(request: re.Match[str]) -> str:
        name, *arguments = shlex.split(request[2])
        return request[1] + {table.__name__: table for table in tables}[name](*arguments)

    return REQUEST.sub(answer, page)


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(filled(path.read_text("utf-8")), "utf-8")
