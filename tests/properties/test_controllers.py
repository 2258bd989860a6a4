"""Every controller holds a plant in any units, through bad readings and against its limits."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sysident as si
from tests.properties.subjects import CONTROLLERS, name_of

control = si.control
every = pytest.mark.parametrize("kind", CONTROLLERS, ids=name_of)
pytestmark = pytest.mark.filterwarnings("error")
NOISE = 1e-3 * np.random.default_rng(0).normal(size=500)


def build(kind, u_unit=1.0, y_unit=1.0, dt=1.0, offset=0.0, **learning):
    """A lag, and a controller for it whose input may move by 4."""
    gain, u0, y0 = y_unit / u_unit, offset * u_unit, offset * y_unit
    plant = si.Polynomial([1, -0.8], [0, 0.2 * gain], dt=dt, u0=u0, y0=y0)
    shared = {"u_limits": (u0 - 4 * u_unit, u0 + 4 * u_unit), "u0": u0}
    pids = [control.tune_pid(plant).controller(**shared) for _ in range(2)]
    if kind is control.PID:
        return plant, pids[0]
    if kind is control.GainSchedule:
        return plant, kind([y0, y0 + y_unit], pids, by="output")
    if kind is control.MRAC:
        model = si.TransferFunction([1], [4 * dt, 1], y0=y0)
        return plant, kind(model, dt=dt, gain=0.1 / (dt * gain * y_unit**2), **shared)
    online = si.recursive.ARX(1, 1, dt=dt, **learning)
    return plant, kind(plant if kind is control.MPC else online, **shared)


def outputs(plant, controller, reference=1.0, noise=NOISE):
    run = control.simulate(plant, controller, reference, steps=len(noise), noise=noise)
    low, high = controller.u_limits
    assert ((low <= run.u) & (run.u <= high)).all()
    return run.y[:, 0]


@every
@pytest.mark.parametrize("units", [(1e20, 1e-20, 1e-7, 0), (1e-20, 1e20, 1e7, 1e4)])
def test_units_change_nothing(kind, units):
    expected, (_, y_unit, _, offset) = outputs(*build(kind)), units
    found = outputs(*build(kind, *units), y_unit * (offset + 1), y_unit * NOISE)
    assert_allclose(found / y_unit - offset, expected, atol=0.01)
    assert_allclose(expected[-50:], 1, atol=0.02)


@every
@pytest.mark.parametrize("reading", [np.nan, 3.4e38, -1e300])
def test_bad_readings_are_ridden_through(kind, reading):
    noise = NOISE.copy()
    noise[[0, 1, 5, 9, 100, 101, 102, 400]] = reading
    assert_allclose(outputs(*build(kind), noise=noise)[300:], 1, atol=0.02)


@every
def test_a_spike_is_survived_with_a_robust_estimator(kind):
    noise = NOISE + 1e3 * (np.arange(500) == 100)
    assert_allclose(outputs(*build(kind, robust=True), noise=noise)[-50:], 1, atol=0.02)


@pytest.mark.parametrize("kind", [control.SelfTuner, control.Dual, control.GPC], ids=name_of)
@pytest.mark.parametrize("sample", [1, 8, 100])
@pytest.mark.parametrize("size", [100, 1e29])
def test_one_spike_teaches_nothing(kind, sample, size):
    noise = NOISE + size * (np.arange(500) == sample)
    assert_allclose(outputs(*build(kind), noise=noise)[90:], 1, atol=0.03)


def test_a_leap_that_lasts_is_believed():
    plant, controller = build(control.SelfTuner)
    outputs(plant, controller, noise=NOISE[:100])
    held = controller.u
    assert controller.step(1.0, 200.0) == held
    assert "leapt" in controller.status
    assert controller.step(1.0, 200.0) < held


@every
def test_a_set_point_out_of_reach_winds_nothing_up(kind):
    reference = np.repeat([1.0, 10.0, 1.0], [100, 250, 150])
    assert_allclose(outputs(*build(kind), reference)[-50:], 1, atol=0.02)


@every
def test_limits_that_leave_no_room_are_kept(kind):
    plant, controller = build(kind)
    controller.u_limits = (0.5, 0.5)
    assert_allclose(outputs(plant, controller)[-1], 0.5)


@every
def test_a_wild_signal_counts_as_missing_and_a_refused_one_not_at_all(kind):
    plant, controller = build(kind)
    outputs(plant, controller, noise=NOISE[:100])
    twin = copy.deepcopy(controller)
    for name in ("r", "y", "applied"):
        sound = {"r": 1.0, "y": 0.9, "applied": 0.7}
        for bad in ("1", 1j, np.ones((2, 2)), [[1], [1, 2]], {}):
            with pytest.raises(si.ArgumentError, match=name):
                controller.step(**sound | {name: bad})
        for wild in (np.inf, -3.4e38, np.ma.masked):
            expected = twin.step(**sound | {name: np.nan})
            assert_array_equal(controller.step(**sound | {name: wild}), expected)
            assert controller.status.startswith("held") == (name != "applied")
    assert_array_equal(outputs(plant, controller), outputs(plant, twin))


def test_wild_outputs_do_not_cancel():
    mpc = control.MPC(si.StateSpace(0.5 * np.eye(2), np.eye(2), np.eye(2)))
    assert not mpc.step([0, 0], [1e200, -1e200]).any()
    assert "the measurement" in mpc.status
