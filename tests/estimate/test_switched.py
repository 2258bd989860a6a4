"""Switched models, against enumeration, closed forms and the true parameters."""

import itertools
import json
import warnings

import numpy as np
import pytest

import sysident as si
from benchmarks.changing_plants import (
    ARMAX_MODES,
    misclassified,
    piecewise_affine,
    switched_armax,
    true_viterbi,
)
from sysident.recursive import ModeTracker

pytestmark = pytest.mark.filterwarnings("error::sysident.IdentificationWarning")
CHAIN = np.array([[0.8, 0.2], [0.4, 0.6]])
LAWS = np.array([[0.5, 1.0, 0.3], [-0.4, 0.2, 0.6]])  # pole, gain, noise deviation
PAIR = si.SwitchedModel(
    [si.Polynomial(A=[1, -a], B=[0, b], noise_covariance=s**2) for a, b, s in LAWS], CHAIN
)


@pytest.fixture(scope="module")
def fitted():
    data, truth = switched_armax(7)
    return data, truth, si.switched(data, na=2, nb=2, nc=1)


def coefficients(model, labels, truth):
    """Rows (a1, a2, b1, b2, c1) in the order of the true modes."""
    order = [np.bincount(labels[truth == mode]).argmax() for mode in range(3)]
    return np.array([model.modes[k].parameter_vector for k in order])


def two_modes(n=600, noise=0.0, seed=0, poles=(0.9, 0.5), gains=(0.1, 1.0)):
    rng = np.random.default_rng(seed)
    u, labels, y = rng.normal(size=n), np.arange(n) // 100 % 2, np.zeros(n)
    noise = np.broadcast_to(noise, 2)
    for t, k in enumerate(labels[1:], start=1):
        y[t] = poles[k] * y[t - 1] + gains[k] * u[t - 1] + noise[k] * rng.normal()
    return si.Data(y=y, u=u), labels


def test_posterior_equals_the_sum_over_all_paths():
    y, u = np.random.default_rng(0).normal(size=(2, 8))
    expected = np.zeros((8, 2))
    for path in itertools.product((0, 1), repeat=8):
        a, b, s = LAWS[list(path[1:])].T
        density = np.exp(-0.5 * ((y[1:] - a * y[:-1] - b * u[:-1]) / s) ** 2) / s
        expected[np.arange(8), path] += density.prod() * CHAIN[path[:-1], path[1:]].prod()
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(PAIR.probabilities(si.Data(y=y, u=u)), expected, atol=1e-9)


def test_mean_response_equals_the_mean_over_all_paths():
    u, expected = np.random.default_rng(1).normal(size=6), np.zeros((6, 1))
    for path in itertools.product((0, 1), repeat=6):
        chance = (2 / 3, 1 / 3)[path[0]] * CHAIN[path[:-1], path[1:]].prod()
        expected += chance * PAIR.simulate(u, modes=path)
    with pytest.warns(si.IdentificationWarning, match="mean over all modes"):
        np.testing.assert_allclose(PAIR.simulate(u), expected, atol=1e-8)


@pytest.mark.parametrize("steps", [1, 3])
def test_one_mode_predicts_as_its_kalman_filter_does_across_gaps(steps):
    mode = si.Polynomial(A=[1, -1.5, 0.7], B=[0, 1, 0.5], C=[1, 0.4], u0=50, y0=80)
    rng = np.random.default_rng(2)
    y, u = 80 + rng.normal(size=120), 50 + rng.normal(size=120)
    y[[60, 61, 75, 90]] = np.nan
    data, model = si.Data(y=y, u=u), si.SwitchedModel([mode], 1.0)
    np.testing.assert_allclose(
        model.predict(data, steps)[40:], mode.predict(data, steps)[40:], atol=1e-7
    )
    np.testing.assert_allclose(model.forecast(data, 5), mode.forecast(data, 5), atol=1e-7)
    for initial in ("rest", "steady"):
        np.testing.assert_allclose(
            model.simulate(u, initial=initial), mode.simulate(u, initial=initial)
        )


def test_finds_the_modes_and_their_parameters(fitted):
    data, truth, model = fitted
    labels = model.classify(data)
    assert len(model.modes) == min(model.bic_curve, key=model.bic_curve.get) == 3
    assert labels.shape == (1000,) and model.rule is None
    assert misclassified(labels, truth) < misclassified(true_viterbi(data, 0.1, 50), truth) + 0.5
    errors = np.abs(coefficients(model, labels, truth) - ARMAX_MODES)
    assert errors.max() < 4 * max(mode.report.standard_errors.max() for mode in model.modes) < 0.5
    other, other_truth = switched_armax(8)
    assert misclassified(model.classify(other), other_truth) < 1.5
    assert "3 modes" in str(model)


def test_noise_free_modes_are_exact_with_their_times():
    data, labels = two_modes()
    data = data.replace(dt=0.5, start=10.0)
    model = si.switched(data, na=1, nb=1)
    found = [mode.parameter_vector for mode in model.modes]
    np.testing.assert_allclose(found, [[-0.9, 0.1], [-0.5, 1.0]], atol=1e-8)
    assert model.switch_times(data).tolist() == [60, 110, 160, 210, 260]
    assert [stays.tolist() for stays in model.dwell_times(data)] == [[50] * 3] * 2
    late = data[130:]
    np.testing.assert_allclose(
        model.simulate(late, modes=labels[130:], initial="estimate"), late.y, atol=1e-5
    )
    np.testing.assert_allclose(
        model.simulate(late, modes=labels[130:], initial=data[:130]), late.y, atol=1e-6
    )


@pytest.mark.parametrize("mode", range(3))
def test_finds_one_mode_when_there_is_one(mode):
    data = switched_armax(mode, theta=ARMAX_MODES[[mode]]).data
    assert len(si.switched(data, na=2, nb=2, nc=1).modes) == 1


def test_a_quantised_output_is_not_a_noise_free_mode():
    rng = np.random.default_rng(0)
    u = np.repeat(rng.normal(size=20), 100)
    y = si.Polynomial(A=[1, -0.95], B=[0, 0.05]).simulate(u)
    assert len(si.switched(si.Data(y=np.round(y, 1), u=u), na=1, nb=1).modes) == 1


def test_modes_may_differ_in_their_noise_alone():
    data, labels = two_modes(noise=(0.01, 0.3), poles=(0.5, 0.5), gains=(1, 1))
    model = si.switched(data, na=1, nb=1)
    deviations = [np.sqrt(mode.noise_covariance.item()) for mode in model.modes]
    np.testing.assert_allclose(deviations, [0.01, 0.3], rtol=0.15)
    assert misclassified(model.classify(data), labels) < 1


def test_switching_at_every_sample_is_near_the_true_parameters_limit():
    data, truth = switched_armax(3, dwell=1)
    labels = si.switched(data, na=2, nb=2, nc=1).classify(data)
    assert misclassified(labels, truth) < misclassified(true_viterbi(data, 0.1, 1), truth) + 3


@pytest.mark.parametrize("method", ["hmm", "gmm"])
@pytest.mark.parametrize(("y_unit", "u_unit", "offset"), [(1e6, 1e-6, 0.0), (1.0, 1.0, 1e5)])
def test_units_and_offsets_change_nothing(fitted, method, y_unit, u_unit, offset):
    data = fitted[0]
    moved = si.Data(y=data.y * y_unit + offset, u=data.u * u_unit - offset)
    plain, model = (si.switched(d, 2, 2, 1, modes=3, method=method) for d in (data, moved))
    assert (model.classify(moved) == plain.classify(data)).all()
    back = (model.predict(moved) - offset) / y_unit
    np.testing.assert_allclose(back, plain.predict(data), atol=1e-4)


def test_missing_samples_and_several_experiments():
    data, truth = switched_armax(4, n=3000)
    rng, y, u = np.random.default_rng(0), data.y.copy(), data.u.copy()
    y[rng.random(3000) < 0.2], u[[500, 1700]] = np.nan, np.nan
    gappy = si.Data(y=y, u=u)
    model = si.switched([gappy[2000:], gappy[:2000]], na=2, nb=2, nc=1)
    labels = model.classify(gappy)
    assert len(model.modes) == 3 and misclassified(labels, truth) < 1.5
    np.testing.assert_allclose(coefficients(model, labels, truth), ARMAX_MODES, atol=0.12)
    simulated = model.simulate(gappy, modes=labels)
    assert np.flatnonzero(np.isnan(simulated)).tolist() == [500, 1700]


def test_several_inputs_and_outputs_with_their_own_orders():
    rng = np.random.default_rng(5)
    A = np.array([[[0.5, 0.2], [0.0, 0.7]], [[-0.3, 0.4], [0.0, 0.2]]])
    B = np.array([[[1.0, 0.0], [0.5, 1.0]], [[0.2, 1.0], [-1.0, 0.3]]])
    u, y, labels = rng.normal(size=(800, 2)), np.zeros((800, 2)), np.arange(800) // 80 % 2
    for t, k in enumerate(labels[1:], start=1):
        y[t] = A[k] @ y[t - 1] + B[k] @ u[t - 1] + 0.05 * rng.normal(size=2)
    model = si.switched(si.Data(y=y, u=u), na=[[1, 1], [0, 1]], nb=1, nc=1)
    np.testing.assert_allclose([-mode.A[:, :, 1] for mode in model.modes], A, atol=0.02)
    np.testing.assert_allclose([mode.B[:, :, 1] for mode in model.modes], B, atol=0.02)
    assert model.modes[0].A[1, 0, 1] == 0


def test_learns_the_regions_of_a_piecewise_affine_plant():
    model = si.switched(piecewise_affine(0).data, na=1, nb=1)
    test, truth = piecewise_affine(1)
    assert len(model.modes) == 3 and misclassified(model.classify(test), truth) < 1
    assert si.compare(model, test, steps=1).fit[0] > 85


def test_simulates_by_its_learned_rule():
    def record(seed):
        u, y = np.random.default_rng(seed).uniform(-2, 2, 800), np.zeros(800)
        for t in range(1, 800):
            y[t] = (0.8 if y[t - 1] > 0 else -0.3) * y[t - 1] + u[t - 1]
        return si.Data(y=y, u=u)

    score = si.compare(model := si.switched(record(0), na=1, nb=1), record(1)[50:])
    assert score.fit[0] > 99 > 75 > si.compare(si.arx(record(0), 1, 1), record(1)).fit[0]
    again = model.simulate(record(1)[50:], initial=score.initial_state)
    np.testing.assert_allclose(again, score.y_hat)


def test_the_papers_method(fitted):
    data, truth, _ = fitted
    model = si.switched(data, na=2, nb=2, nc=1, method="gmm", modes=3)
    labels = model.classify(data)
    assert 1 < misclassified(labels, truth) < 12
    assert np.abs(coefficients(model, labels, truth) - ARMAX_MODES)[:, :4].mean() < 0.15
    hard = si.switched(data, 2, 2, 1, method="gmm", rounded=True, criterion="aic", max_modes=1)
    assert list(hard.bic_curve) == [1]


@pytest.mark.parametrize("method", ["hmm", "gmm"])
def test_the_tracker_is_the_batch_answer_for_the_record_so_far(fitted, method, tmp_path):
    data = fitted[0]
    model = si.switched(data, 2, 2, 1, modes=3, method=method)
    y = data.y[:110].copy()
    y[70] = np.nan
    record, tracker = si.Data(y=y, u=data.u[:110]), ModeTracker(model)
    for t in range(110):
        if t == 60:
            si.save(tracker, tmp_path / "tracker.json")
            tracker = si.load(tmp_path / "tracker.json")
        label = tracker.update(y=record.y[t], u=record.u[t])
        if t > 45:
            batch = model.probabilities(record[: t + 1])[-1]
            np.testing.assert_allclose(tracker.probabilities, batch, atol=1e-6)
            assert label == batch.argmax()


@pytest.mark.parametrize("method", ["hmm", "gmm"])
def test_survives_saving_and_refuses_a_damaged_file(tmp_path, method):
    data, path = piecewise_affine(2).data, tmp_path / "m.json"
    model = si.switched(data, na=1, nb=1, modes=3, method=method, rule=True)
    si.save(model, path)
    loaded = si.load(path)
    assert str(loaded) == str(model)
    np.testing.assert_array_equal(loaded.probabilities(data), model.probabilities(data))
    np.testing.assert_array_equal(loaded.simulate(data), model.simulate(data))
    for field in ("modes", "transitions", "rule", "scale"):
        document = json.loads(path.read_text())
        document["content"][field] = [[0.0, 1.0]] * 7
        (tmp_path / "bad.json").write_text(json.dumps(document))
        with pytest.raises(si.ReadError, match="damaged"):
            si.load(tmp_path / "bad.json")


def test_doubts_are_voiced_and_kept(fitted):
    with pytest.warns(si.IdentificationWarning, match="the most allowed"):
        model = si.switched(fitted[0], na=2, nb=2, max_modes=2)
    assert any("max_modes" in message for message in model.report.warnings)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "kmeans"}, "'hmm', 'gmm'"),
        ({"modes": 0}, "at least 1"),
        ({"modes": 21}, "limit of 20"),
        ({"rounded": True}, "gmm"),
        ({"na": 400}, "limit of 200"),
        ({"na": 40, "modes": 20}, "too few samples"),
    ],
)
def test_bad_options_are_named(fitted, options, message):
    with pytest.raises(si.SysidentError, match=message):
        si.switched(fitted[0], **({"na": 2, "nb": 2} | options))


@pytest.mark.parametrize("modes", [2, -1, 0.5, [0, 1], "slow"])
def test_bad_modes_are_refused(modes):
    with pytest.raises(si.ArgumentError, match="from 0 to 1"):
        PAIR.simulate(np.ones(5), modes=modes)


def awkward_fit(seed):
    rng = np.random.default_rng(seed)
    n, ny, nu = rng.choice([8, 30, 150]), rng.integers(1, 3), rng.integers(3)
    y, u = rng.normal(size=(n, ny)), rng.choice([-1, 1], size=(n, nu))
    y = [y, y.cumsum(axis=0), y.round(), y**7, y[:, [0] * ny], 1.0 * (y > 1)][rng.integers(6)]
    y[rng.random(y.shape) < rng.choice([0, 0.1, 0.6])] = np.nan
    data, orders = si.Data(y=y, u=u), rng.integers(3, size=4).tolist()
    options = {"method": ["hmm", "gmm"][rng.integers(2)], "modes": [None, 2][rng.integers(2)]}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", si.IdentificationWarning)
        model = si.switched(data, *orders, max_modes=3, starts=2, **options)
        model.simulate(data, initial="estimate"), model.predict(data, 2), str(model)
    return model.probabilities(data)


def test_awkward_records_give_a_model_or_a_named_error():
    fits = 0
    for seed in range(40):
        try:
            chances = awkward_fit(seed)
        except si.SysidentError:
            continue
        np.testing.assert_allclose(chances.sum(axis=1), 1.0)
        fits += 1
    assert fits > 15


def test_a_long_record_with_one_brief_visit_to_a_third_mode():
    rng, labels = np.random.default_rng(0), np.arange(60_000) // 150 % 2
    labels[31_250:31_500] = 2  # between the pieces that are searched first
    u, gains = rng.normal(size=len(labels)), np.array([1.0, -2.0, 3.0])
    y = np.append(0.0, gains[labels[1:]] * u[:-1]) + 0.1 * rng.normal(size=len(u))
    model = si.switched(si.Data(y=y, u=u), na=0, nb=1)
    assert np.allclose([mode.B[1] for mode in model.modes], gains, atol=0.02)
    assert np.isclose(model.modes[0].report.standard_errors[0], 0.1 / np.sqrt(30_000), rtol=0.1)


@pytest.mark.parametrize("missing", [0.0, 0.05])
def test_noise_in_the_sensor_does_not_pass_for_switching(missing):
    rng = np.random.default_rng(3)
    u = rng.normal(size=2500)
    y = si.Polynomial(A=[1, -1.4, 0.45], B=[0, 0.1, 0.05]).simulate(u)[:, 0]
    y += 0.1 * y.std() * rng.normal(size=len(y))
    y[rng.random(len(y)) < missing] = np.nan
    (mode,) = si.switched(si.Data(y=y, u=u), na=2, nb=2).modes
    assert pytest.approx([1, -1.4, 0.45], abs=0.02) == mode.A
    with pytest.warns(si.IdentificationWarning, match="nc if the sensor is noisy"):
        assert len(si.switched(si.Data(y=y, u=u), na=2, nb=2, nc=0).modes) == 1


@pytest.mark.parametrize("noise", [0.02, 0.2])
def test_two_modes_behind_a_noisy_sensor_are_two(noise):
    rng = np.random.default_rng(11)
    u, labels = rng.normal(size=2000), np.arange(2000) // 25 % 2
    pair = [si.Polynomial(A=[1, -1.1, 0.24], B=[0, gain, 0.3]) for gain in (1.0, 2.5)]
    y = si.SwitchedModel(pair, 0.5).simulate(u, modes=labels)[:, 0]
    data = si.Data(y=y + noise * y.std() * rng.normal(size=2000), u=u)
    gains = sorted(mode.B[1] for mode in si.switched(data, na=2, nb=2).modes)
    assert gains == pytest.approx([1.0, 2.5], abs=0.1)


def test_coloured_errors_of_a_wide_model_get_a_warning():
    u, e = np.random.default_rng(0).normal(size=(2, 400, 6))
    y = si.Polynomial(A=[1, -0.9], B=[0, 1]).simulate(u[:, 0]) + e
    with pytest.warns(si.IdentificationWarning, match="errors are coloured"):
        si.switched(si.Data(y=y[:, :2], u=np.c_[u, u**2, u**3]), na=1, nb=3, modes=1)
