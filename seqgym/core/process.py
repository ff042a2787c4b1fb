"""Settings of the whole process: torch's threads, and the allocator."""

import ctypes
import os
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.

_FEW_WEIGHTS = 1_000_000
_is_left_to_us = False


def let_threads_sleep() -> None:
    """By default they spin, and beside any other work two then take four times as long as one.

    OpenMP reads the variable when torch is imported, so after that it is too late.
    """
    global _is_left_to_us
    if "torch" not in sys.modules:
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        _is_left_to_us = not {"OMP_NUM_THREADS", "MKL_NUM_THREADS"} & {*os.environ}


def fit_threads(weights: int) -> None:
    """Waking a thread can take longer than a small model's products, so that gets only one."""
    import torch

    if _is_left_to_us and weights < _FEW_WEIGHTS:
        torch.set_num_threads(1)


@contextmanager
def keeping_threads() -> Iterator[None]:
    import torch

    count = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(count)


def tune_allocator() -> None:
    """Only a command calls it, and before torch makes its first tensor.

    glibc would return each large tensor to the system, to be faulted in again, so it is told to
    keep them. But the holes that very large ones leave are seldom used again, and memory would
    grow with every chunk of logits. Those still go back, and come in huge pages, which fault fast.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**25)
        if os.access("/sys/kernel/mm/transparent_hugepage", os.F_OK):  # Or torch warns.
            os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
