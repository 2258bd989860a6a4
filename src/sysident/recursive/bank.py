"""Kernels for one regression an output, on the latest values of a plant's signals.

Signals are stored as deviations from their first value. The prior on each parameter follows the
size of its own regressor, so neither units nor offsets matter.
"""

import math
from typing import NamedTuple

from sysident.errors import LARGEST
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.rls import DIAGONAL, NOISE, NOISE_COUNT, SAMPLES, START, add_prior
from sysident.numerics.steps import step_kernel
from sysident.recursive.laws import LAW, LEAST_SQUARES, learn

# Rows of Bank.book. SIZE is a regressor's greatest deviation so far, to within _REGROWTH.
CENTRE, LATEST, LOWEST, HIGHEST, MISSING, SIZE, BOOK_ROWS = range(7)
# Planes of Bank.past. SOUND is 1 where the value was measured.
VALUE, SOUND = range(2)
# Planes of Bank.prior. UNKNOWN is 1 until the parameter's regressor first moves.
GUESS, UNKNOWN = range(2)

# A parameter's variance in units of (noise / regressor's size)², at first and after a reset.
DIFFUSE, AFTER_RESET = 1e10, 1e6
_LEAST_NOISE = 1e-8  # of the output's size
_REGROWTH = 1.9  # not 2, on which signals that move in equal steps would tie


class Bank(NamedTuple):
    """The arrays of an estimator with ny outputs and at most n parameters for each.

    The channels are the outputs, the inputs, signals derived from them, and last a 1 and a 0.
    ``taps`` (ny, n, 2) names the channel and lag of each regressor. The last regressor belongs to
    the constant, and outputs with fewer parameters tap the 0.
    """

    states: Array  # (ny, rows, n), see numerics.rls
    dials: Array  # (ny, dials)
    drift: Array  # (ny, n or 0, n): roots of the parameters' drift
    prior: Array  # (2, ny, n)
    taps: Indices
    past: Array  # (2, channels, lags)
    book: Array  # (BOOK_ROWS, channels)
    phi: Array  # (ny, n): the latest regressors
    noise: float  # the stated noise variance, or 0 if it is estimated
    automatic: bool  # the prior follows the signals' sizes
    centred: bool


@step_kernel
def deviation(bank: Bank, channel: int, value: float) -> float:
    """Enter a sample in the book, and return it less the channel's centre; NaN if missing."""
    book = bank.book
    if not abs(value) < LARGEST:
        book[MISSING, channel] += 1
        return math.nan
    if bank.centred and book[LOWEST, channel] > book[HIGHEST, channel]:
        book[CENTRE, channel] = value
    book[LOWEST, channel] = min(book[LOWEST, channel], value)
    book[HIGHEST, channel] = max(book[HIGHEST, channel], value)
    return float(value - book[CENTRE, channel])


@step_kernel
def shift(past: Array) -> None:
    """Age every signal by one sample. Lag 0 keeps its value."""
    for plane in range(2):
        for channel in range(past.shape[1] - 2):
            for lag in range(past.shape[2] - 1, 0, -1):
                past[plane, channel, lag] = past[plane, channel, lag - 1]


@step_kernel
def has_grown(book: Array, channel: int, value: float) -> bool:
    """Whether `resize` is due."""
    return bool(abs(value) > _REGROWTH * book[SIZE, channel] + 1.0 / LARGEST)


@step_kernel
def resize(bank: Bank, channel: int, value: float) -> None:
    """Make the prior on a channel's parameters what it would have been for this size."""
    before, size = bank.book[SIZE, channel], abs(value)
    bank.book[SIZE, channel] = size
    unit = (bank.noise or 1.0) / size**2
    for i in range(len(bank.taps)):
        state = bank.states[i]
        for j in range(state.shape[1]):
            if bank.taps[i, j, 0] != channel or not bank.automatic:
                continue
            state[START, j] = AFTER_RESET * unit
            if bank.dials[i, LAW] != LEAST_SQUARES:
                state[DIAGONAL, j] = unit
            elif bank.prior[UNKNOWN, i, j]:
                state[DIAGONAL, j] += DIFFUSE * unit
            else:
                further = (1.0 - (before / size) ** 2) / (DIFFUSE * unit)
                add_prior(state, j, bank.prior[GUESS, i, j], further)
            bank.prior[UNKNOWN, i, j] = 0.0
        if bank.centred and bank.drift.shape[1]:
            _let_constant_drift(bank, i)


@step_kernel
def _let_constant_drift(bank: Bank, output: int) -> None:
    """A drifting coefficient need not pivot on the first sample, so the constant moves with it."""
    drift, variance = bank.drift[output], 0.0
    for row in range(len(drift) - 1):
        for j in range(len(drift) - 1):
            variance += (drift[row, j] * bank.book[SIZE, bank.taps[output, j, 0]]) ** 2
    drift[-1, -1] = math.sqrt(variance)


@step_kernel
def noise_of(bank: Bank, output: int) -> float:
    """An output's noise variance: as stated, or else as estimated and kept off zero."""
    least = (_LEAST_NOISE * bank.book[SIZE, output]) ** 2 or 1.0 / LARGEST
    return float(bank.noise or max(bank.dials[output, NOISE], least))


@step_kernel
def knows_noise(bank: Bank, errors: float) -> bool:
    """Whether the first output's noise estimate rests on so many errors.

    Under a fast drift each error counts for little, and would never add up.
    """
    drifted = bank.drift.shape[1] > 0 and bank.dials[0, SAMPLES] >= errors * bank.drift.shape[1]
    return bool(drifted or bank.dials[0, NOISE_COUNT] >= errors)


@step_kernel
def learn_output(bank: Bank, output: int, phi: Array, target: float, share: float) -> float:
    """One step of an output's estimator, on a ``share`` of a sample. Returns the prior error."""
    dials = bank.dials[output]
    # With no stated noise P is in units of the estimated one, and so must the drift be.
    scale = 1.0 if bank.noise else 1.0 / noise_of(bank, output)
    weight = share / (bank.noise or 1.0)
    return learn(bank.states[output], dials, bank.drift[output], phi, target, weight, scale)
