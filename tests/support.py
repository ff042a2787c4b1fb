"""What several test modules share."""

import itertools
import json
import os
import random
from pathlib import Path
from unittest import mock

import gymnasium as gym
import pytest
import torch

import seqgym
from seqgym.agents.registry import AGENTS
from seqgym.agents.world import World
from seqgym.core.parts import build_with_parts
from seqgym.core.settings import parse_spec
from seqgym.data.selection import select
from seqgym.decoding.policy import Outputs, Policy
from seqgym.envs import cards
from seqgym.envs.config import EnvConfig, parse_keywords
from seqgym.envs.mdp import load_mdp
from seqgym.models.registry import Architecture
from seqgym.training.trainer import Trainer

ROOT = Path(__file__).parents[1]
DOWNLOADED = ("multi30k", "cogs", "scitldr", "g2p")
CPU = torch.device("cpu")
SMALL = {"name": "transformer", "width": 16, "heads": 2, "encoder_layers": 1, "decoder_layers": 2}
SMALL_SPEC = "transformer:width=16,heads=2,encoder_layers=1,decoder_layers=1"
QUICK = {
    "env": "seqgym/Copy-v0",
    "env_options": "length=5,vocabulary=4",
    "max_length": 8,
    "model": "transformer:width=32,heads=2,encoder_layers=1,decoder_layers=1,dropout=0.1",
    "warm_start": "batch_size=16,evaluations=2",
    "warm_start_updates": 6,
    "agent": "reinforce:batch_size=4,samples=4,evaluations=2",
    "updates": 4,
    "eval_examples": 40,
    "device": "cpu",
    "quiet": True,
}
BRIEF = QUICK | {"env_options": "length=3,vocabulary=4", "max_length": 4, "eval_examples": 12}
"""The same with outputs of half the length, where their length is of no account."""


def shared_data(name):
    """The folder of a public corpus, or a skip."""
    folder = Path(os.environ.get("SEQGYM_DATA", "")) / name
    if "SEQGYM_DATA" not in os.environ or not folder.is_dir():
        pytest.skip(f"needs the corpus {name} under $SEQGYM_DATA")
    return folder


def write_jsonl(path, pairs):
    lines = [json.dumps({"source": source, "target": target}) + "\n" for source, target in pairs]
    path.write_text("".join(lines), encoding="utf-8")
    return path


def conllu(sentences):
    """From lists of (word, UPOS, XPOS)."""
    return "".join(
        "".join(f"{n}\t{w}\t_\t{u}\t{x}\t_\t0\t_\t_\t_\n" for n, (w, u, x) in enumerate(words, 1))
        + "\n"
        for words in sentences
    )


def write_treebank(folder, count=120):
    """Made-up sentences, in which only the word before tells the noun "run" from the verb."""
    nouns = [("the", "DET", "DT"), ("run", "NOUN", "NN")], [("dogs", "NOUN", "NNS")]
    verbs = (
        [("to", "PART", "TO"), ("run", "VERB", "VB")],
        [("we", "PRON", "PRP"), ("run", "VERB", "VBP")],
    )
    draws = random.Random(0)
    parts = (draws.choices([*nouns, *verbs], k=draws.randint(2, 5)) for _ in range(count))
    (folder / "mine.conllu").write_text(conllu(itertools.chain(*each) for each in parts))
    return folder / "mine.conllu"


def text_env(tmp_path, pairs, **keywords):
    data = write_jsonl(tmp_path / "pairs.jsonl", pairs)
    return gym.make("seqgym/Text-v0", data=data, split="all", **keywords)


def play(env, tokens, index=0):
    """The rewards for those actions, or for the words of a text and then its end."""
    tokenizer = env.unwrapped.task.target_tokenizer
    tokens = tokenizer.encode(tokens) + tokenizer.ending if isinstance(tokens, str) else tokens
    env.reset(options={"index": index})
    return [env.step(token)[1] for token in tokens]


def log_of(run, phase="agent"):
    lines = map(json.loads, (Path(run) / "metrics.jsonl").read_text("utf-8").splitlines())
    return [line for line in lines if line["phase"] == phase]


def same_weights(first, second, name="last"):
    return len({(Path(run) / f"{name}.safetensors").read_bytes() for run in (first, second)}) == 1


def mdp_of(env_id, **keywords):
    return load_mdp(*parse_keywords(cards.find(env_id)[1] | keywords))


def world_of(env_id, labelled="all", **keywords):
    mdp = mdp_of(env_id, **keywords)
    return World(mdp, mdp.task.labelled(labelled), CPU)


def tokenizers_for(spec, **keywords):
    """Those of the sources and of the outputs, for a Hugging Face model."""
    return tuple(units.learn() for units in EnvConfig(tokenizer=spec, **keywords).vocabularies())


def policy_for(world, seed=0, temperature=1.0, **model_keys):
    task = world.mdp.task
    torch.manual_seed(seed)
    is_transformer = model_keys.get("name", "transformer") == "transformer"
    small = SMALL | {"decoder_layers": 1} if is_transformer else {"width": 16}
    architecture = Architecture.from_table(small | model_keys)
    model = architecture.make(task.source_tokenizer, task.target_tokenizer)
    return Policy(model, task.target_tokenizer, task.max_length, temperature)


def agent_of(spec, world, policy=None, **parts):
    """With its class's defaults, and no recipe."""
    name, keys = parse_spec(spec)
    settings = build_with_parts(AGENTS[name].Settings, keys | parts, name)
    return AGENTS[name](settings, policy or policy_for(world), world)


def gradients(agent, batch):
    with torch.no_grad():
        experience = agent.collect(batch)
    return torch.autograd.grad(agent.loss(experience).value, agent.policy.model.parameters())


def every_episode(actions, eos_id, cap):
    """Each sequence of `actions` that ends with `eos_id` or at the cap."""
    others = [action for action in actions if action != eos_id]
    for length in range(cap):
        for prefix in itertools.product(others, repeat=length):
            yield (*prefix, eos_id)
    yield from itertools.product(others, repeat=cap)


def every_output(policy):
    """All that a policy can write, as the samples of one source."""
    tokenizer, cap = policy.tokenizer, policy.max_length
    episodes = list(every_episode(policy.allowed.nonzero()[:, 0].tolist(), tokenizer.eos_id, cap))
    tokens = torch.tensor([[[*e, *[tokenizer.pad_id] * (cap - len(e))] for e in episodes]])
    return Outputs(tokens, torch.tensor([[len(e) for e in episodes]]), torch.zeros(tokens.shape))


def train_until_interrupted(update, **options):
    """As if Ctrl-C came just before the agent's checkpoint of that update was written."""
    state = Trainer.state

    def interrupted(trainer):
        if trainer.update == update and not trainer.phase.kind.imitates:
            raise KeyboardInterrupt
        return state(trainer)

    with mock.patch.object(Trainer, "state", interrupted), pytest.raises(KeyboardInterrupt):
        seqgym.train(**options)


def at(phase, update):
    """A callback that ends the phase at that line of the log."""
    return lambda record: (record["phase"], record["update"]) == (phase, update)


def interrupting(phase, update):
    """One that meets Ctrl-C there, after any checkpoint is saved."""

    def interrupt(record):
        if at(phase, update)(record):
            raise KeyboardInterrupt

    return interrupt


def sampled(examples, count):
    """Those that `eval_examples` takes."""
    return select("", examples, count).examples
