"""`read`: from a log, as an engineer saved it, to `Data`."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from sysident.data.record import Data, Hold, checked_units
from sysident.data.time_grid import hold_over, on_grid
from sysident.errors import ArgumentError, LimitError, ReadError, check_flag, warn
from sysident.files.array_logs import frame_table, mapping_table, mat_table
from sysident.files.number_cells import NumberReader, suspect_code
from sysident.files.request import Columns, Request, Roles, usable_names
from sysident.files.table import LARGEST_LOG, Block, Key, Notes, Table, check_size
from sysident.files.text_log import decoded, text_table
from sysident.files.time_cells import TimeReader, Times
from sysident.files.workbook_log import workbook_table
from sysident.numerics.arrays import Array, Mask

_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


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
    request = Request(
        inputs,
        outputs,
        time,
        dt=dt,
        time_unit=time_unit,
        reference=reference,
        hold=hold,
        missing=missing,
        separator=separator,
        decimal=decimal,
        date_format=date_format,
        encoding=encoding,
        sheet=sheet,
        torn=torn,
        skip_lines=skip_lines,
    )
    dt, notes, on_change = request.dt, request.notes, check_flag("on_change", on_change)
    prefix = f"{source}: " if isinstance(source, str | os.PathLike) else ""
    try:
        roles, block, usual_decimal = _fetch(_open(source, request), request)
        reader = NumberReader(request.missing, decimal, usual_decimal, block.place)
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


def _fetch(table: Table, request: Request) -> tuple[Roles, Block, str | None]:
    """The columns in each role, their cells in the same order, and the table's decimal mark."""
    roles = request.roles(table.headings, table.clock)
    positions = [position for role in roles for position in role]
    distinct = sorted(set(positions))
    block = table.fetch(distinct)
    cells = dict(zip(distinct, block.columns, strict=True))
    return roles, block._replace(columns=[cells[k] for k in positions]), table.decimal


def _signals(
    roles: Roles, block: Block, reader: NumberReader, notes: Notes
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
    roles: Roles, signals: Array, found: list[str], units: Mapping[str, str] | None, **fields: Any
) -> Data:
    y, u, reference = np.split(signals, np.cumsum([len(roles.outputs), len(roles.inputs)]), axis=1)
    data = Data(
        y if roles.outputs else np.full(len(u), np.nan),
        u,
        inputs=usable_names(roles.inputs),
        outputs=usable_names(roles.outputs),
        reference=reference if roles.reference else None,
        **fields,
    )
    stated = {
        name: unit
        for name, unit in zip(data.outputs[: y.shape[1]] + data.inputs, found, strict=False)
        if unit
    }
    stated |= checked_units(units, data.inputs + data.outputs)
    return data.replace(units=stated) if stated else data
