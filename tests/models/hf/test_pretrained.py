"""The adapter against the library's own `forward` and `generate`, and what it refuses."""

import shutil
import socket
import sys

import pytest
import torch
import transformers

import seqgym
from seqgym import UsageError
from seqgym.data.ragged import Ragged
from seqgym.decoding.policy import Policy, gather_sources
from seqgym.decoding.sampling import greedy
from seqgym.models.hf.files import export
from seqgym.models.registry import Architecture, parse_model
from seqgym.training.stepping import trainable
from tests.support import CPU, mdp_of, shared_data, tokenizers_for
from tests.tiny_models import FAMILIES, PUBLISHED, RELATIVES, from_pretrained, save_model

SOURCES = ["a b", "The cat sat, 3.5 times.", "h"]


def made(spec, max_length=8, **keywords):
    source, target = tokenizers_for(parse_model(spec)["name"], **keywords)
    model = Architecture.from_table(parse_model(spec)).make(source, target)
    return Policy(model, target, max_length), source


def batch_of(tokenizer, texts):
    return gather_sources(
        Ragged(map(tokenizer.encode, texts)), torch.arange(len(texts)).numpy(), CPU
    )


def opening(family, theirs):
    """What the decoder is given first, as each family's documentation has it."""
    if family == "bart":
        return [theirs.eos_token_id, theirs.bos_token_id]
    return [theirs.pad_token_id]


@pytest.mark.parametrize("family", [*FAMILIES, *RELATIVES, *PUBLISHED])
@torch.no_grad()
def test_the_logits_are_the_models_own(pretrained, family):
    (policy, source), (model, theirs) = (
        made(pretrained(family)),
        from_pretrained(pretrained(family)),
    )
    tokens = torch.tensor(policy.tokenizer.encode("Grüße für a b")).expand(len(SOURCES), 1, -1)
    hidden = policy.score(batch_of(source, SOURCES), tokens, tokens >= 0).hidden
    for text, ours in zip(SOURCES, policy.model.logits(hidden).chunk(3), strict=True):
        ids, written = source.encode(text), tokens[0, 0, :-1].tolist()
        if model.config.is_encoder_decoder:
            inputs = {"input_ids": ids, "decoder_input_ids": opening(family, theirs) + written}
        else:
            inputs = {"input_ids": ids + written}
        logits = model(**{name: torch.tensor([value]) for name, value in inputs.items()}).logits
        torch.testing.assert_close(
            ours, logits[0, -len(ours) :, : len(theirs)], atol=1e-4, rtol=1e-5
        )


@pytest.mark.parametrize("family", ["t5", "bart", "gpt2", "mistral"])
def test_the_gradient_is_the_models_own(pretrained, family):
    (policy, source), (model, theirs) = (
        made(pretrained(family)),
        from_pretrained(pretrained(family)),
    )
    ids, written = source.encode(SOURCES[1]), policy.tokenizer.encode("a b c d e f")
    tokens = torch.tensor([[written]])
    hidden = policy.score(batch_of(source, SOURCES[1:2]), tokens, tokens >= 0).hidden
    policy.model.logits(hidden).square().mean().backward()
    if model.config.is_encoder_decoder:
        inputs = torch.tensor([opening(family, theirs) + written[:-1]])
        logits = model(torch.tensor([ids]), decoder_input_ids=inputs).logits
    else:
        logits = model(torch.tensor([ids + written[:-1]])).logits
    logits[0, -len(written) :, : len(theirs)].square().mean().backward()
    for ours, expected in zip(policy.model.parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, expected.grad, atol=1e-5, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.download
def test_t5_small_translates_multi30k_as_generate_does():
    shared_data("multi30k")
    spec, prompt = "hf:google-t5/t5-small", "translate English to German: "
    task = mdp_of("Multi30kEnDe-v0", tokenizer=spec).task
    policy, _ = made(spec, task.max_length)
    model, theirs = from_pretrained(spec)
    texts = [example.source for example in task.split("valid")[:48]]
    ours = greedy(policy, batch_of(task.source_tokenizer, texts)).tokens[:, 0]
    inputs = theirs([prompt + text for text in texts], padding=True, return_tensors="pt")
    expected = model.generate(**inputs, max_new_tokens=task.max_length, do_sample=False)
    assert ours.tolist() == expected[:, 1:].tolist()


def test_dropout_follows_the_policy(pretrained):
    policy, source = made(pretrained("t5"))
    sources, tokens = batch_of(source, SOURCES), torch.full((3, 1, 4), 5)
    for dropout in (True, False):
        first, second = (policy.score(sources, tokens, tokens > 0, dropout) for _ in range(2))
        assert torch.equal(first.hidden, second.hidden) != dropout


def test_a_frozen_copy_shares_only_what_lora_leaves_alone(pretrained):
    policy, _ = made(f"{pretrained('llama')}:lora=2")
    copies = zip(policy.model.named_parameters(), policy.frozen().model.parameters(), strict=True)
    assert {("lora_" in name, weight is twin) for (name, weight), twin in copies} == {
        (True, False),
        (False, True),
    }
    assert all("lora_" in name for name in policy.model.state_dict())


@pytest.mark.parametrize(
    ("spec", "table"),
    [
        ("hf:org/name", {"name": "hf:org/name"}),
        (
            "hf:org/name:lora=8,lora_alpha=4",
            {"name": "hf:org/name", "lora": "8", "lora_alpha": "4"},
        ),
        ("hf:org/name,lora=8", {"name": "hf:org/name", "lora": "8"}),
        ("hf:C:/runs/rate=3,b", {"name": "hf:C:/runs/rate=3,b"}),
    ],
)
def test_specs(spec, table):
    assert parse_model(spec) == table


def refusal(tmp_path, **options):
    with pytest.raises(UsageError) as caught:
        seqgym.train("Tiny-v0", out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
    return str(caught.value)


def test_a_model_that_is_not_there(tmp_path, monkeypatch):
    assert "no such folder" in refusal(tmp_path, model=f"hf:{tmp_path}/none")
    assert "must hold a model" in refusal(tmp_path, model=f"hf:{tmp_path}")
    assert "after hf:" in refusal(tmp_path, model="hf:")
    assert "Did you mean 'hf:org/name'" in refusal(tmp_path, model="org/name")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(socket, "getaddrinfo", None)
    assert "org/none. Check the name" in refusal(tmp_path, model="hf:org/none")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("tokenizer*", "has no tokenizer"), ("*.safetensors", "must hold a model")],
)
def test_a_folder_that_lacks_a_part(tmp_path, pretrained, pattern, message):
    whole = pretrained("t5").removeprefix("hf:")
    shutil.copytree(whole, tmp_path / "model", ignore=shutil.ignore_patterns(pattern))
    assert message in refusal(tmp_path, model=f"hf:{tmp_path}/model")


@pytest.mark.parametrize(("library", "keys"), [("transformers", ""), ("peft", ":lora=2")])
def test_a_missing_extra(tmp_path, pretrained, monkeypatch, library, keys):
    spec = pretrained("gpt2") + keys
    monkeypatch.setitem(sys.modules, library, None)
    message = refusal(tmp_path, model=spec)
    assert f"need {library}" in message
    assert "pip install '.[hf]'" in message


def test_a_tokenizer_that_does_not_match(tmp_path, pretrained):
    for tokenizer in ("word", pretrained("llama")):
        message = refusal(tmp_path, model=pretrained("gpt2"), tokenizer=tokenizer)
        assert f"does not match that of {pretrained('gpt2')}" in message
    small = save_model("llama", tmp_path / "small", vocab_size=100)
    assert "resize_token_embeddings" in refusal(tmp_path, model=small)


def test_models_that_write_no_text(tmp_path, pretrained):
    _, tokenizer = from_pretrained(pretrained("bart"))
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=len(tokenizer), intermediate_size=8, **sizes)
    for kind, message in [("BertModel", "lacks"), ("BertForMaskedLM", "is not a decoder")]:
        getattr(transformers, kind)(config).save_pretrained(tmp_path / kind)
        tokenizer.save_pretrained(tmp_path / kind)
        assert message in refusal(tmp_path, model=f"hf:{tmp_path / kind}")


@pytest.mark.parametrize("family", ["gpt2", "bart"])
def test_more_tokens_than_positions(tmp_path, pretrained, family):
    assert "has 320 positions" in refusal(tmp_path, model=pretrained(family), max_length=319)


def test_keys_that_would_have_no_effect(tmp_path, pretrained):
    assert "needs a rank" in refusal(tmp_path, model=f"{pretrained('t5')}:lora_alpha=2")
    assert "needs --model hf:" in refusal(tmp_path, prompt="Copy {source}")


def test_a_model_that_padding_would_mislead(tmp_path, pretrained):
    bart, tokenizer = from_pretrained(pretrained("bart"))
    transformers.BartForCausalLM(bart.config).save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    assert "in a padded batch" in refusal(tmp_path, model=f"hf:{tmp_path}/model")


def test_a_run_and_a_model_are_told_apart(tmp_path, finished_run):
    assert "with --init" in refusal(tmp_path, model=f"hf:{finished_run.folder}")
    assert "Write --model hf:org/name" in refusal(tmp_path, init="hf:org/name")


def test_a_forced_first_token_and_layerdrop(tmp_path):
    spec = save_model("bart", tmp_path, decoder_layerdrop=1.0)
    settings = transformers.GenerationConfig.from_pretrained(tmp_path)
    settings.forced_bos_token_id = 9
    settings.save_pretrained(tmp_path)
    (policy, source), (model, _) = made(spec), from_pretrained(spec)
    sources = batch_of(source, SOURCES[:1])
    ours = greedy(policy, sources)
    assert (
        ours.tokens[0, 0].tolist()
        == model.generate(sources.tokens, max_new_tokens=9)[0, 2:].tolist()
    )
    policy.score(sources, ours.tokens, ours.mask, dropout=True).hidden.sum().backward()
    assert policy.model.network.model.decoder.layers[0].fc1.weight.grad is not None


def test_export_merges_at_the_adapters_scale_and_keeps_our_bans(tmp_path, pretrained):
    policy, _ = made(f"{pretrained('t5')}:lora=2,lora_alpha=6")
    for weight in trainable(policy.model):
        weight.data.fill_(0.5)
    policy.tokenizer.inner.clean_up_tokenization_spaces = True
    export(policy.model, 8, tmp_path)
    (before, _), (after, tokenizer) = from_pretrained(pretrained("t5")), from_pretrained(tmp_path)
    name = "decoder.block.0.layer.0.SelfAttention.q.weight"
    change = after.get_parameter(name) - before.get_parameter(name)
    torch.testing.assert_close(change, torch.full_like(change, 6 / 2 * (2 * 0.5 * 0.5)))
    assert after.generation_config.suppress_tokens == [tokenizer.pad_token_id]
    assert tokenizer.decode(tokenizer("a .", add_special_tokens=False)["input_ids"]) == "a ."


def test_an_adapter_beside_the_weights_is_refused(pretrained, tmp_path):
    import peft

    shutil.copytree(pretrained("llama").removeprefix("hf:"), tmp_path, dirs_exist_ok=True)
    network = from_pretrained(tmp_path)[0]
    peft.get_peft_model(network, peft.LoraConfig(r=2)).save_pretrained(tmp_path)
    with pytest.raises(UsageError, match="holds an adapter beside"):
        made(f"hf:{tmp_path}")


def test_lengths_at_which_longrope_would_change_with_the_batch_are_refused(pretrained):
    model = made(pretrained("llama"))[0].model
    rope = {"rope_type": "longrope", "original_max_position_embeddings": 16}
    model.network.config.rope_parameters = rope
    model.require_room(10, 7)
    with pytest.raises(UsageError, match="Past 16 positions, the LongRoPE"):
        model.require_room(10, 8)
