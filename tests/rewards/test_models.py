"""Rewards from Hugging Face models, against the library on one text at a time."""

import functools

import gymnasium as gym
import pytest
import torch
import transformers

import seqgym
from seqgym import UsageError
from seqgym.data.examples import Example
from seqgym.rewards import models
from seqgym.rewards.completions import Completion, Completions
from seqgym.rewards.specs import make_metric
from tests.support import QUICK, log_of
from tests.tiny_models import from_pretrained

TEXTS = ["a b", "The cat sat, 3.5 times.", "h", "a b", "g f e " * 40]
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
        keys |= {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
        kind = "bert" if family == "bart" else "gpt2"
        config = transformers.AutoConfig.for_model(
            kind, **BERT, **keys, id2label=dict(enumerate(labels))
        )
        torch.manual_seed(0)
        transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return str(folder)

    return save


def values(spec, texts=TEXTS, references=("a b",)):
    rows = [Completion(Example("c d", references), 0, [], True, text) for text in texts]
    return make_metric(spec).values(Completions(rows, "test", None))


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
    found = pipeline(TEXTS, truncation=True, max_length=32)
    expected = [each["score"] for scores in found for each in scores if each["label"] == "good"]
    spec = f"classifier:model={saved(**keys)},label={label}"
    assert values(spec) == pytest.approx(expected, abs=1e-5)
    assert 0 < values(spec, [""])[0] < 1


@pytest.mark.parametrize(
    ("family", "whole"),
    [("bart", "c d a b"), ("chat", "<turn> user c d <done> <turn> assistant a b <done>")],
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


def test_a_run_has_them_on_its_device_and_needs_nothing_given_again(saved, tmp_path):
    metrics = {"metric": [f"classifier:model={saved()},label=good", (0.5, "bleu")]}
    run = seqgym.train(**QUICK, **metrics, eval_metric=f"embedding:model={saved()}", out=tmp_path)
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
