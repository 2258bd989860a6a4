"""`MRAC`: model-reference adaptive control by the MIT and Lyapunov rules."""

import math
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from sysident.control.controller import Controller, Limits, checked_limits
from sysident.control.mrac_filters import (
    R,
    U,
    X,
    Y,
    build_filters,
    check_positive_real,
    polynomials,
    relative_degree_of,
)
from sysident.errors import ArgumentError, check_count, check_option, check_positive
from sysident.models.linear import LinearModel
from sysident.numerics.arrays import Array, broadcast
from sysident.numerics.steps import step_kernel

# Rows of the table of parameters. RATE is γ dt, with the plant's sign.
THETA, LOWEST, HIGHEST, PRIOR, RATE = range(5)
# The start of the work array. BUMP fades out after a takeover; WANTED is u before any limit.
DEAD_ZONE, LEAK, FLOOR, FADING, U0, Y0, BUMP, WANTED, FILTERS = range(9)
_MOST_ORDER = 10
_LONGEST_GAP = 20  # missed samples that the filters catch up on; after more they start afresh


@step_kernel
def _step(
    step: Array, table: Array, work: Array, r: float, y: float, u: float, samples: int, span: float
) -> float:
    """Move the filters on by ``samples``, adapt if there were any, and return the wanted input.

    After its start, ``work`` holds the vector that ``step`` takes, and then the one it gives.
    """
    (rows, columns), count = step.shape, table.shape[1]
    states = rows - 2 - 2 * count
    signals, out = (columns - states) // 2, FILTERS + columns
    last, now, error = FILTERS + states, FILTERS + states + signals, out + states + 1
    work[last + U] = u - work[U0]
    work[now + R], work[now + Y] = r - work[Y0], y - work[Y0]
    for _ in range(max(samples, 1)):
        for i in range(rows):
            total = 0.0
            for j in range(columns):
                total += step[i, j] * work[FILTERS + j]
            work[out + i] = total
        for i in range(states):
            work[FILTERS + i] = work[out + i]
    for j in range(signals):
        work[last + j] = work[now + j]
    if samples:
        _adapt(table, work, error, work[WANTED] - u, span)
        work[BUMP] *= work[FADING] if abs(work[BUMP]) > 1e-200 else 0.0
    work[WANTED] = work[U0] + work[BUMP]
    for j in range(count):
        work[WANTED] += table[THETA, j] * work[error + 1 + j]
    return float(work[WANTED])


@step_kernel
def _adapt(table: Array, work: Array, place: int, shortfall: float, span: float) -> None:
    """One Euler step of the rule. ``work`` holds e at ``place``, and then ω and ζ."""
    count, error = table.shape[1], work[place]
    regressor, slope = place + 1, place + 1 + count
    energy, push = work[FLOOR], 0.0
    for j in range(count):
        energy += work[slope + j] ** 2
        push -= table[RATE, j] * error * work[slope + j] * work[regressor + j]
    # An error that comes from a stopped actuator says nothing about the gains.
    stopped = push * shortfall > 0 and abs(shortfall) > 1e-9 * abs(work[WANTED])
    if stopped or abs(error) < work[DEAD_ZONE] or not math.isfinite(push):
        return
    if work[FLOOR]:
        error, push = error / energy, push / energy
    if abs(push) > span:  # one spike would throw the gains so far that the input only chatters
        error *= span / abs(push)
    for j in range(count):
        theta = table[THETA, j] - table[RATE, j] * error * work[slope + j]
        theta -= work[LEAK] * (theta - table[PRIOR, j])
        table[THETA, j] = min(max(theta, table[LOWEST, j]), table[HIGHEST, j])


class MRAC(Controller, kind="control.MRAC"):
    """Adapt u = θ'ω so that one output follows the reference ``model``: dθ/dt = -γ e ζ.

    ``structure`` gives ω. For "output" it is (r, -y), and for a plant of higher ``order`` filtered
    -y and -u too. For "state" it is (r, -x), with x in the model's coordinates; for
    "feedforward", r alone. The "lyapunov" ``rule`` has ζ = ω. The "mit" rule filters ω by the
    model, and "normalised_mit" also divides by ``regularisation`` + ζ'ζ.

    ``gain`` is γ. ``bounds`` on θ, a ``dead_zone`` on e and ``leakage`` towards ``theta0`` guard
    against what the design leaves out. A nominal ``plant`` supplies ``order``, ``sign`` and
    ``relative_degree``. Signals count from ``u0`` and the model's ``y0``.

    >>> import sysident as si
    >>> mrac = MRAC(si.TransferFunction([2], [1, 2]), dt=0.05, gain=5.0)
    >>> square = np.tile(np.repeat([1.0, -1.0], 50), 100)
    >>> _ = si.control.simulate(si.TransferFunction([0.5], [1, 1]), mrac, square)
    >>> mrac.theta.round().tolist()
    [4.0, 2.0]
    """

    _MEMORY: ClassVar[tuple[str, ...]] = (*Controller._MEMORY, "_theta", "_signals", "_stepped")

    def __init__(
        self,
        model: LinearModel,
        *,
        dt: float | None = None,
        rule: Literal["lyapunov", "mit", "normalised_mit"] = "lyapunov",
        structure: Literal["output", "state", "feedforward"] = "output",
        gain: ArrayLike = 1.0,
        theta0: ArrayLike = 0.0,
        plant: LinearModel | None = None,
        order: int | None = None,
        relative_degree: int | None = None,
        sign: int | None = None,
        bounds: Limits = None,
        dead_zone: float = 0.0,
        leakage: float = 0.0,
        regularisation: float = 1e-3,
        u_limits: Limits = None,
        u0: float = 0.0,
    ) -> None:
        check_option("rule", rule, ("lyapunov", "mit", "normalised_mit"))
        check_option("structure", structure, ("output", "state", "feedforward"))
        reference = _reference_model(model)
        dt = check_positive("dt, the controller's sample time,", model.dt if dt is None else dt)
        order, sign = _plant_facts(reference, plant, order, relative_degree, sign)
        if rule == "lyapunov" and structure != "state":
            _check_lyapunov(reference)
        self.model, self._level = model, float(model.y0[0])
        self._filters = build_filters(reference, dt, structure, order, rule != "lyapunov")
        states, signals = self._filters.rest.shape
        super().__init__(1, 1, dt=dt, u_limits=u_limits, u0=u0, extras={"state": signals - X})
        count = (len(self._filters.step) - states - 2) // 2
        limits, start = (
            checked_limits("bounds", bounds, count),
            broadcast("theta0", theta0, (count,)),
        )
        gains = broadcast("gain", gain, (count,))
        if (gains < 0).any():
            raise ArgumentError(
                f"gain is {gain!r}; pass at least 0, and sign=-1 for a negative plant"
            )
        self._table = np.vstack([start.clip(*limits), limits, start, sign * dt * gains])
        self._work = work = np.zeros(FILTERS + sum(self._filters.step.shape))
        work[DEAD_ZONE] = check_positive("dead_zone", dead_zone, or_zero=True)
        work[LEAK] = -math.expm1(-dt * check_positive("leakage", leakage, or_zero=True))
        work[FLOOR] = check_positive("regularisation", regularisation) * (rule == "normalised_mit")
        work[FADING] = math.exp(dt * reference.poles().real.max())
        work[U0], work[Y0] = broadcast("u0", u0, (1,))[0], self._level
        self._theta, self._signals = self._table[THETA], work[BUMP:]
        self._state = work[FILTERS + states + signals + X : FILTERS + states + 2 * signals]
        self._static_gain = float(reference.dc_gain()[0, 0])
        self._stepped = -_LONGEST_GAP - 1
        self._given: dict[str, Any] = {
            "model": model,
            "dt": dt,
            "rule": rule,
            "structure": structure,
        }
        self._given |= {"gain": gains, "theta0": start, "order": order, "sign": sign}
        self._given |= {"bounds": limits, "dead_zone": dead_zone, "leakage": leakage}
        self._given |= {"regularisation": regularisation, "u0": work[U0]}

    def _settings(self) -> dict[str, Any]:
        return self._given | {"u_limits": self.u_limits}

    @property
    def theta(self) -> Array:
        """The present gains, the set point's first."""
        return np.array(self._theta)

    @property
    def model_output(self) -> float:
        """The reference model's present output."""
        return float(self._work[-2 - 2 * len(self._theta)] + self._level)

    def _decide(self, r: Array, y: Array) -> float:
        samples, self._stepped = self.samples - self._stepped, self.samples
        if self._extras:
            self._state[:] = self._extras["state"]
        if samples > _LONGEST_GAP:
            self._settle(y.item())
            samples = 0
        step, table, span = self._filters.step, self._table, self._high[0] - self._low[0]
        return _step(step, table, self._work, r.item(), y.item(), self._u.item(), samples, span)

    def _follow(self, y: Array) -> None:
        if self._extras:
            self._state[:] = self._extras["state"]
        work, u, self._stepped = self._work, self._u.item(), self.samples
        r, work[BUMP] = self._settle(y.item()), 0.0
        work[BUMP] = u - _step(self._filters.step, self._table, work, r, y.item(), u, 0, 0.0)
        work[WANTED] = u

    def _settle(self, y: float) -> float:
        """Put the reference model where the plant is. Returns the set point that holds it there."""
        deviation = y - self._level
        r = deviation / self._static_gain
        signals = np.concatenate([[r, self._u[0] - self._work[U0], deviation], self._state])
        settled = np.concatenate([self._filters.rest @ signals, signals])
        self._work[FILTERS : FILTERS + len(settled)] = settled
        return r + self._level


def _continuous(name: str, model: object) -> LinearModel:
    if not isinstance(model, LinearModel) or (model.nu, model.ny) != (1, 1):
        raise ArgumentError(
            f"{name} must be a linear model with one input and one output, such as "
            "sysident.TransferFunction([2], [1, 2])"
        )
    continuous = model.to_continuous()
    if continuous.delay.any():
        raise ArgumentError(f"{name} has a dead time, which MRAC cannot match; use SelfTuner")
    return continuous


def _reference_model(model: LinearModel) -> LinearModel:
    reference = _continuous("model", model)
    if (
        not reference.is_stable()
        or not reference.dc_gain().any()
        or not relative_degree_of(reference)
    ):
        raise ArgumentError(
            "the reference model must be stable, with more poles than zeros and a steady-state gain"
        )
    return reference


def _plant_facts(
    reference: LinearModel,
    plant: LinearModel | None,
    order: int | None,
    degree: int | None,
    sign: int | None,
) -> tuple[int, int]:
    """The plant's order and the sign of its gain over the model's, if the two can be matched."""
    (top, bottom), wanted = polynomials(reference), relative_degree_of(reference)
    num, den = (top, bottom) if plant is None else polynomials(_continuous("plant", plant))
    degree = len(den) - len(num) if degree is None else check_count("relative_degree", degree)
    if degree != wanted:
        raise ArgumentError(
            f"the plant has relative degree {degree} (poles less zeros) but the reference model "
            f"has {wanted}. No gains can change it, so the two would never match and the gains "
            f"would drift; give the model relative degree {degree}, or use SelfTuner"
        )
    if plant is not None and (np.roots(num).real >= 0).any():
        raise ArgumentError("MRAC would cancel the plant's unstable zero; use SelfTuner")
    if sign is not None and not (np.isscalar(sign) and sign in (1, -1)):
        raise ArgumentError(f"sign is {sign!r}; pass 1, or -1 if more input gives less output")
    order = check_count("order", len(den) - 1 if order is None else order, 1, _MOST_ORDER)
    return order, sign or int(np.sign(num[0] * top[0]))


def _check_lyapunov(reference: LinearModel) -> None:
    if (degree := relative_degree_of(reference)) != 1:
        raise ArgumentError(
            f"the reference model has relative degree {degree} (poles less zeros), but the "
            "Lyapunov rule on the output needs 1: with more lag the error's sign misleads it. "
            "Measure the state and pass structure='state', or use rule='mit' or SelfTuner"
        )
    check_positive_real(reference)
