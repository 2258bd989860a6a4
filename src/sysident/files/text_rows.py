"""Count the fields of every line, to tell rows of data from remarks and from torn rows.

pandas pads a short row silently, which would move values into the wrong column.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sysident.errors import ReadError
from sysident.files.layout import Layout, Row, filled, is_comment, is_rule, is_summary, is_value
from sysident.files.request import Request
from sysident.numerics.arrays import Indices, Mask

SPACES = " "
FOOTER_ROWS = 30
_BLOCK_BYTES = 2**20
_NEWLINE = ord("\n")


class Body(NamedTuple):
    """The rows of data, from ``offset`` in ``content``, with the line on which each starts."""

    content: bytes
    offset: int
    lines: Indices
    first_width: int

    def stream(self) -> io.BytesIO:
        """The rows as a file."""
        stream = io.BytesIO(self.content)
        stream.seek(self.offset)
        return stream


class _Rows(NamedTuple):
    """Row k is the bytes from ``edges[k]`` to ``edges[k + 1]``."""

    edges: Indices
    fields: Indices
    lines: Indices


def split_line(line: str, separator: str) -> Row:
    """The cells of one line, without quotes or outer spaces."""
    if separator == SPACES:
        line = line.replace("\t", " ").strip(" ")
    if '"' not in line or len(line) > csv.field_size_limit():
        cells = [c for c in line.split(separator) if c or separator != SPACES]
    else:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def data_rows(
    content: bytes, separator: str, layout: Layout, above: Sequence[Row], request: Request
) -> Body:
    """The rows below the header, without empty rows, remarks, repeated headers and totals."""
    offset = 0
    for _ in range(layout.start):
        offset = content.find(b"\n", offset) + 1 or len(content)
    rows = _scan(content, offset, separator, layout.start + 1)
    if content.find(b"\0", offset) >= 0:  # what a power cut leaves on a logger's card
        zeros = np.frombuffer(content, dtype=np.uint8) == 0
        rows.fields[np.logical_or.reduceat(zeros, rows.edges[:-1])] = -1
    keep = ~request.skipped(rows.lines)
    verdicts: dict[str, list[int]] = {"data": [], "empty": [], "remark": [], "torn": []}
    for row in np.flatnonzero(keep & _suspects(content, rows, layout.width)).tolist():
        text = content[rows.edges[row] : rows.edges[row + 1]].decode().rstrip("\n")
        footer = row >= len(keep) - FOOTER_ROWS
        verdicts[_verdict(text, separator, layout, above, footer)].append(row)
    keep[verdicts["empty"] + verdicts["remark"]] = False
    if keep.any() and keep[-1] and not verdicts["torn"] and _is_cut_short(content, rows, separator):
        keep[-1] = False
        request.notes.add(f"line {rows.lines[-1]} ends in the middle of a number, and was left out")
    if not keep.any():
        raise ReadError("it has a header but no rows of data")
    _check_torn(rows, verdicts["torn"], layout, request)
    _note_dropped(rows, keep, verdicts, layout, request)
    return _body(content, rows, keep, verdicts["torn"], separator, layout)


def _scan(content: bytes, offset: int, separator: str, first_line: int) -> _Rows:
    data = np.frombuffer(content, dtype=np.uint8)
    edges, fields = [np.array([offset])], [np.zeros(0, dtype=np.int64)]
    start = offset
    while start < len(content):
        stop = content.find(b"\n", start + _BLOCK_BYTES) + 1 or len(content)
        block = data[start:stop]
        ends = np.append(np.flatnonzero(block[:-1] == _NEWLINE) + 1, len(block))
        if separator == SPACES:
            gap = (block == ord(" ")) | (block == ord("\t")) | (block == _NEWLINE)
            marks = ~gap & np.append(True, gap[:-1])
        else:
            marks = block == ord(separator)
        counts = np.diff(np.searchsorted(np.flatnonzero(marks), ends), prepend=0)
        edges.append(start + ends)
        fields.append(counts + (separator != SPACES))
        start = stop
    counted = np.concatenate(fields)
    rows = _Rows(np.concatenate(edges), counted, first_line + np.arange(len(counted)))
    return _quoted(content, rows, separator) if content.find(b'"', offset) >= 0 else rows


def _quoted(content: bytes, rows: _Rows, separator: str) -> _Rows:
    """Quotes may hide separators and line ends, so only a real parser can count these rows."""
    stream = io.BytesIO(content)
    stream.seek(rows.edges[0])
    lines: Iterator[str] = map(bytes.decode, stream)
    if separator == SPACES:
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    fields, ends = [], [0]
    try:
        for row in reader:
            fields.append(len(row))
            ends.append(reader.line_num)
    except csv.Error as error:
        raise ReadError(
            f"line {rows.lines[ends[-1]]} has a quotation mark out of place ({error}); mend it"
        ) from None
    return _Rows(rows.edges[ends], np.array(fields, dtype=np.int64), rows.lines[ends[:-1]])


def _suspects(content: bytes, rows: _Rows, width: int) -> Mask:
    """The rows that need a closer look: all but those of the usual width that start a number."""
    data = np.frombuffer(content, dtype=np.uint8)
    places, last = rows.edges[:-1].copy(), rows.edges[1:] - 1
    padded = np.arange(len(places))
    for _ in range(40):
        padded = padded[np.isin(data[places[padded]], list(b' "+-.'))]
        padded = padded[places[padded] < last[padded]]
        places[padded] += 1
    first = data[places]
    return np.asarray((rows.fields != width) | (first < ord("0")) | (first > ord("9")))


def _verdict(text: str, separator: str, layout: Layout, above: Sequence[Row], footer: bool) -> str:
    row = split_line(text.replace("\n", " "), separator)
    if not any(row):
        # This is how a missing value is written in a table of one column.
        return "data" if layout.width == 1 and '"' in text else "empty"
    if is_comment(row) or row in above or (footer and is_summary(row)) or _is_ruled(row, layout):
        return "remark"
    if "\0" in text:
        return "torn"
    named = filled([heading.name for heading in layout.headings])
    complete = min(named, layout.width) if named else layout.width
    if len(row) >= complete and filled(row) <= max(named, layout.width):
        return "remark" if footer and filled(row) == 1 < complete and " " in row[0] else "data"
    worded = not is_value(row[0]) and any(map(str.isalpha, row[0]))
    return "remark" if worded and 2 * sum(map(is_value, row)) <= complete else "torn"


def _is_ruled(row: Row, layout: Layout) -> bool:
    """Whether a row is a line drawn across the table. Dashes in each column are missing values."""
    return len(row) < layout.width and is_rule(row)


def _is_cut_short(content: bytes, rows: _Rows, separator: str) -> bool:
    """Whether the text stops within a last number that has fewer decimals than all before it."""
    if content.endswith(b"\n") or len(rows.lines) < FOOTER_ROWS:
        return False
    lines = content[rows.edges[-1 - FOOTER_ROWS] :].decode().split("\n")
    ends = [(split_line(line, separator) or [""])[-1] for line in lines]
    matches = [re.fullmatch(r"[-+]?\d+(?:[.,](\d*))?", end) for end in ends]
    *before, last = (len(match[1] or "") if match else -1 for match in matches)
    return len(set(before)) == 1 and 0 <= last < before[0] - 1


def _check_torn(rows: _Rows, torn: list[int], layout: Layout, request: Request) -> None:
    if torn and request.torn == "refuse":
        count = rows.fields[torn[0]]
        fault = "holds zero bytes" if count < 0 else f"has {count} fields, not {layout.width}"
        raise ReadError(
            f"line {rows.lines[torn[0]]} {fault}, so it is torn or its columns are shifted"
            + (f" (also {_lines(rows, torn[1:])})" if torn[1:] else "")
            + "; mend it, or pass torn='missing' if the other rows are in their right columns"
        )
    if torn:
        request.notes.add(f"torn rows are read as missing: {_lines(rows, torn)}")


def _note_dropped(
    rows: _Rows, keep: Mask, verdicts: dict[str, list[int]], layout: Layout, request: Request
) -> None:
    last = len(keep) - 1 - int(np.argmax(keep[::-1]))
    if remarks := verdicts["remark"]:
        text = f"remarks, totals or repeated headers were left out: {_lines(rows, remarks)}"
        request.notes.add(text, warn=remarks[0] < last)
    hollow = [k for k in verdicts["empty"] if k < last and rows.fields[k] == layout.width > 1]
    if hollow and not request.timed:
        request.notes.add(
            f"empty rows were left out: {_lines(rows, hollow)}; if they stand for samples, "
            "write NaN in them or pass time="
        )


def _lines(rows: _Rows, chosen: list[int]) -> str:
    more = f" and {len(chosen) - 5:,} more" if len(chosen) > 5 else ""
    listed = ", ".join(str(rows.lines[row]) for row in chosen[:5])
    return f"line{'s' * (len(chosen) > 1)} {listed}{more}"


def _body(
    content: bytes, rows: _Rows, keep: Mask, torn: list[int], separator: str, layout: Layout
) -> Body:
    width = max(int(rows.fields[np.argmax(keep)]), layout.width)
    if keep.all() and not torn:
        return Body(content, int(rows.edges[0]), rows.lines, width)
    whole = keep.copy()
    whole[torn] = False
    blank = (separator.join(["NaN"] * width) + "\n").encode()
    pieces = []
    view = memoryview(content)
    changes = np.flatnonzero(np.diff(whole, prepend=~whole[0], append=~whole[-1])).tolist()
    for start, stop in itertools.pairwise(changes):
        if whole[start]:
            pieces.append(view[rows.edges[start] : rows.edges[stop]])
        elif torn:
            pieces.append(memoryview(blank * int(keep[start:stop].sum())))
    return Body(b"".join(pieces), 0, rows.lines[keep], width)
