"""`Tuning`: PID settings in each of their forms, with their margins."""

from dataclasses import asdict, dataclass
from math import inf, sqrt
from typing import Any, Literal, NamedTuple, Self

from sysident.control.loop_margins import Gains, Loop, Margins
from sysident.control.pid import PID
from sysident.errors import (
    ModelError,
    check_option,
    check_positive,
    warn,
)
from sysident.models.linear import LinearModel
from sysident.models.text import estimate_text
from sysident.saveable import Saveable

METHODS = {"simc": "SIMC", "lambda": "lambda tuning", "optimal": "optimal load rejection"}
HIGH_SENSITIVITY = 2.0


class Form(NamedTuple):
    """A controller gain, an integral time and a derivative time."""

    kc: float
    ti: float
    td: float


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Saveable, kind="control.Tuning"):
    """PID settings for the path of ``model`` from ``input`` to ``output``.

    Gains carry the sign of the plant's, and times are in ``time_unit``. The ``margins`` hold for a
    controller that runs every ``dt``, or continuously if that is None.
    """

    parallel: Gains
    margins: Margins
    method: str
    closed_loop_time: float | None
    dt: float | None
    model: LinearModel
    input: str
    output: str
    warnings: tuple[str, ...] = ()

    kp = property(lambda self: self.parallel.kp, doc="The proportional gain.")
    ki = property(lambda self: self.parallel.ki, doc="The integral gain.")
    kd = property(lambda self: self.parallel.kd, doc="The derivative gain.")

    @property
    def time_unit(self) -> str:
        """The unit of every time here."""
        return self.model.time_unit

    @property
    def standard(self) -> Form | None:
        """kc (1 + 1/(ti s) + td s). None for a pure integral controller."""
        kp, ki, kd, _ = self.parallel
        return Form(kp, kp / ki, abs(kd / kp)) if kp else None

    @property
    def series(self) -> Form | None:
        """kc (1 + 1/(ti s)) (1 + td s). None unless the standard ti is at least 4 td."""
        form = self.standard
        if form is None or 4 * form.td > form.ti * (1 + 1e-9):
            return None
        share = (1 + sqrt(max(1 - 4 * form.td / form.ti, 0.0))) / 2
        return Form(form.kc * share, form.ti * share, form.td / share)

    @property
    def direction(self) -> Literal["reverse", "direct"]:
        """Reverse if the controller's output falls as the measurement rises, as in heating."""
        return "reverse" if self.parallel.ki > 0 else "direct"

    def controller(self, dt: float | None = None, **settings: Any) -> PID:
        """A `PID` with these gains, starting from the model's ``u0``; ``settings`` are a PID's.

        ``dt`` defaults to the tuning's, or else to that of the model's data.
        """
        dt = check_positive("dt", dt) if dt is not None else self.dt or self.model.sample_time()
        start = self.model.u0[self.model.inputs.index(self.input)]
        own: dict[str, Any] = {"filter_time": self.parallel.filter_time, "u0": start}
        pid = PID(*self.parallel[:3], dt=dt, **own | settings)
        loop = Loop(self.model, dt, self.input, self.output)
        found = loop.margins(Gains(*pid.parameters[:4]), spread=False)
        peak = found.max_sensitivity if found.stable else inf
        if peak > max(HIGH_SENSITIVITY, 1.15 * self.margins.max_sensitivity):
            state = f"has a maximum sensitivity of {peak:.3g}" if found.stable else "is unstable"
            message = f"run every {dt:g} {self.time_unit} the loop {state}; use tune_pid(dt={dt:g})"
            if not found.stable:
                raise ModelError(message)
            warn(message)
        return pid

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"parallel": self.parallel._asdict(), "margins": asdict(self.margins)}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        gains = Gains(**{name: float(value) for name, value in fields["parallel"].items()})
        Loop(fields["model"], fields["dt"], fields["input"], fields["output"])  # checks all four
        check_option("method", fields["method"], METHODS)
        parts: dict[str, Any] = {"parallel": gains, "warnings": tuple(fields["warnings"])}
        figures, time = dict(fields["margins"]), fields["closed_loop_time"]
        spread = {name: float(error) for name, error in figures.pop("spread").items()}
        stable, numbers = bool(figures.pop("stable")), {k: float(v) for k, v in figures.items()}
        parts["margins"] = Margins(stable, **numbers, spread=spread)
        parts["closed_loop_time"] = time and check_positive("closed_loop_time", time)
        return cls(**fields | parts)

    def __repr__(self) -> str:
        unit, (kp, ki, kd, lag) = self.time_unit, self.parallel
        title = (
            f"{'PID' if kd else 'PI'} for {self.input} -> {self.output} by {METHODS[self.method]}"
        )
        if self.closed_loop_time is not None:
            title += f", closed-loop time {self.closed_loop_time:.4g} {unit}"
        lines = [title, f"parallel: kp = {kp:.4g}, ki = {ki:.4g} /{unit}"]
        lines[-1] += f", kd = {kd:.4g} {unit}, derivative filter {lag:.4g} {unit}" * bool(kd)
        for name, form in (("standard", self.standard), ("series", self.series)):
            text = "none has these gains"
            if form is not None:
                text = f"Kc = {form.kc:.4g}, Ti = {form.ti:.4g} {unit}"
                text += f", Td = {form.td:.4g} {unit}" * bool(kd)
            lines.append(f"{name + ':':9} {text}")
        way = "falls" if self.direction == "reverse" else "rises"
        lines.append(f"{self.direction} acting: {self.input} {way} as {self.output} rises")
        return "\n  ".join(
            [*lines, *self._margin_lines(), *(f"warning: {m}" for m in self.warnings)]
        )

    def _margin_lines(self) -> list[str]:
        def shown(name: str) -> str:
            return estimate_text(getattr(self.margins, name), self.margins.spread.get(name))

        unit = self.time_unit
        return [
            f"maximum sensitivity {shown('max_sensitivity')}, gain margin {shown('gain_margin')}, "
            f"phase margin {shown('phase_margin')} degrees",
            f"delay margin {shown('delay_margin')} {unit}, for a controller that runs "
            + (f"every {self.dt:g} {unit}" if self.dt else "continuously"),
        ]
