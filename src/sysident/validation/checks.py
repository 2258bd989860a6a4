"""Can this record give a good model? Checks for excitation, feedback, drift, range and sensors."""

from dataclasses import dataclass

import numpy as np

from sysident.data.preparation import Prepared, prepare, row_count
from sysident.data.quiet_feedback import screen_thoroughly
from sysident.data.record import Experiments, as_experiments
from sysident.data.sensor_faults import without_faults
from sysident.estimate.missing import filled_in
from sysident.models.base import Model, check_model
from sysident.numerics.arrays import Array
from sysident.numerics.gram import lagged_factor
from sysident.numerics.linalg import solve_least_squares
from sysident.numerics.threads import single_threaded
from sysident.validation.comparison import range_warnings

_EXCITED_LAGS, _DRIFT_LAGS = 10, 12
_LEAST_SAMPLES = 5  # for each channel
_LONGEST_IDLE = 0.6  # of the record
MOST_STEPS = 4  # an input that moves no more often is being stepped on purpose
_LEAST_DRIFT = 0.2  # of the output's range


@dataclass(frozen=True)
class DataChecks:
    """What each check found, in words. An empty tuple means that the record passed it."""

    excitation: tuple[str, ...]
    feedback: tuple[str, ...]
    drift: tuple[str, ...]
    range: tuple[str, ...]
    sensors: tuple[str, ...]

    @property
    def warnings(self) -> tuple[str, ...]:
        """The findings of all checks."""
        return self.excitation + self.feedback + self.drift + self.range + self.sensors

    def __str__(self) -> str:
        return "\n".join(self.warnings) or "the data pass every check"


@single_threaded
def check_data(data: Experiments, model: Model | None = None) -> DataChecks:
    """Check a record before fitting; with ``model``, also against the range that it was fitted on.

    >>> import sysident as si
    >>> u, e = np.random.default_rng(0).normal(size=(2, 500))
    >>> print(check_data(si.Data(y=np.convolve(u, [0, 1, 0.5])[:500] + 0.1 * e, u=u)))
    the data pass every check
    """
    if model is not None:
        check_model(model, "check_data(data, model)")
    records, faults = without_faults(as_experiments(data))
    prepared = prepare(records, history=2 * _EXCITED_LAGS)
    filled = filled_in(prepared)
    screening = screen_thoroughly(filled, _EXCITED_LAGS)
    excitation = idle_warnings(prepared)
    if prepared.samples < _LEAST_SAMPLES * len(prepared.signals):
        excitation.append(f"the record has {prepared.samples} samples, too few to check or to fit")
    if screening.rank < screening.columns:
        excitation.append(
            f"weak excitation: {screening.columns} lagged inputs have rank {screening.rank}, which "
            "is the most parameters that the data can fix; use a richer input, and move the "
            "inputs independently"
        )
    outside = (
        []
        if model is None
        else [
            message for record in prepared.experiments for message in range_warnings(model, record)
        ]
    )
    return DataChecks(
        tuple(excitation),
        tuple(screening.feedback_warnings(feedthrough=False)),
        tuple(drift_warnings(filled)),
        tuple(dict.fromkeys(outside)),
        tuple(faults),
    )


def idle_warnings(prepared: Prepared) -> list[str]:
    """A message for each input that stands still for most of a record that is no step test."""
    if prepared.steady or len(prepared.bounds) > 1:
        return []
    messages = []
    for name, signal in zip(prepared.experiments[0].inputs, prepared.u, strict=True):
        idle = int(np.diff(np.flatnonzero(np.r_[1, np.diff(signal), 1])).max())
        if (
            idle > _LONGEST_IDLE * prepared.samples
            and np.count_nonzero(np.diff(signal)) > MOST_STEPS
        ):
            messages.append(
                f"input {name!r} stands still for {idle} of {prepared.samples} samples in a row, "
                "so the model rests on a small part of the record"
            )
    return messages


def drift_warnings(prepared: Prepared) -> list[str]:
    """A message for each output with a trend that the inputs cannot explain."""
    trends = unexplained_trends(prepared)
    return [
        f"output {name!r} drifts by about {trend:.3g} over the record, which the inputs do "
        "not explain; an unmeasured input or a slow disturbance may bias the model"
        for name, trend in zip(prepared.experiments[0].outputs, trends, strict=True)
        if trend
    ]


def unexplained_trends(prepared: Prepared) -> Array:
    """Each output's rise over the longest stretch beyond an ARX model's; 0 if small or unclear."""
    start, stop = prepared.bounds[np.argmax(np.diff(prepared.bounds).ravel())].tolist()
    channels, ny = len(prepared.signals), prepared.ny
    lags = min(_DRIFT_LAGS, (stop - start) // (10 * channels))
    if lags < 2 or prepared.steady:
        return np.zeros(ny)
    signals = np.vstack([prepared.signals[:, start:stop], np.linspace(-0.5, 0.5, stop - start)])
    blocks = np.array([(channel, 0, lags + 1) for channel in range(channels)] + [(channels, 0, 1)])
    runs = np.array([[lags, stop - start]])
    factor, rows = lagged_factor(signals, blocks, runs, ones=True), row_count(runs)
    present = np.arange(ny) * (lags + 1)
    regressors, targets = np.delete(factor, present, axis=1), factor[:, present]
    level = np.delete(regressors, -2, axis=1)
    theta = solve_least_squares(regressors, targets)[0]
    errors = np.sum((targets - regressors @ theta) ** 2, axis=0)
    gains = np.sum((targets - level @ solve_least_squares(level, targets)[0]) ** 2, axis=0) - errors
    leak = np.eye(ny) - theta[: ny * lags].reshape(ny, lags, ny).sum(axis=1).T
    trends = solve_least_squares(leak, theta[-2], 1e-6)[0]
    # Under a unit root the trend's statistic has long tails, hence 4 standard errors.
    found = (gains * rows > 16 * errors + 1e-12 * rows**2) & (
        np.abs(trends) > _LEAST_DRIFT * np.ptp(signals[:ny], axis=1)
    )
    return np.asarray(trends * prepared.scale[:ny] * found)
