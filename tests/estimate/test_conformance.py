"""Every linear black-box estimator, through the cases that trip other tools."""

import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import sysident as si

P1, P2 = ([0, 0.1], [1, -0.9]), ([0, 1, 0.5], [1, -1.5, 0.7])

# Each takes the data and the plant's order. Those in EXACT can hold the plant exactly.
EXACT = {
    "arx": lambda data, n, **k: si.arx(data, na=n, nb=n, **k),
    "armax": lambda data, n, **k: si.armax(data, na=n, nb=n, nc=1, **k),
    "oe": lambda data, n, **k: si.oe(data, nb=n, nf=n, **k),
    "bj": lambda data, n, **k: si.bj(data, nb=n, nc=1, nd=1, nf=n, **k),
    "cva": lambda data, n, **k: si.subspace(data, order=n, method="cva", **k),
    "n4sid": lambda data, n, **k: si.subspace(data, order=n, method="n4sid", **k),
    "moesp": lambda data, n, **k: si.subspace(data, order=n, method="moesp", **k),
    "ssarx": lambda data, n, **k: si.subspace(data, order=n, method="ssarx", **k),
    "state_space": lambda data, n, **k: si.state_space(data, order=n, **k),
    "simulation": lambda data, n, **k: si.state_space(data, order=n, focus="simulation", **k),
    "identify": lambda data, n, **k: si.identify(data, **k),
}
ALL = EXACT | {
    "fir": lambda data, n, **k: si.fir(data, nb=60, **k),
    "kernel_fir": lambda data, n, **k: si.kernel_fir(data, nb=60, **k),
    "kernel_arx": lambda data, n, **k: si.kernel_arx(data, **k),
}
WITH_NOISE_MODEL = ["arx", "armax", "ssarx", "state_space", "identify", "kernel_arx"]

pytestmark = pytest.mark.filterwarnings("ignore::sysident.IdentificationWarning")
exact = pytest.mark.parametrize("fit", EXACT.values(), ids=EXACT)
every = pytest.mark.parametrize("fit", ALL.values(), ids=ALL)


def record(plant, n=400, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    u = rng.choice([-1.0, 1.0], n)
    return u, lfilter(*plant, u) + lfilter([noise], plant[1], rng.normal(size=n))


def pulse_response(plant, n=40):
    return lfilter(*plant, np.eye(n)[0])


def assert_is(model, plant, atol):
    assert_allclose(model.impulse_response(40)[:, 0, 0], pulse_response(plant), atol=atol)


@every
@pytest.mark.parametrize("y_unit, u_unit, offset", [(1e6, 1e-6, 0), (1e-6, 1e6, 0), (1, 1, 1e5)])
def test_units_and_offsets_change_nothing(fit, y_unit, u_unit, offset):
    u, y = record(P2, noise=0.1)
    plain, raw = si.Data(y=y, u=u), si.Data(y=y_unit * y + offset, u=u_unit * u - offset)
    expected, found = fit(plain, 2), fit(raw, 2)
    assert_allclose(
        found.impulse_response(40) * u_unit / y_unit, expected.impulse_response(40), atol=1e-4
    )
    assert_allclose(si.compare(found, raw).fit, si.compare(expected, plain).fit, atol=0.01)
    assert_is(expected, P2, 0.1)


@exact
def test_a_record_that_starts_on_the_move(fit):
    u, y = record(P1, 100)
    data = si.Data(y=y + 5 * 0.9 ** np.arange(100), u=u)
    model = fit(data, 1)
    result = si.compare(model, data)
    assert_is(model, P1, 1e-6)
    assert_allclose(result.fit, 100, atol=1e-3)
    assert_allclose(model.simulate(u, initial=result.initial_state), result.y_hat, atol=1e-9)


@every
def test_the_operating_point_stays_in_the_model(fit):
    u, y = record(P2)
    model = fit(si.Data(y=y + 80, u=u + 50), 2)
    assert_allclose(model.simulate(np.full(20, 50.0), initial="steady"), 80, atol=0.01)
    assert_allclose(model.simulate(np.full(300, 51.0))[-1], 87.5, atol=0.01)


@exact
def test_several_short_runs_in_any_order(fit):
    runs = []
    for seed in range(5):
        u, y = record(P1, 20, seed=seed)
        runs.append(si.Data(y=y + 5 * (-1) ** seed * 0.9 ** np.arange(20), u=u))
    for experiments in (runs, runs[::-1]):
        assert_is(fit(experiments, 1), P1, 1e-6)


@every
def test_missing_outputs(fit):
    u, y = record(P1, 500)
    y[np.random.default_rng(1).random(500) < 0.2] = np.nan
    assert_is(fit(si.Data(y=y, u=u), 1), P1, 1e-5 if fit in EXACT.values() else 1e-3)


@exact
def test_an_output_measured_every_fifth_sample(fit):
    u, y = record(P1, 1500)
    y += 0.005 * np.random.default_rng(1).normal(size=1500)
    y[np.arange(1500) % 5 != 0] = np.nan
    assert_is(fit(si.Data(y=y, u=u), 1), P1, 0.005)


@every
def test_missing_inputs_split_the_record(fit):
    u, y = record(P2, 600)
    u[[200, 201, 430]] = np.nan
    assert_is(fit(si.Data(y=y, u=u), 2), P2, 1e-5 if fit in EXACT.values() else 1e-2)


@pytest.mark.parametrize("name", [name for name in ALL if name not in ("oe", "bj")])
def test_two_outputs_that_drive_each_other(name):
    u = np.random.default_rng(0).choice([-1.0, 1.0], 600)
    y2 = lfilter([0, 0, 1], [1, -0.7], u)
    y1 = lfilter([0, 1], [1, -0.5], 0.2 * y2 + u)
    data = si.Data(y=np.column_stack([y1, y2]), u=u)
    model = ALL[name](data, 2 if name.startswith("ar") else 3)
    assert si.compare(model, data).fit.min() > 99.9


@every
def test_two_inputs(fit):
    (u1, y1), (u2, y2) = record(P1, 800, seed=1), record(([0, -0.3], [1, -0.5]), 800, seed=2)
    data = si.Data(
        y=y1 + y2 + 0.001 * np.random.default_rng(3).normal(size=800), u=np.column_stack([u1, u2])
    )
    assert_allclose(
        fit(data, 1 if fit in (ALL["oe"], ALL["bj"]) else 2).dc_gain(), [[1, -0.6]], atol=0.02
    )


@every
def test_awkward_arrays_give_the_same_model_and_stay_untouched(fit):
    u, y = record(P2, noise=0.1)
    y = y.astype(np.float32)
    strided, whole = np.repeat(y, 2)[::2], u.astype(np.int8)
    strided.flags.writeable = whole.flags.writeable = False
    expected, found = fit(si.Data(y=y.astype(float), u=u), 2), fit(si.Data(y=strided, u=whole), 2)
    assert_allclose(found.impulse_response(40), expected.impulse_response(40), atol=1e-12)
    assert (strided == y).all()


@every
def test_a_saved_model_is_the_same_model(fit, tmp_path):
    u, y = record(P2, noise=0.1)
    data = si.Data(y=y + 3, u=u, dt=0.5, inputs=["=Q"], outputs=["<T>"])
    model = fit(data, 2)
    si.save(model, tmp_path / "model.json")
    back = si.load(tmp_path / "model.json")
    assert str(back) == str(model)
    assert back.report.candidates == model.report.candidates
    assert_allclose(back.predict(data), model.predict(data))


@every
def test_impossible_requests_name_their_cause(fit):
    u, y = record(P2)
    with pytest.raises(si.DataError, match="constant"):
        fit(si.Data(y=y, u=np.ones(400)), 2)
    with pytest.raises(si.DataError, match="too few samples"):
        fit(si.Data(y=y[3:7], u=[1, -1, 1, 1]), 2)
    with pytest.raises(si.ArgumentError, match="'auto', 'estimate', 'steady'"):
        fit(si.Data(y=y, u=u), 2, initial="estimated")


@every
def test_one_sinusoid_is_weak_excitation(fit):
    u = np.sin(0.3 * np.arange(1200))
    with pytest.warns(si.IdentificationWarning, match="rank 2"):
        model = fit(si.Data(y=lfilter(*P2, u)[600:], u=u[600:]), 2)
    assert any("rank 2" in message for message in model.report.warnings)


def closed_loop(excited):
    r, e = np.random.default_rng(0).normal(size=(2, 3000))
    y, u = np.zeros((2, 3000))
    for t in range(1, 3000):
        y[t] = 1.1 * y[t - 1] + u[t - 1] + e[t]
        u[t] = excited * np.sign(r[t]) - 0.6 * y[t]
    return si.Data(y=y, u=u)


@pytest.mark.parametrize("name", WITH_NOISE_MODEL)
def test_feedback_is_reported_and_does_not_bias(name):
    model = ALL[name](closed_loop(True), 1)
    assert_allclose(model.impulse_response(4)[:, 0, 0], [0, 1, 1.1, 1.21], atol=0.12)
    assert any(message.startswith("feedback") for message in model.report.warnings)


@every
def test_feedback_without_excitation_is_not_identifiable(fit):
    assert any(
        "not identifiable" in message for message in fit(closed_loop(False), 1).report.warnings
    )


@exact
def test_a_plant_known_to_be_stable(fit):
    for seed in range(4):
        u, y = record(([0, 0.1], [1, -0.999]), 100, noise=0.1, seed=seed)
        data = si.Data(y=y + 0.02 * 1.04 ** np.arange(100), u=u)
        model = fit(data, 1, stable=True)
        assert model.is_stable()
        assert abs(model.impulse_response(2)[1, 0, 0] - 0.1) < 0.15


@exact
def test_a_single_step(fit):
    u = np.r_[np.zeros(10), np.ones(190)]
    model = fit(si.Data(y=20 + lfilter(*P1, 5 * u), u=40 + 5 * u), 1)
    assert_is(model, P1, 1e-5)
    assert_allclose([model.u0[0], model.y0[0]], [40, 20], atol=1e-6)


@exact
def test_an_integrating_plant_off_balance(fit):
    u, y = record(([0, 0.1], [1, -1]), 600)
    data = si.Data(y=y + 7 + 0.03 * np.arange(600), u=u + 50)
    train, test = data.split(0.7)
    assert si.compare(fit(train, 1), test, initial=train).fit[0] > 99.9


@pytest.mark.parametrize("name", ["arx", "armax", "cva", "state_space", "identify", "kernel_arx"])
def test_a_series_with_no_input(name):
    y = 10 + lfilter([1], [1, -0.9], np.random.default_rng(0).normal(size=3000))
    model = ALL[name](si.Data(y=y), 1)
    past = si.Data(y=np.r_[np.full(60, 10.0), 12])
    assert_allclose(model.forecast(past, 3)[:, 0], 10 + 2 * 0.9 ** np.arange(1, 4), atol=0.2)


@pytest.mark.parametrize("name", ["arx", "oe", "cva", "state_space", "kernel_fir"])
def test_memory_grows_no_faster_than_the_record(name):
    peaks = []
    for n in (500, 50_000, 100_000):  # the first run loads the kernels
        u, y = record(P2, n)
        data = si.Data(y=y + 0.1 * np.random.default_rng(1).normal(size=n), u=u)
        tracemalloc.start()
        ALL[name](data, 2)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 2.1 * peaks[1]
    assert peaks[2] < 8 * (data.y.nbytes + data.u.nbytes)


SHAPES = {
    "noise": lambda rng, n: rng.normal(size=n),
    "ramp": lambda rng, n: np.arange(n) * 1.0,
    "step": lambda rng, n: 1.0 * (np.arange(n) > rng.integers(n)),
    "spike": lambda rng, n: np.eye(n)[rng.integers(n)],
    "alternating": lambda rng, n: (-1.0) ** np.arange(n),
    "exploding": lambda rng, n: 1.3 ** np.arange(n),
    "walk": lambda rng, n: np.cumsum(rng.normal(size=n)),
}
shapes = st.lists(st.sampled_from(sorted(SHAPES)), min_size=1, max_size=2)


@every
@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(
    shapes,
    shapes,
    st.integers(3, 150),
    st.sampled_from([0, 0, 0.1, 0.6]),
    st.integers(1, 3),
    st.integers(0, 99),
)
def test_odd_records_give_a_finite_model_or_a_named_cause(
    fit, outputs, inputs, n, missing, order, seed
):
    rng = np.random.default_rng(seed)
    y, u = (np.column_stack([SHAPES[name](rng, n) for name in side]) for side in (outputs, inputs))
    y[rng.random(y.shape) < missing] = np.nan
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", si.IdentificationWarning)
            model = fit(si.Data(y=y, u=u), order)
    except si.DataError:
        return
    assert np.isfinite(model.impulse_response(3)).all()
    assert np.isfinite(model.y0).all()
    assert model.outputs[0] in str(model)


@pytest.mark.parametrize(
    "fit",
    [
        lambda data: si.arx(data, 10, 10),
        lambda data: si.oe(data, 10, 10),
        lambda data: si.kernel_fir(data, 20),
        lambda data: si.state_space(data, 100),
    ],
)
def test_a_model_too_wide_for_its_covariance_is_refused(fit):
    y, u = np.random.default_rng(0).normal(size=(2, 3000, 40))
    with pytest.raises(si.LimitError, match="parameters, past the limit of 16,000"):
        fit(si.Data(y=y, u=u))
