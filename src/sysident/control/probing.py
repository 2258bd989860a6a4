"""GPC's start on a plant that it does not know: move the inputs until their effect shows."""

import numpy as np

from sysident.numerics.arrays import Array, Indices
from sysident.numerics.linalg import solve_least_squares

_STAGES = 10  # the default size doubles at each
_FIRST_SHARE, _LAST_SHARE, _FIRST_SIZE = 0.05, 0.4, 0.1  # of the limits' span; or with no limits
_EVIDENCE = 100.0  # an input's effect is known to 10% once it explains this many noise variances


class Probing:
    """A random test signal about the input ``centre``, and the ``log`` of what the plant did.

    ``taps`` are the model's regressors. ``count`` holds the number of samples so far, and is zero
    while no test runs.
    """

    def __init__(self, taps: Indices, nu: int, ny: int, size: Array | None, seed: int) -> None:
        self._taps, self._ny, self._size = taps, ny, size
        self._history = int(taps[:, 1].max())
        self._stage = self._history + 2 * len(taps) + 8
        self.log = np.zeros((_STAGES * self._stage, ny + nu))
        self.centre, self.count = np.zeros(nu), np.zeros(1, dtype=np.int64)
        rng = np.random.default_rng(seed)
        # Runs of about three samples reach a slow plant better than white noise does.
        signs = (-1.0) ** (rng.random((len(self.log), nu)) < 1 / 3).cumsum(axis=0)
        self._signal = signs * rng.uniform(0.6, 1.0, signs.shape)

    def next_input(self, u: Array, y: Array, limits: Array) -> Array | None:
        """The next test input, after the input ``u`` and the measurement ``y``; None at the end."""
        count, ny, (low, high) = int(self.count.item()), self._ny, limits
        if count:
            self.log[count - 1, ny:] = u
        else:
            self.centre[:] = u
        self.log[count, :ny] = y
        if count + 1 == len(self.log) or self._is_evident(self.log[: count + 1]):
            self.count[:] = 0
            return None
        self.count += 1
        size, span, growth = self._size, high - low, 2.0 ** (count // self._stage)
        if size is None:
            share = min(_FIRST_SHARE * growth, _LAST_SHARE)
            size = np.where(np.isfinite(span), share * span, _FIRST_SIZE * growth)
        size = np.minimum(size, span / 2)
        return np.asarray(self.centre.clip(low + size, high - size) + size * self._signal[count])

    def skip(self, u: Array) -> None:
        """Leave a gap for a missing sample. A long outage counts only as far as the lags reach."""
        count, ny = int(self.count.item()), self._ny
        latest = self.log[max(count - self._history, 0) : count, :ny]
        if count + 1 < len(self.log) and np.isfinite(latest).any():
            self.log[count - 1, ny:], self.log[count, :ny] = u, np.nan
            self.count += 1

    def _is_evident(self, log: Array) -> bool:
        """Whether each input lowers some output's residual enough, in a linear regression."""
        (channels, lags), rows = self._taps.T, np.arange(self._history, len(log))
        table = np.hstack([log[rows[:, None] - lags, channels], log[rows, : self._ny]])
        table = table[np.isfinite(table).all(axis=1)]
        freedom = len(table) - len(lags) - 1
        if freedom < 3:
            return False
        table -= table.mean(axis=0)
        table /= np.abs(table).max(axis=0) + 1e-300
        regressors, outputs = table[:, : len(lags)], table[:, len(lags) :]

        def residuals(columns: Array) -> Array:
            errors = outputs - columns @ solve_least_squares(columns, outputs)[0]
            return np.asarray(np.square(errors).sum(axis=0) + 1e-20)

        whole = residuals(regressors)
        # Few degrees of freedom can understate the noise, so they must show more.
        needed = 1 + _EVIDENCE * (1 + 30 / freedom**2) / freedom
        inputs = np.unique(channels[channels >= self._ny])
        return all((residuals(regressors[:, channels != c]) > needed * whole).any() for c in inputs)
