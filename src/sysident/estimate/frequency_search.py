"""The order, dead time and noise floor that suit a measured frequency response."""

from typing import NamedTuple

import numpy as np

from sysident.errors import (
    DataError,
)
from sysident.models.frequency_data import FrequencyResponse
from sysident.numerics.arrays import Array, Complex
from sysident.numerics.rational import Rational, Samples, polished, vector_fit

_PATIENCE = 4  # orders tried beyond the best so far
EXACT = 1e-6
POOR = 0.2


class Problem(NamedTuple):
    """``shares`` is how much of an independent measurement each value is."""

    measured: FrequencyResponse
    values: Complex
    errors: Array
    shares: Array

    @property
    def independent(self) -> float:
        """The number of independent real measurements."""
        return 2 * float(self.shares.sum())

    def samples(self, delay: Array, feedthrough: bool) -> Samples:
        """Sampled responses are fitted in s = (z - 1)/(z + 1), where z = ∞ becomes s = 1."""
        w, dt = self.measured.w, self.measured.dt
        weights = np.sqrt(self.shares) / self.errors
        return Samples(
            np.asarray(1j * (w if dt is None else np.tan(np.minimum(w * dt, np.pi) / 2))),
            self.values * np.exp(1j * np.outer(w, delay)),
            weights / np.sqrt(np.mean(np.abs(weights * self.values) ** 2)),
            None if feedthrough else np.inf if dt is None else 1.0,
        )


class Candidate(NamedTuple):
    """``misfit`` is the weighted error as a share of the weighted response."""

    fit: Rational
    samples: Samples
    delay: Array
    misfit: float
    parameters: int
    bic: float

    @property
    def order(self) -> int:
        return len(self.fit.residues)


def search(problem: Problem, orders: range, forms: list[bool], delay: Array | None) -> Candidate:
    """The best of the orders and of the forms of feedthrough. A ``delay`` of None is sought."""
    tried: list[Candidate] = []
    for order in orders:
        for feedthrough in forms:
            lag = _best_delay(problem, order, feedthrough) if delay is None else delay
            samples = problem.samples(lag, feedthrough)
            tried.append(_scored(problem, samples, lag, vector_fit(samples, order), 0.5))
        best = min(tried, key=lambda candidate: candidate.bic)
        # While most of the response is unexplained, the next mode may still be waiting.
        patience = _PATIENCE * (1 + (best.misfit > POOR))
        if best.misfit <= EXACT or order >= best.order + patience:
            break
    return _scored(problem, best.samples, best.delay, best.fit, 1e-4)


def _scored(
    problem: Problem, samples: Samples, delay: Array, fit: Rational, tolerance: float
) -> Candidate:
    def misfit(fit: Rational) -> float:
        return float(np.linalg.norm(fit.errors(samples)) / np.sqrt(samples.values.size))

    if misfit(fit) > 1e-6 * EXACT:
        fit = polished(samples, fit, tolerance)
    size = max(misfit(fit), EXACT)
    parameters = len(fit.residues) + fit.residues.size + len(fit.constants) * (samples.root is None)
    bic = problem.independent * 2 * np.log(size) + parameters * np.log(max(problem.independent, 8))
    return Candidate(fit, samples, delay, size, parameters, float(bic))


def _best_delay(problem: Problem, order: int, feedthrough: bool) -> Array:
    """Scan about the delay that the phase shows, which the poles and zeros leave in doubt."""
    from scipy.optimize import minimize_scalar

    measured, ones = problem.measured, np.ones(problem.values.shape[1])

    def misfit(delay: float) -> float:
        samples = problem.samples(delay * ones, feedthrough)
        return float(np.sum(vector_fit(samples, order).errors(samples) ** 2))

    centre, doubt = _phase_delay(problem)
    reach = (order + 1) * doubt
    grid = np.linspace(max(centre - reach, 0), max(centre, 0) + reach / 2, 8 * order + 9)
    if measured.dt is not None:
        return ones * float(min(np.unique(np.round(grid / measured.dt)) * measured.dt, key=misfit))
    place = int(np.argmin([misfit(delay) for delay in grid]))
    bounds = grid[max(place - 1, 0)], grid[min(place + 1, len(grid) - 1)]
    found = minimize_scalar(misfit, bounds=bounds, options={"xatol": 1e-10 * reach}).x
    return ones * min(float(grid[place]), float(found), key=misfit)


def _phase_delay(problem: Problem) -> tuple[float, float]:
    """The delay that would give all the phase lag of the clearest path, and a quarter turn's.

    The phase is followed by its slope so far, since a delay may turn it fully between two points.
    """
    clear = np.abs(problem.values) * (problem.shares > 0) >= problem.errors
    if problem.measured.standard_error is not None:
        clear &= np.abs(problem.values) > 3 * problem.errors
    path = int(np.argmax(clear.sum(axis=0)))
    kept = clear[:, path] & (problem.measured.w > 0)
    w, angles = problem.measured.w[kept], np.angle(problem.values[kept, path])
    if len(np.unique(w)) < 3:
        raise DataError("too few frequencies stand clear of the noise to estimate a delay")
    lag = 0.0
    for before, now, angle in zip(w, w[1:], angles[0] - angles[1:], strict=False):
        expected = lag + max(lag - np.pi, 0) * (now - before) / before
        lag = angle + 2 * np.pi * np.round((expected - angle) / (2 * np.pi))
    return float(lag / w[-1]), float(np.pi / 2 / w[-1])


def noise_levels(best: Candidate) -> Array:
    """√(|G|² + floor²) for each path, at the likeliest size and floor given the residuals."""
    levels = []
    for fitted, values, weights in zip(
        best.fit.values.T, best.samples.values.T, best.samples.weights.T, strict=True
    ):
        known, sizes = weights > 0, np.abs(fitted)
        top = sizes.max() or 1.0
        floors = np.geomspace(max(sizes.min(), 1e-14 * top) / 10, 10 * top, 40)
        variances = sizes**2 + floors[:, None] ** 2
        squares = np.abs(values - fitted)[known] ** 2 + (1e-15 * top) ** 2
        variances *= np.mean(squares / variances[:, known], axis=1, keepdims=True)
        levels.append(np.sqrt(variances[np.argmin(np.log(variances[:, known]).sum(axis=1))]))
    return np.column_stack(levels)
