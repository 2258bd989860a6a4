"""Signs of feedback that remain when there is too little noise to trace round the loop."""

from dataclasses import replace

import numpy as np

from sysident.data.excitation import Screening, screen
from sysident.data.preparation import Prepared
from sysident.numerics.arrays import Array
from sysident.numerics.gram import lagged_factor, lagged_rows, run_rows
from sysident.numerics.linalg import solve_least_squares

_LAGS, _NEWEST = 8, 3
_LEAST_GROWTH = 20  # e-folds over the record
_MOST_ROWS = 20_000


def screen_thoroughly(prepared: Prepared, lags: int) -> Screening:
    """`screen`, and two slower tests for feedback. ``prepared`` has no gaps."""
    screening, names = screen(prepared, lags), prepared.experiments[0].inputs
    memory = min(_LAGS, prepared.samples // (20 * len(prepared.signals) * len(prepared.bounds)))
    if screening.feedback or screening.locked or memory < _NEWEST or not names:
        return screening
    reacting = tuple(name for j, name in enumerate(names) if _tracks_steps(prepared, j, memory))
    if not reacting and _is_unstable(prepared, memory):
        reacting = names
    return replace(screening, feedback=reacting)


def _is_unstable(prepared: Prepared, lags: int) -> bool:
    """Whether an ARX fit grows so fast that only a controller can have kept the record bounded."""
    ny = prepared.ny
    blocks = np.array([(channel, 0, lags + 1) for channel in range(len(prepared.signals))])
    runs = prepared.complete_runs(blocks)
    factor = lagged_factor(prepared.signals, blocks, runs, ones=True)
    present = np.arange(ny) * (lags + 1)
    theta = solve_least_squares(np.delete(factor, present, axis=1), factor[:, present], 1e-7)[0]
    companion = np.eye(ny * lags, k=-ny)
    companion[:ny] = theta[: ny * lags].reshape(ny, lags, ny).transpose(2, 1, 0).reshape(ny, -1)
    radius = float(np.abs(np.linalg.eigvals(companion)).max())
    return (radius - 1) * int(np.diff(runs).max()) > _LEAST_GROWTH


def _tracks_steps(prepared: Prepared, j: int, lags: int) -> bool:
    """Whether the newest outputs explain input j, except where it jumps, as with a set point.

    Feedthrough would explain the jumps too.
    """
    ny, signal = prepared.ny, prepared.u[j]
    newest = [(i, 0, _NEWEST) for i in range(ny)]
    older = [(i, _NEWEST, lags + 1 - _NEWEST) for i in range(ny)]
    blocks = np.array([*newest, *older, (ny + j, 1, lags)])
    rows = run_rows(prepared.complete_runs(blocks))[:_MOST_ROWS]
    moves = np.abs(signal[rows] - signal[rows - 1])
    bends = np.abs(signal[rows] - 2 * signal[rows - 1] + signal[rows - 2])
    jumps = (bends > 8 * np.median(bends)) & (moves > 0.5 * bends)
    calm = np.convolve(jumps, np.ones(_NEWEST))[: len(rows)] == 0
    if np.median(moves) == 0 or not jumps.any() or calm.mean() < 0.7:
        return False
    regressors = lagged_rows(prepared.signals, blocks, rows, ones=True)

    def squares(columns: Array) -> Array:
        theta = solve_least_squares(columns[calm], signal[rows][calm], 1e-7)[0]
        errors = (signal[rows] - columns @ theta) ** 2
        return np.array([errors[calm].mean(), errors[jumps].mean()])

    informed, blind = squares(regressors), squares(regressors[:, ny * _NEWEST :])
    return bool(blind[0] > max(4 * informed[0], 1e-10) and informed[1] > 0.5 * blind[1])
