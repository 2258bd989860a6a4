"""`Model`: what every kind of model can do."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Self, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.preparation import input_stretches
from sysident.data.record import (
    Data,
    Hold,
    Immutable,
    Names,
    channel_names,
    check_same_order,
    checked_units,
    replaced_fields,
)
from sysident.errors import (
    ArgumentError,
    DataError,
    ModelError,
    check_count,
    check_keywords,
    check_memory,
    check_option,
    check_positive,
    warn,
)
from sysident.models.report import Report
from sysident.numerics.arrays import Array, real_array, signal_array
from sysident.numerics.threads import single_threaded
from sysident.saveable import Saveable

Initial = Literal["rest", "steady", "estimate"] | Data | ArrayLike


class Labels(TypedDict, total=False):
    """The keyword arguments that every model's constructor takes."""

    inputs: Names
    outputs: Names
    units: Mapping[str, str] | None
    time_unit: str
    report: Report | None


class Drive(NamedTuple):
    """A stretch in which no input is missing: ``u`` (N, nu), and ``y`` (N, ny) if measured."""

    u: Array
    y: Array | None
    dt: float
    hold: Hold


class Model(Immutable, Saveable):
    """An immutable model with named inputs and outputs.

    A subclass supplies `_respond` and `to_dict`. ``dt`` is None in continuous time.
    """

    dt: float | None
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    units: dict[str, str]
    time_unit: str
    report: Report

    def __init__(self, nu: int, ny: int, dt: float | None, **labels: Unpack[Labels]) -> None:
        check_keywords(self, labels, Labels)
        if not isinstance(labels.get("report"), Report | None):
            raise ArgumentError("report must be a fitted model's report, or None")
        inputs = channel_names("inputs", labels.get("inputs"), nu, "u")
        outputs = channel_names("outputs", labels.get("outputs"), ny, "y")
        self._set(
            dt=None if dt is None else check_positive("dt", dt),
            inputs=inputs,
            outputs=outputs,
            units=checked_units(labels.get("units"), inputs + outputs),
            time_unit=str(labels.get("time_unit", "s")),
            report=labels.get("report"),
        )

    @property
    def nu(self) -> int:
        """The number of inputs."""
        return len(self.inputs)

    @property
    def ny(self) -> int:
        """The number of outputs."""
        return len(self.outputs)

    @property
    def labels(self) -> dict[str, Any]:
        """Names, units and report, as a constructor takes them."""
        return {name: getattr(self, name) for name in Labels.__annotations__}

    def replace(self, **changes: Any) -> Self:
        """A copy with some of the constructor's arguments changed.

        The report is dropped if the dynamics change, because it no longer describes them.
        """
        if not changes.keys() <= Labels.__annotations__.keys() | {"u0", "y0"}:
            changes = {"report": None} | changes
        return self.from_dict(replaced_fields(self.to_dict(), changes))

    def _respond(
        self, drive: Drive, steps: int | None, initial: str | Data | Array
    ) -> tuple[Array, Array]:
        """The response (N, ny) to one stretch, and the initial state that repeats it.

        ``steps`` is the prediction horizon, or None to simulate. ``drive.y`` is given whenever
        ``steps`` is, or ``initial`` is "estimate". A past `Data` has been checked to fit.
        """
        raise NotImplementedError

    def simulate(
        self, u: Data | ArrayLike, *, initial: Initial = "rest", dt: float | None = None
    ) -> Array:
        """The noise-free response (N, ny) to inputs (N, nu), or to those of a `Data`.

        ``initial`` is "rest" (at the operating point), "steady" (in equilibrium with u[0]), the
        `Data` that came just before, or a state. A continuous model needs ``dt`` for an array.
        """
        if isinstance(u, Data):
            measured = isinstance(initial, str) and initial == "estimate"
            return self._run(self._drive(u, measured), None, initial)[0]
        inputs = signal_array("u", u, copy=False)
        if inputs.shape[1] != self.nu:
            raise ArgumentError(
                f"u has shape {inputs.shape} but the model has {self.nu} inputs; "
                f"pass shape (N, {self.nu}), with time along axis 0"
            )
        return self._run(Drive(inputs, None, self.sample_time(dt), "zero"), None, initial)[0]

    def predict(self, data: Data, steps: int = 1, *, initial: Initial = "estimate") -> Array:
        """(N, ny), in which row t predicts y[t] from the outputs up to t - ``steps``."""
        return self.respond(data, steps=check_count("steps", steps, 1), initial=initial)[0]

    def respond(
        self, data: Data, *, steps: int | None = None, initial: Initial = "estimate"
    ) -> tuple[Array, Array]:
        """The simulation, or with ``steps`` the prediction, of a record; and its initial state."""
        steps = None if steps is None else check_count("steps", steps, 1)
        return self._run(self._drive(data), steps, initial)

    def initial_state(self, data: Data, *, steps: int | None = None) -> Array:
        """The state at the first sample that explains the record best."""
        return self.respond(data, steps=steps)[1]

    def forecast(self, past: Data, steps: int, u: ArrayLike | None = None) -> Array:
        """The ``steps`` outputs after ``past``, under inputs ``u``; without them, the last hold."""
        steps, drive = check_count("steps", steps, 1), self._drive(past)
        check_memory("the forecast", float(steps) * (self.ny + self.nu), "use fewer steps")
        future = np.tile(past.u[-1], (steps, 1)) if u is None else signal_array("u", u)
        if future.shape != (steps, self.nu):
            raise ArgumentError(f"u has shape {future.shape}; pass shape {(steps, self.nu)}")
        return self._run(drive._replace(u=future, y=None), None, past)[0]

    def sample_time(self, dt: float | None = None) -> float:
        """The step to run at: ``dt``, or else the model's own, or else that of its data."""
        if dt is not None:
            dt = check_positive("dt", dt)
        if self.dt is not None:
            if dt is not None and abs(dt / self.dt - 1) > 1e-3:
                raise ArgumentError(
                    f"the model's sample time is {self.dt:g} but the data's is {dt:g}; "
                    "use data.resample(dt=...) or model.to_discrete(dt)"
                )
            return self.dt
        if dt is None and self.report is None:
            raise ArgumentError("a continuous model needs a sample time here; pass dt=")
        return dt or self.report.dt

    @property
    def parameter_vector(self) -> Array:
        """The estimated numbers, in the order of ``report.covariance``."""
        raise ModelError(f"a {type(self).__name__} has no parameter vector")

    def with_parameter_vector(self, vector: Array) -> Self:
        """The same structure with another `parameter_vector`."""
        raise ModelError(f"a {type(self).__name__} has no parameter vector")

    def _checked_vector(self, vector: ArrayLike) -> Array:
        values, shape = real_array("vector", vector), self.parameter_vector.shape
        if values.shape != shape:
            raise ArgumentError(f"vector has shape {values.shape}; this model needs {shape}")
        return values

    @single_threaded
    def standard_error(self, quantity: Callable[[Self], ArrayLike]) -> Array:
        """The standard error of any function of the model, to first order.

        For example ``model.standard_error(lambda m: m.step_response(100))``.
        """
        if not callable(quantity):
            raise ArgumentError(f"quantity is {quantity!r}; pass a function of the model")
        if self.report is None or self.report.covariance is None:
            raise ModelError("this model has no parameter covariance")
        centre, spread = self.parameter_vector, np.sqrt(np.abs(np.diag(self.report.covariance)))
        spread[spread == 0] = 1.0
        values, vectors = np.linalg.eigh(self.report.covariance / np.outer(spread, spread))
        kept = values > 1e-15 * values.max(initial=0.0)
        base = np.asarray(quantity(self))
        variance, step = np.zeros(base.shape), 1e-3
        for axis in (vectors[:, kept] * np.sqrt(values[kept]) * spread[:, None]).T:
            moved = np.asarray(quantity(self.with_parameter_vector(centre + step * axis)))
            with np.errstate(invalid="ignore", over="ignore"):
                variance += (
                    np.abs((moved - base) / step) ** 2 if moved.shape == base.shape else np.nan
                )
        return np.sqrt(variance)

    def _drive(self, data: Data, measured: bool = True) -> Drive:
        if not isinstance(data, Data):
            raise ArgumentError(f"data is a {type(data).__name__}; pass one sysident.Data")
        if data.nu != self.nu or (measured and data.ny != self.ny):
            raise DataError(
                f"the model has {self.nu} inputs and {self.ny} outputs, "
                f"but the data has {data.nu} and {data.ny}"
            )
        check_same_order(self.inputs + self.outputs, data, "the data")
        if self.report is not None and data.time_unit != self.time_unit:
            raise DataError(
                f"the model's time unit is {self.time_unit!r} but the data's is {data.time_unit!r}"
            )
        return Drive(data.u, data.y if measured else None, self.sample_time(data.dt), data.hold)

    @single_threaded
    def _run(self, drive: Drive, steps: int | None, initial: Initial) -> tuple[Array, Array]:
        """Respond to each stretch between missing inputs; the gaps themselves are NaN."""
        start: str | Data | Array
        if isinstance(initial, str):
            check_option("initial", initial, ("rest", "steady", "estimate"))
            if initial == "estimate" and drive.y is None:
                raise ArgumentError('initial="estimate" needs measured outputs; pass a Data')
            start = initial
        elif isinstance(initial, Data):
            start = self._last_stretch(initial)
        else:
            start = real_array("initial", initial, missing=True)
        stretches = input_stretches(drive.u).tolist()
        if not len(drive.u) or not stretches:
            raise DataError("there is no sample at which every input is known")
        if stretches == [[0, len(drive.u)]]:
            return self._respond(drive, steps, start)
        response = np.full((len(drive.u), self.ny), np.nan)
        states: list[Array] = []
        for low, high in stretches:
            part = drive._replace(
                u=drive.u[low:high], y=None if drive.y is None else drive.y[low:high]
            )
            fresh = "steady" if drive.y is None else "estimate"
            response[low:high], state = self._respond(part, steps, fresh if states else start)
            states.append(state)
        return response, states[0]

    def _last_stretch(self, past: Data) -> Data:
        stretches = input_stretches(self._drive(past).u)
        if not len(stretches) or stretches[-1, 1] != len(past):
            raise DataError("the past record ends in a missing input, so its last state is unknown")
        return past[int(stretches[-1, 0]) :] if stretches[-1, 0] else past


def check_model(model: object, call: str) -> None:
    """Refuse what is not a model, as when the arguments of ``call`` are swapped."""
    if not isinstance(model, Model):
        raise ArgumentError(f"model is a {type(model).__name__}; the call is {call}")


def announced[AnyModel: Model](model: AnyModel) -> AnyModel:
    """Issue the warnings in a fitted model's report. Every public estimator ends with this."""
    warn(model.report.warnings)
    return model
