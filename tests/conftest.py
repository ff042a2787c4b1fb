"""The process that only hands out the tests loads this file too, so fixtures import torch late."""

import functools
import gc
import os
import re
import shutil
import socket

import gymnasium as gym
import pytest

import seqgym
from seqgym.cli.main import main


@pytest.fixture(scope="session", autouse=True)
def _isolated_process(tmp_path_factory):
    """A cache of the tests' own, one thread, and a data folder that survives a change of folder."""
    import torch

    from tests import shortcuts

    torch.set_num_threads(1)
    shortcuts.take()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEQGYM_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OMP_NUM_THREADS", "1")
        if data := os.environ.get("SEQGYM_DATA"):
            patch.setenv("SEQGYM_DATA", os.path.abspath(data))  # noqa: PTH100
        yield


@pytest.fixture(autouse=True)
def _no_network(request, monkeypatch):
    if request.node.get_closest_marker("download"):
        return
    resolve = socket.getaddrinfo

    def only_loopback(host, *args, **kwargs):
        assert host == "127.0.0.1", f"a test tried to reach {host}"
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)


@pytest.fixture
def no_shortcuts(monkeypatch):
    from tests import shortcuts

    shortcuts.undo(monkeypatch)


@pytest.fixture
def with_onednn(monkeypatch):
    """The kernels that a user's CPU takes. They round differently, so cache no warm start."""
    monkeypatch.setattr("torch.backends.mkldnn.enabled", True)


@pytest.fixture
def command(capsys):
    """Runs `seqgym` with those arguments, and returns what it printed."""

    def run(*arguments):
        main(list(map(str, arguments)))
        return capsys.readouterr().out

    return run


@pytest.fixture
def fresh_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQGYM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def tune_again(tmp_path, monkeypatch):
    """A function that changes every recipe and default, as a later release may."""
    from tests.support import ROOT

    def tune():
        folder = shutil.copytree(ROOT / "agents", tmp_path / "tuned")
        for path in folder.rglob("*.toml"):
            text = re.sub(r"(learning_rate|decay) = [\d.e-]+", r"\1 = 0.0123", path.read_text())
            text = re.sub(r"(batch_size|samples|updates|n_steps) = [1-9]\d*", r"\1 = 6", text)
            text = re.sub(r"dropout = [\d.]+", "dropout = 0.45", text)
            text = re.sub(r"(?m)^agent = .*", r"\g<0>\npatience = 9", text)
            path.write_text(text.replace('"delta"', '"terminal"'))
        monkeypatch.setattr("seqgym.config.recipes.catalogue", lambda _: folder)
        monkeypatch.setattr("seqgym.config.resolving.DEFAULT_AGENT", "grpo")
        monkeypatch.setattr("seqgym.config.environment.DEFAULT_ENV", "seqgym/Reverse-v0")
        monkeypatch.setattr("seqgym.config.environment.DATA_ENV", "seqgym/Reverse-v0")
        monkeypatch.setattr("seqgym.config.sizing._TOKENS_IN_BATCH", 1)
        monkeypatch.setattr("seqgym.studies.comparison.lineup.SEEDS", 4)
        monkeypatch.setattr("seqgym.studies.comparison.lineup.CREDIT_SCHEMES", ["mrt"])

    return tune


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """A short run that has learnt something. Tests must not change its folder."""
    from tests import shortcuts
    from tests.support import QUICK

    options = QUICK | {"warm_start_updates": 120, "updates": 20, "max_length": None}
    with pytest.MonkeyPatch.context() as patch:
        shortcuts.undo(patch)
        patch.setattr("torch.backends.mkldnn.enabled", True)
        return seqgym.train(**options, out=tmp_path_factory.mktemp("runs") / "copy")


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """From a family to the spec of a tiny model, made once; from a published name to its spec."""
    from tests.tiny_models import save_chat_model, save_model

    @functools.cache
    def spec(name):
        if name == "chat":
            return save_chat_model(tmp_path_factory.mktemp(name))
        return f"hf:{name}" if "/" in name else save_model(name, tmp_path_factory.mktemp(name))

    return spec


GAMES = [f"seqgym/{name}-v0" for name in ("Calculator", "Guess", "Lake", "Turns")]


@pytest.fixture(params=sorted(seqgym.available("envs").keys() - {*GAMES}), scope="module")
def env_and_keywords(request, tmp_path_factory):
    """Every id that has references. `tests/games` makes the same checks of the others."""
    from tests.support import DOWNLOADED, shared_data, write_jsonl, write_treebank

    if (corpus := gym.spec(request.param).kwargs["corpus"]) in DOWNLOADED:
        shared_data(corpus)
    if "PosTagging" in request.param:
        return request.param, {"data": str(write_treebank(tmp_path_factory.mktemp("t")))}
    if "Text" not in request.param:
        return request.param, {}
    pairs = [(f"Satz {n}.", [f"Sentence {n}.5 &amp; more.", f"Line {n}!"]) for n in range(30)]
    return request.param, {
        "data": str(write_jsonl(tmp_path_factory.mktemp("t") / "a.jsonl", pairs))
    }


def pytest_configure():
    """As the command does before it imports torch. Threads that spin would cost seconds."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make millions of objects that stay, and searching them for garbage takes seconds."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_unconfigure():
    gc.freeze()  # Python would search all that the tests have cached before it exits.


def pytest_runtest_setup(item):
    import torch

    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")
