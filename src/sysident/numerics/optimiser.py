"""Levenberg-Marquardt on normal equations: the one optimiser behind every non-convex fit.

A loss is in units of -2 log-likelihood, such as N ln(mean square error). A change of 1 is then
what one useless parameter gains, so one tolerance suits every problem, whatever its units.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.linalg import lapack

from sysident.numerics.arrays import Array

VARIANCE_FLOOR = 1e-26  # relative to the data's variance; an exact fit would make the loss -inf
_LEAST_DAMPING, _MOST_DAMPING = 1e-13, 1e6


class Trial(Protocol):
    """A point in the search, with its loss."""

    @property
    def loss(self) -> float:
        """Infinite or NaN where the point is not allowed."""

    def normal_equations(self) -> tuple[Array, Array]:
        """(H, g) such that a step s changes the loss by about 2 g's + s'Hs."""

    def moved(self, step: Array) -> Any:
        """The trial a step away."""


@dataclass(frozen=True)
class Minimum[Point: Trial]:
    """The best trial found."""

    trial: Point
    converged: bool
    iterations: int


def minimise[Point: Trial](
    start: Point, *, iterations: int = 200, tolerance: float = 1e-4
) -> Minimum[Point]:
    """Descend from a trial until a step gains less than ``tolerance``."""
    best, damping = start, 1e-6
    if not np.isfinite(best.loss):
        return Minimum(best, False, 0)
    for iteration in range(1, iterations + 1):
        hessian, gradient = best.normal_equations()
        if not np.isfinite(hessian).all():
            return Minimum(best, False, iteration)
        if not gradient.any():
            return Minimum(best, True, iteration)
        diagonal = hessian.diagonal()
        scale = np.diag(np.maximum(diagonal, 1e-14 * max(diagonal.tolist())))
        growth = 4.0
        while True:
            _, step, failed = lapack.dposv(hessian + damping * scale, -gradient)
            if not failed:
                expected = -float(step.dot(2 * gradient + hessian.dot(step)))
                trial = best.moved(step)
                gain = best.loss - trial.loss
                if gain > 0:
                    break
                if expected < tolerance:
                    return Minimum(best, True, iteration)
            damping, growth = max(damping, 1e-9) * growth, 2 * growth
            if damping > _MOST_DAMPING:
                return Minimum(best, True, iteration)
        best, trusted = trial, gain > 0.75 * expected
        # A small gain under heavy damping may only mean that the damping is too heavy.
        if gain < tolerance and (damping < 1e-8 or not trusted or gain < 1e-3 * tolerance):
            return Minimum(best, True, iteration)
        if trusted:
            damping = max(damping / 10, _LEAST_DAMPING)
        elif gain < 0.25 * expected:
            damping *= 3
        else:
            damping = max(damping / 1.5, _LEAST_DAMPING)
    return Minimum(best, False, iterations)


def tolerance_for(samples: int) -> float:
    """A gain too small to matter. On a long record it grows, and stays far below 1."""
    return min(max(1e-4, 1e-8 * samples), 0.05)


def minimise_from[Point: Trial](
    starts: Sequence[Point], *, iterations: int = 200, tolerance: float = 1e-4
) -> Minimum[Point]:
    """Descend roughly from each start, and then finish the best."""
    if len(starts) > 1:
        rough = (minimise(start, iterations=25, tolerance=0.05).trial for start in starts)
        starts = [min(rough, key=lambda trial: np.nan_to_num(trial.loss, nan=np.inf))]
    return minimise(starts[0], iterations=iterations, tolerance=tolerance)


Residuals = Callable[[Array], Array]


class ResidualTrial:
    """A trial of N ln(mean square residual) at ``theta``.

    ``residuals(theta)`` is a vector on a scale where the data has about unit variance, and is
    not finite where theta is not allowed. ``jacobian(theta)`` is (N, len(theta)); without it,
    forward differences serve.
    """

    def __init__(
        self, theta: Array, residuals: Residuals, jacobian: Residuals | None = None
    ) -> None:
        self.theta, self._residuals, self._jacobian = theta, residuals, jacobian
        with np.errstate(over="ignore", invalid="ignore"):
            self.errors = residuals(theta)
            self.variance = float(self.errors @ self.errors) / len(self.errors) + VARIANCE_FLOOR
        self.loss = len(self.errors) * float(np.log(self.variance))

    def normal_equations(self) -> tuple[Array, Array]:
        """J'J and J'e over the variance. The first is the inverse covariance of theta."""
        with np.errstate(over="ignore", invalid="ignore"):
            jacobian = self._jacobian(self.theta) if self._jacobian else self._differences()
            return jacobian.T @ jacobian / self.variance, jacobian.T @ self.errors / self.variance

    def moved(self, step: Array) -> ResidualTrial:
        return ResidualTrial(self.theta + step, self._residuals, self._jacobian)

    def _differences(self) -> Array:
        columns = np.zeros((len(self.theta), len(self.errors)))
        for index, value in enumerate(self.theta):
            for sign in (1.0, -1.0):  # the second side serves at the edge of the allowed region
                shifted = self.theta.copy()
                shifted[index] += sign * 1e-7 * max(abs(value), 0.1)
                column = (self._residuals(shifted) - self.errors) / (shifted[index] - value)
                if np.isfinite(column).all():
                    columns[index] = column
                    break
        return columns.T
