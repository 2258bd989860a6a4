"""The prediction error of a state-space model, and its derivatives, on scaled data.

All derivatives with respect to the state equation come from one run of the transposed system for
each signal that drives it, at O(n²) a sample rather than O(n²) for each parameter.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from sysident.estimate.predictor import Predictor, Structure
from sysident.models.report import log_determinant
from sysident.numerics.arrays import Array, dense
from sysident.numerics.compiled import vector_kernel
from sysident.numerics.initial_state import explain_errors, response_basis
from sysident.numerics.linalg import symmetric_power
from sysident.numerics.optimiser import VARIANCE_FLOOR
from sysident.numerics.recursion import run_stretches, run_system

_CHUNK = 2048


@vector_kernel
def _fill_jacobian(
    transposed: Array,
    sensors: Array,
    drivers: Array,
    direct: Array,
    errors: Array,
    state: Array,
    out: Array,
) -> None:
    """For each output k and driver j run ξ⁺ = Ā' ξ + sensors[k] drivers[t, j], four at a time.

    Row ``out[k, t]`` is every ξ, then ``direct[t]``, then the error.
    """
    order, count = len(transposed), drivers.shape[1]
    following = np.zeros((order, 4))
    for k in range(len(sensors)):
        for group in range(state.shape[1]):
            lanes, current = min(4, count - 4 * group), state[k, group]
            for t in range(len(drivers)):
                row = out[k, t]
                # The tiny constant keeps decaying lanes away from slow subnormal numbers.
                d0 = drivers[t, 4 * group] + 1e-100
                d1 = drivers[t, 4 * group + min(1, lanes - 1)] + 1e-100
                d2 = drivers[t, 4 * group + min(2, lanes - 1)] + 1e-100
                d3 = drivers[t, 4 * group + lanes - 1] + 1e-100
                for i in range(order):
                    gain = sensors[k, i]
                    s0, s1, s2, s3 = gain * d0, gain * d1, gain * d2, gain * d3
                    j = np.uint64(0)
                    while j < np.uint64(order):
                        weight = transposed[i, j]
                        s0 += weight * current[j, 0]
                        s1 += weight * current[j, 1]
                        s2 += weight * current[j, 2]
                        s3 += weight * current[j, 3]
                        j += np.uint64(1)
                    following[i, 0], following[i, 1] = s0, s1
                    following[i, 2], following[i, 3] = s2, s3
                for i in range(order):
                    for lane in range(4):
                        if lane < lanes:
                            row[np.uint64((4 * group + lane) * order + i)] = current[i, lane]
                        current[i, lane] = following[i, lane]
        for t in range(len(drivers)):
            for column in range(direct.shape[1]):
                out[k, t, count * order + column] = direct[t, column]
            out[k, t, out.shape[2] - 1] = errors[t, k]


@lru_cache(maxsize=64)
def _places(shared: int, own: int, ny: int) -> list[tuple[Any, Any]]:
    """Each output's columns (the shared ones, its own, the error's), and their square."""
    if ny == 1:
        return [(slice(None), slice(None))]
    rows = [
        np.r_[:shared, shared + k * own : shared + (k + 1) * own, shared + ny * own]
        for k in range(ny)
    ]
    return [(row, np.ix_(row, row)) for row in rows]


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
        system[n:, -data.ny - 1 : -1] = np.eye(data.ny)
        with np.errstate(over="ignore", invalid="ignore"):
            self.errors = run_stretches(system, self.states, structure.signals, data.bounds)
            if n and not data.steady:
                self._fit_states(*(roots or (np.eye(data.ny),) * 2))
            self.covariance = self.errors.T @ self.errors / data.samples
        self.loss = data.samples * log_determinant(self._counted)

    @property
    def _counted(self) -> Array:
        return self.covariance if self.structure.noise else np.diag(np.diag(self.covariance))

    def _fit_states(self, whiten: Array, colour: Array) -> None:
        starts = self.structure.prepared.bounds[:, 0]
        for length, members in self.structure.groups:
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

    def moved(self, step: Array) -> "StateSpaceTrial":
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
        structure, n, ny = self.structure, self.predictor.order, self.structure.prepared.ny
        drivers, own = structure.sizes(n)
        width, size = n * drivers + own + 1, n * drivers + ny * own
        places = _places(n * drivers, own, ny)
        grams, total = np.zeros((ny, width, width)), np.zeros((size + 1, size + 1))
        for length, members in structure.groups:
            basis = self._basis(length)
            overlaps = np.zeros((len(members), basis.shape[2], size + 1))
            for overlap, member in zip(overlaps, members.tolist(), strict=True):
                for first, rows in self._jacobian(member):
                    near = basis[first : first + rows.shape[1]]
                    for k in range(ny):
                        grams[k] += rows[k].T @ rows[k]
                        if len(near):
                            overlap[:, places[k][0]] += near[:, k].T @ rows[k, : len(near)]
            # What the initial states can explain is not the parameters' to explain.
            flat = overlaps.reshape(-1, size + 1)
            total -= flat.T @ flat
        for (_, square), gram in zip(places, grams, strict=True):
            total[square] += gram
        return total[:-1, :-1], -total[:-1, -1]

    def _basis(self, length: int) -> Array:
        """An orthonormal basis (time, ny, ·) of the whitened responses to the initial state."""
        n, ny = self.predictor.order, self.structure.prepared.ny
        if length not in self._bases:
            return np.zeros((0, ny, 0))
        rows = self._bases[length] if ny == 1 else self._responses(self._roots[0], length)
        return rows[:, :-n].T.reshape(-1, ny, n)

    def _jacobian(self, stretch: int) -> Iterator[tuple[int, Array]]:
        """Chunks (ny, time, columns) of the whitened derivatives of ŷ, with the errors last."""
        structure, n, matrix = self.structure, self.predictor.order, self.predictor.matrix
        data, whiten = structure.prepared, self._roots[0]
        count, own = structure.sizes(n)
        start, stop = data.bounds[stretch].tolist()
        tracer = np.concatenate([matrix[:n], np.eye(n, matrix.shape[1])])
        transposed, sensors = dense(matrix[:n, :n].T), whiten @ matrix[n:, :n]
        lanes, state = np.zeros((data.ny, (count + 3) // 4, n, 4)), self.states[stretch]
        for low in range(start, stop, _CHUNK):
            signals, errors = (
                structure.signals[low : min(low + _CHUNK, stop)],
                self.errors[low : min(low + _CHUNK, stop)],
            )
            x, state = run_system(tracer, state, signals)
            u, ones = signals[:, : data.nu], np.ones((len(x), int(data.offset)))
            drivers = np.concatenate(
                [x @ matrix[n:, :n].T, u, errors[:, : data.ny * structure.noise], ones], axis=1
            )
            direct = np.concatenate(
                [x[:, : n * (data.ny > 1)], u[:, : data.nu * structure.feedthrough], ones], axis=1
            )
            rows = np.empty((data.ny, len(x), n * count + own + 1))
            _fill_jacobian(transposed, sensors, drivers, direct, errors @ whiten.T, lanes, rows)
            yield low - start, rows


def bic(trial: StateSpaceTrial) -> float:
    """On the scaled signals, and without the constant."""
    count = trial.structure.parameter_count(trial.predictor.order)
    return trial.loss + count * float(np.log(trial.structure.prepared.samples))
