"""MPC against cvxpy, published gains and closed forms."""

import copy

import numpy as np
import pytest

import sysident as si
from benchmarks import nonlinear_plants as plants
from benchmarks.predictive_oracles import move_gap
from sysident.control import MPC, programme, simulate

P1 = si.Polynomial(A=[1, -0.9], B=[0, 0.1])
P2 = si.Polynomial(A=[1, -1.5, 0.7], B=[0, 1, 0.5])
TUNING = {"horizon": 20, "moves": 5, "move_weight": 0.1}
pytestmark = pytest.mark.filterwarnings("error::sysident.IdentificationWarning")


def late(size, steps=300):
    return np.multiply.outer(np.arange(steps) >= steps // 3, size)


@pytest.mark.filterwarnings("ignore:this tuning")
@pytest.mark.parametrize("seed", range(8))
def test_plans_agree_with_cvxpy(seed):
    pytest.importorskip("cvxpy")
    assert move_gap(seed) < 1e-5


@pytest.mark.parametrize("controller", [MPC, si.control.GPC])
@pytest.mark.parametrize(
    ("moves", "row"),
    [
        (2, [0.025938, 0.087576, 0.098085, 0.051303, -0.053821]),
        (5, [0.055625, 0.142058, 0.057623, -0.018603, -0.003414]),
    ],
)
def test_the_gain_rows_of_the_unstable_plant(controller, moves, row):
    gain = controller(plants.unstable_plant(), 8, moves, move_weight=1.0).gain
    assert np.allclose(gain, [0, 0, 0, *row], atol=1e-6)


def test_no_offset_under_a_gain_error_and_a_load():
    run = simulate(P2.replace(B=[0, 1.2, 0.6]), MPC(P2, **TUNING), 1.0, steps=300, load=late(0.5))
    assert np.abs(run.error[[99, -1]]).max() < 1e-8


def test_an_impossible_output_limit_is_named():
    mpc = MPC(P1, u_limits=(-1, 1), y_limits=(2, None), **TUNING)
    run = simulate(P1, mpc, 0.0, steps=50)
    assert np.allclose(run.u, 1.0) and run.u.max() <= 1
    assert all("'y'" in status and "lower limit of 2" in status for status in run.status)


def test_a_possible_output_limit_is_kept_without_complaint():
    run = simulate(P2, MPC(P2, y_limits=(None, 0.8), **TUNING), 1.0, steps=100)
    assert 0.8 <= run.y.max() < 0.8001 and set(run.status) == {"ok"}


def test_a_swap_at_steady_state_has_no_bump():
    mpc, y, gain = MPC(P1, **TUNING), 0.0, 0.1
    for t in range(600):
        u, gain = mpc.step(1.0, y), 0.1 if t < 100 else 0.2
        y = 0.9 * y + gain * u[0]
    mpc.model = P1.replace(B=[0, 0.2], u0=3.0)
    assert abs(mpc.step(1.0, y) - u) < 1e-9 and abs(u - 0.5) < 1e-9


def test_a_swap_to_another_form_keeps_a_transient():
    plant = P2.replace(delay=3.0)
    kept, swapped = MPC(plant, **TUNING), MPC(plant, **TUNING)
    run = simulate(plant, kept, 1.0, steps=7)
    simulate(plant, swapped, 1.0, steps=7)
    swapped.model = plant.to_state_space()
    y = plant.simulate(np.append(run.u, 0))[-1]
    assert np.allclose(kept.step(1.0, y), swapped.step(1.0, y))


@pytest.mark.parametrize("gain", [0.8, 1.2])
def test_the_distillation_column(gain):
    run = plants.column_run(gain)
    assert np.abs(run.error[-1]).max() < 1e-6 and np.abs(run.u).max() <= 0.3
    assert np.abs(np.diff(run.u, axis=0, prepend=0)).max() == pytest.approx(0.02, abs=1e-15)


@pytest.mark.parametrize(
    ("numerator", "denominator", "delay"),
    [
        ([1], [3, 1], 30.0),
        ([0.1], [5, 1, 0], 2.0),
        ([0.01], [1, 0, 0], 0.0),
        ([1], [10, -1], 1.0),
        ([-8, 1], [50, 15, 1], 0.0),
        ([1], [9, 0, 1], 0.0),
        ([1, 1], [4, 1], 0.0),
    ],
)
def test_the_default_tuning_survives_model_error(numerator, denominator, delay):
    model = si.TransferFunction(numerator, denominator, delay=delay)
    plant = si.TransferFunction(1.25 * np.array(numerator), denominator, delay=1.1 * delay)
    run = simulate(plant, MPC(model, dt=1.0), 1.0, steps=900, load=late(0.3, 900))
    assert abs(run.error[-1, 0]) < 1e-4


@pytest.mark.parametrize("shape", [(1, 2), (2, 3), (2, 2)])
def test_integrators_on_every_path_leave_no_offset(shape):
    gains = np.array([[0.1, 0.05, 0.02], [-0.03, 0.08, 0.04]])[: shape[0], : shape[1]]
    delays = np.arange(gains.size, dtype=float).reshape(shape)
    model = si.TransferFunction(gains[..., None], np.tile([1.0, 0], (*shape, 1)), delay=delays)
    run = simulate(model, MPC(model, dt=1.0), 1.0, steps=900, load=late([0.2] * shape[1], 900))
    assert np.abs(run.error[-1]).max() < 1e-5


def test_units_and_offsets_do_not_matter():
    def run(u_unit, y_unit, level):
        column = plants.distillation_column().to_discrete(1.0).to_state_space()
        model = column.replace(B=column.B / u_unit, C=column.C * y_unit[:, None])
        model = model.replace(u0=level * u_unit, y0=level * y_unit)
        limits = {
            "u_limits": (model.u0 - 0.15 * u_unit, model.u0 + 0.15 * u_unit),
            "move_limits": (-0.02 * u_unit, 0.02 * u_unit),
            "y_limits": (None, model.y0 + 0.9 * y_unit),
        }
        result = simulate(model, MPC(model, **limits), model.y0 + y_unit * [1, 0.2], steps=60)
        return (result.u - model.u0) / u_unit

    plain = run(np.ones(2), np.ones(2), 0.0)
    assert np.allclose(plain, run(np.array([1e6, 1e-6]), np.array([1e-6, 1e6]), 1e5), atol=1e-5)


def test_a_measured_disturbance_and_its_preview():
    plant = si.Polynomial(A=[1, -0.9], B=[[[0, 0.1, 0], [0, 0, 0.1]]], inputs=["feed", "valve"])
    peaks = []
    for preview in (0, 20):
        mpc = MPC(plant, 20, 20, move_weight=1e-8, disturbances="feed")
        run = simulate(plant, mpc, 0.0, steps=90, disturbance=late(1.0, 90), preview=preview)
        peaks.append(np.abs(run.y).max())
    # The feed acts a sample sooner than the valve can, unless it is seen coming.
    assert np.allclose(peaks, [0.1, 0], atol=1e-4) and run.u[-1] == pytest.approx(-1)


def test_the_prediction_is_the_models_response_to_the_plan():
    plant = P2.replace(delay=2.0, u0=50.0, y0=80.0)
    mpc = MPC(plant, move_limits=0.1, **TUNING)
    mpc.step(np.linspace(80, 85, 10), 80.0)
    assert np.allclose(mpc.prediction, plant.simulate(np.pad(mpc.plan[:, 0], (0, 16), "edge"))[1:])


def test_state_feedback_has_no_offset():
    plant = P2.to_state_space()
    run = simulate(plant, MPC(plant, state_feedback=True), 1.0, steps=300, load=late(0.5))
    assert abs(run.error[-1, 0]) < 1e-9


def test_it_takes_over_without_a_bump_and_does_not_wind_up():
    run = simulate(P1, MPC(P1), 0.4, steps=30, manual=np.full(10, 0.4), initial="steady")
    assert np.allclose(run.u, 0.4)
    run = simulate(P1, MPC(P1), np.repeat([5.0, 0.5], 100), saturation=(-1, 1))
    assert run.u[100] < 1 and abs(run.error[-1, 0]) < 1e-6


def test_an_input_outside_its_limits_returns_at_once():
    mpc = MPC(P1, u_limits=(0, 1), move_limits=0.1, **TUNING)
    mpc.track(3.0, 3.0)
    assert (mpc.step(3.0, 3.0), mpc.status) == (pytest.approx(1.0), "ok")


def test_dropouts_and_wild_values_give_safe_moves_and_are_forgotten():
    rng, noise = np.random.default_rng(0), np.zeros(1500)
    noise[rng.integers(0, 100, 40)] = rng.choice([np.nan, 1e6, -1e30], 40)
    noise[[0, 50, 60]] = np.nan, 1e200, -1.7e308
    mpc = MPC(P2, u_limits=(-1, 1), move_limits=0.3, y_limits=(-3, 3))
    run = simulate(P2, mpc, 1.0, steps=1500, noise=noise)
    assert np.abs(run.u).max() <= 1 and np.abs(np.diff(run.u[:, 0])).max() <= 0.3 + 1e-15
    assert run.status[0].startswith("held") and abs(run.error[-1, 0]) < 1e-6


@pytest.mark.parametrize("demand", 10.0 ** np.arange(2, 24, 2))
def test_a_far_set_point_moves_the_input_the_right_way(demand):
    mpc = MPC(P1, u_limits=(-1, 1), move_limits=0.1, **TUNING)
    inputs = [mpc.step(sign * demand, 0.0).item() for sign in (1, 1, -1)]
    assert inputs == pytest.approx([0.1, 0.2, 0.1], abs=1e-6)


def test_a_warm_start_follows_an_input_that_is_pinned_and_freed():
    """DAQP takes equal limits for an equality, and must drop that when they part."""
    plant = si.StateSpace(np.diag([0.9, 0.8]), [[1, 0.3], [0.2, 1]], np.eye(2), dt=1.0)
    mpc, x = MPC(plant, move_limits=0.1, y_limits=(None, 2.0)), np.zeros(2)
    for low, high in np.repeat([(-1, 1), (0.05, 0.05), (-1, 1)], 4, axis=0):
        mpc.u_limits = [low, -0.3], [high, 0.3]
        cold = mpc.copy()
        u = mpc.step([3.0, 3.0], x)
        assert u == pytest.approx(cold.step([3.0, 3.0], x), abs=1e-8)
        x = plant.A @ x + plant.B @ u
    assert u[0] > 0.1


def test_a_failed_solve_holds(monkeypatch):
    monkeypatch.setitem(programme._SETTINGS, "iter_limit", 1)
    mpc = MPC(P1, u_limits=(-1, 1), u0=0.25, **TUNING)
    assert mpc.step(5.0, 0.0) == 0.25
    assert mpc.status == "held: the solver reached its iteration limit (DAQP exit flag -4)"


def test_it_resumes_after_saving_and_retuning(tmp_path):
    mpc = MPC(plants.distillation_column(), dt=1.0, u_limits=(-0.1, 0.1))
    mpc.retune(y_limits=(None, 0.5), move_weight=2.0)
    y = simulate(plants.distillation_column(1.1), mpc, [1.0, 0.0], steps=12).y[-1]
    si.save(mpc, tmp_path / "mpc.json")
    twins = [si.load(tmp_path / "mpc.json"), copy.deepcopy(mpc), mpc]
    moves = [[twin.step([1, 0], y) for _ in range(5)] for twin in twins]
    assert np.allclose(moves[:2], moves[2], atol=1e-9) and (twins[0].move_weight == 2).all()


def test_an_unstable_tuning_is_flagged():
    with pytest.warns(si.IdentificationWarning, match="does not stabilise"):
        MPC(si.Polynomial(A=[1, -0.5], B=[0, 1, 2]), horizon=1, moves=1, move_weight=0.0)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (P1, {"horizon": 3, "moves": 4}, "more than the horizon"),
        (P1, {"horizon": 10**6}, "past the limit"),
        (P1, {"horizon": 2.5}, "whole number"),
        (P1, {"moves": 0}, "moves"),
        (P1, {"move_weight": -1}, "at least 0"),
        (P1, {"output_weight": [1, 2]}, "shape"),
        (P1, {"output_weight": 0}, "nothing to control"),
        (P1, {"move_limits": (0.1, 0.2)}, "stay still"),
        (P1, {"move_limits": -1}, "move_limits"),
        (P1, {"y_limits": (1, 0)}, "y_limits"),
        (P1, {"softening": 1}, "below 1"),
        (P1, {"disturbances": "v"}, "names or 0-based"),
        (P1, {"disturbances": "u"}, "no input left"),
        (P1.replace(delay=30.0), TUNING, "dead time"),
        (P1.replace(B=[0, 0]), {}, "no output"),
        (P1.replace(A=[1, -50]), {"horizon": 500}, "overflows"),
        (si.TransferFunction([1], [1, 1]), {}, "dt="),
        ("model", {}, "linear model"),
    ],
)
def test_bad_settings_are_refused(model, settings, message):
    with pytest.raises(si.SysidentError, match=message):
        MPC(model, **settings)


def test_a_pole_that_the_tuning_leaves_near_one_counts():
    plant = si.StateSpace(np.diag([1.05, 0.5]), np.eye(2), [[1, 1], [1, 1.01]])
    assert np.abs(simulate(plant, MPC(plant), [1, 0], steps=2000).error[-1]).max() < 0.01
    with pytest.warns(si.IdentificationWarning, match="offset will linger"):
        MPC(P1, horizon=20, moves=5, move_weight=1e9)


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_an_output_that_no_input_is_left_to_hold_gives_no_warning(unit):
    plant = si.StateSpace(np.diag([0.9, 0.5]), [[1.0], [1.0]], np.diag([unit, 1.0]))
    assert MPC(plant).moves == 5
