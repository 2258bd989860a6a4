"""`read`: from a log, as an engineer saved it, to `Data`."""

import numbers
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from sysident.data.record import Data, Hold, checked_units
from sysident.data.time_grid import hold_over, on_grid
from sysident.errors import (
    ArgumentError,
    LimitError,
    ReadError,
    check_count,
    check_option,
    check_positive,
    warn,
)
from sysident.files.array_logs import frame_table, mapping_table, mat_table
from sysident.files.number_cells import NumberReader, suspect_code
from sysident.files.table import (
    LARGEST_LOG,
    Block,
    Heading,
    Key,
    Notes,
    Request,
    Table,
    check_size,
    listing,
    locate,
)
from sysident.files.text_log import decoded, text_table
from sysident.files.time_cells import TimeReader, Times
from sysident.files.workbook_log import workbook_table
from sysident.numerics.arrays import Array, Mask

Columns = Key | Sequence[Key] | None
Chosen = dict[int, Heading]
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


class _Roles(NamedTuple):
    outputs: Chosen
    inputs: Chosen
    reference: Chosen
    time: Chosen


def read(
    source: Any,
    inputs: Columns = None,
    outputs: Columns = None,
    time: Columns = None,
    *,
    dt: float | None = None,
    time_unit: str | None = None,
    reference: Columns = None,
    hold: Hold = "zero",
    on_change: bool = False,
    missing: str | float | Sequence[str | float] | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    sheet: Key | None = None,
    units: Mapping[str, str] | None = None,
    torn: Literal["refuse", "missing"] = "refuse",
    skip_lines: int | Iterable[int | range] = (),
) -> Data:
    """Read a log: delimited or aligned text, a workbook, a MAT-file, a DataFrame or a dict.

    ``source`` is a path, an open text file, or the object itself. A column is a name or a position
    from 0; ``time`` may be a date column and a clock column. The rows are put on an even grid, and
    gaps, words such as "Bad" and the values in ``missing`` become NaN. With ``on_change``, inputs
    keep their last value instead. What was done is kept in ``notes``.

    A broken or ambiguous log raises a `ReadError` that names the line and the option that settles
    it. docs/data.md describes every option.

    >>> import io
    >>> log = io.StringIO("Oven 3\\nTime;Q;T\\nmin;%;°C\\n0;50;20,5\\n0,5;50;21,25\\n1;0;22\\n")
    >>> data = read(log, inputs="Q", outputs="T", time="Time")
    >>> data.y[:, 0].tolist(), data.dt, data.time_unit, data.units
    ([20.5, 21.25, 22.0], 0.5, 'min', {'T': '°C', 'Q': '%'})
    """
    given = {"outputs": outputs, "inputs": inputs, "reference": reference, "time": time}
    keys = [_keys(argument, columns) for argument, columns in given.items()]
    dt = None if dt is None else check_positive("dt", dt)
    check_option("hold", hold, ("zero", "first"))
    check_option("torn", torn, ("refuse", "missing"))
    if decimal is not None:
        check_option("decimal", decimal, (".", ","))
    notes = Notes()
    names = tuple(key for role in keys for key in role if isinstance(key, str))
    request = Request(
        names=names,
        timed=bool(keys[-1]),
        dated=date_format is not None,
        separator=checked_separator(separator),
        decimal=decimal,
        encoding=encoding,
        sheet=sheet if sheet is None or isinstance(sheet, str) else check_count("sheet", sheet),
        torn=torn,
        skip_lines=_line_spans(skip_lines),
        notes=notes,
    )
    codes = _missing_codes(missing)
    prefix = f"{source}: " if isinstance(source, str | os.PathLike) else ""
    try:
        roles, block, usual_decimal = _fetch(_open(source, request), keys, guess=outputs is None)
        reader = NumberReader(codes, decimal, usual_decimal, block.place)
        signals, found_units = _signals(roles, block, reader, notes)
        fields: dict[str, Any] = {"dt": dt or 1.0, "time_unit": time_unit or "s"}
        driven = np.arange(signals.shape[1]) >= len(roles.outputs)
        if roles.time:
            stamps, heading = block.columns[-len(roles.time) :], next(iter(roles.time.values()))
            times = TimeReader(reader, time_unit, date_format, notes).read(stamps, heading)
            block.columns.clear()
            held = driven & (hold == "zero")
            signals, fields = _on_time_grid(times, signals, held, dt, block, notes)
        if on_change:
            hold_over(signals, driven, len(signals))
    except (ReadError, LimitError) as error:
        raise type(error)(f"{prefix or 'the log: '}{error}") from None
    data = _record(roles, signals, found_units, units, hold=hold, notes=notes.kept, **fields)
    warn([prefix + doubt for doubt in notes.doubts])
    return data if dt is None or dt == data.dt else data.resample(dt)


def _keys(argument: str, columns: Columns) -> list[Key]:
    if columns is None:
        return []
    listed = (
        list(columns)
        if isinstance(columns, Iterable) and not isinstance(columns, str)
        else [columns]
    )
    for key in listed:
        position = isinstance(key, numbers.Integral) and not isinstance(key, bool) and int(key) >= 0
        if not (position or (isinstance(key, str) and key.strip())):
            raise ArgumentError(
                f"{argument} holds {key!r}; a column is a name, or a position counted from 0"
            )
    return [str(key) if isinstance(key, str) else int(key) for key in listed]


def checked_separator(separator: str | None) -> str | None:
    if separator is None:
        return None
    mark = {"\\t": "\t", "tab": "\t", "space": " ", r"\s+": " "}.get(separator, separator)
    if not (isinstance(mark, str) and len(mark) == 1 and mark.isascii()) or mark in '\r\n"\0':
        raise ArgumentError(f"separator is {separator!r}; pass one character, 'tab' or 'space'")
    return mark


def _line_spans(lines: int | Iterable[int | range]) -> tuple[range, ...]:
    whole = isinstance(lines, range) and lines.step == 1
    entries: Iterable[Any] = lines if isinstance(lines, Iterable) and not whole else [lines]
    return tuple(
        entry
        if isinstance(entry, range) and entry.step == 1
        else range(check_count("a line in skip_lines", entry, 1), entry + 1)
        for entry in entries
    )


def _missing_codes(missing: Any) -> tuple[str | float, ...]:
    listed = isinstance(missing, Iterable) and not isinstance(missing, str)
    codes = tuple(missing) if listed else () if missing is None else (missing,)
    if not all(isinstance(code, str | numbers.Real) for code in codes):
        raise ArgumentError(f"missing is {missing!r}; pass numbers or texts, such as [-999, 'Bad']")
    return codes


def _open(source: Any, request: Request) -> Table:
    """The table in a source. A file's kind is told by its content, since names often lie."""
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(source, pandas.DataFrame | pandas.Series):
        return frame_table(source, request)
    if isinstance(source, Mapping):
        return mapping_table(source, request)
    if hasattr(source, "read"):
        return text_table(_text_of(source, request), request)
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(
            f"source is a {type(source).__name__}; pass a path, an open file, a DataFrame or a "
            "dict of columns, or give arrays to sysident.Data"
        )
    path = Path(source)
    check_size("the file", path.stat().st_size)
    with path.open("rb") as stream:
        mark = stream.peek(128)[:128]
        if mark.startswith(_WORKBOOK_MARKS):
            return workbook_table(path, request)
        if mark[124:] in (b"\0\1IM", b"\1\0MI", b"\0\2IM") or (
            path.suffix.lower() == ".mat" and b"\0" in mark
        ):
            return mat_table(path, request)
        return text_table(_text_of(stream, request), request)


def _text_of(stream: Any, request: Request) -> str:
    pieces, size = [stream.read(0)], 0
    while piece := stream.read(LARGEST_LOG // 256):
        pieces.append(piece)
        check_size("the text so far", size := size + len(piece))
    content = pieces[0].join(pieces)
    pieces.clear()
    return content if isinstance(content, str) else decoded(content, request.encoding)


def _fetch(table: Table, keys: list[list[Key]], *, guess: bool) -> tuple[_Roles, Block, str | None]:
    """The columns in each role, with their cells in the same order.

    With ``guess``, the one column that has no role is the output.
    """
    found = [
        [item for key in role for item in locate(key, table.headings).items()] for role in keys
    ]
    if not found[-1] and table.clock is not None:
        found[-1] = [(table.clock, table.headings[table.clock])]
    if len(found[-1]) > 2:
        raise ArgumentError(
            "time names more than two columns; pass one, or a date and a clock time"
        )
    if not found[0] and (guess or not found[1]):
        taken = {position for role in found for position, _ in role}
        found[0] = [item for item in enumerate(table.headings) if item[0] not in taken]
        if len(found[0]) != 1:
            raise ReadError(f"outputs= must name a column; {listing(table.headings)}")
    channels = [position for position, _ in found[0] + found[1]]
    if len(set(channels)) < len(channels):
        raise ArgumentError("a column is named twice among the inputs and outputs")
    roles = _Roles(*map(dict, found))
    positions = [position for role in roles for position in role]
    distinct = sorted(set(positions))
    block = table.fetch(distinct)
    cells = dict(zip(distinct, block.columns, strict=True))
    return roles, block._replace(columns=[cells[k] for k in positions]), table.decimal


def _signals(
    roles: _Roles, block: Block, reader: NumberReader, notes: Notes
) -> tuple[Array, list[str]]:
    """The outputs, inputs and references side by side, and the unit of each."""
    chosen = [item for role in roles[:-1] for item in role.items()]
    signals = np.empty((len(block.lines), len(chosen)), order="F")
    units = []
    for column, cells, (position, heading) in zip(signals.T, block.columns, chosen, strict=False):
        name = repr(heading.name) if heading.name else f"#{position + 1}"
        column[:], words, unit = reader.read(cells, name)
        units.append(heading.unit or unit)
        absent = np.isnan(column)
        spelt = f" ({', '.join(map(repr, words))})" if words else ""
        if absent.all():
            raise ReadError(f"column {name} holds no numbers{spelt}")
        if absent.any():
            notes.add(
                f"{absent.sum():,} of {len(column):,} values in column {name} are missing{spelt}, "
                f"the first on {block.place(int(np.argmax(absent)))}"
            )
        if (code := suspect_code(column)) is not None:
            notes.add(
                f"column {name} has {code:g} on {block.place(int(np.argmax(column == code)))}, far "
                f"from its other values; if that stands for no reading, pass missing={code:g}"
            )
    return signals, units


def _on_time_grid(
    times: Times, signals: Array, held: Mask, dt: float | None, block: Block, notes: Notes
) -> tuple[Array, dict[str, Any]]:
    stamps, timeless = times.values, np.isnan(times.values)
    if np.count_nonzero(~timeless) < 2:
        raise ReadError("fewer than two rows have a time; pass another time=, or dt= in its place")
    if timeless.any():
        lost = np.flatnonzero(timeless & ~np.isnan(signals).all(axis=1))
        if len(lost):
            notes.add(
                f"rows without a time were left out: {len(lost):,}, from {block.place(lost[0])}"
            )
        stamps, signals = stamps[~timeless], signals[~timeless]
        block = block._replace(lines=block.lines[~timeless])
    grid = on_grid(stamps, signals, held, dt, block.place, notes.add)
    fields = {"dt": grid.dt, "start": grid.start, "time_unit": times.unit, "origin": times.origin}
    return grid.signals, fields


def _record(
    roles: _Roles, signals: Array, found: list[str], units: Mapping[str, str] | None, **fields: Any
) -> Data:
    y, u, reference = np.split(signals, np.cumsum([len(roles.outputs), len(roles.inputs)]), axis=1)
    outputs, inputs = ([heading.name for heading in role.values()] for role in roles[:2])
    data = Data(
        y if outputs else np.full(len(u), np.nan),
        u,
        inputs=inputs if all(inputs) and len(set(inputs)) == len(inputs) else None,
        outputs=outputs if outputs and all(outputs) and len(set(outputs)) == len(outputs) else None,
        reference=reference if roles.reference else None,
        **fields,
    )
    stated = {
        name: unit
        for name, unit in zip(data.outputs[: len(outputs)] + data.inputs, found, strict=False)
        if unit
    }
    stated |= checked_units(units, data.inputs + data.outputs)
    return data.replace(units=stated) if stated else data
