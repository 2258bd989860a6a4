"""`TimeVaryingModel`: a network whose weights depend on the time within a trial."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.record import MOST_CHANNELS, Data
from sysident.errors import (
    ArgumentError,
    DataError,
    ModelError,
    check_count,
    check_memory,
    check_option,
    check_positive,
)
from sysident.models.base import Drive, Initial, Labels, Model
from sysident.models.orders import LONGEST_LAG
from sysident.models.trial_features import Features, make_features, run_network
from sysident.numerics.arrays import Array, Indices, broadcast, dense, frozen, real_array
from sysident.numerics.smooth_weights import curve_values, draw_variance, knot_count


class Curve(NamedTuple):
    """One output's weights along the trial: ``coefficients`` (knots, features).

    With ``spacing`` 1 they are the weights themselves, and otherwise those of a cubic spline.
    ``draws`` (knots, features, count) are samples of their error, and ``noise`` is a variance.
    """

    spacing: int
    coefficients: Array
    draws: Array | None = None
    noise: float = 0.0


class TimeVaryingModel(Model, kind="TimeVaryingModel"):
    """y(t) = W(t)'φ(x(t)), where t counts the samples from the start of a trial.

    The regressors x are the ``taps`` (channel, lag) of the outputs and then the inputs, less
    ``centre`` and over ``scale``. Row 0 of any record is taken for the start of a trial, and no
    record may be longer than ``length``. ``opening`` holds the usual first outputs, from which
    "rest" starts. `sysident.time_varying` and `sysident.recursive.TrialLearner` build the model.
    """

    features: str
    degree: int
    taps: Indices
    length: int
    curves: tuple[Curve, ...]
    centre: Array
    scale: Array
    opening: Array
    layer: Features

    def __init__(
        self,
        features: str,
        degree: int,
        taps: ArrayLike,
        length: int,
        curves: Sequence[Sequence[Any]],
        *,
        centre: ArrayLike,
        scale: ArrayLike,
        opening: ArrayLike,
        dt: float = 1.0,
        **labels: Unpack[Labels],
    ) -> None:
        centre, ny = real_array("centre", centre).ravel(), check_count("ny", len(curves), 1)
        super().__init__(check_count("nu", len(centre) - ny, 0, MOST_CHANNELS), ny, dt, **labels)
        layer = make_features(features, _checked_taps(taps, ny, len(centre)), degree)
        size = check_count("length", length, layer.history + 1) - layer.history
        check_memory("the weights", float(length) * ny * len(layer.table), "use shorter trials")
        if not ((scale := broadcast("scale", scale, centre.shape)) > 0).all():
            raise ArgumentError(f"scale is {scale.tolist()}; pass numbers above 0")
        self._set(
            features=features,
            degree=degree,
            taps=layer.taps,
            length=int(length),
            curves=tuple(_checked_curve(Curve(*one), size, len(layer.table)) for one in curves),
            centre=centre,
            scale=scale,
            opening=broadcast("opening", opening, (layer.history, ny)),
            layer=layer,
        )

    @cached_property
    def _weights(self) -> Array:
        history = self.layer.history
        weights = np.full((self.length, self.ny, len(self.layer.table)), np.nan)
        times = np.arange(self.length - history)
        for output, curve in enumerate(self.curves):
            weights[history:, output] = curve_values(curve.coefficients, curve.spacing, times)
        return weights

    @property
    def weights(self) -> Array:
        """W (length, ny, features), for the scaled signals; NaN before the first prediction."""
        return frozen(self._weights)

    @property
    def regressor_names(self) -> list[str]:
        """The regressors, such as "u(t-1)"."""
        names = self.outputs + self.inputs
        return [
            f"{names[c]}(t-{lag})" if lag else f"{names[c]}(t)" for c, lag in self.taps.tolist()
        ]

    def predict_std(self, data: Data, *, noise: bool = True) -> Array:
        """The standard deviation (N, ny) of each one-step prediction error.

        ``noise=False`` leaves only the uncertainty of the weights. It is NaN where a regressor is
        missing. It comes from a few dozen posterior draws, so it is good to about 10%.
        """
        signals, history = self._signals(self._drive(data)), self.layer.history
        spread = np.full(data.y.shape, np.nan)
        rows = self.layer.evaluate(signals[None], np.arange(history, len(data)))
        for output, curve in enumerate(self.curves):
            if curve.draws is None:
                raise ModelError("this model has no uncertainty; fit with sysident.time_varying")
            variance = draw_variance(rows, curve.draws, curve.spacing)[:, 0]
            spread[history:, output] = np.sqrt(variance + noise * curve.noise)
        return np.asarray(spread * self.scale[: self.ny])

    def local_coefficients(self, data: Data) -> Array:
        """∂y(t)/∂x (N, ny, regressors) along a trial, in the user's units.

        With linear features these are the time-varying ARX coefficients, -a(t) and b(t).
        """
        signals, history = self._signals(self._drive(data)), self.layer.history
        times, step = np.arange(history, len(data)), 1e-5
        slopes = np.full((len(data), self.ny, len(self.taps)), np.nan)
        x = signals[self.taps[:, 0, None], times - self.taps[:, 1, None]]
        # With each regressor as a channel of its own, one can be moved alone.
        apart = self.layer._replace(taps=np.arange(len(x))[:, None] * np.array([1, 0]))
        for j, move in enumerate(step * np.eye(len(x))[:, :, None]):
            pair = apart.evaluate(np.array([x + move, x - move]), times - history)
            change = (pair[:, 0] - pair[:, 1]) / (2 * step)
            slopes[history:, :, j] = np.einsum("top,tp->to", self._weights[times], change)
        return np.asarray(slopes * self.scale[: self.ny, None] / self.scale[self.taps[:, 0]])

    def _signals(self, drive: Drive, past: Data | None = None) -> Array:
        y = np.full((len(drive.u), self.ny), np.nan) if drive.y is None else drive.y
        rows = np.hstack([y, drive.u])
        if past is not None:
            rows = np.vstack([np.hstack([past.y, self._drive(past).u]), rows])
        if not self.layer.history < len(rows) <= self.length:
            raise DataError(
                f"the record reaches {len(rows)} samples into the trial; the model needs more than "
                f"{self.layer.history}, and its trials end after {self.length}"
            )
        return dense(((rows - self.centre) / self.scale).T)

    def _run(self, drive: Drive, steps: int | None, initial: Initial) -> tuple[Array, Array]:
        """A gap must not restart the clock, so the record is not split. A past continues a trial.

        A state is the trial's first outputs, which no earlier sample explains.
        """
        past = initial if isinstance(initial, Data) else None
        signals, history, ny = self._signals(drive, past), self.layer.history, self.ny
        centre, scale, skipped = self.centre[:ny], self.scale[:ny], len(past or ())
        opening = self._opening(initial, drive, signals[:ny, :history].T * scale + centre)
        out = np.full((ny, signals.shape[1]), np.nan)
        signals[:ny, :history] = ((opening - centre) / scale).T
        if steps is None:
            out[:, :history] = signals[:ny, :history]
        if skipped > history:  # the past's own gaps are filled first
            earlier = dense(signals[:, :skipped])
            run_network(self.layer, self._weights, earlier, history, 1, np.empty((ny, skipped)))
            signals[:, :skipped] = earlier
        horizon = min(steps or 0, self.length)
        run_network(self.layer, self._weights, signals, max(history, skipped), horizon, out)
        return out[:, skipped:].T * scale + centre, opening.ravel()

    def _opening(self, initial: Initial, drive: Drive, measured: Array) -> Array:
        if isinstance(initial, str):
            check_option("initial", initial, ("rest", "steady", "estimate"))
            if initial != "estimate":
                return self.opening
            if drive.y is None:
                raise ArgumentError('initial="estimate" needs measured outputs; pass a Data')
        elif not isinstance(initial, Data):
            state = real_array("initial", initial)
            if state.size != self.opening.size:
                raise ArgumentError(
                    f"initial has shape {state.shape}; pass the trial's first outputs, in shape "
                    f"{self.opening.shape}"
                )
            return state.reshape(self.opening.shape)
        return np.where(np.isnan(measured), self.opening, measured)

    def to_dict(self) -> dict[str, Any]:
        names = ("features", "degree", "taps", "length", "curves", "centre", "scale", "opening")
        return {name: getattr(self, name) for name in names} | {"dt": self.dt} | self.labels

    def __str__(self) -> str:
        unit, report = self.time_unit, self.report
        signals = ", ".join(self.inputs) + " -> " * bool(self.nu) + ", ".join(self.outputs)
        degree = f" of degree {self.degree}" * (self.features in ("polynomial", "sigmoid"))
        lines = [
            f"Time-varying model, {signals}, sampled every {self.dt:g} {unit}",
            f"y(t) = W(t)' phi(x(t)) in trials of {self.length} samples",
            f"x: {', '.join(self.regressor_names)}",
            f"phi: {len(self.layer.table)} {self.features} features{degree}",
        ]
        if report is not None:
            for output, length in enumerate(report.details.get("time_scales", ())):
                name, curve = self.outputs[output], self.curves[output]
                noise = np.sqrt(curve.noise) * self.scale[output]
                lines.append(
                    f"{name}: the weights vary on a time scale of {length:.3g} {unit}, "
                    f"noise {noise:.3g} {self.units.get(name, '')}".strip()
                )
            lines.append(
                f"fitted by {report.method} on {report.samples} samples: loss {report.loss:.4g}"
            )
            lines += [f"warning: {message}" for message in report.warnings]
        return "\n  ".join(lines)

    __repr__ = __str__


def _checked_taps(taps: ArrayLike, ny: int, channels: int) -> Indices:
    table = real_array("taps", taps)
    if table.ndim == 2 and table.shape[1] == 2 and len(table) and (table == table.round()).all():
        channel, lag = table.T
        if ((channel >= 0) & (channel < channels) & (lag >= (channel < ny))).all():
            check_count("the longest lag", int(lag.max()), 0, 2 * LONGEST_LAG)
            return table.astype(np.int64)
    raise ArgumentError("taps must hold rows (channel, lag), and an output's lag is at least 1")


def _checked_curve(curve: Curve, size: int, features: int) -> Curve:
    spacing = check_count("spacing", curve.spacing, 1, 2**40)
    shape = (knot_count(size, spacing), features)
    draws = None if curve.draws is None else real_array("draws", curve.draws)
    if draws is not None and (draws.shape[:-1] != shape or not draws.size):
        raise ArgumentError(f"draws has shape {draws.shape}; it must start with {shape}")
    return Curve(
        spacing,
        frozen(broadcast("coefficients", curve.coefficients, shape)),
        None if draws is None else frozen(draws),
        check_positive("noise", curve.noise, or_zero=True),
    )
