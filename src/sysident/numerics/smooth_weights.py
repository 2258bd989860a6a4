"""Regression whose weights change smoothly along time, by banded Cholesky.

The weights minimise Σ e² plus, for each feature, its precision times a multiple of
Σ_t W² + 3ℓ²(ΔW)² + 3ℓ⁴(Δ²W)² + ℓ⁶(Δ³W)². That is a Matérn prior of length ℓ: as ℓ grows, the
weights become constant.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from sysident.numerics.arrays import Array, Indices

# A longer prior on the same knots would lose the weights' level in the rounding of ℓ⁶.
MOST_KNOTS_A_LENGTH = 64
_CHUNK = 512


def knot_count(size: int, spacing: int) -> int:
    """The coefficients of a curve over ``size`` samples: one a sample, or a cubic spline's."""
    return size if spacing == 1 else -(-size // spacing) + 3


def spline_basis(offsets: Indices, spacing: int) -> Array:
    """The weights (len(offsets), 1 or 4) of the coefficients from ``offset // spacing`` on."""
    if spacing == 1:
        return np.ones((len(offsets), 1))
    s = offsets % spacing / spacing
    r = 1 - s
    return np.column_stack([r**3, 4 - 3 * s**2 * (1 + r), 4 - 3 * r**2 * (1 + s), s**3]) / 6


def curve_values(coefficients: Array, spacing: int, times: Indices) -> Array:
    """A curve with ``coefficients`` (knots, ...) at the given samples."""
    basis = spline_basis(times, spacing).T
    shape = (-1,) + (1,) * (coefficients.ndim - 1)
    terms = (b.reshape(shape) * coefficients[times // spacing + k] for k, b in enumerate(basis))
    return np.asarray(functools.reduce(np.add, terms))


def draw_variance(rows: Array, draws: Array, spacing: int) -> Array:
    """The variance (T, K) of ``rows`` (T, K, p) times the weights, by ``draws`` of their error."""
    return np.concatenate(
        [
            np.mean((rows[times] @ curve_values(draws, spacing, times)) ** 2, axis=2)
            for times in time_chunks(len(rows))
        ]
    )


def time_chunks(size: int) -> Iterator[Indices]:
    """0..size in pieces that keep working arrays small."""
    return (np.arange(low, min(low + _CHUNK, size)) for low in range(0, size, _CHUNK))


class Solution(NamedTuple):
    """``loss`` is -2 ln(marginal likelihood), apart from a constant, at the best ``variance``."""

    loss: float
    spacing: int
    coefficients: Array
    variance: float
    squared_error: float
    factor: Array

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """Samples (knots, p, count) of the coefficients' posterior error."""
        noise = rng.standard_normal((self.coefficients.size, count)) * np.sqrt(self.variance)
        errors = lapack.dtbtrs(self.factor, noise, uplo="L", trans="T")[0]
        return np.ascontiguousarray(errors).reshape(*self.coefficients.shape, count)


class SmoothRegression:
    """``rows`` (T, K, p + 1) holds features and then the target, and zeros where one is missing.

    It stands for so many ``samples``. Knots lie at least ``finest`` samples apart.
    """

    def __init__(self, rows: Array, samples: int, finest: int) -> None:
        self.rows, self.samples, self.finest = rows, samples, finest
        self.size, self.width = len(rows), rows.shape[2] - 1
        self._normal_equations: dict[int, tuple[Array, Array]] = {}

    def solve(self, length: float, precisions: Array) -> Solution | None:
        """The weights under a prior whose variance is about the noise's over ``precisions`` (p,).

        There are none if rounding breaks the factorisation.
        """
        spacing, p = self.finest, self.width
        while length > MOST_KNOTS_A_LENGTH * spacing and spacing < self.size:
            spacing *= 2
        if spacing not in self._normal_equations:
            self._normal_equations[spacing] = self._accumulate(spacing)
        band, right = self._normal_equations[spacing]
        knots = len(right)
        prior = _penalty_band(knots, length / spacing) * (spacing / length + 1 / knots)
        band = band.copy()
        for k in range(4):
            band[:, :, k * p] += prior[k][:, None] * precisions
        factor, failed = lapack.dpbtrf(band.reshape(knots * p, -1).T, lower=1, overwrite_ab=1)
        root, broken = lapack.dpbtrf(prior, lower=1)
        if failed or broken:
            return None
        found = lapack.dpbtrs(factor, right.ravel(), lower=1)[0].reshape(knots, p)
        # From the rows: the normal equations would lose a small error in the size of the signal.
        weights = curve_values(found, spacing, np.arange(self.size))
        errors = self.rows @ np.column_stack([weights, -np.ones(self.size)])[:, :, None]
        squared_error = float(np.vdot(errors, errors))
        whitened = root[0][:, None] * found
        for k in range(1, min(4, knots)):
            whitened[:-k] += root[k, :-k, None] * found[k:]
        variance = (squared_error + (whitened**2).sum(axis=0) @ precisions) / self.samples + 1e-26
        volume = 2 * np.log(factor[0]).sum() - 2 * p * np.log(root[0]).sum()
        loss = self.samples * np.log(variance) + volume - knots * np.log(precisions).sum()
        return Solution(float(loss), spacing, found, float(variance), squared_error, factor)

    def _accumulate(self, spacing: int) -> tuple[Array, Array]:
        """The Gram matrix in LAPACK's lower band form, as (knots, p, band), and the right side."""
        p, knots = self.width, knot_count(self.size, spacing)
        basis = spline_basis(np.arange(spacing), spacing)
        # Block column i holds the blocks (i, i) to (i + 3, i), and zeros that the band reaches.
        columns, right = np.zeros((knots, 5, p, p)), np.zeros((knots, p))
        stride = spacing * max(1, _CHUNK // spacing)
        for low in range(0, self.size, stride):
            for offsets in time_chunks(min(spacing, self.size - low)):
                times = np.arange(low, min(low + stride, self.size), spacing)[:, None] + offsets
                rows = self.rows[np.minimum(times, self.size - 1)]
                rows[times >= self.size] = 0.0
                grams = (rows.swapaxes(2, 3) @ rows).reshape(*times.shape, -1)
                products = (basis[offsets, :, None] * basis[offsets, None]).reshape(
                    len(offsets), -1
                )
                shape = (len(times), basis.shape[1], basis.shape[1], p + 1, p + 1)
                sums = (products.T @ grams).reshape(shape)
                for a in range(basis.shape[1]):
                    own = slice(low // spacing + a, low // spacing + a + len(times))
                    columns[own, : basis.shape[1] - a] += sums[:, a, a:, :p, :p]
                    right[own] += sums[:, a, :, :p, p].sum(axis=1)  # the basis adds up to 1
        depth = np.arange(3 * p + 1 if spacing == 1 else 4 * p)
        across = np.arange(p)[:, None]
        band = columns.reshape(knots, 5 * p, p)[:, across + depth, across]
        return np.ascontiguousarray(band), right


def _penalty_band(knots: int, length: float) -> Array:
    """I + 3ℓ² Δ'Δ + 3ℓ⁴ Δ²'Δ² + ℓ⁶ Δ³'Δ³ in lower band form, (4, knots)."""
    band, stencil = np.zeros((4, knots)), np.ones(1)
    for order, share in enumerate((1, 3, 3, 1)[:knots]):
        scaled = share * length ** (2 * order) * stencil
        for a in range(order + 1):
            band[: order + 1 - a, a : a + knots - order] += (scaled[a] * stencil[a:])[:, None]
        stencil = np.convolve(stencil, [-1.0, 1.0])
    return band
