"""Sampled tokens per second of whole updates, beside TRL and a plain Hugging Face loop.

    MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000 python benchmarks/update.py
    python benchmarks/update.py --device cuda --models graphs gpt2

An update samples, pays BLEU, scores, and takes one step of GRPO. All sides run in turn in one
process, so they share its threads and allocator, and all get the same batches of Multi30k. Those
allocator settings help the peers most, since they make the most large tensors.
"""

import argparse
import os
import shutil
import tempfile
import warnings
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import count as counting
from itertools import islice
from pathlib import Path
from unittest import mock

import numpy as np
import peers
import tokenizers
import torch
import transformers
from timing import in_turn, require, show, show_machine

from seqgym.agents.losses import has_any
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.core.devices import seeded
from seqgym.models.prefix_tree import PrefixTree
from seqgym.training.agent_learner import AgentLearner
from seqgym.training.setup import TrainingSetup

PEERS = {"trl": ("TRL", peers.Trl), "plain": ("plain loop", peers.PlainLoop)}
# It has as many weights as the GPT-2, besides their embeddings.
EQUAL_TRANSFORMER = "transformer:width=128,heads=4,encoder_layers=2,decoder_layers=2"
GPT2_WORK = ("{source} =", (16, 8, 20))
GPT2_WARM_START = "updates=1500,batch_size=32,optimizer=muon,learning_rate=4e-3,label_smoothing=0"


@dataclass(frozen=True)
class Work:
    model: str
    prompt: str
    sources: int
    samples: int
    max_length: int
    device: torch.device
    precision: str
    env: str = "Multi30kEnDe-v0"

    @classmethod
    def of(cls, model, prompt, shape, args):
        return cls(model, prompt, *shape, args.device, args.precision, args.env)

    def options(self, **more):
        keys = {"env": self.env, "model": f"hf:{self.model}", "tokenizer": f"hf:{self.model}"}
        keys |= {"prompt": self.prompt, "max_length": self.max_length}
        return TrainOptions(**keys | more, device=str(self.device), precision=self.precision)


class Ours:
    def __init__(self, work, agent="grpo:passes=1,minibatches=1", shares=True, **more):
        agent = {"name": agent, "samples": work.samples, "learning_rate": peers.LEARNING_RATE}
        self.setup = TrainingSetup(resolve(work.options(agent=agent, warm_start_updates=0, **more)))
        self.setup.warm_policy = replace(self.setup.warm_policy, shares_prefixes=shares)
        phase = self.setup.config.agent
        self.learner = AgentLearner(self.setup.agent(phase), phase.schedule)
        self.episodes = work.sources * work.samples

    def __call__(self, batches):
        world = self.setup.world
        start = peers.clock(world.device)
        with self.setup.in_precision():
            logs = [self.learner.learn_from(world.batch(indices), 1)[0] for indices in batches]
        seconds = peers.clock(world.device) - start
        return sum(log["length"].item() for log in logs) * self.episodes / seconds

    def stages(self, batches):
        """The share of the time that each stage takes. A graph's replay cannot be cut up."""
        agent, seconds, device = self.learner.agent, Counter(), self.setup.world.device

        def timed(name, function, *arguments):
            seconds[name] -= peers.clock(device)
            result = function(*arguments)
            seconds[name] += peers.clock(device)
            return result

        places = [(agent, "collect"), (agent.world, "compute_rewards")]
        places += [(agent, "loss"), (torch.Tensor, "backward")] * (device.type == "cpu")
        with ExitStack() as patches:
            for owner, name in places:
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
        return {name: part / seconds["all"] for name, part in parts.items() if part}

    def computed(self, batches):
        """The share of the sampled tokens that are distinct prefixes, and that are scored."""
        counts = np.zeros(3)
        for indices in batches:
            with torch.no_grad():
                rollout = self.learner.agent.collect(self.setup.world.batch(indices))
            is_own = PrefixTree.of(rollout.tokens.cpu(), rollout.mask.cpu()).is_own
            is_used = has_any(rollout.advantages, rollout.mask).cpu()
            counts += [int(each.sum()) for each in (rollout.mask, is_own, is_own[is_used])]
        return dict(zip(["distinct", "scored"], counts[1:] / counts[0], strict=True))

    def in_products(self, batches):
        """The share of torch's time on the CPU that multiplies by the weights."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            self(batches)
        times = {event.key: event.self_cpu_time_total for event in profile.key_averages()}
        return (times["aten::mm"] + times.get("aten::addmm", 0)) / sum(times.values())


def save_gpt2(folder, env, vocabulary):
    """Random weights, and byte-level pieces: learnt from the corpus, or with 0 GPT-2's own."""
    tokenizer = transformers.GPT2Tokenizer()
    if vocabulary:
        examples = resolve(TrainOptions(env=env, device="cpu")).mdp.examples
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
    in_turn(sides, 4 * (work.device.type == "cuda"))  # A graph is in use from its third call.
    sides |= {name: partial(kind(work), texts) for name, kind in map(PEERS.get, rivals)}
    in_turn(sides, 1)  # The first call compiles, and fills the allocator.
    shape = f"{work.sources} sources x {work.samples} samples of at most {work.max_length} tokens"
    ratio = show(f"{title}: {shape}", in_turn(sides, args.repeats), "tokens/s", len(ours))
    for name, side in ours.items():
        model = side.setup.model
        tables = {each.weight for each in model.modules() if isinstance(each, torch.nn.Embedding)}
        size = sum(weight.numel() for weight in {*model.parameters()} - tables)
        shares = side.stages(batches)
        if work.device.type == "cpu":
            shares["of all these, matrix products"] = side.in_products(batches[:1])
            shares |= {f"tokens {kind}": share for kind, share in side.computed(batches).items()}
        print(f"  {name}, {size:,} weights besides its embeddings:")
        print("   ", ", ".join(f"{stage} {share:.1%}" for stage, share in shares.items()))
    return ratio


def gpt2(args):
    with tempfile.TemporaryDirectory() as folder:
        save_gpt2(folder, args.env, args.vocabulary)
        work = Work.of(folder, *GPT2_WORK, args)
        ours = {"our GPT-2": Ours(work), "our transformer": Ours(work, model=EQUAL_TRANSFORMER)}
        return compare("GPT-2 of 4 layers and width 128", work, ours, args.peers, args)


def trained_gpt2(args):
    """The same model after a warm start, which is kept in the folder --work."""
    folder = args.work / f"gpt2-{Path(args.env).name}-{args.vocabulary}"
    if not folder.is_dir():
        with tempfile.TemporaryDirectory() as untrained:
            save_gpt2(untrained, args.env, args.vocabulary)
            options = Work.of(untrained, *GPT2_WORK, args).options(warm_start=GPT2_WARM_START)
            setup = TrainingSetup(resolve(options))
            learner = setup.trainer(setup.config.warm_start).learner
            for update in range(1, learner.schedule.updates + 1):
                learner.learn(update)
            setup.model.network.save_pretrained(untrained)
            shutil.copytree(untrained, folder)
    work = Work.of(str(folder), *GPT2_WORK, args)
    return compare("GPT-2, trained", work, {"our GPT-2": Ours(work)}, args.peers, args)


def nothing_shared(args):
    """Random weights share next to no prefix, and with a constant reward no source is left out."""
    with tempfile.TemporaryDirectory() as folder:
        save_gpt2(folder, args.env, args.vocabulary)
        work = Work.of(folder, *GPT2_WORK, args)
        batches = np.arange(args.updates * work.sources).reshape(args.updates, -1)
        models = {"GPT-2": f"hf:{folder}", "transformer": EQUAL_TRANSFORMER, "lstm": "lstm"}
        for title, model in models.items():
            sides = {
                name: partial(Ours(work, "constant-reward", shares, model=model), batches)
                for name, shares in [("shared", True), ("plain", False)]
            }
            in_turn(sides, 1)
            show(f"Nothing to share: {title}", in_turn(sides, args.repeats), "tokens/s")


def t5(args):
    """TRL trains no encoder-decoders."""
    prompt = "translate English to German: {source}"
    work = Work.of("google-t5/t5-small", prompt, (8, 4, 64), args)
    return compare("t5-small", work, {"ours": Ours(work)}, ["plain"], args)


def graphs(args):
    """The default `reinforce` after a short warm start, with CUDA graphs and without.

    Both sides meet the same new batches in each turn, so the time includes any late capture.
    """

    def updates_per_minute(setup, learner, numbers, count=10 * args.updates):
        start = peers.clock(args.device)
        for update in islice(numbers, count):
            with seeded([update], args.device), setup.in_precision():
                learner.learn(update)
        return 60 * count / (peers.clock(args.device) - start)

    agent = {"name": "reinforce", "learning_rate": peers.LEARNING_RATE, "updates": 10**6}
    keys = {"env": "Multi30kDeEn-v0", "agent": agent, "warm_start_updates": 200 * args.updates}
    keys |= {"device": str(args.device), "precision": args.precision}
    fast, eager = (
        TrainingSetup(resolve(TrainOptions(**keys, cuda_graph=x))) for x in (True, False)
    )
    warm_start = fast.trainer(fast.config.warm_start).learner
    updates_per_minute(fast, warm_start, counting(1), warm_start.schedule.updates)
    eager.model.load_state_dict(fast.model.state_dict())
    sides = {
        name: partial(
            updates_per_minute, each, each.trainer(each.config.agent).learner, counting(1)
        )
        for name, each in [("graphs", fast), ("--no-cuda-graph", eager)]
    }
    in_turn(sides, 3)
    return show("reinforce on Multi30kDeEn", in_turn(sides, args.repeats), "updates/min")


MODELS = {"gpt2": gpt2, "trained": trained_gpt2, "nothing-shared": nothing_shared, "t5": t5}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", choices=[*MODELS, "graphs"], default=list(MODELS))
    parser.add_argument("--env", default=Work.env)
    parser.add_argument("--work", type=Path, default=Path("runs/benchmark"))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--vocabulary", type=int, default=8000, help="0 takes GPT-2's own")
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--precision", choices=["float32", "bf16"], default="float32")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--updates", type=int, default=2, help="in one repeat")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--target", type=float, help="fail if the last model's ratio is lower")
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    warnings.filterwarnings(
        "ignore", ".*(imitated only that far|more than max_length|is deprecated)"
    )
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    show_machine("torch", "transformers", *{"trl"} & {*args.peers})
    card = torch.cuda.get_device_name(args.device) if args.device.type == "cuda" else "CPU"
    print(f"{card}, {args.precision}, threads: {args.threads}")
    print("Allocator:", {k: v for k, v in os.environ.items() if k.startswith("MALLOC_")} or "as is")
    for name in args.models:
        ratio = MODELS.get(name, graphs)(args)
    if args.target:
        require(ratio, args.target)


if __name__ == "__main__":
    main()
