"""`PID` and `GainSchedule` against the position form, and in closed loop."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import sysident as si
from sysident.control import MPC, PID, GainSchedule, simulate, tune_pid

P1 = si.Polynomial(A=[1, -0.9], B=[0, 0.1])
DOUBLED = si.Polynomial(A=[1, -0.9], B=[0, 0.2])


def moves(controller, r, y, **signals):
    return np.array([controller.step(*pair, **signals)[0] for pair in zip(r, y, strict=True)])


@pytest.mark.parametrize("level", [0.0, 1e5])
def test_it_equals_the_position_form_at_any_level(level):
    r, y = np.random.default_rng(0).normal(size=(2, 200))
    y[0] = 0.0
    pid = PID(2.0, 0.5, 3.0, dt=0.1, filter_time=0.4, b=0.6, c=0.3, u0=7.0)
    integral, derivative = (
        lfilter([0.05, 0.05], [1, -1], r - y),
        lfilter([1, -1], [0.5, -0.4], 0.3 * r - y),
    )
    expected = 7 + 2 * (0.6 * r - y) + 0.5 * integral + 3 * derivative
    assert_allclose(moves(pid, r + level, y + level), expected, atol=1e-8)


def test_the_forms_convert():
    assert PID.standard(2, 10, 1).parameters[:4] == pytest.approx((2, 0.2, 2, 0.1))
    assert PID.series(2, 10, 1).parameters[:3] == pytest.approx((2.2, 0.2, 2))
    assert PID.standard(-2).parameters[:3] == (-2, 0, 0)


@pytest.mark.parametrize("where", ["u_limits", "saturation"])
def test_the_integral_does_not_wind_up(where):
    limits = {where: (-1, 1)}
    pid = PID(2.0, 0.3, 0.5, u_limits=limits.get("u_limits"))
    reference = np.repeat([5.0, 0.5], [2000, 60])
    run = simulate(P1, pid, reference, saturation=limits.get("saturation"))
    assert np.abs(run.u).max() <= 1
    assert run.u[2000, 0] < 1
    assert abs(run.error[-1, 0]) < 0.01


def test_taking_over_from_manual_has_no_bump():
    run = simulate(P1, PID(5.0, 0.2, 2.0, c=1.0), 4.0, steps=600, manual=np.full(200, 3.0))
    assert run.u[200, 0] == pytest.approx(3.0 + 0.2)  # the integral's first increment alone
    assert run.y[-1, 0] == pytest.approx(4.0, abs=1e-4)


def test_swapping_the_model_at_steady_state_has_no_bump():
    pid = tune_pid(P1).controller(b=0.5)
    run = simulate(DOUBLED, pid, 3.0, steps=300)
    pid.retune(*tune_pid(DOUBLED, derivative=True).parallel[:3])
    assert pid.step(3.0, run.y[-1])[0] == pytest.approx(run.u[-1, 0], abs=1e-9)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1.7e308])
def test_a_bad_measurement_holds_the_input_and_leaves_no_trace(bad):
    pid, twin = PID(2.0, 0.5, 1.0), PID(2.0, 0.5, 1.0)
    before = moves(pid, [1.0] * 5, [0.2] * 5)
    assert pid.step(1.0, bad)[0] == before[-1]
    assert pid.status.startswith("held")
    assert pid.step(1.0, 0.2)[0] == moves(twin, [1.0] * 6, [0.2] * 6)[-1]


def schedule_of(kind):
    if kind == "pid":
        return GainSchedule([0, 1], [PID(2.0, 0.2, 1.0), PID(1.0, 0.1)])
    return GainSchedule([0, 1], [MPC(P1), MPC(DOUBLED)])


@pytest.mark.parametrize("kind", ["pid", "mpc"])
def test_moving_along_the_schedule_has_no_bump(kind):
    where = np.repeat([0.0, 1.0, 0.3], [400, 20, 20])
    run = simulate(P1, schedule_of(kind), 2.0, steps=440, schedule=where)
    assert_allclose(run.u[390:], 2.0, atol=1e-5)
    run = simulate(P1, schedule_of(kind), 2.0, steps=440, schedule=where, manual=np.full(405, 2.0))
    assert_allclose(run.u, 2.0, atol=1e-5)


def test_gains_interpolate_over_a_grid_and_stop_at_its_edge():
    points = [[1, 10], [0, 0], [1, 0], [0, 10]]
    for where, gain in [((0.25, 5), 3.0), ((9, -9), 3.0), ((1, 10), 6.0)]:
        schedule = GainSchedule(points, [PID(1 + 2 * a + 0.3 * b) for a, b in points])
        assert schedule.step(1.0, 0.0, schedule=where)[0] == pytest.approx(gain)
    by_output = GainSchedule([0, 4], [PID(1.0), PID(5.0)], by="output")
    assert by_output.step(2.0, 1.0)[0] == pytest.approx(2.0)


def test_a_missing_schedule_holds_the_input():
    schedule = schedule_of("pid")
    first = schedule.step(1.0, 0.0, schedule=0.5)
    assert schedule.step(1.0, 0.0, schedule=np.nan) == first
    assert "schedule" in schedule.status


@pytest.mark.parametrize("kind", ["plain", "pid", "mpc"])
def test_saving_and_resuming_changes_nothing(kind, tmp_path):
    controller = (
        PID(2, 0.5, 1, b=0.5, u_limits=(-1, None)) if kind == "plain" else schedule_of(kind)
    )
    r, y = np.random.default_rng(1).normal(size=(2, 30))
    moves(controller, r, y, schedule=0.4)
    si.save(controller, tmp_path / "c.json")
    resumed = moves(si.load(tmp_path / "c.json"), r, y, schedule=0.7)
    assert_allclose(resumed, moves(controller, r, y, schedule=0.7), rtol=1e-10)


def test_a_damaged_file_is_refused(tmp_path):
    si.save(PID(1.0, 1.0), path := tmp_path / "c.json")
    document = json.loads(path.read_text())
    document["content"]["memory"]["_wanted"] = "high"
    path.write_text(json.dumps(document))
    with pytest.raises(si.ReadError, match="damaged"):
        si.load(path)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: PID(1.0, -1.0), "same sign"),
        (lambda: PID(np.nan), "kp"),
        (lambda: PID([1, 2]), "one loop"),
        (lambda: PID(1.0, dt=0), "dt"),
        (lambda: PID.standard(1.0, 0.0), "ti"),
        (lambda: GainSchedule([0, 0], [PID(1), PID(2)]), "once"),
        (lambda: GainSchedule([[0, 0], [1, 1]], [PID(1), PID(2)]), "combination"),
        (lambda: GainSchedule([0, 1, 2], [PID(1), PID(2)]), "one row for each"),
        (lambda: GainSchedule([0, 1], [PID(1), PID(2, dt=2)]), "differ"),
        (lambda: GainSchedule([0], [tune_pid(P1)]), "controller()"),
        (lambda: schedule_of("pid").step(1.0, 0.0), "needs schedule="),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(si.ArgumentError, match=message):
        build()
