import json
import pickle
import shutil
import tomllib

import pytest
import sacrebleu
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import seqgym
from seqgym import UsageError
from tests.runs.folders import assert_same_weights, records, weights
from tests.support import BRIEF, QUICK, mdp_of, sampled, write_jsonl

OWN_DATA = QUICK | {"env": None, "env_options": None, "tokenizer": "word"}


def write_corpus(folder, test_reference="a b"):
    folder.mkdir(exist_ok=True)
    write_jsonl(folder / "train.jsonl", [("a b", "a b"), ("b", "b"), ("b a a", "b a a")])
    write_jsonl(folder / "valid.jsonl", [("a", "a"), ("b b", "b b")])
    write_jsonl(folder / "test.jsonl", [("b a", test_reference)])
    return folder


def test_the_folder_holds_the_whole_record(finished_run):
    folder = finished_run.folder
    config = tomllib.loads((folder / "config.toml").read_text())
    assert (config["format"], config["env"]["id"]) == (2, "seqgym/Copy-v0")
    assert (config["agent"]["baseline"], config["agent"]["updates"]) == ("leave-one-out", 20)
    assert config["versions"]["sacrebleu"] == sacrebleu.__version__
    assert (folder / "curves.png").read_bytes().startswith(b"\x89PNG")
    events = EventAccumulator(str(folder)).Reload().Scalars("agent/reward")
    logged = [record["reward"] for record in records(folder, "agent")[1:]]
    assert [event.value for event in events] == pytest.approx(logged)
    assert len(logged) == 2


def test_the_reported_bleu_is_sacrebleus_on_the_saved_hypotheses(finished_run):
    hypotheses = (finished_run.folder / "test_hypotheses.txt").read_text().splitlines()
    examples = sampled(mdp_of("Copy-v0", length=5, vocabulary=4).task.split("test"), 40)
    bleu, scores = sacrebleu.BLEU(), finished_run.result["final"]["test"]
    expected = bleu.corpus_score(hypotheses, [[e.references[0] for e in examples]]).score
    assert scores["bleu"] == expected > 20
    assert scores["bleu_signature"] == str(bleu.get_signature())
    assert finished_run.decode([e.source for e in examples]) == hypotheses


@pytest.mark.parametrize("name", ["warm_start", "final", "last"])
def test_evaluate_gives_the_result_again(finished_run, name):
    run = seqgym.load(finished_run.folder, weights=name)
    assert run.evaluate("valid") == finished_run.result[name]["valid"]


def test_final_is_the_best_on_validation_but_never_the_warm_start(finished_run, tmp_path):
    ruinous = "constant-reward:learning_rate=0.03,batch_size=2,evaluations=6,decay=0"
    run = seqgym.train(init=finished_run.folder, agent=ruinous, updates=6, out=tmp_path, quiet=True)
    start, *scores = [record["valid_bleu"] for record in records(tmp_path)]
    assert start == run.result["warm_start"]["valid"]["bleu"] > max(scores) > scores[-1]
    assert run.result["final"]["valid"]["bleu"] == max(scores)
    assert run.result["final"]["update"] == 1 + scores.index(max(scores))
    assert run.result["last"]["valid"]["bleu"] == scores[-1]
    torch.testing.assert_close(weights(tmp_path)[0], finished_run.model.state_dict())


def test_final_is_not_the_warm_start_that_waits_for_its_critic(finished_run, tmp_path):
    ruinous = "actor-critic:pretrain=0.5,learning_rate=0.3,batch_size=2,evaluations=4"
    run = seqgym.train(init=finished_run.folder, agent=ruinous, updates=4, out=tmp_path, quiet=True)
    start, *scores = [record["valid_bleu"] for record in records(tmp_path)]
    assert scores[:2] == [start] * 2
    assert run.result["final"]["valid"]["bleu"] == max(scores[2:]) < start


def test_an_error_rate_selects_its_lowest(tmp_path):
    options = {"metric": "ter", "agent": "mle:learning_rate=0.01,evaluations=4", "updates": 20}
    run = seqgym.train(**QUICK | options, out=tmp_path)
    rates = [record["valid_ter"] for record in records(tmp_path, "agent")[1:]]
    assert run.result["final"]["valid"]["ter"] == min(rates) < max(rates)


def test_references_too_short_for_corpus_bleu_select_by_reward(tmp_path):
    agent = "mle:learning_rate=0.01,label_smoothing=0,evaluations=6"
    callbacks = [lambda line: line["phase"] == "agent" and line.get("valid_reward") == 1]
    options = {"callbacks": callbacks, "out": tmp_path, "quiet": True}
    run = seqgym.train("Tiny-v0", agent=agent, updates=150, **options)
    assert run.result["selected_by"] == "reward"
    assert [run.result["final"]["valid"][name] for name in ("bleu", "reward")] == [0, 1]


def test_the_test_split_changes_no_weight(tmp_path):
    for name, reference in [("first", "a b"), ("second", "new words " * 30)]:
        data = write_corpus(tmp_path / "data", reference)
        seqgym.train(**OWN_DATA, data=data, out=tmp_path / name)
    assert_same_weights(tmp_path / "first", tmp_path / "second")
    with pytest.raises(UsageError, match="test split is not the one"):
        seqgym.load(tmp_path / "first").evaluate()


def test_a_moved_folder_decodes_without_data_cache_or_pickle(tmp_path, fresh_cache, monkeypatch):
    data = write_corpus(tmp_path / "data")
    options = OWN_DATA | {"tokenizer": "sentencepiece"}
    run = seqgym.train(**options, data=data, out=tmp_path / "run")
    moved = shutil.move(run.folder, tmp_path / "moved")
    data.rename(tmp_path / "elsewhere")
    shutil.rmtree(fresh_cache)
    for module, name in [(pickle, "load"), (pickle, "loads"), (torch, "load")]:
        monkeypatch.delattr(module, name)
    outputs = seqgym.load(moved).decode(["a b", " ", "bab"])
    assert outputs == run.decode(["a b", "", "bab"])
    assert outputs[1] == ""
    assert seqgym.load(moved).evaluate(data=tmp_path / "elsewhere") == run.result["final"]["test"]


def test_a_seed_decides_the_run_and_the_callers_generator_is_left_alone(tmp_path, monkeypatch):
    for name, seed in [("first", 0), ("again", 0), ("other", 1)]:
        monkeypatch.setenv("SEQGYM_CACHE", str(tmp_path / f"cache-{name}"))
        torch.rand(1)
        state = torch.get_rng_state()
        seqgym.train(**BRIEF, seed=seed, out=tmp_path / name)
        assert torch.equal(torch.get_rng_state(), state)
    assert_same_weights(tmp_path / "first", tmp_path / "again")
    assert records(tmp_path / "first") != records(tmp_path / "other")


@pytest.mark.slow
def test_a_cached_warm_start_gives_the_same_run(tmp_path, fresh_cache):
    def cached():
        return {path: path.stat().st_mtime_ns for path in fresh_cache.glob("warm-starts/**/*")}

    changes = [{}, {}, {"agent": "mle"}, {"reward": "delta"}, {"labelled": 50}, {"seed": 1}]
    trained = []
    for number, change in enumerate(changes):
        before = cached()
        seqgym.train(**QUICK | change, out=tmp_path / str(number))
        trained.append(cached() != before)
    assert trained == [True, False, False, False, True, True]
    assert_same_weights(tmp_path / "0", tmp_path / "1")
    assert records(tmp_path / "0") == records(tmp_path / "1")


def test_an_existing_folder_is_never_overwritten(tmp_path):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    run = seqgym.train(**BRIEF, out=tmp_path / "run")
    (tmp_path / "notes.txt").write_text("mine")
    before = contents()
    for out, resume in [("run", False), ("", False), ("", True), ("notes.txt", True)]:
        with pytest.raises(UsageError, match="already exists"):
            seqgym.train(**BRIEF, out=tmp_path / out, resume=resume)
    with pytest.raises(UsageError, match="seed was 0 and is now 1"):
        seqgym.train(**BRIEF, out=run.folder, resume=True, seed=1)
    with pytest.raises(UsageError, match="Cannot write"):
        seqgym.train(**BRIEF, out=tmp_path / "notes.txt" / "run")
    assert seqgym.train(**BRIEF, out=run.folder, resume=True).result == run.result
    assert contents() == before


def test_a_function_metric_must_be_given_again(tmp_path):
    def metric(hypothesis, _):
        return 100 + len(hypothesis)

    run = seqgym.train(**QUICK, metric=metric, out=tmp_path)
    with pytest.raises(UsageError, match="Python function"):
        run.evaluate()
    assert run.evaluate(metric=metric) == run.result["final"]["test"]


def test_runs_with_no_folder_named_each_get_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("time.strftime", lambda *_: "now")
    names = [seqgym.train(**BRIEF).folder.relative_to(tmp_path).as_posix() for _ in range(2)]
    assert names == ["runs/copy-reinforce-now", "runs/copy-reinforce-now-2"]


def test_init_refuses_other_tokenizers_or_another_model(finished_run, tmp_path):
    with pytest.raises(UsageError, match="tokenizers"):
        seqgym.train("Tiny-v0", init=finished_run.folder, out=tmp_path)
    with pytest.raises(UsageError, match="leave out --model"):
        seqgym.train(init=finished_run.folder, model="transformer:width=8", out=tmp_path)


@pytest.mark.parametrize("name", ["final.safetensors", "target_tokenizer.json", "result.json"])
def test_a_damaged_file_gets_a_clear_error(finished_run, tmp_path, name):
    folder = shutil.copytree(finished_run.folder, tmp_path / "copy")
    (folder / name).write_bytes((folder / name).read_bytes()[:30])
    with pytest.raises(UsageError, match=f"damaged.*{name}"):
        seqgym.load(folder, weights="final")


def test_decode_reports_what_it_cannot_read(finished_run):
    for sources in ("a b", None, [1]):
        with pytest.raises(UsageError, match="list of strings"):
            finished_run.decode(sources)
    with pytest.warns(UserWarning, match=r"1 of 2 sources .* 'A B'"):
        finished_run.decode(["a b", "A B"])
    assert finished_run.decode([]) == []


@pytest.mark.parametrize(
    ("criterion", "warm", "final", "best"),
    [("bleu", 2, 1, "warm_start"), ("bleu", 1, 1, "final"), ("ter", 2, 1, "final")],
)
def test_load_takes_the_warm_start_if_that_was_better(
    finished_run, tmp_path, criterion, warm, final, best
):
    folder = shutil.copytree(finished_run.folder, tmp_path / "copy")
    result = finished_run.result | {"selected_by": criterion}
    for name, score in [("warm_start", warm), ("final", final)]:
        result[name] = result[name] | {"valid": {criterion: score, "reward": 0.5}}
    (folder / "result.json").write_text(json.dumps(result))
    loaded, wanted = seqgym.load(folder), seqgym.load(finished_run.folder, weights=best)
    assert loaded.weights == best
    torch.testing.assert_close(loaded.model.state_dict(), wanted.model.state_dict(), atol=0, rtol=0)


def test_eval_examples_are_one_sample_of_the_whole_split():
    few, more = sampled(range(1000), 20), sampled(range(1000), 100)
    assert few[:4] == [14, 27, 55, 77]
    assert {place // 250 for place in few} == {0, 1, 2, 3}
    assert set(few) < set(more)


@pytest.mark.parametrize(
    "ask",
    [
        lambda run: run.decode(["a b " * 20_000]),
        lambda run: run.decode(["a"], beam=5000),
        lambda run: run.decode(["a"], mbr=5000),
        lambda run: run.nbest(["a"], 5000),
        lambda run: run.sample(["a"], 10**8),
    ],
)
def test_decoding_has_limits(finished_run, ask):
    with pytest.raises(UsageError, match=r"at most|may have 32,768 tokens"):
        ask(finished_run)
