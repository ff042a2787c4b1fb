"""Sources with no references, rows of messages, grouped rows, and further columns."""

import json
import pickle

import datasets
import pytest

from seqgym import UsageError
from seqgym.data.examples import columns_of
from seqgym.data.user_data import UserData, UserDataWithColumns

PROMPTS = ["Well, hello", 'She said "no"', "Go on"]
USER, REPLY = {"role": "user", "content": "Hi?"}, {"role": "assistant", "content": "Yes."}
SYSTEM = {"role": "system", "content": "Be brief."}
SHARE_GPT = [
    {"from": role, "value": message["content"]}
    for role, message in {"system": SYSTEM, "human": USER, "gpt": REPLY}.items()
]


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def rows(data, kind=UserData, **options):
    return list(kind(data=data, **options).read().splits["all"])


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("p.txt", 'Well, hello\r\n\r\nShe said "no"\r\n Go on ', {}),
        ("p.txt", 'Title\nWell, hello\nShe said "no"\nGo on', {"header": 1}),
        ("train.de", 'Well, hello\nShe said "no"\nGo on', {"source": "de"}),
        ("p.csv", '\ufeffPrompt\n"Well, hello"\n"She said ""no"""\nGo on\n', {}),
        ("p.csv", '"Well, hello"\n"She said ""no"""\nGo on\n', {}),
        ("p.csv", 'prompt,\n"Well, hello",\n"She said ""no""",\nGo on,\n', {}),
        ("p.csv", 'sep=;\nprompt\nWell, hello\n"She said ""no"""\nGo on\n', {}),
        ("p.csv", 'start\nWell, hello\nShe said "no"\nGo on\n', {"source": "start"}),
        ("p.csv", 'My list\nid;prompt\n1;Well, hello\n2;"She said ""no"""\n3;Go on\n', {}),
        ("p.tsv", 'a\tWell, hello\nb\tShe said "no"\nc\tGo on\n', {"source": 2}),
        ("p.tsv", 'text\nWell, hello\nShe said "no"\nGo on\n', {}),
        ("p.jsonl", jsonl(*({"opening": text} for text in PROMPTS)), {}),
        ("p.jsonl", jsonl(*({"answer": 1, "question": text} for text in PROMPTS)), {}),
    ],
)
def test_each_form_of_file_gives_the_same_sources(read, name, content, options):
    assert read({name: content}, target="none", **options) == [(text, ()) for text in PROMPTS]


def test_titles_above_a_single_column_are_dropped_with_a_warning(read):
    with pytest.warns(UserWarning, match="1 row for standing above the header"):
        assert read({"p.csv": "My list\n\nprompt\nGo on\n"}, target="none") == [("Go on", ())]


def test_strings_and_datasets_in_memory():
    expected, table = [(text, ()) for text in PROMPTS], {"prompt": PROMPTS, "n": [1, 2, 3]}
    assert rows(PROMPTS) == rows(iter(PROMPTS), target="none") == expected
    assert rows(datasets.Dataset.from_dict(table), target="none") == expected
    with pytest.warns(UserWarning, match="dropped 1 row for a blank source, at 4"):
        assert rows([*PROMPTS, " "]) == expected


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("p.txt", "One\nTwo\n", {}, "target=none"),
        ("p.jsonl", jsonl({"prompt": "a"}), {}, "target=none"),
        ("p.jsonl", jsonl({"prompt": "a"}), {"source": "prompt"}, "target=none"),
        ("p.jsonl", jsonl({"x": "a", "y": "b"}), {"target": "none"}, "which key.*It has x, y"),
        ("p.csv", "a,b\nc,d\n", {"target": "none"}, "which column"),
        ("p.csv", "prompt\nc\n", {"target": "none", "source": "promt"}, "Did you mean 'prompt'"),
        ("p.txt", "\n", {"target": "none"}, "holds no examples"),
        ("p.jsonl", jsonl({"messages": [USER, {"content": "a"}]}), {}, "Line 1 .* a role"),
        ("p.jsonl", jsonl({"messages": [USER | {"content": None}]}), {}, "NoneType, and not text"),
    ],
)
def test_what_is_unclear_is_refused(read, name, content, options, message):
    with pytest.raises(UsageError, match=message):
        read({name: content}, **options)


def test_splits_must_agree_on_having_references():
    with pytest.raises(UsageError, match="Some splits"):
        rows({"train": PROMPTS, "test": [("a", "b")]})


@pytest.mark.parametrize(
    ("row", "options", "references"),
    [
        ({"id": 1, "messages": [SYSTEM, USER, REPLY]}, {}, ("Yes.",)),
        ({"prompt": "Hi?", "messages": [SYSTEM, USER, REPLY]}, {}, ("Yes.",)),
        (
            {"messages": [SYSTEM, USER | {"role": "User"}, REPLY | {"role": "ASSISTANT "}]},
            {},
            ("Yes.",),
        ),
        ([SYSTEM, USER, REPLY], {}, ("Yes.",)),
        ({"conversations": SHARE_GPT}, {}, ("Yes.",)),
        ({"messages": [SYSTEM, USER | {"content": [{"text": "Hi?"}]}, REPLY]}, {}, ("Yes.",)),
        ({"messages": [SYSTEM, USER, REPLY]}, {"target": "none"}, ()),
        ({"messages": [SYSTEM, USER, REPLY]}, {"source": "messages"}, ("Yes.",)),
        ({"messages": [SYSTEM, USER]}, {}, ()),
        ({"messages": [SYSTEM, USER], "answer": "Yes."}, {}, ("Yes.",)),
        (
            {"messages": [SYSTEM, USER], "x": "Yes."},
            {"source": "messages", "target": "x"},
            ("Yes.",),
        ),
        ({"prompt": [SYSTEM, USER], "completion": [REPLY]}, {}, ("Yes.",)),
        (([SYSTEM, USER], "Yes."), {}, ("Yes.",)),
    ],
)
def test_the_last_reply_is_the_reference_and_what_precedes_it_the_source(row, options, references):
    (example,) = pickle.loads(pickle.dumps(rows([row], **options)))
    assert example == ("system: Be brief.\nuser: Hi?", references)
    assert example.source.messages == (SYSTEM, USER)


def test_a_chat_that_goes_on_after_the_reply_does_not_decide_for_the_rest():
    assert rows([[USER, REPLY, USER], [USER, REPLY]], group=False) == [("Hi?", ("Yes.",))] * 2


def test_the_text_of_a_chat_is_normalized_and_its_messages_are_not():
    (example,) = rows([[USER | {"content": "e\u0301"}, REPLY]])
    assert (example.source, example.source.messages[0]["content"]) == ("é", "e\u0301")


def test_messages_beside_a_usual_pair_are_passed_over():
    assert rows([{"messages": [USER, REPLY], "input": "a", "output": "b"}]) == [("a", ("b",))]


@pytest.mark.parametrize("target", [[], ["--target", "none"]])
def test_the_data_command_prints_chats_that_read_back_the_same(command, read, tmp_path, target):
    (tmp_path / "a.jsonl").write_text(jsonl({"messages": [SYSTEM, USER, REPLY]}))
    assert "source     system: Be brief.\\nuser: Hi?" in command(
        "data", tmp_path / "a.jsonl", *target
    )
    printed = command("data", tmp_path / "a.jsonl", "--jsonl", *target)
    (example,) = read({"b.jsonl": printed}, target=target[1] if target else None)
    assert (example.source.messages, len(example.references)) == ((SYSTEM, USER), not target)


def test_group_joins_the_rows_of_a_source(command, read, tmp_path):
    files = {"a.tsv": "source\ttarget\nx\tone\ny\ttwo\nx\tthree\nx\tone\n"}
    assert read(files, group=True) == [("x", ("one", "three")), ("y", ("two",))]
    printed = [
        command("data", tmp_path / "a.tsv", "--jsonl", *flag) for flag in (["--no-group"], [])
    ]
    assert [text.count("\n") for text in printed] == [4, 2]


@pytest.mark.parametrize(
    ("name", "content", "number"),
    [
        ("a.jsonl", '{"source": " x ", "references": "y", "n": 1.50}\n', 1.5),
        ("a.tsv", "source\treferences\tn\n x \ty\t1.50\n", "1.50"),
    ],
)
def test_other_columns_are_kept_only_on_request_and_change_no_hash(tmp_path, name, content, number):
    (tmp_path / name).write_text(content)
    plain, whole = (kind(data=tmp_path / name).read() for kind in (UserData, UserDataWithColumns))
    assert columns_of(whole.splits["all"][0]) == {"prompt": " x ", "n": number}
    assert (columns_of(plain.splits["all"][0]), plain.hashes) == ({}, whole.hashes)
