"""Self-tuners: the textbook's examples, and supervision."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import sysident as si
from benchmarks.accuracy.adaptive import random_plant
from benchmarks.adaptive_plants import PLANTS, quiet_then_doubled, run_loop, square_wave
from sysident.control import SelfTuner, simulate
from sysident.recursive import ARMAX, ARX

POLES = np.roots([1, -1.3205, 0.4966])
CANCELLED, KEPT = [1, 0.8467, 2.6852, -1.0321, 1.6531], [1, 0.1111, 1.6422, -0.7471, 0.8951]
STEPS = square_wave(1000, 200)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({"cancel_zeros": True}, CANCELLED), ({"direct": True}, CANCELLED), ({}, KEPT)],
)
@pytest.mark.parametrize("supervised", [True, False])
def test_pole_placement_reaches_the_textbook_law(settings, expected, supervised):
    tuner = SelfTuner(ARX(2, 2), poles=POLES, integral=False, supervised=supervised, **settings)
    run_loop(tuner, *PLANTS["motor"], square_wave(200, 50))
    assert_allclose([*tuner.law.R, *tuner.law.S, *tuner.law.T], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("make", "direct"), [(lambda: ARX(1, 1), True), (lambda: ARMAX(1, 1, 1), False)]
)
def test_minimum_variance_tunes_itself_in_coloured_noise(make, direct):
    e = np.random.default_rng(0).standard_normal(10_000)
    tuner = SelfTuner(make(), design="minimum_variance", direct=direct)
    y = run_loop(tuner, [1, -0.9], [0, 3], 0 * e, e=lfilter([1, -0.3], 1, e)).y
    assert tuner.law.S[0] == pytest.approx(0.2, abs=0.015)
    assert y[500:].var() / e[500:].var() == pytest.approx(1.006, abs=0.007)
    assert np.square(lfilter([1, -0.3], [1, -0.9], np.eye(1, 500))).sum() == pytest.approx(
        2.895, 1e-3
    )


@pytest.mark.parametrize("plant", PLANTS)
@pytest.mark.parametrize("noise", [0.0, 0.02])
def test_a_rest_and_then_twice_the_gain(plant, noise):
    quiet = 100_000 if (plant, noise) == ("resonant", 0.02) else 2000
    peak, error, loop = quiet_then_doubled(SelfTuner(), plant, quiet, noise, seed=1)
    assert peak < (3.5 if plant == "inverse response" else 2) and error < 1e-4 + 4 * noise
    assert "kept the last design: the plant is unexcited" in loop.status[2500]


@pytest.mark.parametrize("plant", ["two lags", "unstable"])
def test_one_wild_reading_is_survived(plant):
    noise = 0.003 * np.random.default_rng(0).standard_normal(1000)
    noise[450] = -9999
    loop = run_loop(SelfTuner(u_limits=(-10, 10)), *PLANTS[plant], STEPS, noise=noise)
    assert_allclose(loop.y[[799, 899, 999]], [-1, 1, -1], atol=0.05)


@pytest.mark.parametrize("opens", [False, True])
def test_a_reversed_plant_is_learned_again(opens):
    gain = np.where(np.arange(1000) < 450, 1, -1)
    tuner = SelfTuner(ARX(2, 2, forgetting=0.99) if opens else None)
    loop = run_loop(tuner, *PLANTS["first order"], STEPS, gain=gain)
    assert any("lost stability" in status for status in loop.status) == opens
    assert np.abs(loop.y).max() < 2 and loop.y[-1] == pytest.approx(-1, abs=1e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ARX(2, 2, law="projection"),
        lambda: ARX(2, 2, law="stochastic", forgetting=0.9),
        lambda: ARX(2, 2, drift=1e-6),
        lambda: ARX(2, 2, differenced=True),
        lambda: ARMAX(2, 2, 1, forgetting=0.99),
    ],
)
def test_any_estimator_tracks_and_rejects_a_load(make):
    noise, load = 0.003 * np.random.default_rng(0).standard_normal(1000), np.arange(1000) > 650
    loop = run_loop(SelfTuner(make()), *PLANTS["resonant"], STEPS, e=0.2 * load, noise=noise)
    assert_allclose(loop.y[[799, 899, 999]], [-1, 1, -1], atol=0.03)


@pytest.mark.parametrize(("scale", "offset"), [(1e6, 0.0), (1e-6, 0.0), (1.0, 1e5)])
def test_units_and_offsets_do_not_matter(scale, offset):
    def response(scale, offset):
        plant = si.Polynomial(A=[1, -0.9], B=[0, 0.1 * scale**2], u0=offset, y0=offset)
        tuner = SelfTuner(u0=offset, u_limits=(offset - 5 / scale, offset + 5 / scale))
        run = simulate(plant, tuner, offset + scale * STEPS[:400], noise=0.002 * scale)
        return (run.y - offset) / scale

    assert_allclose(response(scale, offset), response(1.0, 0.0), atol=1e-5)


def test_a_model_that_cannot_be_used_is_explained():
    tuner = SelfTuner(ARX(2, 2), poles=POLES, direct=True)
    run_loop(tuner, *PLANTS["inverse response"], np.ones(100))
    assert tuner.status.startswith("probing") and "unstable zero" in tuner.status
    with pytest.raises(si.ModelError, match="no law yet"):
        _ = tuner.law
    deaf = run_loop(SelfTuner(u_limits=(0, 100)), [1], [0, 0], np.ones(500))
    assert "unexcited" in deaf.status[-1] and deaf.u.max() <= 32


def test_a_batch_model_needs_no_probing_and_a_takeover_has_no_bump():
    plant = si.Polynomial(A=[1, -0.9], B=[0, 0.1], u0=50, y0=80)
    run = simulate(plant, SelfTuner(ARX.from_model(plant)), 81.0, steps=60)
    assert not any("probing" in status for status in run.status)
    assert run.y[-1, 0] == pytest.approx(81, abs=1e-3)
    manual = np.append(50 + np.random.default_rng(0).choice([-1.0, 1.0], 60), np.full(200, 52.0))
    run = simulate(plant, SelfTuner(), 82.0, steps=300, manual=manual)
    assert_allclose(run.u[260:], 52, atol=1e-6)


@pytest.mark.parametrize("settings", [{}, {"poles": POLES, "direct": True}])
def test_a_saved_tuner_resumes_across_dropouts(settings, tmp_path):
    tuner = SelfTuner(ARX(2, 2, forgetting=0.99), u_limits=(-9, 9), **settings)
    noise = np.where(np.arange(200) % 17 == 0, np.nan, 0.001 * np.sin(np.arange(200) ** 2))
    loop = run_loop(tuner, *PLANTS["motor"], square_wave(200, 100), noise=noise)
    assert loop.y[-1] == pytest.approx(-1, abs=0.02)
    si.save(tuner, tmp_path / "c.json")
    twin = copy.deepcopy(si.load(tmp_path / "c.json"))
    assert_array_equal(*(run_loop(c, *PLANTS["motor"], STEPS[:99]).u for c in (tuner, twin)))


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (lambda: ARX(1, 1, 0), {}, "nk of at least 1"),
        (lambda: ARX(1, 1, inputs=2), {}, "GPC"),
        (lambda: si.recursive.RLS(2), {}, "recursive.ARX"),
        (lambda: ARX(1, 1), {"direct": True, "design": "linear_quadratic"}, "poles="),
        (lambda: ARX(1, 1), {"design": "pid"}, "valid options"),
    ],
)
def test_wrong_arguments(make, settings, message):
    with pytest.raises(si.ArgumentError, match=message):
        SelfTuner(make(), **settings)


def test_a_direct_tuner_needs_no_further_setting():
    loop = run_loop(SelfTuner(ARX(2, 2), direct=True), *PLANTS["resonant"], STEPS)
    assert_allclose(loop.y[[-101, -1]], [1, -1], atol=1e-3)


@pytest.mark.parametrize(
    ("seed", "trial"),
    [(0, 26), (0, 141), (2, 57), (3, 111), (7, 56), (150, 101), (151, 123), (152, 85)],
)
def test_awkward_plants_survive_twice_the_gain(seed, trial):
    rng = np.random.default_rng([seed, trial])
    r = np.concatenate([square_wave(600, 200), np.ones(700), -square_wave(800, 200)])
    plant, noise = random_plant(rng), (0, 0.003, 0.02)[trial % 3] * rng.standard_normal(len(r))
    y = run_loop(SelfTuner(), *plant, r, gain=1 + (np.arange(len(r)) >= 1100), noise=noise).y
    assert np.abs(y[700:]).max() < 2.5
    assert_allclose(y[[-101, -1]], r[[-101, -1]], atol=0.15)


@pytest.mark.parametrize("trial", [23, 48, 80, 94])
def test_a_plant_that_slows_is_not_left_oscillating(trial):
    rng = np.random.default_rng([150, trial])
    r = np.concatenate([square_wave(600, 200), np.ones(1400)])
    plant, noise = random_plant(rng), (0, 0.003, 0.02)[trial % 3] * rng.standard_normal(len(r))
    r[900:1400] = -square_wave(500, 200)
    gain = np.where(np.arange(len(r)) < 800, 1, 0.4)
    y = run_loop(SelfTuner(), *plant, r, gain=gain, noise=noise, slowed=(800, 1.7)).y
    assert np.abs(y[700:]).max() < 3 and np.abs(y[-200:] - 1).max() < 0.1


def test_what_compiled_code_trusts_cannot_be_replaced():
    tuner = SelfTuner()
    for owner, name in [
        (tuner, "estimator"),
        (tuner.estimator, "bank"),
        (si.recursive.RLS(2), "n"),
    ]:
        with pytest.raises(AttributeError):
            setattr(owner, name, 9)


def test_a_noise_model_stays_stable_while_clean_signals_grow():
    loop = run_loop(SelfTuner(ARMAX(2, 2, 1)), [1, -1.5, 0.7], [0, 1e-3, 5e-4], STEPS)
    assert np.abs(loop.y).max() < 2
