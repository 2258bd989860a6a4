"""The prediction error of one output of a polynomial model, and its derivatives.

e = D/C (A y - Σ B/F u), less what the initial conditions and the offset explain. That part is
linear in its unknowns, so each trial sets them at their best. Each block of the Jacobian is one
filtered signal and its shifts, so J'J is a lagged Gram matrix.
"""

import math
from typing import Self

import numpy as np
from scipy.linalg import blas

from sysident.estimate.assembly import nonzero_sum
from sysident.estimate.polynomial_equation import Equation, Window
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.filters import (
    ONE,
    filter_into,
    filtered,
    overlaps,
    product,
    remove_transients,
    transient_basis,
)
from sysident.numerics.gram import lagged_gram
from sysident.numerics.linalg import solve_normal
from sysident.numerics.optimiser import VARIANCE_FLOOR


class PolynomialTrial:
    """N ln(mean e²) at ``theta``. ``constant`` is the offset in A y = B/F u + constant + C/D e."""

    def __init__(self, equation: Equation, theta: Array) -> None:
        self.equation, self.theta, self.loss, self.constant = equation, theta, np.inf, 0.0
        self.variance = np.inf
        if not math.isfinite(sum(theta.tolist())):
            return
        self._polynomials = equation.held(theta)
        self._C, self._D = (self._polynomials.get((name, equation.output), ONE) for name in "CD")
        self._bases: list[tuple[Array, Indices]] = []  # orthonormal transients, and their starts
        self.errors = np.empty(len(equation.inside))
        with np.errstate(over="ignore", invalid="ignore"):
            for own, seen, spans, _, unscored in equation.windows(self._polynomials):
                signals = equation.prepared.signals[:, seen]
                disturbance = equation.disturbance(self._polynomials, signals, spans)
                errors = filtered(self._D, self._C, disturbance, spans)
                errors[unscored] = 0.0
                self.errors[own] = errors[own.start - seen.start : own.stop - seen.start]
            self._fit_start()
            self.variance = float(self.errors.dot(self.errors)) / equation.rows + VARIANCE_FLOOR
        self.loss = equation.rows * math.log(self.variance)

    def _fit_start(self) -> None:
        """Take the effects of the initial conditions and the offset out of ``errors``."""
        raise NotImplementedError

    def _traces(self) -> Array:
        """The errors that a unit of each fitted level leaves, one in each row."""
        raise NotImplementedError

    def _deviations(self, samples: slice) -> Array:
        """The signals that the filters see."""
        return self.equation.prepared.signals[:, samples]

    def _fit_levels(self) -> Array:
        traces = self._traces()
        levels = solve_normal(traces.dot(traces.T), traces.dot(self.errors))
        for level, trace in zip(levels.tolist(), traces, strict=True):
            blas.daxpy(trace, self.errors, a=-level)  # in place, with no array as long as the data
        return levels

    def moved(self, step: Array) -> Self:
        theta = self.theta.copy()
        theta[self.equation.frozen :] += step
        return type(self)(self.equation, theta)

    def normal_equations(self) -> tuple[Array, Array]:
        equation, count = self.equation, len(self.equation.blocks)
        traces = self._traces() if equation.prepared.offset else np.zeros((0, len(self.errors)))
        blocks = np.array(
            [*equation.blocks.tolist(), *((count + k, 0, 1) for k in range(len(traces)))]
        )
        size = equation.size + 1
        gram = np.zeros((size + len(traces),) * 2)
        for window in equation.windows(self._polynomials):
            errors, own = self.errors[window.seen], window.own
            work = np.zeros((len(blocks), len(errors)))
            self._fill_derivatives(window, work[:count])
            work[count - 1], work[count:] = errors, traces[:, window.seen]
            gram += lagged_gram(work, blocks, window.runs)
            # What initial conditions and offset can explain is not the coefficients' to explain.
            for basis, starts in self._bases:
                here = starts[(own.start <= starts) & (starts < own.stop)] - window.seen.start
                shared = overlaps(basis, work, blocks, here)
                gram -= shared.T @ shared
        shared, levels, gram = gram[size:, :size], gram[size:, size:], gram[:size, :size]
        gram -= shared.T.dot(solve_normal(levels, shared))
        free = slice(equation.frozen, -1)
        return gram[free, free] / self.variance, gram[free, -1] / self.variance

    def _fill_derivatives(self, window: Window, work: Array) -> None:
        """Row k of ``work``, shifted by a coefficient's lag, is e's derivative in term k."""
        equation, C, D = self.equation, self._C, self._D
        signals, spans = self._deviations(window.seen), window.spans
        disturbance = equation.disturbance(self._polynomials, signals, spans)
        nuisance = filtered(-D, C, disturbance, spans)
        np.negative(nuisance, out=work[-1])
        nuisance += self.errors[window.seen]
        nuisance[window.unscored] = 0.0
        work[-1] += nuisance  # e, which before the scored samples is the plain filter's output
        for row, (name, channel, *_) in zip(work, equation.terms, strict=False):
            F = self._polynomials.get(("F", channel), ONE)
            if name == "A":
                filter_into(D, C, signals[channel], spans, row)
            elif name == "B":
                filter_into(-D, product(C, F), signals[channel], spans, row)
            elif name == "C":
                filter_into(-ONE, C, work[-1], spans, row)
            elif name == "D":
                filter_into(ONE, C, disturbance, spans, row)
            else:
                filter_into(
                    D, C, equation.path(self._polynomials, signals, spans, channel), spans, work[-1]
                )
                work[-1] -= nuisance
                filter_into(ONE, F, work[-1], spans, row)


class RestingTrial(PolynomialTrial):
    """The plant was at rest before each stretch. With an offset, the levels of that are fitted."""

    def _fit_start(self) -> None:
        equation = self.equation
        self._levels = np.zeros(len(equation.prepared.signals))
        if not equation.prepared.offset:
            return
        self._responses, gains = np.zeros((len(equation.channels), len(self.errors))), []
        step = equation.inside.astype(float)
        for trace, channel in zip(self._responses, equation.channels, strict=True):
            B, F = self._polynomials.get(("B", channel)), self._polynomials.get(("F", channel), ONE)
            above = self._polynomials.get(("A", channel), ONE) if B is None else -B
            filter_into(product(above, self._D), product(F, self._C), step, equation.runs, trace)
            gains.append(sum(above.tolist()) / (sum(F.tolist()) or 1e-15))
        self._levels[equation.channels] = levels = self._fit_levels()
        self.constant = float(levels.dot(gains))

    def _traces(self) -> Array:
        return self._responses

    def _deviations(self, samples: slice) -> Array:
        rest = self._levels[:, None] * self.equation.inside[samples]
        return np.asarray(super()._deviations(samples) - rest)


class MovingTrial(PolynomialTrial):
    """Each stretch starts anywhere, which leaves (N(q) pulse + γ step)/(C ΠF) in the errors."""

    def _fit_start(self) -> None:
        equation = self.equation
        self._paths = [p for (name, _), p in self._polynomials.items() if name == "F"]
        if equation.transients:
            self._bases = [
                (transient_basis(self._C, self._paths, size), starts)
                for size, starts in equation.groups
            ]
        # An offset can ride on the slowest path alone: the others' transients are in the basis.
        self._slowest = min(self._paths, key=lambda F: abs(F.sum()), default=ONE)
        self._remove_transients(self.errors)
        if equation.prepared.offset:
            gain = nonzero_sum(self._D) * nonzero_sum(self._slowest)
            self.constant = float(self._fit_levels()[0] / gain)

    def _remove_transients(self, signal: Array) -> None:
        for basis, starts in self._bases:
            remove_transients(basis, signal, starts)

    def _traces(self) -> Array:
        """The offset's trace is a constant, or through an integrator a ramp."""
        equation, step = self.equation, self.equation.inside.astype(float)
        denominator = np.convolve(self._C, self._slowest)
        pairs = zip(self._bases, equation.groups, strict=False)
        if all(basis.shape[1] < size for (basis, _), (size, _) in pairs):
            step /= nonzero_sum(denominator)
        else:
            step = filtered(ONE, denominator, step, equation.runs)
        self._remove_transients(step)
        return step[None]
