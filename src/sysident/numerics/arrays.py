"""Array types, and the conversion of users' arguments into them."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sysident.errors import ArgumentError

Array = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]
Complex = NDArray[np.complex128]
_FEW = 32  # entries, which Python checks sooner than NumPy starts
TINY = 1e-150  # decayed states are cut to zero here, before they turn into slow subnormal numbers


def real_array(name: str, value: ArrayLike, *, missing: bool = False, copy: bool = True) -> Array:
    """A C-ordered float64 array of finite numbers; with ``missing``, NaN is allowed too."""
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        given = np.asarray(value)
        if given.dtype.kind == "c":
            raise TypeError("it is complex")
        array = np.array(given, dtype=np.float64, order="C", copy=copy or None)
    except (TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(f"{name} must hold real numbers only: {error}") from None
    if array.size <= _FEW and math.isfinite(sum(array.ravel().tolist())):
        return array
    bad = np.isinf(array) if missing else ~np.isfinite(array)
    if np.count_nonzero(bad):
        place = tuple(int(index) for index in np.argwhere(np.atleast_1d(bad))[0])
        remedy = "mark a missing sample with NaN" if missing else "pass finite numbers"
        raise ArgumentError(f"{name}{list(place)} is {np.atleast_1d(array)[place]}; {remedy}")
    return array


def signal_array(name: str, value: ArrayLike, *, copy: bool = True) -> Array:
    """An (N, channels) array in which NaN means missing; (N,) is one channel."""
    array = real_array(name, value, missing=True, copy=copy)
    if array.ndim not in (1, 2):
        raise ArgumentError(
            f"{name} has shape {array.shape}; pass (N,) or (N, channels), with time along axis 0"
        )
    return array[:, None] if array.ndim == 1 else array


def broadcast(name: str, value: ArrayLike, shape: tuple[int, ...]) -> Array:
    """A finite array of the given shape, from one number or anything that broadcasts to it."""
    if type(value) is float and math.isfinite(value):
        return np.full(shape, value)
    array = real_array(name, value)
    try:
        if array.shape == shape:
            return array
        if array.ndim > len(shape):
            raise ValueError
        return np.full(shape, array)
    except ValueError:
        raise ArgumentError(
            f"{name} has shape {array.shape}; pass one number or shape {shape}"
        ) from None


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view."""
    view = array.view()
    view.setflags(write=False)
    return view


def dense(array: ArrayLike) -> Array:
    """The writable C-ordered float64 form that kernels are compiled for, copied only if needed."""
    result = np.asarray(array, np.float64, order="C")
    return result if result.flags.writeable else result.copy()


def true_runs(mask: Mask) -> Indices:
    """The (start, stop) of each run of True, as shape (runs, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
