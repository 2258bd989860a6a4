"""The initial state that explains most of a linear system's errors."""

import numpy as np

from sysident.numerics.arrays import Array, Indices
from sysident.numerics.compiled import vector_kernel
from sysident.numerics.filters import orthonormalise


@vector_kernel
def response_basis(A: Array, C: Array, length: int) -> Array:
    """Rows [b, x] in which b is the free response to the state x, and the b are orthonormal.

    b holds sample after sample, each with all its outputs, until the responses have died out.
    """
    order, outputs = len(A), len(C)
    powers, count, reach = np.zeros((64, order, order)), 0, 1
    for i in range(order):
        for j in range(order):
            powers[0, i, j] = A[i, j]
    while reach < length:  # powers[k] is A to the power 2^k
        largest = 0.0
        for i in range(order):
            for j in range(order):
                largest = max(largest, abs(powers[count, i, j]))
                for k in range(order):
                    powers[count + 1, i, j] += powers[count, i, k] * powers[count, k, j]
        if not 1e-16 < largest < 1e50:
            break
        count, reach = count + 1, 2 * reach
    width = min(reach, length) * outputs
    rows = np.zeros((order, width + order))
    for j in range(order):
        rows[j, width + j] = 1.0
        for i in range(outputs):
            rows[j, i] = C[i, j]
    for level in range(count):
        known = outputs << level
        for j in range(order):
            later = rows[j, known : min(2 * known, width)]
            for k in range(order):
                earlier, weight = rows[k], powers[level, k, j]
                for t in range(len(later)):
                    later[t] += weight * earlier[t]
    orthonormalise(rows, width)
    return rows


@vector_kernel
def explain_errors(
    basis: Array, whiten: Array, colour: Array, starts: Indices, errors: Array
) -> Array:
    """Take each stretch's best free response out of ``errors`` (time, outputs); return the states.

    ``basis`` is that of the whitened outputs, and ``colour`` is the inverse of ``whiten``.
    """
    order, outputs = len(basis), len(whiten)
    width = basis.shape[1] - order
    states, seen = np.zeros((len(starts), order)), np.zeros(width)
    for stretch in range(len(starts)):
        window, fitted = errors[starts[stretch] :], np.zeros(width + order)
        for t in range(width // outputs):
            for i in range(outputs):
                total = 0.0
                for j in range(outputs):
                    total += whiten[i, j] * window[t, j]
                seen[t * outputs + i] = total
        for row in basis:
            overlap = 0.0
            for t in range(width):
                overlap += row[t] * seen[t]
            for t in range(width + order):
                fitted[t] += overlap * row[t]
        for t in range(width // outputs):
            for i in range(outputs):
                for j in range(outputs):
                    window[t, i] -= colour[i, j] * fitted[t * outputs + j]
        for j in range(order):
            states[stretch, j] = fitted[width + j]
    return states
