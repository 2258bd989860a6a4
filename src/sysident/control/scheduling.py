"""`GainSchedule`: controllers for several operating points, interpolated without a bump."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from sysident.control.controller import OK, Controller, Limits
from sysident.control.pid import PID
from sysident.errors import ArgumentError, check_option
from sysident.numerics.arrays import Array, frozen, real_array


class Grid:
    """Multilinear interpolation between ``points`` (n, variables), constant beyond the last."""

    def __init__(self, points: Array) -> None:
        self._axes: list[list[float]] = [np.unique(column).tolist() for column in points.T]
        places = np.transpose(
            [
                np.searchsorted(axis, column)
                for axis, column in zip(self._axes, points.T, strict=True)
            ]
        )
        self._index = {tuple(place): k for k, place in enumerate(places.tolist())}
        if not len(points) == len(self._index) == np.prod([float(len(a)) for a in self._axes]):
            raise ArgumentError(
                "points must hold each operating point once, and with several variables every "
                "combination of their values"
            )

    def weights(self, values: list[float]) -> list[tuple[int, float]]:
        """The points round about ``values``, each with its weight."""
        corners: list[tuple[tuple[int, ...], float]] = [((), 1.0)]
        for axis, value in zip(self._axes, values, strict=True):
            above = bisect_right(axis, value)
            if 0 < above < len(axis):
                share = (value - axis[above - 1]) / (axis[above] - axis[above - 1])
                sides = [(above - 1, 1 - share), (above, share)]
            else:
                sides = [(max(above - 1, 0), 1.0)]
            corners = [((*at, k), whole * part) for at, whole in corners for k, part in sides]
        return [(self._index[place], weight) for place, weight in corners if weight]


class GainSchedule(Controller, kind="control.GainSchedule"):
    """One of ``controllers`` for each of ``points``, which is (n,) or a full grid (n, variables).

    ``by`` names the scheduling variable: the ``schedule=`` given to `step`, the "output" or the
    "reference". The parameters of PIDs are interpolated, and drive one incremental PID. Other
    controllers run side by side, each told what was really applied, and their moves are
    interpolated. ``u_limits`` and ``u0`` default to those of the controllers.

    >>> schedule = GainSchedule([0.0, 10.0], [PID(1.0), PID(3.0)])
    >>> schedule.step(1.0, 0.0, schedule=5.0).item()
    2.0
    """

    _MEMORY = (*Controller._MEMORY, "_blend")

    def __init__(
        self,
        points: ArrayLike,
        controllers: Sequence[Controller],
        *,
        by: Literal["schedule", "output", "reference"] = "schedule",
        u_limits: Limits = None,
        u0: ArrayLike | None = None,
    ) -> None:
        check_option("by", by, ("schedule", "output", "reference"))
        table, first = real_array("points", points), _checked(controllers)
        table = table[:, None] if table.ndim == 1 else table
        width = first.ny if by != "schedule" else max(table.shape[-1] if table.ndim else 1, 1)
        if table.shape != (len(controllers), width):
            raise ArgumentError(
                f"points has shape {np.shape(points)}; pass shape {(len(controllers), width)}, "
                "one row for each controller"
            )
        if u_limits is None:
            low, high = np.stack([one.u_limits for one in controllers], axis=1)
            u_limits = low.min(axis=0), high.max(axis=0)
        needs = {name: size for one in controllers for name, size in one.needs.items()}
        needs |= {"schedule": width} if by == "schedule" else {}
        u0 = first.u if u0 is None else u0
        super().__init__(first.nu, first.ny, dt=first.dt, u_limits=u_limits, u0=u0, extras=needs)
        self.points, self.controllers, self.by = frozen(table), tuple(controllers), by
        self._grid, self._blend = Grid(table), None
        if hasattr(first, "manipulated"):
            self.manipulated = first.manipulated
        pids = [one for one in controllers if isinstance(one, PID)]
        if len(pids) == len(controllers):
            self._parameters = np.array([one.parameters for one in pids])
            own: dict[str, Any] = {"u_limits": None, "u0": self._u.item()}
            self._blend = PID(**pids[0]._settings() | own)
        elif len({id(one) for one in controllers}) < len(controllers):
            raise ArgumentError("controllers holds one object twice; build one for each point")

    def track(self, y: ArrayLike, u: ArrayLike, **signals: Any) -> None:
        super().track(y, u, **signals)
        for one in self.controllers if self._blend is None else [self._blend]:
            one.track(y, u, **signals)

    def step(self, r: ArrayLike, y: ArrayLike, **signals: Any) -> Array:
        self._stepped = False
        u = super().step(r, y, **signals)
        if not self._stepped:  # the move was held, but the controllers' clocks must go on
            for one in self.controllers if self._blend is None else [self._blend]:
                one.track(self._y, u, **self._extras)
        return u

    def _decide(self, r: Array, y: Array) -> Any:
        where = y if self.by == "output" else r if self.by == "reference" else None
        weights = self._grid.weights(
            (self._extras["schedule"] if where is None else where).tolist()
        )
        self._stepped = True
        if self._blend is not None:
            self._blend._adopt(*np.sum([w * self._parameters[k] for k, w in weights], 0).tolist())
            move = self._blend.step(r, y, applied=self._u)
            self.status = self._blend.status
            return move
        ahead = {name: rows for name, rows in self._previews.items() if rows is not None}
        signals = {"r": r, "y": y} | self._extras | ahead
        moves = [one.step(**signals, applied=self._u) for one in self.controllers]
        statuses = (self.controllers[k].status for k, _ in weights)
        self.status = next((status for status in statuses if status != OK), OK)
        return sum(weight * moves[k] for k, weight in weights)

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("points", "controllers", "by", "u_limits")}


def _checked(controllers: Sequence[Controller]) -> Controller:
    """The first controller, if all are alike."""
    listed = isinstance(controllers, Sequence) and len(controllers) > 0
    if not listed or not all(isinstance(one, Controller) for one in controllers):
        raise ArgumentError(
            "controllers must be a list of controllers, one for each point; from tune_pid, pass "
            "tuning.controller()"
        )
    kinds = {(one.nu, one.ny, one.dt) for one in controllers}
    if len(kinds) > 1:
        raise ArgumentError(
            f"the controllers differ in (nu, ny, dt): {list(kinds)}; build them alike"
        )
    return controllers[0]
