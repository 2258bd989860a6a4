"""Tests for colour in the errors of ARX modes.

Noise in the sensor, or orders that are too low, colour an ARX model's errors. Modes that swap
every few samples can mimic that colour, and would pass for a plant that switches.
"""

import numpy as np

from sysident.data.preparation import Prepared, row_count
from sysident.models.report import log_determinant
from sysident.models.switched_form import Layout
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.gram import lagged_factor

_FURTHER_LAGS, _ROWS_EACH = (2, 5, 12), 5  # for each column


def is_coloured(errors: Array, lags: int) -> bool:
    """Whether any output's errors (ny, N) correlate with their last ``lags``. Zeros are gaps."""
    squares, rows = np.einsum("it,it->i", errors, errors), np.count_nonzero(errors, axis=1)
    products = [np.einsum("it,it->i", errors[:, k:], errors[:, :-k]) for k in range(1, lags + 1)]
    chi_square = rows * np.square(np.array(products) / (squares + 1e-300)).sum(axis=0)
    return bool((chi_square > lags * np.log(errors.shape[1])).any())


def memory_gain(prepared: Prepared, layout: Layout, rows: int, penalty: float) -> float:
    """How far more lags lower the criterion of a single mode, on so many ``rows``."""
    ny, short, best = prepared.ny, layout.blocks, 0.0
    reach = np.zeros(len(prepared.signals), dtype=np.int64)
    np.maximum.at(reach, short[:, 0], short[:, 1] + short[:, 2])
    channels, outputs = np.flatnonzero(reach), [(i, 0, 1) for i in range(ny)]
    for lags in _FURTHER_LAGS:
        further = np.column_stack([channels, reach[channels], np.full(len(channels), lags)])
        blocks = np.vstack([short, further, outputs])
        runs = prepared.complete_runs(blocks)
        if row_count(runs) < _ROWS_EACH * (blocks[:, 2].sum() + 1):
            break
        added = lags * len(channels)
        best = max(best, rows * _fall(prepared, blocks, runs, added) - penalty * ny * added)
    return best


def _fall(prepared: Prepared, blocks: Indices, runs: Indices, added: int) -> float:
    """In ln det cov(e), by the ``added`` columns that stand before the outputs."""
    ny, size, ones = prepared.ny, int(blocks[:, 2].sum()), int(prepared.offset)
    order = np.roll(np.arange(size + ones), ones)  # the constant goes first
    factor = lagged_factor(prepared.signals, blocks, runs, ones=bool(ones), order=order)
    without, within = factor[-ny - added :, -ny:], factor[-ny:, -ny:]
    before, after = (log_determinant(e.T @ e / row_count(runs)) for e in (without, within))
    return before - after
