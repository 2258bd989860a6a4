"""The prediction error of one output of a polynomial model, and its derivatives.

e = D/C (A y - Σ B/F u) + τ. The part τ = (N(q) pulse + γ step)/(C ΠF) holds the unknown initial
conditions and the offset; it is linear in N and γ, so each trial sets them at their best. Each
block of the Jacobian is one filtered signal and its shifts, so J'J is a lagged Gram matrix.
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from sysident.data.preparation import Prepared, row_count
from sysident.estimate.assembly import nonzero_sum
from sysident.models.orders import Orders
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.filters import (
    ONE,
    filter_into,
    filtered,
    is_inside,
    overlaps,
    remove_transients,
    transient_basis,
)
from sysident.numerics.gram import lagged_gram
from sysident.numerics.optimiser import VARIANCE_FLOOR
from sysident.numerics.stability import MARGINAL, stable_polynomial

Polynomials = dict[tuple[str, int], Array]


class Term(NamedTuple):
    """A polynomial's ``count`` free coefficients from lag ``first``, at ``place`` in θ."""

    name: str
    channel: int
    first: int
    count: int  # type: ignore[assignment]
    place: slice


class Equation:
    """The structure of one output's equation, and the samples that it is scored on."""

    def __init__(
        self, prepared: Prepared, orders: Orders, output: int, radius: float = MARGINAL
    ) -> None:
        self.prepared, self.output, self.radius = prepared, output, radius
        ny, i = prepared.ny, output
        layout = [("A", other, 1, count) for other, count in enumerate(orders.na[i].tolist())]
        layout += [
            ("B", ny + j, int(orders.nk[i, j]), count)
            for j, count in enumerate(orders.nb[i].tolist())
        ]
        layout += [("C", i, 1, int(orders.nc[i])), ("D", i, 1, int(orders.nd[i]))]
        layout += [("F", ny + j, 1, count) for j, count in enumerate(orders.nf[i].tolist())]
        self.terms: list[Term] = []
        self.size = 0
        for name, channel, first, count in layout:
            if count:
                self.terms.append(
                    Term(name, channel, first, count, slice(self.size, self.size + count))
                )
                self.size += count
        self.frozen = 0  # so many leading coefficients are held where they are
        self.transients = int(orders.nc[i] + orders.nf[i].sum()) * (not prepared.steady)
        # Every output is scored on the same samples, so that their errors can be compared.
        reach, self.spans, self.runs = (
            total_history(orders),
            prepared.bounds.copy(),
            prepared.bounds.copy(),
        )
        if prepared.steady:
            self.spans[:, 0] -= reach
        else:
            self.runs[:, 0] += reach
        self.runs = self.runs[self.runs[:, 1] > self.runs[:, 0]]
        self.rows, lengths = row_count(self.runs), np.diff(self.runs).ravel()
        self.groups = [(int(size), self.runs[lengths == size, 0]) for size in np.unique(lengths)]
        self.nuisance = int(np.minimum(lengths, self.transients).sum()) + prepared.offset
        prepared.require_rows(self.rows, self.size + self.nuisance)
        self.outside = np.ones(prepared.signals.shape[1], dtype=bool)
        for start, stop in self.runs.tolist():
            self.outside[start:stop] = False
        self.outside_places = np.flatnonzero(self.outside)
        blocks = [(k, term.first, term.count) for k, term in enumerate(self.terms)]
        self.blocks: Indices = np.array([*blocks, (len(blocks), 0, 1)])
        self.workspace = np.zeros((len(self.blocks), len(self.outside)))

    def polynomials(self, theta: Array) -> Polynomials:
        """Each polynomial that has free coefficients, by name and channel."""
        result = {}
        for name, channel, first, count, place in self.terms:
            result[name, channel] = polynomial = np.zeros(first + count)
            polynomial[0] = name in "CDF" or (name == "A" and channel == self.output)
            polynomial[first:] = theta[place]
        return result

    def path(self, polynomials: Polynomials, channel: int) -> Array:
        """B/F u for one input."""
        B, F = polynomials["B", channel], polynomials.get(("F", channel), ONE)
        return filtered(B, F, self.prepared.signals[channel], self.spans)

    def disturbance(self, polynomials: Polynomials) -> Array:
        """A y - Σ B/F u."""
        signals, own = self.prepared.signals, polynomials.get(("A", self.output), ONE)
        total = filtered(own, ONE, signals[self.output], self.spans)
        for (name, channel), polynomial in polynomials.items():
            if name == "B":
                total -= self.path(polynomials, channel)
            elif name == "A" and channel != self.output:
                total += filtered(polynomial, ONE, signals[channel], self.spans)
        return total

    def held(self, theta: Array) -> Array:
        """With the roots of C and F moved inside the unit circle, for a stable predictor."""
        for name, _, _, _, place in self.terms:
            if name in "CF":
                polynomial, radius = (
                    np.concatenate([ONE, theta[place]]),
                    self.radius if name == "F" else MARGINAL,
                )
                if not is_inside(polynomial, radius):
                    theta[place] = stable_polynomial(polynomial, radius)[1:]
        return theta


def total_history(orders: Orders) -> int:
    """The number of samples at the start of a stretch that only fill the filters."""
    return max(
        orders.history + int(orders.nd.max()), int(orders.nc.max()), int(orders.nf.max(initial=0))
    )


class PolynomialTrial:
    """N ln(mean e²) at ``theta``. ``constant`` is the offset in A y = B/F u + constant + C/D e."""

    def __init__(self, equation: Equation, theta: Array) -> None:
        self.equation, self.theta, self.loss = equation, theta, np.inf
        if not np.isfinite(theta).all():
            return
        self._polynomials = equation.polynomials(equation.held(theta))
        self._C, self._D = (self._polynomials.get((name, equation.output), ONE) for name in "CD")
        with np.errstate(over="ignore", invalid="ignore"):
            self.errors = filtered(
                self._D, self._C, equation.disturbance(self._polynomials), equation.spans
            )
            self._fit_nuisance()
            self.variance = float(self.errors @ self.errors) / equation.rows + VARIANCE_FLOOR
        self.loss = equation.rows * float(np.log(self.variance))

    def _fit_nuisance(self) -> None:
        equation, errors = self.equation, self.errors
        denominators = [p for (name, _), p in self._polynomials.items() if name in "CF"]
        self._denominator = reduce(np.convolve, denominators) if denominators else ONE
        self._bases: list[tuple[Array, Indices]] = []
        if equation.transients:
            self._bases = [
                (transient_basis(self._denominator, size), starts)
                for size, starts in equation.groups
            ]
        errors[equation.outside_places] = 0.0
        self._without_transients(errors)
        self.constant = 0.0
        if equation.prepared.offset:
            step = self._step()
            size = float(step @ errors) / (float(step @ step) + 1e-300)
            step *= size
            errors -= step
            at_one = [nonzero_sum(p) for (name, _), p in self._polynomials.items() if name in "DF"]
            self.constant = size / float(np.prod(at_one))

    def _without_transients(self, signal: Array) -> None:
        for basis, starts in self._bases:
            remove_transients(basis, signal, starts)

    def _step(self) -> Array:
        """The offset's trace in the errors: a constant, or through an integrator a ramp."""
        equation = self.equation
        if all(
            basis.shape[1] < size
            for (basis, _), (size, _) in zip(self._bases, equation.groups, strict=False)
        ):
            step = ~equation.outside / nonzero_sum(self._denominator)
        else:
            step = filtered(ONE, self._denominator, 1.0 * ~equation.outside, equation.runs)
        self._without_transients(step)
        return step

    def moved(self, step: Array) -> "PolynomialTrial":
        theta = self.theta.copy()
        theta[self.equation.frozen :] += step
        return PolynomialTrial(self.equation, theta)

    def normal_equations(self) -> tuple[Array, Array]:
        equation, work = self.equation, self.equation.workspace
        self._fill_derivatives(work)
        work[-1] = self.errors
        gram = lagged_gram(work, equation.blocks, equation.runs)
        # What initial conditions and offset can explain is not the coefficients' to explain.
        for basis, starts in self._bases:
            shared = overlaps(basis, work, equation.blocks, starts)
            gram -= shared.T @ shared
        if equation.prepared.offset:
            step, shared = self._step(), np.zeros(len(gram))
            for size, starts in equation.groups:
                start = int(starts[0])
                shared += overlaps(
                    step[None, start : start + size], work, equation.blocks, starts
                ).sum(axis=0)
            gram -= np.outer(shared, shared / (step @ step + 1e-300))
        free = slice(equation.frozen, -1)
        return gram[free, free] / self.variance, gram[free, -1] / self.variance

    def _fill_derivatives(self, work: Array) -> None:
        """Row k of ``work``, shifted by a coefficient's lag, is e's derivative in term k."""
        equation, C, D = self.equation, self._C, self._D
        signals, spans = equation.prepared.signals, equation.spans
        disturbance = equation.disturbance(self._polynomials)
        nuisance = filtered(-D, C, disturbance, spans)
        np.negative(nuisance, out=work[-1])
        nuisance += self.errors
        nuisance[equation.outside_places] = 0.0
        work[-1] += nuisance  # e, which before the scored samples is the plain filter's output
        for row, (name, channel, *_) in zip(work, equation.terms, strict=False):
            F = self._polynomials.get(("F", channel), ONE)
            if name == "A":
                filter_into(D, C, signals[channel], spans, row)
            elif name == "B":
                filter_into(-D, np.convolve(C, F), signals[channel], spans, row)
            elif name == "C":
                filter_into(-ONE, C, work[-1], spans, row)
            elif name == "D":
                filter_into(ONE, C, disturbance, spans, row)
            else:
                filter_into(D, C, equation.path(self._polynomials, channel), spans, work[-1])
                work[-1] -= nuisance
                filter_into(ONE, F, work[-1], spans, row)
