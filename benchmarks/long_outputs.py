"""Seconds and peak memory of one update on 8 long outputs, each agent in a process of its own.

    python benchmarks/long_outputs.py --agents actor-critic reinforce --lengths 100 1000

The model has random weights and may not end an output, so each has the whole length.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

AGENTS = [
    *("mle", "reinforce", "a2c", "ppo", "grpo", "mixer", "actor-critic:pretrain=0", "mrt"),
    *("sequence-nll", "hinge", "cost-hinge", "bso", "scheduled-sampling", "dagger", "raml"),
]


def measure(agent, length):
    import torch

    from seqgym.config.options import TrainOptions
    from seqgym.config.resolving import resolve
    from seqgym.core.allocator import tune_allocator
    from seqgym.training.setup import TrainingSetup

    tune_allocator()
    torch.set_num_threads(1)
    task = {"env": "Copy-v0", "env_options": {"length": length, "min_length": length}}
    config = resolve(TrainOptions(**task, max_length=length, agent=agent, device="cpu"))
    setup = TrainingSetup(config)
    model, end = setup.model, config.mdp.task.target_tokenizer.eos_id
    ban, logits = torch.zeros(len(model.embedding.weight)), model.logits
    ban[end] = -30
    type(model).logits = lambda own, hidden: logits.__func__(own, hidden) + ban
    learner = setup.trainer(config.agent).learner
    batch = setup.world.batch(
        setup.world.spread(max(1, 8 // getattr(config.agent.settings, "samples", 1)))
    )
    for _ in range(2):  # The first compiles.
        start = time.process_time()
        learner.learn_from(batch, 1)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--agents", nargs="+", default=AGENTS)
    parser.add_argument("--lengths", nargs="+", type=int, default=[100, 1000])
    args = parser.parse_args()
    for agent in args.agents:
        cells = []
        for length in args.lengths:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                seconds, peak = pool.submit(measure, agent, length).result()
            cells.append(f"{length} tokens: {seconds:6.2f} s, {peak:.2f} GB")
        print(f"{agent:24}", *cells, sep="   ", flush=True)


if __name__ == "__main__":
    main()
