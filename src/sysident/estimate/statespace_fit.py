"""`state_space`: a state-space model by prediction error, from subspace starts."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from numpy.typing import ArrayLike

from sysident.data.excitation import screen
from sysident.data.preparation import Start, prepare
from sysident.data.record import Experiments
from sysident.errors import ArgumentError, check_count, check_option
from sysident.estimate.assembly import scaled_system
from sysident.estimate.missing import filled_in
from sysident.estimate.predictor import Predictor, Structure
from sysident.estimate.statespace_result import finished_model
from sysident.estimate.statespace_search import StateSpaceTrial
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
from sysident.models.statespace import StateSpace
from sysident.numerics.optimiser import Minimum, minimise_from
from sysident.numerics.stability import stable_radius
from sysident.numerics.threads import single_threaded

HORIZONS = (20, 5, 40)


def refine(starts: Sequence[StateSpaceTrial]) -> Minimum[StateSpaceTrial]:
    """Search from the two best starts."""
    return minimise_from(sorted(starts, key=lambda trial: trial.loss)[:2])


@single_threaded
def state_space(
    data: Experiments,
    order: int | None = None,
    *,
    focus: Literal["prediction", "simulation"] = "prediction",
    feedthrough: bool = False,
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
    lags = input_lags(whole, delay)
    prepared = whole.delayed(lags)
    filled = filled_in(prepared)
    radius = stable_radius(prepared.samples) if stable else None
    structure = Structure(filled, focus == "prediction", feedthrough, radius)
    screening = screen(whole, 2 * -(-(order or 2) // prepared.ny))
    details = {}
    if start is None:
        horizons = dict.fromkeys(choose_horizon(filled, order, wanted) for wanted in HORIZONS)
        projections = [
            project(filled, h, default_weighting(screening), feedthrough) for h in horizons
        ]
        order = order or best_order(projections[0], replace(structure, noise=True)).predictor.order
        starts = [
            subspace_trial(one, structure, order) for one in projections if len(one.values) >= order
        ]
        details["singular_values"] = projections[0].values
    else:
        starts = [_given_start(start, structure, order)]
    found = refine(starts)
    name = f"state-space {focus} error"
    return announced(
        finished_model(
            prepared, found.trial, name, screening, lags, searched=found.converged, details=details
        )
    )


def _given_start(start: LinearModel, structure: Structure, order: int | None) -> StateSpaceTrial:
    prepared = structure.prepared
    if not isinstance(start, LinearModel) or (start.nu, start.ny) != (prepared.nu, prepared.ny):
        raise ArgumentError(
            f"start must be a linear model with {prepared.nu} inputs and {prepared.ny} outputs"
        )
    system, K = scaled_system(prepared, start.to_state_space().replace(delay=0.0))
    if order not in (None, len(K)):
        raise ArgumentError(f"order is {order}, but start has {len(K)} states")
    return StateSpaceTrial(structure, Predictor.of(system, K).fitted_to(structure))
