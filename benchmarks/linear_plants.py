"""Seeded random linear plants."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

import sysident as si

Array = NDArray[np.float64]


def random_monic(rng: np.random.Generator, order: int, radius: float) -> Array:
    """A stable polynomial with a mix of real roots and complex pairs."""
    roots: list[complex] = []
    while len(roots) < order:
        if order - len(roots) >= 2 and rng.random() < 0.6:
            root = rng.uniform(0.3, radius) * np.exp(1j * rng.uniform(0.05, 0.9 * np.pi))
            roots += [root, root.conjugate()]
        else:
            roots.append(rng.uniform(-0.8 * radius, radius))
    return np.real(np.poly(roots))


class BoxJenkins(NamedTuple):
    """A record of y = b/f u + c/d e, and the mean square of its e."""

    u: Array
    y: Array
    b: Array
    f: Array
    c: Array
    d: Array
    true_loss: float


def box_jenkins(seed: int, n: int = 1000, order: int = 4, snr_db: float = 10.0) -> BoxJenkins:
    """A random system with one sample of delay, driven from rest by white noise."""
    rng = np.random.default_rng(seed)
    f, b = random_monic(rng, order, 0.95), np.r_[0.0, rng.normal(size=order)]
    c, d = random_monic(rng, order, 0.9), random_monic(rng, order, 0.95)
    u, e = rng.normal(size=n), rng.normal(size=n)
    clean, noise = lfilter(b, f, u), lfilter(c, d, e)
    scale = clean.std() / noise.std() * 10 ** (-snr_db / 20)
    return BoxJenkins(u, clean + scale * noise, b, f, c, d, float(np.mean((scale * e) ** 2)))


def order30_system(seed: int, n: int = 500, snr: float = 10.0) -> tuple[Array, Array, Array]:
    """White input, noisy output and the impulse response (lags 0..400) of an order-30 system.

    snr is a ratio of variances. Score an estimate by its fit to lags 1..100.
    """
    rng = np.random.default_rng(seed)
    poles = rng.uniform(0.4, 0.95, 15) * np.exp(1j * rng.uniform(0, np.pi, 15) ** 2 / np.pi)
    residues = (rng.normal(size=15) + 1j * rng.normal(size=15)) * np.sqrt(1 - abs(poles))
    g = np.r_[0.0, 2 * np.real(residues[:, None] * poles[:, None] ** np.arange(400)).sum(0)]
    u = rng.normal(size=n)
    clean = lfilter(g, [1.0], u)
    return u, clean + clean.std() / math.sqrt(snr) * rng.normal(size=n), g


def random_state_space(
    seed: int, n: int, order: int, channels: int, snr_db: float = 20.0
) -> tuple[Array, Array, Array, si.StateSpace]:
    """White inputs, outputs with white noise and without, and the square plant behind them."""
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(order, order))
    A *= 0.9 / np.abs(np.linalg.eigvals(A)).max()
    plant = si.StateSpace(A, rng.normal(size=(order, channels)), rng.normal(size=(channels, order)))
    u, e = rng.normal(size=(2, n, channels))
    clean = plant.simulate(u)
    return u, clean + clean.std(axis=0) * 10 ** (-snr_db / 20) * e, clean, plant
