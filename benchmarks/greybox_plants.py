"""Seeded grey-box problems, simulated with SciPy alone so that they check the library."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.integrate import odeint
from scipy.linalg import block_diag, expm

import sysident as si
from sysident.greybox import Equations


class Case(NamedTuple):
    """Equations, data from them, the true parameters and the noise-free outputs."""

    equations: Equations
    data: si.Data
    truth: dict[str, float]
    clean: np.ndarray


def held_response(A: Any, B: Any, C: Any, u: np.ndarray, dt: float, x0: Any = 0.0) -> np.ndarray:
    """The exact response to held inputs."""
    n, m = np.shape(B)
    top = expm(np.block([[np.array(A), np.array(B)], [np.zeros((m, n + m))]]) * dt)[:n]
    x, driven = np.zeros((len(u), n)), u @ top[:, n:].T
    x[0] = x0
    for t in range(len(u) - 1):
        x[t + 1] = top[:, :n] @ x[t] + driven[t]
    return x @ np.array(C).T


def solved(rates: Callable[..., Any], x0: Sequence[float], u: np.ndarray, dt: float) -> np.ndarray:
    """The states of dx/dt = rates(x, u) under held inputs."""
    x, edges = (
        np.zeros((len(u), len(x0))),
        np.flatnonzero(np.diff(u, axis=0).reshape(len(u) - 1, -1).any(axis=1)) + 1,
    )
    x[0] = x0
    for a, b in zip([0, *edges], [*edges, len(u) - 1], strict=True):
        times = dt * np.arange(b - a + 1)
        x[a : b + 1] = odeint(
            lambda s, _, v: rates(s, v), x[a], times, (u[a],), rtol=1e-11, atol=1e-13, mxstep=10**5
        )
    return x


def steps(rng: np.random.Generator, low: float, high: float, samples: int, hold: int) -> np.ndarray:
    """Random levels, each held for some samples, as (samples, 1)."""
    return np.repeat(rng.uniform(low, high, -(-samples // hold)), hold)[:samples, None]


def _case(
    equations: Equations,
    truth: dict[str, float],
    clean: Any,
    u: Any,
    dt: float,
    noise: float,
    rng: Any,
) -> Case:
    y = clean + noise * clean.std(axis=0) * rng.standard_normal(clean.shape)
    return Case(equations, si.Data(y=y, u=u, dt=dt), truth, clean)


def _random_system(rng: np.random.Generator, n: int, channels: int) -> np.ndarray:
    """Pole moduli log-uniform on [0.2, 3], damping uniform on [0.1, 0.9], in a random basis."""
    blocks, left = [], n
    while left:
        w = np.exp(rng.uniform(np.log(0.2), np.log(3.0)))
        if left >= 2 and rng.random() < 0.5:
            zeta = rng.uniform(0.1, 0.9)
            re, im = -zeta * w, w * np.sqrt(1 - zeta**2)
            blocks.append([[re, im], [-im, re]])
        else:
            blocks.append([[-w]])
        left -= len(blocks[-1])
    Q, R = np.linalg.qr(rng.standard_normal((n, n)))
    Q = Q * np.sign(np.diag(R))
    B, C = rng.standard_normal((n, channels)), rng.standard_normal((channels, n))
    return np.block([[Q @ block_diag(*blocks) @ Q.T, B], [C, np.zeros((channels, channels))]])


def random_entries(seed: int, k: int, channels: int = 1, noise: float = 0.0, n: int = 5) -> Case:
    """A random system in which k entries are unknown (Ljung 2019, section 4.9)."""
    system, free, drive, errors = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(4))
    S = _random_system(system, n, channels)
    cells = [cell for cell in np.ndindex(S.shape) if min(cell) < n]
    text, truth = S.astype(object), {}
    for number, place in enumerate(free.permutation(len(cells))[:k]):
        text[cells[place]], truth[f"p{number}"] = f"p{number}", S[cells[place]]
    equations = Equations.from_matrices(text[:n, :n], text[:n, n:], text[n:, :n], initial="zero")
    u = drive.standard_normal((1000, channels))
    clean = held_response(S[:n, :n], S[:n, n:], S[n:, :n], u, 0.3)
    return _case(equations, truth, clean, u, 0.3, noise, errors)


def _scattered(rng: np.random.Generator, **values: float) -> dict[str, float]:
    return {name: value * float(np.exp(rng.uniform(-0.5, 0.5))) for name, value in values.items()}


def servo(seed: int, unit: float = 1.0, noise: float = 0.01) -> Case:
    """A DC servo whose time constant is about ``unit`` seconds; only its angle is measured."""
    rng = np.random.default_rng(seed)
    p = _scattered(rng, tau=unit, beta=3 / unit)
    equations = Equations({"angle": "speed", "speed": "(beta*u - speed)/tau"}, ["angle"], ["u"])
    u, x0 = steps(rng, -1, 1, 1000, 10), rng.normal(size=2) * [5, p["beta"]]
    clean = held_response(
        [[0, 1], [0, -1 / p["tau"]]], [[0], [p["beta"] / p["tau"]]], [[1, 0]], u, unit / 10, x0
    )
    return _case(equations, p, clean, u, unit / 10, noise, rng)


def spring_chain(seed: int, unit: float = 1.0, noise: float = 0.01) -> Case:
    """Two masses in a chain from a wall, pushed and measured at the far one."""
    rng = np.random.default_rng(seed)
    stiffness, damping = 40 / unit**2, 2 / unit
    p = _scattered(rng, m1=20, m2=10, k1=stiffness, k2=stiffness, c1=damping, c2=damping)
    m1, m2, k1, k2, c1, c2 = p.values()
    equations = Equations(
        {"x1": "v1", "x2": "v2", "v1": "(link - k1*x1 - c1*v1)/m1", "v2": "(F - link)/m2"},
        ["x2"],
        ["F"],
        terms={"link": "k2*(x2 - x1) + c2*(v2 - v1)"},
    )
    A = [
        [0, 0, 1, 0],
        [0, 0, 0, 1],
        np.array([-k1 - k2, k2, -c1 - c2, c2]) / m1,
        np.array([k2, -k2, c2, -c2]) / m2,
    ]
    u = steps(rng, -1, 1, 1000, 4) * stiffness / 100
    x0 = rng.normal(size=4) * [1, 1, 1 / unit, 1 / unit] / 100
    clean = held_response(A, [[0], [0], [0], [1 / m2]], [[0, 1, 0, 0]], u, unit / 6, x0)
    return _case(equations, p, clean, u, unit / 6, noise, rng)


def thermal_network(seed: int, unit: float = 3600.0, noise: float = 0.01) -> Case:
    """Heater, room and wall in a row, in kelvin; the room and the heater are measured."""
    rng = np.random.default_rng(seed)
    p = _scattered(rng, C1=100 * unit, C2=600 * unit, C3=3000 * unit, R1=0.005, R2=0.003, R3=0.01)
    C1, C2, C3, R1, R2, R3 = p.values()
    equations = Equations(
        {
            "T1": "(P - (T1 - T2)/R1)/C1",
            "T2": "((T1 - T2)/R1 - (T2 - T3)/R2)/C2",
            "T3": "((T2 - T3)/R2 - (T3 - Ta)/R3)/C3",
        },
        ["T1", "T2"],
        ["P", "Ta"],
    )
    G = [
        [-1 / R1, 1 / R1, 0, 1, 0],
        [1 / R1, -1 / R1 - 1 / R2, 1 / R2, 0, 0],
        [0, 1 / R2, -1 / R2 - 1 / R3, 0, 1 / R3],
    ]
    M = np.array(G) / [[C1], [C2], [C3]]
    u = np.hstack([steps(rng, 0, 2000, 1000, 25), steps(rng, 270, 290, 1000, 100)])
    clean = held_response(M[:, :3], M[:, 3:], np.eye(2, 3), u, unit / 6, rng.uniform(285, 300, 3))
    return _case(equations, p, clean, u, unit / 6, noise, rng)


def michaelis_menten(seed: int, noise: float = 0.05, pulse: bool = False) -> Case:
    """Ljung's (2019) eq. 47, under random steps or after a single pulse."""
    rng = np.random.default_rng(seed)
    p = {"a": rng.uniform(0.5, 4), "b": rng.uniform(0.2, 2)}
    equations = Equations({"y": "a*y/(b + y) - y + u"}, ["y"], ["u"])
    u = np.eye(300, 1) * 100 if pulse else steps(rng, 0, 2, 300, 30) ** 2
    clean = solved(lambda x, v: p["a"] * x / (p["b"] + x) - x + v, [0.1], u, 0.05)
    return _case(equations, p, clean, u, 0.05, noise, rng)


def two_tanks(seed: int, noise: float = 0.02) -> Case:
    """Two tanks in series, of which only the lower is measured."""
    rng = np.random.default_rng(seed)
    p = _scattered(rng, b=0.06, k1=0.08, k2=0.05)
    equations = Equations(
        {"h1": "b*u - k1*sqrt(h1)", "h2": "k1*sqrt(h1) - k2*sqrt(h2)"}, ["h2"], ["u"]
    )
    u = steps(rng, 0.5, 3, 1000, 25)

    def rates(x: np.ndarray, v: np.ndarray) -> list[float]:
        return [
            p["b"] * v[0] - p["k1"] * x[0] ** 0.5,
            p["k1"] * x[0] ** 0.5 - p["k2"] * x[1] ** 0.5,
        ]

    return _case(equations, p, solved(rates, [1.0, 3.0], u, 4.0)[:, 1:], u, 4.0, noise, rng)


def is_success(case: Case, model: si.Model) -> bool:
    """Not unstable; and within 1e-6 of noise-free data, or at least as good as the truth."""
    if case.equations.is_linear and model.to_state_space().poles().real.max() > 0:
        return False
    y, scale = case.data.y, case.clean.std(axis=0)
    errors = y - model.simulate(case.data)
    if np.array_equal(y, case.clean):
        return bool(np.linalg.norm(errors) <= 1e-6 * np.linalg.norm(y))
    return bool(np.linalg.norm(errors / scale) <= np.linalg.norm((y - case.clean) / scale))
