"""Fit candidates of rising order, score them, and pick the simplest that is as good as the best."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sysident.auto.folds import blocked_folds, held_out_errors, whole_fold
from sysident.data.excitation import Screening
from sysident.data.preparation import Prepared
from sysident.errors import DataError, SysidentError
from sysident.estimate.ladder import Ladder, Method, Rung
from sysident.estimate.statespace_search import StateSpaceTrial, bic
from sysident.estimate.subspace_fit import default_weighting
from sysident.numerics.arrays import Array
from sysident.numerics.stability import stable_radius

Progress = Callable[[float, str], None]
_ORDERS, _USUAL_ORDER = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20), 8
_PATIENCE, _BLOCKS, _AVERAGED = 2, 30, 5
_SLOW, _INTEGRATING, _UNSTABLE = -3, -1, 10  # values of `Contest._growth`
_RUNAWAY = 0.04  # growth in a sample at which no model can predict ten of them
_HELD_OUT_WEIGHT = 0.632  # Efron's: a fold's model sees too little data, and the full fit too much
# A fit to the simulation error can pass drift off as slow dynamics. An average is flattered
# because its members were picked on the same folds.
_HANDICAPS = {"simulation error": 1.1, "reduced average": 1.05}
_LEAST_GAIN, _AMPLE_GAIN = 0.005, 0.01  # of the error: never worth a state, and always worth one
_LEAST_DECAYS = 2, 5  # bounds on the e-folds that every mode must decay by over the record
_EXACT = 1e-7  # of the output's size


@dataclass(frozen=True)
class Entry:
    """A candidate. ``squares`` and ``blended`` are mean square errors, (blocks of time, ny)."""

    rung: Rung
    bic: float
    parameter_count: int
    squares: Array
    blended: Array
    handicap: float

    @cached_property
    def score(self) -> float:
        """The size of the errors, relative to the outputs'."""
        return float(np.sqrt(self.blended.mean(axis=0)).mean())

    @property
    def handicapped(self) -> float:
        return self.score * self.handicap


class Contest:
    """The candidates for ``filled``, which is ``measured`` with any gaps filled in.

    ``steps`` is the horizon that they are scored at, or None for simulation. Without ``folds``
    nothing can be held out, and BIC decides.
    """

    def __init__(
        self, measured: Prepared, filled: Prepared, screening: Screening, stable: bool
    ) -> None:
        self._measured, samples = measured, filled.samples
        self._folds, weighting = blocked_folds(filled), default_weighting(screening)
        self.ladder = Ladder(filled, weighting, stable_radius(stable, samples))
        growth = self._growth((1, 2, 3))
        growth = self._growth((1, 2, 3, 4, 6, 8)) if growth > _SLOW else growth
        if growth > _UNSTABLE and filled.nu and not screening.feedback:
            # Without feedthrough, a plant that answers at once can look unstable.
            growth = self._growth((1, 2, 3, 4, 6, 8), direct=True)
        # Under feedback, only fits with a noise model and without feedthrough are unbiased.
        self._closed_loop = bool(screening.feedback) or growth > _UNSTABLE
        runaway = growth > _RUNAWAY * samples
        self.steps = 1 if filled.nu == 0 or runaway else 10 if growth > _INTEGRATING else None
        if growth <= _SLOW:
            # A mode far slower than the plant's, and nearly as slow as the record, follows drift.
            self.ladder.bound(1 - float(np.clip(-growth / 3, *_LEAST_DECAYS)) / samples)
        self._trainers = [
            Ladder(fold.training, weighting, self.ladder.radius) for fold in self._folds
        ]
        self.entries: list[Entry] = []

    @property
    def cross_validates(self) -> bool:
        return bool(self._folds)

    def run(self, progress: Progress) -> Entry:
        """Raise the order until that stops helping, and return the winner."""
        idle, scores, criteria = 0, np.inf, np.inf
        for index, order in enumerate(_ORDERS):
            progress(index / len(_ORDERS), f"order {order}")
            entries = list(self._entries(order))
            if not entries:
                break
            self.entries += entries
            score, criterion = (
                min(e.handicapped for e in entries),
                min(e.bic for e in entries),
            )
            better = score < 0.98 * scores and self.cross_validates
            idle = 0 if better or criterion < criteria - 10 else idle + 1
            # Real plants reward every further state a little, so high orders must gain a lot.
            modest = (
                order >= _USUAL_ORDER
                and score > 0.8 * scores
                and criterion > criteria - 0.3 * self._measured.samples
            )
            scores, criteria = min(scores, score), min(criteria, criterion)
            if idle >= _PATIENCE or modest or score < 2 * _EXACT:
                break
        if not self.entries:
            raise DataError(
                f"too few samples: {self._measured.samples} cannot fix one state; record more data"
            )
        if not self.cross_validates:
            return min(self.entries, key=lambda entry: entry.bic)
        self._add_averages()
        return self._winner()

    def _growth(self, orders: tuple[int, ...], *, direct: bool = False) -> float:
        """By how many e-folds the best of these fits' slowest mode grows over the record."""
        trials: list[StateSpaceTrial] = []
        with contextlib.suppress(DataError):  # the record is too short for more states
            trials.extend(
                self.ladder.fit(Rung(order, "prediction error", False)) for order in orders
            )
            if direct:
                trials.append(self.ladder.fit(Rung(1, "prediction error", True)))
        if not trials:
            return -np.inf
        return (min(trials, key=bic).predictor.pole_radius() - 1) * self._measured.samples

    def _add_averages(self) -> None:
        """Where the best models differ, their mean is often better than any of them."""
        best = [
            entry.rung
            for entry in sorted(self.entries, key=lambda entry: entry.handicapped)[:_AVERAGED]
        ]
        if (
            self._closed_loop
            or not self._measured.nu
            or not self.ladder.predicting(
                best[0]._replace(method="simulation error")
            ).structure.noise
        ):
            return
        for ladder in (self.ladder, *self._trainers):
            ladder.average(best)
        direct, top = (
            any(rung.feedthrough for rung in best),
            max(entry.rung.order for entry in self.entries),
        )
        entries = (
            self._entry(Rung(order, "reduced average", direct)) for order in range(2, top + 1)
        )
        self.entries += filter(None, entries)

    def _entries(self, order: int) -> Iterator[Entry]:
        plain = Rung(order, "prediction error", False)
        if (entry := self._entry(plain)) is None:
            return
        yield entry
        if self._measured.nu == 0:
            return
        direct = (
            not self._closed_loop
            and bic(self.ladder.fit(plain._replace(feedthrough=True))) < entry.bic - 4
        )
        methods: dict[Method, bool] = {
            "prediction error": direct,
            "reduced kernel ARX": self.cross_validates and self.steps is None,
            "simulation error": not self._closed_loop,
        }
        for method, wanted in methods.items():
            if wanted and (entry := self._entry(Rung(order, method, direct))) is not None:
                yield entry

    def _entry(self, rung: Rung) -> Entry | None:
        """None if the record is too short for the rung, or its model cannot be made."""
        measured = self._measured
        try:
            trial = self.ladder.predicting(rung)
            count = trial.structure.parameter_count(rung.order)
            if not np.isfinite(trial.loss) or (
                rung.order > 1 and 3 * count > measured.samples * measured.ny
            ):
                return None
            folds = self._folds or [whole_fold(self.ladder.prepared)]
            seen = held = _squares(
                [held_out_errors(trial, fold, measured, self.steps) for fold in folds]
            )
            if self._folds:
                pairs = zip(self._trainers, folds, strict=True)
                held = _squares(
                    [
                        held_out_errors(one.predicting(rung), fold, measured, self.steps)
                        for one, fold in pairs
                    ]
                )
        except SysidentError, np.linalg.LinAlgError:
            return None
        shares = [(squares + _EXACT**2).mean(axis=0) for squares in (seen, held)]
        blended = (held + _EXACT**2) * (shares[0] / shares[1]) ** (1 - _HELD_OUT_WEIGHT)
        handicap = _HANDICAPS.get(rung.method, 1.0) if trial.structure.noise else 1.0
        return Entry(rung, bic(trial), count, held, blended, handicap)

    def _winner(self) -> Entry:
        best = min(self.entries, key=lambda entry: entry.handicapped)
        rivals = [entry for entry in self.entries if _is_as_good(entry, best)]
        lowest = min(entry.rung.order for entry in rivals)
        rivals = [entry for entry in rivals if entry.rung.order == lowest]
        return min(rivals, key=lambda entry: entry.bic)


def _squares(pieces: list[Array]) -> Array:
    errors = np.concatenate(pieces)
    blocks = np.array_split(errors**2, min(_BLOCKS, len(errors)))
    measured = np.maximum(np.mean(~np.isnan(errors), axis=0), 1e-9) * len(errors) / len(blocks)
    return np.asarray(np.array([np.nansum(block, axis=0) for block in blocks]) / measured)


def _is_as_good(entry: Entry, best: Entry) -> bool:
    """Whether the entry's excess error is within two standard errors, judged block by block."""
    changes = ((entry.blended - best.blended) / (2 * np.sqrt(best.blended.mean(axis=0)))).mean(
        axis=1
    )
    doubt = 2 * changes.std() / np.sqrt(len(changes)) / best.score
    excess = entry.handicapped / best.handicapped - 1
    return bool(excess <= np.clip(doubt, _LEAST_GAIN, _AMPLE_GAIN))
