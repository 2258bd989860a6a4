"""A finite basis for the LS-SVM, and its fits on one-step and on simulation error."""

import copy
from collections.abc import Iterator

import numpy as np
from scipy.linalg import blas, lapack

from sysident.estimate.narx_data import NarxData, Piece, normal_equations
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.narx_map import Map, affine_terms, gaussians, polynomial_map
from sysident.numerics.optimiser import VARIANCE_FLOOR, minimise

_MOST_SCANNED = 5000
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


class FreeRun:
    """A trial of γ Σ e² + |weights|², with e the errors of simulating the ``pieces``.

    The one-step errors, by their ``gram``, count too. Without them nothing would hold f
    to the measured regressors, and the model could simulate well but predict badly.
    """

    def __init__(
        self, basis: Basis, pieces: list[Piece], gram: Array, gamma: float, theta: Array
    ) -> None:
        self._problem, self.theta, self.map = (basis, pieces, gram), theta, basis.map(theta)
        self.errors = basis.data.simulation_errors(self.map, pieces).ravel()
        self.free_terms: tuple[Array, Array] | None = None  # J'J and J'e of the errors, once known
        self._weigh(gamma)

    def _weigh(self, gamma: float) -> None:
        (basis, _, gram), theta = self._problem, self.theta
        self._gamma, self.penalty = gamma, np.tile(basis.penalised / gamma, len(theta))
        with np.errstate(over="ignore"):
            total = float(self.errors @ self.errors + self.penalty @ theta.ravel() ** 2)
            total += abs(float(np.trace(one_step_squares(gram, theta))))
        self._variance = total / len(self.errors) + VARIANCE_FLOOR
        self.loss = len(self.errors) * float(np.log(self._variance))

    def with_gamma(self, gamma: float) -> "FreeRun":
        """The same weights under another γ, with no new simulation."""
        other = copy.copy(self)
        other._weigh(gamma)
        return other

    def jacobians(self) -> Iterator[Array]:
        """The derivatives of ``errors`` by the weights, piece by piece."""
        (basis, pieces, _), everything = self._problem, np.ones(self.theta.shape, dtype=bool)
        for piece in pieces:
            yield basis.data.simulation_jacobian(self.map, piece, basis.features, everything)

    def one_step_terms(self, gram: Array) -> tuple[Array, Array]:
        """What the one-step errors of some rows add to J'J and to J'e."""
        ny, size = self.theta.shape
        inner, cross = gram[:size, :size], gram[size:, :size]
        blocks = np.zeros((ny, size, ny, size))
        blocks[range(ny), :, range(ny)] = inner
        return blocks.reshape(ny * size, -1), (self.theta @ inner - cross).ravel()

    def normal_equations(self) -> tuple[Array, Array]:
        hessian, gradient = self.free_terms or normal_equations(self.jacobians(), self.errors)
        curvature, slope = self.one_step_terms(self._problem[2])
        hessian = hessian + curvature + np.diag(self.penalty)
        gradient = gradient + slope + self.penalty * self.theta.ravel()
        return hessian / self._variance, gradient / self._variance

    def moved(self, step: Array) -> "FreeRun":
        return FreeRun(*self._problem, self._gamma, self.theta + step.reshape(self.theta.shape))

    def minimised(self) -> "FreeRun":
        """The nearest minimum, to a fraction of a percent of the loss."""
        return minimise(self, iterations=30, tolerance=2e-3 * len(self.errors)).trial
