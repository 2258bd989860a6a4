"""A finite basis for the LS-SVM, and its fits on one-step and on simulation error."""

import copy
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from sysident.estimate.narx_data import NarxData, Piece
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.narx_map import Map, affine_terms, gaussians, polynomial_map
from sysident.numerics.optimiser import VARIANCE_FLOOR, minimise

TOLERANCE = 2e-3
_MOST_SCANNED = 5000
# On so many errors, a step that gains so little of ln(loss) leaves J'J much as it was.
_MANY_ERRORS, _SMALL_GAIN = 3000, 0.1
_UNEXPLAINED = 1e-9  # a point whose kernel the centres explain this well adds nothing


def _pivoted_cholesky(z: Array, most: int) -> tuple[list[int], Array]:
    """The points that span the Gaussian kernel best, greedily, and their own matrix's factor."""
    left, factor = np.ones(z.shape[1]), np.empty((min(most, z.shape[1]), z.shape[1]))
    squares = np.square(z).sum(axis=0)
    chosen: list[int] = []
    for k in range(len(factor)):
        # Rounding breaks the ties among far-apart points in the same way for any units.
        new = int(np.argmax(left.astype(np.float32)))
        if left[new] < _UNEXPLAINED:
            break
        column = np.exp(np.maximum(z[:, new] @ z - 0.5 * (squares + squares[new]), -50.0))
        factor[k] = (column - factor[:k, new] @ factor[:k]) / np.sqrt(left[new])
        left -= factor[k] ** 2
        chosen.append(new)
    return chosen, np.triu(factor[: len(chosen), chosen])


class Basis:
    """Features whose inner products are x'x + exp(-|x - x'|²/2σ²), and then a constant.

    The Gaussian part is Nyström's, on at most ``budget`` centres; it is exact to about 1e-9 when
    fewer are needed. Ridge regression on the features is the LS-SVM.
    """

    def __init__(self, data: NarxData, sigma: Array, budget: int, kernel: str) -> None:
        self.data, self.sigma = data, sigma
        scanned = data.rows[
            np.linspace(0, len(data.rows) - 1, min(len(data.rows), _MOST_SCANNED)).astype(int)
        ]
        z = data.regressors(scanned)[:-1] / sigma[:, None]
        chosen, factor = _pivoted_cholesky(z, budget)
        self._centres = np.ascontiguousarray(z[:, chosen])
        self._whitening = np.triu(lapack.dtrtri(factor)[0])
        self._affine = np.append(
            np.full(data.width, 1.0 * ("linear" in kernel)), data.prepared.offset
        )
        self.size = len(chosen) + data.width + 1
        self.penalised = np.append(np.ones(self.size - 1), 1e-9)

    def features(self, z: Array) -> Array:
        """(size, samples), from `NarxData.regressors`."""
        near = gaussians(z[:-1] / self.sigma[:, None], self._centres)
        curved = blas.dtrmm(1.0, self._whitening, near.T, side=1, overwrite_b=True).T
        return np.concatenate([curved, z * self._affine[:, None]])

    def overlaps(self, parts: Iterable[tuple[Array, Array]]) -> Array:
        """Σ (features(z) @ signals)' over ``parts`` of (z, signals), whitening only the sum."""
        near, affine = np.zeros(()), np.zeros(())
        for z, signals in parts:
            near = near + gaussians(z[:-1] / self.sigma[:, None], self._centres) @ signals
            affine = affine + z @ signals
        return np.hstack([near.T @ self._whitening, affine.T * self._affine])

    def map(self, theta: Array) -> Map:
        """The function whose weights on the features are ``theta`` (ny, size)."""
        count, data = len(self._whitening), self.data
        f = polynomial_map(data.taps, affine_terms(data.width), theta[:, count:] * self._affine)
        return f._replace(
            centres=self._centres * self.sigma[:, None],
            sharpness=np.ones(count) / self.sigma[:, None],
            weights=theta[:, :count] @ self._whitening.T,
        )

    def gram(self, rows: Indices) -> Array:
        """The Gram matrix of the features and then the outputs."""
        gram = np.zeros((self.size + self.data.ny,) * 2)
        for z, y in self.data.chunks(rows, self.size):
            block = np.concatenate([self.features(z), y])
            gram += block @ block.T
        return gram

    def ridge(self, gram: Array, gamma: float) -> Array:
        """The weights (ny, size) that minimise γ Σ e² + |weights|²; the constant is free."""
        size = self.size
        penalty = np.maximum(self.penalised / gamma, 1e-14 * np.diag(gram)[:size])
        solved = lapack.dposv(gram[:size, :size] + np.diag(penalty), gram[:size, size:])[1]
        return np.ascontiguousarray(solved.T)


def one_step_squares(gram: Array, theta: Array) -> Array:
    """Σ e e' (ny, ny) of the one-step errors, from `Basis.gram`."""
    mixing = np.hstack([theta, -np.eye(len(theta))])
    return np.asarray(mixing @ gram @ mixing.T)


class Runs(NamedTuple):
    """The ``pieces`` to simulate, and the one-step errors' ``gram``.

    J'J only steers the search, so it may come from a ``sample`` of the pieces.
    """

    basis: Basis
    pieces: list[Piece]
    sample: list[Piece]
    gram: Array


class FreeRun:
    """A trial of γ Σ e² + |weights|², with e the errors of simulating the ``runs``.

    The one-step errors count too. Without them nothing would hold f to the measured regressors,
    and the model could simulate well but predict badly.
    """

    def __init__(self, runs: Runs, gamma: float, theta: Array) -> None:
        self.runs, self.theta, self.map = runs, theta, runs.basis.map(theta)
        self.errors = runs.basis.data.simulation_errors(self.map, runs.pieces).ravel()
        self.curvature: Array | None = None  # J'J of the errors, once known
        self.slope: Array | None = None  # J'e
        self._weigh(gamma)

    def _weigh(self, gamma: float) -> None:
        (basis, _, _, gram), theta = self.runs, self.theta
        self._gamma, self.penalty = gamma, np.tile(basis.penalised / gamma, len(theta))
        with np.errstate(over="ignore"):
            total = float(self.errors @ self.errors + self.penalty @ theta.ravel() ** 2)
            total += abs(float(np.trace(one_step_squares(gram, theta))))
        self._variance = total / len(self.errors) + VARIANCE_FLOOR
        self.loss = len(self.errors) * float(np.log(self._variance))

    def with_gamma(self, gamma: float) -> FreeRun:
        """The same weights under another γ, with no new simulation."""
        other = copy.copy(self)
        other._weigh(gamma)
        return other

    def jacobians(self) -> Iterator[Array]:
        """The derivatives of the sample's errors by the weights, piece by piece."""
        basis, everything = self.runs.basis, np.ones(self.theta.shape, dtype=bool)
        for piece in self.runs.sample:
            yield basis.data.simulation_jacobian(self.map, piece, basis.features, everything)

    def add_one_step(self, gram: Array, hessian: Array) -> Array:
        """Add the J'J of some rows' one-step errors to ``hessian``, and return their J'e."""
        ny, size = self.theta.shape
        inner, cross = gram[:size, :size], gram[size:, :size]
        hessian.reshape(ny, size, ny, size)[range(ny), :, range(ny)] += inner
        return np.asarray(self.theta @ inner - cross).ravel()

    def normal_equations(self) -> tuple[Array, Array]:
        basis, pieces, _, gram = self.runs
        with np.errstate(over="ignore", invalid="ignore"):
            if self.curvature is None:
                squares, rows = np.zeros((self.theta.size,) * 2), 0
                for part in self.jacobians():
                    squares += part.T @ part
                    rows += len(part)
                self.curvature = squares * (len(self.errors) / rows)
            if self.slope is None:
                errors = self.errors.reshape(-1, len(self.theta))
                self.slope = basis.overlaps(basis.data.adjoints(self.map, pieces, errors)).ravel()
        hessian = self.curvature + np.diag(self.penalty)
        gradient = self.slope + self.add_one_step(gram, hessian) + self.penalty * self.theta.ravel()
        return hessian / self._variance, gradient / self._variance

    def moved(self, step: Array) -> FreeRun:
        other = FreeRun(self.runs, self._gamma, self.theta + step.reshape(self.theta.shape))
        count = len(self.errors)
        if count >= _MANY_ERRORS and self.loss - other.loss < _SMALL_GAIN * count:
            other.curvature = self.curvature
        return other

    def minimised(self, tolerance: float = TOLERANCE) -> FreeRun:
        """The nearest minimum, to this share of the loss."""
        return minimise(self, iterations=30, tolerance=tolerance * len(self.errors)).trial
