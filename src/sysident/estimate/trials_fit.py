"""A time-varying network from repeated trials, with weights that are smooth along time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.preparation import prepare
from sysident.data.record import Data, Experiments
from sysident.errors import DataError, check_count, check_memory, check_option
from sysident.models.base import announced
from sysident.models.narx_base import regressor_taps
from sysident.models.report import make_report
from sysident.models.trial_features import (
    KINDS,
    Features,
    Kind,
    as_trials,
    feature_count,
    make_features,
)
from sysident.models.trials_model import Curve, TimeVaryingModel
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.smooth_weights import (
    MOST_KNOTS_A_LENGTH,
    SmoothRegression,
    Solution,
    draw_variance,
    knot_count,
    time_chunks,
)
from sysident.numerics.threads import single_threaded

_DEGREES = (1, 2, 3, 4, 5, 6, 8)
_WORK = 6e7  # knots × features³, past which no higher degree is tried unasked
_WORTHWHILE = 6.0  # the gain in -2 ln(likelihood) that a higher degree must bring
_DRAWS, _LEAST_FIRST_DECAY = 40, -1.0


class _Tuned(NamedTuple):
    """One output's fit. ``settings`` is log10 of the prior's precision, length and decays."""

    settings: Array
    solution: Solution
    regression: SmoothRegression


@single_threaded
def time_varying(
    trials: Experiments,
    na: ArrayLike,
    nb: ArrayLike = 0,
    nk: ArrayLike = 1,
    *,
    features: Kind = "polynomial",
    degree: int | None = None,
    knots: int = 1000,
    seed: int = 0,
) -> TimeVaryingModel:
    """Fit y(t) = W(t)'φ(x(t)) to equally long trials of a plant that repeats itself.

    x holds ``na`` past outputs, and ``nb`` inputs from lag ``nk``. The ``features`` φ are
    "polynomial" (Chebyshev products), "sigmoid" (products of tanh), "gaussian" or "linear".
    A prior ties W(t) to its neighbours in time and shrinks the features of high degree. The
    marginal likelihood picks its strength, its time scale and the ``degree``. Trials longer than
    ``knots`` get a spline with at most so many pieces. ``seed`` is for `predict_std`'s draws.

    >>> import sysident as si
    >>> gain, rng = np.linspace(1, 2, 30), np.random.default_rng(0)
    >>> runs = [si.Data(y=gain * u, u=u) for u in rng.normal(size=(4, 30))]
    >>> model = time_varying(runs, na=0, nb=1, nk=0, features="linear")
    >>> model.simulate(np.ones(30))[[0, -1], 0].round(4).tolist()
    [1.0, 2.0]
    """
    records = as_trials(trials)
    check_option("features", features, KINDS)
    ny, length = records[0].ny, len(records[0])
    taps = regressor_taps(ny, records[0].nu, na=na, nb=nb, nk=nk)
    rng = np.random.default_rng(check_count("seed", seed))
    prepared, history = prepare(records, initial="estimate"), int(taps[:, 1].max())
    prepared.require_rows(len(records) * max(length - history, 0), len(taps) + 2)
    centre, scale = prepared.ranges.mean(axis=0), np.ptp(prepared.ranges, axis=0) / 2
    signals = np.array([((np.hstack([one.y, one.u]) - centre) / scale).T for one in records])
    finest = -(-(length - history) // check_count("knots", knots, 1))
    degrees = _degrees(features, degree, len(taps), knot_count(length - history, finest))
    chosen, fits = _best_degree(signals, ny, features, taps, degrees, finest)
    curves, count = [], 0.0
    for _, solution, regression in fits:
        draws = solution.draws(_DRAWS, rng)
        curves.append(Curve(solution.spacing, solution.coefficients, draws, solution.variance))
        leverage = draw_variance(regression.rows[:, :, :-1], draws, solution.spacing)
        count += min(float(leverage.sum()) / solution.variance, regression.samples)
    squares = [fit.solution.squared_error / fit.regression.samples for fit in fits]
    errors = np.diag(squares * (scale / prepared.scale)[:ny] ** 2)
    settings, samples = 10 ** np.array([fit.settings for fit in fits]), fits[0].regression.samples
    details = {"time_scales": settings[:, 1] * prepared.dt, "decays": settings[:, 2:]}
    messages = _doubts(signals, taps)
    method = f"smooth weights over {len(records)} trial{'s' * (len(records) > 1)}"
    opening = signals[:, :ny, :history].swapaxes(1, 2)
    usual = np.nansum(opening, axis=0) / np.maximum((~np.isnan(opening)).sum(axis=0), 1)
    model = TimeVaryingModel(
        features,
        chosen,
        taps,
        length,
        curves,
        centre=centre,
        scale=scale,
        opening=usual * scale[:ny] + centre[:ny],
        dt=prepared.dt,
        report=make_report(
            prepared, method, errors, samples, count, warnings=messages, details=details
        ),
        **prepared.labels,
    )
    return announced(_checked_by_simulation(model, records[-1], records[0]))


def _degrees(features: str, degree: int | None, regressors: int, knots: int) -> list[int]:
    if degree is not None or features == "linear":
        return [1 if degree is None else degree]
    return [d for d in _DEGREES if d == 1 or knots * feature_count(regressors, d) ** 3 <= _WORK]


def _best_degree(
    signals: Array, ny: int, kind: str, taps: Indices, degrees: list[int], finest: int
) -> tuple[int, list[_Tuned]]:
    """Climb the degrees, each from the settings of the last, while the likelihood gains."""
    groups = make_features(kind, taps, 1).excess.shape[1]
    starts, least, chosen = [np.array([-2.0, 1.0] + [-0.5] * groups)] * ny, np.inf, 0
    for place, degree in enumerate(degrees):
        layer = make_features(kind, taps, degree)
        fits = [
            _tune(_regression(signals, layer, output, finest), layer.excess, starts[output])
            for output in range(ny)
        ]
        starts, loss = [fit.settings for fit in fits], sum(fit.solution.loss for fit in fits)
        if loss < least - _WORTHWHILE:
            best, least, chosen = fits, loss, place
        elif place - chosen >= 2:  # an odd function gains nothing from the next even degree
            break
    return degrees[chosen], best


def _regression(signals: Array, layer: Features, output: int, finest: int) -> SmoothRegression:
    size, count = signals.shape[2] - layer.history, len(layer.table)
    kept = min(len(signals), count + 1)
    remedy = "lower the degree, the orders or knots"
    check_memory("the features", float(size) * kept * (count + 1), remedy)
    check_memory("the normal equations", 20.0 * knot_count(size, finest) * count**2, remedy)
    rows, samples = np.empty((size, kept, count + 1)), 0
    for times in time_chunks(size):
        targets = signals[:, output, times + layer.history].T[:, :, None]
        part = np.concatenate([layer.evaluate(signals, times + layer.history), targets], axis=2)
        missing = np.isnan(part.sum(axis=2))
        part[missing], samples = 0.0, samples + int((~missing).sum())
        # Many trials say no more about one instant than their triangular factor does.
        rows[times] = np.linalg.qr(part, mode="r") if kept < len(signals) else part
    if samples <= len(layer.taps) + 2:
        raise DataError(
            f"too few samples: only {samples} have their output and all their regressors measured; "
            "record more trials or lower the orders"
        )
    return SmoothRegression(rows, samples, finest)


def _tune(regression: SmoothRegression, excess: Array, start: Array) -> _Tuned:
    """Maximise the marginal likelihood: a scan of the length, and then a simplex search."""
    from scipy.optimize import minimize

    best: list[_Tuned] = []
    free = len(start) if excess.any() else 2
    longest = np.log10(MOST_KNOTS_A_LENGTH * regression.size)
    bounds = np.array(
        [(-15.0, 6.0), (np.log10(0.3 * regression.finest), longest)]
        + [(-3.0, 1.5)] * (len(start) - 2)
    )

    def loss(point: Array) -> float:
        settings = np.append(point, start[free:]).clip(*bounds.T)
        precisions = 10 ** (settings[0] - 2 * excess @ settings[2:])
        solution = regression.solve(10 ** settings[1], precisions)
        if solution is None:
            return 1e300
        if not best or solution.loss < best[0].solution.loss:
            best[:] = [_Tuned(settings, solution, regression)]
        return solution.loss

    start = start.copy()
    # A decay that was useless at the last degree has sunk to where the loss has no slope.
    start[2:] = np.maximum(start[2:], _LEAST_FIRST_DECAY)
    loss(start[:free])
    loss(np.append(start[:2] - [1.0, 0.0], np.maximum(start[2:], -0.4))[:free])
    for length in np.linspace(bounds[1, 0], longest, 6)[1:]:
        loss(np.array([min(start[0], -1.0), length, *start[2:]])[:free])
    if not best:
        loss(np.array([0.0, bounds[1, 0], *bounds[2:, 0]])[:free])
    centre = best[0].settings[:free]
    steps = np.array([-1.5, -0.3] + [-0.3] * (free - 2))
    steps[centre + steps < bounds[:free, 0]] *= -1
    options = {
        "initial_simplex": np.vstack([centre, centre + np.diag(steps)]),
        "xatol": 0.5,
        "fatol": max(1.0, 1e-3 * regression.samples),
        "maxfev": 25 * free,
    }
    minimize(loss, centre, method="Nelder-Mead", bounds=bounds[:free], options=options)
    return best[0]


def _checked_by_simulation(model: TimeVaryingModel, trial: Data, other: Data) -> TimeVaryingModel:
    """Weights that predict well may be unstable for a stretch. A simulation of a trial then strays
    much further from it than another trial does.
    """
    span = np.ptp(model.report.y_range, axis=0)
    apart = span if other is trial else np.fmax.reduce(np.abs(other.y - trial.y))
    strays = np.abs(model.simulate(trial, initial="estimate") - trial.y)
    if not (strays > 3 * apart + 0.05 * span).any():
        return model
    message = (
        "the model is unstable in part of the trial: simulated, it strays far from a trial that it "
        "was fitted on; use it for prediction, or try other orders or one output at a time"
    )
    return model.replace(report=model.report.replace(warnings=(*model.report.warnings, message)))


def _doubts(signals: Array, taps: Indices) -> list[str]:
    messages = []
    inputs = signals[:, np.unique(taps[:, 0])]
    apart = np.nan_to_num(np.fmax.reduce(inputs, axis=0) - np.fmin.reduce(inputs, axis=0))
    if len(signals) > 1 and apart.max(axis=1).min() < 1e-6:
        messages.append(
            "weak excitation: a signal is the same in every trial, so its effect is hard to tell "
            "from that of time; trust the model near that signal only, or vary it between trials"
        )
    return messages
