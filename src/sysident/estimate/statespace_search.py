"""The prediction error of a state-space model on scaled data: a point in the search."""

from functools import cached_property

import numpy as np

from sysident.estimate.predictor import Predictor, Structure
from sysident.estimate.statespace_slopes import Slopes
from sysident.models.report import log_determinant
from sysident.numerics.arrays import Array
from sysident.numerics.initial_state import explain_errors, response_basis
from sysident.numerics.linalg import symmetric_power
from sysident.numerics.optimiser import VARIANCE_FLOOR
from sysident.numerics.recursion import run_stretches


class StateSpaceTrial:
    """N ln det cov(e) of a predictor, with each stretch's initial state at its best.

    A simulation's errors are far from white, so there only the covariance's diagonal counts.
    """

    def __init__(
        self, structure: Structure, predictor: Predictor, roots: tuple[Array, Array] | None = None
    ) -> None:
        self.structure, self.predictor = structure, predictor
        data, n = structure.prepared, predictor.order
        self.states = np.zeros((len(data.bounds), n))
        self._bases: dict[int, Array] = {}
        self.loss, self.covariance = np.inf, np.full((data.ny, data.ny), np.inf)
        if not np.isfinite(predictor.matrix).all():
            return
        # With the output rows negated and y added, the system's output is the error.
        system = predictor.matrix.copy()
        system[n:] *= -1
        system[n:, n : n + data.ny] = np.eye(data.ny)
        with np.errstate(over="ignore", invalid="ignore"):
            self.errors = run_stretches(system, self.states, data.signals.T, data.bounds)
            if n and not data.steady:
                self._fit_states(*(roots or (np.eye(data.ny),) * 2))
            self.covariance = self.errors.T @ self.errors / data.samples
        self.loss = data.samples * log_determinant(self._counted)

    @property
    def _counted(self) -> Array:
        return self.covariance if self.structure.noise else np.diag(np.diag(self.covariance))

    def _fit_states(self, whiten: Array, colour: Array) -> None:
        starts = self.structure.prepared.bounds[:, 0]
        for length, members in self.structure.groups.items():
            self._bases[length] = basis = self._responses(whiten, length)
            self.states[members] = explain_errors(
                basis, whiten, colour, starts[members], self.errors
            )

    def _responses(self, whiten: Array, length: int) -> Array:
        n, matrix = self.predictor.order, self.predictor.matrix
        return response_basis(matrix[:n, :n].copy(), whiten @ matrix[n:, :n], length)

    @cached_property
    def _roots(self) -> tuple[Array, Array]:
        """A matrix that whitens the errors, and its inverse."""
        spread = np.sqrt(np.diag(self.covariance) + VARIANCE_FLOOR)
        if len(spread) == 1:
            return 1 / spread[:, None], spread[:, None]
        correlation = self._counted / np.outer(spread, spread)
        np.fill_diagonal(correlation, 1.0)
        root = symmetric_power(correlation, -0.5, 1e-10)
        return root / spread, spread[:, None] * (correlation @ root)

    def stepped(self, step: Array) -> Predictor:
        """The predictor a step away."""
        return self.predictor.stepped(step, self.structure, self._roots[1])

    def moved(self, step: Array) -> StateSpaceTrial:
        predictor, radius = self.stepped(step), self.structure.radius
        if np.isfinite(predictor.matrix).all():
            predictor = predictor.held(radius)
        trial = StateSpaceTrial(self.structure, predictor, self._roots)
        if (
            radius is not None
            and trial.loss < self.loss
            and predictor.pole_radius() > (1 + radius) / 2
        ):
            trial.loss = np.inf
        return trial

    def normal_equations(self) -> tuple[Array, Array]:
        slopes = Slopes(self.structure, self.predictor, self.states, self.errors, self._roots[0])
        return slopes.normal_equations(self._basis)

    def _basis(self, length: int) -> Array:
        """An orthonormal basis (time, ny, ·) of the whitened responses to the initial state."""
        n, ny = self.predictor.order, self.structure.prepared.ny
        if length not in self._bases:
            return np.zeros((0, ny, 0))
        rows = self._bases[length] if ny == 1 else self._responses(self._roots[0], length)
        return rows[:, :-n].T.reshape(-1, ny, n)


def bic(trial: StateSpaceTrial) -> float:
    """On the scaled signals, and without the constant."""
    count = trial.structure.parameter_count(trial.predictor.order)
    return trial.loss + count * float(np.log(trial.structure.prepared.samples))
