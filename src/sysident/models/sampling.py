"""Conversion of a realisation between continuous and discrete time."""

import contextlib
import warnings
from collections import defaultdict
from dataclasses import replace

import numpy as np
from scipy.linalg import eig, expm, logm

from sysident.data.record import Hold
from sysident.errors import LARGEST, ModelError, warn
from sysident.models.modes import split_modes, state_scales
from sysident.models.realisation import Realisation, check_delay, reached, stack_outputs
from sysident.numerics.arrays import Array, dense

_FAINT = 0.02  # of the step response


def hold_integrals(A: Array, duration: float) -> tuple[Array, Array, Array]:
    """e^(Ah), and the responses at h of dx/dt = Ax + v to v = 1 and to v = t."""
    order = len(A)
    if order == 0:
        return A, A, A
    block = np.eye(3 * order, k=order)
    block[:order, :order] = A * duration
    with np.errstate(over="ignore", invalid="ignore"):
        top = expm(block)[:order]
    if not np.abs(top).max() < LARGEST:
        raise ModelError(f"the model's response overflows in one step of {duration:g}; shorten dt")
    return top[:, :order], top[:, order : 2 * order] * duration, top[:, 2 * order :] * duration**2


def sample(system: Realisation, dt: float, hold: Hold) -> Realisation:
    """The discrete system that agrees at every sample. A fractional delay adds a tap."""
    check_delay(system.lag, dt)
    order, scale = system.order, state_scales(system)
    system = system.rescaled(scale)
    A, held, _ = whole = hold_integrals(system.A, dt)
    taps: dict[tuple[int, int], Array] = defaultdict(lambda: np.zeros(order + len(system.C)))
    outputs = slice(order, None)
    for b, d, j, delay in zip(system.B.T, system.D.T, system.source, system.lag, strict=True):
        lag = int(np.floor(delay / dt + 1e-9))
        share = delay / dt - lag if delay / dt - lag > 1e-9 else 0.0
        # The delayed input passes a sample of the real one at `share` of the way through a step.
        # With many paths, each tap reaches few states, and only those need an exponential.
        at = np.flatnonzero(reached(system.A, b != 0)) if share else np.arange(order)
        own, b = system.A[at][:, at] if share else system.A, b[at]
        carry, late, late_ramp = hold_integrals(own, (1 - share) * dt) if share else whole
        taps[j, lag][at] += late @ b
        taps[j, lag + bool(share)][outputs] += d
        if hold == "first":
            taps[j, lag][at] -= late_ramp @ b / dt
            taps[j, lag - 1][at] += late_ramp @ b / dt
        if not share:
            continue
        _, early, early_ramp = hold_integrals(own, share * dt)
        taps[j, lag + 1][at] += carry @ early @ b
        if hold == "first":
            slope = np.append(np.zeros(order), (1 - share) * d)
            slope[at] = carry @ ((1 - share) * early + early_ramp / dt) @ b
            taps[j, lag + 1] -= slope
            taps[j, lag] += slope
    for j in range(system.nu):
        if (j, -1) in taps:  # the next sample's share moves into the state
            ahead = taps.pop((j, -1))[:order]
            taps[j, 0] += np.concatenate([A @ ahead, system.C @ ahead])
    columns = np.array(list(taps.values())).reshape(len(taps), order + len(system.C)).T
    source, lags = np.array(list(taps), dtype=np.int64).reshape(-1, 2).T
    B, D, K, drift = columns[:order], columns[order:], held @ system.K, held @ system.drift
    system = replace(system, A=A, B=B, D=D, K=K, drift=drift, source=source, lag=dense(lags))
    return system.rescaled(1 / scale)


def unsample(system: Realisation, dt: float) -> Realisation:
    """The continuous system whose zero-order-hold samples are these, with delays taken out."""
    try:
        whole = system.absorbed(system.shortest_lags)
        scale = state_scales(whole)
        joint = _without_origin_poles(_without_faint_alternation(whole.rescaled(scale)))
        found = _logarithm(joint, dt)
        return found.rescaled(1 / scale) if found.order == whole.order else found
    except ModelError:
        if len(system.C) == 1:
            raise
    # Each output may see an input after its own delay.
    return stack_outputs([unsample(system.output(i), dt) for i in range(len(system.C))])


def _without_faint_alternation(system: Realisation) -> Realisation:
    """Move negative real poles that hardly show to the origin, keeping the gain.

    A fit puts the pole that stands for part of a sample of dead time on either side of zero.
    """
    poles, left, right = eig(system.A, left=True)
    faint = np.flatnonzero((poles.imag == 0) & (poles.real < -1e-9) & (poles.real > -1))
    overlaps = np.sum(left.real * right.real, axis=0)
    if not len(faint) or (np.abs(overlaps[faint]) < 1e-9).any():
        return system
    # After feedthrough a pole at the origin is no dead time, so it becomes a very short lag.
    target, moved = 0.01 * system.D.any(), system
    for k in faint.tolist():
        pole, part = poles[k].real, np.outer(right[:, k].real, left[:, k].real) / overlaps[k]
        rescale = np.eye(system.order) + ((1 - target) / (1 - pole) - 1) * part
        B, K, drift = (rescale @ matrix for matrix in (moved.B, moved.K, moved.drift))
        moved = replace(moved, A=moved.A + (target - pole) * part, B=B, K=K, drift=drift)
    exact, near = (_pulse_response(one, 50).cumsum(axis=0) for one in (system, moved))
    if not (np.abs(near - exact).max(axis=0) <= _FAINT * np.abs(exact).max(axis=0)).all():
        return system
    warn(
        f"the pole at z = {poles[faint].real.min():.3g} has no continuous form, and was replaced "
        f"by a delay with the same gain; this changes the step response by under {_FAINT:.0%}"
    )
    return moved


def _without_origin_poles(system: Realisation) -> Realisation:
    """Turn the poles at z = 0 into dead times, where they amount to that."""
    fleeting, lasting = split_modes(system, lambda pole: abs(pole) < 1e-9)
    if fleeting.order == 0:
        return system
    count = fleeting.order + 1
    whole, tail = _pulse_response(system, count + lasting.order), _pulse_response(fleeting, count)
    B, D, lag = lasting.B.copy(), lasting.D.copy(), system.lag.copy()
    for j in range(system.nu):
        tolerance = 1e-8 * np.abs(whole[:, :, j]).max(axis=0)
        live = np.flatnonzero((np.abs(tail[1:, :, j]) > tolerance).any(axis=1))
        delay = int(live[-1]) + 1 if len(live) else 0
        if (np.abs(whole[:delay, :, j]) > tolerance).any():
            raise ModelError(
                "the model has poles at z = 0 that are not a pure delay, as an FIR model does, and "
                "no continuous system has those; use model.reduce(order).to_continuous()"
            )
        B[:, j] = np.linalg.matrix_power(lasting.A, delay) @ B[:, j]
        D[:, j] = np.where(np.abs(whole[delay, :, j]) > tolerance, whole[delay, :, j], 0.0)
        lag[j] += delay
    return replace(lasting, B=B, D=D, lag=lag)


def _pulse_response(system: Realisation, count: int) -> Array:
    terms, states = [system.D], system.B
    for _ in range(count - 1):
        terms.append(system.C @ states)
        states = system.A @ states
    return np.array(terms)


def _logarithm(system: Realisation, dt: float) -> Realisation:
    poles = np.linalg.eigvals(system.A)
    negative = poles[(poles.real < 0) & (np.abs(poles.imag) <= 1e-7 * np.abs(poles))].real
    if len(negative):
        raise ModelError(
            f"the model has a negative real pole at z = {negative[0]:.4g}, which changes sign "
            "every sample; no continuous system of this order samples to that. Sample faster, "
            "fit a lower order, or drop the mode with model.reduce(order)"
        )
    A = np.zeros_like(system.A)
    # SciPy warns of errors of 1e-13, and fails on some repeated poles; the test below covers both.
    with warnings.catch_warnings(), contextlib.suppress(ValueError):
        warnings.simplefilter("ignore")
        A = np.real(logm(system.A)) / dt if system.order else system.A
    again, held, _ = hold_integrals(A, dt)
    if not np.linalg.norm(again - system.A) <= 1e-6 * np.linalg.norm(system.A):
        raise ModelError(
            "the model has poles too near z = 0 or -1 for an accurate continuous form; use "
            "model.reduce(order).to_continuous()"
        )
    B, K, drift = (
        np.linalg.solve(held, matrix).astype(float) for matrix in (system.B, system.K, system.drift)
    )
    result = replace(system, A=A, B=B, K=K, drift=drift, lag=system.lag * dt)
    return _with_fractional_delays(result, dt) if len(system.C) == 1 else result


def _with_fractional_delays(system: Realisation, dt: float) -> Realisation:
    """Explain a jump after a delay as a smooth start a fraction of a sample earlier."""
    from scipy.optimize import brentq

    def step_before(lead: float, j: int) -> float:
        return float(
            system.D[0, j] + system.C[0] @ hold_integrals(system.A, -lead)[1] @ system.B[:, j]
        )

    B, D, lag = system.B.copy(), system.D.copy(), system.lag.copy()
    for j in np.flatnonzero((system.lag > 0) & (system.D[0] != 0)).tolist():
        if step_before(0.0, j) * step_before(dt, j) < 0:
            lead = brentq(step_before, 0.0, dt, args=(j,), xtol=1e-14 * dt)
            B[:, j], D[0, j] = hold_integrals(system.A, -lead)[0] @ B[:, j], 0.0
            lag[j] -= lead
    return replace(system, B=B, D=D, lag=lag)
