"""Recursive ARX under sensor noise, outliers and abrupt changes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import sysident as si
from sysident.recursive import ARX

A, B = np.poly([0.9, 0.8]), [0, 0.02]


def steps(count, seed=0):
    return np.repeat(np.random.default_rng(seed).normal(size=count // 10), 10)


def test_smoothing_is_least_squares_on_filtered_equations():
    u = steps(1000)
    y = lfilter(B, A, u) + 0.02 * np.random.default_rng(1).normal(size=1000)
    online = ARX(2, 1, smoothing=0.8, offset=False)
    online.run(y, u)
    rows = lfilter([1], np.poly([0.8, 0.8]), np.c_[-y[1:-1], -y[:-2], u[1:-1], y[2:]], axis=0)
    assert_allclose(online.theta, np.linalg.lstsq(rows[:, :3], rows[:, 3])[0], rtol=1e-6)
    assert_allclose(online.theta, [*A[1:], B[1]], rtol=0.02)
    assert_allclose(online.model.C, np.poly([0.8, 0.8]))


def test_smoothing_is_exact_from_a_moving_start_and_across_gaps():
    u = steps(400)
    y = lfilter(B, A, u)
    y[::37] = np.nan
    online = ARX(2, 1, smoothing=0.7)
    online.run(y[55:], u[55:])
    assert_allclose(online.theta, [*A[1:], B[1]], rtol=1e-6)


@pytest.mark.parametrize("settings", [{}, {"smoothing": 0.7}, {"differenced": True}])
def test_readings_taken_for_outliers_are_restored_when_the_plant_has_changed(settings):
    u = np.random.default_rng(0).normal(size=400)
    e = 1e-6 * np.random.default_rng(1).normal(size=400)
    y = lfilter(B, A, u * np.where(np.arange(400) < 300, 1, 2) + e)
    online = ARX(2, 1, robust=True, detect_changes=True, **settings)
    online.run(y, u)
    assert_allclose(online.theta, [*A[1:], 2 * B[1]], rtol=1e-4)


def test_smoothing_must_be_a_stable_pole():
    with pytest.raises(si.ArgumentError, match="smoothing"):
        ARX(1, 1, smoothing=1.0)
