"""Peak memory of an update over 32,000 tokens of vocabulary, with and without chunks. Linux only.

    python benchmarks/logits_memory.py

The model is small and its random weights write to the length cap, so the logits are nearly all of
the memory. Each figure is from a process of its own, with the allocator settings of the command.
"""

import argparse
import json
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from timing import show_machine

from seqgym.core.process import tune_allocator

VOCABULARY, SAMPLES, LENGTH = 32_000, 8, 32


def write_corpus(folder):
    words = np.random.default_rng(0).permutation(VOCABULARY).reshape(-1, 8)
    lines = [json.dumps({"source": "a", "target": " ".join(f"w{n}" for n in row)}) for row in words]
    for split, kept in [("train", lines), ("valid", lines[:2]), ("test", lines[:2])]:
        (folder / f"{split}.jsonl").write_text("\n".join(kept))


def measure(folder, agent, sources, in_chunks):
    """The megabytes that an update adds to the process's peak, and its seconds."""
    tune_allocator()
    import torch

    from seqgym.config.options import TrainOptions
    from seqgym.config.resolving import resolve
    from seqgym.decoding import chunks
    from seqgym.training.agent_learner import AgentLearner
    from seqgym.training.setup import TrainingSetup

    torch.set_num_threads(1)
    chunks.MOST_SCORES = chunks.MOST_SCORES if in_chunks else 2**62
    options = TrainOptions(
        data=folder,
        tokenizer=f"word:size={VOCABULARY}",
        max_length=LENGTH,
        model="transformer:width=32,encoder_layers=1,decoder_layers=1",
        agent=f"{agent}{',' if ':' in agent else ':'}samples={SAMPLES},mle_weight=0",
        warm_start_updates=0,
        device="cpu",
    )
    setup = TrainingSetup(resolve(options))
    assert len(setup.policy.tokenizer) == VOCABULARY
    learner = AgentLearner(setup.agent(setup.config.agent), setup.config.agent.schedule)
    learner.learn_from(setup.world.batch(np.arange(1)), learner.schedule.updates)
    before, start = resident(), time.perf_counter()
    learner.learn_from(setup.world.batch(np.arange(sources)), learner.schedule.updates)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return (peak - before) / 1e6, time.perf_counter() - start


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--agent", default="reinforce")
    parser.add_argument("--sources", type=int, nargs="+", default=[8, 32, 64])
    args = parser.parse_args()

    show_machine("torch")
    print(f"\n{args.agent}: what an update adds to the peak, in chunks and whole")
    context = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        write_corpus(Path(folder))
        for sources in args.sources:
            jobs = [pool.submit(measure, folder, args.agent, sources, on) for on in (True, False)]
            figures = "".join("{:10,.0f} MB {:5.1f} s".format(*job.result()) for job in jobs)
            print(f"  {sources * SAMPLES * LENGTH:7,} tokens{figures}", flush=True)


if __name__ == "__main__":
    main()
