"""A switched model as arrays: the layout of its regressors, its rule and its mixture."""

from typing import NamedTuple

import numpy as np

from sysident.errors import check_memory
from sysident.models.orders import Orders
from sysident.numerics.arrays import Array, Indices, Mask, dense
from sysident.numerics.gated import run_gated
from sysident.numerics.gram import lagged_rows
from sysident.numerics.markov import long_run_shares
from sysident.numerics.mode_filter import Dynamics, Record, new_belief, no_sums, run_filter

MOST_MODES = 20
MOST_REGRESSORS = 200


class Layout:
    """The regressors are past outputs, past noise, lagged inputs and a 1, in that order.

    The first two are the filter's state. ``free`` (ny, width) marks the coefficients that the
    orders allow, apart from the constant. ``measured`` are the columns that need no filter, and
    ``blocks`` the same without the constant, as `lagged_rows` takes them.
    """

    def __init__(self, orders: Orders) -> None:
        self.orders, self.ny = orders, len(orders.na)
        ny, y_lags, v_lags = self.ny, int(orders.na.max()), int(orders.nc.max())
        a, b, c = orders.masks()[:3]
        self.history = max(orders.history, v_lags)
        self.states = ny * (y_lags + v_lags)
        taps = np.argwhere(b.any(axis=0))
        self.width = self.states + len(taps) + 1
        self.input_blocks = np.column_stack([taps + np.array([ny, 0]), np.ones(len(taps), int)])
        self.blocks = np.vstack([[(i, 1, y_lags) for i in range(ny)], self.input_blocks])
        self.measured = np.r_[: ny * y_lags, self.states : self.width]
        self.shift = np.arange(self.states) - 1
        if y_lags:
            self.shift[: ny * y_lags : y_lags] = self.states + np.arange(ny)
        if v_lags:
            self.shift[ny * y_lags :: v_lags] = self.states + ny + np.arange(ny)
        tap_numbers = np.cumsum(b.any(axis=0)).reshape(b.shape[1:]) - 1
        (_, sources, a_lags), (_, *b_taps), (noises, c_lags) = map(np.nonzero, (a, b, c))
        self.owners = orders.owners()
        self.columns = np.concatenate(
            [
                sources * y_lags + a_lags - 1,
                self.states + tap_numbers[tuple(b_taps)],
                ny * y_lags + noises * v_lags + c_lags - 1,
            ]
        )
        self.signs = np.where(np.arange(len(self.owners)) < len(sources), -1.0, 1.0)
        self.free: Mask = np.zeros((ny, self.width), dtype=bool)
        self.free[self.owners, self.columns] = True

    def law(self, theta: Array, constant: Array) -> Array:
        """One mode's law (ny, width), from its coefficients as `Orders.gather` lays them out."""
        law = np.zeros((self.ny, self.width))
        law[self.owners, self.columns], law[:, -1] = self.signs * theta, constant
        return law

    def theta(self, law: Array) -> Array:
        """The inverse of `law`, without the constant."""
        return np.asarray(self.signs * law[self.owners, self.columns])

    def record(self, signals: Array, firsts: Indices | None = None) -> Record:
        """Scaled signals (ny + nu, N) for the filter. Experiments begin at ``firsts``."""
        size = signals.shape[1]
        check_memory("the regressors", float(size) * self.width, "use fewer lags or samples")
        known = dense(self.lagged(signals, self.input_blocks, ones=True))
        starts = np.zeros(size, dtype=bool)
        for first in [0] if firsts is None else firsts.tolist():
            starts[first], known[-1, first : first + self.history] = True, np.nan
        known[-1, np.isnan(known).any(axis=0)] = np.nan
        return Record(dense(signals[: self.ny]), known, starts)

    def lagged(self, signals: Array, blocks: Indices, *, ones: bool = False) -> Array:
        """The lagged signals (columns, N), with NaN from before the first sample."""
        padded = np.hstack([np.full((len(signals), self.history), np.nan), signals])
        return lagged_rows(padded, blocks, np.arange(self.history, padded.shape[1]), ones=ones).T

    def joint(self, signals: Array) -> Array:
        """The measured regressors without the constant, and then the outputs: (columns, N)."""
        return self.lagged(signals, np.vstack([self.blocks, [(i, 0, 1) for i in range(self.ny)]]))


def filter_record(dynamics: Dynamics, record: Record) -> tuple[Array, Array]:
    """Each mode's log-likelihood (modes, N), and the one-step predictions (ny, N)."""
    size = record.y.shape[1]
    scores, predictions = np.empty((len(dynamics.laws), size)), np.empty(record.y.shape)
    belief = new_belief(long_run_shares(dynamics.transitions), len(dynamics.shift))
    run_filter(dynamics, record, 0, size, False, belief, no_sums(), scores, predictions)
    return scores, predictions


def free_run(rows: Array, layout: Layout, record: Record, labels: Indices | None = None) -> Array:
    """The record's outputs, with each NaN simulated by the laws and gates in ``rows``."""
    y = record.y.copy()
    labels = np.full(y.shape[1], -1) if labels is None else labels
    nothing = np.zeros((0, 0, 0))
    run_gated(dense(rows), layout.shift, labels, record.known, y, nothing.astype(np.int64), nothing)
    return y


class Mixture(NamedTuple):
    """A Gaussian mixture of `Layout.joint`: (modes,), (modes, size) and (modes, size, size)."""

    weights: Array
    means: Array
    covariances: Array

    def scores(self, joint: Array) -> Array:
        """ln(weight × density) + constant, (modes, N); just ln(weight) where a value is missing."""
        roots = np.linalg.cholesky(self.covariances)
        levels = np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        scores = np.empty((len(roots), joint.shape[1]))
        for score, whiten, mean in zip(scores, np.linalg.inv(roots), self.means, strict=True):
            white = whiten @ joint
            white -= (whiten @ mean)[:, None]
            np.einsum("it,it->t", white, white, out=score)
        scores = -0.5 * scores - levels[:, None]
        scores[:, np.isnan(scores[0])] = 0.0
        return np.asarray(scores + np.log(self.weights)[:, None])


def softmax(scores: Array) -> tuple[Array, float]:
    """Chances (modes, N) from their logarithms, and the sum of the logarithms of the totals."""
    peaks = scores.max(axis=0)
    chances = np.exp(np.maximum(scores - peaks, -300.0))
    totals = chances.sum(axis=0)
    chances /= totals
    return chances, float(peaks.sum() + np.log(totals).sum())
