"""The objective of a deterministic model: simulated minus measured outputs."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from sysident.greybox.dynamics import FINE, Run, Stretch, initial_state, integrate
from sysident.greybox.linear_dynamics import SampledSystem
from sysident.greybox.problem import Problem
from sysident.greybox.trial import Block, Evaluation
from sysident.numerics.arrays import Array
from sysident.numerics.linalg import solve_least_squares, spectral_radius

_DIFFERENCE_STEP = 1e-4


class Meter:
    """Counts arithmetic, so that a search can give up at the same point on every computer."""

    def __init__(self) -> None:
        self.work = 0


class OutputError:
    """Errors by numerical integration."""

    floor = 1e-18

    def __init__(
        self, problem: Problem, meter: Meter | None = None, tolerance: float = FINE
    ) -> None:
        self.problem, self.meter, self._tolerance = problem, meter or Meter(), tolerance
        self.lower, self.upper = problem.limits()
        self.counts, self._layout = problem.counts, list(problem.layout())
        self._weights = [~np.isnan(stretch.y) / problem.scale for stretch in problem.stretches]
        self._measured = [np.nan_to_num(stretch.y) for stretch in problem.stretches]

    def _start(self, vector: Array, stretch: Stretch) -> Array:
        """x(0) and its slopes, from the parameters followed by this stretch's free states."""
        count = self.problem.count
        return initial_state(self.problem.system, vector[:count], stretch.free, vector[count:])

    def run(self, vector: Array, stretch: Stretch, *, slopes: bool = False) -> Run:
        """The response of one stretch, at the parameters followed by its free states."""
        problem, start = self.problem, self._start(vector, stretch)
        run = integrate(
            problem.system,
            vector[: problem.count],
            start if slopes else start[:1],
            stretch,
            problem.algebraic,
            tolerance=self._tolerance,
            steps_per_sample=2000 if self._tolerance == FINE else 100,
        )
        self.meter.work += run.work
        return run

    def own_unknowns(self) -> list[tuple[Stretch, slice, np.ndarray]]:
        """Each stretch, its rows, and the places of the unknowns that act on it."""
        shared = np.arange(self.problem.count)
        return [(stretch, rows, np.append(shared, own)) for stretch, rows, own in self._layout]

    def evaluate(self, vector: Array) -> Evaluation:
        places = self.own_unknowns()
        responses = [self.run(vector[unknowns], stretch).y for stretch, _, unknowns in places]

        def blocks() -> Iterator[Block]:
            for (stretch, rows, unknowns), weights in zip(places, self._weights, strict=True):
                yield Block(unknowns, rows, self._slopes(vector[unknowns], stretch) * weights)

        return Evaluation(vector, self._errors(responses), blocks)

    def _errors(self, responses: list[Array]) -> Array:
        parts = zip(responses, self._measured, self._weights, strict=True)
        return np.vstack([(y - measured) * weights for y, measured, weights in parts])

    def _slopes(self, vector: Array, stretch: Stretch) -> Array:
        if not self.problem.system.jumps:
            return self.run(vector, stretch, slopes=True).slopes
        # Sensitivity equations miss the shift of the moment at which `sign` switches.
        base = self.run(vector, stretch, slopes=True)
        with np.errstate(all="ignore"):
            effects = np.sqrt(np.mean((base.slopes / self.problem.scale) ** 2, axis=(1, 2)))
            steps = np.fmin(10 * _DIFFERENCE_STEP / effects, 1e-2 * np.abs(vector))
            steps = np.where(steps > 0, steps, _DIFFERENCE_STEP / np.where(effects > 0, effects, 1))
        for k, move in enumerate(np.diag(steps)):
            ahead, behind = (self.run(vector + side * move, stretch).y for side in (1, -1))
            if np.isfinite(ahead - behind).all():
                base.slopes[k] = (ahead - behind) / (2 * steps[k])
        return base.slopes


class LinearOutputError(OutputError):
    """Errors by exact sampling. Free initial states enter linearly, and are solved for at once."""

    floor = 1e-22

    def sampled(self, theta: Array, ramped: bool) -> SampledSystem:
        """The system at some parameters."""
        return SampledSystem(self.problem.system, theta, self.problem.dt, ramped)

    def evaluate(self, vector: Array) -> Evaluation:
        vector, count, responses = vector.copy(), self.problem.count, []
        sampled = cache(lambda ramped: self.sampled(vector[:count], ramped))
        places = self.own_unknowns()
        for k, (stretch, _, unknowns) in enumerate(places):
            system, own = sampled(stretch.ramped), unknowns[count:]
            y = system.outputs(self._start(vector[unknowns], stretch)[0], stretch)
            if not (system.is_finite and np.abs(y[-1]).sum() < 1e100):
                y = np.full(y.shape, np.inf)
            elif len(own):
                free = system.free_response(stretch)
                miss = (self._measured[k] - y) * self._weights[k]
                wanted = vector[own] + best_shift(free * self._weights[k], miss)
                vector[own] = np.clip(wanted, self.lower[own], self.upper[own])
                y = system.outputs(self._start(vector[unknowns], stretch)[0], stretch)
            self.meter.work += y.size * system.order
            responses.append(y)

        def blocks() -> Iterator[Block]:
            for (stretch, rows, unknowns), weights in zip(places, self._weights, strict=True):
                run = sampled(stretch.ramped).run(self._start(vector[unknowns], stretch), stretch)
                self.meter.work += run.work
                yield Block(unknowns, rows, run.slopes * weights)

        return Evaluation(vector, self._errors(responses), blocks)


class StableOutputError(LinearOutputError):
    """The same, with no unstable model allowed."""

    def sampled(self, theta: Array, ramped: bool) -> SampledSystem:
        system = super().sampled(theta, ramped)
        system.is_finite &= spectral_radius(system.transition) <= 1
        return system


def best_shift(slopes: Array, miss: Array) -> Array:
    """The least-squares combination of ``slopes`` (k, ...) that makes up ``miss``."""
    columns = slopes.reshape(len(slopes), miss.size)
    sizes = np.sqrt(np.einsum("ij,ij->i", columns, columns))
    if not np.isfinite(sizes.sum() + miss.sum()):
        return np.zeros(len(slopes))
    sizes[sizes == 0] = 1.0
    return np.asarray(solve_least_squares(columns.T / sizes, miss.ravel(), 1e-11)[0] / sizes)
