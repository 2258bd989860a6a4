"""`subspace`: a state-space model by linear algebra alone."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.excitation import Screening, screen
from sysident.data.preparation import Prepared, Start, prepare, row_count
from sysident.data.record import Experiments
from sysident.errors import ArgumentError, DataError, check_count, check_option
from sysident.estimate.missing import complete_rows, filled_in
from sysident.estimate.predictor import Predictor, Structure
from sysident.estimate.projection import Projection, Weighting, window_blocks
from sysident.estimate.statespace_result import finished_model
from sysident.estimate.statespace_search import StateSpaceTrial, bic
from sysident.models.base import announced
from sysident.models.statespace import StateSpace
from sysident.numerics.arrays import Indices, broadcast
from sysident.numerics.stability import stable_radius
from sysident.numerics.threads import single_threaded

MOST_STATES, LONGEST_HORIZON = 200, 1000
USUAL_HORIZON = 20
_MOST_STATES_UNAIDED = 20


def longest_horizon(prepared: Prepared, rows_per_column: float) -> int:
    """The longest horizon that leaves so many rows of the regression for each of its columns."""
    lengths, channels = np.diff(prepared.bounds).ravel(), len(prepared.signals)
    low, high = 0, LONGEST_HORIZON
    while low < high:
        middle = (low + high + 1) // 2
        rows = np.maximum(lengths - (2 * middle - 1) * (not prepared.steady), 0).sum()
        low, high = (
            (middle, high)
            if rows >= rows_per_column * (2 * middle * channels + 1)
            else (low, middle - 1)
        )
    return low


def choose_horizon(prepared: Prepared, order: int | None, wanted: int = USUAL_HORIZON) -> int:
    """``wanted`` if the record is long enough for it, but never too short to show every state."""
    least = -(-(order or 1) // prepared.ny) + 1
    wanted = max(wanted, 2 * least)
    lengths = np.diff(prepared.bounds).ravel()
    if (lengths - 2 * wanted).sum() >= 4 * (
        2 * wanted * len(prepared.signals) + 1
    ) and lengths.min() >= 4 * wanted:
        return wanted
    return max(least, min(wanted, longest_horizon(prepared, 4.0), int(lengths.max()) // 4))


def project(prepared: Prepared, horizon: int, method: Weighting, feedthrough: bool) -> Projection:
    """The projection of the complete rows, or of a copy in which EM has filled the gaps."""
    blocks = window_blocks(prepared, horizon)
    columns = int(blocks[:, 2].sum())
    if prepared.samples > columns:
        data, runs = complete_rows(prepared, blocks)
        if row_count(runs) > columns:
            return Projection(data, runs, horizon, method, feedthrough)
    raise DataError(
        f"too few samples: a horizon of {horizon} needs more than {columns} windows of "
        f"{2 * horizon} samples, and the record has {prepared.samples} samples; record more data, "
        "or lower the order or the horizon"
    )


def input_lags(prepared: Prepared, delay: ArrayLike) -> Indices:
    """A user's dead times as whole samples, one for each input."""
    if isinstance(delay, float) and delay == 0:
        return np.zeros(prepared.nu, dtype=np.int64)
    lags = broadcast("delay", delay, (1, prepared.nu))[0] / prepared.dt
    if (
        (lags < 0).any()
        or (np.abs(lags - np.rint(lags)) > 1e-6).any()
        or (lags > prepared.samples).any()
    ):
        raise ArgumentError(
            f"delay is {delay!r}; pass multiples of dt = {prepared.dt:g}, "
            "from 0 to the record's length"
        )
    return np.array(np.rint(lags), dtype=np.int64)


def default_weighting(screening: Screening) -> Weighting:
    """CVA, which is the most accurate in open loop, unless the data show feedback."""
    return "ssarx" if screening.feedback else "cva"


def best_order(projection: Projection, structure: Structure) -> StateSpaceTrial:
    """The subspace model with the least BIC."""
    best = None
    highest = min(
        projection.rank, len(projection.values) - structure.prepared.ny, _MOST_STATES_UNAIDED
    )
    for order in range(1, max(highest, 1) + 1):
        trial = subspace_trial(projection, structure, order)
        if best is None or bic(trial) < bic(best):
            best = trial
        elif order >= best.predictor.order + 5:
            break
    assert best is not None
    return best


def subspace_trial(projection: Projection, structure: Structure, order: int) -> StateSpaceTrial:
    """The subspace model of one order, scored as ``structure`` asks."""
    system, K = projection.system(order, structure.radius)
    predictor = Predictor.of(system, K * structure.noise)
    return StateSpaceTrial(
        structure, predictor if structure.noise else predictor.held(structure.radius)
    )


@single_threaded
def subspace(
    data: Experiments,
    order: int | None = None,
    *,
    method: Weighting | Literal["auto"] = "auto",
    horizon: int | None = None,
    feedthrough: bool | None = None,
    delay: ArrayLike = 0.0,
    offset: bool = True,
    stable: bool = False,
    initial: Start = "auto",
) -> StateSpace:
    """Fit x(t+1) = A x + B u + K e, y = C x + D u + e without iterating.

    ``method`` is "cva", "n4sid" or "moesp", three weightings of one projection of the future on the
    past, or "ssarx", which stays unbiased under feedback. By default it is CVA, or SSARX if the
    data show feedback. ``horizon`` is the length of the past and of the future. Without ``order``,
    BIC picks it. ``delay`` is a known dead time of each input, in time units. ``feedthrough``
    fits D; by default it does if an output clearly answers within the sample, in open loop.
    ``report.details["singular_values"]`` shows how clear the order is.

    >>> import sysident as si
    >>> u = np.random.default_rng(0).choice([-1.0, 1.0], 300)
    >>> y = si.Polynomial(A=[1, -1.5, 0.7], B=[0, 1, 0.5]).simulate(u)
    >>> np.sort_complex(subspace(si.Data(y=y, u=u)).poles()).round(4).tolist()
    [(0.75-0.3708j), (0.75+0.3708j)]
    """
    check_option("method", method, ("auto", "cva", "n4sid", "moesp", "ssarx"))
    order = None if order is None else check_count("order", order, 1, MOST_STATES)
    horizon = None if horizon is None else check_count("horizon", horizon, 1, LONGEST_HORIZON)
    reach = 2 * (horizon or max(USUAL_HORIZON, 2 * (order or 0) + 2))
    whole = prepare(data, offset=offset, initial=initial, history=reach)
    lags = input_lags(whole, delay)
    prepared = whole.delayed(lags)
    horizon = horizon or choose_horizon(prepared, order)
    if order is not None and order > horizon * prepared.ny:
        raise ArgumentError(
            f"horizon is {horizon}, too short to show {order} states in {prepared.ny} outputs"
        )
    screening = screen(whole, 2 * -(-(order or 2) // prepared.ny))
    feedthrough = screening.feedthrough(feedthrough)
    weighting = default_weighting(screening) if method == "auto" else method
    projection = project(prepared, horizon, weighting, feedthrough)
    radius = stable_radius(stable, prepared.samples)
    structure = Structure(filled_in(projection.prepared), True, feedthrough, radius)
    trial = (
        best_order(projection, structure)
        if order is None
        else subspace_trial(projection, structure, order)
    )
    details = {"singular_values": projection.values, "horizon": horizon}
    name = f"subspace ({weighting.upper()})"
    return announced(
        finished_model(prepared, trial, name, screening, lags, searched=None, details=details)
    )
