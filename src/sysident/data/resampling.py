"""Change the sample time of evenly sampled signals."""

import numpy as np

from sysident.errors import check_memory
from sysident.numerics.arrays import Array, true_runs


def resample_signals(signals: Array, ratio: float, held: bool) -> Array:
    """``signals`` (N, channels) at a step of ``ratio`` old samples. Gaps stay gaps.

    Inputs and outputs pass through one zero-phase filter, so their relation is kept. A ``held``
    signal becomes its mean over each new step, which keeps its timing too.
    """
    count = int((len(signals) - 1) / ratio + 1e-9) + 1
    check_memory("the resampled record", float(count) * signals.shape[1], "use a longer dt")
    places = np.arange(count) * ratio
    whole = np.round(places)
    places = np.where(np.abs(places - whole) < 1e-9 * np.maximum(whole, 1), whole, places)
    result = np.full((count, signals.shape[1]), np.nan)
    for column, signal in zip(result.T, signals.T, strict=True):
        for start, stop in _stretches(signal, ratio):
            samples = np.flatnonzero(~np.isnan(signal[start:stop]))
            level = signal[start]
            stretch = (
                np.interp(np.arange(stop - start), samples, signal[start:stop][samples]) - level
            )
            low = np.searchsorted(places, start)
            high = np.searchsorted(places, stop - 1e-9 if held else stop - 1, side="right")
            smooth = _low_pass(stretch, ratio) if ratio > 1 else stretch
            column[low:high] = level + _sample(smooth, places[low:high] - start, ratio, held)
    return result


def _stretches(signal: Array, ratio: float) -> list[tuple[int, int]]:
    """The runs of samples, joined across gaps that are shorter than one new step."""
    runs = true_runs(~np.isnan(signal))
    apart = runs[1:, 0] - runs[:-1, 1] > ratio - 1
    starts, stops = runs[:, 0], runs[:, 1]
    if len(runs):
        starts, stops = starts[np.append(True, apart)], stops[np.append(apart, True)]
    return list(zip(starts.tolist(), stops.tolist(), strict=True))


def _low_pass(signal: Array, ratio: float) -> Array:
    from scipy.signal import firwin, oaconvolve

    half = int(np.ceil(16 * ratio))
    padded = np.pad(signal, half, mode="reflect", reflect_type="odd")
    taps = firwin(2 * half + 1, 0.85 / ratio, window=("kaiser", 7.0))
    return np.asarray(oaconvolve(padded, taps, mode="valid"))


def _sample(signal: Array, places: Array, ratio: float, held: bool) -> Array:
    if held:
        area, edges = np.append(0.0, np.cumsum(signal)), np.arange(len(signal) + 1)
        ends = np.minimum(places + ratio, len(signal))
        gained = np.interp(ends, edges, area) - np.interp(places, edges, area)
        return np.asarray(gained / (ends - places))
    return np.asarray(np.interp(places, np.arange(len(signal)), signal))
