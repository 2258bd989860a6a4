"""The support points of an online LS-SVM, and the Cholesky factor of their kernel matrix.

With H = K + I/γ = R'R, a point joins by one triangular solve and leaves by Givens rotations.
Carrying H⁻¹ instead would lose all accuracy over a long run.
"""

import math
from typing import NamedTuple

import numpy as np

from sysident.numerics.arrays import Array
from sysident.numerics.compiled import kernel, vector_kernel
from sysident.numerics.narx_map import FAR

COUNT, UPDATES, GAMMA, SIGMA, LINEAR, RBF, RULE, RESCALE = range(8)
RULES = ("redundant", "oldest", "alpha", "loo")
_REDUNDANT, _OLDEST, _ALPHA, _LOO = range(4)
_NEWS = 0.6  # the newest points bring news while they have this share of the mean leverage
_LONE = 2.0  # a point is alone if it has this many times their leverage
_REFRESH = 8  # the factor is rebuilt after this many budgets, so rounding errors cannot pile up
_ROUNDING = 1e-13  # of K(x, x): on large regressors 1/γ alone would not keep H definite
_SLACK = 1.25  # an automatic scale follows the points' range to within this factor


class Support(NamedTuple):
    """The whole state. Tables have one column a point, oldest first, and one to spare.

    ``samples`` holds x above y. ``solved`` holds R⁻ᵀ1 above R⁻ᵀy, ``weights`` α, and
    ``inverse`` the diagonal of H⁻¹. ``frame`` holds the origin and the scale of x. ``dials`` is
    indexed by the constants above.
    """

    factor: Array
    samples: Array
    solved: Array
    weights: Array
    inverse: Array
    frame: Array
    bias: Array
    dials: Array


def new_support(budget: int, width: int, outputs: int) -> Support:
    """An empty state for regressors of ``width`` entries; its frame and dials are still zero."""
    heights = (budget + 1, width + outputs, 1 + outputs, outputs, 1)
    shapes = [*((height, budget + 1) for height in heights), (2, width), (outputs,), (RESCALE + 1,)]
    return Support(*(np.zeros(shape) for shape in shapes))


@vector_kernel
def _dot(a: Array, b: Array, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += a[i] * b[i]
    return total


@vector_kernel
def _forward(factor: Array, x: Array, first: int, count: int) -> None:
    """x ← R⁻ᵀx, for an x that is zero before ``first``."""
    for i in range(first, count):
        value = x[i] = x[i] * (1 / factor[i, i])  # the division need not wait for x
        for j in range(np.uint64(i + 1), np.uint64(count)):
            x[j] -= value * factor[np.uint64(i), j]


@vector_kernel
def _backward(factor: Array, x: Array, out: Array, count: int) -> None:
    """out ← R⁻¹x. Four rows share each pass over the part that is known."""
    known = count
    while known >= 4:
        i = known - 4
        s0 = s1 = s2 = s3 = 0.0
        for j in range(np.uint64(known), np.uint64(count)):
            s0 += factor[np.uint64(i), j] * out[j]
            s1 += factor[np.uint64(i + 1), j] * out[j]
            s2 += factor[np.uint64(i + 2), j] * out[j]
            s3 += factor[np.uint64(i + 3), j] * out[j]
        d = (x[i + 3] - s3) / factor[i + 3, i + 3]
        c = (x[i + 2] - s2 - factor[i + 2, i + 3] * d) / factor[i + 2, i + 2]
        b = (x[i + 1] - s1 - factor[i + 1, i + 3] * d - factor[i + 1, i + 2] * c) / factor[
            i + 1, i + 1
        ]
        a = x[i] - s0 - factor[i, i + 3] * d - factor[i, i + 2] * c - factor[i, i + 1] * b
        out[i], out[i + 1], out[i + 2], out[i + 3], known = a / factor[i, i], b, c, d, i
    for i in range(known - 1, -1, -1):
        out[i] = (x[i] - _dot(factor[i, i + 1 :], out[i + 1 :], count - i - 1)) / factor[i, i]


@vector_kernel
def _similarities(s: Support, x: Array, count: int) -> tuple[Array, float]:
    """K(x, each point), and K(x, x)."""
    values, distances, own = np.zeros(count), np.zeros(count), 0.0
    for k in range(len(x)):
        origin, shrink, row = s.frame[0, k], 1 / s.frame[1, k], s.samples[k]
        z = (x[k] - origin) * shrink
        own += z * z
        for i in range(count):
            other = (row[i] - origin) * shrink
            values[i] += z * other
            distances[i] += (z - other) ** 2
    linear, rbf, sharpness = s.dials[LINEAR], s.dials[RBF], 1 / s.dials[SIGMA] ** 2
    for i in range(count):
        distance = distances[i] * sharpness
        near = math.exp(-0.5 * distance) if rbf and distance < FAR else 0.0
        values[i] = linear * values[i] + rbf * near
    return values, linear * own + rbf


@vector_kernel
def _solve_weights(s: Support, count: int) -> None:
    """The bias, and the α that sum to zero."""
    ones, rest = s.solved[0], np.empty(count)
    for o in range(len(s.bias)):
        bias = s.bias[o] = _dot(ones, s.solved[1 + o], count) / _dot(ones, ones, count)
        for i in range(count):
            rest[i] = s.solved[1 + o, i] - bias * ones[i]
        _backward(s.factor, rest, s.weights[o], count)


@vector_kernel
def _append(s: Support, count: int, column: Array, own: float) -> None:
    """Extend the factor to the point in column ``count``. ``column`` turns from k into H⁻¹k."""
    _forward(s.factor, column, 0, count)
    ridge = max(1 / s.dials[GAMMA], _ROUNDING * own)
    pivot = math.sqrt(max(own - _dot(column, column, count), 0.0) + ridge)
    for i in range(count):
        s.factor[i, count] = column[i]
    s.factor[count, count] = pivot
    for row in range(len(s.solved)):
        target = s.samples[s.frame.shape[1] + row - 1, count] if row else 1.0
        s.solved[row, count] = (target - _dot(column, s.solved[row], count)) / pivot
    _backward(s.factor, column, column, count)
    for i in range(count):
        s.inverse[0, i] += (column[i] / pivot) ** 2
    s.inverse[0, count] = 1 / pivot**2


@vector_kernel
def _close_up(table: Array, rows: int, index: int, count: int) -> None:
    for row in range(rows):
        for j in range(np.uint64(index), np.uint64(count - 1)):
            table[np.uint64(row), j] = table[np.uint64(row), j + np.uint64(1)]


@vector_kernel
def _remove(s: Support, index: int, count: int) -> None:
    """Delete a point. Its row of the factor is rotated into the rows below, as they move up."""
    factor, solved = s.factor, s.solved
    column = np.zeros(count)  # of H⁻¹
    column[index] = 1.0
    _forward(factor, column, index, count)
    _backward(factor, column, column, count)
    for i in range(count):
        s.inverse[0, i] -= column[i] ** 2 / column[index]
    carried, tail = factor[index].copy(), solved[:, index].copy()
    for k in range(index + 1, count):
        length = math.sqrt(factor[k, k] ** 2 + carried[k] ** 2)
        cosine, sine = factor[k, k] / length, carried[k] / length
        above, below = factor[k - 1], factor[k]
        for j in range(np.uint64(k), np.uint64(count)):
            kept, lost = below[j], carried[j]
            above[j - np.uint64(1)] = cosine * kept + sine * lost
            carried[j] = cosine * lost - sine * kept
        for row in range(len(solved)):
            kept, lost = solved[row, k], tail[row]
            solved[row, k - 1], tail[row] = cosine * kept + sine * lost, cosine * lost - sine * kept
    _close_up(factor, index, index, count)
    _close_up(s.samples, len(s.samples), index, count)
    _close_up(s.inverse, 1, index, count)


@vector_kernel
def _oldest_redundant(precisions: Array, gamma: float) -> int:
    """The oldest point; or, while new points only repeat each other, the oldest that is not alone.

    A point's leverage, 1 - precision/γ, is the share of the fit there that rests on it alone.
    """
    count = len(precisions)
    newest = min(max(count // 8, 4), count)
    overall = recent = 0.0
    for i in range(count):
        leverage = 1 - precisions[i] / gamma
        overall += leverage / count
        recent += leverage / newest if i >= count - newest else 0.0
    if recent < _NEWS * overall:
        for i in range(count):
            if 1 - precisions[i] / gamma <= _LONE * recent:
                return i
    return 0


@vector_kernel
def _least_useful(s: Support, count: int) -> int:
    rule = s.dials[RULE]
    if rule == _OLDEST:
        return 0
    if rule == _REDUNDANT:
        return _oldest_redundant(s.inverse[0], s.dials[GAMMA])
    # α over its precision is a point's leave-one-out residual.
    precisions, total = np.empty(count), _dot(s.solved[0], s.solved[0], count)
    _backward(s.factor, s.solved[0], precisions, count)
    for i in range(count):
        precisions[i] = s.inverse[0, i] - precisions[i] ** 2 / total
    _solve_weights(s, count)
    chosen, least = 0, np.inf
    for i in range(count):
        worth = 0.0
        for o in range(len(s.bias)):
            worth += s.weights[o, i] ** 2
        if rule == _LOO:
            worth /= precisions[i] ** 2
        if worth < least:
            chosen, least = i, worth
    return chosen


@vector_kernel
def _reframed(s: Support, count: int) -> bool:
    """Move the frame onto the points' range if they have left it; say whether it moved.

    With a bias, no origin changes the answer. A near one keeps the linear kernel's digits.
    """
    moved, automatic = False, s.dials[RESCALE] > 0
    for k in range(s.frame.shape[1]):
        low = high = s.samples[k, 0]
        for i in range(count):
            low, high = min(low, s.samples[k, i]), max(high, s.samples[k, i])
        middle, half = (high + low) / 2, (high - low) / 2
        varies = automatic and half > 1e-12 * abs(middle) + 1e-100
        if varies and not s.frame[1, k] / _SLACK < half < s.frame[1, k] * _SLACK:
            s.frame[0, k], s.frame[1, k], moved = middle, half, True
        elif count == 1 or abs(middle - s.frame[0, k]) > 4 * max(half, s.frame[1, k]):
            s.frame[0, k], moved = middle, True
    return moved


@vector_kernel
def _learn_one(s: Support, x: Array, y: Array, errors: Array) -> None:
    count, width = int(s.dials[COUNT]), len(x)
    column, own = _similarities(s, x, count)
    for k in range(width):
        s.samples[k, count] = x[k]
    for o in range(len(y)):
        s.samples[width + o, count] = y[o]
        errors[o] = y[o] - s.bias[o] - _dot(column, s.weights[o], count)
    due = (s.dials[UPDATES] + 1) % (_REFRESH * len(s.factor)) == 0
    if _reframed(s, count + 1) or due:
        point = np.empty(width)
        for i in range(count + 1):
            for k in range(width):
                point[k] = s.samples[k, i]
            column, own = _similarities(s, point, i)
            _append(s, i, column, own)
    else:
        _append(s, count, column, own)
    count += 1
    if count == len(s.factor):
        _remove(s, _least_useful(s, count), count)
        count -= 1
    _solve_weights(s, count)
    s.dials[COUNT] = count
    s.dials[UPDATES] += 1


@kernel
def learn(s: Support, X: Array, Y: Array, errors: Array) -> None:
    """Add each row in turn, and write its error from before; skip one that is not finite."""
    for t in range(len(X)):
        x, y = X[t], Y[t]
        if _dot(x, x, len(x)) + _dot(y, y, len(y)) < 1e200:
            _learn_one(s, x, y, errors[t])
        else:
            for o in range(len(y)):
                errors[t, o] = np.nan


@kernel
def predict(s: Support, X: Array, out: Array) -> None:
    """Write f(x) for each row of X."""
    count = int(s.dials[COUNT])
    for t in range(len(X)):
        column = _similarities(s, X[t], count)[0]
        for o in range(len(s.bias)):
            out[t, o] = s.bias[o] + _dot(column, s.weights[o], count)
