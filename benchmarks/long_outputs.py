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
    *("mle", "reinforce", "constant-reward", "a2c", "ppo", "grpo", "mixer"),
    *("actor-critic:pretrain=0", "mrt", "sequence-nll", "perceptron", "hinge", "cost-hinge", "bso"),
    *("soft-beam", "crf", "word-dropout", "scheduled-sampling", "dagger", "raml", "switchout"),
    *("self-training", "co-training:pretrain=0,peer=transformer,peer_width=64"),
    *("sb3-ppo", "sb3-a2c", "sb3-dqn"),
]
TAGGERS = ("crf", "soft-beam")


def forbid_ending(model, end):
    """One unit of the hidden state is held at 1, and only end-of-sequence reads it."""
    model.embedding.weight.data[:, 0] = model.decoder_norm.weight.data[0] = 0
    model.embedding.weight.data[end, 0], model.decoder_norm.bias.data[0] = -30, 1


def measure(agent, length):
    import torch

    from seqgym.config.options import TrainOptions
    from seqgym.config.resolving import resolve
    from seqgym.core.process import tune_allocator
    from seqgym.training.setup import TrainingSetup

    tune_allocator()
    torch.set_num_threads(1)
    task = {"env": "Copy-v0", "env_options": {"length": length, "min_length": length}}
    if agent in TAGGERS:
        task["tokenizer"] = "tag"
    if agent.startswith("sb3-"):
        agent += f":n_envs=8,n_steps={length}"
        agent += "" if agent.startswith("sb3-a2c") else f",batch_size={8 * length}"
    config = resolve(TrainOptions(**task, max_length=length, agent=agent, device="cpu"))
    setup = TrainingSetup(config)
    if agent not in TAGGERS:
        forbid_ending(setup.model, config.mdp.task.target_tokenizer.eos_id)
    phase = config.agent
    if not agent.startswith("sb3-"):
        is_sampled = hasattr(phase.settings, "samples")
        phase = phase.scheduled(batch_size=max(1, 8 // phase.settings.samples) if is_sampled else 8)
    learner = setup.trainer(phase).learner
    for update in (1, 2):  # The first compiles.
        start = time.process_time()
        learner.learn(update)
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
