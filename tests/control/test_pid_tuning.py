"""Tuning and margins against published rules, closed-loop poles and simulation."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import sysident as si
from sysident.control import PID, margins, simulate, tune_pid

TF = si.TransferFunction
P3 = TF([2], [10, 1], delay=3.4)


def test_simc_on_a_lag_with_dead_time():
    tuning = tune_pid(P3)
    assert (tuning.method, tuning.direction, tuning.closed_loop_time) == ("simc", "reverse", 3.4)
    assert_allclose(tuning.standard, [0.7353, 10, 0], atol=5e-5)
    found = tuning.margins  # the loop is exp(-3.4 s)/(6.8 s)
    assert found.max_sensitivity == pytest.approx(1.59, abs=0.002)
    assert found.phase_margin == pytest.approx(90 - np.degrees(0.5), abs=0.01)
    assert_allclose([found.gain_margin, found.crossover], [np.pi, 1 / 6.8], rtol=1e-3)
    assert found.delay_margin == pytest.approx(3.4 * (np.pi - 1), rel=1e-3)


@pytest.mark.parametrize(
    ("model", "settings", "series"),
    [
        (si.Process(1, [1, 0.2, 0.04, 0.008]), {}, (1.1 / 0.296, 1.1, 0)),
        (si.Process(1, [1, 0.2, 0.04, 0.008]), {"derivative": True}, (1 / 0.056, 0.224, 0.22)),
        (TF([-0.5], [1, 0], delay=2), {}, (-0.5, 16, 0)),
        (TF([-3, 1], [10, 7, 1]), {}, (0.75, 6, 0)),
        (P3, {"method": "lambda", "closed_loop_time": 16.6}, (0.25, 10, 0)),
        (TF([0.5], [1, 0], delay=1), {"method": "lambda", "closed_loop_time": 4}, (0.72, 9, 0)),
    ],
)
def test_the_rules_give_their_closed_forms(model, settings, series):
    tuning = tune_pid(model, **{"method": "simc"} | settings)
    assert_allclose(tuning.series, series, rtol=1e-9)
    assert_allclose(PID.series(*tuning.series).parameters[:3], tuning.parallel[:3])
    assert_allclose(PID.standard(*tuning.standard).parameters[:3], tuning.parallel[:3])
    assert tuning.direction == ("reverse" if series[0] > 0 else "direct")


def test_every_form_of_one_plant_is_tuned_alike():
    expected = tune_pid(P3, dt=1.0)
    u = np.random.default_rng(0).choice([-1.0, 1.0], 600)
    data = si.Data(P3.simulate(u, dt=1.0)[:, 0] + 0.01 * np.roll(u, 300), u)
    sampled = P3.to_discrete(1.0)
    for model in (sampled, sampled.to_state_space(), si.kernel_fir(data), si.arx(data, 10, 10)):
        assert_allclose(tune_pid(model).parallel, expected.parallel, rtol=0.06)
    delayed = si.StateSpace([[0.9]], [[0.1]], [[1]], dt=0.5, delay=20.0)
    assert tune_pid(delayed).closed_loop_time == pytest.approx(20.25, rel=0.01)


def closed_loop_radius(plant, pid, factor=1.0):
    kp, ki, kd, lag = pid.parameters[:4]
    dt, difference = pid.dt, np.array([1.0, -1.0])
    smoothing = np.array([lag + dt, -lag])
    num = np.convolve(kp * difference + ki * dt / 2, smoothing) + kd * np.array([1, -2, 1])
    den = np.convolve(plant.A, np.convolve(difference, smoothing))
    return np.abs(
        np.roots((np.polynomial.Polynomial(den) + factor * np.convolve(plant.B, num)).coef)
    ).max()


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(0, 100_000))
def test_stability_and_gain_margin_agree_with_the_closed_loop_poles(seed):
    rng = np.random.default_rng(seed)
    poles = [
        rng.choice([0.5, 0.95, 1.0, 1.03]),
        *[rng.uniform(0.1, 0.99) * np.exp(1j * rng.uniform(0, 3))] * 2,
    ]
    A = np.poly([poles[0], poles[1], np.conj(poles[2])]).real
    plant = si.Polynomial(A, np.r_[np.zeros(rng.integers(1, 6)), rng.normal(size=2)], dt=0.5)
    kp = np.sign(plant.B.sum()) * 10 ** rng.uniform(-2.5, 0) * rng.choice([1, 1, 1, -1])
    pid = PID(kp, kp * 10 ** rng.uniform(-2, 0), kp * rng.uniform(0, 1), dt=0.5)
    found = margins(plant, pid)
    assert found.stable == (closed_loop_radius(plant, pid) < 1)
    if found.stable and np.isfinite(found.gain_margin):
        assert closed_loop_radius(plant, pid, 0.97 * found.gain_margin) < 1
        assert closed_loop_radius(plant, pid, 1.03 * found.gain_margin) > 1


@pytest.mark.parametrize("derivative", [False, True])
def test_optimal_tuning_meets_its_sensitivity_and_rejects_loads_better_than_simc(derivative):
    plant = si.Process(2, [20, 3], delay=2.0)
    simc = tune_pid(plant, "simc", derivative=derivative, dt=0.2)
    limit = simc.margins.max_sensitivity
    best = tune_pid(plant, derivative=derivative, max_sensitivity=limit, dt=0.2)
    assert best.margins.max_sensitivity == pytest.approx(limit, rel=2e-3)
    runs = [simulate(plant, one.controller(), 0.0, steps=1500, load=1.0) for one in (best, simc)]
    assert np.abs(runs[0].error).sum() < 0.9 * np.abs(runs[1].error).sum()


@pytest.mark.parametrize(
    "plant",
    [
        TF([1], [10, -1], delay=1.0),
        TF([1], [1, 0, 0], delay=0.1),
        TF([1], [1, 0.1, 1], delay=0.2),
        TF([3], [1], delay=2.0),
        TF([-8, -1], [20, 12, 1], delay=1.0),
        TF([0.1], [5, 1, 0], delay=2.0).to_discrete(0.2),
        si.Polynomial([1, -0.5], [1, 0.3], dt=0.2),
    ],
)
def test_the_default_settles_awkward_plants(plant):
    tuning = tune_pid(plant, dt=0.2)
    assert tuning.margins.max_sensitivity <= 2.01
    assert abs(simulate(plant, tuning.controller(), 1.0, steps=1500).error[-50:]).max() < 0.01


def test_the_spread_matches_the_margins_of_drawn_models():
    rng, u = np.random.default_rng(1), np.repeat([0.0, 1.0], [20, 130])
    model = si.process(si.Data(P3.simulate(u, dt=1.0)[:, 0] + 0.03 * rng.normal(size=150), u))
    tuning = tune_pid(model, dt=0.5)
    draws = rng.multivariate_normal(model.parameter_vector, model.report.covariance, 100)
    pid = tuning.controller()
    found = [margins(model.with_parameter_vector(draw), pid) for draw in draws]
    for name, error in tuning.margins.spread.items():
        assert error == pytest.approx(np.std([getattr(one, name) for one in found]), rel=0.25)


def test_one_path_of_a_larger_model_is_chosen_by_name(tmp_path):
    plant = si.Process([[1, 2]], [[5, 10]], delay=[[1, 3.4]], inputs=["a", "b"], u0=[0, 40])
    si.save(tune_pid(plant, input="b"), tmp_path / "t.json")
    tuning = si.load(tmp_path / "t.json")
    assert_allclose(tuning.parallel, tune_pid(P3).parallel)
    assert tuning.controller(0.1).u[0] == 40
    assert "Kc = 0.7353" in str(tuning)


def test_a_slow_controller_is_caught():
    with pytest.warns(si.IdentificationWarning, match="maximum sensitivity"):
        tune_pid(P3).controller(6.0)
    with pytest.raises(si.ModelError, match="unstable"):
        tune_pid(P3).controller(40.0)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (P3, {"method": "ziegler"}, "valid options"),
        (P3, {"max_sensitivity": 0.9}, "1.05 or more"),
        (P3, {"method": "simc", "max_sensitivity": 1.4}, "one of the two"),
        (P3, {"dt": -1}, "dt"),
        ("m.json", {}, "linear model"),
        (si.Process([1, 2], 5.0), {}, "input="),
        (TF([0], [1, 1]), {}, "does not reach"),
        (TF([1, 0], [1, 2, 1]), {}, "steady gain is zero"),
        (TF([1], [1, 0, 1]), {}, "undamped"),
        (TF([1], [10, -1]), {"method": "simc"}, "stable or integrating"),
        (TF([1], [1, -1], delay=3.0), {}, "no setting"),
        (TF([1], [10, 1]), {"method": "optimal"}, "dt="),
        (TF([1], [1, 0.1, 1], delay=0.2), {"method": "lambda"}, "unstable"),
    ],
)
def test_what_cannot_be_tuned_is_explained(model, settings, message):
    with pytest.raises(si.SysidentError, match=message):
        tune_pid(model, **settings)
