"""`NonlinearARX`: simulation, prediction and initial states of every NARX model."""

from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.record import MOST_CHANNELS, Data
from sysident.errors import ArgumentError, DataError, LimitError, check_count, check_option, warn
from sysident.models.base import Drive, Labels, Model
from sysident.models.orders import LONGEST_LAG, checked_orders
from sysident.models.report import RANGE_MARGIN
from sysident.numerics.arrays import Array, Indices, broadcast, real_array
from sysident.numerics.linalg import solve_least_squares
from sysident.numerics.narx_map import Map, predict_ahead, propagate, run_map
from sysident.numerics.optimiser import ResidualTrial, minimise

MOST_REGRESSORS = 1000
_SETTLING, _FITTED_START, _MOST_WORK = 2000, 100, 1e11


class Point(Labels, total=False):
    """The keyword arguments that every NARX model's constructor takes."""

    dt: float
    u0: ArrayLike
    y0: ArrayLike


class NonlinearARX(Model):
    """y(t) = f(x(t)) + e(t), where x holds the (channel, lag) in each row of ``taps``.

    Channels count the outputs first, then the inputs. The plant rests at (``u0``, ``y0``).
    A state is the first `history` outputs of the response, as (history, ny).
    """

    map: Map
    u0: Array
    y0: Array

    def __init__(self, f: Map, nu: int, **point: Unpack[Point]) -> None:
        rest: dict[str, Any] = dict(point)
        nu, (channels, lags) = check_count("nu", nu, 0, MOST_CHANNELS), f.taps.T
        ny = check_count("the number of outputs", len(f.coefficients), 1, MOST_CHANNELS)
        check_count("the number of regressors", len(lags), 0, MOST_REGRESSORS)
        if (channels >= ny + nu).any() or (lags < (channels < ny)).any() or (f.frame[1] <= 0).any():
            raise ArgumentError(
                f"taps must hold channels below {ny + nu}, with lags of at least 1 for the "
                "outputs, and every scale must be positive"
            )
        u0, y0 = (
            broadcast("u0", rest.pop("u0", 0), (nu,)),
            broadcast("y0", rest.pop("y0", 0), (ny,)),
        )
        super().__init__(nu, ny, float(rest.pop("dt", 1.0)), **rest)
        self._set(map=f, u0=u0, y0=y0)

    @property
    def taps(self) -> Indices:
        """The (channel, lag) of each regressor."""
        return self.map.taps.copy()

    @property
    def history(self) -> int:
        """The number of earlier samples that the model reads."""
        return self.map.history

    @property
    def regressors(self) -> list[str]:
        """A name for each regressor, such as "y(t-1)"."""
        names, mark = self.outputs + self.inputs, "Δ" * self.map.differenced
        return [f"{mark}{names[c]}(t{f'-{k}' * (k > 0)})" for c, k in self.map.taps.tolist()]

    def steady_output(self, u: ArrayLike) -> Array:
        """The outputs (ny,) in equilibrium under the constant inputs ``u``, reached from rest."""
        return equilibrium(self.map, broadcast("u", u, (self.nu,)), self.y0)

    def stepper(self, dt: float, initial: Any, u: Array) -> Stepper:
        """The model as a plant in closed loop; ``u`` is the input before the first sample."""
        self.sample_time(dt)
        if not isinstance(initial, str | Data):
            raise ArgumentError('a NARX plant starts from initial="rest", "steady" or a past Data')
        if isinstance(initial, str):
            check_option("initial", initial, ("rest", "steady"))
        else:
            initial = self._last_stretch(initial)
        return Stepper(self.map, np.vstack([self._past(initial, u), np.append(self.y0, u)]))

    def _past(self, initial: str | Data, u: Array) -> Array:
        """The `history` samples of all signals before a record whose first input is ``u``."""
        if not isinstance(initial, Data):
            level = (self.y0, self.u0) if initial == "rest" else (self.steady_output(u), u)
            return np.tile(np.concatenate(level), (self.history, 1))
        signals = np.hstack([initial.y, initial.u])
        if len(signals) < self.history:
            raise DataError(
                f"the past has {len(signals)} samples in a row; the model needs {self.history}"
            )
        if np.isnan(signals[len(signals) - self.history :]).any():
            signals[: self.history, : self.ny] = self._first_outputs(initial.y)
            run_map(self.map, signals, self.history)
        return signals[len(signals) - self.history :]

    def _first_outputs(self, y: Array) -> Array:
        """The first `history` measured outputs, with guesses in the gaps."""
        first = y[: self.history].copy()
        for column, whole, rest in zip(first.T, y.T, self.y0, strict=True):
            if np.isnan(column).any():
                known = np.flatnonzero(~np.isnan(whole))
                column[:] = (
                    np.interp(range(len(first)), known, whole[known]) if len(known) else rest
                )
        return first

    def _respond(
        self, drive: Drive, steps: int | None, initial: str | Data | Array
    ) -> tuple[Array, Array]:
        history, ny, count = self.history, self.ny, len(drive.u)
        if isinstance(initial, np.ndarray):
            past, state = np.zeros((0, ny + self.nu)), self._checked(initial, count, steps)
        elif initial == "estimate" and drive.y is not None:
            past = np.zeros((0, ny + self.nu))
            state = (
                self._estimate(drive.u, drive.y) if steps is None else np.nan * drive.y[:history]
            )
        else:
            past, state = self._past(initial, drive.u[0]), np.zeros((0, ny))
        signals = np.empty((len(past) + count, ny + self.nu))
        signals[: len(past)], signals[len(past) :, ny:] = past, drive.u
        response = signals[:, :ny]
        response[len(past) :] = np.nan
        if steps is None or drive.y is None:
            response[: len(state)] = state
            run_map(self.map, signals, history)
        else:
            response = self._predict(signals, drive.y, state, steps)
        response = np.ascontiguousarray(response[len(past) :])
        warn(self.doubts(drive.u, response))
        return response, response[:history].copy()

    def _predict(self, signals: Array, y: Array, state: Array, steps: int) -> Array:
        """Rows too early to be predicted from measurements are simulated from the start."""
        f, history, ny = self.map, self.history, self.ny
        size = f.terms.size + f.centres.size + 10.0 * f.weights.size + 20
        if size * steps * (len(signals) - steps) > _MOST_WORK:
            raise LimitError(
                f"predicting {len(y):,} samples {steps:,} steps ahead is past the limit of work; "
                "use fewer steps, or simulate"
            )
        response, early = np.full((len(signals), ny), np.nan), signals[: history + steps - 1].copy()
        if not np.isnan(state).any():
            early[: len(state), :ny] = state
            run_map(f, early, history)
            response[: len(early)] = early[:, :ny]
        signals[len(signals) - len(y) :, :ny] = y
        if len(state):
            guess = np.where(np.isnan(state), self._first_outputs(y), state)
            signals[: len(state), :ny] = np.where(np.isnan(y[:history]), guess, y[:history])
        one_step = run_map(f, signals, history)
        if steps == 1:
            response[history:] = one_step
        elif history + steps <= len(signals):
            predict_ahead(f, signals, history, steps, response)
        return response

    def _checked(self, state: Array, count: int, steps: int | None) -> Array:
        rows = min(self.history, count)
        whole = state.size in (rows * self.ny, self.history * self.ny)
        if not whole or (steps is None and np.isnan(state).any()):
            raise ArgumentError(
                f"initial has shape {state.shape}; a NARX state is the first outputs of the "
                f"record, finite and in shape {(self.history, self.ny)}"
            )
        return state.reshape(-1, self.ny)[:rows]

    def _estimate(self, u: Array, y: Array) -> Array:
        """The measured first outputs, moved so that their noise does not spoil the simulation."""
        f, history, ny, first = self.map, self.history, self.ny, self._first_outputs(y)
        y = y[: history + _FITTED_START]
        known = ~np.isnan(y)
        if not first.size or len(y) <= history or not known.any():
            return first
        spread = np.nan_to_num(np.fmax.reduce(y) - np.fmin.reduce(y))
        spread[spread == 0] = 1.0
        slopes = np.empty((len(y) - history, ny, len(f.taps)))

        def residuals(theta: Array) -> Array:
            signals = np.hstack([np.full(y.shape, np.nan), u[: len(y)]])
            signals[:history, :ny] = first + theta.reshape(first.shape) * spread
            run_map(f, signals, history, slopes=slopes)
            return np.asarray(((signals[:, :ny] - y) / spread)[known])

        def jacobian(theta: Array) -> Array:
            residuals(theta)
            effects = np.eye(y.size, first.size).reshape(*y.shape, -1) * spread[:, None]
            propagate(f.taps, f.differenced, slopes, history, effects)
            return np.asarray((effects / spread[:, None])[known])

        start = ResidualTrial(np.zeros(first.size), residuals, jacobian)
        best = minimise(start, iterations=10, tolerance=0.1).trial
        return np.asarray(first + best.theta.reshape(first.shape) * spread)

    def doubts(self, u: Array, response: Array) -> list[str]:
        """Messages on a response that diverges, and on signals that leave the fitted range."""
        overflow = np.isinf(response)
        if overflow.any():
            return [
                f"the model's response diverges, and is infinite from sample "
                f"{overflow.any(axis=1).argmax()}; stay within the fitted range, or refit"
            ]
        if self.report is None:
            return []
        lows, highs = np.hstack([self.report.y_range, self.report.u_range]).tolist()
        messages, signals = [], [*response.T, *u.T]
        for name, signal, low, high in zip(
            self.outputs + self.inputs, signals, lows, highs, strict=True
        ):
            least, most = np.fmin.reduce(signal), np.fmax.reduce(signal)
            excess = max(low - least, most - high) / (high - low or 1.0)
            if excess > RANGE_MARGIN:
                verdict = (
                    "diverges" if excess > 100 and name in self.outputs else "is extrapolating"
                )
                messages.append(
                    f"{name!r} runs from {least:.6g} to {most:.6g}, outside the fitted range of "
                    f"{low:.6g} to {high:.6g}, so the nonlinear model {verdict}"
                )
        return messages

    def _common(self) -> dict[str, Any]:
        f = self.map
        own = {"taps": self.taps, "centre": f.frame[0].copy(), "scale": f.frame[1].copy()}
        return own | {"nu": self.nu, "dt": self.dt, "u0": self.u0, "y0": self.y0} | self.labels

    def equations(self) -> list[str]:
        """The model's equations, as lines of text."""
        raise NotImplementedError

    def __str__(self) -> str:
        signals = ", ".join(self.inputs) + " -> " * bool(self.nu) + ", ".join(self.outputs)
        lines = [f"{type(self).__name__}, {signals}, sampled every {self.dt:g} {self.time_unit}"]
        lines += self.equations()
        if (report := self.report) is not None:
            lines.append(
                f"fitted by {report.method} on {report.samples} samples: loss {report.loss:.4g}"
            )
            lines += [f"warning: {message}" for message in report.warnings]
        return "\n  ".join(lines)

    __repr__ = __str__


def regressor_taps(ny: int, nu: int, na: ArrayLike, nb: ArrayLike, nk: ArrayLike) -> Indices:
    """The (channel, lag) of ``na`` lags of each output, then ``nb`` of each input from ``nk``."""
    orders = checked_orders(ny, nu, na=na, nb=nb, nk=nk)
    for name in ("na", "nb", "nk"):
        if (getattr(orders, name) != getattr(orders, name)[0]).any():
            raise ArgumentError(f"all outputs share their regressors, so {name} needs equal rows")
    firsts, counts = [1] * ny + orders.nk[0].tolist(), [*orders.na[0], *orders.nb[0]]
    taps = [(c, firsts[c] + k) for c, count in enumerate(counts) for k in range(count)]
    if not taps:
        raise ArgumentError("there is no regressor; na or nb must be at least 1")
    check_count("the number of regressors", len(taps), 1, MOST_REGRESSORS)
    return np.array(taps, dtype=np.int64)


def whole_numbers(
    name: str, value: ArrayLike, columns: int | None, largest: int = 2 * LONGEST_LAG
) -> Indices:
    """A table of indices that compiled code can trust."""
    array = real_array(name, value)
    shaped = array.ndim == 2 and array.shape[1] == (columns or max(array.shape[1], 1))
    if not shaped or ((array < 0) | (array > largest) | (array != array.round())).any():
        raise ArgumentError(f"{name} must be a table of whole numbers from 0 to {largest}")
    return array.astype(np.int64)


def equilibrium(f: Map, u: Array, y: Array) -> Array:
    """Where the outputs settle from ``y`` under a constant input; else the nearest balance."""
    ny, history = len(y), f.history
    signals = np.tile(np.concatenate([y, u]), (history + _SETTLING, 1))
    signals[history:, :ny] = np.nan
    path = run_map(f, signals, history)
    settling = (
        np.isfinite(path).all()
        and (np.ptp(path[-100:], axis=0) <= 0.1 * np.ptp(path, axis=0)).all()
    )
    level = start = path[-1] if settling else y
    if f.differenced:
        return y
    slopes, by_output = np.empty((1, ny, len(f.taps))), f.taps[:, :1] == np.arange(ny)
    for _ in range(30):  # Newton's method finishes a slow approach, and finds an unstable balance
        window = np.tile(np.concatenate([level, u]), (history + 1, 1))
        gap = run_map(f, window, history, slopes=slopes)[0] - level
        if not (np.isfinite(gap).all() and np.isfinite(slopes).all()):
            break
        if (np.abs(gap) <= 1e-13 * (np.abs(level) + np.abs(f.coefficients).max(axis=1))).all():
            return level
        level = level + solve_least_squares(np.eye(ny) - slopes[0] @ by_output, gap, 1e-15)[0]
    return np.asarray(start)


class Stepper:
    """A NARX model that advances one sample at a time. Its last row is the present."""

    state = None

    def __init__(self, f: Map, signals: Array) -> None:
        self._map, self._signals, self._ny = f, signals, len(f.coefficients)

    def output(self, u: Array) -> Array:
        self._signals[-1, : self._ny], self._signals[-1, self._ny :] = np.nan, u
        return np.asarray(run_map(self._map, self._signals, len(self._signals) - 1)[0])

    def advance(self, u: Array) -> None:
        self.output(u)
        self._signals[:-1] = self._signals[1:].copy()
