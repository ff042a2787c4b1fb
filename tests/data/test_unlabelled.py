"""Data in which only some rows have a reference."""

import json
from functools import partial

import gymnasium as gym
import pytest

import seqgym
from seqgym import UsageError
from tests.own_parts import length
from tests.support import SMALL_SPEC, world_of

ROWS = [(f"q {n}", f"a {n} b" if n % 3 else "") for n in range(60)]
LABELLED = sum(bool(reference) for _, reference in ROWS)


def saved(folder, form):
    rows = [{"prompt": source} | ({"completion": text} if text else {}) for source, text in ROWS]
    texts = {
        "a.jsonl": "\n".join(map(json.dumps, rows)),
        "a.json": json.dumps([{"completion": None} | row for row in rows]),
        "a.csv": "prompt,completion\n" + "\n".join(map(",".join, ROWS)),
        "a.tsv": "prompt\tcompletion\n" + "\n".join("\t".join(row).strip() for row in ROWS),
    }
    if form in texts:
        (folder / form).write_text(texts[form])
        return folder / form
    turns = [[*zip(["user", "assistant"], filter(None, row), strict=False)] for row in ROWS]
    chats = [{"messages": [{"role": a, "content": b} for a, b in each]} for each in turns]
    return {"pairs": [(a, b or None) for a, b in ROWS], "rows": rows, "chats": chats}[form]


def splits(**keywords):
    return gym.make("seqgym/Text-v1", tokenizer="word", **keywords).unwrapped.task.corpus.splits


@pytest.mark.filterwarnings("error::UserWarning:seqgym")
@pytest.mark.parametrize("form", ["a.jsonl", "a.json", "a.csv", "a.tsv", "pairs", "rows", "chats"])
@pytest.mark.parametrize(
    "metric", [length, lambda completions, **more: [*map(len, more["prompts"])]]
)
def test_every_row_is_kept(tmp_path, form, metric):
    examples = splits(data=saved(tmp_path, form), metric=metric)["all"]
    assert [(str(each.source), "".join(each.references)) for each in examples] == ROWS


def by_name(completions, completion, **_):
    return [float(a == b) for a, b in zip(completions, completion, strict=True)]


def by_key(completions, **kwargs):
    return [len(each[0]) for each in kwargs["references"]]


def handing_on(completions, **kwargs):
    return by_key(completions, **kwargs)


@pytest.mark.parametrize(
    "metric",
    ["bleu", by_name, by_key, handing_on, partial(by_key), lambda text, texts: text == texts[0]],
)
def test_a_reward_that_reads_references_gets_only_the_rows_that_have_one(tmp_path, metric):
    with pytest.warns(UserWarning, match="dropped 20 rows for a blank reference"):
        assert len(splits(data=saved(tmp_path, "a.csv"), metric=metric)["all"]) == LABELLED


def test_an_eval_metric_of_references_holds_out_only_labelled_rows():
    found = splits(data=ROWS, metric=length, eval_metric="chrf")
    assert all(each.references for each in found["valid"] + found["test"])
    assert sum(len(found[name]) for name in ("train", "valid", "test")) == len(ROWS)


@pytest.mark.parametrize("count", ["all", 5])
def test_only_rows_with_a_reference_are_imitated(count):
    rows = [*ROWS, ("q 0", "late"), ("q 1", "")]
    world = world_of(
        "Text-v1",
        count,
        data={"train": rows, "dev": [("x", "")], "test": [("y", "")]},
        metric=length,
    )
    assert len(world.labelled_rows) == (LABELLED + 1 if count == "all" else count)
    assert all(map(len, world.labels(world.batch(world.labelled_rows))))


def test_a_run_imitates_some_rows_and_is_rewarded_on_all(tmp_path):
    asked = set()

    def reward(prompts, completions, **_):
        asked.update(prompts)
        return [*map(len, completions)]

    options = {"data": ROWS, "metric": reward, "tokenizer": "word", "model": SMALL_SPEC}
    agent = "reinforce:samples=2,evaluations=1"
    run = seqgym.train(**options, agent=agent, warm_start_updates=2, updates=1, out=tmp_path)
    assert len(asked) == len(ROWS)
    assert run.evaluate(data=ROWS, metric=reward) == run.result["final"]["test"]
    with pytest.raises(UsageError, match=r"bleu needs references, and \d of 6 examples have none"):
        run.evaluate(data=ROWS, metric="bleu")


def test_prompts_alone_may_be_trained_on_and_references_scored():
    data = {"train": [(f"p {n}", "") for n in range(9)], "dev": ROWS[1:3], "test": ROWS[4:6]}
    found = splits(data=data, metric=length, eval_metric="chrf")
    assert [len(found[name]) for name in ("train", "valid", "test")] == [9, 2, 2]


def test_rs_mark_of_a_missing_value_is_no_reference():
    with pytest.raises(UsageError, match="20 references are 'NA'"):
        splits(data=[(source, text or "NA") for source, text in ROWS], metric=length)


def test_a_column_that_is_blank_throughout_is_a_mistake():
    with pytest.raises(UsageError, match="target=none"):
        splits(data=[(source, "") for source, _ in ROWS], metric=length)
