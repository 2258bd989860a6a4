"""The online LS-SVM against batch solves."""

import copy
import json

import numpy as np
import pytest

import sysident as si
from benchmarks import nonlinear_plants as plants
from benchmarks.predictive_oracles import batch_lssvm
from sysident.recursive import LSSVM, KernelNARX

X, Y, _ = plants.narx_stream("ramp", 0)


@pytest.mark.parametrize("prune", ["redundant", "oldest", "alpha", "loo"])
@pytest.mark.parametrize("kernel", ["linear+rbf", "rbf", "linear"])
def test_it_equals_a_batch_solve_on_its_points(prune, kernel):
    svm = LSSVM(sigma=0.7, budget=50, prune=prune, kernel=kernel, rbf_weight=0.3)
    svm.run(X, np.column_stack([Y, Y**2]))
    parts = {"linear": "linear" in kernel, "rbf": 0.3 * ("rbf" in kernel)}
    batch = batch_lssvm(svm.points, svm.targets, gamma=1e3, sigma=0.7, **parts)
    assert len(svm) == 50 and np.allclose(svm.predict(X), batch(X), atol=1e-8)


def test_no_error_piles_up_in_a_long_run():
    rows, targets, _ = plants.narx_stream("ramp", 1, n=100_000)
    svm = LSSVM(gamma=1e6, budget=100)
    svm.run(rows, targets)
    assert np.abs(svm.predict(X) - batch_lssvm(svm.points, svm.targets, gamma=1e6)(X)).max() < 1e-6


def test_alpha_and_the_bias_are_the_textbooks():
    svm = LSSVM(kernel="linear", budget=20)
    svm.run(X[:50] + 10, Y[:50])
    assert np.allclose(X @ svm.points.T @ svm.alpha + svm.bias, svm.predict(X))


@pytest.mark.parametrize("prune", ["alpha", "loo"])
def test_pruning_drops_the_point_that_a_naive_search_would(prune):
    svm = LSSVM(budget=12, prune=prune, gamma=50.0)
    svm.run(X[:12], Y[:12])
    for x, y in zip(X[12:40], Y[12:40], strict=True):
        points, targets = np.vstack([svm.points, x]), np.append(svm.targets, y)
        kept = [np.arange(13) != i if prune == "loo" else slice(None) for i in range(13)]
        fits = [batch_lssvm(points[k], targets[k], gamma=50.0)(points) for k in kept]
        svm.update(x, y)
        dropped = np.abs(targets - np.diag(fits)).argmin()
        assert np.array_equal(svm.points, np.delete(points, dropped, axis=0))


def test_online_beats_offline_on_the_papers_example():
    x, y, x_test, y_test = plants.x_sin(0)
    errors = []
    for count in (300, 200):
        svm = LSSVM(sigma=0.25, kernel="rbf", prune="alpha")
        svm.run(x[:count], y[:count])
        errors.append(np.std(svm.predict(x_test) - y_test))
    assert errors[0] < errors[1]


@pytest.mark.parametrize(("drift", "most"), [("none", 0.03), ("ramp", 0.05), ("jump", 0.05)])
def test_the_default_tracks_drift(drift, most):
    assert plants.stream_score(LSSVM(), drift, 0) < most


def test_the_default_remembers_through_a_steady_spell():
    assert plants.steady_spell_score(LSSVM(), 0, 10_000) < 0.05
    assert plants.steady_spell_score(LSSVM(prune="oldest"), 0, 300) > 0.2


def test_single_updates_saved_midway_equal_one_run(tmp_path):
    targets, svm = np.where(np.arange(300) % 7, Y[:300], np.nan), LSSVM(budget=40, scale="auto")
    whole, errors = copy.deepcopy(svm).run(X[:300], targets).errors, []
    for t in range(300):
        if t == 150:
            si.save(svm, tmp_path / "svm.json")
            svm = si.load(tmp_path / "svm.json")
        errors.append(svm.update(X[t], targets[t]))
    assert np.array_equal(errors, whole, equal_nan=True) and np.isnan(whole[::7]).all()


def test_a_damaged_count_is_refused(tmp_path):
    svm, path = LSSVM(budget=5), tmp_path / "svm.json"
    svm.run(X[:9], Y[:9])
    si.save(svm, path)
    document = json.loads(path.read_text())
    document["content"]["memory"]["dials"]["values"][0] = 1e6
    path.write_text(json.dumps(document))
    with pytest.raises(si.SysidentError, match="count"):
        si.load(path)


@pytest.mark.parametrize(
    "settings",
    [
        {"sigma": 0},
        {"gamma": 1e13},
        {"budget": 1},
        {"budget": 10**6},
        {"kernel": "poly"},
        {"prune": "new"},
        {"scale": -1},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(si.SysidentError, match=next(iter(settings))):
        LSSVM(**settings)


def test_a_wrong_shape_leaves_it_as_it_was():
    svm = LSSVM()
    svm.update([1, 2], 3)
    for call in (
        lambda: svm.update([1], 3),
        lambda: svm.predict(np.ones((2, 3))),
        lambda: svm.run(X, Y[1:]),
    ):
        with pytest.raises(si.ArgumentError):
            call()
    assert len(svm) == 1 and svm.predict([1, 2]) == pytest.approx(3)


@pytest.mark.filterwarnings("ignore::sysident.IdentificationWarning")
@pytest.mark.parametrize(
    "settings", [{}, {"nk": 0, "sigma": 2.0}, {"differenced": True}, {"scale": [2, 3]}]
)
def test_the_model_of_signals_predicts_what_the_estimator_does(settings, tmp_path):
    data, online = plants.polynomial_record(0, 300), KernelNARX(2, 2, budget=60, **settings)
    online.run(data[:-1])
    si.save(online, tmp_path / "online.json")
    si.save(online.model, tmp_path / "model.json")
    error = si.load(tmp_path / "online.json").update(data.y[-1], data.u[-1])
    assert np.allclose(data.y[-1] - si.load(tmp_path / "model.json").predict(data)[-1], error)


def test_signals_in_any_units_give_the_same_errors():
    data = plants.polynomial_record(0, 400)
    plain = KernelNARX(2, 2).run(data).errors
    other = KernelNARX(2, 2).run(1e-6 * (data.y + 1e5), 1e6 * (data.u + 1e5)).errors
    assert np.allclose(plain[5:], 1e6 * other[5:], atol=1e-4) and plain[-100:].std() < 0.04


def test_rows_with_a_missing_value_are_skipped():
    online = KernelNARX(1, 1)
    errors = online.run([1, 2, np.nan, 4, 5, 6, 7], [0, 1, 0, 1, np.inf, 0, 0]).errors
    assert np.isnan(errors[:, 0]).tolist() == [True, False, True, True, False, True, False]
    assert online.machine.points.tolist() == [[1, 0], [4, 1], [6, 0]]
