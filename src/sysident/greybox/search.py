"""What the linear and the nonlinear search share: the loop over starts, and the look for rivals."""

import itertools
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from sysident.greybox.groebner import ambiguous_parameters
from sysident.greybox.magnitudes import Magnitudes
from sysident.greybox.output_error import Meter
from sysident.greybox.pool import EQUAL_LOSS, Found, Pool
from sysident.greybox.problem import Problem
from sysident.greybox.trial import Objective, Trial
from sysident.numerics.arrays import Array, Mask

_MOST_WORK = 1.5e9  # some tens of seconds of simulation
_WORTH_FINISHING = 50.0
_MOST_SWAPS = 45


class Search:
    """A subclass sets ``objective``, and supplies the starts."""

    exact: float
    most_starts: int
    objective: Objective

    def __init__(self, problem: Problem, seed: int) -> None:
        self.problem, self.rng = problem, np.random.default_rng(seed)
        self.meter, self.pool = Meter(), Pool(problem, self.exact)

    @cached_property
    def magnitudes(self) -> Magnitudes:
        return Magnitudes(self.problem)

    def schedule(self, start: str) -> Iterator[str]:
        """The names of the starts to try, in order."""
        raise NotImplementedError

    def attempt(self, name: str) -> None:
        """Descend from a new start of one kind."""
        raise NotImplementedError

    def descend(self, theta: Array, logarithmic: Mask, name: str) -> None:
        """Descend from some parameters."""
        raise NotImplementedError

    def is_settled(self) -> bool:
        """With no certificate: the fit is exact, or has been found again and again."""
        pool = self.pool
        if pool.is_exact or (pool.repeats >= 2 and pool.is_white):
            return True
        # A wrong minimum can have by far the wider basin, so cheap problems get many starts.
        if self.meter.work > _MOST_WORK / 5:
            return pool.repeats >= 2
        return pool.repeats >= 3 and pool.tried >= 24 + 2 * self.problem.count

    def run(self, start: str, limit: int | None) -> None:
        """Try starts until the search is settled, or ``limit`` of them have been tried."""
        pool, equations = self.pool, self.problem.equations
        if start == "guess" or (start == "auto" and equations.guess) or not self.problem.count:
            self._from_guess()
            if start == "guess" or not self.problem.count or pool.is_exact or pool.is_white:
                return
        for name in self.schedule(start):
            spent = limit is None and self.meter.work > _MOST_WORK * (1 if pool.found else 3)
            if pool.tried >= (limit or self.most_starts) or spent or self.is_settled():
                break
            pool.tried += 1
            self.attempt(name)

    def _from_guess(self) -> None:
        equations = self.problem.equations
        theta = np.array([equations.guess.get(name, np.nan) for name in equations.parameters])
        if np.isnan(theta).any():
            typical = self.magnitudes.signed(self.magnitudes.draw().theta)
            theta = np.where(np.isnan(theta), typical, theta)
        self.pool.tried += 1
        self.descend(theta, ~self.problem.system.enters_affinely, "guess")

    def finish(self, rough: Trial, name: str) -> None:
        """Take a rough minimum the rest of the way, with every sign free, if it is promising."""
        trial = Trial(self.objective, rough.vector)
        if not np.isfinite(trial.loss):
            return
        # Near an exact fit the loss falls without end, so only the variance shows promise.
        close = self.pool.score(trial) < self.pool.least + _WORTH_FINISHING
        if close or trial.variances.max() < 1e-4:
            minimum = trial.descend(
                100, self.pool.resolution / (10 if self.problem.system.jumps else 300)
            )
            self.pool.add(Found(minimum.trial, name, minimum.converged))

    @property
    def is_certified(self) -> bool | None:
        """Whether a black box shows that no much better fit exists; None without one."""
        return None

    def seek_rivals(self) -> None:
        """Two rates in a chain, or a sign, can often be swapped with no effect on the outputs."""
        best, count = self.pool.ties()[0].trial, self.problem.count
        signs = [(i, i) for i in range(count) if not self.problem.system.enters_affinely[i]]
        pairs = itertools.chain(signs, itertools.combinations(range(count), 2))
        for i, j in itertools.islice(pairs, _MOST_SWAPS):
            vector = best.vector.copy()
            vector[[i, j]] = -vector[i] if i == j else vector[[j, i]]
            self.try_rival(vector)

    def chase_ambiguity(self) -> None:
        """A rival may need other initial states too, so search on if algebra says there is one."""
        ambiguous = ambiguous_parameters(self.problem.system)
        theta = self.pool.ties()[0].trial.vector[: self.problem.count]
        for i, j in itertools.islice(itertools.combinations(ambiguous, 2), 6):
            swapped = theta.copy()
            swapped[[i, j]] = theta[[j, i]]
            if self.meter.work < _MOST_WORK:
                self.descend(swapped, np.ones(len(theta), dtype=bool), "symmetry")
        for _ in range(8 * bool(ambiguous)):
            if self.meter.work < _MOST_WORK:
                self.attempt("random")

    def try_rival(self, vector: Array) -> None:
        """Keep a point if it fits about as well as the best."""
        trial = Trial(self.objective, vector)
        if trial.variances.max() < 1e-10 or self.pool.score(trial) < self.pool.least + EQUAL_LOSS:
            self.finish(trial, "symmetry")
