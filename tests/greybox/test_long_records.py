"""Long records are worked through a window at a time, with the same result in little memory."""

import tracemalloc

import numpy as np
import pytest
from scipy.signal import lfilter

import sysident as si
from sysident.greybox import (
    Equations,
    PhysicalModel,
    dynamics,
    linear_dynamics,
    output_error,
    trial,
)

pytestmark = pytest.mark.filterwarnings("ignore::sysident.IdentificationWarning")
PLANTS = {
    "integrating": {"states": {"x": "v", "v": "a*u - b*v"}},
    "nonlinear": {"states": {"x": "a*u - b*x*abs(x)"}},
    "friction": {"states": {"x": "a*u - x - b*sign(x)"}},
    "constrained": {"states": {"x": "a*u - z"}, "constraints": {"z": "z + z**3 = b*x"}},
}


def record(plant, samples, hold="zero"):
    rng = np.random.default_rng(0)
    equations = Equations(**PLANTS[plant], outputs=["x"], inputs=["u"], guess={"a": 2.2, "b": 0.4})
    u = np.repeat(rng.choice([-1.0, -0.6, 0.7, 1.0], samples // 20), 20)
    y = PhysicalModel(equations, {"a": 2, "b": 0.5}, initial=1, hold=hold).simulate(u, dt=0.1)[:, 0]
    y += lfilter([0.01], [1, -0.7], rng.normal(size=samples))
    y[rng.random(samples) < 0.1] = np.nan
    return si.Data(y, u, 0.1, hold=hold), equations


@pytest.mark.parametrize(
    ("plant", "noise"), [*((plant, False) for plant in PLANTS), ("integrating", True)]
)
def test_windows_change_nothing(plant, noise, monkeypatch):
    data, equations = record(plant, 300, "first")
    options = {"start": "guess", "process_noise": noise}
    whole = si.greybox.fit([data, data[100:]], equations, **options)
    for module in (dynamics, linear_dynamics, output_error):
        monkeypatch.setattr(module, "WINDOW", 64)
    monkeypatch.setattr(trial, "_MOST_KEPT", 0)
    cut = si.greybox.fit([data, data[100:]], equations, **options)
    for name, error in whole.standard_errors.items():
        assert cut.parameters[name] == pytest.approx(whole.parameters[name], abs=0.05 * error)
        assert cut.standard_errors[name] == pytest.approx(error, rel=0.02)


@pytest.mark.parametrize("samples", [200, 320, 680])
def test_a_noise_level_that_vanishes_does_not_stall_the_fit(samples):
    data, equations = record("integrating", samples, "first")
    every, one = (
        si.greybox.fit([data, data[100:]], equations, start="guess", process_noise=noise).report
        for noise in (True, ["x"])
    )
    assert every.aic <= one.aic + 2.1  # one more parameter, in a model that holds the other


def test_memory_is_a_few_times_the_data():
    si.greybox.fit(*record("nonlinear", 200), start="guess")  # compiles
    data, equations = record("nonlinear", 200_000)
    tracemalloc.start()
    try:
        model = si.greybox.fit(data, equations, start="guess")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model.parameters == pytest.approx({"a": 2, "b": 0.5}, rel=1e-3)
    assert peak < 5 * (data.y.nbytes + data.u.nbytes)
