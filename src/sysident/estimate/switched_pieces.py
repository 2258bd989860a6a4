"""A long record's modes: found on pieces of it, checked against the rest, and refined on all."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from sysident.data.preparation import Prepared
from sysident.errors import check_memory
from sysident.estimate.switched_refinement import ModeTrial
from sysident.estimate.switched_result import Outcome
from sysident.models.switched_form import Layout, filter_record
from sysident.numerics.arrays import Indices
from sysident.numerics.mode_filter import Record
from sysident.numerics.optimiser import minimise

_LENGTH, _SAMPLES = 400, 20_000  # of one piece and of all those chosen, at the least
_SAMPLES_EACH = 1000  # for each regressor
_MOST_ROUNDS, _MOST_ADDED = 4, 10
_SURPRISE = 3.0  # standard deviations of a piece's log-likelihood, past the worst one chosen
_MOST_STEPS, _TOLERANCE = 100, 1e-5  # a sample


class Pieces:
    """Pieces spread over the record may miss a rare mode, so those that fit badly are added."""

    def __init__(self, prepared: Prepared, layout: Layout) -> None:
        self._prepared, self._layout = prepared, layout
        self._wanted = max(_SAMPLES, _SAMPLES_EACH * layout.width)
        self._chosen = self._missed = np.zeros(0, dtype=np.int64)
        self._trials: list[ModeTrial] = []

    @cached_property
    def _table(self) -> Indices:
        """Each piece's start and stop, and then its source as `Prepared` gives it."""
        prepared, length, table = self._prepared, max(_LENGTH, 20 * self._layout.history), []
        for (start, stop), source in zip(prepared.bounds.tolist(), prepared.sources, strict=True):
            edges = np.linspace(start, stop, max((stop - start) // length, 1) + 1).astype(int)
            table += [(a, b, source[0], source[1] + a - start) for a, b in pairwise(edges)]
        return np.array(table)

    @cached_property
    def _record(self) -> Record:
        return self._layout.record(self._prepared.signals, self._prepared.bounds[:, 0])

    @cached_property
    def _rows(self) -> Indices:
        """The outputs in each piece that a law can explain."""
        counts = (~np.isnan(self._record.y) & ~np.isnan(self._record.known[-1])).sum(axis=0)
        return np.add.reduceat(counts, self._table[:, 0])

    def samples(self) -> Iterator[Prepared]:
        """What to search: a short record itself, or pieces and then more as `check` finds them."""
        prepared = self._prepared
        if prepared.samples <= 2 * self._wanted or self._record.rows <= 2 * self._wanted:
            yield prepared
            return
        totals = np.cumsum(self._rows)
        count = max(
            round(self._wanted * prepared.ny * np.count_nonzero(self._rows) / totals[-1]), 1
        )
        self._missed = np.searchsorted(totals, (np.arange(count) + 0.5) / count * totals[-1])
        for _ in range(_MOST_ROUNDS):
            self._chosen = np.union1d(self._chosen, self._missed)
            table = self._table[self._chosen]
            stops = np.cumsum(lengths := table[:, 1] - table[:, 0])
            signals = np.hstack([prepared.signals[:, a:b] for a, b in table[:, :2].tolist()])
            bounds, gaps = np.column_stack([stops - lengths, stops]), bool(np.isnan(signals).any())
            yield replace(
                prepared, signals=signals, bounds=bounds, sources=table[:, 2:], has_gaps=gaps
            )
            if not len(self._missed):
                return

    def check(self, trial: ModeTrial) -> None:
        """Find the pieces that a fit to the sample explains far worse than any in the sample."""
        record, dynamics, self._trials = self._record, trial.dynamics, []
        cells = float(record.y.size) * len(dynamics.laws)
        check_memory("the modes' errors", cells, "lower max_modes, or use fewer samples")
        scores, rows = filter_record(dynamics, record)[0], np.maximum(self._rows, 1)
        means = np.add.reduceat(scores.max(axis=0), self._table[:, 0]) / rows
        surprise = (means[self._chosen].min() - means) * np.sqrt(2 * self._rows)
        worst = np.argsort(-surprise)[:_MOST_ADDED]
        self._missed = worst[surprise[worst] > _SURPRISE]
        problem = trial.problem._replace(record=record)
        self._trials = [ModeTrial(dynamics, problem, trial.penalty, scores)]

    def finished(self, outcome: Outcome) -> Outcome:
        """The fit that was last checked, refined on the whole record."""
        trial, rows, gain = self._trials.pop(), self._record.rows, np.inf
        for _ in range(_MOST_STEPS):  # step by step, so that only two trials are held at once
            loss, trial = (
                trial.loss,
                minimise(trial, iterations=1, tolerance=_TOLERANCE * rows).trial,
            )
            if (gain := loss - trial.loss) < _TOLERANCE * rows:
                break
        gated = trial.dynamics.gate.any()
        return outcome._replace(
            trial=trial,
            chances=trial.posterior.chances,
            transitions=outcome.transitions if gated else trial.dynamics.transitions,
            rows=rows,
            converged=gain < _TOLERANCE * rows,
        )
