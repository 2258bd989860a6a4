"""RLS, Kalman and continuous least squares against batch solutions and dense twins."""

import copy
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

import sysident as si
from sysident.recursive import LMS, RLS, ContinuousLS, Kalman, Projection, StochasticApproximation

THETA = np.array([1.0, -2.0, 0.5, 3.0])
MAKERS = [
    lambda: RLS(4, forgetting=0.98, robust=True, detect_changes=True),
    lambda: Kalman(4, drift=1e-3, noise=0.1),
    lambda: ContinuousLS(4, dt=0.1, rate=0.2),
    lambda: ContinuousLS(4, dt=0.1, rate=0.2, form="projection"),
    lambda: Projection(4, gain=0.5),
    lambda: StochasticApproximation(4),
    lambda: LMS(4),
]


def record(count, seed=0, noise=0.1):
    rng = np.random.default_rng(seed)
    Phi = rng.standard_normal((count, 4))
    return Phi, Phi @ THETA + noise * rng.standard_normal(count)


@pytest.mark.parametrize("forgetting", [1.0, 0.999, 0.98, 0.9, 0.8])
@pytest.mark.parametrize("scale", [1.0, 1e-3, 1e3])
def test_rls_is_the_weighted_batch_solution(forgetting, scale):
    (Phi, Y), start = record(400), np.arange(4.0)
    Phi, weights = Phi * [scale, 1, 1, 1], np.random.default_rng(1).uniform(0.2, 5, 400)
    rls = RLS(4, forgetting=forgetting, p0=10.0, theta0=start)
    rls.run(Phi, Y, weights=weights)
    faded, prior = weights * forgetting ** np.arange(400)[::-1], forgetting**400 / 10
    information = Phi.T * faded @ Phi + prior * np.eye(4)
    assert_allclose(
        rls.theta, np.linalg.solve(information, Phi.T * faded @ Y + prior * start), 1e-9
    )
    assert_allclose(rls.covariance, np.linalg.inv(information), rtol=1e-8)


def test_vector_measurements_with_correlated_noise_and_gaps():
    rng, noise = np.random.default_rng(0), np.array([[1, 0.6, 0], [0.6, 2, 0.3], [0, 0.3, 1]])
    rls, information, moment = RLS(4, forgetting=0.95), np.eye(4) / 1e4, np.zeros(4)
    for t in range(30):
        phi, y, seen = rng.standard_normal((3, 4)), rng.standard_normal(3), np.arange(3) != t % 5
        expected, y[~seen] = y - phi @ rls.theta, np.nan
        errors = rls.update(phi, y, weight=np.linalg.inv(noise))
        assert_allclose(errors, np.where(seen, expected, np.nan))
        pull = phi[seen].T @ np.linalg.inv(noise[np.ix_(seen, seen)])
        information, moment = 0.95 * information + pull @ phi[seen], 0.95 * moment + pull @ y[seen]
    assert_allclose(rls.theta, np.linalg.solve(information, moment), rtol=1e-9)


def test_a_run_of_vectors_equals_single_updates():
    Phi, Y = record(60)
    Phi, Y, one = Phi.reshape(20, 3, 4), Y.reshape(20, 3), RLS(4, forgetting=0.9)
    errors = [one.update(phi, y) for phi, y in zip(Phi, Y, strict=True)]
    assert_allclose(RLS(4, forgetting=0.9).run(Phi, Y).errors, errors, atol=1e-12)


def test_kalman_matches_a_dense_twin():
    root = np.random.default_rng(2).standard_normal((4, 2)) / 10
    theta, P, kalman = np.zeros(4), 5 * np.eye(4), Kalman(4, drift=root @ root.T, noise=0.3, p0=5)
    for phi, y in zip(*record(200), strict=True):
        assert kalman.update(phi, y) == pytest.approx(y - phi @ theta)
        gain = P @ phi / (0.3 + phi @ P @ phi)
        theta, P = theta + gain * (y - phi @ theta), P - np.outer(gain, phi @ P) + root @ root.T
    assert_allclose(kalman.theta, theta, rtol=1e-9)
    assert_allclose(kalman.covariance, P, rtol=1e-8)


@pytest.mark.parametrize("form", ["least_squares", "projection"])
@pytest.mark.parametrize("rate", [0.0, 0.7])
def test_continuous_laws_solve_their_differential_equations(form, rate):
    def slope(_, x, phi, y):
        theta, P = x[:4], x[4:].reshape(4, 4)
        shrink = P @ np.outer(phi, phi) @ P if form == "least_squares" else P @ P * (phi @ phi)
        return np.append(P @ phi * (y - phi @ theta), rate * P - shrink)

    estimator = ContinuousLS(4, dt=0.2, rate=rate, form=form, p0=2.0)
    x = np.append(np.zeros(4), 2 * np.eye(4))
    for (phi, y), dt in zip(zip(*record(8), strict=True), [None, 0.5] * 4, strict=True):
        estimator.update(phi, y, dt=dt)
        x = solve_ivp(slope, (0, dt or 0.2), x, args=(phi, y), rtol=1e-9, atol=1e-11).y[:, -1]
    assert_allclose(np.append(estimator.theta, estimator.covariance), x, atol=1e-7)


@pytest.mark.parametrize("quiet", ["zeros", "constant", "frozen"])
def test_no_wind_up_and_learning_resumes(quiet):
    rls, (Phi, _) = RLS(4, forgetting=0.98, p0=1000), record(100_000, 1)
    rls.run(*record(500))
    Phi[:, : 1 if quiet == "frozen" else 4] = quiet == "constant"
    noise = 0.1 * np.random.default_rng(2).standard_normal(len(Phi))
    assert np.abs(rls.run(Phi, Phi @ THETA + noise, thetas=True).thetas - THETA).max() < 1
    assert np.abs(rls.covariance).max() < 1e3
    Phi, Y = record(300, 3)
    rls.run(Phi, 2 * Y)
    assert_allclose(rls.theta, 2 * THETA, atol=0.1)


def test_zero_regressors_from_the_start_stay_finite():
    rls = RLS(4, forgetting=0.98, p0=1000)
    rls.run(np.zeros((100_000, 4)), np.zeros(100_000))
    rls.run(*record(50))
    assert_allclose(rls.theta, THETA, atol=0.1)


def test_resets_and_the_dead_zone():
    timed, traced = RLS(4, p0=7.0, reset_every=50), RLS(4, reset_trace=0.5)
    for rls in (timed, traced):
        rls.run(*record(100))
    assert timed.resets == 2 and traced.resets > 2 and np.trace(traced.covariance) >= 0.5
    assert_allclose(timed.covariance, 7 * np.eye(4))
    timed.reset(p0=2.0)
    assert_allclose(timed.covariance, 2 * np.eye(4))
    deaf = RLS(4, theta0=THETA, dead_zone=1.0)
    deaf.run(*record(100))
    assert_array_equal(deaf.theta, THETA)


@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_a_change_is_detected_and_steady_data_raise_no_alarm(noise):
    rls = RLS(4, detect_changes=True)
    rls.run(*record(50_000, noise=noise))
    assert rls.resets == 0
    Phi, Y = record(60, 1, noise)
    rls.run(Phi, -Y)
    assert rls.resets == 1
    assert_allclose(rls.theta, -THETA, atol=0.1)


def test_outliers_are_down_weighted():
    Phi, Y = record(2000)
    Y[50::40] += 100
    plain, robust = RLS(4), RLS(4, robust=True)
    plain.run(Phi, Y), robust.run(Phi, Y)
    assert np.abs(robust.theta - THETA).max() < 0.02 < 0.2 < np.abs(plain.theta - THETA).max()


@pytest.mark.parametrize("make", MAKERS)
def test_updates_saved_midway_equal_one_run(make, tmp_path):
    (Phi, Y), single, whole = record(1000), make(), make()
    errors = []
    for t, phi in enumerate(np.asfortranarray(Phi)):
        if t == 500:
            si.save(single, tmp_path / "e.json")
            single = copy.deepcopy(si.load(tmp_path / "e.json"))
        errors.append(single.update(phi, Y[t]))
    run = whole.run(Phi, Y, thetas=True)
    assert_allclose(errors, run.errors, atol=1e-12)
    assert_allclose(single.theta, run.thetas[-1], rtol=1e-12)
    assert single.samples == 1000


@pytest.mark.parametrize("make", MAKERS)
def test_bad_samples_leave_the_estimate_alone(make):
    estimator, twin = make(), make()
    estimator.run(*record(30)), twin.run(*record(30))
    for phi, y in [(np.ones(4), np.nan), ([1, np.inf, 0, 0], 1), (np.full(4, 1e200), 1.0)]:
        assert np.isnan(estimator.update(phi, y))
    for phi, y in [(np.ones(3), 1.0), (np.ones(4), [1, 2]), ("abcd", 1), (np.ones(4), None)]:
        with pytest.raises(si.ArgumentError):
            estimator.update(phi, y)
    with pytest.raises(si.ArgumentError, match="shape"):
        estimator.run(np.ones((4, 9)), np.ones(9))
    estimator.run(*record(30, 1)), twin.run(*record(30, 1))
    assert estimator.skipped == 3
    assert_array_equal(estimator.theta, twin.theta)


def test_any_kind_of_array_gives_the_same_answer():
    rows = np.random.default_rng(0).integers(-5, 5, (20, 4))
    fixed = rows.astype(float)
    fixed.flags.writeable = False
    found = []
    for Phi in (fixed, rows, rows.astype("f4"), rows.astype(">f8"), np.repeat(fixed, 2, 1)[:, ::2]):
        rls = RLS(4)
        for phi in Phi:
            rls.update(phi, float(phi @ THETA))
        found.append(rls.theta)
    assert_allclose(found, [THETA] * 5, atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"forgetting": 0},
        {"forgetting": 1.1},
        {"p0": -1},
        {"p0": [[1, 2], [2, 1]]},
        {"theta0": [1] * 3},
    ],
)
def test_bad_settings_are_named(settings):
    with pytest.raises(si.ArgumentError, match=next(iter(settings))):
        RLS(2, **settings)


def test_a_misspelt_option_a_huge_size_and_a_damaged_file(tmp_path):
    with pytest.raises(TypeError, match="dead_zone"):
        RLS(2, deadzone=1)
    with pytest.raises(si.LimitError):
        RLS(10**6)
    si.save(RLS(2), path := tmp_path / "e.json")
    document = json.loads(path.read_text())
    document["content"]["settings"]["n"] = 3
    path.write_text(json.dumps(document))
    with pytest.raises(si.ReadError, match="damaged"):
        si.load(path)
