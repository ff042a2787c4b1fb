"""Sampled tokens per second of whole updates, beside TRL and a plain Hugging Face loop.

    MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000 python benchmarks/update.py
    python benchmarks/update.py --device cuda --peers plain

An update samples, pays BLEU, scores, and takes one step of GRPO. All sides run in turn in one
process, so they share its threads and allocator, and all get the same batches of Multi30k. Those
allocator settings help the peers most, since they make the most large tensors.
"""

import argparse
import os
import tempfile
import warnings
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from unittest import mock

import numpy as np
import peers
import tokenizers
import torch
import transformers
from timing import in_turn, show, show_machine

from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.training.agent_learner import AgentLearner
from seqgym.training.setup import TrainingSetup

ENV = "seqgym/Multi30kEnDe-v0"
PEERS = {"trl": ("TRL", peers.Trl), "plain": ("plain loop", peers.PlainLoop)}
# It has as many weights as the GPT-2, besides their embeddings.
EQUAL_TRANSFORMER = "transformer:width=128,heads=4,encoder_layers=2,decoder_layers=2"


@dataclass(frozen=True)
class Work:
    model: str
    prompt: str
    sources: int
    samples: int
    max_length: int
    device: torch.device
    precision: str


class Ours:
    def __init__(self, work, model=None, **more):
        keys = f"passes=1,minibatches=1,samples={work.samples},learning_rate={peers.LEARNING_RATE}"
        options = TrainOptions(
            env=ENV,
            model=model or f"hf:{work.model}",
            tokenizer=f"hf:{work.model}",
            prompt=work.prompt,
            max_length=work.max_length,
            agent=f"grpo:{keys}",
            warm_start_updates=0,
            device=str(work.device),
            precision=work.precision,
            **more,
        )
        self.setup = TrainingSetup(resolve(options))
        phase = self.setup.config.agent
        self.learner = AgentLearner(self.setup.agent(phase), phase.schedule)
        self.episodes = work.sources * work.samples

    def __call__(self, batches):
        world = self.setup.world
        start = peers.clock(world.device)
        with self.setup.accelerated():
            logs = [self.learner.learn_from(world.batch(indices), 1)[0] for indices in batches]
        seconds = peers.clock(world.device) - start
        return sum(log["length"].item() for log in logs) * self.episodes / seconds

    def stages(self, batches):
        """The share of the time that each stage of an update takes."""
        agent, seconds, device = self.learner.agent, Counter(), self.setup.world.device

        def timed(name, function, *arguments):
            seconds[name] -= peers.clock(device)
            result = function(*arguments)
            seconds[name] += peers.clock(device)
            return result

        places = [(agent, "collect"), (agent.world, "compute_rewards"), (agent, "loss")]
        with ExitStack() as patches:
            for owner, name in [*places, (torch.Tensor, "backward")]:
                stage = partial(timed, name, getattr(owner, name))
                patches.enter_context(mock.patch.object(owner, name, lambda *a, f=stage: f(*a)))
            timed("all", self, batches)
        parts = {
            "sampling": seconds["collect"] - seconds["compute_rewards"],
            "rewards": seconds["compute_rewards"],
            "scoring": seconds["loss"],
            "gradient": seconds["backward"],
        }
        parts["step"] = seconds["all"] - sum(parts.values())
        return {name: part / seconds["all"] for name, part in parts.items()}

    def in_products(self, batches):
        """The share of torch's time on the CPU that multiplies by the weights."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            self(batches)
        times = {event.key: event.self_cpu_time_total for event in profile.key_averages()}
        return (times["aten::mm"] + times.get("aten::addmm", 0)) / sum(times.values())


def save_gpt2(folder, vocabulary):
    """Random weights, and byte-level pieces: learnt from the corpus, or with 0 GPT-2's own."""
    tokenizer = transformers.GPT2Tokenizer()
    if vocabulary:
        examples = resolve(TrainOptions(env=ENV, device="cpu")).mdp.examples
        texts = [f"{example.source} {example.references[0]}" for example in examples]
        alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
        keys = {"initial_alphabet": alphabet, "show_progress": False}
        tokenizer = tokenizer.train_new_from_iterator([texts], vocabulary, **keys)
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")
    ends = dict.fromkeys(["bos_token_id", "eos_token_id"], tokenizer.eos_token_id)
    sizes = {"n_layer": 4, "n_embd": 128, "n_head": 4, "n_positions": 256}
    config = transformers.GPT2Config(vocab_size=len(tokenizer), **sizes, **ends)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def compare(title, work, ours, rivals, args):
    examples = next(iter(ours.values())).setup.world.mdp.examples
    shape = (args.updates, work.sources)
    batches = np.random.default_rng(0).choice(len(examples), shape, replace=False)
    texts = [[examples[index] for index in indices] for indices in batches]
    sides = {name: partial(side, batches) for name, side in ours.items()}
    sides |= {name: partial(kind(work), texts) for name, kind in map(PEERS.get, rivals)}
    in_turn(sides, 1)  # The first call compiles, captures graphs and fills the allocator.
    shape = f"{work.sources} sources x {work.samples} samples of at most {work.max_length} tokens"
    show(f"{title}: {shape}", in_turn(sides, args.repeats), "tokens/s", len(ours))
    for name, side in ours.items():
        model = side.setup.model
        tables = {each.weight for each in model.modules() if isinstance(each, torch.nn.Embedding)}
        size = sum(weight.numel() for weight in {*model.parameters()} - tables)
        shares = side.stages(batches)
        if work.device.type == "cpu":
            shares["of all these, matrix products"] = side.in_products(batches[:1])
        print(f"  {name}, {size:,} weights besides its embeddings:")
        print("   ", ", ".join(f"{stage} {share:.1%}" for stage, share in shares.items()))


def gpt2(args):
    with tempfile.TemporaryDirectory() as folder:
        save_gpt2(folder, args.vocabulary)
        work = Work(folder, "{source} =", 16, 8, 20, args.device, args.precision)
        ours = {"our GPT-2": Ours(work), "our transformer": Ours(work, EQUAL_TRANSFORMER)}
        if args.device.type == "cuda":
            ours["with --cuda-graph"] = Ours(work, EQUAL_TRANSFORMER, cuda_graph=True)
        compare("GPT-2 of 4 layers and width 128", work, ours, args.peers, args)


def t5(args):
    """TRL trains no encoder-decoders."""
    prompt = "translate English to German: {source}"
    work = Work("google-t5/t5-small", prompt, 8, 4, 64, args.device, args.precision)
    compare("t5-small", work, {"ours": Ours(work)}, ["plain"], args)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", choices=["gpt2", "t5"], default=["gpt2", "t5"])
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--vocabulary", type=int, default=8000, help="0 takes GPT-2's own")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--precision", choices=["float32", "bf16"], default="float32")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--updates", type=int, default=2, help="in one repeat")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", ".*(imitated only that far|is deprecated)")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    show_machine("torch", "transformers", *{"trl"} & {*args.peers})
    card = torch.cuda.get_device_name(args.device) if args.device.type == "cuda" else "CPU"
    print(f"{card}, {args.precision}, threads: {args.threads}")
    print("Allocator:", {k: v for k, v in os.environ.items() if k.startswith("MALLOC_")} or "as is")
    for name in args.models:
        {"gpt2": gpt2, "t5": t5}[name](args)


if __name__ == "__main__":
    main()
