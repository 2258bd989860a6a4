"""Dead times under inputs that seldom move, from a process model that leaves only noise."""

import warnings

import numpy as np

from sysident.data.preparation import Start
from sysident.data.record import Data
from sysident.errors import IdentificationWarning, SysidentError
from sysident.estimate.process_fit import process
from sysident.numerics.arrays import Array, Indices

_MOST_MOVES = 0.15  # of the samples
_MOST_INPUTS, _MOST_SAMPLES = 4, 15_000
_ROUNDING = 0.25  # a state can add a fraction of a sample to a dead time, but not take it away


def stepped_lags(records: list[Data], lags: Indices, longest: int, initial: Start) -> Indices:
    """Better ``lags`` for records of one output, or the same if no process model explains it.

    Between steps one lag of an input looks like the next, so a regression cannot place the start.
    Two lags and a dead time on each path have so few parameters that they can.
    """
    u, dt = np.vstack([record.u for record in records]), records[0].dt
    moves = np.sum(np.abs(np.diff(u, axis=0)) > 0, axis=0)
    if moves.max() > _MOST_MOVES * len(u) or len(lags) > _MOST_INPUTS or len(u) > _MOST_SAMPLES:
        return lags
    reach = min(longest, max(map(len, records)) // 2) * dt
    try:
        with warnings.catch_warnings(action="ignore", category=IdentificationWarning):
            fits = [process(records, poles, max_delay=reach, initial=initial) for poles in (1, 2)]
            model = min(fits, key=lambda fit: fit.report.bic)
            errors = np.concatenate(
                [
                    (one.y - model.simulate(one, initial=model.initial_state(one)))[:, 0]
                    for one in records
                ]
            )
    except SysidentError:  # too few samples, or a record that cannot be simulated
        return lags
    errors = errors[~np.isnan(errors)]
    if not _is_noise(errors, float(np.nanstd(records[0].y))):
        return lags
    responses = model.step_response(len(u), dt=dt)[:, 0]
    clear = np.abs(responses).max(axis=0) * np.nanstd(u, axis=0) > 10 * errors.std() / np.sqrt(
        len(errors)
    )
    return np.where(clear, (model.delay[0] / dt + _ROUNDING).astype(np.int64), lags)


def _is_noise(errors: Array, spread: float) -> bool:
    """Whether the errors are negligible, or hardly correlated from one sample to the next."""
    size = float(errors @ errors)
    bound = 0.05 + 3 / np.sqrt(len(errors))
    return size < 1e-8 * len(errors) * spread**2 or abs(errors[1:] @ errors[:-1]) < bound * size
