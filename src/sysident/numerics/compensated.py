"""Sums of products in twice the working precision, for iterative refinement."""

import numpy as np

from sysident.numerics.arrays import Array, dense, frozen
from sysident.numerics.compiled import kernel

_SPLITTER = 2.0**27 + 1


@kernel
def _add_product(total: float, lost: float, a: float, b: float) -> tuple[float, float]:
    """total + a b, and ``lost`` plus what rounding took from it (Dekker's and Knuth's errors)."""
    a_high, b_high = _SPLITTER * a - (_SPLITTER * a - a), _SPLITTER * b - (_SPLITTER * b - b)
    a_low, b_low, product = a - a_high, b - b_high, a * b
    lost += ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    result = total + product
    taken = result - total
    return result, lost + ((total - (result - taken)) + (product - taken))


@kernel
def _accumulate(matrix: Array, target: Array, theta: Array, totals: Array, losses: Array) -> None:
    for t in range(len(matrix)):
        error, lost = target[t], 0.0
        for k in range(len(theta)):
            error, lost = _add_product(error, lost, matrix[t, k], -theta[k])
        for k in range(len(theta)):
            totals[k], losses[k] = _add_product(totals[k], losses[k], matrix[t, k], error + lost)


def normal_residual(matrix: Array, target: Array, theta: Array) -> Array:
    """Φ'(y - Φθ). Near the solution its terms cancel almost entirely."""
    totals, losses = np.zeros((2, len(theta)))
    _accumulate(frozen(np.ascontiguousarray(matrix)), dense(target), theta, totals, losses)
    return np.asarray(totals + losses)
