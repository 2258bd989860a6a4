"""Linear models against closed forms, SciPy and python-control."""

import contextlib
import functools
import itertools

import control
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal
from scipy.linalg import block_diag

import sysident as si
from benchmarks.linear_plants import random_monic

P1 = si.Polynomial(A=[1, -0.9], B=[0, 0.1])
P2 = si.Polynomial(A=[1, -1.5, 0.7], B=[0, 1, 0.5])
P3 = si.TransferFunction([2], [10, 1], delay=3.4)
seeds = given(st.integers(0, 10_000))
quick = settings(max_examples=15, deadline=None, derandomize=True)


def random_polynomial(rng):
    a, c, d, f = (random_monic(rng, int(rng.integers(1, 4)), 0.9) for _ in range(4))
    b = np.r_[np.zeros(rng.integers(0, 5)), rng.normal(size=rng.integers(1, 5))]
    return si.Polynomial(a, b, c, d, f)


def random_state_space(rng, dt=1.0, **settings):
    A = rng.normal(size=(4, 4))
    A *= 0.9 / np.abs(np.linalg.eigvals(A)).max()
    B, C, D = rng.normal(size=(4, 2)), rng.normal(size=(3, 4)), rng.normal(size=(3, 2))
    return si.StateSpace(A if dt else A - np.eye(4), B, C, D, dt, **settings)


@quick
@seeds
def test_polynomial_simulates_and_predicts_like_its_filters(seed):
    rng = np.random.default_rng(seed)
    m, (u, e) = random_polynomial(rng), rng.normal(size=(2, 200))
    clean = signal.lfilter(m.B, np.convolve(m.A, m.F), u)
    data = si.Data(clean + signal.lfilter(m.C, np.convolve(m.A, m.D), e), u)
    h = signal.lfilter(m.C, np.convolve(m.A, m.D), np.eye(1, 3)[0])
    for form in (m, m.to_state_space(), m.to_state_space().to_polynomial()):
        assert_allclose(form.simulate(u)[:, 0], clean, atol=1e-7)
        assert_allclose((data.y - form.predict(data, initial="rest"))[:, 0], e, atol=1e-6)
    errors = data.y - m.predict(data, steps=3, initial="rest")
    assert_allclose(errors[:, 0], signal.lfilter(h, [1], e), atol=1e-7)


@quick
@seeds
def test_responses_agree_with_python_control(seed):
    rng = np.random.default_rng(seed)
    for dt in (0.5, None):
        m, w = random_state_space(rng, dt), np.array([0.1, 1.0, 3.0])
        peer = control.ss(m.A, m.B, m.C, m.D, dt or 0)
        assert_allclose(m.dc_gain(), peer.dcgain(), rtol=1e-9)
        expected = peer(np.exp(1j * w * dt) if dt else 1j * w).transpose(2, 0, 1)
        other = m.to_polynomial() if dt else m.to_transfer_function()
        assert_allclose(m.frequency_response(w), expected, rtol=1e-9)
        assert_allclose(other.frequency_response(w), expected, rtol=1e-7)
        square = m.replace(
            C=m.C[:2], D=None, outputs=None, y0=0, delay=0, K=None, noise_covariance=None
        )
        zeros = control.ss(square.A, square.B, square.C, square.D).zeros()
        assert_allclose(np.poly(square.zeros()), np.poly(zeros), rtol=1e-6)
        assert len(m.zeros()) == 0


@pytest.mark.parametrize("hold", ["zero", "first"])
def test_fractional_delays_match_a_finely_sampled_twin(hold):
    rng = np.random.default_rng(1)
    delay = np.array([[0.0, 1.3], [0.25, 2.0], [0.0, 0.65]])
    m, u = random_state_space(rng, None, delay=delay), rng.normal(size=(40, 2))
    u[0] = 0
    fine = np.arange(0, 39.001, 0.05)
    expected = np.zeros((40, 3))
    for i, j in np.ndindex(3, 2):
        late = fine - delay[i, j] + 1e-9
        v = (
            np.interp(late, np.arange(40), u[:, j])
            if hold == "first"
            else u[late.clip(0).astype(int), j]
        )
        path = (m.A, m.B[:, [j]], m.C[[i]], m.D[i, j])
        expected[:, i] += signal.lsim(path, v, fine, interp=hold == "first")[1][::20]
    assert_allclose(m.simulate(si.Data(expected, u, hold=hold)), expected, atol=1e-6)
    assert_allclose(m.to_discrete(1.0, hold=hold).simulate(u), expected, atol=1e-6)


def test_estimated_state_repeats_the_curve():
    u = np.random.default_rng(0).choice([-1.0, 1.0], 100)
    y = signal.lfilter([0, 0.1], [1, -0.9], u) + 5 * 0.9 ** np.arange(100)
    result = si.compare(P1, si.Data(y, u))
    assert_allclose(result.fit, 100)
    assert_allclose(P1.simulate(u, initial=result.initial_state), result.y_hat)


@pytest.mark.parametrize("model", [P2, P3, P2.replace(delay=7.0), P2.replace(delay=400.0)])
def test_state_carries_on_from_the_past(model):
    u = np.random.default_rng(0).normal(size=2000)
    past, rest = si.Data(model.simulate(u, dt=1.0), u).split(0.6)
    assert_allclose(model.simulate(rest, initial=past), rest.y, atol=1e-8)
    assert_allclose(model.forecast(past, 5, rest.u[:5]), rest.y[:5], atol=1e-8)


def test_horizon():
    model = si.Polynomial(A=[1, -0.9])
    data = si.Data(signal.lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=200_000)))
    variances = [np.var(data.y - model.predict(data, steps=k)) for k in (1, 2, 3)]
    assert_allclose(variances, [1, 1.81, 2.4661], rtol=0.015)
    assert_allclose(model.forecast(si.Data([1.0]), 3)[:, 0], [0.9, 0.81, 0.729])


def test_prediction_through_gaps_is_the_conditional_mean():
    rng = np.random.default_rng(2)
    model = si.Polynomial(A=[1, -0.8], C=[1, 0.5])
    H = signal.lfilter([1, 0.5], [1, -0.8], np.eye(12), axis=0)
    y, S = H @ rng.normal(size=12), H @ H.T
    y[[3, 4, 8]] = np.nan
    for steps in (1, 2):
        predicted = model.predict(si.Data(y), steps=steps, initial="rest")[:, 0]
        for t in range(steps, 12):
            k = np.flatnonzero(~np.isnan(y[: t - steps + 1]))
            assert_allclose(predicted[t], S[t, k] @ np.linalg.solve(S[np.ix_(k, k)], y[k]))


def test_operating_point():
    model = P2.replace(u0=50, y0=80)
    assert_allclose(model.simulate(np.full(20, 50)), 80)
    assert_allclose(model.simulate(np.full(300, 51))[-1], 87.5)
    assert_allclose(model.simulate(np.full(5, 51), initial="steady"), 87.5)


def test_exports_keep_the_impulse_response():
    for na, nb, nk in itertools.product(range(5), range(1, 5), range(5)):
        a, b = np.atleast_1d(np.poly([0.4] * na)), np.r_[np.zeros(nk), 1 : nb + 1]
        model, pulse = si.Polynomial(a, b), np.eye(1, 12)[0]
        expected = signal.lfilter(b, a, pulse)
        assert_allclose(model.impulse_response(12)[:, 0, 0], expected, atol=1e-12)
        assert_allclose(signal.dlsim(model.to_scipy(), pulse)[1][:, 0], expected, atol=1e-12)
        assert_allclose(
            control.forced_response(model.to_control(), inputs=pulse).outputs, expected, atol=1e-12
        )


def test_dead_time_is_exact_through_sampling_and_back(tmp_path):
    sampled = P3.to_discrete(1.0)
    assert_allclose(sampled.A, [1, -0.904837], atol=1e-6)
    assert_allclose(sampled.B, [0, 0, 0, 0, 0.116471, 0.073854], atol=1e-6)
    si.save(sampled.to_continuous(), tmp_path / "m.json")
    back = si.load(tmp_path / "m.json")
    assert_allclose([back.dc_gain()[0, 0], -1 / back.poles()[0], back.delay[0, 0]], [2, 10, 3.4])
    with pytest.warns(si.IdentificationWarning, match="dead time"):
        P3.to_scipy()


def test_conversion_of_integrators_and_negative_poles():
    double = si.StateSpace([[1, 1], [0, 1]], [0.5, 1], [1, 0]).to_continuous()
    assert_allclose(double.frequency_response([2.0]), -0.25, atol=1e-12)
    assert double.dc_gain() == np.inf
    with pytest.raises(si.ModelError, match="negative real pole"):
        si.Polynomial([1, 0.5], [0, 1]).to_continuous()
    with pytest.raises(si.ModelError, match="reduce"):
        si.Polynomial(B=[0, 1, 2, 3]).to_continuous()


def test_close_poles_stay_stable_through_every_conversion():
    # Coefficients in s can hold five such modes, but not ten: rounding alone makes those unstable.
    den = np.real(np.poly([w * (-0.001 + s * 1j) for w in range(100, 105) for s in (1, -1)]))
    assert np.roots(den).real.max() < 0
    blocks = [[[-0.001 * w, w], [-w, -0.001 * w]] for w in range(100, 110)]
    model = si.StateSpace(block_diag(*blocks), np.ones(20), np.ones(20), dt=None)
    sampled = model.to_discrete(0.001)
    for form in (sampled, sampled.to_continuous(), sampled.reduce(12), sampled.to_discrete(0.002)):
        assert form.is_stable()
    assert si.TransferFunction([den[-1]], den).to_discrete(0.001).is_stable()
    with pytest.raises(si.ModelError, match="too close"):
        sampled.to_polynomial()


def test_a_long_simulation_matches_scipy():
    rng = np.random.default_rng(0)
    A, B, C, D = 0.3 * rng.normal(size=(5, 5)), rng.normal(size=(5, 2)), *rng.normal(size=(2, 3, 5))
    model = si.StateSpace(A, B, C, D[:, :2], u0=[50, -3], y0=1e3, drift=0.1)
    u = model.u0 + rng.normal(size=(30_005, 2))
    expected = signal.dlsim(
        (A, np.c_[B, np.full(5, 0.1)], C, np.c_[D[:, :2], np.zeros(3)], 1),
        np.c_[u - model.u0, np.ones(len(u))],
    )[1]
    assert_allclose(model.simulate(u), expected + 1e3, rtol=1e-12)


def test_reduction_survives_coefficients_that_fade_to_nothing():
    tail = 0.01 * 0.05 ** np.arange(28)
    model = si.Polynomial(
        A=np.r_[1, -1.5, 0.7, tail], B=np.r_[0, 1, 0.5, 0.01 * 0.7 ** np.arange(28)]
    )
    assert_allclose(model.reduce(6).impulse_response(60), model.impulse_response(60), atol=1e-6)


def test_reduction_recovers_a_plant_from_its_impulse_response():
    response = P2.impulse_response(200)[:, 0, 0]
    reduced = si.Polynomial(B=np.r_[np.zeros(5), response]).reduce(2)
    assert_allclose(np.sort_complex(reduced.poles()), np.sort_complex(P2.poles()), atol=1e-8)
    assert_allclose(reduced.impulse_response(50)[5:, 0, 0], response[:45], atol=1e-8)
    assert_allclose(P2.reduce(1, match_gain=True).dc_gain(), 7.5)


def test_mimo_polynomial():
    model = si.Polynomial(A=[[[1, -0.5], [0, -0.2]], [[0], [1, -0.7]]], B=[[[0, 1]], [[0, 0, 1]]])
    u, y = np.random.default_rng(0).normal(size=30), np.zeros((30, 2))
    for t in range(1, 30):
        y[t] = (
            0.5 * y[t - 1, 0] + 0.2 * y[t - 1, 1] + u[t - 1],
            0.7 * y[t - 1, 1] + u[t - 2] * (t > 1),
        )
    assert_allclose(model.simulate(u), y, atol=1e-12)
    assert_allclose(np.sort(model.poles().real), [0.5, 0.7])


def test_a_missing_input_leaves_a_gap_and_nothing_else():
    u = np.random.default_rng(0).normal(size=100)
    y = P2.simulate(u)
    u[40] = np.nan
    result = si.compare(P2, si.Data(y, u))
    assert np.flatnonzero(np.isnan(result.y_hat)).tolist() == [40]
    assert_allclose(result.fit, 100)


def test_printing_gives_gain_time_constant_and_errors():
    rng = np.random.default_rng(0)
    u = rng.normal(size=2000)
    y = signal.lfilter([1], [1, -0.9], np.r_[0, 0.1 * u[:-1]] + 0.001 * rng.normal(size=2000))
    text = str(si.arx(si.Data(y, u, dt=2.0, inputs=["Q"], outputs=["T"]), 1, 1))
    assert "A(q) y(t) = B(q) u(t) + e(t)" in text
    assert "gain Q -> T: " in text
    line = next(line for line in text.splitlines() if "time constant" in line).split()
    assert abs(float(line[2]) + 2 / np.log(0.9)) < 4 * float(line[4]) < 0.5


def test_models_are_immutable():
    with pytest.raises(AttributeError, match="replace"):
        P1.dt = 2.0
    with pytest.raises(ValueError, match="read-only"):
        P1.A[1] = 0.0


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("pole", [-1.0, 0.0, 1.0, 1 - 1e-6, -1 + 1e-9])
def test_repeated_poles_give_a_model_or_a_named_error(pole):
    for count, other in itertools.product(range(2, 8), (0.5, -0.3, 0.999)):
        model = si.Polynomial(A=np.poly([pole] * count + [other]), B=[0, 1])
        for call in (model.to_continuous, functools.partial(model.reduce, count)):
            with contextlib.suppress(si.SysidentError):
                assert np.isfinite(call().poles()).all()
