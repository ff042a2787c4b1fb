"""Where the default run's time would go if its model cost nothing, as it nearly does on a GPU.

    OMP_NUM_THREADS=1 python benchmarks/overhead.py

It trains from an empty cache and times each stage on its own. Any flags go to `seqgym train`.
"""

import os
import pkgutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from importlib import import_module
from unittest import mock

STAGES = {
    "training.agent_learner:AgentLearner.learn": "updates",
    "decoding.text:decode_ids": "decoding for validation and the test",
    "rewards.reports:Judge.__call__": "scoring those outputs",
    "training.callbacks.probe:Probe.__call__": "the log's probe",
    "training.callbacks.checkpoints:Checkpoints.save": "checkpoints",
    "training.callbacks.logs:Curves.on_result": "the plot",
    "training.train:resolve": "reading the data",
    "training.setup:TrainingSetup.__init__": "reading the data",
    "training.setup:TrainingSetup.check": "loading kernels, and the first check",
}
seconds = Counter()


def timed(stage, function):
    def call(*arguments, **keywords):
        began = time.perf_counter()
        try:
            return function(*arguments, **keywords)
        finally:
            seconds[stage] += time.perf_counter() - began

    return call


def train():
    modules = ("seqgym.cli.main", "seqgym.training.train", "torch._dynamo")  # AdamW loads the last.
    cli, *_ = map(timed("imports", import_module), modules)
    with ExitStack() as stack:
        scratch = os.environ["SEQGYM_CACHE"] = stack.enter_context(tempfile.TemporaryDirectory())
        for path, stage in STAGES.items():
            function = timed(stage, pkgutil.resolve_name(f"seqgym.{path}"))
            stack.enter_context(mock.patch(f"seqgym.{path.replace(':', '.')}", function))
        cli.main(["train", "--quiet", "--out", f"{scratch}/run", *sys.argv[1:]])


if __name__ == "__main__":
    timed("all", train)()
    seconds["the rest"] = 2 * seconds["all"] - seconds.total()
    for stage, spent in seconds.most_common():
        print(f"{stage:40}{spent:7.2f} s")
