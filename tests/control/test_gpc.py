"""GPC on linear and kernel estimators, and on fixed models."""

import numpy as np
import pytest
from scipy.optimize import minimize

import sysident as si
from benchmarks import nonlinear_plants as plants
from sysident.control import GPC, simulate
from sysident.recursive import ARMAX, ARX, KernelNARX

P1 = si.Polynomial(A=[1, -0.9], B=[0, 0.1])
LEARNERS = [
    lambda: ARX(1, 1, forgetting=0.99),
    lambda: ARX(1, 1, differenced=True),
    lambda: ARMAX(1, 1, 1),
    KernelNARX,
    lambda: KernelNARX(differenced=True),
]


def test_with_the_true_model_it_moves_like_mpc():
    plant, settings = plants.unstable_plant(), {"move_weight": 1.0, "u_limits": (-1, 1)}
    runs = [
        simulate(plant, kind(plant, 8, 5, softening=0.7, **settings), np.repeat([5.0, -5.0], 40))
        for kind in (GPC, si.control.MPC)
    ]
    assert np.allclose(runs[0].u, runs[1].u, atol=1e-7) and np.isclose(runs[0].u.min(), -1)


def test_the_noise_polynomial_gives_the_optimal_predictor():
    plant, rng = si.Polynomial(A=[1, -0.9], B=[0, 0.1], C=[1, -0.5, 0.2]), np.random.default_rng(0)
    past = si.Data(y=rng.normal(size=80), u=rng.normal(size=80))
    gpc = GPC(plant, 6, 1)
    for y, u in zip(past.y[:-1], past.u[:-1], strict=True):
        gpc.track(y, u)
    u = gpc.step(0.0, past.y[-1])
    past = si.Data(y=past.y, u=np.append(past.u[:-1], u))
    assert np.allclose(gpc.prediction, plant.replace(D=[1, -1]).forecast(past, 6))


def test_a_nonlinear_plan_is_the_minimum_of_the_cost():
    model = si.NARXModel(
        [(0, 1), (1, 1)], [(0, 2), (1, 2), (1, 1), (0, 1)], [0.6, 1, 0.3, 0.2], nu=1
    )
    gpc = GPC(model, 5, 3, move_weight=0.5, softening=0.0, u_limits=(-1, 1), iterations=50)

    def cost(u):
        path = model.simulate(np.pad(u, (0, 3), "edge"))[1:]
        return np.sum((path - 2.0) ** 2) + 0.5 * np.sum(np.diff(u, prepend=0) ** 2)

    gpc.step(2.0, 0.0)
    best = minimize(cost, np.zeros(3), bounds=[(-1, 1)] * 3, tol=1e-14)
    assert np.allclose(gpc.plan[:, 0], best.x, atol=1e-5)


def test_it_leaves_a_point_of_zero_gain():
    cubic = si.NARXModel([(0, 1), (1, 1)], [(0, 2, 2), (1, 1, 1)], [0.5, 1.0], nu=1)
    run = simulate(cubic, GPC(cubic, u_limits=(-2, 2)), 2.0, steps=100, output_load=0.5)
    assert abs(run.error[-1, 0]) < 1e-6


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("gain", [0.1, -0.1])
def test_it_starts_knowing_nothing(learner, gain):
    plant = si.Polynomial(A=[1, -0.9], B=[0, gain], u0=50.0, y0=80.0)
    gpc = GPC(learner(), u_limits=(47, 53), move_limits=1.0, u0=50.0)
    run = simulate(plant, gpc, np.repeat([81.0, 79.0, 80.5], 70), noise=0.02)
    assert run.status[0].startswith("probing") and run.status[-1] == "ok"
    assert np.abs(run.error[-30:]).mean() < 0.03
    assert np.abs(run.u - 50).max() <= 3 and np.abs(np.diff(run.u[:, 0])).max() <= 1 + 1e-12


def test_two_inputs_and_outputs():
    B = [[[0, 0.2], [0, 0.1]], [[0, -0.1], [0, 0.3]]]
    plant = si.Polynomial(A=[[[1, -0.8], [0, 0.1]], [[0, 0], [1, -0.7]]], B=B)
    for learner in (ARX, KernelNARX):
        gpc = GPC(learner(1, 1, inputs=2, outputs=2), u_limits=(-5, 5))
        assert np.abs(simulate(plant, gpc, [1.0, -1.0], steps=150).error[-1]).max() < 1e-3


@pytest.mark.parametrize("integrated", [False, True])
def test_the_unstable_plant_needs_the_linear_part(integrated):
    exact = plants.unstable_score(None, 0, integrated)
    learners = plants.UNSTABLE_LEARNERS.items()
    ratios = {name: plants.unstable_score(new(), 0, integrated) / exact for name, new in learners}
    assert ratios.pop("RBF only") > 10
    assert ratios["x'x + 0.01 RBF"] < 1.05 and max(ratios.values()) < 1.2


def test_on_the_ph_tank_the_kernel_beats_least_squares():
    assert plants.ph_score(KernelNARX(), 0) < 0.7 * plants.ph_score(ARX(1, 1, forgetting=0.95), 0)


@pytest.mark.parametrize("learner", LEARNERS)
def test_it_holds_through_dropouts_and_resumes_after_saving(learner, tmp_path):
    noise = np.where(np.random.default_rng(1).random(150) < 0.15, np.nan, 0.0)
    noise[:2] = np.nan
    gpc = GPC(learner(), u_limits=(-3, 3), y_limits=(None, 5))
    run = simulate(P1, gpc, 1.0, steps=150, noise=noise)
    held = np.array([status.startswith("held") for status in run.status])
    assert (held == np.isnan(noise)).all() and not np.diff(run.u[:, 0])[held[1:]].any()
    assert abs(run.error[-1, 0]) < 1e-3
    si.save(gpc, tmp_path / "gpc.json")
    twin = si.load(tmp_path / "gpc.json")
    assert np.array_equal(twin.prediction, gpc.prediction)
    assert all(twin.step(0.5, y) == gpc.step(0.5, y) for y in (1.0, 0.9, 0.8))


@pytest.mark.parametrize("learner", LEARNERS)
def test_wild_measurements_give_moves_within_limits(learner):
    gpc, rng = GPC(learner(), u_limits=(-1, 1), y_limits=(-2, 2)), np.random.default_rng(2)
    simulate(P1, gpc, 0.5, steps=40)
    for y in rng.choice([0.0, 0.5, 1e3, -1e12, 1e99, 1e200, -1.7e308, np.inf, np.nan], 100):
        assert abs(gpc.step(0.5, y)[0]) <= 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: GPC(ARX(1, 1, nk=0)), "nk is 0"),
        (lambda: GPC(KernelNARX(nk=0)), "nk is 0"),
        (lambda: GPC(ARX(1, 0)), "nb must be"),
        (lambda: GPC(ARX(1, 1, nk=5), horizon=4), "first acts at lag 5"),
        (lambda: GPC(si.recursive.RLS(2)), "estimator on signals"),
        (lambda: GPC(P1.to_state_space()), "control.MPC"),
        (lambda: GPC(P1, iterations=0), "iterations"),
        (lambda: GPC(P1).retune(horizon=5), "valid options"),
    ],
)
def test_bad_settings_are_refused(build, message):
    with pytest.raises(si.ArgumentError, match=message):
        build()


def test_missing_samples_do_not_make_the_probing_grow():
    dropouts = np.where(np.arange(200) % 7 == 3, np.nan, 0.0)
    run = simulate(P1, GPC(ARX(1, 1), u_limits=(-5, 5)), 0.2, steps=200, noise=dropouts)
    probing = [status.startswith("probing") for status in run.status]
    assert np.abs(run.u[probing]).max() <= 0.5
    assert run.y[-1] == pytest.approx(0.2, abs=1e-3)
