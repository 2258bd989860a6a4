"""What one set of data determines at a point: blind directions, combinations and covariance."""

from fractions import Fraction
from functools import cached_property

import numpy as np
from scipy import fft
from scipy.linalg import orth

from sysident.greybox.combinations import product_text, sum_text, unidentifiable_message
from sysident.greybox.pool import is_white
from sysident.greybox.problem import Problem
from sysident.greybox.trial import Trial
from sysident.numerics.arrays import Array, Mask


class Determinacy:
    """The parameters' slopes at a trial, less what initial states and noise levels can absorb.

    A direction whose singular value is below ``tolerance``, on slopes of unit length, is blind.
    """

    def __init__(self, problem: Problem, trial: Trial, tolerance: float) -> None:
        self._problem, self._trial, self._tolerance = problem, trial, tolerance
        count, weights = problem.count, trial.variances**-0.5
        self.theta, self.unexplained = trial.vector[:count], float(trial.variances.min())
        self._slopes, squares = np.zeros((count, *trial.errors.shape)), np.zeros(count)
        for _, rows, slopes in trial.slopes:
            finite = np.clip(np.nan_to_num(slopes), -1e140, 1e140)  # so that squares stay finite
            flat = finite.reshape(len(slopes), trial.errors[rows].size)
            own, others = flat[:count], flat[count:]
            squares += np.sum(own**2, axis=1)
            sizes = np.linalg.norm(others, axis=1)
            if sizes.any():
                basis = orth(others[sizes > 0].T / sizes[sizes > 0], tolerance)
                own = own - own @ basis @ basis.T
            self._slopes[:, rows] = own.reshape(slopes[:count].shape)
        # A slope that is only rounding error must not be blown up to unit length.
        idle = (
            np.sqrt(squares) * np.abs(self.theta)
            < 1e-13 * np.sqrt(trial.errors.size) * weights.min()
        )
        idle = (squares == 0) | (idle & ~np.array(problem.system.enters_affinely, dtype=bool))
        self._sizes = np.where(idle, np.inf, np.sqrt(squares))
        self._slopes /= self._sizes[:, None, None]
        self._sizes[idle] = 1.0
        columns = self._slopes.reshape(count, trial.errors.size).T
        _, values, rows_ = np.linalg.svd(np.linalg.qr(columns, mode="r"))
        self.rank = int(np.sum(values > tolerance))
        self._values, self._seen, self._blind = (
            values[: self.rank],
            rows_[: self.rank],
            rows_[self.rank :],
        )

    @cached_property
    def unidentifiable(self) -> Mask:
        """The parameters that move along a blind direction."""
        return np.asarray(np.linalg.norm(self._blind, axis=0) > np.sqrt(self._tolerance) / 3)

    @cached_property
    def combinations(self) -> list[str]:
        """The identifiable products and sums of the unidentifiable parameters."""
        lost = self.unidentifiable
        names = np.array(self._problem.equations.parameters)[lost].tolist()
        blind = self._blind[:, lost]
        seen = np.linalg.svd(blind)[2][len(blind) :] if len(blind) else blind
        rows = _echelon(seen)
        found = []
        for row in rows * self._sizes[lost]:
            text = product_text(_fractions(row * self.theta[lost]), names)
            found.append(text or sum_text(_fractions(row), names))
        return [text for text in found if text]

    def message(self) -> str:
        """The unidentifiable parameters and their combinations, in words."""
        names = np.array(self._problem.equations.parameters)[self.unidentifiable].tolist()
        return unidentifiable_message(
            names, self.combinations, max(len(names) - len(self._blind), 0)
        )

    @cached_property
    def is_white(self) -> bool:
        errors = self._trial.errors.reshape(self._problem.y.shape)
        return is_white(errors, ~np.isnan(self._problem.y))

    def covariance(self) -> Array:
        """That of the parameters within the directions that are seen.

        Errors that are correlated in time carry less information than their number suggests, and
        then it is the sandwich estimate.
        """
        root = self._seen / self._values[:, None]
        middle = np.eye(self.rank)
        if not self.is_white:
            slopes = np.tensordot(root, self._slopes, 1).reshape(self.rank, *self._problem.y.shape)
            errors = self._trial.errors * self._trial.variances**-0.5
            middle = _coloured(slopes, errors.reshape(self._problem.y.shape))
        measured = float(self._problem.counts.sum())
        root = root / self._sizes
        return np.asarray(root.T @ middle @ root * measured / max(measured - self._problem.size, 1))


def _coloured(slopes: Array, errors: Array) -> Array:
    """J'ΣJ, where Σ has the errors' own autocorrelation, tapered at a quarter of the record."""
    samples = len(errors)
    size = fft.next_fast_len(2 * samples, real=True)
    correlation = fft.irfft(np.abs(fft.rfft(errors, size, axis=0)) ** 2, size, axis=0)
    lags = np.minimum(np.arange(size), size - np.arange(size))
    taper = np.maximum(1 - lags / max(samples / 4, 1), 0.0)
    spectrum = fft.rfft(correlation * taper[:, None] / (correlation[0] + 1e-300), axis=0).real
    middle = np.empty((len(slopes), len(slopes)))
    for k, slope in enumerate(slopes):
        filtered = fft.irfft(fft.rfft(slope, size, axis=0) * spectrum, size, axis=0)[:samples]
        middle[k] = np.tensordot(slopes, filtered, 2)
    return middle


def _echelon(rows: Array) -> Array:
    """The reduced row echelon form of orthonormal rows."""
    rows, done = rows.copy(), 0
    for column in range(rows.shape[1]):
        if done < len(rows) and np.abs(rows[done:, column]).max() > 1e-4:
            best = done + int(np.argmax(np.abs(rows[done:, column])))
            pivot, rows[best] = rows[best] / rows[best, column], rows[done]
            rows -= np.outer(rows[:, column], pivot)
            rows[done], done = pivot, done + 1
    return np.where(np.abs(rows) > 1e-4, rows, 0.0)


def _fractions(row: Array) -> list[Fraction | None]:
    """Each entry over the first, as a small fraction where it is one."""
    if not row.any():
        return [None]
    ratios = (row / row[np.argmax(row != 0)]).tolist()
    nearest = [Fraction(ratio).limit_denominator(6) for ratio in ratios]
    return [
        n if abs(n - r) <= 1e-4 * abs(r) else None for n, r in zip(nearest, ratios, strict=True)
    ]
