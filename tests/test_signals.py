"""Test signals: their limits, spectra and independence."""

import numpy as np
import pytest
import scipy.signal

import sysident as si
from sysident.signals import chirp, multisine, prbs, steps

EVERY = [prbs, multisine, chirp, steps]


@pytest.mark.parametrize("signal", EVERY)
def test_limits_are_used_and_never_passed(signal):
    low, high = np.array([0.1, -3e6, 1e5]), np.array([0.7, 5e6, 1e5 + 1])
    u = signal(1200, channels=3, limits=(low, high))
    assert u.shape == (1200, 3)
    assert np.all((u >= low) & (u <= high))
    assert np.all(np.ptp(u, axis=0) > 0.9 * (high - low))
    assert signal(100).shape == (100,)


@pytest.mark.parametrize("signal", EVERY)
@pytest.mark.parametrize("n", [500, 1023, 3000])
def test_channels_are_uncorrelated(signal, n):
    correlation = np.corrcoef(signal(n, channels=3).T)
    assert np.abs(correlation - np.eye(3)).max() < 0.1


@pytest.mark.parametrize("signal", [prbs, multisine, steps])
def test_the_seed_alone_decides(signal):
    assert np.array_equal(signal(300), signal(300))
    assert not np.allclose(signal(300), signal(300, seed=1))


def test_prbs_has_the_two_valued_autocorrelation_of_a_maximum_length_sequence():
    u = prbs(255, seed=3)
    assert [u @ np.roll(u, lag) for lag in range(255)] == [255] + [-1] * 254


def test_prbs_holds_its_bits_and_repeats():
    u = prbs(31 * 4 * 2, hold=4, register=5)
    assert np.all(np.flatnonzero(np.diff(u)) % 4 == 3)
    assert np.array_equal(u[:124], u[124:])


def test_multisine_is_flat_in_its_band_and_silent_outside():
    u = multisine(3000, band=(2.0, 9.0), dt=0.1, periods=3)
    assert np.array_equal(u[:1000], u[2000:])
    amplitude, w = np.abs(np.fft.rfft(u[:1000])), 2 * np.pi * np.fft.rfftfreq(1000, 0.1)
    inside = (w >= 2) & (w <= 9)
    assert amplitude[inside] == pytest.approx(amplitude[inside].mean())
    assert amplitude[~inside].max() < 1e-9
    assert np.abs(u).max() / u.std() < 1.5  # Schroeder's phases give about 1.7, random ones 3


def test_multisine_channels_share_no_line():
    wanted = 2 * np.pi * np.array([1, 3, 10, 40]) / 400
    spectrum = np.abs(np.fft.rfft(multisine(400, frequencies=wanted, channels=2), axis=0))
    assert [np.flatnonzero(column > 1e-6).tolist() for column in spectrum.T] == [[1, 10], [3, 40]]


@pytest.mark.parametrize("sweep", ["log", "linear"])
def test_chirp_follows_scipy(sweep):
    t = 0.01 * np.arange(2000)
    method = {"log": "logarithmic", "linear": "linear"}[sweep]
    expected = scipy.signal.chirp(t, 0.2, 20, 10, method=method, phi=-90)
    u = chirp(2000, band=(0.4 * np.pi, 20 * np.pi), dt=0.01, sweep=sweep)
    assert u == pytest.approx(expected, abs=1e-3)


def test_steps_last_as_long_as_asked():
    lengths = np.diff(np.flatnonzero(np.diff(steps(2000, hold=(20, 50)))))
    assert 20 <= lengths.min() < lengths.max() <= 50


@pytest.mark.parametrize(
    ("signal", "options", "cause"),
    [
        (prbs, {"n": 0}, "n is 0"),
        (prbs, {"n": 10**12}, "GiB"),
        (prbs, {"limits": (1, 1)}, "low below high"),
        (prbs, {"limits": 3}, r"\(low, high\)"),
        (prbs, {"limits": ([0, 0], [1, 1])}, "shape"),
        (prbs, {"register": 60}, "limit"),
        (prbs, {"seed": -1}, "seed"),
        (multisine, {"band": (1, 4)}, "Nyquist"),
        (multisine, {"band": (0.001, 0.002)}, "widen the band"),
        (multisine, {"frequencies": [1e-4]}, "one cycle"),
        (multisine, {"periods": 3}, "multiple"),
        (chirp, {"band": (0, 1)}, "linear"),
        (chirp, {"sweep": "fast"}, "valid options"),
        (steps, {"hold": 100}, "shorter hold"),
        (steps, {"hold": (9, 3)}, "longest"),
    ],
)
def test_bad_requests_name_their_cause(signal, options, cause):
    with pytest.raises(si.SysidentError, match=cause):
        signal(**{"n": 100} | options)
