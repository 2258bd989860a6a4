"""Every function of a record gives a sound result on awkward ones, or names the cause."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import sysident as si
from tests.properties.subjects import (
    ON_RECORDS,
    awkward_records,
    name_of,
    on_record,
    outcome,
    record,
)

every = pytest.mark.parametrize("function", ON_RECORDS, ids=name_of)


def test_the_search_finds_the_estimators():
    assert {si.identify, si.switched, si.time_varying, si.spectral_estimate} <= set(ON_RECORDS)


@every
def test_awkward_records(function, seed=0):
    for name, (data, hopeless) in awkward_records(seed).items():
        result, said = outcome(on_record, function, data)
        assert said or not hopeless, name
        assert result is None or str(result)
        if isinstance(result, si.Model):
            part = data[: len(data) // 3] if isinstance(result, si.TimeVaryingModel) else data
            score, remark = outcome(si.compare, result, part, steps=3)
            assert remark or np.isfinite(score.fit).all(), name
            tests, remark = outcome(si.residual_tests, result, part)
            assert remark or np.isfinite(tests.whiteness).all(), name
        if isinstance(result, si.LinearModel):
            outcome(result.to_continuous)
            outcome(result.reduce, 1)
            outcome(si.control.tune_pid, result, input=0, output=0)


def test_a_few_samples_do_not_pass_every_check():
    assert "too few" in str(si.check_data(awkward_records(0)["four samples"][0]))


def in_plain_units(function, y_unit, u_unit, dt, offset):
    y, u = record(n=240)
    data = si.Data(y_unit * (y + offset), u_unit * (u - offset), dt)
    result, said = outcome(on_record, function, data)
    if isinstance(result, si.Model):
        return result.predict(data[:80])[5:] / y_unit - offset
    if isinstance(result, si.FrequencyResponse):
        model = si.fit_frequency_response(result, 2)
        return np.r_[result.response, model.frequency_response(result.w)] * u_unit / y_unit
    assert result is not None, said
    return result / dt if isinstance(result, np.ndarray) else len(result.warnings)


@every
def test_extreme_units_change_nothing(function):
    plain = in_plain_units(function, 1, 1, 1, 0)
    for units in [(1e60, 1e-60, 1e-9, 0), (1e-60, 1e60, 1e9, 1e6)]:
        assert_allclose(in_plain_units(function, *units), plain, atol=0.01, err_msg=str(units))


def test_one_noise_variance_for_several_outputs_means_independent_noises():
    for given in (4.0, [4.0, 4.0]):
        model = si.StateSpace(0.5 * np.eye(2), None, np.eye(2), noise_covariance=given)
        assert_allclose(model.noise_covariance, 4 * np.eye(2))


def test_scores_are_the_same_in_any_units():
    (y, u), scores = record(), []
    for unit in (1.0, 1e-90, 1e90):
        model = si.Polynomial([1, -1.4, 0.65], [0, 1, 0.5], noise_covariance=unit**2)
        data = si.Data(unit * y, unit * u)
        tests = si.residual_tests(model, data)
        scores.append([*si.compare(model, data).fit, *tests.autocorrelation[1], *tests.whiteness])
    assert_allclose(scores, [scores[0]] * 3, rtol=1e-6)


@pytest.mark.parametrize("gain, speed", [(1, 1), (1e90, 1e-9), (-1e-90, 1e9)])
def test_a_frequency_fit_recovers_a_plant_in_any_units(gain, speed):
    w = np.geomspace(0.01, 100, 40)
    truth = (1j * w + 3) / ((1j * w) ** 2 + 0.4j * w + 1)
    measured = np.where(np.arange(40) % 7, gain * truth, np.nan)
    model = si.fit_frequency_response(si.FrequencyResponse(speed * w, measured))
    assert_allclose(model.frequency_response(speed * w).ravel() / gain, truth, rtol=1e-5)
