"""`identify`: from a record to a linear model, with no orders given."""

from dataclasses import replace

import numpy as np

from sysident.auto.contest import Contest, Progress
from sysident.auto.ranking import standings
from sysident.auto.stacking import stacked
from sysident.auto.step_tests import at_resting_level, without_drift
from sysident.data.excerpt import excerpt
from sysident.data.excitation import screen
from sysident.data.preparation import Prepared, Start, prepare
from sysident.data.quiet_feedback import screen_thoroughly
from sysident.data.record import Data, Experiments, as_experiments
from sysident.data.sensor_faults import without_faults
from sysident.errors import ArgumentError, DataError, check_flag
from sysident.estimate.missing import filled_in
from sysident.estimate.statespace_result import finished_model
from sysident.models.base import announced
from sysident.models.report import Score
from sysident.models.statespace import StateSpace
from sysident.models.text import horizon_text
from sysident.numerics.arrays import Indices
from sysident.numerics.threads import single_threaded
from sysident.validation.checks import drift_warnings, idle_warnings
from sysident.validation.dead_time import longest_lag, one_output, path_lags
from sysident.validation.first_lags import NO_RESPONSE

_HISTORY = 100  # the longest lag of the convex starts
_SHARED_DELAY_SPREAD = 2  # samples that extra states can make up
_MOST_JOINT_OUTPUTS = 4  # a joint fit's cost grows with the fifth power of the number of outputs
_POOR_FIT = 30.0
_LOCKED = (
    "the input and the output of each sample fix each other exactly. If a controller was running "
    "with no excitation, the plant is not identifiable and this model is that controller's inverse"
)


@single_threaded
def identify(
    data: Experiments,
    *,
    stable: bool = False,
    max_delay: float | None = None,
    initial: Start = "auto",
    clean: bool = True,
    progress: Progress | None = None,
) -> StateSpace:
    """The simplest linear model that the data cannot tell from the best.

    It finds the dead times, then fits rising orders by prediction error, by simulation error and
    by reducing a kernel ARX model, and scores them on held-out thirds of the record.
    ``report.candidates`` is the ranking and ``report.held_out`` the winner's score.

    ``stable`` says that the plant is known to be stable. ``max_delay``, in time units, bounds
    the search for dead times, which by default goes to 200 samples. ``clean`` treats spikes, and
    the readings of a stuck, saturated or seldom updated sensor, as missing, takes a ramp
    out of a drifting step test, and says so.
    ``progress(share, activity)`` is called now and then.

    >>> import sysident as si
    >>> u, e = np.random.default_rng(0).normal(size=(2, 1000))
    >>> y = si.Polynomial(A=[1, -1.5, 0.7], B=[0, 1, 0.5], delay=7).simulate(u)[:, 0] + 0.3 * e
    >>> model = identify(si.Data(y=y, u=u))
    >>> model.order, model.delay.tolist(), model.dc_gain().round(1).tolist()
    (2, [[7.0]], [[7.5]])
    """
    records = as_experiments(data)
    if not (progress is None or callable(progress)):
        raise ArgumentError(f"progress is {progress!r}; pass a function of (share, activity)")
    records, faults = _cleaned(records) if check_flag("clean", clean) else (records, [])
    first, tell = records[0], progress or (lambda share, activity: None)
    longest = longest_lag(max_delay, first.dt)
    lags = np.zeros((first.ny, first.nu), dtype=np.int64)
    whole = prepare(records, initial=initial, history=_HISTORY)
    if whole.samples <= (least := 4 * len(whole.signals)):
        raise DataError(
            f"too few samples: {whole.samples} are usable, and even one state needs more than "
            f"{least}; record more data"
        )
    whole.warnings.extend(faults)
    if first.nu and longest:
        tell(0.0, "dead times")
        lags = path_lags(records, longest, initial)
    shared = np.where(lags == NO_RESPONSE, lags.max(axis=0), lags).min(axis=0)
    if first.ny <= _MOST_JOINT_OUTPUTS and (lags - shared <= _SHARED_DELAY_SPREAD).all():
        return announced(_select(whole, np.maximum(shared, 0), stable, tell))
    parts = []
    for index, row in enumerate(np.maximum(lags, 0)):

        def tell_part(share: float, activity: str, index: int = index) -> None:
            tell((index + share) / first.ny, f"output {index + 1}, {activity}")

        part = prepare(one_output(records, index), initial=initial, history=_HISTORY)
        part.warnings.extend(faults)
        parts.append(_select(part, row, stable, tell_part))
    return announced(stacked(parts))


def _cleaned(records: tuple[Data, ...]) -> tuple[tuple[Data, ...], list[str]]:
    """The records without what no plant did, and a message for each change."""
    records, faults = without_faults(records)
    messages = [
        f"{fault}; these were left out, which clean=False (--raw) prevents" for fault in faults
    ]
    levelled = [without_drift(record) for record in records]
    messages += [message for _, drifts in levelled for message in drifts]
    return tuple(record for record, _ in levelled), messages


def _select(whole: Prepared, lags: Indices, stable: bool, progress: Progress) -> StateSpace:
    """One state-space model of all the outputs, with a dead time on each input."""
    measured = at_resting_level(whole.delayed(lags))
    part = excerpt(measured)
    filled = filled_in(part)
    screening = screen_thoroughly(filled_in(excerpt(whole)) if lags.any() else filled, 2)
    contest = Contest(part, filled, screening, stable)
    winner = contest.run(progress)
    progress(1.0, "refining")
    found = contest.ladder.finished(
        winner.rung, filled if part is measured else filled_in(measured)
    )
    score, candidates = standings(contest, winner, part)
    whole.warnings.extend(
        [*idle_warnings(whole), *drift_warnings(filled), *_score_warnings(whole, score)]
    )
    if screening.locked and winner.rung.feedthrough:
        whole.warnings.append(_LOCKED)
    rank = screen(filled, 2 * -(-winner.rung.order // whole.ny) + 2)
    screening = replace(screening, rank=rank.rank, columns=rank.columns)
    method = "state-space " * (not winner.rung.is_reduced) + winner.rung.method
    fields = {"held_out": score, "candidates": candidates}
    return finished_model(
        measured, found.trial, method, screening, lags, searched=found.converged, **fields
    )


def _score_warnings(prepared: Prepared, score: Score) -> list[str]:
    return [
        f"the model explains little of {name!r} (fit {fit:.0f}% in {horizon_text(score.steps)}); "
        "the plant may be nonlinear or very noisy, or an input may be missing"
        for name, fit in zip(prepared.experiments[0].outputs, score.fit, strict=True)
        if fit < _POOR_FIT and prepared.nu
    ]
