"""Local identifiability by Sedoglavic's (2002) test: the rank of power series modulo a prime.

At a random point, the series of y in time is differentiated with respect to the parameters and the
unknown initial states. A function such as exp takes a random value at the point, and keeps its true
derivatives. Each branch of abs, sign, min and max is drawn at random, at several points.
"""

from fractions import Fraction
from math import factorial
from typing import Any, NamedTuple

from flint import nmod_mat, nmod_poly

from sysident.greybox.expression import Node, evaluate, ordered
from sysident.greybox.residues import PRIME, generic, quotient, residue
from sysident.greybox.system import System

_BRANCH_POINTS, _LONGEST_SERIES = 12, 100


class LocalRank(NamedTuple):
    """``rows`` span the gradients of all identifiable functions at ``theta``, in echelon form."""

    rows: list[list[int]]
    theta: list[int]

    @property
    def identifiable(self) -> list[bool]:
        alone = {row.index(1) for row in self.rows if sum(map(bool, row)) == 1}
        return [k in alone for k in range(len(self.theta))]


def echelon(rows: list[list[int]]) -> list[list[int]]:
    """The non-zero rows of the reduced row echelon form."""
    if not rows or not rows[0]:
        return []
    reduced, rank = nmod_mat(rows, PRIME).rref()
    return [[int(entry) for entry in row] for row in reduced.tolist()[:rank]]


def small_fraction(value: int) -> Fraction | None:
    """The fraction of small numbers that has this residue, if there is one."""
    for denominator in range(1, 13):
        numerator = (value * denominator + 100) % PRIME - 100
        if numerator <= 100:
            return Fraction(numerator, denominator)
    return None


class _Series:
    """Expressions on power series with ``length`` terms. ``point`` decides the branches."""

    def __init__(self, variables: list[Any], length: int, point: int) -> None:
        self._variables, self._length, self._point = variables, length, point

    def __call__(self, node: Node, a: list[Any]) -> Any:
        match node.operation:
            case "constant":
                return _series([residue(node.value)])
            case "variable":
                return self._variables[int(node.value)]
            case "add":
                return a[0] + a[1]
            case "multiply":
                return a[0].mul_low(a[1], self._length)
            case "divide":
                return self._over(*a)
            case "positive":
                return a[0]
            case "pick" | "sign":
                first = generic("branch", self._point, int(a[0][0])) % 2
                return a[2 - first] if len(a) > 1 else _series([1 if first else PRIME - 1])
            case "log":
                return self._log(a[0])
            case "exp":
                return self._exp(a[0])
            case "power":
                return self._exp(a[1].mul_low(self._log(a[0]), self._length))
            case "tanh":
                growth = self._exp(2 * a[0])
                return self._over(growth - 1, growth + 1)
        return self._wave(a[0], node.operation == "cos")

    def _over(self, above: Any, below: Any) -> Any:
        if below[0] == 0:
            raise ZeroDivisionError
        return above.mul_low(below.inverse_series_trunc(self._length), self._length)

    def _log(self, a: Any) -> Any:
        value = 0 if a[0] == 1 else generic("log", int(a[0]))
        return self._over(a.derivative(), a).integral().truncate(self._length) + value

    def _taylor(self, a: Any, derivatives: list[int]) -> Any:
        """A function whose derivatives at a(0) repeat in this cycle."""
        terms = [
            quotient(derivatives[k % len(derivatives)], factorial(k)) for k in range(self._length)
        ]
        return _series(terms).compose_mod(a - a[0], _series([0] * self._length + [1]))

    def _exp(self, a: Any) -> Any:
        return self._taylor(a, [1 if a[0] == 0 else generic("exp", int(a[0]))])

    def _wave(self, a: Any, shifted: bool) -> Any:
        half = 0 if a[0] == 0 else generic("tan", int(a[0]))
        sine, cosine = quotient(2 * half, 1 + half**2), quotient(1 - half**2, 1 + half**2)
        return self._taylor(a, [sine, cosine, -sine, -cosine, sine][shifted:][:4])


def _series(terms: list[int]) -> Any:
    return nmod_poly(terms, PRIME)


def _coefficient_matrices(entries: list[Any], rows: int, length: int) -> list[Any]:
    """A matrix of series, given row by row, as a series of matrices."""
    terms = [[*one.coeffs(), *[0] * length][:length] for one in entries]
    return [
        nmod_mat(rows, len(entries) // rows, list(one), PRIME) for one in zip(*terms, strict=True)
    ]


def _information(
    system: System, theta: list[int], length: int, point: int, exact: bool
) -> list[list[int]]:
    """The gradients that one trajectory gives, with the unknown initial states eliminated.

    Unless ``exact``, known initial states are moved to a random place.
    """
    order, free = len(system.x), [i for i, node in enumerate(system.initial) if node is None]
    inputs = [_series([generic("u", point, j, k) for k in range(length)]) for j in range(system.nu)]
    others = inputs + [_series([value]) for value in theta]

    def at(roots: Any, states: list[Any], terms: int) -> list[Any]:
        return evaluate(roots, _Series(states + others, terms, point))

    def jacobian(
        roots: Any, variables: list[Node], padding: int, states: list[Any], terms: int
    ) -> list[Any]:
        columns = [[_series([])] * len(roots)] * padding
        flat = at(
            [node for column in system.slopes(roots, variables) for node in column], states, terms
        )
        columns += [flat[k : k + len(roots)] for k in range(0, len(flat), len(roots))]
        entries = [entry for row in zip(*columns, strict=True) for entry in row]
        return _coefficient_matrices(entries, len(roots), terms)

    start = at(system.start, [None] * order, 1)
    start = [
        _series([generic("x", point, i)]) if i in free or not exact else start[i]
        for i in range(order)
    ]
    states = start
    for terms in range(1, length):  # each of Picard's steps fixes one more term
        rates = at(system.rates, states, terms)
        states = [x + rate.truncate(terms).integral() for x, rate in zip(start, rates, strict=True)]
    by_state = jacobian(system.roots, system.x, 0, states, length)
    direct = jacobian(system.roots, system.theta, len(free), states, length)
    slopes = jacobian(system.start, system.theta, len(free), states, 1)
    for column, i in enumerate(free):
        slopes[0][i, column] = 1
    rows: list[list[int]] = []
    for k in range(length):
        total = sum((by_state[j] * slopes[k - j] for j in range(k + 1)), direct[k]).tolist()
        slopes.append(nmod_mat(total[:order], PRIME) * quotient(1, k + 1))
        rows += [[int(entry) for entry in row] for row in total[order:]]
    return [row[len(free) :] for row in echelon(rows) if not any(row[: len(free)])]


def local_rank(system: System) -> LocalRank:
    """The test for equations with no constraints left, under a generic input."""
    theta = [generic("theta", k) for k in range(system.parameter_count)]
    length = len(system.x) + len(theta) + 2
    branches = any(node.operation in ("pick", "sign") for node in ordered(system.roots))
    rows: list[list[int]] = []
    for point in range(_BRANCH_POINTS if branches else 1):
        if len(rows) == len(theta):
            break
        try:
            rows = echelon(rows + _information(system, theta, length, point, True))
            if len(rows) < len(theta) and any(system.initial) and 4 * length < _LONGEST_SERIES:
                # From a special start such as zero, a term may first show at a high order.
                rows = echelon(rows + _information(system, theta, 4 * length, point, True))
        except ZeroDivisionError:  # there is no series at the known start, as for sqrt(0)
            rows = echelon(rows + _information(system, theta, length, point, False))
    return LocalRank(rows, theta)
