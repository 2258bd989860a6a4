"""Delimited and space-aligned text, from bytes to a `Table`."""

import re
from collections.abc import Sequence

import numpy as np

from sysident.errors import ArgumentError, ReadError
from sysident.files.layout import HEAD_ROWS, Layout, Row, find_layout, holds, is_value
from sysident.files.number_cells import decimal_mark
from sysident.files.table import Block, Cells, Request, Table, folded
from sysident.files.text_rows import SPACES, Body, data_rows, split_line

_SEPARATORS = ",;\t|"
_HEAD_BYTES = 2**21
_SAMPLE_ROWS = 12
_CHUNK_CELLS = 2**19
_EXACT_BYTES = 2**23


def decoded(content: bytes, encoding: str | None) -> str:
    """The text of a file."""
    if encoding is not None:
        try:
            return content.decode(encoding)
        except LookupError:
            raise ArgumentError(f"encoding is {encoding!r}; pass one such as 'cp1252'") from None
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
    lines = _head(content, request)
    if not any(line.strip() for line in lines):
        raise ReadError("it is empty")
    separator = request.separator or _separator(lines, request.names)
    rows = [split_line(line, separator) for line in lines]
    if separator == SPACES:
        rows = _with_spaced_names(lines, rows)
    layout = find_layout(rows, request.names)
    sample = rows[layout.start :][:200]
    decimal = request.decimal or decimal_mark(cell for row in sample for cell in row[:50])

    def fetch(columns: list[int]) -> Block:
        body = data_rows(content, separator, layout, rows[: layout.start], request)
        return Block(_parse(body, separator, decimal, columns, layout), body.lines)

    return Table(layout.headings, fetch, decimal)


def _head(content: bytes, request: Request) -> list[str]:
    lines = content[:_HEAD_BYTES].split(b"\n", HEAD_ROWS)
    if len(lines) > HEAD_ROWS or len(content) > _HEAD_BYTES:
        lines.pop()
    if not lines:
        raise ReadError("line 1 is longer than 2 MiB; time must run down the rows")
    skipped = request.skipped(np.arange(1, len(lines) + 1))
    return ["" if skip else line.decode() for line, skip in zip(lines, skipped, strict=True)]


def _separator(lines: Sequence[str], names: Sequence[str]) -> str:
    """The separator of the first line that holds the names, or else that of the data."""
    numeric = [line for line in lines if re.search(r"\d", line)]
    middle = len(numeric) // 2 if len(numeric) > 2 * _SAMPLE_ROWS else 0
    sample = numeric[middle:][: 2 * _SAMPLE_ROWS][-_SAMPLE_ROWS:]
    common = [s for s in _SEPARATORS if 2 * sum(s in line for line in sample) > len(sample)]
    wanted = [folded(name) for name in names]
    mentions = (line for line in lines if all(name in folded(line) for name in wanted))
    for _, line in zip(range(20 if names else 0), mentions, strict=False):
        if not any(mark in line for mark in common) and set(common) - {","}:
            continue
        separator = _sniff([line, *sample], [mark for mark in common if mark in line])
        row = split_line(line, separator)
        if separator == SPACES or holds(row, names):
            return separator if separator in common or _is_spaced(sample, row) else common[0]
    if "," in common and _is_spaced(sample, []) and len(common) == 1:
        return SPACES
    return _sniff(sample, common)


def _is_spaced(sample: Sequence[str], header: Row) -> bool:
    """Whether spaces part the columns, so that any comma in the sample is a decimal mark."""
    if not any("," in line for line in sample):
        return True
    rows = [line.split() for line in sample]
    whole = sum(all(re.fullmatch(r"[^,]+(,\d[^,:]*)?", cell) for cell in row) for row in rows)
    width = len(rows[-1])
    alike = width > 1 and not any(":" in line for line in sample)
    return 2 * whole > len(rows) and (len(header) == width or alike)


def _sniff(sample: Sequence[str], candidates: Sequence[str]) -> str:
    if len(candidates) < 2:
        return candidates[0] if candidates else SPACES
    import clevercsv

    text = "\n".join(line[:2000] for line in sample)
    dialect = clevercsv.Detector().detect(text, delimiters=candidates)
    if dialect is None or dialect.delimiter not in candidates:
        raise ReadError(f"the columns may be parted by any of {list(candidates)}; pass separator=")
    return str(dialect.delimiter)


def _with_spaced_names(lines: Sequence[str], rows: list[Row]) -> list[Row]:
    """Regroup the words of headers such as "Time (s)  Oven temperature" to fit the data."""
    numeric = [row for row in rows[len(rows) // 2 :][:20] if row and is_value(row[0])]
    width = len(numeric[0]) if numeric else 0
    for number, (line, row) in enumerate(zip(lines, rows, strict=True)):
        if len(row) > width and not is_value(row[0]):
            bare = line.lstrip("#%/ \t").strip()
            splits = (re.split(gap, bare) for gap in (r"\s+", r"\s+(?![\s(\[])", r"\s\s+|\t"))
            rows[number] = next((cells for cells in splits if len(cells) == width), row)
            if width == 1:
                rows[number] = [bare]
    return rows


def _parse(
    body: Body, separator: str, decimal: str | None, columns: list[int], layout: Layout
) -> list[Cells]:
    """Columns of numbers where pandas finds only numbers, and of objects elsewhere."""
    import pandas as pd

    if max(columns) >= layout.width:
        name = layout.headings[max(columns)].name
        raise ReadError(f"the header names {name!r}, but the rows have no field for it")
    try:
        with pd.read_csv(
            body.stream(),
            sep=r"\s+" if separator == SPACES else separator,
            header=None,
            names=range(body.first_width),
            usecols=columns,
            index_col=False,
            decimal="." if decimal is None or decimal == separator else decimal,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
            chunksize=max(_CHUNK_CELLS // layout.width, 1),
            # The exact conversion is several times slower, and differs in the last digit only.
            float_precision="round_trip" if len(body.content) < _EXACT_BYTES else None,
        ) as chunks:
            parts = [[chunk[column].to_numpy() for column in columns] for chunk in chunks]
    except (ValueError, OverflowError) as error:
        raise ReadError(f"its rows cannot be parsed: {error}") from None
    cells = [np.concatenate(pieces) for pieces in zip(*parts, strict=True)]
    if not cells or len(cells[0]) != len(body.lines):
        raise ReadError("its quotation marks do not pair up, so its rows cannot be told apart")
    return cells
