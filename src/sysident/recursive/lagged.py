"""The per-sample kernels of recursive ARX and ARMAX.

After the outputs and inputs, the bank's channels hold each output's residual. Outputs are stored
negated, so that their coefficients are those of A.
"""

import math
from typing import NamedTuple

from sysident.errors import LARGEST
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.rls import THETA, TRUST, UPDATES
from sysident.numerics.steps import step_kernel
from sysident.recursive.bank import (
    LATEST,
    SIZE,
    SOUND,
    VALUE,
    Bank,
    deviation,
    has_grown,
    learn_output,
    resize,
    shift,
)
from sysident.recursive.cleaning import Cleaning, mend, restart_smoothing, review_mends, smooth
from sysident.recursive.unmeasured import (
    age,
    error_variance,
    note_measured,
    note_missing,
    note_unknown,
)

_NOISE_RADIUS = 0.99  # C's roots are kept inside it, so that the predictor stays stable
_EASING = 100.0  # samples over which extended least squares turns into maximum likelihood
_MOST_DOUBT = 1e4  # noise variances, past which a gap is no longer bridged
# Flags: the two halves of a sample, and the form. With FEEDTHROUGH, learning waits for the input.
OBSERVE, APPLY, DIFFERENCED, FEEDTHROUGH = 1, 2, 4, 8


class Colour(NamedTuple):
    """What ARMAX needs besides the bank. ARX passes None, and so never compiles those parts."""

    slots: Indices  # (ny, 2): where each output's C starts and stops among its parameters
    gradients: Array  # (ny, nc + 1, n): the latest regressors filtered by 1/C; (ny, 0, n) for ELS
    doubt: Array  # see `unmeasured`
    work: Array  # (2, len(doubt))


@step_kernel
def step(
    bank: Bank,
    cleaning: Cleaning,
    colour: Colour | None,
    y: Array,
    u: Array,
    errors: Array,
    path: Array,
    flags: int,
) -> None:
    """One or both halves of each sample of y (N, ny) and u (N, nu).

    ``path`` is (N, ny, n), or empty. One entry serves all uses, so that it is compiled once.
    """
    ny, differenced = y.shape[1], flags & DIFFERENCED > 0
    first_noise, learning = ny + u.shape[1], APPLY if flags & FEEDTHROUGH else OBSERVE
    for t in range(len(y)):
        for half in range(OBSERVE if flags & OBSERVE else APPLY, 1 + (flags & APPLY or OBSERVE)):
            if half == OBSERVE:
                shift(bank.past)
                for i in range(ny):
                    _enter(bank, i, y[t, i], -1.0, differenced)
            else:
                for j in range(ny, first_noise):
                    _enter(bank, j, u[t, j - ny], 1.0, differenced)
                _resize(bank, colour, ny, first_noise)
            if half == learning:
                doubtful = False if colour is None else age(colour.doubt, ny)
                for i in range(ny):
                    review_mends(bank, cleaning, i, differenced)
                    errors[t, i] = _learn_row(bank, cleaning, colour, i, first_noise + i, doubtful)
                _resize(bank, colour, 0, first_noise + ny)
        for i in range(ny if len(path) else 0):
            for j in range(path.shape[2]):
                path[t, i, j] = bank.states[i, THETA, j]


@step_kernel
def _enter(bank: Bank, channel: int, sample: float, sign: float, differenced: bool) -> None:
    """Store a sample. In place of a missing one the signal is held, and marked as not sound."""
    level = deviation(bank, channel, sample)
    value = level - bank.book[LATEST, channel] if differenced else level
    bank.book[LATEST, channel] = level
    bank.past[SOUND, channel, 0] = not math.isnan(value)
    if not math.isnan(value):
        bank.past[VALUE, channel, 0] = sign * value
    elif differenced:
        bank.past[VALUE, channel, 0] = 0.0


@step_kernel
def _resize(bank: Bank, colour: Colour | None, first: int, stop: int) -> None:
    """A new prior moves every parameter, and C most of all while the residuals are tiny."""
    for channel in range(first, stop):
        if has_grown(bank.book, channel, bank.past[VALUE, channel, 0]):
            resize(bank, channel, bank.past[VALUE, channel, 0])
            if colour is not None:
                for i in range(len(bank.states)):
                    _stabilise(bank, colour, i)


@step_kernel
def _learn_row(
    bank: Bank, cleaning: Cleaning, colour: Colour | None, i: int, residual: int, doubtful: bool
) -> float:
    """Update output i's equation and residuals. Returns the error, or NaN in a gap."""
    past, phi, theta, dials = bank.past, bank.phi[i], bank.states[i, THETA], bank.dials[i]
    usable, measured = True, past[SOUND, i, 0] > 0
    for j in range(len(phi)):
        channel, lag = bank.taps[i, j, 0], bank.taps[i, j, 1]
        phi[j] = past[VALUE, channel, lag]
        usable = usable and (channel == residual or past[SOUND, channel, lag] > 0)
    gradient, variance, error = phi, 1.0, math.nan
    if colour is not None:
        if colour.gradients.shape[1]:
            c = theta[colour.slots[i, 0] : colour.slots[i, 1]]
            _filter(colour.gradients[i], phi, c, dials[UPDATES])
            gradient = colour.gradients[i, 0]
        if doubtful or not measured:
            variance = error_variance(bank, colour.doubt, i, colour.work[1])
    if usable and measured:
        error = smooth(cleaning, i, phi, -past[VALUE, i, 0]) - _dot(phi, theta)
        if math.isnan(learn_output(bank, i, gradient, error + _dot(gradient, theta), 1 / variance)):
            usable, error = False, math.nan
        elif dials[TRUST] < 1.0:
            mend(bank, cleaning, i, (1.0 - dials[TRUST]) * error)
    if not (usable and measured):
        restart_smoothing(cleaning, i)
    if colour is not None:
        _stabilise(bank, colour, i)
        predicted, doubt, spread = _dot(phi, theta), colour.doubt, colour.work[1]
        after, past[VALUE, residual, 0] = -past[VALUE, i, 0] - predicted, 0.0
        # The first residuals only show that n parameters can fit n samples.
        usable = usable and dials[UPDATES] >= 3 * len(phi) and variance < _MOST_DOUBT
        if not (usable and abs(predicted) < (LARGEST if measured else 4 * bank.book[SIZE, i])):
            note_unknown(doubt, i, len(bank.states))
        elif not measured:
            past[VALUE, i, 0], past[SOUND, i, 0] = -predicted, 1.0
            note_missing(doubt, i, len(bank.states), spread, variance)
        elif doubtful:
            note_measured(bank, doubt, i, spread, variance, after)
        else:
            past[VALUE, residual, 0] = after
    return error


@step_kernel
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@step_kernel
def _filter(gradients: Array, phi: Array, c: Array, updates: float) -> None:
    """Put first in ``gradients`` the prediction's gradient φ/C, for maximum likelihood."""
    order, trust = len(c), updates / (updates + _EASING)
    for j in range(len(phi)):
        value, power = phi[j], 1.0
        for k in range(order, 0, -1):
            gradients[k, j] = gradients[k - 1, j]
        for k in range(order):
            power *= trust
            value -= power * c[k] * gradients[k + 1, j]
        gradients[0, j] = value


@step_kernel
def _stabilise(bank: Bank, colour: Colour, i: int) -> None:
    """Pull the roots of 1 + c q⁻¹ + ... towards the origin until they are inside the radius."""
    c, work = bank.states[i, THETA][colour.slots[i, 0] : colour.slots[i, 1]], colour.work[0]
    for _ in range(10_000):
        power, degree = 1.0, len(c)
        for k in range(degree):
            power /= _NOISE_RADIUS
            work[k] = c[k] * power
        while degree and abs(work[degree - 1]) < 1.0:  # Schur and Cohn's test, in place
            degree -= 1
            reflection = work[degree]
            for k in range((degree + 1) // 2):
                low, high = work[k], work[degree - 1 - k]
                work[k] = (low - reflection * high) / (1 - reflection * reflection)
                work[degree - 1 - k] = (high - reflection * low) / (1 - reflection * reflection)
        if not degree:
            return
        power = 1.0
        for k in range(len(c)):
            power *= 0.95
            c[k] *= power
