"""Seeded plants for the online LS-SVM, the NARX models and predictive control."""

import math
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

import sysident as si


def x_sin(seed):
    """300 training and 100 test points of x sin(3πx) on [1, 10]."""
    x = np.random.default_rng(seed).uniform(1.0, 10.0, (400, 1))
    y = x[:, 0] * np.sin(3 * np.pi * x[:, 0])
    return x[:300], y[:300], x[300:], y[300:]


def narx_stream(drift, seed, n=3000, noise=0.05):
    """Regressors (y, u), the noisy next outputs, and their noise-free means.

    y⁺ = (1 - 1.5s) y/(1 + y²) + (1 + s) u³ + e, in which s stays 0, ramps to 1, or jumps halfway.
    """
    rng = np.random.default_rng(seed)
    u, e = rng.uniform(-1, 1, n), noise * rng.standard_normal(n)
    ramp = np.arange(n) / n
    s = {"none": 0 * ramp, "ramp": ramp, "jump": 1.0 * (ramp >= 0.5)}[drift]
    y = np.zeros(n + 1)
    for k in range(n):
        y[k + 1] = (1 - 1.5 * s[k]) * y[k] / (1 + y[k] ** 2) + (1 + s[k]) * u[k] ** 3 + e[k]
    return np.column_stack([y[:-1], u]), y[1:], y[1:] - e


def stream_score(svm, drift, seed):
    """The one-step RMSE against the noise-free means, over the last 1,000 of 3,000 samples."""
    X, y, means = narx_stream(drift, seed)
    return np.sqrt(np.mean((y - svm.run(X, y).errors - means)[2000:] ** 2))


def steady_spell_score(svm, seed, length):
    """The RMSE over the plant's whole range, after it has then rested for ``length`` samples."""
    X, y, means = narx_stream("none", seed, n=1000)
    svm.run(X[:500], y[:500])
    rest, noise = (
        np.full(length + 1, 0.9),
        0.05 * np.random.default_rng([seed, 1]).normal(size=length),
    )
    for k in range(length):
        rest[k + 1] = rest[k] / (1 + rest[k] ** 2) + 0.7**3 + noise[k]
    svm.run(np.column_stack([rest[:-1], np.full(length, 0.7)]), rest[1:])
    return np.sqrt(np.mean((svm.predict(X[500:]) - means[500:]) ** 2))


def polynomial_record(seed, n=1000, noise=0.02, sensor_noise=0.0):
    """A record of a cubic NARX system with five terms and two lags."""
    rng = np.random.default_rng(seed)
    u, e, y = rng.uniform(-1, 1, n), noise * rng.standard_normal(n), np.zeros(n)
    for t in range(2, n):
        linear = 0.5 * y[t - 1] + 0.8 * u[t - 2]
        y[t] = (
            linear + 0.3 * u[t - 1] ** 2 + 0.2 * y[t - 1] * u[t - 1] - 0.05 * y[t - 2] ** 3 + e[t]
        )
    return si.Data(y=y + sensor_noise * rng.standard_normal(n), u=u)


def unstable_plant():
    """Unstable, non-minimum-phase, and four samples late."""
    return si.Polynomial(A=[1, -2, 1.1], B=[0, 0, 0, 0, 1, 2])


def _kernel_learner(**settings):
    return lambda: si.recursive.KernelNARX(2, 2, 4, differenced=True, **settings)


_PAPER = {"sigma": 1.77, "gamma": 5.0, "scale": 1.0}
UNSTABLE_LEARNERS = {
    "x'x + 0.01 RBF": _kernel_learner(rbf_weight=0.01, prune="loo", **_PAPER),
    "default kernel": _kernel_learner(),
    "recursive ARX": lambda: si.recursive.ARX(2, 2, 4, differenced=True),
    "RBF only": _kernel_learner(kernel="rbf", prune="alpha", **_PAPER),
}


def unstable_score(learner, seed, integrated):
    """The RMS error on a square set point of ±10, from 30 samples after each of its steps.

    The true-model controller runs the first 200 samples, while the one under test only watches.
    The noise enters the plant's equation, and is white or a random walk.
    """
    settings = {"horizon": 8, "moves": 5, "move_weight": 1.0, "softening": 0.7}
    teacher = si.control.GPC(unstable_plant(), **settings)
    pupil = si.control.GPC(unstable_plant() if learner is None else learner, **settings)
    noise = 0.1 * np.random.default_rng(seed).standard_normal(600)
    noise = np.cumsum(noise) if integrated else noise
    setpoint = np.where(np.arange(600) // 100 % 2 == 0, 10.0, -10.0)
    y, u = np.zeros((2, 605))
    for t, k in enumerate(range(5, 605)):
        y[k] = 2 * y[k - 1] - 1.1 * y[k - 2] + u[k - 4] + 2 * u[k - 5] + noise[t]
        if abs(y[k]) > 1e6:
            return np.inf
        u[k] = (teacher if t < 200 else pupil).step(setpoint[t], y[k])[0]
        if t < 200:
            pupil.track(y[k], u[k])
    return np.sqrt(np.mean((setpoint - y[5:]).reshape(6, 100)[2:, 30:] ** 2))


def distillation_column(gain=1.0):
    """Wood and Berry's methanol-water column, with time in minutes."""
    gains = gain * np.array([[12.8, -18.9], [6.6, -19.4]])
    lags = [[16.7, 21.0], [10.9, 14.4]]
    return si.TransferFunction(
        gains[:, :, None],
        [[[lag, 1.0] for lag in row] for row in lags],
        delay=[[1.0, 3.0], [7.0, 3.0]],
        inputs=["reflux", "steam"],
        outputs=["top", "bottom"],
        time_unit="min",
    )


def column_run(gain):
    """MPC on the nominal column, against one with another gain: a set-point step, then a load."""
    mpc = si.control.MPC(distillation_column(), dt=1.0, u_limits=(-0.3, 0.3), move_limits=0.02)
    load = np.outer(np.arange(600) >= 200, [0.05, -0.05])
    return si.control.simulate(distillation_column(gain), mpc, [1.0, -0.5], steps=600, load=load)


PH_START = (-4.32e-4, 5.28e-4)


def ph_step(state, base, buffer):
    """Advance a neutralisation tank's two reaction invariants by 15 s; flows are in ml/s."""
    flow = 16.6 + buffer + base
    inflow = np.array([16.6 * 3e-3 - buffer * 3e-2 - base * 3.05e-3, buffer * 3e-2 + base * 5e-5])
    return inflow / flow + (state - inflow / flow) * math.exp(-15.0 * flow / 2900.0)


def ph_output(state):
    """The pH that balances the charges, by bisection."""
    (wa, wb), low, high = state.tolist(), 0.0, 14.0
    for _ in range(30):
        p = 0.5 * (low + high)
        r1, r2 = 10 ** (6.35 - p), 10 ** (p - 10.25)
        if wa + 10 ** (p - 14) - 10**-p + wb * (1 + 2 * r2) / (1 + r1 + r2) > 0:
            high = p
        else:
            low = p
    return 0.5 * (low + high)


class Scenario(NamedTuple):
    """``manual`` drives the first 200 samples; the others span all 1,400."""

    manual: np.ndarray
    setpoint: np.ndarray
    buffer: np.ndarray
    noise: np.ndarray


def ph_scenario(seed):
    """Set points held for 30 samples, while the buffer flow falls from 0.55 to 0.1 ml/s."""
    rng = np.random.default_rng(seed)
    return Scenario(
        np.repeat(rng.uniform(10.0, 21.0, 40), 5),
        np.repeat(rng.uniform(5.0, 9.0, 47), 30)[-1400:],
        0.55 - 0.45 * np.clip((np.arange(1400) - 200) / 1200, 0, 1),
        0.01 * rng.standard_normal(1400),
    )


def ph_score(learner, seed, move_weight=0.01):
    """The mean distance in pH from the softened set point, under GPC, from sample 230."""
    scenario = ph_scenario(seed)
    # The weight is for outputs in units of 2 pH, and inputs in units of 5 ml/s.
    weight = move_weight * (2 / 5) ** 2
    run = si.control.simulate(
        lambda x, u, t: ph_step(x, u[0], scenario.buffer[int(t)]),
        si.control.GPC(learner, 3, 2, move_weight=weight, u_limits=(0, 30)),
        scenario.setpoint,
        initial=PH_START,
        output=ph_output,
        noise=scenario.noise,
        manual=scenario.manual,
    )
    softened = lfilter([0, 0.3], [1, -0.7], scenario.setpoint)
    return np.abs(run.y[:, 0] - softened)[230:].mean()
