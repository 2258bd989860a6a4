"""The search for one output's process model: starts, descent, and how the record began."""

from dataclasses import dataclass

import numpy as np

from sysident.data.preparation import Start
from sysident.estimate.process_errors import Opening, OutputErrors, slow_variance
from sysident.estimate.process_paths import DAMPING, DELAY, SHORTEST_LAG, ZERO
from sysident.estimate.process_scan import scan
from sysident.numerics.arrays import Array, Mask
from sysident.numerics.optimiser import ResidualTrial, minimise

_ROUGH = 0.3  # in units of -2 ln likelihood
_SIGNIFICANT = 6.0
_EXACT = 1e-14  # a fit this close creeps on for ever, to no purpose


@dataclass(frozen=True)
class Found:
    """A row of parameters for each input, and which of them were estimated."""

    table: Array
    opening: Opening
    free: Mask
    errors: Array
    converged: bool

    @property
    def squares(self) -> float:
        return float(self.errors @ self.errors) + 1e-18 * len(self.errors)


class Search:
    """``delays`` is (nu, 2): the least and greatest dead time of each input, in samples."""

    def __init__(self, errors: OutputErrors, delays: Array, guesses: Array | None) -> None:
        self.errors, self.delays, self.guesses = errors, delays, guesses
        structure, self.length = errors.structure, int(errors.age.max()) + 1
        self.free = np.column_stack(
            [np.tile(structure.used, (len(delays), 1)), np.ptp(delays, 1) > 0]
        )
        shortest, longest = np.log(SHORTEST_LAG), np.log(100.0 * self.length)
        lightest = 0.0 if structure.underdamped is False else np.log(1e-4)
        self.low = np.tile([shortest, lightest, shortest, -np.inf, 0.0], (len(delays), 1))
        self.high = np.tile([longest, np.log(300.0), longest, np.inf, 0.0], (len(delays), 1))
        self.low[:, DELAY], self.high[:, DELAY] = delays.T
        signals = np.array([drive.signals[:, 0] for drive in errors.paths.drives])
        moves = (np.diff(signals, prepend=0.0) != 0) & (errors.age > 0)
        self._steps_only = moves.sum(axis=1).max() <= len(errors.prepared.bounds)
        self._moves_at_once = bool(moves[:, errors.age == 1].any())

    def run(self, initial: Start) -> Found:
        """The best fit, from the simplest opening that the data allow."""
        if self.errors.prepared.steady:
            return self._finished(self._best("steady"))
        # An input that is already moving is unlikely to have rested at its first value.
        may_rest = not (self._moves_at_once and self.errors.offset)
        first = self._best("steady" if may_rest else "stepped")
        moving = self._best("moving", first.table)
        stepped = self._best_of([first.table, moving.table], Opening("stepped"))
        if initial == "estimate" or self._is_better(moving, stepped):
            return self._finished(moving)
        if may_rest:
            steady = self._best_of([first.table, stepped.table], Opening("steady"))
            if not self._is_better(stepped, steady):
                return self._finished(steady)
        return self._finished(stepped)

    def resumed(self, table: Array) -> Found:
        """The best fit near one that was found on a part of the record."""
        return self._finished(
            Found(table, self._opening("moving", [table]), self.free, np.zeros(0), False)
        )

    def _best(self, kind: str, known: Array | None = None) -> Found:
        """The best fit from a scan of each input in turn, beside the others' responses so far."""
        inputs = list(range(len(self.delays)))
        if known is None and len(inputs) > 1:
            # The input that is scanned first may take another's response, so two orders are tried.
            tables = [self._first_pass(order) for order in (inputs, inputs[::-1])]
            known = self._best_of(tables, self._opening(kind, tables)).table
        for index in inputs:
            table = self.low if known is None else known
            paths = [] if known is None else self.errors.paths(known)
            others = [path.output for j, path in enumerate(paths) if j != index]
            rows = scan(self.errors, index, others, self.delays[index], kind == "moving")
            if self.guesses is not None:
                rows.append(
                    np.append(rows[0][:DELAY], self.guesses[index].clip(*self.delays[index]))
                )
            chosen = (np.arange(len(inputs)) == index)[:, None]
            starts = [np.where(chosen, row, table) for row in rows] + [table] * (len(inputs) > 1)
            known = (found := self._best_of(starts, self._opening(kind, starts))).table
        return self._descend(found.table, self._opening(kind, [found.table]), self.free, _ROUGH)

    def _first_pass(self, order: list[int]) -> Array:
        """A first row for each input. One not yet scanned stands in as a few undelayed lags."""
        table, paths = np.zeros(self.low.shape), self.errors.paths
        times = np.linspace(0.0, np.log(self.length / 4 + 1), 5)[:, None] * [1, 0, 0, 0, 0]
        stand_ins = [paths(np.tile(row, (len(table), 1))) for row in times]
        for done, index in enumerate(order):
            found = paths(table)
            others = [found[j].output for j in order[:done]]
            others += [lagged[j].output for lagged in stand_ins for j in order[done + 1 :]]
            table[index] = scan(self.errors, index, others, self.delays[index], False)[0]
        return table

    def _opening(self, kind: str, tables: list[Array]) -> Opening:
        if kind != "moving":
            return Opening("steady" if kind == "steady" else "stepped")
        # After a lone step the first samples are all that shows the level before it.
        longest = max(table[:, DELAY].max() for table in tables)
        skipped = 0 if self._steps_only or not longest else int(longest) + 2
        rows = sum(map(len, self.errors.stretches(skipped)))
        terms = len(self.errors.stretches(skipped)) * (
            len(self.delays) * self.errors.structure.order + 1
        )
        return (
            Opening("moving", skipped)
            if rows > terms + 2 * self.free.sum() + 4
            else Opening("stepped")
        )

    def _best_of(self, starts: list[Array], opening: Opening) -> Found:
        """Of two fits that the data cannot tell apart, the one with the shorter delays wins."""
        fits = [self._descend(start, opening, self.free, _ROUGH, 15) for start in starts]
        return min(
            fits,
            key=lambda fit: (
                len(fit.errors) * np.log(fit.squares) + np.log1p(fit.table[:, DELAY]).sum()
            ),
        )

    def _descend(
        self, table: Array, opening: Opening, free: Mask, tolerance: float, iterations: int = 100
    ) -> Found:
        table = table.clip(self.low, self.high)
        # Finite differences need a zero's time constant on the scale of the lags.
        units = np.ones(table.shape)
        units[:, ZERO] = np.exp(table[:, 0])

        def placed(theta: Array) -> Array:
            moved = table.copy()
            moved[free] = theta * units[free]
            return np.asarray(np.minimum(np.maximum(moved, self.low), self.high))

        def residuals(theta: Array) -> Array:
            return self.errors.solve(placed(theta), opening).errors

        start = ResidualTrial(table[free] / units[free], residuals)
        found = minimise(start, iterations=iterations, tolerance=tolerance)
        converged = found.converged or found.trial.variance < _EXACT
        return Found(placed(found.trial.theta), opening, free, found.trial.errors, converged)

    def _is_better(self, general: Found, simple: Found) -> bool:
        """Whether freer initial conditions gain more than chance would, in noise of this colour."""
        sizes = [
            len(fit.errors) - self.errors.solve(fit.table, fit.opening).nuisance
            for fit in (simple, general)
        ]
        extra = max(sizes[0] - sizes[1], 1)
        gain = (simple.squares - general.squares) / slow_variance(general.errors)
        return bool(gain > extra + 6 * np.sqrt(extra) + 1)  # χ² passes this once in 200 or less

    def _finished(self, found: Found) -> Found:
        found = self._descend(found.table, found.opening, found.free, 1e-4)
        for index in np.flatnonzero(self.free[:, DELAY]).tolist():
            found = self._across_the_sample(found, index)
        if self.errors.structure.poles > 1 and not self.errors.structure.underdamped:
            for index in np.flatnonzero(found.table[:, DAMPING] <= 0).tolist():
                found = self._real_if_possible(found, index)
        return found

    def _across_the_sample(self, found: Found, index: int) -> Found:
        """The loss has a kink at each whole sample of delay: try beyond it, and then on it."""
        whole = round(found.table[index, DELAY])
        side = 1.0 if found.table[index, DELAY] <= whole else -1.0
        if self.low[index, DELAY] <= whole + 0.3 * side <= self.high[index, DELAY]:
            other = self._with(found, (index, DELAY), whole + 0.3 * side, pinned=False)
            found = min(found, other, key=lambda fit: fit.squares)
        if abs(found.table[index, DELAY] - whole) < 0.05:
            other = self._with(found, (index, DELAY), whole, pinned=True)
            if other.squares <= found.squares * (1 + 1e-4 / len(found.errors)):
                return Found(other.table, other.opening, found.free, other.errors, other.converged)
        return found

    def _real_if_possible(self, found: Found, index: int) -> Found:
        """Two equal lags in place of a complex pair, unless the data can tell the difference."""
        real = self._with(found, (index, DAMPING), 0.0, pinned=True)
        loss = (real.squares - found.squares) / slow_variance(found.errors)
        return real if loss < _SIGNIFICANT or self.errors.structure.underdamped is False else found

    def _with(self, found: Found, place: tuple[int, int], value: float, *, pinned: bool) -> Found:
        table, free = found.table.copy(), found.free.copy()
        table[place], free[place] = value, not pinned
        return self._descend(table, found.opening, free, 1e-4)
