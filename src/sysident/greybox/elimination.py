"""Ritt's reduction of the state equations to one differential equation for each output.

Each output is differentiated along the vector field, and reduced against a triangular list by
pseudo-division. Of each remainder's factors, the one that vanishes on a random solution is kept.
"""

import random
from typing import Any, NamedTuple

from flint import fmpq, fmpq_mpoly_ctx

from sysident.greybox.budget import Budget, TooHardError
from sysident.greybox.expression import RATIONAL, Node, evaluate, mask_of, ordered
from sysident.greybox.residues import fraction
from sysident.greybox.system import System

_MOST_GENERATORS = 300
Powers = tuple[int, ...]
Ratio = tuple[Any, Any]


class Relation(NamedTuple):
    """Σ c(θ)·m(signals) = 0. ``terms`` maps the powers in each m to its coefficient c."""

    terms: dict[Powers, dict[Powers, Any]]
    order: int
    degree: int


def measured_states(system: System) -> dict[Node, tuple[int, int]]:
    """The states that are an output or its derivative, as (output, order)."""
    known: dict[Node, tuple[int, int]] = {}
    for output, node in enumerate(system.outputs):
        order = 0
        while node in system.x and node not in known:
            known[node], node, order = (output, order), system.rates[int(node.value)], order + 1
    return known


class Elimination:
    """The ring has the states, the ``coefficients``, then ``depth`` orders of each signal.

    The signals are the outputs, the inputs, then the ``functions`` such as sign(dy/dt) that can be
    worked out from them. ``coefficients`` are the parameters, then functions of them alone.
    """

    def __init__(self, system: System, budget: Budget) -> None:
        self.system, self._budget, order = system, budget, len(system.x)
        leaves = ordered([*system.roots, *system.start], _is_rational)
        atoms = [node for node in leaves if not _is_rational(node)]
        measured, parameters = mask_of([*measured_states(system), *system.u]), mask_of(system.theta)
        self.functions = [node for node in atoms if not node.mask & ~measured]
        self.coefficients = system.theta + [node for node in atoms if not node.mask & ~parameters]
        self.depth, self.first_signal = order + 2, order + len(self.coefficients)
        signals = len(system.outputs) + system.nu + len(self.functions)
        size = self.first_signal + signals * self.depth
        if (
            system.z
            or size > _MOST_GENERATORS
            or not set(atoms) <= {*self.functions, *self.coefficients}
        ):
            raise TooHardError
        self.ring = fmpq_mpoly_ctx.get(("v", size), "degrevlex")
        self.generators, self._one = self.ring.gens(), self.ring.constant(1)
        self._leaves = dict(zip(system.x + self.coefficients, self.generators, strict=False))
        for k, node in enumerate(system.u + self.functions, start=len(system.outputs)):
            self._leaves[node] = self.generators[self.place(k, 0)]
        rng = random.Random(0)
        self._point = [fmpq(rng.randrange(2, 2**20)) for _ in range(size)]
        self._rates = self.ratios(system.rates)
        self.derivatives: list[Ratio] = []  # of the outputs, in the states: what x(0) fixes
        self.relations = self._eliminate()

    def place(self, signal: int, order: int) -> int:
        """The generator that stands for a signal's derivative."""
        return self.first_signal + signal * self.depth + order

    def ratios(self, roots: Any) -> list[Ratio]:
        """Expressions as (numerator, denominator)."""

        def rule(node: Node, a: list[Ratio]) -> Ratio:
            if not node.mask:
                return self._one * fmpq(*fraction(node.value).as_integer_ratio()), self._one
            if not a:
                return self._leaves[node], self._one
            if node.operation == "add":
                return self._sum(*a)
            return self._product(a[0], a[1] if node.operation == "multiply" else a[1][::-1])

        return evaluate(roots, rule, _is_rational)

    def _lowest(self, above: Any, below: Any) -> Ratio:
        if below.is_zero():
            raise TooHardError
        self._budget.charge(20 * (len(above) + len(below)))
        common = above.gcd(below)
        return above / common, below / common

    def _product(self, a: Ratio, b: Ratio) -> Ratio:
        return self._lowest(self._budget.product(a[0], b[0]), self._budget.product(a[1], b[1]))

    def _sum(self, a: Ratio, b: Ratio) -> Ratio:
        times, (left, right) = self._budget.product, self._lowest(a[1], b[1])
        return self._lowest(times(a[0], right) + times(b[0], left), times(a[1], right))

    def _time_derivative(self, ratio: Ratio) -> Ratio:
        (above, below), times = ratio, self._budget.product
        total, square = (0 * self._one, self._one), times(below, below)
        for k, degrees in enumerate(zip(above.degrees(), below.degrees(), strict=True)):
            if max(degrees) > 0 and not len(self._rates) <= k < self.first_signal:
                rate = (
                    self._rates[k] if k < len(self._rates) else (self.generators[k + 1], self._one)
                )
                slope = times(above.derivative(k), below) - times(above, below.derivative(k))
                total = self._sum(total, self._product((slope, self._one), rate))
        return self._product(total, (self._one, square))

    def _eliminate(self) -> list[Relation]:
        order, active = len(self._rates), dict(enumerate(self.ratios(self.system.outputs)))
        triangle: list[tuple[int, Any]] = []
        relations = []
        for depth in range(order + 1):
            for output, (above, below) in list(active.items()):
                leader = self.place(output, depth)
                self._point[leader] = above(*self._point) / below(*self._point)
                equation = below * self.generators[leader] - above
                for state, pivot in triangle:
                    equation = self._without(state, equation, pivot, leader)
                degrees = equation.degrees()
                if left := [k for k in range(order) if degrees[k] > 0]:
                    triangle.append((min(left, key=lambda k: degrees[k]), equation))
                    self.derivatives.append((above, below))
                    active[output] = self._time_derivative((above, below))
                else:
                    relations.append(Relation(self._grouped(equation), depth, int(degrees[leader])))
                    del active[output]
        return relations

    def _without(self, state: int, equation: Any, pivot: Any, leader: int) -> Any:
        """Euclid's algorithm on two polynomials that vanish on solutions, until a state is gone."""
        while equation.degrees()[state] > 0:
            if pivot.degrees()[state] > equation.degrees()[state]:
                equation, pivot = pivot, equation
            equation = self._vanishing_factor(self._remainder(equation, pivot, state), leader)
        return equation

    def _remainder(self, dividend: Any, divisor: Any, state: int) -> Any:
        times, x = self._budget.product, self.generators[state]
        degree = divisor.degrees()[state]
        lead = divisor // x**degree
        while (top := dividend.degrees()[state]) >= degree:
            dividend = times(dividend, lead) - times(
                divisor, dividend // x**top * x ** (top - degree)
            )
        return dividend

    def _vanishing_factor(self, polynomial: Any, leader: int) -> Any:
        self._budget.charge(300 * len(polynomial))
        for factor, _ in polynomial.factor()[1]:
            if factor.degrees()[leader] > 0 and factor(*self._point) == 0:
                return factor
        raise TooHardError

    def _grouped(self, equation: Any) -> dict[Powers, dict[Powers, Any]]:
        terms: dict[Powers, dict[Powers, Any]] = {}
        for powers, value in equation.terms():
            powers = tuple(map(int, powers))
            own = powers[len(self._rates) : self.first_signal]
            terms.setdefault(powers[self.first_signal :], {})[own] = value
        return terms


def _is_rational(node: Node) -> bool:
    return node.operation in RATIONAL
