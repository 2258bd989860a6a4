"""A point in any grey-box search, for the shared optimiser: bounds, signs and several outputs."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import lapack

from sysident.numerics.arrays import Array, Indices, Mask
from sysident.numerics.optimiser import Minimum, minimise

_LARGEST_LOG_STEP = 2.0


class Block(NamedTuple):
    """``slopes`` (len(unknowns), samples, channels) of some ``rows`` of the errors."""

    unknowns: Indices
    rows: slice
    slopes: Array


class Evaluation(NamedTuple):
    """``errors`` (samples, channels), zero where missing, at a possibly improved ``vector``."""

    vector: Array
    errors: Array
    blocks: Callable[[], Iterable[Block]]


class Objective(Protocol):
    """Errors of about unit size, with ``counts`` values in each channel, for bounded unknowns.

    Below the variance ``floor``, errors are rounding.
    """

    lower: Array
    upper: Array
    counts: Array
    floor: float

    def evaluate(self, vector: Array) -> Evaluation: ...


def padded(mask: Mask | None, size: int) -> Mask:
    """A mask for the first unknowns, continued with False."""
    whole = np.zeros(size, dtype=bool)
    if mask is not None:
        whole[: len(mask)] = mask
    return whole


class Trial:
    """The loss Σ N_i ln(mean square error of channel i) at a vector of unknowns.

    Those in ``logarithmic`` move by factors, which straightens the valleys that products of
    physical parameters make, and keeps their signs. Those in ``held`` do not move.
    """

    def __init__(
        self,
        objective: Objective,
        vector: Array,
        logarithmic: Mask | None = None,
        held: Mask | None = None,
    ) -> None:
        self.objective = objective
        self._logarithmic, self._held = padded(logarithmic, len(vector)), padded(held, len(vector))
        with np.errstate(all="ignore"):
            inside = np.minimum(np.maximum(vector, objective.lower), objective.upper)
            self.vector, self.errors, self._blocks = objective.evaluate(inside)
            squares = np.einsum("ij,ij->j", self.errors, self.errors)
            self.variances = squares / np.maximum(objective.counts, 1) + objective.floor
            loss = float(objective.counts @ np.log(self.variances))
        self.loss = loss if np.isfinite(loss) else np.inf

    @cached_property
    def slopes(self) -> list[Block]:
        """The errors' slopes, each divided by its channel's standard deviation."""
        weights = self.variances**-0.5
        with np.errstate(all="ignore"):
            return [block._replace(slopes=block.slopes * weights) for block in self._blocks()]

    def _pull(self, errors: Array) -> Array:
        """J'e, weighted by the channels' variances."""
        gradient, errors = np.zeros(len(self.vector)), errors * self.variances**-0.5
        for unknowns, rows, slopes in self.slopes:
            gradient[unknowns] += (
                slopes.reshape(len(unknowns), errors[rows].size) @ errors[rows].ravel()
            )
        return gradient

    def normal_equations(self) -> tuple[Array, Array]:
        """In units that make the diagonal one, and without the unknowns that press on a bound."""
        hessian, objective = np.zeros((len(self.vector),) * 2), self.objective
        with np.errstate(all="ignore"):
            for unknowns, rows, slopes in self.slopes:
                flat = slopes.reshape(len(unknowns), self.errors[rows].size)
                hessian[unknowns[:, None], unknowns] += flat @ flat.T
            gradient = self._pull(self.errors)
            pressing = np.where(
                gradient > 0, self.vector <= objective.lower, self.vector >= objective.upper
            )
            # Charging a little for each factor stops an ill-determined parameter from evaporating.
            ridge = np.where(self._logarithmic, 0.1 / self.vector**2, 0.0)
            diagonal = hessian.diagonal() + ridge
            moving = (diagonal != 0) & np.isfinite(ridge) & ~pressing & ~self._held
            self._unit = np.where(moving, diagonal**-0.5, 0.0)
            self._hessian, self._gradient = (
                hessian * self._unit * self._unit[:, None],
                gradient * self._unit,
            )
            self._hessian.flat[:: len(hessian) + 1] = 1.0
        return self._hessian, self._gradient

    def moved(self, step: Array) -> "Trial":
        """A step that runs up the side of a curved valley is bent back, with the same slopes.

        This second-order correction lets steps be far longer where parameters are strongly coupled.
        """
        trial, predicted = self._at(step), self._gradient + self._hessian @ step
        expected = -step @ (self._gradient + predicted)
        if self.loss - trial.loss > 0.75 * expected or trial.loss == np.inf or not step.any():
            return trial
        with np.errstate(all="ignore"):
            damping = max(float(-(predicted @ step) / (step @ step)), 1e-13)
            surprise = self._pull(trial.errors) * self._unit - predicted
            _, bend, failed = lapack.dposv(self._hessian + damping * np.eye(len(step)), -surprise)
            if failed or not bend @ bend < step @ step:
                return trial
        return min(trial, self._at(step + bend), key=lambda one: one.loss)

    def _at(self, step: Array) -> "Trial":
        step = step * self._unit
        with np.errstate(all="ignore"):
            change = np.minimum(
                np.maximum(step / self.vector, -_LARGEST_LOG_STEP), _LARGEST_LOG_STEP
            )
            factors = self._logarithmic & (self.vector != 0)
            vector = np.where(factors, self.vector * np.exp(change), self.vector + step)
        return Trial(self.objective, vector, self._logarithmic, self._held)

    def descend(self, iterations: int, tolerance: float) -> Minimum["Trial"]:
        """Levenberg-Marquardt from here."""
        minimum = minimise(self, iterations=iterations, tolerance=tolerance)
        for trial in (self, minimum.trial):  # searches keep many trials, and slopes are large
            vars(trial).pop("slopes", None)
        return minimum


def single_block(vector: Array, errors: Array, slopes: Callable[[], Array]) -> Evaluation:
    """The evaluation of one channel of ``errors`` (N,), with slopes (len(vector), N)."""
    return Evaluation(
        vector,
        errors[:, None],
        lambda: [Block(np.arange(len(vector)), slice(None), slopes()[:, :, None])],
    )
