"""`PID`: the three-term controller."""

from math import inf, isfinite, sqrt
from typing import Any, Self

import numpy as np

from sysident.control.controller import Controller, Limits
from sysident.errors import ArgumentError, check_positive
from sysident.numerics.arrays import Array, real_array

_FILTER_SHARE = 0.1  # of the derivative time


def default_filter_time(kp: float, kd: float) -> float:
    """A tenth of the derivative time."""
    return _FILTER_SHARE * abs(kd / kp) if kp else 0.0


def _number(name: str, value: float) -> float:
    array = real_array(name, value)
    if array.size != 1:
        raise ArgumentError(f"{name} has shape {array.shape}; a PID has one loop, so pass a number")
    return float(array.item())


def _integral_time(ti: float | None) -> float:
    return inf if ti is None or np.array_equal(ti, inf) else check_positive("ti", ti)


class PID(Controller, kind="control.PID"):
    """u = kp (b r - y) + ki ∫(r - y) dt + kd s/(1 + Tf s) (c r - y), run every ``dt``.

    The gains are negative for a plant whose output falls as its input rises. Tf is ``filter_time``,
    by default a tenth of kd/kp. While the actuator is not where it was sent, the integral moves
    towards it with the time constant ``tracking_time``: by default Ti, or √(Ti Td) with a
    derivative (back-calculation). The law works on increments from ``u0``, so neither `track`
    nor `retune` causes a bump.

    >>> pid = PID(2.0, 0.5, u0=40.0, u_limits=(0, 100))
    >>> [pid.step(81.0, 80.0).item() for _ in range(3)]
    [42.25, 42.75, 43.25]
    """

    _MEMORY = (
        *Controller._MEMORY,
        *("_wanted", "_last_r", "_last_y", "_rate", "_elapsed", "_taking_over"),
    )

    def __init__(
        self,
        kp: float,
        ki: float = 0.0,
        kd: float = 0.0,
        *,
        dt: float = 1.0,
        filter_time: float | None = None,
        b: float = 1.0,
        c: float = 0.0,
        tracking_time: float | None = None,
        u_limits: Limits = None,
        u0: float = 0.0,
    ) -> None:
        self._dt = check_positive("dt", dt)
        super().__init__(1, 1, dt=dt, u_limits=u_limits, u0=u0)
        self._weights = tuple(
            check_positive(name, value, or_zero=True) for name, value in (("b", b), ("c", c))
        )
        self._tracking_time = (
            None if tracking_time is None else check_positive("tracking_time", tracking_time)
        )
        self.retune(kp, ki, kd, filter_time=filter_time)
        self._wanted, self._last_r, self._last_y, self._rate = self._u.item(), 0.0, 0.0, 0.0
        self._elapsed, self._taking_over = 0, False  # 0 samples: there is no last measurement

    @classmethod
    def standard(cls, kc: float, ti: float | None = None, td: float = 0.0, **settings: Any) -> Self:
        """From the form kc (1 + 1/(ti s) + td s), also called ideal or ISA."""
        kc, td = _number("kc", kc), check_positive("td", td, or_zero=True)
        return cls(kc, kc / _integral_time(ti), kc * td, **settings)

    @classmethod
    def series(cls, kc: float, ti: float | None = None, td: float = 0.0, **settings: Any) -> Self:
        """From the form kc (1 + 1/(ti s)) (1 + td s), also called interacting."""
        kc, ti, td = _number("kc", kc), _integral_time(ti), check_positive("td", td, or_zero=True)
        return cls(kc * (1 + td / ti), kc / ti, kc * td, **settings)

    def retune(
        self, kp: float, ki: float = 0.0, kd: float = 0.0, *, filter_time: float | None = None
    ) -> None:
        """Change the gains between two steps. The input goes on from where it is."""
        kp, ki, kd = _number("kp", kp), _number("ki", ki), _number("kd", kd)
        if kp * ki < 0:
            raise ArgumentError(
                f"kp is {kp:g} but ki is {ki:g}; give them the same sign, that of the plant's gain"
            )
        if filter_time is None:
            filter_time = default_filter_time(kp, kd)
        filter_time = check_positive("filter_time", filter_time, or_zero=True)
        self._adopt(kp, ki, kd, filter_time, *self._weights)

    @property
    def parameters(self) -> tuple[float, ...]:
        """kp, ki, kd, the filter time, b and c."""
        return self._parameters

    kp = property(lambda self: self._parameters[0], doc="The proportional gain.")
    ki = property(lambda self: self._parameters[1], doc="The integral gain, per time unit.")
    kd = property(lambda self: self._parameters[2], doc="The derivative gain, times a time unit.")
    filter_time = property(lambda self: self._parameters[3], doc="The derivative's lag.")

    def _adopt(self, *parameters: float) -> None:
        """Take checked `parameters`, and work out how much of the wind-up goes in one sample."""
        kp, ki, kd, *_ = self._parameters = parameters
        time = self._tracking_time
        if time is None and ki:
            # With half a sample more, a saturated PI's integral settles exactly at the limit.
            time = (sqrt(abs(kd / ki)) if kd else kp / ki) + self._dt / 2
        self._unwinding = min(self._dt / time, 1.0) if time and ki else 0.0

    def _observe(self, y: Array) -> None:
        if self._elapsed:
            self._wanted += self._unwinding * (self._u.item() - self._wanted)
            self._elapsed += 1
        elif not self.samples:  # applied= knows better than u0 where the actuator is
            self._wanted = self._u.item()

    def _decide(self, r: Array, y: Array) -> Any:
        target, value, dt = r.item(), y.item(), self._dt
        kp, ki, kd, lag, b, c = self._parameters
        last_r, last_y, gap = self._last_r, self._last_y, self._elapsed - 1
        if gap < 1:
            last_r, last_y, gap = value, value, 1
        elif self._taking_over:
            last_r = target
        rise, shift = value - last_y, target - last_r
        rate = (lag * self._rate + (c * shift - rise) / gap) / (lag + dt)
        area = dt * ((target - value) + (last_r - last_y)) / 2
        wanted = self._wanted + kp * (b * shift - rise) + ki * area + kd * (rate - self._rate)
        if isfinite(wanted):
            self._wanted, self._last_r, self._last_y, self._rate = wanted, target, value, rate
            self._elapsed, self._taking_over = 1, False
        return wanted

    def _follow(self, y: Array) -> None:
        value, lag, gap = y.item(), self._parameters[3], self._elapsed - 1
        if gap > 0:
            self._rate = (lag * self._rate - (value - self._last_y) / gap) / (lag + self._dt)
        self._last_y, self._elapsed = value, 1

    def track(self, y: Any, u: Any, **signals: Any) -> None:
        super().track(y, u, **signals)
        self._line_up()

    def _line_up(self) -> None:
        """Go on from the input that someone else chose, even if the measurement was missing."""
        self._wanted, self._taking_over = self._u.item(), True

    def _settings(self) -> dict[str, Any]:
        names = ("kp", "ki", "kd", "filter_time", "b", "c")
        others = {"dt": self.dt, "tracking_time": self._tracking_time, "u_limits": self.u_limits}
        return dict(zip(names, self._parameters, strict=True)) | others

    def __repr__(self) -> str:
        return f"PID(kp={self.kp:.4g}, ki={self.ki:.4g}, kd={self.kd:.4g}, dt={self.dt:g})"
