"""`RegressorEstimator`: what the estimators of y = φ'θ + e on a user's own regressors share."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from sysident.errors import ArgumentError, check_flag, check_memory
from sysident.numerics.arrays import Array, broadcast, frozen, real_array
from sysident.numerics.compiled import entry_point, vector_kernel
from sysident.numerics.rls import FACTOR, NOISE, SAMPLES, SKIPPED, THETA, add_covariance, rls_step
from sysident.numerics.steps import vector_step_kernel
from sysident.recursive.laws import (
    ALL_DIALS,
    COUNTS,
    LAW,
    LEAST_SQUARES,
    WEIGHT,
    checked_covariance,
    covariance_roots,
    gradient_step,
    learn,
)
from sysident.recursive.resumable import Resumable
from sysident.recursive.samples import FLOAT, Run, sample_array

_ANY_ROW = frozen(np.zeros(4)[::2])  # a form that is compiled for it also takes any other


@vector_step_kernel
def _step(memory: Array, phi: Array, y: float) -> float:
    """One sample. All else is in one array, since passing arrays costs more than a small step."""
    n = len(phi)
    dials, row = memory[:ALL_DIALS], memory[ALL_DIALS : ALL_DIALS + n]
    for j in range(n):
        row[j] = phi[j]
    state = memory[ALL_DIALS + n :].reshape(-1, n)
    if dials[LAW] != LEAST_SQUARES:  # going through `learn` would add a tenth to so short a step
        return gradient_step(state, dials, row, y, dials[WEIGHT], True)
    return learn(state, dials, state[FACTOR + n :], row, y, dials[WEIGHT], 1.0)


@vector_kernel
def _run(
    state: Array, dials: Array, drift: Array, Phi: Array, Y: Array, weights: Array, path: Array
) -> Array:
    """Step through Phi (N, m, n). ``weights`` is (N, m) or (1, m), and ``path`` may be empty."""
    errors, phi = np.empty(Y.shape), np.empty(Phi.shape[2])
    for t in range(len(Y)):
        new = True
        for i in range(Y.shape[1]):
            for j in range(len(phi)):
                phi[j] = Phi[t, i, j]
            weight = weights[min(t, len(weights) - 1), i]
            if dials[LAW] == LEAST_SQUARES:
                errors[t, i] = rls_step(state, dials, phi, Y[t, i], weight, new)
            else:
                errors[t, i] = gradient_step(state, dials, phi, Y[t, i], weight, new)
            new = new and math.isnan(errors[t, i])
        if len(drift) and not new:
            add_covariance(state, drift, 1.0)
        if len(path):
            for j in range(len(phi)):
                path[t, j] = state[THETA, j]
    return errors


class RegressorEstimator(Resumable):
    """Learn θ (n,) in y = φ'θ + e, one sample at a time.

    A measurement that is not finite is skipped and counted. A wrong shape raises. Neither changes
    the estimate.
    """

    _MEMORY: ClassVar[tuple[str, ...]] = ("_state", "_counts")

    def __init__(
        self, state: Array, dials: Array, settings: dict[str, Any], drift: Array | None = None
    ) -> None:
        self._n = n = state.shape[1]
        parts = [dials, np.zeros(n), state.ravel(), np.zeros(0) if drift is None else drift.ravel()]
        self._memory = np.concatenate(parts)
        self._step = entry_point(_step, self._memory, _ANY_ROW, 0.0)
        self._dials, self._counts = self._memory[:ALL_DIALS], self._memory[COUNTS]
        rows = self._memory[ALL_DIALS + n :].reshape(-1, n)
        self._state, self._drift = rows[: len(state)], rows[len(state) :]
        self._given = {"n": self.n} | settings

    def _settings(self) -> dict[str, Any]:
        return dict(self._given)

    @property
    def n(self) -> int:
        """The number of parameters."""
        return int(self._n)

    @property
    def theta(self) -> Array:
        """The present estimate, (n,)."""
        return np.array(self._state[THETA])

    @property
    def noise_variance(self) -> float:
        """The variance of e at a weight of 1, from about the last 200 errors."""
        return float(self._dials[NOISE] / self._dials[WEIGHT])

    @property
    def samples(self) -> int:
        """The number of samples taken, besides those skipped."""
        return int(self._dials[SAMPLES])

    @property
    def skipped(self) -> int:
        """The number of measurements that were not finite."""
        return int(self._dials[SKIPPED])

    def update(self, phi: ArrayLike, y: ArrayLike, weight: ArrayLike | None = None) -> Any:
        """Learn from one sample, and return the error y - φ'θ from before it; NaN if skipped.

        ``phi`` is (n,) with a number ``y``, or (m, n) with ``y`` (m,). ``weight`` is the inverse
        variance of e: a number, (m,), or (m, m) for correlated measurements.
        """
        if (
            weight is None
            and isinstance(y, float)
            and type(phi) is ndarray
            and phi.dtype is FLOAT
            and phi.ndim == 1
            and len(phi) == self._n
        ):
            return self._step(self._memory, phi, y)
        return self._update_checked(sample_array("phi", phi), sample_array("y", y), weight)

    def _update_checked(self, phi: Array, y: Array, weight: ArrayLike | None) -> Any:
        rows = np.atleast_2d(phi)
        if y.ndim > 1 or not y.size or rows.shape != (y.size, self.n):
            raise ArgumentError(
                f"phi has shape {phi.shape} and y {y.shape}; pass ({self.n},) with one number, or "
                f"(m, {self.n}) with (m,). For a whole record, use run"
            )
        if phi.ndim < 2:
            share = self._dials[WEIGHT] * (1.0 if weight is None else _weights(weight, (1,))[0])
            return learn(self._state, self._dials, self._drift, rows[0], y.item(), share, 1.0)
        y, errors = y.ravel(), y - self.predict(rows)
        if weight is not None and real_array("weight", weight).ndim == 2:
            rows, y, weight = *_whitened(rows, y, weight), None
        self.run(rows[None], y[None], weights=weight)
        return np.where(np.isfinite(errors), errors, np.nan)

    def run(
        self,
        Phi: ArrayLike,
        Y: ArrayLike,
        *,
        weights: ArrayLike | None = None,
        thetas: bool = False,
    ) -> Run:
        """`update` for each row of Phi (N, n) and Y (N,), or of Phi (N, m, n) and Y (N, m).

        ``weights`` broadcasts to Y. The result has ``errors``, and on request ``thetas`` (N, n).
        """
        rows, values = sample_array("Phi", Phi), sample_array("Y", Y)
        if rows.ndim == self.n == 1:
            rows = rows[:, None]
        if rows.ndim == values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        if rows.ndim not in (2, 3) or rows.shape != (*values.shape, self.n):
            raise ArgumentError(
                f"Phi has shape {rows.shape} and Y {values.shape}; pass (N, {self.n}) with (N,), "
                f"or (N, m, {self.n}) with (N, m)"
            )
        thetas = check_flag("thetas", thetas)
        count, width = len(rows), 1 if rows.ndim == 2 else rows.shape[1]
        check_memory("thetas", float(count) * self.n * thetas, "run the record in pieces")
        shares = np.ones((1, width))
        if weights is not None:
            shares = _weights(weights, values.shape).reshape(count, width)
        path = np.empty((count if thetas or width > 1 else 0, self.n))
        start, stacked = self.theta, rows.reshape(count, width, self.n)
        arrays = stacked, values.reshape(count, width), shares * self._dials[WEIGHT], path
        errors = _run(self._state, self._dials, self._drift, *arrays).reshape(values.shape)
        if width > 1:  # each entry was judged after those before it had been learned
            before = np.vstack([start, path])[:-1]
            errors = np.where(
                np.isnan(errors), np.nan, values - np.einsum("tij,tj->ti", rows, before)
            )
        if count > 1:
            self._review()
        return Run(errors, path if thetas else None)

    def _review(self) -> None:
        """Warn of a doubtful estimate at the end of a record."""

    def predict(self, Phi: ArrayLike) -> Any:
        """φ'θ for one regressor (n,), or for each row of (N, n)."""
        rows = sample_array("Phi", Phi)
        if rows.shape[-1:] != (self.n,):
            raise ArgumentError(f"Phi has shape {rows.shape}; pass ({self.n},) or (N, {self.n})")
        with np.errstate(invalid="ignore", over="ignore"):
            return rows @ self._state[THETA]


def _weights(weights: ArrayLike, shape: tuple[int, ...]) -> Array:
    array = broadcast("the weight", weights, shape)
    if (array < 0).any():
        raise ArgumentError(f"a weight is {array.min():g}; pass inverse variances, of at least 0")
    return array


def _whitened(rows: Array, y: Array, weight: ArrayLike) -> tuple[Array, Array]:
    """Independent measurements of unit weight that say the same as correlated ones."""
    matrix = checked_covariance("weight", weight, len(y))
    seen = np.isfinite(rows).all(axis=1) & np.isfinite(y)
    kept, lost = np.ix_(seen, seen), np.ix_(~seen, ~seen)
    cross = matrix[np.ix_(seen, ~seen)]
    roots = covariance_roots(matrix[kept] - cross @ np.linalg.pinv(matrix[lost]) @ cross.T)
    rows, y = rows.copy(), y.copy()
    rows[seen], y[seen] = roots @ rows[seen], roots @ y[seen]
    return rows, y
