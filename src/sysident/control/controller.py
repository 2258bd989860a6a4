"""`Controller`: the one interface of every controller, and the safety that they all share."""

from collections.abc import Mapping
from math import hypot, isfinite
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from sysident.control.jumps import drop_leaps
from sysident.errors import ArgumentError, check_positive
from sysident.numerics.arrays import Array, broadcast
from sysident.recursive.resumable import Resumable
from sysident.recursive.samples import sample_array

Limits = tuple[ArrayLike | None, ArrayLike | None] | Array | None
OK, _MISSING = "ok", "is missing or not finite"
WILD = 1e30  # no sensor reads this much; instruments mark a bad value with 9.9e37 or 3.4e38


def checked_limits(name: str, limits: Limits, count: int) -> Array:
    """Lower and upper limits as (2, count), infinite where there is none."""
    bounds = np.tile([[-np.inf], [np.inf]], count)
    if limits is None:
        return bounds
    try:
        for row, given in zip(bounds, limits, strict=True):
            entries = np.broadcast_to(np.array(given, dtype=object), count)
            row[:] = [old if new is None else new for old, new in zip(row, entries, strict=True)]
    except TypeError, ValueError, OverflowError:
        bounds[:] = np.nan
    if not ((bounds[0] <= bounds[1]) & (bounds[0] < np.inf) & (bounds[1] > -np.inf)).all():
        raise ArgumentError(
            f"{name} is {limits!r}; pass (low, high) with low ≤ high, each of them one number or "
            f"one for each of the {count} channels, and None where there is no limit"
        )
    return bounds


def read_sample(name: str, value: Any, out: Array, *, preview: bool = False) -> Array | None:
    """Copy one sample of a signal into ``out``. Of a ``preview``, return all the rows too."""
    count = len(out)
    if count == 1 and (isinstance(value, float) or (type(value) is int and abs(value) < WILD)):
        out[0] = value
        return None
    array = sample_array(name, value)
    if array.size == count and (array.ndim <= 1 or array.shape == (1, count)):
        out[:] = array
        return None
    if preview and array.size and (array.shape[1:] == (count,) or array.ndim == count == 1):
        rows = array.reshape(-1, count)
        out[:] = rows[0]
        return rows
    raise ArgumentError(
        f"{name} has shape {array.shape}; pass shape ({count},)"
        + (f", or (H, {count}) for a preview" if preview else "")
    )


def is_sound(values: Array) -> bool:
    """Whether no value is missing, infinite or wild."""
    return hypot(*(values if values.ndim == 1 else values.ravel()).tolist()) < WILD


def _mark_missing(values: Array) -> None:
    values[~(np.abs(values) < WILD / len(values))] = np.nan


class Controller(Resumable):
    """Call ``u = step(r, y)`` once a sample, or ``track(y, u)`` while someone else drives.

    A move is always finite and within ``u_limits``. ``status`` is "ok", or says what happened
    instead: it starts with "held" when the last input was kept for want of a sound one.
    ``samples`` counts the calls so far.

    A subclass supplies `_decide` and `_settings`, may supply `_observe` and `_follow`, and adds
    to ``_MEMORY`` the attributes that change as it runs. ``extras`` gives the length of each of
    "disturbance", "schedule" and "state" that it needs; their values arrive in ``_extras``.
    ``_u`` is the input applied since the previous sample, at first ``u0``. ``_previews`` holds the
    rows of "r" and "disturbance" from this sample on, or None where one value was given.
    """

    _MEMORY: ClassVar[tuple[str, ...]] = ("status", "samples", "_u")
    _jumps: Array | None = None  # a controller that learns sets it; see `jumps`

    def __init__(
        self,
        nu: int,
        ny: int,
        *,
        dt: float | None = None,
        u_limits: Limits = None,
        u0: ArrayLike = 0.0,
        extras: Mapping[str, int] | None = None,
    ) -> None:
        self.nu, self.ny = nu, ny
        self.dt = None if dt is None else check_positive("dt", dt)
        self.u_limits = u_limits
        self.status, self.samples = OK, 0
        self._u: Array = np.clip(broadcast("u0", u0, (nu,)), *self.u_limits)
        self._r, self._y = np.zeros(ny), np.zeros(ny)
        self._extras = {name: np.zeros(size) for name, size in (extras or {}).items() if size}
        self._previews: dict[str, Array | None] = {"r": None}

    @property
    def u_limits(self) -> Array:
        """The lowest and highest value of each input, (2, nu). They may be set between steps."""
        return self._limits

    @u_limits.setter
    def u_limits(self, limits: Limits) -> None:
        self._limits = checked_limits("u_limits", limits, self.nu)
        self._limits.flags.writeable = False
        self._low, self._high = self._limits.tolist()

    @property
    def u(self) -> Array:
        """The latest input, (nu,)."""
        return self._u.copy()

    @property
    def needs(self) -> dict[str, int]:
        """The length of each further signal that `step` must be given."""
        return {name: len(values) for name, values in self._extras.items()}

    def step(
        self,
        r: ArrayLike,
        y: ArrayLike,
        *,
        applied: ArrayLike | None = None,
        disturbance: ArrayLike | None = None,
        schedule: ArrayLike | None = None,
        state: ArrayLike | None = None,
    ) -> Array:
        """The input (nu,) to apply from now on, for the set point ``r`` and the measurement ``y``.

        An (H, ny) ``r`` is a preview whose first row is the present. ``applied`` is what the
        actuator really did since the last call. A controller ignores the signals it does not need.
        """
        self._previews["r"] = ahead = read_sample("r", r, self._r, preview=True)
        read_sample("y", y, self._y)
        fault = self._read_extras(disturbance, schedule, state) if self._extras else None
        if applied is not None:
            self._read_input("applied", applied)
        if not is_sound(self._r if ahead is None else ahead):
            fault, self._r[:] = f"the set point {_MISSING}", np.nan
        fault = self._take_measurement() or fault
        if fault:
            self._hold(fault)
        else:
            self._move(self._decide(self._r, self._y))
        self.samples += 1
        return self._u.copy()

    def track(
        self,
        y: ArrayLike,
        u: ArrayLike,
        *,
        disturbance: ArrayLike | None = None,
        schedule: ArrayLike | None = None,
        state: ArrayLike | None = None,
    ) -> None:
        """Follow the plant while someone else applies ``u`` from now on, so `step` takes over
        without a bump. An adaptive controller keeps learning.
        """
        read_sample("y", y, self._y)
        read_sample("u", u, np.zeros(self.nu))
        fault = self._read_extras(disturbance, schedule, state) if self._extras else None
        if not self.samples:
            self._read_input("u", u)
        self._r[:] = np.nan
        fault = self._take_measurement() or fault
        self._read_input("u", u)
        self.status = f"tracking: {fault}" if fault else "tracking"
        if not fault:
            self._follow(self._y)
        self.samples += 1

    def _observe(self, y: Array) -> None:
        """Advance by one sample, over which ``_u`` was applied. NaN in ``y`` means missing.

        It runs first in every `step` and `track`. ``y`` is reused: copy it to keep it.
        """

    def _decide(self, r: Array, y: Array) -> Any:
        """The wanted input, a float or (nu,), before limits; every signal is finite here.

        It may set ``status``. To hold the last input, return the reason as text.
        """
        raise NotImplementedError

    def _follow(self, y: Array) -> None:
        """Line up with the input ``_u`` that someone else has just chosen; ``y`` is finite."""

    def _take_measurement(self) -> str | None:
        y, self.status, fault = self._y, OK, None
        if not is_sound(y):
            _mark_missing(y)
            fault = f"the measurement {_MISSING}"
        if self._jumps is not None and drop_leaps(self._jumps, self._r, y):
            fault = "the measurement leapt, and the next one must confirm it"
        self._observe(y)
        return fault

    def _read_extras(self, disturbance: Any, schedule: Any, state: Any) -> str | None:
        given, fault = {"disturbance": disturbance, "schedule": schedule, "state": state}, None
        for name, values in self._extras.items():
            if given[name] is None:
                raise ArgumentError(f"this controller needs {name}=, of shape {values.shape}")
            rows = read_sample(name, given[name], values, preview=name == "disturbance")
            self._previews[name] = rows
            if not is_sound(values if rows is None else rows):
                _mark_missing(values)
                fault = f"the {name} {_MISSING}"
        return fault

    def _read_input(self, name: str, value: ArrayLike) -> None:
        """A missing entry is taken to have stayed where it was."""
        values = np.empty(self.nu)
        read_sample(name, value, values)
        if is_sound(values):
            self._u[:] = values
        else:
            np.copyto(self._u, values, where=np.abs(values) < WILD)

    def _move(self, wanted: Any) -> None:
        if isinstance(wanted, str):
            return self._hold(wanted)
        values = [wanted] if isinstance(wanted, float) else wanted.tolist()
        if not isfinite(sum(values)):
            return self._hold("the control law gave no finite move")
        for j, value in enumerate(values):
            low, high = self._low[j], self._high[j]
            self._u[j] = low if value < low else high if value > high else value

    def _hold(self, reason: str) -> None:
        np.clip(self._u, self._low, self._high, out=self._u)
        self.status = f"held: {reason}"
