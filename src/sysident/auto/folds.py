"""Blocked cross-validation: fit on two thirds of the record, and score the third."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from sysident.data.preparation import Prepared
from sysident.estimate.statespace_search import StateSpaceTrial
from sysident.models.realisation import delayed
from sysident.models.response import Sampled
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.gram import run_rows
from sysident.numerics.recursion import system_blocks

FOLDS = 3
_SHORTEST_PIECE, _LEAST_SAMPLES_PER_CHANNEL = 10, 30


@dataclass(frozen=True)
class Fold:
    """``held`` has a row (start of its stretch, start, stop) for each piece that is held out."""

    training: Prepared
    held: Indices


def whole_fold(prepared: Prepared) -> Fold:
    """Every sample, both fitted and scored."""
    return Fold(prepared, prepared.bounds[:, [0, 0, 1]])


def blocked_folds(prepared: Prepared) -> list[Fold]:
    """The folds; none if the record is short, or if some input moves in one of them alone."""
    if prepared.steady or prepared.samples < _LEAST_SAMPLES_PER_CHANNEL * len(prepared.signals):
        return []
    starts, stops = prepared.bounds.T
    cuts = np.append(
        run_rows(prepared.bounds)[np.arange(FOLDS) * prepared.samples // FOLDS], stops[-1]
    )
    folds = []
    for low, high in pairwise(cuts):
        first, last = np.clip(low, starts, stops), np.clip(high, starts, stops)
        bounds = np.column_stack([starts, first, last, stops]).reshape(-1, 2)
        lengths = np.diff(bounds).ravel()
        kept = lengths >= min(_SHORTEST_PIECE, lengths.max())
        moves = sum(
            np.count_nonzero(np.diff(prepared.u[:, a:b]), axis=1) for a, b in bounds[kept].tolist()
        )
        if not np.all(moves):
            return []
        sources = np.repeat(prepared.sources, 2, axis=0)
        sources[1::2, 1] += last - starts
        training = replace(prepared, bounds=bounds[kept], sources=sources[kept])
        folds.append(Fold(training, np.column_stack([starts, first, last])[last > first]))
    return folds


def held_out_errors(
    trial: StateSpaceTrial, fold: Fold, measured: Prepared, steps: int | None
) -> Array:
    """(samples, ny): the errors of a simulation, or a prediction, of what the fold holds out.

    The state is carried on from the samples before each piece, as it would be in use. ``measured``
    has the record's own gaps, which give NaN.
    """
    system, K = trial.predictor.innovations_form()
    n, ny, nu = len(K), measured.ny, measured.nu
    model = Sampled(
        delayed(*system_blocks(system, n), K, system[:n, -1], np.zeros((ny, nu))),
        np.zeros(nu),
        system[n:, -1],
        trial.covariance + 1e-24 * np.eye(ny),
    )
    signals, errors = trial.structure.prepared.signals.T, []
    with np.errstate(over="ignore", invalid="ignore"):
        for origin, start, stop in fold.held.tolist():
            y, u, past = signals[origin:stop, :ny], signals[origin:stop, ny:], start - origin
            state = (
                model.rest()
                if measured.steady
                else model.estimate(u[: past or None], y[: past or None], True)
            )
            if past:
                state = model.predict(u[:past], y[:past], state, 1)[1]
            u, y = u[past:], y[past:]
            response = (
                model.simulate(u, state) if steps is None else model.predict(u, y, state, steps)[0]
            )
            errors.append(
                measured.y[:, start:stop].T - np.clip(np.nan_to_num(response, nan=1e6), -1e6, 1e6)
            )
    return np.concatenate(errors)
