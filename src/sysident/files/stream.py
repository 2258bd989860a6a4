"""Read a delimited log while it is being written, in constant memory."""

import codecs
import io
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sysident.data.record import Data
from sysident.errors import ArgumentError, ReadError
from sysident.files.layout import HEAD_ROWS, Layout, find_layout, is_comment, is_data
from sysident.files.number_cells import NumberReader, decimal_mark
from sysident.files.request import Request, usable_names
from sysident.files.table import Block, Cells, Notes
from sysident.files.text_log import find_separator
from sysident.files.text_rows import split_line
from sysident.files.time_cells import TimeReader
from sysident.numerics.arrays import Array

_FIRST_ROWS = 3  # of data, before the layout is decided
_CONTEXT = 8  # earlier rows that are read again, so that a clock can be seen to pass midnight
_LONGEST_LINE = 2**21
_GAP = 1.5  # sample times
_FILE_ONLY = ("reference", "sheet", "skip_lines", "on_change")


class Piece(NamedTuple):
    """Consecutive samples. ``follows`` is False after a gap in time."""

    data: Data
    time: Array
    follows: bool


def follow(source: io.BufferedIOBase, **options: Any) -> Iterator[Piece]:
    """The rows of a stream as soon as they arrive. ``options`` are those of `sysident.read`.

    Nothing is resampled: each row is one sample, and a row with the time of the last is left out.
    """
    for name in options.keys() & set(_FILE_ONLY):
        raise ArgumentError(f"{name}= applies to a file, not to a stream")
    request = Request(**options)
    batches = _line_batches(source, request.encoding or "utf-8")
    lines, separator, layout = _head(batches, request)
    reader, number = _Reader(layout, separator, request), layout.start + 1
    for batch in itertools.chain([lines[layout.start :]], batches):
        yield from reader.pieces(batch, number)
        number += len(batch)


def _line_batches(source: io.BufferedIOBase, encoding: str) -> Iterator[list[str]]:
    """The whole lines of each arrival. Bytes yet to come cannot show the encoding."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
    rest = ""
    while content := source.read1(2**16):
        try:
            *lines, rest = (rest + decoder.decode(content)).lstrip("\ufeff").split("\n")
        except UnicodeError:
            raise ReadError(
                f"it is not {encoding} text; pass encoding='cp1252', 'utf-16' or the like"
            ) from None
        if len(rest) > _LONGEST_LINE:
            raise ReadError("a line is longer than 2 MiB; time must run down the rows")
        if lines:
            yield lines
    if rest:
        yield [rest]


def _head(batches: Iterator[list[str]], request: Request) -> tuple[list[str], str, Layout]:
    """The lines up to the first few rows of data, and how they are laid out."""
    lines: list[str] = []
    for batch in batches:
        lines += batch
        head = lines[:HEAD_ROWS]
        mark = request.separator or find_separator(head, request.names)
        rows = [split_line(line, mark) for line in head]
        if sum(map(is_data, rows)) >= _FIRST_ROWS:
            return lines, mark, find_layout(rows, request.names)
        if len(lines) >= HEAD_ROWS:
            break
    raise ReadError(f"its first {len(lines):,} lines hold fewer than {_FIRST_ROWS} rows of numbers")


class _Reader:
    """Turns batches of lines into samples, and carries the clock from one batch to the next."""

    def __init__(self, layout: Layout, separator: str, request: Request) -> None:
        self.layout, self.separator, self.request = layout, separator, request
        self.outputs, self.inputs, _, self.clock = request.roles(layout.headings)
        self.dt, self.unit = request.dt or 0.0, request.time_unit or "s"
        self.decimal: str | None = None
        self.now: float | None = None
        self.recent: dict[int, list[str]] = {}

    def pieces(self, lines: list[str], first: int) -> Iterator[Piece]:
        numbered = [(k, split_line(line, self.separator)) for k, line in enumerate(lines, first)]
        rows = {k: self._whole(k, row) for k, row in numbered if any(row) and not is_comment(row)}
        if not rows:
            return
        chosen = self.outputs | self.inputs
        known = self.recent | rows
        cells = np.array(list(known.values()), dtype=object)
        place = Block([], np.array(list(known))).place
        self.decimal = self.decimal or decimal_mark(cells[:200, list(chosen)].ravel())
        numbers = NumberReader(self.request.missing, self.request.decimal, self.decimal, place)
        columns = [
            numbers.read(cells[:, k], repr(found.name)).values for k, found in chosen.items()
        ]
        signals = np.column_stack(columns)[-len(rows) :]
        steps, time = self._times(cells, numbers, len(rows))
        self.recent, self.now = dict(list(known.items())[-_CONTEXT:]), time[-1]
        signals, time, steps = signals[steps > 0], time[steps > 0], steps[steps > 0]
        gaps = steps > _GAP * self.dt
        for part in np.split(np.arange(len(time)), np.flatnonzero(gaps)):
            if len(part):
                yield Piece(self._data(signals[part]), time[part], not gaps[part[0]])

    def _whole(self, number: int, row: list[str]) -> list[str]:
        width = len(self.layout.headings)
        if len(row) == self.layout.width:
            return (row + [""] * width)[:width]
        if self.request.torn == "refuse" or self.clock:
            raise ReadError(
                f"line {number} has {len(row)} fields, not {self.layout.width}; with "
                "torn='missing' and no time column it would count as a missing sample"
            )
        return [""] * width

    def _times(self, cells: Cells, numbers: NumberReader, count: int) -> tuple[Array, Array]:
        """The step before each new row, and its time."""
        if not self.clock:
            self.dt = self.dt or 1.0
            steps = np.full(count, self.dt)
            return steps, (-self.dt if self.now is None else self.now) + steps.cumsum()
        reader = TimeReader(numbers, self.request.time_unit, self.request.date_format, Notes())
        times = reader.read([cells[:, k] for k in self.clock], next(iter(self.clock.values())))
        steps, self.unit = np.diff(times.values), times.unit
        for row in np.flatnonzero(~(steps >= 0))[:1]:
            raise ReadError(f"the time is missing or runs backwards on {numbers.place(row + 1)}")
        if self.now is not None:
            return steps[-count:], self.now + steps[-count:].cumsum()
        usual = float(np.median(steps[steps > 0])) if steps.any() else 1.0
        self.dt = self.dt or usual
        if not 1 / _GAP < usual / self.dt < _GAP:
            raise ReadError(
                f"its rows are {usual:g} apart, not {self.dt:g}; a stream keeps its rate"
            )
        return np.concatenate([[self.dt], steps]), times.values

    def _data(self, signals: Array) -> Data:
        y, u = np.split(signals, [len(self.outputs)], axis=1)
        inputs, outputs = usable_names(self.inputs), usable_names(self.outputs)
        return Data(y, u, self.dt, inputs=inputs, outputs=outputs, time_unit=self.unit)
