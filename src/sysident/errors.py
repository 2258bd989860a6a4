"""The errors and the warning that sysident raises, and the checks on arguments that raise them."""

import math
import numbers
import os
import sys
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np


class SysidentError(ValueError):
    """Base of every error that names a cause the user can act on."""


class ArgumentError(SysidentError):
    """An argument has the wrong type, shape or value."""


class DataError(SysidentError):
    """The data cannot support the request: a constant input, too few samples."""


class ReadError(SysidentError):
    """A file is broken or ambiguous."""


class ModelError(SysidentError):
    """The model has no such form, or cannot do what was asked."""


class LimitError(SysidentError):
    """The request is past a stated limit, or too large for this computer's memory."""


class IdentificationWarning(UserWarning):
    """The result is doubtful. The same text is kept in ``model.report.warnings``."""


_PACKAGE = str(Path(__file__).parent) + os.sep
MEMORY_LIMIT = 4 * 2**30
LARGEST = 1e100  # no sensor reads this much, and products of three such numbers stay finite


def warn(messages: str | Iterable[str]) -> None:
    """Issue each message as an `IdentificationWarning` that points at the user's own line."""
    level, frame = 1, sys._getframe()
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    for message in [messages] if isinstance(messages, str) else messages:
        warnings.warn(message, IdentificationWarning, stacklevel=level)


def check_option(name: str, value: object, options: Collection[str]) -> None:
    """Refuse a value that is not one of the options."""
    if not isinstance(value, str) or value not in options:
        listed = ", ".join(repr(option) for option in options)
        raise ArgumentError(f"{name} is {value!r}; the valid options are {listed}")


def check_keywords(owner: object, given: Iterable[str], valid: type) -> None:
    """Refuse a misspelt keyword argument, and list those in the typed dict ``valid``."""
    for name in sorted(set(given) - valid.__annotations__.keys()):
        raise TypeError(
            f"{type(owner).__name__} got an unexpected keyword argument {name!r}; "
            f"its further options are {', '.join(valid.__annotations__)}"
        )


def check_flag(name: str, value: object) -> bool:
    """Return the value as a bool, if it is one. Text such as "no" must not pass for True."""
    if not (isinstance(value, numbers.Integral | np.bool_) and value in (0, 1)):
        raise ArgumentError(f"{name} is {value!r}; pass True or False")
    return bool(value)


def check_count(name: str, value: object, minimum: int = 0, maximum: int | None = None) -> int:
    """Return the value as an int, if it is a whole number within bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ArgumentError(f"{name} is {value!r}; pass a whole number of at least {minimum}")
    maximum = 2**64 if maximum is None else maximum
    if int(value) > maximum:
        raise LimitError(f"{name} is {int(value):,}, past the limit of {maximum:,}")
    return int(value)


def check_positive(name: str, value: object, *, or_zero: bool = False) -> float:
    """Return the value as a float, if it is above zero and neither absurdly large nor small."""
    number: Any = value
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        number = math.nan
    if not (0 < number < math.inf or (or_zero and number == 0)):
        bound = "of at least 0" if or_zero else "above 0"
        raise ArgumentError(f"{name} is {value!r}; pass a finite number {bound}")
    number = number if isinstance(number, int) else float(number)
    if number > LARGEST or (number < 1 / LARGEST and not or_zero):
        raise LimitError(f"{name} is {value!r}, outside the limits of 1e-100 to 1e100")
    return float(number)


def check_memory(what: str, floats: float, remedy: str) -> None:
    """Refuse, before allocating it, a working array of more than `MEMORY_LIMIT` bytes."""
    if 8 * floats > MEMORY_LIMIT:
        raise LimitError(
            f"{what} would need {8 * floats / 2**30:,.1f} GiB of memory, past the limit of "
            f"{MEMORY_LIMIT / 2**30:g} GiB for one array; {remedy}"
        )
