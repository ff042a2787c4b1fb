"""Users' callbacks, and ending a phase early."""

import json
from dataclasses import dataclass

import pytest

import seqgym
from seqgym import UsageError
from seqgym.agents import Mle
from seqgym.cli.main import main
from seqgym.training.evaluation import Validator
from tests.runs.folders import assert_same_run, records
from tests.support import BRIEF, at, interrupting

LONG = BRIEF | {"updates": 30, "warm_start_updates": 30}
HERE = {"device": "cpu", "quiet": True}


def lines(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def test_it_sees_each_line_once_and_changes_nothing(tmp_path, fresh_cache):
    for name in ("trained", "cached"):
        seen = []
        seqgym.train(**BRIEF, callbacks=[dict.clear, seen.append, len], out=tmp_path / name)
        assert seen == lines(tmp_path / name)
    seqgym.train(**BRIEF, out=tmp_path / "plain")
    assert_same_run(tmp_path / "trained", tmp_path / "plain")


@pytest.mark.parametrize(("update", "updates"), [(0, [0]), (10, [0, 10, 10]), (15, [0, 10, 15])])
def test_true_ends_the_phase_evaluated_and_the_run_is_finished(tmp_path, request, update, updates):
    if not update:  # Then the curves have a single point.
        request.getfixturevalue("no_shortcuts")
    run = seqgym.train(**LONG, callbacks=[at("agent", update)], out=tmp_path)
    log = records(tmp_path, "agent")
    assert [line["update"] for line in log] == updates
    assert run.result["final"]["update"] == run.result["last"]["update"] == update
    assert run.evaluate("valid")["reward"] == log[-1]["valid_reward"]


def test_a_warm_start_ends_alike_from_the_cache_and_does_not_enter_it(tmp_path, fresh_cache):
    seen, options = [], LONG | {"updates": 2}
    seqgym.train(**options, callbacks=[at("warm_start", 10)], out=tmp_path / "trained")
    whole = seqgym.train(**options, out=tmp_path / "whole")
    assert records(whole.folder, "warm_start")[-1]["update"] == 30
    seqgym.train(**options, callbacks=[at("warm_start", 10), seen.append], out=tmp_path / "cached")
    assert_same_run(tmp_path / "trained", tmp_path / "cached")
    assert [(line["phase"], line["update"]) for line in seen] == [
        *[("warm_start", 10)] * 2,
        *(("agent", update) for update in range(3)),
    ]


def test_a_phase_that_was_ended_stays_ended_and_old_lines_are_not_shown_again(tmp_path):
    def end_and_crash(record):
        if at("agent", 10)(record) and "valid_reward" in record:
            raise KeyboardInterrupt
        return at("agent", 10)(record)

    with pytest.raises(KeyboardInterrupt):
        seqgym.train(**LONG, callbacks=[end_and_crash], out=tmp_path)
    seen = []
    run = seqgym.train(out=tmp_path, resume=True, callbacks=[seen.append], **HERE)
    assert (run.result["last"]["update"], seen) == (10, [])


@pytest.fixture
def scripted(monkeypatch):
    """From the scores of the agent's evaluations, to the options of a run that meets them."""

    def script(*scores):
        waiting = [0, *scores]  # The first is that of update 0.
        monkeypatch.setattr(
            Validator, "__call__", lambda *_: ({"valid_bleu": waiting[0]}, (waiting.pop(0), 0))
        )
        agent = "reinforce:batch_size=2,evaluations=8"
        return BRIEF | {"warm_start_updates": 0, "agent": agent, "updates": 8}

    return script


@pytest.mark.parametrize(
    ("scores", "best", "last"),
    [([1, 3, 2, 2, 9], 2, 4), ([1, 0, 2, 0, 3, 3, 3, 9], 7, 7), ([1, 2, 3, 4, 5, 6, 7, 8], 8, 8)],
)
def test_patience_counts_evaluations_without_a_gain(tmp_path, scripted, scores, best, last):
    result = seqgym.train(**scripted(*scores), patience=2, out=tmp_path).result
    assert (result["final"]["update"], result["last"]["update"]) == (best, last)


def test_its_count_is_resumed(tmp_path, scripted):
    with pytest.raises(KeyboardInterrupt):
        seqgym.train(
            **scripted(5, 1), patience=2, callbacks=[interrupting("agent", 2)], out=tmp_path
        )
    scripted(1, 9)
    assert seqgym.train(out=tmp_path, resume=True, **HERE).result["last"]["update"] == 3


def test_it_waits_for_a_critic_and_the_warm_start_has_its_own(tmp_path):
    agent = "actor-critic:batch_size=2,evaluations=8,pretrain=0.5,learning_rate=0"
    keys = {"agent": agent, "updates": 8, "warm_start": "learning_rate=0,evaluations=6,patience=2"}
    seqgym.train(**BRIEF | keys, patience=1, out=tmp_path)
    assert [records(tmp_path, phase)[-1]["update"] for phase in ("warm_start", "agent")] == [3, 6]


def test_an_agent_keeps_a_key_of_its_own_called_patience(tmp_path):
    class Patient(Mle):
        @dataclass(frozen=True)
        class Settings(Mle.Settings):
            patience: float = 1.0

    agent = {"name": Patient, "patience": 1, "learning_rate": 0, "evaluations": 4}
    assert seqgym.train(**BRIEF | {"agent": agent}, out=tmp_path).result["last"]["update"] == 4


class EndsAtOnce:
    def __call__(self, record):
        return record["phase"] == "agent"


def test_the_command_takes_a_dotted_path(tmp_path, capsys):
    flags = ["--env", "Tiny-v0", "--callbacks", f"{__name__}.EndsAtOnce", "--patience", "3"]
    main(["train", *flags, "--out", str(tmp_path)])
    assert "Ended after update 0: a callback" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"callbacks": [lambda record: record["absent"]]}, r"callback .*lambda.* failed.*KeyError"),
        ({"callbacks": [lambda: None]}, "must take one argument"),
        ({"callbacks": ["wanbd"]}, "Did you mean 'wandb'"),
        ({"callbacks": print}, "callbacks must be a list"),
        ({"log_to": "wandb,comet"}, "Unknown tracker 'comet'"),
        ({"patience": 0}, "at least 1"),
    ],
)
def test_mistakes(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        seqgym.train(**BRIEF, **options, out=tmp_path)
