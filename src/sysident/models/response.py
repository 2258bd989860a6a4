"""Simulation, k-step prediction and initial states of a sampled linear system.

A state is x followed by the inputs still in transit, in the order of `Realisation.absorbed`.
"""

from functools import cached_property

import numpy as np

from sysident.errors import ArgumentError, check_memory
from sysident.models.modes import equilibrium
from sysident.models.realisation import Realisation
from sysident.numerics.arrays import Array
from sysident.numerics.kalman import GapFilter, innovation_noise, stabilised_gain
from sysident.numerics.linalg import solve_least_squares
from sysident.numerics.recursion import free_responses, run_system, system_matrix

_MOST_ESTIMATED_IN_TRANSIT, _MOST_FILTERED_IN_TRANSIT = 300, 60
_MOST_FILTER_WORK = 2 * 10**7
_MOST_REGRESSION_ENTRIES = 4_000_000


class Sampled:
    """A discrete realisation about the operating point (``u0``, ``y0``), in the user's units."""

    def __init__(self, system: Realisation, u0: Array, y0: Array, covariance: Array) -> None:
        self.system, self.u0, self.y0, self.covariance = system, u0, y0, covariance
        self.reach, self.taps = system.reach, system.taps
        longest = float(self.reach.max(initial=0))
        check_memory("the delay line", longest * system.nu, "use a longer sample time")

    @cached_property
    def gain(self) -> Array:
        """The predictor's gain, which makes A - KC stable."""
        return stabilised_gain(self.system.A, self.system.C, self.system.K, self.covariance)

    def rest(self) -> Array:
        """The state at the operating point."""
        return np.zeros(self.system.order + int(self.reach.sum()))

    def steady(self, u: Array) -> Array:
        """The equilibrium under a constant input. An integrator starts from zero."""
        system, level = self.system, u - self.u0
        x = equilibrium(system, system.B @ level[system.source] + system.drift)
        return np.concatenate([x, np.repeat(level, self.reach)])

    def checked(self, state: Array) -> Array:
        """A user's state, which may leave out the inputs in transit."""
        full, order = self.rest(), self.system.order
        if state.size not in (order, len(full)) or not np.isfinite(state).all():
            raise ArgumentError(
                f"initial has shape {state.shape}; pass a finite state of length {order}"
                + (f", or {len(full)} with the delayed inputs" if len(full) > order else "")
            )
        full[: state.size] = state.ravel()
        return full

    def simulate(self, u: Array, state: Array) -> Array:
        """The noise-free outputs."""
        s = self.system
        return self._run(system_matrix(s.A, s.B, s.C, s.D, s.drift, self.y0), u, None, state)[0]

    def predict(self, u: Array, y: Array, state: Array, steps: int) -> tuple[Array, Array]:
        """The ``steps``-ahead predictions, and the state after the last sample."""
        A, C, K = self.system.A, self.system.C, self.gain
        if np.isnan(y).any():
            run = self._gap_filter(u, y, state, record=True)
            predictions, news, spread, x = (
                run.predictions + self.y0,
                run.corrections,
                None,
                run.state,
            )
        else:
            predictions, x = self._run(self._predictor(), u, y, state)
            news, spread = y - predictions, K
        # Looking k steps ahead means taking back what the last k - 1 samples taught.
        with np.errstate(over="ignore", invalid="ignore"):
            for age, effect in enumerate(free_responses(A, C, min(steps, len(y)) - 1), start=1):
                predictions[age:] -= news[:-age] @ (effect if spread is None else effect @ spread).T
        inputs = np.vstack([self._history(state), u]) - self.u0
        transit = [inputs[::-1, j][:count] for j, count in enumerate(self.reach)]
        return predictions, np.concatenate([x, *transit])

    def estimate(self, u: Array, y: Array, predicting: bool) -> Array:
        """The initial state with the least simulation error, or one-step prediction error."""
        system, state = self.system, self.rest()
        state[system.order :] = np.repeat(u[0] - self.u0, self.reach)
        if predicting and np.isnan(y).any():
            return self._estimate_through_gaps(u, y, state)
        small = self.reach.sum() <= _MOST_ESTIMATED_IN_TRANSIT
        whole = system.absorbed() if small else system
        free, A = np.ones(whole.order, dtype=bool), whole.A
        if predicting:
            A = A - np.pad(self.gain, ((0, whole.order - system.order), (0, 0))) @ whole.C
            spread = np.sqrt(np.diag(self.covariance))
        else:
            free[system.order - system.noise_states : system.order] = False
            spread = np.nan_to_num(np.fmax.reduce(y) - np.fmin.reduce(y))
        longest = max(_MOST_REGRESSION_ENTRIES // max(whole.C.size, 1), 2 * whole.order)
        effects = free_responses(A, whole.C, min(len(y), longest))[:, :, free]
        u, y = u[: len(effects)], y[: len(effects)]
        fitted = (
            self._run(self._predictor(), u, y, state)[0] if predicting else self.simulate(u, state)
        )
        spread = np.where(spread > 0, spread, 1.0)
        columns = (effects / spread[:, None]).reshape(y.size, -1)
        state[: whole.order][free] += _fit_columns(columns, ((y - fitted) / spread).ravel())
        return state

    def _estimate_through_gaps(self, u: Array, y: Array, state: Array) -> Array:
        """The filter's cost is cubic in its states, so only a short delay line is estimated."""
        form = self
        if 0 < self.reach.sum() <= _MOST_FILTERED_IN_TRANSIT:
            form = Sampled(self.system.absorbed(), self.u0, self.y0, self.covariance)
        order = form.system.order
        rows = max(_MOST_FILTER_WORK // (order + y.shape[1]) ** 3, 4 * order)
        rows = int(np.searchsorted(np.cumsum(~np.isnan(y).all(axis=1)), rows)) + 1
        run = form._gap_filter(u[:rows], y[:rows], state, sensitivity=True)
        effects = -run.by_state.reshape(order, run.innovations.size).T
        state[:order] += _fit_columns(effects, run.innovations.ravel())
        return state

    def _predictor(self) -> Array:
        s, K = self.system, self.gain
        B, D = np.hstack([s.B - K @ s.D, K]), np.hstack([s.D, np.zeros((len(s.C), len(s.C)))])
        return system_matrix(s.A - K @ s.C, B, s.C, D, s.drift, self.y0)

    def _history(self, state: Array) -> Array:
        history = np.tile(self.u0, (int(self.reach.max(initial=0)), 1))
        ends = self.system.order + np.cumsum(self.reach)
        for j, (count, end) in enumerate(zip(self.reach, ends, strict=True)):
            history[::-1, j][:count] += state[end - count : end]
        return history

    def _run(self, matrix: Array, u: Array, y: Array | None, state: Array) -> tuple[Array, Array]:
        history, level, taps = self._history(state), self.u0, self.taps
        if y is not None:
            measured = np.arange(y.shape[1]) + u.shape[1]
            taps = np.vstack([taps, np.column_stack([measured, 0 * measured])])
            u, level = np.hstack([u, y]), np.concatenate([level, self.y0])
            history = np.pad(history, ((0, 0), (0, y.shape[1])))
        x = state[: matrix.shape[1] - len(taps) - 1]
        return run_system(matrix, x, u, level=level, taps=taps, history=history)

    def _gap_filter(self, u: Array, y: Array, state: Array, **options: bool) -> GapFilter:
        s = self.system
        static = system_matrix(s.A, s.B, s.C, s.D, s.drift)[:, s.order :]
        forcing, noise = (
            self._run(static, u, None, state)[0],
            innovation_noise(self.gain, self.covariance),
        )
        return GapFilter(s.A, s.C, noise, forcing, y - self.y0, state[: s.order], **options)


def _fit_columns(columns: Array, target: Array) -> Array:
    """Least squares on the rows that are neither missing nor overflowed."""
    usable = np.isfinite(target) & np.isfinite(columns).all(axis=1)
    columns, target = columns[usable], target[usable]
    norms = np.abs(columns).max(axis=0, initial=0.0)
    norms[norms == 0] = 1.0
    return np.asarray(solve_least_squares(columns / norms, target, 1e-11)[0] / norms)
