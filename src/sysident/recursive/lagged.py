"""The per-sample kernels of recursive ARX and ARMAX.

After the outputs and inputs, the bank's channels hold each output's residual. Outputs are stored
negated, so that their coefficients are those of A.
"""

import math
from typing import NamedTuple

import numpy as np

from sysident.errors import LARGEST
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.compiled import kernel
from sysident.numerics.filters import is_inside
from sysident.numerics.rls import THETA, TRUST, UPDATES
from sysident.recursive.bank import (
    LATEST,
    SOUND,
    VALUE,
    Bank,
    deviation,
    has_grown,
    learn_output,
    resize,
    shift,
)

_NOISE_RADIUS = 0.99  # C's roots are kept inside it, so that the predictor stays stable
_EASING = 100.0  # samples over which extended least squares turns into maximum likelihood


class Form(NamedTuple):
    """What the kernels must know besides the bank."""

    noise_slots: Indices  # (ny, 2): where each output's C starts and stops among its parameters
    gradients: Array  # (ny, nc + 1, n): the latest regressors filtered by 1/C; (ny, 0, n) for ELS
    doubts: Array  # (ny, nc, nc): the covariance of the latest values of e, over their variance
    differenced: bool
    feedthrough: bool  # learning waits for this sample's input


@kernel
def observe(bank: Bank, form: Form, y: Array, errors: Array) -> None:
    """Start a new sample with its outputs."""
    shift(bank.past)
    for i in range(len(y)):
        _enter(bank, i, y[i], -1.0, form.differenced)
    if not form.feedthrough:
        _learn(bank, form, errors)


@kernel
def apply(bank: Bank, form: Form, u: Array, errors: Array) -> None:
    """End the sample with its inputs."""
    for j in range(len(u)):
        channel = len(errors) + j
        _enter(bank, channel, u[j], 1.0, form.differenced)
        if has_grown(bank.book, channel, bank.past[VALUE, channel, 0]):
            _resize(bank, form, channel)
    if form.feedthrough:
        _learn(bank, form, errors)


@kernel
def run(bank: Bank, form: Form, y: Array, u: Array, errors: Array, path: Array) -> None:
    """Every sample of a record. ``path`` is (N, ny, n), or empty."""
    for t in range(len(y)):
        observe(bank, form, y[t], errors[t])
        apply(bank, form, u[t], errors[t])
        if len(path):
            for i in range(path.shape[1]):
                for j in range(path.shape[2]):
                    path[t, i, j] = bank.states[i, THETA, j]


@kernel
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


@kernel
def _learn(bank: Bank, form: Form, errors: Array) -> None:
    past, ny = bank.past, len(errors)
    for i in range(ny):
        errors[i] = _learn_row(bank, form, i, past.shape[1] - 2 - ny + i)
    for k in range(2 * ny):
        channel = k if k < ny else past.shape[1] - 2 - 2 * ny + k
        if has_grown(bank.book, channel, past[VALUE, channel, 0]):
            _resize(bank, form, channel)


@kernel
def _resize(bank: Bank, form: Form, channel: int) -> None:
    """A new prior moves every parameter, and C most of all while the residuals are tiny."""
    resize(bank, channel, bank.past[VALUE, channel, 0])
    for i in range(len(bank.states)):
        _stabilise(bank.states[i, THETA][form.noise_slots[i, 0] : form.noise_slots[i, 1]])


@kernel
def _learn_row(bank: Bank, form: Form, i: int, residual: int) -> float:
    """Update output i's equation and residuals. Returns the error, or NaN in a gap."""
    past, phi, theta, dials = bank.past, bank.phi[i], bank.states[i, THETA], bank.dials[i]
    measured = past[SOUND, i, 0] > 0
    for j in range(len(phi)):
        channel, lag = bank.taps[i, j, 0], bank.taps[i, j, 1]
        phi[j] = past[VALUE, channel, lag]
        measured = measured and (channel == residual or past[SOUND, channel, lag] > 0)
    c, doubt = theta[form.noise_slots[i, 0] : form.noise_slots[i, 1]], form.doubts[i]
    gradient, error = _filter(form, i, phi, c, dials[UPDATES]), math.nan
    if measured:
        error = -past[VALUE, i, 0] - _dot(phi, theta)
        target = error + _dot(gradient, theta)
        if math.isnan(learn_output(bank, i, gradient, target, 1.0 / _variance(doubt, c))):
            measured, error = False, math.nan
        elif dials[TRUST] < 1.0:  # an outlier must not come back as a regressor
            past[VALUE, i, 0] += (1.0 - dials[TRUST]) * error
            bank.book[LATEST, i] -= (1.0 - dials[TRUST]) * error
    if len(c):
        _stabilise(c)
        # The first residuals only show that n parameters can fit n samples.
        known = measured and dials[UPDATES] >= 3 * len(phi)
        after = -past[VALUE, i, 0] - _dot(phi, theta)
        known = known and abs(after) < LARGEST
        _estimate_noise(past[VALUE, residual], doubt, c, after if known else math.nan)
    return error


@kernel
def _variance(doubt: Array, c: Array) -> float:
    """The prediction error's variance over that of e, given the doubt about past values of e."""
    total = 1.0
    for j in range(len(c)):
        for k in range(len(c)):
            total += c[j] * doubt[j, k] * c[k]
    return total


@kernel
def _estimate_noise(noise: Array, doubt: Array, c: Array, error: float) -> None:
    """Kalman's filter for the latest values of e, whose covariance is ``doubt``.

    Far from a gap the doubt is zero and e is the residual. Taking it so near one would bias C.
    """
    order = len(c)
    gain, variance = np.zeros(order + 1), _variance(doubt, c)
    noise[0] = 0.0
    if not math.isnan(error):
        gain[0] = 1.0
        for j in range(order):
            for k in range(order):
                gain[j + 1] += doubt[j, k] * c[k]
        for j in range(order + 1):
            noise[j] += gain[j] * error / variance
    for j in range(order - 1, -1, -1):
        for k in range(order - 1, -1, -1):
            before = doubt[j - 1, k - 1] if j and k else 1.0 * (j == k)
            after = before - gain[j] * gain[k] / variance
            doubt[j, k] = after if abs(after) > 1e-30 else 0.0  # subnormal numbers are slow


@kernel
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@kernel
def _filter(form: Form, output: int, phi: Array, c: Array, updates: float) -> Array:
    """The prediction's gradient φ/C for maximum likelihood, and else φ itself."""
    if not form.gradients.shape[1]:
        return phi
    gradients, order, trust = form.gradients[output], len(c), updates / (updates + _EASING)
    for j in range(len(phi)):
        value, power = phi[j], 1.0
        for k in range(order, 0, -1):
            gradients[k, j] = gradients[k - 1, j]
        for k in range(order):
            power *= trust
            value -= power * c[k] * gradients[k + 1, j]
        gradients[0, j] = value
    gradient: Array = gradients[0]
    return gradient


@kernel
def _stabilise(c: Array) -> None:
    """Pull the roots of 1 + c q⁻¹ + ... towards the origin until they are inside the radius."""
    polynomial = np.ones(len(c) + 1)
    for _ in range(10_000):
        for k in range(len(c)):
            polynomial[k + 1] = c[k]
        if is_inside(polynomial, _NOISE_RADIUS):
            return
        for k in range(len(c)):
            c[k] *= 0.95 ** (k + 1)
