"""The filter through gaps, against the joint Gaussian density of the measured outputs."""

import numpy as np
import pytest

from sysident.numerics.kalman import GapFilter, innovation_noise


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("gain", [0.0, 0.3])
def test_the_likelihood_is_that_of_the_measured_outputs(sparse, gain):
    rng, order, ny, count = np.random.default_rng(0), 12, 2, 25
    A = rng.normal(size=(order, order)) * (np.kron(np.eye(6), np.ones((2, 2))) if sparse else 1)
    A /= np.abs(np.linalg.eigvals(A)).max()
    C, K = rng.normal(size=(ny, order)), gain * rng.normal(size=(order, ny))
    covariance, state = np.array([[1.0, 0.4], [0.4, 2.0]]), rng.normal(size=order)
    y = rng.normal(size=(count, ny))
    y[rng.random(y.shape) < 0.3] = np.nan
    run = GapFilter(A, C, innovation_noise(K, covariance), np.zeros((count, order + ny)), y, state)

    sight = [C @ np.linalg.matrix_power(A, t) for t in range(count)]
    taps = [np.eye(ny), *(rows @ K for rows in sight)]
    by_noise = sum(np.kron(np.eye(count, k=-lag), taps[lag]) for lag in range(count))
    seen = ~np.isnan(y.ravel())
    joint = (by_noise @ np.kron(np.eye(count), covariance) @ by_noise.T)[np.ix_(seen, seen)]
    errors = (y.ravel() - np.vstack(sight) @ state)[seen]
    assert run.log_determinant == pytest.approx(np.linalg.slogdet(joint)[1])
    assert np.sum(run.innovations**2) == pytest.approx(errors @ np.linalg.solve(joint, errors))
