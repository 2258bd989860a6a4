"""What the user asked of a log, checked once for files and streams alike."""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from sysident.data.record import Hold
from sysident.errors import ArgumentError, ReadError, check_count, check_option, check_positive
from sysident.files.table import Heading, Key, Notes, listing, locate
from sysident.numerics.arrays import Indices, Mask

Columns = Key | Sequence[Key] | None
Chosen = dict[int, Heading]


class Roles(NamedTuple):
    """The columns in each role, by position."""

    outputs: Chosen
    inputs: Chosen
    reference: Chosen
    time: Chosen


class Request:
    """The options of `sysident.read`, and the ``notes`` on what was done to meet them."""

    def __init__(
        self,
        inputs: Columns = None,
        outputs: Columns = None,
        time: Columns = None,
        *,
        dt: float | None = None,
        time_unit: str | None = None,
        reference: Columns = None,
        hold: Hold = "zero",
        missing: str | float | Sequence[str | float] | None = None,
        separator: str | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
        encoding: str | None = None,
        sheet: Key | None = None,
        torn: str = "refuse",
        skip_lines: int | Iterable[int | range] = (),
    ) -> None:
        given = zip(Roles._fields, (outputs, inputs, reference, time), strict=True)
        self._keys = [_keys(argument, columns) for argument, columns in given]
        self._guesses_output = outputs is None
        self.names = tuple(key for role in self._keys for key in role if isinstance(key, str))
        self.timed = bool(self._keys[-1])
        self.dt = None if dt is None else check_positive("dt", dt)
        check_option("hold", hold, ("zero", "first"))
        check_option("torn", torn, ("refuse", "missing"))
        if decimal is not None:
            check_option("decimal", decimal, (".", ","))
        self.hold, self.torn, self.decimal = hold, torn, decimal
        self.time_unit, self.date_format = time_unit, date_format
        self.separator = None if separator is None else _separator(separator)
        self.encoding = None if encoding is None else _encoding(encoding)
        self.sheet = sheet if isinstance(sheet, str | None) else check_count("sheet", sheet)
        self.missing, self._skip_lines = _missing_codes(missing), _line_spans(skip_lines)
        self.notes = Notes()

    def skipped(self, lines: Indices) -> Mask:
        """Which of these ascending line numbers the user wants left out."""
        mask = np.zeros(len(lines), dtype=bool)
        for span in self._skip_lines:
            mask[np.searchsorted(lines, span.start) : np.searchsorted(lines, span.stop)] = True
        return mask

    def roles(self, headings: Sequence[Heading], clock: int | None = None) -> Roles:
        """The columns asked for. If no output is, it is the one column that has no role."""
        found = [
            [item for key in role for item in locate(key, headings).items()] for role in self._keys
        ]
        if not found[-1] and clock is not None:
            found[-1] = [(clock, headings[clock])]
        if len(found[-1]) > 2:
            raise ArgumentError(
                "time names more than two columns; pass one, or a date and a clock time"
            )
        if not found[0] and (self._guesses_output or not found[1]):
            taken = {position for role in found for position, _ in role}
            found[0] = [item for item in enumerate(headings) if item[0] not in taken]
            if len(found[0]) != 1:
                raise ReadError(f"outputs= must name a column; {listing(headings)}")
        channels = [position for position, _ in found[0] + found[1]]
        if len(set(channels)) < len(channels):
            raise ArgumentError("a column is named twice among the inputs and outputs")
        return Roles(*map(dict, found))


def usable_names(chosen: Chosen) -> list[str] | None:
    """The columns' names, if each has one of its own."""
    names = [heading.name for heading in chosen.values()]
    return names if names and all(names) and len(set(names)) == len(names) else None


def _listed(value: Any) -> list[Any]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [] if value is None else [value]


def _keys(argument: str, columns: Columns) -> list[Key]:
    listed = _listed(columns)
    for key in listed:
        position = isinstance(key, numbers.Integral) and not isinstance(key, bool) and int(key) >= 0
        if not (position or (isinstance(key, str) and key.strip())):
            raise ArgumentError(
                f"{argument} holds {key!r}; a column is a name, or a position counted from 0"
            )
    return [str(key) if isinstance(key, str) else int(key) for key in listed]


def _separator(separator: str) -> str:
    mark = {"\\t": "\t", "tab": "\t", "space": " ", r"\s+": " "}.get(separator, separator)
    if not (isinstance(mark, str) and len(mark) == 1 and mark.isascii()) or mark in '\r\n"\0':
        raise ArgumentError(f"separator is {separator!r}; pass one character, 'tab' or 'space'")
    return mark


def _encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError, TypeError, ValueError:
        raise ArgumentError(f"encoding is {encoding!r}; pass one such as 'cp1252'") from None
    return encoding


def _line_spans(lines: int | Iterable[int | range]) -> tuple[range, ...]:
    whole = isinstance(lines, range) and lines.step == 1
    return tuple(
        entry
        if isinstance(entry, range) and entry.step == 1
        else range(check_count("a line in skip_lines", entry, 1), entry + 1)
        for entry in _listed([lines] if whole else lines)
    )


def _missing_codes(missing: Any) -> tuple[str | float, ...]:
    codes = tuple(_listed(missing))
    if not all(isinstance(code, str | numbers.Real) for code in codes):
        raise ArgumentError(f"missing is {missing!r}; pass numbers or texts, such as [-999, 'Bad']")
    return codes
