"""`Problem`: equations and checked data, with the layout of the unknowns."""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sysident.data.preparation import input_stretches
from sysident.data.record import Data, Experiments, as_experiments, check_same_order
from sysident.errors import ArgumentError, DataError, LimitError
from sysident.greybox.dynamics import Stretch
from sysident.greybox.equations import Equations
from sysident.numerics.arrays import Array, Indices, real_array

MOST_UNKNOWNS, LARGEST_SIZE = 2000, 1e40


def sample_times(times: Any, length: int) -> Array:
    """Checked times for a record's rows."""
    checked = real_array("times", times)
    if checked.shape != (length,) or (np.diff(checked) <= 0).any():
        raise ArgumentError(
            f"times has shape {checked.shape}; pass {length} increasing times, one for each row"
        )
    return checked


def algebraic_start(equations: Equations) -> Array:
    """Where the first search for the constraints' solution begins."""
    return np.array([equations.guess.get(name, 0.5) for name in equations.constraints])


class Problem:
    """The data stay in the user's units, which the equations are written in.

    The unknowns are the parameters, followed by the free initial states of each stretch.
    """

    def __init__(self, data: Experiments, equations: Equations, times: Any = None) -> None:
        self._describe(equations)
        self.experiments = as_experiments(data)
        first = self.experiments[0]
        self._check_channels(first)
        self.dt, self.is_even = first.dt, times is None
        unknown = np.array([node is None for node in self.system.initial])
        # Each ends at its last measurement: what a simulation does later must not count.
        self.stretches = [
            whole.part(start, start + int(measured[-1]) + 1)
            for record, clock in zip(self.experiments, self._clocks(times, data), strict=True)
            for whole in [Stretch(clock, record.u, record.y, record.hold == "first", unknown)]
            for start, stop in input_stretches(record.u).tolist()
            if len(measured := np.flatnonzero(~np.isnan(record.y[start:stop]).all(axis=1)))
        ]
        if not self.stretches:
            raise DataError("no sample has every input and a measured output")
        self.y = joined([stretch.y for stretch in self.stretches])
        self.u = joined([stretch.u for stretch in self.stretches])
        for name, signal in zip(first.outputs, self.y.T, strict=True):
            if np.isnan(signal).all():
                raise DataError(f"output {name!r} has no measured sample; leave it out")
        if not self.is_even:
            steps = np.concatenate([np.diff(times) for times in self._times])
            self.dt = float(np.median(steps)) if len(steps) else self.dt
        self._check_sizes(first)
        self.scale = spread(self.y)
        if self.size > MOST_UNKNOWNS:
            raise LimitError(
                f"{len(self.stretches):,} experiments or stretches between missing inputs need "
                f"{self.size:,} unknowns, past the limit of {MOST_UNKNOWNS:,}; fill in the inputs"
            )

    def _describe(self, equations: Equations) -> None:
        self.equations, self.system = equations, equations.system
        self.count, self.algebraic = len(equations.parameters), algebraic_start(equations)

    @classmethod
    def of_stretch(cls, equations: Equations, stretch: Stretch) -> Problem:
        """The problem of one stretch that has been checked already, and may lack an output."""
        self = cls.__new__(cls)
        self._describe(equations)
        self.stretches = [stretch]
        self.scale = spread(np.where(np.isnan(stretch.y).all(axis=0), 0.0, stretch.y))
        return self

    def require_samples(self) -> None:
        """Refuse data that cannot support a fit."""
        if self.counts.sum() <= self.size:
            raise DataError(
                f"too few samples: {self.counts.sum():g} measured values for {self.size} unknowns; "
                "record more data, or give the initial states"
            )
        if not np.any(np.nanmax(self.y, axis=0) > np.nanmin(self.y, axis=0)):
            raise DataError("every output is constant, so the data say nothing about the dynamics")

    def observed(self, stretch: Stretch, state: Array) -> Array:
        """A copy of a state, in which each measured entry has its first measurement."""
        state = state.copy()
        for node, signal in zip(self.system.outputs, stretch.y.T, strict=True):
            if node in self.system.x and not np.isnan(signal).all():
                first = signal[np.argmax(~np.isnan(signal))]
                # Noise must not make an amount negative, from where it would never grow.
                is_amount = np.nanmin(signal) > -0.2 * np.nanmax(signal)
                state[int(node.value)] = abs(first) if is_amount else first
        return state

    @property
    def _times(self) -> list[Array]:
        return [stretch.times for stretch in self.stretches]

    def _check_channels(self, record: Data) -> None:
        inputs, outputs = self.equations.inputs, tuple(self.equations.outputs)
        if (record.nu, record.ny) != (len(inputs), len(outputs)):
            raise DataError(
                f"the equations have inputs {list(inputs)} and outputs {list(outputs)}, but the "
                f"data has {list(record.inputs)} and {list(record.outputs)}; they match by position"
            )
        check_same_order(inputs + outputs, record, "the data")

    def _check_sizes(self, record: Data) -> None:
        """Parameters are products of these sizes, and their squares must stay within range."""
        signals = zip(record.outputs + record.inputs, [*self.y.T, *self.u.T], strict=True)
        sizes = {repr(name): np.fmax.reduce(np.abs(signal)) for name, signal in signals}
        for name, size in (sizes | {"the sample time": self.dt}).items():
            if size and not 1 / LARGEST_SIZE <= size <= LARGEST_SIZE:
                raise LimitError(
                    f"{name} has the size {size:.3g}, outside {1 / LARGEST_SIZE:g} to "
                    f"{LARGEST_SIZE:g}; choose other units"
                )

    def _clocks(self, times: Any, data: Experiments) -> list[Array]:
        if times is None:
            return [self.dt * np.arange(len(record), dtype=float) for record in self.experiments]
        times = [times] if isinstance(data, Data) else times
        if not isinstance(times, Sequence | np.ndarray) or len(times) != len(self.experiments):
            raise ArgumentError(
                f"times must hold {len(self.experiments)} arrays, one an experiment"
            )
        return [sample_times(t, len(one)) for t, one in zip(times, self.experiments, strict=True)]

    @property
    def is_linear(self) -> bool:
        """Whether it can be sampled exactly."""
        return self.system.is_linear and self.is_even

    @property
    def size(self) -> int:
        """The number of unknowns."""
        return self.count + sum(int(stretch.free.sum()) for stretch in self.stretches)

    @property
    def counts(self) -> Array:
        """The number of measured values of each output."""
        return np.asarray(sum(np.sum(~np.isnan(one.y), axis=0) for one in self.stretches), float)

    @cached_property
    def duration(self) -> float:
        """The length in time of the longest stretch."""
        return max(self.dt, *(float(times[-1] - times[0]) for times in self._times))

    def limits(self) -> Array:
        """The lower and upper bounds of the unknowns, (2, size)."""
        states = self.equations.limits(list(self.equations.states))
        parameters = self.equations.limits()
        return np.hstack([parameters, *(states[:, stretch.free] for stretch in self.stretches)])

    def layout(self) -> Iterator[tuple[Stretch, slice, Indices]]:
        """Each stretch, its rows among all samples, and the places of its free initial states."""
        row, place = 0, self.count
        for stretch in self.stretches:
            free = int(stretch.free.sum())
            yield stretch, slice(row, row + len(stretch.y)), np.arange(place, place + free)
            row, place = row + len(stretch.y), place + free

    def pack(self, theta: Array, states: Sequence[Array] | Array) -> Array:
        """The unknowns, from the parameters and a whole initial state for each stretch."""
        pairs = zip(states, self.stretches, strict=True)
        return np.concatenate([theta, *(state[stretch.free] for state, stretch in pairs)])

    def on(self, stretches: list[Stretch]) -> Problem:
        """The problem on other stretches of the same data, at the same scale."""
        other = copy.copy(self)
        other.stretches = stretches
        return other


def joined(parts: list[Array]) -> Array:
    """Signals end to end, with no copy of a single one."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def level(signals: Array) -> Array:
    """The root mean square of each channel; one for a channel that is always zero."""
    sizes = np.sqrt(np.nanmean(signals**2, axis=0))
    return np.where(sizes > 0, sizes, 1.0)


def spread(signals: Array) -> Array:
    """The standard deviation of each channel, or its `level` if it is constant."""
    sizes, levels = np.nanstd(signals, axis=0), level(signals)
    return np.where(sizes > 1e-12 * levels, sizes, levels)
