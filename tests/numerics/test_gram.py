import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import butter, lfilter

from sysident.numerics.gram import lagged_factor, lagged_gram


def naive_rows(signals, blocks, runs):
    return np.array(
        [
            [signals[c, t - first - k] for c, first, count in blocks for k in range(count)] + [1.0]
            for start, stop in runs
            for t in range(start, stop)
        ]
    )


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10_000))
def test_gram_equals_the_product_of_explicit_rows(seed):
    rng = np.random.default_rng(seed)
    signals = rng.normal(size=(3, 1500))
    blocks = rng.integers(0, [3, 4, 11], size=(4, 3))
    runs = np.array([[15, 16], [20, 90], [100, 1500]])
    rows = naive_rows(signals, blocks, runs)
    assert_allclose(lagged_gram(signals, blocks, runs, ones=True), rows.T @ rows, atol=1e-9)


def test_factor_keeps_its_digits_on_low_pass_data():
    signals = lfilter(*butter(6, 0.02), np.random.default_rng(0).normal(size=(1, 5000)))
    blocks, runs = np.array([[0, 0, 8]]), np.array([[100, 5000]])
    expected = np.linalg.svd(naive_rows(signals, blocks, runs), compute_uv=False)
    found = np.linalg.svd(lagged_factor(signals, blocks, runs, ones=True), compute_uv=False)
    assert expected[-1] < 1e-9 * expected[0]
    assert_allclose(found, expected, rtol=1e-4)
