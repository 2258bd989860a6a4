"""The gradient laws against their one-line definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sysident as si
from sysident.recursive import LMS, Projection, StochasticApproximation

RNG = np.random.default_rng(0)
PHI, THETA = RNG.standard_normal((300, 3)), np.array([1.0, -2.0, 0.5])
ENERGY = (PHI**2).sum(axis=1)


@pytest.mark.parametrize(
    ("make", "steps"),
    [
        (lambda: Projection(3), 1 / ENERGY),
        (lambda: Projection(3, gain=0.4, regularisation=2.0), 0.4 / (2 + ENERGY)),
        (lambda: StochasticApproximation(3), 1 / ENERGY.cumsum()),
        (lambda: LMS(3, gain=0.05), np.full(300, 0.05)),
    ],
)
def test_each_law_matches_its_twin(make, steps):
    estimator = make()
    Y, theta = PHI @ THETA + np.sin(np.arange(300)), np.zeros(3)
    for phi, y, step in zip(PHI, Y, steps, strict=True):
        assert estimator.update(phi, y) == pytest.approx(y - phi @ theta)
        theta = theta + step * phi * (y - phi @ theta)
    assert_allclose(estimator.theta, theta, rtol=1e-11)


@pytest.mark.parametrize("gain", [0.3, 1.0, 1.9])
def test_the_projection_error_never_grows(gain):
    rows = PHI * 10.0 ** np.random.default_rng(1).integers(-6, 6, (300, 1))
    rows[::7] = 0
    path = Projection(3, gain=gain).run(rows, rows @ THETA, thetas=True).thetas
    distance = np.linalg.norm(path - THETA, axis=1)
    assert np.diff(distance).max() < 1e-14 and distance[-1] < 1e-3


def test_unstable_gains_are_refused_or_reported():
    with pytest.raises(si.ArgumentError, match="gain < 2"):
        Projection(3, gain=2.0)
    lms = LMS(3, gain=50.0)
    lms.run(PHI, PHI @ THETA)
    with pytest.warns(si.IdentificationWarning, match="diverged"):
        assert np.isfinite(lms.theta).all()
