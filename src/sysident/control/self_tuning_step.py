"""A self-tuner's compiled step: redesign, have the new law judged, and apply the best so far."""

import math

import numpy as np

from sysident.control.law_checks import Plant, R, U, Y
from sysident.control.rst_kernels import (
    SOUND,
    UNCONTROLLABLE,
    UNSTABLE_ZERO,
    Goal,
    place,
    solve_design,
    total,
)
from sysident.control.supervision import UNEXCITED, is_at_rest, judge, note_design
from sysident.control.tuner_state import BIAS, CAUTION, SAFE_INPUT, STARTED, Tuner
from sysident.numerics.arrays import Array
from sysident.numerics.compiled import kernel
from sysident.numerics.filters import is_inside
from sysident.numerics.rls import THETA
from sysident.recursive.bank import CENTRE, UNKNOWN, Bank


@kernel
def remember(past: Array, notes: Array, u: float, y: float) -> bool:
    """Start a sample, and return whether the loop is at rest on its set point.

    Until told otherwise, the set point is taken to be the output.
    """
    if not notes[STARTED]:  # the plant is taken to have been steady
        for lag in range(past.shape[1]):
            past[U, lag], past[Y, lag], past[R, lag] = u, y, y
        notes[STARTED], notes[SAFE_INPUT] = not math.isnan(y), u
    for row in range(3):
        for lag in range(past.shape[1] - 1, 0, -1):
            past[row, lag] = past[row, lag - 1]
    past[U, 1] = u
    if math.isnan(y):
        return False
    past[Y, 0] = past[R, 0] = y
    return is_at_rest(past, notes)


@kernel
def control(law: Array, past: Array, notes: Array, r: float) -> float:
    """The law's input. It uses the inputs that were really applied, so it cannot wind up."""
    past[R, 0], past[U, 0], u = r, 0.0, notes[BIAS]
    for lag in range(law.shape[1]):
        u += law[R, lag] * past[R, lag] - law[Y, lag] * past[Y, lag] - law[U, lag] * past[U, lag]
    return float(u)


@kernel
def retune(tuner: Tuner, goal: Goal, bank: Bank, trusted: bool) -> int:
    """Design for the present estimate, and adopt the law unless the verdict is against it."""
    theta, law = bank.states[0, THETA], np.zeros_like(tuner.law)
    A, B, C = _plant(tuner, theta)
    constant = theta[-1] + total(A) * bank.book[CENTRE, 0] - total(B) * bank.book[CENTRE, 1]
    if tuner.direct:
        verdict, bias = _read_law(tuner, goal, bank, law)
    else:
        verdict = solve_design(A, B, C, goal, math.exp(tuner.notes[CAUTION]), law)
        bias = 0.0 if goal.integral else -total(law[U]) * constant / total(B)
    if not trusted and total(bank.prior[UNKNOWN, 0, : tuner.na + tuner.nb]):
        return UNEXCITED
    if not trusted and tuner.supervised:
        verdict = judge(tuner, bank, Plant(A, B, constant), law, verdict)
    if verdict == SOUND:
        note_design(tuner, bank, A)
        tuner.notes[BIAS] = bias
        for row in range(3):
            for lag in range(law.shape[1]):
                tuner.law[row, lag] = law[row, lag]
    return verdict


@kernel
def _plant(tuner: Tuner, theta: Array) -> tuple[Array, Array, Array]:
    na, nb = tuner.na, tuner.nb
    A, B, C = np.zeros(na + 1), np.zeros(tuner.nk + nb), np.zeros(tuner.nc + 1)
    A[0] = C[0] = 1.0
    place(A, len(A) - na, theta[:na], 1.0)
    place(B, tuner.nk, theta[na : na + nb], 1.0)
    place(C, len(C) - tuner.nc, theta[na + nb : -1], 1.0)
    return A, B, C


@kernel
def _read_law(tuner: Tuner, goal: Goal, bank: Bank, law: Array) -> tuple[int, float]:
    """The direct law, from the estimate of A_m A_o y(t + d) = R u(t) + S y(t) + constant."""
    theta, centre = bank.states[0, THETA], bank.book[CENTRE]
    on_u, on_y, scale = theta[: tuner.nb], theta[tuner.nb : -1], 1.0 / theta[0]
    place(law[U], 0, on_u, scale)
    place(law[Y], 0, on_y, scale)
    place(law[R], 0, goal.observer, scale * total(goal.poles))
    bias = -scale * (theta[-1] + centre[0] - total(on_u) * centre[1] - total(on_y) * centre[2])
    if not math.isfinite(bias):
        return UNCONTROLLABLE, 0.0
    return (SOUND if is_inside(law[U], 1.0) or not tuner.supervised else UNSTABLE_ZERO), bias
