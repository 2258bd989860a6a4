"""The first rows of an FIR regression, whose lags reach back before the record.

Dropping them wastes as many samples as there are taps. Instead each earlier input is backcast by
an autoregression, and what the backcast misses counts as extra noise on those rows.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import lapack, solve_toeplitz

from sysident.data.preparation import Prepared
from sysident.models.orders import Orders
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.gram import lagged_rows

_BACKCAST_LAGS = 6
# How far the earlier inputs strayed, as a variance against the record's own. The data choose.
_UNREST = (1e-2, 1.0, 1e2, 1e5)


class EarlyRows:
    """The rows of each stretch that lack an earlier input but have all their outputs."""

    def __init__(self, prepared: Prepared, orders: Orders) -> None:
        self._prepared, self._orders, self._reach = prepared, orders, orders.history
        self._heads: list[tuple[int, int, Indices]] = []
        for start, stop in prepared.bounds.tolist():
            outputs = prepared.y[:, start : min(stop, start + self._reach)]
            measured = np.flatnonzero(~np.isnan(outputs).any(axis=0))
            if len(measured):
                self._heads.append((start, stop, measured))
        self.count = sum(len(rows) for _, _, rows in self._heads)

    @cached_property
    def _backcasts(self) -> list[tuple[Array, Array]]:
        return [_backcaster(row, self._reach) for row in self._prepared.u]

    def whitened(self, output: int, theta: Array, doubt: Array, variance: float) -> Iterator[Array]:
        """Each stretch's [regressors, target], weighted so that their noise is white.

        ``theta`` is the estimate so far, with the constant last if there is one. ``doubt`` holds
        the variances of its taps over ``variance``, which is that of the noise.
        """
        unseen, floor = self._extra_noise(output, theta / np.sqrt(variance), doubt)
        for start, stop, rows in self._heads:
            table = self._table(output, start, stop, rows)
            errors = (table[:, -1] - table[:, :-1] @ theta) / np.sqrt(variance)
            seen = unseen if len(rows) == len(unseen) else unseen[np.ix_(rows, rows)]
            factors = [lapack.dpotrf(scale * seen + np.diag(floor[rows])) for scale in _UNREST]
            valid = [factor for factor, failed in factors if not failed]
            if valid:
                best = min(valid, key=lambda factor: _deviance(factor, errors))
                yield lapack.dtrtri(best)[0].T @ table

    def _extra_noise(self, output: int, theta: Array, doubt: Array) -> tuple[Array, Array]:
        """The covariance of the earlier inputs' effect, and the variances that it adds to."""
        reach, column = self._reach, 0
        unseen, floor = np.zeros((reach, reach)), np.ones(reach)
        lags = np.arange(reach)
        for j, (_, pulse) in enumerate(self._backcasts):
            first, count = self._orders.nk[output, j], self._orders.nb[output, j]
            taps, spread = np.zeros(2 * reach + 1), np.zeros(reach + 1)
            if count:
                taps[first : first + count] = theta[column : column + count]
                spread[first : first + count] = doubt[column : column + count]
            # Row t sees the backcast's k-th innovation through the taps from lag t + k + 1 on.
            through = np.correlate(np.append(taps[1:], np.zeros(reach)), pulse)
            effect = through[lags[:, None] + lags]
            unseen += effect @ effect.T
            floor += np.cumsum(spread[:0:-1])[::-1] * (pulse @ pulse)
            column += count
        return unseen, floor

    def _table(self, output: int, start: int, stop: int, rows: Indices) -> Array:
        prepared, reach = self._prepared, self._reach
        known = prepared.u[:, start : min(stop, start + max(reach, _BACKCAST_LAGS))]
        earlier = [
            (weights[:, : len(row)] @ row[:_BACKCAST_LAGS])[::-1]
            for (weights, _), row in zip(self._backcasts, known, strict=True)
        ]
        orders = self._orders
        blocks = np.column_stack([np.arange(prepared.nu), orders.nk[output], orders.nb[output]])
        lagged = lagged_rows(
            np.hstack([earlier, known]), blocks, rows + reach, ones=prepared.offset
        )
        return np.column_stack([lagged, prepared.y[output, start + rows]])


def _deviance(factor: Array, errors: Array) -> float:
    white = lapack.dtrtrs(factor, errors, trans=1)[0]
    return float(white @ white + 2 * np.log(factor.diagonal()).sum())


def _backcaster(signal: Array, reach: int) -> tuple[Array, Array]:
    """Weights from the first samples to the earlier ones, and the backcast error's pulse response.

    Both run backwards in time from the sample before the record.
    """
    size = _BACKCAST_LAGS
    padded = np.append(signal, np.zeros(size))
    moments = np.correlate(padded, signal) / len(signal)
    moments[0] *= 1 + 1e-6
    weights = solve_toeplitz(moments[:-1], moments[1:], check_finite=False)
    band = np.tile(np.append(1.0, -weights)[:, None], reach)
    forcing = np.zeros((reach + size, size + 1))
    for k in range(size):
        forcing[k, : size - k] = weights[k:]
    forcing[0, -1] = np.sqrt(moments[0] - weights @ moments[1:])
    responses = lapack.dtbtrs(band, forcing[:reach], uplo="L")[0]
    return responses[:, :-1], responses[:, -1]
