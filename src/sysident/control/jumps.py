"""A learning controller's guard against one wild reading, which it might never unlearn."""

import numpy as np

from sysident.numerics.arrays import Array
from sysident.numerics.steps import step_kernel

_LATEST, _REACH, _DOUBTED = range(3)
_LEAP = 30.0  # times the largest change or control error so far


def no_jumps(ny: int) -> Array:
    """The guard's memory before the first sample."""
    return np.array([[np.nan, 0.0, 0.0]] * ny)


@step_kernel
def drop_leaps(jumps: Array, r: Array, y: Array) -> bool:
    """Mark as missing each output that leaps, unless it also did so a sample ago."""
    dropped = False
    for i in range(len(y)):
        change = abs(y[i] - jumps[i, _LATEST])
        if 0.0 < _LEAP * jumps[i, _REACH] < change and not jumps[i, _DOUBTED]:
            y[i], jumps[i, _DOUBTED], dropped = np.nan, 1.0, True
        elif y[i] == y[i]:
            for size in (change, abs(r[i] - y[i])):
                if size > jumps[i, _REACH]:
                    jumps[i, _REACH] = size
            jumps[i, _LATEST], jumps[i, _DOUBTED] = y[i], 0.0
    return dropped
