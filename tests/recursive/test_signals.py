"""Recursive ARX and ARMAX."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import sysident as si
from benchmarks.adaptive_plants import square_wave
from sysident.recursive import ARMAX, ARX, TransferFunction

A, B, TRUTH = [1, -1.5, 0.7], [0, 1, 0.5], [-1.5, 0.7, 1, 0.5]


def signals(count=500, noise=0.0, seed=0, C=(1,)):
    rng = np.random.default_rng(seed)
    u = rng.choice([-1.0, 1.0], count)
    return lfilter(B, A, u) + noise * lfilter(C, A, rng.standard_normal(count)), u


def learned(estimator, *record):
    estimator.run(*record)
    return estimator


@pytest.mark.parametrize("forgetting", [1.0, 0.97])
def test_arx_is_weighted_least_squares_with_a_constant(forgetting):
    y, u = signals(noise=0.3)
    rows = np.column_stack([-y[1:-1], -y[:-2], u[1:-1], u[:-2], np.ones(498)])
    root = forgetting ** (np.arange(498)[::-1] / 2)
    expected = np.linalg.lstsq(rows * root[:, None], y[2:] * root)[0]
    online = learned(ARX(2, 2, forgetting=forgetting), y, u)
    assert_allclose([*online.theta, *online.equation().constant], expected, atol=1e-9)


def test_the_model_and_its_errors_match_the_batch_fit():
    y, u = signals(2000, 0.3)
    data = si.Data(y=y + 80, u=u + 50, dt=0.5, inputs=["Q"], outputs=["T"])
    model, batch = learned(ARX(2, 2), data).model, si.arx(data, na=2, nb=2)
    assert (model.dt, model.inputs, model.outputs) == (0.5, ("Q",), ("T",))
    assert_allclose(model.simulate(data), batch.simulate(data), atol=0.01)
    assert_allclose(model.report.standard_errors, batch.report.standard_errors, rtol=0.15)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ARX(2, 2, forgetting=0.99, robust=True, detect_changes=True),
        lambda: ARX(2, 2, differenced=True),
        lambda: ARX(2, 2, law="projection"),
        lambda: ARMAX(2, 2, 1),
    ],
)
@pytest.mark.parametrize(("scale", "offset"), [(1e6, 0), (1e-6, 0), (1, 1e5)])
def test_units_and_offsets_do_not_matter(make, scale, offset):
    y, u = signals(noise=0.3, C=[1, 0.5])
    changed = learned(make(), y * scale + offset, u / scale - offset).theta
    changed[2:4] /= scale**2
    assert_allclose(changed, learned(make(), y, u).theta, atol=1e-6)


def test_feedthrough_is_exact():
    u, online = signals(50)[1], ARX(1, 2, 0)
    for pair in zip(lfilter([1, -1], [1, -0.5], u), u, strict=True):
        online.update(*pair)
    assert_allclose([*online.model.A, *online.model.B], [1, -0.5, 1, -1], atol=1e-9)


def test_several_outputs_and_orders_for_each_path():
    u, y = np.append(0, signals(99)[1]), np.zeros((100, 2))
    for t in range(2, 100):
        y[t] = [0.5 * y[t - 1, 0] + 0.2 * y[t - 1, 1] + u[t - 1], 0.7 * y[t - 1, 1] + u[t - 2]]
    online = ARX([[1, 1], [0, 1]], 1, [[1], [2]])
    for pair in zip(y + np.array([3, 4]), u, strict=True):
        online.update(*pair)
    assert_allclose(online.theta, [-0.5, -0.2, -0.7, 1, 1], atol=1e-8)
    assert_allclose(online.model.A[0, 1], [0, -0.2], atol=1e-8)


def test_coloured_noise_biases_arx_but_not_armax():
    u, e = square_wave(5000, 100), np.random.default_rng(0).normal(0, 0.5, 5000)
    y = lfilter([0, 0.5], [1, -0.8], u) + lfilter([1, -0.5], [1, -0.8], e)
    assert_allclose(learned(ARX(1, 1), y, u).theta, [-0.715, 0.672], atol=0.02)
    for method in ("els", "rml"):
        theta = learned(ARMAX(1, 1, 1, method=method), y, u).theta
        assert_allclose(theta, [-0.8, 0.5, -0.5], atol=0.03)


def test_maximum_likelihood_converges_where_extended_least_squares_cannot():
    rng, A, C = np.random.default_rng(0), [1, 0.9, 0.95], [1, 1.5, 0.75]
    u = rng.choice([-1.0, 1.0], 20_000)
    y = lfilter([0, 1], A, u) + lfilter(C, A, rng.normal(0, 0.5, len(u)))
    misses = [
        abs(learned(ARMAX(2, 1, 2, method=m), y, u).model.C - C).max() for m in ("rml", "els")
    ]
    assert misses[0] < 0.03 < 0.08 < misses[1]


def test_missing_samples_are_skipped_and_counted():
    y, u = signals(20_000, 0.3, C=[1, -0.8])
    clean, lost = signals(20_000)[0], np.random.default_rng(1).random(20_000) < 0.1
    y[lost] = clean[lost] = u[77] = np.nan
    online = learned(ARX(2, 2), clean, u)
    assert online.skipped == lost.sum() + 1
    assert_allclose(online.theta, TRUTH, atol=1e-9)
    assert_allclose(learned(ARMAX(2, 2, 1), y, u).theta, [*TRUTH, -0.8], atol=0.03)


@pytest.mark.parametrize("method", ["rml", "els"])
@pytest.mark.parametrize("outputs", [1, 2])
def test_gaps_do_not_bias_armax(method, outputs):
    rng, n = np.random.default_rng(0), 60_000
    A = np.array([[[1, -0.9], [0, -0.1]], [[0, 0.2], [1, -0.6]]])[:outputs, :outputs]
    c, units = np.array([-0.8, 0.6])[:outputs], np.array([1.0, 1e4])[:outputs]
    B = [
        [[0, 0.3], *([1, c[i]] if k == i else [0] for k in range(outputs))] for i in range(outputs)
    ]
    u = rng.choice([-1.0, 1.0], n)
    y = si.Polynomial(A, B).simulate(np.c_[u, rng.normal(size=(n, outputs))]) * units
    y[rng.random(y.shape) < 0.2] = np.nan
    found = learned(ARMAX(1, 1, 1, method=method), y, u).equation()
    assert_allclose(found.A[:, :, 1] * units / units[:, None], A[:, :, 1], atol=0.03)
    assert_allclose(found.C[:, 1], c, atol=0.03)


def test_experiments_are_not_joined():
    runs = [si.Data(y=y[30:] + 0.0, u=u[30:]) for y, u in (signals(50, seed=k) for k in range(5))]
    assert_allclose(learned(ARX(2, 2), runs).theta, TRUTH, atol=1e-9)


def test_an_outlier_does_not_return_as_a_regressor():
    y, u = signals(2000, 0.05)
    y[100::50] += 50
    assert_allclose(learned(ARX(2, 2, robust=True), y, u).theta, TRUTH, atol=0.02)


def test_a_differenced_model_ignores_a_wandering_load_and_holds_at_the_last_sample():
    rng, u = np.random.default_rng(0), signals(3000)[1]
    y = lfilter(B, A, u) + lfilter([1], A, 0.1 * rng.standard_normal(3000).cumsum()) + 80
    online = learned(ARX(2, 2, differenced=True), y[:-1], u[:-1])
    online.observe(y[-1])
    equation = online.equation()
    assert_allclose(online.theta, TRUTH, atol=0.01)
    left = equation.A[0, 0] @ y[:-4:-1] - equation.B[0, 0] @ u[:-4:-1]
    assert_allclose(left, equation.constant)
    assert online.model.D.tolist() == [1, -1]


def test_a_batch_fit_is_carried_on():
    y, u = signals(2000, 0.3)
    data = si.Data(y=y + 80, u=u + 50)
    batch = si.arx(data[:1500], na=2, nb=2)
    online = ARX.from_model(batch)
    assert_allclose(online.model.simulate(data), batch.simulate(data))
    assert_allclose(online.covariance, batch.report.covariance, rtol=1e-8)
    assert_allclose(learned(online, data[1500:]).theta, learned(ARX(2, 2), data).theta, atol=2e-3)
    with pytest.raises(si.ArgumentError, match="armax"):
        ARX.from_model(si.Polynomial(A=A, B=B, C=[1, 0.5]))


@pytest.mark.parametrize("settings", [{"drift": [0, 0, 1e-4, 1e-4]}, {"law": "projection"}])
def test_other_laws_follow_a_change_of_gain(settings):
    y, u = signals(4000)
    y = lfilter(B, A, u * np.linspace(1, 2, 4000)) + 0.001 * signals(4000, seed=1)[1]
    assert_allclose(learned(ARX(2, 2, **settings), y, u).theta, [-1.5, 0.7, 2, 1], atol=0.08)


def test_a_quiet_plant_is_reported_and_does_no_harm():
    (y, u), online = signals(), ARX(2, 2, forgetting=0.98)
    held = np.concatenate([u, np.ones(100_000)])
    online.run(lfilter(B, A, held), held)
    with pytest.warns(si.IdentificationWarning, match="do not excite"):
        assert_allclose(online.model.parameter_vector, TRUTH, atol=1e-6)
    online.restart()
    assert_allclose(learned(online, 2 * y[:300], u[:300]).theta, [-1.5, 0.7, 2, 1], atol=0.01)
    assert online.excited


@pytest.mark.parametrize(
    "make",
    [
        lambda: ARX(2, 2, drift=1e-5, differenced=True),
        lambda: ARMAX(2, 2, 2, forgetting=0.99, robust=True),
        lambda: TransferFunction(2, 1, cutoff=0.5),
    ],
)
def test_updates_saved_in_mid_sample_equal_one_run(make, tmp_path):
    (y, u), single = signals(300, 0.3), make()
    y[[120, 150]], errors = np.nan, []
    for t in range(300):
        single.observe(y[t])
        if t == 150:
            si.save(single, tmp_path / "e.json")
            single = si.load(tmp_path / "e.json")
        single.apply(u[t])
        errors.append(single.error)
    run = make().run(y, u, thetas=True)
    assert_allclose(errors, run.errors, atol=1e-12)
    assert_allclose(single.theta, run.thetas[-1], rtol=1e-12)


def test_a_time_series_needs_no_input_but_b_does():
    y, online = lfilter([1], [1, -0.9], np.eye(1, 30)[0]) + 5, ARX(1)
    for value in y:
        online.update(value)
    assert_allclose([*online.model.A, *online.model.y0], [1, -0.9, 5], atol=1e-7)
    with pytest.raises(si.ArgumentError, match="no input"):
        ARX(1, 1).update(1.0)


def test_an_unstable_model_says_so():
    u = signals(40)[1]
    with pytest.warns(si.IdentificationWarning, match="unstable"):
        assert_allclose(learned(ARX(1, 1), lfilter([0, 1], [1, -1.1], u), u).model.A, [1, -1.1])


def test_wrong_use_raises_and_changes_nothing():
    online = learned(ARX(2, 2), *signals(50))
    before = online.theta
    for y, u in [([1, 2], 0.0), (1.0, [1, 2]), ("a", 0.0), (1.0, None)]:
        with pytest.raises(si.ArgumentError):
            online.update(y, u)
    assert online.samples == 50 and (online.theta == before).all()
    for settings in ({"law": "lms", "forgetting": 0.9}, {"theta0": [1] * 3}, {"noise": 0}):
        with pytest.raises(si.ArgumentError):
            ARX(2, 2, **settings)
    with pytest.raises(TypeError, match="forgetting"):
        ARX(2, 2, forgeting=0.9)


@pytest.mark.parametrize("seed", range(5))
def test_wild_samples_never_make_the_estimate_infinite(seed):
    rng, (y, u) = np.random.default_rng(seed), signals(400, 0.1)
    for signal in (y, u):
        signal[rng.integers(0, 400, 8)] = rng.choice([np.nan, np.inf, 1e300, -1e80, 1e-300], 8)
    for online in (ARX(2, 2, forgetting=0.9), ARMAX(2, 2, 2, robust=True), TransferFunction(2)):
        assert np.isfinite(learned(online, y, u).theta).all()
