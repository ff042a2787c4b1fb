"""Whole runs with Hugging Face models: training, moving the folder, and exporting."""

import itertools
import json
import shutil

import pytest
import torch

import seqgym
from seqgym import UsageError
from seqgym.agents.registry import AGENTS
from seqgym.cli.main import main
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.data import task
from seqgym.data.pretrained import PretrainedTokenizer
from seqgym.runs.tensors import read_tensors, snapshot
from seqgym.studies.comparison.study import ComparisonStudy
from seqgym.studies.options import CompareOptions
from seqgym.training.setup import TrainingSetup
from tests.support import tokenizers_for, train_until_interrupted
from tests.tiny_models import FAMILIES, from_pretrained, save_model

SOURCES = ["a b c", "d", "b a"]
SHORT = {
    "env": "Copy-v0",
    "env_options": "length=3,vocabulary=4",
    "max_length": 6,
    "eval_examples": 12,
    "device": "cpu",
    "quiet": True,
}
ONLY_TAGGING = {"crf", "soft-beam"}
KEYS = "updates=2,batch_size=4,evaluations=2,learning_rate=0.01"


def weights(run, name):
    return read_tensors(run.folder / f"{name}.safetensors")[0]


KINDS = ["t5", "gpt2", "bart:lora=2", "llama:lora=2"]
SERVING = sorted(AGENTS.keys() - ONLY_TAGGING)


def by_letters(text, _):
    """Random models earn no BLEU."""
    return sum(map(ord, text)) % 7 / 7


@pytest.fixture(scope="module", params=KINDS)
def setup(request, pretrained):
    name, colon, keys = request.param.partition(":")
    options = TrainOptions(**SHORT, model=pretrained(name) + colon + keys, metric=by_letters)
    return TrainingSetup(resolve(options))


@pytest.mark.parametrize("agent", SERVING)
@pytest.mark.slow
def test_every_agent_trains_each_kind(setup, agent):
    phase = resolve(TrainOptions(env="Tiny-v0", agent=f"{agent}:{KEYS}")).agent
    before = snapshot(setup.model)
    setup.check(phase)
    learner = setup.trainer(phase).learner
    for update in (1, 2):
        learner.learn(update)
    after = snapshot(setup.model)
    setup.model.load_state_dict(before)
    assert all(weight.isfinite().all() for weight in after.values())
    assert any(not torch.equal(before[name], after[name]) for name in before)


@pytest.mark.parametrize(("agent", "family"), [*zip(SERVING, itertools.cycle(KINDS))])
@pytest.mark.slow
def test_every_agent_makes_a_whole_run_with_one(tmp_path, pretrained, agent, family):
    name, colon, keys = family.partition(":")
    run = seqgym.train(
        **SHORT,
        model=pretrained(name) + colon + keys,
        agent=f"{agent}:{KEYS.replace('evaluations=2', 'evaluations=1')}",
        metric=by_letters,
        out=tmp_path,
    )
    before, after = weights(run, "warm_start"), weights(run, "last")
    assert all(weight.isfinite().all() for weight in after.values())
    assert any(not torch.equal(before[name], after[name]) for name in before)


@pytest.mark.parametrize("family", ["bart", "gpt2:lora=4", "t5:lora=4", "marian", "llama"])
@pytest.mark.slow
def test_a_run_learns_moves_and_exports(tmp_path, family, capsys):
    name, colon, keys = family.partition(":")
    assert name in FAMILIES
    spec = save_model(name, tmp_path / "model") + colon + keys
    run = seqgym.train(
        **SHORT,
        model=spec,
        prompt="h {source} g",
        agent="mle:updates=80,max_epochs=80,evaluations=1,learning_rate=0.02,label_smoothing=0",
        out=tmp_path / "run",
    )
    gain = run.result["final"]["valid"]["reward"] - run.result["warm_start"]["valid"]["reward"]
    assert gain > 0.1
    outputs = run.decode(SOURCES)
    shutil.rmtree(tmp_path / "model")
    moved = seqgym.load(shutil.move(run.folder, tmp_path / "moved"))
    assert moved.decode(SOURCES) == outputs
    assert moved.evaluate() == run.result["final"]["test"]

    main(["export", str(moved.folder), str(tmp_path / "out")])
    assert "'h {source} g'" in capsys.readouterr().out
    model, tokenizer = from_pretrained(tmp_path / "out")
    assert not any("lora" in name for name in model.state_dict())
    for source, output in zip(SOURCES, outputs, strict=True):
        ids = tokenizer(f"h {source} g", return_tensors="pt")["input_ids"]
        written = model.generate(ids)[0, 0 if model.config.is_encoder_decoder else ids.shape[1] :]
        assert tokenizer.decode(written, skip_special_tokens=True).strip() == output
    with pytest.raises(UsageError, match="already exists"):
        moved.export(tmp_path / "out")


@pytest.mark.slow
def test_reinforce_raises_the_reward_of_a_pretrained_model(tmp_path, pretrained):
    run = seqgym.train(
        **SHORT | {"env_options": "length=1,vocabulary=3", "max_length": 2},
        model=pretrained("marian"),
        agent="reinforce:updates=60,max_epochs=60,samples=32,learning_rate=0.01,evaluations=1",
        out=tmp_path,
    )
    assert run.result["last"]["valid"]["reward"] > run.result["warm_start"]["valid"]["reward"] + 0.2


@pytest.mark.slow
def test_resume_and_init_with_lora(tmp_path, pretrained):
    options = SHORT | {
        "model": f"{pretrained('t5')}:lora=2",
        "agent": f"actor-critic:{KEYS},pretrain=0",
        "warm_start_updates": 2,
    }
    unbroken = seqgym.train(**options, out=tmp_path / "a")
    train_until_interrupted(2, **options, out=tmp_path / "b")
    resumed = seqgym.train(out=tmp_path / "b", resume=True, quiet=True, device="cpu")
    torch.testing.assert_close(weights(resumed, "last"), weights(unbroken, "last"), atol=0, rtol=0)

    after = seqgym.train(
        init=resumed.folder, agent=f"ppo:{KEYS}", out=tmp_path / "c", eval_examples=9
    )
    torch.testing.assert_close(weights(after, "warm_start"), weights(resumed, "final"))


@pytest.mark.slow
def test_other_weights_under_the_same_name_are_noticed(tmp_path):
    options = SHORT | {"model": save_model("gpt2", tmp_path / "model"), "agent": f"mle:{KEYS}"}
    seqgym.train(**options, out=tmp_path / "run")
    save_model("gpt2", tmp_path / "model", initializer_range=0.1)
    with pytest.raises(UsageError, match=r"pretrained model has changed \(hashes\.pretrained"):
        seqgym.train(**options, out=tmp_path / "run", resume=True)


@pytest.mark.parametrize("agent", sorted(seqgym.available("agents").keys() - ONLY_TAGGING))
def test_a_pretrained_model_is_its_own_warm_start_and_gets_a_low_rate(pretrained, agent):
    options = {"env": "Copy-v0", "model": pretrained("t5"), "agent": agent}
    config = resolve(TrainOptions(**options))
    assert config.warm_start is None
    assert config.agent.schedule.learning_rate <= 1e-4
    warm_start = resolve(TrainOptions(**options, warm_start_updates=5)).warm_start.schedule
    assert (warm_start.updates, warm_start.learning_rate) == (5, 1e-4)


def test_our_own_model_is_not_exported(finished_run, tmp_path):
    with pytest.raises(UsageError, match="--model hf:"):
        finished_run.export(tmp_path / "out")


@pytest.mark.slow
def test_a_run_folder_runs_no_code_and_no_pickle_of_its_own(tmp_path, pretrained):
    run = seqgym.train(**SHORT, model=pretrained("gpt2"), agent=f"mle:{KEYS}", out=tmp_path / "run")
    folder, mark = run.folder / "pretrained", tmp_path / "ran"
    (folder / "theirs.py").write_text(f"open({str(mark)!r}, 'w').close()")
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "theirs.Config", "AutoModelForCausalLM": "theirs.Model"}
    (folder / "config.json").write_text(json.dumps(config))
    assert seqgym.load(run.folder).decode(SOURCES) == run.decode(SOURCES)

    (folder / "config.json").write_text(json.dumps(config | {"model_type": "theirs"}))
    with pytest.raises(UsageError, match="Cannot load"):
        seqgym.load(run.folder)

    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").unlink()
    torch.save(run.model.network.state_dict(), folder / "pytorch_model.bin")
    with pytest.raises(UsageError, match="safetensors"):
        seqgym.load(run.folder)
    assert not mark.exists()


def test_what_is_stored_keeps_the_way_in_which_its_outputs_begin(pretrained, tmp_path, monkeypatch):
    """Format 1 encoded a reference on its own, and so with a space after Llama's line break."""
    options = SHORT | {"model": pretrained("llama"), "eval_examples": 2, "updates": 1}
    options |= {"env": "Tiny-v0", "env_options": None}
    old = tmp_path / "runs" / "mle" / "seed-0"
    with monkeypatch.context() as patch:
        patch.setattr(PretrainedTokenizer, "_go_on_from", lambda *_: None)
        patch.setattr("seqgym.data.task._task", task._task.__wrapped__)
        seqgym.train(**options, agent="mle:batch_size=2", out=old)
    (tmp_path / "settings.json").write_text('{"budget": "1 updates"}')
    comparison = ComparisonStudy(CompareOptions(agents=("mle",), no_controls=True), tmp_path).lineup
    further = resolve(TrainOptions(init=old))
    targets = [further.mdp.task.target_tokenizer, comparison.setup.policy.tokenizer]
    targets.append(tokenizers_for(pretrained("llama"))[1])
    assert [each.tokens[each.encode("a")[0]] for each in targets] == ["▁a", "▁a", "a"]
    assert targets[0] == targets[2]  # So SB3 loads an older file into today's environment.
