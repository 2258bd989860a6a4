"""`identifiability`: what perfect data could say about each parameter."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sysident.data.record import Experiments
from sysident.errors import ArgumentError, check_positive
from sysident.greybox.budget import Budget, TooHardError
from sysident.greybox.combinations import product_text, sum_text, unidentifiable_message
from sysident.greybox.elimination import Elimination
from sysident.greybox.equations import Equations, check_equations
from sysident.greybox.groebner import Invariants
from sysident.greybox.local_rank import LocalRank, echelon, local_rank, small_fraction
from sysident.greybox.regressions import ratio_text
from sysident.greybox.residues import PRIME, quotient
from sysident.saveable import Saveable

_MOST_TERMS_SHOWN = 8


class Identifiability(Mapping[str, str], Saveable, kind="greybox.Identifiability"):
    """A verdict for each parameter, by name.

    "global": one value fits. "local": several separate values may. "at least local": one of those
    two. "unidentifiable": a continuum of values fits. ``combinations`` are the functions of the
    unidentifiable parameters that can be found, and ``method`` says how the verdicts were reached.
    """

    def __init__(
        self, verdicts: Mapping[str, str], combinations: Sequence[str], message: str, method: str
    ) -> None:
        self._verdicts, self.combinations = dict(verdicts), tuple(combinations)
        self.message, self.method = message, method

    def __getitem__(self, name: str) -> str:
        return self._verdicts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._verdicts)

    def __len__(self) -> int:
        return len(self._verdicts)

    def to_dict(self) -> dict[str, Any]:
        return {name.lstrip("_"): value for name, value in vars(self).items()}

    def __repr__(self) -> str:
        lines = [f"{name}: {verdict}" for name, verdict in self.items()]
        return "\n  ".join(
            [f"Identifiability, by {self.method}", *lines, *filter(None, [self.message])]
        )


def identifiability(
    equations: Equations, data: Experiments | None = None, *, time_limit: float = 3.0
) -> Identifiability:
    """Which parameters one noise-free experiment determines, with a rich input or with ``data``'s.

    Local identifiability is Sedoglavic's (2002) rank test. Global identifiability comes from the
    input-output equations (Ljung and Glad 1994), if they are found within ``time_limit`` seconds.
    Bounds play no part. With ``data``, a numerical rank test on that experiment follows.

    >>> found = identifiability(Equations({"x": "(u - x)/(R*C)"}, ["x"], ["u"]))
    >>> found["R"], found.combinations
    ('unidentifiable', ('R*C',))
    """
    check_equations(equations, "identifiability(equations, data)")
    time_limit = check_positive("time_limit", time_limit, or_zero=True)
    if not equations.parameters:
        return Identifiability({}, (), "", "inspection: there is no parameter")
    if equations.system.z:
        return _numerical(equations, data, None)
    structural = _structural(equations, Budget(time_limit))
    return structural if data is None else _numerical(equations, data, structural)


def _structural(equations: Equations, budget: Budget) -> Identifiability:
    system, names = equations.system, equations.parameters
    try:
        rank = local_rank(system)
    except ZeroDivisionError:
        raise ArgumentError("the equations divide by an expression that is always zero") from None
    verdicts = ["at least local" if seen else "unidentifiable" for seen in rank.identifiable]
    found = _Combinations(rank, names)
    method = (
        "an exact rank test" if system.is_rational else "a rank test at generic function values"
    )
    with contextlib.suppress(TooHardError, ZeroDivisionError):
        elimination = Elimination(system, budget)
        if len(elimination.coefficients) == len(names):
            invariants = Invariants(elimination, rank.theta)
            found.add_coefficients(invariants)
            verdicts = _refined(verdicts, invariants.unique(budget), elimination)
            method += " and elimination"
    lost = [name for name, seen in zip(names, rank.identifiable, strict=True) if not seen]
    message = unidentifiable_message(lost, found.texts, found.wanted) if lost else ""
    return Identifiability(dict(zip(names, verdicts, strict=True)), found.texts, message, method)


def _refined(verdicts: list[str], unique: list[bool], elimination: Elimination) -> list[str]:
    pairs = list(zip(verdicts, unique, strict=True))
    if ("unidentifiable", True) in pairs:  # one experiment does not fix all the coefficients
        return verdicts
    system = elimination.system
    # Functions were taken for independent signals, which is safe only in a direct regression.
    tied = len(elimination.functions) > (not any(system.initial))
    if tied and (any(relation.order > 1 for relation in elimination.relations) or not all(unique)):
        return verdicts
    # Two equations of higher degree may allow more solutions than the plant has.
    complete = (
        sum(one.degree > 1 for one in elimination.relations) < 2 and not elimination.functions
    )
    several = "local" if complete else "at least local"
    return [old if old == "unidentifiable" else "global" if one else several for old, one in pairs]


class _Combinations:
    """Independent identifiable functions of the unidentifiable parameters, simplest first."""

    def __init__(self, rank: LocalRank, names: Sequence[str]) -> None:
        self._rank, self._names = rank, names
        self._rows = [row for row in rank.rows if sum(map(bool, row)) == 1]
        self.wanted = len(rank.rows) - len(self._rows)
        self.texts: list[str] = []
        for row in rank.rows:
            lead = rank.theta[row.index(1)]
            powers = [
                quotient(entry * value, lead) for entry, value in zip(row, rank.theta, strict=True)
            ]
            text = product_text(list(map(small_fraction, powers)), names)
            self._offer(text or sum_text(list(map(small_fraction, row)), names), row)

    def _offer(self, text: str | None, gradient: list[int]) -> None:
        gradient = [entry % PRIME for entry in gradient]
        is_identifiable = len(echelon([*self._rank.rows, gradient])) == len(self._rank.rows)
        if text and is_identifiable and len(echelon([*self._rows, gradient])) > len(self._rows):
            self._rows.append(gradient)
            self.texts.append(text)

    def add_coefficients(self, invariants: Invariants) -> None:
        """Fill up with the input-output equations' coefficients."""
        sizes = [len(above) + len(below) for above, below in invariants.coefficients]
        for size, k in sorted(zip(sizes, range(len(sizes)), strict=True))[:200]:
            if len(self.texts) < self.wanted and size <= _MOST_TERMS_SHOWN:
                text = ratio_text(*invariants.coefficients[k], self._names)
                self._offer(text, invariants.gradient(k))


def _numerical(
    equations: Equations, data: Experiments | None, structural: Identifiability | None
) -> Identifiability:
    from sysident.greybox.experiment_rank import experiment_rank

    known = experiment_rank(equations, data)
    lost = dict(zip(equations.parameters, known.unidentifiable.tolist(), strict=True))
    method = "a numerical rank test" + " on the experiment" * (data is not None)
    if structural is not None and lost == {k: v == "unidentifiable" for k, v in structural.items()}:
        return Identifiability(
            structural,
            structural.combinations,
            structural.message,
            f"{structural.method}, and {method}",
        )
    # A poorer experiment may also have lost the uniqueness of the parameters that it still fixes.
    verdicts = {name: "unidentifiable" if gone else "at least local" for name, gone in lost.items()}
    verdicts |= {
        k: v
        for k, v in (structural or {}).items()
        if v in ("local", "unidentifiable") and not lost[k]
    }
    return Identifiability(
        verdicts, known.combinations, known.message() if any(lost.values()) else "", method
    )
