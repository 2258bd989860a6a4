"""Fits to frequency responses whose systems are known."""

import numpy as np
import pytest
from scipy.signal import freqz, lfilter

import sysident as si

W = np.geomspace(1, 1e5, 300)


def mode(frequency, damping, w=W):
    return frequency**2 / (frequency**2 - w**2 + 2j * damping * frequency * w)


def noise(size, count=300):
    return size * np.random.default_rng(0).normal(size=(count, 2)) @ [1, 1j]


def fit(gains, w=W, **options):
    return si.fit_frequency_response(si.FrequencyResponse(w, gains), **options)


@pytest.mark.parametrize("join", [np.add, np.multiply])
@pytest.mark.parametrize("size", [0, 0.03])
def test_modes_three_decades_apart(join, size):
    model = fit(join(mode(10, 0.02), mode(1e4, 0.02)) * (1 + noise(size)))
    poles = np.sort_complex(model.poles()[model.poles().imag > 0])[::-1]
    assert isinstance(model, si.TransferFunction) and model.order == 4
    assert np.abs(poles) == pytest.approx([10, 1e4], rel=0.01)
    assert -poles.real / np.abs(poles) == pytest.approx(0.02, rel=0.1)


def test_a_noise_floor_does_not_pull_the_fit():
    model = fit(mode(10, 0.1) + noise(1e-3))
    assert model.den == pytest.approx([1, 2, 100], rel=0.01)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_units_change_nothing(scale):
    gains = mode(10, 0.1) * (1 + noise(0.01))
    expected = fit(gains, order=2).frequency_response(W)
    assert fit(gains / scale, W * scale, order=2).frequency_response(W * scale) * scale == (
        pytest.approx(expected, rel=1e-4)
    )


def test_feedthrough_is_found():
    model = fit((1j * W + 10) / (1j * W + 100))
    assert (model.num, model.den) == (pytest.approx([1, 10]), pytest.approx([1, 100]))


def test_an_unstable_plant_gets_a_stable_model_and_a_warning():
    with pytest.warns(si.IdentificationWarning, match="may be unstable"):
        assert fit(1 / (1j * W - 100), order=2).is_stable()


def test_close_modes_stay_stable_as_a_state_space():
    w = np.linspace(95, 115, 400)
    model = fit(sum(mode(k, 0.001, w) for k in range(100, 110)), w, order=20, feedthrough=False)
    assert isinstance(model, si.StateSpace) and model.is_stable()
    assert np.sort(np.abs(model.poles()))[::2] == pytest.approx(np.arange(100, 110))


@pytest.mark.parametrize("shape", [(2, 3), (3, 2)])
def test_several_paths_share_poles(shape):
    lag = 1 / (1j * W + 3)
    paths = [mode(10, 0.1), 1e6 * lag, 0 * lag, lag + mode(10, 0.1), -lag, 1e-6 * mode(10, 0.1)]
    gains = np.column_stack(paths).reshape(-1, *shape)
    np.testing.assert_allclose(fit(gains).frequency_response(W), gains, rtol=1e-5, atol=1e-20)


@pytest.mark.parametrize("delay", [3.4, "estimate"])
def test_dead_time(delay):
    w = np.geomspace(0.003, 10, 80)
    model = fit(2 * np.exp(-3.4j * w) / (10j * w + 1), w, delay=delay)
    assert [model.dc_gain().item(), *model.poles(), model.delay.item()] == (
        pytest.approx([2, -0.1, 3.4], rel=1e-4)
    )


def test_a_sampled_response_gives_a_sampled_model(tmp_path):
    w = np.linspace(0, np.pi, 40)
    gains = freqz([0.3, 1, 0.5], [1, -1.5, 0.7], worN=w)[1]
    gains[7] = np.nan
    measured = si.FrequencyResponse(w[::-1] / 0.1, gains[::-1], dt=0.1, outputs=["T"])
    si.save(si.fit_frequency_response(measured), tmp_path / "m.json")
    model = si.load(tmp_path / "m.json")
    assert (model.dt, model.outputs) == (0.1, ("T",))
    assert [*model.A, *model.B] == pytest.approx([1, -1.5, 0.7, 0.3, 1, 0.5])


def test_from_a_record_by_way_of_its_spectrum():
    u, e = np.random.default_rng(0).normal(size=(2, 5000))
    data = si.Data(y=lfilter([0, 1, 0.5], [1, -1.5, 0.7], u) + 0.5 * e, u=u)
    model = si.fit_frequency_response(si.spectral_estimate(data))
    assert [*model.A, *model.B] == pytest.approx([1, -1.5, 0.7, 0, 1, 0.5], abs=0.03)
    assert si.compare(model, data).fit > 85


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: si.fit_frequency_response(W), "FrequencyResponse"),
        (lambda: fit(0 * W), "zero everywhere"),
        (lambda: fit(W[:5]), "shape"),
        (lambda: fit(W, -W), "at least 0"),
        (lambda: fit(W * np.inf), "infinite"),
        (lambda: fit(W[:3], W[:3], order=4), "too few frequencies"),
        (lambda: fit(W, order=500), "limit"),
        (lambda: fit(W, delay="auto"), "valid options"),
        (lambda: fit(W, delay=-1), "at least 0"),
        (lambda: si.FrequencyResponse(W, W, standard_error=-1), "at least 0"),
    ],
)
def test_bad_requests_name_their_cause(call, cause):
    with pytest.raises(si.SysidentError, match=cause):
        call()
