"""Bayesian linear regression, with the prior tuned by marginal likelihood.

For y = Φθ + e with e ~ N(0, σ²I) and θ ~ N(0, σ²P), Z = ΦPΦ' + I is never formed and P is never
inverted. With P = LL' and θ = Lz, everything follows from the Cholesky factor of I + L'Φ'ΦL.
With σ² profiled out, -2 ln likelihood is N ln(y'Z⁻¹y) + ln det Z, up to a constant.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import lapack

from sysident.numerics.arrays import Array
from sysident.numerics.optimiser import VARIANCE_FLOOR, Minimum

# Past this ratio of L'Φ'ΦL to I, rounding in the first would swamp the second.
LARGEST_RATIO = 1e13
SWITCHED_OFF = -200.0  # the logarithm of a weight that counts as zero
_LONGEST_STEP = 3.0
_NEGLIGIBLE_FREEDOM = 1e-3


class Blocks:
    """A block-diagonal matrix, which multiplies arrays from either side."""

    __array_ufunc__ = None  # so that NumPy leaves ``array @ blocks`` to this class

    def __init__(self, blocks: Sequence[Array]) -> None:
        self.blocks = blocks
        stops = np.cumsum([block.shape for block in blocks], axis=0).tolist()
        self._parts = [
            (slice(row - len(block), row), slice(column - block.shape[1], column), block)
            for (row, column), block in zip(stops, blocks, strict=True)
        ]

    def __matmul__(self, right: Array) -> Array:
        return np.concatenate([block @ right[columns] for _, columns, block in self._parts])

    def __rmatmul__(self, left: Array) -> Array:
        return np.hstack([left[..., rows] @ block for rows, _, block in self._parts])


class Root(NamedTuple):
    """L = basis · ``matrix``, and for each hyperparameter the D with dP = L D L'.

    Where all are diagonal, ``matrix`` is a vector and ``slopes`` holds a diagonal in each row.
    Otherwise each slope is the range of z that it acts on, with its block of D.
    """

    matrix: Array
    slopes: Array | list[tuple[slice, Array]]


class Prior(Protocol):
    """A family of prior covariances. ``limits`` is (2, hyperparameters): the least and greatest."""

    basis: Blocks
    limits: Array

    def root(self, hyper: Array) -> Root:
        """The square root of one member."""


class Evidence:
    """``rows`` observations, as any ``matrix`` and ``target`` with their sums of squares.

    ``variance`` is σ², if it is known.
    """

    def __init__(
        self, matrix: Array, target: Array, rows: int, prior: Prior, variance: float | None = None
    ) -> None:
        self.variance = variance
        self.matrix, self.target, self.rows, self.prior = matrix @ prior.basis, target, rows, prior
        self.gram, self.cross = self.matrix.T @ self.matrix, target @ self.matrix


class Posterior:
    """The posterior at given hyperparameters: a trial for `minimise`.

    ``variance`` is the most likely σ², unless it is known.
    """

    def __init__(self, evidence: Evidence, hyper: Array) -> None:
        low, high = evidence.prior.limits
        self.evidence, self.hyper = evidence, np.minimum(np.maximum(hyper, low), high)
        self._root, self._slopes = root, _ = evidence.prior.root(self.hyper)
        diagonal = root.ndim == 1
        if diagonal:
            inner = evidence.gram * root
            inner *= root[:, None]
        else:
            inner = root.T @ evidence.gram @ root
        inner.ravel()[:: len(inner) + 1] += 1.0
        self._factor, failed = lapack.dpotrf(inner.T, overwrite_a=True)
        self.loss = float("inf")
        if failed:
            return
        cross = evidence.cross * root if diagonal else evidence.cross @ root
        self._z = z = lapack.dpotrs(self._factor, cross)[0]
        self._weights = root * z if diagonal else root @ z
        residual = evidence.target - evidence.matrix @ self._weights
        squares = float(residual @ residual) + float(z @ z)
        self.variance = evidence.variance or squares / evidence.rows + VARIANCE_FLOOR
        misfit = squares / self.variance if evidence.variance else 0.0
        spread = 2 * np.log(self._factor.diagonal()).sum()
        self.loss = float(evidence.rows * np.log(self.variance) + misfit + spread)

    @property
    def theta(self) -> Array:
        """The posterior mean."""
        return np.asarray(self.evidence.prior.basis @ self._weights)

    @cached_property
    def spread(self) -> Array:
        """S such that σ²SS' is the posterior covariance."""
        root, inverse = self._root, self._inverse
        inner = root[:, None] * inverse if root.ndim == 1 else root @ inverse
        return self.evidence.prior.basis @ inner

    @property
    def freedom(self) -> float:
        """The effective number of parameters."""
        return float(self._learned.sum())

    @cached_property
    def _inverse(self) -> Array:
        return np.asarray(lapack.dtrtri(self._factor)[0])

    @cached_property
    def _learned(self) -> Array:
        """The share of each z's prior variance that the data took away."""
        return np.asarray(1 - np.einsum("ij,ij->i", self._inverse, self._inverse))

    def derivatives(self) -> tuple[Array, Array, Array]:
        """For each hyperparameter: the growth of ln det Z, the fall of y'Z⁻¹y/σ², and Dz."""
        z = self._z
        if isinstance(self._slopes, list):
            learned = np.eye(len(z)) - self._inverse @ self._inverse.T
            growth, moves = np.zeros(len(self.hyper)), np.zeros((len(self.hyper), len(z)))
            for k, (part, slope) in enumerate(self._slopes):
                growth[k], moves[k, part] = (learned[part, part] * slope).sum(), slope @ z[part]
        else:
            growth, moves = self._slopes @ self._learned, self._slopes * z
        return growth, moves @ z / self.variance, moves

    def normal_equations(self) -> tuple[Array, Array]:
        """The gradient, with the average of the observed and the expected curvature."""
        growth, fall, moves = self.derivatives()
        unlearned = moves @ self._inverse
        curvature = (moves @ moves.T - unlearned @ unlearned.T) / self.variance
        if self.evidence.variance is None:
            curvature -= np.outer(fall, fall) / self.evidence.rows
        gradient, (low, high) = growth - fall, self.evidence.prior.limits
        free = np.where(gradient > 0, self.hyper > low, self.hyper < high)
        # The added diagonal keeps steps short along directions that the data leave flat.
        caution = np.abs(gradient) / (2 * _LONGEST_STEP) + 1e-3
        return (curvature * np.outer(free, free) + np.diag(caution)) / 2, gradient * free / 2

    def moved(self, step: Array) -> Posterior:
        longest = max(float(np.abs(step).max()) / _LONGEST_STEP, 1.0)
        return Posterior(self.evidence, self.hyper + step / longest)


def majorise(start: Posterior, tolerance: float, iterations: int = 1000) -> Minimum[Posterior]:
    """Weigh the kernels in P = Σ α_k P_k, whose hyperparameters are ln α.

    The loss is convex plus concave in α. Replacing the concave part by its tangent gives the step
    α_k ← α_k √(fall_k / growth_k), which never raises it. Longer steps the same way are tried
    first. Weights on their way to zero end at `SWITCHED_OFF`.
    """
    best, stride, converged, count = start, 1.0, False, 0
    while not converged and count < iterations:
        growth, fall, _ = best.derivatives()
        step = np.log((np.maximum(fall, 0.0) + 1e-14) / (np.maximum(growth, 0.0) + 1e-14))
        step, count = np.clip(step, -_LONGEST_STEP, _LONGEST_STEP), count + 1
        trial = Posterior(best.evidence, best.hyper + stride * step)
        if trial.loss < best.loss:
            stride = min(1.5 * stride, 4.0)
        else:
            trial, stride = Posterior(best.evidence, best.hyper + step / 2), 1.0
        # What is left to gain is about the gradient times the step.
        converged = not trial.loss < best.loss or float((fall - growth) @ step) < tolerance
        best = trial if trial.loss < best.loss else best
    growth, fall, _ = best.derivatives()
    fading = (growth < _NEGLIGIBLE_FREEDOM) & (fall <= growth)
    pruned = Posterior(best.evidence, np.where(fading, SWITCHED_OFF, best.hyper))
    return Minimum(pruned, converged, count)
