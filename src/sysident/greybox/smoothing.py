"""Measured signals and their derivatives on an even grid, and windows to integrate them against."""

from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Polynomial

from sysident.greybox.dynamics import Stretch
from sysident.numerics.arrays import Array

_DEGREE = 5


def smoothing_spline(times: Array, values: Array) -> Any:
    """The least-squares quintic spline with the knots that cross-validation prefers."""
    from scipy.interpolate import make_lsq_spline

    best, least, pieces, centre = None, np.inf, 1, values.mean()
    while best is None or pieces + _DEGREE <= len(times) / 2:
        inner = times[np.linspace(0, len(times) - 1, pieces + 1).astype(int)]
        spline = make_lsq_spline(
            times, values - centre, np.pad(inner, _DEGREE, "edge"), _DEGREE, method="norm-eq"
        )
        score = (
            np.sum((spline(times) + centre - values) ** 2)
            / (len(times) - 1.4 * (pieces + _DEGREE)) ** 2
        )
        if best is None or score < least:
            best, least = spline, score
        pieces *= 2
    best.c += centre
    return best


class Signals:
    """A stretch at the midpoints of an even grid, where a held input has one clear value."""

    def __init__(self, stretch: Stretch) -> None:
        self._stretch, measured = stretch, ~np.isnan(stretch.y)
        first = max(int(np.argmax(column)) for column in measured.T)
        last = len(measured) - max(int(np.argmax(column[::-1])) for column in measured.T) - 1
        usable = measured.sum(axis=0).min() >= 12 and last > first
        edges, self.step = np.linspace(
            stretch.times[first], stretch.times[last], max(last - first, 1) + 1, retstep=True
        )
        self.times = (edges[1:] + edges[:-1])[: len(edges) * usable] / 2
        self._spline = cache(self._fit_spline)

    def _samples(self, output: int) -> tuple[Array, Array]:
        kept = ~np.isnan(self._stretch.y[:, output])
        return self._stretch.times[kept], self._stretch.y[kept, output]

    def _fit_spline(self, output: int) -> Any:
        return smoothing_spline(*self._samples(output))

    def output(self, index: int, order: int) -> Array:
        """The output as measured, or its derivative from a spline."""
        if order:
            return np.asarray(self._spline(index)(self.times, order))
        return np.asarray(np.interp(self.times, *self._samples(index)))

    def input(self, index: int) -> Array:
        times, values = self._stretch.times, self._stretch.u[:, index]
        if self._stretch.ramped:
            return np.asarray(np.interp(self.times, times, values))
        return np.asarray(values[np.searchsorted(times, self.times, side="right") - 1])

    def windowed(self, signal: Array, order: int, half_width: int, smoothness: int) -> Array:
        """∫ φ · d^order signal/dt^order over overlapping windows, by parts."""
        if len(signal) < 2 * half_width:
            return np.zeros(0)
        weights = _window(order, half_width, smoothness) / (-half_width * self.step) ** order
        views = np.lib.stride_tricks.sliding_window_view(
            signal - signal.mean() * bool(order), 2 * half_width
        )
        # A matrix product would copy the overlapping windows.
        return np.asarray(np.einsum("ij,j->i", views[:: max(half_width // 3, 1)], weights))


@cache
def _window(order: int, half_width: int, smoothness: int) -> Array:
    """The mean over each cell of a derivative of φ = (1 - s²)^smoothness."""
    integral = (Polynomial([1, 0, -1]) ** smoothness).integ().deriv(order)
    return np.asarray(np.diff(integral(np.linspace(-1, 1, 2 * half_width + 1))))
