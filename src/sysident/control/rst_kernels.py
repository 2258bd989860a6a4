"""Compiled designs of the law R u = T r - S y for the plant A y = B u + C e.

Polynomials are in ascending powers of q⁻¹, and B starts with one zero for each sample of delay.
A redesign takes microseconds, so that a self-tuner can afford one at every sample.
"""

import math
from typing import NamedTuple

import numpy as np

from sysident.numerics.arrays import Array
from sysident.numerics.compiled import kernel
from sysident.numerics.filters import is_inside

SOUND, UNCONTROLLABLE, UNSTABLE_ZERO = range(3)
AUTOMATIC = -1.0
_SINGULAR = 1e-11
_HORIZON = 10  # samples of the step response that set the automatic weight
_AUTOMATIC_SHARE = 0.3


class Goal(NamedTuple):
    """``poles`` is A_m; if it is empty the design is linear-quadratic, with this ``weight``."""

    poles: Array
    observer: Array
    weight: float
    integral: bool
    cancel: bool


@kernel
def product(a: Array, b: Array) -> Array:
    """The product of two polynomials."""
    result = np.zeros(len(a) + len(b) - 1)
    for i in range(len(a)):
        for j in range(len(b)):
            result[i + j] += a[i] * b[j]
    return result


@kernel
def total(a: Array) -> float:
    """A polynomial at q = 1."""
    result = 0.0
    for value in a:
        result += value
    return result


@kernel
def place(row: Array, start: int, a: Array, factor: float) -> None:
    """Add ``factor`` times a polynomial to a row, from position ``start`` on."""
    for k in range(len(a)):
        row[start + k] += factor * a[k]


@kernel
def scaled(a: Array, factor: float, length: int) -> Array:
    """A multiple of a polynomial, padded with zeros."""
    result = np.zeros(length)
    place(result, 0, a, factor)
    return result


@kernel
def _solve(columns: Array) -> Array:
    """Combine the other rows into the last, by modified Gram-Schmidt; NaN if they are dependent."""
    count, length = len(columns) - 1, columns.shape[1]
    upper, x = np.zeros((count + 1, count + 1)), np.zeros(count)
    for j in range(count + 1):
        before = 0.0
        for k in range(length):
            before += columns[j, k] ** 2
        for i in range(j + 1):
            overlap = 0.0
            for k in range(length):
                overlap += columns[i, k] * columns[j, k]
            upper[i, j] = overlap if i == j else overlap / upper[i, i]
            for k in range(length * (i < j)):
                columns[j, k] -= upper[i, j] * columns[i, k]
        if j < count and not upper[j, j] > _SINGULAR**2 * before:
            upper[j, j] = math.nan
    for j in range(count - 1, -1, -1):
        x[j] = upper[j, count]
        for i in range(j + 1, count):
            x[j] -= upper[j, i] * x[i]
    return x


@kernel
def _place_poles(A: Array, B: Array, wanted: Array) -> tuple[Array, Array]:
    """The solution of A R + B S = ``wanted`` with the shortest R."""
    shifts = len(B) - 1
    size = max(len(A) - 1 + shifts, len(wanted), len(B))
    columns = np.zeros((size + 1, size))
    for j in range(shifts):
        place(columns[j], j, A, 1.0)
    for j in range(size - shifts):
        place(columns[shifts + j], j, B, 1.0)
    place(columns[size], 0, wanted, 1.0)
    x = _solve(columns)
    return x[:shifts], x[shifts:]


@kernel
def _spectral_factor(A: Array, B: Array, weight: float) -> Array:
    """The stable D with D D* = ρ A A* + B B*, by Wilson's Newton iteration."""
    size = len(A)
    spectrum, D = np.zeros(size), np.zeros(size)
    for k in range(size):
        for j in range(size - k):
            spectrum[k] += weight * A[j] * A[j + k] + B[j] * B[j + k]
    D[0] = math.sqrt(spectrum[0])
    for _ in range(60):
        columns = np.zeros((size + 1, size))
        for j in range(size):
            for i in range(size):
                columns[j, abs(i - j)] += D[i] * (2.0 if i == j else 1.0)
        place(columns[size], 0, spectrum, 2.0)
        x, change = _solve(columns), 0.0
        for j in range(size):
            change += abs(x[j] - D[j])
            D[j] = 0.5 * (D[j] + x[j])
        if not change > 1e-7 * D[0]:  # the next change would be its square
            break
    return D


@kernel
def _quadratic(A: Array, B: Array, C: Array, weight: float) -> tuple[Array, Array, Array]:
    """R, S and D that minimise E y² + ρ u², from Kučera's pair of equations.

    With ~ for reversal, D~ S + Z A = B~ C and D~ R - Z B = ρ A~ C; then A R + B S = D C. Unlike
    that one equation, the pair tolerates a stable factor common to A and B.
    """
    size = max(len(A), len(B), len(C))
    A, B, half = scaled(A, 1.0, size), scaled(B, 1.0, size), 2 * size - 1
    D, columns = _spectral_factor(A, B, weight), np.zeros((3 * size, 2 * half))
    for j in range(size):
        for k in range(size):
            columns[j, half + j + k] = columns[size + j, j + k] = D[size - 1 - k]
        if j < size - 1:
            place(columns[2 * size + j], j, A, 1.0)
            place(columns[2 * size + j], half + j, B, -1.0)
        place(columns[-1], j, C, B[size - 1 - j])
        place(columns[-1], half + j, C, weight * A[size - 1 - j])
    x = _solve(columns)
    return x[:size], x[size : 2 * size], D


@kernel
def _early_gain(A: Array, B: Array) -> float:
    """The largest size of the step response's first samples."""
    response, forcing, largest = np.zeros(len(B) + _HORIZON), 0.0, 0.0
    for t in range(len(response)):
        forcing += B[t] if t < len(B) else 0.0
        response[t] = forcing
        for k in range(1, min(len(A), t + 1)):
            response[t] -= A[k] * response[t - k]
        largest = max(largest, abs(response[t]))
    return largest


@kernel
def solve_design(A: Array, B: Array, C: Array, goal: Goal, caution: float, law: Array) -> int:
    """Write R, S and T into the rows of ``law``, which must be zero. Returns a verdict.

    ``caution`` multiplies an automatic weight.
    """
    size, delay = 0.0, len(B)
    for k in range(len(B) - 1, -1, -1):
        size, delay = size + abs(B[k]), k if B[k] else delay
    if not abs(total(B)) > 1e-9 * size:
        return UNCONTROLLABLE
    B, observer = scaled(B, 1.0 / size, len(B)), product(C, goal.observer)  # free of units
    fixed = np.ones(1 + goal.integral)
    fixed[1:] = -1.0
    extended, poles = product(A, fixed), goal.poles
    if goal.cancel:
        zeros = scaled(B[delay:], 1.0 / B[delay], len(B) - delay)
        if not is_inside(zeros, 1.0):
            return UNSTABLE_ZERO
        B, fixed = B[: delay + 1], product(fixed, zeros)
    if len(poles):
        R, S = _place_poles(extended, B, product(poles, observer))
    else:
        weight = goal.weight / size**2
        if goal.weight == AUTOMATIC:
            weight = caution * _AUTOMATIC_SHARE * _early_gain(A, B) ** 2
        R, S, poles = _quadratic(extended, B, observer, weight)
    place(law[0], 0, product(R, fixed), 1.0 / R[0])
    place(law[1], 0, S, 1.0 / (R[0] * size))
    # With an integrator T(1) must equal S(1) to the last digit, or a large offset would show.
    gain = total(S) / total(observer) if goal.integral else total(poles) / total(B)
    place(law[2], 0, observer, gain / (R[0] * size))
    stable = is_inside(scaled(poles, 1.0 / poles[0], len(poles)), 1.0 - 1e-6)
    return SOUND if stable and math.isfinite(total(law[0]) + total(law[1])) else UNCONTROLLABLE
