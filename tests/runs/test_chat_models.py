"""Chat templates and several stop ids, against the library's `generate`."""

import pickle
import re

import cloudpickle
import gymnasium as gym
import pytest
from stable_baselines3 import A2C

import seqgym
from seqgym import UsageError, sb3
from seqgym.decoding.policy import Policy
from seqgym.decoding.text import decode_texts
from seqgym.envs.config import parse_keywords
from seqgym.models.registry import Architecture
from tests.support import ROOT, interrupting, play, same_weights, world_of
from tests.tiny_models import CHAT_WORDS, from_pretrained

EOS, DONE = 0, 1
SOURCES = [f"{x} {y}" for x in "abcdef" for y in "abc"]
PAIRS = [(text, text) for text in SOURCES]
SHORT = {"data": PAIRS, "metric": "edit", "max_length": 8, "updates": 2, "quiet": True}
SHORT |= {"agent": "reinforce:batch_size=2,samples=2,evaluations=2", "device": "cpu"}
AS_RELEASED = {"chat_template": False, "stop_ids": []}


def user(text):
    return [{"role": "user", "content": text}]


def generated(spec, chats, length):
    """Each text, and the id that ended it."""
    (model, tokenizer), found = from_pretrained(spec), []
    for messages in chats:
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        ids = model.generate(**inputs, max_new_tokens=length)[0, inputs["input_ids"].shape[1] :]
        found.append((tokenizer.decode(ids, skip_special_tokens=True).strip(), int(ids[-1])))
    return found


def read(spec, data=PAIRS, **keywords):
    env = gym.make("seqgym/Text-v0", data=data, split="all", tokenizer=spec, **keywords)
    return " ".join(CHAT_WORDS[token] for token in env.unwrapped.task.sources("all")[0])


@pytest.mark.filterwarnings("error::UserWarning:seqgym")
def test_a_run_and_its_export_write_what_generate_does(pretrained, tmp_path):
    run = seqgym.train(**SHORT, model=f"{pretrained('chat')}:lora=2", out=tmp_path / "run")
    chats = [*map(user, SOURCES), [{"role": "system", "content": "f"}, *user("a")]]
    texts, ends = zip(*generated(pretrained("chat"), chats, 8), strict=True)
    assert seqgym.load(run, weights="warm_start").decode([*SOURCES, chats[-1]]) == [*texts]
    assert DONE in ends
    exported = generated(run.export(tmp_path / "out"), chats, 8)
    assert run.decode(chats) == [text for text, _ in exported]
    assert sorted(from_pretrained(tmp_path / "out")[0].generation_config.eos_token_id) == [
        EOS,
        DONE,
    ]


@pytest.mark.slow
@pytest.mark.download
def test_smollm_writes_what_generate_does(pretrained):
    spec, chats = (
        pretrained("HuggingFaceTB/SmolLM2-135M-Instruct"),
        [user("Say hello."), user("2 + 2 =")],
    )
    world = world_of("Copy-v0", tokenizer=spec, max_length=12, length=1)
    source, target = world.mdp.task.source_tokenizer, world.mdp.task.target_tokenizer
    policy = Policy(Architecture.from_table({"name": spec}).make(source, target), target, 12)
    ours = decode_texts(policy, source, [chat[0]["content"] for chat in chats])
    assert ours == [text for text, _ in generated(spec, chats, 12)]


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({}, "<turn> user a a <done> <turn> assistant"),
        ({"prompt": "{source} f"}, "a a f"),
        (
            {"prompt": "{source} f", "chat_template": True},
            "<turn> user a a f <done> <turn> assistant",
        ),
        ({"data": [("b <done> c", "a")]}, "<turn> user b c <done> <turn> assistant"),
    ],
)
def test_the_template_is_used_unless_a_prompt_is_given(pretrained, keywords, expected):
    assert read(pretrained("chat"), **keywords) == expected


def test_messages_outside_the_template_get_a_warning(pretrained):
    with pytest.warns(UserWarning, match="chat_template=true"):
        assert read(pretrained("chat"), [(user("a b"), "c")], prompt="{source} f") == "a b f"


def test_a_released_zip_keeps_its_prompt_and_its_end(pretrained, tmp_path):
    path = ROOT / "tests" / "fixtures" / "format-1" / "chat.zip"
    keywords = {
        "data": PAIRS,
        "tokenizer": pretrained("chat"),
        "prompt": "{source} f",
        "metric": "edit",
    }
    assert A2C.load(path).observation_space.tokenizers[1].stop_ids == (EOS,)
    with pytest.raises(ValueError, match=r"chat_template=False, stop_ids=\[0\]"):
        A2C.load(path, sb3.make_vec_env("Text-v0", 2, **keywords))
    model = A2C.load(path, sb3.make_vec_env("Text-v0", 2, **keywords | AS_RELEASED)).learn(4)
    assert sb3.export(model, tmp_path).tokenizers == model.observation_space.tokenizers
    assert b"huggingface" not in cloudpickle.dumps(model.observation_space)  # It holds no code.


def test_a_built_in_cards_prompt_goes_into_the_template():
    card = gym.spec("seqgym/SciTldr-v0").kwargs
    assert [parse_keywords(card | k)[0].chat_template for k in ({}, {"prompt": "{source}"})] == [
        None,
        False,
    ]


def test_any_end_id_ends_an_episode_and_references_end_the_turn(pretrained):
    env = gym.make(
        "seqgym/Text-v0", data=PAIRS, split="all", tokenizer=pretrained("chat"), metric="exact"
    )
    *words, end = env.unwrapped.task.targets("all")[0].tolist()
    assert end == DONE
    assert play(env, [*words, EOS]) == play(env, [*words, DONE]) == [0, 0, 1]
    play(env, words)
    assert env.unwrapped.oracle().nonzero()[0].tolist() == [DONE]


def test_a_stored_run_keeps_the_prompt_and_the_end_that_it_had(pretrained, tmp_path):
    options = SHORT | {"model": pretrained("chat"), "prompt": None}
    with pytest.warns(UserWarning, match="drops line breaks"):
        old = seqgym.train(**options, env_options=AS_RELEASED, out=tmp_path / "old")
    source, target = pickle.loads(pickle.dumps(old.tokenizers))  # As in SB3's files.
    assert (source.encode("a b"), target.stop_ids) == ([6, 7], (EOS,))

    stop = [interrupting("agent", 1)]
    with pytest.raises(KeyboardInterrupt):
        seqgym.train(**options, env_options=AS_RELEASED, out=tmp_path / "cut", callbacks=stop)
    config = tmp_path / "cut" / "config.toml"  # Format 1 did not store those keywords.
    text, count = re.subn(r"(chat_template|stop_ids) = .*", "", config.read_text("utf-8"))
    assert count == 2
    config.write_text(text.replace("format = 2", "format = 1"), "utf-8")
    assert same_weights(old, seqgym.train(**options, out=tmp_path / "cut", resume=True))
    further = seqgym.train(**SHORT, init=old, out=tmp_path / "further")
    assert further.tokenizers == old.tokenizers


def test_mistakes_are_explained(pretrained):
    for spec, keywords, message in [
        (pretrained("chat"), {"data": [([{"role": "robot", "content": "a"}], "b")]}, "no robots"),
        (pretrained("chat"), {"stop_ids": [99]}, "no token 99"),
        (pretrained("gpt2"), {"chat_template": True}, "has no chat template"),
        ("word", {"chat_template": True}, "need a Hugging Face model"),
    ]:
        with pytest.raises(UsageError, match=message):
            read(spec, **keywords)
