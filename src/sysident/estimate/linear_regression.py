"""`least_squares`: weighted or regularised regression on a user's own regressors."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack, solve_triangular

from sysident.errors import ArgumentError, DataError, check_memory, check_positive, warn
from sysident.estimate.regression_priors import regularised
from sysident.numerics.arrays import Array, frozen, real_array
from sysident.numerics.compensated import normal_residual
from sysident.numerics.linalg import solve_least_squares
from sysident.numerics.threads import single_threaded
from sysident.saveable import Saveable

_ROWS = 2048
_RANK_TOLERANCE = 1e-13  # on unit columns; polynomial designs are sound far below the usual 1e-9
_REFINED_BELOW = 1e-4  # the reciprocal condition at which rounding starts to cost digits


@dataclass(frozen=True, eq=False)
class LeastSquares(Saveable, kind="LeastSquares"):
    """The estimate ``theta`` (n,) and its ``covariance`` (n, n), from so many ``samples``.

    ``noise_variance`` is that of a sample of unit weight. ``freedom`` is the rank, or with a prior
    the effective number of parameters. ``kernel_weights`` holds the α of a list of kernels.
    For a y of shape (N, ny), ``theta`` is (n, ny) and the other results lead with the output.
    """

    theta: Array
    covariance: Array = field(repr=False)
    noise_variance: Any
    freedom: Any
    samples: int
    kernel_weights: Array | None = None
    warnings: tuple[str, ...] = ()

    @property
    def standard_errors(self) -> Array:
        """The standard error of each entry of ``theta``."""
        return np.sqrt(np.diagonal(self.covariance, axis1=-2, axis2=-1)).T

    def predict(self, Phi: ArrayLike) -> Array:
        """Φθ for rows of regressors."""
        matrix = _regressors(Phi)
        if matrix.shape[1] != len(self.theta):
            raise ArgumentError(f"Phi has shape {matrix.shape}; pass (N, {len(self.theta)})")
        return matrix @ self.theta

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        theta = real_array("theta", fields["theta"])
        covariance = np.reshape(fields["covariance"], (*theta.shape[1:], len(theta), len(theta)))
        arrays: dict[str, Any] = {
            "theta": frozen(theta),
            "covariance": frozen(covariance.astype(float)),
        }
        arrays["warnings"] = tuple(fields["warnings"])
        return cls(**fields | arrays)


@single_threaded
def least_squares(
    Phi: ArrayLike,
    y: ArrayLike,
    *,
    weights: ArrayLike | None = None,
    prior: ArrayLike | Sequence[ArrayLike] | str | None = None,
    noise_variance: float | None = None,
) -> LeastSquares:
    """Fit y = Φθ + e: θ = (Φ'WΦ + σ²P⁻¹)⁻¹ Φ'Wy, by orthogonal factorisation.

    ``Phi`` is (N, n); no constant is added. Rows that hold a NaN are left out. ``weights`` is W,
    as its diagonal or whole. ``prior`` is θ's covariance P, which may be singular; or a list of
    kernels, for P = Σ α_k P_k; or the name of one of `kernel_fir`'s kernels. The α, the kernel's
    parameters and, unless it is given, the ``noise_variance`` σ² maximise the marginal likelihood.

    >>> fit = least_squares([[1, 0], [1, 1], [1, 2], [1, 3]], [1.0, 3.1, 4.9, 7.0])
    >>> fit.theta.round(2).tolist(), fit.standard_errors.round(3).tolist()
    ([1.03, 1.98], [0.079, 0.042])
    """
    matrix, target = _regressors(Phi), real_array("y", y, missing=True, copy=False)
    if target.ndim not in (1, 2) or len(target) != len(matrix) or not target.size:
        raise ArgumentError(
            f"y has shape {target.shape} but Phi has {matrix.shape}; pass one row for each sample"
        )
    if noise_variance is not None:
        noise_variance = check_positive("noise_variance", noise_variance)
    size = matrix.shape[1]
    check_memory(f"a regression on {size:,} columns", 4.0 * size**2, "use fewer; is Phi (N, n)?")
    matrix, targets = _weighted(matrix, target.reshape(len(target), -1), weights)
    if len(matrix) < (size if prior is None else 1):
        raise DataError(
            f"too few samples: {len(matrix)} are usable, for {size} parameters; record more data, "
            "or pass prior="
        )
    factor = _factor(matrix, targets)
    tables = [factor[:, [*range(size), size + i]] for i in range(targets.shape[1])]
    if prior is None:
        pairs = zip(tables, targets.T, strict=True)
        fits = [_plain(table, matrix, column, noise_variance) for table, column in pairs]
    else:
        fits = [regularised(table, len(matrix), prior, noise_variance) for table in tables]
    parts = [np.array(part) if target.ndim == 2 else part[0] for part in zip(*fits, strict=True)]
    theta, covariance, variance, freedom, alphas = parts
    messages = [] if prior is not None else _doubts(int(fits[0][3]), matrix.shape, noise_variance)
    warn(messages)
    arrays = frozen(theta.T), frozen(covariance)
    alphas = alphas if alphas.size else None
    return LeastSquares(*arrays, variance, freedom, len(matrix), alphas, tuple(messages))


def _regressors(Phi: ArrayLike) -> Array:
    matrix = real_array("Phi", Phi, missing=True, copy=False)
    if matrix.ndim not in (1, 2) or not matrix.size:
        raise ArgumentError(f"Phi has shape {matrix.shape}; pass (N, n), one row for each sample")
    return matrix.reshape(len(matrix), -1)


def _weighted(matrix: Array, targets: Array, weights: ArrayLike | None) -> tuple[Array, Array]:
    """The usable rows, transformed so that their noise is white."""
    count = len(matrix)
    usable = ~(np.isnan(matrix).any(axis=1) | np.isnan(targets).any(axis=1))
    if weights is None:
        return (matrix, targets) if usable.all() else (matrix[usable], targets[usable])
    W = real_array("weights", weights, copy=False)
    if W.shape == (count,) and (W >= 0).all():
        usable &= W > 0
        roots = np.sqrt(W[usable])[:, None]
        return matrix[usable] * roots, targets[usable] * roots
    if W.shape == (count, count) and np.abs(W - W.T).max() <= 1e-8 * np.abs(W).max():
        # With the missing rows first, the factor's last block is the weight of the rest alone.
        order, lost = np.argsort(usable, kind="stable"), count - int(usable.sum())
        root, failed = lapack.dpotrf(W[np.ix_(order, order)])
        if not failed:
            return root[lost:, lost:] @ matrix[usable], root[lost:, lost:] @ targets[usable]
    raise ArgumentError(
        f"weights has shape {W.shape}; pass {count} numbers of at least 0, or a symmetric positive "
        f"definite matrix of shape {(count, count)}"
    )


def _factor(matrix: Array, targets: Array) -> Array:
    """The R of [matrix, targets] = QR, a block of rows at a time."""
    width = matrix.shape[1] + targets.shape[1]
    factor = np.zeros((width, width), order="F")
    for start in range(0, len(matrix), _ROWS):
        rows = np.hstack([matrix[start : start + _ROWS], targets[start : start + _ROWS]])
        factor = lapack.dtpqrt(0, min(8, width), factor, rows, True, True)[0]
    largest = np.abs(factor).max(axis=0)
    if not ((largest == 0) | ((largest > 1e-100) & (largest < 1e100))).all():
        raise DataError("a column's size is outside 1e-100 to 1e100; change its unit")
    return factor


def _plain(
    table: Array, matrix: Array, target: Array, variance: float | None
) -> tuple[Array, Array, float, float, Array]:
    """As `regularised`, with no prior. ``table`` is the triangular factor of [matrix, target]."""
    size = matrix.shape[1]
    norms = np.linalg.norm(table[:, :size], axis=0)
    norms[norms == 0] = 1.0
    upper, top = table[:size, :size], table[:size, size]
    tolerance = _RANK_TOLERANCE * max(1.0, np.sqrt(len(matrix)) / 100)
    inverse, rank = solve_least_squares(upper / norms, np.eye(size), tolerance)
    inverse = inverse / norms[:, None]
    theta = inverse @ top
    if rank == size:
        theta = solve_triangular(upper, top, check_finite=False)
        for _ in range(2 if lapack.dtrcon(upper / norms)[0] < _REFINED_BELOW else 0):
            theta += inverse @ (normal_residual(matrix, target, theta) @ inverse)
    if variance is None:
        left = table[size:, size] if rank == size else table @ np.append(theta, -1.0)
        variance = float(left @ left) / (len(matrix) - rank) if len(matrix) > rank else np.nan
    return theta, variance * inverse @ inverse.T, variance, float(rank), np.zeros(0)


def _doubts(rank: int, shape: tuple[int, ...], variance: float | None) -> list[str]:
    if rank < shape[1]:
        return [
            f"weak excitation: there are {shape[1]} parameters, but the regressors have rank "
            f"{rank}. theta is the smallest of many solutions; drop a column, or pass prior="
        ]
    if rank == shape[0] and variance is None:
        return ["no sample is left over to measure the noise, so the covariance is NaN"]
    return []
