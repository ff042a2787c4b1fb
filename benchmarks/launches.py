"""What Python starts outside CUDA graphs in one steady update, and how often it waits for the GPU.

    python benchmarks/launches.py --json

It needs no GPU: the GPU's code runs on the CPU, with the tests' stand-in for the graphs themselves.
A replay counts as one operation, and a view as none. oneDNN is off. Each figure is the median of
five updates that follow ten others.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1]))
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.core.devices import seeded
from seqgym.training.setup import TrainingSetup
from tests.pretend_gpu import Operations, gpu_path, watching

AGENTS = ["mle", "reinforce", "reinforce:credit=counterfactual", "ppo"]
MODELS = ["lstm", "transformer"]


def count(agent, model, tokens=16, cuda_graph=True, earlier=10, counted=5, **keys):
    """The weights stay random, so the longest output of each batch has all those `tokens`."""
    options = TrainOptions(
        env="Reverse-v0",
        env_options={"length": 12},
        max_length=tokens,
        model=model,
        agent={"name": agent, "learning_rate": 0, **keys},
        device="cpu",
        cuda_graph=cuda_graph,
    )
    found = []
    with gpu_path():
        setup = TrainingSetup(resolve(options))
        learner = setup.trainer(setup.config.agent).learner
        device = setup.config.device
        for update in range(1, earlier + 1):
            with seeded([update], device):
                learner.learn(update)
        for update in range(earlier + 1, earlier + counted + 1):
            with seeded([update], device), watching() as waits, Operations() as started:
                learner.learn(update)
            found.append((started.counts.total(), waits.total()))
    operations, waits = map(statistics.median_high, zip(*found, strict=True))
    return {"agent": agent, "model": model, "operations": operations, "waits": waits}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--agents", nargs="+", default=AGENTS)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--max-length", type=int, default=16)
    parser.add_argument("--no-cuda-graph", action="store_true")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    torch.set_num_threads(1)
    rows = [
        count(agent, model, args.max_length, not args.no_cuda_graph) | {"tokens": args.max_length}
        for agent in args.agents
        for model in args.models
    ]
    if args.json:
        print(json.dumps(rows, indent=2))
        return
    for row in [{key: key for key in rows[0]}, *rows]:
        print("{agent:34}{model:14}{operations:>10}{waits:>7}{tokens:>8}".format(**row))


if __name__ == "__main__":
    main()
