"""`identify` on plants whose structure is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import sysident as si
from sysident.auto.stacking import stacked

pytestmark = pytest.mark.filterwarnings("ignore::sysident.IdentificationWarning")


def lag(u, gain, constant, delay=0):
    pole = np.exp(-1 / constant)
    return lfilter(np.r_[np.zeros(delay + 1), gain * (1 - pole)], [1, -pole], u)


def noisy(y, seed=99):
    return y + 0.1 * y.std(axis=0) * np.random.default_rng(seed).normal(size=y.shape)


@pytest.mark.parametrize(
    "poles",
    [
        [0.8],
        [0.7 + 0.4j, 0.7 - 0.4j],
        [0.9, 0.3 + 0.7j, 0.3 - 0.7j],
        [0.8 + 0.3j, 0.8 - 0.3j, 0.8j, -0.8j],
    ],
)
def test_finds_the_order_and_ranks_the_rest(poles):
    u = np.random.default_rng(1).normal(size=1000)
    model = si.identify(si.Data(y=noisy(lfilter([0, 1], np.poly(poles).real, u)), u=u))
    report = model.report
    assert model.order == len(poles)
    assert_allclose(np.poly(model.poles()).real, np.poly(poles).real, atol=0.02)
    assert [one.order for one in report.candidates if one.chosen] == [len(poles)]
    assert [one.fit for one in report.candidates] == sorted(
        (one.fit for one in report.candidates), reverse=True
    )
    assert_allclose(report.held_out.fit, 90, atol=1)  # 20 dB of noise
    assert report.warnings == ()


def test_coloured_noise_adds_no_states_to_the_plant():
    u, e = np.random.default_rng(2).normal(size=(2, 2000))
    model = si.identify(si.Data(y=lag(u, 2, 4) + lfilter([0.02], [1, 1.2, 0.7], e), u=u))
    assert model.order == 1
    assert_allclose(model.dc_gain(), 2, rtol=0.02)


def test_each_input_has_its_own_dead_time():
    u = np.random.default_rng(3).choice([-1.0, 1.0], (1000, 2))
    data = si.Data(y=noisy(lag(u[:, 0], 2, 5, 43) + lag(u[:, 1], -1, 2, 7)), u=u, dt=0.5)
    assert si.identify(data).delay.tolist() == si.estimate_delay(data).tolist() == [[21.5, 3.5]]
    assert not si.identify(data, max_delay=0).delay.any()


def test_each_path_has_its_own_dead_time():
    u = np.random.default_rng(4).choice([-1.0, 1.0], (1500, 2))
    gains, constants, delays = [[12.8, -18.9], [6.6, -19.4]], [[8, 11], [5, 7]], [[1, 12], [20, 3]]
    y = np.column_stack(
        [
            sum(lag(u[:, j], gains[i][j], constants[i][j], delays[i][j]) for j in (0, 1))
            for i in (0, 1)
        ]
    )
    data = si.Data(y=noisy(y) + 90, u=u + 5, outputs=["top", "bottom"], units={"top": "%"})
    model = si.identify(data)
    errors = model.standard_error(lambda moved: moved.dc_gain())
    assert model.delay.tolist() == delays
    assert_allclose(model.dc_gain(), gains, rtol=0.1)
    assert ((errors > 0.01) & (errors < 1)).all()
    assert (model.outputs, model.units) == (data.outputs, data.units)
    assert_allclose(si.compare(model, data).fit, model.report.held_out.fit, atol=1)


def test_an_input_with_no_effect_has_no_dead_time():
    u = np.random.default_rng(5).normal(size=(1000, 2))
    found = si.estimate_delay(si.Data(y=noisy(lag(u[:, 0], 1, 3, 9)), u=u))
    assert_allclose(found, [[9, np.nan]])


def test_feedthrough():
    u = np.random.default_rng(6).normal(size=500)
    model = si.identify(si.Data(y=noisy(lfilter([1, -1], [1, -0.5], u)), u=u))
    assert model.order == 1
    assert_allclose(model.impulse_response(3).ravel(), [1, -0.5, -0.25], atol=0.03)


def test_a_noisy_step_test_is_ranked_without_holding_out():
    u = np.r_[np.zeros(20), np.full(480, 10.0)]
    y = 25 + lag(u, 0.7, 60, 15) + 0.05 * np.random.default_rng(7).normal(size=500)
    model = si.identify(si.Data(y=y, u=u))
    assert "none could be held out" in model.report.held_out.method
    assert_allclose(model.step_response(300).ravel(), lag(np.ones(300), 0.7, 60, 15), atol=0.01)


def test_a_noisy_integrator_is_scored_by_prediction():
    u, e = np.random.default_rng(8).normal(size=(2, 1000))
    model = si.identify(si.Data(y=lfilter([0, 0.1], [1, -1], u) + 0.1 * e, u=u))
    assert model.report.held_out.steps == 10
    assert_allclose(model.step_response(51)[-1], 5, rtol=0.03)


def test_a_long_record_is_fitted_whole():
    u = np.random.default_rng(9).normal(size=60_000)
    u[:40_000] = 0  # the structure has to be chosen where the input moves
    shares = []
    model = si.identify(
        si.Data(y=noisy(lag(u, 2, 5)), u=u), progress=lambda share, _: shares.append(share)
    )
    assert (model.order, model.report.samples) == (1, 60_000)
    assert_allclose(model.dc_gain(), 2, rtol=0.01)
    assert shares == sorted(shares)
    assert any("stands still" in message for message in model.report.warnings)


def test_an_output_that_ignores_the_input_is_doubted():
    u, y = np.random.default_rng(10).normal(size=(2, 500))
    with pytest.warns(si.IdentificationWarning, match="explains little of 'y'"):
        si.identify(si.Data(y=y, u=u))


def test_a_search_past_the_limit_is_refused():
    u, y = np.random.default_rng(10).normal(size=(2, 500))
    with pytest.raises(si.LimitError, match="2,000"):
        si.identify(si.Data(y=y, u=u), max_delay=1e9)


def test_a_joined_model_too_wide_for_a_covariance_says_so():
    u, e = np.random.default_rng(0).normal(size=(2, 300))
    y = si.Polynomial(A=[1, -0.8], B=[0, 1]).simulate(u)[:, 0] + 0.1 * e
    part = si.identify(si.Data(y=y, u=u))
    model = stacked([part.replace(outputs=[f"y{k}"]) for k in range(80)])
    assert model.report.covariance is None and "no standard errors" in model.report.warnings[-1]
    np.testing.assert_allclose(model.simulate(u)[:, -1:], part.simulate(u))
