"""Whole runs of taggers and global models, and agents that must refuse."""

import json

import gymnasium as gym
import pytest

import seqgym
from seqgym import UsageError
from seqgym.cli.main import main
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from tests.support import QUICK, SMALL_SPEC, write_treebank

SHORT = {"warm_start_updates": 2, "updates": 2, "device": "cpu", "quiet": True}


@pytest.fixture(scope="module")
def crf_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crf")
    (folder / "costs.csv").write_text(",VB\nVBP,0.2\n")
    run = seqgym.train(
        "PosTagging-v0",
        **SHORT | {"updates": 40},
        data=write_treebank(folder),
        env_options={"tags": "xpos", "costs": folder / "costs.csv"},
        model="crf:width=16",
        warm_start="evaluations=1",
        agent="crf:learning_rate=0.03,evaluations=1",
        out=folder / "run",
    )
    (folder / "costs.csv").unlink()
    return run


def test_each_checkpoint_is_decoded_as_it_was_trained(crf_run, capsys):
    for weights, search in [("warm_start", "greedy"), ("final", "Viterbi"), ("last", "Viterbi")]:
        run, result = seqgym.load(crf_run.folder, weights=weights), crf_run.result[weights]
        assert (result["search"], "global_scores" in result) == (search, search == "Viterbi")
        assert run.evaluate("test") == result["test"]
    assert crf_run.decode(["we run to run the run", ""]) == ["PRP VBP TO VB DT NN", ""]
    main(["evaluate", str(crf_run.folder), "--beam", "3"])
    assert "examples, Viterbi" in capsys.readouterr().out


def test_a_global_decoder_is_searched_with_the_beam_it_was_trained_for(tmp_path, capsys):
    run = seqgym.train(**QUICK | {"agent": "hinge:beam=3,batch_size=4"}, out=tmp_path)
    assert [run.result[name]["search"] for name in ("warm_start", "final")] == ["greedy", "beam 3"]
    assert (
        run.result["final"]["test"]
        == run.evaluate()
        == run.evaluate(beam=3)
        != run.evaluate(beam=1)
    )
    assert run.decode(["a b", "c d a"]) == run.decode(["a b", "c d a"], beam=3)
    logged = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert logged[-1]["valid_reward"] == run.result["last"]["valid"]["reward"]
    main(["evaluate", str(tmp_path)])
    assert "examples, beam 3" in capsys.readouterr().out


def test_what_the_search_alone_changes_is_reported(tmp_path, capsys, finished_run):
    options = {"agent": "hinge:batch_size=4,learning_rate=0", "updates": 1, "device": "cpu"}
    result = seqgym.train(
        init=finished_run.folder, eval_examples=40, **options, out=tmp_path
    ).result
    assert (
        result["same_search"]["valid"] == result["final"]["valid"] != result["warm_start"]["valid"]
    )
    first = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[0])
    assert first["valid_reward"] == result["same_search"]["valid"]["reward"]
    assert "with beam 4" in capsys.readouterr().out
    assert "same_search" not in finished_run.result


def test_a_sum_does_not_select_by_a_corpus_bleu_that_is_0_for_right_answers(tmp_path):
    options = QUICK | {"env_options": "length=3", "metric": "0.9*bleu+0.1*exact", "updates": 1}
    assert seqgym.train(**options, out=tmp_path).result["selected_by"] == "reward"


def test_the_run_keeps_its_costs_until_another_metric_is_named(crf_run):
    assert crf_run.config["env"]["costs"] == {"VBP": {"VB": 0.2}}
    assert "|costs:" in crf_run.evaluate()["hamming_signature"]
    assert crf_run.evaluate(metric="hamming")["hamming_signature"] == "hamming|unit:word"
    assert resolve(TrainOptions(init=crf_run.folder)).mdp.costs is not None
    assert resolve(TrainOptions(init=crf_run.folder, metric="exact")).mdp.costs is None
    summed = resolve(TrainOptions(init=crf_run.folder, metric="hamming+exact"))
    assert summed.mdp.costs is not None


def test_a_global_run_is_a_global_warm_start(crf_run, tmp_path):
    options = SHORT | {"warm_start_updates": None, "agent": "reinforce:evaluations=1"}
    result = seqgym.train(init=crf_run.folder, **options, out=tmp_path).result
    assert result["warm_start"] | {"update": 40} == crf_run.result["final"]
    assert result["final"]["search"] == result["same_search"]["search"] == "greedy"
    assert "capped" not in (tmp_path / "metrics.jsonl").read_text()


def test_costs_are_part_of_the_warm_starts_key(tmp_path, fresh_cache):
    options = QUICK | {"tokenizer": "tag", "metric": "hamming", "updates": 1}
    for number, cost in enumerate([0.1, 0.2, 0.2]):
        keywords = {"length": 2, "costs": {"a": {"b": cost}}}
        seqgym.train(**options | {"env_options": keywords}, out=tmp_path / str(number))
    assert len(list((fresh_cache / "warm-starts").iterdir())) == 2


def test_the_recipes_for_tagging_serve_a_users_own_pairs():
    config = resolve(TrainOptions(env="Copy-v0", tokenizer="tag:", agent="crf"))
    assert config.mdp.metric.name == "hamming"
    assert config.architecture.name == "crf"
    assert gym.spec(config.env.id).kwargs["tokenizer"] == "word"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent": "crf"}, "one tag for each word.* use sequence-nll"),
        ({"agent": "crf", "tokenizer": "tag"}, "--model crf"),
        ({"model": "crf"}, "free in length"),
        ({"agent": "co-training:peer=crf"}, "free in length"),
        ({"agent": "soft-beam", "model": "lstm"}, "same length.* use bso"),
        ({"agent": "soft-beam", "tokenizer": "tag", "model": SMALL_SPEC}, "lstm, conv or crf"),
        ({"agent": "raml:distance=edit", "tokenizer": "tag"}, "Use distance=hamming"),
        ({"agent": "dagger:distance=edit", "tokenizer": "tag"}, "Use distance=hamming"),
        ({"agent": "raml:reweight=true"}, "needs samples=2"),
        ({"agent": "switchout:distance=hamming"}, "no effect: it needs raml=true"),
        ({"agent": "mrt:samples=1"}, "needs samples=2"),
        ({"agent": "hinge:beam=1"}, "at least 2"),
        ({"agent": "perceptron:margin=1"}, "Unknown perceptron key 'margin'"),
    ],
)
def test_an_agent_says_why_it_cannot_serve_before_training(tmp_path, fresh_cache, options, message):
    with pytest.raises(UsageError, match=message):
        seqgym.train(**QUICK | options, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert not (fresh_cache / "warm-starts").exists()
