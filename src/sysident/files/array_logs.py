"""Logs that are arrays already, as a `Table`: MAT-files, dicts and DataFrames."""

import math
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sysident.errors import ReadError, SysidentError
from sysident.files.request import Request
from sysident.files.table import MOST_COLUMNS, Block, Cells, Heading, Table, check_size


def mat_table(path: Path, request: Request) -> Table:
    """The vectors and matrices of a MAT-file of any version, those inside structs included."""
    import pymatreader

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about MATLAB objects, which are passed over
            sizes = [math.prod(shape) for _, shape, _ in pymatreader.whosmat(path)]
            check_size("the unpacked MAT-file", 8 * sum(sizes))
            variables = pymatreader.read_mat(path)
    except SysidentError:
        raise
    except Exception as error:  # SciPy and h5py raise many kinds for a damaged file
        raise ReadError(f"it is not a MAT-file that can be read: {error}") from None
    return mapping_table({k: v for k, v in variables.items() if not k.startswith("__")}, request)


def mapping_table(variables: Mapping[Any, Any], request: Request) -> Table:
    """Nested variables, named by paths such as "run/Y(2)/Data" or by any end of such a path."""
    found = [column for name, value in variables.items() for column in _walk(str(name), value)]
    if not found:
        raise ReadError(
            "it holds no vector of numbers; save MATLAB objects such as iddata, timeseries and "
            "tables as plain arrays or structs"
        )
    headings = [heading for heading, _ in found]

    def fetch(columns: list[int]) -> Block:
        if len({len(found[k][1]) for k in columns}) > 1:
            lengths = ", ".join(f"{headings[k].name!r} has {len(found[k][1])}" for k in columns)
            raise ReadError(f"the variables differ in their number of samples: {lengths}")
        return _block([found[k][1] for k in columns], request)

    return Table(headings, fetch)


def _walk(path: str, value: Any, label: str = "") -> Iterator[tuple[Heading, Cells]]:
    if isinstance(value, Mapping):
        # dSPACE and Simulink keep each signal's name beside its values.
        labels = next((value[key] for key in ("Name", "name", "label") if key in value), "")
        for key, entry in value.items():
            own = labels if key in ("Data", "data", "values") else ""
            if _is_nested(entry):
                for k, element in enumerate(entry):
                    name = own[k] if isinstance(own, list) and k < len(own) else ""
                    yield from _walk(f"{path}({k + 1})/{key}", element, name)
            else:
                yield from _walk(f"{path}/{key}", entry, own)
    elif _is_nested(value):
        for k, element in enumerate(value):
            yield from _walk(f"{path}({k + 1})", element)
    else:
        yield from _columns(path, _cells(value), label if isinstance(label, str) else "")


def _cells(value: Any) -> Cells:
    if np.ma.isMaskedArray(value):
        return np.where(np.ma.getmaskarray(value), np.array(None), value.data)
    return np.asarray(value)


def _is_nested(value: Any) -> bool:
    return isinstance(value, list) and any(
        isinstance(entry, Mapping | list | np.ndarray) for entry in value
    )


def _columns(path: str, array: Cells, label: str) -> Iterator[tuple[Heading, Cells]]:
    if (
        array.ndim not in (1, 2)
        or array.size < 2
        or array.dtype.kind not in "fiubMmO" + "U" * ("/" not in path)
    ):
        return
    if array.ndim == 1:
        yield Heading(label or path, aliases=_endings(path)), array
    elif min(array.shape) <= MOST_COLUMNS:
        # Time runs along the longer side.
        for k, column in enumerate(array.T if len(array) >= array.shape[1] else array, start=1):
            aliases = _endings(path) + _endings(f"{path}({k})")
            yield Heading(f"{label or path}({k})", aliases=aliases, group=label or path), column


def _endings(path: str) -> tuple[str, ...]:
    parts = path.split("/")
    return tuple(mark.join(parts[k:]) for k in range(len(parts)) for mark in "/.")


def frame_table(frame: Any, request: Request) -> Table:
    """A DataFrame's columns, and then its index, which is the time if it holds dates or spans."""
    import pandas as pd

    frame = frame.to_frame() if isinstance(frame, pd.Series) else frame
    index = frame.index.to_timestamp() if isinstance(frame.index, pd.PeriodIndex) else frame.index
    timed = isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex)
    headings = [
        Heading(str(name[0]), str(name[-1]), ("/".join(map(str, name)),))
        if isinstance(name, tuple)
        else Heading(str(name).strip())
        for name in frame.columns
    ]
    if timed or (index.name is not None and index.name not in frame.columns):
        headings.append(
            Heading("index" if index.name in (None, *frame.columns) else str(index.name))
        )

    def cells(position: int) -> Cells:
        inside = position < frame.shape[1]
        return series_cells(frame.iloc[:, position] if inside else index.to_series())

    clock = frame.shape[1] if timed else None
    return Table(headings, lambda chosen: _block([cells(k) for k in chosen], request), None, clock)


def series_cells(column: Any) -> Cells:
    """A pandas Series as a plain array, with its dates in UTC."""
    if getattr(column.dtype, "tz", None) is not None:
        column = column.dt.tz_convert(None)
    if isinstance(column.dtype, np.dtype):
        return np.asarray(column)
    return np.asarray(column.to_numpy(dtype=object, na_value=None))


def _block(columns: list[Cells], request: Request) -> Block:
    rows = np.arange(1, len(columns[0]) + 1)
    keep = ~request.skipped(rows)
    if not keep.any():
        raise ReadError("it has no rows of data")
    return Block([column[keep] for column in columns], rows[keep], "row")
