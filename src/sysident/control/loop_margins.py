"""How far a PID loop is from instability, with the dead time and the sampling exact."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from sysident.control.pid import PID
from sysident.control.plants import linear_form
from sysident.errors import ArgumentError, ModelError
from sysident.models.linear import LinearModel
from sysident.models.modes import integrator_radius
from sysident.models.realisation import reached
from sysident.numerics.arrays import Array, Complex
from sysident.numerics.threads import single_threaded

Channel = int | str | None
_PER_DECADE = 80
_LONGEST_TURN = 60.0  # radians of dead time that the grid follows closely
_AT_ORIGIN = 1e-7  # of the fastest rate: a lag this slow is an integrator to any loop


class Gains(NamedTuple):
    """kp + ki/s + kd s/(1 + filter_time s): the parallel form."""

    kp: float
    ki: float
    kd: float
    filter_time: float


@dataclass(frozen=True)
class Margins:
    """Of the loop L = G C. Frequencies are in radians per time unit.

    The gain may grow by the factor ``gain_margin``, or the phase change by ``phase_margin``
    degrees, or the dead time grow by ``delay_margin``. ``max_sensitivity`` is Ms, the peak of
    1/|1 + L|. ``crossover`` is where |L| = 1. The others mean little unless ``stable``.
    ``spread`` holds their standard errors, if the model has a covariance.
    """

    stable: bool
    max_sensitivity: float
    gain_margin: float
    phase_margin: float
    delay_margin: float
    crossover: float
    spread: dict[str, float] = field(default_factory=dict)


_FIGURES = ("max_sensitivity", "gain_margin", "phase_margin", "delay_margin", "crossover")


def chosen_channel(argument: str, choice: Channel, names: tuple[str, ...]) -> int:
    """The position of the input or output that the loop uses."""
    if choice is None and len(names) == 1:
        return 0
    if isinstance(choice, str) and choice in names:
        return names.index(choice)
    if isinstance(choice, int | np.integer) and 0 <= choice < len(names):
        return int(choice)
    raise ArgumentError(
        f"{argument} is {choice!r}, but a PID has one loop; pass {argument}= one of {list(names)}"
    )


class Loop:
    """One path of a model, as a controller that runs every ``dt`` sees it (None: continuously).

    ``plant`` is its response at the frequencies ``w``, which are close enough to follow the phase.
    """

    def __init__(
        self, model: LinearModel, dt: float | None, input: Channel, output: Channel
    ) -> None:
        if not isinstance(model, LinearModel) or not model.nu:
            raise ArgumentError(
                f"model is a {type(model).__name__}; pass a linear model with an input, such as "
                "one from process or identify"
            )
        self.model, self.dt = model, dt
        self.output = chosen_channel("output", output, model.outputs)
        self.input = chosen_channel("input", input, model.inputs)
        system = model.realisation.without_noise().output(self.output)
        taps = system.source == self.input
        driven = reached(system.A, np.abs(system.B[:, taps]).sum(axis=1) > 0)
        used = taps & (system.B.any(axis=0) | system.D.any(axis=0))
        if not used.any():
            raise ModelError("in this model the input does not reach the output")
        A, point = system.A[driven][:, driven], float(model.dt is not None)
        poles = np.linalg.eigvals(A).astype(complex)
        moving = poles[np.abs(poles) > 1e-12] if model.dt else poles
        rates = np.log(moving) / model.dt if model.dt else moving
        slow = np.abs(moving - point) <= integrator_radius(A, point)
        delay = float(system.lag[used].max())
        delay = (delay + len(poles)) * model.dt if model.dt else delay
        step = max(dt or 0.0, model.dt or 0.0)
        fastest = max(np.abs(rates).max(initial=0.0), 1 / step if step else 0.0)
        self.rates: Complex = np.where(slow | (np.abs(rates) <= _AT_ORIGIN * fastest), 0.0, rates)
        if (np.abs(self.rates.real) < 1e-9 * np.abs(self.rates.imag)).any():
            raise ModelError("the model has an undamped oscillation, so its loop has no margins")
        self.unstable = int((self.rates.real > 0).sum())
        self._delay = delay
        self.w = self._frequencies(step, 30 * np.abs(rates[self.rates == 0]).max(initial=0.0))
        self.plant = self.response(model, self.w)

    def _frequencies(self, step: float, floor: float) -> Array:
        speeds = [*np.abs(self.rates[self.rates != 0]), *(1 / t for t in (step, self._delay) if t)]
        low = max(1e-5 * min(speeds, default=1e-3), floor)
        high = np.pi / step * (1 - 1e-9) if step else 1e4 * max(speeds, default=1e3)
        parts = [np.geomspace(low, high, int(_PER_DECADE * np.log10(high / low)) + 2)]
        if self._delay:
            parts.append(np.arange(1, 10 * _LONGEST_TURN) / (10 * self._delay))
        for rate in self.rates[self.rates.imag > 3 * np.abs(self.rates.real)]:
            parts.append(rate.imag + rate.real * np.tan(np.linspace(-1.55, 1.55, 63)))
        w = np.unique(np.concatenate(parts))
        return np.asarray(w[(w >= low) & (w <= high)])

    def response(self, model: LinearModel, w: Array) -> Complex:
        """The path's response, for this model or another of its structure."""
        path, dt = (self.output, self.input), self.dt
        if dt and model.dt is None:
            model = LinearModel.to_discrete(model, dt)
        response = model.frequency_response(w)[:, path[0], path[1]]
        if dt and model.dt:
            # The output is measured before the new input is applied, so feedthrough comes late.
            system = model.realisation
            direct = system.D[path[0], (system.source == path[1]) & (system.lag == 0)].sum()
            response = response + direct * np.expm1(-1j * w * model.dt)
            response *= _hold(w, dt) / _hold(w, model.dt)
        return np.asarray(response)

    def controller(self, gains: Gains) -> Complex:
        """The response of `PID`'s own equations."""
        difference: Any = 1j * self.w
        sum_ = difference
        if self.dt:
            difference = -np.expm1(-1j * self.w * self.dt) / self.dt
            sum_ = difference / (1 - difference * self.dt / 2)
        derivative = difference / (1 + gains.filter_time * difference)
        return np.asarray(gains.kp + gains.ki / sum_ + gains.kd * derivative)

    def is_stable(self, loop: Complex) -> bool:
        """Nyquist's criterion. Each integrator, seen in the first slope, counts a quarter turn."""
        unfollowed = self.w * self._delay > _LONGEST_TURN
        if not np.isfinite(loop).all() or (np.abs(loop[unfollowed]) >= 1).any():
            return False
        distance = 1 + loop
        slope = np.log(abs(distance[0] / distance[1])) / np.log(self.w[1] / self.w[0])
        turned = np.angle(distance[1:] * distance[:-1].conj()).sum()
        return bool(abs(self.unstable + round(slope) / 2 - turned / np.pi) < 0.5)

    def margins(self, gains: Gains, *, spread: bool = True) -> Margins:
        """The margins of one setting."""
        controller = self.controller(gains)
        loop, report, errors = self.plant * controller, self.model.report, {}
        figures = _figures(self.w, loop)
        if spread and report is not None and report.covariance is not None:
            size = np.abs(loop)
            near = np.flatnonzero((size < 5) & (size > min(0.5 / figures[1], 0.1)))
            band = slice(near[0], near[-1] + 2) if len(near) else slice(None)
            w, controller = self.w[band], controller[band]
            found = self.model.standard_error(
                lambda m: _figures(w, self.response(m, w) * controller)
            )
            errors = dict(zip(_FIGURES, found.tolist(), strict=True))
        named: dict[str, Any] = dict(zip(_FIGURES, figures.tolist(), strict=True))
        return Margins(self.is_stable(loop), **named, spread=errors)

    def at(self, dt: float | None) -> Self:
        """The same path under another sample time."""
        return type(self)(self.model, dt, self.input, self.output)


def _hold(w: Array, dt: float) -> Complex:
    return np.asarray(np.sinc(w * dt / (2 * np.pi)) * np.exp(-0.5j * w * dt))


def _figures(w: Array, loop: Complex) -> Array:
    """The values of `_FIGURES`, interpolated between the frequencies."""
    size, angle = np.log(np.abs(loop) + 1e-300), np.unwrap(np.angle(-loop))

    def crossings(signal: Array, at: Any, level: Any, *others: Array) -> list[Array]:
        share = (level - signal[at]) / (signal[at + 1] - signal[at])
        return [other[at] + share * (other[at + 1] - other[at]) for other in others]

    places = np.flatnonzero(np.diff(size > 0))
    phases, logs = crossings(size, places, 0.0, angle, np.log(w))
    crossovers, leeway = np.exp(logs), np.abs(np.angle(np.exp(1j * phases)))
    turns = np.floor(angle / (2 * np.pi))
    places = np.flatnonzero(np.diff(turns))
    levels = 2 * np.pi * np.maximum(turns[places], turns[places + 1])
    sizes = crossings(angle, places, levels, size)[0]
    if abs(np.angle(-loop[-1])) < 1e-3:  # a sampled loop ends on the real axis
        sizes = np.append(sizes, size[-1])
    # The least distance from -1 to each chord of the curve.
    starts, chords = 1 + loop[:-1], np.diff(loop)
    along = np.clip(-(starts * chords.conj()).real / (np.abs(chords) ** 2 + 1e-300), 0, 1)
    along[np.abs(chords) > 0.3] = 0.0
    return np.array(
        [
            1 / (np.abs(starts + along * chords).min() + 1e-300),
            np.exp(-sizes[(sizes < 0) & (sizes > -12)].max(initial=-np.inf)),
            np.degrees(leeway.min(initial=np.inf)),
            (phases % (2 * np.pi) / crossovers).min(initial=np.inf),
            crossovers[leeway.argmin()] if len(leeway) else np.nan,
        ]
    )


@single_threaded
def margins(
    model: LinearModel, controller: PID, *, input: Channel = None, output: Channel = None
) -> Margins:
    """The margins of a `PID`, at its own sample time, around one path of a linear model.

    >>> import sysident as si
    >>> found = margins(si.Polynomial(A=[1, -0.5], B=[0, 1]), PID(0.5))
    >>> found.stable, round(found.gain_margin, 6), round(found.max_sensitivity, 4)
    (True, 3.0, 1.5)
    """
    if not isinstance(controller, PID):
        raise ArgumentError(f"controller is a {type(controller).__name__}; pass a PID")
    return Loop(linear_form(model), controller.dt, input, output).margins(
        Gains(*controller.parameters[:4])
    )
