"""The search for nonlinear equations: the algebra's regression, then shooting and random starts."""

import itertools
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from sysident.greybox.dynamics import COARSE, Stretch
from sysident.greybox.output_error import OutputError
from sysident.greybox.problem import Problem
from sysident.greybox.search import Search
from sysident.greybox.trial import Trial
from sysident.greybox.weak_form import no_estimate, regression_estimates
from sysident.numerics.arrays import Array, Mask

_MOST_PIECES, _GOOD_VARIANCE, _USABLE_VARIANCE = 24, 0.01, 100.0


class NonlinearSearch(Search):
    """Output error by integration, which is coarse until a minimum looks promising."""

    exact, most_starts = 1e-12, 60

    def __init__(self, problem: Problem, seed: int) -> None:
        super().__init__(problem, seed)
        self.objective = OutputError(problem, self.meter)
        self._coarse = OutputError(problem, self.meter, COARSE)
        self._signed = ~problem.system.enters_affinely

    @cached_property
    def _sizes(self) -> Array:
        return self.magnitudes.draw(levels=True).states

    def seek_rivals(self) -> None:
        if self.pool.ties()[0].start != "guess":  # a guess has already chosen among them
            super().seek_rivals()
            self.chase_ambiguity()

    @cached_property
    def _regressions(self) -> list[Array]:
        return [one.theta for one in regression_estimates(self.problem, self.magnitudes, self.rng)]

    def schedule(self, start: str) -> Iterator[str]:
        if start in ("auto", "regression"):
            if start == "regression" and not self._regressions:
                raise no_estimate(self.problem)
            yield from ["regression"] * len(self._regressions)
        if start != "regression":
            yield from itertools.cycle(
                ["random", "random", "shooting"] if start == "auto" else [start]
            )

    def attempt(self, name: str) -> None:
        if name == "regression":
            self.descend(self._regressions.pop(0), self._signed, name)
            return
        rng, count = self.rng, self.problem.count
        positive = self.pool.tried % 4 != 0
        logarithmic = (
            np.ones(count, dtype=bool) if self.pool.tried % 3 and positive else self._signed
        )
        draws: list[Trial] = []
        while len(draws) < 6 and not (draws and draws[-1].variances.max() < _USABLE_VARIANCE):
            sizes = self.magnitudes.draw(rng, levels=rng.random() < 0.7)
            flips = np.where(rng.random(count) < (0 if positive else 0.4), -1.0, 1.0)
            theta = self.magnitudes.signed(sizes.theta, flips)
            states = [self._first_state(one, sizes.states) for one in self.problem.stretches]
            draws.append(Trial(self._coarse, self.problem.pack(theta, states), logarithmic))
            draws[-1].forget()
        trial = min(draws, key=lambda one: one.loss)
        if name == "shooting" or not np.isfinite(trial.loss):
            trial = self._shoot(trial.vector[:count], logarithmic)
        self.finish(trial.descend(30, self.pool.resolution).trial, name)

    def descend(self, theta: Array, logarithmic: Mask, name: str) -> None:
        states = [self._opening_state(theta, one) for one in self.problem.stretches]
        trial = Trial(self._coarse, self.problem.pack(theta, states), logarithmic)
        trial = trial.descend(30, self.pool.resolution).trial
        self.finish(trial, name)
        if not (trial.variances.max() < _GOOD_VARIANCE or self.pool.is_white):
            self.finish(
                self._shoot(theta, logarithmic).descend(30, self.pool.resolution).trial, name
            )

    def _first_state(self, stretch: Stretch, sizes: Array) -> Array:
        """Measured states start at their first measurement, others at a guess or a typical size."""
        equations = self.problem.equations
        state = np.array(
            [equations.guess.get(k, v) for k, v in zip(equations.states, sizes, strict=True)]
        )
        return self.problem.observed(stretch, state)

    def _opening_state(self, theta: Array, stretch: Stretch) -> Array:
        """The initial state that fits the first few measurements, at these parameters."""
        equations, order = self.problem.equations, len(stretch.free)
        if all(
            name in equations.guess for name in itertools.compress(equations.states, stretch.free)
        ):
            return self._first_state(stretch, np.zeros(order))
        state = self._first_state(stretch, self._sizes)
        measured = np.flatnonzero(~np.isnan(stretch.y).all(axis=1))
        span = max(4 * len(state), int(2 / (self.magnitudes.rate * self.problem.dt)))
        short = self.problem.on([stretch.part(0, measured[min(span, len(measured) - 1)] + 1)])
        objective, held = OutputError(short, self.meter, COARSE), np.ones(len(theta), dtype=bool)
        starts = [state, self._first_state(stretch, 0 * state)]
        trials = [Trial(objective, short.pack(theta, [one]), held=held) for one in starts]
        best = min(trials, key=lambda one: one.loss).descend(6, 1.0).trial
        state[stretch.free] = best.vector[len(theta) :]
        return state

    def _shoot(self, theta: Array, logarithmic: Mask) -> Trial:
        """Multiple shooting: short pieces with their own initial states, joined four at a time.

        An error cannot build up along a short piece, so the loss has far fewer local minima.
        """
        problem = self.problem
        shortest = max(5 * len(problem.system.x), int(3 / (self.magnitudes.rate * problem.dt)))
        length = max(shortest, len(problem.y) // _MOST_PIECES)
        pieces = self._pieces(length)
        states = {key: self._first_state(one, self._sizes) for key, one in pieces.items()}
        held: Mask | None = np.ones(len(theta), dtype=bool)
        while len(pieces) > len(problem.stretches):
            cut = problem.on(list(pieces.values()))
            objective = OutputError(cut, self.meter, COARSE)
            vector = cut.pack(theta, [states[key] for key in pieces])
            if held is not None:  # hidden states first, or the parameters would chase their errors
                vector, held = (
                    Trial(objective, vector, held=held).descend(2, 1.0).trial.vector,
                    None,
                )
            vector = Trial(objective, vector, logarithmic).descend(15, 1.0).trial.vector
            for key, (piece, _, own) in zip(pieces, cut.layout(), strict=True):
                states[key][piece.free] = vector[own]
            theta, length = vector[: problem.count], 4 * length
            pieces = {key: one for key, one in self._pieces(length).items() if key in states}
        return Trial(
            self._coarse, problem.pack(theta, [states[key] for key in pieces]), logarithmic
        )

    def _pieces(self, length: int) -> dict[tuple[int, int], Stretch]:
        """By stretch and first sample, the pieces with more measurements than states."""
        return {
            (k, first): piece
            for k, stretch in enumerate(self.problem.stretches)
            for first in range(0, len(stretch.y), length)
            for piece in [stretch.part(first, first + length)]
            if not first or np.sum(~np.isnan(piece.y)) > len(piece.free)
        }
