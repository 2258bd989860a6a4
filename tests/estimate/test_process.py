"""`process` against records made from closed-form step responses."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import sysident as si
from benchmarks.process_plants import excitation, first_order, response
from sysident.data.preparation import prepare
from sysident.estimate.process_errors import Opening, OutputErrors, Solution
from sysident.estimate.process_paths import Structure

pytestmark = pytest.mark.filterwarnings("error::sysident.IdentificationWarning")
U = np.random.default_rng(0).choice([-1.0, 1.0], 400)
STEP = 1.0 * (np.arange(300) >= 8)


def p3(u, dt=1.0):
    return response([2], [10, 1], 3.4, u, dt)


def assert_is_p3(model, tolerance=1e-7):
    found = model.gain[0, 0], model.time_constants[0, 0, 0], model.delay[0, 0]
    assert_allclose(found, [2, 10, 3.4], rtol=tolerance)


@pytest.mark.parametrize("guess", [0, 2, 8, None])
def test_the_dead_time_is_exact_from_any_guess(guess):
    assert_is_p3(si.process(si.Data(p3(U), U), delay_guess=guess))


def test_the_dead_time_survives_sampling_and_saving(tmp_path):
    si.save(si.process(si.Data(p3(U), U)), tmp_path / "m.json")
    model = si.load(tmp_path / "m.json")
    assert_is_p3(model)
    assert_allclose(model.to_discrete(1.0).A, [1, -0.904837], atol=1e-6)
    assert_allclose(model.to_discrete(1.0).B, [0, 0, 0, 0, 0.116471, 0.073854], atol=1e-6)
    assert_allclose(model.frequency_response([0.3]).item(), 2 * np.exp(-1.02j) / (1 + 3j))


@pytest.mark.parametrize("u", [U, STEP], ids=["binary", "step"])
@pytest.mark.parametrize(
    ("num", "den", "structure"),
    [
        ([-2], [30, 13, 1], {"poles": 2}),
        ([1], [25, 2, 1], {"poles": 2}),
        ([3], [240, 172, 28, 1], {"poles": 3}),
        ([1], [200, 41, 10, 1], {"poles": 3, "underdamped": True}),
        ([-16, 2], [120, 26, 1], {"poles": 2, "zero": True}),
        ([0.1], [5, 1, 0], {"integrator": True}),
        ([0.1], [1, 0], {"poles": 0, "integrator": True}),
    ],
)
def test_every_structure_is_recovered_and_repeats_the_record(num, den, structure, u):
    data = si.Data(response(num, den, 1.3, u, 0.5) + 80, u + 50, dt=0.5)
    model = si.process(data, **structure)
    assert_allclose([*model.num, *model.den, model.delay.item()], [*num, *den, 1.3], rtol=1e-6)
    assert_allclose(model.simulate(data), data.y, atol=1e-6)


def test_several_inputs_and_outputs_have_their_own_paths():
    u = np.column_stack([excitation(np.random.default_rng(k), "held", 400) for k in (1, 2)])
    gain, lags, delay = np.array([[[1, -2], [3, 0.5]], [[5, 20], [9, 2]], [[2.2, 14.5], [0, 30]]])
    y = [
        sum(response([gain[i, j]], [lags[i, j], 1], delay[i, j], u[:, j]) for j in (0, 1))
        for i in (0, 1)
    ]
    model = si.process(si.Data(np.transpose(y), u))
    found = model.gain, model.time_constants[:, :, 0], model.delay
    assert_allclose(found, [gain, lags, delay], atol=1e-6)


def test_raw_records():
    y, rng = p3(U), np.random.default_rng(1)
    square = np.tile(np.repeat([1.0, -1.0], 20), 15)
    ramps = si.Data(y, U, hold="first")
    records = [
        si.Data(y + 1e5, U + 1e5),
        si.Data(y[100:], U[100:]),
        si.Data(np.where(rng.random(400) < 0.3, np.nan, y), U),
        si.Data(y, np.where(np.arange(400) % 97 == 50, np.nan, U)),
        [si.Data(y[k : k + 30], U[k : k + 30]) for k in range(0, 390, 30)],
        [si.Data(p3(STEP) + 20, STEP + 3), si.Data(50 - 2 * p3(STEP), 9 - 2 * STEP)],
        si.Data(p3(square)[300:], square[300:]),
        ramps.replace(y=si.Process(2, 10, delay=3.4).simulate(ramps)),
    ]
    for data in records:
        assert_is_p3(si.process(data))
    model = si.process(si.Data(1e6 * y, 1e-6 * U, dt=1e-3))
    assert_allclose(model.parameter_vector, [2e12, 0.01, 1, 0, 0.0034], rtol=1e-7)


def test_a_level_that_was_already_drifting():
    u = 1.0 * (np.arange(200) >= 50)
    data = si.Data(response([0.1], [5, 1, 0], 2.5, u) + 0.02 * np.arange(200), u)
    model = si.process(data, integrator=True)
    assert_allclose([model.gain.item(), model.delay.item(), model.drift[0]], [0.1, 2.5, 0.02])


def test_noisy_fits_are_no_worse_than_the_truth():
    warnings.filterwarnings("ignore", "feedback")  # a statistical test, with its false alarms
    for plant in map(first_order, range(25)):
        model = si.process(si.Data(plant.y, plant.u))
        assert np.mean((model.simulate(plant.u)[:, 0] - plant.y) ** 2) <= plant.true_loss


def test_standard_errors_match_the_scatter_under_coloured_noise():
    rng, u = np.random.default_rng(2), U[:60].repeat(10) * (np.arange(600) >= 20)
    noises = lfilter([1], [1, -0.8], 0.1 * rng.normal(size=(40, 600)))
    models = [si.process(si.Data(p3(u) + e, u), initial="steady", max_delay=20) for e in noises]
    scatter = np.std([model.parameter_vector for model in models], axis=0)
    stated = np.mean([model.report.standard_errors for model in models], axis=0)
    assert_allclose(stated, scatter, rtol=0.3)


def test_noise_does_not_turn_two_equal_lags_into_an_oscillation():
    clean = si.Process(1, [10, 10]).simulate(STEP, dt=1.0)[:, 0]
    for noise in 0.02 * np.random.default_rng(3).normal(size=(5, 300)):
        assert si.process(si.Data(clean + noise, STEP), 2, delay=False).damping.item() == 1
    ringing = si.Data(response([1], [25, 2, 1], 0, STEP), STEP)
    assert si.process(ringing, 2, underdamped=False, delay=0).damping.item() == 1


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (si.Data(p3(U), U), {"max_delay": 2}, "at its limit"),
        (si.Data(np.cumsum(np.append(0, U[:-1])), U), {}, "integrator=True"),
        (si.Data(np.random.default_rng(4).normal(size=400), U), {}, "fits only"),
        (si.Data(p3(U), np.column_stack([U, U])), {}, "move together"),
        (si.Data(np.cos(0.3 * np.arange(300) + 3), np.sin(0.3 * np.arange(300))), {}, "weak"),
    ],
)
def test_doubtful_fits_say_so(data, settings, message):
    with pytest.warns(si.IdentificationWarning):
        model = si.process(data, **settings)
    assert message in " ".join(model.report.warnings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"poles": 0}, "at least 1"),
        ({"poles": 4}, "limit of 3"),
        ({"underdamped": True}, "two poles"),
        ({"zero": 2.0}, "True or False"),
        ({"delay": -1}, "negative"),
        ({"delay": 1e9}, "record ends"),
        ({"max_delay": [1, 2]}, "max_delay has shape"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(si.SysidentError, match=message):
        si.process(si.Data(p3(U), U), **settings)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10_000), st.integers(3, 40), st.integers(1, 3), st.booleans())
def test_any_short_record_gives_a_finite_model_or_a_refusal(seed, n, poles, integrator):
    rng = np.random.default_rng(seed)
    y, u = np.where(rng.random((2, n)) < 0.15, np.nan, rng.integers(3, size=(2, n)))
    with warnings.catch_warnings(action="ignore", category=si.IdentificationWarning):
        try:
            model = si.process(si.Data(y, u), poles, integrator=integrator)
        except si.DataError:
            return
    assert np.isfinite(model.report.covariance).all()
    assert "gain" in str(model)


def test_a_model_built_by_hand():
    model = si.Process([1, -2], [5, 20], delay=[0, 3])
    assert model.time_constants.shape == (1, 2, 1)
    assert_allclose(si.Process(2, [5, 5], damping=0.2, zero=-1).den, [25, 2, 1])
    for bad in ({"time_constants": -1}, {"time_constants": 5, "damping": 0.5}):
        with pytest.raises(si.ArgumentError):
            si.Process(1, **bad)


@pytest.mark.parametrize("delay", [3.4, 6000.2])
def test_a_long_record_whose_dead_time_an_excerpt_can_or_cannot_hold(delay):
    rng = np.random.default_rng(0)
    u = np.repeat(rng.normal(size=8000), 4)
    y = si.TransferFunction([2], [10, 1], delay=delay).simulate(u, dt=1)[:, 0]
    model = si.process(si.Data(y=y + 0.05 * rng.normal(size=len(u)), u=u))
    found = [model.gain.item(), model.time_constants.item(), model.delay.item()]
    assert_allclose(found, [2, 10, delay], atol=0.05)


def test_a_long_record_in_stretches():
    u = np.random.default_rng(5).normal(size=40_000)
    assert_is_p3(si.process(si.Data(p3(u), np.where(np.arange(len(u)) % 9000 == 77, np.nan, u))))


def test_many_inputs_of_which_two_are_alike():
    rng = np.random.default_rng(6)
    u, truth = rng.normal(size=(2500, 5)), rng.uniform([[1], [2], [0]], [[2], [20], [30]], (3, 5))
    u[7:, 1] += 2 * u[:-7, 0]
    y = sum(response([k], [lag, 1], delay, u[:, j]) for j, (k, lag, delay) in enumerate(truth.T))
    model = si.process(si.Data(y, u))
    assert_allclose([model.gain[0], model.time_constants[0, :, 0], model.delay[0]], truth, 1e-6)


def test_a_step_test_allows_for_the_doubt_in_its_resting_level():
    u = 1.0 * (np.arange(200) >= 2)
    noises = 0.05 * np.random.default_rng(7).normal(size=(60, 200))
    models = [si.process(si.Data(p3(u) + e, u)) for e in noises]
    stated = np.mean([model.standard_errors["gain"] for model in models])
    assert_allclose(stated, np.std([model.gain for model in models]), rtol=0.3)


@pytest.mark.parametrize("opening", [Opening("steady"), Opening("stepped"), Opening("moving", 6)])
@pytest.mark.parametrize("integrator", [False, True])
def test_the_gradient_is_that_of_the_loss(opening, integrator):
    rng = np.random.default_rng(8)
    y, u = np.where(rng.random(150) < 0.1, np.nan, rng.normal(size=150)), rng.normal(size=(150, 2))
    prepared = prepare([si.Data(y[k], u[k], hold="first") for k in (np.s_[:90], np.s_[90:])])
    output = OutputErrors(prepared, Structure(3 - integrator, True, integrator, None), 0, True)
    table = np.array([[0.5, -0.7, 0.1, 1.5, 2.3], [1.2, 0.4, -0.5, -2.0, 3.8]])
    gradient = Solution(output, table, opening).normal_equations(np.ones((2, 5), dtype=bool))[1]
    steps = 1e-4 * np.eye(10).reshape(10, 2, 5)
    up, down = ([Solution(output, table + s, opening).squares for s in d] for d in (steps, -steps))
    assert_allclose(gradient, np.subtract(up, down) / 4e-4, atol=1e-4 * np.abs(gradient).max())
