"""Seeded loops for the adaptive controllers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

import sysident as si
from sysident.numerics.arrays import Array

# A and B in powers of q⁻¹.
PLANTS = {
    "first order": ([1, -0.9], [0, 0.1]),
    "resonant": ([1, -1.5, 0.7], [0, 1, 0.5]),
    "two lags": ([1, -1.75, 0.76], [0, 0.006, 0.004]),
    "motor": ([1, -1.60653, 0.60653], [0, 0.10653, 0.0902]),
    "unstable": ([1, -1.1], [0, 1]),
    "inverse response": ([1, -1.4, 0.48], [0, -0.1, 0.18]),
}


class Loop(NamedTuple):
    y: Array
    u: Array
    status: list[str]


def square_wave(count: int, period: int) -> Array:
    return np.where(np.arange(count) % period < period / 2, 1.0, -1.0)


def run_loop(
    controller: si.control.Controller,
    A: Sequence[float],
    B: Sequence[float],
    r: Array,
    *,
    gain: ArrayLike = 1.0,
    e: ArrayLike = 0.0,
    noise: ArrayLike = 0.0,
    slowed: tuple[int, float] | None = None,
) -> Loop:
    """A y = gain(t) B u + e from rest, with ``noise`` on the measurement.

    ``slowed`` is a sample, and the factor on every time constant from then on.
    """
    lead = max(len(A), len(B))
    y, u, status = [0.0] * lead, [0.0] * lead, []
    signals = (np.broadcast_to(signal, len(r)).tolist() for signal in (r, gain, e, noise))
    for target, factor, shock, error in zip(*signals, strict=True):
        if slowed and len(status) == slowed[0]:
            later = np.poly(np.roots(A).astype(complex) ** (1 / slowed[1])).real
            A, B = later.tolist(), (np.array(B) * later.sum() / sum(A)).tolist()
        forced = sum(b * u[-k] for k, b in enumerate(B) if k)
        y.append(factor * forced - sum(a * y[-k] for k, a in enumerate(A) if k) + shock)
        u.append(controller.step(target, y[-1] + error).item())
        status.append(controller.status)
    return Loop(np.array(y[lead:]), np.array(u[lead:]), status)


def quiet_then_doubled(
    controller: si.control.Controller, plant: str, quiet: int, noise: float, seed: int
) -> tuple[float, float, Loop]:
    """Steps of ±1, a long rest at 1, a doubling of the gain during the rest, and steps again.

    Returns the largest |y| from the rest on, and the largest error at the ends of the last steps.
    """
    steps = square_wave(800, 200)
    r = np.concatenate([steps, np.ones(quiet + 200), -steps])
    gain = np.where(np.arange(len(r)) < len(steps) + quiet, 1.0, 2.0)
    sensor = noise * np.random.default_rng(seed).standard_normal(len(r))
    loop = run_loop(controller, *PLANTS[plant], r, gain=gain, noise=sensor)
    return np.abs(loop.y[900:]).max(), np.abs(loop.y - r)[[-301, -201, -101, -1]].max(), loop


def scalar_dual_losses(law: str, runs: int, seed: int, steps: int = 30) -> Array:
    """Each run's mean y² on y⁺ = y + b u + e, from y = 0, with b and e standard normal."""
    rng, losses = np.random.default_rng(seed), np.empty(runs)
    for k in range(runs):
        prior = si.recursive.ARX(1, 1, theta0=[-1, 0], p0=[0, 1], noise=1.0, offset=False)
        b, e = rng.standard_normal(), np.append(0.0, rng.standard_normal(steps))
        loop = run_loop(si.control.Dual(prior, law=law), [1, -1], [0, b], 0 * e, e=e)
        losses[k] = np.mean(loop.y[1:] ** 2)
    return losses


def drifting_dual_loss(law: str, seed: int, steps: int = 500) -> float:
    """The mean y² of a second-order plant whose gain wanders, at times through zero."""
    rng, A = np.random.default_rng(seed), [1, -1.5, 0.7]
    gain = 1.0 + np.cumsum(0.1 * rng.standard_normal(steps))
    estimator = si.recursive.ARX(
        2, 1, theta0=[0, 0, 1], p0=1.0, drift=[0, 0, 0.01], noise=0.25, offset=False
    )
    e = 0.5 * rng.standard_normal(steps)
    loop = run_loop(si.control.Dual(estimator, law=law), A, [0, 1], 0 * e, gain=gain, e=e)
    return float(np.mean(loop.y[20:] ** 2))
