"""The search for one output's process model: starts, descent, and how the record began."""

from dataclasses import dataclass, replace

import numpy as np

from sysident.data.preparation import Start
from sysident.estimate.process_errors import Opening, OutputErrors, Solution, slow_variance
from sysident.estimate.process_paths import DAMPING, DELAY, SHORTEST_LAG, TIME
from sysident.estimate.process_scan import Scanner
from sysident.numerics.arrays import Array, Mask
from sysident.numerics.optimiser import minimise

_ROUGH = 0.3  # in units of -2 ln likelihood
_SIGNIFICANT = 6.0
_STAND_INS, _MOST_SWEEPS = 5, 5
_EXACT = 1e-14  # a fit this close creeps on for ever, to no purpose


@dataclass(frozen=True)
class Found:
    """A row of parameters for each input, and which of them were estimated."""

    table: Array
    opening: Opening
    free: Mask
    squares: float
    rows: int
    converged: bool

    @property
    def variance(self) -> float:
        return self.squares / self.rows


class _Trial:
    """A trial for `minimise` of the ``free`` entries of a table, within a search's limits."""

    def __init__(self, search: Search, table: Array, opening: Opening, free: Mask) -> None:
        self.table = np.minimum(np.maximum(table, search.low), search.high)
        self._search, self._opening, self._free = search, opening, free
        self._solution = solution = Solution(search.errors, self.table, opening)
        self.rows, self.variance = solution.spans.rows, solution.squares / solution.spans.rows
        self.loss = self.rows * float(np.log(self.variance))

    def normal_equations(self) -> tuple[Array, Array]:
        """Asked for once, after which the long arrays can go. An entry may rest on its limit."""
        search, free = self._search, self._free
        hessian, gradient = self._solution.normal_equations(free)
        del self._solution
        values = self.table[free]
        loose = np.where(gradient > 0, values > search.low[free], values < search.high[free])
        return hessian * np.outer(loose, loose) / self.variance, gradient * loose / self.variance

    def moved(self, step: Array) -> _Trial:
        table = self.table.copy()
        table[self._free] += step
        return _Trial(self._search, table, self._opening, self._free)


class Search:
    """``delays`` is (nu, 2): the least and greatest dead time of each input, in samples.

    A path is tried together with those of the inputs that are ``alike``; the others hold still.
    """

    def __init__(
        self, errors: OutputErrors, delays: Array, guesses: Array | None, alike: Mask
    ) -> None:
        self.errors, self.delays, self.guesses = errors, delays, guesses
        structure, self._alike = errors.structure, alike
        self.free = np.column_stack(
            [np.tile(structure.used, (len(delays), 1)), np.ptp(delays, 1) > 0]
        )
        shortest, longest = np.log(SHORTEST_LAG), np.log(100.0 * errors.length)
        lightest = 0.0 if structure.underdamped is False else np.log(1e-4)
        self.low = np.tile([shortest, lightest, shortest, -np.inf, 0.0], (len(delays), 1))
        self.high = np.tile([longest, np.log(300.0), longest, np.inf, 0.0], (len(delays), 1))
        self.low[:, DELAY], self.high[:, DELAY] = delays.T
        bounds, u = errors.prepared.bounds, errors.prepared.u
        moves = np.zeros((len(u), u.shape[1] + 1), dtype=bool)
        moves[:, 1:-1] = u[:, 1:] != u[:, :-1]
        moves[:, bounds] = False
        self._steps_only = moves.sum(axis=1).max() <= len(bounds)
        self._moves_at_once = bool(moves[:, bounds[:, 0] + 1].any())

    def run(self, initial: Start) -> Found:
        """The best fit."""
        found = self._rough(initial)
        return self._finished(found.table, found.opening)

    def resumed(self, table: Array) -> Found:
        """The best fit near one that was found on a part of the record."""
        return self._finished(table, self._opening("moving", [table]))

    def _rough(self, initial: Start) -> Found:
        """Nearly the best fit, from the simplest opening that the data allow."""
        scan = Scanner(self.errors)
        if self.errors.prepared.steady:
            return self._best(scan, "steady")
        # An input that is already moving is unlikely to have rested at its first value.
        may_rest = not (self._moves_at_once and self.errors.offset)
        first = self._best(scan, "steady" if may_rest else "stepped")
        moving = self._best(scan, "moving", first)
        stepped = self._best_of([first.table, moving.table], Opening("stepped"))
        if initial == "estimate" or self._is_better(moving, stepped):
            return moving
        if may_rest:
            steady = self._best_of([first.table, stepped.table], Opening("steady"))
            if not self._is_better(stepped, steady):
                return steady
        return stepped

    def _best(self, scan: Scanner, kind: str, known: Found | None = None) -> Found:
        """The best fit from a scan of each input in turn, beside the others' responses so far."""
        inputs = list(range(len(self.delays)))
        if len(inputs) == 1:
            return self._sweep(scan, kind, self.low)
        if known is None:
            # The input that is scanned first may take another's response, so two orders are tried.
            orders = [inputs, inputs[::-1]][: 1 + (self._alike.sum() > len(inputs))]
            tables = [self._first_pass(scan, order) for order in orders]
            found = self._best_of(tables, self._opening(kind, tables))
        else:
            found = known
        for _ in range(_MOST_SWEEPS):  # while some paths are wrong, they hide others
            last, found = found, self._sweep(scan, kind, found.table)
            if found.rows * np.log(last.variance / found.variance) < _SIGNIFICANT * len(inputs):
                break
        return found

    def _sweep(self, scan: Scanner, kind: str, table: Array) -> Found:
        for index in range(len(table)):
            chosen = np.arange(len(table)) == index
            others, alike = self._responses(table)[~chosen], self._alike[index, ~chosen]
            rows = scan(index, others, alike, self.delays[index], kind == "moving")
            if self.guesses is not None:
                rows.append(
                    np.append(rows[0][:DELAY], self.guesses[index].clip(*self.delays[index]))
                )
            starts = [np.where(chosen[:, None], row, table) for row in rows]
            starts += [table] * (len(table) > 1)
            table = self._best_of(starts, self._opening(kind, starts), index).table
        return self._descend(table, self._opening(kind, [table]), self.free, _ROUGH)

    def _first_pass(self, scan: Scanner, order: list[int]) -> Array:
        """A first row for each input. One not yet scanned stands in as a few undelayed lags."""
        table, inputs = np.zeros(self.low.shape), np.arange(len(order))
        responses = np.zeros((_STAND_INS, len(order), len(self.errors.y)))
        for k, time in enumerate(np.linspace(0.0, np.log(self.errors.length / 4 + 1), _STAND_INS)):
            table[:, TIME] = time
            responses[k] = self._responses(table)
        kept = np.ones(responses.shape[:2], dtype=bool)
        for index in order:
            kept[:, index] = False
            alike = self._alike[index, np.broadcast_to(inputs, kept.shape)[kept]]
            table[index] = scan(index, responses[kept], alike, self.delays[index], False)[0]
            responses[0, index], kept[0, index] = self._responses(table)[index], True
        return table

    def _responses(self, table: Array) -> Array:
        return self.errors.responses(self.errors.structure.sampled(table), True)

    def _opening(self, kind: str, tables: list[Array]) -> Opening:
        if kind != "moving":
            return Opening("steady" if kind == "steady" else "stepped")
        # After a lone step the first samples are all that shows the level before it.
        longest = max(table[:, DELAY].max() for table in tables)
        skipped = 0 if self._steps_only or not longest else int(longest) + 2
        spans = self.errors.spans(skipped)
        terms = len(spans.runs) * (len(self.delays) * self.errors.structure.order + 1)
        return (
            Opening("moving", skipped)
            if spans.rows > terms + 2 * self.free.sum() + 4
            else Opening("stepped")
        )

    def _near(self, index: int | None) -> Mask:
        """The rows that move when one input's path does, or all."""
        return np.ones((1, 1), dtype=bool) if index is None else self._alike[index, :, None]

    def _best_of(self, starts: list[Array], opening: Opening, index: int | None = None) -> Found:
        """Of two fits that the data cannot tell apart, the one with the shorter delays wins."""
        free = self.free & self._near(index)
        fits = [self._descend(start, opening, free, _ROUGH, 15) for start in starts]
        return min(
            fits,
            key=lambda fit: fit.rows * np.log(fit.squares) + np.log1p(fit.table[:, DELAY]).sum(),
        )

    def _descend(
        self, table: Array, opening: Opening, free: Mask, tolerance: float, iterations: int = 100
    ) -> Found:
        start = _Trial(self, table, opening, free)
        found = minimise(start, iterations=iterations, tolerance=tolerance)
        best = found.trial
        converged, squares = found.converged or best.variance < _EXACT, best.variance + 1e-18
        return Found(best.table, opening, free, squares * best.rows, best.rows, converged)

    def _left(self, found: Found) -> tuple[int, float]:
        """A fit's degrees of freedom, and the `slow_variance` of its errors."""
        solution = Solution(self.errors, found.table, found.opening)
        return found.rows - solution.nuisance, slow_variance(solution.measured_errors)

    def _is_better(self, general: Found, simple: Found) -> bool:
        """Whether freer initial conditions gain more than chance would, in noise of this colour."""
        freedom, variance = self._left(general)
        extra = max(self._left(simple)[0] - freedom, 1)
        gain = (simple.squares - general.squares) / variance
        return bool(gain > extra + 6 * np.sqrt(extra) + 1)  # χ² passes this once in 200 or less

    def _finished(self, table: Array, opening: Opening) -> Found:
        found = self._descend(table, opening, self.free, 1e-4)
        for index in np.flatnonzero(self.free[:, DELAY]).tolist():
            found = self._across_the_sample(found, index)
        if self.errors.structure.poles > 1 and not self.errors.structure.underdamped:
            for index in np.flatnonzero(found.table[:, DAMPING] <= 0).tolist():
                found = self._real_if_possible(found, index)
        if self._alike.all():
            return found
        return self._descend(found.table, found.opening, found.free, 1e-4)

    def _across_the_sample(self, found: Found, index: int) -> Found:
        """The loss has a kink at each whole sample of delay: try beyond it, and then on it."""
        whole = round(found.table[index, DELAY])
        side = 1.0 if found.table[index, DELAY] <= whole else -1.0
        if self.low[index, DELAY] <= whole + 0.3 * side <= self.high[index, DELAY]:
            other = self._with(found, (index, DELAY), whole + 0.3 * side, pinned=False)
            found = min(found, other, key=lambda fit: fit.squares)
        if abs(found.table[index, DELAY] - whole) < 0.05:
            other = self._with(found, (index, DELAY), whole, pinned=True)
            if other.squares <= found.squares * (1 + 1e-4 / found.rows):
                return replace(other, free=found.free)
        return found

    def _real_if_possible(self, found: Found, index: int) -> Found:
        """Two equal lags in place of a complex pair, unless the data can tell the difference."""
        real = self._with(found, (index, DAMPING), 0.0, pinned=True)
        loss = (real.squares - found.squares) / self._left(found)[1]
        return real if loss < _SIGNIFICANT or self.errors.structure.underdamped is False else found

    def _with(self, found: Found, place: tuple[int, int], value: float, *, pinned: bool) -> Found:
        table, free = found.table.copy(), found.free.copy()
        table[place], free[place] = value, not pinned
        moved = self._descend(table, found.opening, free & self._near(place[0]), 1e-4)
        return replace(moved, free=free)
