"""Awkward records and random equations: a right answer, or words that say why not."""

import warnings

import numpy as np
import pytest

import sysident as si
from sysident.greybox import Equations, PhysicalModel, fit, identifiability, regression

LAG = Equations({"x": "(k*u - x)/tau"}, ["x"], ["u"])
DRAIN = Equations({"x": "k*u - x*x/tau"}, ["x"], ["u"])
TRUTH = {"k": 2.0, "tau": 3.0}


def outcome(function, *arguments, **options):
    """The result, or None after an error or a warning of ours. Any other fails the test."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            return function(*arguments, **options)
        except si.SysidentError, si.IdentificationWarning:
            return None


def signals(equations):
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(0.5, 2, 12), 20)
    y = PhysicalModel(equations, TRUTH, initial=1).simulate(u, dt=0.15)[:, 0]
    return y + 0.002 * rng.normal(size=len(y)), u


def spoilt(y, u):
    rng = np.random.default_rng(1)
    holes = np.where(rng.random((2, len(y))) < [[0.8], [0.1]], np.nan, 1.0)
    yield from ((y[:n], u[:n]) for n in (1, 3, 5, 14))
    yield from [(y * holes[0], u), (y, u * holes[1]), (y, 0 * u), (y, 0 * u + 1), (0 * y, u)]
    yield from [(rng.normal(size=len(y)), u), (np.where(y == y[50], 1e9, y), u)]
    yield from [(1e200 * y, u), (y, 1e-200 * u)]


@pytest.mark.parametrize("equations", [LAG, DRAIN])
def test_a_spoilt_record_gives_the_truth_or_says_why_not(equations):
    answers = 0
    for y, u in spoilt(*signals(equations)):
        data = si.Data(y, u, 0.15)
        outcome(fit, data, equations, times=data.time, starts=1)
        if (model := outcome(fit, data, equations, starts=4)) is not None:
            answers += 1
            for name, error in model.standard_errors.items():
                assert model.parameters[name] == pytest.approx(TRUTH[name], abs=5 * error)
        if (found := outcome(regression, data, equations)) is not None:
            assert found == pytest.approx(TRUTH, rel=0.2)
    assert answers >= 2


@pytest.mark.parametrize(("sy", "su", "st"), [(1e12, 1e-12, 1), (1e-30, 1, 1e9), (-1, 1, 1e-12)])
def test_any_units_and_signs(sy, su, st):
    y, u = signals(DRAIN)
    data, truth = si.Data(sy * y, su * u, 0.15 * st), {"k": 2 * sy / su / st, "tau": 3 * st * sy}
    assert outcome(fit, data, DRAIN).parameters == pytest.approx(truth, rel=0.01, abs=0)
    assert outcome(regression, data, DRAIN) == pytest.approx(truth, rel=0.02, abs=0)


def test_a_runaway_after_the_last_measurement_does_not_count():
    time = np.arange(100) / 50
    data = si.Data(np.where(time < 0.8, 1, np.nan) / (1.01 - time), dt=1 / 50)
    assert fit(data, Equations({"x": "k*x*x"}, ["x"])).parameters["k"] == pytest.approx(1)


def random_formula(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(["a", "b", "0", "1", "x", "x", "z", "u", "u"])
    forms = ["({} + {})", "({} - {})", "{}*{}", "{}/({})", "({})**({})", "max({}, {})"]
    forms += [f"{name}({{}})" for name in ("exp", "log", "sqrt", "sign", "sin")]
    return rng.choice(forms).format(random_formula(rng, depth - 1), random_formula(rng, depth - 1))


def test_random_equations_fit_as_well_as_the_truth_or_say_why_not(draws=range(16)):
    answers = 0
    for rng in map(np.random.default_rng, draws):
        rates = {name: f"{random_formula(rng, 2)} - c*{name}" for name in "xz"}
        initial = [None, "zero"][rng.integers(2)]
        if (equations := outcome(Equations, rates, ["x"], ["u"], initial=initial)) is None:
            continue
        truth = {name: rng.uniform(0.5, 2) for name in equations.parameters}
        u, noise = np.repeat(rng.uniform(0.2, 2, 12), 5), 0.01 * rng.normal(size=60)
        y = PhysicalModel(equations, truth, initial=0 if initial else 1).simulate(u, dt=0.2)[:, 0]
        data = si.Data(np.where(np.abs(y) < 100, y, np.nan) + noise, u, 0.2)
        outcome(identifiability, equations, data, time_limit=0.1)
        assert np.isfinite(list((outcome(regression, data, equations) or {}).values())).all()
        if (model := outcome(fit, data, equations)) is not None:
            answers += 1
            assert np.isfinite(list(model.standard_errors.values())).all(), rates
            assert model.report.loss < 1.05 * np.mean(noise[~np.isnan(data.y[:, 0])] ** 2), rates
    assert answers
