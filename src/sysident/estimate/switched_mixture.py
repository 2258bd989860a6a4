"""The method of Chai, Wang, Wang and Ji: a Gaussian mixture finds the modes, and recursive
extended least squares then fits them.
"""

import math
from typing import NamedTuple

import numpy as np

from sysident.models.switched_form import Layout, Mixture, softmax
from sysident.numerics.arrays import Array, Indices, Mask, dense
from sysident.numerics.compiled import kernel
from sysident.numerics.mode_filter import Record
from sysident.numerics.rls import THETA, new_dials, new_state, rls_step

_SEARCH_SAMPLES = 10_000
_MOST_ITERATIONS = 500
_TOLERANCE = 1e-5  # of the log-likelihood of one sample
_RIDGE = 1e-9  # noise-free modes lie in planes, where a covariance would be singular
_P0 = 1e6


class Clustering(NamedTuple):
    """A mixture with its -2 ln(likelihood), apart from a constant."""

    mixture: Mixture
    loss: float
    converged: bool

    @property
    def parameter_count(self) -> int:
        modes, size = self.mixture.means.shape
        return int(modes * (1 + size + size * (size + 1) // 2) - 1)


def cluster(
    points: Array, modes: int, starts: int, rounded: bool, rng: np.random.Generator
) -> Clustering:
    """The most likely mixture for ``points`` (size, N), by EM from roulette seeds.

    ``rounded`` sets each posterior to 0 or 1 before the means and covariances are updated.
    """
    part = dense(points[:, :: points.shape[1] // _SEARCH_SAMPLES + 1])
    found = (_descend(_roulette(part, modes, rng), part, rounded) for _ in range(starts))
    return _descend(min(found, key=lambda one: one.loss).mixture, points, rounded)


def _roulette(points: Array, modes: int, rng: np.random.Generator) -> Mixture:
    """The chance of each new centre is in proportion to its squared distance from the rest."""
    distances, centres = np.full(points.shape[1], 1e100), []
    for _ in range(modes):
        totals = np.cumsum(distances)
        centres.append(points[:, np.searchsorted(totals, rng.random() * totals[-1])])
        distances = np.minimum(distances, ((points - centres[-1][:, None]) ** 2).sum(axis=0))
    spheres = np.tile(np.eye(len(points)), (modes, 1, 1))
    return Mixture(np.full(modes, 1 / modes), np.array(centres), spheres)


def _descend(mixture: Mixture, points: Array, rounded: bool) -> Clustering:
    size, samples = points.shape
    before, overall = -math.inf, np.atleast_2d(np.cov(points))
    for _ in range(_MOST_ITERATIONS):
        chances, likelihood = softmax(mixture.scores(points))
        if likelihood - before < _TOLERANCE * samples:
            return Clustering(mixture, -2 * likelihood, True)
        if rounded:
            chances = np.eye(len(chances))[:, chances.argmax(axis=0)]
        before, counts = likelihood, chances.sum(axis=1) + 1e-9
        means = chances @ points.T / counts[:, None]
        squares = np.array([(points * weight) @ points.T for weight in chances])
        covariances = squares / counts[:, None, None] - means[:, :, None] * means[:, None]
        # A cluster with too few points to span the space would be infinitely likely.
        covariances[counts < size + 2] = overall
        mixture = Mixture(counts / counts.sum(), means, covariances + _RIDGE * np.eye(size))
    return Clustering(mixture, -2 * before, False)


def extended_least_squares(
    layout: Layout, record: Record, labels: Indices, modes: int, free: Mask
) -> tuple[Array, Array]:
    """Each mode's laws, and the residuals (ny, N), with NaN where a sample is incomplete.

    Each mode has one estimator for each output. Only the active mode learns, and all share one
    history of residuals.
    """
    state = new_state(np.zeros(layout.width), np.full(layout.width, _P0))
    states, dials = np.tile(state, (modes, layout.ny, 1, 1)), new_dials()
    residuals = np.full(record.y.shape, np.nan)
    _learn(states, dials, layout.shift, record.y, record.known, labels, free, residuals)
    return states[:, :, THETA].copy(), residuals


@kernel
def _learn(
    states: Array,
    dials: Array,
    shift: Indices,
    y: Array,
    known: Array,
    labels: Indices,
    free: Mask,
    residuals: Array,
) -> None:
    (ny, width), lags = free.shape, len(shift)
    z, regressors, phi = np.zeros(lags + 2 * ny), np.zeros(width), np.zeros(width)
    for t in range(len(labels)):
        for a in range(width):
            regressors[a] = z[shift[a]] if a < lags else known[a - lags, t]
        for a in range(lags):
            z[a] = regressors[a]
        for o in range(ny):
            z[lags + o], z[lags + ny + o] = y[o, t], 0.0
            for a in range(width):
                phi[a] = regressors[a] if free[o, a] else 0.0
            state = states[labels[t], o]
            if math.isnan(regressors[-1]) or math.isnan(
                rls_step(state, dials, phi, y[o, t], 1.0, True)
            ):
                continue
            residual = y[o, t]
            for a in range(width):
                residual -= phi[a] * state[THETA, a]
            residuals[o, t] = z[lags + ny + o] = residual
