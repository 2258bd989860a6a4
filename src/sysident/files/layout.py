"""Find the header, the units and the first row of data among the top rows of a table."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sysident.errors import LimitError, ReadError
from sysident.files.table import MOST_COLUMNS, Heading, matches

HEAD_ROWS = 1000
Row = list[str]
_VALUE = re.compile(
    r"[-+−('=\"]{0,2}[.,]?\d[-+\d.,:/'’\s)\"]*(?:[ed][-+−]?\d+)?"  # a number, date or clock time
    r"|[-+−]?\d[\d.,]* ?[%°a-zµ]{1,4}"  # a number with its unit
    r"|.{0,30}\d:\d\d.{0,25}|\d\d?[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d\d?, \d{4}",
    re.IGNORECASE,
)
_STATUS = re.compile(r"nan|#?n/?a|null|bad(?: \w+)?|i/o timeout|no data|true|false|on|off", re.I)
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[%°].*|[a-zµ]{1,4}[23²³]?/[a-z]{1,3}[2²]?|[mµun]?s|sec|(?:milli)?seconds?"
    r"|min|minutes?|hours?|deg ?[cf]?|volts?|m?bar|[km]?pa|psi|rpm|k?hz|rad|[mc]m|kg|[mk][vaw]",
    re.IGNORECASE,
)
_SUMMARY = re.compile(
    r"(?:(?:grand |sub)?totals?|sum|summe|gesamt|average|avg|mean|median|mittelwert|min|minimum"
    r"|max|maximum|std|stdev|count)\b[ :.]*",
    re.IGNORECASE,
)


class Layout(NamedTuple):
    """``start`` is the first row below the header and units; ``width`` the usual row's fields."""

    headings: list[Heading]
    header: int | None
    start: int
    width: int


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number, a date or a clock time."""
    return len(cell) < 80 and _VALUE.fullmatch(cell) is not None


def is_comment(row: Row) -> bool:
    """Whether a row starts with a comment mark, as opposed to a spreadsheet's #N/A."""
    first = row[0] if row else ""
    return first.startswith(("#", "%", "//")) and not re.fullmatch(
        r"#(N/?A|[A-Z/0]+[!?]|#+)", first
    )


def is_summary(row: Row) -> bool:
    """Whether a row is a total or an average, as spreadsheets have below their data."""
    return _SUMMARY.fullmatch(next((cell for cell in row if cell), "")) is not None


def is_rule(row: Row) -> bool:
    """Whether a row is only marks such as those of a ruled line."""
    return not "".join(row).strip("-=_*+:`~ ")


def is_data(row: Row) -> bool:
    """Whether a row starts with a value, or is mostly values."""
    values = [is_value(cell) or bool(_STATUS.fullmatch(cell)) for cell in row[:50] if cell]
    return bool(values) and not is_comment(row) and (values[0] or 2 * sum(values) > len(values))


def filled(row: Row) -> int:
    """The number of fields up to the last that is not empty."""
    return next((len(row) - k for k, cell in enumerate(reversed(row)) if cell), 0)


def holds(row: Row, names: Sequence[str]) -> bool:
    """Whether a row has a cell for each name."""
    headings = [Heading(name) for name in _names(row)]
    return bool(names) and all(matches(name, headings) for name in names)


def find_layout(rows: Sequence[Row], names: Sequence[str]) -> Layout:
    """The header is the first row that holds the names or, failing that, the one above the data."""
    if max(map(len, rows), default=0) > MOST_COLUMNS:
        raise LimitError(f"a row is past the limit of {MOST_COLUMNS:,} columns")
    header = _named_header(rows, names)
    if header is None:
        first = _first_data(rows)
        header = _header_above(rows, first)
        if header is None:
            width = _usual_width(rows[first:])
            return Layout([Heading("")] * width, None, first, width)
    start, units = _below_header(rows, header)
    width = _usual_width(rows[start:]) or len(rows[header])
    titles = _names(rows[header])
    titles += [""] * (width - len(titles))
    units = [unit.strip("()[]") for unit in units] + [""] * len(titles)
    headings = [Heading(name, unit) for name, unit in zip(titles, units, strict=False)]
    return Layout(headings, header, start, width)


def _names(row: Row) -> Row:
    """NumPy and MATLAB write their headers behind a comment mark."""
    return [re.sub(r"^(?:#|%|//)\s*(?=\S)", "", row[0]), *row[1:]] if row else []


def _usual_width(rows: Sequence[Row]) -> int:
    widths = Counter(len(row) for row in rows[:200] if is_data(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _named_header(rows: Sequence[Row], names: Sequence[str]) -> int | None:
    """A title may hold the names too; it is then followed by another such row before any data."""
    holders: list[int] = []
    width = 0
    for number, row in enumerate(rows if names else ()):
        if holders and is_data(row):
            width = filled(row)
            break
        if holds(row, names):
            holders.append(number)
    return max(holders, key=lambda k: (min(filled(rows[k]), width), k), default=None)


def _first_data(rows: Sequence[Row]) -> int:
    width = _usual_width(rows[len(rows) // 2 :]) or _usual_width(rows)
    for number, row in enumerate(rows):
        below = rows[number + 1] if number + 1 < len(rows) else []
        headed = len(below) >= width and any(below) and not _has_value(below)
        if len(row) == width and is_data(row) and not (headed and _is_preamble(row, below)):
            while number and (is_data(rows[number - 1]) or _is_partial(rows[number - 1], width)):
                number -= 1
            return number
    raise ReadError(
        f"no row of numbers was found in the first {len(rows):,} lines; "
        "pass separator= or encoding= if it has any"
    )


def _is_preamble(row: Row, below: Row) -> bool:
    """Whether a row that looks like data is a dated title, or a header of channel numbers."""
    return _is_units(below) or not all(map(is_value, row)) or len(row) == 1


def _is_partial(row: Row, width: int) -> bool:
    return width > 2 and len(row) == width == filled(row) and sum(map(is_value, row)) > 1


def _has_value(row: Row) -> bool:
    return is_data(row) or any(map(is_value, row[:50]))


def _is_units(row: Row) -> bool:
    cells = [cell for cell in row[:50] if cell]
    short = all(len(cell) < 20 for cell in cells)
    known = sum(bool(_UNIT.fullmatch(cell)) for cell in cells) if short else 0
    return known > 0 and 3 * known >= len(cells) and not is_value(cells[0])


def _header_above(rows: Sequence[Row], first: int) -> int | None:
    width = max(map(filled, rows[first : first + 20]))
    above = [k for k in range(first) if any(rows[k]) and not is_rule(rows[k])][-2:]
    fitting = [k for k in above if sum(map(bool, rows[k])) >= max(width - 1, min(width, 2))]
    if len(above) == 2 and above[0] in fitting and _is_units(rows[above[1]]):
        return above[0]
    return fitting[-1] if fitting else None


def _below_header(rows: Sequence[Row], header: int) -> tuple[int, Row]:
    """The first row that may be data, and the units above it."""
    units: Row = []
    for number in range(header + 1, len(rows)):
        row = rows[number]
        if _is_units(_names(row)) and len(row) >= filled(rows[header]) - 1:
            units = units or _names(row)
        elif _has_value(row) and not is_comment(row):
            return number, units
    return header + 1, units
