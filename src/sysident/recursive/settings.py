"""The keyword arguments of estimators on signals, and how they are read."""

from collections.abc import Mapping, Sized
from typing import Any, Literal, TypedDict, cast

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.record import MOST_CHANNELS, Names, channel_names
from sysident.errors import ArgumentError, check_count, check_option
from sysident.numerics.arrays import Array
from sysident.recursive.laws import LAWS, Safeguards, gradient_dials, least_squares_dials

_GAINS = {"projection": 0.5, "stochastic": 1.0, "lms": 0.05}
_FLOOR = 1e-3  # of φ'φ, with each regressor scaled to its own size


class Channels(TypedDict, total=False):
    """The keyword arguments that every estimator on signals takes.

    ``inputs`` and ``outputs`` are names or counts. Whatever is left out comes from the first data.
    """

    inputs: Names | int
    outputs: Names | int
    dt: float | None
    units: Mapping[str, str] | None
    time_unit: str | None


class Learning(TypedDict, total=False):
    """How an estimator on signals learns; docs/recursive.md describes each setting."""

    forgetting: float
    offset: bool
    theta0: ArrayLike | None
    p0: ArrayLike | None
    noise: float | None
    drift: ArrayLike | None
    law: Literal["rls", "projection", "stochastic", "lms"]
    gain: float


class Settings(Learning, Safeguards, Channels, total=False):
    """The keyword arguments that every linear estimator on signals takes."""


def is_count(name: str, value: object) -> bool:
    """Whether a setting gives only the number of channels."""
    return name in ("inputs", "outputs") and isinstance(value, int | np.integer)


def names_of(side: str, channels: dict[str, Any]) -> tuple[str, ...]:
    """The names of the "inputs" or "outputs": those given, or the default ones."""
    given, letter = channels.get(side, 1), "u" if side == "inputs" else "y"
    if is_count(side, given):
        return channel_names(side, None, check_count(side, given, 0, MOST_CHANNELS), letter)
    listed = isinstance(given, Sized) and not isinstance(given, str)
    return channel_names(side, given, len(given) if listed else 1, letter)


def law_dials(given: dict[str, Any]) -> Array:
    """The dials of the law that the settings name, if they all apply to it."""
    law = given.get("law", "rls")
    check_option("law", law, LAWS)
    foreign = {"gain"}
    if law != "rls":
        foreign = {"drift", "noise", *Safeguards.__annotations__} - {"dead_zone"}
        foreign |= set() if law == "stochastic" else {"forgetting"}
    for name in sorted(foreign & given.keys()):
        raise ArgumentError(f"{name} has no meaning with law={law!r}; leave it out")
    forgetting = given.get("forgetting", 1.0)
    if law == "rls":
        return least_squares_dials(forgetting, cast(Safeguards, given))
    gain, dead_zone = given.get("gain", _GAINS[law]), given.get("dead_zone", 0.0)
    return gradient_dials(LAWS.index(law), gain, _FLOOR, forgetting, dead_zone)
