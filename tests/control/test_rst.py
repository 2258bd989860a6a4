"""Polynomial designs against the textbook's numbers and the Riccati equation."""

import numpy as np
import pytest
from numpy.polynomial.polynomial import polyadd
from numpy.testing import assert_allclose
from scipy.linalg import solve_discrete_are
from scipy.signal import lfilter

import sysident as si
from sysident.control import design_rst

MOTOR = si.TransferFunction([1], [1, 1, 0]).to_discrete(0.5)
WANTED = si.TransferFunction([1], [1, 1.4, 1]).to_discrete(0.5)
PULSE = np.eye(1, 2000)[0]


def noise_responses(A, B, C, law):
    loop = polyadd(np.convolve(A, law.R), np.convolve(B, law.S))
    return [lfilter(np.convolve(C, p), loop, PULSE) for p in (law.R, law.S)]


def test_the_sampled_motor_and_its_two_laws(tmp_path):
    assert_allclose([MOTOR.B, MOTOR.A], [[0, 0.1065, 0.0902], [1, -1.6065, 0.6065]], atol=5e-5)
    assert_allclose(WANTED.A, [1, -1.3205, 0.4966], atol=5e-5)
    laws = {True: [1, 0.8467, 2.6852, -1.0321, 1.6531], False: [1, 0.1111, 1.6422, -0.7471, 0.8951]}
    for cancel, expected in laws.items():
        law = design_rst(MOTOR, poles=WANTED.poles(), cancel_zeros=cancel, integral=False)
        si.save(law, tmp_path / "law.json")
        law = si.load(tmp_path / "law.json")
        assert_allclose([*law.R, *law.S, *law.T], expected, atol=5e-5)


@pytest.mark.parametrize(("delay", "variance"), [(1, 1.0), (2, 1.64), (3, 2.0756)])
def test_minimum_variance(delay, variance):
    A, B, C = [1, -1.7, 0.7], [0] * delay + [1, 0.5], [1, -0.9]
    law = design_rst(si.Polynomial(A=A, B=B, C=C), design="minimum_variance")
    assert np.square(noise_responses(A, B, C, law)[0]).sum() == pytest.approx(variance)


@pytest.mark.parametrize("seed", range(8))
def test_the_quadratic_cost_is_the_riccati_equations(seed):
    rng = np.random.default_rng(seed)
    A = np.append(np.poly(rng.uniform(-0.5, 1.2, 2)), 0)
    B, C = np.append([0, 0][: 1 + seed % 2], rng.normal(size=3 - seed % 2)), [1, 0.4, -0.2, 0]
    law = design_rst(si.Polynomial(A=A, B=B, C=C), input_weight=0.7, integral=False)
    y, u = noise_responses(A, B, C, law)
    # The state holds e(t) too, since y(t) reveals it: x⁺ = F x + B u + C e⁺, with y = x[0].
    F = np.eye(4, k=1) - np.outer(np.append(A[1:], 0), np.eye(4)[0])
    X = solve_discrete_are(F, np.append(B[1:], 0)[:, None], np.diag([1.0, 0, 0, 0]), 0.7)
    assert y @ y + 0.7 * u @ u == pytest.approx(C @ X @ C, rel=1e-6)


def test_impossible_designs_are_explained():
    cancelling = si.Polynomial(A=np.poly([0.9, 0.5]), B=[0, 1, -0.5])
    with pytest.raises(si.ModelError, match="uncontrollable"):
        design_rst(cancelling, poles=[0.3, 0.3])
    assert design_rst(cancelling).R.sum() == pytest.approx(0, abs=1e-12)
    with pytest.raises(si.ModelError, match="unstable zero"):
        design_rst(si.Polynomial(A=[1, -0.5], B=[0, 1, 2]), poles=[0.3], cancel_zeros=True)
    for poles in ([1, -1.3, 0.5], [0.5j], "fast"):
        with pytest.raises(si.ArgumentError, match="inside the unit circle"):
            design_rst(MOTOR, poles=poles)
