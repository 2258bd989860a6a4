"""A contest's scores in the user's terms: fits in percent, and criteria in the plant's units."""

import numpy as np

from sysident.auto.contest import Contest, Entry
from sysident.data.preparation import Prepared
from sysident.models.report import Candidate, Score, criteria
from sysident.numerics.arrays import Array


def standings(
    contest: Contest, winner: Entry, measured: Prepared
) -> tuple[Score, tuple[Candidate, ...]]:
    """The winner's score, and every candidate, best first."""
    outputs = np.hstack([measured.y[:, start:stop] for start, stop in measured.bounds.tolist()])
    spreads, log_scale = np.nanstd(outputs, axis=1), 2 * np.log(measured.scale[: measured.ny]).sum()
    shift = criteria(log_scale, measured.samples, 0, measured.ny)["bic"]

    def fit(entry: Entry) -> Array:
        return np.asarray(100 * (1 - np.sqrt(entry.squares.mean(axis=0)) / spreads))

    candidates = [
        Candidate(
            _name(e),
            e.rung.order,
            e.parameter_count,
            float(fit(e).mean()),
            e.bic + shift,
            e is winner,
        )
        for e in contest.entries
    ]
    if contest.cross_validates:
        method = "three-fold cross-validation, state carried on"
        candidates.sort(key=lambda candidate: -candidate.fit)
    else:
        method = "on the fitted samples, as none could be held out"
        candidates.sort(key=lambda candidate: candidate.bic)
    return Score(fit(winner), contest.steps, method), tuple(candidates)


def _name(entry: Entry) -> str:
    order, method, feedthrough = entry.rung
    return f"order {order}{' with feedthrough' * feedthrough}, {method}"
