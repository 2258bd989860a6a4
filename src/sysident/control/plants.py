"""Plants that advance one sample at a time, for closed-loop simulation."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from sysident.data.record import Data
from sysident.errors import ArgumentError, LimitError, check_option
from sysident.models.base import Drive, Model
from sysident.models.linear import LinearModel
from sysident.numerics.arrays import Array, real_array

_LONGEST_REPLAY = 20_000


def linear_form(model: Any) -> Any:
    """The state-space form of a model that is not a `LinearModel` but has one: linear physics."""
    convertible = not isinstance(model, LinearModel) and hasattr(model, "to_state_space")
    return model.to_state_space() if convertible else model


class Plant(Protocol):
    """``state`` is what a state-feedback controller is given."""

    state: Any

    def output(self, u: Array) -> Any:
        """The present output, while the input is still ``u``."""

    def advance(self, u: Array) -> None:
        """Hold ``u`` for one sample."""


class LinearPlant:
    """A linear model, exact at the samples."""

    def __init__(self, model: LinearModel, dt: float, initial: Any, u: Array) -> None:
        sampled = model.sampled(dt)
        self._system, self._u0, self._y0 = sampled.system.absorbed(), model.u0, model.y0
        self._order = sampled.system.order
        if isinstance(initial, Data):
            earlier = model.initial_state(initial, steps=1)
            self._x = sampled.predict(initial.u, initial.y, earlier, 1)[1]
        elif isinstance(initial, str):
            check_option("initial", initial, ("rest", "steady"))
            self._x = sampled.steady(u) if initial == "steady" else sampled.rest()
        else:
            self._x = sampled.checked(real_array("initial", initial))
        self.state = self._x[: self._order]

    def output(self, u: Array) -> Array:
        return self._system.C @ self._x + self._system.D @ (u - self._u0) + self._y0

    def advance(self, u: Array) -> None:
        system = self._system
        self._x = system.A @ self._x + system.B @ (u - self._u0) + system.drift
        self.state = self._x[: self._order]


class FunctionPlant:
    """A user's ``transition(x, u, t)``, which returns the next state, and ``output(x)``."""

    def __init__(
        self,
        transition: Callable[..., Any],
        output: Callable[[Any], Any] | None,
        dt: float,
        initial: Any,
    ) -> None:
        if isinstance(initial, str):
            raise ArgumentError("a plant that is a function needs its first state; pass initial=")
        self._transition, self._output, self._dt, self._count = transition, output, dt, 0
        self.state = real_array("initial", initial)

    def output(self, u: Array) -> Any:
        return self.state if self._output is None else self._output(self.state)

    def advance(self, u: Array) -> None:
        after = np.asarray(self._transition(self.state, u, self._count * self._dt))
        if after.size != self.state.size or after.dtype.kind not in "fiu":
            raise ArgumentError(
                f"the plant returned {after!r}; plant(x, u, t) must return the next state, of "
                f"shape {self.state.shape} like initial"
            )
        self.state, self._count = after.astype(float).reshape(self.state.shape), self._count + 1


class ReplayedPlant:
    """Any model, simulated afresh from the start at every sample."""

    state = None

    def __init__(self, model: Model, dt: float, initial: Any, steps: int) -> None:
        if steps > _LONGEST_REPLAY:
            raise LimitError(
                f"a {type(model).__name__} can run in closed loop for {_LONGEST_REPLAY:,} samples, "
                f"not {steps:,}; pass its equations as a function instead"
            )
        self._model, self._dt, self._initial = model, dt, initial
        self._inputs, self._count = np.zeros((steps + 1, model.nu)), 0

    def output(self, u: Array) -> Any:
        self._inputs[self._count] = u
        drive = Drive(self._inputs[: self._count + 1], None, self._dt, "zero")
        return self._model._run(drive, None, self._initial)[0][-1]

    def advance(self, u: Array) -> None:
        self._inputs[self._count] = u
        self._count += 1


def model_plant(model: Model, dt: float, initial: Any, u: Array, steps: int) -> Plant:
    """The quickest way to step a model; ``u`` is the input before the first sample."""
    if isinstance(model, LinearModel):
        return LinearPlant(model, dt, initial, u)
    if hasattr(model, "stepper"):
        plant: Plant = model.stepper(dt, initial, u)
        return plant
    return ReplayedPlant(model, dt, initial, steps)
