"""Numba decorators with the options that all kernels share."""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba.extending import register_jitable

# Without its runtime, Numba counts no references and refuses to compile an allocation.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use and cache on disk. The caller validates a kernel's arguments."""
    return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def fastmath_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a kernel that may reorder sums and assumes no NaN, so that its loops vectorize."""
    flags = {"reassoc", "contract", "nsz", "arcp", "nnan"}
    return cast(Function, numba.njit(cache=True, nogil=True, fastmath=flags, **_OPTIONS)(function))


def jitable[Function: Callable[..., Any]](function: Function) -> Function:
    """Leave a function as plain Python, and let kernels call a compiled copy of it."""
    # Without inlining there are two copies that sum in different orders, and the cache keeps one.
    return register_jitable(forceinline=True, **_OPTIONS)(function)
