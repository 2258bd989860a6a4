"""Put rows with time stamps on an even grid."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from sysident.errors import LimitError, ReadError, check_memory
from sysident.numerics.arrays import Array, Indices, Mask

ON_TIME = 0.05  # of a step: a row this close to a grid point is that sample
LONGEST_BRIDGE = 2.0  # steps over which a value may be held or interpolated
SPARSEST = 100  # grid points for each row


class Gridded(NamedTuple):
    """Evenly sampled signals."""

    signals: Array
    dt: float
    start: float


class Tell(Protocol):
    """Where the notes go on what was done to the rows."""

    def __call__(self, text: str, *, warn: bool = True) -> None: ...


def on_grid(
    times: Array,
    signals: Array,
    held: Mask,
    dt: float | None,
    place: Callable[[int], str],
    tell: Tell,
) -> Gridded:
    """``signals`` (rows, channels) at an even step: their own, or ``dt`` if that is not far above.

    ``held`` marks the channels that keep their value between rows. ``place`` names a row.
    """
    rows = np.arange(len(times))
    if np.sign(np.diff(times)).sum() < 0:
        times, signals, rows = times[::-1], signals[::-1], rows[::-1]
        tell("the rows were newest first, and have been reversed", warn=False)

    def named(row: int) -> str:
        return place(rows[row])

    _check_order(times, named)
    before = signals[:0]
    if (repeats := np.flatnonzero(times[1:] == times[:-1]) + 1).size:
        if repeats[0] == 1 and np.any(np.abs(signals[1] - signals[0]) > 0):
            before, repeats = signals[:1], repeats[1:]
            text = f"{named(0)} has the time of the next, and became the sample before it"
            tell(text, warn=False)
        if repeats.size:
            tell(_repeats_note(repeats, signals, held, named(repeats[0])))
        last = np.append(times[1:] != times[:-1], True)
        times, signals, rows = times[last], _latest(signals, last), rows[last]
    signals, step = _evenly(times, signals, held, dt, named, tell)
    if len(before):
        signals = np.vstack([before, signals])
    return Gridded(signals, step, float(times[0]) - len(before) * step)


def _evenly(
    times: Array,
    signals: Array,
    held: Mask,
    dt: float | None,
    place: Callable[[int], str],
    tell: Tell,
) -> tuple[Array, float]:
    usual = _usual_step(np.diff(times))
    if dt is not None and usual > SPARSEST * dt:
        raise LimitError(
            f"dt is {dt:g}, but the times are about {usual:g} apart, past the limit of {SPARSEST} "
            "samples for each row; dt is in the times' own unit, unless you pass time_unit="
        )
    step, slots = _step(times, usual, dt)
    _check_span(times, step, signals.shape[1], place)
    if slots is None:
        signals = _resampled((times - times[0]) / step, signals, held)
        tell(
            f"the time stamps are not even steps of {step:g}, so the log was resampled on them, "
            "holding or interpolating values over at most two steps"
        )
    elif slots[-1] >= len(slots):
        signals = _spread(slots, signals, held)
    if usual > 1.25 * step:
        hold_over(signals, held, int(np.ceil(1.5 * usual / step)) - 1)
    gaps = np.flatnonzero(np.diff(times) > (LONGEST_BRIDGE if slots is None else 1.5) * step)
    if len(gaps):
        tell(
            f"{np.isnan(signals).any(axis=1).sum():,} of {len(signals):,} samples lack values, "
            f"with {len(gaps):,} gap{'s' * (len(gaps) > 1)} in time; the first ends on "
            f"{place(gaps[0] + 1)}"
        )
    return signals, step


def hold_over(signals: Array, held: Mask, reach: int) -> None:
    """Carry each held channel's values on, in place, into up to ``reach`` missing samples."""
    places = np.arange(len(signals))
    for channel in np.flatnonzero(held):
        latest = np.maximum.accumulate(np.where(np.isnan(signals[:, channel]), 0, places))
        signals[:, channel] = signals[np.where(places - latest <= reach, latest, places), channel]


def _spread(slots: Indices, signals: Array, held: Mask) -> Array:
    """Rows at their places on the grid, with the samples between them missing.

    A missing input cuts the record in two. So one that seldom moves, and is the same on both
    sides of a single lost row, is held across it.
    """
    spread = np.full((slots[-1] + 1, signals.shape[1]), np.nan)
    spread[slots] = signals
    single = np.flatnonzero(np.diff(slots) == 2)
    for channel in np.flatnonzero(held):
        still = signals[1:, channel] == signals[:-1, channel]
        if still.mean() >= 0.9:
            rows = single[still[single]]
            spread[slots[rows] + 1, channel] = signals[rows, channel]
    return spread


def _check_order(times: Array, place: Callable[[int], str]) -> None:
    backwards = np.flatnonzero(times[1:] < times[:-1])
    if len(backwards):
        row = int(backwards[0])
        raise ReadError(
            f"time runs backwards on {place(row + 1)}, from {times[row]:.12g} to "
            f"{times[row + 1]:.12g}; leave rows out with skip_lines=, or pass dt= in place of "
            "time= if the rows are in order and evenly spaced"
        )
    if times[0] == times[-1]:
        raise ReadError(f"the time never moves on from {place(0)}; pass dt= in place of time=")


def _repeats_note(repeats: Indices, signals: Array, held: Mask, first: str) -> str:
    changed = np.abs(signals[repeats] - signals[repeats - 1])[:, ~held] > 0
    if len(repeats) > 0.45 * len(signals) and np.count_nonzero(changed.any(axis=1)) >= 10:
        raise ReadError(
            f"{len(repeats):,} of {len(signals):,} rows repeat the time before them with other "
            f"values, first on {first}, so the stamps are coarser than the sampling; pass dt= in "
            "place of time="
        )
    more = f" and {len(repeats) - 1:,} more" if len(repeats) > 1 else ""
    return f"a time is repeated on {first}{more}; the later row counts"


def _latest(signals: Array, last: Mask) -> Array:
    """Each channel's last value that is not missing, among the rows of one time."""
    rows = np.where(np.isnan(signals), -1, np.arange(len(signals))[:, None])
    latest = np.maximum.reduceat(rows, np.flatnonzero(np.append(True, last[:-1])), axis=0)
    return np.where(latest < 0, np.nan, np.take_along_axis(signals, latest, axis=0))


def _usual_step(steps: Array) -> float:
    middle = float(np.partition(steps, (len(steps) - 1) // 2)[(len(steps) - 1) // 2])
    return float(np.mean(steps, where=np.abs(steps - middle) <= 0.6 * middle))


def _step(times: Array, usual: float, dt: float | None) -> tuple[float, Indices | None]:
    """The step of the grid, and each row's place on it if all the rows are on time."""
    elapsed, steps = times - times[0], np.diff(times)
    if elapsed[-1] > 1e15 * min(usual, dt or usual):
        return min(usual, dt or usual), None
    if dt is not None and dt < 1.25 * usual:
        step, slots = dt, np.round(elapsed / dt)
    else:
        slots = np.append(0.0, np.cumsum(np.maximum(np.round(steps / usual), 1)))
        step = _roundest_step(
            elapsed, slots, usual, float(np.spacing(np.abs(times[[0, -1]]).max()))
        )
    on_time = _is_on_time(elapsed / step - slots) and np.diff(slots).min() > 0
    return step, slots.astype(np.int64) if on_time else None


def _is_on_time(lateness: Array) -> bool:
    """Whether stamps that are this many steps late can still be those of even samples."""
    scatter = float(np.ptp(lateness))
    if not 2 * ON_TIME < scatter < 1:
        return scatter < 1
    changes = np.diff(lateness)
    # A clock that wanders slowly against the sampling moves no row from its neighbours.
    wandering = np.abs(changes).max() < 0.1 * ON_TIME
    # Stamps written with too few digits have steps of two lengths, one last digit apart.
    digit, above = np.ptp(changes), changes - changes.min()
    two_lengths = np.mean(np.minimum(above, digit - above) < 1e-3 * digit) > 0.99
    return bool(wandering or (two_lengths and len(changes) > 20 and scatter < 2 * digit <= 1))


def _roundest_step(elapsed: Array, slots: Array, usual: float, resolution: float) -> float:
    """The step with the fewest digits that follows the stamps about as well as any."""
    centred = slots - slots.mean()
    slope = float(np.einsum("i,i", centred, elapsed) / np.einsum("i,i", centred, centred))
    scatter = float(np.ptp(elapsed - slope * slots))
    if scatter > usual:  # the logger keeps to no grid, so any step near its own will do
        slope, slack = usual, 0.01 * usual
    else:
        slack = max(scatter, 4 * resolution, 1e-13 * elapsed[-1]) / slots[-1]
    roundings = (float(f"{slope:.{digits}g}") for digits in range(1, 18))
    return next(step for step in roundings if abs(step - slope) <= slack)


def _check_span(times: Array, step: float, channels: int, place: Callable[[int], str]) -> None:
    count = (times[-1] - times[0]) / step + 1
    if count > max(SPARSEST * len(times), 1e5):
        row = int(np.argmax(np.diff(times))) + 1
        raise LimitError(
            f"{len(times):,} rows would spread over {count:,.0f} samples of {step:g}, past the "
            f"limit of {SPARSEST} for each row; the longest gap ends on {place(row)}: mend that "
            "time, leave rows out with skip_lines=, or pass a longer dt="
        )
    check_memory("the evenly sampled record", count * channels, "split the log at its gaps")


def _resampled(places: Array, signals: Array, held: Mask) -> Array:
    """Signals at 0, 1, 2... from rows at ``places``. What has no row nearby is missing."""
    grid = np.arange(int(places[-1] + 0.5) + 1, dtype=np.float64)
    bridged = np.append(np.diff(places) <= LONGEST_BRIDGE, False)
    left = np.searchsorted(places, grid, side="right") - 1
    right = np.minimum(left + 1, len(places) - 1)
    nearest = np.where(grid - places[left] < places[right] - grid, left, right)
    close = np.abs(places[nearest] - grid) <= 0.5
    # The value at mid-step is the one that acts for most of it. The value at the grid point
    # itself would come half a step late on average, which a model would take for dead time.
    acting = np.searchsorted(places, grid + 0.5, side="left") - 1
    result = np.empty((len(grid), len(held)))
    for column, signal, is_held in zip(result.T, signals.T, held, strict=True):
        if is_held:
            column[:] = np.where(bridged[left] | close, signal[acting], np.nan)
        else:
            between = np.where(bridged[left], np.interp(grid, places, signal), np.nan)
            column[:] = np.where(np.isnan(between) & close, signal[nearest], between)
    return result
