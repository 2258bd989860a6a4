"""`spectral_estimate`: the frequency response of a record, without a model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.excerpt import excerpt
from sysident.data.excitation import screen
from sysident.data.preparation import Prepared, prepare
from sysident.data.record import Experiments
from sysident.errors import ArgumentError, DataError, check_count, check_positive, warn
from sysident.estimate.missing import filled_in
from sysident.models.frequency_data import FrequencyResponse, checked_frequencies
from sysident.numerics.arrays import Array, Indices, Mask
from sysident.numerics.threads import single_threaded
from sysident.validation.dead_time import USUAL_LONGEST, one_output
from sysident.validation.first_lags import NO_RESPONSE, first_lags
from sysident.validation.local_polynomial import (
    TERMS,
    Lines,
    LocalFit,
    local_fit,
    sharpened,
    spare_lines,
)

MOST_INPUTS, MOST_FREQUENCIES = 20, 100_000
_LEAST_SPARE = 7
_MOST_DOUBLINGS = 7
_WIDEST = 0.125  # cycles per sample
_AGREEMENT = 6.0  # variances within which a wider band must agree with each narrower one
_RISE = 8.0
_AVERAGED = 4 / 9  # the share of its band that a local quadratic averages, in effect
_GRID, _LAGS, _FILLING_LAGS = 300, 10, 60


@single_threaded
def spectral_estimate(
    data: Experiments, *, w: ArrayLike | None = None, resolution: float | None = None
) -> FrequencyResponse:
    """The response, its standard errors, the coherence and the noise spectrum.

    The local polynomial method fits a band of DFT lines around each frequency. The band is
    ``resolution`` wide or, by default, as wide as agrees with all narrower ones: narrow at a
    resonance, and wide where the response is smooth. If the data hold a ``reference`` outputs and
    inputs are both fitted on it, which removes the bias of feedback. ``w`` defaults to
    hundreds of excited frequencies. Both are in rad per time unit.

    >>> import sysident as si
    >>> u = si.signals.prbs(1000)
    >>> delayed = spectral_estimate(si.Data(y=u[:-1], u=u[1:]), w=[np.pi / 4])
    >>> round(delayed.phase.item() / np.pi, 3), round(delayed.coherence.item(), 3)
    (-0.25, 1.0)
    """
    prepared = prepare(data, initial="estimate")
    ny, nu, dt = prepared.ny, prepared.nu, prepared.dt
    check_count("the number of inputs", nu, 0, MOST_INPUTS)
    instruments, doubts = _instruments(prepared)
    filled = filled_in(prepared, min(prepared.samples // 20, _FILLING_LAGS))
    if nu and not len(instruments):
        doubts += _feedback_doubts(filled)
    lags = _dead_times(filled)
    stretches = _stretches(filled, instruments, lags)
    widths = _widths(stretches, nu, len(instruments), resolution, dt)
    if w is None:
        frequencies = _excited_grid(stretches, ny, nu) * (2 * np.pi / dt)
    else:
        frequencies = checked_frequencies(w, dt)
        check_count("the length of w", len(frequencies), 1, MOST_FREQUENCIES)
    centres = frequencies * dt / (2 * np.pi)
    fits = [local_fit(stretches, centres, width, ny, nu) for width in widths]
    if nu and not len(instruments):
        fits[0] = sharpened(fits[0], stretches, centres, widths[0])
    fit, rungs = _chosen(fits)
    known = np.isfinite(fit.variance)
    kept = _informative(fit) | (w is not None or nu == 0)
    if nu and not known.any():
        raise DataError(
            "the inputs do not fix the response at any frequency asked for: they do not move "
            "there, or they move together; test with sysident.signals.prbs or multisine"
        )
    if not known[kept].all():
        doubts.append("the response is NaN at the frequencies where its input is not excited")
    gain = prepared.scale[:ny, None] / prepared.scale[ny:]
    turn = np.exp(-1j * dt * frequencies[:, None, None] * lags)
    # Values drawn for missing outputs carry no information of their own.
    measured = 1 - np.isnan(prepared.y).sum(axis=1)[:, None] / prepared.samples
    warn(doubts)
    return FrequencyResponse(
        frequencies[kept],
        np.where(known, fit.response * gain * turn, np.nan)[kept],
        dt=dt,
        standard_error=np.where(known, np.sqrt(fit.variance / measured) * gain, np.nan)[kept],
        bandwidth=(np.array(widths)[rungs] * _AVERAGED * 2 * np.pi / dt)[kept],
        coherence=np.clip(1 - fit.noise / np.maximum(fit.power, 1e-300), 0, 1)[kept],
        noise_spectrum=(fit.noise * prepared.scale[:ny] ** 2 * dt)[kept],
        warnings=doubts,
        **prepared.labels,
    )


def _instruments(prepared: Prepared) -> tuple[Array, list[str]]:
    """The references that move, scaled and laid out like ``prepared.signals``; and any doubts."""
    references = [one.reference for one in prepared.experiments if one.reference is not None]
    none = np.zeros((0, prepared.signals.shape[1]))
    if not references or not prepared.nu:
        return none, []
    if [r.shape[1] for r in references] != [references[0].shape[1]] * len(prepared.experiments):
        raise DataError("the experiments differ in their references; give all the same ones")
    spans = zip(prepared.sources.tolist(), np.diff(prepared.bounds)[:, 0].tolist(), strict=True)
    rows = np.vstack([references[k][first : first + count] for (k, first), count in spans]).T
    # An instrument need only be independent of the noise, so its mean may stand in its gaps.
    rows = rows[np.fmax.reduce(rows, axis=1) > np.fmin.reduce(rows, axis=1)]
    rows = np.nan_to_num(rows - np.nanmean(rows, axis=1, keepdims=True))
    if len(rows) < prepared.nu:
        return none, [
            f"{len(rows)} references move, for {prepared.nu} inputs, so they were not used and "
            "feedback may bias the estimate; give as the reference one moving signal from outside "
            "the loop for each input"
        ]
    return rows / rows.std(axis=1, keepdims=True), []


def _feedback_doubts(filled: Prepared) -> list[str]:
    if not screen(filled, _LAGS).feedback_warnings(feedthrough=False):
        return []
    return [
        "an input reacts to the outputs, so this estimate may be biased towards the inverse of the "
        "controller; give the set point as the data's reference, or use sysident.identify"
    ]


def _dead_times(filled: Prepared) -> Indices:
    """For each input, the samples before it moves any output, beyond the usual one."""
    # Unequal delays would make inputs that move together look independent.
    if filled.inputs_move_together() or not filled.nu or filled.samples < 10 * _LAGS:
        return np.zeros(filled.nu, dtype=np.int64)
    found = []
    for index in range(filled.ny):
        records = tuple(one_output(filled.experiments, index))
        alone = replace(filled, experiments=records, signals=np.vstack([filled.y[index], filled.u]))
        found.append(first_lags(excerpt(alone), USUAL_LONGEST, 1))
    lags = np.ma.masked_equal(found, NO_RESPONSE).min(axis=0)
    return np.asarray(lags.filled(1) - 1)


def _stretches(filled: Prepared, instruments: Array, lags: Indices) -> list[Lines]:
    """The lines, with the inputs delayed by their dead times: a polynomial follows those badly."""
    from scipy.fft import rfft

    signals, stretches = np.vstack([filled.signals, instruments]), []
    shifts = np.concatenate([0 * np.arange(filled.ny), lags, np.resize(lags, len(instruments))])
    for start, stop in filled.bounds.tolist():
        pairs = zip(signals[:, start:stop], shifts, strict=True)
        delayed = np.column_stack([np.roll(signal, shift) for signal, shift in pairs])
        values = rfft(delayed, axis=0, norm="ortho")
        # What rolled round to the front is right for whole periods, which leave lines silent.
        if lags.any() and np.mean(np.abs(values[:, filled.ny :]) < 1e-9) < 0.2:
            delayed = delayed[min(lags.max(), len(delayed) - 1) :]
            values = rfft(delayed, axis=0, norm="ortho")
        stretches.append(Lines(values[1:], len(delayed)))
    return stretches


def _widths(
    stretches: Sequence[Lines], nu: int, instruments: int, resolution: float | None, dt: float
) -> list[float]:
    """The bands to try, in cycles per sample: from the narrowest that leaves lines to spare."""
    longest = max(lines.samples for lines in stretches)
    counts = range(TERMS + 1, longest // 2 + 1)
    size = max(nu, instruments)
    least = next(
        (k for k in counts if spare_lines(stretches, k / longest, size) >= _LEAST_SPARE), 0
    )
    if not least:
        raise DataError(
            f"too few samples: the longest stretch without a missing input has {longest}; "
            f"record at least {2 * (TERMS * (size + 1) + _LEAST_SPARE)}"
        )
    if resolution is None:
        ladder = [least * 2**k / longest for k in range(_MOST_DOUBLINGS + 1)]
        return ladder[:1] + [width for width in ladder[1:] if width <= _WIDEST]
    width = check_positive("resolution", resolution) * dt / (2 * np.pi)
    if width * longest + 1e-6 < least or width > 0.5:
        raise ArgumentError(
            f"resolution is {resolution!r}; for this record pass from "
            f"{1.001 * 2 * np.pi * least / (longest * dt):.4g} to {np.pi / dt:.4g}"
        )
    return [width]


def _excited_grid(stretches: Sequence[Lines], ny: int, nu: int) -> Array:
    """The strongest line in each cell of a grid that is fine on both a log and a linear axis."""
    lines = max(stretches, key=lambda lines: lines.samples)
    count = len(lines.values)
    spaced = [np.geomspace(1, count, _GRID) - 1, np.linspace(0, count - 1, _GRID)]
    edges = np.unique(np.round(spaced).astype(np.int64))
    drivers = (
        lines.values[:, ny + nu :] if lines.values.shape[1] > ny + nu else lines.values[:, ny:]
    )
    power = (np.abs(drivers) ** 2).sum(axis=1)
    places = edges + np.array([np.argmax(cell) for cell in np.split(power, edges[1:])])
    return np.asarray((places[power[places] >= 1e-16 * power.max()] + 1) / lines.samples)


def _chosen(fits: Sequence[LocalFit]) -> tuple[LocalFit, Indices]:
    """For each value, the band one below the widest that agrees with all narrower ones.

    This is Lepski's rule. At the widest the bias is as large as the noise; halving the band
    makes it small, so that the standard error is the whole error.
    """
    response, variance, noise, power = map(np.array, zip(*fits, strict=True))
    agreeing = np.ones(response.shape, dtype=bool)
    for rung in range(1, len(fits)):
        gaps = np.abs(response[rung] - response[:rung]) ** 2
        # The wider band knows the noise better. But misfit passes for noise, so a large rise in
        # it betrays a bias too.
        rise = ((noise[rung] + 1e-300) / (noise[:rung] + 1e-300))[..., None]
        close = (gaps <= _AGREEMENT * variance[:rung] * np.clip(rise, 1, _RISE)) & (rise < _RISE)
        agreeing[rung] = agreeing[rung - 1] & close.all(axis=0)
    widest = agreeing.sum(axis=0) - 1
    rungs = np.maximum(widest - 1, np.argmax(np.isfinite(variance), axis=0))
    local = rungs.min(axis=2, initial=min(2, len(fits) - 1))

    def at(values: Array, chosen: Indices) -> Array:
        return np.asarray(np.take_along_axis(values, chosen[None], axis=0)[0])

    fit = (at(response, rungs), at(variance, rungs), at(noise, local), at(power, local))
    return LocalFit._make(fit), rungs


def _informative(fit: LocalFit) -> Mask:
    """The frequencies at which some path's error is not far above its largest sure gain."""
    error = np.sqrt(fit.variance)
    peak = (np.abs(fit.response) - 4 * error).max(axis=0)
    return np.asarray((error < np.where(peak > 0, 10 * peak, np.inf)).any(axis=(1, 2)))
