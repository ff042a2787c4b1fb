"""Chats and code, against the text that the library's template or the joined row gives."""

import json

import gymnasium as gym
import pytest
import transformers

from seqgym import UsageError
from seqgym.config.options import TrainOptions
from seqgym.data.examples import columns_of
from seqgym.data.vocabularies import tokenizer_from_json
from seqgym.studies.resolver import Resolver
from tests.tiny_models import byte_level

TURNS = (
    "{% if tools %}{{ tools | tojson }}{% endif %}"
    "{% for m in messages if m.role != 'observation' %}<turn>{{ m.role }}\n"
    "{{ OPENING if m.role == 'assistant' and '</think>' not in m.content }}{{ m.content }}</s>"
    "{% endfor %}{{ '<turn>assistant\n' + ASKING if add_generation_prompt }}"
)
TOOLS = [{"type": "function", "function": {"name": "tide"}}]


def template(opening="", asking=""):
    return TURNS.replace("OPENING", repr(opening)).replace("ASKING", repr(asking))


def chat(**contents):
    return [{"role": role, "content": content} for role, content in contents.items()]


def nothing(completions, **_):
    return [0] * len(completions)


@pytest.fixture
def load(tmp_path):
    """A task of these rows, and the library's tokenizer."""

    def load(rows, template=None, **keywords):
        theirs = byte_level()
        theirs.add_special_tokens({"eos_token": "</s>"})
        theirs.add_tokens(["<turn>", "<think>", "</think>"], special_tokens=True)
        theirs.chat_template = template
        theirs.save_pretrained(tmp_path)
        transformers.LlamaConfig().save_pretrained(tmp_path)
        keywords = {"metric": nothing if keywords.get("target") == "none" else "exact"} | keywords
        env = gym.make(
            "seqgym/Text-v1", data=rows, split="all", tokenizer=f"hf:{tmp_path}", **keywords
        )
        return env.unwrapped.task, theirs

    return load


def spelt(task, theirs):
    return theirs.decode([*task.sources("all")[0], *task.targets("all")[0]])


@pytest.mark.parametrize("tools", [TOOLS, json.dumps(TOOLS)])
def test_a_rows_tools_and_system_reach_the_template(load, tools):
    messages = chat(user="a", assistant="b")
    task, theirs = load([{"messages": messages, "tools": tools, "system": "c"}], template())
    whole = theirs.apply_chat_template(chat(system="c") + messages, TOOLS, tokenize=False)
    assert spelt(task, theirs) == whole


@pytest.mark.parametrize("system", ["c", [{"type": "text", "text": "c"}]])
def test_so_do_those_beside_a_plain_prompt(load, system):
    row = {"system": system, "tools": TOOLS, "prompt": "a", "completion": "b"}
    task, theirs = load([row], template(), source="prompt", target="completion")
    messages = chat(system="c", user="a", assistant="b")
    assert spelt(task, theirs) == theirs.apply_chat_template(messages, TOOLS, tokenize=False)


def test_only_a_chat_model_reads_a_tables_system_and_a_reward_still_gets_text(load, tmp_path):
    (path := tmp_path / "a.csv").write_text("system,prompt,completion\nc,a,b\nd,a,e\n")
    keys = {"source": "prompt", "target": "completion", "metric": nothing}
    task, theirs = load(path, template(), **keys)
    assert spelt(task, theirs).startswith("<turn>system\nc</s><turn>user\na</s>")
    assert [columns_of(each)["prompt"] for each in task.split("all")] == ["a", "a"]
    keys["metric"] = "exact"
    ours = gym.make("seqgym/Text-v1", data=path, split="all", **keys)
    assert ours.unwrapped.task.split("all") == (("a", ("b", "e")),)


def test_what_a_template_writes_only_on_the_last_turn_is_kept(load):
    last = (
        "{% for m in messages if m.role != 'system' %}"
        "{{ messages[0].content if loop.last and m.role == 'user' }}[{{ m.content }}]{% endfor %}"
    )
    task, theirs = load([{"messages": chat(system="c", user="a", assistant="b")}], last)
    assert theirs.decode(task.sources("all")[0]) == "c[a]"


def test_references_shape_the_prompt_only_if_they_are_imitated(load, tmp_path):
    rows = [{"prompt": chat(user=letter), "answer": letter * 2} for letter in "abcdefghij"]
    _, theirs = load(rows, template("<think></think>"))
    for agents, end in [(["reinforce"], "assistant\n"), (["reinforce", "mle"], "</think>")]:
        options = TrainOptions(data=rows, model=f"hf:{tmp_path}", metric=nothing)
        for config in Resolver(options).with_one_start(agents):
            assert theirs.decode(config.mdp.task.sources("train")[0]).endswith(end)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": chat(user="a", assistant="b"), "documents": ["c"]}, "has 'documents'"),
        ({"prompt": "a", "completion": chat(tool="c", assistant="b")}, "several turns"),
        (
            {"prompt": "a", "completion": [{"role": "assistant", "content": "", "thinking": "c"}]},
            "a reply with thinking",
        ),
    ],
)
def test_no_part_of_a_row_is_dropped(load, row, message):
    with pytest.raises(UsageError, match=message):
        load([row], template())


@pytest.mark.parametrize("target", ["c", "none"])
def test_the_columns_of_a_source_keep_their_white_space(load, target):
    row = {"a": "import x\n", "b": "    def f():\n", "c": "        return"}
    task, theirs = load([row], source="a,b", target=target)
    assert theirs.decode(task.sources("all")[0]) == row["a"] + row["b"]
    assert task.split("all")[0].source == "import x def f():"


@pytest.mark.parametrize("reply", ["b", "    b", "<think>\nc</think>b"])
@pytest.mark.parametrize(
    ("opening", "asking"), [("<think>\n</think>\n", "<think>\n"), ("</think>", ""), ("", "<think>")]
)
def test_a_source_and_its_reference_spell_the_whole_chat(load, opening, asking, reply):
    messages = chat(user="a", assistant=reply)
    task, theirs = load([{"messages": messages}], template(opening, asking))
    assert spelt(task, theirs) == theirs.apply_chat_template(messages, tokenize=False)
    stored = tokenizer_from_json(task.source_tokenizer.to_json())
    assert stored.encode("a") == task.sources("all")[0].tolist()


def test_prompts_alone_get_the_generation_prompt_and_a_prefill_goes_on(load):
    rows = [{"prompt": chat(user="a")}, {"prompt": chat(user="a", assistant="b:")}]
    task, theirs = load(rows, template(asking="<think>"), target="none")
    texts = [theirs.decode(task.sources("all")[place]) for place in range(2)]
    assert texts == [f"<turn>user\na</s><turn>assistant\n{end}" for end in ("<think>", "b:")]


CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "tide"}}]}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([chat(user="a", observation="b", assistant="c")], "leaves out the role 'observation'"),
        ([[*chat(user="a"), CALL, *chat(tool="b", assistant="c")]], "leaves out tool_calls"),
        ([[*chat(user="a"), CALL | {"content": "b"}]], "a reply with tool_calls"),
        ([chat(user="a", assistant=x) for x in ("b", "<think></think>b")], "1 of 2 references"),
    ],
)
def test_a_chat_that_would_be_misread_is_refused(load, rows, message):
    with pytest.raises(UsageError, match=message):
        load([{"messages": each} for each in rows], template("<think></think>"), group=False)


def test_tags_are_tokens_and_the_marks_of_turns_are_text(load):
    text = "<think>a</think><turn>b</s>"
    task, theirs = load([(text, text)], template("<think></think>"))
    target = task.target_tokenizer
    ids = target.encode(text)
    special = [theirs.decode(id_) for id_ in ids if id_ in theirs.added_tokens_decoder]
    assert special == ["<think>", "</think>"]
    assert target.decode(ids) == target.completion([*ids, target.eos_id]) == text


def test_outside_the_template_a_sources_marks_are_tokens(load):
    text = "<turn>user\na</s><turn>assistant\n"
    task, theirs = load([text], template(), chat_template=False, target="none")
    assert task.sources("all")[0].tolist() == theirs(text).input_ids


@pytest.mark.parametrize(
    ("prompt", "completion"),
    [("def f():\n\n", "    a\n    b\n"), ("  if a:", "\n\tb"), ("The cat", " sat")],
)
def test_a_prompt_and_its_completion_spell_the_joined_text(load, prompt, completion):
    task, theirs = load([{"prompt": prompt, "completion": completion}])
    assert spelt(task, theirs) == f"{prompt}{completion}</s>"
    assert task.source_tokenizer.encode(prompt) == task.sources("all")[0].tolist()
    assert task.split("all")[0].references == (completion.strip(),)
    written = task.target_tokenizer.output(task.targets("all")[0].tolist())
    assert written == ("sat" if completion == " sat" else completion.rstrip())


def test_a_stored_tokenizer_has_the_same_hash_and_encodes_as_it_did(load):
    task, theirs = load([("a", "b")], template("<think></think>", "<think>"))
    new = task.source_tokenizer, task.target_tokenizer
    states = [json.loads(each.to_json()) for each in new]
    source, target = (tokenizer_from_json(json.dumps(x | {"encoding": None})) for x in states)
    assert (source, target) == new
    assert source.encode("a") == theirs("<turn>user\na</s><turn>assistant\n<think>").input_ids
    assert target.encode("  <think>") == theirs("<think>", split_special_tokens=True).input_ids
