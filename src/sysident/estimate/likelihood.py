"""Maximum likelihood through missing outputs, for any model that can be put in state space."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from sysident.data.preparation import Prepared
from sysident.numerics.arrays import Array
from sysident.numerics.kalman import GapFilter, innovation_noise
from sysident.numerics.linalg import inverse_information, orthonormal_basis
from sysident.numerics.optimiser import ResidualTrial, minimise

# Builds [x⁺; y] = system [x; u; 1] + [K; I] e as (system, K), or None where θ is not allowed.
Builder = Callable[[Array], tuple[Array, Array] | None]
_MOST_WORK = 2e10  # multiplications for one Jacobian


@dataclass(frozen=True)
class LikelihoodFit:
    """The parameters with their covariance, and the covariance of e."""

    theta: Array
    covariance: Array
    errors: Array
    converged: bool


def measured_samples(prepared: Prepared) -> int:
    """The mean number of measured samples of an output."""
    if not prepared.has_gaps:
        return prepared.samples
    missing = sum(int(np.isnan(prepared.y[:, a:b]).sum()) for a, b in prepared.bounds.tolist())
    return prepared.samples - missing // prepared.ny


def is_affordable(prepared: Prepared, order: int, parameters: int) -> bool:
    """Whether the exact likelihood is quick enough. If not, the fit on EM's filled copy stands."""
    return prepared.samples * parameters * (order + prepared.ny + 4) ** 3 < _MOST_WORK


def maximise_likelihood(
    prepared: Prepared, build: Builder, theta: Array, errors: Array, *, correlated: bool
) -> LikelihoodFit | None:
    """Refine ``theta`` by the likelihood of the measured outputs; None if it cannot start.

    ``errors`` is a first guess of cov(e), whose shape is fitted too: in full if ``correlated``,
    else its diagonal. The common scale has a closed form, which leaves a sum of squares.
    """
    ny, count = prepared.ny, len(theta)
    spread = np.sqrt(np.diag(errors) + 1e-20)
    correlation = errors / np.outer(spread, spread) * correlated
    np.fill_diagonal(correlation, 1 + 1e-6)
    base = spread[:, None] * np.linalg.cholesky(correlation) / spread.max()
    free = np.tri(ny, dtype=bool) if correlated else np.eye(ny, dtype=bool)
    free[0, 0] = False
    stretches = [
        (
            np.column_stack([prepared.u[:, a:b].T, np.ones(b - a)]),
            np.ascontiguousarray(prepared.y[:, a:b].T),
        )
        for a, b in prepared.bounds.tolist()
    ]
    measured = sum(int(np.count_nonzero(~np.isnan(y))) for _, y in stretches)

    def shape(point: Array) -> Array:
        change = np.zeros((ny, ny))
        change[free] = point[count:]
        np.fill_diagonal(change, np.exp(np.clip(np.diag(change), -20, 20)))
        return np.asarray(base @ change @ change.T @ base.T)

    def whitened(point: Array) -> tuple[Array, float]:
        built = build(point[:count])
        if built is None:
            return np.full(measured, np.inf), 0.0
        return _innovations(*built, shape(point), stretches, prepared.steady)

    def residuals(point: Array) -> Array:
        innovations, log_determinant = whitened(point)
        return np.asarray(innovations * np.exp(log_determinant / (2 * measured)))

    start = ResidualTrial(np.append(theta, np.zeros(free.sum())), residuals)
    if not np.isfinite(start.loss):
        return None
    found = minimise(start, iterations=60, tolerance=1e-3)
    best = found.trial.theta
    covariance = inverse_information(found.trial.normal_equations()[0], 1e-11)[0][:count, :count]
    variance = float(np.mean(whitened(best)[0] ** 2))
    return LikelihoodFit(best[:count], covariance, variance * shape(best), found.converged)


def _innovations(
    system: Array, K: Array, covariance: Array, stretches: list[tuple[Array, Array]], steady: bool
) -> tuple[Array, float]:
    """The whitened innovations with the initial states at their best, and Σ ln variance."""
    order, noise = len(K), innovation_noise(K, covariance)
    A, C = system[:order, :order], system[order:, :order]
    parts, log_determinant = [], 0.0
    for inputs, y in stretches:
        forcing, seen = inputs @ system[:, order:].T, ~np.isnan(y)
        run = GapFilter(A, C, noise, forcing, y, np.zeros(order), sensitivity=not steady)
        innovations = run.innovations[seen]
        if order and not steady and len(innovations):
            reach = int(np.flatnonzero(run.by_state.any(axis=(0, 2))).max(initial=0)) + 1
            effects = run.by_state[:, :reach][:, seen[:reach]].T
            if len(effects) and np.isfinite(effects).all():
                basis = orthonormal_basis(effects)
                innovations[: len(basis)] -= basis @ (basis.T @ innovations[: len(basis)])
        parts.append(innovations)
        log_determinant += run.log_determinant
    return np.concatenate(parts), log_determinant
