"""MPC's horizon and weights, for a user who gives none."""

from typing import Any

import numpy as np

from sysident.control.increments import Increments
from sysident.control.objective import LONGEST_HORIZON, Objective
from sysident.control.programme import RESTRAINT, Programme, dynamic_matrix
from sysident.errors import ArgumentError, ModelError, check_count, warn
from sysident.models.linear import LinearModel
from sysident.numerics.arrays import Array, Indices

_SHORTEST, _LONGEST = 10, 400  # the horizons count from the end of the dead time
# Each is a factor on the horizon, a number of moves, and a factor on the move weight.
_ATTEMPTS = (
    (1, 5, 1.0),
    (1.5, 15, 0.1),
    (3, 40, 0.01),
    (6, 100, 1e-4),
    (30, 300, 1e-4),
    (30, 1, 1.0),
)
_MOST_ROWS, _MOST_MOVES = 3000, 300  # of a dynamic matrix that nobody asked for
_AT_ONE = 1e-6
_LINGERING = 0.01  # of an offset, removed in one horizon


def natural_sizes(response: Array, spans: Array) -> tuple[Array, Array]:
    """Sizes of the inputs, and of the changes in the outputs that they cause.

    Unless all the inputs' ``spans`` are known, the sizes make the inputs equally strong.
    """
    peaks, known = np.abs(response).max(axis=0), bool((np.isfinite(spans) & (spans > 0)).all())
    inputs = spans if known else np.ones(len(spans))
    for _ in range(0 if known else 20):
        shares = peaks * inputs / _nonzero(np.linalg.norm(peaks * inputs, axis=1))[:, None]
        inputs = inputs / _nonzero(
            np.linalg.norm(shares, axis=0) / np.linalg.norm(shares, axis=0).max()
        )
    return inputs, _nonzero(np.linalg.norm(peaks * inputs, axis=1))


def fitted_spans(model: LinearModel) -> Array:
    """How far each input moved in the data that the model came from; NaN if there were none."""
    if model.report is None:
        return np.full(model.nu, np.nan)
    return np.asarray(np.ptp(model.report.u_range, axis=0))


def _nonzero(values: Array) -> Array:
    return np.where(values > 0, values, 1.0)


def _natural_horizon(model: LinearModel, dt: float, moved: Indices) -> tuple[int, int]:
    """The longest dead time, and the number of samples that cover the response after it."""
    system = model.sampled(dt).system.without_noise()
    count = min(int(system.reach.max()) + system.order + _LONGEST, LONGEST_HORIZON)
    with np.errstate(over="ignore", invalid="ignore"):
        response = model.step_response(count + 1, dt=dt)[1:, :, moved]
    if not response.any():
        raise ModelError("no output of this model responds to the inputs that MPC may move")
    delay = int((response != 0).argmax(axis=0).max())
    poles = np.linalg.eigvals(system.A).astype(complex)
    radii = np.abs(poles)
    lasting = radii > 1 - 1 / _LONGEST
    if lasting.any():
        # It never settles: cover the modes that do, and two time constants of any growth.
        decay = -1 / np.log(radii[~lasting].max(initial=0.5))
        turn = np.abs(np.log(poles[lasting])).max()
        length = max(4 * decay, 2 / turn if turn > 2 / _LONGEST else 3 * _SHORTEST)
        if radii.max() > 1 + 1 / _LONGEST:
            length = min(length, 3 / np.log(radii.max()))
    else:
        response = response / natural_sizes(response, fitted_spans(model)[moved])[1][:, None]
        remaining = np.abs(response - response[-1]) > 0.05 * np.abs(response).max(axis=(0, 1))
        length = np.flatnonzero(remaining.any(axis=(1, 2))).max(initial=0) + 2 - delay
    return delay, int(np.clip(length, _SHORTEST, _LONGEST))


def programme_for(increments: Increments, moved: Indices, objective: Objective) -> Programme:
    """The programme of a model. Without a ``move_weight``, each follows its input's strength."""
    response = increments.response[:, :, moved]
    if not response.any():
        raise ArgumentError(
            f"no output responds to the inputs within the horizon of {objective.horizon} samples; "
            "it must be longer than the dead time. Leave horizon out to have it chosen"
        )
    weight = objective.move_weight
    if weight is None:
        weight = _move_weight(response, objective.output_weight)
    return Programme(dynamic_matrix(response, objective.moves), objective, weight)


def loop_radius(increments: Increments, moved: Indices, programme: Programme) -> float:
    """The largest modulus of a pole of the loop around the model itself, with no limit active.

    An output that no input is left to hold keeps a pole at one, which does not count.
    """
    horizon, ny, _ = increments.response.shape
    errors, lags = increments.free.copy(), np.arange(1.0, horizon + 1)[:, None]
    errors[:, -ny:] -= np.kron(programme.objective.softening**lags, np.eye(ny))
    loop = increments.A - increments.B[:, moved] @ (programme.gain[: len(moved)] @ errors)
    poles = np.linalg.eigvals(loop) if np.isfinite(loop).all() else np.array([np.inf])
    poles = poles[np.argsort(np.abs(poles - 1))]
    if at_one := int((np.abs(poles - 1) < _AT_ONE).sum()):
        poles = poles[min(at_one, _unheld(increments, moved)) :]
    return float(np.abs(poles).max(initial=0.0))


def _unheld(increments: Increments, moved: Indices) -> int:
    """The number of poles at one that no input can move, by Hautus's test."""
    pencil = np.hstack([increments.A - np.eye(len(increments.A)), increments.B[:, moved]])
    for axis in (0, 1) * 10:  # so that the rank does not depend on units
        pencil /= np.sqrt(_nonzero(np.abs(pencil).max(axis=axis, keepdims=True)))
    return len(pencil) - int(np.linalg.matrix_rank(pencil, tol=1e-9))


def warn_if_unsettled(radius: float, horizon: int) -> None:
    """Say so if a loop with this `loop_radius` is unstable, or too slow to remove an offset."""
    if not radius < 1 + _AT_ONE:
        warn(
            f"this tuning does not stabilise the model itself (a closed-loop pole has modulus "
            f"{radius:.7g}); use a longer horizon or more moves, or leave them out"
        )
    elif radius > 1 - _LINGERING / horizon:
        warn(
            f"an offset will linger under this tuning (a closed-loop pole has modulus "
            f"{radius:.7g}); lower move_weight or lengthen the horizon. If that fails, the inputs "
            "can hardly hold the outputs apart in the steady state"
        )


def tuned(
    model: LinearModel, dt: float, moved: Indices, spans: Array, given: dict[str, Any]
) -> Objective:
    """The user's settings, completed by the first choice of the rest whose loop settles."""
    nu, measured = len(moved), np.setdiff1d(np.arange(model.nu), moved)
    if all(given[name] is not None for name in ("horizon", "moves", "move_weight")):
        return Objective.checked(nu, model.ny, **given)
    delay, length = _natural_horizon(model, dt, moved)
    attempts: list[tuple[float, Objective]] = []
    for stretch, moves, restraint in _ATTEMPTS:
        settings = dict(given)
        if given["horizon"] is None:
            least = 1 if given["moves"] is None else check_count("moves", given["moves"], 1)
            stretched = min(round(stretch * length), max(length, _MOST_ROWS // model.ny))
            settings["horizon"] = min(delay + max(stretched, least), LONGEST_HORIZON)
        horizon = check_count("horizon", settings["horizon"], 1, LONGEST_HORIZON)
        if given["moves"] is None:
            settings["moves"] = min(moves, horizon, max(_MOST_MOVES // nu, 5))
        try:
            increments = Increments(model, dt, measured, horizon)
        except ModelError:  # the prediction overflows
            if attempts:
                break
            raise
        # Over a stretched horizon a growing mode would dwarf the others, and set every weight.
        first = attempts[0][1].horizon if attempts else horizon
        objective = _weighted(increments.response[:first, :, moved], spans, settings, restraint)
        programme = programme_for(increments, moved, objective)
        radius = loop_radius(increments, moved, programme)
        if radius < 1 - 0.1 / first:
            return programme.objective
        attempts.append((radius, programme.objective))
    best = min(radius for radius, _ in attempts)
    enough = max(1 - (1 - best) / 2, best + _AT_ONE)
    return next(objective for radius, objective in attempts if radius <= enough)


def _weighted(
    response: Array, spans: Array, settings: dict[str, Any], restraint: float
) -> Objective:
    """The objective, with the weights that ``settings`` leaves open filled in."""
    _, ny, nu = response.shape
    if settings["move_weight"] is None and response.any():
        if settings["output_weight"] is None:
            settings = settings | {"output_weight": natural_sizes(response, spans)[1] ** -2}
        weights = Objective.checked(nu, ny, **settings).output_weight
        settings = settings | {"move_weight": restraint * _move_weight(response, weights)}
    return Objective.checked(nu, ny, **settings)


def _move_weight(response: Array, output_weight: Array) -> Array:
    return np.asarray(RESTRAINT * (output_weight @ np.square(response).sum(axis=0)))
