"""The manual's keys, defaults and flags are those of the code."""

import contextlib
import io
import re
import shlex
from dataclasses import fields

import pytest

import seqgym
from seqgym.agents.registry import find_agent
from seqgym.cli.main import parse
from seqgym.config.schedule import Schedule
from seqgym.core.parts import slots_of
from seqgym.models.registry import MODELS
from tests.manual import PAGES, blocks, page
from tests.support import ROOT

AGENTS = {name: kind.Settings for name, kind in map(find_agent, seqgym.available("agents"))}
MANUAL = "\n".join(path.read_text("utf-8") for path in PAGES)
IN_PLACE_OF_NONE = {
    "algorithm": "SB3's own",
    "clip_high": "ε",
    "distance": "as the [oracle's](environments.md#oracles)",
    "feedforward": "3 \N{MULTIPLICATION SIGN} `width`",
}
"""What the manual says of a key whose default, None, stands for some other value."""
TORCHRUN = {"--node-rank", "--max-restarts"}


def defaults(settings):
    """Each key of a dataclass, with its default as the manual writes it."""

    def written(key, value):
        if value is None:
            return IN_PLACE_OF_NONE.get(key, "none")
        if isinstance(value, bool):
            return str(value).lower()
        return f"`{value}`" if isinstance(value, str) else f"{value:g}"

    return {key.name: written(key.name, key.default) for key in fields(settings)}


def key_tables(name):
    """For each section of a page, the keys and defaults in its tables."""
    found = {}
    for section in page(name).split("\n## ")[1:]:
        tables = re.findall(r"^\| Key \| Default \| Meaning \|\n((?:\|.*\n)+)", section, re.M)
        rows = re.findall(r"^\| `?(\w.*?)`? \| (.*?) \|", "".join(tables), re.M)
        found[section.splitlines()[0]] = dict(rows)
    return found


def parts(settings):
    return {n: c.Settings for s in slots_of(settings).values() for n, c in s.built_ins.items()}


def test_the_schedule():
    assert key_tables("training")["The schedule"] == defaults(Schedule)


def test_the_models():
    assert key_tables("models") == {name: defaults(kind.Settings) for name, kind in MODELS.items()}


@pytest.mark.parametrize("name", AGENTS)
def test_an_agents_keys_are_in_its_own_section_or_shared_with_another(name):
    tables, real = key_tables("agents"), defaults(AGENTS[name])
    assert tables[name].items() <= real.items()
    assert real.items() <= {row for table in tables.values() for row in table.items()}


def test_every_credit_scheme_and_baseline_is_documented_and_no_key_is_made_up():
    built_in = parts(AGENTS["reinforce"])
    assert [name for name in built_in if f"\n| `{name}` |" not in page("agents")] == []
    real = {
        row for kind in [*AGENTS.values(), *built_in.values()] for row in defaults(kind).items()
    }
    assert {row for table in key_tables("agents").values() for row in table.items()} == real


def help_of(*command):
    with contextlib.redirect_stdout(io.StringIO()) as text, pytest.raises(SystemExit):
        parse([*command, "--help"])
    return text.getvalue()


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def test_the_manual_has_every_command_and_flag_and_no_others():
    commands = re.search(r"\{(list,[^}]*)\}", help_of())[1].split(",")
    assert [name for name in commands if f"\n| `seqgym {name}" not in page("training")] == []
    real = flags_in(" ".join(map(help_of, commands)))
    prose = re.sub(r"^```.*?^```", "", MANUAL, flags=re.S | re.M)
    benchmarks = " ".join(path.read_text("utf-8") for path in (ROOT / "benchmarks").glob("*.py"))
    assert real - flags_in(MANUAL) == set()
    assert flags_in(prose) - real - flags_in(benchmarks) == TORCHRUN


def test_the_manuals_commands_parse():
    lines = "".join(blocks("sh")).replace("\\\n", " ")
    commands = re.findall(r"(?:^|\| |-m )seqgym (.*)", lines, re.M)
    assert len(commands) > 30
    for command in commands:
        assert callable(parse(shlex.split(re.sub(r" [<>|] .*", "", command), comments=True)))
