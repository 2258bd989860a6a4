"""`tune_pid`: PID settings for a linear model, with their margins."""

from dataclasses import asdict, dataclass, replace
from math import inf, sqrt
from typing import Any, Literal, NamedTuple, Self

from sysident.control.loop_margins import Channel, Gains, Loop, Margins
from sysident.control.pid import PID
from sysident.control.plants import linear_form
from sysident.control.tuning_rules import by_rule, default_time, rules_apply, simple_lags
from sysident.control.tuning_search import optimal_gains
from sysident.errors import (
    ArgumentError,
    ModelError,
    check_flag,
    check_option,
    check_positive,
    warn,
)
from sysident.models.linear import LinearModel
from sysident.models.text import estimate_text
from sysident.numerics.threads import single_threaded
from sysident.saveable import Saveable

METHODS = {"simc": "SIMC", "lambda": "lambda tuning", "optimal": "optimal load rejection"}
_USUAL_SENSITIVITY, _HIGH_SENSITIVITY = 1.6, 2.0
_FALLBACK_SENSITIVITIES = (_USUAL_SENSITIVITY, _HIGH_SENSITIVITY, 3.0, 5.0)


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
        if peak > max(_HIGH_SENSITIVITY, 1.15 * self.margins.max_sensitivity):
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


@single_threaded
def tune_pid(
    model: LinearModel,
    method: Literal["auto", "simc", "lambda", "optimal"] = "auto",
    *,
    derivative: bool = False,
    closed_loop_time: float | None = None,
    max_sensitivity: float | None = None,
    dt: float | None = None,
    input: Channel = None,
    output: Channel = None,
) -> Tuning:
    """PI settings, or with ``derivative`` PID settings, for one path of any linear model.

    "simc" and "lambda" aim at ``closed_loop_time``. "optimal" rejects loads best at
    ``max_sensitivity`` (1.6 by default). "auto" is SIMC where that leaves a maximum sensitivity of
    at most 2, and "optimal" elsewhere. ``dt`` is the controller's sample time, by default the
    model's. The margins are those of the whole model, and an unstable loop is never returned.

    >>> import sysident as si
    >>> tuning = tune_pid(si.TransferFunction([2], [10, 1], delay=3.4))
    >>> round(tuning.kp, 4), round(tuning.standard.ti, 4), round(tuning.margins.phase_margin, 1)
    (0.7353, 10.0, 61.4)
    """
    check_option("method", method, ("auto", *METHODS))
    model, derivative = linear_form(model), check_flag("derivative", derivative)
    _check_targets(method, closed_loop_time, max_sensitivity)
    if dt is not None:
        dt = check_positive("dt", dt)
    loop = Loop(model, dt or getattr(model, "dt", None), input, output)
    if abs(loop.plant[1] / loop.plant[0]) ** 2 > loop.w[1] / loop.w[0]:
        raise ModelError("the model's steady gain is zero, so no input can hold a set point")
    if method == "optimal" or max_sensitivity is not None:
        tuning = _optimal(loop, (max_sensitivity or _USUAL_SENSITIVITY,), (derivative,))
    elif method != "auto" or closed_loop_time is not None:
        rule = "simc" if method == "auto" else method
        tuning = _ruled(loop, rule, derivative, closed_loop_time)
    else:
        tuning = _automatic(loop, derivative)
    tuning = replace(tuning, warnings=_doubts(tuning, max_sensitivity))
    warn(tuning.warnings)
    return tuning


def _check_targets(method: str, time: float | None, sensitivity: float | None) -> None:
    if time is not None:
        check_positive("closed_loop_time", time)
    if sensitivity is not None and check_positive("max_sensitivity", sensitivity) < 1.05:
        raise ArgumentError(
            f"max_sensitivity is {sensitivity}; pass 1.05 or more, usually 1.2 to 2"
        )
    wants_rule = time is not None or method in ("simc", "lambda")
    if wants_rule and (sensitivity is not None or method == "optimal"):
        raise ArgumentError(
            'closed_loop_time goes with "simc" or "lambda", and max_sensitivity with "optimal"; '
            "pass one of the two"
        )


def _data_step(model: LinearModel) -> float | None:
    return None if model.report is None else model.report.dt


def _tuning(loop: Loop, gains: Gains, method: str, time: float | None) -> Tuning:
    names = loop.model.inputs[loop.input], loop.model.outputs[loop.output]
    return Tuning(gains, loop.margins(gains), method, time, loop.dt, loop.model, *names)


def _rule_gains(
    loop: Loop, method: str, derivative: bool, time: float | None
) -> tuple[Gains, float]:
    lags = simple_lags(loop, derivative)
    time = time or default_time(method, lags, 2 * (loop.dt or _data_step(loop.model) or 0.0))
    return by_rule(method, lags, time), time


def _ruled(loop: Loop, method: str, derivative: bool, time: float | None) -> Tuning:
    gains, time = _rule_gains(loop, method, derivative, time)
    tuning = _tuning(loop, gains, method, time)
    if not tuning.margins.stable:
        raise ModelError(
            f"{METHODS[method]} with a closed-loop time of {time:.4g} makes this loop unstable; "
            'raise closed_loop_time, or pass method="optimal"'
        )
    return tuning


def _optimal(loop: Loop, limits: tuple[float, ...], derivatives: tuple[bool, ...]) -> Tuning:
    """The first of the ``limits`` that can be met."""
    if loop.dt is None and (step := _data_step(loop.model)):
        loop = loop.at(step)  # the data vouch for nothing faster, and the optimum would exploit it
    for limit in limits:
        for derivative in derivatives:
            if (gains := optimal_gains(loop, limit, derivative)) is not None:
                return _tuning(loop, gains, "optimal", None)
    remedies = "pass derivative=True, or " * (True not in derivatives) + "raise max_sensitivity"
    raise ModelError(
        f"no setting gives a stable loop with a maximum sensitivity of {limits[-1]:g}; {remedies}"
    )


def _automatic(loop: Loop, derivative: bool) -> Tuning:
    if rules_apply(loop):
        gains, time = _rule_gains(loop, "simc", derivative, None)
        found = loop.margins(gains, spread=False)
        # Few industrial controllers can be set to integral action alone.
        if gains.kp and found.stable and found.max_sensitivity <= _HIGH_SENSITIVITY:
            return _tuning(loop, gains, "simc", time)
    return _optimal(loop, _FALLBACK_SENSITIVITIES, (True,) if derivative else (False, True))


def _doubts(tuning: Tuning, asked: float | None) -> tuple[str, ...]:
    peak, error = tuning.margins.max_sensitivity, tuning.margins.spread.get("max_sensitivity", 0.0)
    allowed = 1.01 * max(asked or 0.0, _HIGH_SENSITIVITY)
    if peak > allowed:
        return (
            f"the maximum sensitivity is {peak:.3g}, so the loop will ring and has little margin",
        )
    if peak + 2 * error > 1.25 * allowed:
        return (
            f"the model is so uncertain that the maximum sensitivity is {peak:.3g} ± {error:.2g}; "
            "tune more gently, or fit the model on a longer test",
        )
    return ()
