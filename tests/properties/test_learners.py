"""Every recursive estimator: awkward records, extreme units, and samples that it must refuse."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import sysident as si
from tests.properties.subjects import (
    ON_REGRESSORS,
    ON_SIGNALS,
    awkward_records,
    name_of,
    orders,
    outcome,
    record,
)

on_signals = pytest.mark.parametrize("kind", ON_SIGNALS, ids=name_of)
on_regressors = pytest.mark.parametrize("kind", ON_REGRESSORS, ids=name_of)
MALFORMED = ["1", None, 1j, [1.0, 2.0, 3.0], np.ones((2, 2, 2)), [[1], [1, 2]], {}]


def learned(kind, data, **settings):
    estimator = kind(**orders(kind) | settings)
    estimator.run(data)
    return estimator.model


def regression(y, u):
    return np.c_[y[1:-1], y[:-2], u[1:-1], u[:-2]], y[2:]


def test_the_search_leaves_out_only_those_on_trials_and_modes():
    found = {kind.__name__ for kind in ON_SIGNALS + ON_REGRESSORS} | {"OnlineEstimator"}
    assert set(si.recursive.__all__) - found == {"TrialLearner", "ModeTracker"}


@pytest.mark.parametrize("kind", [*ON_SIGNALS, si.recursive.TrialLearner], ids=name_of)
def test_awkward_records(kind, seed=0):
    for name, (data, hopeless) in awkward_records(seed).items():
        model, said = outcome(learned, kind, data)
        assert said or not hopeless, name
        if not said:
            predictions, said = outcome(model.predict, data)
            assert said or not np.isinf(predictions).any(), name


def test_a_kalman_estimator_tells_collinear_inputs_from_a_quiet_sensor():
    data = awkward_records(0)["collinear inputs"][0]
    assert "do not excite" in outcome(learned, si.recursive.ARX, data, drift=1e-6)[1]
    exact = si.Data(si.Polynomial([1, -1.5, 0.7], [0, 1, 0.5]).simulate(data.u[:, 0]), data.u[:, 0])
    assert not outcome(learned, si.recursive.ARX, exact, drift=1e-6)[1]


def test_an_overflowed_estimate_is_no_model():
    assert "overflowed" in outcome(learned, si.recursive.ARX, si.Data(*record()), theta0=1e308)[1]


@on_signals
@pytest.mark.parametrize("y_unit, u_unit, offset", [(1e60, 1e-60, 0), (1e-60, 1e60, 1e4)])
def test_extreme_units_change_nothing(kind, y_unit, u_unit, offset):
    y, u = record(n=300)
    y[[100, 180, 181]] = np.nan
    plain, raw = kind(**orders(kind)), kind(**orders(kind))
    expected = plain.run(y, u).errors[200:]
    found = raw.run(y_unit * (y + offset), u_unit * (u - offset)).errors[200:]
    assert_allclose(found / y_unit, expected, atol=1e-3, equal_nan=False)
    if hasattr(plain, "noise_variance"):
        assert_allclose(raw.noise_variance / y_unit**2, plain.noise_variance, rtol=1e-2)


@on_signals
def test_a_refused_sample_leaves_no_trace_and_any_array_will_do(kind):
    y, u = record()
    y = y.astype(np.float32)
    y[[40, 90]] = np.nan, np.inf
    strided, whole = np.repeat(y, 2)[::2], u.astype(np.int8)
    strided.flags.writeable = whole.flags.writeable = False
    expected, estimator = kind(**orders(kind)).run(strided, whole).errors, kind(**orders(kind))
    for t in range(len(y)):
        for bad in MALFORMED * (t % 50 == 10):
            for sample in ((bad, 1.0), (1.0, bad)):
                with pytest.raises(si.ArgumentError):
                    estimator.update(*sample)
        assert_allclose(estimator.update(float(y[t]), u[t]), expected[t], rtol=1e-9)


def test_a_mode_tracker_recovers_from_any_reading():
    pair = [si.Polynomial([1, -0.5], [0, gain], noise_covariance=0.01) for gain in (1.0, -1.0)]
    model, u = si.SwitchedModel(pair, [[0.95, 0.05], [0.05, 0.95]]), record()[1]
    tracker, y = si.recursive.ModeTracker(model), pair[1].simulate(u)[:, 0]
    for bad in (np.nan, np.inf, 3.4e38, -1e99, 1e300):
        for sample in ((bad, 1.0), (1.0, bad)):
            tracker.update(*sample)
            assert_allclose(tracker.probabilities.sum(), 1)
            assert [tracker.update(*pair) for pair in zip(y, u, strict=True)][10:] == [1] * 140


def test_a_spike_does_not_set_a_kernel_estimators_scale():
    y, u = record(n=400)
    y[100] = -9999.0
    errors = si.recursive.KernelNARX(2, 2).run(y, u).errors
    assert np.abs(errors[-100:]).max() < 0.5


@on_regressors
def test_a_skipped_or_refused_regressor_leaves_no_trace(kind):
    Phi, Y = regression(*record())
    estimator = kind(**orders(kind))
    outcome(estimator.run, Phi[:50], Y[:50])
    twin = copy.deepcopy(estimator)
    for bad in (np.nan, np.inf, -1e200):
        assert np.isnan([estimator.update(Phi[0], bad), estimator.update(bad * Phi[9], 1.0)]).all()
    for bad in MALFORMED:
        for sample in ((bad, 1.0), (Phi[0], bad)):
            with pytest.raises(si.ArgumentError):
                estimator.update(*sample)
    strided = np.asfortranarray(Phi)
    strided.flags.writeable = False
    for t in range(50, 70):
        assert_array_equal(estimator.update(strided[t], Y[t]), twin.update(Phi[t], Y[t]))


@on_regressors
def test_awkward_regressors(kind, seed=0):
    for name, (data, _) in awkward_records(seed).items():
        if data.nu == data.ny == 1 and len(data) > 2:
            (Phi, Y), estimator = regression(data.y[:, 0], data.u[:, 0]), kind(**orders(kind))
            said = outcome(estimator.run, Phi, Y)[1] + outcome(getattr, estimator, "theta", 0)[1]
            assert said or np.isfinite(estimator.predict(np.ones(4))).all(), name


@pytest.mark.parametrize("unit", [1e3, 1e8, 1e30])
def test_the_support_vector_machine_fits_large_regressors(unit):
    Phi, Y = regression(*record())
    assert np.abs(si.recursive.LSSVM().run(unit * Phi, Y).errors[-50:]).max() < 0.3


def test_rls_says_when_its_default_prior_outweighs_the_data():
    Phi, Y = regression(*record())
    assert not outcome(si.recursive.RLS(4).run, Phi, Y)[1]
    assert "theta[2]" in outcome(si.recursive.RLS(4).run, Phi * [1, 1, 1e-4, 1], Y)[1]
