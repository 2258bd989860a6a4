"""Rational filters on stretches of a signal, and the transients that they leave."""

import numpy as np

from sysident.numerics.arrays import Array, Indices
from sysident.numerics.compiled import kernel, vector_kernel

ONE = np.ones(1)


@vector_kernel
def filter_into(b: Array, a: Array, signal: Array, spans: Indices, out: Array) -> None:
    """out = b(q)/a(q) signal from rest on each (start, stop) span. ``a`` is monic."""
    for span in range(len(spans)):
        x, y = signal[spans[span, 0] : spans[span, 1]], out[spans[span, 0] : spans[span, 1]]
        size, degree = len(x), len(a) - 1
        for t in range(size):
            y[t] = b[0] * x[t] + 1e-100  # keeps a decay away from slow subnormal numbers
        for k in range(1, min(len(b), size)):
            weight, later = b[k], y[k:]
            if weight != 0.0:
                for t in range(size - k):
                    later[t] += weight * x[t]
        if degree == 0:
            continue
        # The four newest outputs stay in registers; older ones are off the critical path.
        a1, a2 = a[1], a[2] if degree > 1 else 0.0
        a3, a4 = a[3] if degree > 2 else 0.0, a[4] if degree > 3 else 0.0
        y1 = y2 = y3 = y4 = 0.0
        for t in range(size):
            value = y[t]
            if degree > 4:
                for k in range(5, min(degree, t) + 1):
                    value -= a[k] * y[np.uint64(t - k)]
            value = value - a4 * y4 - a3 * y3 - a2 * y2 - a1 * y1
            y[t] = value
            y1, y2, y3, y4 = value, y1, y2, y3


def filtered(b: Array, a: Array, signal: Array, spans: Indices) -> Array:
    """`filter_into` a new array, which is zero outside the spans."""
    out = np.zeros(len(signal))
    filter_into(b, a, signal, spans, out)
    return out


@kernel
def is_inside(polynomial: Array, radius: float) -> bool:
    """Whether every root of a monic polynomial is within ``radius``: Schur and Cohn's test."""
    size = len(polynomial)
    current, following = np.zeros(size), np.zeros(size)
    for k in range(size):
        current[k] = polynomial[k] / radius**k
    for degree in range(size - 1, 0, -1):
        reflection = current[degree]
        if not abs(reflection) < 1.0:
            return False
        for k in range(degree):
            following[k] = (current[k] - reflection * current[degree - k]) / (1 - reflection**2)
        current, following = following, current
    return True


@vector_kernel
def transient_basis(a: Array, length: int) -> Array:
    """Orthonormal rows that span the free responses of 1/a(q), until they have died out."""
    degree = len(a) - 1
    pulse, size = np.zeros(1), min(length, 256)
    while True:
        pulse, spike, whole = np.zeros(size), np.zeros(size), np.zeros((1, 2), dtype=np.int64)
        spike[0], whole[0, 1] = 1.0, size
        filter_into(a[:1], a, spike, whole, pulse)
        last = size
        while last > 0 and abs(pulse[last - 1]) < 1e-14:
            last -= 1
        if size == length or last + 2 * degree < size:
            break
        size = min(length, 4 * size)
    size = min(size, last + degree)
    basis = np.zeros((min(degree, size), size))
    for k in range(len(basis)):
        row = basis[k]
        for t in range(size - k):
            row[t + k] = pulse[t]
        for _ in range(2):  # once is not enough for shifts of a slow response
            for earlier in range(k):
                other, overlap = basis[earlier], 0.0
                for t in range(size):
                    overlap += other[t] * row[t]
                for t in range(size):
                    row[t] -= overlap * other[t]
        norm = 0.0
        for t in range(size):
            norm += row[t] * row[t]
        norm = 1 / np.sqrt(norm + 1e-300)
        for t in range(size):
            row[t] *= norm
    return basis


@vector_kernel
def overlaps(basis: Array, signals: Array, blocks: Indices, starts: Indices) -> Array:
    """Inner products (starts · basis rows, columns) with the lagged columns from each start."""
    count = 0
    for block in range(len(blocks)):
        count += blocks[block, 2]
    out = np.zeros((len(starts) * len(basis), count))
    for index in range(len(starts)):
        column = 0
        for block in range(len(blocks)):
            for lag in range(blocks[block, 1], blocks[block, 1] + blocks[block, 2]):
                window = signals[blocks[block, 0], starts[index] - lag :]
                for k in range(len(basis)):
                    row, total = basis[k], 0.0
                    for t in range(len(row)):
                        total += row[t] * window[t]
                    out[index * len(basis) + k, column] = total
                column += 1
    return out


@vector_kernel
def remove_transients(basis: Array, signal: Array, starts: Indices) -> None:
    """Take out of ``signal``, from each start on, all that the basis can explain."""
    for start in starts:
        window = signal[start:]
        for k in range(len(basis)):
            row, overlap = basis[k], 0.0
            for t in range(len(row)):
                overlap += row[t] * window[t]
            for t in range(len(row)):
                window[t] -= overlap * row[t]
