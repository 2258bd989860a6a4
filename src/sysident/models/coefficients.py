"""Arrays of polynomials, with the coefficients along the last axis."""

from typing import Any

import numpy as np

from sysident.errors import ArgumentError
from sysident.numerics.arrays import Array, Indices, real_array


def coefficient_array(name: str, value: Any, ndim: int, *, pad_left: bool = False) -> Array:
    """An ``ndim`` array from one polynomial, or from nested lists of unequally long ones."""
    array = _stacked(name, value, pad_left, ndim)
    if array.ndim <= 1:
        array = array.reshape((1,) * (ndim - 1) + (-1,))
    if array.ndim != ndim or array.shape[-1] == 0:
        nesting = "[output][input]" if ndim == 3 else "[output]"
        raise ArgumentError(
            f"{name} has shape {array.shape}; pass one polynomial, or lists indexed {nesting}"
        )
    return array


def _stacked(name: str, value: Any, pad_left: bool, depth: int) -> Array:
    nested = isinstance(value, list | tuple) and depth > 1
    if not nested or not any(isinstance(part, list | tuple | np.ndarray) for part in value):
        return real_array(name, value)
    parts = [np.atleast_1d(_stacked(name, part, pad_left, depth - 1)) for part in value]
    if len({part.shape[:-1] for part in parts}) > 1:
        raise ArgumentError(f"the rows of {name} hold different numbers of polynomials")
    length = max(part.shape[-1] for part in parts)
    array = np.zeros((len(parts), *parts[0].shape[:-1], length))
    for row, part in zip(array, parts, strict=True):
        start = length - part.shape[-1] if pad_left else 0
        row[..., start : start + part.shape[-1]] = part
    return array


def first_nonzero(polynomials: Array) -> Indices:
    """The index of each polynomial's first non-zero coefficient; 0 if it has none."""
    return np.asarray(np.argmax(polynomials != 0, axis=-1))


def last_nonzero(polynomials: Array) -> Indices:
    """The index of each polynomial's last non-zero coefficient; 0 if it has none."""
    return np.asarray(((polynomials != 0) * np.arange(polynomials.shape[-1])).max(axis=-1))
