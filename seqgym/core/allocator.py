"""How the command gets its memory. It holds for the whole process, so the library leaves it."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def tune_allocator() -> None:
    """Call it before torch makes its first tensor.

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
