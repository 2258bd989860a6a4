"""`least_squares` against exact rational arithmetic and the textbook's formulas."""

from fractions import Fraction

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz
from scipy.optimize import minimize

import sysident as si


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    Phi = rng.normal(size=(40, 4))
    return Phi, Phi @ [1.0, -2.0, 0.0, 0.0] + 0.3 * rng.normal(size=40)


def deviance(Phi, y, P, variance):
    Z = Phi @ P @ Phi.T + variance * np.eye(len(y))
    return y @ np.linalg.solve(Z, y) + np.linalg.slogdet(Z)[1]


def test_a_polynomial_of_degree_ten_keeps_its_digits():
    """A design like NIST's Filip. Plain QR keeps about seven digits."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-9, -3, 30)
    Phi, y = x[:, None] ** np.arange(11), np.tanh(x + 6) + 0.01 * rng.normal(size=30)
    table = sympy.Matrix([[Fraction(v) for v in row] for row in np.column_stack([Phi, y])])
    exact = (table[:, :-1].T @ table).to_DM().to_field().rref()[0].to_Matrix()[:, -1]
    assert_allclose(si.least_squares(Phi, y).theta, np.array(exact, float).ravel(), rtol=1e-10)


@pytest.mark.parametrize(
    "W", [np.linspace(0.1, 3, 40), np.linalg.inv(toeplitz(0.7 ** np.arange(40)))]
)
def test_weights_and_covariance(problem, W):
    (Phi, y), full = problem, np.diag(W) if W.ndim == 1 else W
    y[5] = np.nan
    fit, kept = si.least_squares(Phi, y, weights=W), np.arange(40) != 5
    Phi, y, full = Phi[kept], y[kept], np.linalg.inv(np.linalg.inv(full)[kept][:, kept])
    inverse = np.linalg.inv(Phi.T @ full @ Phi)
    errors = y - Phi @ inverse @ Phi.T @ full @ y
    assert_allclose(fit.predict(Phi), y - errors)
    assert_allclose(fit.covariance, inverse * (errors @ full @ errors) / 35)
    assert fit.samples == 39


def test_several_outputs_long_records_and_units():
    rng = np.random.default_rng(1)
    Phi, Y = rng.normal(size=(5000, 3)), rng.normal(size=(5000, 2))
    units = np.array([1e-12, 1.0, 1e12])
    fit = si.least_squares(np.asfortranarray(Phi * units), Y)
    assert_allclose(fit.theta * units[:, None], np.linalg.lstsq(Phi, Y)[0])
    assert (fit.covariance.shape, fit.standard_errors.shape) == ((2, 3, 3), (3, 2))


def test_rank_deficiency_is_reported(problem):
    Phi, y = problem
    with pytest.warns(si.IdentificationWarning, match="5 parameters.*rank 4"):
        fit = si.least_squares(np.column_stack([Phi, Phi[:, 0]]), y)
    assert fit.theta[0] == pytest.approx(fit.theta[4])
    assert fit.theta[0] * 2 == pytest.approx(si.least_squares(Phi, y).theta[0])


@pytest.mark.parametrize("P", [np.diag([2, 1, 0.1, 0.01]), np.outer([1, -2, 0, 1], [1, -2, 0, 1])])
@pytest.mark.parametrize("rows", [3, 40])
def test_a_given_prior(problem, P, rows):
    Phi, y = (part[:rows] for part in problem)
    fit = si.least_squares(Phi, y, prior=P, noise_variance=0.5)
    gain = P @ Phi.T @ np.linalg.inv(Phi @ P @ Phi.T + 0.5 * np.eye(rows))
    assert_allclose(fit.theta, gain @ y, atol=1e-12)
    assert_allclose(fit.covariance, P - gain @ Phi @ P, atol=1e-12)
    found = si.least_squares(Phi, y, prior=P).noise_variance
    others = [deviance(Phi, y, P, variance) for variance in np.geomspace(1e-4, 100, 200)]
    assert deviance(Phi, y, P, found) <= min(others) + 1e-6


def test_the_mean_square_error_is_least_when_the_prior_is_the_truths_outer_product(problem):
    Phi, truth, rng = problem[0][:6], np.array([1.0, -2.0, 0.5, 0.1]), np.random.default_rng(2)

    def error_matrix(P):
        estimator = si.least_squares(Phi, np.eye(6), prior=P, noise_variance=1.0).theta
        bias = estimator @ Phi @ truth - truth
        return estimator @ estimator.T + np.outer(bias, bias)

    best = error_matrix(np.outer(truth, truth))
    for root in [*rng.normal(size=(20, 4, 3)), 1.2 * truth[:, None], 0.8 * truth[:, None]]:
        assert np.linalg.eigvalsh(error_matrix(root @ root.T) - best).min() > -1e-12


@pytest.mark.parametrize("variance", [None, 0.2])
def test_kernels_are_weighted_by_marginal_likelihood(problem, variance):
    Phi, y = problem
    kernels = np.array([np.diag([1.0, 0, 0, 0]), np.diag([0, 1e6, 0, 0]), np.diag([0, 0, 1.0, 1])])
    fit = si.least_squares(Phi, y, prior=list(kernels), noise_variance=variance)

    def criterion(logs):
        P = np.tensordot(np.exp(logs[:3]) / [1, 1e6, 1], kernels, 1)
        return deviance(Phi, y, P, variance or np.exp(logs[3]))

    reached = deviance(Phi, y, np.tensordot(fit.kernel_weights, kernels, 1), fit.noise_variance)
    assert reached < minimize(criterion, np.zeros(4)).fun + 0.01
    assert fit.kernel_weights[2] == 0


def test_a_named_kernel_agrees_with_kernel_fir():
    u, e = np.random.default_rng(3).normal(size=(2, 150))
    Phi = toeplitz(np.append(0.0, u[:-1]), np.zeros(30))
    y = Phi @ 0.8 ** np.arange(30) + 0.3 * e
    model = si.kernel_fir(si.Data(y, u), 30, offset=False, initial="steady")
    assert_allclose(si.least_squares(1e6 * Phi, y, prior="tc").theta * 1e6, model.B[1:], atol=2e-3)


def test_it_survives_saving(problem, tmp_path):
    fit = si.least_squares(*problem, prior=[np.eye(4), np.ones((4, 4))])
    si.save(fit, tmp_path / "fit.json")
    np.testing.assert_equal(vars(si.load(tmp_path / "fit.json")), vars(fit))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": np.ones(39)}, "one row for each sample"),
        ({"y": np.full(40, np.nan)}, "too few samples"),
        ({"y": np.full(40, np.inf)}, "inf"),
        ({"Phi": np.ones((40, 2, 2))}, "Phi has shape"),
        ({"Phi": np.full((40, 2), 1e200)}, "change its unit"),
        ({"weights": -np.ones(40)}, "at least 0"),
        ({"prior": -np.eye(4)}, "not a covariance"),
        ({"prior": np.eye(3)}, "prior has shape"),
        ({"prior": "ridge"}, "valid options"),
        ({"noise_variance": 0}, "above 0"),
    ],
)
def test_bad_arguments_are_named(problem, changes, message):
    with pytest.raises(si.SysidentError, match=message):
        si.least_squares(**dict(zip(("Phi", "y"), problem, strict=True)) | changes)
