"""Rewards from Hugging Face models, against the library on one text at a time."""

import functools
import json
import shutil

import gymnasium as gym
import pytest
import torch
import transformers
from safetensors.torch import save_file

import seqgym
from seqgym import UsageError
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.data.examples import Example
from seqgym.envs.config import parse_keywords
from seqgym.rewards import models
from seqgym.rewards.completions import Completion, Completions
from seqgym.rewards.specs import make_metric
from seqgym.runs import migrate
from seqgym.runs.saved import environment_in
from seqgym.training.setup import TrainingSetup
from tests.support import QUICK, log_of
from tests.tiny_models import from_pretrained

TEXTS = ["a b", "The cat sat, 3.5 times.", "h", "a b", "g f e " * 8]
BERT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
BERT |= {"intermediate_size": 8, "max_position_embeddings": 32, "initializer_range": 0.5}


@pytest.fixture(scope="module")
def saved(pretrained, tmp_path_factory):
    @functools.cache
    def save(family="bart", labels=("bad", "good", "odd"), **keys):
        folder, tokenizer = (
            tmp_path_factory.mktemp("scorer"),
            from_pretrained(pretrained(family))[1],
        )
        keys = BERT | keys | {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
        kind = "bert" if family == "bart" else "gpt2"
        config = transformers.AutoConfig.for_model(kind, **keys, id2label=dict(enumerate(labels)))
        torch.manual_seed(0)
        transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return str(folder)

    return save


def values(spec, texts=TEXTS, references=("a b",), source="c d"):
    rows = [Completion(Example(source, references), 0, [], True, text) for text in texts]
    metric = make_metric(spec) if isinstance(spec, str) else spec
    return metric.values(Completions(rows, "test", None))


@pytest.mark.parametrize(
    ("keys", "label"),
    [
        ({}, "GOOD"),
        ({"problem_type": "multi_label_classification"}, "1"),
        ({"family": "gpt2"}, "good"),
    ],
)
def test_a_classifier_pays_the_pipelines_probability(saved, monkeypatch, keys, label):
    monkeypatch.setattr(models, "_TOKENS_IN_BATCH", 70)
    pipeline = transformers.pipeline("text-classification", saved(**keys), top_k=None)
    found = pipeline(TEXTS)
    expected = [each["score"] for scores in found for each in scores if each["label"] == "good"]
    spec = f"classifier:model={saved(**keys)},label={label}"
    assert values(spec) == pytest.approx(expected, abs=1e-5)
    assert 0 < values(spec, [""])[0] < 1


@pytest.mark.parametrize(
    ("family", "whole"),
    [("gpt2", "c d a b"), ("chat", "<turn> user c d <done> <turn> assistant a b <done>")],
)
def test_a_reward_model_reads_the_source_too_and_pays_its_logit(saved, family, whole):
    folder = saved(family, ("score",))
    pipeline = transformers.pipeline("text-classification", folder, function_to_apply="none")
    paid = values(f"classifier:model={folder},with_source=true", ["a b"])
    assert paid == pytest.approx([pipeline(whole)[0]["score"]], abs=1e-5)


@pytest.mark.parametrize("pooling", ["mean", "cls"])
def test_an_embedding_pays_the_cosine_to_the_nearest_reference(saved, pooling):
    pipeline = transformers.pipeline("feature-extraction", saved(), return_tensors=True)

    def vector(text):
        states = pipeline(text)[0]
        return states[0] if pooling == "cls" else states.mean(dim=0)

    references = ("h", "The cat")
    expected = [
        max(
            torch.cosine_similarity(vector(text), vector(each), dim=0).item() for each in references
        )
        for text in TEXTS[:3]
    ]
    paid = values(f"embedding:model={saved()},pooling={pooling}", TEXTS[:3], references)
    assert paid == pytest.approx(expected, abs=1e-5)
    assert paid[2] == pytest.approx(1) != paid[0]


def save_judge(folder, kind="bert", seed=0, **keys):
    """The model and its tokenizer, which knows of no limit."""
    names = ["[CLS]", "[PAD]", "[UNK]", "[SEP]", "[MASK]", *"abcdefgh"]
    tokenizer = transformers.BertTokenizer(vocab={name: id_ for id_, name in enumerate(names)})
    config = transformers.AutoConfig.for_model(
        kind, **BERT, **{"num_labels": 1} | keys, vocab_size=len(names), pad_token_id=1
    )
    torch.manual_seed(seed)
    model = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, lambda *texts, **options: tokenizer(*texts, **options, return_tensors="pt")


@pytest.mark.parametrize(("kind", "room"), [("bert", 32), ("roberta", 30)])
def test_a_pair_model_gets_a_pair_and_only_the_source_is_cut(tmp_path, kind, room):
    model, encode = save_judge(tmp_path, kind)
    spec, outputs = f"classifier:model={tmp_path},with_source=true", ["a b", "h " * 20, ""]
    for source in ("c d", "c d e " * 20):
        pairs = [encode([source], [x], truncation="only_first", max_length=room) for x in outputs]
        expected = [model(**pair).logits.item() for pair in pairs]
        assert values(spec, outputs, source=source) == pytest.approx(expected, abs=1e-5)
    for each in (spec, f"classifier:model={tmp_path}", f"embedding:model={tmp_path}"):
        with pytest.raises(UsageError, match=f"has {room} positions.*never cut"):
            values(each, ["a " * (room - 1)])


def test_a_chat_that_is_too_long_keeps_its_template_and_the_output(saved):
    spec = f"classifier:model={saved('chat', ('score',))},with_source=true"
    cut = values(spec, ["a b"], source="e " * 30 + "c d " * 12)
    assert cut == values(spec, ["a b"], source="c d " * 12)
    assert cut != values(spec, ["a b"], source="d " + "c d " * 11)


def test_a_regression_pays_its_raw_output_as_the_folder_now_is(tmp_path):
    for seed in range(2):
        model, encode = save_judge(tmp_path, seed=seed, num_labels=3, problem_type="regression")
        expected = model(**encode("a b")).logits[0, 2].item()
        assert values(f"classifier:model={tmp_path},label=2", ["a b"]) == pytest.approx([expected])


def test_a_stored_runs_model_pays_what_it_did(tmp_path):
    model, encode = save_judge(tmp_path, num_labels=2, problem_type="regression")
    env = {
        "id": "seqgym/Text-v1",
        "metric": f"classifier:model={tmp_path},label=1,with_source=true",
    }
    metric = parse_keywords(environment_in(migrate.config({"env": env}))[1])[0].judge().metric
    joined = encode("c d " + "a " * 40, truncation=True, max_length=32)
    expected = model(**joined).logits.softmax(dim=1)[0, 1].item()
    assert values(metric, ["a " * 40]) == pytest.approx([expected])


@pytest.mark.parametrize(
    ("config", "pool"),
    [
        ({"pooling_mode_cls_token": True}, lambda states: states[0]),
        ({"pooling_mode_max_tokens": True}, lambda states: states.amax(dim=0)),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
        (
            {"pooling_mode": "weightedmean"},
            lambda s: (w := torch.arange(len(s)) + 1.0) @ s / sum(w),
        ),
    ],
)
def test_a_sentence_transformer_has_its_own_pooling_and_layers(tmp_path, config, pool):
    model, encode = save_judge(tmp_path)
    dense = torch.nn.Linear(16, 4)
    modules = [{"path": f"{n}_{kind}", "type": kind} for n, kind in [(1, "Pooling"), (2, "Dense")]]
    for module, content in zip(modules, [config, {"activation_function": "nn.Tanh"}], strict=True):
        (tmp_path / module["path"]).mkdir()
        (tmp_path / module["path"] / "config.json").write_text(json.dumps(content))
    save_file(dense.state_dict(prefix="linear."), tmp_path / "2_Dense" / "model.safetensors")
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    vectors = [dense(pool(model.bert(**encode(x))[0][0])).tanh() for x in ("h g f e", "a b")]
    expected = torch.cosine_similarity(*vectors, dim=0).item()
    assert values(f"embedding:model={tmp_path}", ["h g f e"]) == pytest.approx([expected], abs=1e-5)
    shutil.rmtree(tmp_path / "2_Dense")
    with pytest.raises(UsageError, match="Dense layer"):
        values(f"embedding:model={tmp_path}")


def test_a_sentence_transformer_has_its_own_length_and_prompt(tmp_path):
    model, encode = save_judge(tmp_path)
    (tmp_path / "sentence_bert_config.json").write_text('{"max_seq_length": 6}')
    prompts = {"prompts": {"query": "h "}, "default_prompt_name": "query"}
    (tmp_path / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    vectors = [model.bert(**encode(x))[0][0].mean(dim=0) for x in ("h g", "h a b c")]
    expected, spec = torch.cosine_similarity(*vectors, dim=0).item(), f"embedding:model={tmp_path}"
    assert values(spec, ["g"], ("a b c d e",)) == pytest.approx([expected], abs=1e-5)
    with pytest.raises(UsageError, match="has 6 positions"):
        values(spec, ["a b c d"])


def test_a_cap_that_the_model_cannot_read_is_refused_before_training(tmp_path):
    save_judge(tmp_path)
    keys = {"data": [(letter, "a b") for letter in "abcdefgh"], "tokenizer": "word"}
    keys |= {"metric": f"classifier:model={tmp_path}"}
    assert TrainingSetup(resolve(TrainOptions(**keys, max_length=30))).policy.max_length == 30
    with pytest.raises(UsageError, match=r"has 32 positions, and needs 33.*lower max_length"):
        TrainingSetup(resolve(TrainOptions(**keys, max_length=31)))


def test_a_run_has_them_on_its_device_and_needs_nothing_given_again(saved, tmp_path):
    folder = saved(max_position_embeddings=64)
    metrics = {"metric": [f"classifier:model={folder},label=good", (0.5, "bleu")]}
    run = seqgym.train(**QUICK, **metrics, eval_metric=f"embedding:model={folder}", out=tmp_path)
    assert run.evaluate() == run.result["final"]["test"]
    assert {"reward_classifier", "valid_embedding", "valid_reward"} <= log_of(run)[-1].keys()
    placed = models.on_device(make_metric(metrics["metric"]), "meta").parts[0]
    assert placed._loaded()[0].device.type == "meta"


@pytest.mark.gpu
def test_a_classifier_pays_the_same_on_a_gpu(saved):
    spec = f"classifier:model={saved()},label=good"
    assert values(f"{spec},device=cuda") == pytest.approx(values(spec), abs=1e-4)


def test_mistakes_are_refused_before_a_folder_is_made(saved, pretrained, tmp_path):
    for spec, message in {
        f"classifier:model={saved()}": "Say which label.*bad, good, odd",
        f"classifier:model={saved()},label=god": "Did you mean 'good'",
        f"classifier:model={pretrained('gpt2')},label=0": "scores would be random",
        "classifier:label=good": "needs the key model",
    }.items():
        with pytest.raises(UsageError, match=message):
            seqgym.train(**QUICK, eval_metric=spec, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
    with pytest.raises(UsageError, match="embedding needs references"):
        gym.make("seqgym/Text-v0", data=["a"], metric=f"embedding:model={saved()}")
