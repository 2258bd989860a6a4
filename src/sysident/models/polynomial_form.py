"""The observer-form realisation of a polynomial model."""

from typing import NamedTuple

import numpy as np

from sysident.errors import check_memory
from sysident.models.coefficients import first_nonzero, last_nonzero
from sysident.models.realisation import Realisation
from sysident.numerics.arrays import Array, Complex


class Coefficients(NamedTuple):
    """A is (ny, ny, ·), B and F are (ny, nu, ·), C and D are (ny, ·)."""

    A: Array
    B: Array
    C: Array
    D: Array
    F: Array

    def poles(self) -> Complex:
        """The roots of det A and of every F, without those at the origin."""
        ny, degree = len(self.A), self.A.shape[2] - 1
        roots = [np.roots(f) for row in self.F for f in row if f[1:].any()]
        if degree:
            companion = np.eye(ny * degree, k=ny)
            companion[:, :ny] = -self.A[:, :, 1:].transpose(2, 0, 1).reshape(-1, ny)
            roots.append(np.linalg.eigvals(companion))
        poles = np.concatenate([np.zeros(0, dtype=complex), *roots])
        return np.asarray(poles[np.abs(poles) > 1e-12])


def slowest_path(own: Array, F: Array) -> int | None:
    """The input whose F comes closest to integrating; None if the output's ``own`` A is closer."""
    if not F[:, 1:].any():
        return None
    nearness = [np.abs(np.roots(p) - 1).min(initial=np.inf) for p in (own, *F)]
    slowest = int(np.argmin(nearness))
    return slowest - 1 if slowest else None


def realise(model: Coefficients, drift: Array, lags: Array, *, as_taps: bool) -> Realisation:
    """One chain of states for each output, for each F, and for each D.

    ``lags`` (ny, nu) delays B further. With ``as_taps``, the dead time that all paths of an input
    share becomes its tap's lag; otherwise it lengthens the chains.
    """
    A, B, C, D, F = model
    ny, nu, _ = B.shape
    live, shifts = B.any(axis=2), lags.astype(np.int64)
    onsets = np.where(live, first_nonzero(B) + shifts, np.iinfo(np.int64).max)
    shared = np.maximum(onsets.min(axis=0) - 1, 0) * live.any(axis=0) * as_taps
    shifts = (shifts - shared) * live
    degrees, has_f, has_d = last_nonzero(B) + shifts, last_nonzero(F) > 0, last_nonzero(D) > 0
    direct = np.where(has_f, 0, degrees).max(axis=1, initial=0)
    own = np.max(
        [last_nonzero(A).max(axis=1), direct, last_nonzero(C) * ~has_d, drift != 0], axis=0
    )
    paths = np.maximum(last_nonzero(F), degrees) * has_f
    noises = np.maximum(last_nonzero(C), last_nonzero(D)) * has_d
    chains = _Chains(np.concatenate([own, paths.ravel(), noises]), nu, ny)
    outputs = np.zeros((ny, chains.width))
    for i in range(ny):
        slowest = slowest_path(A[i, i], F[i]) if drift[i] else None
        terms = []
        for j in range(nu):
            b = np.concatenate([np.zeros(max(shifts[i, j], 0)), B[i, j, max(-shifts[i, j], 0) :]])
            term = (b, chains.input(j))
            if has_f[i, j]:
                constant = drift[i] * (j == slowest)
                term = (np.ones(1), chains.divide(ny + i * nu + j, term, F[i, j], constant))
            terms.append(term)
        term = (C[i], chains.noise(i))
        terms.append(
            (np.ones(1), chains.divide(ny + ny * nu + i, term, D[i])) if has_d[i] else term
        )
        outputs[i] = chains.feed(i, terms, drift[i] * (slowest is None))
    for i, other in np.ndindex(ny, ny):
        chains.feed_back(i, A[i, other], outputs[other])
    order, states = chains.order, chains.rows
    x, u, e = slice(order), slice(order, order + nu), slice(order + nu, -1)
    matrices = states[:, x], states[:, u], outputs[:, x], outputs[:, u], states[:, e], states[:, -1]
    return Realisation(*matrices, np.arange(nu), 1.0 * shared, nu, int(noises.sum()))


class _Chains:
    """Shift registers under construction. A signal is a row of weights on [x, u, e, 1]."""

    def __init__(self, lengths: np.ndarray, nu: int, ny: int) -> None:
        self.lengths, self.starts = lengths, np.cumsum(lengths) - lengths
        self.order, self._nu = int(lengths.sum()), nu
        self.width = self.order + nu + ny + 1
        check_memory("the model's states", 4.0 * self.order * self.width, "use lower orders")
        self.rows = np.eye(self.order, self.width, k=1)
        self.rows[(self.starts + lengths - 1)[lengths > 0]] = 0.0

    def input(self, index: int) -> Array:
        return np.eye(1, self.width, self.order + index).ravel()

    def noise(self, index: int) -> Array:
        return self.input(self._nu + index)

    def feed(self, chain: int, terms: list[tuple[Array, Array]], constant: float) -> Array:
        """The signal Σ polynomial(q) · signal, whose past the chain holds."""
        total = np.zeros(self.width)
        if self.lengths[chain]:
            total[self.starts[chain]] = 1.0
            self.rows[self.starts[chain], -1] = constant
        for polynomial, signal in terms:
            total += polynomial[0] * signal
            self.feed_back(chain, -polynomial, signal)
        return total

    def feed_back(self, chain: int, polynomial: Array, signal: Array) -> None:
        """Subtract (polynomial(q) - its first coefficient) · signal from the chain's signal."""
        later, start = polynomial[1 : self.lengths[chain] + 1], self.starts[chain]
        self.rows[start : start + len(later)] -= np.outer(later, signal)

    def divide(
        self, chain: int, term: tuple[Array, Array], denominator: Array, constant: float = 0.0
    ) -> Array:
        """The signal polynomial(q)/denominator(q) · signal."""
        quotient = self.feed(chain, [term], constant)
        self.feed_back(chain, denominator, quotient)
        return quotient
