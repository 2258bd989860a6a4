"""Turn one or two columns of numbers, dates or clock times into a time axis."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sysident.errors import ArgumentError, ReadError
from sysident.files.date_texts import (
    cell_text,
    date_readings,
    format_of,
    joined,
    split_stamp,
    unwrapped,
)
from sysident.files.number_cells import NumberReader
from sysident.files.table import Cells, Heading, Notes, folded, split_unit
from sysident.numerics.arrays import Array

_DAY, _SECOND = 86400.0, np.timedelta64(1, "s")
_SPREADSHEET_EPOCH = np.datetime64("1899-12-30")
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
_SPAN = re.compile(r"\d+ days? \d+:|P(\d+D)?T\d")  # as pandas and ISO 8601 write a duration
_PART_OF_A_UNIT = re.compile(r"[.,]\d{1,9}[DHM]")  # pandas takes PT0.5H for five hours
_DATED = re.compile(
    r"\d:\d|\d[-/]\d+[-/]\d|\d\.\d\d?\.\d|\d[- ][a-z]{3,9}[- ,]+\d|^[a-z]{3,9} \d|\dT\d{4}", re.I
)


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
        cells = columns[0] if len(columns) == 1 else joined(*columns)
        if cells.dtype.kind == "M":
            return self._converted(_from_dates(cells))
        if cells.dtype.kind == "m":
            return self._converted(Times(cells / _SECOND, "s"))
        top = cells[:50] if cells.dtype.kind in "OU" else ()
        if any(_SPAN.match(cell_text(cell)) for cell in top):
            return self._converted(self._from_spans([cell_text(cell) for cell in cells.tolist()]))
        if self.date_format or any(_DATED.search(cell_text(cell)[:80]) for cell in top):
            return self._converted(self._from_texts([cell_text(cell) for cell in cells.tolist()]))
        numbers = self.numbers._replace(missing=()).read(cells, repr(heading.name or "time"))
        unit = _stated_unit(heading, numbers.unit) or _epoch_unit(numbers.values)
        if unit is None and self.time_unit is None and (dates := self._as_dates(numbers.values)):
            return dates
        if unit is None:
            return Times(numbers.values, self.time_unit or "s")
        return self._converted(Times(numbers.values, unit))

    def _as_dates(self, values: Array) -> Times | None:
        """Numbers that are dates: a spreadsheet's count of days, or digits such as 20240131."""
        if _is_day_count(values):
            form = "a spreadsheet's days since 1900"
            times = _from_dates(_SPREADSHEET_EPOCH + np.round(values * _DAY * 1e3).astype("m8[ms]"))
        else:
            digits = re.fullmatch(r"(19|20)\d{6}((\d\d){2,3})?", cell_text(np.fmax.reduce(values)))
            if digits is None:
                return None
            form = "%Y%m%d%H%M%S"[: len(digits[0]) - 2]
            texts = [cell_text(value) for value in values.tolist()]
            times = self._formatted(texts, form)
            if self._unread(texts, times) or {len(text) for text in texts} - {0, len(digits[0])}:
                return None
        self.notes.add(f"the times were read as dates ({form}); if they are not, pass time_unit=")
        return times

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

    def _from_spans(self, texts: list[str]) -> Times:
        import pandas as pd

        seconds = pd.to_timedelta(texts, errors="coerce").to_numpy() / _SECOND
        misread = [row for row, text in enumerate(texts) if _PART_OF_A_UNIT.search(text)]
        for row in misread + self._unread(texts, Times(seconds, "s")):
            raise ReadError(
                f"{self.numbers.place(row)} has the duration {texts[row][:40]!r}, which cannot be "
                "read; only its seconds may have a fraction. Mend it, or list it in skip_lines="
            )
        return Times(seconds, "s")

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
        return Times(unwrapped(times.values + since_midnight, period), "s")

    def _from_parts(self, texts: list[str]) -> Times:
        dates, clocks = zip(*map(split_stamp, texts), strict=True)
        seconds = np.array(clocks)
        if 2 * sum(map(bool, dates)) <= np.count_nonzero(~np.isnan(seconds)):
            return self._from_clocks(texts, np.where(list(map(bool, dates)), np.nan, seconds))
        distinct = list(dict.fromkeys(dates))
        position = {date: k for k, date in enumerate(distinct)}
        codes = np.array([position[date] for date in dates])
        readings = [
            _from_dates(days[codes] + np.round(np.nan_to_num(seconds) * 1e6).astype("m8[us]"))
            for days in date_readings(distinct)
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
        return Times(unwrapped(seconds, 3600.0 if short and short[1] else _DAY), "s")

    def _either(self, texts: list[str], one: Times, other: Times) -> Times:
        """Both orders of day and month fit, which matters only if the log passes midnight."""
        differing = np.flatnonzero(np.abs(one.values - other.values) > 1e-6)
        row = int(differing[0] if len(differing) else np.argmax(~np.isnan(one.values)))
        text = texts[row]
        doubt = (
            f"{self.numbers.place(row)} has the date {text[:40]!r}, whose day and month could be "
            f"either way round; pass date_format={format_of(text, '%d', '%m')!r} or "
            f"{format_of(text, '%m', '%d')!r}"
        )
        if len(differing):
            raise ReadError(doubt)
        self.notes.add(f"{doubt} to keep the date; the times between samples are the same")
        return one._replace(origin=None)


def _from_dates(stamps: Cells) -> Times:
    known = stamps[~np.isnat(stamps)]
    if not len(known):
        return Times(np.full(len(stamps), np.nan), "s")
    origin = known.min()
    written = str(origin.astype("M8[us]")).removesuffix(".000000")
    return Times((stamps - origin) / _SECOND, "s", written)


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


def _is_day_count(values: Array) -> bool:
    """Whether these are days of the years 1990 to 2099, in steps that are round only in seconds."""
    if not 32874 <= np.fmin.reduce(values) < np.fmax.reduce(values) < 73051:
        return False
    known = values[~np.isnan(values)]
    steps = np.abs(np.diff(known))
    usual = float(np.median(steps[steps > 0]))
    seconds = float(f"{usual * _DAY:.2g}")
    slots = (known - known[0]) * _DAY / seconds
    on_grid = np.abs(slots - np.round(slots)).max() < 0.05
    return bool(on_grid and abs(float(f"{usual:.2g}") / usual - 1) > 1e-4)
