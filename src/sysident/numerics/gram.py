"""The Gram matrix of lagged signals, and its triangular factor.

``signals`` is (channels, time). Each row of ``blocks`` is (channel, first lag, count) and stands
for the columns ``signals[channel, t - first - k]``, k = 0..count-1. Each row of ``runs`` is a
(start, stop) range of t. The caller sees to it that every lag of every t is a valid sample.
"""

import functools
import itertools
from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from sysident.errors import check_memory
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.compiled import vector_kernel

_CHUNK = 1024  # samples of all channels stay in cache while every lag passes over them
_ROWS = 2048
# Squaring a condition number of 1e5 still leaves six digits.
_SMALLEST_RECIPROCAL_CONDITION = 1e-5


@vector_kernel
def _correlate(one: Array, two: Array, moving: Array, count: int, out: Array, at: int) -> None:
    """out[0, at + k] += Σ_t one[t] moving[t + count - 1 - k], and likewise out[1] for ``two``.

    Loads are the bottleneck, so two signals share four lags at a time.
    """
    size, k = len(one), 0
    while k + 4 <= count:
        window = moving[count - 4 - k :]
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = 0.0
        for t in range(size):
            a, b = one[t], two[t]
            w0, w1, w2, w3 = window[t + 3], window[t + 2], window[t + 1], window[t]
            a0, a1, a2, a3 = a0 + a * w0, a1 + a * w1, a2 + a * w2, a3 + a * w3
            b0, b1, b2, b3 = b0 + b * w0, b1 + b * w1, b2 + b * w2, b3 + b * w3
        for lag, (a, b) in enumerate(((a0, b0), (a1, b1), (a2, b2), (a3, b3))):
            out[0, at + k + lag] += a
            out[1, at + k + lag] += b
        k += 4
    while k < count:
        window = moving[count - 1 - k :]
        a0 = b0 = 0.0
        for t in range(size):
            a0, b0 = a0 + one[t] * window[t], b0 + two[t] * window[t]
        out[0, at + k] += a0
        out[1, at + k] += b0
        k += 1


@vector_kernel
def _fill_gram(signals: Array, blocks: Indices, runs: Indices, edges: Indices, gram: Array) -> None:
    """Fill the first row of each block by correlation, and the rest by displacement."""
    size = edges[-1]
    ones = len(gram) > size
    head, tail, firsts = np.zeros(size), np.zeros(size), np.zeros((len(blocks) + 1, size + 1))
    for run in range(len(runs)):
        start, stop = runs[run, 0], runs[run, 1]
        for low in range(start, stop, _CHUNK):
            high = min(low + _CHUNK, stop)
            for a in range(0, len(blocks), 2):
                c = min(a + 1, len(blocks) - 1)
                one = signals[blocks[a, 0], low - blocks[a, 1] : high - blocks[a, 1]]
                two = signals[blocks[c, 0], low - blocks[c, 1] : high - blocks[c, 1]]
                for b in range(len(blocks)):
                    count = blocks[b, 2]
                    moving = signals[blocks[b, 0], low - blocks[b, 1] - count + 1 :]
                    _correlate(one, two, moving, count, firsts[a : a + 2], edges[b])
                first = second = 0.0
                for t in range(high - low if ones else 0):
                    first, second = first + one[t], second + two[t]
                firsts[a, size] += first
                firsts[a + 1, size] += second
        # One more lag on both signals gains a product before the run and loses its last one.
        for a in range(len(blocks)):
            for k in range(1, blocks[a, 2]):
                head[edges[a] + k] = signals[blocks[a, 0], start - blocks[a, 1] - k]
                tail[edges[a] + k] = signals[blocks[a, 0], stop - blocks[a, 1] - k]
        for a in range(len(blocks)):
            for i in range(edges[a] + 1, edges[a + 1]):
                row, gained, lost = gram[i], head[i], tail[i]
                for j in range(size):
                    row[j] += gained * head[j] - lost * tail[j]
                if ones:
                    row[size] += gained - lost
        if ones:
            gram[size, size] += stop - start
    for a in range(len(blocks)):
        for j in range(len(gram)):
            gram[edges[a], j] = firsts[a, j]
    for a in range(len(blocks)):
        for i in range(edges[a] + 1, edges[a + 1]):
            for b in range(len(blocks)):
                gram[i, edges[b]] = gram[edges[b], i]
                for j in range(edges[b] + 1, edges[b + 1]):
                    gram[i, j] += gram[i - 1, j - 1]
            if ones:
                gram[i, size] += gram[i - 1, size]
    if ones:
        for i in range(size):
            gram[size, i] = gram[i, size]


def lagged_gram(signals: Array, blocks: Indices, runs: Indices, *, ones: bool = False) -> Array:
    """Φ'Φ in O(N · lags · channels²); with ``ones``, Φ ends in a column of ones."""
    counts = blocks[:, 2].tolist()
    if not all(counts):
        blocks = blocks[blocks[:, 2] > 0]
    edges = np.array([0, *itertools.accumulate(filter(None, counts))])
    size = sum(counts) + ones
    check_memory(f"a regression on {size:,} columns", 4.0 * size**2, "use fewer lags")
    gram = np.zeros((size, size))
    _fill_gram(signals, np.ascontiguousarray(blocks), np.ascontiguousarray(runs), edges, gram)
    return gram


def run_rows(runs: Indices) -> Indices:
    """Every t that the runs hold, in order."""
    lengths = runs[:, 1] - runs[:, 0]
    rows: Indices = np.repeat(runs[:, 1] - np.cumsum(lengths), lengths)
    rows += np.arange(len(rows))
    return rows


def lagged_rows(signals: Array, blocks: Indices, rows: Indices, *, ones: bool = False) -> Array:
    """Φ itself for the given t, as (len(rows), columns) in Fortran order."""
    matrix = np.ones((int(blocks[:, 2].sum()) + ones, len(rows)))
    column = 0
    for channel, first, count in blocks.tolist():
        lags = np.arange(first, first + count)
        matrix[column : column + count] = signals[channel][rows - lags[:, None]]
        column += count
    return matrix.T


def _row_blocks(
    signals: Array, blocks: Indices, runs: Indices, ones: bool, weights: Array | None
) -> Iterator[Array]:
    rows = run_rows(runs)
    for start in range(0, len(rows), _ROWS):
        part = rows[start : start + _ROWS]
        matrix = lagged_rows(signals, blocks, part, ones=ones)
        if weights is not None:
            matrix *= np.sqrt(weights[part])[:, None]
        yield matrix


def lagged_factor(
    signals: Array,
    blocks: Indices,
    runs: Indices,
    *,
    ones: bool = False,
    weights: Array | None = None,
    order: Indices | None = None,
) -> Array:
    """The square upper-triangular R with R'R = Φ'WΦ, after putting Φ's columns in ``order``.

    Cholesky of the Gram matrix serves when it is well conditioned. Otherwise (noise-free,
    oversampled or low-pass data) a blocked QR does, which is slower but loses no digits.
    """
    if weights is None:
        gram = lagged_gram(signals, blocks, runs, ones=ones)
    else:
        parts = (m.T @ m for m in _row_blocks(signals, blocks, runs, ones, weights))
        gram = functools.reduce(np.add, parts)
    if order is not None:
        gram = gram.take(order, axis=0).take(order, axis=1)
    factor: Array
    factor, failed = lapack.dpotrf(gram.T, overwrite_a=True)
    if not failed and _is_well_conditioned(factor):
        return factor
    factor = np.zeros_like(gram, order="F")
    for matrix in _row_blocks(signals, blocks, runs, ones, weights):
        matrix = matrix if order is None else matrix[:, order]
        factor = lapack.dtpqrt(0, min(16, len(factor)), factor, matrix, True, True)[0]
    return factor * np.where(np.diag(factor) < 0, -1.0, 1.0)[:, None]


def _is_well_conditioned(factor: Array) -> bool:
    # LAPACK estimates the 1-norm condition, which overstates the 2-norm one as the size grows.
    reciprocal = lapack.dtrcon(factor)[0] * np.sqrt(len(factor))
    return bool(reciprocal > _SMALLEST_RECIPROCAL_CONDITION)
