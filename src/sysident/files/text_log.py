"""Delimited and space-aligned text, from bytes to a `Table`."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from sysident.errors import ReadError
from sysident.files.array_logs import series_cells
from sysident.files.layout import (
    HEAD_ROWS,
    Layout,
    Row,
    filled,
    find_layout,
    holds,
    is_data,
)
from sysident.files.number_cells import decimal_mark
from sysident.files.request import Request
from sysident.files.table import Block, Cells, Heading, Table, folded
from sysident.files.text_rows import SPACES, Body, data_rows, split_line

_SEPARATORS = ",;\t|"
# Zero bytes that fill up a text of fixed width. Elsewhere they mark a torn row.
_PADDING = re.compile(rb'(?<=[A-Za-z\x80-\xff])\0+(?=[,;\t|"\n])')
_ISO_STAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d[:.\d]*Z?")
_LEADING_VALUE = re.compile(r'[\s"]*[-+]?\d')
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]+,\d+(?:[eE][-+]?\d+)?")
_HEAD_BYTES = 2**21
_SAMPLE_ROWS = 12
_CHUNK_CELLS = 2**19


def decoded(content: bytes, encoding: str | None) -> str:
    """The text of a file."""
    if encoding is not None:
        try:
            return content.decode(encoding)
        except UnicodeError as error:
            raise ReadError(f"it is not {encoding} text: {error}") from None
    import charset_normalizer

    best = charset_normalizer.from_bytes(content, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if best is None:
        raise ReadError(
            "it is not a workbook, a MAT-file, or text in UTF-8, UTF-16 or Windows-1252; "
            "for other text pass encoding="
        )
    return str(best)


def text_table(text: str, request: Request) -> Table:
    """The table in a text. Only the columns that are fetched are converted."""
    content = text.lstrip("\ufeff").rstrip("\x00\x1a").encode(errors="replace")
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"\0" in content:
        content = _PADDING.sub(b"", content)
    lines = _head(content, request)
    if not any(line.strip() for line in lines):
        raise ReadError("it is empty")
    separator = request.separator or find_separator(lines, request.names)
    rows = [split_line(line, separator) for line in lines]
    if separator == SPACES:
        rows = _with_spaced_names(lines, rows)
    layout = find_layout(rows, request.names)
    sample = rows[layout.start :][:200]
    if layout.header is not None:
        layout = _fitted_header(layout, rows[layout.header], sample, separator, request)
    decimal = request.decimal or decimal_mark(cell for row in sample for cell in row[:50])

    def fetch(columns: list[int]) -> Block:
        body = data_rows(content, separator, layout, rows[: layout.start], request)
        dates = [k for k in columns if not request.date_format and _holds_dates(sample, k)]
        return Block(_parse(body, separator, decimal, columns, dates, layout), body.lines)

    return Table(layout.headings, fetch, decimal)


def _fitted_header(
    layout: Layout, header: Row, sample: Sequence[Row], separator: str, request: Request
) -> Layout:
    """Names that cannot be matched to the fields one to one would land on the wrong columns."""
    longer = 2 * sum(filled(row) > len(header) for row in sample) > sum(map(is_data, sample))
    if not longer and not (separator == SPACES and len(layout.headings) > layout.width):
        return layout
    doubt = (
        f"the header on line {(layout.header or 0) + 1} has {len(header)} names but the rows have "
        f"{layout.width} fields"
    )
    if request.names:
        raise ReadError(
            f"{doubt}, so a name may not stand above its column; mend the file, or give every "
            "column by position: 0 for the first, or '#1' on the command line"
        )
    request.notes.add(f"{doubt}, so its names were not used")
    return layout._replace(headings=[Heading("")] * layout.width)


def _holds_dates(sample: Sequence[Row], column: int) -> bool:
    """Whether a column has ISO dates, which pandas converts fastest while it reads them."""
    return all(len(row) > column and _ISO_STAMP.fullmatch(row[column]) for row in sample[:5])


def _head(content: bytes, request: Request) -> list[str]:
    lines = content[:_HEAD_BYTES].split(b"\n", HEAD_ROWS)
    if len(lines) > HEAD_ROWS or len(content) > _HEAD_BYTES:
        lines.pop()
    if not lines:
        raise ReadError("line 1 is longer than 2 MiB; time must run down the rows")
    skipped = request.skipped(np.arange(1, len(lines) + 1))
    return ["" if skip else line.decode() for line, skip in zip(lines, skipped, strict=True)]


def find_separator(lines: Sequence[str], names: Sequence[str]) -> str:
    """The mark that most rows of data hold and that parts the names in the header."""
    numeric = [line for line in lines if re.search(r"\d", line)]
    middle = len(numeric) // 2 if len(numeric) > 2 * _SAMPLE_ROWS else 0
    sample = numeric[middle:][: 2 * _SAMPLE_ROWS][-_SAMPLE_ROWS:]
    sample = [line for line in sample if _LEADING_VALUE.match(line)] or sample
    common = [s for s in _SEPARATORS if 2 * sum(s in line for line in sample) > len(sample)]
    wanted = [folded(name) for name in names]
    mentions = (
        line
        for line in (lines if names else ())
        if not _LEADING_VALUE.match(line) and all(name in folded(line) for name in wanted)
    )
    # A title may mention the names too, so the last line that does is the likeliest header.
    for line in reversed(list(itertools.islice(mentions, 20))):
        if parting := [mark for mark in common if holds(split_line(line, mark), names)]:
            parting = [mark for mark in parting if mark in line]
            if parting or common == [","]:
                return _sniff([line, *sample], parting)
    return SPACES if common == [","] and _is_spaced(sample) else _sniff(sample, common)


def _is_spaced(sample: Sequence[str]) -> bool:
    """Whether spaces part the columns, so that the commas are decimal marks."""
    rows = [split_line(line, SPACES) for line in sample]
    numbers = (
        len(row) > 1 and all(_DECIMAL_COMMA.fullmatch(cell) for cell in row if "," in cell)
        for row in rows
    )
    return 2 * sum(numbers) > len(rows)


def _sniff(sample: Sequence[str], candidates: Sequence[str]) -> str:
    if len(candidates) < 2:
        return candidates[0] if candidates else SPACES
    import clevercsv

    text = "\n".join(line[:2000] for line in sample).replace("\0", "")
    dialect = clevercsv.Detector().detect(text, delimiters=candidates)
    if dialect is None or dialect.delimiter not in candidates:
        raise ReadError(f"the columns may be parted by any of {list(candidates)}; pass separator=")
    return str(dialect.delimiter)


def _with_spaced_names(lines: Sequence[str], rows: list[Row]) -> list[Row]:
    """Regroup the words of headers such as "Time (s)  Oven temperature" to fit the data."""
    numeric = [row for row in rows[len(rows) // 2 :][:20] if is_data(row)]
    width = len(numeric[-1]) if numeric else 0
    for number, (line, row) in enumerate(zip(lines, rows, strict=True)):
        if len(row) > width > 0 and not is_data(row):
            bare = line.lstrip("#%/ \t").strip()
            splits = (re.split(gap, bare) for gap in (r"\s+", r"\s+(?![\s(\[])", r"\s\s+|\t"))
            rows[number] = next((cells for cells in splits if len(cells) == width), row)
            if width == 1:
                rows[number] = [bare]
    return rows


def _parse(
    body: Body,
    separator: str,
    decimal: str | None,
    columns: list[int],
    dates: list[int],
    layout: Layout,
) -> list[Cells]:
    """Columns of numbers or ``dates`` where pandas finds only those, and else of objects."""
    import pandas as pd

    if max(columns) >= layout.width:
        name = layout.headings[max(columns)].name
        raise ReadError(f"the header names {name!r}, but the rows have no field for it")
    try:
        with pd.read_csv(
            body.stream(),
            sep=r"\s+" if separator == SPACES else separator,
            header=None,
            names=[str(k) for k in range(body.first_width)],
            usecols=columns,
            index_col=False,
            decimal="." if decimal is None or decimal == separator else decimal,
            parse_dates=[str(k) for k in dates],
            date_format="ISO8601",
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            chunksize=max(_CHUNK_CELLS // layout.width, 1),
        ) as chunks:
            parts = [[series_cells(chunk[str(column)]) for column in columns] for chunk in chunks]
    except (ValueError, OverflowError) as error:
        raise ReadError(f"its rows cannot be parsed: {error}") from None
    cells = [_joined(pieces) for pieces in zip(*parts, strict=True)]
    if not cells or len(cells[0]) != len(body.lines):
        raise ReadError("its quotation marks do not pair up, so its rows cannot be told apart")
    return cells


def _joined(pieces: Sequence[Cells]) -> Cells:
    """One column from its chunks. Dates go back to text if some chunk holds other things."""
    if len({piece.dtype.kind == "M" for piece in pieces}) > 1:
        pieces = [p.astype(str).astype(object) if p.dtype.kind == "M" else p for p in pieces]
    return np.concatenate(pieces)
