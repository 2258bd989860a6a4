"""What a law R u = T r - S y would do to the estimated plant A y = B u + constant.

The doubt about a law is the standard deviation of the loop's sensitivity function, at its worst
frequency, that follows from the estimate's covariance. A factor common to A and B adds none.
"""

import math
from typing import NamedTuple

import numpy as np

from sysident.control.rst_kernels import place, scaled, total
from sysident.numerics.arrays import Array
from sysident.numerics.compiled import kernel, vector_kernel
from sysident.numerics.filters import is_inside, product
from sysident.numerics.rls import spreads_along
from sysident.numerics.steps import step_kernel, vector_step_kernel

# Rows of a law, which hold R, S and T, and of the past signals that they multiply.
U, Y, R = range(3)

# Rows of frequency responses: the plant's, two laws', and the gradient in A's and B's coefficients.
_A, _B, _R, _S, _LAST_R, _LAST_S, _BY_A, _BY_B = range(8)
_POINTS = 24
_FREQUENCIES = np.geomspace(0.003, math.pi, _POINTS)
_COSINES, _SINES = np.cos(_FREQUENCIES), np.sin(_FREQUENCIES)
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


@vector_kernel
def sensitivity(
    state: Array, plant: Plant, delay: int, law: Array, last: Array
) -> tuple[float, float, float]:
    """The peaks of φ'Pφ, of A R/(A R + B S), whose gradient is φ, and of its move from ``last``."""
    A, B, _ = plant
    values, phi = np.zeros((8, 2 * _POINTS)), np.zeros((state.shape[1], 2 * _POINTS))
    for row, polynomial in enumerate((A, B, law[U], law[Y], last[U], last[Y])):
        for k in range(len(polynomial) - 1, -1, -1):
            _delay(values, row, polynomial[k])
    for m in range(2 * _POINTS):  # the gradient holds -B and A, at each coefficient's lag
        values[_BY_A, m], values[_BY_B, m] = -values[_B, m], values[_A, m]
    for lag in range(1, max(len(A), len(B))):
        _delay(values, _BY_A, 0.0)
        _delay(values, _BY_B, 0.0)
        for m in range(2 * _POINTS if lag < len(A) else 0):
            phi[lag - 1, m] = values[_BY_A, m]
        for m in range(2 * _POINTS if delay <= lag < len(B) else 0):
            phi[len(A) - 1 + lag - delay, m] = values[_BY_B, m]
    spreads, spread, peak, gap = spreads_along(state, phi), 0.0, 0.0, 0.0
    for m in range(_POINTS):
        a, b, r, s = _at(values, _A, m), _at(values, _B, m), _at(values, _R, m), _at(values, _S, m)
        inverse, before = _inverse(a * r + b * s), a * _at(values, _LAST_R, m)
        now, both = a * r * inverse, spreads[m] + spreads[_POINTS + m]
        spread = max(spread, both * _square(r * inverse * s * inverse))
        peak = max(peak, _square(now))
        gap = max(gap, _square(now - before * _inverse(before + b * _at(values, _LAST_S, m))))
    return spread, math.sqrt(peak), math.sqrt(gap)


@vector_step_kernel
def _delay(values: Array, row: int, constant: float) -> None:
    """Multiply a row by q⁻¹ at every frequency, and add a constant. Real parts come first."""
    for m in range(_POINTS):
        real, imaginary = values[row, m], values[row, _POINTS + m]
        values[row, m] = real * _COSINES[m] + imaginary * _SINES[m] + constant
        values[row, _POINTS + m] = imaginary * _COSINES[m] - real * _SINES[m]


@step_kernel
def _at(values: Array, row: int, m: int) -> complex:
    return complex(values[row, m], values[row, _POINTS + m])


@step_kernel
def _square(z: complex) -> float:
    """|z|², without the cost of a root."""
    return z.real * z.real + z.imag * z.imag


@step_kernel
def _inverse(z: complex) -> complex:
    return z.conjugate() * (1.0 / (_square(z) + 1e-300))


@vector_kernel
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
