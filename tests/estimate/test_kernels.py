"""Kernel regularisation against the textbook's dense formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import toeplitz
from scipy.optimize import minimize
from scipy.signal import lfilter

import sysident as si
from benchmarks.kernel_plants import idle_inputs, response_fit, spread_system
from benchmarks.linear_plants import order30_system
from sysident.estimate.kernel_priors import KERNELS, Decaying, Mixture
from sysident.numerics.evidence import Evidence, Posterior, majorise


def textbook(kernel, size, c, decay, correlation=None):
    i, j = np.indices((size, size)) + 1
    last = np.maximum(i, j)
    if kernel == "dc":
        return c * decay ** ((i + j) / 2) * correlation ** np.abs(i - j)
    if kernel == "ss":
        return c * (decay ** (i + j + last) / 2 - decay ** (3 * last) / 6)
    return c * decay**last * (1 if kernel == "tc" else i == j)


def deviance(Phi, y, P):
    """-2 ln likelihood, up to a constant, with P in units of the noise variance."""
    Z = Phi @ P @ Phi.T + np.eye(len(y))
    return len(y) * np.log(y @ np.linalg.solve(Z, y) / len(y)) + np.linalg.slogdet(Z)[1]


def from_rest(seed=0, n=120, size=25):
    u, y, _ = order30_system(seed, n)
    return u, y, toeplitz(np.append(0.0, u[:-1]), np.zeros(size))


def fit_of(model, g):
    return response_fit(model.impulse_response(101)[:, 0, 0], g)


@pytest.mark.parametrize(
    ("kernel", "row"), [("tc", [0.8, 0.64, 0.512]), ("ss", [0.170667, 0.120149, 0.082488])]
)
def test_first_rows(kernel, row):
    prior = Decaying(kernel, [3], 100)
    root = prior.root(np.array([np.log(row[0]), np.log(-1 / np.log(0.8))])).matrix
    root = prior.basis @ (np.diag(root) if root.ndim == 1 else root)
    assert_allclose((root @ root.T)[0], row, atol=1e-6)


@pytest.mark.parametrize("kernel", ["tc", "dc", "ss", "di"])
def test_posterior_is_the_dense_formula_at_the_likeliest_hyperparameters(kernel):
    u, y, Phi = from_rest()
    model = si.kernel_fir(si.Data(y, u), 25, kernel=kernel, offset=False, initial="steady")
    found = dict(model.report.details["hyperparameters"][0])
    del found["output"], found["signal"]
    P = textbook(kernel, 25, **found)

    def likelihood(variance, **changes):
        Z = Phi @ textbook(kernel, 25, **found | changes) @ Phi.T + variance * np.eye(len(y))
        return y @ np.linalg.solve(Z, y) + np.linalg.slogdet(Z)[1]

    variance = np.exp(minimize(lambda v: likelihood(np.exp(v[0])), [0.0]).x[0])
    gain = P @ Phi.T @ np.linalg.inv(Phi @ P @ Phi.T + variance * np.eye(len(y)))
    assert_allclose(model.B[1:], gain @ y, atol=2e-3 * np.abs(model.B).max())
    posterior = P - gain @ Phi @ P
    assert_allclose(model.report.covariance, posterior, atol=0.02 * posterior.max())
    for name, factor in [("c", 1.3), ("c", 0.7), ("decay", 0.98), ("decay", 1.02)]:
        assert likelihood(variance, **{name: found[name] * factor}) > likelihood(variance) - 0.05


def test_majorisation_never_raises_the_dense_criterion_and_ends_sparse():
    _, y, Phi = from_rest()
    prior = Mixture([25], len(y), [np.zeros((0, 25))])
    start, losses = Posterior(Evidence(Phi, y, len(y), prior), prior.start), []
    for iterations in (1, 2, 4, 8, 1000):
        found = majorise(start, 1e-4, iterations).trial
        parts = prior.described(found.hyper, 0, 1.0)
        P = sum(textbook("tc", 25, *pair) for pair in zip(parts["c"], parts["decay"], strict=True))
        losses.append(deviance(Phi, y, P))
        assert found.loss == pytest.approx(losses[-1])
    assert (np.diff(losses) < 1e-6).all()
    assert np.mean(parts["c"] == 0) >= 0.5


@pytest.mark.parametrize(("n", "snr", "least"), [(500, 10, 91), (375, 1, 77)])
def test_tc_on_systems_of_order_30(n, snr, least):
    records = [order30_system(seed, n, snr) for seed in range(100)]
    assert np.mean([fit_of(si.kernel_fir(si.Data(y, u)), g) for u, y, g in records]) > least


def test_multiple_kernels_beat_tc_on_two_time_scales():
    records = [spread_system(seed) for seed in range(15)]
    tc, multiple = (
        np.mean([fit_of(si.kernel_fir(si.Data(y, u), kernel=kernel), g) for u, y, g in records])
        for kernel in ("tc", "multiple")
    )
    assert multiple > tc + 2


@pytest.mark.parametrize("estimator", [si.kernel_fir, si.kernel_arx])
def test_a_true_candidate_helps_and_a_false_one_does_no_harm(estimator):
    u, y, g = order30_system(1, 300, 1)
    data, wrong = si.Data(y, u), si.TransferFunction([2], [10, 1], delay=3.4)
    plain = fit_of(estimator(data, kernel="multiple"), g)
    assert fit_of(estimator(data, candidates=[si.Polynomial(B=3 * g), wrong]), g) > plain + 3
    assert fit_of(estimator(data, candidates=wrong), g) > plain - 1


def test_idle_inputs_are_switched_off_exactly():
    u, y = idle_inputs(0)
    for estimator in (si.kernel_fir, si.kernel_arx):
        model = estimator(si.Data(y, u), nb=30, kernel="multiple")
        assert model.report.details["used_inputs"].tolist() == [[True, True, False, False, False]]
        assert model.B[0].any(axis=1).tolist() == [True, True, False, False, False]


def test_high_order_arx_reduces_to_the_plant_under_coloured_noise():
    u, e = np.random.default_rng(0).normal(size=(2, 2000))
    y = lfilter([0, 1, 0.5], [1, -1.5, 0.7], u) + lfilter([1, 0.5], [1, -0.8], 0.5 * e)
    poles = si.kernel_arx(si.Data(y, u)).reduce(2).poles()
    assert_allclose(np.sort_complex(poles), [0.75 - 0.3708j, 0.75 + 0.3708j], atol=0.02)


@pytest.mark.parametrize("kernel", KERNELS)
def test_units_and_offsets_do_not_matter(kernel):
    u, y, _ = order30_system(2)
    plain = si.kernel_fir(si.Data(y, u), 40, kernel=kernel)
    raw = si.kernel_fir(si.Data(1e6 * y + 1e5, 1e-6 * u + 1e-2), 40, kernel=kernel)
    assert_allclose(raw.B / 1e12, plain.B, atol=1e-6)


def test_fewer_samples_than_taps_missing_outputs_and_several_runs():
    u, y, g = order30_system(3)
    holed = np.where(np.random.default_rng(0).random(500) < 0.3, np.nan, y)
    data = si.Data(y, u)
    assert fit_of(si.kernel_fir(data[:80]), g) > 75
    assert fit_of(si.kernel_fir(si.Data(holed, u)), g) > 90
    assert fit_of(si.kernel_fir([data[250:], data[:250]]), g) > 90


def test_a_response_cut_short_is_reported_and_saved(tmp_path):
    u = np.random.default_rng(0).normal(size=600)
    with pytest.warns(si.IdentificationWarning, match="has not died out"):
        model = si.kernel_fir(si.Data(lfilter([0, 1], [1, -0.97], u), u), 30, kernel="multiple")
    si.save(model, tmp_path / "m.json")
    loaded = si.load(tmp_path / "m.json")
    assert loaded.report.warnings == model.report.warnings
    assert_allclose(loaded.report.covariance, model.report.covariance)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kernel": "TC2"}, "valid options"),
        ({"nb": 0}, "no coefficient"),
        ({"nb": 4000}, "past the limit"),
        ({"candidates": [np.ones(5)]}, "linear models"),
        ({"candidates": si.Polynomial(B=[0, 1]), "kernel": "tc"}, "multiple"),
        ({"candidates": si.Polynomial([1, -50], [0, 1])}, "diverges"),
    ],
)
def test_bad_settings_are_named(settings, message):
    u, y, _ = order30_system(0)
    with pytest.raises(si.SysidentError, match=message):
        si.kernel_fir(si.Data(y, u), **settings)


def test_many_runs_shorter_than_the_response():
    rng, truth = np.random.default_rng(0), np.append(0.0, 0.8 ** np.arange(30))
    u = rng.normal(size=9000)
    whole = si.Data(np.convolve(u, truth)[:9000] + 0.05 * rng.normal(size=9000), u)
    model = si.kernel_fir([whole[k : k + 20] for k in range(0, 9000, 20)], nb=30)
    assert np.abs(model.B - truth).max() < 0.01
