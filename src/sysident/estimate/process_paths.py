"""One path of a process model: its parameters, and its exact response at the samples.

Time is in samples here. A path's parameters are a row of five, indexed by the constants below.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.linalg import expm

from sysident.data.preparation import Prepared
from sysident.models.process_model import lag_polynomial
from sysident.numerics.arrays import Array
from sysident.numerics.recursion import free_responses, run_stretches

# ln T of the only lag or of the pair 1 + 2ζTs + T²s², ln ζ, ln T of a third lag, Tz, and the delay.
# A pair passes smoothly from real to complex poles, which two time constants would not.
TIME, DAMPING, THIRD, ZERO, DELAY = range(5)
SHORTEST_LAG = 0.02


@dataclass(frozen=True)
class Structure:
    """What every path holds. ``underdamped`` is None if the data are to decide."""

    poles: int
    zero: bool
    integrator: bool
    underdamped: bool | None

    @property
    def order(self) -> int:
        return self.poles + self.integrator

    @property
    def used(self) -> list[bool]:
        """Which of the parameters before the delay exist."""
        return [self.poles > 0, self.poles > 1, self.poles > 2, self.zero]

    def lags(self, row: Array) -> tuple[Array, float]:
        """A `Process`'s time constants and damping: a pair first, real lags slowest first."""
        time, damping, third = np.exp(row[:ZERO]).tolist()
        if self.poles < 2:
            return np.full(self.poles, time), 1.0
        if damping < 1:
            return np.array([time, time, third][: self.poles]), damping
        spread = damping + np.sqrt(damping**2 - 1)
        return np.sort([time * spread, time / spread, third][: self.poles])[::-1], 1.0


class Drive:
    """One input, as deviations from a ``rest`` level in each stretch, on which it is assumed to
    have stood before: its first value, or with ``centred`` its mean.
    """

    def __init__(self, prepared: Prepared, index: int, centred: bool = False) -> None:
        self.bounds, signal = prepared.bounds, prepared.u[index]
        self.signals = np.zeros((len(signal), 2))  # the value, and the slope until the next sample
        self.age, self.rest = np.full(len(signal), -1), np.zeros(len(signal))
        for start, stop in self.bounds.tolist():
            part = signal[start:stop]
            level = part.mean() if centred else part[0] if prepared.offset else 0.0
            self.rest[start:stop], self.signals[start:stop, 0] = level, part - level
            self.age[start:stop] = np.arange(stop - start)
            if prepared.experiments[0].hold == "first":
                self.signals[start : stop - 1, 1] = np.diff(part)


class Dynamics:
    """The undelayed lags, on the state [x, u, du/dt], and their response to a drive."""

    def __init__(self, structure: Structure, row: Array, drive: Drive) -> None:
        lags, damping = structure.lags(row)
        order, self.drive = structure.order, drive
        # Measuring time by the lags' own scale keeps the companion matrix balanced.
        scale = float(np.exp(np.log(lags).mean())) if len(lags) else 1.0
        den = lag_polynomial(lags / scale, damping, structure.integrator)[::-1]
        self.rates = np.eye(order + 2, k=1)
        self.rates[order - 1, :order] = -den[:-1] / den[-1]
        self.rates[order - 1, order] = (scale if structure.integrator else 1.0) / den[-1]
        self.rates[:order] /= scale
        self.step = expm(self.rates)
        system = np.zeros((2 * order + 2, order + 3))
        system[:order, :-1], system[order:, :-1] = self.step[:order], np.eye(order + 2)
        start = np.zeros((len(drive.bounds), order))
        self.states = run_stretches(system, start, drive.signals, drive.bounds)

    def reading(self, zero: float, lead: float) -> Array:
        """The row that gives the output from the state ``lead`` of a sample earlier."""
        row = zero * self.rates[0]
        row[0] += 1.0
        return np.asarray(row @ expm(self.rates * lead) if lead else row)

    def responses(self, reading: Array, length: int) -> Array:
        """(length, state): the output from each unit state. The last but one is a unit step."""
        return free_responses(self.step, reading[None], length)[:, 0]


class Path:
    """The delayed response of a path with unit gain."""

    def __init__(self, dynamics: Dynamics, zero: float, delay: float, integrator: bool) -> None:
        drive, self._dynamics = dynamics.drive, dynamics
        self._length = int(drive.age.max()) + 1
        self._shift = shift = int(np.ceil(delay - 1e-9))
        self._reading = dynamics.reading(zero, max(shift - delay, 0.0))
        self.output = np.zeros(len(drive.age))
        self.output[shift:] = dynamics.states[: max(len(drive.age) - shift, 0)] @ self._reading
        self.output *= drive.age >= shift
        self.output += drive.rest * drive.age if integrator else drive.rest

    @cached_property
    def step(self) -> Array:
        """The response to a unit step at the start of a stretch."""
        response = self._dynamics.responses(self._reading, self._length)[:, -2]
        return np.append(np.zeros(self._shift), response)[: self._length]

    @cached_property
    def transients(self) -> Array:
        """(samples, order): the responses to each initial state."""
        dynamics = self._dynamics
        return dynamics.responses(dynamics.reading(0.0, 0.0), self._length)[:, :-2]


class Paths:
    """Every input's paths. The latest are kept, since a Jacobian moves one parameter at a time."""

    def __init__(self, prepared: Prepared, structure: Structure) -> None:
        drives = [Drive(prepared, j) for j in range(prepared.nu)]

        @lru_cache(prepared.nu + 1)
        def dynamics(index: int, *lags: float) -> Dynamics:
            return Dynamics(structure, np.array(lags), drives[index])

        @lru_cache(prepared.nu + 1)
        def path(index: int, *row: float) -> Path:
            return Path(dynamics(index, *row[:ZERO]), row[ZERO], row[DELAY], structure.integrator)

        self.drives, self._path = drives, path

    def __call__(self, table: Array) -> list[Path]:
        """The paths for the rows of ``table``, one an input."""
        return [self._path(index, *row) for index, row in enumerate(table.tolist())]
