"""Read a delimited log while it is being written, in constant memory."""

import io
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from sysident.data.record import Data
from sysident.errors import ArgumentError, ReadError
from sysident.files.layout import HEAD_ROWS, Layout, find_layout, is_comment, is_data
from sysident.files.logs import checked_separator
from sysident.files.number_cells import NumberReader, decimal_mark
from sysident.files.table import Block, Heading, Key, Notes, locate
from sysident.files.text_log import decoded, find_separator
from sysident.files.text_rows import split_line
from sysident.files.time_cells import TimeReader
from sysident.numerics.arrays import Array

_FIRST_ROWS = 3  # of data, before the layout is decided
_CONTEXT = 8  # earlier rows that are read again, so that a clock can be seen to pass midnight
_LONGEST_LINE = 2**21
_GAP = 1.5  # sample times
_FILE_ONLY = ("reference", "sheet", "skip_lines")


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
    if not options.get("outputs"):
        raise ArgumentError("name the output of a stream with outputs=")
    batches = _line_batches(source, options.get("encoding"))
    lines, separator, layout = _head(batches, options)
    reader, number = _Reader(layout, separator, options), layout.start + 1
    for batch in itertools.chain([lines[layout.start :]], batches):
        yield from reader.pieces(batch, number)
        number += len(batch)


def _line_batches(source: io.BufferedIOBase, encoding: str | None) -> Iterator[list[str]]:
    rest = b""
    while content := source.read1(2**16):
        whole, ended, rest = (rest + content).rpartition(b"\n")
        if len(rest) > _LONGEST_LINE:
            raise ReadError("a line is longer than 2 MiB; time must run down the rows")
        if ended:
            yield _lines(whole, encoding)
    if rest:
        yield _lines(rest, encoding)


def _lines(content: bytes, encoding: str | None) -> list[str]:
    text = decoded(content, encoding or ("ascii" if content.isascii() else None))
    return text.lstrip("\ufeff").replace("\r", "").split("\n")


def _head(batches: Iterator[list[str]], options: dict[str, Any]) -> tuple[list[str], str, Layout]:
    """The lines up to the first few rows of data, and how they are laid out."""
    keys = [key for role in ("outputs", "inputs", "time") for key in options.get(role, ())]
    names, lines = [key for key in keys if isinstance(key, str)], list[str]()
    given = checked_separator(options.get("separator"))
    for batch in batches:
        lines += batch
        head = lines[:HEAD_ROWS]
        mark = given or find_separator(head, names)
        rows = [split_line(line, mark) for line in head]
        if sum(map(is_data, rows)) >= _FIRST_ROWS:
            return lines, mark, find_layout(rows, names)
        if len(lines) >= HEAD_ROWS:
            break
    raise ReadError(f"its first {len(lines):,} lines hold fewer than {_FIRST_ROWS} rows of numbers")


class _Reader:
    """Turns batches of lines into samples, and carries the clock from one batch to the next."""

    def __init__(self, layout: Layout, separator: str, options: dict[str, Any]) -> None:
        self.layout, self.separator, self.options = layout, separator, options
        self.outputs, self.inputs, self.clock = (
            self._columns(options.get(role, ())) for role in ("outputs", "inputs", "time")
        )
        self.dt: float = options.get("dt", 0.0)
        self.unit: str = options.get("time_unit", "s")
        self.decimal: str | None = None
        self.now: float | None = None
        self.recent: dict[int, list[str]] = {}

    def _columns(self, keys: list[Key]) -> dict[int, Heading]:
        return {k: found for key in keys for k, found in locate(key, self.layout.headings).items()}

    def pieces(self, lines: list[str], first: int) -> Iterator[Piece]:
        numbered = [(k, split_line(line, self.separator)) for k, line in enumerate(lines, first)]
        rows = {k: self._whole(k, row) for k, row in numbered if any(row) and not is_comment(row)}
        if not rows:
            return
        chosen = self.outputs | self.inputs
        known = self.recent | rows
        cells, block = (
            np.array(list(known.values()), dtype=object),
            Block([], np.array(list(known))),
        )
        self.decimal = self.decimal or decimal_mark(cells[:200, list(chosen)].ravel())
        codes, decimal = tuple(self.options.get("missing", ())), self.options.get("decimal")
        numbers = NumberReader(codes, decimal, self.decimal, block.place)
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
        if self.options.get("torn") != "missing" or self.clock:
            raise ReadError(
                f"line {number} has {len(row)} fields, not {self.layout.width}; with "
                "torn='missing' and no time column it would count as a missing sample"
            )
        return [""] * width

    def _times(self, cells: Any, numbers: NumberReader, count: int) -> tuple[Array, Array]:
        """The step before each new row, and its time."""
        if not self.clock:
            self.dt = self.dt or 1.0
            steps = np.full(count, self.dt)
            return steps, (-self.dt if self.now is None else self.now) + steps.cumsum()
        reader = TimeReader(
            numbers, self.options.get("time_unit"), self.options.get("date_format"), Notes()
        )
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
        outputs, inputs = ([h.name for h in role.values()] for role in (self.outputs, self.inputs))
        names: dict[str, Any] = (
            {"inputs": inputs, "outputs": outputs} if all(inputs + outputs) else {}
        )
        return Data(y, u, self.dt, time_unit=self.unit, **names)
