"""What a law R u = T r - S y would do to the estimated plant A y = B u + constant.

The doubt about a law is the standard deviation of the loop's sensitivity function, at its worst
frequency, that follows from the estimate's covariance. A factor common to A and B adds none.
"""

import math
from typing import NamedTuple

import numpy as np

from sysident.control.rst_kernels import place, product, scaled, total
from sysident.numerics.arrays import Array
from sysident.numerics.compiled import kernel
from sysident.numerics.filters import is_inside
from sysident.numerics.rls import spread_along

# Rows of a law, which hold R, S and T, and of the past signals that they multiply.
U, Y, R = range(3)

_FREQUENCIES = np.exp(-1j * np.geomspace(0.003, math.pi, 24))
_HORIZON = 100  # samples
_CLOSE = 0.02


class Plant(NamedTuple):
    A: Array
    B: Array
    constant: float


@kernel
def is_close(law: Array, other: Array) -> bool:
    """Whether each polynomial of two laws differs by little beside its size."""
    for row in range(3):
        gap, size = 0.0, 0.0
        for lag in range(law.shape[1]):
            gap, size = gap + abs(law[row, lag] - other[row, lag]), size + abs(law[row, lag])
        if not gap <= _CLOSE * size:
            return False
    return True


@kernel
def is_stable(A: Array, B: Array, law: Array, gain: float) -> bool:
    """Whether the loop is stable with the plant's gain multiplied by ``gain``."""
    loop = scaled(product(A, law[U]), 1.0, len(A) + len(B) + law.shape[1])
    place(loop, 0, product(B, law[Y]), gain)
    return is_inside(loop, 1.0)


@kernel
def sensitivity(
    state: Array, plant: Plant, delay: int, law: Array, last: Array
) -> tuple[float, float, float]:
    """The peaks of φ'Pφ, of A R/(A R + B S), whose gradient is φ, and of its move from ``last``."""
    A, B, _ = plant
    real, imaginary = np.zeros(state.shape[1]), np.zeros(state.shape[1])
    spread, peak, gap = 0.0, 0.0, 0.0
    for z in _FREQUENCIES:
        a, b, r, s = _at(A, z), _at(B, z), _at(law[U], z), _at(law[Y], z)
        loop = a * r + b * s
        power = z
        for lag in range(1, max(len(A), len(B))):
            if lag < len(A):
                real[lag - 1], imaginary[lag - 1] = -(b * power).real, -(b * power).imag
            if delay <= lag < len(B):
                j = len(A) - 1 + lag - delay
                real[j], imaginary[j] = (a * power).real, (a * power).imag
            power *= z
        both = spread_along(state, real) + spread_along(state, imaginary)
        spread = max(spread, both * (abs(r * s) / abs(loop) ** 2) ** 2)
        peak = max(peak, abs(a * r) / abs(loop))
        before = a * _at(last[U], z)
        gap = max(gap, abs(a * r / loop - before / (before + b * _at(last[Y], z) + 1e-300)))
    return spread, peak, gap


@kernel
def _at(polynomial: Array, z: complex) -> complex:
    value = 0j
    for k in range(len(polynomial) - 1, -1, -1):
        value = value * z + polynomial[k]
    return value


@kernel
def forecast(plant: Plant, law: Array, past: Array) -> float:
    """The sum of (y - r)² from now on, under a law with integral action and the last set point."""
    (A, B, constant), now, target = plant, law.shape[1] - 1, past[R, 1]
    signals = np.zeros((3, now + 1 + _HORIZON))  # y and r count from the target
    for lag in range(now + 1):
        signals[U, now - lag], signals[Y, now - lag] = past[U, lag], past[Y, lag] - target
        signals[R, now - lag] = (past[R, lag] - target) * (lag > 0)
    u, y, r = signals[U], signals[Y], signals[R]
    constant, cost = constant - total(A) * target, 0.0
    for t in range(now, now + _HORIZON):
        move, output = 0.0, constant
        for lag in range(now, 0, -1):
            move += law[R, lag] * r[t - lag] - law[Y, lag] * y[t - lag] - law[U, lag] * u[t - lag]
        u[t] = move - law[Y, 0] * y[t]
        for lag in range(len(A) - 1, 0, -1):
            output -= A[lag] * y[t + 1 - lag]
        for lag in range(len(B) - 1, 0, -1):
            output += B[lag] * u[t + 1 - lag]
        y[t + 1] = output
        cost += output**2
    return cost
