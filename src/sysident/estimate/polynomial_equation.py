"""The structure of one output's polynomial equation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sysident.data.preparation import Prepared, row_count, runs_mask
from sysident.models.orders import Orders
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.filters import ONE, filtered, is_inside, pulse_response
from sysident.numerics.stability import MARGINAL, stable_polynomial

Polynomials = dict[tuple[str, int], Array]
_WINDOW = 16_384  # samples whose filtered signals stay in cache


class Term(NamedTuple):
    """A polynomial's ``count`` free coefficients from lag ``first``, at ``place`` in θ."""

    name: str
    channel: int
    first: int
    count: int  # type: ignore[assignment]
    place: slice


class Window(NamedTuple):
    """The samples ``own``, and ``seen`` with margins. The rest count from the start of that."""

    own: slice
    seen: slice
    spans: Indices
    runs: Indices
    unscored: Indices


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
        self.reach = reach = total_history(orders)
        self.spans, self.runs = prepared.bounds.copy(), prepared.bounds.copy()
        if prepared.steady:
            self.spans[:, 0] -= reach
        else:
            self.runs[:, 0] += reach
        self.runs = self.runs[self.runs[:, 1] > self.runs[:, 0]]
        self.rows, lengths = row_count(self.runs), np.diff(self.runs).ravel()
        self.groups = [(int(size), self.runs[lengths == size, 0]) for size in np.unique(lengths)]
        self.channels = sorted({i} | {term.channel for term in self.terms})
        levels = len(self.channels) if prepared.steady else 1
        self.nuisance = int(np.minimum(lengths, self.transients).sum()) + levels * prepared.offset
        prepared.require_rows(self.rows, self.size + self.nuisance)
        self.inside = runs_mask(self.runs, prepared.signals.shape[1])
        whole = slice(0, len(self.inside))
        self._whole = Window(whole, whole, self.spans, self.runs, np.flatnonzero(~self.inside))
        blocks = [(k, term.first, term.count) for k, term in enumerate(self.terms)]
        self.blocks: Indices = np.array([*blocks, (len(blocks), 0, 1)])

    def polynomials(self, theta: Array) -> Polynomials:
        """Each polynomial that has free coefficients, by name and channel."""
        result = {}
        for name, channel, first, count, place in self.terms:
            result[name, channel] = polynomial = np.zeros(first + count)
            polynomial[0] = name in "CDF" or (name == "A" and channel == self.output)
            polynomial[first:] = theta[place]
        return result

    def windows(self, polynomials: Polynomials) -> Iterator[Window]:
        """A long record in pieces, with margins in which the filters forget how they started."""
        size = len(self.inside)
        if size <= 2 * _WINDOW:
            yield self._whole
            return
        C = polynomials.get(("C", self.output), ONE)
        paths = [ONE] + [F for (name, _), F in polynomials.items() if name == "F"]
        memory = max(len(pulse_response(np.convolve(C, F), size)) for F in paths)
        margin = 2 * (memory + self.reach)
        for low in range(0, size, step := max(_WINDOW, 8 * margin)):
            own = slice(low, min(low + step, size))
            seen = slice(max(low - margin, 0), own.stop + margin)
            spans, runs = _within(self.spans, seen), _within(self.runs, own)
            unscored = np.flatnonzero(~self.inside[seen])
            yield Window(own, seen, spans - seen.start, runs - seen.start, unscored)

    def path(self, polynomials: Polynomials, signals: Array, spans: Indices, channel: int) -> Array:
        """B/F u for one input."""
        B, F = polynomials["B", channel], polynomials.get(("F", channel), ONE)
        return filtered(B, F, signals[channel], spans)

    def disturbance(self, polynomials: Polynomials, signals: Array, spans: Indices) -> Array:
        """A y - Σ B/F u."""
        own = polynomials.get(("A", self.output), ONE)
        total = filtered(own, ONE, signals[self.output], spans)
        for (name, channel), polynomial in polynomials.items():
            if name == "B":
                total -= self.path(polynomials, signals, spans, channel)
            elif name == "A" and channel != self.output:
                total += filtered(polynomial, ONE, signals[channel], spans)
        return total

    def held(self, theta: Array) -> Polynomials:
        """`polynomials` for a stable predictor: C's and F's roots move inside, in ``theta`` too."""
        result = self.polynomials(theta)
        for name, channel, _, _, place in self.terms:
            radius = self.radius if name == "F" else MARGINAL
            if name in "CF" and not is_inside(result[name, channel], radius):
                result[name, channel] = stable_polynomial(result[name, channel], radius)
                theta[place] = result[name, channel][1:]
        return result


def _within(runs: Indices, samples: slice) -> Indices:
    clipped = np.clip(runs, samples.start, samples.stop)
    return clipped[clipped[:, 1] > clipped[:, 0]]


def total_history(orders: Orders) -> int:
    """The number of samples at the start of a stretch that only fill the filters."""
    return max(
        orders.history + int(orders.nd.max()), int(orders.nc.max()), int(orders.nf.max(initial=0))
    )
