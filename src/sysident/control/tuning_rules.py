"""SIMC and lambda tuning, and the reduction of any model to the lags that they need."""

from typing import NamedTuple

import numpy as np

from sysident.control.loop_margins import Gains, Loop
from sysident.control.pid import default_filter_time
from sysident.errors import ModelError
from sysident.models.process_model import Process
from sysident.models.transfer_function import TransferFunction

_MATCHED_LAG = 0.75 * np.pi  # about where a loop tuned by these rules is most sensitive


class Lags(NamedTuple):
    """gain e^(-delay s)/((1 + first s)(1 + second s)). An infinite ``first`` stands for 1/s."""

    gain: float
    first: float
    second: float
    delay: float


def rules_apply(loop: Loop) -> bool:
    """Whether the plant is stable, but for one integrator at most."""
    return not loop.unstable and (loop.rates == 0).sum() < 2


def simple_lags(loop: Loop, derivative: bool) -> Lags:
    """One lag for a PI controller, or two for a PID. The delay includes the hold's half sample."""
    if not rules_apply(loop):
        raise ModelError(
            "the tuning rules need a stable or integrating plant, and this model is neither; "
            'pass method="optimal"'
        )
    return _by_half_rule(loop, derivative) or _by_matching(loop, derivative)


def _by_half_rule(loop: Loop, derivative: bool) -> Lags | None:
    """Skogestad's rule: the largest lag left out is shared by the last one kept and the delay."""
    model, path = loop.model, (loop.output, loop.input)
    if not isinstance(model, TransferFunction):
        return None
    num, den = model.path(*path)
    zeros, poles = np.roots(num), np.roots(np.trim_zeros(den, "b"))
    # Rounding turns a repeated lag into a barely complex pair.
    roots = np.concatenate([zeros, poles])
    if (zeros.real <= 0).any() or (np.abs(roots.imag) > 0.05 * np.abs(roots.real)).any():
        return None
    times = (-1 / poles).real
    if isinstance(model, Process):
        times = model.time_constants[path]
    lags = [np.inf] * int(den[-1] == 0) + sorted(times.tolist(), reverse=True) + [0.0] * 3
    kept, (shared, *rest) = lags[: 1 + derivative], lags[1 + derivative :]
    kept[-1] += shared / 2
    delay = model.delay[path] + shared / 2 + sum(rest) + (1 / zeros).real.sum() + (loop.dt or 0) / 2
    first, second = sorted([*kept, 0.0], reverse=True)[:2]
    return Lags(float(num[-1] / np.trim_zeros(den, "b")[-1]), first, second, float(delay))


def _by_matching(loop: Loop, derivative: bool) -> Lags:
    """Match the response at zero and at 135° of lag; the second lag fits best around there."""
    w, integrates = loop.w, bool((loop.rates == 0).any())
    gain = float((loop.plant[0] * (1j * w[0]) ** integrates).real)
    shape = loop.plant / gain
    logs = np.log(np.abs(shape)) + 1j * np.unwrap(np.angle(shape))
    lag = -logs.imag
    at = int(np.argmax(lag >= min(_MATCHED_LAG, 0.9 * lag.max())))
    seconds = np.append(0.0, np.geomspace(0.02, 30.0, 300 * derivative) / w[at])[:, None]
    band = (w > w[at] / 10) & (w < 2 * w[at])
    rest = logs[at] + np.log(1 + 1j * w[at] * seconds)
    firsts = np.sqrt(np.maximum(np.exp(-2 * rest.real) - 1, 0.0)) / w[at]
    lagged = np.pi / 2 if integrates else np.arctan(w[at] * firsts)
    delays = np.maximum((-rest.imag - lagged) / w[at], (loop.dt or 0) / 2)
    s = 1j * w[band]
    fitted = -np.log(s if integrates else 1 + firsts * s) - np.log(1 + seconds * s) - delays * s
    best = int(np.abs(fitted - logs[band]).sum(axis=1).argmin())
    pair = np.inf if integrates else firsts[best].item(), seconds[best].item()
    return Lags(gain, max(pair), min(pair), delays[best].item())


def default_time(method: str, lags: Lags, resolution: float) -> float:
    """The closed-loop time constant. A dead time below ``resolution`` is no guide to it."""
    finite = lags.first if np.isfinite(lags.first) else 0.0
    time = lags.delay
    if time <= resolution:
        time = max(resolution, (finite or lags.second) / 10)
    if not time:
        raise ModelError("nothing in this model limits the loop's speed; pass closed_loop_time=")
    return time if method == "simc" else max(finite, 3 * time)


def by_rule(method: str, lags: Lags, time: float) -> Gains:
    """The gains for a closed-loop time constant, from the series form Kc, Ti and Td = ``second``.

    SIMC (Skogestad, 2003): Kc = T1/(K (τ + θ)), Ti = min(T1, 4 (τ + θ)). Lambda tuning keeps
    Ti = T1; for an integrator it takes Ti = 2τ + θ and Kc = Ti/(K (τ + θ)²).
    """
    gain, first, second, delay = lags
    total = time + delay
    if np.isinf(first):
        ti = 4 * total if method == "simc" else time + total
        ki = 1 / (gain * total * (ti if method == "simc" else total))
    else:
        ti = min(first, 4 * total) if method == "simc" else first
        ki = (first / ti if ti else 1.0) / (gain * total)
    kp, kd = ki * (ti + second), ki * ti * second or 0.0
    # The usual filter would add a lag that matters where Td is far above the closed-loop time.
    return Gains(kp, ki, kd, min(default_filter_time(kp, kd), time / 10))
