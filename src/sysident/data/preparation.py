"""The one preparation step: experiments, gaps, scaling and offsets, for every estimator."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from sysident.data.record import Data, Experiments, as_experiments
from sysident.errors import DataError, check_flag, check_option
from sysident.numerics.arrays import Array, Indices, Mask, true_runs
from sysident.numerics.compiled import vector_kernel
from sysident.numerics.linalg import inverse_information

Start = Literal["auto", "estimate", "steady"]
_LEAST_PADDING = 160  # the checks on the data reach this far back, whatever the estimator does
_SIZES = 1e-70, 1e70  # the variance of a gain between any two must not overflow
_LOW, _HIGH, _SUM, _COUNT, _TALLIES = range(5)
_PIECE = 2048  # samples that stay in cache


@dataclass(frozen=True)
class Prepared:
    """All experiments end to end, centred and scaled, as stretches without a missing input.

    ``signals`` is (ny + nu, time), outputs first, with NaN for a missing output; raw values are
    ``centre + scale * signals``. ``bounds`` holds the (start, stop) of each stretch, and
    ``sources`` its experiment and the sample there at which it starts. ``ranges`` holds the
    least and the greatest raw value of each channel, and ``first_sample`` its first measured
    value, scaled.

    With ``offset`` the estimator must fit a constant. With ``steady`` the plant was at rest when
    each stretch began: signals are deviations from that rest, the initial state is zero, and
    zeros lie in front of each stretch for lags to reach into.
    """

    experiments: tuple[Data, ...]
    signals: Array
    bounds: Indices
    sources: Indices
    centre: Array
    scale: Array
    ranges: Array
    first_sample: Array
    offset: bool
    steady: bool
    has_gaps: bool
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def ny(self) -> int:
        return self.experiments[0].ny

    @cached_property
    def nu(self) -> int:
        return self.experiments[0].nu

    @property
    def dt(self) -> float:
        return self.experiments[0].dt

    @property
    def y(self) -> Array:
        """The scaled outputs, (ny, time)."""
        return self.signals[: self.ny]

    @property
    def u(self) -> Array:
        """The scaled inputs, (nu, time)."""
        return self.signals[self.ny :]

    @cached_property
    def samples(self) -> int:
        """The number of samples in all stretches."""
        return row_count(self.bounds)

    @property
    def labels(self) -> dict[str, Any]:
        """The names, units and time unit, as a model's constructor takes them."""
        first = self.experiments[0]
        return {name: getattr(first, name) for name in ("inputs", "outputs", "units", "time_unit")}

    def inputs_move_together(self) -> bool:
        """Whether some input is a mix of the others at every sample."""
        return self.nu > 1 and inverse_information(np.cov(self.u), 1e-8)[1] < self.nu

    def complete_runs(self, blocks: Indices) -> Indices:
        """The runs of t at which every (channel, first lag, count) block has all its samples."""
        used = [block for block in blocks.tolist() if block[2] > 0]
        reach = max((first + count - 1 for _, first, count in used), default=0)
        runs = self.bounds.copy()
        runs[:, 0] += max(reach - (int(self.bounds[0, 0]) if self.steady else 0), 0)
        runs = runs.compress(runs[:, 1] > runs[:, 0], axis=0)
        if not self.has_gaps:
            return runs
        size = self.signals.shape[1]
        usable = runs_mask(runs, size)
        for channel, first, count in (block for block in used if block[0] < self.ny):
            missing = np.append(np.zeros(first + count), np.cumsum(np.isnan(self.signals[channel])))
            usable &= missing[count : count + size] == missing[:size]
        return true_runs(usable)

    def delayed(self, lags: Indices) -> Prepared:
        """With each input later by its lag, less the samples whose inputs are then unknown."""
        if not lags.any():
            return self
        signals, bounds = self.signals.copy(), self.bounds.copy()
        for row, lag in zip(signals[self.ny :], lags.tolist(), strict=True):
            for start, stop in bounds.tolist():
                row[start:stop] = np.append(np.zeros(lag), row[start:stop])[: stop - start]
        skipped = 0 if self.steady else int(lags.max())
        bounds[:, 0] += skipped
        kept = bounds[:, 1] > bounds[:, 0]
        self.require_rows(row_count(bounds[kept]), 2)
        sources = self.sources + np.array([0, skipped])
        return replace(self, signals=signals, bounds=bounds[kept], sources=sources[kept])

    def at_rest(self, history: int) -> Prepared:
        """As if the plant had rested before each stretch, at levels that are still to be fitted."""
        signals = np.insert(self.signals, np.repeat(self.bounds[:, 0], history), 0.0, axis=1)
        bounds = self.bounds + history * np.arange(1, len(self.bounds) + 1)[:, None]
        return replace(self, signals=signals, bounds=bounds, steady=True)

    def require_rows(self, rows: int, parameters: int) -> None:
        """Refuse a fit with no more usable samples than parameters."""
        if rows <= parameters:
            raise DataError(
                f"too few samples: after lags and gaps, {rows} of {self.samples} are usable, for "
                f"{parameters} parameters; record more data or lower the orders"
            )


def row_count(runs: Indices) -> int:
    """The number of samples in (start, stop) runs."""
    return int(runs[0, 1] - runs[0, 0] if len(runs) == 1 else (runs[:, 1] - runs[:, 0]).sum())


def runs_mask(runs: Indices, size: int) -> Mask:
    """True at the samples that the runs hold."""
    mask = np.zeros(size, dtype=bool)
    for start, stop in runs.tolist():
        mask[start:stop] = True
    return mask


def prepare(
    data: Experiments, *, offset: bool = True, initial: Start = "auto", history: int = 0
) -> Prepared:
    """Check, join, centre and scale one or more experiments.

    ``history`` is the longest lag that the estimator will use. ``initial="auto"`` assumes a
    steady start only for a step test, which says nothing about the gain without it.
    """
    check_option("initial", initial, ("auto", "estimate", "steady"))
    offset, experiments = check_flag("offset", offset), as_experiments(data)
    stretches = [
        (index, int(start), int(stop))
        for index, record in enumerate(experiments)
        for start, stop in input_stretches(record.u)
    ]
    if not stretches:
        raise DataError("every sample lacks an input, so there is nothing to fit")
    pieces = [(experiments[i].y[a:b], experiments[i].u[a:b]) for i, a, b in stretches]
    steady = initial == "steady" or (
        initial == "auto" and offset and all(_is_step_test(y, u, history) for y, u in pieces)
    )
    ny, lengths = experiments[0].ny, np.array([len(y) for y, _ in pieces])
    padding = min(max(history, _LEAST_PADDING), 100_000) if steady else 0
    stops = (lengths + padding).cumsum()
    bounds = np.array([stops - lengths, stops]).T.copy()
    signals = np.zeros((ny + experiments[0].nu, int(stops[-1])))
    tally = np.zeros((len(signals), _TALLIES))
    tally[:, _LOW], tally[:, _HIGH] = np.inf, -np.inf
    for (y, u), start in zip(pieces, bounds[:, 0].tolist(), strict=True):
        _copy(y, signals[:ny], start, tally[:ny])
        _copy(u, signals[ny:], start, tally[ny:])
    _check_variation(tally, int(lengths.sum()), experiments[0])
    centre = np.zeros(len(signals))
    if steady and offset:
        for (y, u), (start, stop) in reversed(list(zip(pieces, bounds.tolist(), strict=True))):
            centre = _resting_level(y, u)
            signals[:, start:stop] -= centre[:, None]
    elif offset:
        centre = tally[:, _SUM] / tally[:, _COUNT]
    scale = _standardise(signals, centre * (not steady))
    if not all(_SIZES[0] < size < _SIZES[1] for size in scale.tolist()):
        raise DataError("a signal never moves, or its size is outside 1e-70 to 1e70")
    return Prepared(
        experiments=experiments,
        signals=signals,
        bounds=bounds,
        sources=np.array(stretches)[:, :2],
        centre=centre,
        scale=scale,
        ranges=tally[:, [_LOW, _HIGH]].T,
        first_sample=_first_measured(signals[:, bounds[0, 0] :]),
        offset=offset and not steady,
        steady=steady,
        has_gaps=bool(tally[:, _COUNT].min() < lengths.sum()),
    )


def input_stretches(u: Array) -> Indices:
    """The (start, stop) of each stretch in which no input is missing."""
    missing = np.isnan(u)
    return true_runs(missing.sum(axis=1) == 0) if missing.any() else np.array([[0, len(u)]])


def _first_measured(signals: Array) -> Array:
    values = signals[:, 0].copy()
    for channel in np.isnan(values).nonzero()[0]:
        values[channel] = signals[channel, np.argmax(~np.isnan(signals[channel]))]
    return values


@vector_kernel
def _copy(values: Array, signals: Array, start: int, tally: Array) -> None:
    """Transpose ``values`` into ``signals`` from ``start`` on, and tally those that are not NaN."""
    for first in range(0, len(values), _PIECE):
        piece = values[first : first + _PIECE]
        for channel in range(len(signals)):
            row, low, high = (
                signals[channel, start + first :],
                tally[channel, _LOW],
                tally[channel, _HIGH],
            )
            total = count = 0.0
            for t in range(len(piece)):
                row[t] = piece[t, channel]
            for t in range(len(piece)):
                value = row[t]
                total += value if value == value else 0.0
                count += 1.0 if value == value else 0.0
            for t in range(len(piece)):
                value = row[t]
                low, high = value if value < low else low, value if value > high else high
            tally[channel, _LOW], tally[channel, _HIGH] = low, high
            tally[channel, _SUM] += total
            tally[channel, _COUNT] += count


@vector_kernel
def _standardise(signals: Array, centre: Array) -> Array:
    """Centre and scale each row in place. Returns the root mean squares that were divided out."""
    scale = np.zeros(len(signals))
    for channel in range(len(signals)):
        row, level, squares, count = signals[channel], centre[channel], 0.0, 0.0
        for t in range(len(row)):
            value = row[t] - level
            squares += value * value if value == value else 0.0
            count += 1.0 if value == value else 0.0
        scale[channel] = np.sqrt(squares / count)
        factor = 1.0 / scale[channel]
        for t in range(len(row)):
            row[t] = (row[t] - level) * factor
    return scale


def _check_variation(tally: Array, samples: int, record: Data) -> None:
    if samples < 3:
        raise DataError(f"too few samples: the record has {samples}; record more data")
    for index, name in enumerate(record.outputs + record.inputs):
        role, (low, high, _, count) = (
            "output" if index < record.ny else "input",
            tally[index].tolist(),
        )
        if not count:
            raise DataError(f"{role} {name!r} has no measured sample")
        if high - low <= 1e-14 * abs(low):
            remedy = "leave it out" if role == "output" else "move it, or leave it out"
            raise DataError(
                f"{role} {name!r} is constant, so the data say nothing about it; {remedy}"
            )


def first_change(u: Array) -> int:
    """The first sample at which an input differs from its starting value; len(u) if none."""
    changed = (u != u[0]).any(axis=1)
    return int(np.argmax(changed)) if changed.any() else len(u)


def _is_step_test(y: Array, u: Array, history: int) -> bool:
    """Whether each input steps at most once, early, and the outputs were level until then."""
    early = max(len(u) // 10, history, 3)
    if u.shape[1] == 0 or (u[-1] != u[len(u) // 2]).any() or (u[early:] != u[-1]).any():
        return False
    steps = np.count_nonzero(np.diff(u[: early + 1], axis=0), axis=0)
    if not steps.any() or steps.max() > 1 or np.isnan(y).all(axis=0).any():
        return False
    for before, whole in zip(y[: first_change(u)].T, y.T, strict=True):
        before = before[~np.isnan(before)]
        half = len(before) // 2
        if half:
            whole = whole[~np.isnan(whole)]
            roughness = np.diff(whole[len(whole) // 2 :], n=2)
            noise = np.sqrt(roughness @ roughness / (6 * max(len(roughness), 1)))
            movement = abs(before[:half].mean() - before[half:].mean())
            if movement > 0.005 * np.ptp(whole) + 4 * noise * np.sqrt(2 / half):
                return False
    return True


def _resting_level(y: Array, u: Array) -> Array:
    """Outputs then inputs before the first move; an output not yet measured takes its first."""
    levels, moved = [], first_change(u) if u.shape[1] else 1
    for signal in y.T:
        measured = np.flatnonzero(~np.isnan(signal))
        before = measured[: max(1, int(np.searchsorted(measured, moved)))]
        levels.append(signal[before].mean() if len(before) else 0.0)
    return np.concatenate([levels, u[0]])
