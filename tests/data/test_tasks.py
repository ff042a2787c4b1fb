import pytest

from seqgym import UsageError
from seqgym.core.storage import digest
from seqgym.data.corpora.public import parse_cmudict
from seqgym.data.examples import SPLITS, Example
from tests.support import mdp_of, shared_data, write_jsonl


def test_cmudict_variants_comments_and_stress():
    lines = ["ab AE1 B", "ab(2) EY1 B IY1 # letters", "ab(3) AE0 B", "# note", "c S IY1"]
    assert parse_cmudict(lines) == [Example("ab", ("AE B", "EY B IY")), Example("c", ("S IY",))]


def test_pronounce_holds_out_whole_words():
    task = mdp_of("Pronounce-v0").task
    train, valid, test = ({e.source for e in task.split(name)} for name in SPLITS)
    assert (len(valid), len(test)) == (2000, 2000)
    assert len(train | valid | test) == len(train) + 4000 == len(task.split("all"))
    assert dict(task.split("all"))["tomato"] == ("T AH M EY T OW", "T AH M AA T OW")
    assert len(task.target_tokenizer) == 39 + 4


def test_multi30k_has_its_published_sizes():
    shared_data("multi30k")
    task = mdp_of("Multi30kDeEn-v0").task
    assert [len(task.split(name)) for name in SPLITS] == [29_000, 1014, 1000]
    assert "\t" in task.split("train")[7365].source
    back = mdp_of("Multi30kEnDe-v0").task.split("test")[5]
    assert task.split("test")[5] == Example(back.references[0], (back.source,))


@pytest.mark.parametrize(
    ("name", "fingerprint"),
    [
        ("Pronounce-v0", "d58ca2522dca"),
        ("Multi30kDeEn-v0", "bc9e29246d1a"),
        ("Multi30kEnDe-v0", "92853b4040e6"),
        ("Copy-v0", "136905f7f8a7"),
        ("Reverse-v0", "c83a426dcc37"),
        ("Tiny-v0", "8236751251d6"),
    ],
)
def test_an_id_keeps_its_data_and_tokenizers(name, fingerprint):
    """If this fails, results under the id are no longer comparable: raise its version."""
    if "Multi30k" in name:
        shared_data("multi30k")
    task = mdp_of(name).task
    parts = (task.source_tokenizer.hash, task.target_tokenizer.hash, task.max_length)
    assert digest(task.corpus.hashes, *parts, task.labelled(10).tolist())[:12] == fingerprint


def test_generated_tasks_follow_their_knobs():
    examples = mdp_of("Reverse-v0", length=3, min_length=2, vocabulary=30).task.split("train")
    assert {len(e.source.split()) for e in examples} == {2, 3}
    assert len({word for e in examples for word in e.source.split()}) == 30
    assert all(e.references[0].split() == e.source.split()[::-1] for e in examples)
    assert all(e.references == (e.source,) for e in mdp_of("Copy-v0").task.split("all"))


def test_fewer_labels_are_a_subset_of_more():
    task = mdp_of("Copy-v0").task
    assert len(set(task.labelled(50))) == 50
    assert set(task.labelled(50)) < set(task.labelled(200)) < set(task.labelled("all"))


@pytest.mark.parametrize("tokenizer", ["word", "char", "sentencepiece"])
def test_every_reference_of_a_single_file_can_be_written(tmp_path, tokenizer):
    pairs = [(f"s{n}", chr(0x430 + n) * (1 + 3 * n)) for n in range(20)]
    data = write_jsonl(tmp_path / "a.jsonl", pairs)
    task = mdp_of("Text-v0", data=data, tokenizer=tokenizer).task
    for _, (reference,) in task.split("all"):
        ids = task.target_tokenizer.encode(reference)
        assert task.target_tokenizer.decode(ids) == reference
        assert len(ids) < task.max_length


def test_a_task_is_shared_until_its_file_changes(tmp_path):
    data = write_jsonl(tmp_path / "a.jsonl", [("a", "b")])
    task = mdp_of("Text-v0", data=data).task
    assert mdp_of("Text-v0", data=data, reward="delta").task is task
    write_jsonl(data, [("a", "c")])
    assert mdp_of("Text-v0", data=data).task.split("all") == (Example("a", ("c",)),)
    with pytest.raises(UsageError, match="valid split is empty"):
        task.split("valid")
