"""The objective of a deterministic model: simulated minus measured outputs."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

import numpy as np

from sysident.greybox.dynamics import FINE, WINDOW, Run, Stretch, initial_state, integrate, windows
from sysident.greybox.linear_dynamics import SampledSystem
from sysident.greybox.problem import Problem, joined
from sysident.greybox.trial import Block, Evaluation, Objective, condensed
from sysident.numerics.arrays import Array
from sysident.numerics.linalg import solve_least_squares, spectral_radius

_DIFFERENCE_STEP = 1e-4
_FEW_SENSITIVITIES = 20  # so many add no more than the time of the simulation itself


class Meter:
    """Counts arithmetic, so that a search can give up at the same point on every computer."""

    def __init__(self) -> None:
        self.work = 0


class OutputError(Objective):
    """Errors by numerical integration."""

    floor = 1e-18

    def __init__(
        self, problem: Problem, meter: Meter | None = None, tolerance: float = FINE
    ) -> None:
        self.problem, self.meter, self._tolerance = problem, meter or Meter(), tolerance
        self.lower, self.upper = problem.limits()
        self.counts, shared = problem.counts, np.arange(problem.count)
        # Each stretch, its rows, and the places of the unknowns that act on it.
        self._layout = [(one, rows, np.append(shared, own)) for one, rows, own in problem.layout()]
        order, self._rows = len(problem.system.x), self._layout[-1][1].stop
        few = order * (problem.count + order) <= _FEW_SENSITIVITIES
        self._eager = few and self._rows <= WINDOW and not problem.system.jumps
        self._descending = True  # whether the slopes at the last point were asked for

    def _start(self, vector: Array, stretch: Stretch) -> Array:
        """x(0) and its slopes, from the parameters followed by this stretch's free states."""
        count = self.problem.count
        return initial_state(self.problem.system, vector[:count], stretch.free, vector[count:])

    def _runs(self, vector: Array, stretch: Stretch, *, slopes: bool = False) -> Iterator[Run]:
        """The response of one stretch, at the parameters followed by its free states."""
        problem, start = self.problem, self._start(vector, stretch)
        theta, start = vector[: problem.count], start if slopes else start[:1]
        for run in integrate(
            problem.system, theta, start, stretch, problem.algebraic, tolerance=self._tolerance
        ):
            self.meter.work += run.work
            yield run

    def _weights(self, measured: Array) -> Array:
        return np.asarray(~np.isnan(measured) / self.problem.scale)

    def _errors(self, y: Array, measured: Array) -> Array:
        """Scaled, and zero where nothing was measured, unless the simulation has failed there."""
        return np.asarray((y - np.where(np.isnan(measured), y, measured)) / self.problem.scale)

    def _blocks(
        self, vector: Array, runs: Callable[[Array, Stretch], Iterable[Run]]
    ) -> Iterator[Block]:
        for stretch, place, unknowns in self._layout:
            for run in runs(vector[unknowns], stretch):
                measured = stretch.y[run.rows]
                rows = slice(place.start + run.rows.start, place.start + run.rows.stop)
                slopes = np.multiply(run.slopes, self._weights(measured), order="C")
                yield Block(unknowns, rows, self._errors(run.y, measured), slopes)

    def evaluate(self, vector: Array) -> Evaluation:
        """While steps succeed, one run gives the errors and the slopes that the next will need."""
        runs = self._differenced if self.problem.system.jumps else partial(self._runs, slopes=True)
        ready = list(self._blocks(vector, runs)) if self._eager and self._descending else []
        self._descending = False

        def blocks() -> Iterable[Block]:
            self._descending = True
            return ready or self._blocks(vector, runs)

        if ready and all(np.isfinite(block.errors[-1]).all() for block in ready):
            return Evaluation(vector, joined([block.errors for block in ready]), blocks)
        errors = np.empty((self._rows, len(self.counts)))
        for stretch, place, unknowns in self._layout:
            for run in self._runs(vector[unknowns], stretch):
                errors[place][run.rows] = self._errors(run.y, stretch.y[run.rows])
        return Evaluation(vector, errors, blocks)

    def _differenced(self, vector: Array, stretch: Stretch) -> Iterator[Run]:
        """Sensitivity equations miss the shift of the moment at which `sign` switches."""
        squares = np.zeros(len(vector))
        for last in self._runs(vector, stretch, slopes=True):
            squares += np.sum((last.slopes / self.problem.scale) ** 2, axis=(1, 2))
        effects = np.sqrt(squares / stretch.y.size)
        steps = np.fmin(10 * _DIFFERENCE_STEP / effects, 1e-2 * np.abs(vector))
        steps = np.where(steps > 0, steps, _DIFFERENCE_STEP / np.where(effects > 0, effects, 1))
        sides = [
            (self._runs(vector + move, stretch), self._runs(vector - move, stretch))
            for move in np.diag(steps)
        ]
        for run in [last] if len(stretch.y) <= WINDOW else self._runs(vector, stretch, slopes=True):
            for k, (ahead, behind) in enumerate(sides):
                if np.isfinite(change := next(ahead).y - next(behind).y).all():
                    run.slopes[k] = change / (2 * steps[k])
            yield run


class LinearOutputError(OutputError):
    """Errors by exact sampling. Free initial states enter linearly, and are solved for at once."""

    floor = 1e-22

    def sampled(self, theta: Array, ramped: bool) -> SampledSystem:
        """The system at some parameters."""
        return SampledSystem(self.problem.system, theta, self.problem.dt, ramped)

    def evaluate(self, vector: Array) -> Evaluation:
        vector, count = vector.copy(), self.problem.count
        sampled = cache(partial(self.sampled, vector[:count]))
        errors = np.empty((self._rows, len(self.counts)))

        def respond(own: Array, stretch: Stretch, out: Array) -> None:
            y = sampled(stretch.ramped).outputs(self._start(own, stretch)[0], stretch)
            usable = sampled(stretch.ramped).is_finite and np.abs(y[-1]).sum() < 1e100
            for rows in windows(len(stretch.y)):
                out[rows] = self._errors(y[rows], stretch.y[rows]) if usable else np.inf

        for stretch, place, unknowns in self._layout:
            system, own = sampled(stretch.ramped), unknowns[count:]
            respond(vector[unknowns], stretch, errors[place])
            if len(own) and np.isfinite(errors[place.stop - 1]).all():
                wanted = vector[own] + best_shift(self._by_state(system, stretch, errors[place]))
                vector[own] = np.clip(wanted, self.lower[own], self.upper[own])
                respond(vector[unknowns], stretch, errors[place])
            self.meter.work += stretch.y.size * system.order

        def runs(own: Array, stretch: Stretch) -> Iterator[Run]:
            for run in sampled(stretch.ramped).runs(self._start(own, stretch), stretch):
                self.meter.work += run.work
                yield run

        return Evaluation(vector, errors, lambda: self._blocks(vector, runs))

    def _by_state(self, system: SampledSystem, stretch: Stretch, errors: Array) -> Iterator[Array]:
        """The errors' slopes by the free initial states, then the errors, for `best_shift`."""
        for rows, free in zip(windows(len(stretch.y)), system.free_responses(stretch), strict=True):
            if live := free.shape[1]:
                weights = self._weights(stretch.y[rows][:live])
                yield np.concatenate([free * weights, errors[None, rows][:, :live]])


class StableOutputError(LinearOutputError):
    """The same, with no unstable model allowed."""

    def sampled(self, theta: Array, ramped: bool) -> SampledSystem:
        system = super().sampled(theta, ramped)
        system.is_finite &= spectral_radius(system.transition) <= 1
        return system


def best_shift(parts: Iterable[Array]) -> Array:
    """The move of k unknowns that best cancels some errors. A part is k slopes, then the errors."""
    table = condensed(parts)
    sizes = np.sqrt(np.einsum("ij,ij->i", table, table))
    if not np.isfinite(sizes.sum()):
        return np.zeros(len(table) - 1)
    sizes = np.where(sizes > 0, sizes, 1.0)[:-1]
    return np.asarray(solve_least_squares(table[:-1].T / sizes, -table[-1], 1e-11)[0] / sizes)
