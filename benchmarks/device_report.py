"""The `gpu` tests and the three targets for speed on a GPU, in one report.

    python benchmarks/device_report.py

It installs nothing, and needs no network if $SEQGYM_DATA has Multi30k. Each part is stopped at its
time limit, so the whole takes under 10 minutes. A part fails if it misses its target, and the
others still run.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[1]


def parts(device):
    """Each one's title, its limit in seconds, and its arguments for Python."""
    # Only these files are collected, since the others import libraries that may be missing.
    files = [path for path in ROOT.glob("tests/**/test_*.py") if holds_gpu_tests(path)]
    files += ROOT.glob("tests/graphs/test_*.py")
    workers = ["-n", "auto", "--maxprocesses", "8"] if find_spec("xdist") else []
    tests = ["-m", "pytest", "-q", "--tb=short", "-m", "gpu", *workers]
    tests.append("--continue-on-collection-errors")
    update = ["benchmarks/update.py", "--device", device, "--repeats", "3", "--models"]
    yield "The default run, beside one core", 200, ["benchmarks/default_run.py", "--device", device]
    yield "Multi30k, beside --no-cuda-graph", 70, [*update, "graphs", "--target", "5"]
    yield "GPT-2, beside TRL", 80, [*update, "gpt2", "--peers", "trl", "--target", "8"]
    yield "The gpu tests", 245, [*tests, *sorted(str(path.relative_to(ROOT)) for path in files)]


def holds_gpu_tests(path):
    return any(line.endswith("pytest.mark.gpu") for line in path.read_text("utf-8").splitlines())


def run(arguments, limit, scratch):
    """How it ended, and what it printed."""
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")]))}
    variables |= {"HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1"}
    variables |= {"OMP_NUM_THREADS": "1", "SEQGYM_CACHE": str(scratch / "cache")}
    with subprocess.Popen(
        [sys.executable, *arguments],
        cwd=ROOT,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,  # So that its workers can be stopped with it.
    ) as process:
        try:
            output = process.communicate(timeout=limit)[0]
        except BaseException as error:
            os.killpg(process.pid, signal.SIGKILL)
            if not isinstance(error, subprocess.TimeoutExpired):
                raise
            return "stopped at its limit", process.communicate()[0]
    return "failed" if process.returncode else "done", output


def write_report(path, parts, scratch):
    """The report is written again after each part. Returns whether all were done."""
    path.parent.mkdir(parents=True, exist_ok=True)
    sections, outcomes = ["# seqgym on one device"], set()
    for title, limit, arguments in parts:
        began = time.perf_counter()
        outcome, output = run(arguments, limit, scratch)
        heading = f"{title}: {outcome}, after {time.perf_counter() - began:.0f} seconds"
        sections.append(f"## {heading}\n\n````\n$ python {' '.join(arguments)}\n{output}````")
        path.write_text("\n\n".join(sections) + "\n", "utf-8")
        outcomes.add(outcome)
        print(heading, flush=True)
    return outcomes == {"done"}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--out", type=Path, default=Path("runs/device-report.md"))
    args = parser.parse_args()
    import torch

    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU. To try the command without one, give --device cpu.")
    with tempfile.TemporaryDirectory() as scratch:
        is_done = write_report(args.out, parts(args.device), Path(scratch))
    print(f"The report is {args.out}.")
    sys.exit(not is_done)


if __name__ == "__main__":
    main()
