"""A first look at dead times: the first significant coefficients of a high-order ARX model."""

import numpy as np

from sysident.data.preparation import Prepared, row_count
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.gram import lagged_factor

NO_RESPONSE = -1
TAIL = 10  # lags that must follow the dead time, to show the response
_OUTPUT_LAGS, _MOST_COLUMNS = 10, 600


def first_lags(prepared: Prepared, longest: int, least: int) -> Indices:
    """The lag at which each input first moves the one output, or `NO_RESPONSE`.

    BIC narrows a window of lags for each input in turn. ``prepared`` has no gaps. ``least`` is 1
    for closed-loop data, in which an input follows the output of the same sample.
    """
    nu, lengths = prepared.nu, np.diff(prepared.bounds).ravel()
    room = min(
        prepared.samples // (2 * nu + 4),
        int(lengths.max()) // 2,
        max(_MOST_COLUMNS // nu, longest // 3),
    )
    reach = max(1, min(longest + TAIL, room))
    found = _windows(prepared, least, reach)
    # Long windows cost rows and blur the start, so look again within what the first pass found.
    if (shorter := int(found.max()) + 3 * TAIL) < reach:
        found = _windows(prepared, least, shorter)
    return np.minimum(found, longest + 1)


def _windows(prepared: Prepared, least: int, reach: int) -> Indices:
    nu, count, memory = prepared.nu, reach + 1 - least, min(_OUTPUT_LAGS, max(1, reach // 3))
    blocks = np.array([(1 + j, least, count) for j in range(nu)] + [(0, 0, memory + 1)])
    runs = prepared.complete_runs(blocks)
    rows, target = max(row_count(runs), 1), nu * count
    factor = lagged_factor(prepared.signals, blocks, runs, ones=prepared.offset) / np.sqrt(rows)
    windows = [np.arange(j * count, (j + 1) * count) for j in range(nu)]
    for j in [*range(nu)] * 2:
        others = np.concatenate(
            [np.arange(target + 1, len(factor)), *windows[:j], *windows[j + 1 :]]
        )
        windows[j] = _narrowed(factor, others, windows[j], target, rows)
    return np.array(
        [window[0] % count + least if len(window) else NO_RESPONSE for window in windows]
    )


def _narrowed(factor: Array, others: Indices, window: Indices, target: int, rows: int) -> Indices:
    """``window`` without the lags at either end that BIC finds idle; empty if all of them are."""
    for direction in (1, -1):
        if not len(window):
            break
        ordered = window[::direction]
        columns = factor[:, np.r_[others, ordered, target]]
        # The ridge stands in for noise where there is none, and makes the factor unique.
        ridged = np.vstack([columns, 1e-6 * np.eye(columns.shape[1])])
        shares = np.linalg.qr(ridged, mode="r")[len(others) :, -1] ** 2
        losses = np.cumsum(shares[::-1])[::-1]  # with the first 0, 1, ... of the ordered lags
        freedom = max(rows - columns.shape[1], 1)
        scores = freedom * np.log(losses) + np.log(rows) * np.arange(len(losses))
        window = np.sort(ordered[: int(np.argmin(scores))])
    return window
