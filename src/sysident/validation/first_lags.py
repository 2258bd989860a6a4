"""A first look at dead times: the first significant coefficients of a high-order ARX model."""

import numpy as np

from sysident.data.preparation import Prepared, row_count
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.gram import lagged_factor

NO_RESPONSE = -1
TAIL = 10  # lags that must follow the dead time, to show the response
_OUTPUT_LAGS, _MOST_COLUMNS = 10, 600
_DECAYS = (2.0, 6.0, 18.0)  # time constants, in samples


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
    # The ridge stands in for noise where there is none, and makes every later factor unique.
    factor = _triangle(np.vstack([factor, 1e-6 * np.eye(len(factor))]))
    windows = [np.arange(j * count, (j + 1) * count) for j in range(nu)]
    whole = list(windows)

    def others(j: int) -> Indices:
        return np.concatenate([np.arange(target + 1, len(factor)), *windows[:j], *windows[j + 1 :]])

    for j in [*range(nu)] * 2:
        windows[j] = _narrowed(factor, others(j), windows[j], target, rows)
    found = [
        window[0] % count
        if len(window)
        else _gentle_start(factor, others(j), whole[j], target, rows)
        for j, window in enumerate(windows)
    ]
    return np.array([NO_RESPONSE if place is None else place + least for place in found])


def _triangle(columns: Array) -> Array:
    return np.asarray(np.linalg.qr(columns, mode="r"))


def _remainder(factor: Array, others: Indices, columns: Indices) -> Array:
    """The triangular factor of what ``others`` leave of ``columns``."""
    return _triangle(factor[:, np.r_[others, columns]])[len(others) :, len(others) :]


def _gentle_start(
    factor: Array, others: Indices, window: Indices, target: int, rows: int
) -> int | None:
    """Where a sum of three decays fits best: a slow response can be clear when no lag of it is."""
    rest, lags = _remainder(factor, others, np.r_[window, target]), np.arange(len(window))
    ages = lags[:, None] - lags
    decays = np.array([(ages >= 0) * np.exp(-np.abs(ages) / constant) for constant in _DECAYS])
    bases = np.linalg.qr((rest[:, :-1] @ decays).transpose(2, 1, 0))[0]
    total = float(rest[:, -1] @ rest[:, -1])
    left = np.maximum(total - ((rest[:, -1] @ bases) ** 2).sum(axis=1), 1e-9 * total)
    gain = (rows - len(others)) * np.log(total / left.min())
    return int(np.argmin(left)) if gain > (len(_DECAYS) + 1) * np.log(rows) else None


def _narrowed(factor: Array, others: Indices, window: Indices, target: int, rows: int) -> Indices:
    """``window`` without the lags at either end that BIC finds idle; empty if all of them are."""
    if not len(window):
        return window
    rest, kept = _remainder(factor, others, np.r_[window, target]), np.arange(len(window))
    for direction in (1, -1):
        ordered = kept[::direction]
        shares = _triangle(rest[:, np.r_[ordered, -1]])[:, -1] ** 2
        losses = np.cumsum(shares[::-1])[::-1]  # with the first 0, 1, ... of the ordered lags
        freedom = max(rows - len(others) - len(shares), 1)
        scores = freedom * np.log(losses) + np.log(rows) * np.arange(len(losses))
        kept = np.sort(ordered[: int(np.argmin(scores))])
    return window[kept]
