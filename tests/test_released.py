"""The names that a released program may use, which `fixtures/released.json` lists."""

import importlib
import inspect
import json
import pkgutil
from dataclasses import fields

import gymnasium as gym
import pytest

from seqgym.agents.registry import find_agent
from seqgym.cli.main import main
from seqgym.config.run_config import Phase
from seqgym.data.task import CORPORA
from seqgym.envs.config import EnvConfig
from seqgym.metrics.registry import METRICS
from seqgym.models.hf.files import PretrainedSettings
from seqgym.models.registry import MODELS
from tests.support import ROOT

RELEASED = json.loads((ROOT / "tests" / "fixtures" / "released.json").read_text("utf-8"))


def defaults(*classes):
    return {key.name: getattr(each, key.name, None) for each in classes for key in fields(each)}


def assert_same_keys(now, released):
    """Null stands for a default that the release worked out for itself."""
    assert released.keys() <= now.keys()
    assert {
        key: value for key, value in released.items() if value is not None
    }.items() <= now.items()


@pytest.mark.parametrize("module", RELEASED["exports"])
def test_exports(module):
    assert set(RELEASED["exports"][module]) <= set(importlib.import_module(module).__all__)


def test_parameters_keep_their_names_and_places(finished_run):
    functions = [(pkgutil.resolve_name(k), names) for k, names in RELEASED["parameters"].items()]
    functions += [(getattr(finished_run, k), names) for k, names in RELEASED["run"].items()]
    for function, names in functions:
        assert list(inspect.signature(function).parameters)[: len(names)] == names


def test_ids():
    assert {env_id: gym.spec(env_id).kwargs for env_id in RELEASED["ids"]} == RELEASED["ids"]


@pytest.mark.parametrize(
    ("kind", "classes"),
    [
        ("keywords", {"every environment": EnvConfig, **CORPORA}),
        ("metrics", METRICS),
        ("models", {"hf:": PretrainedSettings} | {n: m.Settings for n, m in MODELS.items()}),
    ],
)
def test_keys_and_their_defaults(kind, classes):
    for name, released in RELEASED[kind].items():
        assert_same_keys(defaults(classes[name]), released)


@pytest.mark.parametrize("name", RELEASED["agents"])
def test_an_agents_keys_and_their_defaults(name):
    """Those of its credit schemes and baselines are among them."""
    given, usual = (
        Phase.of("agent", *find_agent(name), x, name) for x in (RELEASED["agents"][name], {})
    )
    assert given == usual


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_flags(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    words = capsys.readouterr().out.split()
    assert {f"--{name.replace('_', '-')}" for name in RELEASED["flags"][command]} <= set(words)
