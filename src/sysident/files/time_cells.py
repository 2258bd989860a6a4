"""Turn one or two columns of numbers, dates or clock times into a time axis."""

import datetime
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sysident.errors import ArgumentError, ReadError
from sysident.files.number_cells import NumberReader
from sysident.files.table import Cells, Heading, Notes, folded, split_unit
from sysident.numerics.arrays import Array

_DAY = 86400.0
_UNITS = {
    "ns": (1e-9, "nanosecond nanos"),
    "us": (1e-6, "μs usec microsecond micros"),
    "ms": (1e-3, "msec millisecond millis"),
    "s": (1.0, "sec second sek sekunden"),
    "min": (60.0, "minute minuten"),
    "h": (3600.0, "hr hour stunden"),
    "d": (_DAY, "day"),
}
_UNIT_OF = {word: unit for unit, (_, words) in _UNITS.items() for word in (unit, *words.split())}
_CLOCK = re.compile(
    r"(?<![\d:])(\d{1,6}):(\d\d?)(?::(\d\d?))?(?:[.,:](\d+))? ?(?:([ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt)?(?:([-+]\d\d):?(\d\d)?)?",
    re.IGNORECASE,
)
_DATED = re.compile(
    r"\d:\d|\d[-/]\d+[-/]\d|\d\.\d\d?\.\d|\d[- ][a-z]{3,9}[- ,]+\d|^[a-z]{3,9} \d|\dT\d{4}", re.I
)
_NAMED_MONTHS = [
    f"{weekday}{order} {year}".replace("%b", month)
    for weekday in ("", "%a ", "%A ")
    for order in ("%d %b", "%b %d")
    for month in ("%b", "%B")
    for year in ("%Y", "%y")
]
_NUMERIC_DATES = ["%Y %m %d", "%Y%m%d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y"]


class Times(NamedTuple):
    """Each row's time in ``unit``, NaN where it has none. At ``origin``, if known, time is 0."""

    values: Array
    unit: str
    origin: str | None = None


class TimeReader(NamedTuple):
    """The options that bear on a time column."""

    numbers: NumberReader
    time_unit: str | None
    date_format: str | None
    notes: Notes

    def read(self, columns: Sequence[Cells], heading: Heading) -> Times:
        """The times, in ``time_unit`` if given, else in the column's own unit or in seconds."""
        cells = columns[0] if len(columns) == 1 else _joined(*columns)
        if cells.dtype.kind == "M":
            return self._converted(_from_dates(cells))
        if cells.dtype.kind == "m":
            return self._converted(Times(cells / np.timedelta64(1, "s"), "s"))
        top = cells[:50] if cells.dtype.kind in "OU" else ()
        if self.date_format or any(_DATED.search(_text(cell)[:80]) for cell in top):
            return self._converted(self._from_texts([_text(cell) for cell in cells.tolist()]))
        numbers = self.numbers._replace(missing=()).read(cells, repr(heading.name or "time"))
        unit = _stated_unit(heading, numbers.unit) or _epoch_unit(numbers.values)
        if unit is None:
            return Times(numbers.values, self.time_unit or "s")
        return self._converted(Times(numbers.values, unit))

    def _converted(self, times: Times) -> Times:
        if self.time_unit is None:
            return times
        wanted = _known_unit(self.time_unit)
        if wanted is None:
            raise ArgumentError(
                f"time_unit is {self.time_unit!r}; times in {times.unit} can be given in "
                f"{', '.join(_UNITS)}"
            )
        values = times.values * _UNITS[times.unit][0] / _UNITS[wanted][0]
        return Times(values, self.time_unit, times.origin)

    def _from_texts(self, texts: list[str]) -> Times:
        if self.date_format is not None:
            times = self._formatted(texts, self.date_format)
        elif re.match(r"\d{4}-\d\d-\d\d|\d{8}T", texts[0]) and not self._unread(
            texts, times := self._formatted(texts, "ISO8601")
        ):
            return times
        else:
            times = self._from_parts(texts)
        if unread := self._unread(texts, times):
            raise ReadError(
                f"{self.numbers.place(unread[0])} has the time {texts[unread[0]][:40]!r}, which "
                + (f"does not fit {self.date_format!r}" if self.date_format else "cannot be read")
                + "; pass date_format=, such as '%d/%m/%Y %H:%M:%S', or list it in skip_lines="
            )
        return times

    @staticmethod
    def _unread(texts: list[str], times: Times) -> list[int]:
        rows = np.flatnonzero(np.isnan(times.values)).tolist()
        return [row for row in rows if re.search(r"\d", texts[row])]

    def _formatted(self, texts: list[str], layout: str) -> Times:
        import pandas as pd

        try:
            stamps = pd.to_datetime(texts, format=layout, errors="coerce", utc=True)
        except (ValueError, re.error) as error:
            raise ArgumentError(f"date_format is {layout!r}: {error}") from None
        times = _from_dates(stamps.tz_localize(None).to_numpy())
        if re.search(r"%[djYycx]|ISO", layout) or times.origin is None:
            return times
        since_midnight = (np.datetime64(times.origin) - np.datetime64("1900")) / _SECOND
        period = _DAY if re.search(r"%[HIX]", layout) else 3600.0
        return Times(_unwrapped(times.values + since_midnight, period), "s")

    def _from_parts(self, texts: list[str]) -> Times:
        dates, clocks = zip(*map(_split_stamp, texts), strict=True)
        seconds = np.array(clocks)
        if 2 * sum(map(bool, dates)) <= np.count_nonzero(~np.isnan(seconds)):
            return self._from_clocks(texts, np.where(list(map(bool, dates)), np.nan, seconds))
        distinct = list(dict.fromkeys(dates))
        position = {date: k for k, date in enumerate(distinct)}
        codes = np.array([position[date] for date in dates])
        readings = [
            _from_dates(days[codes] + np.round(np.nan_to_num(seconds) * 1e6).astype("m8[us]"))
            for days in _date_readings(distinct)
        ]
        return readings[0] if len(readings) == 1 else self._either(texts, *readings[:2])

    def _from_clocks(self, texts: list[str], seconds: Array) -> Times:
        row = int(np.argmax(~np.isnan(seconds)))
        short = re.fullmatch(r"\d+:\d+([.,]\d+)?", texts[row])
        if short and not short[1]:
            self.notes.add(
                f"{texts[row]!r} on {self.numbers.place(row)} is read as hours and minutes; for "
                "minutes and seconds pass date_format='%M:%S'"
            )
        return Times(_unwrapped(seconds, 3600.0 if short and short[1] else _DAY), "s")

    def _either(self, texts: list[str], one: Times, other: Times) -> Times:
        """Both orders of day and month fit, which matters only if the log passes midnight."""
        differing = np.flatnonzero(np.abs(one.values - other.values) > 1e-6)
        row = int(differing[0] if len(differing) else np.argmax(~np.isnan(one.values)))
        text = texts[row]
        doubt = (
            f"{self.numbers.place(row)} has the date {text[:40]!r}, whose day and month could be "
            f"either way round; pass date_format={_format_of(text, '%d', '%m')!r} or "
            f"{_format_of(text, '%m', '%d')!r}"
        )
        if len(differing):
            raise ReadError(doubt)
        self.notes.add(f"{doubt} to keep the date; the times between samples are the same")
        return one._replace(origin=None)


_SECOND = np.timedelta64(1, "s")


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    if isinstance(cell, float):
        return "" if cell != cell else str(cell).removesuffix(".0")
    return "" if cell is None else str(cell)


def _joined(first: Cells, second: Cells) -> Cells:
    """A date and a clock time, in either order, as one text."""
    one, other = (
        [
            _text(cell)
            for cell in (
                cells.astype("M8[us]")
                if cells.dtype.kind == "M"
                else cells.astype("m8[us]")
                if cells.dtype.kind == "m"
                else cells
            ).tolist()
        ]
        for cells in (first, second)
    )
    if not any(_split_stamp(text)[0] for text in one[:50]):
        one, other = other, one
    texts = [f"{a.removesuffix(' 00:00:00')} {b}".strip() for a, b in zip(one, other, strict=True)]
    return np.array(texts, dtype=object)


def _from_dates(stamps: Cells) -> Times:
    known = stamps[~np.isnat(stamps)]
    if not len(known):
        return Times(np.full(len(stamps), np.nan), "s")
    origin = known.min()
    return Times((stamps - origin) / _SECOND, "s", origin.astype("M8[us]").item().isoformat())


def _split_stamp(text: str) -> tuple[str, float]:
    """The date as text, and the clock time in seconds or NaN."""
    match = _CLOCK.search(text, 0, 80)
    if match is None:
        return text, np.nan
    first, second, third, fraction, half, zone, zone_minutes = match.groups()
    hours, minutes, seconds = int(first), int(second), int(third or 0)
    if fraction and third is None:  # a spreadsheet's mm:ss.0
        hours, minutes, seconds = 0, hours, minutes
    elif minutes > 59 or seconds > 60:
        return text, np.nan
    if half:
        hours = hours % 12 + 12 * (half in "pP")
    if zone:
        hours, minutes = hours - int(zone), minutes - int(zone[0] + (zone_minutes or "0"))
    clock = 3600 * hours + 60 * minutes + seconds + (float("." + fraction) if fraction else 0)
    return (text[: match.start()].removesuffix("T") + text[match.end() :]).strip(), clock


def _date_readings(dates: list[str]) -> list[Cells]:
    """The distinct ways to read the dates, among the layouts that read the most of them."""
    import pandas as pd

    words = [
        " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", d))) for d in dates
    ]
    dotted = any(re.match(r"\d\d?\.\d\d?\.", date) for date in dates)  # always day first
    layouts = [f for f in _NUMERIC_DATES if not (dotted and f.startswith("%m"))] + _NAMED_MONTHS
    readings = [
        pd.to_datetime(words, format=f, errors="coerce").to_numpy("M8[us]") for f in layouts
    ]
    counts = [np.count_nonzero(~np.isnat(reading)) for reading in readings]
    best = {
        r.tobytes(): r for r, count in zip(readings, counts, strict=True) if count == max(counts)
    }
    return list(best.values())


def _format_of(text: str, first: str, second: str) -> str:
    """The date_format for a stamp such as "01/02/2024 10:00"."""
    layout = re.sub(r"\d+(\D)\d+(\D)(?=\d)", rf"{first}\1{second}\2", text, count=1)
    layout = re.sub(r"\d+", lambda year: "%Y" if len(year[0]) > 2 else "%y", layout, count=1)
    layout, halves = re.subn(r"(?i)[ap]m$", "%p", layout)
    for pattern, code in (
        (r"\d+:\d+", "%I:%M" if halves else "%H:%M"),
        (r"(?<=%M:)\d+", "%S"),
        (r"(?<=%S[.,])\d+", "%f"),
    ):
        layout = re.sub(pattern, code, layout, count=1)
    return layout[:60]


def _unwrapped(seconds: Array, period: float) -> Array:
    """Clock times that run on past midnight, in a log that may be newest first."""
    known = np.flatnonzero(~np.isnan(seconds))
    steps = np.diff(seconds[known])
    direction = -1.0 if np.sign(steps).sum() < 0 else 1.0
    if len(steps) and seconds[known].max() <= period:
        turns = direction * np.cumsum(np.append(False, direction * steps < -period / 2))
        seconds[known] += period * (turns - turns.min())
    return seconds


def _known_unit(word: str) -> str | None:
    word = folded(word)
    return _UNIT_OF.get(word) or _UNIT_OF.get(word.removesuffix("s"))


def _stated_unit(heading: Heading, in_cells: str) -> str | None:
    """The unit in the cells, the units row, or a name such as "Time (ms)" or "time_ms"."""
    last_word = re.split(r"[\s_/.-]", heading.name)[-1]
    words = (
        in_cells,
        heading.unit,
        split_unit(heading.name)[1],
        last_word * (len(heading.name) > 2),
    )
    return next(filter(None, map(_known_unit, words)), None)


def _epoch_unit(values: Array) -> str | None:
    """Only a count since 1970 is as large as these, for the years 2001 to 2096."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    scales = {"ms": 1e12, "us": 1e15, "ns": 1e18}
    return next((unit for unit, scale in scales.items() if scale <= low <= high < 4 * scale), None)
