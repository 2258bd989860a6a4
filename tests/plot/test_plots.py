"""What the plots draw, read back from their axes."""

import io
import xml.etree.ElementTree as ET

import matplotlib.pyplot as plt
import numpy as np
import pytest

import sysident as si
from benchmarks.changing_plants import switched_armax, training_trials

PLANT = si.Polynomial(A=[1, -1.5, 0.7], B=[0, 1, 0.5], dt=0.5)
LAG = si.TransferFunction([2], [10, 1], delay=3.4)


def record(output="temp", source="heater"):
    u, e = np.random.default_rng(0).normal(size=(2, 400))
    names = {"outputs": output, "inputs": source, "units": {output: "°C"}}
    return si.Data(y=PLANT.simulate(u)[:, 0] + e, u=u, dt=0.5, start=5, time_unit="min", **names)


def curves(ax, least=3):
    return [line.get_xydata().T for line in ax.lines if len(line.get_xdata()) >= least]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_data_has_names_units_and_held_inputs():
    data = record()
    top, bottom = si.plot.data(data)
    assert (top.get_ylabel(), bottom.get_ylabel()) == ("temp [°C]", "heater")
    assert bottom.get_xlabel() == "Time [min]" and bottom.lines[0].get_drawstyle() == "steps-post"
    np.testing.assert_array_equal(curves(top)[0], [data.time, data.y[:, 0]])
    assert len(si.plot.data([data, data[:50]])[0].lines) == 2


def test_a_long_record_keeps_its_peaks_and_gaps_and_zooms_to_full_detail():
    y = np.random.default_rng(0).normal(size=1_000_003)
    y[[123_457, 999_999]], y[500_000:510_000] = (50.0, -60.0), np.nan
    ax = si.plot.data(si.Data(y=y))
    x, shown = curves(ax)[0]
    assert len(x) < 2100 and np.isnan(shown).any()
    assert (x[np.nanargmax(shown)], x[np.nanargmin(shown)]) == (123_457, 999_999)
    ax.set_xlim(1000, 1500)
    np.testing.assert_array_equal(curves(ax)[0][1], y[999:1501])


def test_compare_draws_each_model_with_its_fit_on_the_users_axes():
    data, (_, ax) = record(), plt.subplots()
    unstable = si.Polynomial(A=[1, -9], B=[0, 1], dt=0.5)
    with pytest.warns(si.IdentificationWarning, match="diverges"):
        assert si.plot.compare({"_true": PLANT, "bad": unstable}, data, initial="rest", ax=ax) is ax
    score = si.compare(PLANT, data, initial="rest")
    assert legend(ax) == ["measured", f"_true: fit {score.fit[0]:.1f}%", "bad: diverges"]
    np.testing.assert_array_equal(curves(ax)[1][1], score.y_hat[:, 0])
    assert np.ptp(ax.get_ylim()) < 3.1 * np.ptp(data.y)


def test_step_and_impulse_follow_the_closed_form_until_settled():
    t, y = curves(si.plot.step(LAG))[0]
    np.testing.assert_allclose(y, 2 * (1 - np.exp(-np.maximum(t - 3.4, 0) / 10)), atol=1e-9)
    assert 45 < t[-1] < 80
    t, y = curves(si.plot.impulse(LAG))[0]
    np.testing.assert_allclose(y[t > 4], 0.2 * np.exp(-(t[t > 4] - 3.4) / 10), rtol=0.01)
    np.testing.assert_allclose(
        curves(si.plot.impulse(PLANT, 4))[0], [[0, 0.5, 1, 1.5], [0, 1, 2, 2.3]]
    )


def test_the_band_is_the_confidence_interval():
    model = si.fir(record(), nb=30)
    ax = si.plot.impulse(model, 10, confidence=0.95)
    corners = ax.collections[0].get_paths()[0].vertices
    upper = model.B[1] + 1.959964 * model.report.standard_errors[0]
    assert np.abs(corners[corners[:, 0] == 0.5, 1] - upper).min() < 1e-5
    assert not si.plot.step(model, confidence=None).collections


def test_bode_unwraps_a_dead_time_and_takes_measured_responses():
    w = np.geomspace(0.01, 30, 40)
    measured = si.FrequencyResponse(w, LAG.frequency_response(w), standard_error=0.01)
    gain, phase = si.plot.bode([LAG, measured])
    for (x, size), (_, angle) in zip(curves(gain), curves(phase), strict=True):
        np.testing.assert_allclose(size, 2 / np.hypot(1, 10 * x))
        np.testing.assert_allclose(angle, -np.degrees(np.arctan(10 * x) + 3.4 * x))
    assert len(gain.lines) == 2 and len(gain.collections) == 1


def test_bode_finds_a_sharp_resonance():
    gain = si.plot.bode(si.TransferFunction([1], [1, 2e-4, 1]))[0]
    assert curves(gain)[0][1].max() == pytest.approx(5000, rel=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        si.TransferFunction([1], [1, 0, 0]),
        si.TransferFunction([1], [1, 0, 1]),
        si.TransferFunction([1], [1, -1]),
        si.TransferFunction([3], [1], delay=2.0),
        si.Polynomial(A=[1, -1], B=[0, 1]),
        si.Polynomial(B=[0, 0]),
        si.Polynomial(B=[0, 1e-3, 1], delay=200),
    ],
    ids=range(7),
)
def test_awkward_systems_are_drawn(model):
    for draw in (si.plot.step, si.plot.bode, si.plot.poles):
        ax = np.ravel(draw(model))[0]
        ax.figure.savefig(io.BytesIO(), format="svg")
        assert np.isfinite([*ax.get_xlim(), *ax.get_ylim()]).all()


def test_poles_and_zeros():
    crosses, circles = curves(si.plot.poles(PLANT), 1)[:2]
    np.testing.assert_allclose(np.sort(crosses), [[0.75, 0.75], [-0.3708, 0.3708]], atol=1e-4)
    np.testing.assert_allclose(circles, [[-0.5], [0]])


def test_residuals_and_orders():
    data = record()
    model = si.subspace(data)
    own, cross = si.plot.residuals(model, data, lags=10)
    tips = [segment[1, 1] for segment in cross.collections[0].get_segments()]
    np.testing.assert_allclose(
        tips, si.residual_tests(model, data, lags=10).cross_correlation[:, 0, 0]
    )
    assert len(own.collections[0].get_segments()) == 10
    assert si.plot.orders(model).lines[1].get_xdata() == [model.order]
    chosen = si.identify(data)
    names = [text.get_text() for text in si.plot.orders(chosen).get_yticklabels()]
    assert names[0] == chosen.report.candidates[0].name


def test_modes_tracks_and_trials():
    data = switched_armax(0).data
    model = si.switched(data, 2, 2)
    top, bottom = si.plot.modes(model, data)
    assert len(top.collections[0].get_paths()) == len(model.switch_times(data)) + 1
    np.testing.assert_allclose([c[1] for c in curves(bottom)], model.probabilities(data).T)
    assert legend(si.plot.step(model)) == legend(top)
    run = si.recursive.ARX(na=1, nb=1).run(data, thetas=True)
    ax = si.plot.tracks(run, names=["a", "b"], truth=[-0.8, 1.0])
    assert legend(ax) == ["a", "b", "true"]
    np.testing.assert_array_equal(curves(ax)[1][1], run.thetas[:, 1])
    learner, runs = si.recursive.TrialLearner(1, 1), training_trials("ex1", 5, 0)
    errors = np.sqrt(np.nanmean(learner.run(runs).errors ** 2, axis=(1, 2)))
    np.testing.assert_allclose(curves(si.plot.trials(learner))[0], [np.arange(1, 6), errors])
    assert curves(si.plot.trials(learner.model, runs))[0][1].max() < errors[-1]


def test_closed_loop_shows_the_set_point_and_the_limits():
    controller = si.control.MPC(PLANT, u_limits=(-1, 1))
    run = si.control.simulate(PLANT, controller, 5.0, steps=30)
    top, bottom = si.plot.closed_loop(run)
    assert legend(top) == ["output", "set point", "limit"]
    np.testing.assert_array_equal([c[1] for c in curves(top)], [run.y[:, 0], run.r[:, 0]])
    assert sorted(line.get_ydata()[0] for line in bottom.lines[1:]) == [-1, 1]


@pytest.mark.parametrize("names", [("<script>", "$x^$"), ("$x^$", "[red]"), ("=1+1", "_a\\$b$")])
def test_names_stay_text(names):
    data = record(*names)
    model = si.arx(data, 2, 2)
    for axes in (
        si.plot.data(data),
        si.plot.compare({names[1]: model}, data),
        si.plot.residuals(model, data),
        si.plot.step(model),
        si.plot.bode(model),
        si.plot.tracks(np.ones((5, 2)), names=names),
    ):
        image = io.BytesIO()
        with plt.rc_context({"svg.fonttype": "none"}):
            np.ravel(axes)[0].figure.savefig(image, format="svg")
        text = " ".join(ET.fromstring(image.getvalue()).itertext())
        assert all(name in text for name in names)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: si.plot.data(record(), ax=plt.subplots(3)[1]), "2 by 1 panels"),
        (lambda: si.plot.data(np.ones(5)), "pass a Data"),
        (lambda: si.plot.data(si.Data(y=np.ones((5, 100)))), "limit of 64"),
        (lambda: si.plot.step([]), "no model"),
        (lambda: si.plot.step(PLANT, confidence=95), "below 1"),
        (lambda: si.plot.step(si.Polynomial(A=[1, -0.5])), "no input"),
        (lambda: si.plot.bode(record()), "needs a linear model"),
        (lambda: si.plot.poles([PLANT, LAG]), "different planes"),
        (lambda: si.plot.orders(PLANT), "no choice"),
        (lambda: si.plot.tracks(si.recursive.ARX(na=1, nb=1).run(record())), "thetas=True"),
    ],
)
def test_bad_calls_are_named(draw, message):
    with pytest.raises(si.SysidentError, match=message):
        draw()
