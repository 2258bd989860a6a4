"""Polynomial and kernel NARX models against known systems and plain loops."""

import json

import numpy as np
import pytest
from scipy.signal import butter, lfilter

import sysident as si
from benchmarks.nonlinear_plants import polynomial_record
from benchmarks.predictive_oracles import batch_lssvm
from sysident.estimate.narx_basis import Basis, FreeRun, Runs
from sysident.estimate.narx_data import NarxData
from sysident.numerics.narx_map import gaussians

TRUTH = {"y(t-1)": 0.5, "u(t-2)": 0.8, "u(t-1)^2": 0.3, "y(t-1) u(t-1)": 0.2, "y(t-2)^3": -0.05}
TRAIN, CLEAN = polynomial_record(0, 400), polynomial_record(1, 300, noise=0.0)
EXACT = si.narx(CLEAN, offset=False)
FITS = [
    lambda data: si.narx(data, 2, 2),
    lambda data: si.kernel_narx(data, 2, 2, sigma=6.0),
]
pytestmark = pytest.mark.filterwarnings("error::sysident.IdentificationWarning")


def next_output(y, u, t):
    return np.dot(
        list(TRUTH.values()),
        [y[t - 1], u[t - 2], u[t - 1] ** 2, y[t - 1] * u[t - 1], y[t - 2] ** 3],
    )


def test_noise_free_terms_are_exact():
    assert EXACT.terms["y"] == pytest.approx(TRUTH, abs=1e-10)
    assert si.compare(si.narx(CLEAN), polynomial_record(2, 200, noise=0.0)).rmse < 1e-10


@pytest.mark.parametrize("seed", range(3))
def test_the_unaided_stop_finds_the_terms_in_noise(seed):
    model = si.narx(polynomial_record(seed, 2000), 4, 4, offset=False)
    assert model.terms["y"] == pytest.approx(TRUTH, abs=0.01)
    assert len(model.report.standard_errors) == len(model.parameter_vector) == 5


@pytest.mark.parametrize("terms", [2, 9])
def test_a_given_number_of_terms(terms):
    assert len(si.narx(TRAIN, terms=terms, offset=False).terms["y"]) == terms


def test_degree_one_is_arx():
    arx, narx = si.arx(TRAIN, 2, 2), si.narx(TRAIN, 2, 2, degree=1, terms=4)
    assert np.allclose(narx.predict(TRAIN)[2:], arx.predict(TRAIN)[2:])
    assert np.allclose(narx.y0, arx.y0) and narx.report.loss == pytest.approx(arx.report.loss)


def test_refinement_removes_the_bias_of_sensor_noise():
    noisy = polynomial_record(3, 3000, noise=0.0, sensor_noise=0.15)
    errors = [si.compare(si.narx(noisy, 2, 2, refine=r), CLEAN).rmse for r in (False, True)]
    assert errors[1] < 0.7 * errors[0]


@pytest.mark.parametrize("steps", [1, 3])
def test_prediction_equals_a_plain_loop(steps):
    y, u, expected = TRAIN.y[:40, 0], TRAIN.u[:40, 0], np.full(40, np.nan)
    for t in range(steps + 2, 40):
        path = y.copy()
        for k in range(t - steps + 1, t + 1):
            path[k] = next_output(path, u, k)
        expected[t] = path[t]
    assert np.allclose(EXACT.predict(TRAIN[:40], steps)[:, 0], expected, equal_nan=True)


def test_initial_states():
    past, rest = CLEAN[:100], CLEAN[100:]
    assert np.allclose(EXACT.simulate(rest, initial=past), rest.y)
    assert np.allclose(EXACT.predict(rest, 4, initial=past), rest.y)
    assert np.allclose(EXACT.forecast(past, 9, rest.u[:9]), rest.y[:9])
    assert np.ptp(EXACT.simulate(np.full(20, 0.5), initial="steady")) < 1e-12
    assert np.allclose(EXACT.simulate(np.tile(EXACT.u0, (20, 1))), EXACT.y0)
    for steps in (None, 2):
        result = si.compare(EXACT, TRAIN, steps=steps)
        again = si.compare(EXACT, TRAIN, steps=steps, initial=result.initial_state)
        assert np.array_equal(result.y_hat, again.y_hat, equal_nan=True)


def test_divergence_and_extrapolation_are_reported():
    with pytest.warns(si.IdentificationWarning, match="diverges"):
        assert np.isinf(EXACT.simulate(np.full(50, 30.0))[-1])
    with pytest.warns(si.IdentificationWarning, match="outside the fitted range"):
        FITS[1](TRAIN).simulate(np.full(50, -1.6))


def test_a_two_level_test_signal_is_flagged():
    with pytest.warns(si.IdentificationWarning, match="two values only"):
        si.narx(si.Data(y=TRAIN.y, u=np.sign(TRAIN.u)))


def test_a_fit_that_would_diverge_is_refined_unasked():
    # Leaving out the feedthrough of a smooth input makes least squares unstable.
    rng = np.random.default_rng(0)
    u = lfilter(*butter(6, 0.6), rng.normal(size=3000))
    y = np.zeros(3000)
    for t in range(2, 3000):
        y[t] = 1.4 * y[t - 1] - 0.9 * y[t - 2] - 0.1 * y[t - 1] ** 3 + 0.1 * u[t] + 0.3 * u[t - 1]
    data = si.Data(y=y + 1e-4 * rng.normal(size=3000), u=u)
    model = si.narx(data, 4, 4)
    assert "refined" in model.report.method
    assert si.compare(model, data).fit > si.compare(si.arx(data, 4, 4), data).fit > 0


@pytest.mark.parametrize("fit", FITS)
def test_units_and_offsets_do_not_matter(fit):
    moved = [si.Data(y=1e-6 * (data.y + 1e5), u=1e6 * (data.u + 1e5)) for data in (TRAIN, CLEAN)]
    plain = si.compare(fit(TRAIN), CLEAN).fit
    assert plain > 97 and si.compare(fit(moved[0]), moved[1]).fit == pytest.approx(plain, abs=0.01)


@pytest.mark.parametrize("fit", FITS)
def test_gaps_and_several_experiments(fit):
    y, u = TRAIN.y.copy(), TRAIN.u.copy()
    y[np.random.default_rng(0).random(400) < 0.2], u[100:103] = np.nan, np.nan
    broken = si.Data(y=y, u=u)
    model = fit([broken[200:], broken[:200], TRAIN[:2]])
    assert si.compare(model, CLEAN).fit > 96
    assert si.compare(model, broken).fit > 93 and si.compare(model, broken, steps=2).fit > 93


@pytest.mark.parametrize("fit", FITS)
def test_two_inputs_and_outputs(fit, tmp_path):
    u, y = np.random.default_rng(0).uniform(-1, 1, (700, 2)), np.zeros((700, 2))
    for t in range(2, 700):
        y[t, 0] = 0.5 * y[t - 1, 0] + 0.2 * y[t - 1, 1] ** 2 + u[t - 1, 0]
        y[t, 1] = 0.6 * y[t - 1, 1] + 0.3 * u[t - 1, 0] * u[t - 2, 1] + 0.5 * u[t - 1, 1]
    train, test = si.Data(y=y, u=u, outputs=["a", "b"], dt=0.5).split(0.7)
    model = fit(train)
    si.save(model, tmp_path / "model.json")
    loaded = si.load(tmp_path / "model.json")
    assert np.array_equal(loaded.simulate(test), model.simulate(test)) and str(loaded) == str(model)
    assert (si.compare(loaded, test).fit > 98).all()


@pytest.mark.parametrize(
    "fit", [lambda data: si.narx(data, 1), lambda data: si.kernel_narx(data, 1)]
)
def test_a_chaotic_series_with_no_input(fit):
    y = [0.3]
    for _ in range(299):
        y.append(3.9 * y[-1] * (1 - y[-1]))
    train, test = si.Data(y=y).split(0.7)
    assert si.compare(fit(train), test, steps=1).fit > 99.9


@pytest.mark.parametrize("fit", FITS)
def test_an_unstable_plant_under_feedback_keeps_its_predictor(fit):
    r, e = np.random.default_rng(0).normal(size=(2, 400))
    y = lfilter([0, 1], [1, -0.5], r) + lfilter([0.1], [1, -0.5], e)
    data = si.Data(y=y, u=r - 0.6 * y)
    with pytest.warns(si.IdentificationWarning) as caught:
        model = fit(data)
    assert any("diverges" in str(warning.message) for warning in caught)
    assert si.compare(model, data, steps=1).rmse < 0.11


def test_the_kernel_fit_at_full_rank_is_the_lssvm():
    data = TRAIN[:80]
    model = si.kernel_narx(data, 1, 1, sigma=0.8, gamma=30.0, refine=False)
    signals = np.hstack([data.y, data.u])
    z = (signals - signals.mean(axis=0)) / signals.std(axis=0)
    batch = batch_lssvm(z[:-1], data.y[1:, 0], gamma=30.0, sigma=0.8)
    assert np.allclose(model.predict(data)[1:, 0], batch(z[:-1]), atol=1e-6)


def test_the_kernel_tunes_itself_on_a_saturating_plant():
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(-2.5, 2.5, 250), 4)
    y = np.tanh(lfilter([0, 0.4], [1, -0.7], u))
    train, test = si.Data(y=y + 0.05 * rng.normal(size=1000), u=u)[:500], si.Data(y=y, u=u)[500:]
    models = [
        si.kernel_narx(train, 1, 1),
        si.kernel_narx(train, 1, 1, refine=False),
        si.oe(train, 1, 1),
    ]
    refined, plain, linear = (si.compare(model, test).rmse for model in models)
    assert refined < 0.3 * linear and plain < 0.5 * linear


def test_a_long_record_keeps_to_the_budget():
    model = si.kernel_narx(polynomial_record(4, 25_000), 2, 2, sigma=5.0, gamma=1e3, budget=50)
    assert model.map.weights.shape == (1, 50) and si.compare(model, CLEAN).fit > 98.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: si.narx(TRAIN, 30, 30, degree=3), "candidate terms"),
        (lambda: si.narx(TRAIN, degree=0), "degree"),
        (lambda: si.narx(TRAIN, 0, 0), "no regressor"),
        (lambda: si.narx(TRAIN, 1, 1, degree=1, terms=5), "terms is 5"),
        (lambda: si.narx(TRAIN[:8]), "too few samples"),
        (lambda: si.narx(si.Data(y=TRAIN.y, u=np.ones(400))), "constant"),
        (lambda: si.kernel_narx(TRAIN, sigma=-1), "sigma"),
        (lambda: si.kernel_narx(TRAIN, kernel="tc"), "valid options"),
        (lambda: si.kernel_narx(TRAIN, budget=1900), "refine=False"),
        (lambda: EXACT.simulate([0.0] * 9, initial=[1.0]), "first outputs"),
        (lambda: EXACT.forecast(TRAIN[:2], 3), "needs 3"),
    ],
)
def test_bad_requests_are_refused(call, message):
    with pytest.raises(si.SysidentError, match=message):
        call()


@pytest.mark.parametrize(("table", "value"), [("taps", 7), ("taps", -1), ("monomials", 99)])
def test_indices_in_a_damaged_file_are_refused(table, value, tmp_path):
    si.save(EXACT, path := tmp_path / "model.json")
    document = json.loads(path.read_text())
    document["content"][table]["values"][0] = value
    path.write_text(json.dumps(document))
    with pytest.raises(si.ReadError, match=table):
        si.load(path)


def test_a_model_cannot_ask_for_endless_inputs():
    with pytest.raises(si.LimitError, match="nu is"):
        EXACT.from_dict(EXACT.to_dict() | {"nu": 10**9})


def test_many_regressors_lower_the_default_degree():
    assert si.narx(TRAIN, 18, 17).report.details["candidates"] == 36 * 37 // 2


def test_a_large_kernel_model_refines_only_its_best_bases(monkeypatch):
    monkeypatch.setattr("sysident.estimate.narx_tuning._CHEAP_WEIGHTS", 10)
    model = si.kernel_narx(TRAIN, 2, 2, budget=40)
    assert len(np.unique(model.report.details["sigma"], axis=0)) <= 2
    assert si.compare(model, CLEAN).fit[0] > 85


def test_the_gaussians_are_exact_to_rounding():
    x = np.linspace(0, 12, 2000)
    assert np.abs(gaussians(x[None], np.zeros((1, 1)))[0] - np.exp(-x * x / 2)).max() < 1e-15


def test_the_adjoint_gives_the_gradient_of_the_simulation_error():
    rng = np.random.default_rng(0)
    y, u = np.where(rng.random((1300, 2)) < 0.05, np.nan, rng.normal(size=(2, 1300, 2)))
    data = NarxData(si.Data(y, np.nan_to_num(u[:, 0])), 2, 2, 1, True)
    basis, pieces = Basis(data, np.full(6, 2.0), 8, "linear+rbf"), data.cut(data.spans(700))
    runs = Runs(basis, pieces, pieces[:1], basis.gram(data.rows))
    run = FreeRun(runs, 10.0, 0.1 * rng.normal(size=(2, basis.size)))
    slopes = [
        (run.moved(s).loss - run.moved(-s).loss) / 4e-6 for s in 1e-6 * np.eye(run.theta.size)
    ]
    assert np.allclose(run.normal_equations()[1], slopes, atol=1e-4)
