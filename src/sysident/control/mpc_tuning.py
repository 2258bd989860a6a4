"""MPC's horizon and weights, for a user who gives none."""

from typing import Any

import numpy as np

from sysident.control.increments import Increments
from sysident.control.objective import LONGEST_HORIZON, MOST_UNKNOWNS, Objective
from sysident.control.programme import RESTRAINT, Programme, dynamic_matrix
from sysident.errors import ArgumentError, ModelError
from sysident.models.linear import LinearModel
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.linalg import spectral_radius

_SHORTEST, _LONGEST = 10, 400  # the horizons count from the end of the dead time
# Each is a factor on the horizon, a number of moves, and a factor on the move weight.
_ATTEMPTS = ((1, 5, 1.0), (1.5, 15, 0.1), (3, 40, 0.01), (6, 100, 1e-4))
STABLE = 1 + 1e-4  # an output that no input is left to hold keeps a pole at one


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
    """The longest dead time, and a horizon that covers the response after it."""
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
    return delay, min(delay + int(np.clip(length, _SHORTEST, _LONGEST)), LONGEST_HORIZON)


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
        weight = RESTRAINT * (objective.output_weight @ np.square(response).sum(axis=0))
    return Programme(dynamic_matrix(response, objective.moves), objective, weight)


def loop_radius(
    increments: Increments, moved: Indices, programme: Programme, softening: float
) -> float:
    """The largest modulus of a pole of the loop around the model itself, with no limit active."""
    horizon, ny, _ = increments.response.shape
    errors = increments.free.copy()
    errors[:, -ny:] -= np.kron(softening ** np.arange(1.0, horizon + 1)[:, None], np.eye(ny))
    feedback = increments.B[:, moved] @ (programme.gain[: len(moved)] @ errors)
    return spectral_radius(increments.A - feedback)


def tuned(
    model: LinearModel, dt: float, moved: Indices, spans: Array, given: dict[str, Any]
) -> Objective:
    """The user's settings, completed by the first choice of the rest that makes the loop stable."""
    nu, measured = len(moved), np.setdiff1d(np.arange(model.nu), moved)
    if all(given[name] is not None for name in ("horizon", "moves", "move_weight")):
        return Objective.checked(nu, model.ny, **given)
    delay, natural = _natural_horizon(model, dt, moved)
    attempts = []
    for stretch, moves, restraint in _ATTEMPTS:
        settings = dict(given)
        if given["horizon"] is None:
            least = given["moves"] if isinstance(given["moves"], int) else 0
            length = max(round(stretch * (natural - delay)), least)
            settings["horizon"] = min(delay + length, LONGEST_HORIZON)
        horizon = Objective.checked(nu, model.ny, **settings | {"moves": 1}).horizon
        if given["moves"] is None:
            settings["moves"] = max(min(moves, horizon, MOST_UNKNOWNS // nu), 1)
        increments = Increments(model, dt, measured, horizon)
        if (
            given["output_weight"] is None
            and given["move_weight"] is None
            and increments.response[:, :, moved].any()
        ):
            settings["output_weight"] = (
                natural_sizes(increments.response[:, :, moved], spans)[1] ** -2
            )
        objective = Objective.checked(nu, model.ny, **settings)
        programme = programme_for(increments, moved, objective)
        if given["move_weight"] is None:
            settings["move_weight"] = restraint * programme.move_weight
            objective = Objective.checked(nu, model.ny, **settings)
            programme = programme_for(increments, moved, objective)
        attempts.append((loop_radius(increments, moved, programme, objective.softening), objective))
        if attempts[-1][0] < STABLE:
            break
    return min(attempts, key=lambda attempt: attempt[0])[1]
