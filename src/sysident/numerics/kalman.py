"""Kalman prediction for x⁺ = Ax + w, y = Cx + v: the steady gain, and the filter through gaps."""

import numpy as np
from scipy.linalg import lapack

from sysident.numerics.arrays import TINY, Array, Indices, dense
from sysident.numerics.compiled import vector_kernel
from sysident.numerics.linalg import spectral_radius, symmetric_power


def solve_riccati(A: Array, G: Array, Q: Array) -> Array:
    """The limit of P ← A P (I + GP)⁻¹ A' + Q, by doubling. With G = 0 it is Lyapunov's."""
    order = len(A)
    if order == 0:
        return Q
    identity, step, solution = np.eye(order), A.T, Q
    for _ in range(60):
        solved = lapack.dgesv(identity + G @ solution, np.concatenate([step, G], axis=1))[2]
        change = step.T @ solution @ solved[:, :order]
        G = G + step @ solved[:, order:] @ step.T
        step, solution = step @ solved[:, :order], solution + change
        if not np.abs(step).max() > 1e-8:
            break
    return (solution + solution.T) / 2


def steady_gain(A: Array, C: Array, Q: Array, R: Array, S: Array) -> tuple[Array, Array]:
    """The predictor gain K and the innovations' covariance, for cov(w, v) = [[Q, S], [S', R]].

    A - KC is stable whenever (A, C) is detectable, even if the covariances are singular.
    """
    size = float(np.trace(R)) + float(np.trace(C @ Q @ C.T)) or 1.0
    R = R + 1e-12 * size * np.eye(len(R))
    inverse = symmetric_power(R, -1.0, 1e-13 * size)
    direct = S @ inverse
    # A trace of noise on every state makes the doubling find the stabilising solution.
    trace = 1e-12 * (float(np.trace(Q)) + size / (float(np.sum(C**2)) or 1.0))
    remainder = Q - direct @ S.T + trace * np.eye(len(A))
    with np.errstate(over="ignore", invalid="ignore"):
        P = solve_riccati(A - direct @ C, C.T @ inverse @ C, remainder)
    if not np.isfinite(P).all():
        return direct, R
    covariance = C @ P @ C.T + R
    return (A @ P @ C.T + S) @ symmetric_power(covariance, -1.0, 1e-13 * size), covariance


def stabilised_gain(A: Array, C: Array, K: Array, covariance: Array) -> Array:
    """K if A - KC is stable; otherwise the gain with the same noise spectrum for which it is."""
    if spectral_radius(A - K @ C) <= 1 + 1e-7:
        return K
    scale = np.sqrt(np.diag(covariance))
    scaled, correlation = K * scale, covariance / np.outer(scale, scale)
    cross = scaled @ correlation
    return steady_gain(A, C / scale[:, None], cross @ scaled.T, correlation, cross)[0] / scale


@vector_kernel
def _spread_sparsely(
    stacked: Array, rows: Indices, columns: Indices, noise: Array, product: Array, joint: Array
) -> None:
    """joint ← stacked P stacked' + noise, where P is the leading block of ``joint``."""
    size, order = stacked.shape
    product[:] = 0.0
    for k in range(len(rows)):
        into, out_of = np.uint64(rows[k]), np.uint64(columns[k])
        entry = stacked[into, out_of]
        for j in range(order):
            product[into, j] += entry * joint[out_of, j]
    for i in range(size):
        for j in range(size):
            joint[i, j] = noise[i, j]
    for k in range(len(rows)):
        into, out_of = np.uint64(rows[k]), np.uint64(columns[k])
        entry = stacked[into, out_of]
        for j in range(size):
            joint[into, j] += entry * product[j, out_of]


@vector_kernel
def _filter(
    A: Array,
    C: Array,
    noise: Array,
    forcing: Array,
    y: Array,
    states: Array,
    whitened: Array,
    predictions: Array,
    corrections: Array,
) -> float:
    """See `GapFilter`. Column 0 of ``states`` follows the data; the rest run free.

    The joint covariance of (x⁺, y) is conditioned on one measured output at a time.
    """
    order, outputs, lanes = len(A), len(C), states.shape[1]
    size = order + outputs
    stacked = np.zeros((size, order))
    for j in range(order):
        for i in range(order):
            stacked[i, j] = A[i, j]
        for i in range(outputs):
            stacked[order + i, j] = C[i, j]
    # Polynomial models give a sparse A, and without process noise the state is never in doubt.
    rows, columns = np.nonzero(stacked)
    sparse = order > 7 and 3 * len(rows) < stacked.size
    first = 0 if noise[:order].any() else order
    joint, product = np.zeros((size, size)), np.zeros((size, order))
    mean, pivot, errors = np.zeros((size, lanes)), np.zeros(size), np.zeros(lanes)
    log_determinant = 0.0
    for t in range(len(y)):
        for i in range(size):
            for lane in range(lanes):
                total = forcing[t, i] if lane == 0 else 0.0
                for j in range(0 if sparse else order):
                    total += stacked[i, j] * states[j, lane]
                mean[i, lane] = total
        for k in range(len(rows) if sparse else 0):
            into, out_of = np.uint64(rows[k]), np.uint64(columns[k])
            for lane in range(lanes):
                mean[into, lane] += stacked[into, out_of] * states[out_of, lane]
        if first:
            for i in range(order, size):
                for j in range(order, size):
                    joint[i, j] = noise[i, j]
        elif sparse:
            _spread_sparsely(stacked, rows, columns, noise, product, joint)
        else:
            for i in range(size):
                for j in range(order):
                    total = 0.0
                    for k in range(order):
                        total += stacked[i, k] * joint[j, k]
                    product[i, j] = total
            for i in range(size):
                for j in range(i + 1):
                    total = noise[i, j]
                    for k in range(order):
                        total += product[i, k] * stacked[j, k]
                    joint[i, j] = joint[j, i] = total
        if len(predictions):
            for i in range(outputs):
                predictions[t, i] = mean[order + i, 0]
            for i in range(order):
                corrections[t, i] = -mean[i, 0]
        for output in range(outputs):
            if np.isnan(y[t, output]):
                continue
            row = order + output
            variance = max(joint[row, row], 1e-12 * noise[row, row])
            log_determinant += np.log(variance)
            scale = 1.0 / np.sqrt(variance)
            for lane in range(lanes):
                errors[lane] = ((y[t, output] if lane == 0 else 0.0) - mean[row, lane]) * scale
                whitened[lane, t, output] = errors[lane]
            for i in range(size):
                pivot[i] = joint[row, i] * scale
            for i in range(first, size):
                if pivot[i] == 0.0:
                    continue
                for lane in range(lanes):
                    mean[i, lane] += pivot[i] * errors[lane]
                for j in range(size):
                    joint[i, j] -= pivot[i] * pivot[j]
        largest = 0.0
        for i in range(order):
            states[i, 0] = mean[i, 0]
            for lane in range(1, lanes):
                states[i, lane] = mean[i, lane]
                largest = max(largest, abs(mean[i, lane]))
            if len(predictions):
                corrections[t, i] += mean[i, 0]
        if largest < 1e-17:
            lanes = 1  # the initial state is forgotten
        for i in range(order - first):  # an unstable A would blow up any asymmetry
            for j in range(i + 1):
                joint[i, j] = joint[j, i] = 0.0 if abs(joint[i, j]) < TINY else joint[i, j]
    return log_determinant


class GapFilter:
    """The Kalman predictor that skips missing outputs, from a known state.

    The system is [x⁺; y] = [A; C] x + forcing[t] + noise, where the noise has the covariance
    ``noise`` (order + outputs square). ``y`` is (N, outputs) with NaN for missing.

    Attributes: ``innovations`` (N, outputs), whitened, and zero where y is missing;
    ``log_determinant``, the sum of the logarithms of their variances; the final ``state``;
    with ``sensitivity``, the innovations' derivative ``by_state`` (order, N, outputs) with respect
    to the initial state; with ``record``, the one-step ``predictions`` (N, outputs) and the
    ``corrections`` (N, order) that each sample's measurements made to the next state.
    """

    def __init__(
        self,
        A: Array,
        C: Array,
        noise: Array,
        forcing: Array,
        y: Array,
        state: Array,
        *,
        sensitivity: bool = False,
        record: bool = False,
    ) -> None:
        order, kept = len(A), len(y) * record
        states = np.column_stack([state, np.eye(order, order * sensitivity)])
        whitened = np.zeros((states.shape[1], *y.shape))
        self.predictions, self.corrections = np.empty((kept, len(C))), np.empty((kept, order))
        inputs = dense(A), dense(C), dense(noise), dense(forcing), dense(y)
        outputs = (states, whitened, self.predictions, self.corrections)
        self.log_determinant = _filter(*inputs, *outputs)
        self.innovations, self.by_state, self.state = whitened[0], whitened[1:], states[:, 0]


def innovation_noise(K: Array, covariance: Array) -> Array:
    """The covariance of (K e, e), as `GapFilter` takes it."""
    gain = np.vstack([K, np.eye(len(covariance))])
    return np.asarray(gain @ covariance @ gain.T)
