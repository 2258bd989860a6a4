"""Least squares on terms that every stretch of a record has its own weights for."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from sysident.numerics.arrays import Array, Indices, Mask
from sysident.numerics.compiled import vector_kernel


def ridge_solve(gram: Array, right: Array) -> Array:
    """gram⁻¹ right, for one Gram matrix or a stack of them.

    A trace of ridge keeps a fit smooth in its parameters where two regressors coincide; dropping
    one by rank would make it jump.
    """
    gram, size = gram.copy(), gram.shape[-1]
    diagonal = gram.reshape(-1, size * size)[:, :: size + 1]
    diagonal += 1e-12 * diagonal + 1e-100
    if gram.size == size * size:
        solved = lapack.dposv(gram.reshape(size, size), right.reshape(size, -1))[1]
        return np.asarray(solved.reshape(right.shape))
    return right / gram if size == 1 else np.asarray(np.linalg.solve(gram, right))


@vector_kernel
def _overlaps(
    terms: Array, reach: Indices, runs: Indices, used: Mask, signals: Array, by_age: bool
) -> Array:
    out = np.zeros((len(runs), len(terms), len(signals)))
    for s in range(len(runs)):
        start = np.uint64(runs[s, 0])
        origin = np.uint64(0) if by_age else start
        for a in range(len(terms)):
            for k in range(len(signals)):
                total, count = 0.0, min(reach[a], runs[s, 1] - runs[s, 0])
                for t in range(np.uint64(min(count, reach[k]) if by_age else count)):
                    total += terms[a, t] * signals[k, origin + t] * used[start + t]
                out[s, a, k] = total
    return out


@vector_kernel
def _subtract(
    terms: Array, reach: Indices, runs: Indices, used: Mask, weights: Array, signals: Array
) -> None:
    for s in range(len(runs)):
        start = np.uint64(runs[s, 0])
        for k in range(len(signals)):
            for a in range(len(terms)):
                weight = weights[s, a, k]
                for t in range(np.uint64(min(reach[a], runs[s, 1] - runs[s, 0]))):
                    signals[k, start + t] -= weight * terms[a, t] * used[start + t]


class Spans(NamedTuple):
    """The (start, stop) ``runs`` of a record, and the samples in them that are ``used``."""

    runs: Indices
    used: Mask
    unused: Indices

    @classmethod
    def of(cls, runs: Indices, used: Mask) -> Spans:
        """Without the runs that have no used sample."""
        kept = np.logical_or.reduceat(used, runs[:, 0]) if len(runs) else np.zeros(0, bool)
        return cls(runs[kept], used, np.flatnonzero(~used))

    @property
    def rows(self) -> int:
        return len(self.used) - len(self.unused)

    def subtract(self, terms: Array, reach: Indices, weights: Array, signals: Array) -> None:
        """Take from ``signals`` the ``terms`` (terms, age), by ``weights`` (runs, terms, signals).

        Each term is zero past its ``reach``.
        """
        _subtract(terms, reach, self.runs, self.used, np.ascontiguousarray(weights), signals)


class OwnTerms:
    """``terms`` (terms, age) that begin anew with each run, and are zero past their ``reach``."""

    def __init__(self, terms: Array, reach: Indices, spans: Spans) -> None:
        self._terms, self._spans = (terms, reach), spans
        self._grams = _overlaps(terms, reach, spans.runs, spans.used, terms, True)

    def remove_from(self, signals: Array) -> Array:
        """Leave in ``signals`` what the terms cannot fit, and zero at the unused samples.

        The result is the terms' weights, (runs, terms, signals).
        """
        spans = self._spans
        signals[:, spans.unused] = 0.0
        weights = _overlaps(*self._terms, spans.runs, spans.used, signals, False)
        if weights.size:
            weights = ridge_solve(self._grams, weights)
            spans.subtract(*self._terms, weights, signals)
        return weights
