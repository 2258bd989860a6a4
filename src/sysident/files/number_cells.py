"""Turn a column's cells into numbers, with NaN for what is missing."""

import math
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from sysident.errors import ReadError
from sysident.files.table import Cells, folded
from sysident.numerics.arrays import Array

_NUMBER = re.compile(
    r"(?P<sign>[-+]?) ?(?P<digits>\d[\d.,' ]*?|[.,]\d+)(?:[eEdD](?P<power>[-+]?\d+))?"
    r"(?P<minus>-?) ?(?P<unit>(?:[%°]|[^\W\d_])[^.,:]{0,11})?"
)
_GROUPED = {mark: re.compile(rf"[1-9]\d{{0,2}}(?:[{mark}' ]\d{{3}})+") for mark in ".,"}
_OTHER = {".": ",", ",": "."}
_SPELLINGS = str.maketrans("−–－＋．，’\xa0\u202f\u2009", "---+.,'   ")
_SWITCHES = {"true": 1.0, "on": 1.0, "yes": 1.0, "open": 1.0}
_SWITCHES |= {"false": 0.0, "off": 0.0, "no": 0.0, "closed": 0.0}
_OVERLOAD = 9e37  # instruments write 9.9e37 for a reading out of range
_USUAL_CODES = (-99, -200, -999, -999.25, -999.9, -9999, -32768, -99999, 9999, 32767, 65535, 99999)


class Numbers(NamedTuple):
    """A column's values, the words that stood for missing ones, and a unit written in its cells."""

    values: Array
    words: tuple[str, ...] = ()
    unit: str = ""


def _match(text: str) -> re.Match[str] | None:
    text = text.translate(_SPELLINGS).strip().lstrip("'=").strip('"')
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    return _NUMBER.fullmatch(text) if len(text) < 400 else None


def _plain(digits: str, mark: str) -> str | None:
    """The digits as Python writes them, if they make sense with this decimal mark."""
    whole, _, fraction = digits.strip().partition(mark)
    if _GROUPED[_OTHER[mark]].fullmatch(whole):
        whole = re.sub(r"\D", "", whole)
    return f"{whole}.{fraction}" if (whole + fraction).isdecimal() else None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that the cells prove, unless they prove neither or both: "1,234" proves nothing."""
    proved = set()
    for match in map(_match, {cell for cell in cells if "," in cell or "." in cell}):
        marks = [m for m in ".," if _plain(match["digits"], m)] if match else []
        if len(marks) == 1:
            proved.add(marks[0])
    return proved.pop() if len(proved) == 1 else None


class NumberReader(NamedTuple):
    """``decimal`` is the user's choice, and ``usual_decimal`` what the rest of the table shows."""

    missing: tuple[str | float, ...]
    decimal: str | None
    usual_decimal: str | None
    place: Callable[[int], str]

    def read(self, cells: Cells, name: str) -> Numbers:
        """The numbers in a column. A word is a missing value; a malformed number is refused."""
        if cells.dtype.kind in "fiub":
            numbers = Numbers(cells.astype(np.float64))
        elif cells.dtype.kind in "OU":
            numbers = self._from_objects(cells.astype(object, copy=False), name)
        else:
            raise ReadError(f"column {name} holds {cells.dtype} values, not real numbers")
        values = numbers.values
        values[np.abs(values) > _OVERLOAD] = np.nan
        for code in self._codes():
            values[values == code] = np.nan
        return numbers

    def _codes(self) -> list[float]:
        texts = [code.replace(",", ".") for code in self.missing if isinstance(code, str)]
        spelt = [float(text) for text in texts if re.fullmatch(r"[-+]?\d+\.?\d*(e.?\d+)?", text)]
        return spelt + [code for code in self.missing if not isinstance(code, str)]

    def _from_objects(self, cells: Cells, name: str) -> Numbers:
        import pandas as pd

        try:
            codes, distinct = pd.factorize(cells)
        except TypeError as error:
            raise ReadError(f"column {name} holds more than one value in a cell: {error}") from None
        if "," in (self.decimal, self.usual_decimal):
            quick = np.where([isinstance(cell, str) for cell in distinct], None, distinct)
        else:
            quick = distinct
        parsed = pd.to_numeric(quick, errors="coerce")
        if np.iscomplexobj(parsed):
            raise ReadError(f"column {name} holds complex values, not real numbers")
        values = np.append(parsed, np.nan).astype(float)
        texts = {int(k): str(distinct[k]) for k in np.flatnonzero(np.isnan(values[:-1]))}
        declared = {folded(code) for code in self.missing if isinstance(code, str)}
        kept = {k: text for k, text in texts.items() if folded(text) not in declared}

        def refusal(k: int, problem: str) -> ReadError:
            place = self.place(int(np.argmax(codes == k)))
            return ReadError(f"{place} has {texts[k][:40]!r} in column {name}, {problem}")

        read = np.flatnonzero(~np.isnan(values))[:1000]
        mark = self.decimal or decimal_mark(
            [*kept.values(), *(cell for cell in distinct[read] if isinstance(cell, str))]
        )
        unit = _fill(values, kept, mark or self.usual_decimal, refusal)
        words = (text.strip()[:30] for k, text in texts.items() if math.isnan(values[k]))
        return Numbers(values[codes], tuple(filter(None, words))[:3], unit)


def _fill(
    values: Array, texts: dict[int, str], mark: str | None, refusal: Callable[[int, str], ReadError]
) -> str:
    """Put in the values of the texts that are numbers, and return the unit that they carry."""
    units: dict[str, int] = {}
    for k, text in texts.items():
        match = _match(text)
        if match is None:
            if re.match(r"\s*[-+]?[.,]?\d(?!\.#)", text):  # but 1.#QNAN is how Windows spells NaN
                raise refusal(k, "which is not a number; mend it, or list it in missing=")
            values[k] = _SWITCHES.get(folded(text), np.nan)
            continue
        plain = _plain(match["digits"], mark or ".")
        if plain is None or (mark is None and "," in match["digits"]):
            raise refusal(k, "whose decimal mark is in doubt; pass decimal=',' or decimal='.'")
        values[k] = float(f"{match['minus'] or match['sign']}{plain}e{match['power'] or 0}")
        if match["unit"]:
            units.setdefault(match["unit"], k)
    for unit, k in units.items():
        others = np.count_nonzero(np.nan_to_num(values)) - sum(unit in t for t in texts.values())
        if len(units) > 1 or others > 0:
            raise refusal(k, "unlike its other values; mend it, or list it in missing=")
    return next(iter(units), "")


def suspect_code(values: Array) -> float | None:
    """A number such as -9999 that stands far from all the others, as a code for "missing" does."""
    extremes = (float(np.fmin.reduce(values)), float(np.fmax.reduce(values)))
    for code in (extreme for extreme in extremes if extreme in _USUAL_CODES):
        rest = np.unique(values[(values != code) & ~np.isnan(values)])
        if len(rest) > 10 and np.abs(rest - code).min() > 0.1 * np.ptp(rest):
            return code
    return None
