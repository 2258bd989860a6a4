"""The trial-by-trial learner, against the textbook recursion and the paper's theorems."""

import numpy as np
import pytest

import sysident as si
from benchmarks.changing_plants import held_out_trial, training_trials
from sysident.recursive import TrialLearner

pytestmark = pytest.mark.filterwarnings("error::sysident.IdentificationWarning")
SIZE, BOUND = 6, 0.05


def network_trials(seed, count):
    """Trials of a network of degree 2 in tanh(u/2), with an error of at most BOUND."""
    rng = np.random.default_rng(seed)
    weights, u = rng.normal(size=(SIZE, 3)), rng.uniform(-3, 3, (count, SIZE))
    phi = np.tanh(u / 2)[:, :, None] ** np.arange(3)
    y = (phi * weights).sum(axis=2) + rng.uniform(-BOUND, BOUND, u.shape)
    return [si.Data(y=a, u=b) for a, b in zip(y, u, strict=True)], phi, weights


def learner(**settings):
    return TrialLearner(0, 1, 0, degree=2, p0=10.0, dead_zone=BOUND, scaled=False, **settings)


@pytest.mark.parametrize("resets", [{}, {"reset_trace": 2.0}, {"reset_every": 7}])
def test_equals_the_textbook_recursion(resets):
    trials, phi, _ = network_trials(0, 40)
    ours = learner(**resets)
    errors = ours.run(trials).errors
    for t in range(SIZE):
        w, P = np.zeros(3), 10 * np.eye(3)
        for k, (trial, x) in enumerate(zip(trials, phi[:, t], strict=True)):
            e, r = trial.y[t, 0] - w @ x, 1 + x @ P @ x
            assert errors[k, t, 0] == pytest.approx(e)
            if e**2 / r > BOUND**2:
                w, P = w + P @ x * e / r, P - np.outer(P @ x, P @ x) / r
            if (
                np.trace(P) < resets.get("reset_trace", 0)
                or (k + 1) % resets.get("reset_every", 99) == 0
            ):
                P = 10 * np.eye(3)
        np.testing.assert_allclose(ours.covariance(t), P, atol=1e-10)
        np.testing.assert_allclose(ours.model.weights[t, 0], w)


@pytest.mark.parametrize("seed", range(4))
def test_the_papers_theorems(seed):
    trials, phi, truth = network_trials(seed, 300)
    ours, before = learner(), (truth**2).sum(axis=1) / 10
    P, excess = np.tile(10 * np.eye(3), (SIZE, 1, 1)), []
    for trial, x in zip(trials, phi, strict=True):
        squares = ours.update(trial)[:, 0] ** 2 / (1 + np.einsum("ti,tij,tj->t", x, P, x))
        excess.append(np.maximum(squares - BOUND**2, 0.0))
        gap, P = (
            truth - ours.model.weights[:, 0],
            np.array([ours.covariance(t) for t in range(SIZE)]),
        )
        lyapunov = np.einsum("ti,tij,tj->t", gap, np.linalg.inv(P), gap)
        assert (lyapunov <= before - excess[-1] + 1e-9).all()
        assert ((gap**2).sum(axis=1) <= (truth**2).sum(axis=1) + 1e-9).all()
        before = lyapunov
    # The excess of e²/r over the dead zone has a finite sum, and so dies away.
    assert (np.sum(excess, axis=0) <= (truth**2).sum(axis=1) / 10).all()
    assert np.mean(excess[-50:]) < 0.05 * BOUND**2


@pytest.mark.parametrize(
    ("plant", "nb", "count", "paper", "settings"),
    [
        ("ex1", 1, 26, 4.08e-5, {"degree": 6, "p0": 1e12, "dead_zone": 1e-7}),
        ("ex2", 2, 139, 1.74e-4, {"degree": 4, "p0": 1e6, "dead_zone": 1e-5}),
    ],
)
def test_reaches_the_papers_figures(plant, nb, count, paper, settings):
    errors = []
    for seed in range(7):
        ours = TrialLearner(na=1, nb=nb, scaled=False, **settings)
        ours.run(training_trials(plant, count, seed))
        errors.append(si.compare(ours.model, held_out_trial(plant, seed), steps=1).rmse[0])
    assert paper / 2 < np.median(errors) < 2 * paper


@pytest.mark.parametrize("p0", [1e12, 2e4])
def test_warns_once_when_the_dead_zone_freezes_learning_everywhere_or_in_places(p0):
    ours = TrialLearner(na=1, nb=1, p0=p0, dead_zone=1e-3)
    with pytest.warns(si.IdentificationWarning, match="frozen") as caught:
        ours.run(training_trials("ex1", 12, 0))
    assert len(caught) == 1 and ours.frozen


def test_units_and_offsets_change_nothing():
    trials = training_trials("ex1", 12, 0)
    moved = [si.Data(y=one.y * 1e6 + 1e5, u=one.u * 1e-6) for one in trials]
    plain = TrialLearner(1, 1, dead_zone=1e-6).run(trials).errors
    np.testing.assert_allclose(
        TrialLearner(1, 1, dead_zone=1.0).run(moved).errors / 1e6, plain, atol=1e-9
    )


def test_resumes_from_a_saved_file_and_skips_missing_samples(tmp_path):
    trials = training_trials("ex1", 8, 0)
    trials[5] = trials[5].replace(y=np.where(np.arange(101)[:, None] == 9, np.nan, trials[5].y))
    whole, part = TrialLearner(1, 1, reset_every=3), TrialLearner(1, 1, reset_every=3)
    errors = whole.run(trials).errors
    assert np.flatnonzero(np.isnan(errors[5])).tolist() == [0, 9, 10]
    for batch in (trials[:4], trials[4:]):
        si.save(part, tmp_path / "learner.json")
        part = si.load(tmp_path / "learner.json")
        part.run(batch)
    np.testing.assert_array_equal(part.model.weights, whole.model.weights)
    np.testing.assert_array_equal(part.errors, whole.errors)


def test_bad_use_is_named_and_changes_nothing():
    trials, ours = training_trials("ex1", 2, 0), TrialLearner(1, 1)
    with pytest.raises(si.ModelError, match="no trial yet"):
        ours.covariance(1)
    ours.update(trials[0])
    with pytest.raises(si.DataError, match="equally long"):
        ours.update(trials[1][:50])
    with pytest.raises(si.ArgumentError, match="use run"):
        ours.update(trials)
    assert ours.trials == 1
    with pytest.raises(si.ArgumentError, match="reset at every step"):
        TrialLearner(1, 1, reset_trace=1e9).update(trials[0])


def test_a_copy_learns_on_its_own():
    trials = [si.Data(y=2 * u, u=u) for u in np.random.default_rng(0).normal(size=(3, 20))]
    learner = si.recursive.TrialLearner(na=0, nb=1, nk=0, features="linear")
    learner.update(trials[0])
    twin = learner.copy()
    errors = twin.run(trials[1:]).errors
    assert (learner.trials, twin.trials) == (1, 3)
    assert np.array_equal(learner.run(trials[1:]).errors, errors)
