"""Seeded plants for kernel regularisation, and the score of an impulse response."""

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter

Array = NDArray[np.float64]


def response_fit(estimate: Array, truth: Array) -> float:
    """The fit in % over the estimate's lags from 1 on."""
    truth = truth[1 : len(estimate)]
    return float(
        100 * (1 - np.linalg.norm(estimate[1:] - truth) / np.linalg.norm(truth - truth.mean()))
    )


def spread_system(seed: int, n: int = 500, snr: float = 10.0) -> tuple[Array, Array, Array]:
    """White input, noisy output and impulse response of a plant with two time scales.

    Four modes have time constants of 1 to 3 samples, and two lags have 20 to 40. The slow part has
    a tenth to all of the fast part's energy.
    """
    rng, lags = np.random.default_rng(seed), np.arange(400)
    poles = np.exp(-1 / rng.uniform(1, 3, 4) + 1j * rng.uniform(0, np.pi, 4))
    fast = np.real((rng.normal(size=4) + 1j * rng.normal(size=4)) @ poles[:, None] ** lags)
    slow = rng.normal(size=2) @ np.exp(-lags / rng.uniform(20, 40, (2, 1)))
    share = 10 ** rng.uniform(-0.5, 0)
    g = np.append(0.0, fast / np.linalg.norm(fast) + share * slow / np.linalg.norm(slow))
    u = rng.normal(size=n)
    clean = lfilter(g, [1.0], u)
    return u, clean + clean.std() / np.sqrt(snr) * rng.normal(size=n), g


def idle_inputs(seed: int, n: int = 600) -> tuple[Array, Array]:
    """Five white inputs, of which only the first two reach the output, at 10 dB."""
    rng = np.random.default_rng(seed)
    u = rng.normal(size=(n, 5))
    clean = lfilter([0, 1, 0.5], [1, -1.2, 0.5], u[:, 0]) + lfilter([0, 0.4], [1, -0.8], u[:, 1])
    return u, clean + clean.std() / np.sqrt(10) * rng.normal(size=n)
