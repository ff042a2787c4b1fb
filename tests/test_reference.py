"""The manual's keys, defaults and flags are those of the code."""

import contextlib
import io
import re
import shlex

import pytest

from docs import write_reference
from seqgym.cli.main import parse
from tests.manual import PAGES, blocks, page
from tests.support import ROOT

MANUAL = "\n".join(path.read_text("utf-8") for path in PAGES)
TORCHRUN = {"--node-rank", "--max-restarts"}


def test_the_reference_is_up_to_date_and_explains_every_key():
    sections = write_reference.sections().values()
    entries = [each for section in sections for each in section.items()]
    assert [name for name, entry in entries if not entry.summary] == []
    assert [(name, k.name) for name, entry in entries for k in entry.keys if not k.meaning] == []
    assert page("reference") == write_reference.reference(), "Run python docs/write_reference.py"


def test_every_agent_credit_scheme_and_baseline_is_explained():
    sections = write_reference.sections()
    names = [
        name for title in ("Agents", "Credit schemes", "Baselines") for name in sections[title]
    ]
    assert [name for name in names if f"`{name.split('=')[-1]}`" not in page("agents")] == []


def help_of(*command):
    with contextlib.redirect_stdout(io.StringIO()) as text, pytest.raises(SystemExit):
        parse([*command, "--help"])
    return text.getvalue()


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))


def test_the_reference_has_every_flag_and_the_manual_no_others():
    commands = re.search(r"\{(list,[^}]*)\}", help_of())[1].split(",")
    real = flags_in(" ".join(map(help_of, commands)))
    prose = re.sub(r"^```.*?^```", "", MANUAL, flags=re.S | re.M)
    benchmarks = " ".join(path.read_text("utf-8") for path in (ROOT / "benchmarks").glob("*.py"))
    assert real - flags_in(page("reference")) == set()
    assert flags_in(prose) - real - flags_in(benchmarks) == TORCHRUN


def test_the_manuals_commands_parse():
    lines = "".join(blocks("sh")).replace("\\\n", " ")
    commands = re.findall(r"(?:^|\| |-m )seqgym (.*)", lines, re.M)
    assert len(commands) > 30
    for command in commands:
        assert callable(parse(shlex.split(re.sub(r" [<>|] .*", "", command), comments=True)))
