"""Samples on their way into a recursive estimator, and the result of a run."""

from typing import Any, NamedTuple

import numpy as np

from sysident.errors import ArgumentError
from sysident.numerics.arrays import Array, dense

FLOAT = np.dtype(np.float64)


class Run(NamedTuple):
    """Each sample's error from before its update, NaN where it was skipped; and on request the
    estimate after each sample, (N, parameters).
    """

    errors: Array
    thetas: Array | None = None


def sample_array(name: str, value: Any) -> Array:
    """Samples as a C-ordered float array. Entries that are not finite stay, to be skipped."""
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "fiub":
        raise ArgumentError(f"{name} must hold real numbers only, with NaN for a missing one")
    return array if array.dtype is FLOAT and array.flags.carray else dense(array)


def sample_columns(name: str, value: Any) -> Array:
    """A record as (N, channels); (N,) is one channel."""
    array = sample_array(name, value)
    if array.ndim not in (1, 2):
        raise ArgumentError(f"{name} has shape {array.shape}; pass (N,) or (N, channels)")
    return array[:, None] if array.ndim == 1 else array
