"""The minima that a search has found, and when it may stop."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from sysident.greybox.problem import Problem
from sysident.greybox.trial import Trial
from sysident.numerics.arrays import Array

EQUAL_LOSS = 4.0  # fits this close cannot be told apart at about 95%
_SAME_LOSS = 0.05


class Found(NamedTuple):
    """A minimum, and the name of the start that led to it."""

    trial: Trial
    start: str
    converged: bool


def _measured(errors: Array, y: Array) -> Iterator[Array]:
    """Each output's errors, where it was measured."""
    return (e[~np.isnan(signal)] for e, signal in zip(errors.reshape(y.shape).T, y.T, strict=True))


def is_white(errors: Array, y: Array) -> bool:
    """Whether no output's errors are correlated in time: Box and Pierce's test at 0.1%."""
    for signal in _measured(errors, y):
        lags, power = min(20, len(signal) // 5), signal @ signal
        if lags and power > 0:
            sums = np.array([signal[lag:] @ signal[:-lag] for lag in range(1, lags + 1)])
            if not len(signal) * np.sum((sums / power) ** 2) < chdtri(lags, 1e-3):
                return False
    return True


class Pool:
    """Minima of one objective. Below the variance ``exact``, all fits count as equal."""

    def __init__(self, problem: Problem, exact: float) -> None:
        self.problem, self._exact = problem, exact
        self.found: list[Found] = []
        self.tried = 0
        self._judged: tuple[Trial, bool] | None = None
        # A change of loss too small for a rough search: on long records, 0.03% of variance.
        self.resolution = max(0.3, 3e-4 * float(problem.counts.sum()))

    def score(self, trial: Trial) -> float:
        """The loss, levelled off where the fit is exact."""
        return float(trial.objective.counts @ np.log(np.maximum(trial.variances, self._exact)))

    def add(self, found: Found) -> None:
        if np.isfinite(found.trial.loss):
            self.found.append(found)
            for one in self.within(np.inf)[1:]:
                one.trial.forget()

    @property
    def least(self) -> float:
        """The best score so far."""
        return min((self.score(one.trial) for one in self.found), default=np.inf)

    def within(self, margin: float) -> list[Found]:
        """The minima that score within a margin of the best, best first."""
        bound = self.least + margin
        close = [one for one in self.found if self.score(one.trial) <= bound]
        return sorted(close, key=lambda one: self.score(one.trial))

    @property
    def repeats(self) -> int:
        """How many starts reached the best score."""
        return len(self.within(2 * self.resolution))

    @property
    def is_exact(self) -> bool:
        return any((one.trial.variances <= self._exact).all() for one in self.found)

    @property
    def is_white(self) -> bool:
        """Whether the best fit leaves nothing but white noise."""
        if not self.found:
            return False
        best = self.within(0.0)[0].trial
        if self._judged is None or self._judged[0] is not best:
            self._judged = best, is_white(best.errors, self.problem.y)
        return self._judged[1]

    @property
    def colour(self) -> float:
        """The largest correlation between successive errors of the best fit."""
        signals = _measured(self.within(0.0)[0].trial.errors, self.problem.y)
        return max(float(e[1:] @ e[:-1] / (e @ e + 1e-300)) for e in signals)

    def ties(self) -> list[Found]:
        """The minima as good as the best, the most plausible first.

        That is the one nearest the user's guesses, then with the fewest negative parameters.
        """
        equations = self.problem.equations
        guessed = [k for k, name in enumerate(equations.parameters) if name in equations.guess]
        guess = np.array([equations.guess[equations.parameters[k]] for k in guessed])

        def strangeness(found: Found) -> tuple[float, int, bool]:
            theta = found.trial.vector[: self.problem.count]
            distance = np.abs(theta[guessed] - guess) / (
                np.abs(theta[guessed]) + np.abs(guess) + 1e-300
            )
            return (
                round(float(distance.sum()), 1),
                int(np.sum(theta < 0)),
                found.start == "symmetry",
            )

        return sorted(self.within(_SAME_LOSS), key=strangeness)
