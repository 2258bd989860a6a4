"""Simulate any system, with the sensitivities of its outputs."""

import functools
from typing import NamedTuple

import numpy as np

from sysident.errors import check_memory
from sysident.greybox import integrator
from sysident.greybox.expression import ZERO
from sysident.greybox.native import Routine
from sysident.greybox.system import System
from sysident.numerics.arrays import Array, Mask, frozen

FINE, COARSE = 1e-9, 1e-5  # tolerances of a step
_SHORTEST_STEP, _SHORTEST_STEP_WITH_JUMPS = 1e-9, 1 / 128  # of a sample interval


class Stretch(NamedTuple):
    """Samples with no missing input. With ``ramped``, inputs move in straight lines.

    ``free`` marks the initial states that are to be estimated.
    """

    times: Array
    u: Array
    y: Array
    ramped: bool
    free: Mask

    def part(self, start: int, stop: int) -> "Stretch":
        """Some of the samples. Only the first has a known state."""
        rows = slice(start, stop)
        free = self.free | (start > 0)
        return Stretch(self.times[rows], self.u[rows], self.y[rows], self.ramped, free)


class Run(NamedTuple):
    """``y`` (N, ny), ``states`` (N, n) and ``slopes`` (unknowns, N, ny); inf after a failure."""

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
    steps_per_sample: int = 2000,
) -> Run:
    """Run from ``start``, which is x(0) alone, as (1, n), or as `initial_state` gives it.

    ``algebraic`` is where the first search for the constraints' solution begins.
    """
    order, lanes, samples, ny = len(system.x), len(start) - 1, len(stretch.u), len(system.outputs)
    check_memory("the sensitivities", float(samples) * (1 + lanes) * ny, "use a shorter record")
    routines = _routines(system)  # held here, since their code lives only as long as they do
    ramps, count = system.nu * stretch.ramped, len(system.z)
    rates, outputs, jacobian, newton = (routines[k].address for k in (0, 1, 2, -1))
    plan = integrator.Plan(rates, outputs, jacobian, newton, order, count, ramps, lanes)
    work = np.zeros((integrator.WORK_ROWS, max(start.size, 2 * order * order, 2 * count)))
    for row in (integrator.STATE, integrator.LOW, integrator.HIGH):
        work[row, : start.size] = start.ravel()
    work[integrator.LAST_STEP, count : 2 * count] = algebraic[:count]
    variables = np.concatenate([np.zeros(order + count + system.nu), theta, np.zeros(2 * ramps)])
    path, out = np.full((samples, order), np.inf), np.full((samples, (1 + lanes) * ny), np.inf)
    shortest = _SHORTEST_STEP_WITH_JUMPS if system.jumps else _SHORTEST_STEP
    signals = frozen(stretch.times), frozen(np.ascontiguousarray(stretch.u))
    most_steps = steps_per_sample * (samples + 200)
    steps = integrator.integrate(
        plan, work, variables, *signals, path, out, tolerance, shortest, most_steps
    )
    lanes_first = out.reshape(samples, 1 + lanes, ny).transpose(1, 0, 2)
    return Run(lanes_first[0], path, lanes_first[1:], steps * (start.size + 10))
