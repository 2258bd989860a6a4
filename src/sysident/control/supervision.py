"""A self-tuner's compiled step: redesign, judge the new law, and apply the best one so far.

The doubt about a law is the standard deviation of the loop's sensitivity function, at its worst
frequency, that follows from the estimate's covariance. A factor common to A and B adds none.
"""

import math
from typing import NamedTuple

import numpy as np

from sysident.control.adaptive import NOISE_KNOWN
from sysident.control.rst_kernels import (
    SOUND,
    UNCONTROLLABLE,
    UNSTABLE_ZERO,
    Goal,
    place,
    product,
    scaled,
    solve_design,
    total,
)
from sysident.numerics.arrays import Array
from sysident.numerics.compiled import kernel
from sysident.numerics.filters import is_inside
from sysident.numerics.rls import NOISE, NOISE_COUNT, THETA, is_starved, spread_along
from sysident.recursive.bank import CENTRE, SIZE, UNKNOWN, Bank
from sysident.recursive.laws import LAW, LEAST_SQUARES

# Verdicts, after those of a design.
TOO_EARLY, UNEXCITED, DOUBTFUL = range(3, 6)
# Entries of Tuner.notes. BAR is the least doubt since the last surprise; a new law must be near it.
STARTED, DESIGNED, BIAS, BAR, ALARMS, NOTES = range(6)

_CERTAIN, _TOLERABLE = 0.05, 0.15  # doubt that is always, and at most, accepted
_SLACK = 2.0
_SURPRISE = 5.0  # standard errors by which the estimate must move to contradict the last design
_LEAST_NOISE = 0.01  # of the input's effect on one sample: clean data prove no more than that
_HIGHEST_PEAK = 100.0  # of the sensitivity function
_FREQUENCIES = np.exp(-1j * np.geomspace(0.003, math.pi, 24))


class Tuner(NamedTuple):
    """``law`` holds R, S and T, and ``past`` the signals u, y and r that they multiply."""

    law: Array
    past: Array
    designed_for: Array  # the parameters behind the law
    notes: Array
    na: int
    nb: int
    nc: int
    nk: int
    direct: bool  # the parameters are R (nb) and then S (na)
    supervised: bool


@kernel
def remember(tuner: Tuner, u: float, y: float) -> None:
    """Start a sample. Until told otherwise, the set point is taken to be the output."""
    past = tuner.past
    if not tuner.notes[STARTED]:  # the plant is taken to have been steady
        for lag in range(past.shape[1]):
            past[0, lag], past[1, lag], past[2, lag] = u, y, y
        tuner.notes[STARTED] = not math.isnan(y)
    for row in range(3):
        for lag in range(past.shape[1] - 1, 0, -1):
            past[row, lag] = past[row, lag - 1]
    past[0, 1] = u
    if not math.isnan(y):
        past[1, 0] = past[2, 0] = y


@kernel
def control(tuner: Tuner, r: float) -> float:
    """The law's input. It uses the inputs that were really applied, so it cannot wind up."""
    law, past = tuner.law, tuner.past
    past[2, 0], past[0, 0], u = r, 0.0, tuner.notes[BIAS]
    for lag in range(law.shape[1]):
        u += law[2, lag] * past[2, lag] - law[1, lag] * past[1, lag] - law[0, lag] * past[0, lag]
    return float(u)


@kernel
def retune(tuner: Tuner, goal: Goal, bank: Bank, trusted: bool) -> int:
    """Design for the present estimate, and adopt the law unless the verdict is against it."""
    theta, law = bank.states[0, THETA], np.zeros_like(tuner.law)
    A, B, C = _plant(tuner, theta)
    if tuner.direct:
        verdict, bias = _read_law(tuner, goal, bank, law)
    else:
        verdict = solve_design(A, B, C, goal, law)
        constant = theta[-1] + total(A) * bank.book[CENTRE, 0] - total(B) * bank.book[CENTRE, 1]
        bias = 0.0 if goal.integral else -total(law[0]) * constant / total(B)
    if trusted:
        tuner.notes[BAR] = _TOLERABLE
    elif total(bank.prior[UNKNOWN, 0, : len(theta) - 1 - tuner.nc]):
        return UNEXCITED
    elif tuner.supervised:
        verdict = _judge(tuner, bank, A, B, law, verdict)
    if verdict == SOUND:
        for row in range(3):
            for lag in range(law.shape[1]):
                tuner.law[row, lag] = law[row, lag]
        for j in range(len(theta)):
            tuner.designed_for[j] = theta[j]
        tuner.notes[DESIGNED], tuner.notes[BIAS], tuner.notes[ALARMS] = 1.0, bias, 0.0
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
    R, S, scale = theta[: tuner.nb], theta[tuner.nb : -1], 1.0 / theta[0]
    place(law[0], 0, R, scale)
    place(law[1], 0, S, scale)
    place(law[2], 0, goal.observer, scale * total(goal.poles))
    bias = -scale * (theta[-1] + centre[0] - total(R) * centre[1] - total(S) * centre[2])
    if not math.isfinite(bias):
        return UNCONTROLLABLE, 0.0
    return (SOUND if is_inside(law[0], 1.0) or not tuner.supervised else UNSTABLE_ZERO), bias


@kernel
def _judge(tuner: Tuner, bank: Bank, A: Array, B: Array, law: Array, verdict: int) -> int:
    state, dials, notes = bank.states[0], bank.dials[0], tuner.notes
    least_squares = dials[LAW] == LEAST_SQUARES
    # A gradient law has no covariance to show that it has settled, so it gets more time.
    if dials[NOISE_COUNT] < NOISE_KNOWN * (1 if least_squares else state.shape[1]):
        return TOO_EARLY
    if verdict != SOUND:
        return verdict
    effect, first = 0.0, 0 if tuner.direct else tuner.na
    for j in range(first, first + tuner.nb):
        effect += abs(state[THETA, j]) * bank.book[SIZE, 1]
    noise = max(bank.noise or dials[NOISE], (_LEAST_NOISE * effect) ** 2) / (bank.noise or 1.0)
    if tuner.direct:
        leading = scaled(np.ones(1), 1.0 / state[THETA, 0], state.shape[1])
        spread = spread_along(state, leading)
    else:
        spread, peak = _sensitivity(tuner, state, A, B, law)
        if not peak < _HIGHEST_PEAK:
            return UNCONTROLLABLE
    if not least_squares:
        return SOUND
    contradicted = notes[DESIGNED] > 0 and _is_contradicted(tuner, bank, noise)
    if contradicted or not notes[DESIGNED]:
        notes[BAR] = _TOLERABLE
    # A loop that has lost stability shows only that; waiting for certainty would be fatal.
    failing = tuner.direct or not _is_stable(A, B, tuner.law)
    notes[ALARMS] = notes[ALARMS] + contradicted if failing else 0.0
    doubt, starved = math.sqrt(noise * spread), is_starved(state, dials)
    bar = notes[BAR] if starved else min(max(_SLACK * notes[BAR], _CERTAIN), _TOLERABLE)
    if doubt <= bar or notes[ALARMS] > law.shape[1]:
        notes[BAR] = min(doubt, notes[BAR])
        return SOUND
    return UNEXCITED if starved else DOUBTFUL


@kernel
def _is_contradicted(tuner: Tuner, bank: Bank, noise: float) -> bool:
    """Whether the estimate now explains the latest sample otherwise than at the last design."""
    gap, phi = 0.0, bank.phi[0]
    for j in range(len(phi)):
        gap += phi[j] * (bank.states[0, THETA, j] - tuner.designed_for[j])
    return bool(gap**2 > _SURPRISE**2 * noise * spread_along(bank.states[0], phi))


@kernel
def _is_stable(A: Array, B: Array, law: Array) -> bool:
    loop = scaled(product(A, law[0]), 1.0, len(A) + len(B) + law.shape[1])
    place(loop, 0, product(B, law[1]), 1.0)
    return is_inside(loop, 1.0)


@kernel
def _at(polynomial: Array, z: complex) -> complex:
    value = 0j
    for k in range(len(polynomial) - 1, -1, -1):
        value = value * z + polynomial[k]
    return value


@kernel
def _sensitivity(tuner: Tuner, state: Array, A: Array, B: Array, law: Array) -> tuple[float, float]:
    """The peaks of φ'Pφ and of A R/(A R + B S), where φ is the gradient of the second."""
    real, imaginary = np.zeros(state.shape[1]), np.zeros(state.shape[1])
    spread, peak = 0.0, 0.0
    for z in _FREQUENCIES:
        a, b, r, s = _at(A, z), _at(B, z), _at(law[0], z), _at(law[1], z)
        loop = a * r + b * s
        power = z
        for lag in range(1, max(len(A), len(B))):
            if lag < len(A):
                real[lag - 1], imaginary[lag - 1] = -(b * power).real, -(b * power).imag
            if tuner.nk <= lag < len(B):
                j = tuner.na + lag - tuner.nk
                real[j], imaginary[j] = (a * power).real, (a * power).imag
            power *= z
        both = spread_along(state, real) + spread_along(state, imaginary)
        spread = max(spread, both * (abs(r * s) / abs(loop) ** 2) ** 2)
        peak = max(peak, abs(a * r) / abs(loop))
    return spread, peak
