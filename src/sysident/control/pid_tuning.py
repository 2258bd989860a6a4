"""`tune_pid`: choose PID settings for a linear model."""

from dataclasses import replace
from typing import Literal

from sysident.control.loop_margins import Channel, Gains, Loop
from sysident.control.plants import linear_form
from sysident.control.tuning import HIGH_SENSITIVITY, METHODS, Tuning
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
from sysident.numerics.threads import single_threaded

_USUAL_SENSITIVITY = 1.6
_FALLBACK_SENSITIVITIES = (_USUAL_SENSITIVITY, HIGH_SENSITIVITY, 3.0, 5.0)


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
        if gains.kp and found.stable and found.max_sensitivity <= HIGH_SENSITIVITY:
            return _tuning(loop, gains, "simc", time)
    return _optimal(loop, _FALLBACK_SENSITIVITIES, (True,) if derivative else (False, True))


def _doubts(tuning: Tuning, asked: float | None) -> tuple[str, ...]:
    peak, error = tuning.margins.max_sensitivity, tuning.margins.spread.get("max_sensitivity", 0.0)
    allowed = 1.01 * max(asked or 0.0, HIGH_SENSITIVITY)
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
