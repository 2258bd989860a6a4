"""Missing outputs for methods that need complete rows: use those, or else fill in by EM."""

from dataclasses import replace

import numpy as np

from sysident.data.preparation import Prepared, row_count, runs_mask
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.gram import lagged_factor, run_rows
from sysident.numerics.linalg import solve_least_squares, symmetric_power

_ENOUGH_COMPLETE = 0.3  # of the rows whose own outputs were measured
_MOST_ITERATIONS, _MOST_LAGS = 60, 12


def complete_rows(prepared: Prepared, blocks: Indices) -> tuple[Prepared, Indices]:
    """The data and the runs to regress on: the complete rows, or all those of a filled-in copy.

    The data come back as the same object unless they were filled in.
    """
    runs = prepared.complete_runs(blocks)
    if not prepared.has_gaps:
        return prepared, runs
    measured = row_count(prepared.complete_runs(np.array([(i, 0, 1) for i in range(prepared.ny)])))
    has_output_lags = (blocks[blocks[:, 0] < prepared.ny, 1:].sum(axis=1) > 1).any()
    enough = row_count(runs) >= max(_ENOUGH_COMPLETE * measured, 3 * int(blocks[:, 2].sum()))
    if enough or (not has_output_lags and row_count(runs)):
        return prepared, runs
    filled = filled_in(prepared, int((blocks[:, 1] + blocks[:, 2] - 1).max()))
    return filled, filled.complete_runs(blocks)


def filled_in(prepared: Prepared, input_lags: int = 0, seed: int = 0) -> Prepared:
    """A copy in which each missing output is drawn from its distribution given all the data.

    Stochastic EM alternates an ARX fit with the draw. Unlike interpolated or expected values,
    draws have the plant's own noise, so a regression on them is not biased.
    """
    if not prepared.has_gaps:
        return prepared
    ny, nu, signals = prepared.ny, prepared.nu, prepared.signals.copy()
    inside = runs_mask(prepared.bounds, signals.shape[1])
    times, channels = np.nonzero(np.isnan(prepared.y.T) & inside[:, None])
    for row in signals[:ny]:
        known = ~np.isnan(row)
        row[~known] = np.interp(np.flatnonzero(~known), np.flatnonzero(known), row[known])
    filled = replace(prepared, signals=signals, has_gaps=False)
    measured = prepared.samples - int(np.bincount(channels).max())
    shortest = prepared.samples // (3 * len(prepared.bounds))
    lags = max(1, min(_MOST_LAGS, measured // (15 * (ny + nu)), shortest))
    reach = max(lags, min(input_lags, measured // (4 * max(nu, 1)), shortest))
    blocks = np.array(
        [(i, 1, lags) for i in range(ny)]
        + [(ny + j, 0, reach + 1) for j in range(nu)]
        + [(i, 0, 1) for i in range(ny)]
    )
    runs = filled.complete_runs(blocks)
    prepared.require_rows(min(measured, row_count(runs)), int(blocks[:, 2].sum()))
    smoother = _Smoother(signals, blocks, runs, times, channels, seed)
    previous = np.inf
    for _ in range(_MOST_ITERATIONS):
        level = smoother.step()
        if abs(previous - level) < 2e-3:
            break
        previous = level
    return filled


class _Smoother:
    """One step of EM at a time, changing the missing entries of ``signals`` in place."""

    def __init__(
        self,
        signals: Array,
        blocks: Indices,
        runs: Indices,
        times: Indices,
        channels: Indices,
        seed: int,
    ) -> None:
        self.signals, self.blocks, self.runs = signals, blocks, runs
        self.times, self.channels, self.guess = times, channels, signals[channels, times]
        self.ny, self.lags = int((blocks[:, 1] == 1).sum()), int(blocks[0, 2])
        self.rows = run_rows(runs)
        self.noise = np.random.default_rng(seed).standard_normal((len(self.rows), self.ny))
        places = np.full(signals.shape[1] + self.lags, -1)
        places[self.rows] = np.arange(len(self.rows))
        self.touched = places[times[:, None] + np.arange(self.lags + 1)]

    def step(self) -> float:
        """Refit, redraw, and return the logarithm of the residuals' size."""
        from scipy.linalg import solveh_banded
        from scipy.sparse import csr_array, tril

        ny, lags = self.ny, self.lags
        factor = lagged_factor(self.signals, self.blocks, self.runs, ones=True)
        regressors, targets = (
            np.delete(factor, np.s_[-ny - 1 : -1], axis=1),
            factor[:, -ny - 1 : -1],
        )
        theta = solve_least_squares(regressors, targets, 1e-7)[0]
        spread = targets - regressors @ theta
        covariance = spread.T @ spread / (len(self.rows) - len(theta))
        whiten = symmetric_power(covariance, -0.5, max(1e-20, 1e-9 * np.trace(covariance)))
        weights = np.concatenate(
            [np.eye(ny)[:, None], -theta[: ny * lags].reshape(ny, lags, ny)], axis=1
        )
        values = (weights @ whiten)[self.channels]  # (missing, lag, equation)
        unknown, lag = np.nonzero(self.touched >= 0)
        equations = (ny * self.touched[unknown, lag][:, None] + np.arange(ny)).ravel()
        shape = (len(self.times), self.noise.size)
        effect = csr_array(
            (values[unknown, lag].ravel(), (unknown.repeat(ny), equations)), shape=shape
        )
        lower = tril(effect @ effect.T, format="coo")
        band = np.zeros((int((lower.row - lower.col).max(initial=0)) + 1, len(self.times)))
        band[lower.row - lower.col, lower.col] = lower.data
        # A weak pull towards the first guess holds values that no equation fixes.
        band[0] += 1.0 + 1e-12 * band[0].max()
        current = self.signals[self.channels, self.times]
        pull = effect @ (self._errors(theta) @ whiten + self.noise).ravel() + current - self.guess
        self.signals[self.channels, self.times] = current - solveh_banded(band, pull, lower=True)
        return float(np.log(np.diag(covariance) + 1e-20).sum())

    def _errors(self, theta: Array) -> Array:
        errors, start = self.signals[: self.ny, self.rows].T - theta[-1], 0
        for channel, first, count in self.blocks[: -self.ny].tolist():
            for error, taps in zip(errors.T, theta[start : start + count].T, strict=True):
                error -= np.convolve(self.signals[channel], taps)[self.rows - first]
            start += count
        return np.asarray(errors)
