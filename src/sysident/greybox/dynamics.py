"""Simulate any system, with the sensitivities of its outputs."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sysident.greybox import integrator
from sysident.greybox.expression import ZERO
from sysident.greybox.native import Routine
from sysident.greybox.steps import HIGH, LAST_STEP, LOW, STATE, WORK_ROWS, Plan
from sysident.greybox.system import System
from sysident.numerics.arrays import Array, Mask, frozen

FINE, COARSE = 1e-9, 1e-5  # tolerances of a step
WINDOW = 8192  # samples whose sensitivities are worked out at a time
_SHORTEST_STEP, _SHORTEST_STEP_WITH_JUMPS = 1e-9, 1 / 128  # of a sample interval


def windows(samples: int) -> Iterator[slice]:
    """So many rows, a `WINDOW` at a time."""
    return (slice(k, min(k + WINDOW, samples)) for k in range(0, samples, WINDOW))


class Stretch(NamedTuple):
    """Samples with no missing input. With ``ramped``, inputs move in straight lines.

    ``free`` marks the initial states that are to be estimated.
    """

    times: Array
    u: Array
    y: Array
    ramped: bool
    free: Mask

    def part(self, start: int, stop: int) -> Stretch:
        """Some of the samples. Only the first has a known state."""
        rows = slice(start, stop)
        free = self.free | (start > 0)
        return Stretch(self.times[rows], self.u[rows], self.y[rows], self.ramped, free)


class Run(NamedTuple):
    """For some ``rows``: ``y`` (N, ny), ``states`` (N, n) and ``slopes`` (unknowns, N, ny).

    They are infinite after a failure.
    """

    rows: slice
    y: Array
    states: Array
    slopes: Array
    work: int


@functools.lru_cache(maxsize=32)
def of_parameters(system: System, part: str) -> Routine:
    """A routine for ``system.start`` or ``system.matrix``, and their slopes."""
    values = getattr(system, part)
    return Routine(values, by_theta=system.slopes(values, system.theta))


def parameter_function(system: System, part: str, theta: Array) -> Array:
    """(1 + parameters, entries): a part that depends on θ alone, followed by its slopes."""
    padding = np.zeros(len(system.x) + len(system.z) + system.nu)
    return of_parameters(system, part)(np.concatenate([padding, theta]))


def initial_state(system: System, theta: Array, free: Mask, estimated: Array) -> Array:
    """(1 + parameters + free states, n): x(0), followed by its slopes."""
    count, places = len(theta), np.flatnonzero(free)
    start = np.zeros((1 + count + len(places), len(free)))
    if len(places) < len(free):
        start[: 1 + count] = parameter_function(system, "start", theta) * ~free
    start[0, places], start[1 + count + np.arange(len(places)), places] = estimated, 1.0
    return start


@functools.lru_cache(maxsize=32)
def _routines(system: System) -> tuple[Routine, ...]:
    order = len(system.x)
    moving = [
        Routine(part, order, system.slopes(part, system.x), system.slopes(part, system.theta))
        for part in (system.rates, system.outputs)
    ]
    jacobian = [entry for column in system.slopes(system.rates, system.x) for entry in column]
    routines = [*moving, Routine(jacobian, order)]
    if system.z:
        merit = sum((residual * residual for residual in system.constraints), ZERO)
        routines.append(Routine([*system.solve([system.constraints])[0], merit], order))
    return tuple(routines)


def integrate(
    system: System,
    theta: Array,
    start: Array,
    stretch: Stretch,
    algebraic: Array,
    *,
    tolerance: float = FINE,
) -> Iterator[Run]:
    """Run from ``start``, which is x(0) alone, as (1, n), or as `initial_state` gives it.

    ``algebraic`` is where the first search for the constraints' solution begins.
    """
    order, lanes, samples, ny = len(system.x), len(start) - 1, len(stretch.u), len(system.outputs)
    routines = _routines(system)  # held here, since their code lives only as long as they do
    ramps, count = system.nu * stretch.ramped, len(system.z)
    rates, outputs, jacobian, newton = (routines[k].address for k in (0, 1, 2, -1))
    rough = tolerance > FINE
    cheap = int(rough and not system.jumps)  # with few stages, a jump is placed too vaguely
    plan = Plan(rates, outputs, jacobian, newton, order, count, ramps, lanes, cheap)
    work = np.zeros((WORK_ROWS, max(start.size, 2 * order * order, 2 * count)))
    for row in (STATE, LOW, HIGH):
        work[row, : start.size] = start.ravel()
    work[LAST_STEP, count : 2 * count] = algebraic[:count]
    variables = np.concatenate([np.zeros(order + count + system.nu), theta, np.zeros(2 * ramps)])
    shortest = _SHORTEST_STEP_WITH_JUMPS if system.jumps else _SHORTEST_STEP
    allowance = (100 if rough else 2000) * (samples + 200)
    for rows in windows(samples):
        length, reach = rows.stop - rows.start, slice(rows.start, rows.stop + 1)
        path, out = np.full((length, order), np.inf), np.full((length, (1 + lanes) * ny), np.inf)
        signals = frozen(stretch.times[reach]), frozen(np.ascontiguousarray(stretch.u[reach]))
        steps = 0
        if allowance > 0:
            steps, failed = integrator.integrate(
                plan, work, variables, *signals, path, out, tolerance, shortest, allowance
            )
            allowance = 0 if failed else allowance - steps
        lanes_first = out.reshape(length, 1 + lanes, ny).transpose(1, 0, 2)
        yield Run(rows, lanes_first[0], path, lanes_first[1:], steps * (start.size + 10))
