"""The search for a linear structure: rotate the starts until the black box certifies the fit."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy.special import chdtri

from sysident.errors import DataError
from sysident.greybox.black_box import black_box
from sysident.greybox.expression import mask_of
from sysident.greybox.innovations import PredictionError
from sysident.greybox.linear_starts import MATCHING_STARTS, LinearStarts
from sysident.greybox.output_error import LinearOutputError, StableOutputError
from sysident.greybox.pool import Found, Pool, is_white
from sysident.greybox.problem import Problem
from sysident.greybox.search import Search
from sysident.greybox.trial import Trial, padded
from sysident.numerics.arrays import Array, Mask

_LARGEST_CONVEX_ORDER = 10
_WORTH_GROWING, _STABLE_STARTS = 14.0, 30  # the first is χ² at 99.9%, for a pole and its residue
_HOPELESS_GROWTH = 100.0


class LinearSearch(Search):
    """Output error by exact sampling; prediction error if ``noisy`` marks states with noise."""

    exact, most_starts = 1e-17, 300

    def __init__(self, problem: Problem, seed: int, noisy: Mask | None = None) -> None:
        super().__init__(problem, seed)
        self.box = black_box(problem, "simulation" if noisy is None else "prediction")
        self.starts = LinearStarts(problem, self.box, self.magnitudes, self.rng)
        self.noisy = noisy
        self.objective = LinearOutputError(problem, self.meter)
        if noisy is not None:
            states = self.magnitudes.draw().states * np.sqrt(self.magnitudes.rate)
            nominal = 0.03 * np.append(states, problem.scale)
            self.objective = PredictionError(problem, noisy, nominal, self.meter)
        self._rotating = False
        self._losses: list[float] = []
        self.bound = self._certificate()
        system = problem.system
        slopes = system.slopes(system.roots, system.x + system.u)
        dynamic = mask_of(itertools.chain(*slopes))
        self._offsets = np.array([not one.mask & dynamic for one in system.theta], dtype=bool)

    def _certificate(self) -> float | None:
        """The loss that the true structure stays under 999 times in 1000, if the noise is white."""
        problem, box = self.problem, self.box
        if box is None or box.errors is None or self.noisy is not None:
            return None
        variances = np.sum(box.errors**2, axis=0) / problem.counts
        if variances.max() > 1e-12 and not is_white(box.errors, problem.y):
            return None
        order, (ny, nu) = len(box.A), box.D.shape
        free = order * (nu + ny + len(problem.stretches)) + ny + np.count_nonzero(box.D)
        excess = chdtri(max(free - problem.size, 1), 1e-3)
        return float(problem.counts @ np.log(np.maximum(variances, self.exact)) + excess)

    def schedule(self, start: str) -> Iterator[str]:
        if start in MATCHING_STARTS and self.box is None:
            raise DataError(
                f"start={start!r} needs a black-box model, which needs an input that moves and "
                "enough samples; use start='auto'"
            )
        if start in ("difference-of-convex", "sum-of-squares"):
            return iter([start])
        if start != "auto" or self.box is None:
            return itertools.repeat("random" if start == "auto" else start)
        self._rotating = True
        if len(self.box.A) > _LARGEST_CONVEX_ORDER:
            return itertools.cycle(["polynomial"] * 4 + ["random"])
        rotation = ["similarity", "polynomial", "polynomial"] * 2 + ["polynomial", "random"]
        return itertools.chain(["polynomial", "difference-of-convex"], itertools.cycle(rotation))

    @property
    def certified(self) -> int:
        """How many of the minima pass the certificate."""
        return 0 if self.bound is None else len(self.pool.within(self.bound - self.pool.least))

    @property
    def is_certified(self) -> bool | None:
        slack = _WORTH_GROWING * isinstance(self.objective, StableOutputError)
        return None if self.bound is None else self.pool.least <= self.bound + slack

    @property
    def is_unstable(self) -> bool:
        """Whether the plant is too unstable to simulate, so that only a filter can follow it."""
        box = self.box
        return box is not None and box.errors is None

    def prefer_stable(self, limit: int | None) -> None:
        """A mode that the data hardly show may come out growing, to fit some noise.

        Unless the data insist on that growth, the best stable fit is taken instead.
        """
        free, theta = self.pool, self.pool.ties()[0].trial.vector[: self.problem.count]
        if self.noisy is not None or self.starts.growth(theta) < 1e-6:
            return
        unbounded, self.objective = self.objective, StableOutputError(self.problem, self.meter)
        self.pool, self._losses = Pool(self.problem, self.exact), []
        for found in free.within(_WORTH_GROWING):
            self.finish(found.trial, found.start)
        self.run("auto", limit or _STABLE_STARTS)
        self.pool.tried += free.tried
        if self.pool.least > free.least + _WORTH_GROWING:
            self.pool, self.objective = free, unbounded

    def seek_rivals(self) -> None:
        """Other parameters with the best fit's own transfer function are rivals."""
        super().seek_rivals()
        if self.box is None:
            self.chase_ambiguity()
        best = self.pool.ties()[0].trial.vector
        for theta in self.starts.twins(best[: self.problem.count]):
            self.try_rival(np.append(theta, best[len(theta) :]))

    def is_settled(self) -> bool:
        if self.bound is None:
            return super().is_settled()
        if self.pool.repeats >= 6 + 2 * self.problem.count:  # the structure can do no better
            return True
        # Where several minima pass the certificate, a better one may still be among the unfound.
        enough = 2 if self.certified == self.pool.repeats else 4
        agreed = self.certified >= 3 and self.pool.repeats >= enough
        return self.pool.is_exact or agreed or self.certified >= 14

    def attempt(self, name: str) -> None:
        theta, logarithmic = self.starts.propose(name)
        if not self._rotating:
            self.descend(theta, logarithmic, name)
            return
        candidates = [theta]
        if name in ("similarity", "difference-of-convex"):
            candidates.append(self.starts.sharpened(theta, logarithmic))
        trial = min((self._trial(one, logarithmic) for one in candidates), key=lambda t: t.loss)
        # A matching costs a tenth of a descent, so only the better ones are followed up.
        self._losses += [trial.loss] * (name != "random")
        if name == "random" or trial.loss <= sorted(self._losses)[len(self._losses) // 3] + 1:
            self.finish(trial.descend(15, self.pool.resolution).trial, name)

    def descend(self, theta: Array, logarithmic: Mask, name: str) -> None:
        if self.noisy is None and (name in MATCHING_STARTS or self.starts.growth(theta) > 1):
            theta = self._tamed(theta, logarithmic)
        self.finish(self._trial(theta, logarithmic).descend(100, self.pool.resolution).trial, name)

    def _tamed(self, theta: Array, logarithmic: Mask) -> Array:
        """Fit the first samples, which is cheap, and where an unstable start has not yet grown."""
        problem = self.problem
        length, found = max(4 * problem.size, 30), [theta]
        for _ in range(2):
            short = problem.on([stretch.part(0, length) for stretch in problem.stretches])
            vector = np.append(theta, np.zeros(short.size - len(theta)))
            trial = Trial(LinearOutputError(short, self.meter), vector, logarithmic)
            found.append(trial.descend(50, 0.1).trial.vector[: len(theta)])
            theta, length = found[-1], 4 * length
        return min(found, key=lambda one: self._trial(one, logarithmic).loss)

    def _trial(self, theta: Array, logarithmic: Mask) -> Trial:
        vector = np.zeros(len(self.objective.lower))
        vector[: len(theta)] = theta
        if self.noisy is None and self.starts.growth(theta) > _HOPELESS_GROWTH:
            vector[: len(theta)] = np.nan
        elif self._offsets.any():  # no matching sees these, so they come first
            held = padded(~self._offsets, len(vector))
            vector = Trial(self.objective, vector, held=held).descend(5, 0.5).trial.vector
        return Trial(self.objective, vector, logarithmic & ~self._offsets)

    def carry_over(self, found: list[Found]) -> None:
        """Start from the minima of another objective."""
        for one in found:
            theta = one.trial.vector[: self.problem.count]
            self.descend(theta, ~self.problem.system.enters_affinely, one.start)
