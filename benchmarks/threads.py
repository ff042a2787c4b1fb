"""Updates of a transformer's warm start on one thread and on two, alone and beside other work.

    python benchmarks/threads.py

It is meant for a machine of two cores. The other work is one process that only counts.
"""

import argparse
import os
import subprocess
import sys
from functools import partial

from timing import in_turn, show, show_machine

THREADS = {
    "one": {"OMP_NUM_THREADS": "1"},
    "two that sleep": {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "PASSIVE"},
    "two that spin": {"OMP_NUM_THREADS": "2"},
}
UPDATES = """
import sys, time
from seqgym.core.process import tune_allocator
tune_allocator()
from seqgym.config.options import TrainOptions
from seqgym.config.resolving import resolve
from seqgym.training.setup import TrainingSetup
config = resolve(TrainOptions(env=sys.argv[1], model="transformer", device="cpu"))
learner = TrainingSetup(config).trainer(config.warm_start).learner
for update in range(1, 56):
    start = time.perf_counter() if update <= 6 else start
    learner.learn(update)
print(1000 * (time.perf_counter() - start) / 50)
"""


def milliseconds(env, variables):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("OMP_")}
    command = [sys.executable, "-c", UPDATES, env]
    return float(subprocess.check_output(command, env=inherited | variables))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--env", default="Pronounce-v0")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    show_machine("torch")
    sides = {name: partial(milliseconds, args.env, each) for name, each in THREADS.items()}
    show("Alone", in_turn(sides, args.repeats), "ms", ours=0)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            show("Beside other work", in_turn(sides, args.repeats), "ms", ours=0)
        finally:
            other.kill()


if __name__ == "__main__":
    main()
