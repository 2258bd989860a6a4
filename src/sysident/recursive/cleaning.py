"""What recursive ARX and ARMAX do to an equation before they learn it: mend it and smooth it.

An outlier is mended so that it does not come back as a regressor. Outputs are stored negated.
"""

from typing import NamedTuple

from sysident.numerics.arrays import Array
from sysident.numerics.rls import ALARM, NOISE, PERSISTENT, THETA, next_alarm
from sysident.numerics.steps import step_kernel
from sysident.recursive.bank import LATEST, VALUE, Bank


class Cleaning(NamedTuple):
    mends: Array  # (ny, lags): what was taken off the latest outputs, as outliers
    smoothed: Array  # (ny, 2 or 0, n + 1): the regressors and output after each stage of smoothing
    smoothing: float


@step_kernel
def mend(bank: Bank, cleaning: Cleaning, i: int, excess: float) -> None:
    """Take ``excess`` off output i's latest reading."""
    cleaning.mends[i, 0] = excess
    bank.past[VALUE, i, 0] += excess
    bank.book[LATEST, i] -= excess
    for stage in range(cleaning.smoothed.shape[1]):
        cleaning.smoothed[i, stage, -1] -= excess


@step_kernel
def review_mends(bank: Bank, cleaning: Cleaning, i: int, differenced: bool) -> None:
    """Undo the mends if the errors persist: the plant has changed, and the readings were right."""
    mends, values, dials = cleaning.mends[i], bank.past[VALUE], bank.dials[i]
    mended = False
    for lag in range(len(mends) - 1, 0, -1):
        mends[lag] = mends[lag - 1]
        mended = mended or mends[lag] != 0.0
    mends[0] = 0.0
    if not (mended and dials[ALARM]):
        return
    error = values[i, 0]
    for j in range(bank.phi.shape[1]):
        error += bank.states[i, THETA, j] * values[bank.taps[i, j, 0], bank.taps[i, j, 1]]
    if next_alarm(dials, error**2 / dials[NOISE]) > PERSISTENT:
        for lag in range(1, len(mends)):
            values[i, lag] -= mends[lag]
            values[i, lag - 1] += mends[lag] * differenced
            mends[lag] = 0.0
        restart_smoothing(cleaning, i)


@step_kernel
def smooth(cleaning: Cleaning, i: int, phi: Array, y: float) -> float:
    """Filter φ, in place, and y. Sums of whole equations hold exactly, whatever came before."""
    for k in range(cleaning.smoothed.shape[1]):
        stage = cleaning.smoothed[i, k]
        for j in range(len(phi)):
            phi[j] = stage[j] = phi[j] + cleaning.smoothing * stage[j]
        y = stage[-1] = y + cleaning.smoothing * stage[-1]
    return y


@step_kernel
def restart_smoothing(cleaning: Cleaning, i: int) -> None:
    for k in range(cleaning.smoothed.shape[1]):
        for j in range(cleaning.smoothed.shape[2]):
            cleaning.smoothed[i, k, j] = 0.0
