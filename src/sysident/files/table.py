"""What every kind of log becomes: headed columns, and the rules for finding one by name."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from sysident.errors import LimitError, ReadError
from sysident.numerics.arrays import Indices

LARGEST_LOG = 2**30
MOST_COLUMNS = 20_000
Key = str | int
Cells = NDArray[Any]
_BRACKETED = re.compile(r"(.*?\S) ?[(\[]([^()\[\]]{1,30})[)\]]")


@dataclass
class Notes:
    """What the reader did. ``doubts`` is the part that the user must be warned of."""

    kept: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def add(self, text: str, *, warn: bool = True) -> None:
        """Keep a note."""
        self.kept.append(text)
        if warn:
            self.doubts.append(text)


class Heading(NamedTuple):
    """A column's name, if any. All the columns of a matrix share its name as their ``group``."""

    name: str
    unit: str = ""
    aliases: tuple[str, ...] = ()
    group: str = ""


class Block(NamedTuple):
    """The cells of some columns, and the number by which a message names each row."""

    columns: list[Cells]
    lines: Indices
    word: str = "line"

    def place(self, row: int) -> str:
        """Such as "line 12"."""
        return f"{self.word} {self.lines[row]}"


class Table(NamedTuple):
    """Headings, and a function that fetches columns by position.

    ``decimal`` is the decimal mark, where the table shows it. ``clock`` is the position of a
    column that gives the time without being asked for.
    """

    headings: Sequence[Heading]
    fetch: Callable[[list[int]], Block]
    decimal: str | None = None
    clock: int | None = None


def folded(name: str) -> str:
    """A name without regard to case, outer spaces or the way its accents are encoded."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def split_unit(name: str) -> tuple[str, str]:
    """("Time", "ms") from "Time (ms)" or "Time [ms]"."""
    match = _BRACKETED.fullmatch(name) if len(name) < 500 else None
    return (match[1], match[2].strip()) if match else (name, "")


def matches(name: str, headings: Sequence[Heading]) -> dict[int, Heading]:
    """The columns that answer to a name, by the strictest rule that finds any."""
    wanted = folded(name)
    rules: tuple[Callable[[Heading], bool], ...] = (
        lambda heading: name == heading.name or name == heading.group,
        lambda heading: wanted in map(folded, (heading.name, heading.group, *heading.aliases)),
    )
    for rule in rules:
        if found := {k: heading for k, heading in enumerate(headings) if rule(heading)}:
            return found
    parts = (split_unit(heading.name) for heading in headings)
    return {
        k: Heading(bare, headings[k].unit or unit)
        for k, (bare, unit) in enumerate(parts)
        if folded(bare) == wanted
    }


def locate(key: Key, headings: Sequence[Heading]) -> dict[int, Heading]:
    """The position and heading of the column that a key names, or of each column of a matrix."""
    if isinstance(key, int):
        if key >= len(headings):
            raise ReadError(f"there is no column #{key + 1} (index {key}); {listing(headings)}")
        return {key: headings[key]}
    found = matches(key, headings)
    if not found:
        names = {folded(heading.name): heading.name for heading in headings}
        close = difflib.get_close_matches(folded(key), names, n=1, cutoff=0.7)
        hint = f" (did you mean {names[close[0]]!r}?)" if close else ""
        raise ReadError(f"there is no column {key!r}{hint}; {listing(headings)}")
    groups = {heading.group for heading in found.values()}
    if len(found) > 1 and (len(groups) > 1 or groups == {""}):
        raise ReadError(
            f"{key!r} fits the columns at positions {list(found)[:10]}, counted from 0; pass the "
            f"full name or the position ('#{min(found) + 1}' on the command line); "
            f"{listing(headings)}"
        )
    return found


def listing(headings: Sequence[Heading]) -> str:
    """The columns found, for a message."""
    names = [repr(heading.name[:60]) for heading in headings if heading.name]
    if not names:
        return (
            f"the {len(headings)} columns found have no header, so name them by position: "
            "0 for the first, or '#1' on the command line"
        )
    more = f" and {len(names) - 50} more" if len(names) > 50 else ""
    return f"the columns found are {', '.join(names[:50])}{more}"


def check_size(what: str, size: float) -> None:
    """Refuse more than `LARGEST_LOG` bytes."""
    if size > LARGEST_LOG:
        raise LimitError(
            f"{what} is {size / 2**30:,.1f} GiB, past the limit of {LARGEST_LOG / 2**30:g} GiB "
            "for a log; split it, or keep only the columns that you need"
        )
