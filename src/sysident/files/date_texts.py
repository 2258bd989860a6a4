"""Dates and clock times as people and loggers write them."""

import datetime
import re
from typing import Any

import numpy as np

from sysident.files.table import Cells
from sysident.numerics.arrays import Array

_CLOCK = re.compile(
    r"(?<![\d:])(\d{1,6}):(\d\d?)(?::(\d\d?))?(?:[.,:](\d+))? ?(?:([ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt|[a-z]{1,2}[sde]t\b)?(?:([-+]\d\d):?(\d\d)?)?",
    re.IGNORECASE,
)
_NAMED_MONTHS = [
    f"{weekday}{order} {year}".replace("%b", month)
    for weekday in ("", "%a ", "%A ")
    for order in ("%d %b", "%b %d")
    for month in ("%b", "%B")
    for year in ("%Y", "%y")
]
_NUMERIC_DATES = ["%Y %m %d", "%Y%m%d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y"]
_AS_OBJECTS = {"M": "M8[us]", "m": "m8[us]"}  # finer units would become integers


def cell_text(cell: Any) -> str:
    """Any cell of a time column as text; an empty one as ""."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(cell.total_seconds(), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    if isinstance(cell, float):
        return "" if cell != cell else str(cell).removesuffix(".0")
    return "" if cell is None else str(cell)


def joined(first: Cells, second: Cells) -> Cells:
    """A date and a clock time, in either order, as one text."""
    one, other = (
        [
            cell_text(cell)
            for cell in cells.astype(_AS_OBJECTS.get(cells.dtype.kind, object)).tolist()
        ]
        for cells in (first, second)
    )
    if not any(split_stamp(text)[0] for text in one[:50]):
        one, other = other, one
    texts = [f"{a.removesuffix(' 00:00:00')} {b}".strip() for a, b in zip(one, other, strict=True)]
    return np.array(texts, dtype=object)


def split_stamp(text: str) -> tuple[str, float]:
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


def date_readings(dates: list[str]) -> list[Cells]:
    """The distinct ways to read the dates, among the layouts that read the most of them."""
    import pandas as pd

    words = [
        " ".join(re.findall(r"\d+|[A-Za-z]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", d)))
        for d in dates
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


def format_of(text: str, first: str, second: str) -> str:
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


def unwrapped(seconds: Array, period: float) -> Array:
    """Clock times that run on past midnight, in a log that may be newest first."""
    known = np.flatnonzero(~np.isnan(seconds))
    steps = np.diff(seconds[known])
    direction = -1.0 if np.sign(steps).sum() < 0 else 1.0
    if len(steps) and seconds[known].max() <= period:
        turns = direction * np.cumsum(np.append(False, direction * steps < -period / 2))
        seconds[known] += period * (turns - turns.min())
    return seconds
