"""The fast recursions and derivatives against naive twins."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.signal import lfilter

import sysident as si
from sysident.data.preparation import prepare
from sysident.estimate import polynomial_equation
from sysident.estimate.polynomial_search import MovingTrial, RestingTrial
from sysident.models.orders import checked_orders
from sysident.numerics.lattice import lattice_for, run_lattice
from sysident.numerics.recursion import run_stretches


def naive(system, state, signals):
    out = []
    for sample in signals:
        state, output = np.split(system @ np.r_[state, sample, 1.0], [len(state)])
        out.append(output)
    return np.array(out)


@pytest.mark.parametrize("layout", "CF")
@pytest.mark.parametrize("bounds", [[[0, 50], [60, 200]], [[3, 1700], [1700, 1705], [1800, 3407]]])
def test_stretches_of_any_length_and_layout(bounds, layout):
    rng = np.random.default_rng(0)
    system, states = 0.3 * rng.normal(size=(5, 7)), rng.normal(size=(len(bounds), 3))
    signals = np.asarray(rng.normal(size=(bounds[-1][1], 3)), order=layout)
    expected = np.zeros((len(signals), 2))
    for state, (start, stop) in zip(states, bounds, strict=True):
        expected[start:stop] = naive(system, state, signals[start:stop])
    assert_allclose(run_stretches(system, states, signals, np.array(bounds)), expected, atol=1e-12)


@pytest.mark.parametrize(
    "A",
    [
        block_diag([[0.9, 0.3], [-0.3, 0.9]], -0.5, 0.0),
        [[1, 1, 0], [0, 1, 1], [0, 0, 0.5]],  # a double integrator
        np.eye(4, k=1),  # a delay line
        [[1.002, 0.01], [-0.01, 1.002]],
    ],
)
def test_a_lattice_spans_the_response_from_any_direction(A):
    rng, order, count = np.random.default_rng(0), len(A), 500
    basis = np.linalg.qr(rng.normal(size=(order, order)))[0]
    A, B, drive = basis @ A @ basis.T, rng.normal(size=(2, order)), rng.normal(size=(count, 1))
    lattice, mixes = lattice_for(A, B, count)
    states = np.zeros((count, order))
    run_lattice(*lattice, drive.copy(), np.zeros(order), states)
    for direction, mix in zip(B, mixes, strict=True):
        system = np.vstack([np.c_[A, direction, np.zeros(order)], np.eye(order, order + 2)])
        expected = naive(system, np.zeros(order), drive)
        assert_allclose(states @ mix.T, expected, atol=1e-9 * np.abs(expected).max())


@pytest.mark.parametrize("kind", [MovingTrial, RestingTrial])
def test_windows_change_neither_the_loss_nor_its_derivatives(kind, monkeypatch):
    u, e = np.random.default_rng(0).normal(size=(2, 9000))
    whole = si.Data(y=lfilter([0, 1], [1, -0.8], u) + e + 3, u=u)
    prepared = prepare([whole[:4031], whole[4031:4100], whole[4100:]])
    orders = checked_orders(1, 1, na=1, nb=2, nc=1, nd=1, nf=1, nk=3)
    prepared = prepared.at_rest(10) if kind is RestingTrial else prepared
    results = []
    for window in (10_000, 100):
        monkeypatch.setattr(polynomial_equation, "_WINDOW", window)
        equation = polynomial_equation.Equation(prepared, orders, 0)
        trial = kind(equation, np.array([0.1, 0.5, 0.2, 0.4, -0.3, -0.7]))
        pieces = len(list(equation.windows(equation.polynomials(trial.theta))))
        assert (pieces > 3) == (window == 100)
        results.append(np.r_[trial.loss, *map(np.ravel, trial.normal_equations())])
    assert_allclose(*results, rtol=1e-9)
