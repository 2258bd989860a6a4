"""Error-controlled integration from sample to sample, with forward sensitivities.

Explicit steps serve until stability and not accuracy limits them, and then implicit ones take over.
A rough run uses the cheap pair, at half the cost, wherever one step of it spans a sample.
"""

import numpy as np

from sysident.greybox.native import call_routine
from sysident.greybox.steps import (
    ERROR,
    HIGH,
    LOW,
    STAGES,
    STATE,
    TRIED,
    Plan,
    cheap_step,
    explicit_step,
    fastest_rate,
    implicit_step,
    prepare,
)
from sysident.numerics.arrays import Array
from sysident.numerics.compiled import kernel

_SENSITIVITY_TOLERANCE = 1e-3
_PAUSE = 16  # steps before the cheap pair is tried again, after it has failed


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
    cheap_from = 0 if plan.cheap else most_steps + 2
    for t in range(len(path)):
        span, now = times[t + 1] - times[t] if t + 1 < len(times) else 0.0, 0.0
        for j in range(u.shape[1]):
            current &= variables[plan.order + plan.algebraic + j] == u[t, j]
            variables[plan.order + plan.algebraic + j] = u[t, j]
        for j in range(plan.ramps):
            variables[ramps + j] = u[t, j]
            variables[ramps + plan.ramps + j] = (u[t + 1, j] - u[t, j]) / span if span else 0.0
        if plan.algebraic:
            prepare(plan, work, variables, np.int64(STATE), now)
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
                rate = fastest_rate(plan, work, variables, now)
                stiff = step * rate > 2.0 and span * rate > 30.0
            cheap = steps >= cheap_from and step == span and not stiff
            if stiff:
                implicit_step(plan, work, variables, now, step)
            else:
                if not current:
                    if plan.ramps or plan.algebraic:
                        prepare(plan, work, variables, np.int64(STATE), now)
                    call_routine(plan.rates, base, at, base + STAGES * stride, plan.lanes)
                if cheap:
                    cheap_step(plan, work, variables, now, step)
                else:
                    explicit_step(plan, work, variables, now, step)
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
