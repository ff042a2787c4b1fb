"""Multilingual models, against the library's own use of its labels and of `generate`."""

import json

import pytest
import torch

import seqgym
from seqgym import UsageError
from seqgym.decoding.policy import Policy
from seqgym.models.registry import Architecture
from tests.support import tokenizers_for, world_of
from tests.tiny_models import from_pretrained, save_translator

CODES = {
    "nllb": {"src_lang": "deu_Latn", "tgt_lang": "fra_Latn"},
    "m2m100": {"src_lang": "de", "tgt_lang": "is"},
    "mbart": {"src_lang": "de_DE", "tgt_lang": "fr_XX"},
    "mbart50": {"src_lang": "de_DE", "tgt_lang": "fr_XX"},
    "marian": {"tgt_lang": "fra"},
}
PAIRS = [(f"{x} {y}", f"{y} {x}") for x in "ab" for y in "cde"]
SHORT = {"data": PAIRS, "updates": 1, "max_length": 4, "quiet": True, "metric": "edit"}
SHORT |= {"agent": "reinforce:batch_size=2,samples=2", "device": "cpu"}


def made(spec, **keywords):
    world = world_of("Text-v1", data=PAIRS[:1], split="all", tokenizer=spec, **keywords)
    task = world.mdp.task
    model = Architecture.from_table({"name": spec}).make(
        task.source_tokenizer, task.target_tokenizer
    )
    return world, Policy(model, task.target_tokenizer, task.max_length)


def assert_reads_as_the_library_does(spec, family, **keywords):
    world, policy = made(spec, **keywords)
    batch = world.batch(world.labelled)
    gold = world.references(batch)
    ours = policy.model.logits(policy.score(batch.sources, gold.tokens, gold.mask).hidden)
    (model, tokenizer), (source, reference) = from_pretrained(spec), PAIRS[0]
    if family == "marian":
        source = f">>fra<< {source}"
    else:
        tokenizer.src_lang, tokenizer.tgt_lang = CODES[family].values()
    theirs = model(**tokenizer(source, text_target=reference, return_tensors="pt")).logits[0]
    skipped = family not in ("mbart", "marian")  # Their first label is no language.
    torch.testing.assert_close(ours, theirs[skipped:][: len(ours), : ours.shape[1]])


@pytest.mark.parametrize("family", CODES)
def test_the_languages_are_given_or_it_does_not_start(tmp_path, family):
    spec = save_translator(family, tmp_path)
    with pytest.raises(UsageError, match=r"must be told its languages.*tgt_lang=CODE"):
        made(spec)
    with pytest.raises(UsageError, match=r"In tgt_lang: .* has no language 'frx'"):
        made(spec, **CODES[family] | {"tgt_lang": "frx"})
    assert_reads_as_the_library_does(spec, family, **CODES[family])


@pytest.mark.filterwarnings("error::UserWarning:seqgym")
@pytest.mark.parametrize(
    ("family", "generation"),
    [("nllb", {"forced_bos_token_id": "fra_Latn"}), ("m2m100", None), ("mbart", None)],
)
def test_by_default_they_are_those_in_its_files(tmp_path, family, generation):
    saved = CODES[family] | ({"tgt_lang": None} if generation else {})
    assert_reads_as_the_library_does(save_translator(family, tmp_path, generation, **saved), family)


def test_a_keyword_wins_over_files_that_disagree(tmp_path):
    spec = save_translator(
        "mbart", tmp_path, {"decoder_start_token_id": "ro_RO"}, src_lang="de_DE", tgt_lang="it_IT"
    )
    with pytest.raises(UsageError, match="both ro_RO and it_IT"):
        made(spec)
    assert_reads_as_the_library_does(spec, "mbart", tgt_lang="fr_XX")


def test_english_is_not_assumed(tmp_path):
    with pytest.raises(UsageError, match="src_lang=CODE"):
        made(save_translator("nllb", tmp_path), tgt_lang="fra_Latn")
    path = tmp_path / "tokenizer_config.json"
    saved = json.loads(path.read_text("utf-8")) | {"src_lang": None, "tgt_lang": "fra_Latn"}
    path.write_text(json.dumps(saved))
    with pytest.raises(UsageError, match="src_lang=CODE"):
        made(f"hf:{tmp_path}")


def test_marians_code_may_be_in_the_prompt_or_the_sources(tmp_path, pretrained):
    spec = save_translator("marian", tmp_path)
    assert_reads_as_the_library_does(spec, "marian", prompt=">>fra<< {source}")
    mixed = {"data": [(">>fra<< a", "b"), (">>spa<< a", "c")], "split": "all", "tokenizer": spec}
    assert not world_of("Text-v1", **mixed).mdp.task.source_tokenizer.languages.refusal
    with pytest.raises(UsageError, match="begin with a language code already"):
        world_of("Text-v1", **mixed, tgt_lang="fra")
    with pytest.raises(UsageError, match="has no language codes"):
        tokenizers_for(pretrained("marian"), tgt_lang="fra")


def test_a_run_keeps_its_languages_and_its_export_generates_them(tmp_path):
    spec = save_translator("mbart", tmp_path / "model")
    first = seqgym.train(**SHORT, model=spec, env_options=CODES["mbart"], out=tmp_path / "first")
    run = seqgym.train(**SHORT, init=first.folder, out=tmp_path / "run")
    model, tokenizer = from_pretrained(run.export(tmp_path / "out"))
    inputs = tokenizer("a c", return_tensors="pt")
    start, *ids = model.generate(**inputs)[0].tolist()
    assert tokenizer.convert_ids_to_tokens([inputs.input_ids[0, -1], start]) == ["de_DE", "fr_XX"]
    assert [run.tokenizers[1].decode(ids)] == run.decode(["a c"])
