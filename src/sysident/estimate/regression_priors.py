"""The priors of `least_squares`: one matrix, a weighted sum of matrices, or a named kernel."""

from typing import Any

import numpy as np

from sysident.errors import ArgumentError, check_option
from sysident.estimate.kernel_equation import tuned
from sysident.estimate.kernel_priors import KERNELS, block_prior
from sysident.numerics.arrays import Array, real_array
from sysident.numerics.evidence import (
    LARGEST_RATIO,
    SWITCHED_OFF,
    Blocks,
    Evidence,
    Posterior,
    Root,
    majorise,
)

_TOLERANCE = 1e-4


class MatrixSum:
    """P = Σ α_k L_k L_k', with hyperparameters ln α. Each ΦL_k must have unit norm."""

    def __init__(self, roots: list[Array]) -> None:
        self._stacked, self._counts = np.hstack(roots).T, [root.shape[1] for root in roots]
        self.basis = Blocks([np.eye(len(roots[0]))])
        self.limits = np.tile([[SWITCHED_OFF], [np.log(LARGEST_RATIO)]], len(roots))

    def root(self, hyper: Array) -> Root:
        """If the stacked roots are QR, then P = R'R and each term is R'Q_k'Q_k R."""
        weights = np.exp(hyper / 2) * (hyper > SWITCHED_OFF)
        Q, R = np.linalg.qr(self._stacked * weights.repeat(self._counts)[:, None])
        parts = np.split(Q, np.cumsum(self._counts)[:-1])
        return Root(R.T, [(slice(None), part.T @ part) for part in parts])


def regularised(
    table: Array, rows: int, prior: Any, variance: float | None
) -> tuple[Array, Array, float, float, Array]:
    """θ, its covariance, σ², the effective parameters and the kernels' α, for compressed [Φ, y]."""
    matrix, size = table[:, :-1], table.shape[1] - 1
    unit = float(np.linalg.norm(table[:, -1])) / np.sqrt(rows) or 1.0
    target, scaled = table[:, -1] / unit, variance and variance / unit**2
    if isinstance(prior, str):
        check_option("prior", prior, KERNELS)
        scale = float(np.linalg.norm(matrix)) / np.sqrt(rows * size) or 1.0
        family = block_prior(prior, [size], rows, [np.zeros((0, size))])
        evidence = Evidence(matrix / scale, target, rows, family, scaled)
        found, alphas = tuned(Posterior(evidence, family.start), _TOLERANCE).trial, np.zeros(0)
    else:
        kernels = real_array("prior", prior)
        if kernels.shape[-2:] != (size, size) or kernels.ndim > 3 or not kernels.size:
            raise ArgumentError(
                f"prior has shape {kernels.shape}; pass a ({size}, {size}) matrix, a list of them, "
                f"or one of {list(KERNELS)}"
            )
        if kernels.ndim == 2:
            return _fixed(matrix, table[:, -1], rows, _root(kernels), variance)
        roots, scale = [_root(kernel) for kernel in kernels], 1.0
        sizes = np.array([np.linalg.norm(matrix @ root) ** 2 or 1.0 for root in roots])
        mixture = MatrixSum([root / np.sqrt(n) for root, n in zip(roots, sizes, strict=True)])
        evidence = Evidence(matrix, target, rows, mixture, scaled)
        found = majorise(Posterior(evidence, np.full(len(roots), np.log(rows))), _TOLERANCE).trial
        alphas = np.exp(found.hyper) * (found.hyper > SWITCHED_OFF) / sizes
    variance, spread = found.variance * unit**2, found.spread / scale
    theta = found.theta * unit / scale
    return theta, variance * spread @ spread.T, variance, found.freedom, alphas * variance


def _root(kernel: Array) -> Array:
    """L with LL' = kernel. The diagonal is scaled to one first, so units do not decide the rank."""
    scale = np.sqrt(np.abs(np.diag(kernel)))
    divisor = np.where(scale > 0, scale, 1.0)
    unit = kernel / divisor / divisor[:, None]
    values, vectors = np.linalg.eigh(unit)
    if np.abs(unit - unit.T).max() > 1e-8 or values[0] < -1e-8 * values[-1] or values[-1] <= 0:
        raise ArgumentError(
            "prior is not a covariance; pass matrices that are symmetric, positive semi-definite "
            "and not zero"
        )
    kept = values > 1e-14 * values[-1]
    return np.asarray(scale[:, None] * vectors[:, kept] * np.sqrt(values[kept]))


def _fixed(
    matrix: Array, target: Array, rows: int, root: Array, variance: float | None
) -> tuple[Array, Array, float, float, Array]:
    """A given P = LL'. The singular values of ΦL keep every digit, however vague the prior."""
    left, values, right = np.linalg.svd(matrix @ root, full_matrices=False)
    seen = target @ left
    if variance is None:
        unseen = float(np.linalg.norm(target - left @ seen)) ** 2
        variance = _likeliest_variance(values**2, seen**2, unseen, rows)
    directions, totals = root @ right.T, values**2 + variance
    covariance = (directions * variance / totals) @ directions.T
    freedom = float((values**2 / totals).sum())
    return directions @ (values * seen / totals), covariance, variance, freedom, np.zeros(0)


def _likeliest_variance(powers: Array, seen: Array, unseen: float, rows: int) -> float:
    """The σ² of least y'Z⁻¹y + ln det Z, by ever finer grids, since there may be several minima."""
    centre = np.log((seen.sum() + unseen) or 1.0) - 35
    for reach in 35.0 * 0.02 ** np.arange(5):
        logs = centre + np.linspace(-reach, reach, 201)
        totals = powers + np.exp(logs)[:, None]
        losses = (seen / totals + np.log(totals)).sum(axis=1) + unseen * np.exp(-logs)
        centre = logs[np.argmin(losses + (rows - len(powers)) * logs)]
    return float(np.exp(centre))
