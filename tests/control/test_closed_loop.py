"""The safety that every controller inherits, and closed-loop simulation."""

import numpy as np
import pytest
from scipy.signal import lfilter

import sysident as si
from sysident.control import Controller, simulate

P1 = si.Polynomial(A=[1, -0.9], B=[0, 0.1])


class Gain(Controller):
    def __init__(self, gain=2.0, **settings):
        super().__init__(1, 1, **settings)
        self.gain = gain

    def _decide(self, r, y):
        return self.gain * (r - y)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_bad_signal_holds_the_last_input_and_says_which(bad):
    controller = Gain(u_limits=(-1, 1))
    assert controller.step(0.25, 0.0) == 0.5
    for r, y, name in ((0.25, bad, "measurement"), (bad, 0.0, "set point")):
        assert controller.step(r, y) == 0.5
        assert controller.status.startswith("held") and name in controller.status
    assert (controller.step(9.0, 0.0), controller.status) == (1.0, "ok")


def test_a_law_that_overflows_holds_within_new_limits():
    controller = Gain(np.inf, u0=5.0)
    controller.u_limits = (None, 3)
    assert controller.step(1.0, 0.0) == 3.0 and controller.status.startswith("held")


@pytest.mark.parametrize("limits", [(1, 0), 3, (0, 1, 2), (np.nan, 1), ("a", 1), ([0, 0], 1)])
def test_bad_limits_are_refused(limits):
    with pytest.raises(si.ArgumentError, match="u_limits"):
        Gain(u_limits=limits)


@pytest.mark.parametrize("y", [[1.0, 2.0], "one", None, 1j, [[1.0], [2.0]]])
def test_a_wrong_measurement_raises_and_takes_no_step(y):
    controller = Gain()
    with pytest.raises(si.ArgumentError, match=r"^y "):
        controller.step(1.0, y)
    assert controller.samples == 0


def test_the_loop_equals_its_transfer_function():
    r, load = np.random.default_rng(0).normal(size=(2, 50))
    run = simulate(P1, Gain(), r, load=load)
    assert np.allclose(run.y[:, 0], lfilter([0, 0.1], [1, -0.7], 2 * r + load))
    assert np.allclose(run.u, 2 * run.error) and len(run.data) == 50


def test_a_function_a_linear_and_a_narx_plant_agree():
    narx = si.NARXModel([(0, 1), (1, 1)], [(0,), (1,)], [0.9, 0.1], nu=1)
    settings = {"steps": 30, "noise": 0.1, "saturation": (-1, 1.5), "output_load": 0.2}
    runs = [simulate(plant, Gain(), 1.0, **settings) for plant in (P1, narx)]
    runs.append(simulate(lambda x, u, t: 0.9 * x + 0.1 * u, Gain(), 1.0, initial=[0], **settings))
    assert all(np.allclose(run.y, runs[0].y) for run in runs)
    assert runs[0].u.max() == 1.5 < runs[0].command.max()


def test_a_continuous_plant_is_exact_at_the_samples():
    plant = si.TransferFunction([2], [10, 1], delay=3.4)
    run = simulate(plant, Gain(), 0.0, steps=20, dt=1.0, manual=np.ones(20))
    assert np.allclose(run.y[:, 0], 2 * (1 - np.exp(-np.maximum(run.time - 3.4, 0) / 10)))
    assert set(run.status) == {"tracking"}


def test_divergence_is_reported():
    with pytest.warns(si.IdentificationWarning, match="diverged"):
        run = simulate(P1, Gain(1e6), 1.0, steps=50)
    assert run.status[-1] == "diverged" and np.isnan(run.y[-1, 0])


@pytest.mark.parametrize(
    ("plant", "settings", "message"),
    [
        (P1, {}, "steps="),
        (P1, {"steps": 5, "dt": 2.0}, "sample times differ"),
        (P1, {"steps": 5, "noise": -1.0}, "noise"),
        (P1, {"steps": 5, "disturbance": 1.0}, "disturbance="),
        (lambda x, u, t: x, {"steps": 5}, "initial="),
        (lambda x, u, t: None, {"steps": 5, "initial": [0.0]}, "next state"),
    ],
)
def test_bad_simulations_are_refused(plant, settings, message):
    with pytest.raises(si.ArgumentError, match=message):
        simulate(plant, Gain(), 1.0, **settings)


@pytest.mark.parametrize(
    "make",
    [
        lambda: si.control.PID(2.0, 0.2),
        lambda: si.control.MPC(P1.replace(u0=45.0, y0=75.0)),
        lambda: si.control.GPC(si.recursive.ARX(1, 1)),
        si.control.SelfTuner,
    ],
)
def test_a_new_controller_takes_over_from_the_plants_operating_input(make):
    run = simulate(P1.replace(u0=50.0, y0=80.0), make(), 80.0, steps=100)
    assert np.abs(run.y - 80).max() < 1
