"""Convex starts for one output's polynomial equation, from high-order ARX models.

A high-order ARX model (Â, B̂) gives the innovations ê = Â y - B̂ u and, for each input, a noise-free
pair Â u → B̂ u. Steiglitz and McBride's iteration on that pair gives B/F. Regressions on lags of ê
(Hannan and Rissanen's method) give the rest.
"""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from sysident.data.preparation import row_count
from sysident.estimate.polynomial_equation import Equation, Term
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.filters import ONE, filter_into, filtered, is_inside
from sysident.numerics.gram import lagged_gram
from sysident.numerics.stability import stable_polynomial

_ARX_ORDERS = (25, 10, 50)
_REFITS = 5


def convex_starts(equation: Equation) -> Iterator[Array]:
    """Coefficient vectors to search from, the most promising first."""
    prepared, names = equation.prepared, {term.name for term in equation.terms}
    channels = 1 + sum(
        term.name in "AB" and term.channel != equation.output for term in equation.terms
    )
    lengths = np.diff(equation.runs).ravel()
    least = max(term.count for term in equation.terms)
    most = max(1, min(equation.rows // (5 * channels), int(np.median(lengths)) // 3))
    for order in dict.fromkeys(
        min(max(wanted, least + wanted // 5), most) for wanted in _ARX_ORDERS
    ):
        fit = _HighOrder(equation, order)
        if "F" in names:
            yield _with_noise(fit, _paths(fit))
        if "F" not in names or "A" in names:
            theta = _equation_error(fit)
            yield _with_noise(fit, theta) if "D" in names else theta
    if "F" in names and not prepared.steady and len(lengths) == 1:
        # Without Â the paths are fitted where the signal is, not where the noise is weak.
        yield _with_noise(fit, _paths(fit, whitened=False))


def _regress(
    signals: Array, blocks: list[tuple[int, int, int]], target: int, runs: Indices, offset: bool
) -> Array:
    """Least squares of one signal on lagged blocks. A trace of ridge covers noise-free data."""
    gram = lagged_gram(signals, np.array([(target, 0, 1), *blocks]), runs, ones=offset)
    diagonal, ridged = gram.ravel()[:: len(gram) + 1], gram[1:, 1:]
    diagonal += 1e-12 * diagonal + 1e-100
    if not len(ridged):
        return np.zeros(0)
    _, theta, failed = lapack.dposv(ridged, gram[1:, 0])
    return np.zeros(len(ridged) - offset) if failed else np.asarray(theta[: len(ridged) - offset])


class _HighOrder:
    """An ARX model of the output, with ``order`` lags of every signal in its equation."""

    def __init__(self, equation: Equation, order: int) -> None:
        self.equation, prepared, output = equation, equation.prepared, equation.output
        sources = [term for term in equation.terms if term.name in "AB" and term.channel != output]
        blocks = [(output, 1, order)] + [(t.channel, t.first, max(order, t.count)) for t in sources]
        reach = max(first + count - 1 for _, first, count in blocks)
        runs = _later(equation.runs, equation.spans, reach)
        theta = _regress(prepared.signals, blocks, output, runs, prepared.offset)
        self.taps: dict[int, Array] = {}
        start = 0
        for channel, first, count in blocks:
            self.taps[channel] = np.concatenate([np.zeros(first), theta[start : start + count]])
            start += count
        self.taps[output][0] = -1.0
        self.innovations = np.zeros(prepared.signals.shape[1])
        for channel in self.taps:
            self.innovations -= self.passed(self.taps[channel], channel)
        # Rows that follow the ARX model's own start, if that leaves enough of them.
        self.runs = _later(runs, runs, max(term.count for term in equation.terms))
        if row_count(self.runs) < 2 * equation.size or prepared.steady:
            self.runs = equation.runs

    def passed(self, taps: Array, channel: int) -> Array:
        return filtered(taps, ONE, self.equation.prepared.signals[channel], self.equation.spans)

    def terms(self, *names: str) -> list[Term]:
        return [term for term in self.equation.terms if term.name in names]


def _later(runs: Indices, spans: Indices, reach: int) -> Indices:
    """The rows of ``runs`` that lie at least ``reach`` into their span."""
    own = spans[np.searchsorted(spans[:, 0], runs[:, 0], side="right") - 1, 0]
    later = np.column_stack([np.maximum(runs[:, 0], own + reach), runs[:, 1]])
    return later[later[:, 1] > later[:, 0]]


def _equation_error(fit: _HighOrder) -> Array:
    """A, B and C by regression on the data's lags and the innovations', with D = F = 1."""
    equation, prepared = fit.equation, fit.equation.prepared
    terms = fit.terms("A", "B", "C")
    used = sorted({equation.output} | {term.channel for term in terms})
    signals = np.vstack([prepared.signals[used], fit.innovations])
    blocks = [
        (len(used) if t.name == "C" else used.index(t.channel), t.first, t.count) for t in terms
    ]
    solved = _regress(signals, blocks, used.index(equation.output), fit.runs, prepared.offset)
    theta = np.zeros(equation.size)
    theta[: len(solved)] = solved
    theta[: sum(term.count for term in fit.terms("A"))] *= -1
    return theta


def _paths(fit: _HighOrder, *, whitened: bool = True) -> Array:
    """B/F for each input, with A = 1."""
    equation, theta = fit.equation, np.zeros(fit.equation.size)
    spans, A = equation.spans, -fit.taps[equation.output]
    denominators = {term.channel: term for term in fit.terms("F")}
    for term in fit.terms("B"):
        pair = fit.passed(fit.taps[term.channel], term.channel), fit.passed(A, term.channel)
        if not whitened:
            stable = stable_polynomial(A, 1 - 1e-6)
            pair = filtered(ONE, stable, pair[0], spans), equation.prepared.signals[term.channel]
        below = denominators.get(term.channel)
        degree, F, work = below.count if below else 0, ONE, np.zeros((2, len(pair[0])))
        blocks = [(0, 1, degree), (1, term.first, term.count)]
        for _ in range(_REFITS if below else 1):
            for signal, row in zip(pair, work, strict=True):
                filter_into(ONE, F, signal, spans, row)
            solved = _regress(work, blocks, 0, equation.runs, False)
            F = np.concatenate([ONE, -solved[:degree]])
            F = F if is_inside(F, 1.0) else stable_polynomial(F, 1 - 1e-6)
        theta[term.place] = solved[degree:]
        if below:
            theta[below.place] = F[1:]
    return theta


def _with_noise(fit: _HighOrder, theta: Array) -> Array:
    """Add C/D: regress A y - B/F u on its own lags and on the innovations'."""
    equation, terms = fit.equation, fit.terms("C", "D")
    if not terms:
        return theta
    signals = np.vstack(
        [
            fit.innovations,
            equation.disturbance(
                equation.polynomials(theta), equation.prepared.signals, equation.spans
            ),
        ]
    )
    blocks = [("CD".index(term.name), 1, term.count) for term in terms]
    solved, start = _regress(signals, blocks, 1, fit.runs, equation.prepared.offset), 0
    for term in terms:
        theta[term.place] = solved[start : start + term.count] * (1 if term.name == "C" else -1)
        start += term.count
    return theta
