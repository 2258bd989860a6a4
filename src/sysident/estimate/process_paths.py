"""The paths of a process model: their parameters, and their exact responses at the samples.

Time is in samples here. A path's parameters are a row of five, indexed by the constants below.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sysident.numerics.arrays import Array, Indices
from sysident.numerics.held_lags import add_response, sample_lags

# ln T of the only lag or of the pair 1 + 2ζTs + T²s², ln ζ, ln T of a third lag, Tz, and the delay.
# A pair passes smoothly from real to complex poles, which two time constants would not.
TIME, DAMPING, THIRD, ZERO, DELAY = range(5)
SHORTEST_LAG = 0.02
_MEMORY = 40  # time constants, after which a transient is below rounding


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

    def sampled(self, table: Array, shifts: Indices | None = None) -> Paths:
        """The rows of ``table`` with unit gain. Each delay is ``shifts`` less a fraction."""
        if shifts is None:
            shifts = np.ceil(table[:, DELAY] - 1e-9).astype(np.int64)
        lags, leads = np.exp(table[:, :ZERO]), shifts - table[:, DELAY]
        steps, readings, slowest = sample_lags(
            lags, table[:, ZERO].copy(), leads, self.poles, self.integrator
        )
        return Paths(steps, readings, shifts, _MEMORY * slowest + 1, self.integrator)


class Drive(NamedTuple):
    """Inputs (nu, time) over the stretches ``bounds``, and the levels (nu, stretches) on which they
    ``rest`` before each. With ``ramps`` they run straight from one sample to the next.
    """

    u: Array
    bounds: Indices
    rest: Array
    ramps: bool

    @classmethod
    def from_zero(cls, u: Array) -> Drive:
        """Held signals, in one stretch."""
        return cls(u, np.array([[0, u.shape[1]]]), np.zeros((len(u), 1)), False)


class Paths(NamedTuple):
    """Each path's ``steps`` and ``readings`` on the state [x, u, du/dt], ``shifts`` samples back.

    Its transients are over within its ``memory``.
    """

    steps: Array
    readings: Array
    shifts: Indices
    memory: Array
    integrator: bool

    def add_responses(self, drive: Drive, inputs: Indices, weights: Array, out: Array) -> None:
        """Add to each row of ``out`` one path's response to its input's moves from rest."""
        still, readings = np.zeros(self.steps.shape[1] - 2), self.readings * weights[:, None]
        for k, (j, shift) in enumerate(zip(inputs.tolist(), self.shifts.tolist(), strict=True)):
            signal = drive.u[j], drive.rest[j], drive.ramps, drive.bounds
            add_response(self.steps[k], readings[k], still, shift, *signal, out[k])

    def reach(self, stepped: bool, length: int) -> Indices:
        """The samples that each path's transients last, within ``length``."""
        return np.minimum(self.memory + stepped * self.shifts, length).astype(np.int64)

    def add_transients(self, stepped: bool, reach: Indices, weights: Array, out: Array) -> None:
        """Add to ``out`` (paths, terms, age) the responses to what came before a stretch.

        If ``stepped`` the one term is the response to a unit step at its start, less the final
        value if there is one. Otherwise each term is the free response of a state.
        """
        units, quiet = np.eye(self.steps.shape[1]), np.zeros(out.shape[2])
        states, level = units[:-2, :-2].copy(), np.array([-1.0 * (stepped and self.integrator)])
        if stepped:
            states = states[:1] * (self.integrator - 1.0)
        readings = (self.readings if stepped else units[0]) * weights[:, None]
        for k, shift in enumerate((stepped * self.shifts).tolist()):
            signal = quiet, level, False, np.array([[0, reach[k]]])
            out[k, 0, :shift] += weights[k] * states[0, 0]
            for state, row in zip(states, out[k], strict=True):
                add_response(self.steps[k], readings[k], state, shift, *signal, row)
