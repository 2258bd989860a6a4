"""Residual tests and checks on the data."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import sysident as si

PLANT = si.Polynomial(B=[0, 1], F=[1, -0.8])


def record(seed, colour=0.0, n=1000, input_colour=0.0):
    u, e = np.random.default_rng(seed).normal(size=(2, n))
    u = lfilter([1], [1, -input_colour], u)
    return si.Data(y=PLANT.simulate(u)[:, 0] + lfilter([1], [1, -colour], e), u=u)


def test_correlations_match_their_definition():
    data = record(0, colour=0.5)
    tests = si.residual_tests(PLANT, data, lags=5)
    e, u = (x - x.mean() for x in (tests.residuals[:, 0], data.u[:, 0]))
    assert_allclose(tests.autocorrelation[2, 0], e[2:] @ e[:-2] / (e @ e))
    assert_allclose(
        tests.cross_correlation[5 + 3, 0, 0], e[3:] @ u[:-3] / np.sqrt((e @ e) * (u @ u))
    )


def test_a_true_model_seldom_fails_even_with_coloured_signals():
    white = [si.residual_tests(PLANT, record(seed)).white[0] for seed in range(100)]
    coloured = [
        si.residual_tests(PLANT, record(seed, 0.9, input_colour=0.9)) for seed in range(100)
    ]
    assert sum(white) >= 96
    assert sum(tests.independent[0, 0] for tests in coloured) >= 96
    assert not any(tests.white[0] for tests in coloured)


def test_a_wrong_model_leaves_the_input_in_its_errors():
    tests = si.residual_tests(si.Polynomial(B=[0, 1], F=[1, -0.7]), record(1))
    assert not tests.independent[0, 0]
    assert "still follow 'u'" in str(tests)


def test_an_exact_fit_passes():
    u = np.random.default_rng(0).normal(size=200)
    tests = si.residual_tests(PLANT, si.Data(y=lfilter([0, 1], [1, -0.8], u), u=u))
    assert tests.white.all() and tests.independent.all()


def test_a_good_record_passes_every_check():
    assert all(si.check_data(record(seed, colour=0.8)).warnings == () for seed in range(20))


def test_a_held_input_behind_a_dead_time_is_not_taken_for_feedback():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        u = np.repeat(rng.choice([-1.0, 1.0], 100), 10)
        y = lfilter(np.r_[np.zeros(20 + seed), 1], [1, -0.4], u) + 0.05 * rng.normal(size=1000)
        assert si.check_data(si.Data(y=y, u=u)).feedback == ()


def test_each_check_finds_its_own_fault():
    data = record(2)
    drifting = data.replace(y=data.y[:, 0] + np.linspace(0, 8, 1000))
    assert "drifts by about 8" in si.check_data(drifting).drift[0].replace("7.9", "8")
    tone = data.replace(u=np.sin(0.3 * np.arange(1000)))
    assert "rank 2" in si.check_data(tone).excitation[0]
    model = si.arx(data, na=1, nb=1)
    assert "outside the fitted range" in si.check_data(data.replace(u=3 * data.u), model).range[0]
    reacting = data.replace(u=data.u[:, 0] - 0.5 * np.r_[0, data.y[:-1, 0]])
    assert si.check_data(reacting).feedback[0].startswith("feedback")
