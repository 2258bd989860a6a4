"""Seeded plants that switch, or that vary along a repeated trial.

They are stand-ins: the two papers' own example systems were not available, so these were tuned
until the papers' methods gave about the papers' figures.
"""

import itertools
from typing import NamedTuple

import numpy as np

import sysident as si
from sysident.numerics.arrays import Array, Indices

# Each row is (a1, a2, b1, b2, c1) of
# y(t) + a1 y(t-1) + a2 y(t-2) = b1 u(t-1) + b2 u(t-2) + v(t) + c1 v(t-1).
ARMAX_MODES = np.array(
    [[-0.8, 0.1, -1.7, -0.2, -0.5], [0.2, 0.2, 1.3, 1.0, 0.3], [-0.9, 0.2, -0.5, 0.2, 0.4]]
)
HORIZON = 100


class Switched(NamedTuple):
    data: si.Data
    mode: Indices


def switched_armax(
    seed: int, noise_var: float = 0.1, dwell: int = 50, n: int = 1000, theta: Array = ARMAX_MODES
) -> Switched:
    """White input; the mode is redrawn every ``dwell`` samples, and each holds at least 10%."""
    rng = np.random.default_rng(seed)
    u, v = rng.standard_normal(n), np.sqrt(noise_var) * rng.standard_normal(n)
    for _ in range(1000):
        mode = np.repeat(rng.integers(len(theta), size=-(-n // dwell)), dwell)[:n]
        if np.bincount(mode, minlength=len(theta)).min() >= 0.1 * n:
            break
    else:
        raise ValueError("too few dwell periods to give every mode 10% of the samples")
    y, y1, y2, u1, u2, v1 = [], 0.0, 0.0, 0.0, 0.0, 0.0
    for (a1, a2, b1, b2, c1), u0, v0 in zip(
        theta[mode].tolist(), u.tolist(), v.tolist(), strict=True
    ):
        y.append(-a1 * y1 - a2 * y2 + b1 * u1 + b2 * u2 + v0 + c1 * v1)
        y1, y2, u1, u2, v1 = y[-1], y1, u0, u1, v0
    return Switched(si.Data(y=y, u=u), mode)


def piecewise_affine(seed: int, n: int = 1000, noise_sd: float = 0.1) -> Switched:
    """Three affine laws, each in its own region of the last output and input."""
    rng = np.random.default_rng(seed)
    u, y, mode = rng.uniform(-4, 4, n), np.zeros(n), np.ones(n, dtype=np.int64)
    laws = np.array([[-0.4, 1.0, 1.5], [0.5, -1.0, -0.5], [-0.3, 0.5, -1.7]])
    for t in range(1, n):
        x = np.array([y[t - 1], u[t - 1], 1.0])
        mode[t] = 0 if x @ [4, -1, 10] < 0 else 2 if x @ [5, 1, -6] > 0 else 1
        y[t] = laws[mode[t]] @ x + noise_sd * rng.standard_normal()
    return Switched(si.Data(y=y, u=u), mode)


def misclassified(labels: Indices, truth: Indices) -> float:
    """The % of wrong labels, under the best matching of modes."""
    from scipy.optimize import linear_sum_assignment

    table = np.zeros((labels.max() + 1, truth.max() + 1))
    np.add.at(table, (labels, truth), 1)
    return float(100 * (1 - table[linear_sum_assignment(table, maximize=True)].sum() / len(truth)))


def true_viterbi(data: si.Data, noise_var: float, dwell: int) -> Indices:
    """The most likely modes given the true parameters. Each survivor has its own residual."""
    y, u, count = np.pad(data.y[:, 0], (2, 0)), np.pad(data.u[:, 0], (2, 0)), len(ARMAX_MODES)
    costs = -np.log((1 - 1 / dwell) * np.eye(count) + 1 / (dwell * count))
    total, residual, parents = np.zeros(count), np.zeros(count), []
    for t in range(2, len(y)):
        guess = ARMAX_MODES[:, :4] @ [-y[t - 1], -y[t - 2], u[t - 1], u[t - 2]]
        errors = y[t] - guess - np.outer(residual, ARMAX_MODES[:, 4])
        paths = total[:, None] + costs + errors**2 / (2 * noise_var)
        parents.append(paths.argmin(axis=0))
        total, residual = paths.min(axis=0), errors[parents[-1], np.arange(count)]
    back = itertools.accumulate(parents[:0:-1], lambda j, row: row[j], initial=total.argmin())
    return np.array(list(back)[::-1])


def _trials(plant: str, y0: Array, u: Array, noise: Array) -> list[si.Data]:
    """The plants are "ex1", "ex2" (which also needs u(t-2)) and "jump" (ex1 with a gain step)."""
    y, before = np.tile(y0[:, None], u.shape[1] + 1), np.zeros(len(u))
    for t in range(u.shape[1]):
        a = 0.5 + 0.2 * np.sin(2 * np.pi * t / 100)
        b = 1.0 + 0.3 * np.cos(2 * np.pi * t / 40) - 0.5 * (plant == "jump" and t >= 50)
        last, now = y[:, t], u[:, t]
        if plant == "ex2":
            top = 0.5 * a * last + 0.5 * b * now + 0.3 * last * before
            y[:, t + 1] = top / (1 + last**2 + a * before**2)
        else:
            y[:, t + 1] = a * last / (1 + last**2) + b * now**3
        before = now
    return [si.Data(y=a, u=np.append(b, b[-1])) for a, b in zip(y + noise, u, strict=True)]


def training_trials(
    plant: str, count: int, seed: int, noise_sd: float = 0.0, horizon: int = HORIZON
) -> list[si.Data]:
    """Trials of ``horizon`` + 1 samples, with y(0) in [0, 0.1] and inputs in [0, 0.6]."""
    draws = np.random.default_rng([seed, 0]).random((count, horizon + 1))
    noise = noise_sd * np.random.default_rng([seed, 1]).standard_normal((count, horizon + 1))
    return _trials(plant, 0.1 * draws[:, 0], 0.6 * draws[:, 1:], noise)


def held_out_trial(plant: str, seed: int) -> si.Data:
    """One noise-free trial under the paper's test input."""
    t = np.arange(HORIZON)
    u = 0.15 * np.sin(2 * np.pi * t / 250) + 0.22 * np.sin(2 * np.pi * t / 35) + 0.2
    y0 = 0.1 * np.random.default_rng([seed, 2]).random(1)
    return _trials(plant, y0, u[None], np.zeros((1, HORIZON + 1)))[0]
