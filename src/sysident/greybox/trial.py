"""A point in any grey-box search, for the shared optimiser: bounds, signs and several outputs."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import lapack

from sysident.numerics.arrays import Array, Indices, Mask
from sysident.numerics.optimiser import Minimum, minimise

_LARGEST_LOG_STEP = 2.0
_NEGLIGIBLE = 1e-6  # the gain of a step of a thousandth of a standard error
_MOST_KEPT = 40_000  # errors; on a longer record, they and their slopes are worked out when needed


class Block(NamedTuple):
    """Some ``rows`` of the ``errors``, and their ``slopes`` (len(unknowns), samples, channels)."""

    unknowns: Indices
    rows: slice
    errors: Array
    slopes: Array


class Evaluation(NamedTuple):
    """``errors`` (samples, channels), zero where missing, at a possibly improved ``vector``."""

    vector: Array
    errors: Array
    blocks: Callable[[], Iterable[Block]]


class Objective(Protocol):
    """Errors of about unit size, with ``counts`` values in each channel, for bounded unknowns.

    Below the variance ``floor``, errors are rounding. The last ``extra`` unknowns are logarithms.
    """

    lower: Array
    upper: Array
    counts: Array
    floor: float
    extra: int = 0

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
            self.vector, errors, self._blocks = objective.evaluate(inside)
            squares = np.einsum("ij,ij->j", errors, errors)
            self.variances = squares / np.maximum(objective.counts, 1) + objective.floor
            loss = float(objective.counts @ np.log(self.variances))
        self.loss = loss if np.isfinite(loss) else np.inf
        self.shape, self._is_long = errors.shape, errors.size > _MOST_KEPT
        self._errors: Array | None = errors
        self._kept: list[Block] | None = None

    @property
    def errors(self) -> Array:
        """(samples, channels), zero where missing."""
        return self.objective.evaluate(self.vector).errors if self._errors is None else self._errors

    def blocks(self) -> Iterable[Block]:
        """The errors and their slopes, each divided by its channel's standard deviation."""
        if self._is_long:
            self.forget()
            return self._weighted()
        self._kept = self._kept or list(self._weighted())
        return self._kept

    def _weighted(self) -> Iterator[Block]:
        weights = self.variances**-0.5
        for unknowns, rows, errors, slopes in self._blocks():
            yield Block(unknowns, rows, errors * weights, slopes * weights)

    def _pull(self, errors: Array) -> Array:
        """J'e for other errors, weighted by the channels' variances."""
        gradient, weights = np.zeros(len(self.vector)), self.variances**-0.5
        for unknowns, rows, own, slopes in self.blocks():
            flat = slopes.reshape(len(unknowns), own.size)
            gradient[unknowns] += flat @ (errors[rows] * weights).ravel()
        return gradient

    def normal_equations(self) -> tuple[Array, Array]:
        """In units that make the diagonal one, and without the unknowns that press on a bound."""
        size, objective = len(self.vector), self.objective
        hessian, gradient = np.zeros((size, size)), np.zeros(size)
        with np.errstate(all="ignore"):
            for unknowns, _, errors, slopes in self.blocks():
                flat = slopes.reshape(len(unknowns), errors.size)
                hessian[unknowns[:, None], unknowns] += flat @ flat.T
                gradient[unknowns] += flat @ errors.ravel()
            pressing = np.where(
                gradient > 0, self.vector <= objective.lower, self.vector >= objective.upper
            )
            # Charging a little for each factor stops an ill-determined parameter from evaporating.
            ridge = np.where(self._logarithmic, 0.1 / self.vector**2, 0.0)
            ridge[size - objective.extra :] = 0.1
            diagonal = hessian.diagonal() + ridge
            moving = (diagonal != 0) & np.isfinite(ridge) & ~pressing & ~self._held
            self._unit = np.where(moving, diagonal**-0.5, 0.0)
            self._hessian = hessian * self._unit * self._unit[:, None]
            self._gradient = gradient * self._unit
            self._hessian.flat[:: len(hessian) + 1] = 1.0
        return self._hessian, self._gradient

    def moved(self, step: Array) -> Trial:
        """A step that runs up the side of a curved valley is bent back, with the same slopes.

        This second-order correction lets steps be far longer where parameters are strongly coupled.
        """
        predicted = self._gradient + self._hessian @ step
        expected = -step @ (self._gradient + predicted)
        if expected < _NEGLIGIBLE:
            return self
        trial = self._at(step)
        if self.loss - trial.loss > 0.75 * expected or trial.loss == np.inf:
            return trial
        with np.errstate(all="ignore"):
            damping = max(float(-(predicted @ step) / (step @ step)), 1e-13)
            surprise = self._pull(trial.errors) * self._unit - predicted
            _, bend, failed = lapack.dposv(self._hessian + damping * np.eye(len(step)), -surprise)
            if failed or not bend @ bend < step @ step:
                return trial
        return min(trial, self._at(step + bend), key=lambda one: one.loss)

    def _at(self, step: Array) -> Trial:
        step = step * self._unit
        with np.errstate(all="ignore"):
            change = np.minimum(
                np.maximum(step / self.vector, -_LARGEST_LOG_STEP), _LARGEST_LOG_STEP
            )
            factors = self._logarithmic & (self.vector != 0)
            vector = np.where(factors, self.vector * np.exp(change), self.vector + step)
        return Trial(self.objective, vector, self._logarithmic, self._held)

    def descend(self, iterations: int, tolerance: float) -> Minimum[Trial]:
        """Levenberg-Marquardt from here."""
        return minimise(self, iterations=iterations, tolerance=tolerance)

    def forget(self) -> None:
        """Free the slopes, and a long record's errors. They can be worked out again."""
        self._kept, self._errors = None, None if self._is_long else self._errors


def single_block(vector: Array, errors: Array, slopes: Callable[[], Array]) -> Evaluation:
    """The evaluation of one channel of ``errors`` (N,), with slopes (len(vector), N)."""
    return Evaluation(
        vector,
        errors[:, None],
        lambda: [Block(np.arange(len(vector)), slice(None), errors[:, None], slopes()[:, :, None])],
    )


def condensed(parts: Iterable[Array]) -> Array:
    """k signals that come in parts (k, ...), as k short rows with the same inner products."""
    return functools.reduce(
        lambda earlier, part: np.hstack([triangular(earlier), part]),
        (part.reshape(len(part), math.prod(part.shape[1:])) for part in parts),
    )


def triangular(signals: Array) -> Array:
    """The lower triangle whose rows have the same inner products as those of ``signals``."""
    return np.asarray(np.linalg.qr(signals.T, mode="r")).T
