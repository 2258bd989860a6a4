"""The one recursion of every NARX model: y(t) = f(lagged outputs and inputs).

``signals`` is (time, outputs + inputs), outputs first. The caller sees to it that every lag of
every sample from ``start`` on lies inside it.
"""

import math
from typing import NamedTuple

import numpy as np

from sysident.numerics.arrays import Array, Indices
from sysident.numerics.compiled import kernel, vector_kernel

FAR = 100.0  # at this squared distance a Gaussian is cut to zero, before it turns subnormal
_SERIES = tuple(1 / math.factorial(power) for power in range(1, 13))  # of (exp(x) - 1)/x


class Map(NamedTuple):
    """f(x) = Σ coefficient · monomial(z) + Σ weight · exp(-|(z - centre) · sharpness|²/2).

    Each row of ``taps`` is the (channel, lag) of one entry of x, and z = (x - frame[0]) / frame[1].
    Each row of ``terms`` lists a monomial's factors as places in (z, 1). ``coefficients`` is
    (outputs, terms), ``centres`` and ``sharpness`` (len(z), count), and ``weights`` (outputs,
    count). With ``differenced``, x and f are changes from one sample to the next.
    """

    taps: Indices
    frame: Array
    terms: Indices
    coefficients: Array
    centres: Array
    sharpness: Array
    weights: Array
    differenced: bool

    @property
    def history(self) -> int:
        """The number of earlier samples that one step reads."""
        return int(self.taps[:, 1].max(initial=0)) + self.differenced


def polynomial_map(
    taps: Indices, terms: Indices, coefficients: Array, *, differenced: bool = False
) -> Map:
    """A map of x itself, with no Gaussians."""
    frame, none = np.zeros((2, len(taps))), np.zeros((len(taps), 0))
    frame[1] = 1.0
    weights = np.zeros((len(coefficients), 0))
    return Map(taps, frame, terms, coefficients, none, none, weights, differenced)


def affine_terms(width: int) -> Indices:
    """Each entry of z, and then the constant."""
    return np.arange(width + 1, dtype=np.int64)[:, None]


@vector_kernel
def _bell(distance: float) -> float:
    """exp(-distance/2) to 1e-15 of its peak. Unlike a call to exp, this lets a loop vectorise."""
    x = (distance if distance < FAR else FAR) * (-0.5 / 32)
    change = 0.0
    for power in range(10, -1, -2):  # two terms at a time halves the chain of dependent steps
        change = change * (x * x) + (_SERIES[power] + _SERIES[power + 1] * x)
    change *= x
    for _ in range(5):  # the square of 1 + change, with the 1 kept apart to save digits
        change *= change + 2
    return 1 + change


@vector_kernel
def _gaussians(centres: Array, sharpness: Array, z: Array, near: Array) -> None:
    for i in range(len(near)):
        near[i] = 0.0
    for k in range(len(centres)):
        for i in range(len(near)):
            near[i] += ((z[k] - centres[k, i]) * sharpness[k, i]) ** 2
    for i in range(len(near)):
        near[i] = _bell(near[i])


@vector_kernel
def _slopes(f: Map, z: Array, near: Array, output: int, slopes: Array) -> None:
    """∂f/∂x for one output."""
    terms, centres, sharpness, weights = f.terms, f.centres, f.sharpness, f.weights
    for k in range(len(slopes)):
        total = 0.0
        for i in range(len(near)):
            total += weights[output, i] * near[i] * (centres[k, i] - z[k]) * sharpness[k, i] ** 2
        slopes[k] = total
    for m in range(len(terms)):
        for p in range(terms.shape[1]):
            if terms[m, p] < len(slopes):
                others = f.coefficients[output, m]
                for q in range(terms.shape[1]):
                    others *= 1.0 if q == p else z[terms[m, q]]
                slopes[terms[m, p]] += others
    for k in range(len(slopes)):
        slopes[k] /= f.frame[1, k]


@vector_kernel
def _run(f: Map, signals: Array, start: int, shift: Array, out: Array, slopes: Array) -> None:
    taps, frame, terms, coefficients, centres, sharpness, weights, differenced = f
    z, near, products = np.ones(len(taps) + 1), np.empty(centres.shape[1]), np.empty(len(terms))
    for row in range(len(out)):
        t = start + row
        for k in range(len(taps)):
            x = signals[t - taps[k, 1], taps[k, 0]]
            if differenced:
                x -= signals[t - taps[k, 1] - 1, taps[k, 0]]
            z[k] = (x - frame[0, k]) / frame[1, k]
        for m in range(len(terms)):
            product = 1.0
            for p in range(terms.shape[1]):
                product *= z[np.uint64(terms[m, p])]
            products[m] = product
        if len(near):
            _gaussians(centres, sharpness, z, near)
        for o in range(len(coefficients)):
            value = shift[row, o] if len(shift) else 0.0
            for m in range(len(terms)):
                value += coefficients[o, m] * products[m]
            for i in range(len(near)):
                value += weights[o, i] * near[i]
            if differenced:
                value += signals[t - 1, o]
            out[row, o] = value if abs(value) < 1e150 else np.inf
            if np.isnan(signals[t, o]):
                signals[t, o] = out[row, o]
            if len(slopes):
                _slopes(f, z, near, o, slopes[row, o])


NO_SHIFT, NO_SLOPES = np.zeros((0, 0)), np.zeros((0, 0, 0))


def run_map(
    f: Map, signals: Array, start: int, *, shift: Array = NO_SHIFT, slopes: Array = NO_SLOPES
) -> Array:
    """Predict each sample from ``start`` on, one step ahead; an overflow gives infinity.

    An output that is NaN is replaced in ``signals`` by its prediction, so a record of NaN is
    simulated. ``shift`` (samples, outputs) is added to f. ``slopes`` (samples, outputs, len(x))
    receives ∂f/∂x.
    """
    out = np.empty((max(len(signals) - start, 0), len(f.coefficients)))
    _run(f, signals, start, shift, out, slopes)
    return out


@kernel
def predict_ahead(f: Map, signals: Array, history: int, steps: int, out: Array) -> None:
    """Write out[t] from the outputs up to t - ``steps``, wherever ``signals`` reaches that far."""
    ny = out.shape[1]
    window, path = np.empty((history + steps, signals.shape[1])), np.empty((steps, ny))
    shift, slopes = np.empty((0, 0)), np.empty((0, 0, 0))
    for first in range(len(signals) - len(window) + 1):
        for row in range(len(window)):
            for c in range(signals.shape[1]):
                window[row, c] = np.nan if row >= history and c < ny else signals[first + row, c]
        _run(f, window, history, shift, path, slopes)
        for o in range(ny):
            out[first + len(window) - 1, o] = path[steps - 1, o]


@vector_kernel
def propagate(taps: Indices, differenced: bool, slopes: Array, start: int, effects: Array) -> None:
    """Carry derivatives through a simulation, in place.

    ``effects`` (time, channels, unknowns) comes in with each unknown's direct effect on f and on
    the inputs, and leaves with its whole effect. Inputs that no unknown moves may be left out.
    """
    for row in range(len(slopes)):
        t = start + row
        for o in range(slopes.shape[1]):
            for k in range(len(taps)):
                channel, then, slope = taps[k, 0], t - taps[k, 1], slopes[row, o, k]
                if channel >= effects.shape[1]:
                    continue
                for p in range(effects.shape[2]):
                    effects[t, o, p] += slope * effects[then, channel, p]
                for p in range(effects.shape[2] if differenced else 0):
                    effects[t, o, p] -= slope * effects[then - 1, channel, p]
            for p in range(effects.shape[2]):
                total = effects[t, o, p] + (effects[t - 1, o, p] if differenced else 0.0)
                effects[t, o, p] = 0.0 if abs(total) < 1e-150 else total


@kernel
def pull_back(taps: Indices, slopes: Array, errors: Array) -> None:
    """The transpose of `propagate`, in place: from a simulation's ``errors`` (samples, outputs) to
    the derivatives of half their sum of squares by each value of f.
    """
    for t in range(len(errors) - 1, -1, -1):
        for k in range(len(taps)):
            channel, then = taps[k, 0], t - taps[k, 1]
            if channel < errors.shape[1] and then >= 0:
                for o in range(errors.shape[1]):
                    errors[then, channel] += slopes[t, o, k] * errors[t, o]


@vector_kernel
def monomials(z: Array, terms: Indices) -> Array:
    """(terms, samples), from z (width + 1, samples) whose last row is ones."""
    values = np.empty((len(terms), z.shape[1]))
    for m in range(len(terms)):
        for t in range(z.shape[1]):
            values[m, t] = z[np.uint64(terms[m, 0]), t]
        for p in range(1, terms.shape[1]):
            factor = z[terms[m, p]]
            for t in range(z.shape[1]):
                values[m, t] *= factor[t]
    return values


def gaussians(z: Array, centres: Array) -> Array:
    """(count, samples), from z (width, samples) and centres (width, count)."""
    values = centres.T @ z
    _bells(np.square(centres).sum(axis=0), np.square(z).sum(axis=0), values)
    return values


@vector_kernel
def _bells(left: Array, right: Array, products: Array) -> None:
    for i in range(len(left)):
        for t in range(len(right)):
            products[i, t] = _bell(max(left[i] + right[t] - 2 * products[i, t], 0.0))
