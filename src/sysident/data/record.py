"""`Data`: one experiment, evenly sampled."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from sysident.errors import ArgumentError, DataError, check_option, check_positive
from sysident.numerics.arrays import Array, broadcast, frozen, signal_array
from sysident.saveable import Saveable

Hold = Literal["zero", "first"]
Names = str | Sequence[str] | None
MOST_CHANNELS = 200


class Immutable:
    """Attributes are set once, by `_set`."""

    def _set(self, **attributes: object) -> None:
        for name, value in attributes.items():
            vars(self)[name] = frozen(value) if isinstance(value, np.ndarray) else value

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"a {type(self).__name__} cannot be changed; use .replace({name}=...)")


def channel_names(argument: str, names: Names, count: int, letter: str) -> tuple[str, ...]:
    """Checked names for ``count`` channels: those given, or y, or y1, y2 and so on."""
    if names is None:
        return (letter,) if count == 1 else tuple(f"{letter}{k + 1}" for k in range(count))
    if not isinstance(names, Iterable):
        raise ArgumentError(f"{argument} is {names!r}; pass a name for each channel")
    names = (names,) if isinstance(names, str) else tuple(str(name) for name in names)
    if len(names) != count:
        raise ArgumentError(f"{argument} has {len(names)} names for {count} channels")
    if len(set(names)) != count:
        raise ArgumentError(f"{argument} repeats a name: {list(names)}")
    return names


class Data(Immutable, Saveable, kind="Data"):
    """Outputs ``y`` (N, ny) and inputs ``u`` (N, nu), sampled every ``dt``.

    Time is axis 0, (N,) means one channel, and NaN means missing. ``units`` maps a channel's name
    to its unit. ``start`` is the time of the first sample, and ``origin`` the date and time, in
    ISO form, at which time is zero. ``hold`` says how the inputs move between samples: held
    ("zero") or in a straight line ("first"). ``reference`` is the set point of a closed-loop
    experiment. ``notes`` is what the reader did to the log. The arrays are copied.

    >>> data = Data(y=[0.0, 0.1, 0.19, 0.27], u=[1, 1, 1, 0], dt=0.5, outputs=["temp"])
    >>> data.y.shape, len(data[1:]), data[1:].start
    ((4, 1), 3, 0.5)
    """

    y: Array
    u: Array
    dt: float
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    units: dict[str, str]
    time_unit: str
    start: float
    origin: str | None
    hold: Hold
    reference: Array | None
    notes: tuple[str, ...]

    def __init__(
        self,
        y: ArrayLike,
        u: ArrayLike | None = None,
        dt: float = 1.0,
        *,
        inputs: Names = None,
        outputs: Names = None,
        units: Mapping[str, str] | None = None,
        time_unit: str = "s",
        start: float = 0.0,
        origin: str | None = None,
        hold: Hold = "zero",
        reference: ArrayLike | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        y = signal_array("y", y)
        u = np.empty((len(y), 0)) if u is None else signal_array("u", u)
        reference = None if reference is None else signal_array("reference", reference)
        _check_shapes(y, u, reference)
        check_option("hold", hold, ("zero", "first"))
        inputs = channel_names("inputs", inputs, u.shape[1], "u")
        outputs = channel_names("outputs", outputs, y.shape[1], "y")
        self._set(
            y=y,
            u=u,
            dt=check_positive("dt", dt),
            inputs=inputs,
            outputs=outputs,
            units=checked_units(units, inputs + outputs),
            time_unit=str(time_unit),
            start=float(broadcast("start", start, ())),
            origin=_checked_origin(origin),
            hold=hold,
            reference=reference,
            notes=(notes,) if isinstance(notes, str) else tuple(map(str, notes)),
        )

    @property
    def nu(self) -> int:
        """The number of inputs."""
        return int(self.u.shape[1])

    @property
    def ny(self) -> int:
        """The number of outputs."""
        return int(self.y.shape[1])

    @property
    def time(self) -> Array:
        """The time of each sample, (N,)."""
        return self.start + self.dt * np.arange(len(self), dtype=np.float64)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, samples: slice) -> Self:
        """A stretch of the record: ``data[100:500]``."""
        if not isinstance(samples, slice):
            raise TypeError(f"Data is indexed by a slice such as [100:500], not by {samples!r}")
        first, _, step = samples.indices(len(self))
        if step < 1:
            raise ArgumentError("a record cannot be reversed")
        return self.replace(
            y=self.y[samples],
            u=self.u[samples],
            dt=self.dt * step,
            start=self.start + first * self.dt,
            reference=None if self.reference is None else self.reference[samples],
        )

    def replace(self, **changes: Any) -> Self:
        """A copy with some of the constructor's arguments changed."""
        return type(self)(**replaced_fields(self.to_dict(), changes))

    def split(self, fraction: float = 0.7) -> tuple[Self, Self]:
        """The first ``fraction`` of the record, and the rest."""
        cut = int(check_positive("fraction", fraction) * len(self) + 1e-9)
        if not 0 < cut < len(self):
            raise ArgumentError(
                f"fraction is {fraction}, which leaves one part of {len(self)} samples empty; "
                "pass a number between 0 and 1"
            )
        return self[:cut], self[cut:]

    def resample(self, dt: float) -> Self:
        """The record at another sample time, with an anti-aliasing filter when that is longer."""
        from sysident.data.resampling import resample_signals

        ratio = check_positive("dt", dt) / self.dt
        if ratio > len(self):
            raise ArgumentError(
                f"dt is {dt:g}, longer than the record, which lasts {len(self) * self.dt:g}"
            )
        held = self.hold == "zero"
        y, u = resample_signals(self.y, ratio, False), resample_signals(self.u, ratio, held)
        reference = self.reference
        if reference is not None:
            reference = resample_signals(reference, ratio, held)
        return self.replace(y=y, u=u, dt=dt, reference=reference)

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def __repr__(self) -> str:
        missing = int(np.isnan(self.y).sum() + np.isnan(self.u).sum())
        return (
            f"Data({len(self)} samples, dt={self.dt:g} {self.time_unit}, "
            f"inputs={list(self.inputs)}, outputs={list(self.outputs)}"
            + (f", {missing} values missing)" if missing else ")")
        )


Experiments = Data | Sequence[Data]


def checked_units(units: Mapping[str, str] | None, names: tuple[str, ...]) -> dict[str, str]:
    """A copy of ``units``, if every key is a channel's name."""
    if units is None:
        return {}
    if not isinstance(units, Mapping) or not set(units) <= set(names):
        raise ArgumentError(f"units is {units!r}; pass a dict whose keys are among {list(names)}")
    return {name: str(unit) for name, unit in units.items()}


def replaced_fields(fields: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Constructor arguments with changes, in which units follow their renamed channels."""
    if "units" not in changes and ("inputs" in changes or "outputs" in changes):
        units: dict[str, str] = {}
        for side in ("inputs", "outputs"):
            names = changes.get(side, fields[side]) or ()
            names = [names] if isinstance(names, str) else list(names)
            kept = {name: name for name in names if name in fields[side]}
            renamed = kept or dict(zip(names, fields[side], strict=False))
            units |= {
                new: fields["units"][old] for new, old in renamed.items() if old in fields["units"]
            }
        changes = changes | {"units": units}
    return fields | changes


def _checked_origin(origin: str | None) -> str | None:
    if origin is not None:
        try:
            datetime.datetime.fromisoformat(str(origin))
        except ValueError:
            raise ArgumentError(f"origin is {origin!r}; pass a date and time in ISO form") from None
    return origin and str(origin)


def _check_shapes(y: Array, u: Array, reference: Array | None) -> None:
    if y.size == 0:
        raise DataError(f"y has shape {y.shape}; a record needs at least one sample of one output")
    for name, signal in (("y", y), ("u", u), ("reference", reference)):
        if signal is None:
            continue
        if signal.shape[1] > MOST_CHANNELS:
            raise ArgumentError(
                f"{name} has shape {signal.shape}, past the limit of {MOST_CHANNELS} channels; "
                "time runs along axis 0, so it may need transposing"
            )
        if len(signal) != len(y):
            raise ArgumentError(
                f"y has {len(y)} samples but {name} has {len(signal)}; time runs along axis 0"
            )


def as_experiments(data: Experiments) -> tuple[Data, ...]:
    """One or more records as a tuple, if they have the same channels and sample time."""
    records = (data,) if isinstance(data, Data) else data
    if not isinstance(records, Sequence) or not all(isinstance(one, Data) for one in records):
        raise ArgumentError(
            f"data is a {type(data).__name__}; pass a Data or a list of them, "
            "from sysident.Data(y=..., u=...) or sysident.read(...)"
        )
    if not records:
        raise DataError("data is an empty list; pass at least one experiment")
    first = records[0]
    for number, other in enumerate(records[1:], start=2):
        if (other.nu, other.ny) != (first.nu, first.ny):
            raise DataError(
                f"experiment {number} has {other.nu} inputs and {other.ny} outputs, but the "
                f"first has {first.nu} and {first.ny}"
            )
        check_same_order(first.inputs + first.outputs, other, f"experiment {number}")
        if abs(other.dt / first.dt - 1) > 1e-3 or other.time_unit != first.time_unit:
            raise DataError(
                f"experiment {number} is sampled every {other.dt:g} {other.time_unit}, but the "
                f"first every {first.dt:g} {first.time_unit}; use data.resample(dt=...)"
            )
    return tuple(records)


def check_same_order(names: tuple[str, ...], data: Data, what: str) -> None:
    """Refuse data whose channels bear the expected names in another order."""
    found = data.inputs + data.outputs
    if found != names and sorted(found) == sorted(names):
        raise DataError(
            f"{what} has its channels in the order {list(found)}, but {list(names)} is expected"
        )
