"""The default run on a GPU, beside the same run on one core of its machine.

    python benchmarks/default_run.py

Each side is timed once, as a whole process with an empty cache. The GPU should take under half the
time. It draws other random numbers, so its score may be lower by as much as another seed's.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from timing import require, show_machine

TARGET = 2
SEEDS_DIFFER_BY = 1.0  # BLEU


def train(device):
    """Its seconds and its validation BLEU. It prints where the time went."""
    print(f"\nOn {device}:", flush=True)
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, Path(__file__).with_name("overhead.py"), "--device", device]
        began = time.perf_counter()
        subprocess.run(
            [*command, "--out", out], env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True
        )
        seconds = time.perf_counter() - began
        score = json.loads(Path(out, "result.json").read_bytes())["final"]["valid"]["bleu"]
    print(f"{seconds:.1f} seconds, to {score:.2f} BLEU on validation", flush=True)
    return seconds, score


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda")
    device = parser.parse_args().device
    show_machine("torch")
    (seconds, score), (core_seconds, core_score) = train(device), train("cpu")
    if score < core_score - SEEDS_DIFFER_BY:
        sys.exit(f"The score on {device} is more than {SEEDS_DIFFER_BY:g} BLEU under the CPU's.")
    require(core_seconds / seconds, TARGET)


if __name__ == "__main__":
    main()
