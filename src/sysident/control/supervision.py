"""A self-tuner's supervisor: when to learn, when to believe a new law, and when to give up.

The doubt about a law is the standard deviation of the loop's sensitivity function, at its worst
frequency, that follows from the estimate's covariance. A factor common to A and B adds none.
"""

import math
from typing import NamedTuple

import numpy as np

from sysident.control.adaptive import NOISE_KNOWN
from sysident.control.rst_kernels import SOUND, UNCONTROLLABLE, place, product, scaled
from sysident.numerics.arrays import Array
from sysident.numerics.compiled import kernel
from sysident.numerics.filters import is_inside
from sysident.numerics.rls import THETA, is_starved, spread_along
from sysident.recursive.bank import SIZE, Bank, knows_noise, noise_of
from sysident.recursive.laws import LAW, LEAST_SQUARES

# Verdicts, after those of a design.
TOO_EARLY, UNEXCITED, DOUBTFUL, FAILED, FAILED_BEFORE = range(3, 8)
# Rows of Tuner.past, and of the polynomials R, S and T in Tuner.law that multiply them.
U, Y, R = range(3)
# Entries of Tuner.notes.
(
    STARTED,
    DESIGNED,
    BIAS,  # the law's constant
    BAR,  # the least doubt since the last surprise; a new law must come near it
    LIMIT,  # the most doubt that is accepted
    CAUTION,  # ln of the factor on an automatic input weight
    POWER,  # the recent mean of (y - r)²
    QUIET,  # the loop is at rest while POWER is below this
    ALARM,  # and failing once POWER passes this, if it is set
    USUAL,  # the largest square of a set-point step, or of the output's swing while probing
    SWING,  # the input's size at the first design
    RESTS,  # the plant is stable without feedback
    SAFE_INPUT,  # where to probe if the loop fails
    FAILURES,
    WAIT,  # samples left for a burst to die away
    NOTES,
) = range(16)

_CERTAIN, _TOLERABLE, _LAST_RESORT = 0.05, 0.15, 0.7  # levels of doubt
_SLACK = 2.0  # times the least doubt so far
_MOST_CAUTION = 4.0
_GAIN_MARGIN = 2.5  # an automatic weight rises until the loop around a stable plant has it
_RECENT, _PATIENCE = 10.0, 50.0  # samples
_AT_REST = 4.0  # noise variances
_GROWTH = 10.0  # of the error's power, in a loop that seems unstable, before that is believed
_RUNAWAY = 400.0  # times the usual power: a failure, whatever the estimate says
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
    pauses: bool  # learning stops while the loop is at rest


@kernel
def is_at_rest(past: Array, notes: Array) -> bool:
    """Follow the size of the control error, and say whether noise explains it."""
    notes[POWER] += (min((past[Y, 0] - past[R, 1]) ** 2, 1e200) - notes[POWER]) / _RECENT
    notes[USUAL] = max(notes[USUAL], min((past[R, 1] - past[R, 2]) ** 2, 1e200))
    if notes[POWER] <= notes[USUAL] and not notes[ALARM]:
        notes[SAFE_INPUT] += (past[U, 1] - notes[SAFE_INPUT]) / _RECENT
    return bool(notes[POWER] < notes[QUIET])


@kernel
def note_design(tuner: Tuner, bank: Bank, A: Array) -> None:
    """Record that a law has been adopted for the present estimate."""
    notes = tuner.notes
    if not notes[DESIGNED]:
        notes[RESTS] = not tuner.direct and is_inside(A, 1.0)
        notes[BAR], notes[SAFE_INPUT] = notes[BAR] or _TOLERABLE, tuner.past[U, 1]
        notes[USUAL] = max(notes[USUAL], 10.0 * notes[POWER] / _RUNAWAY)
    if not notes[SWING]:
        notes[SWING] = bank.book[SIZE, 1]
        notes[USUAL] = max(notes[USUAL], bank.book[SIZE, 0] ** 2)
    notes[DESIGNED], notes[ALARM] = 1.0, 0.0
    for j in range(len(tuner.designed_for)):
        tuner.designed_for[j] = bank.states[0, THETA, j]


@kernel
def judge(tuner: Tuner, bank: Bank, A: Array, B: Array, law: Array, verdict: int) -> int:
    """The verdict on a new ``law``, given that of its design."""
    state, dials, notes = bank.states[0], bank.dials[0], tuner.notes
    least_squares, noise = dials[LAW] == LEAST_SQUARES, _noise(tuner, bank)
    notes[QUIET] = _AT_REST * noise * tuner.pauses * notes[DESIGNED]
    # From here on it is the factor that turns P into the covariance; a drift's share has no floor.
    noise = (noise_of(bank, 0) if bank.drift.shape[1] else noise) / (bank.noise or 1.0)
    contradicted = notes[DESIGNED] > 0 and (
        not least_squares or _is_contradicted(tuner, bank, noise)
    )
    failing = notes[DESIGNED] > 0 and _is_failing(tuner, A, B, contradicted)
    runaway = 0 < _RUNAWAY * notes[USUAL] < notes[POWER]
    if notes[DESIGNED] and (runaway or (failing and notes[RESTS])):
        notes[DESIGNED] = notes[ALARM] = notes[QUIET] = 0.0
        notes[WAIT] = _PATIENCE * (notes[RESTS] + notes[FAILURES] ** 2)
        notes[FAILURES] += 1.0
        notes[CAUTION] = min(notes[CAUTION] + 1.0, _MOST_CAUTION)
        return FAILED
    # A gradient law has no covariance to show that it has settled, so it gets more time.
    if not (failing or knows_noise(bank, NOISE_KNOWN * (1 if least_squares else state.shape[1]))):
        return TOO_EARLY
    notes[WAIT] = max(notes[WAIT] - 1.0, 0.0) * (notes[POWER] > 0.1 * _RUNAWAY * notes[USUAL])
    if notes[WAIT]:
        return FAILED_BEFORE
    if verdict != SOUND:
        return verdict
    if tuner.direct:
        leading = scaled(np.ones(1), 1.0 / state[THETA, 0], state.shape[1])
        spread = spread_along(state, leading)
    else:
        spread, peak = _sensitivity(tuner, state, A, B, law)
        if not peak < _HIGHEST_PEAK:
            return UNCONTROLLABLE
    if not least_squares:
        return SOUND
    starved, doubt = is_starved(state, dials), math.sqrt(noise * spread)
    if not tuner.direct and is_inside(A, 1.0) and not _is_stable(A, B, law, _GAIN_MARGIN):
        notes[CAUTION] = min(notes[CAUTION] + 0.2, _MOST_CAUTION)
    if _is_convincing(notes, doubt, starved, contradicted) or failing:
        return SOUND
    return UNEXCITED if starved else DOUBTFUL


@kernel
def _is_convincing(notes: Array, doubt: float, starved: bool, contradicted: bool) -> bool:
    """Whether to accept this doubt. A tuner that is short of a law grows tolerant and cautious."""
    notes[LIMIT] = max(notes[LIMIT], _TOLERABLE)
    if contradicted or not notes[DESIGNED]:
        notes[BAR] = notes[LIMIT]
    bar = notes[BAR] if starved else min(max(_SLACK * notes[BAR], _CERTAIN), notes[LIMIT])
    if doubt <= bar:
        notes[BAR] = min(doubt, notes[BAR])
        notes[LIMIT] = min(notes[LIMIT], _SLACK * doubt)
        notes[CAUTION] = max(notes[CAUTION] - 0.05 * (doubt < _CERTAIN), 0.0)
    elif not notes[DESIGNED]:
        notes[LIMIT] = min(1.01 * notes[LIMIT], _LAST_RESORT)
        notes[CAUTION] = min(notes[CAUTION] + 0.05, _MOST_CAUTION)
    return bool(doubt <= bar)


@kernel
def _is_failing(tuner: Tuner, A: Array, B: Array, contradicted: bool) -> bool:
    """Whether the estimate calls the loop unstable, and the error has since grown to prove it."""
    notes = tuner.notes
    stable = not tuner.direct and _is_stable(A, B, tuner.law, 1.0)
    if stable or tuner.past[R, 1] != tuner.past[R, 2]:
        notes[ALARM] = 0.0
    elif contradicted and not notes[ALARM]:
        notes[ALARM] = _GROWTH * notes[POWER]
    return bool(0 < notes[ALARM] < notes[POWER])


@kernel
def _noise(tuner: Tuner, bank: Bank) -> float:
    """The noise variance, or the least that is believed."""
    effect, first = 0.0, 0 if tuner.direct else tuner.na
    for j in range(first, first + tuner.nb):
        effect += abs(bank.states[0, THETA, j]) * (tuner.notes[SWING] or bank.book[SIZE, 1])
    return float(max(noise_of(bank, 0), (_LEAST_NOISE * effect) ** 2))


@kernel
def _is_contradicted(tuner: Tuner, bank: Bank, noise: float) -> bool:
    """Whether the estimate now explains the latest sample otherwise than at the last design."""
    gap, phi = 0.0, bank.phi[0]
    for j in range(len(phi)):
        gap += phi[j] * (bank.states[0, THETA, j] - tuner.designed_for[j])
    return bool(gap**2 > _SURPRISE**2 * noise * spread_along(bank.states[0], phi))


@kernel
def _is_stable(A: Array, B: Array, law: Array, gain: float) -> bool:
    loop = scaled(product(A, law[U]), 1.0, len(A) + len(B) + law.shape[1])
    place(loop, 0, product(B, law[Y]), gain)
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
        a, b, r, s = _at(A, z), _at(B, z), _at(law[U], z), _at(law[Y], z)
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
