"""Linear structures: each start, physical units, noise, rivals and doubts."""

import warnings

import numpy as np
import pytest
from scipy.signal import lfilter, lsim

import sysident as si
from benchmarks import greybox_plants as plants
from sysident.greybox import Equations, PhysicalModel, fit
from sysident.greybox.affine import AffineFamily
from sysident.greybox.black_box import black_box
from sysident.greybox.hankel import WEIGHT, HankelLift
from sysident.greybox.magnitudes import Magnitudes
from sysident.greybox.problem import Problem

pytestmark = pytest.mark.filterwarnings("error::sysident.IdentificationWarning")
LAG = Equations({"x": "(k*u - x)/tau"}, ["x"], ["u"])


def lag_data(seed, samples=300, noise=0.0, x0=3.0):
    rng = np.random.default_rng(seed)
    u = plants.steps(rng, -1, 1, samples, 10)
    y = plants.held_response([[-0.2]], [[0.4]], [[1]], u, 1.0, x0)
    return si.Data(y + noise * rng.normal(size=y.shape), u)


@pytest.mark.parametrize("plant", [plants.servo, plants.spring_chain, plants.thermal_network])
@pytest.mark.parametrize("unit", [1e-3, 86400.0])
def test_physical_plants_in_si_units(plant, unit):
    case = plant(0, unit)
    model = fit(case.data, case.equations)
    assert model.parameters == pytest.approx(case.truth, rel=0.1)
    assert plants.is_success(case, model)
    assert model.report.details["certified"]


@pytest.mark.parametrize(("k", "channels", "noise"), [(10, 1, 0.0), (10, 1, 0.1), (16, 2, 0.0)])
def test_random_structures(k, channels, noise):
    case = plants.random_entries(1, k, channels, noise)
    with warnings.catch_warnings(action="ignore", category=si.IdentificationWarning):
        assert plants.is_success(case, fit(case.data, case.equations))


@pytest.mark.parametrize(
    "start",
    ["polynomial", "similarity", "difference-of-convex", "sum-of-squares", "random", "regression"],
)
def test_each_start_by_name(start):
    case = plants.servo(1, noise=0.0)
    model = fit(case.data, case.equations, start=start)
    assert model.parameters == pytest.approx(case.truth, rel=1e-6)
    assert model.report.details["start"] == start


def family_of(case):
    problem = Problem(case.data, case.equations)
    return AffineFamily(problem, black_box(problem), Magnitudes(problem))


def test_convex_starts_land_on_the_truth_with_no_polish():
    from sysident.greybox.hankel import difference_of_convex
    from sysident.greybox.similarity import sum_of_squares

    case = plants.random_entries(0, 2, n=2)
    family = family_of(case)
    truth = family.matrices(np.array([case.truth[k] for k in case.equations.parameters]))[0]
    for method in (difference_of_convex, sum_of_squares):
        np.testing.assert_allclose(family.at(method(family)), truth, atol=0.01)


def test_admm_agrees_with_a_convex_solver():
    import cvxpy

    lift = HankelLift(family_of(plants.random_entries(0, 3, n=2)))
    unknowns = cvxpy.Variable(len(lift.unknowns))
    Z = cvxpy.reshape(lift.offset + lift.lift @ unknowns, lift.shape, order="C")
    cost = cvxpy.sum_squares(lift.Y - unknowns[lift.fitted]) + WEIGHT * cvxpy.normNuc(Z)
    least = cvxpy.Problem(cvxpy.Minimize(cost)).solve(solver="CLARABEL")
    lift.convex_step(np.zeros(len(lift.offset)), 1000)
    unknowns.value = lift.unknowns
    assert cost.value == pytest.approx(least, rel=1e-5)


def test_the_relaxation_refuses_a_large_problem():
    case = plants.random_entries(0, 10)
    with pytest.raises(si.LimitError, match="moments"):
        fit(case.data, case.equations, start="sum-of-squares")


@pytest.mark.parametrize(("y_unit", "u_unit"), [(1e6, 1e-6), (1e-6, 1e6)])
def test_units_and_offsets_do_not_matter(y_unit, u_unit):
    data, equations = lag_data(0, noise=0.05), Equations({"x": "(k*u + c - x)/tau"}, ["x"], ["u"])
    plain = fit(data, equations).parameters
    moved = fit(si.Data((data.y + 1e5) * y_unit, data.u * u_unit), equations).parameters
    expected = {
        "k": plain["k"] * y_unit / u_unit,
        "c": (plain["c"] + 1e5) * y_unit,
        "tau": plain["tau"],
    }
    assert moved == pytest.approx(expected, rel=1e-4)


def test_first_order_hold_and_feedthrough():
    t, u = np.arange(200) * 0.5, np.random.default_rng(0).normal(size=200)
    y = lsim(([[-0.7]], [[2.0]], [[1.0]], [[0.3]]), u, t)[1]
    model = fit(si.Data(y, u, 0.5, hold="first"), Equations.from_matrices("a", "b", 1, "d"))
    assert model.parameters == pytest.approx({"a": -0.7, "b": 2, "d": 0.3}, rel=1e-7)
    np.testing.assert_allclose(model.simulate(u)[:, 0], y, atol=1e-7)


def test_several_runs_with_gaps():
    records = [lag_data(seed, 40, x0=5 * (-1) ** seed) for seed in range(4)]
    y, u = records[0].y.copy(), records[0].u.copy()
    y[::3], u[20] = np.nan, np.nan
    model = fit([si.Data(y, u), *records[1:]], LAG)
    assert model.parameters == pytest.approx({"k": 2, "tau": 5}, rel=1e-8)
    assert model.report.details["initial_states"][2:, 0] == pytest.approx([-5, 5, -5])


def test_two_rates():
    chain = Equations({"a": "-k1*a", "b": "k1*a - k2*b"}, ["a", "b"])
    t = np.arange(60.0)
    y = np.column_stack([np.exp(-0.3 * t), 1.5 * (np.exp(-0.1 * t) - np.exp(-0.3 * t))])
    y[t % 10 > 0, 1] = np.nan
    assert fit(si.Data(y), chain).parameters == pytest.approx({"k1": 0.3, "k2": 0.1}, rel=1e-7)


def test_rivals_are_reported_and_a_guess_chooses():
    chain = Equations({"a": "u - k1*a", "b": "a - k2*b"}, ["b"], ["u"])
    u = lag_data(0).u
    data = si.Data(plants.held_response([[-0.3, 0], [1, -0.1]], [[1], [0]], [[0, 1]], u, 1.0), u)
    with pytest.warns(si.IdentificationWarning, match="equally well"):
        model = fit(data, chain.replace(guess={"k1": 0.12, "k2": 0.2}))
    assert model.parameters == pytest.approx({"k1": 0.1, "k2": 0.3})
    assert model.rivals == [pytest.approx({"k1": 0.3, "k2": 0.1})]
    assert not fit(data, chain.replace(bounds={"k1": (0.2, None)})).rivals


def test_only_a_combination_is_claimed():
    with pytest.warns(si.IdentificationWarning, match=r"only D/R\*\*2 is identifiable"):
        model = fit(lag_data(0, noise=0.01), Equations({"x": "b*u - D/R**2*x"}, ["x"], ["u"]))
    assert model.combinations == pytest.approx({"D/R**2": 0.2}, rel=0.01)
    assert model.intervals()["D"] == (-np.inf, np.inf)
    assert model.standard_errors["b"] < 0.01


def test_a_wrong_structure_and_an_active_bound_say_so():
    with pytest.warns(si.IdentificationWarning, match="black-box model"):
        fit(lag_data(0, noise=0.01), Equations({"x": "(u - x)/tau"}, ["x"], ["u"]))
    with pytest.warns(si.IdentificationWarning) as caught:
        model = fit(lag_data(0, noise=0.01), LAG.replace(bounds={"tau": (1, 4)}))
    assert model.parameters["tau"] == 4
    assert "tau ended on a bound" in str(caught[0].message)


@pytest.mark.parametrize(("pole", "noise"), [(0.0, "auto"), (0.9, False)])
def test_standard_errors_match_the_scatter(pole, noise):
    scores = []
    for seed in range(30):
        data = lag_data(seed, 600)
        errors = lfilter([0.05], [1, -pole], np.random.default_rng(seed + 100).normal(size=600))
        model = fit(
            data.replace(y=data.y[:, 0] + errors),
            LAG,
            process_noise=noise,
            start="polynomial",
            starts=1,
        )
        scores.append((model.parameters["k"] - 2) / model.standard_errors["k"])
    assert 0.65 < np.std(scores) < 1.5


def test_process_noise_is_found_and_predicts():
    rng, data, a = np.random.default_rng(0), lag_data(0, 3000), np.exp(-0.2)
    disturbance = lfilter([0, 0.3 * np.sqrt((1 - a * a) / 0.4)], [1, -a], rng.normal(size=3000))
    data = data.replace(y=data.y[:, 0] + disturbance + 0.1 * rng.normal(size=3000))
    model = fit(data, LAG)
    assert model.parameters == pytest.approx({"k": 2, "tau": 5}, rel=0.1)
    assert [*model.process_noise, *model.measurement_noise] == pytest.approx([0.3, 0.1], rel=0.25)
    past, ahead = data[:200], model.predict(data, steps=3)
    np.testing.assert_allclose(model.forecast(past, 3, data.u[200:203])[2], ahead[202], atol=1e-6)
    assert si.compare(model, data, steps=1).rmse < 0.7 * si.compare(model, data).rmse


@pytest.mark.parametrize("noise", [0.0, 0.02])
def test_an_unstable_plant_under_feedback(noise):
    rng, a = np.random.default_rng(0), np.exp(0.1)
    x, y, u = 0.0, np.zeros(1000), np.zeros(1000)
    for t in range(1000):
        y[t] = x + noise * rng.normal()
        u[t] = rng.normal() - 0.6 * y[t]
        x = a * x + (a - 1) / 0.1 * u[t]
    model = fit(si.Data(y, u), Equations({"x": "a*x + b*u"}, ["x"], ["u"]))
    assert model.parameters == pytest.approx({"a": 0.1, "b": 1}, rel=0.03)


def test_an_integrating_model_has_the_methods_of_a_linear_one():
    model = PhysicalModel(plants.servo(0).equations, {"beta": 3, "tau": 0.5})
    assert sorted(model.poles().real) == sorted(model.linearise(1.0).poles().real) == [-2, 0]
    assert model.frequency_response([2.0]).item() == pytest.approx(3 / (2j * (1 + 1j)))


def test_growth_is_kept_only_if_the_data_insist():
    case = plants.random_entries(2064, 10, noise=0.1)  # its likeliest fit grows, to fit noise
    with pytest.warns(si.IdentificationWarning):
        assert plants.is_success(case, fit(case.data, case.equations))
    y = np.exp(0.02 * np.arange(100)) + 0.05 * np.random.default_rng(0).normal(size=100)
    model = fit(si.Data(y), Equations({"x": "a*x"}, ["x"]))
    assert model.parameters["a"] == pytest.approx(0.02, rel=0.02)


def test_bad_requests():
    data = lag_data(0)
    for call, message in [
        (lambda: fit(LAG, data), "the call is"),
        (lambda: fit(data[:3], LAG), "too few samples"),
        (lambda: fit(si.Data(data.y), LAG), "match by position"),
        (lambda: fit(data.replace(y=np.ones(300)), LAG), "constant"),
        (lambda: fit(data, LAG, start="dc"), "valid options"),
        (lambda: fit(data, LAG, process_noise=["z"]), "not a state"),
        (lambda: fit(data, LAG, start="regression", process_noise=True), "cannot fit process"),
        (lambda: fit(data, LAG, times=np.zeros(300)), "increasing"),
        (lambda: PhysicalModel(LAG, {"k": 1}), "tau"),
    ]:
        with pytest.raises(si.SysidentError, match=message):
            call()
