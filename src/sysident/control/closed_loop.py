"""Run a controller against a model or a Python function."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sysident.control.controller import Controller, Limits, checked_limits, is_sound, read_sample
from sysident.control.plants import FunctionPlant, Plant, model_plant
from sysident.data.record import Data, channel_names
from sysident.errors import ArgumentError, check_count, check_memory, check_positive, warn
from sysident.models.base import Initial, Model
from sysident.numerics.arrays import Array, broadcast, real_array, signal_array
from sysident.numerics.threads import single_threaded


@dataclass(frozen=True, eq=False)
class ClosedLoop:
    """One row a sample: the set point ``r``, the plant's output ``y``, the ``measured`` output
    with its noise, the controller's ``command`` and the input ``u`` that the actuator gave.

    ``status`` holds the controller's status at each sample. ``sysident.plot.closed_loop`` draws it.
    """

    r: Array = field(repr=False)
    y: Array = field(repr=False)
    measured: Array = field(repr=False)
    command: Array = field(repr=False)
    u: Array = field(repr=False)
    status: tuple[str, ...] = field(repr=False)
    u_limits: Array = field(repr=False)
    dt: float
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    units: dict[str, str]
    time_unit: str

    @property
    def time(self) -> Array:
        """The time of each sample, (N,)."""
        return self.dt * np.arange(len(self.y), dtype=np.float64)

    @property
    def error(self) -> Array:
        """r - y, (N, ny)."""
        return self.r - self.y

    @property
    def data(self) -> Data:
        """The run as a log of it would be, ready for an estimator."""
        names = ("inputs", "outputs", "units", "time_unit")
        labels = {name: getattr(self, name) for name in names}
        return Data(self.measured, self.u, self.dt, reference=self.r, **labels)


@single_threaded
def simulate(
    plant: Model | Callable[..., Any],
    controller: Controller,
    reference: ArrayLike,
    *,
    steps: int | None = None,
    dt: float | None = None,
    initial: Initial = "rest",
    output: Callable[[Any], Any] | None = None,
    noise: ArrayLike = 0.0,
    load: ArrayLike = 0.0,
    output_load: ArrayLike = 0.0,
    disturbance: ArrayLike | None = None,
    schedule: ArrayLike | Callable[[Array, Array], ArrayLike] | None = None,
    saturation: Limits = None,
    manual: ArrayLike | None = None,
    preview: int = 0,
    seed: int = 0,
) -> ClosedLoop:
    """At each sample, measure the plant, step the controller, and hold its input until the next.

    ``plant`` is a model, or a function ``plant(x, u, t)`` that returns the state one sample later;
    it then starts from ``initial``, and ``output(x)`` is measured (by default x itself).
    ``reference`` is (N, ny), or one set point with ``steps``. A new controller takes over from a
    model's operating input, or from the last input of an ``initial`` record.

    ``noise`` is the sensors' standard deviation, or (N, ny) of the noise itself, with NaN for a
    dropout. ``load`` is added to the inputs and ``output_load`` to the outputs, unmeasured.
    ``disturbance`` drives the plant's other inputs and is measured. ``schedule`` is a signal or a
    function of (r, y). The actuator stops at ``saturation``, and tells the controller so.
    ``manual`` holds the inputs of the first samples, which the controller only tracks. It sees
    ``preview`` samples of the future reference and disturbance. It keeps what it has learned.

    >>> import sysident as si
    >>> plant = si.Polynomial(A=[1, -0.9], B=[0, 0.1])
    >>> run = simulate(plant, si.control.MPC(plant), 1.0, steps=100, load=0.5)
    >>> run.y[-1].round(3).tolist(), run.u[-1].round(3).tolist()
    ([1.0], [0.5])
    """
    if not isinstance(controller, Controller):
        raise ArgumentError(
            f"controller is a {type(controller).__name__}; the call is "
            "simulate(plant, controller, reference). From tune_pid, pass tuning.controller()"
        )
    nu, ny = controller.nu, controller.ny
    if steps is None:
        reference = real_array("reference", reference)
        if reference.ndim == 0 or (reference.ndim == 1 and ny > 1):
            raise ArgumentError(f"reference is one set point; pass steps=, or shape (N, {ny})")
        steps = len(signal_array("reference", reference))
    steps = check_count("steps", steps, 1)
    check_memory("the simulation", 8.0 * steps * (nu + ny), "use fewer steps")
    r = _signal("reference", reference, steps, ny)
    others = _measured_inputs(plant, controller, disturbance, steps)
    moved = np.asarray(getattr(controller, "manipulated", range(nu)))
    drive = np.zeros((steps, nu + others.shape[1]))
    drive[:, np.setdiff1d(np.arange(drive.shape[1]), moved)] = others
    drive[:, moved] = _signal("load", load, steps, nu)
    opening = np.zeros((0, nu)) if manual is None else _signal("manual", manual, None, nu)
    before = drive[0].copy()
    before[moved] = opening[0] if len(opening) else _first_input(plant, controller, initial, moved)
    dt = _sample_time(plant, controller, dt)
    loop = _Loop(controller, _plant(plant, output, dt, initial, before, steps), r, drive, moved)
    loop.others, loop.manual, loop.preview = others, opening, check_count("preview", preview)
    loop.stops = checked_limits("saturation", saturation, nu)
    if schedule is not None:
        loop.schedule = schedule if callable(schedule) else _signal("schedule", schedule, steps)
    with np.errstate(over="ignore", invalid="ignore"):
        loop.run(before, _signal("output_load", output_load, steps, ny), _noise(noise, r, seed))
    low, high = np.stack([loop.stops, controller.u_limits], axis=1)
    limits = np.array([low.max(axis=0), high.min(axis=0)])
    signals = (r, loop.y, loop.measured, loop.command, loop.u)
    return ClosedLoop(*signals, tuple(loop.status), limits, dt, **_labels(plant, moved, ny))


class _Loop:
    """The signals of one run. ``drive`` holds all that reaches the plant besides the actuator."""

    others: Array
    manual: Array
    preview: int
    stops: Array
    schedule: Any = None

    def __init__(
        self, controller: Controller, plant: Plant, r: Array, drive: Array, moved: Any
    ) -> None:
        self.controller, self.plant, self.r, self.drive = controller, plant, r, drive
        self.moved, self.status = moved, ["diverged"] * len(r)
        self.y, self.measured = np.full((2, *r.shape), np.nan)
        self.command, self.u = np.full((2, len(r), controller.nu), np.nan)

    def run(self, before: Array, output_load: Array, noise: Array) -> None:
        y, held, (low, high) = np.zeros(self.r.shape[1]), before[self.moved], self.stops
        for t, inputs in enumerate(self.drive):
            present = inputs.copy()
            present[self.moved] = held
            read_sample("the plant's output", self.plant.output(present), y)
            if not is_sound(y):
                warn(f"the loop diverged at sample {t}; the signals are NaN from there on")
                return
            self.y[t] = y + output_load[t]
            self.measured[t] = self.y[t] + noise[t]
            self.command[t] = self._command(t, self.u[t - 1] if t else held)
            self.u[t], self.status[t] = self.command[t].clip(low, high), self.controller.status
            present[self.moved] = held = inputs[self.moved] + self.u[t]
            self.plant.advance(present)

    def _command(self, t: int, applied: Array) -> Array:
        controller, y, ahead = self.controller, self.measured[t], slice(t, t + self.preview + 1)
        extras = {"state": self.plant.state}
        if self.others.size:
            extras["disturbance"] = self.others[ahead]
        if self.schedule is not None:
            source = self.schedule
            extras["schedule"] = source(self.r[t], y) if callable(source) else source[t]
        if t < len(self.manual):
            controller.track(y, self.manual[t].clip(*self.stops), **extras)
            return np.asarray(self.manual[t])
        return controller.step(self.r[ahead], y, applied=applied, **extras)


def _first_input(plant: Any, controller: Controller, initial: Any, moved: Any) -> Array:
    """The input before the run: a new controller finds the actuator where the plant has it."""
    known = np.zeros(0)
    if isinstance(initial, Data) and isinstance(plant, Model) and initial.nu == plant.nu:
        known = initial.u[-1, moved]
    elif isinstance(initial, str) and initial == "rest" and hasattr(plant, "u0"):
        known = plant.u0[moved]
    return known if known.any() and not controller.samples else controller.u


def _signal(name: str, value: ArrayLike, steps: int | None, count: int | None = None) -> Array:
    """(steps, count), from a whole signal or from one sample to be held."""
    array = real_array(name, value)
    if array.ndim == 1 and count in (1, None):
        array = array[:, None]
    if count is None:
        count = array.shape[1] if array.ndim == 2 else 1
    if steps is None:
        steps = len(array) if array.ndim == 2 else 1
    return broadcast(name, array, (steps, count))


def _noise(noise: ArrayLike, r: Array, seed: int) -> Array:
    given = real_array("noise", noise, missing=True)
    if given.shape == r.shape or (given.shape == (r.size,) and r.shape[1] == 1 < r.size):
        return given.reshape(r.shape)
    if given.size not in (1, r.shape[1]) or not (given >= 0).all():
        raise ArgumentError(
            f"noise has shape {given.shape}; pass a standard deviation of at least 0, one for each "
            f"output, or the noise itself in shape {r.shape}"
        )
    return given.ravel() * np.random.default_rng(check_count("seed", seed)).standard_normal(r.shape)


def _measured_inputs(plant: Any, controller: Controller, given: Any, steps: int) -> Array:
    """The signals of the plant's inputs that the controller does not move."""
    if not isinstance(plant, Model):
        return np.zeros((steps, 0)) if given is None else _signal("disturbance", given, steps)
    count = plant.nu - controller.nu
    if plant.ny != controller.ny or count < 0 or (count > 0) != (given is not None):
        raise ArgumentError(
            f"the plant has {plant.nu} inputs and {plant.ny} outputs, and the controller "
            f"{controller.nu} and {controller.ny}. disturbance= drives the inputs that are left "
            "over, and only those; an unmeasured one is load= or output_load="
        )
    return _signal("disturbance", given, steps, count) if count else np.zeros((steps, 0))


def _sample_time(plant: Any, controller: Controller, dt: float | None) -> float:
    own = plant.dt if isinstance(plant, Model) else None
    stated = {"dt": dt, "the controller's": controller.dt, "the plant's": own}
    times = {name: check_positive("dt", t) for name, t in stated.items() if t is not None}
    if not times:
        return plant.sample_time() if isinstance(plant, Model) else 1.0
    if max(times.values()) > 1.001 * min(times.values()):
        listed = ", ".join(f"{name} is {time:g}" for name, time in times.items())
        raise ArgumentError(
            f"the sample times differ ({listed}); build the controller with the plant's dt, or "
            "use plant.to_discrete(dt)"
        )
    return next(iter(times.values()))


def _plant(plant: Any, output: Any, dt: float, initial: Any, before: Array, steps: int) -> Plant:
    if isinstance(plant, Model) and output is None:
        return model_plant(plant, dt, initial, before, steps)
    if not callable(plant):
        raise ArgumentError(
            f"plant is a {type(plant).__name__}; pass a model, or a function plant(x, u, t) that "
            "returns the next state. output= goes with a function only"
        )
    return FunctionPlant(plant, output, dt, initial)


def _labels(plant: Any, moved: Any, ny: int) -> dict[str, Any]:
    if not isinstance(plant, Model):
        inputs, outputs = channel_names("", None, len(moved), "u"), channel_names("", None, ny, "y")
        return {"inputs": inputs, "outputs": outputs, "units": {}, "time_unit": "s"}
    inputs, outputs = tuple(plant.inputs[j] for j in moved), plant.outputs
    units = {name: unit for name, unit in plant.units.items() if name in inputs + outputs}
    return {"inputs": inputs, "outputs": outputs, "units": units, "time_unit": plant.time_unit}
