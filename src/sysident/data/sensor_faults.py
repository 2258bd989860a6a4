"""Readings that no plant gave: spikes, and stuck, saturated or seldom updated sensors."""

import numpy as np

from sysident.data.record import Data
from sysident.numerics.arrays import Array, Indices, Mask, true_runs

_LEAST_SAMPLES = 30
_WIDEST_SPIKE, _SHORTEST_FREEZE = 4, 15  # samples
_LONGEST_LAG = 200  # from an input's move to the output's answer


def without_faults(records: tuple[Data, ...]) -> tuple[tuple[Data, ...], list[str]]:
    """The records with their outputs' faulty readings missing, and a message for each fault.

    >>> y = np.sin(np.arange(100) / 9)
    >>> y[40] = -9999
    >>> without_faults((Data(y=y),))[1]
    ["output 'y' has spikes (1 of 100 samples, the first at time 40)"]
    """
    cleaned, messages = [], []
    for number, record in enumerate(records, start=1):
        y, u = record.y.copy(), np.nan_to_num(record.u)
        place = f" of experiment {number}" if len(records) > 1 else ""
        for name, signal in zip(record.outputs, y.T, strict=True):
            for fault, times in _remove_faults(signal, u).items():
                messages.append(
                    f"output {name!r}{place} {fault} ({len(times)} of {len(y)} samples, "
                    f"the first at time {record.start + record.dt * times[0]:g})"
                )
        cleaned.append(record.replace(y=y) if messages else record)
    return tuple(cleaned), messages


def _remove_faults(signal: Array, u: Array) -> dict[str, Indices]:
    """Blank the faulty samples in place, and return their times for each kind of fault."""
    tests = {
        "repeats each reading until the next one": _held,
        "has spikes": _spikes,
        "sits at a limit, as a saturated sensor does": _saturated,
        "freezes while the inputs move, as a stuck sensor does": _stuck,
    }
    found = {}
    for fault, test in tests.items():
        times = np.flatnonzero(~np.isnan(signal))
        if len(times) >= _LEAST_SAMPLES and np.ptp(signal[times]) > 0:
            faulty = times[test(signal[times], times, u)]
            if len(faulty):
                found[fault], signal[faulty] = faulty, np.nan
    return found


def _resolution(values: Array) -> float:
    """The sensor's smallest step, and never less than rounding could explain."""
    levels = np.unique(values)
    return float(max(np.diff(levels).min(), 1e-6 * (levels[-1] - levels[0])))


def _answers_moves(events: Indices, u: Array) -> bool:
    """Whether most moves of some input are followed by an event, always at the same lag."""
    marks = np.zeros(len(u) + _LONGEST_LAG, dtype=bool)
    marks[events] = True
    for signal in u.T:
        moves = np.flatnonzero(np.diff(signal)) + 1
        # After a lone step, any event lies at some lag.
        lags = range(_LONGEST_LAG if len(moves) > 1 else 2)
        if 0 < len(moves) <= 2 * len(events) and any(marks[moves + k].mean() > 0.7 for k in lags):
            return True
    return False


def _held(y: Array, times: Indices, u: Array) -> Mask:
    """A staircase whose steps are too large for quantisation, and are not the inputs' own."""
    steps = np.diff(y)
    updates = np.flatnonzero(steps) + 1
    held = (
        len(updates) >= _LEAST_SAMPLES
        and np.diff(updates).min() >= 2
        and np.median(np.abs(steps[updates - 1])) > 3 * _resolution(y)
        and not _answers_moves(times[updates], u)
    )
    return np.asarray(np.r_[False, steps == 0] & held)


def _excursions(values: Array) -> tuple[Array, float]:
    """Each value's distance from a running median, and the span of the usual values."""
    from scipy.ndimage import median_filter

    middle = median_filter(values, 2 * _WIDEST_SPIKE + 1, mode="mirror")
    return np.abs(values - middle), float(np.ptp(np.quantile(middle, [0.02, 0.98])))


def _spikes(y: Array, times: Indices, u: Array) -> Mask:
    """Brief, gross excursions between calm neighbours, which no input accounts for."""
    sizes, span = _excursions(y)
    least = max(6 * np.quantile(sizes, 0.9), 0.25 * span, 3 * np.diff(np.unique(y)).min())
    runs, spikes = true_runs(sizes > least), np.zeros(len(y), dtype=bool)
    if not len(runs) or _answers_moves(times[runs[:, 0]], u):
        return spikes
    pulses = [_excursions(signal) for signal in u.T]
    pulses = [(own * (own > 6 * np.quantile(own, 0.9)), usual) for own, usual in pulses]
    for start, stop in runs.tolist():
        size, before = sizes[start:stop].min(), max(times[start] - _LONGEST_LAG, 0)
        neighbours = np.r_[sizes[max(start - 2, 0) : start], sizes[stop : stop + 2]]
        recent = [(own[before : times[start] + 1].max(), usual) for own, usual in pulses]
        caused = any(pulse > 0 and 3 * pulse * span >= size * usual for pulse, usual in recent)
        spikes[start:stop] = size > 4 * neighbours.max(initial=0.0) and not caused
    return spikes


def _abrupt_flats(y: Array, shortest: int) -> Indices:
    """The (start, stop) of runs of equal values that a signal, noisy elsewhere, drops into."""
    steps, floor = np.abs(np.diff(y)), 3 * _resolution(y)
    runs = true_runs(steps == 0) + np.array([0, 1])
    runs = runs[(runs[:, 1] - runs[:, 0] >= shortest) & (runs[:, 0] >= 3)]
    bends = np.diff(y, n=2)[(steps[1:] > 0) & (steps[:-1] > 0)]
    noisy = (
        len(bends) >= _LEAST_SAMPLES
        and np.median(np.abs(bends)) > floor
        and np.mean(np.diff(np.sign(bends)) != 0) > 0.4
        and len(np.unique(y)) > 0.02 * min(len(bends), 5000) + 10
    )
    abrupt = np.maximum(steps[runs[:, 0] - 1], steps[runs[:, 0] - 2]) > floor
    return np.asarray(runs[abrupt & noisy])


def _saturated(y: Array, times: Indices, u: Array) -> Mask:
    """The highest or lowest value, if the signal runs into it again and again, or for long."""
    runs, clipped = _abrupt_flats(y, 3), np.zeros(len(y), dtype=bool)
    for limit in (y.min(), y.max()):
        at_limit = y == limit
        # Slight clipping leaves readings near the truth, unless the limit is a code such as -999.
        harms = at_limit.mean() > 0.1 or np.abs(y[~at_limit] - limit).min() > 0.1 * np.ptp(y)
        if harms and np.diff(runs[y[runs[:, 0]] == limit]).sum() >= _SHORTEST_FREEZE:
            clipped |= at_limit
    return clipped if clipped.mean() < 0.5 else np.zeros_like(clipped)  # a switch has two limits


def _stuck(y: Array, times: Indices, u: Array) -> Mask:
    frozen, low, high = np.zeros(len(y), dtype=bool), y.min(), y.max()
    for start, stop in _abrupt_flats(y, _SHORTEST_FREEZE).tolist():
        # A move late in the run may still be on its way through a dead time.
        early = u[times[start] : times[(start + stop) // 2] + 1]
        frozen[start + 1 : stop] = np.ptp(early, axis=0).any() and low < y[start] < high
    return frozen
