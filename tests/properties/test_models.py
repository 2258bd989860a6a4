"""Every method of a linear model, on random plants in wild units, against the plain recursion."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import sysident as si

KINDS = ["stable", "integrating", "two integrators", "unstable", "repeated", "stiff"]


class Plant:
    """dx/dt = A x + B u in plain units, and a ``model`` of it with every unit changed."""

    def __init__(self, kind, seed):
        rng = np.random.default_rng([KINDS.index(kind), seed])
        n, nu, ny = rng.integers(2, 5), rng.integers(1, 3), rng.integers(1, 3)
        A = np.diag(-rng.uniform(0.05, 1.5, n)) + np.triu(rng.normal(0, 0.3, (n, n)), 1)
        A[0, 0] = {"stable": -0.3, "unstable": 0.1, "stiff": -1e-4}.get(kind, 0.0)
        A[1, 1] = {"two integrators": 0.0, "stiff": -10.0}.get(kind, A[1, 1])
        A = (np.eye(n, k=1) - np.eye(n)) / 2 if kind == "repeated" else A
        turn = np.linalg.qr(rng.normal(size=(n, n)))[0]
        self.A, self.B, self.C = (
            turn @ A @ turn.T,
            rng.normal(size=(n, nu)),
            rng.normal(size=(ny, n)),
        )
        self.lag, self.dt = 3 * rng.integers(2), 10.0 ** rng.integers(-6, 7)
        held = expm(np.block([[self.A, self.B], [np.zeros((nu, n + nu))]]))[:n]
        self.u, x, outputs = rng.normal(size=(60, nu)), np.zeros(n), []
        for u in np.vstack([np.zeros((self.lag, nu)), self.u])[:60]:
            outputs.append(self.C @ x)
            x = held @ np.r_[x, u]
        self.y, self.gaps = np.array(outputs), rng.random((60, ny)) < 0.3
        self.u_unit, self.y_unit, x_unit = (10.0 ** rng.integers(-8, 9, k) for k in (nu, ny, n))
        both = (held if seed % 2 else np.hstack([self.A, self.B]) / self.dt) * x_unit[:, None]
        self.model = si.StateSpace(
            both[:, :n] / x_unit,
            both[:, n:] / self.u_unit,
            self.y_unit[:, None] * self.C / x_unit,
            dt=self.dt if seed % 2 else None,
            delay=self.lag * self.dt,
            u0=100 * self.u_unit,
            y0=100 * self.y_unit,
            noise_covariance=np.diag(self.y_unit**2),
        )
        self.data = si.Data((self.y + 100) * self.y_unit, (self.u + 100) * self.u_unit, self.dt)

    def assert_outputs(self, found, expected):
        assert_allclose(found / self.y_unit - 100, expected, atol=1e-5 * np.abs(expected).max())


pytestmark = [pytest.mark.parametrize("kind", KINDS), pytest.mark.parametrize("seed", range(6))]


def test_every_form_has_the_same_response(kind, seed):
    plant = Plant(kind, seed)
    model = plant.model
    sampled = model.to_discrete(plant.dt)
    forms = [model, sampled, sampled.to_continuous(), model.to_transfer_function()]
    forms += [model.reduce(model.order), model.reduce(model.order, match_gain=True)]
    if kind != "two integrators":  # there, coefficients may be refused as too coarse
        forms.append(sampled.to_polynomial())
    for form in forms:
        plant.assert_outputs(form.simulate(plant.data), plant.y)


def test_a_record_that_starts_on_the_move_is_predicted_exactly(kind, seed):
    plant = Plant(kind, seed)
    model, data, y, gaps = plant.model, plant.data, plant.y, plant.gaps
    for steps in (None, 1, 4):
        plant.assert_outputs(model.respond(data[20:], steps=steps)[0], y[20:])
    plant.assert_outputs(model.forecast(data[10:50], 10, data.u[50:]), y[50:])
    found = model.predict(data.replace(y=np.where(gaps, np.nan, data.y))[20:], 3)
    plant.assert_outputs(np.where(gaps[20:], data.y[20:], found), y[20:])


def test_gains_and_the_steady_start(kind, seed):
    plant = Plant(kind, seed)
    A, B, C, model, u = plant.A, plant.B, plant.C, plant.model, plant.u[0]
    gain = model.dc_gain() * plant.u_unit / plant.y_unit[:, None]
    steady = model.simulate(np.tile(plant.data.u[0], (9, 1)), dt=plant.dt, initial="steady")
    if "integrat" not in kind:
        assert_allclose(gain, -C @ np.linalg.solve(A, B), rtol=1e-6)
        plant.assert_outputs(steady, np.tile(gain @ u, (9, 1)))
        return
    assert_allclose(gain, np.inf * np.sign(C @ np.linalg.solve(1e-6 * np.eye(len(A)) - A, B)))
    if kind == "integrating":  # every other mode has settled, which leaves a straight line
        slope = C @ expm(2000 * A) @ B @ u
        rises = np.diff(steady / plant.y_unit, axis=0)
        assert_allclose(rises, np.tile(slope, (8, 1)), rtol=1e-5)
