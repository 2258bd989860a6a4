"""A second start for a noise model C/D that has a pair of roots to spare.

Two roots of C that nearly cancel two of D make a narrow peak or notch. The search cannot carry it
across the spectrum, so it is lifted out and set down where the errors' spectrum is least flat.
"""

from itertools import combinations, product

import numpy as np

from sysident.estimate.polynomial_search import PolynomialTrial
from sysident.numerics.arrays import Array
from sysident.numerics.filters import filtered

_RADII, _LAGS, _MOST_SPARE = np.array([0.6, 0.85, 0.95]), 64, 60.0


def moved_pair(trial: PolynomialTrial) -> Array | None:
    """The coefficients with the spare pair moved; None if C/D has no such pair."""
    equation = trial.equation
    terms = [term for term in equation.terms if term.name in "CD" and 2 <= term.count <= 10]
    if len(terms) < 2 or not np.isfinite(trial.loss):
        return None
    whole = [np.r_[1.0, trial.theta[term.place]] for term in terms]
    pair = min(
        product(*map(_quadratic_factors, whole)), key=lambda pair: np.abs(pair[0] - pair[1]).sum()
    )
    errors = filtered(pair[0], pair[1], trial.errors, equation.runs)
    # The pair is spare only if the loss would rise little without it.
    if not errors @ errors < (equation.rows + _MOST_SPARE) * trial.variance:
        return None
    correlations = np.correlate(np.pad(errors, (0, _LAGS)), errors, "valid")[1:]
    spectra = np.fft.rfft(correlations * _RADII[:, None] ** np.arange(_LAGS), 256)
    gains = np.abs(spectra) ** 2 * (1 - _RADII[:, None] ** 2)
    row, column = np.unravel_index(np.argmax(gains), gains.shape)
    radius, cosine, theta = _RADII[row], np.cos(2 * np.pi * column / 256), trial.theta.copy()
    for term, polynomial, old, size in zip(
        terms, whole, pair, (radius, 0.99 * radius), strict=True
    ):
        rest = np.polydiv(polynomial, old)[0]
        theta[term.place] = np.convolve(rest, [1.0, -2 * size * cosine, size**2])[1:]
    return theta


def _quadratic_factors(polynomial: Array) -> list[Array]:
    return [
        np.array([1.0, -(first + second).real, (first * second).real])
        for first, second in combinations(np.roots(polynomial).astype(complex).tolist(), 2)
        if first == second.conjugate() or first.imag == second.imag == 0
    ]
