"""The spectral estimate, against responses known in closed form."""

import numpy as np
import pytest
from scipy.signal import freqz, lfilter

import sysident as si

B, A = [0, 1, 0.5], [1, -1.5, 0.7]


def truth(w, b=B, a=A):
    return freqz(b, a, worN=w)[1]


def record(n=4000, noise=0.3, seed=0, u=None, b=B):
    rng = np.random.default_rng(seed)
    u = rng.normal(size=n) if u is None else u
    return si.Data(y=lfilter(b, A, u) + noise * rng.normal(size=len(u)), u=u)


def error(estimate, b=B):
    expected = truth(estimate.w * estimate.dt, b)
    return np.linalg.norm(estimate.response[:, 0, 0] - expected) / np.linalg.norm(expected)


def test_a_delay_lags():
    u = np.random.default_rng(0).choice([-1.0, 1.0], 1001)
    data = si.Data(y=u[:-1], u=u[1:])
    assert si.spectral_estimate(data, w=np.pi / 4).phase.item() == pytest.approx(-np.pi / 4, 1e-4)
    between = si.spectral_estimate(data).frequency_response([np.pi / 4]).item()
    assert between == pytest.approx(np.exp(-0.25j * np.pi), abs=1e-4)


def test_leakage_is_removed():
    assert error(si.spectral_estimate(record(noise=0)[500:])) < 1e-4


def test_standard_errors_cover_the_truth():
    estimates = [si.spectral_estimate(record(2000, seed=seed)) for seed in range(8)]
    inside = [
        np.abs(one.response[:, 0, 0] - truth(one.w)) < 1.73 * one.standard_error[:, 0, 0]
        for one in estimates
    ]
    assert 0.9 < np.concatenate(inside).mean() < 0.98


def test_coherence_and_noise_spectrum():
    estimate = si.spectral_estimate(record(20_000, noise=2.0).replace(dt=0.5))
    power = np.abs(truth(estimate.w * 0.5)) ** 2
    assert np.abs(estimate.coherence[:, 0] - power / (power + 4)).mean() < 0.06
    assert estimate.noise_spectrum.mean() == pytest.approx(4 * 0.5, rel=0.1)


def test_a_series_without_inputs_gives_its_spectrum():
    y = lfilter([1], [1, -0.5], np.random.default_rng(0).normal(size=20_000))
    estimate = si.spectral_estimate(si.Data(y))
    ratio = estimate.noise_spectrum[:, 0] / np.abs(truth(estimate.w, [1], [1, -0.5])) ** 2
    assert ratio.mean() == pytest.approx(1, rel=0.1)


def closed_loop(seed):
    """y = 1.1 y(t-1) + u(t-1) + e under u = r - 0.6 y."""
    r, e = np.random.default_rng(seed).normal(size=(2, 10_000))
    y = lfilter([0, 1], [1, -0.5], r) + lfilter([1], [1, -0.5], e)
    return si.Data(y=y, u=r - 0.6 * y, reference=r)


def test_the_reference_removes_the_bias_of_feedback():
    w = np.array([0.5, 1.0, 2.0])
    plant = truth(w, [0, 1], [1, -1.1])
    joint = [si.spectral_estimate(closed_loop(seed), w=w).response.ravel() for seed in range(30)]
    assert np.mean(joint, axis=0) == pytest.approx(plant, rel=0.04)
    with pytest.warns(si.IdentificationWarning, match="reacts to the outputs"):
        direct = si.spectral_estimate(closed_loop(0).replace(reference=None), w=w)
    assert np.abs(direct.response.ravel() / plant - 1).min() > 0.2


def test_a_constant_reference_is_no_help():
    with pytest.warns(si.IdentificationWarning) as caught:
        si.spectral_estimate(closed_loop(0).replace(reference=np.ones(10_000)))
    assert "0 references move" in str(caught[0].message)


def test_correlated_inputs_are_told_apart():
    rng = np.random.default_rng(0)
    u = rng.normal(size=(4000, 2)) @ [[1, 0.8], [0, 0.6]]
    y = np.column_stack([lfilter(B, A, u[:, 0]) + 3 * u[:, 1], lfilter([0, 0, 2], 1, u[:, 1])])
    y, w = y + 0.01 * rng.normal(size=y.shape), np.array([0.3, 2.0])
    expected = np.moveaxis([[truth(w), 3 + 0 * w], [0 * w, 2 * np.exp(-2j * w)]], 2, 0)
    assert si.spectral_estimate(si.Data(y, u), w=w).response == pytest.approx(expected, abs=1e-2)


def test_only_excited_lines_are_reported():
    lines = 2 * np.pi * np.array([3, 20, 70, 300]) / 1000
    data = record(u=si.signals.multisine(4000, frequencies=lines, periods=4), noise=0.01)
    estimate = si.spectral_estimate(data)
    assert estimate.w == pytest.approx(lines) and error(estimate) < 1e-3
    with pytest.warns(si.IdentificationWarning, match="not excited"):
        assert np.isnan(si.spectral_estimate(data, w=[lines[1], 2.9]).response[1])


def test_a_long_dead_time_is_followed():
    b = [0] * 40 + B
    assert error(si.spectral_estimate(record(2000, b=b)), b) < 0.03


def test_a_peak_narrower_than_the_band_keeps_its_height():
    a, (u, e) = (
        [1, -2 * 0.995 * np.cos(0.5), 0.995**2],
        np.random.default_rng(0).normal(size=(2, 2000)),
    )
    data = si.Data(lfilter([0, 1], a, u) + 0.1 * e, u)[1000:]
    peak = si.spectral_estimate(data, w=0.5).response.item()
    assert peak == pytest.approx(truth([0.5], [0, 1], a).item(), rel=0.02)


def test_gaps_and_several_experiments():
    data = record(6000)
    y, u = data.y.copy(), data.u.copy()
    y[np.random.default_rng(1).random(6000) < 0.2], u[[1500, 1503, 4000]] = np.nan, np.nan
    assert error(si.spectral_estimate(si.Data(y, u))) < 0.03
    assert error(si.spectral_estimate([record(500, seed=k)[100:] for k in range(10)])) < 0.03


def test_units_and_offsets_change_nothing():
    data = record(1000)
    plain = si.spectral_estimate(data)
    scaled = si.spectral_estimate(si.Data(1e6 * (data.y + 1e5), 1e-6 * (data.u + 1e5), dt=0.01))
    assert scaled.w == pytest.approx(100 * plain.w)
    assert scaled.response == pytest.approx(1e12 * plain.response, rel=1e-6)


def test_a_chosen_resolution_and_saving(tmp_path):
    estimate = si.spectral_estimate(record(1000), resolution=0.2).within(0.1, 1.0)
    assert np.ptp(estimate.bandwidth) == 0 and 0.1 <= estimate.w.min() < estimate.w.max() <= 1
    si.save(estimate, tmp_path / "f.json")
    np.testing.assert_equal(si.load(tmp_path / "f.json").to_dict(), estimate.to_dict())


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (record(15), {}, "too few samples"),
        (record(), {"w": [4.0]}, "Nyquist"),
        (record(), {"resolution": 1e-4}, "for this record"),
        (record().replace(u=np.ones(4000)), {}, "constant"),
        (si.Data(record().y, record().u * [1, 2]), {}, "move together"),
    ],
)
def test_bad_requests_name_their_cause(data, options, cause):
    with pytest.raises(si.SysidentError, match=cause):
        si.spectral_estimate(data, **options)
