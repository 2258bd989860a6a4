"""`state_space`: a state-space model by prediction error, from subspace starts."""

import contextlib
from dataclasses import replace
from typing import Literal

from numpy.typing import ArrayLike

from sysident.data.excerpt import excerpt
from sysident.data.excitation import screen
from sysident.data.preparation import Prepared, Start, prepare
from sysident.data.record import Experiments
from sysident.errors import ArgumentError, SysidentError, check_count, check_option
from sysident.estimate.assembly import scaled_system
from sysident.estimate.ladder import Ladder, Method, Rung, rough_fit
from sysident.estimate.missing import filled_in
from sysident.estimate.noise_gain import with_noise_gain
from sysident.estimate.predictor import Predictor, Structure
from sysident.estimate.projection import Projection, Weighting
from sysident.estimate.reductions import balanced_mean, reduced_trial
from sysident.estimate.statespace_result import finished_model
from sysident.estimate.statespace_search import StateSpaceTrial, bic
from sysident.estimate.subspace_fit import (
    MOST_STATES,
    best_order,
    choose_horizon,
    default_weighting,
    input_lags,
    project,
    subspace_trial,
)
from sysident.models.base import announced
from sysident.models.linear import LinearModel
from sysident.models.report import check_parameters
from sysident.models.statespace import StateSpace
from sysident.numerics.optimiser import Minimum, minimise, minimise_from, tolerance_for
from sysident.numerics.stability import stable_radius
from sysident.numerics.threads import single_threaded

HORIZONS = (20, 5, 40)


def _searched(
    projections: list[Projection], structure: Structure, order: int, weighting: Weighting
) -> Minimum[StateSpaceTrial]:
    """From the two best subspace starts, and from more if the plant has modes beyond ``order``.

    A subspace model of too low an order may keep the wrong modes.
    """
    starts = [
        subspace_trial(one, structure, order) for one in projections if len(one.values) >= order
    ]
    found = minimise_from(sorted(starts, key=lambda trial: trial.loss)[:2])
    higher = min(order + 4, projections[0].rank)
    if higher <= order or not structure.prepared.nu:
        return found
    predicting = replace(structure, noise=True)
    richer = subspace_trial(projections[0], predicting, higher)
    if bic(richer) > bic(
        found.trial if structure.noise else subspace_trial(projections[0], predicting, order)
    ):
        return found
    ladder, starts = Ladder(structure.prepared, weighting, structure.radius), [found.trial]
    method: Method = "prediction error" if structure.noise else "simulation error"
    with contextlib.suppress(SysidentError):  # a start that cannot be made is only a start less
        rungs = [
            Rung(n, method, structure.feedthrough) for n in range(max(1, order - 3), order + 1)
        ]
        starts.append([ladder.fit(rung) for rung in rungs][-1])
        richer = rough_fit(richer)
        balancing = balanced_mean([richer.predictor.innovations_form()[0]], structure.prepared.ny)
        reduced = reduced_trial(balancing, order, replace(structure, noise=False))
        if reduced.predictor.order == order:
            starts.append(with_noise_gain(reduced, 3) if structure.noise else reduced)
    return minimise_from(starts)


@single_threaded
def state_space(
    data: Experiments,
    order: int | None = None,
    *,
    focus: Literal["prediction", "simulation"] = "prediction",
    feedthrough: bool | None = None,
    delay: ArrayLike = 0.0,
    offset: bool = True,
    stable: bool = False,
    initial: Start = "auto",
    start: LinearModel | None = None,
) -> StateSpace:
    """Fit x(t+1) = A x + B u + K e, y = C x + D u + e by prediction error.

    With ``focus="prediction"`` it minimises det cov(e) of the one-step errors, which is maximum
    likelihood and is sound under feedback. With ``"simulation"``, K is zero and it minimises the
    product of the outputs' simulation errors. The search starts from subspace models at three
    horizons, or from ``start``. The other options are those of `subspace`.

    >>> import numpy as np
    >>> import sysident as si
    >>> u, e = np.random.default_rng(0).normal(size=(2, 2000))
    >>> y = si.Polynomial(A=[1, -0.9], B=[0, 1]).simulate(u)[:, 0] + 0.1 * e
    >>> state_space(si.Data(y=y, u=u), order=1).poles().real.round(2).tolist()
    [0.9]
    """
    check_option("focus", focus, ("prediction", "simulation"))
    order = None if order is None else check_count("order", order, 1, MOST_STATES)
    whole = prepare(
        data, offset=offset, initial=initial, history=2 * max(*HORIZONS, 2 * (order or 0) + 2)
    )
    if focus == "simulation" and whole.nu == 0:
        raise ArgumentError(
            'a series with no input has nothing to simulate; use focus="prediction"'
        )
    _check_size(whole, order or 1)
    lags = input_lags(whole, delay)
    prepared = whole.delayed(lags)
    filled = filled_in(prepared)
    radius = stable_radius(stable, prepared.samples)
    screening = screen(whole, 2 * -(-(order or 2) // prepared.ny))
    feedthrough = screening.feedthrough(feedthrough)
    structure = Structure(filled, focus == "prediction", feedthrough, radius)
    details = {}
    if start is None:
        whole_structure, structure = (
            structure,
            replace(structure, prepared=(part := excerpt(filled))),
        )
        horizons = dict.fromkeys(choose_horizon(part, order, wanted) for wanted in HORIZONS)
        projections = [
            project(part, h, default_weighting(screening), feedthrough) for h in horizons
        ]
        order = order or best_order(projections[0], replace(structure, noise=True)).predictor.order
        _check_size(part, order)
        found = _searched(projections, structure, order, default_weighting(screening))
        if part is not filled:
            found = minimise(
                StateSpaceTrial(whole_structure, found.trial.predictor),
                tolerance=tolerance_for(filled.samples),
            )
        details["singular_values"] = projections[0].values
    else:
        found = minimise(_given_start(start, structure, order))
    name = f"state-space {focus} error"
    return announced(
        finished_model(
            prepared, found.trial, name, screening, lags, searched=found.converged, details=details
        )
    )


def _check_size(prepared: Prepared, order: int) -> None:
    """Every entry of A, B, C, D and K is in the covariance."""
    check_parameters((order + prepared.ny) * (order + prepared.nu) + order * prepared.ny)


def _given_start(start: LinearModel, structure: Structure, order: int | None) -> StateSpaceTrial:
    prepared = structure.prepared
    if not isinstance(start, LinearModel) or (start.nu, start.ny) != (prepared.nu, prepared.ny):
        raise ArgumentError(
            f"start must be a linear model with {prepared.nu} inputs and {prepared.ny} outputs"
        )
    system, K = scaled_system(prepared, start.to_state_space().replace(delay=0.0))
    _check_size(prepared, len(K))
    if order not in (None, len(K)):
        raise ArgumentError(f"order is {order}, but start has {len(K)} states")
    return StateSpaceTrial(structure, Predictor.of(system, K).fitted_to(structure))
