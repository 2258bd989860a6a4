"""`Predictive`: the target, the limits and the status that MPC and GPC share."""

from collections.abc import Mapping
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from sysident.control.controller import Controller, Limits
from sysident.control.objective import Objective
from sysident.control.programme import Programme
from sysident.errors import check_option
from sysident.numerics.arrays import Array
from sysident.numerics.compiled import kernel, vector_kernel

_RETUNABLE = (
    "output_weight",
    "move_weight",
    "softening",
    "move_limits",
    "y_limits",
    "limit_weight",
)


@kernel
def _soften(rows: Array, y: Array, softening: float, target: Array) -> None:
    """target(j) = a target(j-1) + (1 - a) r(j) from target(0) = y; the last row of r holds."""
    ny = len(y)
    for i in range(ny):
        level = y[i]
        for j in range(len(target) // ny):
            wanted = rows[min(j + 1, len(rows) - 1), i]
            level = target[j * ny + i] = wanted + softening * (level - wanted)


@vector_kernel
def _broken_limit(
    G: Array, plan: Array, free: Array, target: Array, y_limits: Array, demand: Array
) -> int:
    """The side times ny, plus the output, of the limit that the plan breaks most; or else -1.

    A soft limit always gives a little. What counts is an excess of 0.1% of the recent ``demand``:
    the distance from the free response to the target or to the limits.
    """
    ny, found, worst = len(demand), -1, 1e-3
    for i in range(ny):
        low, high = y_limits[0, i], y_limits[1, i]
        demand[i] *= 0.99
        for k in range(i, len(free), ny):
            demand[i] = max(demand[i], abs(target[k] - free[k]), low - free[k], free[k] - high)
        for k in range(i, len(free), ny):
            value = free[k]
            for m in range(len(plan)):
                value += G[k, m] * plan[m]
            excess = max(low - value, value - high) / (demand[i] + 1e-9 * abs(value) + 1e-300)
            if excess > worst:
                found, worst = i + ny * (value > high), excess
    return found


class Predictive(Controller):
    """A controller that plans its moves over a horizon and applies the first.

    ``plan`` and ``prediction`` show the latest plan. A subclass sets ``_programme`` and ``_free``.
    """

    _MEMORY: ClassVar[tuple[str, ...]] = (
        *Controller._MEMORY,
        *("_demand", "_moves", "_free", "_from"),
    )
    _programme: Programme

    horizon = property(attrgetter("_objective.horizon"))
    moves = property(attrgetter("_objective.moves"))
    output_weight = property(lambda self: self._objective.output_weight.copy())
    softening = property(attrgetter("_objective.softening"))
    move_limits = property(lambda self: self._objective.move_limits.copy())
    y_limits = property(lambda self: self._objective.y_limits.copy())
    move_weight = property(lambda self: self._programme.move_weight.copy())
    limit_weight = property(attrgetter("_programme.limit_weight"))

    def __init__(
        self,
        objective: Objective,
        nu: int,
        outputs: tuple[str, ...],
        *,
        dt: float | None,
        u_limits: Limits,
        u0: ArrayLike,
        extras: Mapping[str, int] | None = None,
    ) -> None:
        super().__init__(nu, len(outputs), dt=dt, u_limits=u_limits, u0=u0, extras=extras)
        self._outputs = outputs
        self._free, self._target = np.zeros((2, objective.horizon * self.ny))
        self._moves, self._from = np.zeros(objective.moves * nu), self._u.copy()
        self._demand = np.zeros(self.ny)
        self._adopt(objective)

    def _adopt(self, objective: Objective) -> None:
        self._objective, self._has_y_limits = objective, np.isfinite(objective.y_limits).any()

    def retune(self, **changes: Any) -> None:
        """Change weights, ``softening``, ``move_limits`` or ``y_limits`` between steps."""
        for name in changes:
            check_option("the setting to retune", name, _RETUNABLE)
        self._adopt(Objective.checked(self.nu, self.ny, **vars(self._objective) | changes))

    @property
    def gain(self) -> Array:
        """(nu, horizon·ny): with no limit active, the move is gain @ (target - free response)."""
        return self._programme.gain[: self.nu].copy()

    @property
    def plan(self) -> Array:
        """The inputs (moves, nu) that the latest step planned, starting with the one it gave."""
        return self._from + np.cumsum(self._moves.reshape(-1, self.nu), axis=0)

    @property
    def prediction(self) -> Array:
        """The outputs (horizon, ny) expected under `plan`, from the next sample on."""
        return (self._free + self._programme.G @ self._moves).reshape(-1, self.ny)

    def _aim(self, r: Array, y: Array) -> None:
        rows = self._previews["r"]
        _soften(r[None] if rows is None else rows, y, self._objective.softening, self._target)

    def _solve(self) -> str | None:
        self._from[:] = self._u
        fault = self._programme.solve(self._free, self._target, self._u, self._limits, self._moves)
        if fault:
            self._moves[:] = 0.0
        return fault

    def _first_input(self) -> Array:
        """The plan's first input, with the status that goes with it."""
        if self._has_y_limits:
            limits, G = self._objective.y_limits, self._programme.G
            found = _broken_limit(G, self._moves, self._free, self._target, limits, self._demand)
            if found >= 0:
                side, i = divmod(found, self.ny)
                self.status = (
                    f"y_limits: output {self._outputs[i]!r} is predicted to break its "
                    f"{('lower', 'upper')[side]} limit of {limits[side, i]:g}"
                )
        return self._u + self._moves[: self.nu]

    def _settings(self) -> dict[str, Any]:
        return vars(self._objective) | {"u_limits": self.u_limits}
