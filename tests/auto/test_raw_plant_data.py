"""`identify` and the data checks on what real sensors, step tests and loops give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import sysident as si

pytestmark = pytest.mark.filterwarnings("ignore::sysident.IdentificationWarning")


def lag(u, constant=10, delay=3):
    pole = np.exp(-1 / constant)
    return lfilter(np.r_[np.zeros(delay + 1), 1 - pole], [1, -pole], u)


def noise(size, seed=1):
    return np.random.default_rng(seed).normal(size=size)


def binary(size, hold, seed=0):
    return np.repeat(np.random.default_rng(seed).choice([-1.0, 1.0], size // hold), hold)


def said(model):
    return " ".join(model.report.warnings)


U, TIME = binary(600, 12), np.arange(600)
Y = 2 * lag(U) + 0.05 * noise(600)
STEP, PULSE = 1.0 * (TIME >= 150), 1.0 * (TIME == 150)


@pytest.mark.parametrize(
    ("y", "words"),
    [
        (np.where(TIME % 97 == 40, -9999, Y), "spikes (6 of 600"),
        (np.where(TIME // 4 == 70, 0, Y + 50), "spikes (4 of 600"),
        (np.minimum(Y, 1.0), "saturated"),
        (np.where(TIME // 20 == 9, -200, Y), "at a limit"),
        (np.where(TIME // 150 == 2, Y[300], Y), "stuck"),
        (np.repeat(Y[::5], 5), "repeats each reading"),
    ],
)
def test_faulty_readings_are_left_out_and_named(y, words):
    model = si.identify(si.Data(y=y, u=U))
    assert_allclose(model.step_response(60)[:, 0, 0], 2 * lag(np.ones(60)), atol=0.12)
    assert words in said(model)
    assert words in si.check_data(si.Data(y=y, u=U)).sensors[0]


def test_cleaning_can_be_declined():
    model = si.identify(si.Data(y=np.where(TIME == 300, 99, Y), u=U), clean=False)
    assert "spikes" not in said(model)
    assert "explains little" in said(model)


@pytest.mark.parametrize(
    ("y", "u"),
    [
        (Y, U),
        (np.round(4 * Y) / 4, U),
        (lag(STEP), STEP),
        (np.round(lag(STEP) + 0.004 * noise(600), 2), STEP),
        (np.roll(PULSE, 7) + 0.01 * noise(600), PULSE),
        (lfilter([0, 0, 0, 1.7], [1, 0.7], STEP) + 0.01 * noise(600), STEP),
        (np.diff(U, prepend=U[0]) * (TIME > 0) + 0.01 * noise(600), U),
        (np.roll(np.repeat(noise(60), 10), 3), np.repeat(noise(60), 10)),
    ],
    ids=["noisy", "quantised", "exact", "settled", "pulse", "ringing", "derivative", "staircase"],
)
def test_sound_readings_are_not_taken_for_faults(y, u):
    assert si.check_data(si.Data(y=y, u=u)).sensors == ()


def test_a_smooth_step_response_gets_its_dead_time_and_no_warning():
    y = 2 * lag(lag(STEP, 20, 25), 10, -1) + 0.02 * noise(600)
    model = si.identify(si.Data(y=y, u=STEP))
    assert (model.order, model.report.warnings) == (2, ())
    assert_allclose(model.delay, 25, atol=1)


def test_dead_times_under_held_inputs():
    u = np.column_stack([binary(1000, 10, seed) for seed in (3, 4)])
    y = lag(lag(u[:, 0], 14, 41), 11, -1) + 2 * lag(u[:, 1], 3, 8)
    found = si.estimate_delay(si.Data(y=y + 0.1 * y.std() * noise(1000), u=u))
    assert_allclose(found, [[41, 8]], atol=1)


def test_the_dead_time_helps_to_fix_the_level_before_a_step():
    u = 1.0 * (TIME >= 1)
    y = 2 * lag(u, delay=30) + 0.03 * noise(600) + 0.08 * (TIME == 0)
    assert_allclose(si.identify(si.Data(y=y, u=u)).dc_gain(), 2, atol=0.025)


def test_drift_in_a_step_test_is_not_taken_for_an_integrator():
    model = si.identify(si.Data(y=2 * lag(STEP) + 0.002 * TIME + 0.03 * noise(600), u=STEP))
    assert_allclose(model.dc_gain(), 2, rtol=0.03)
    assert "drifts by about 1." in said(model)


@pytest.mark.parametrize("estimator", [si.identify, si.subspace, si.state_space])
def test_a_plant_that_answers_at_once(estimator):
    u = binary(500, 5)
    model = estimator(si.Data(y=3 * u + 0.1 * noise(500), u=u))
    assert_allclose(model.step_response(20), 3, atol=0.1)


@pytest.mark.parametrize("size", [1.0, 0.1, 1e-3])
def test_feedback_round_an_unstable_plant_is_reported_however_quiet(size):
    r = binary(1000, 1)
    y = lfilter([0, 1], [1, -0.5], r) + lfilter([size], [1, -0.5], noise(1000))
    data = si.Data(y=y, u=r - 0.6 * y)
    model = si.identify(data)
    assert_allclose(model.poles(), [1.1], atol=0.05)
    assert "feedback:" in said(model)
    assert "explains little" not in said(model)
    assert "feedback:" in said(si.oe(data, nb=1, nf=1))
    assert si.check_data(data).feedback


def test_a_pi_loop_with_set_point_steps_is_reported():
    B, A = np.array([0, 0, 0, 0.2]), [1, -0.9]
    S, R = [0.66, -0.6], [1, -1]
    loop = np.polynomial.polynomial.polyadd(np.convolve(A, R), np.convolve(B, S))
    e = 0.02 * noise(600)
    u = lfilter(np.convolve(A, S), loop, STEP - (TIME >= 400) - e)
    model = si.identify(si.Data(y=lfilter(B, A, u) + e, u=u))
    assert "feedback:" in said(model)
    assert_allclose(model.dc_gain(), 2, rtol=0.03)


def test_feedthrough_with_a_jumping_input_is_not_feedback():
    u = STEP + 0.01 * noise(600, 2)
    assert not si.check_data(si.Data(y=u + lag(u) + 0.001 * noise(600), u=u)).feedback


def test_a_faint_negative_pole_converts_to_a_fraction_of_dead_time():
    model = si.Polynomial(A=np.poly([0.904837, -0.02]), B=[0, 0, 0, 0, 0.116471, 0.073854])
    with pytest.warns(si.IdentificationWarning, match="no continuous form"):
        continuous = model.to_continuous()
    assert_allclose(continuous.dc_gain(), model.dc_gain())
    assert_allclose(continuous.delay, 3.4, atol=0.05)
    assert_allclose(continuous.poles(), [-0.1], rtol=1e-4)
