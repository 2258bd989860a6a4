"""The free run of affine laws that are blended by a softmax gate, with its derivatives."""

import math

import numpy as np

from sysident.numerics.arrays import Array, Indices
from sysident.numerics.compiled import vector_kernel


@vector_kernel
def run_gated(
    rows: Array,
    shift: Indices,
    labels: Indices,
    known: Array,
    y: Array,
    places: Indices,
    jacobian: Array,
) -> None:
    """Fill the NaN of ``y`` (ny, N) with Σ_j softmax_j(gate · r) laws[j] r, where r = [x; known].

    ``rows`` (modes, ny + 1, regressors) holds each mode's laws and then its gate. A label of 0 or
    more overrules the gate. The layout is that of `mode_filter`, with the noise at zero.
    ``places`` numbers the free entries of ``rows`` from 1, and ``jacobian`` (N, ny, 1 + free)
    receives the derivatives of y; pass it empty to go without.
    """
    modes, ny, width = rows.shape[0], len(y), rows.shape[2]
    states, columns = len(shift), jacobian.shape[2]
    r, values, shares = np.zeros(width), np.zeros((modes, ny + 1)), np.zeros(modes)
    z, slopes = np.zeros(states + 2 * ny), np.zeros((states + 2 * ny, columns))
    past = np.zeros((states, columns))
    for t in range(y.shape[1]):
        for a in range(width):
            r[a] = z[shift[a]] if a < states else known[a - states, t]
        for a in range(states):
            for c in range(columns):
                past[a, c] = slopes[shift[a], c]
        for a in range(states):
            z[a] = r[a]
            for c in range(columns):
                slopes[a, c] = past[a, c]
        peak, total = -math.inf, 0.0
        for j in range(modes):
            for o in range(ny + 1):
                values[j, o] = 0.0
                for a in range(width):
                    values[j, o] += rows[j, o, a] * r[a]
            peak = max(peak, values[j, ny])
        for j in range(modes):
            shares[j] = math.exp(values[j, ny] - peak) if labels[t] < 0 else 1.0 * (labels[t] == j)
            total += shares[j]
        for o in range(ny):
            k = states + o
            for c in range(columns):
                slopes[k, c] = 0.0
            if not math.isnan(y[o, t]):
                z[k] = y[o, t]
            elif not math.isnan(r[-1]):
                z[k] = 0.0
                for j in range(modes):
                    z[k] += shares[j] / total * values[j, o]
                y[o, t] = z[k] if math.isfinite(z[k]) else math.inf
                for j in range(modes if columns else 0):
                    share = shares[j] / total
                    tilt = share * (values[j, o] - z[k])
                    for a in range(width):
                        slopes[k, places[j, o, a]] += share * r[a]
                        slopes[k, places[j, ny, a]] += tilt * r[a]
                    for a in range(states):
                        effect = share * rows[j, o, a] + tilt * rows[j, ny, a]
                        for c in range(1, columns):
                            slopes[k, c] += effect * past[a, c]
            for c in range(columns):
                jacobian[t, o, c] = slopes[k, c]
