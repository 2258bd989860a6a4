"""Up to three lags and an integrator, sampled exactly, and their response to a held input.

The state is [x, u, du/dt], and x[0] is the lags' output. With at most four entries x stays in
registers, which makes this several times as fast as the general recursion.
"""

import numpy as np

from sysident.numerics.arrays import Array, Indices
from sysident.numerics.compiled import kernel, vector_kernel

_TINY = 1e-100  # stands in for a zero input, under which the state would turn subnormal and slow


@kernel
def _multiply(left: Array, right: Array, factor: float, added: float, out: Array) -> None:
    """out = factor · left right + added · left."""
    for i in range(len(left)):
        for j in range(len(left)):
            total = 0.0
            for k in range(len(left)):
                total += left[i, k] * right[k, j]
            out[i, j] = factor * total + added * left[i, j]


@kernel
def _exponential(rates: Array, time: float, out: Array) -> None:
    """exp(rates · time). It is summed and squared without its I, so slow lags keep their digits."""
    size, largest, squarings = len(rates), 0.0, 0
    for value in rates.flat:
        largest = max(largest, abs(value))
    while largest * abs(time) > 0.05 and squarings < 100:
        time, squarings = time / 2, squarings + 1
    change, spare = np.zeros((size, size)), np.zeros((size, size))
    for power in range(12, 0, -1):
        _multiply(rates, change, time / power, time / power, spare)
        change, spare = spare, change
    for _ in range(squarings):
        _multiply(change, change, 1.0, 2.0, spare)
        change, spare = spare, change
    for i in range(size):
        for j in range(size):
            out[i, j] = change[i, j] + (i == j)


@kernel
def sample_lags(
    lags: Array, zeros: Array, leads: Array, poles: int, integrator: bool
) -> tuple[Array, Array, Array]:
    """For each row (T, ζ, T3) of ``lags``: the matrix of one step, the row that reads the output
    ``leads`` of a sample ahead, and a bound on the slowest decay's time constant.

    The path is (1 + ``zeros`` s) over 1 + Ts, or 1 + 2ζTs + T²s², or that times 1 + T3 s.
    """
    order, count = poles + integrator, len(lags)
    steps, readings = np.zeros((count, order + 2, order + 2)), np.zeros((count, order + 2))
    rates, ahead = np.zeros((order + 2, order + 2)), np.zeros((order + 2, order + 2))
    slowest = np.zeros(count)
    for k in range(count):
        time, damping, third = lags[k, 0] * (poles > 0), lags[k, 1], lags[k, 2] * (poles > 2)
        first, second = (2 * damping * time, time * time) if poles > 1 else (time, 0.0)
        den = (1.0, first + third, second + first * third, second * third)
        slowest[k] = np.inf if integrator else max(first, third, time / damping * (poles > 1))
        # Measuring time by the lags' own scale keeps the companion matrix balanced.
        scale = den[poles] ** (1 / max(poles, 1))
        for i in range(order):
            rates[i, i + 1] = 1 / scale
        for i in range(poles):
            rates[order - 1, i + integrator] = -den[i] / scale ** (i + 1.0)
        rates[order - 1, order], rates[order, order + 1] = 1.0 if integrator else 1 / scale, 1.0
        _exponential(rates, 1.0, steps[k])
        _exponential(rates, leads[k], ahead)
        for i in range(order + 2):
            for j in range(order + 2):
                readings[k, j] += (zeros[k] * rates[0, i] + (i == 0)) * ahead[i, j]
    return steps, readings, slowest


@vector_kernel
def add_response(
    step: Array,
    reading: Array,
    state: Array,
    shift: int,
    u: Array,
    levels: Array,
    ramps: bool,
    bounds: Indices,
    out: Array,
) -> None:
    """Add to ``out``, ``shift`` samples late, the response from ``state`` to u less a level.

    Each (start, stop) of ``bounds`` starts afresh, with its own of the ``levels``.
    """
    order, m = len(state), np.zeros((6, 6))
    for j in range(order + 2):
        place = j if j < order else j + 4 - order
        m[4, place], m[5, place] = reading[j], state[j] if j < order else 0.0
        for i in range(order):
            m[i, place] = step[i, j]
    a = m[0, 0], m[0, 1], m[0, 2], m[0, 3], m[0, 4], m[0, 5]
    b = m[1, 0], m[1, 1], m[1, 2], m[1, 3], m[1, 4], m[1, 5]
    c = m[2, 0], m[2, 1], m[2, 2], m[2, 3], m[2, 4], m[2, 5]
    d = m[3, 0], m[3, 1], m[3, 2], m[3, 3], m[3, 4], m[3, 5]
    r = m[4, 0], m[4, 1], m[4, 2], m[4, 3], m[4, 4], m[4, 5]
    for s in range(len(bounds)):
        x, level, last = (m[5, 0], m[5, 1], m[5, 2], m[5, 3]), levels[s], bounds[s, 1] - 1
        for t in range(bounds[s, 0], bounds[s, 1] - shift):
            now = u[np.uint64(t)]
            value = now - level if now != level else _TINY
            slope = u[np.uint64(min(t + 1, last))] - now if ramps else 0.0
            out[np.uint64(t + shift)] += _row(r, x, value, slope, order)
            x = (
                _row(a, x, value, slope, order),
                _row(b, x, value, slope, order) if order > 1 else 0.0,
                _row(c, x, value, slope, order) if order > 2 else 0.0,
                _row(d, x, value, slope, order) if order > 2 else 0.0,
            )


@vector_kernel
def _row(
    row: tuple[float, ...], x: tuple[float, ...], value: float, slope: float, order: int
) -> float:
    total = row[4] * value + row[5] * slope
    if order > 2:
        total += row[3] * x[3] + row[2] * x[2]
    if order > 1:
        total += row[1] * x[1]
    return total + row[0] * x[0]
