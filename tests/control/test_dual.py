"""Dual control against its formulas, a scalar twin and the dynamic programme."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sysident as si
from benchmarks.adaptive_plants import (
    PLANTS,
    drifting_dual_loss,
    run_loop,
    scalar_dual_losses,
    square_wave,
)
from sysident.control import Dual, dual_programme
from sysident.recursive import ARX


def approximate(eta, beta):
    size = (0.56 + abs(beta)) * abs(eta) / (2.2 + 0.08 * abs(beta) + beta**2) + 1.9 / (
        1.7 + beta**4
    )
    return np.where(eta * beta > 0, -size, size)


LAWS = {
    "approximate": approximate,
    "cautious": lambda eta, beta: -eta * beta / (1 + beta**2),
    "certainty_equivalence": lambda eta, beta: -eta / beta,
}


def hyperstate_loss(law, runs):
    """The mean loss of 30 steps from η = β = 0, simulated in the hyperstate alone."""
    eta, beta, loss = np.zeros(runs), np.zeros(runs), 0.0
    for shock in np.random.default_rng(0).standard_normal((30, runs)):
        nu = law(eta, beta)
        spread = np.sqrt(1 + nu**2)
        eta, beta = eta + beta * nu + spread * shock, beta * spread + nu * shock
        loss += np.mean(eta**2) / 30
    return loss


@pytest.mark.parametrize("law", LAWS)
def test_each_law_equals_its_scalar_twin(law):
    e, sigma, b, P = np.random.default_rng(0).normal(0, 0.5, 30), 0.5, 0.3, 2.0
    prior = ARX(1, 1, theta0=[-1, b], p0=[0, P], noise=sigma**2, offset=False)
    y, u, _ = run_loop(Dual(prior, law=law), [1, -1], [0, -0.8], 0 * e, e=e)
    for t in range(29):
        assert u[t] == pytest.approx(LAWS[law](y[t] / sigma, b / P**0.5) * sigma / P**0.5)
        gain = P * u[t] / (sigma**2 + P * u[t] ** 2)
        b, P = b + gain * (y[t + 1] - y[t] - b * u[t]), P * (1 - gain * u[t])


def test_the_losses_of_the_scalar_example():
    optimum, near = dual_programme().loss(), hyperstate_loss(approximate, 40_000)
    assert optimum == pytest.approx(1.29, abs=0.01) and near == pytest.approx(1.30, abs=0.01)
    assert near < 1.03 * optimum
    assert hyperstate_loss(LAWS["cautious"], 40_000) == pytest.approx(15.5, abs=0.3)
    assert scalar_dual_losses("optimal", 150, 0).mean() == pytest.approx(optimum, abs=0.1)
    assert scalar_dual_losses("probing", 50, 0).mean() < 2
    assert np.median(scalar_dual_losses("certainty_equivalence", 50, 0)) < 1.6


def test_two_steps_of_the_programme_against_brute_force(tmp_path):
    nu, shock = np.linspace(-4, 0, 401)[:, None], np.linspace(-6, 6, 601)
    spread, chances = np.sqrt(1 + nu**2), np.exp(-(shock**2) / 2) / np.exp(-(shock**2) / 2).sum()
    eta, beta = 2 + 0.5 * nu + spread * shock, 0.5 * spread + nu * shock
    costs = (eta**2 + 1 + eta**2 / (1 + beta**2)) @ chances
    si.save(dual_programme(2), tmp_path / "p.json")
    programme = si.load(tmp_path / "p.json")
    assert 2 * programme.loss(2, 0.5) == pytest.approx(costs.min(), rel=1e-3)
    assert programme.move(2, 0.5) == pytest.approx(nu[costs.argmin(), 0], abs=0.02)


def test_dual_beats_cautious_when_the_gain_drifts():
    dual, cautious = (
        np.mean([drifting_dual_loss(law, seed) for seed in range(10)])
        for law in ("approximate", "cautious")
    )
    assert dual < 0.95 * cautious


def test_the_cautious_law_minimises_the_expected_error_with_correlated_parameters():
    root = np.random.default_rng(0).standard_normal((2, 2))
    theta, P = np.array([-0.8, 1.5]), root @ root.T
    dual = Dual(ARX(1, 1, theta0=theta, p0=P, noise=1.0, offset=False), law="cautious")
    moment = P + np.outer(theta, theta)
    assert_allclose(dual.step(3.0, 2.0), (3 * theta[1] + 2 * moment[0, 1]) / moment[1, 1])


@pytest.mark.parametrize("differenced", [False, True])
def test_a_delayed_plant_is_tracked_with_no_prior_and_resumes(differenced, tmp_path):
    (A, B), r = PLANTS["resonant"], 5 + square_wave(300, 100)
    dual = Dual(ARX(2, 2, 3, differenced=differenced), u_limits=(-9, 9))
    e = 1e-3 * np.random.default_rng(0).standard_normal(300)
    assert_allclose(run_loop(dual, A, [0, 0, *B], r, e=0.3 + e).y[203:], r[200:-3], atol=0.03)
    si.save(dual, tmp_path / "c.json")
    twin = si.load(tmp_path / "c.json")
    assert_array_equal(*(run_loop(one, A, B, r[:20]).u for one in (dual, twin)))


def test_a_law_without_covariance_is_refused():
    with pytest.raises(si.ArgumentError, match="covariance"):
        Dual(ARX(1, 1, law="lms"))


def test_an_unstable_zero_is_not_cancelled():
    loop = run_loop(Dual(ARX(2, 2)), [1, -1.5, 0.7], [0, -0.5, 1], square_wave(300, 100))
    assert np.abs(loop.y).max() < 10
    assert loop.status[-1].startswith("held: the model has an unstable zero")
