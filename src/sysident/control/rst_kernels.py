"""Compiled designs of the law R u = T r - S y for the plant A y = B u + C e.

Polynomials are in ascending powers of q⁻¹, and B starts with one zero for each sample of delay.
A redesign takes microseconds, so that a self-tuner can afford one at every sample.
"""

import math
from typing import NamedTuple

import numpy as np

from sysident.numerics.arrays import Array
from sysident.numerics.compiled import kernel, vector_kernel
from sysident.numerics.filters import is_inside, product
from sysident.numerics.steps import step_kernel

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


@step_kernel
def total(a: Array) -> float:
    """A polynomial at q = 1."""
    result = 0.0
    for value in a:
        result += value
    return result


@step_kernel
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


@vector_kernel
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
            upper[i, j] = share = overlap if i == j else overlap / upper[i, i]
            for k in range(length if i < j and share else 0):
                columns[j, k] -= share * columns[i, k]
        if j < count and not upper[j, j] > _SINGULAR**2 * max(before, 1.0):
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


@step_kernel
def _solve_symmetric(D: Array, spectrum: Array, table: Array, x: Array) -> None:
    """The X with D X* + X D* = 2 ``spectrum``, for a stable D, by the Schur-Cohn ``table``.

    Row n of the table is D stepped down to degree n. At each degree the highest lag of the
    equation fixes one coefficient; the steps are then undone on X.
    """
    top = len(D) - 1
    for k in range(top + 1):
        table[top, k], x[k] = D[k], 2.0 * spectrum[k]
    for n in range(top, 0, -1):
        reflection = table[n, n] / table[n, 0]
        for k in range(n):
            table[n - 1, k] = table[n, k] - reflection * table[n, n - k]
        x[n] /= table[n - 1, 0]
        for k in range(1, n):
            x[n - k] -= x[n] * table[n - 1, k]
    x[0] /= 2.0 * table[0, 0]
    for n in range(1, top + 1):
        reflection = table[n, n] / table[n, 0]
        for k in range(n // 2 + 1):
            x[k], x[n - k] = x[k] - reflection * x[n - k], x[n - k] - reflection * x[k]


@kernel
def _spectral_factor(A: Array, B: Array, weight: float) -> Array:
    """The stable D with D D* = ρ A A* + B B*, by Wilson's Newton iteration."""
    size = len(A)
    spectrum, D = np.zeros(size), np.zeros(size)
    for k in range(size):
        for j in range(size - k):
            spectrum[k] += weight * A[j] * A[j + k] + B[j] * B[j + k]
    D[0] = math.sqrt(spectrum[0])
    table, x = np.zeros((size, size)), np.zeros(size)
    for _ in range(60):
        _solve_symmetric(D, spectrum, table, x)
        change = 0.0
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
    D, parts = _spectral_factor(A, B, weight), np.zeros((size, 2, half))
    for j in range(size):
        for k in range(size):
            if j < size - 1:
                parts[j, 0, j + k], parts[j, 1, j + k] = A[k], -B[k]
            if k < len(C):
                parts[-1, 0, j + k] += C[k] * B[size - 1 - j]
                parts[-1, 1, j + k] += C[k] * weight * A[size - 1 - j]
    # The remainders on division by D~ fix Z, and the quotients then give S and R.
    remainders, answer = np.zeros((size, half - 1)), np.zeros((2, size))
    for j in range(size):
        for side in range(2):
            for top in range(half - 1, size - 2, -1):
                parts[j, side, top] = quotient = parts[j, side, top] / D[0]
                for k in range(1, size):
                    parts[j, side, top - k] -= quotient * D[k]
            for k in range(size - 1):
                remainders[j, side * (size - 1) + k] = parts[j, side, k]
    Z = _solve(remainders)
    for j in range(size):
        share = -Z[j] if j < size - 1 else 1.0
        for side in range(2):
            for k in range(size):
                answer[side, k] += share * parts[j, side, size - 1 + k]
    return answer[1], answer[0], D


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
