"""What the samples before a step say: the level at which the plant rested, and its drift."""

from dataclasses import replace

import numpy as np

from sysident.data.preparation import Prepared, first_change, prepare
from sysident.data.record import Data
from sysident.estimate.missing import filled_in
from sysident.validation.checks import MOST_STEPS, unexplained_trends

_LEAST_LEAD = 20  # samples before the first step


def without_drift(record: Data) -> tuple[Data, list[str]]:
    """A step test less any ramp that was under way before the first step, and what was removed.

    After a step, a ramp looks like an integrator, and the gain would be without bound.
    """
    if not record.nu or np.isnan(record.u).any() or np.isnan(record.y).mean(axis=0).max() > 0.5:
        return record, []
    lead, moves = first_change(record.u), np.count_nonzero(np.diff(record.u, axis=0), axis=0)
    varies = moves.all() and (np.nanmax(record.y, axis=0) > np.nanmin(record.y, axis=0)).all()
    if lead < _LEAST_LEAD or moves.max() > MOST_STEPS or not varies:
        return record, []
    filled = filled_in(prepare(record, initial="estimate"))
    ramp = np.linspace(0, 1, len(record))
    early = np.polyfit(ramp[:lead], filled.y[:, :lead].T, 1)[0] * filled.scale[: record.ny]
    trends = unexplained_trends(filled)
    trends *= np.abs(early - trends) < 0.5 * np.abs(trends)
    return record.replace(y=record.y - np.outer(ramp, trends)), [
        f"output {name!r} drifts by about {trend:.3g} over the record, as it did before the first "
        "step; the model leaves this ramp out, which clean=False (--raw) prevents"
        for name, trend in zip(record.outputs, trends, strict=True)
        if trend
    ]


def at_resting_level(delayed: Prepared) -> Prepared:
    """A steady start about the mean output until a delayed input moves.

    The dead time lengthens the rest, which may have been a single noisy sample.
    """
    if not delayed.steady or not delayed.nu:
        return delayed
    signals, centre, ny = delayed.signals.copy(), delayed.centre.copy(), delayed.ny
    for index, (start, stop) in enumerate(delayed.bounds.tolist()):
        rest = signals[:ny, start : start + first_change(signals[ny:, start:stop].T)]
        level = np.nansum(rest, axis=1) / np.maximum((~np.isnan(rest)).sum(axis=1), 1)
        signals[:ny, start:stop] -= level[:, None]
        centre[:ny] += level * delayed.scale[:ny] * (index == 0)
    return replace(delayed, signals=signals, centre=centre)
