"""`LinearModel`: what state-space, polynomial and transfer-function models share."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.record import Data, Hold
from sysident.errors import (
    LARGEST,
    ArgumentError,
    check_count,
    check_flag,
    check_memory,
    check_option,
    check_positive,
)
from sysident.models.base import Drive, Labels, Model
from sysident.models.modes import invariant_zeros, static_gain
from sysident.models.realisation import Realisation, check_delay
from sysident.models.reduction import Balancing
from sysident.models.response import Sampled
from sysident.models.sampling import sample, unsample
from sysident.numerics.arrays import Array, Complex, broadcast, real_array
from sysident.numerics.threads import single_threaded

if TYPE_CHECKING:
    from sysident.models.polynomial import Polynomial
    from sysident.models.statespace import StateSpace
    from sysident.models.transfer_function import TransferFunction


class Settings(Labels, total=False):
    """The keyword arguments that every linear model's constructor takes."""

    u0: ArrayLike
    y0: ArrayLike
    delay: ArrayLike
    noise_covariance: ArrayLike | None


class LinearModel(Model):
    """y - y0 = G (u - u0) + H e, about the operating point (``u0``, ``y0``).

    ``delay`` (ny, nu) is a dead time in time units, on top of the model's own equations; it is
    exact everywhere. ``noise_covariance`` is that of e, or its diagonal.

    A subclass supplies `_realise`.
    """

    u0: Array
    y0: Array
    delay: Array
    noise_covariance: Array

    def __init__(self, nu: int, ny: int, dt: float | None, **settings: Unpack[Settings]) -> None:
        rest: dict[str, Any] = dict(settings)
        u0, y0 = (
            broadcast("u0", rest.pop("u0", 0.0), (nu,)),
            broadcast("y0", rest.pop("y0", 0.0), (ny,)),
        )
        delay = broadcast("delay", rest.pop("delay", 0.0), (ny, nu))
        covariance = rest.pop("noise_covariance", None)
        covariance = real_array("noise_covariance", 1.0 if covariance is None else covariance)
        if covariance.ndim < 2:  # the variances of independent noises
            covariance = np.diag(broadcast("noise_covariance", covariance, (ny,)))
        covariance = broadcast("noise_covariance", covariance, (ny, ny))
        super().__init__(nu, ny, dt, **rest)
        if delay.min(initial=0.0) < 0 or covariance.diagonal().min(initial=1.0) <= 0:
            raise ArgumentError("a delay cannot be negative, and a noise variance must be positive")
        self._set(u0=u0, y0=y0, delay=delay, noise_covariance=covariance)
        check_delay(delay, self.dt or LARGEST)
        if (
            self.dt is not None
            and delay.any()
            and (np.abs(delay / self.dt - self._lags) > 1e-6).any()
        ):
            raise ArgumentError(
                f"delay is {delay.squeeze().tolist()}, not a multiple of dt = {self.dt:g}; "
                "build the model in continuous time and use to_discrete(dt), which is exact"
            )

    def _realise(self) -> Realisation:
        raise NotImplementedError

    @cached_property
    def realisation(self) -> Realisation:
        """The model as a state-space system with tapped inputs, in its own time domain."""
        return self._realise()

    @property
    def _lags(self) -> Array:
        """The delay in the realisation's measure."""
        return self.delay if self.dt is None else np.rint(self.delay / self.dt)

    @property
    def settings(self) -> dict[str, Any]:
        """Operating point, delay, noise and labels, as a constructor takes them."""
        return {name: getattr(self, name) for name in Settings.__annotations__}

    def sampled(self, dt: float | None = None, hold: Hold = "zero") -> Sampled:
        """The model ready to run at a sample time."""
        dt = self.sample_time(dt)
        latest: tuple[float, Hold, Sampled] | None = vars(self).get("_latest")
        if latest is None or latest[:2] != (dt, hold):  # a record with gaps asks for each stretch
            system = self.realisation if self.dt else sample(self.realisation, dt, hold)
            latest = dt, hold, Sampled(system, self.u0, self.y0, self.noise_covariance)
            self._set(_latest=latest)
        return latest[2]

    def _respond(
        self, drive: Drive, steps: int | None, initial: str | Data | Array
    ) -> tuple[Array, Array]:
        system, u, y = self.sampled(drive.dt, drive.hold), drive.u, drive.y
        if isinstance(initial, Data):
            earlier = system.estimate(initial.u, initial.y, True)
            state = system.predict(initial.u, initial.y, earlier, 1)[1]
        elif not isinstance(initial, str):
            state = system.checked(initial)
        elif initial == "estimate" and y is not None:
            state = system.estimate(u, y, steps is not None)
        else:
            state = system.steady(u[0]) if initial == "steady" else system.rest()
        if steps is None or y is None:
            return system.simulate(u, state), state
        return system.predict(u, y, state, steps)[0], state

    def poles(self) -> Complex:
        """The poles from input to output, in z or in s. A dead time has none."""
        return np.linalg.eigvals(self.realisation.without_noise().A).astype(complex)

    def zeros(self) -> Complex:
        """The invariant zeros from input to output, in z or in s. A dead time has none."""
        return invariant_zeros(self.realisation.without_noise())

    def is_stable(self) -> bool:
        """Whether every pole decays."""
        poles = self.poles()
        return bool((np.abs(poles) < 1).all() if self.dt else (poles.real < 0).all())

    def dc_gain(self) -> Array:
        """The steady-state gain (ny, nu); ±inf through an integrator."""
        return static_gain(self.realisation, 1.0 if self.dt else 0.0)

    def impulse_response(self, n: int, *, dt: float | None = None) -> Array:
        """(n, ny, nu) from lag 0: the response to each input being 1 for one sample."""
        return self._unit_responses(n, dt, 1)

    def step_response(self, n: int, *, dt: float | None = None) -> Array:
        """(n, ny, nu) from lag 0: the response to a unit step in each input."""
        return self._unit_responses(n, dt, None)

    def _unit_responses(self, n: int, dt: float | None, width: int | None) -> Array:
        n = check_count("n", n, 1)
        check_memory("the response", float(n) * self.ny * self.nu, "use a smaller n")
        system = self.sampled(dt).system
        quiet = replace(system, drift=np.zeros(system.order))
        run = Sampled(quiet, np.zeros(self.nu), np.zeros(self.ny), self.noise_covariance)
        response = np.empty((n, self.ny, self.nu))
        for j in range(self.nu):
            pulse = np.zeros((n, self.nu))
            pulse[:width, j] = 1.0
            response[:, :, j] = run.simulate(pulse, run.rest())
        return response

    @single_threaded
    def frequency_response(self, w: ArrayLike) -> Complex:
        """(len(w), ny, nu) at the frequencies ``w``, in radians per time unit."""
        return self._response_at(1j * real_array("w", w).ravel() * (self.dt or 1.0))

    def _response_at(self, exponents: Complex) -> Complex:
        system = self.realisation.without_noise()
        points = np.exp(exponents) if self.dt else exponents
        return system.response_at(points, np.exp(-np.outer(exponents, system.lag)))

    def to_state_space(self) -> "StateSpace":
        """The same model as a `StateSpace`."""
        return self._rebuilt(self.realisation, self.dt)

    def to_polynomial(self) -> "Polynomial":
        """The same discrete model as a `Polynomial`, if coefficients can hold its poles."""
        from sysident.models.conversion import as_polynomial

        return as_polynomial(self)

    def to_transfer_function(self) -> "TransferFunction":
        """The input-output part as a `TransferFunction`, in continuous time."""
        from sysident.models.conversion import as_transfer_function

        return as_transfer_function(self.to_continuous())

    def to_continuous(self) -> LinearModel:
        """The continuous model that has these samples when its inputs are held between them."""
        return self if self.dt is None else self._rebuilt(unsample(self.realisation, self.dt), None)

    def to_discrete(self, dt: float, *, hold: Hold = "zero") -> LinearModel:
        """The model sampled every ``dt``. It is exact at the samples, fractional delays too."""
        dt = check_positive("dt", dt)
        check_option("hold", hold, ("zero", "first"))
        if dt == self.dt:
            return self
        return self._rebuilt(sample(self.to_continuous().realisation, dt, hold), dt)

    @single_threaded
    def reduce(self, order: int, *, match_gain: bool = False) -> "StateSpace":
        """The balanced truncation to at most ``order`` states, besides the dead times.

        ``match_gain`` keeps the steady-state gain exact, at the price of some feedthrough.
        """
        order, match_gain = check_count("order", order), check_flag("match_gain", match_gain)
        system = self.realisation
        if self.dt:
            system = system.absorbed(system.shortest_lags)
        inputs, outputs = np.ones(self.nu), np.ones(self.ny)
        if self.report is not None:  # so that the signals' units do not decide what is kept
            ranges = self.report.u_range, self.report.y_range
            inputs, outputs = (np.nan_to_num(np.ptp(one, axis=0), nan=1.0) for one in ranges)
        noise = np.sqrt(np.diag(self.noise_covariance)) * (self.nu == 0)
        drivers = np.concatenate([inputs[system.source], noise])
        balancing = Balancing(system, self.dt is not None, drivers, 1 / outputs)
        return self._rebuilt(balancing.reduced(order, match_gain), self.dt)

    def to_control(self) -> Any:
        """A python-control ``StateSpace`` in deviation variables (the `python-control` extra)."""
        from sysident.models.export import to_control

        return to_control(self)

    def to_scipy(self) -> Any:
        """A ``scipy.signal.StateSpace`` in deviation variables."""
        from sysident.models.export import to_scipy

        return to_scipy(self)

    @property
    def inherited(self) -> dict[str, Any]:
        """The settings for another form of this model, whose parameters are not these."""
        return self.settings | {"report": self.report and self.report.replace(covariance=None)}

    def _rebuilt(self, system: Realisation, dt: float | None) -> "StateSpace":
        from sysident.models.statespace import StateSpace

        return StateSpace.from_realisation(system, dt, self.inherited)

    def equations(self) -> list[str]:
        """The model's equations, as lines of text."""
        raise NotImplementedError

    def __str__(self) -> str:
        from sysident.models.summary import describe

        return describe(self)

    __repr__ = __str__
