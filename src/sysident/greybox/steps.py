"""Single steps of the integrator, for the state and its sensitivities together.

The explicit ones are Dormand and Prince's 5(4) pair and Bogacki and Shampine's 3(2) pair. The
implicit one extrapolates linearly implicit Euler steps. Those keep their order with any approximate
Jacobian, so one small inverse serves the state and all its sensitivities.
"""

from typing import NamedTuple

import numpy as np

from sysident.greybox.native import call_routine
from sysident.numerics.arrays import Array
from sysident.numerics.compiled import kernel, vector_kernel

# The rows of the work array. Seven rows from STAGES hold the stages of a step.
STATE, TRIED, ERROR, LOW, HIGH, JACOBIAN, INVERSE, NEWTON, LAST_STEP, STAGES = range(10)
WORK_ROWS = STAGES + 7
_EXTRAPOLATIONS = 6
_TABLEAU = np.array(
    [
        [1 / 5, 0, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84, 0],
        [71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40],  # the error
    ]
)
_STAGE_TIMES = np.array([1 / 5, 3 / 10, 4 / 5, 8 / 9, 1.0, 1.0])


class Plan(NamedTuple):
    """The routines' addresses, and sizes. ``ramps`` counts the inputs that move between samples.

    ``cheap`` is 1 if the third-order pair may be used.
    """

    rates: int
    outputs: int
    jacobian: int
    newton: int
    order: int
    algebraic: int
    ramps: int
    lanes: int
    cheap: int


@kernel
def _settle(plan: Plan, work: Array, variables: Array, state: np.int64) -> None:
    """Solve the constraints for z by damped Newton steps from its last value; NaN on failure."""
    first, count, least = plan.order, plan.algebraic, np.inf
    out = work.ctypes.data + NEWTON * work.strides[0]
    for _ in range(200):
        call_routine(plan.newton, state, variables.ctypes.data, out, 0)
        if not work[NEWTON, count] < least:  # back off
            settled = least < np.inf
            for i in range(count):
                work[LAST_STEP, i] *= 0.5
                variables[first + i] += work[LAST_STEP, i]
                settled &= abs(work[LAST_STEP, i]) <= 1e-13 * abs(variables[first + i]) + 1e-300
            if settled or least == np.inf:
                break
            continue
        least, settled = work[NEWTON, count], True
        for i in range(count):
            work[LAST_STEP, i] = work[NEWTON, i] if least > 0 else 0.0
            variables[first + i] -= work[LAST_STEP, i]
            settled &= abs(work[LAST_STEP, i]) <= 1e-8 * abs(variables[first + i])
        if settled:
            for i in range(count):
                work[LAST_STEP, count + i] = variables[first + i]
            return
    for i in range(count):
        variables[first + i] = np.nan


@kernel
def prepare(plan: Plan, work: Array, variables: Array, row: np.int64, elapsed: float) -> None:
    """Set u and z for the state in a row. ``variables`` ends in the inputs' levels and slopes."""
    # The row is a NumPy integer because Numba would compile again for each literal.
    first, ramps = plan.order + plan.algebraic, len(variables) - 2 * plan.ramps
    for j in range(plan.ramps):
        variables[first + j] = variables[ramps + j] + elapsed * variables[ramps + plan.ramps + j]
    if plan.algebraic:
        for i in range(plan.algebraic):  # from the last solution
            variables[plan.order + i] = work[LAST_STEP, plan.algebraic + i]
        _settle(plan, work, variables, work.ctypes.data + row * work.strides[0])


@vector_kernel
def explicit_step(plan: Plan, work: Array, variables: Array, now: float, step: float) -> None:
    size, base, stride = plan.order * (1 + plan.lanes), work.ctypes.data, work.strides[0]
    for stage in range(7):
        target = TRIED if stage < 6 else ERROR
        for i in range(size):
            total = 0.0
            for j in range(7):
                total += _TABLEAU[stage, j] * work[STAGES + j, i] if j <= stage else 0.0
            work[target, i] = step * total + (work[STATE, i] if stage < 6 else 0.0)
        if stage < 6:
            if plan.ramps or plan.algebraic:
                prepare(plan, work, variables, np.int64(TRIED), now + _STAGE_TIMES[stage] * step)
            out = base + (STAGES + stage + 1) * stride
            call_routine(plan.rates, base + TRIED * stride, variables.ctypes.data, out, plan.lanes)


@vector_kernel
def cheap_step(plan: Plan, work: Array, variables: Array, now: float, step: float) -> None:
    """The rates at its end go in the last row of the stages, as in `explicit_step`."""
    size, base, stride = plan.order * (1 + plan.lanes), work.ctypes.data, work.strides[0]
    a, b, c, d = STAGES, STAGES + 1, STAGES + 2, STAGES + 6
    for row, share, wa, wb, wc in (
        (b, 1 / 2, 1 / 2, 0.0, 0.0),
        (c, 3 / 4, 0.0, 3 / 4, 0.0),
        (d, 1.0, 2 / 9, 1 / 3, 4 / 9),
    ):
        for i in range(size):
            slope = wa * work[a, i] + (wb * work[b, i] if wb else 0.0)
            slope += wc * work[c, i] if wc else 0.0
            work[TRIED, i] = work[STATE, i] + step * slope
        if plan.ramps or plan.algebraic:
            prepare(plan, work, variables, np.int64(TRIED), now + share * step)
        out = base + row * stride
        call_routine(plan.rates, base + TRIED * stride, variables.ctypes.data, out, plan.lanes)
    for i in range(size):
        slope = -5 / 72 * work[a, i] + work[b, i] / 12 + work[c, i] / 9 - work[d, i] / 8
        work[ERROR, i] = step * slope


@kernel
def _invert(work: Array, order: int, step: float) -> None:
    """Leave (I - step J)⁻¹ in the right half of an (order, 2 order) matrix, by Gauss-Jordan."""
    width = 2 * order
    for i in range(order):
        for j in range(order):
            work[INVERSE, i * width + j] = (i == j) - step * work[JACOBIAN, j * order + i]
            work[INVERSE, i * width + order + j] = i == j
    for k in range(order):
        best = k
        for i in range(k + 1, order):
            if abs(work[INVERSE, i * width + k]) > abs(work[INVERSE, best * width + k]):
                best = i
        pivot = work[INVERSE, best * width + k]
        for j in range(width):
            entry = work[INVERSE, best * width + j] / pivot
            work[INVERSE, best * width + j] = work[INVERSE, k * width + j]
            work[INVERSE, k * width + j] = entry
        for i in range(order):
            factor = work[INVERSE, i * width + k] if i != k else 0.0
            for j in range(width):
                work[INVERSE, i * width + j] -= factor * work[INVERSE, k * width + j]


@kernel
def implicit_step(plan: Plan, work: Array, variables: Array, now: float, step: float) -> None:
    order, base, stride = plan.order, work.ctypes.data, work.strides[0]
    size = order * (1 + plan.lanes)
    for parts in range(1, _EXTRAPOLATIONS + 1):
        _invert(work, order, step / parts)
        for i in range(size):
            work[TRIED, i] = work[STATE, i]
        for part in range(parts):
            # Inputs are taken at the end of each part, which a fast state then keeps up with.
            prepare(plan, work, variables, np.int64(TRIED), now + step * (part + 1) / parts)
            out = base + ERROR * stride
            call_routine(plan.rates, base + TRIED * stride, variables.ctypes.data, out, plan.lanes)
            for first in range(0, size, order):
                for i in range(order):
                    total = 0.0
                    for j in range(order):
                        total += work[INVERSE, (2 * i + 1) * order + j] * work[ERROR, first + j]
                    work[TRIED, first + i] += total * step / parts
        for i in range(size):  # Aitken and Neville's table, one row of it in place
            value, change = work[TRIED, i], 0.0
            for k in range(1, parts):
                change = (value - work[STAGES + k, i]) * (parts - k) / k
                work[STAGES + k, i] = value
                value += change
            work[STAGES + parts, i] = work[TRIED, i] = value
            work[ERROR, i] = change


@kernel
def fastest_rate(plan: Plan, work: Array, variables: Array, now: float) -> float:
    """Fill in the Jacobian, and return sqrt|trace J²|, which no change of units alters."""
    prepare(plan, work, variables, np.int64(STATE), now)
    base, total = work.ctypes.data, 0.0
    call_routine(plan.jacobian, base, variables.ctypes.data, base + JACOBIAN * work.strides[0], 0)
    for i in range(plan.order):
        for j in range(plan.order):
            total += work[JACOBIAN, i * plan.order + j] * work[JACOBIAN, j * plan.order + i]
    return float(np.sqrt(abs(total)))
