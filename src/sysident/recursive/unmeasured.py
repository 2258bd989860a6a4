"""Kalman's filter for what ARMAX regresses on but did not measure: past noise, and lost outputs.

Far from a gap the outputs are known and e is the residual. Near one, the outputs that follow still
hold the noise that was not seen, so skipping equations would bias both A and C.

The estimates are the bank's own past values. ``doubt`` is their covariance, with each in units of
its output's noise. Entry (2 i + kind) · lags + lag belongs to output i, as stored (kind 0), or to
its noise (kind 1).
"""

import math

from sysident.numerics.arrays import Array
from sysident.numerics.rls import THETA
from sysident.numerics.steps import step_kernel
from sysident.recursive.bank import VALUE, Bank, noise_of

_NEGLIGIBLE = 1e-20


@step_kernel
def age(doubt: Array, ny: int) -> bool:
    """Start a sample, whose own values are taken to be known. Returns whether any doubt is left."""
    lags, largest = len(doubt) // (2 * ny), 0.0
    for j in range(len(doubt)):
        largest = max(largest, doubt[j, j])
    for j in range(len(doubt) - 1 if largest else -1, -1, -1):
        for k in range(len(doubt) - 1, -1, -1):
            kept = j % lags and k % lags and largest > _NEGLIGIBLE
            doubt[j, k] = doubt[j - 1, k - 1] if kept else 0.0
    return largest > _NEGLIGIBLE


@step_kernel
def error_variance(bank: Bank, doubt: Array, i: int, spread: Array) -> float:
    """The variance of output i's prediction error over that of its noise.

    It leaves in ``spread`` that error's covariance with each past value.
    """
    ny = len(bank.states)
    lags, first_noise = len(doubt) // (2 * ny), bank.past.shape[1] - 2 - ny
    variance = 1.0
    for k in range(len(doubt)):
        spread[k] = 0.0
    for j in range(bank.taps.shape[1]):
        channel = bank.taps[i, j, 0]
        kind = int(channel >= ny)
        owner = channel - kind * first_noise
        if not 0 <= owner < ny:  # an input, or the constant
            continue
        place = (2 * owner + kind) * lags + bank.taps[i, j, 1]
        weight = bank.states[i, THETA, j] * math.sqrt(noise_of(bank, owner) / noise_of(bank, i))
        variance += weight * (2.0 * spread[place] + weight * doubt[place, place])
        for k in range(len(doubt)):
            spread[k] += weight * doubt[place, k]
    return variance if variance > 1.0 else 1.0


@step_kernel
def note_unknown(doubt: Array, i: int, ny: int) -> None:
    """Output i's equation could not be formed, so nothing is known of its new noise."""
    newest = (2 * i + 1) * (len(doubt) // (2 * ny))
    doubt[newest, newest] = 1.0


@step_kernel
def note_missing(doubt: Array, i: int, ny: int, spread: Array, variance: float) -> None:
    """Output i was predicted, not measured. It is stored negated."""
    lags = len(doubt) // (2 * ny)
    place = 2 * i * lags
    for k in range(len(doubt)):
        doubt[place, k] = doubt[k, place] = -spread[k]
    doubt[place, place], doubt[place + lags, place + lags] = variance, 1.0
    doubt[place, place + lags] = doubt[place + lags, place] = -1.0


@step_kernel
def note_measured(
    bank: Bank, doubt: Array, i: int, spread: Array, variance: float, error: float
) -> None:
    """Share output i's prediction error among its new noise and the doubtful values before it."""
    ny = len(bank.states)
    lags, first_noise = len(doubt) // (2 * ny), bank.past.shape[1] - 2 - ny
    newest = (2 * i + 1) * lags
    spread[newest] = doubt[newest, newest] = 1.0
    for j in range(len(doubt)):
        gain, owner = spread[j] / variance, j // (2 * lags)
        if gain:
            change = gain * error * math.sqrt(noise_of(bank, owner) / noise_of(bank, i))
            bank.past[VALUE, owner + (j // lags) % 2 * first_noise, j % lags] += change
            for k in range(len(doubt)):
                doubt[j, k] -= gain * spread[k]
