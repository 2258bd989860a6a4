"""Global identifiability: is θ_i = θ*_i wherever the input-output coefficients are as at θ*?"""

import functools
import heapq
import itertools
from typing import Any

from flint import nmod_mpoly_ctx

from sysident.greybox.budget import Budget, TooHardError
from sysident.greybox.elimination import Elimination
from sysident.greybox.residues import PRIME, generic, quotient
from sysident.greybox.system import System


def normal_form(polynomial: Any, basis: list[Any], budget: Budget) -> Any:
    """The remainder on division by all of a basis."""
    previous = None
    while polynomial != previous and not polynomial.is_zero():
        previous = polynomial
        for divisor in basis:
            budget.charge(len(polynomial) * len(divisor))
            polynomial = polynomial % divisor
    return polynomial


def groebner_basis(polynomials: list[Any], budget: Budget) -> list[Any]:
    """Buchberger's algorithm, with the product and chain criteria, lowest degrees first."""
    basis: list[Any] = []
    leads: list[tuple[int, ...]] = []
    live: list[int] = []
    pending: set[tuple[int, int]] = set()
    queue = [(int(one.total_degree()), len(one), -1, k) for k, one in enumerate(polynomials)]
    heapq.heapify(queue)
    while queue:
        _, _, i, j = heapq.heappop(queue)
        if i < 0:
            polynomial = polynomials[j]
        else:
            pending.remove((i, j))
            common = tuple(map(max, leads[i], leads[j], strict=True))
            if any(
                _divides(leads[k], common)
                and not pending & {(min(i, k), max(i, k)), (min(j, k), max(j, k))}
                for k in live
                if k not in (i, j)
            ):
                continue
            ring = basis[i].context()
            a, b = (
                ring.term(1, [c - e for c, e in zip(common, leads[k], strict=True)]) for k in (i, j)
            )
            polynomial = a * basis[i] - b * basis[j]
        polynomial = normal_form(polynomial, [basis[k] for k in live], budget)
        if polynomial.is_zero():
            continue
        lead, new = tuple(map(int, polynomial.monomial(0))), len(basis)
        for k in live:
            if any(map(min, lead, leads[k], strict=True)):
                pending.add((k, new))
                heapq.heappush(queue, (sum(map(max, lead, leads[k], strict=True)), 0, k, new))
        live = [k for k in live if not _divides(lead, leads[k])] + [new]
        basis.append(polynomial * quotient(1, int(polynomial.leading_coefficient())))
        leads.append(lead)
    return [basis[k] for k in live]


def _divides(a: tuple[int, ...], b: tuple[int, ...]) -> bool:
    return all(x <= y for x, y in zip(a, b, strict=True))


class Invariants:
    """The functions that data determine, as ratios of polynomials in (θ, x(0), one spare)."""

    def __init__(self, elimination: Elimination, theta: list[int]) -> None:
        self._count, self._order = len(theta), len(elimination.system.x)
        self._ring = nmod_mpoly_ctx.get(("v", self._count + self._order + 1), PRIME, "degrevlex")
        self._point = [*theta, *(generic("start", i) for i in range(self._order + 1))]
        self.coefficients: list[tuple[Any, Any]] = []  # (c_j, c_0), with rational terms
        for relation in elimination.relations:
            first, *rest = sorted(relation.terms.values(), key=lambda c: (len(c), max(map(sum, c))))
            self.coefficients += [(one, first) for one in rest]
        self._ratios = [(self._modular(a), self._modular(b)) for a, b in self.coefficients]
        self._known: list[Any] = []
        if any(elimination.system.initial):
            self._add_initial_values(elimination)

    def _modular(self, terms: dict[tuple[int, ...], Any]) -> Any:
        width = len(self._point)
        return self._ring.from_dict(
            {
                (*powers, *[0] * width)[:width]: quotient(int(c.p), int(c.q))
                for powers, c in terms.items()
            }
        )

    def _add_initial_values(self, elimination: Elimination) -> None:
        """The outputs' first derivatives at the start are data too, and tie θ to the known x(0)."""
        first, order = elimination.first_signal, self._order
        signals = {
            k: generic("input", k) % 2**20 for k in range(first, len(elimination.generators))
        }

        def at_start(polynomial: Any) -> Any:
            terms = polynomial.subs(signals).terms()
            return self._modular(
                {(*powers[order:first], *powers[:order]): c for powers, c in terms}
            )

        system, generators = elimination.system, self._ring.gens()
        for i, ratio in enumerate(elimination.ratios(system.start)):
            if system.initial[i] is not None:
                above, below = map(at_start, ratio)
                self._point[self._count + i] = quotient(
                    int(above(*self._point)), int(below(*self._point))
                )
                self._known.append(generators[self._count + i] * below - above)
        self._ratios += [(at_start(a), at_start(b)) for a, b in elimination.derivatives]

    def gradient(self, index: int) -> list[int]:
        """That of one of the ``coefficients`` with respect to θ, but for a factor."""
        above, below = self._ratios[index]
        slopes = (
            above.derivative(k) * below - above * below.derivative(k) for k in range(self._count)
        )
        return [int(slope(*self._point)) for slope in slopes]

    def unique(self, budget: Budget) -> list[bool]:
        """For each parameter, whether it is the same in every solution, real or complex."""
        generators, ideal = self._ring.gens(), list(self._known)
        divisors: dict[str, Any] = {}
        for above, below in self._ratios:
            if below(*self._point) == 0:
                raise TooHardError
            ideal.append(above * below(*self._point) - below * above(*self._point))
            divisors |= {str(factor): factor for factor, _ in below.factor()[1]}
        *_, product = itertools.accumulate(
            divisors.values(), budget.product, initial=generators[-1]
        )
        basis = groebner_basis([*filter(len, ideal), product - 1], budget)
        pairs = zip(generators[: self._count], self._point, strict=False)
        return [normal_form(theta - value, basis, budget).is_zero() for theta, value in pairs]


@functools.lru_cache(maxsize=32)
def ambiguous_parameters(system: System) -> list[int]:
    """The parameters that a little algebra shows to have more than one solution."""
    budget, count = Budget(work=1e6), system.parameter_count
    try:
        elimination = Elimination(system, budget)
        if len(elimination.coefficients) > count:
            return []
        unique = Invariants(elimination, [generic("theta", k) for k in range(count)]).unique(budget)
    except TooHardError, ZeroDivisionError:
        return []
    return [k for k in range(count) if not unique[k]]
