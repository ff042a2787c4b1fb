import shutil
import sys
from contextlib import contextmanager
from unittest import mock

import pytest
import torch

import seqgym
from seqgym import UsageError
from seqgym.agents.registry import AGENTS
from seqgym.training import setup
from seqgym.training.agent_learner import AgentLearner
from seqgym.training.callbacks import checkpoints
from tests.runs.folders import assert_same_run, flip_a_bit, records
from tests.support import QUICK, SMALL_SPEC, at, write_jsonl, write_treebank

OPTIONS = QUICK | {"agent": "reinforce:baseline=state,batch_size=4,evaluations=2", "updates": 10}
OWN_DATA = OPTIONS | {"env": None, "env_options": None}
PAIRS = [(f"a {'b ' * (n % 5)}c{n}", f"x {'y ' * (n % 5)}z") for n in range(30)]
WITH_STATE = {
    "reinforce": "baseline=running-mean,replay=3,kl=0.1,mle_weight=0.1,",
    "actor-critic": "replay=3,pretrain=0.2,",
    "a2c": "replay=8,replay_steps=2,",
    "mixer": "anneal=1,",
    "ppo": "accumulate=2,",
    "mrt": "add_reference=true,",
    "bso": "anneal=1,",
    "dagger": "anneal=1,",
    "switchout": "raml=true,",
    "self-training": "noise=0.2,",
    "co-training": "pretrain=0.3,peer_width=8,",
}


@pytest.fixture(autouse=True)
def _no_cached_warm_start(monkeypatch):
    monkeypatch.setattr(setup, "warm_start_key", lambda _: None)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The warm start has 6 updates and the agent 10; each is saved halfway and at its end."""
    return seqgym.train(**OPTIONS, out=tmp_path_factory.mktemp("whole")).folder


@contextmanager
def counting(stop=None):
    """The updates that are begun, of which the one numbered `stop` meets Ctrl-C."""
    calls, learn = [], AgentLearner.learn_from

    def counted(learner, batch, update):
        calls.append(update)
        if len(calls) == stop:
            raise KeyboardInterrupt
        return learn(learner, batch, update)

    with mock.patch.object(AgentLearner, "learn_from", counted):
        yield calls


def interrupt(stop, **options):
    with counting(stop), pytest.raises(KeyboardInterrupt):
        seqgym.train(**options)


def resume(folder, **options):
    """Returns how many updates it took."""
    with counting() as calls:
        seqgym.train(**{"quiet": True, "device": "cpu"} | options, out=folder, resume=True)
    return len(calls)


@pytest.mark.parametrize(("stop", "saved"), [(1, 0), (5, 3), (7, 6), (12, 11), (14, 11)])
@pytest.mark.slow
def test_the_same_command_goes_on_from_the_last_checkpoint(tmp_path, whole, stop, saved):
    interrupt(stop, **OPTIONS, out=tmp_path, resume=True)
    with pytest.raises(UsageError, match=r"not finished.*--resume --out"):
        seqgym.load(tmp_path)
    assert resume(tmp_path, **OPTIONS) == 16 - saved
    assert_same_run(whole, tmp_path)
    assert not (tmp_path / "checkpoint.previous.safetensors").exists()


@pytest.mark.parametrize(
    ("agent", "keys"),
    [
        pytest.param(name, keys, marks=[] if name == "reinforce" else pytest.mark.slow)
        for name, keys in [
            *(dict.fromkeys(AGENTS, "") | WITH_STATE).items(),
            ("actor-critic", "pretrain=0.7,"),
        ]
    ],
)
def test_every_agent_resumes_from_its_folder_alone(tmp_path, agent, keys):
    options = OPTIONS | {"agent": f"{agent}:{keys}batch_size=4,evaluations=2"}
    if agent in ("crf", "soft-beam"):
        options |= {"env": None, "env_options": None, "model": "crf:width=16"}
        options["data"] = write_treebank(tmp_path)

    def copy_halfway(line):
        if at("agent", 5)(line):
            shutil.copytree(tmp_path / "whole", tmp_path / "broken")

    seqgym.train(**options | {"eval_examples": 8}, callbacks=[copy_halfway], out=tmp_path / "whole")
    assert resume(tmp_path / "broken") == 5
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.slow
def test_a_long_phase_is_saved_between_evaluations_too(tmp_path, monkeypatch):
    options = OPTIONS | {"agent": "reinforce:replay=2,batch_size=4,evaluations=1", "updates": 25}
    seqgym.train(**options, out=tmp_path / "whole")
    monkeypatch.setattr(checkpoints.Checkpoints, "is_due", True)
    interrupt(6 + 23, **options, out=tmp_path / "broken")
    assert resume(tmp_path / "broken") == 5
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, whole):
    interrupt(14, **OPTIONS, out=tmp_path)
    flip_a_bit(tmp_path / "checkpoint.safetensors")
    with pytest.warns(UserWarning, match="checksum is wrong.*the one before it"):
        assert resume(tmp_path) == 10
    assert_same_run(whole, tmp_path)


def test_with_no_whole_checkpoint_nothing_is_touched(tmp_path):
    interrupt(14, **OPTIONS, out=tmp_path)
    log = records(tmp_path)
    for path in tmp_path.glob("checkpoint*"):
        path.write_bytes(b"cut off")
    with pytest.raises(UsageError, match=r"damaged.*Delete it"):
        resume(tmp_path)
    assert records(tmp_path) == log


@pytest.mark.slow
def test_a_lost_warm_start_does_not_cost_the_agents_progress(tmp_path, whole):
    interrupt(14, **OPTIONS, out=tmp_path)
    flip_a_bit(tmp_path / "warm_start.safetensors")
    with pytest.raises(UsageError, match=r"warm_start.safetensors is .* damaged.*Delete it"):
        resume(tmp_path)
    (tmp_path / "warm_start.safetensors").unlink()
    (tmp_path / "target_tokenizer.json").write_text("{")
    interrupt(5, out=tmp_path, resume=True, quiet=True, device="cpu")
    assert resume(tmp_path) == 6 + 5
    assert_same_run(whole, tmp_path)


@pytest.mark.slow
def test_changed_settings_or_data_are_named_and_moved_data_is_not(tmp_path):
    data, out = write_jsonl(tmp_path / "a.jsonl", PAIRS), tmp_path / "run"
    interrupt(14, **OWN_DATA, data=data, out=out)
    with pytest.raises(UsageError, match=r"agent\.updates was 10 and is now 11"):
        resume(out, **OWN_DATA | {"updates": 11}, data=data)
    moved = shutil.copy(data, tmp_path / "moved.jsonl")
    write_jsonl(data, [(source, f"{target}!") for source, target in PAIRS])
    for options in ({}, OWN_DATA | {"data": data}):
        with pytest.raises(UsageError, match="the train data has changed"):
            resume(out, **options)
    assert resume(out, data=moved) == 5
    data.unlink()
    assert resume(out) == 0


@pytest.mark.slow
def test_data_may_be_saved_in_another_form_but_not_turned_round(tmp_path):
    interrupt(14, **OWN_DATA, data=write_jsonl(tmp_path / "a.jsonl", PAIRS), out=tmp_path / "run")
    (tmp_path / "a.txt").write_text("".join(f"{target}|{source}\n" for source, target in PAIRS))
    options = OWN_DATA | {"data": tmp_path / "a.txt", "separator": "pipe"}
    with pytest.raises(UsageError, match="the train data has changed"):
        resume(tmp_path / "run", **options)
    assert resume(tmp_path / "run", **options, source=2, target=1) == 5


def test_a_setting_beside_a_bare_resume_or_edited_into_the_folder_is_named(tmp_path):
    interrupt(14, **OPTIONS, out=tmp_path)
    with pytest.raises(UsageError, match=r"settings or data: seed was 0 and is now 5\."):
        resume(tmp_path, updates=10, seed=5)
    text = (tmp_path / "config.toml").read_text()
    for edited, message in [
        (text.replace("samples = 8", "samples = 9"), r"agent\.samples was 8 and is now 9"),
        (text[: text.index("[hashes]")], r"config\.toml is damaged"),
    ]:
        (tmp_path / "config.toml").write_text(edited)
        with pytest.raises(UsageError, match=message):
            resume(tmp_path)
    (tmp_path / "config.toml").write_text(text)
    assert resume(tmp_path) == 5


def test_a_bare_resume_starts_no_default_run(tmp_path):
    with pytest.raises(UsageError, match=r"no run in .* whole command"):
        resume(tmp_path / "mistyped")
    assert not (tmp_path / "mistyped").exists()


@pytest.mark.slow
def test_another_number_of_threads_is_reported(tmp_path, monkeypatch):
    interrupt(14, **OPTIONS, out=tmp_path)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 7)
    with pytest.warns(UserWarning, match=r"machine\.threads was 1 and is now 7"):
        assert resume(tmp_path) == 5


@pytest.mark.slow
def test_rows_in_memory_and_a_function_are_given_again(tmp_path):
    def metric(output, _):
        return len(output)

    interrupt(14, **OWN_DATA, data=iter(PAIRS), metric=metric, out=tmp_path)
    with pytest.raises(UsageError, match="Python function"):
        resume(tmp_path, data=PAIRS)
    with pytest.raises(UsageError, match="needs data="):
        resume(tmp_path, metric=metric)
    assert resume(tmp_path, data=PAIRS, metric=metric) == 5
    run = seqgym.load(tmp_path)
    assert run.evaluate(data=PAIRS, metric=metric) == run.result["final"]["test"]


@pytest.mark.slow
def test_a_folder_imports_no_class_unless_the_user_names_it(tmp_path, monkeypatch):
    code = "from seqgym.agents.imitation.mle import Mle\nclass Theirs(Mle): ...\n"
    (tmp_path / "their_agent.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    options = OPTIONS | {"agent": "their_agent.Theirs:batch_size=4,evaluations=2"}
    interrupt(14, **options, out=tmp_path / "run")
    del sys.modules["their_agent"]
    with pytest.raises(UsageError, match=r"If you trust .* --agent their_agent\.Theirs"):
        resume(tmp_path / "run")
    assert "their_agent" not in sys.modules
    assert resume(tmp_path / "run", agent="their_agent.Theirs") == 5

    del sys.modules["their_agent"]
    run = seqgym.load(tmp_path / "run")
    assert run.evaluate() == run.result["final"]["test"]
    seqgym.train(init=run.folder, agent="mle", updates=1, out=tmp_path / "next", quiet=True)
    assert "their_agent" not in sys.modules


def test_what_the_command_leaves_out_comes_from_the_folder(tmp_path, tune_again):
    command = {"data": write_jsonl(tmp_path / "a.jsonl", PAIRS), "model": SMALL_SPEC, "seed": 3}
    command |= {
        "warm_start": "updates=6,evaluations=2",
        "updates": 10,
        "quiet": True,
        "max_length": 8,
    }
    seqgym.train(**command, out=tmp_path / "whole")
    interrupt(14, **command, out=tmp_path / "same")
    shutil.copytree(tmp_path / "same", tmp_path / "shorter")
    tune_again()
    assert resume(tmp_path / "same", **command) == resume(tmp_path / "shorter", updates=10) == 3
    for name in ("same", "shorter"):
        assert_same_run(tmp_path / "whole", tmp_path / name)
    assert resume(tmp_path / "whole", **command) == 0
    with pytest.raises(UsageError, match=r"agent\.patience was unset and is now 2"):
        resume(tmp_path / "whole", **command, patience=2)
