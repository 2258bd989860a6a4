"""Regression and prediction-error fits against independent answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import least_squares
from scipy.signal import lfilter

import sysident as si
from benchmarks.linear_plants import box_jenkins, random_state_space
from sysident.data.preparation import prepare

A, B, C, D = [1, -1.5, 0.7], [0, 1, 0.5], [1, 0.5], [1, -0.8]


def record(seed=0, n=1000):
    u, e = np.random.default_rng(seed).normal(size=(2, n))
    return si.Data(y=lfilter(B, A, u) + lfilter(C, D, e), u=u)


def test_weighted_arx_is_weighted_least_squares():
    data, weights = record(), np.random.default_rng(1).uniform(0.1, 2, 1000)
    y, u, root = data.y[:, 0], data.u[:, 0], np.sqrt(weights[3:])
    regressors = np.column_stack([-y[2:-1], -y[1:-2], u[1:-2], u[:-3]])
    expected = np.linalg.lstsq(regressors * root[:, None], y[3:] * root)[0]
    assert_allclose(si.arx(data, 2, 2, 2, weights=weights, offset=False).parameter_vector, expected)


def test_feedthrough_and_coupled_outputs_are_exact():
    u = np.random.default_rng(0).choice([-1.0, 1.0], 100)
    model = si.arx(si.Data(y=lfilter([1, -1], [1, -0.5], u), u=u), na=1, nb=2, nk=0)
    assert_allclose([*model.A, *model.B], [1, -0.5, 1, -1])
    y2 = lfilter([0, 0, 1], [1, -0.7], u)
    data = si.Data(y=np.column_stack([lfilter([0, 1], [1, -0.5], 0.2 * y2 + u), y2]), u=u)
    assert_allclose(si.arx(data, na=1, nb=1, nk=[[1], [2]]).A[0, 1], [0, -0.2], atol=1e-10)


def test_bj_matches_a_general_optimiser_in_estimate_and_covariance():
    data = record()

    def errors(theta):
        b, c, d, f = np.split(theta, [2, 3, 4])
        return lfilter([1, *d], [1, *c], data.y[:, 0] - lfilter([0, *b], [1, *f], data.u[:, 0]))

    found = least_squares(errors, [1, 0.5, 0.5, -0.8, -1.5, 0.7], xtol=1e-14, ftol=1e-14)
    model = si.bj(data, nb=2, nc=1, nd=1, nf=2, offset=False)
    assert_allclose(model.parameter_vector, found.x, atol=1e-4)
    assert_allclose(model.report.loss, np.mean(found.fun**2), rtol=1e-6)
    covariance = np.linalg.inv(found.jac.T @ found.jac) * 2 * found.cost / (1000 - 6)
    assert_allclose(model.report.standard_errors, np.sqrt(np.diag(covariance)), rtol=1e-3)


@pytest.mark.filterwarnings("ignore::sysident.IdentificationWarning")
def test_bj_needs_no_guess():
    for plant in map(box_jenkins, range(1000, 1020)):
        assert si.bj(si.Data(y=plant.y, u=plant.u), 4, 4, 4, 4).report.loss < plant.true_loss


def test_the_general_model_holds_all_five_polynomials():
    u, e = np.random.default_rng(0).normal(size=(2, 20_000))
    y = lfilter([1], [1, -0.9], lfilter([0, 1], [1, 0.5], u) + lfilter([1, 0.4], [1, -0.3], e))
    model = si.polynomial_pem(si.Data(y=y, u=u), na=1, nb=1, nc=1, nd=1, nf=1)
    assert_allclose(model.parameter_vector, [-0.9, 1, 0.4, -0.3, 0.5], atol=0.04)


def test_state_space_and_armax_reach_the_same_likelihood():
    data = record()
    polynomial, matrices = si.armax(data, na=3, nb=3, nc=3), si.state_space(data, order=3)
    assert_allclose(matrices.step_response(30), polynomial.step_response(30), rtol=0.01)
    gain_errors = [model.standard_error(lambda m: m.dc_gain()) for model in (matrices, polynomial)]
    assert_allclose(*gain_errors, rtol=0.05)


@pytest.mark.parametrize("focus", ["prediction", "simulation"])
def test_state_space_improves_on_subspace_with_several_outputs(focus):
    u, y, _, plant = random_state_space(5, 2000, 4, 2)
    data = si.Data(y=y, u=u)
    model = si.state_space(data, order=4, focus=focus)
    assert_allclose(
        model.impulse_response(30),
        plant.impulse_response(30),
        atol=0.03 * np.abs(plant.impulse_response(30)).max(),
    )
    steps = 1 if focus == "prediction" else None
    sizes = [
        si.compare(one, data, steps=steps).rmse.prod() for one in (model, si.subspace(data, 4))
    ]
    assert sizes[0] < sizes[1]


def test_a_low_order_keeps_the_modes_that_matter():
    u = np.random.default_rng(0).normal(size=1000)
    strong, weak = lfilter([0, 1], [1, -1.6, 0.8], u), lfilter([0, 0.02], [1, 1.2, 0.99], u)
    data = si.Data(y=strong + weak, u=u)
    assert si.compare(si.state_space(data, 2, focus="simulation"), data).fit[0] > 90


def test_subspace_needs_no_options_on_clean_data():
    u = np.random.default_rng(0).choice([-1.0, 1.0], 300)
    model = si.subspace(si.Data(y=lfilter(B, A, u), u=u))
    assert_allclose(np.sort_complex(model.poles()), np.sort_complex(np.roots(A)), atol=1e-8)
    assert np.abs(np.linalg.eigvals(model.A - model.K @ model.C)).max() < 1


def test_noisy_arx_with_most_outputs_missing_is_unbiased():
    rng = np.random.default_rng(0)
    u, e = rng.normal(size=(2, 8000))
    y = lfilter([0, 1], [1, -0.9], u) + lfilter([0.5], [1, -0.9], e)
    y[rng.random(8000) < 0.8] = np.nan
    model = si.arx(si.Data(y=y, u=u), na=1, nb=1)
    assert (np.abs(model.parameter_vector - [-0.9, 1]) < 3 * model.report.standard_errors).all()
    assert_allclose(model.noise_covariance, 0.25, rtol=0.1)


def test_no_lag_reaches_before_the_rest_of_a_step_test():
    u = np.r_[np.zeros(5), np.ones(995)]
    prepared = prepare(si.Data(y=lfilter(B, A, u), u=u), history=1)
    assert prepared.steady
    for lags in (20, 500):
        assert prepared.complete_runs(np.array([[1, 0, lags + 1]]))[0, 0] >= lags


def test_requests_past_a_limit_are_refused():
    data = record()
    for call in (
        lambda: si.arx(data, 10**6, 1),
        lambda: si.subspace(data, 10**5),
        lambda: si.subspace(data, horizon=10**6),
    ):
        with pytest.raises(si.LimitError):
            call()
    with pytest.raises(si.ArgumentError, match="'cva', 'n4sid', 'moesp', 'ssarx'"):
        si.subspace(data, method="n4sdi")
