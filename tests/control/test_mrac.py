"""Model-reference control against the textbook's examples."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sysident as si
from benchmarks.adaptive_plants import run_loop, square_wave
from sysident import TransferFunction
from sysident.control import MRAC, simulate

PLANT, MODEL = TransferFunction([0.5], [1, 1]), TransferFunction([2], [1, 2])
ROHRS = TransferFunction([458], np.polymul([1, 1], [1, 30, 229]))


def drive(plant, mrac, r, **signals):
    sampled = plant.to_discrete(mrac.dt)
    return run_loop(mrac, sampled.A.tolist(), sampled.B.tolist(), r, **signals)


@pytest.mark.parametrize(("rule", "theta"), [("mit", [3.248, 1.248]), ("lyapunov", [3.191, 1.191])])
def test_the_first_order_example(rule, theta):
    mrac = MRAC(MODEL, dt=0.01, rule=rule)
    drive(PLANT, mrac, square_wave(10_000, 2000))
    assert_allclose(mrac.theta, theta, atol=0.006)
    drive(PLANT, fast := MRAC(MODEL, dt=0.01, rule=rule, gain=5.0), square_wave(20_000, 500))
    assert_allclose(fast.theta, [4, 2], atol=0.04)


@pytest.mark.parametrize(
    ("rule", "step", "stable"),
    [("mit", 3.1, True), ("mit", 3.2, False), ("normalised_mit", 30, True)],
)
def test_the_mit_rule_is_stable_only_for_small_signals(rule, step, stable):
    plant = TransferFunction([1], [1, 1, 1])
    mrac = MRAC(plant, dt=0.01, rule=rule, structure="feedforward", gain=0.1)
    error = np.abs(drive(plant, mrac, np.full(30_000, step)).y - step)
    assert (error[-2000:].max() < error[3000:5000].max()) == stable


def rohrs(seconds, **guards):
    """The time at which k_y = -θ₂ passes its limit, if it does, and the largest output."""
    mrac = MRAC(TransferFunction([3], [1, 3]), dt=0.002, theta0=[1.14, 0.65], **guards)
    gains, step = [], mrac.step
    mrac.step = lambda r, y: (gains.append(mrac.theta[1]), step(r, y))[1]
    t = np.arange(0, seconds, 0.002)
    y = drive(ROHRS, mrac, 0.3 + 1.85 * np.sin(16.1 * t)).y
    return next(iter(t[np.array(gains) > 17.03]), None), np.abs(y).max()


def test_rohrs_example_fails_with_leakage_and_survives_with_bounds():
    assert rohrs(25)[0] == pytest.approx(20.4, abs=0.5)
    assert rohrs(60, leakage=0.05)[0] is not None
    assert rohrs(100, bounds=(-10, 10))[1] < 5


def test_state_feedback_finds_the_matching_gains():
    plant = si.StateSpace([[0, 1], [1, -1]], [[0], [-2]], [[1, 0]], dt=None)
    model = si.StateSpace([[0, 1], [-4, -4]], [[0], [4]], [[1, 0]], dt=None)
    mrac = MRAC(model, dt=0.02, structure="state", plant=plant, gain=10.0)
    simulate(plant, mrac, square_wave(8000, 300))
    assert_allclose(mrac.theta, [-2, -2.5, -1.5], atol=0.1)


def test_output_feedback_follows_the_model_for_an_unstable_second_order_plant():
    plant = TransferFunction([1, 2], [1, 1, -1])
    mrac, r = MRAC(MODEL, dt=0.01, plant=plant, gain=5.0), square_wave(30_000, 700)
    error = drive(plant, mrac, r).y - MODEL.simulate(r, dt=0.01)[:, 0]
    assert len(mrac.theta) == 4 and np.abs(error[-1400:]).max() < 0.02


def test_mismatches_are_explained():
    second = TransferFunction([1], [1, 2, 1])
    with pytest.raises(si.ArgumentError, match=r"relative degree 3 .* has 1"):
        MRAC(MODEL, dt=0.01, plant=ROHRS)
    with pytest.raises(si.ArgumentError, match="structure='state'"):
        MRAC(second, dt=0.01)
    with pytest.raises(si.ArgumentError, match="90°"):
        MRAC(TransferFunction([1, 10], [1, 2, 1]), dt=0.01)
    with pytest.raises(si.ArgumentError, match="unstable zero"):
        MRAC(MODEL, dt=0.01, plant=TransferFunction([1, -1], [1, 2, 1]))
    with pytest.raises(si.ArgumentError, match="sample time"):
        MRAC(MODEL)


def test_a_dead_zone_stops_noise_from_moving_the_gains():
    mrac = MRAC(MODEL, dt=0.02, theta0=[4, 2], dead_zone=0.3)
    drive(PLANT, mrac, np.ones(2000), noise=0.05 * np.random.default_rng(0).standard_normal(2000))
    assert_array_equal(mrac.theta, [4, 2])


def test_a_stopped_actuator_does_not_wind_up_the_gains():
    mrac = MRAC(MODEL, dt=0.02, theta0=[4, 2], u_limits=(-1, 1))
    assert drive(PLANT, mrac, np.ones(10_000)).u.max() == 1
    assert_allclose(mrac.theta, [4, 2], atol=0.05)


def test_takeover_has_no_bump_and_dropouts_do_no_harm():
    plant, model = PLANT.replace(u0=50, y0=80), MODEL.replace(y0=80)
    mrac = MRAC(model, dt=0.05, gain=5.0, u0=50)
    noise = np.where(np.arange(6000) % 7 == 3, np.nan, 0.0)
    r = 80 + np.append(np.ones(400), square_wave(5600, 200))
    run = simulate(plant, mrac, r, manual=np.full(300, 52.0), noise=noise)
    assert abs(run.u[300, 0] - 52) < 0.25
    assert_allclose(mrac.theta, [4, 2], atol=0.4)


def test_a_saved_controller_resumes(tmp_path):
    mrac = MRAC(MODEL, dt=0.05, rule="mit", order=2, leakage=0.01, u_limits=(-3, 3))
    drive(PLANT, mrac, square_wave(200, 80))
    si.save(mrac, tmp_path / "c.json")
    twin = copy.deepcopy(si.load(tmp_path / "c.json"))
    assert_array_equal(*(drive(PLANT, one, square_wave(100, 80)).u for one in (mrac, twin)))
    assert twin.model_output == mrac.model_output != 0
