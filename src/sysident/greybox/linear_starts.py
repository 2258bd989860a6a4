"""Starting parameters for a linear structure, by each of the named methods."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from sysident.greybox.affine import AffineFamily, EntryMatch
from sysident.greybox.black_box import BlackBox
from sysident.greybox.hankel import difference_of_convex
from sysident.greybox.linear_dynamics import system_matrices
from sysident.greybox.magnitudes import Magnitudes
from sysident.greybox.matching import PolynomialMatch
from sysident.greybox.problem import Problem
from sysident.greybox.similarity import SimilarityMatch, sum_of_squares
from sysident.greybox.trial import Objective, Trial
from sysident.numerics.arrays import Array, Mask

_TWIN_STARTS = 8
MATCHING_STARTS = ("polynomial", "similarity", "difference-of-convex", "sum-of-squares")


class LinearStarts:
    """Each call of `propose` gives parameters, and marks those that should move by factors."""

    def __init__(
        self,
        problem: Problem,
        box: BlackBox | None,
        magnitudes: Magnitudes,
        rng: np.random.Generator,
    ) -> None:
        self._problem, self._box, self._rng = problem, box, rng
        self.magnitudes, self._turns = magnitudes, dict.fromkeys(MATCHING_STARTS, 0)

    def propose(self, name: str) -> tuple[Array, Mask]:
        theta, logarithmic = self._stable_draw() if name == "random" else self._draw()
        if name == "random" or self._box is None:
            return theta, logarithmic
        self._turns[name] += 1
        if name == "polynomial":
            common, flatten = self._turns[name] % 3 == 0, self._rng.uniform(0.2, 0.9)
            match = PolynomialMatch(self._problem, self._box, common, flatten)
            return _solve(match, theta, logarithmic), logarithmic
        if not len(self._family.directions):
            return theta, logarithmic
        if name == "similarity":
            start = self._family.coordinates(self._family.matrices(theta)[0])
            coordinates = _solve(self._similarity, start, None)
        else:
            method = sum_of_squares if name == "sum-of-squares" else difference_of_convex
            coordinates = method(self._family)
        return _solve(EntryMatch(self._family, coordinates), theta, logarithmic), logarithmic

    def sharpened(self, theta: Array, logarithmic: Mask) -> Array:
        """The parameters after polynomial matching, whose steps cost far less than simulating."""
        assert self._box is not None
        return _solve(PolynomialMatch(self._problem, self._box, False, 0.5), theta, logarithmic)

    def twins(self, theta: Array) -> Iterator[Array]:
        """Other parameters with the same transfer function, as far as a few starts find them."""
        if self._box is None or not len(theta):
            return
        own, found = self._box.of(self._problem, theta), [theta]
        match = PolynomialMatch(self._problem, own, False, 0.5)
        for _ in range(_TWIN_STARTS):
            trial = Trial(match, *self._draw()).descend(40, 0.05).trial
            if trial.variances[0] < 1e-14 and not any(
                np.allclose(trial.vector, one, 1e-4, 0) for one in found
            ):
                found.append(trial.vector)
                yield trial.vector

    def growth(self, theta: Array) -> float:
        """How many times the fastest-growing mode multiplies by e over the record."""
        order = len(self._problem.system.x)
        A = system_matrices(self._problem.system, theta)[0, :order, :order]
        if not np.isfinite(A).all():
            return np.inf
        return float(np.linalg.eigvals(A).real.max() * self._problem.duration)

    @cached_property
    def _family(self) -> AffineFamily:
        assert self._box is not None
        return AffineFamily(self._problem, self._box, self.magnitudes)

    @cached_property
    def _similarity(self) -> SimilarityMatch:
        return SimilarityMatch(self._family)

    def _draw(self) -> tuple[Array, Mask]:
        """Physical parameters are mostly positive; entries of a matrix may have any sign."""
        system, rng = self._problem.system, self._rng
        sizes = self.magnitudes.draw(rng).theta
        if not system.is_affine and rng.random() < 0.6:
            return self.magnitudes.signed(sizes), np.ones(len(sizes), dtype=bool)
        free = system.enters_affinely
        flipped = rng.random(len(sizes)) < np.where(free, 0.5, 0.1) * (rng.random() < 0.8)
        return self.magnitudes.signed(sizes, np.where(flipped, -1.0, 1.0)), ~free

    def _stable_draw(self) -> tuple[Array, Mask]:
        for _ in range(50):
            theta, logarithmic = self._draw()
            if self.growth(theta) < 1:
                break
        return theta, logarithmic


def _solve(objective: Objective, start: Array, logarithmic: Mask | None) -> Array:
    return Trial(objective, start, logarithmic).descend(100, 0.01).trial.vector
