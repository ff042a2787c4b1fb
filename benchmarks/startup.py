"""How long `import seqgym` and `seqgym --help` take, beside the interpreter and Gymnasium alone.

python benchmarks/startup.py
"""

import subprocess
import sys
import time
from functools import partial

from timing import in_turn, show, show_machine

COMMANDS = {
    "python alone": ["-c", ""],
    "import gymnasium": ["-c", "import gymnasium"],
    "import seqgym": ["-c", "import seqgym"],
    "seqgym --help": ["-m", "seqgym", "--help"],
}


def milliseconds(arguments):
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return 1000 * (time.perf_counter() - start)


if __name__ == "__main__":
    show_machine("gymnasium", "tyro")
    sides = {name: partial(milliseconds, arguments) for name, arguments in COMMANDS.items()}
    show("A fresh process", in_turn(sides, 9), "ms", ours=0)
