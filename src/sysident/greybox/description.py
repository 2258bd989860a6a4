"""Check the parts of a user's description, and find out what each name in it means."""

import difflib
import graphlib
import keyword
import math
import numbers
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from sysident.errors import ArgumentError, LimitError, warn
from sysident.greybox.expression import Node, constant, mask_of, ordered, variable
from sysident.greybox.parsing import FUNCTIONS, Formula, suggestion
from sysident.greybox.system import HigherIndexError, System

MOST_NAMES = {
    "states": 40,
    "outputs": 40,
    "inputs": 40,
    "constraints": 10,
    "parameters": 100,
}
MOST_OTHER_NAMES, MOST_CHARACTERS, MOST_DERIVATIVE_TERMS = 500, 100_000, 100_000


def name_list(argument: str, names: Any) -> tuple[str, ...]:
    """Checked names, from one or several."""
    if not np.iterable(names):
        raise ArgumentError(f"{argument} is {names!r}; pass a list of names")
    names = [names] if isinstance(names, str) else list(names)
    if len(names) > (limit := MOST_NAMES.get(argument, MOST_OTHER_NAMES)):
        raise LimitError(f"there are {len(names):,} {argument}, past the limit of {limit}")
    for name in names:
        usable = isinstance(name, str) and (argument == "outputs" or _is_usable(name))
        if not usable or len(name) > 100:
            raise ArgumentError(
                f"{argument} has the name {name!r:.100}; use up to 100 letters, digits and _, "
                "starting with a letter, and not a function or a word that Python reserves"
            )
    return tuple(unicodedata.normalize("NFKC", name) for name in names)


def _is_usable(name: str) -> bool:
    reserved = name in FUNCTIONS or (keyword.iskeyword(name) and name != "lambda")
    return name.isidentifier() and not reserved


def table(argument: str, entries: Any) -> dict[str, Any]:
    """A copy of a mapping, with checked names."""
    if entries is None:
        return {}
    if not isinstance(entries, Mapping):
        raise ArgumentError(f"{argument} is {entries!r:.100}; pass a dict from names to values")
    return dict(zip(name_list(argument, entries), entries.values(), strict=True))


def number(place: str, value: Any, *, infinite: bool = False) -> float:
    """A real number as a float."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        size: Any = abs(value)
        if size < 1e308 or (infinite and size == math.inf):
            return float(value)
    shown = "too large" if type(value) is int else f"{value!r:.100}"
    raise ArgumentError(f"{place} is {shown}; pass a {'' if infinite else 'finite '}number")


def text(place: str, value: Any) -> str:
    """An equation's text, from text or a number."""
    return value if isinstance(value, str) else repr(number(place, value))


def interval(place: str, pair: Any) -> tuple[float, float]:
    """(lower, upper), in which None means no bound."""
    if isinstance(pair, Collection) and not isinstance(pair, str | Mapping) and len(pair) == 2:
        low, high = (
            side if end is None else number(place, end, infinite=True)
            for end, side in zip(pair, (-math.inf, math.inf), strict=True)
        )
        if low < high:
            return low, high
    raise ArgumentError(
        f"{place} is {pair!r:.100}; pass (lower, upper) with lower < upper, and None for no bound. "
        "A known value goes in constants="
    )


def check_known(argument: str, names: Iterable[str], known: Collection[str], kind: str) -> None:
    """Refuse a name that is not among the known ones."""
    for name in names:
        if name not in known:
            raise ArgumentError(
                f"{argument} names {name!r}, which is not {kind}{suggestion(name, known)}; "
                f"those are {list(known)}"
            )


class Description:
    """The parsed equations. Names that are used and not declared are the ``parameters``."""

    def __init__(
        self,
        texts: dict[str, dict[str, str]],
        inputs: tuple[str, ...],
        constants: dict[str, float],
    ) -> None:
        if sum(len(one) for part in texts.values() for one in part.values()) > MOST_CHARACTERS:
            raise LimitError(f"the equations are past the limit of {MOST_CHARACTERS:,} characters")
        self._parts = {
            part: {name: _formula(part, name, one) for name, one in entries.items()}
            for part, entries in texts.items()
        }
        self._signals = [*texts["states"], *texts["constraints"], *inputs]
        self._inputs, self._constants = inputs, constants
        declared = [*self._signals, *texts["terms"], *constants]
        for name, count in Counter(declared).items():
            if count > 1:
                raise ArgumentError(f"the name {name!r} is declared twice; rename one")
        # An output's name may be used in other equations, as a term's may.
        outputs = {k: v for k, v in self._parts["outputs"].items() if k not in declared}
        self._terms = self._parts["terms"] | outputs
        self._first_use: dict[str, str] = {}
        for part in self._parts.values():
            for formula in part.values():
                self._first_use = dict.fromkeys(formula.names, formula.place) | self._first_use
        self._declared = [*declared, *outputs]
        used = [n for part in self._parts.values() for one in part.values() for n in one.names]
        known = {*self._declared, "pi"}
        self.parameters = name_list(
            "parameters", [n for n in dict.fromkeys(used) if n not in known]
        )

    def check_spelling(self, listed: tuple[str, ...] | None, vouched: Collection[str]) -> None:
        """Point at parameters that look like typos, unless the user has vouched for them."""
        if listed is not None:
            check_known("parameters", listed, self.parameters, "an unknown in the equations")
        for name in self.parameters:
            place = self._first_use[name]
            if listed is not None and name not in listed:
                raise ArgumentError(
                    f"{place} uses {name!r}, which is not declared"
                    + suggestion(name, [*self._declared, *listed])
                )
            if listed is not None or name in vouched:
                continue
            if name in ("t", "time"):
                raise ArgumentError(
                    f"{place} uses {name!r}; to use the time, list it in inputs= and supply it in "
                    "the data with hold='first'. If it is a parameter, list it in parameters="
                )
            for meant in (one for one in self._declared if _looks_like(name, one)):
                message = (
                    f"{place} uses {name!r}, which is not declared (did you mean {meant!r}?); "
                    "if it is a parameter, list it in parameters="
                )
                if meant not in self._first_use and meant not in self._parts["outputs"]:
                    raise ArgumentError(message)
                warn(message)
        if listed is not None:
            self.parameters = tuple(dict.fromkeys(listed))

    def system(self) -> System:
        """The equations as expressions in numbered variables."""
        meanings = {name: constant(value) for name, value in self._constants.items()}
        meanings |= {name: variable(k) for k, name in enumerate([*self._signals, *self.parameters])}
        meanings.setdefault("pi", constant(math.pi))
        for name in self._term_order():
            meanings[name] = self._terms[name].build(meanings)
        built = {
            part: {name: formula.build(meanings) for name, formula in entries.items()}
            for part, entries in self._parts.items()
        }
        for name, node in built["initial"].items():
            if node.mask & mask_of(meanings[signal] for signal in self._signals):
                raise ArgumentError(f"initial[{name!r}] may hold only numbers and parameters")
        _check_size([node for part in built.values() for node in part.values()])
        rates, outputs, constraints = (
            tuple(built[part].values()) for part in ("states", "outputs", "constraints")
        )
        initial = tuple(built["initial"].get(name) for name in built["states"])
        system = System(
            rates, outputs, constraints, initial, len(self._inputs), len(self.parameters)
        )
        try:
            return system.reduced()
        except HigherIndexError as error:
            name = list(built["constraints"])[error.args[0]]
            raise ArgumentError(
                f"the constraints cannot be solved for {name!r}, so the equations have an index "
                f"above 1; differentiate constraints[{name!r}] until {name!r} appears in it, or "
                "use it to eliminate a state"
            ) from None
        except ArithmeticError as error:
            raise ArgumentError(f"the constraints have no solution: {error}") from None

    def _term_order(self) -> list[str]:
        needs = {k: [n for n in one.names if n in self._terms] for k, one in self._terms.items()}
        try:
            return list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            raise ArgumentError(
                f"{' <- '.join(error.args[1])} is a circular definition; declare one of these "
                "names as a state, or in constraints="
            ) from None


def _formula(part: str, name: str, source: str) -> Formula:
    if part == "constraints" and source.count("=") == 1:
        source = "({}) - ({})".format(*source.split("="))
    return Formula(f"{part}[{name!r}]", source)


def _looks_like(name: str, declared: str) -> bool:
    """A slip of one letter in a word; not a numbered or suffixed relative such as level0."""
    a, b = name.lower(), declared.lower()
    if len(b) < 4 or a[0] != b[0] or abs(len(a) - len(b)) > 1 or not (a + b).isalpha():
        return False
    return difflib.SequenceMatcher(None, a, b).ratio() >= 0.8


def _check_size(roots: list[Node]) -> None:
    terms = sum(node.mask.bit_count() for node in ordered(roots))
    if terms > MOST_DERIVATIVE_TERMS:
        raise LimitError(
            f"the derivatives of these equations have {terms:,} terms, past the limit of "
            f"{MOST_DERIVATIVE_TERMS:,}; fit a part of the plant at a time"
        )
