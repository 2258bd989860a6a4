"""Integration against SciPy, fits with no guess, and what a fitted model can do."""

import pickle
import warnings

import numpy as np
import pytest
from scipy.optimize import brentq

import sysident as si
from benchmarks import greybox_plants as plants
from sysident.greybox import Equations, PhysicalModel, fit

pytestmark = pytest.mark.filterwarnings("error::sysident.IdentificationWarning")
TANK = Equations({"h": "u - k*sqrt(h)"}, ["h"], ["u"])


def noisy(clean, share, seed=0):
    return clean + share * clean.std(axis=0) * np.random.default_rng(seed).normal(size=clean.shape)


def levels(low, high, samples, hold):
    return plants.steps(np.random.default_rng(0), low, high, samples, hold)


@pytest.mark.parametrize("pulse", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_michaelis_menten(seed, pulse):
    case = plants.michaelis_menten(seed, pulse=pulse)
    with warnings.catch_warnings(action="ignore", category=si.IdentificationWarning):
        assert plants.is_success(case, fit(case.data, case.equations))


@pytest.mark.parametrize("start", ["auto", "shooting", "random"])
def test_a_hidden_tank(start):
    case = plants.two_tanks(0)
    assert fit(case.data, case.equations, start=start).parameters == pytest.approx(
        case.truth, rel=0.05
    )


def test_helper_terms_change_nothing():
    u = levels(0.2, 1, 200, 20)
    data = si.Data(noisy(plants.solved(lambda h, v: v - 0.5 * h**0.5, [1.0], u, 1.0), 0.02), u)
    helped = fit(data, Equations({"h": "u - q"}, ["h"], ["u"], terms={"q": "k*sqrt(h)"}))
    assert helped.parameters == fit(data, TANK).parameters == pytest.approx({"k": 0.5}, rel=0.01)


@pytest.mark.parametrize("start", ["auto", "shooting"])
def test_many_cycles_of_an_oscillator(start):
    prey = Equations({"x": "a*x - x*z", "z": "-c*z + d*x*z"}, ["x"])
    x = plants.solved(
        lambda s, _: [1.5 * s[0] - s[0] * s[1], (0.8 * s[0] - 3) * s[1]],
        [1, 1],
        np.zeros(600),
        0.05,
    )
    model = fit(si.Data(noisy(x[:, 0], 0.02), dt=0.05), prey, start=start)
    assert model.parameters == pytest.approx({"a": 1.5, "c": 3, "d": 0.8}, rel=0.03)


def test_an_epidemic_has_a_rival_with_its_rates_swapped():
    def rates(x, _):
        return [-0.6 * x[0] * x[2], 0.6 * x[0] * x[2] - 0.3 * x[1], 0.3 * x[1] - 0.1 * x[2]]

    seir = Equations({"S": "-b*S*I", "E": "b*S*I - a*E", "I": "a*E - g*I"}, ["I"])
    infected = plants.solved(rates, [0.99, 0.01, 0.001], np.zeros(120), 1.0)[:, 2]
    with pytest.warns(si.IdentificationWarning, match="equally well"):
        model = fit(si.Data(infected), seir)
    assert sorted(one["a"] for one in [model.parameters, *model.rivals]) == pytest.approx(
        [0.1, 0.3], 1e-4
    )


def test_arrhenius_law_in_si_units():
    u = np.repeat([300.0, 320.0, 340.0], 60)
    rates = 2e6 * np.exp(-6500 / u)
    y = 50 * np.exp(-np.append(0, np.cumsum(rates[:-1])) * 3)
    equations = Equations({"x": "-k*exp(-E/u)*x"}, ["x"], ["u"])
    assert fit(si.Data(y, u, 3.0), equations).parameters == pytest.approx(
        {"k": 2e6, "E": 6500}, rel=1e-5
    )


def test_robertsons_stiff_kinetics_at_irregular_times():
    from scipy.integrate import solve_ivp

    def rates(_, x):
        first, second = 0.04 * x[0] - 1e4 * x[1] * x[2], 3e7 * x[1] ** 2
        return [-first, first - second, second]

    times = np.append(0, np.geomspace(1e-4, 1e4, 50))
    x = solve_ivp(rates, (0, 1e4), [1, 0, 0], "LSODA", times, rtol=1e-11, atol=1e-16).y.T
    equations = Equations(
        {"a": "-first", "b": "first - second", "c": "second"},
        ["a", "b"],
        terms={"first": "k1*a - k3*b*c", "second": "k2*b**2"},
        initial=[1, 0, 0],
    )
    truth = {"k1": 0.04, "k2": 3e7, "k3": 1e4}
    np.testing.assert_allclose(
        PhysicalModel(equations, truth).trajectory(times)["b"], x[:, 1], 1e-5
    )
    assert fit(si.Data(x[:, :2]), equations, times=times).parameters == pytest.approx(
        truth, rel=1e-4
    )


def test_a_nonlinear_constraint():
    def flow(x):
        return brentq(lambda z: z + 2 * z**3 - x, -9, 9, xtol=1e-14)

    u = levels(-1, 1, 100, 10)
    x = plants.solved(lambda x, v: v - 0.7 * flow(x[0]), [0.0], u, 0.5)
    equations = Equations({"x": "u - c*z"}, ["x"], ["u"], constraints={"z": "z + k*z**3 = x"})
    model = fit(si.Data(x, u, 0.5), equations)
    assert model.parameters == pytest.approx({"c": 0.7, "k": 2}, rel=1e-5)
    assert model.linearise(0.7).poles() == pytest.approx([-0.7 / 7], rel=1e-4)


def test_coulomb_friction():
    equations = Equations({"q": "v", "v": "(F - Fv*v - Fc*sign(v))/M"}, ["q"], ["F"])
    u = np.tile(np.repeat([60.0, -60, 90, -80], 50), 3)
    q = plants.solved(
        lambda x, F: [x[1], (F - 30 * x[1] - 10 * np.tanh(1e6 * x[1])) / 8], [0, 0], u, 0.01
    )
    model = fit(si.Data(noisy(q[:, 0], 0.002), u, 0.01), equations)
    assert model.parameters == pytest.approx({"Fv": 30, "Fc": 10, "M": 8}, rel=0.03)


def test_several_runs_with_missing_outputs():
    records = []
    for start in (0.5, 4.0, 2.0):
        u = levels(0.2, 1, 40, 10)
        y = plants.solved(lambda h, v: v - 0.5 * h**0.5, [start], u, 1.0)
        y[::4] = np.nan
        records.append(si.Data(y, u))
    model = fit(records, TANK)
    assert model.parameters["k"] == pytest.approx(0.5, rel=1e-6)
    assert model.report.details["initial_states"][:, 0] == pytest.approx([0.5, 4, 2], rel=1e-5)


def test_an_empty_tank_and_a_blow_up():
    h = PhysicalModel(TANK, {"k": 1}, initial=4).simulate(np.zeros(8), dt=1.0)[:, 0]
    np.testing.assert_allclose(h, np.maximum(2 - np.arange(8) / 2, 0) ** 2, atol=1e-6)
    runaway = PhysicalModel(Equations({"x": "x**2"}, ["x"], initial=[1]), {})
    np.testing.assert_allclose(runaway.trajectory([0, 0.5, 2])["x"], [1, 2, np.inf], 1e-7)


def test_a_fitted_model_is_like_any_other(tmp_path):
    case = plants.two_tanks(1, noise=0.001)
    train, test = case.data.split(0.7)
    model = fit(train, case.equations)
    found = si.compare(model, test)
    assert found.fit[0] > 99.5
    assert si.compare(model, test, initial=train).fit[0] > 99.5
    np.testing.assert_array_equal(model.simulate(test, initial=found.initial_state), found.y_hat)
    b, k1, k2 = (model.parameters[name] for name in ("b", "k1", "k2"))
    assert model.simulate([2, 2], initial="steady")[:, 0] == pytest.approx((2 * b / k2) ** 2)
    linear = model.linearise(2.0)
    assert sorted(linear.poles().real) == pytest.approx(
        sorted([-(k1**2) / (4 * b), -(k2**2) / (4 * b)])
    )
    assert model.standard_error(lambda m: m.parameters["b"]) == pytest.approx(
        model.standard_errors["b"]
    )
    si.save(model, tmp_path / "model.json")
    for copy in (si.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert str(copy) == str(model)
        np.testing.assert_array_equal(copy.simulate(test), model.simulate(test))
