"""Decorators for kernels that run once a sample, and work in place.

Numba counts references to each array that a kernel hands to another, which took three quarters of
a recursive ARX step. These kernels do without. In return they cannot allocate or return an array,
and every kernel that they call must be one of them.
"""

from collections.abc import Callable
from typing import Any

from sysident.numerics.compiled import kernel, vector_kernel


def _uncounted[Function: Callable[..., Any]](compiled: Function) -> Function:
    getattr(compiled, "targetoptions", {})["_nrt"] = False  # absent if compilation is turned off
    return compiled


def step_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A `kernel` that counts no references."""
    return _uncounted(kernel(function))


def vector_step_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A `vector_kernel` that counts no references."""
    return _uncounted(vector_kernel(function))
