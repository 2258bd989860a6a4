"""What one set of data determines at a point: blind directions, combinations and covariance."""

import itertools
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cached_property

import numpy as np
from scipy import fft

from sysident.greybox.combinations import product_text, sum_text, unidentifiable_message
from sysident.greybox.innovations import PredictionError
from sysident.greybox.pool import is_white
from sysident.greybox.problem import Problem
from sysident.greybox.trial import Block, Trial, condensed, triangular
from sysident.numerics.arrays import Array, Mask

_EXACT_SLOPES, _DIFFERENCED_SLOPES = 1e-8, 1e-5  # the singular values that count as zero


class Determinacy:
    """The parameters' slopes at a trial, less what initial states and noise levels can absorb.

    A direction whose singular value is within the slopes' own error, at unit length, is blind.
    """

    def __init__(self, problem: Problem, trial: Trial) -> None:
        differenced = isinstance(trial.objective, PredictionError) or problem.system.jumps
        tolerance = _DIFFERENCED_SLOPES if differenced else _EXACT_SLOPES
        self._problem, self._trial, self._tolerance = problem, trial, tolerance
        count, weights = problem.count, trial.variances**-0.5
        self.theta, self.unexplained = trial.vector[:count], float(trial.variances.min())
        parts, squares = [], np.zeros(count)
        self._absorbed: list[Array] = []  # for each stretch, its other unknowns' share in a slope
        for blocks in self._stretches():
            table = triangular(condensed(_bounded(block.slopes) for block in blocks))
            own, others = table[:count], table[count:]
            squares += np.sum(own**2, axis=1)
            sizes = np.linalg.norm(others, axis=1)
            sizes[sizes == 0] = 1.0
            left, values, right = np.linalg.svd(others / sizes[:, None], full_matrices=False)
            kept = values > tolerance * values.max(initial=0.0)
            along = own @ right[kept].T
            self._absorbed.append(along / values[kept] @ left[:, kept].T / sizes)
            parts.append(own - along @ right[kept])
        # A slope that is only rounding error must not be blown up to unit length.
        idle = (
            np.sqrt(squares) * np.abs(self.theta)
            < 1e-13 * np.sqrt(np.prod(trial.shape)) * weights.min()
        )
        idle = (squares == 0) | (idle & ~problem.system.enters_affinely)
        self._sizes = np.where(idle, 1.0, np.sqrt(squares))
        self._units = ~idle / self._sizes
        _, values, rows = np.linalg.svd(triangular(condensed(parts)).T * self._units)
        self.rank = int(np.sum(values > tolerance))
        self._values, (self._seen, self._blind) = values[: self.rank], np.split(rows, [self.rank])

    def _stretches(self) -> Iterator[Iterator[Block]]:
        """The blocks, grouped by the unknowns that act on them."""
        groups = itertools.groupby(self._trial.blocks(), lambda block: block.unknowns.tolist())
        return (blocks for _, blocks in groups)

    def _slopes(self, directions: Array) -> Iterator[tuple[slice, Array]]:
        """Rows, and their slopes along some directions, less what other unknowns absorb."""
        for blocks, absorbed in zip(self._stretches(), self._absorbed, strict=True):
            weights = (directions * self._units) @ np.hstack([np.eye(len(absorbed)), -absorbed])
            for block in blocks:
                yield block.rows, np.tensordot(weights, _bounded(block.slopes), 1)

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
        return is_white(self._trial.errors, self._problem.y)

    def covariance(self) -> Array:
        """That of the parameters within the directions that are seen.

        Errors that are correlated in time carry less information than their number suggests, and
        then it is the sandwich estimate.
        """
        root = self._seen / self._values[:, None]
        middle = np.eye(self.rank) if self.is_white else self._coloured(root)
        measured = float(self._problem.counts.sum())
        root = root / self._sizes
        return np.asarray(root.T @ middle @ root * measured / max(measured - self._problem.size, 1))

    def _coloured(self, directions: Array) -> Array:
        """J'ΣJ, where Σ has the errors' own autocorrelation. It holds one slope at a time."""
        shape, middle = self._problem.y.shape, np.zeros((self.rank, self.rank))
        smoothed = _correlator(self._trial.errors.reshape(shape))
        for direction, row in zip(directions, middle, strict=True):
            signal = np.empty(self._trial.shape)
            for rows, slopes in self._slopes(direction[None]):
                signal[rows] = slopes[0]
            signal = smoothed(signal.reshape(shape)).reshape(self._trial.shape)
            for rows, slopes in self._slopes(directions):
                row += np.tensordot(slopes, signal[rows], 2)
        return middle


def _bounded(slopes: Array) -> Array:
    """Finite, and small enough for their squares to be."""
    if np.abs(slopes).max(initial=0.0) < 1e140:
        return slopes
    return np.asarray(np.clip(np.nan_to_num(slopes), -1e140, 1e140))


def _correlator(errors: Array) -> Callable[[Array], Array]:
    """The product with the errors' autocorrelation matrix, tapered at a quarter of the record."""
    samples, reach = len(errors), max(len(errors) / 4, 1)
    lags = int(np.ceil(reach))
    size = fft.next_fast_len(samples + lags, real=True)
    correlation = fft.irfft(np.abs(fft.rfft(errors, size, axis=0)) ** 2, size, axis=0)[:lags]
    correlation = correlation * (1 - np.arange(lags) / reach)[:, None] / (correlation[0] + 1e-300)
    spectrum = 2 * fft.rfft(correlation, size, axis=0).real - correlation[0]

    def product(signal: Array) -> Array:
        transform = fft.rfft(signal, size, axis=0)
        transform *= spectrum
        return np.asarray(fft.irfft(transform, size, axis=0)[:samples])

    return product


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
