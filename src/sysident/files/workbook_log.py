"""A sheet of an Excel or OpenDocument workbook as a `Table`."""

import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from sysident.errors import LimitError, ReadError
from sysident.files.layout import HEAD_ROWS, find_layout, holds, is_comment, is_data, is_summary
from sysident.files.number_cells import decimal_mark
from sysident.files.request import Request
from sysident.files.table import Block, Key, Table, check_size
from sysident.files.text_rows import FOOTER_ROWS

MOST_CELLS = 30_000_000
_CORNER = re.compile(rb'<(?:\w+:)?dimension ref="(?:[A-Z]+\d+:)?([A-Z]{1,3})(\d{1,9})"')
Sheet = list[list[Any]]


def workbook_table(path: Path, request: Request) -> Table:
    """The chosen sheet, or else the first that holds the names asked for, or any data."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _check_unpacked(path)
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as book:
            first: Sheet = []
            numeric = False
            for name in _sheet_names(book.sheet_names, request.sheet):
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                cells = sheet.to_python(skip_empty_area=False)
                if any(holds(_texts(row), request.names) for row in cells[:HEAD_ROWS]):
                    return _table(cells, request)
                if not numeric:
                    numeric = sum(is_data(_texts(row)) for row in cells[:HEAD_ROWS]) > 2
                    first = cells if numeric else first or cells
                if numeric and not request.names:
                    break
    except (CalamineError, zipfile.BadZipFile) as error:
        raise ReadError(f"it is not a workbook that can be read: {error}") from None
    return _table(first, request)


def _check_unpacked(path: Path) -> None:
    """A small file can unpack to gigabytes, and a sheet is held as a full rectangle."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        check_size("the unpacked workbook", sum(part.file_size for part in archive.infolist()))
        for name in (name for name in archive.namelist() if "worksheets/" in name):
            with archive.open(name) as part:
                corner = _CORNER.search(part.read(4096))
            if corner is None:
                continue
            columns = sum((c - ord("@")) * 26**k for k, c in enumerate(reversed(corner[1])))
            if columns * int(corner[2]) > MOST_CELLS:
                raise LimitError(
                    f"a sheet reaches cell {(corner[1] + corner[2]).decode()}, past the limit of "
                    f"{MOST_CELLS:,} cells; clear the stray cells, or save the sheet as CSV"
                )


def _sheet_names(names: list[str], sheet: Key | None) -> list[str]:
    if sheet is None:
        return names
    if isinstance(sheet, int):
        chosen = names[sheet : sheet + 1]
    else:
        chosen = [name for name in names if name.casefold() == sheet.casefold()]
    if not chosen:
        raise ReadError(f"there is no sheet {sheet!r}; the sheets are {names}")
    return chosen


def _texts(row: list[Any]) -> list[str]:
    return [
        str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()
        for cell in row
    ]


def _table(cells: Sheet, request: Request) -> Table:
    lines = np.arange(1, len(cells) + 1)
    keep = ~request.skipped(lines)
    head = [_texts(row) if kept else [] for row, kept in zip(cells[:HEAD_ROWS], keep, strict=False)]
    layout = find_layout(head, request.names)
    above = head[: layout.start]
    keep[: layout.start] = False
    for number in np.flatnonzero(keep).tolist():
        if isinstance(cells[number][0], str):
            row = _texts(cells[number])
            total = number >= len(cells) - FOOTER_ROWS and is_summary(row)
            keep[number] = any(row) and not (total or is_comment(row) or row in above)
    rows = [cells[number] for number in np.flatnonzero(keep)]
    if not rows:
        raise ReadError("it has a header but no rows of data")

    def fetch(columns: list[int]) -> Block:
        chosen = [np.array([row[k] for row in rows], dtype=object) for k in columns]
        return Block(chosen, lines[keep], "row")

    written = (cell for row in rows[:200] for cell in row if isinstance(cell, str))
    return Table(layout.headings, fetch, request.decimal or decimal_mark(written))
