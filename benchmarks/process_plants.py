"""Seeded process plants, simulated from their closed-form step responses."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import fftconvolve, residue

Array = NDArray[np.float64]
INPUTS = ("binary", "white", "held", "step", "steps")


def response(num: list[float], den: list[float], delay: float, u: Array, dt: float = 1.0) -> Array:
    """The samples of num/den e^(-delay s) from rest, by partial fractions. Poles must differ."""
    weights, poles, _ = residue(num, np.append(den, 0.0), tol=1e-9)
    time = dt * np.arange(len(u)) - delay
    since, step = np.maximum(time, 0.0), np.zeros(len(u))
    for k, (weight, pole) in enumerate(zip(weights, poles, strict=True)):
        ramp = since if k and pole == poles[k - 1] else 1.0  # an integrator's step response
        step += np.real(weight * ramp * np.exp(pole * since))
    return fftconvolve(np.diff(u, prepend=0.0), step * (time >= 0))[: len(u)]


def excitation(rng: np.random.Generator, kind: str, n: int) -> Array:
    """An input of one of the kinds in `INPUTS`."""
    if kind == "white":
        return rng.normal(size=n)
    if kind == "step":
        return 1.0 * (np.arange(n) >= rng.integers(1, n // 4))
    if kind == "steps":
        return np.append(0.0, rng.normal(size=7)).repeat(n // 8 + 1)[:n]
    return rng.choice([-1.0, 1.0], n).repeat(1 if kind == "binary" else 10)[:n]


class FirstOrder(NamedTuple):
    """A record of gain e^(-delay s)/(1 + lag s), and the mean square of its noise."""

    u: Array
    y: Array
    gain: float
    lag: float
    delay: float
    true_loss: float


def first_order(seed: int, n: int = 1000, snr_db: float = 20.0) -> FirstOrder:
    """A lag of 1 to 100 samples and a dead time of up to 50, under each kind of input in turn."""
    rng = np.random.default_rng(seed)
    gain = rng.choice([-1.0, 1.0]) * 10 ** rng.uniform(-1, 1)
    lag, delay = 10 ** rng.uniform(0, 2), rng.uniform(0, 50)
    u = excitation(rng, INPUTS[seed % len(INPUTS)], n)
    clean = response([gain], [lag, 1.0], delay, u)
    noise = clean.std() * 10 ** (-snr_db / 20) * rng.normal(size=n)
    return FirstOrder(u, clean + noise, gain, lag, delay, float(np.mean(noise**2)))
