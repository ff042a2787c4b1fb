"""How torch's threads wait for each other."""

import os
import sys


def let_threads_sleep() -> None:
    """By default they spin, and beside any other work two then take four times as long as one.

    OpenMP reads the variable when torch is imported, so after that it is too late.
    """
    if "torch" not in sys.modules:
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
