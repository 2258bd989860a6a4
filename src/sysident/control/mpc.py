"""`MPC`: constrained, offset-free predictive control on any linear model."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from sysident.control.controller import Limits, checked_limits
from sysident.control.increments import Increments, observe
from sysident.control.mpc_tuning import (
    fitted_spans,
    loop_radius,
    natural_sizes,
    programme_for,
    tuned,
    warn_if_unsettled,
)
from sysident.control.objective import Objective
from sysident.control.plants import linear_form
from sysident.control.predictive import Predictive
from sysident.errors import ArgumentError, check_flag, check_positive
from sysident.models.linear import LinearModel
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.threads import single_threaded


class MPC(Predictive, kind="control.MPC"):
    """Minimise Σ output_weight (y - r)² + Σ move_weight Δu², in the model's own units.

    The outputs run over the next ``horizon`` samples, and the input is held after ``moves``.
    What is left out is chosen from the model. ``u_limits`` and ``move_limits`` (per sample) are
    hard. ``y_limits`` are soft: the square of an excess costs ``limit_weight``. With ``softening``
    a, the target approaches the set point as aʲ.

    ``disturbances`` names the model's inputs that are measured and not moved. ``u0`` is the input
    before the first step, by default the model's; the plant is taken to be steady then. A higher
    ``observer_speed`` rejects loads sooner and passes more noise. With ``state_feedback``, `step`
    takes the model's state as ``state=``. Assign to `model` to swap it without a bump.

    >>> import sysident as si
    >>> plant = si.Polynomial(A=[1, -0.9], B=[0, 0.1])
    >>> mpc = MPC(plant, horizon=20, moves=5, move_weight=0.1, u_limits=(-1, 1))
    >>> mpc.step(r=0.8, y=0.0).tolist(), mpc.status
    ([1.0], 'ok')
    """

    _MEMORY: ClassVar[tuple[str, ...]] = (*Predictive._MEMORY, "_state", "_log", "_last_state")

    @single_threaded
    def __init__(
        self,
        model: LinearModel,
        horizon: int | None = None,
        moves: int | None = None,
        *,
        move_weight: ArrayLike | None = None,
        output_weight: ArrayLike | None = None,
        softening: float = 0.0,
        u_limits: Limits = None,
        move_limits: Limits | float = None,
        y_limits: Limits = None,
        limit_weight: ArrayLike | None = None,
        disturbances: str | int | Sequence[str | int] = (),
        observer_speed: float = 1.0,
        state_feedback: bool = False,
        u0: ArrayLike | None = None,
        dt: float | None = None,
    ) -> None:
        model = _checked(model)
        dt, self._measured = model.sample_time(dt), _input_indices(model, disturbances)
        self.manipulated = moved = np.setdiff1d(np.arange(model.nu), self._measured)
        spans = np.ptp(checked_limits("u_limits", u_limits, len(moved)), axis=0)
        given = {
            "horizon": horizon,
            "moves": moves,
            "move_weight": move_weight,
            "output_weight": output_weight,
            "softening": softening,
            "move_limits": move_limits,
            "y_limits": y_limits,
            "limit_weight": limit_weight,
        }
        spans = spans if np.isfinite(spans).all() else fitted_spans(model)[moved]
        objective = tuned(model, dt, moved, spans, given)
        self._speed, self._dt = check_positive("observer_speed", observer_speed), dt
        self._install(model, objective)
        order = model.sampled(dt).system.order * check_flag("state_feedback", state_feedback)
        super().__init__(
            objective,
            len(moved),
            model.outputs,
            dt=dt,
            u_limits=u_limits,
            u0=model.u0[moved] if u0 is None else u0,
            extras={"disturbance": len(self._measured), "state": order},
        )
        # A ring of the latest inputs and outputs, from which another model can learn its state.
        self._log = np.full((2 * objective.horizon + 100, model.nu + model.ny), np.nan)
        self._last_state = np.full(order, np.nan)

    def _install(self, model: LinearModel, objective: Objective) -> None:
        """Build all that depends on the model; if that fails, nothing has changed."""
        increments = Increments(model, self._dt, self._measured, objective.horizon)
        programme = programme_for(increments, self.manipulated, objective)
        sizes = natural_sizes(increments.response, fitted_spans(model))
        gain = increments.observer_gain(*sizes, self._speed)
        warn_if_unsettled(loop_radius(increments, self.manipulated, programme), objective.horizon)
        self._model, self._increments, self._programme = model, increments, programme
        self._observer = (increments.A, increments.B, gain)
        self._state = np.full(len(gain), np.nan)

    def _adopt(self, objective: Objective) -> None:
        if self._programme.objective is not objective:
            self._programme = programme_for(self._increments, self.manipulated, objective)
        super()._adopt(objective)

    @property
    def model(self) -> LinearModel:
        """The model. A new one keeps the tuning, and learns its state from the latest samples."""
        return self._model

    @model.setter
    @single_threaded
    def model(self, model: LinearModel) -> None:
        model = _checked(model)
        old = self._model
        if (model.nu, model.ny) != (old.nu, old.ny):
            raise ArgumentError(
                f"the new model has {model.nu} inputs and {model.ny} outputs; it needs "
                f"{old.nu} and {old.ny}, like the one it replaces"
            )
        names, expected = model.inputs + model.outputs, old.inputs + old.outputs
        if names != expected and sorted(names) == sorted(expected):
            raise ArgumentError(f"the new model's channels are {names}; order them as {expected}")
        if len(self._last_state) not in (0, model.sampled(self._dt).system.order):
            raise ArgumentError("with state_feedback, the new model must have the same states")
        self._install(model, self._objective)
        rows = np.roll(self._log, -self.samples, axis=0)
        for before, now in pairwise(rows):
            observe(*self._observer, before, now, self._state)

    def _observe(self, y: Array) -> None:
        log, inputs = self._log, self._model.nu
        before, now = log[(self.samples - 1) % len(log)], log[self.samples % len(log)]
        now[inputs:] = y
        if inputs == self.nu:
            now[:inputs] = self._u
        else:
            seen = self._extras["disturbance"]
            now[self._measured] = np.where(np.isnan(seen), before[self._measured], seen)
            now[self.manipulated] = self._u
        if len(self._last_state):
            self._observe_state(before, now)
        else:
            observe(*self._observer, before, now, self._state)

    def _observe_state(self, before: Array, now: Array) -> None:
        """The measured change of the state replaces the predicted one, and brings loads with it."""
        core, whole, state = self._increments.core, self._increments.whole, self._state
        order, inputs, x = core.order, self._model.nu, self._extras["state"]
        moved = self.manipulated
        expected = state[:order] + whole.B[:order, moved] @ (now - before)[moved]
        surprise = (x - self._last_state)[:order] - expected
        A, B, gain = self._observer
        sound = np.isfinite(surprise).all() and np.isfinite(now).all()
        observe(A, B, 0 * gain if sound else gain, before, now, state)
        if sound:
            state[:order] += core.A @ surprise
            state[whole.order :] = now[inputs:]
        elif not self.samples:
            forcing = core.B @ (now[:inputs] - self._model.u0)[core.source] + core.drift
            state[:order] = np.nan_to_num(core.A @ x[:order] + forcing - x[:order])
        self._last_state[:] = x

    def _decide(self, r: Array, y: Array) -> Any:
        np.dot(self._increments.free, self._state, out=self._free)
        ahead = self._previews.get("disturbance")
        if ahead is not None and len(ahead) > 1:
            changes = np.diff(ahead[: self.horizon + 1], axis=0)
            response = self._increments.response[:, :, self._measured]
            free = self._free.reshape(-1, self.ny)
            for lag in np.flatnonzero(changes.any(axis=1)):
                free[lag:] += response[: len(free) - lag] @ changes[lag]
        self._aim(r, y)
        return self._solve() or self._first_input()

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {
            "model": self._model,
            "disturbances": self._measured.tolist(),
            "observer_speed": self._speed,
            "state_feedback": bool(len(self._last_state)),
            "dt": self.dt,
        }


def _checked(model: object) -> LinearModel:
    model = linear_form(model)
    if not isinstance(model, LinearModel):
        raise ArgumentError(
            f"model is a {type(model).__name__}; MPC needs a linear model. For a NARX model or an "
            "online estimator, use control.GPC"
        )
    return model


def _input_indices(model: LinearModel, chosen: Any) -> Indices:
    """The places of the disturbances among the model's inputs, in the model's order."""
    places: dict[object, int] = {key: j for j, name in enumerate(model.inputs) for key in (j, name)}
    listed = np.ravel(np.array(chosen, dtype=object)).tolist()
    found = [
        places.get(key, -1) if isinstance(key, str | int | np.integer) else -1 for key in listed
    ]
    if -1 in found or found != sorted(set(found)):
        raise ArgumentError(
            f"disturbances is {chosen!r}; pass names or 0-based places of the model's inputs "
            f"{list(model.inputs)}, each once and in that order"
        )
    if len(found) == model.nu:
        raise ArgumentError("the model has no input left for MPC to move")
    return np.array(found, dtype=np.int64)
