"""Dead times: proposed by a high-order ARX model, and settled by low-order fits."""

from dataclasses import replace

import numpy as np

from sysident.data.excerpt import excerpt
from sysident.data.preparation import Prepared, Start, prepare
from sysident.data.quiet_feedback import screen_thoroughly
from sysident.data.record import Data, Experiments, as_experiments
from sysident.errors import DataError, check_count, check_positive
from sysident.estimate.ladder import Ladder, Rung
from sysident.estimate.missing import filled_in
from sysident.estimate.predictor import Predictor
from sysident.estimate.projection import Weighting
from sysident.estimate.statespace_search import bic
from sysident.estimate.subspace_fit import default_weighting
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.threads import single_threaded
from sysident.validation.first_lags import NO_RESPONSE, TAIL, first_lags
from sysident.validation.stepped_delays import stepped_lags

USUAL_LONGEST, MOST_LONGEST = 200, 2000  # samples
_MOST_STATES = 10


def one_output(records: tuple[Data, ...], index: int) -> list[Data]:
    """The records with all their inputs, and one of their outputs."""
    return [
        record.replace(y=record.y[:, index], outputs=record.outputs[index]) for record in records
    ]


def path_lags(records: tuple[Data, ...], longest: int, initial: Start = "auto") -> Indices:
    """(ny, nu): the dead times in samples, or `NO_RESPONSE`."""
    rows = []
    for index in range(records[0].ny):
        single = one_output(records, index)
        prepared = prepare(single, initial=initial, history=longest + 2 * TAIL)
        lags = _output_lags(filled_in(excerpt(prepared), min(longest, 60)), longest)
        rows.append(stepped_lags(single, lags, longest, initial))
    return np.array(rows)


def _output_lags(prepared: Prepared, longest: int) -> Indices:
    screening = screen_thoroughly(prepared, 0)
    first = first_lags(prepared, longest, int(bool(screening.feedback)))
    lags = np.maximum(first - 1, 0)
    if lags.any() and prepared.samples > 2 * lags.max() + 20 * (prepared.nu + 1):
        lags = _Search(prepared, lags, default_weighting(screening), longest).lags
    return np.where(first == NO_RESPONSE, NO_RESPONSE, lags)


class _Search:
    """Moves one dead time at a time, and the order, for as long as BIC improves.

    A smooth response starts too gently for its first coefficients to stand out, and smooth inputs
    let one lag stand in for another. A low-order model extrapolates back to the true start.
    """

    def __init__(
        self, prepared: Prepared, lags: Indices, weighting: Weighting, longest: int
    ) -> None:
        self._prepared, self._weighting, self.lags = prepared, weighting, lags
        # Criteria compare only on the same samples.
        self._longest = min(int(lags.max()) + 5, longest)
        self._bounds = prepared.delayed(np.full(len(lags), self._longest)).bounds
        self._ladders: dict[tuple[int, ...], Ladder] = {}
        self._order, self._least = 1, self._bic(lags, 1)
        while self._order < _MOST_STATES and (
            self._accept(lags, self._order + 1) or self._accept(lags, self._order + 2)
        ):
            pass
        for _ in range(3):
            moved = [self._move(j) for j in np.flatnonzero(lags).tolist()]
            if not any(moved):
                break

    def _move(self, j: int) -> bool:
        before, axis = self._least, np.eye(len(self.lags), dtype=np.int64)[j]
        if self.lags[j] > 3:  # a long dead time must earn its place
            margin = -float(np.log(self._prepared.samples)) if self.lags[j] > TAIL else 4.0
            self._accept(self.lags * (1 - axis), self._order, margin)
        for direction in (-1, 1):
            # A spare state can stand for a sample of delay, or for a start that came too late.
            self._accept(self.lags + direction * axis, self._order - 1)
            step = direction
            while step and np.isfinite(self._least):
                step = (
                    2 * step
                    if self._accept(self.lags + step * axis, self._order, 1.0)
                    else int(step / 2) * (abs(step) > 1)
                )
        return self._least < before - 1

    def _accept(self, lags: Indices, order: int, margin: float = 0.0) -> bool:
        if order < 1 or lags.min() < 0 or lags.max() > self._longest:
            return False
        score = self._bic(lags, order)
        if not score < self._least - margin:
            return False
        self.lags, self._order, self._least = lags, order, score
        return True

    def _bic(self, lags: Indices, order: int) -> float:
        key = tuple(lags.tolist())
        if key not in self._ladders:
            shifted = replace(self._prepared.delayed(lags), bounds=self._bounds)
            self._ladders[key] = Ladder(shifted, self._weighting)
        try:
            return bic(
                self._ladders[key].fit(Rung(order, "prediction error", False), self._hint(order))
            )
        except DataError:  # too few samples for this order
            return np.inf

    def _hint(self, order: int) -> Predictor | None:
        """The fit of this order at the best dead times so far."""
        ladder = self._ladders.get(tuple(self.lags.tolist()))
        known = ladder and ladder.fits.get(Rung(order, "prediction error", False))
        return known.predictor if known else None


def longest_lag(longest: float | None, dt: float) -> int:
    """A user's bound on the dead times, in samples."""
    if longest is None:
        return USUAL_LONGEST
    samples = check_positive("max_delay", longest, or_zero=True) / dt
    return check_count("max_delay, in samples,", int(min(samples, 1e15) + 1e-9), 0, MOST_LONGEST)


@single_threaded
def estimate_delay(data: Experiments, *, max_delay: float | None = None) -> Array:
    """The dead time (ny, nu) from each input to each output, in time units; NaN with no response.

    It is the time beyond the one sample that any sampled plant takes, so nk = 1 + delay / dt.
    By default the search goes to 200 samples, or as far as the record allows.

    >>> import sysident as si
    >>> u, e = np.random.default_rng(0).normal(size=(2, 1000))
    >>> y = si.Polynomial(A=[1, -0.8], B=[0, 1], delay=12).simulate(u)[:, 0] + 0.1 * e
    >>> estimate_delay(si.Data(y=y, u=u)).tolist()
    [[12.0]]
    """
    records = as_experiments(data)
    first = records[0]
    if first.nu == 0:
        raise DataError("the record has no input, so it has no dead time")
    prepared = prepare(records)
    prepared.require_rows(prepared.samples, 6 * (first.nu + 1))
    lags = path_lags(records, longest_lag(max_delay, first.dt))
    return np.where(lags == NO_RESPONSE, np.nan, lags * first.dt)
