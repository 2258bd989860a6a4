"""Time-varying networks, against dense algebra and the plants' own laws."""

import json
import warnings

import numpy as np
import pytest

import sysident as si
from benchmarks.changing_plants import held_out_trial, training_trials
from sysident.numerics.smooth_weights import SmoothRegression, curve_values, knot_count

pytestmark = pytest.mark.filterwarnings("error::sysident.IdentificationWarning")


@pytest.fixture(scope="module")
def model():
    return si.time_varying(training_trials("ex1", 6, 0), na=1, nb=1)


def error(model, plant="ex1"):
    return si.compare(model, held_out_trial(plant, 0), steps=1).rmse[0]


@pytest.mark.parametrize(("size", "spacing"), [(12, 1), (23, 4), (1300, 700)])
def test_the_banded_solution_is_the_dense_one(size, spacing):
    rows = np.random.default_rng(0).normal(size=(size, 1, 3))
    precisions, length = np.array([0.5, 4.0]), 3.0 * spacing
    found = SmoothRegression(rows, size, spacing).solve(length, precisions)
    knots = knot_count(size, spacing)
    basis = curve_values(np.eye(knots), spacing, np.arange(size))
    design, y = (basis[:, :, None] * rows[:, :, :2]).reshape(size, -1), rows[:, 0, 2]
    differences = [np.diff(np.eye(knots), n=n, axis=0) * 3.0**n for n in range(4)]
    penalty = sum(k * d.T @ d for k, d in zip((1, 3, 3, 1), differences, strict=True))
    prior = np.kron(penalty * (1 / 3 + 1 / knots), np.diag(precisions))
    hessian = design.T @ design + prior
    np.testing.assert_allclose(found.coefficients.ravel(), np.linalg.solve(hessian, design.T @ y))
    marginal = np.eye(size) + design @ np.linalg.solve(prior, design.T)
    loss = size * np.log(y @ np.linalg.solve(marginal, y) / size) + np.linalg.slogdet(marginal)[1]
    assert found.loss == pytest.approx(loss)
    spread = found.draws(4000, np.random.default_rng(0)).var(axis=2).ravel()
    np.testing.assert_allclose(spread, found.variance * np.diag(np.linalg.inv(hessian)), rtol=0.1)


def test_six_trials_beat_the_papers_figures(model):
    assert error(model) < 4.08e-5
    assert error(si.time_varying(training_trials("ex2", 6, 0), na=1, nb=2), "ex2") < 1.74e-4


def test_follows_a_jump():
    assert error(si.time_varying(training_trials("jump", 26, 0), na=1, nb=1), "jump") < 1e-5


@pytest.mark.parametrize("features", ["gaussian", "sigmoid"])
def test_other_features_beat_linear_ones(features):
    trials = training_trials("ex1", 8, 0)
    linear = error(si.time_varying(trials, 1, 1, features="linear"))
    assert error(si.time_varying(trials, 1, 1, features=features)) < linear / 5


def test_simulation_prediction_and_forecast_follow_the_plant(model):
    test = held_out_trial("ex1", 0)
    score = si.compare(model, test)
    assert score.rmse[0] < 1e-4
    np.testing.assert_allclose(model.simulate(test.u, initial=score.initial_state), score.y_hat)
    np.testing.assert_allclose(model.simulate(test.u)[20:], test.y[20:], atol=3e-4)
    ahead = model.forecast(test[:40], 5, u=test.u[40:45])
    np.testing.assert_allclose(ahead, test.y[40:45], atol=3e-4)
    np.testing.assert_allclose(model.predict(test, steps=5)[44], ahead[-1], atol=1e-12)
    assert np.flatnonzero(np.isnan(model.predict(test))).tolist() == [0]


def test_a_gap_does_not_restart_the_clock(model):
    test = held_out_trial("ex1", 0)
    y, u = test.y.copy(), test.u.copy()
    y[10:14], u[30] = np.nan, np.nan
    for steps in (1, None):
        response = model.respond(si.Data(y=y, u=u), steps=steps)[0]
        assert np.flatnonzero(np.isnan(response[1:])).tolist() == [30]
        assert np.nanmax(np.abs(response - test.y)) < 3e-4


def linear_trials(count, seed, size=200, varying=1.0):
    rng, t = np.random.default_rng(seed), np.arange(size)
    pole, gain = 0.5 + varying * 0.3 * np.sin(2 * np.pi * t / size), 1 + varying * t / size
    u, y = rng.normal(size=(count, size)), np.zeros((count, size))
    for k in t[1:]:
        y[:, k] = pole[k] * y[:, k - 1] + gain[k] * u[:, k - 1] + 0.1 * rng.normal(size=count)
    return [si.Data(y=a, u=b) for a, b in zip(y, u, strict=True)], np.column_stack([pole, gain])


@pytest.mark.parametrize(("size", "count"), [(200, 8), (3000, 1)])
def test_recovers_a_time_varying_arx_with_an_honest_deviation(size, count):
    trials, truth = linear_trials(count, 0, size)
    model, test = si.time_varying(trials, na=1, nb=1), linear_trials(1, 1, size)[0][0]
    assert model.degree == 1
    np.testing.assert_allclose(model.local_coefficients(test)[1:, 0], truth[1:], atol=0.06)
    errors = (model.predict(test) - test.y) / model.predict_std(test)
    assert 0.85 < np.nanstd(errors) < 1.15


def test_an_odd_nonlinearity_is_found_though_degree_two_gains_nothing():
    rng, gain = np.random.default_rng(0), np.linspace(1, 2, 60)
    u, e = rng.uniform(-1, 1, (2, 8, 60))
    y = gain * np.tanh(u) + 0.02 * e
    model = si.time_varying([si.Data(y=a, u=b) for a, b in zip(y, u, strict=True)], 1, 1, 0)
    np.testing.assert_allclose(model.simulate(u[0])[1:, 0], (gain * np.tanh(u[0]))[1:], atol=0.02)


def test_a_plant_that_does_not_vary_gets_constant_weights():
    trials = linear_trials(5, 2, varying=0.0)[0]
    slopes = si.time_varying(trials, na=1, nb=1).local_coefficients(trials[0])[1:]
    assert np.ptp(slopes, axis=0).max() < 0.02


def test_units_offsets_and_a_second_output_with_gaps():
    trials, test = training_trials("ex1", 10, 1, 0.001), held_out_trial("ex1", 1)

    def moved(trial):
        return si.Data(y=trial.y * 1e6 + 1e5, u=trial.u * 1e-6)

    plain = si.time_varying(trials, 1, 1).predict(test)
    scaled = si.time_varying(list(map(moved, trials)), 1, 1).predict(moved(test))
    np.testing.assert_allclose((scaled - 1e5) / 1e6, plain, atol=1e-7)
    rng = np.random.default_rng(0)

    def widened(trial, missing):
        y = np.hstack([trial.y, np.roll(trial.u, 1) * np.linspace(1, 2, 101)[:, None]])
        return si.Data(y=np.where(rng.random(y.shape) < missing, np.nan, y), u=trial.u)

    both = si.time_varying([widened(trial, 0.1) for trial in trials], 1, 1, degree=3)
    assert (si.compare(both, widened(test, 0.0), steps=1).rmse < 3e-3).all()


def test_survives_saving_and_refuses_a_damaged_file(tmp_path):
    trials, path = linear_trials(4, 0, 40)[0], tmp_path / "m.json"
    si.save(model := si.time_varying(trials, 1, 1), path)
    loaded = si.load(path)
    assert str(loaded) == str(model)
    np.testing.assert_array_equal(loaded.predict(trials[0]), model.predict(trials[0]))
    np.testing.assert_array_equal(loaded.predict_std(trials[0]), model.predict_std(trials[0]))
    for field, value in (("taps", [[9, 1], [1, 1]]), ("taps", [[0, -1], [1, 1]]), ("degree", 3)):
        document = json.loads(path.read_text())
        document["content"][field] = value
        (tmp_path / "bad.json").write_text(json.dumps(document))
        with pytest.raises(si.ReadError, match="damaged"):
            si.load(tmp_path / "bad.json")


def test_bad_requests_are_named(model):
    trials = training_trials("ex1", 3, 0)
    with pytest.raises(si.DataError, match=r"trial 2 has 90 samples.*trial\[:90\]"):
        si.time_varying([trials[0], trials[1][:90]], 1, 1)
    with pytest.raises(si.LimitError, match="features"):
        si.time_varying(trials, 5, 5, degree=6)
    with pytest.raises(si.ArgumentError, match="'gaussian'"):
        si.time_varying(trials, 1, 1, features="rbf")
    with pytest.raises(si.DataError, match="end after 101"):
        model.simulate(np.ones(102))


def test_warns_when_every_trial_has_the_same_input():
    rng = np.random.default_rng(0)
    u = rng.normal(size=50)
    trials = [si.Data(y=np.roll(u, 1) + 0.1 * rng.normal(size=50), u=u) for _ in range(4)]
    with pytest.warns(si.IdentificationWarning, match="same in every trial"):
        assert si.time_varying(trials, 1, 1).report.warnings


def test_warns_when_its_simulation_strays():
    rng = np.random.default_rng(0)
    r, e = rng.normal(size=(2, 4, 80))
    y, u = np.zeros((2, 4, 80))
    for t in range(1, 80):  # an unstable plant under feedback
        y[:, t] = 1.3 * y[:, t - 1] + u[:, t - 1] + 0.1 * e[:, t]
        u[:, t] = r[:, t] - y[:, t]
    with pytest.warns(si.IdentificationWarning, match="unstable in part"):
        si.time_varying([si.Data(y=a, u=b) for a, b in zip(y, u, strict=True)], 1, 1)


def awkward_fit(seed):
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 12]), rng.choice([2, 3, 5, 20])
    y, u = (
        rng.normal(size=(*shape, rng.integers(1, 3))),
        rng.integers(2, size=(*shape, rng.integers(2))),
    )
    y = [y, y.round(), y**7, y[:1] + 0 * y][rng.integers(4)]
    y[rng.random(y.shape) < rng.choice([0, 0.3])] = np.nan
    trials = [si.Data(y=a, u=b) for a, b in zip(y, u, strict=True)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", si.IdentificationWarning)
        model = si.time_varying(trials, *rng.integers(3, size=3), knots=rng.choice([1, 3, 100]))
    return model.simulate(trials[0]), model.predict_std(trials[0]), str(model)


def test_awkward_trials_give_a_model_or_a_named_error():
    fits = 0
    for seed in range(30):
        try:
            response, spread, _ = awkward_fit(seed)
        except si.SysidentError:
            continue
        assert not np.isnan(response).any() and not (spread <= 0).any()
        fits += 1
    assert fits > 8
