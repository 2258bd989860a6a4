"""Move poles inside a circle, leaving the others where they are."""

import numpy as np
from scipy.linalg import schur

from sysident.errors import check_flag
from sysident.numerics.arrays import Array
from sysident.numerics.linalg import eigenvalues, spectral_radius

MARGINAL = 1 - 1e-12  # as close to an integrator as a predictor may come


def stable_radius(stable: bool, samples: int) -> float | None:
    """The slowest pole that `stable=True` allows: ten times slower than the record is long."""
    return 1 - 0.1 / samples if check_flag("stable", stable) else None


def stable_polynomial(polynomial: Array, radius: float) -> Array:
    """A monic polynomial with its roots mirrored into the unit circle and held to ``radius``."""
    roots = eigenvalues(_companion(polynomial)).tolist()
    if max(map(abs, roots), default=0.0) <= radius:
        return polynomial
    result = np.zeros(len(polynomial), dtype=complex)
    result[0] = 1.0
    for root in roots:
        size = abs(root) or 1.0
        result[1:] -= root * min(size, 1 / size, radius) / size * result[:-1]
    return result.real.copy()


def _companion(polynomial: Array) -> Array:
    companion = np.eye(len(polynomial) - 1, k=-1)
    companion[:1] = -polynomial[1:]
    return companion


def stable_matrix(A: Array, radius: float) -> Array:
    """A with its eigenvalues mirrored into the unit circle and held to ``radius``."""
    if spectral_radius(A) <= radius:
        return A
    T, Z = schur(A)
    start = 0
    while start < len(T):
        stop = start + (2 if start + 1 < len(T) and T[start + 1, start] != 0 else 1)
        size = spectral_radius(T[start:stop, start:stop])
        if size > radius:
            T[start:stop, start:stop] *= min(1 / size, radius) / size
        start = stop
    return np.asarray(Z @ T @ Z.T)
