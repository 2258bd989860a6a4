"""The recursive least-squares step, on Bierman's factors P = U D U'.

One estimator is two float arrays, which the step changes in place:

- ``state`` (FACTOR + n, n), from `new_state`. Its rows are named below.
- ``dials`` (DIALS,), from `new_dials`: the settings, and the running counts.

A bank of estimators is a stack of each, stepped as ``rls_step(states[t], dials[t], ...)``.
"""

import math

import numpy as np

from sysident.numerics.arrays import Array
from sysident.numerics.compiled import vector_kernel
from sysident.numerics.steps import step_kernel, vector_step_kernel

# Rows of the state. Row FACTOR + j holds column j of U above its unit diagonal, so that the inner
# loops run along memory. START is the diagonal that a reset restores. LEVEL is the information
# that a sample usually brings to each entry of D, and AGE the number of samples behind that mean.
THETA, DIAGONAL, START, LEVEL, AGE, NEWS, GAIN, FACTOR = range(8)

# Entries of the dials: first the settings, as `new_dials` names them, then what the step counts.
FORGETTING, GROWTH, DEAD_ZONE, SCALED_DEAD_ZONE, RESET_EVERY, RESET_TRACE = range(6)
OUTLIERS, CHANGE = 6, 7
SAMPLES, UPDATES, SKIPPED, RESETS, NOISE, NOISE_COUNT, ALARM, TRUST = range(8, 16)
PAUSED, DIALS = 16, 17  # while paused, errors are judged but nothing is learned or forgotten

MAX_GROWTH = 1e3
PERSISTENT = 40.0  # the alarm's level once errors are too many in a row to be outliers
_QUIET = 1e-4  # information below this share of the usual level is no excitation
_NOISE_MEMORY = 200.0
_NOISE_KNOWN = 10.0  # samples before errors are judged against the noise


def new_dials(
    *,
    forgetting: float = 1.0,
    max_growth: float = MAX_GROWTH,
    dead_zone: float = 0.0,
    scaled_dead_zone: float = 0.0,
    reset_every: int = 0,
    reset_trace: float = 0.0,
    outliers: float = 0.0,
    change: float = 0.0,
) -> Array:
    """The settings of `rls_step`, unchecked. Zero turns a feature off.

    With the error e and r = 1 + φ'Pφ, a sample is ignored if |e| < ``dead_zone`` or
    |e|/√r < ``scaled_dead_zone``. P is reset after every ``reset_every`` samples, when its trace
    falls below ``reset_trace``, and when a cumulative sum of squared errors passes ``change``.
    Errors beyond ``outliers`` standard deviations get Huber's weight. Forgetting raises no entry
    of D past ``max_growth`` times its level under excitation.
    """
    dials = np.zeros(DIALS)
    dials[:OUTLIERS] = forgetting, max_growth, dead_zone, scaled_dead_zone, reset_every, reset_trace
    dials[OUTLIERS], dials[CHANGE] = outliers, change
    return dials


def new_state(theta: Array, covariance: Array) -> Array:
    """The state for an estimate (n,) with P given whole (n, n) or by its diagonal (n,)."""
    state = np.zeros((FACTOR + len(theta), len(theta)))
    state[THETA] = theta
    if covariance.ndim == 1:
        state[DIAGONAL] = state[START] = covariance
    else:
        state[FACTOR:], state[DIAGONAL] = factorise(covariance)
        state[START] = np.diag(covariance)
    return state


def factorise(covariance: Array) -> tuple[Array, Array]:
    """U' without its unit diagonal, and D, for a positive semi-definite matrix U D U'."""
    rest, n = covariance.copy(), len(covariance)
    columns, diagonal = np.zeros((n, n)), np.zeros(n)
    for j in reversed(range(n)):
        if rest[j, j] > 1e-15 * covariance[j, j]:
            diagonal[j], columns[j, :j] = rest[j, j], rest[j, :j] / rest[j, j]
            rest[:j, :j] -= np.outer(columns[j, :j], rest[j, :j])
    return columns, diagonal


def covariance_of(state: Array) -> Array:
    """P (n, n)."""
    root = (state[FACTOR:] + np.eye(state.shape[1])) * np.sqrt(state[DIAGONAL])[:, None]
    return np.asarray(root.T @ root)


@vector_step_kernel
def rls_step(
    state: Array, dials: Array, phi: Array, y: float, weight: float, new_sample: bool
) -> float:
    """Learn from one measurement y = φ'θ + e, and return the error from before the update.

    ``new_sample`` is False for the later entries of a vector measurement, which must not forget
    again. A measurement that is not finite is counted, changes nothing else, and gives NaN.
    """
    n = len(phi)
    error = y
    for j in range(n):
        error -= phi[j] * state[THETA, j]
    spread = spread_along(state, phi)
    if not math.isfinite(weight * (error * error + spread)):
        dials[SKIPPED] += 1
        return math.nan
    ratio = 1.0 + weight * spread / dials[FORGETTING]
    squared = weight * error * error / ratio
    trust = _judge(dials, squared, ratio, weight * y * y)
    small = abs(error) < dials[DEAD_ZONE] or squared < dials[SCALED_DEAD_ZONE] ** 2
    if not (small or dials[PAUSED]):
        if new_sample and dials[FORGETTING] < 1.0:
            _forget(state, dials[FORGETTING], dials[GROWTH])
        _absorb(state, error, weight * trust)
        if dials[FORGETTING] < 1.0:
            _follow_level(state, 1.0 - dials[FORGETTING])
        dials[UPDATES] += 1
    dials[SAMPLES] += new_sample
    changed = 0 < dials[CHANGE] < dials[ALARM]
    if changed:
        dials[NOISE_COUNT] = 0.0  # it may be the noise that changed
    if (
        changed
        or (new_sample and dials[RESET_EVERY] > 0 and dials[SAMPLES] % dials[RESET_EVERY] == 0)
        or (dials[RESET_TRACE] > 0 and _trace(state) < dials[RESET_TRACE])
    ):
        reset_covariance(state, dials)
    return error


@vector_step_kernel
def _absorb(state: Array, error: float, weight: float) -> None:
    """Bierman's update. It leaves in NEWS the information that each entry of D received."""
    n = state.shape[1]
    total, inverse = 1.0, 1.0
    for j in range(n):
        news = state[NEWS, j]
        gain = news * state[DIAGONAL, j]
        pull = weight * news * inverse
        before = total
        total += weight * news * gain
        inverse = 1.0 / total
        state[DIAGONAL, j] *= before * inverse
        state[NEWS, j] = pull * news
        for i in range(j):
            entry = state[FACTOR + j, i]
            state[FACTOR + j, i] = entry - pull * state[GAIN, i]
            state[GAIN, i] += entry * gain
        state[GAIN, j] = gain
    step = weight * error * inverse
    for j in range(n if math.isfinite(step) else 0):  # after wild samples a prior can overflow
        state[THETA, j] += step * state[GAIN, j]


@vector_step_kernel
def _forget(state: Array, forgetting: float, growth: float) -> None:
    """P/λ, except along directions that have starved: there the old information is kept."""
    ceiling, inflation = growth * (1.0 - forgetting), 1.0 / forgetting
    for j in range(state.shape[1]):
        entry, level = state[DIAGONAL, j], state[LEVEL, j]
        below = entry * level < ceiling if level > 0 else entry < growth * state[START, j]
        state[DIAGONAL, j] = entry * inflation if below else entry


@vector_step_kernel
def _follow_level(state: Array, leak: float) -> None:
    """Average the information over the samples that excite each direction.

    The level starts low and its rise is limited, so that a glitch cannot pass for the data's
    scale and stop all forgetting afterwards.
    """
    for j in range(state.shape[1]):
        news, level = state[NEWS, j], state[LEVEL, j]
        if news > _QUIET * level + 1e-100:
            state[AGE, j] += 1.0
            youth = 1.0 / state[AGE, j]
            if level > 0:
                mean = level + (0.1 * leak + youth) * (news - level)
                state[LEVEL, j] = min(mean, level * (1.0 + leak + 8.0 * youth))
            else:
                state[LEVEL, j] = min(news, leak / state[DIAGONAL, j])


@step_kernel
def _judge(dials: Array, squared: float, ratio: float, size: float) -> float:
    """Track the noise variance and the change alarm, and return the sample's Huber weight."""
    trust = 1.0
    if dials[OUTLIERS] + dials[CHANGE] > 0 and dials[NOISE_COUNT] >= _NOISE_KNOWN:
        noise = dials[NOISE] + 1e-24 * size + 1e-300  # rounding errors are no surprise
        surprise = squared / noise
        alarm = next_alarm(dials, surprise)
        dials[ALARM] = min(alarm, 2.0 * max(PERSISTENT, dials[CHANGE]))
        if alarm <= PERSISTENT:
            if 0 < dials[OUTLIERS] ** 2 < surprise:
                trust = dials[OUTLIERS] / math.sqrt(surprise)
            squared = min(squared, 16.0 * noise)
    # While P is large an error says more about the first guess than about the noise.
    track_noise(dials, squared, 1.0 / ratio)
    dials[TRUST] = trust
    return trust


@step_kernel
def next_alarm(dials: Array, surprise: float) -> float:
    """The alarm after a squared error of so many noise variances."""
    # Clipping makes the alarm need several large errors in a row; one is just an outlier.
    return float(max(0.0, dials[ALARM] + min(surprise, 16.0) - 4.0))


@step_kernel
def track_noise(dials: Array, squared: float, share: float) -> None:
    """Count a squared error as ``share`` of a sample in the running noise variance."""
    dials[NOISE_COUNT] = min(dials[NOISE_COUNT] + share, _NOISE_MEMORY)
    dials[NOISE] += (squared - dials[NOISE]) * share / dials[NOISE_COUNT]


@step_kernel
def _trace(state: Array) -> float:
    total = 0.0
    for j in range(state.shape[1]):
        length = 1.0
        for i in range(j):
            length += state[FACTOR + j, i] ** 2
        total += length * state[DIAGONAL, j]
    return total


@step_kernel
def reset_covariance(state: Array, dials: Array) -> None:
    """Set P to the diagonal matrix in the row START, and keep the estimate."""
    for j in range(state.shape[1]):
        state[DIAGONAL, j] = state[START, j]
        for i in range(j):
            state[FACTOR + j, i] = 0.0
    dials[ALARM] = 0.0
    dials[RESETS] += 1


@step_kernel
def is_starved(state: Array, dials: Array) -> bool:
    """Whether the wind-up protection is holding some direction that was excited earlier."""
    ceiling = dials[GROWTH] * (1.0 - dials[FORGETTING])
    highest = 0.0
    for j in range(state.shape[1]):
        highest = max(highest, state[DIAGONAL, j] * state[LEVEL, j])
    return bool(0 < ceiling <= highest)


@vector_step_kernel
def spread_along(state: Array, phi: Array) -> float:
    """φ'Pφ. It leaves U'φ in the row NEWS."""
    spread = 0.0
    for j in range(len(phi)):
        news = phi[j]
        for i in range(j):
            news += state[FACTOR + j, i] * phi[i]
        state[NEWS, j] = news
        spread += news * news * state[DIAGONAL, j]
    return spread


@vector_kernel
def spreads_along(state: Array, phis: Array) -> Array:
    """`spread_along` for every column of ``phis`` at once."""
    spreads, news = np.zeros(phis.shape[1]), np.zeros(phis.shape[1])
    for j in range(len(phis)):
        for m in range(len(news)):
            news[m] = phis[j, m]
        for i in range(j):
            weight = state[FACTOR + j, i]
            for m in range(len(news)):
                news[m] += weight * phis[i, m]
        variance = state[DIAGONAL, j]
        for m in range(len(news)):
            spreads[m] += news[m] * news[m] * variance
    return spreads


@step_kernel
def add_prior(state: Array, index: int, value: float, information: float) -> None:
    """Learn that θ[index] is ``value``, with a variance of 1/``information``."""
    for j in range(state.shape[1]):
        state[NEWS, j] = state[FACTOR + j, index] if j > index else 1.0 * (j == index)
    _absorb(state, value - state[THETA, index], information)


@step_kernel
def add_covariance(state: Array, roots: Array, scale: float) -> None:
    """P += scale · roots' roots, by Agee and Turner's rank-one update for each row of roots."""
    n = state.shape[1]
    for row in range(len(roots)):
        for j in range(n):
            state[GAIN, j] = roots[row, j]
        share = scale
        for j in range(n - 1, -1, -1):
            lead = state[GAIN, j]
            grown = state[DIAGONAL, j] + share * lead * lead
            if lead == 0.0 or grown == 0.0:
                continue
            pull = share * lead / grown
            share *= state[DIAGONAL, j] / grown
            state[DIAGONAL, j] = grown
            for i in range(j):
                state[GAIN, i] -= lead * state[FACTOR + j, i]
                state[FACTOR + j, i] += pull * state[GAIN, i]
