"""`Objective`: what a predictive controller minimises, checked once."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sysident.control.controller import Limits, checked_limits
from sysident.errors import ArgumentError, check_count, check_memory, check_positive
from sysident.numerics.arrays import Array, broadcast

LONGEST_HORIZON, MOST_UNKNOWNS = 5000, 1000


@dataclass(frozen=True, eq=False)
class Objective:
    """Σ output_weight (y - target)² + Σ move_weight Δu² + Σ limit_weight (excess over y_limits)².

    The outputs run over the next ``horizon`` samples, and the input is held after ``moves``.
    Weights have one entry a channel; None leaves one to the controller. Limits are (2, channels).
    """

    horizon: int
    moves: int
    output_weight: Array
    move_weight: Array | None
    softening: float
    move_limits: Array
    y_limits: Array
    limit_weight: Array | None

    @classmethod
    def checked(cls, nu: int, ny: int, **given: Any) -> Self:
        """From a user's arguments, which have the names of the fields."""
        horizon = check_count("horizon", given["horizon"], 1, LONGEST_HORIZON)
        moves = check_count("moves", given["moves"], 1)
        if moves > horizon:
            raise ArgumentError(f"moves is {moves}, more than the horizon of {horizon}; lower it")
        check_count("moves times the number of inputs", moves * nu, 1, MOST_UNKNOWNS)
        check_memory("the prediction", 8.0 * horizon * ny * moves * nu, "shorten the horizon")
        softening = check_positive("softening", given["softening"], or_zero=True)
        if softening >= 1:
            raise ArgumentError(f"softening is {softening:g}; pass a number from 0 to below 1")
        output_weight = _weights("output_weight", given["output_weight"], ny)
        limit_weight = _weights("limit_weight", given["limit_weight"], ny)
        y_limits = checked_limits("y_limits", given["y_limits"], ny)
        if output_weight is not None and not output_weight.any() and np.isinf(y_limits).all():
            raise ArgumentError("output_weight is 0 and there are no y_limits: nothing to control")
        return cls(
            horizon,
            moves,
            np.ones(ny) if output_weight is None else output_weight,
            _weights("move_weight", given["move_weight"], nu),
            softening,
            _move_limits(given["move_limits"], nu),
            y_limits,
            limit_weight,
        )


def _weights(name: str, value: ArrayLike | None, count: int) -> Array | None:
    if value is None:
        return None
    weights = broadcast(name, value, (count,))
    if (weights < 0).any():
        raise ArgumentError(f"{name} is {value!r}; pass numbers of at least 0")
    return weights


def _move_limits(limits: Limits | float, nu: int) -> Array:
    pair: Any = limits
    if isinstance(limits, int | float | np.number):
        pair = (-limits, limits)
    bounds = checked_limits("move_limits", pair, nu)
    if (bounds[0] > 0).any() or (bounds[1] < 0).any():
        raise ArgumentError(
            f"move_limits is {limits!r}, which does not let an input stay still; pass the largest "
            "change in one sample, or (low, high) with low ≤ 0 ≤ high"
        )
    return bounds
