"""PID tunings and margins of random plants, against the poles of the closed loop."""

import numpy as np
import pytest
from numpy.polynomial.polynomial import polyadd, polymul

import sysident as si
from tests.properties.subjects import outcome

EXTRA_POLES = {
    "lags": [],
    "integrating": [0],
    "two integrators": [0, 0],
    "unstable": [0.03],
    "oscillating": [-0.1 + 0.5j, -0.1 - 0.5j],
}


def radius(plant, kp, ki, kd, lag):
    """The largest closed-loop pole, for a PID that runs once a sample."""
    change, smoothing = [1, -1], [lag + 1, -lag]
    R = polymul(change, smoothing)
    S = polyadd(kp * R, ki / 2 * polymul([1, 1], smoothing))
    S = polyadd(S, kd * polymul(change, change))
    return np.abs(np.roots(polyadd(polymul(plant.A, R), polymul(plant.B, S)))).max()


@pytest.mark.parametrize("kind", EXTRA_POLES)
@pytest.mark.parametrize("seed", range(4))
def test_a_tuning_is_stable_and_the_margins_know_when_it_stops_being(kind, seed):
    rng = np.random.default_rng(seed)
    poles = [*-rng.uniform(0.2, 2, rng.integers(1, 3)), *EXTRA_POLES[kind]]
    plain = si.TransferFunction([1], np.poly(poles).real, delay=rng.uniform(0, 2)).to_discrete(1)
    gain, dt = rng.choice([-1, 1]) * 10.0 ** rng.integers(-30, 30), 10.0 ** rng.integers(-5, 5)
    model, units = plain.replace(B=gain * plain.B, dt=dt), [gain, gain * dt, gain / dt, 1 / dt]
    for method in ("simc", "lambda", "optimal", "auto"):
        tuning, said = outcome(si.control.tune_pid, model, method, derivative=bool(seed % 2))
        assert tuning is None or radius(plain, *np.multiply(tuning.parallel, units)) < 1
    assert tuning is not None, said
    for factor in (0.1, 3, 30):
        gains = np.multiply(tuning.parallel, [factor, factor, factor, 1])
        pid = si.control.PID(*gains[:3], dt=dt, filter_time=gains[3])
        assert si.control.margins(model, pid).stable == (radius(plain, *gains * units) < 1)


def test_two_integrators_that_rounding_has_split():
    for pole in np.linspace(0.9, 0.99, 12):
        model = si.Polynomial(np.poly([1, 1, pole]), [0, 1])
        tuning = si.control.tune_pid(model, max_sensitivity=2, derivative=True)
        assert radius(model, *tuning.parallel) < 1
