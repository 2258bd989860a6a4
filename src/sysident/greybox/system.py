"""`System`: the equations without their names, and what follows from their structure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sysident.greybox.expression import (
    RATIONAL,
    ZERO,
    Node,
    derivative,
    is_affine,
    mask_of,
    ordered,
    substitute,
    variable,
)
from sysident.greybox.residues import generic_values
from sysident.numerics.arrays import Mask, frozen


class HigherIndexError(Exception):
    """The constraints do not fix the algebraic variable whose number is the argument."""


@dataclass(frozen=True)
class System:
    """dx/dt = ``rates``, y = ``outputs``, 0 = ``constraints``, x(0) = ``initial`` where not None.

    The variables are numbered in the order x, z, u, θ, where z are those that the constraints fix.
    Equal equations give equal systems, so what is derived from one can be cached.
    """

    rates: tuple[Node, ...]
    outputs: tuple[Node, ...]
    constraints: tuple[Node, ...]
    initial: tuple[Node | None, ...]
    nu: int
    parameter_count: int

    def _variables(self, first: int, count: int) -> list[Node]:
        return [variable(index) for index in range(first, first + count)]

    @cached_property
    def x(self) -> list[Node]:
        return self._variables(0, len(self.rates))

    @cached_property
    def z(self) -> list[Node]:
        return self._variables(len(self.x), len(self.constraints))

    @cached_property
    def u(self) -> list[Node]:
        return self._variables(len(self.x) + len(self.z), self.nu)

    @cached_property
    def theta(self) -> list[Node]:
        return self._variables(len(self.x) + len(self.z) + self.nu, self.parameter_count)

    @property
    def roots(self) -> tuple[Node, ...]:
        """Every equation but the initial values."""
        return self.rates + self.outputs + self.constraints

    @cached_property
    def start(self) -> list[Node]:
        """The initial values, with zero for those that are not known."""
        return [node or ZERO for node in self.initial]

    @cached_property
    def is_linear(self) -> bool:
        """Whether the equations are affine in the states and inputs."""
        return not self.z and is_affine(self.roots, mask_of(self.x + self.u))

    @cached_property
    def is_affine(self) -> bool:
        """Whether they are affine in the parameters, jointly."""
        return not self.z and is_affine(self.roots, mask_of(self.theta))

    @cached_property
    def is_rational(self) -> bool:
        return all(node.operation in RATIONAL for node in ordered([*self.roots, *self.start]))

    @cached_property
    def jumps(self) -> bool:
        """Whether a `sign` switches at a moment that depends on the states or parameters."""
        moving = ~mask_of(self.u)
        return any(n.operation == "sign" and n.mask & moving for n in ordered(self.roots))

    @cached_property
    def enters_affinely(self) -> Mask:
        """For each parameter, whether it does on its own, so that it may pass through zero."""
        return frozen(np.array([is_affine(self.roots, one.mask) for one in self.theta], dtype=bool))

    def slopes(self, roots: Sequence[Node], variables: Sequence[Node]) -> list[list[Node]]:
        """Total derivatives [variable][root], in which z moves so that the constraints hold."""
        columns = [derivative(roots, one) for one in variables]
        if not mask_of(roots) & mask_of(self.z):
            return columns
        shifts = self.solve([derivative(self.constraints, one) for one in variables])
        for k, z in enumerate(self.z):
            through = derivative(roots, z)
            columns = [
                [direct - slope * shift[k] for direct, slope in zip(column, through, strict=True)]
                for column, shift in zip(columns, shifts, strict=True)
            ]
        return columns

    def solve(self, columns: Sequence[Sequence[Node]]) -> list[list[Node]]:
        """(d constraints/dz)⁻¹ times each column, by Gauss-Jordan elimination."""
        size = len(self.z)
        by_z = [derivative(self.constraints, z) for z in self.z]
        rows = [list(row) for row in zip(*by_z, *columns, strict=True)]
        for k in range(size):
            usable = generic_values([row[k] for row in rows[k:]])
            if not any(usable):
                raise HigherIndexError(k)
            pivot = rows.pop(k + next(i for i, value in enumerate(usable) if value))
            pivot = [entry / pivot[k] for entry in pivot]
            rows = [[a - row[k] * b for a, b in zip(row, pivot, strict=True)] for row in rows]
            rows.insert(k, pivot)
        return [[row[size + j] for row in rows] for j in range(len(columns))]

    def reduced(self) -> System:
        """The same system, with the constraints solved if they are linear in z."""
        if not self.z:
            return self
        if not is_affine(self.constraints, mask_of(self.z)):
            self.solve([])
            return self
        (offsets,) = self.solve([substitute(self.constraints, dict.fromkeys(self.z, ZERO))])
        bare = replace(self, constraints=())
        moved = dict(zip(self.u + self.theta, bare.u + bare.theta, strict=True))
        moved |= {z: -node for z, node in zip(self.z, substitute(offsets, moved), strict=True)}
        return replace(
            bare,
            rates=tuple(substitute(self.rates, moved)),
            outputs=tuple(substitute(self.outputs, moved)),
            initial=tuple(node and substitute([node], moved)[0] for node in self.initial),
        )

    @cached_property
    def matrix(self) -> list[Node]:
        """A linear system's [[A, B, b], [C, D, d]], row by row; b and d are the constant terms."""
        signals = self.x + self.u
        constants = substitute(self.roots, dict.fromkeys(signals, ZERO))
        rows = zip(*self.slopes(self.roots, signals), constants, strict=True)
        return [entry for row in rows for entry in row]
