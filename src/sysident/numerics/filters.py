"""Rational filters on stretches of a signal, and the transients that they leave."""

import numpy as np

from sysident.numerics.arrays import Array, Indices
from sysident.numerics.compiled import kernel, vector_kernel

ONE = np.ones(1)


@kernel
def product(a: Array, b: Array) -> Array:
    """The product of two polynomials."""
    result = np.zeros(len(a) + len(b) - 1)
    for i in range(len(a)):
        for j in range(len(b)):
            result[i + j] += a[i] * b[j]
    return result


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


@kernel
def pulse_response(a: Array, length: int) -> Array:
    """The response of 1/a(q) to a pulse, until it has died out."""
    size = min(length, 256)
    while True:
        pulse, spike, whole = np.zeros(size), np.zeros(size), np.zeros((1, 2), dtype=np.int64)
        spike[0], whole[0, 1] = 1.0, size
        filter_into(a[:1], a, spike, whole, pulse)
        last = size
        while last > 0 and abs(pulse[last - 1]) < 1e-14:
            last -= 1
        if size == length or last + 2 * len(a) < size:
            return pulse[:last]
        size = min(length, 4 * size)


@vector_kernel
def orthonormalise(rows: Array, width: int) -> None:
    """Gram-Schmidt in place, by the first ``width`` columns. A row that adds nothing is zeroed."""
    largest = 0.0
    for row in rows:
        size = 0.0
        for t in range(width):
            size += row[t] * row[t]
        largest = max(largest, size)
    for k in range(len(rows)):
        row, size = rows[k], 0.0
        for _ in range(2):  # once is not enough for slow responses, which are much alike
            for earlier in range(k):
                other, overlap = rows[earlier], 0.0
                for t in range(width):
                    overlap += other[t] * row[t]
                for t in range(len(row)):
                    row[t] -= overlap * other[t]
        for t in range(width):
            size += row[t] * row[t]
        scale = 1 / np.sqrt(size) if size > 1e-24 * largest else 0.0
        for t in range(len(row)):
            row[t] *= scale


def transient_basis(shared: Array, own: list[Array], length: int) -> Array:
    """Orthonormal rows that span the free responses of 1/``shared`` times each 1/``own``.

    The product of all the denominators would be too ill-conditioned to filter with.
    """
    parts = [(shared, len(shared) - 1)] + [(np.convolve(shared, a), len(a) - 1) for a in own]
    shifts = [
        (pulse, k)
        for a, count in parts
        for pulse in [pulse_response(a, length)]
        for k in range(min(count, length))
    ]
    basis = np.zeros((len(shifts), min(length, max(len(pulse) + k for pulse, k in shifts))))
    for row, (pulse, k) in zip(basis, shifts, strict=True):
        row[k : k + len(pulse)] = pulse[: len(row) - k]
    orthonormalise(basis, basis.shape[1])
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
