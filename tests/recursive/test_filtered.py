"""The continuous-time transfer function through state-variable filters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sysident as si
from sysident.recursive import TransferFunction

RNG = np.random.default_rng(0)
U = np.repeat(RNG.choice([-1.0, 1.0], (200, 2)), 20, axis=0)
NOISE = RNG.standard_normal(len(U))


@pytest.mark.parametrize(
    ("scale", "offset", "dt"), [(1, 0, 0.05), (1e6, 1e5, 0.05), (1e-6, 0, 50.0)]
)
def test_a_delayed_plant_with_a_zero_in_any_units(scale, offset, dt):
    y = si.TransferFunction([3, 1], [1, 3, 2], delay=0.2).simulate(U[:, 0], dt=0.05)
    data, speed = si.Data(y=scale * y + offset, u=U[:, 0] + offset, dt=dt), 0.05 / dt
    online = TransferFunction(2, 1, delay=4 * dt)
    online.run(data)
    powers = speed ** np.array([1, 2, 1, 2])
    assert_allclose(online.theta, powers * [3, 2, 3 * scale, scale], rtol=0.01)
    assert si.compare(online.model, data).fit[0] > 99.5


def test_two_inputs_and_two_outputs():
    plant = si.TransferFunction([[[1], [2]], [[-1], [0.5]]], [[[1, 1]], [[1, 2]]])
    online = TransferFunction(1, dt=0.05)
    online.run(plant.simulate(U, dt=0.05), U)
    assert_allclose(online.model.dc_gain(), plant.dc_gain(), rtol=2e-3)
    assert_allclose(online.theta[:2], [1, 2], rtol=2e-3)


def test_instruments_remove_the_bias_of_noise_despite_gaps():
    y = si.TransferFunction([2], [1, 3, 2]).simulate(U[:, 0], dt=0.05)[:, 0] + 0.1 * NOISE
    y[::23], y[1000:1010] = np.nan, np.nan
    misses = []
    for method in ("iv", "ls"):
        online = TransferFunction(2, dt=0.05, method=method)
        online.run(y, U[:, 0])
        misses.append(np.abs(online.theta / [3, 2, 2] - 1).max())
    assert misses[0] < 0.04 < 0.08 < misses[1]


def test_impossible_settings():
    with pytest.raises(si.ArgumentError, match="fewer than poles"):
        TransferFunction(1, 1)
    with pytest.raises(si.ArgumentError, match="too fast"):
        TransferFunction(1, cutoff=10.0).update(0.0, 0.0)
    with pytest.raises(si.ArgumentError, match="multiple of dt"):
        TransferFunction(1, delay=0.3).update(0.0, 0.0)
