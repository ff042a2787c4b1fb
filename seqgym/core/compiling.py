"""The decorators for numba kernels.

Kernels only read and write arrays that they are given. That lets numba's reference counting be
turned off (`_nrt`), which otherwise takes most of their time. numba renews its cache only when the
file of the cached function changes, so a kernel and its helpers stay in one file.
"""

from collections.abc import Callable
from typing import Any

import numba

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}


def kernel(function: Callable[..., Any], **options: Any) -> Any:
    """Compile at the first call, and keep the machine code on disk if there is a place for it."""
    try:
        return numba.njit(cache=True, **_OPTIONS, **options)(function)
    except RuntimeError:  # Neither the package's folder nor the user's cache is writable.
        return numba.njit(**_OPTIONS, **options)(function)


def float_kernel(function: Callable[..., Any]) -> Any:
    """One that may add in any order, so that its sums are vectorized. NaN still spreads."""
    return kernel(function, fastmath={"reassoc", "contract", "nsz"})


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call."""
    return numba.njit(forceinline=True, **_OPTIONS)(function)
