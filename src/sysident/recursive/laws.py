"""The update laws behind one step, and the checks on their settings.

Every law uses the state and dials of `numerics.rls`. The gradient laws read only the rows THETA
and DIAGONAL; the second is their fixed metric D.
"""

import math
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from sysident.errors import ArgumentError, check_count, check_flag, check_positive
from sysident.numerics.arrays import Array, broadcast, real_array
from sysident.numerics.rls import (
    DEAD_ZONE,
    DIAGONAL,
    DIALS,
    FORGETTING,
    MAX_GROWTH,
    PAUSED,
    PERSISTENT,
    SAMPLES,
    SKIPPED,
    THETA,
    TRUST,
    UPDATES,
    add_covariance,
    factorise,
    new_dials,
    rls_step,
    track_noise,
)
from sysident.numerics.steps import vector_step_kernel

LAWS = ("rls", "projection", "stochastic", "lms")
LEAST_SQUARES, PROJECTION, STOCHASTIC, LEAST_MEAN_SQUARES = range(4)

# Further dials. Those from SAMPLES to ENERGY change as an estimator runs, and are saved.
# WEIGHT is that of a sample for which the user gives none.
ENERGY, LAW, STEP_SIZE, FLOOR, WEIGHT, ALL_DIALS = range(DIALS, DIALS + 6)
COUNTS = slice(SAMPLES, LAW)

MOST_PARAMETERS = 2000
_HUBER = 2.0


class Safeguards(TypedDict, total=False):
    """The settings that every least-squares estimator takes; docs/recursive.md describes them."""

    max_growth: float
    dead_zone: float
    reset_every: int | None
    reset_trace: float | None
    detect_changes: bool
    robust: bool


def least_squares_dials(forgetting: float, safeguards: Safeguards) -> Array:
    """The dials of RLS, from a user's settings."""
    if check_positive("forgetting", forgetting) > 1:
        raise ArgumentError(
            f"forgetting is {forgetting!r}; pass at most 1: 1 - 1/n remembers about n samples"
        )
    growth = safeguards.get("max_growth", MAX_GROWTH)
    if not np.array_equal(growth, math.inf) and check_positive("max_growth", growth) < 10:
        raise ArgumentError(f"max_growth is {growth!r}; pass at least 10, or inf for no limit")
    every, trace = safeguards.get("reset_every"), safeguards.get("reset_trace")
    dials = new_dials(
        forgetting=forgetting,
        max_growth=min(growth, 1e300),
        dead_zone=check_positive("dead_zone", safeguards.get("dead_zone", 0.0), or_zero=True),
        reset_every=0 if every is None else check_count("reset_every", every, 1),
        reset_trace=0.0 if trace is None else check_positive("reset_trace", trace),
        outliers=_HUBER * check_flag("robust", safeguards.get("robust", False)),
        change=PERSISTENT * check_flag("detect_changes", safeguards.get("detect_changes", False)),
    )
    dials = np.pad(dials, (0, ALL_DIALS - DIALS))
    dials[WEIGHT] = 1.0
    return dials


def gradient_dials(
    law: int, gain: float, regularisation: float, forgetting: float, dead_zone: float
) -> Array:
    """The dials of a gradient law, from a user's settings."""
    dials = least_squares_dials(forgetting, {"dead_zone": dead_zone})
    dials[LAW], dials[STEP_SIZE], dials[TRUST] = law, check_positive("gain", gain), 1.0
    if law != LEAST_MEAN_SQUARES and gain >= 2:
        raise ArgumentError(f"gain is {gain!r}; this law is stable only for 0 < gain < 2")
    start = ENERGY if law == STOCHASTIC else FLOOR
    dials[start] = check_positive("regularisation", regularisation, or_zero=True)
    return dials


def checked_covariance(name: str, value: ArrayLike, n: int) -> Array:
    """A positive semi-definite matrix (n, n), or its diagonal (n,) if only that was given."""
    array = real_array(name, value)
    if array.ndim < 2:
        array = broadcast(name, array, (n,))
        sound = (array >= 0).all()
    elif array.shape != (n, n):
        raise ArgumentError(f"{name} has shape {array.shape}; pass a number, ({n},) or ({n}, {n})")
    else:
        size = np.sqrt(np.abs(np.diag(array))) + 1e-150
        scaled = array / np.outer(size, size)
        sound = np.abs(scaled - scaled.T).max() < 1e-8 and np.linalg.eigvalsh(scaled)[0] > -1e-8
    if not sound:
        raise ArgumentError(
            f"{name} is no covariance; pass variances of at least 0, or a symmetric positive "
            "semi-definite matrix"
        )
    return array


def covariance_roots(covariance: Array) -> Array:
    """Rows whose outer products add up to a matrix, given whole or by its diagonal."""
    if covariance.ndim == 1:
        return np.diag(np.sqrt(covariance))
    columns, diagonal = factorise(covariance)
    return np.asarray((columns + np.eye(len(diagonal))) * np.sqrt(diagonal)[:, None])


@vector_step_kernel
def gradient_step(
    state: Array, dials: Array, phi: Array, y: float, weight: float, new_sample: bool
) -> float:
    """θ += γ w D φ e / r, where r is α + w φ'Dφ, the running sum of w φ'Dφ, or 1."""
    error, energy = y, 0.0
    for j in range(len(phi)):
        error -= phi[j] * state[THETA, j]
        energy += phi[j] * phi[j] * state[DIAGONAL, j]
    if not math.isfinite(weight * (error * error + energy)):
        dials[SKIPPED] += 1
        return math.nan
    dials[SAMPLES] += new_sample
    track_noise(dials, weight * error * error, 1.0)
    if abs(error) < dials[DEAD_ZONE] or dials[PAUSED]:
        return error
    divisor = 1.0
    if dials[LAW] == PROJECTION:
        divisor = dials[FLOOR] + weight * energy
    elif dials[LAW] == STOCHASTIC:
        fading = dials[FORGETTING] if new_sample else 1.0
        divisor = dials[ENERGY] = fading * dials[ENERGY] + weight * energy
    step = dials[STEP_SIZE] * weight * error / divisor
    if math.isfinite(step):  # a regressor of zeros teaches nothing
        for j in range(len(phi)):
            state[THETA, j] += step * state[DIAGONAL, j] * phi[j]
        dials[UPDATES] += 1
    return error


@vector_step_kernel
def learn(
    state: Array, dials: Array, drift: Array, phi: Array, y: float, weight: float, scale: float
) -> float:
    """One sample by the law in the dials; then P += ``scale`` · drift' drift, as in Kalman's."""
    if dials[LAW] != LEAST_SQUARES:
        return gradient_step(state, dials, phi, y, weight, True)
    error = rls_step(state, dials, phi, y, weight, True)
    if len(drift) and not math.isnan(error):
        add_covariance(state, drift, scale)
    return error
