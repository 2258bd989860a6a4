"""Error-controlled integration from sample to sample, with forward sensitivities.

Dormand and Prince's 5(4) pair takes the steps, until stability and not accuracy limits them. Then
extrapolated linearly implicit Euler steps take over. Those keep their order with any approximate
Jacobian, so one small inverse serves the state and all its sensitivities. A rough run
uses Bogacki and Shampine's 3(2) pair, at half the cost, wherever one step of it spans a sample.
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
_SENSITIVITY_TOLERANCE = 1e-3
_PAUSE = 16  # steps before the cheap pair is tried again, after it has failed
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
    """The routines' addresses, and sizes. ``ramps`` counts the inputs that move between samples."""

    rates: int
    outputs: int
    jacobian: int
    newton: int
    order: int
    algebraic: int
    ramps: int
    lanes: int
    rough: int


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
def _prepare(plan: Plan, work: Array, variables: Array, row: np.int64, elapsed: float) -> None:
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
def _explicit_step(plan: Plan, work: Array, variables: Array, now: float, step: float) -> None:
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
                _prepare(plan, work, variables, np.int64(TRIED), now + _STAGE_TIMES[stage] * step)
            out = base + (STAGES + stage + 1) * stride
            call_routine(plan.rates, base + TRIED * stride, variables.ctypes.data, out, plan.lanes)


@vector_kernel
def _cheap_step(plan: Plan, work: Array, variables: Array, now: float, step: float) -> None:
    """The rates at its end go in the last row of the stages, as in `_explicit_step`."""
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
            _prepare(plan, work, variables, np.int64(TRIED), now + share * step)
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
def _implicit_step(plan: Plan, work: Array, variables: Array, now: float, step: float) -> None:
    order, base, stride = plan.order, work.ctypes.data, work.strides[0]
    size = order * (1 + plan.lanes)
    for parts in range(1, _EXTRAPOLATIONS + 1):
        _invert(work, order, step / parts)
        for i in range(size):
            work[TRIED, i] = work[STATE, i]
        for part in range(parts):
            # Inputs are taken at the end of each part, which a fast state then keeps up with.
            _prepare(plan, work, variables, np.int64(TRIED), now + step * (part + 1) / parts)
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
def _fastest_rate(plan: Plan, work: Array, variables: Array, now: float) -> float:
    """Fill in the Jacobian, and return sqrt|trace J²|, which no change of units alters."""
    _prepare(plan, work, variables, np.int64(STATE), now)
    base, total = work.ctypes.data, 0.0
    call_routine(plan.jacobian, base, variables.ctypes.data, base + JACOBIAN * work.strides[0], 0)
    for i in range(plan.order):
        for j in range(plan.order):
            total += work[JACOBIAN, i * plan.order + j] * work[JACOBIAN, j * plan.order + i]
    return float(np.sqrt(abs(total)))


@kernel
def _error_ratio(plan: Plan, work: Array, tolerance: float, lanes: int) -> float:
    """The largest error over what is allowed: a share of the range that each entry has covered."""
    worst = 0.0
    for i in range(plan.order * (1 + lanes)):
        value, error = work[TRIED, i], abs(work[ERROR, i])
        if not abs(value) + error < 1e150:
            return np.inf
        allowed = max(work[HIGH, i], value) - min(work[LOW, i], value) + 1e-3 * abs(value)
        allowed *= tolerance if i < plan.order else _SENSITIVITY_TOLERANCE
        if error > worst * allowed:
            worst = min(error / allowed, 1e10)
    return worst


@kernel
def integrate(
    plan: Plan,
    work: Array,
    variables: Array,
    times: Array,
    u: Array,
    path: Array,
    out: Array,
    tolerance: float,
    shortest: float,
    most_steps: int,
) -> tuple[int, bool]:
    """Fill ``path`` with x and ``out`` with y and its slopes, until the solution fails.

    A step of ``shortest`` times the sample interval is taken whatever its error, which is how a
    jump in the equations is crossed. If there are more ``times`` than rows, ``work`` ends at
    the next one, from which another call goes on. Returns the number of steps, and if it failed.
    """
    base, stride, at = work.ctypes.data, work.strides[0], variables.ctypes.data
    size, ramps = plan.order * (1 + plan.lanes), len(variables) - 2 * plan.ramps
    steps, wanted, stiff, current = 0, np.inf, False, False
    cheap_from = 0 if plan.rough else most_steps + 2
    for t in range(len(path)):
        span, now = times[t + 1] - times[t] if t + 1 < len(times) else 0.0, 0.0
        for j in range(u.shape[1]):
            current &= variables[plan.order + plan.algebraic + j] == u[t, j]
            variables[plan.order + plan.algebraic + j] = u[t, j]
        for j in range(plan.ramps):
            variables[ramps + j] = u[t, j]
            variables[ramps + plan.ramps + j] = (u[t + 1, j] - u[t, j]) / span if span else 0.0
        if plan.algebraic:
            _prepare(plan, work, variables, np.int64(STATE), now)
        call_routine(plan.outputs, base, at, out.ctypes.data + t * out.strides[0], plan.lanes)
        for i in range(plan.order):
            path[t, i] = work[STATE, i]
        rejected = False
        while now < span:
            steps += 1
            pieces, step = 1.0, span - now
            if wanted < step:  # a branch, so that the next step need not wait for these divisions
                pieces = max(np.ceil(step / max(wanted, shortest * span) - 1e-9), 1.0)
                step /= pieces
            if stiff or rejected or (pieces > 1 and steps % 8 == 0):
                rate = _fastest_rate(plan, work, variables, now)
                stiff = step * rate > 2.0 and span * rate > 30.0
            cheap = steps >= cheap_from and step == span and not stiff
            if stiff:
                _implicit_step(plan, work, variables, now, step)
            else:
                if not current:
                    if plan.ramps or plan.algebraic:
                        _prepare(plan, work, variables, np.int64(STATE), now)
                    call_routine(plan.rates, base, at, base + STAGES * stride, plan.lanes)
                if cheap:
                    _cheap_step(plan, work, variables, now, step)
                else:
                    _explicit_step(plan, work, variables, now, step)
            ratio = _error_ratio(plan, work, tolerance, plan.lanes if step > 0.02 * span else 0)
            forced = step <= shortest * span * 1.001
            if steps > most_steps or (forced and ratio == np.inf):
                return steps, True
            if cheap and ratio > 1.0:
                cheap_from, current = steps + _PAUSE, True
                continue
            rejected, current = ratio > 1.0 and not forced, not stiff
            wanted = step * (4.0 if cheap or ratio < 5e-4 else max(0.9 * ratio**-0.2, 0.1))
            if not rejected:
                now = span if pieces <= 1 else now + step
                for i in range(size):
                    work[STATE, i], work[STAGES, i] = work[TRIED, i], work[STAGES + 6, i]
                    work[LOW, i] = min(work[LOW, i], work[TRIED, i])
                    work[HIGH, i] = max(work[HIGH, i], work[TRIED, i])
    return steps, False
