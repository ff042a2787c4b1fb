"""Weights & Biases and MLflow, offline, and read back with their own clients."""

import json
import sys

import pytest

import seqgym
from seqgym.training.callbacks.trackers import Mlflow, _for_mlflow
from tests.runs.folders import records
from tests.support import BRIEF, train_until_interrupted


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = dict.fromkeys(
        ["WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"], str(tmp_path)
    )
    variables = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
    variables |= {"WANDB_CONSOLE": "off", "MLFLOW_DISABLE_TELEMETRY": "true"}
    variables["MLFLOW_TRACKING_URI"] = f"sqlite:///{tmp_path}/mlflow.db"
    for name, value in (folders | variables).items():
        monkeypatch.setenv(name, value)


def cut_and_resumed(tracker):
    train_until_interrupted(4, **BRIEF, log_to=tracker, out="mine")
    return seqgym.train(out="mine", resume=True, log_to=tracker, device="cpu", quiet=True)


def test_mlflow_gets_the_log_the_settings_and_the_scores_of_a_resumed_run():
    import mlflow

    run, client = cut_and_resumed("mlflow"), mlflow.MlflowClient()
    (tracked,) = client.search_runs(["0"])
    assert (tracked.info.run_name, tracked.info.status) == ("mine", "FINISHED")
    assert tracked.data.params["agent.baseline"] == "leave-one-out"
    assert tracked.data.metrics["final/test_reward"] == run.result["final"]["test"]["reward"]
    for phase in ("warm_start", "agent"):
        history = client.get_metric_history(tracked.info.run_id, f"{phase}/valid_reward")
        expected = [(line["update"], line["valid_reward"]) for line in records(run.folder, phase)]
        assert sorted((each.step, each.value) for each in history) == expected
    with mlflow.start_run() as own:
        seqgym.train(**BRIEF, callbacks=["mlflow"], out="second")
        assert "agent/loss" in client.get_run(own.info.run_id).data.metrics
        assert mlflow.active_run() is not None


def test_a_name_is_spelt_as_mlflow_allows():
    assert _for_mlflow({"agent/pass@1": 1, "a+b/": 2}) == {"agent/pass_at_1": 1, "a_2b_b_2f_": 2}


@pytest.mark.slow
def test_mlflow_gets_names_that_it_allows_and_finds_its_store_again(tmp_path, monkeypatch):
    import mlflow

    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    for update, place in enumerate(["first", "second"]):
        (tmp_path / place).mkdir()
        monkeypatch.chdir(tmp_path / place)
        tracker = Mlflow(tmp_path, {"costs": {"PRP$": 1}})
        tracker({"phase": "agent", "update": update, "pass@1": 0.5})
        tracked = mlflow.get_run(mlflow.active_run().info.run_id)
        history = mlflow.MlflowClient().get_metric_history(tracked.info.run_id, "agent/pass_at_1")
        tracker.close()
    assert [each.step for each in history] == [0, 1]
    assert tracked.data.params == {"costs.PRP_24_": "1"}


def wandb_records(path):
    """Its file is a LevelDB log of protocol buffers, in blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place, data = path.read_bytes(), 7, b""
    while place + 7 <= len(content):
        if (left := 32768 - place % 32768) < 7:
            place += left
            continue
        size, kind = int.from_bytes(content[place + 4 : place + 6], "little"), content[place + 6]
        data, place = data + content[place + 7 : place + 7 + size], place + 7 + size
        if kind in (1, 4):  # A whole record, or the last piece of one.
            yield Record.FromString(data)
            data = b""


def test_wandb_gets_them_too():
    import wandb

    run = cut_and_resumed("wandb")
    wandb.teardown()
    files = sorted(run.folder.glob("wandb/offline-run-*/*.wandb"))
    assert len({path.name for path in files}) == 1
    found = [record for path in files for record in wandb_records(path)]

    def table(items):
        return {i.key or ".".join(i.nested_key): json.loads(i.value_json) for i in items}

    history = [table(each.history.item) for each in found if each.HasField("history")]
    logged = [(h["agent/update"], h["agent/valid_reward"]) for h in history if "agent/update" in h]
    assert logged == [(r["update"], r["valid_reward"]) for r in records(run.folder, "agent")]
    config = table(item for each in found for item in each.config.update)
    summary = table(item for each in found for item in each.summary.update)
    assert config["agent"]["baseline"] == "leave-one-out"
    assert summary["final/test_reward"] == run.result["final"]["test"]["reward"]


@pytest.mark.parametrize("name", ["wandb", "mlflow"])
def test_a_missing_extra_is_named_before_anything_is_written(tmp_path, monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(seqgym.UsageError, match=rf"pip install '\.\[{name}\]'"):
        seqgym.train(**BRIEF, log_to=name)
    assert not list(tmp_path.iterdir())
