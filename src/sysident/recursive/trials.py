"""`TrialLearner`: iterative learning least squares, with one estimator for each instant."""

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.preparation import prepare
from sysident.data.record import Data, Experiments, as_experiments
from sysident.errors import (
    ArgumentError,
    DataError,
    ModelError,
    check_count,
    check_flag,
    check_memory,
    check_option,
    check_positive,
    warn,
)
from sysident.models.narx_base import regressor_taps
from sysident.models.trial_features import (
    HIGHEST_DEGREE,
    KINDS,
    Kind,
    as_trials,
    make_features,
)
from sysident.models.trials_model import Curve, TimeVaryingModel
from sysident.numerics.arrays import Array, Mask, dense, real_array
from sysident.numerics.rls import (
    FACTOR,
    THETA,
    UPDATES,
    covariance_of,
    new_dials,
    new_state,
    rls_step,
)
from sysident.numerics.steps import step_kernel
from sysident.recursive.samples import Run
from sysident.saveable import Saveable

# Signals are scaled to ± this. Each further power of the sigmoid is then several times smaller,
# so that one p0 for all weights prefers the simpler laws.
_SIGMOID_REACH = 0.3
_PATIENCE = 10  # trials


class TrialLearner(Saveable, kind="recursive.TrialLearner"):
    """Learn y(t) = W(t)'φ(x(t)) from one trial after another, by Dai and Huang's method.

    At each t, with e = y - W'φ and r = 1 + φ'Pφ: if e²/r > ``dead_zone``², then W += Pφe/r and
    P -= Pφφ'P/r. P starts at ``p0`` I, and returns there when its trace falls below
    ``reset_trace``, or after every ``reset_every`` trials. ``dead_zone`` is in the output's units.
    The first trial sets the signals' scale; ``scaled=False`` uses them raw, as the paper does.

    >>> gain, learner = np.linspace(1, 2, 30), TrialLearner(na=0, nb=1, nk=0, features="linear")
    >>> trials = [Data(y=gain * u, u=u) for u in np.random.default_rng(0).normal(size=(5, 30))]
    >>> learner.run(trials).errors.shape, learner.model.simulate(np.ones(30))[-1].round(3).tolist()
    ((5, 30, 1), [2.0])
    """

    def __init__(
        self,
        na: ArrayLike,
        nb: ArrayLike = 0,
        nk: ArrayLike = 1,
        *,
        features: Kind = "sigmoid",
        degree: int = 3,
        p0: float = 1e6,
        dead_zone: float = 0.0,
        reset_trace: float = 0.0,
        reset_every: int = 0,
        scaled: bool = True,
    ) -> None:
        check_option("features", features, KINDS)
        orders = {"na": na, "nb": nb, "nk": nk}
        self._orders = {name: real_array(name, value).tolist() for name, value in orders.items()}
        self._settings: dict[str, Any] = {
            "features": features,
            "degree": check_count("degree", degree, 1, HIGHEST_DEGREE),
            "p0": check_positive("p0", p0),
            "dead_zone": check_positive("dead_zone", dead_zone, or_zero=True),
            "reset_trace": check_positive("reset_trace", reset_trace, or_zero=True),
            "reset_every": check_count("reset_every", reset_every),
            "scaled": check_flag("scaled", scaled),
        }
        self._first: Data | None = None
        self._errors: list[Array] = []
        self.frozen = False

    @property
    def trials(self) -> int:
        """The number of trials seen."""
        return len(self._errors)

    @property
    def errors(self) -> Array:
        """The RMS prediction error (trials, ny) of each trial, from before it was learned."""
        return np.array(self._errors).reshape(self.trials, self._first.ny if self._first else 1)

    @property
    def model(self) -> TimeVaryingModel:
        """The present estimate, as an immutable model."""
        first, history = self._started(), self._layer.history
        opening = first.y[:history]
        return TimeVaryingModel(
            self._settings["features"],
            self._settings["degree"],
            self._layer.taps,
            len(first),
            [Curve(1, self._states[:, output, THETA]) for output in range(first.ny)],
            centre=self._centre,
            scale=self._scale,
            opening=np.where(np.isnan(opening), self._centre[: first.ny], opening),
            dt=first.dt,
            **{name: getattr(first, name) for name in ("inputs", "outputs", "units", "time_unit")},
        )

    def covariance(self, t: int, output: int = 0) -> Array:
        """P (features, features) of the estimator that predicts sample ``t``."""
        first, history = self._started(), self._layer.history
        if check_count("t", t, history) >= len(first) or check_count("output", output) >= first.ny:
            raise ArgumentError(f"t and output must be below {len(first)} and {first.ny}")
        return covariance_of(self._states[t - history, output])

    def update(self, trial: Data) -> Array:
        """Learn from one trial. Returns its prediction errors (N, ny) from before learning.

        They are NaN for the first samples, and wherever a value is missing.
        """
        if not isinstance(trial, Data):
            raise ArgumentError(f"trial is a {type(trial).__name__}; pass one Data, or use run")
        if self._first is None:
            self._start(trial)
        first, history, ny = self._started(), self._layer.history, trial.ny
        if len(trial) != len(first):
            raise DataError(
                f"trial {self.trials + 1} has {len(trial)} samples but the first had {len(first)}; "
                "trials must be equally long and start together, so cut it or pad it with NaN"
            )
        as_experiments([first, trial])
        signals = ((np.hstack([trial.y, trial.u]) - self._centre) / self._scale).T
        phi = self._layer.evaluate(signals[None], np.arange(history, len(trial)))[:, 0]
        errors, before = np.full((len(trial), ny), np.nan), self._dials[:, :, UPDATES].copy()
        _learn(self._states, self._dials, dense(phi), dense(signals[:ny].T[history:]), errors)
        errors *= self._scale[:ny]
        self._errors.append(_root_mean_square(errors))
        self._check_frozen(trial, errors[history:], self._dials[:, :, UPDATES] == before)
        return errors

    def run(self, trials: Experiments) -> Run:
        """`update` for each trial in turn; the errors are (trials, N, ny)."""
        return Run(np.array([self.update(trial) for trial in as_trials(trials)]))

    def copy(self) -> Self:
        """An independent learner in the same state."""
        return copy.deepcopy(self)

    def _started(self) -> Data:
        if self._first is None:
            raise ModelError("the learner has seen no trial yet; call update(trial) first")
        return self._first

    def _start(self, trial: Data) -> None:
        settings, ny = self._settings, trial.ny
        taps = regressor_taps(ny, trial.nu, **self._orders)
        layer = make_features(settings["features"], taps, settings["degree"])
        size, count = len(trial) - layer.history, len(layer.table)
        if size < 1:
            raise DataError(f"the trial has {len(trial)} samples, too few for a lag that long")
        cells = float(size) * ny * (FACTOR + count) * count
        check_memory("one estimator for each sample", cells, "lower the degree or the orders")
        if 0 < count * settings["p0"] <= settings["reset_trace"]:
            raise ArgumentError(
                f"reset_trace is {settings['reset_trace']:g}, so P would be reset at every step; "
                f"pass less than its first trace of {count * settings['p0']:g}"
            )
        self._centre, self._scale = np.zeros(ny + trial.nu), np.ones(ny + trial.nu)
        if settings["scaled"]:
            ranges = prepare(trial, initial="estimate").ranges
            self._centre, self._scale = ranges.mean(axis=0), np.ptp(ranges, axis=0) / 2
            self._scale /= _SIGMOID_REACH if settings["features"] == "sigmoid" else 1.0
        state = new_state(np.zeros(count), np.full(count, settings["p0"]))
        resets = {name: settings[name] for name in ("reset_trace", "reset_every")}
        zones = settings["dead_zone"] / self._scale[:ny]
        dials = [new_dials(scaled_dead_zone=zone, **resets) for zone in zones]
        self._states, self._dials = np.tile(state, (size, ny, 1, 1)), np.tile(dials, (size, 1, 1))
        self._layer, self._first = layer, trial

    def _check_frozen(self, trial: Data, errors: Array, idle: Mask) -> None:
        """An error far outside the dead zone is still ignored while P is large; then P stays so."""
        spread = _root_mean_square(trial.y - self._centre[: trial.ny])
        large = np.abs(errors) > np.maximum(10 * self._settings["dead_zone"], 0.02 * spread)
        seen = (~np.isnan(errors)).sum(axis=0)
        stuck = ((idle & large).sum(axis=0) > 0.3 * seen) & ((~idle).sum(axis=0) < 0.05 * seen)
        if self.trials >= _PATIENCE:  # or it has yet to start at many instants
            stuck |= (large & (self._dials[:, :, UPDATES] == 0)).sum(axis=0) > 0.1 * seen
        if stuck.any() and not self.frozen:
            warn(
                f"the dead zone has frozen learning: in trial {self.trials}, large errors of "
                f"{trial.outputs[int(stuck.argmax())]!r} were ignored, because they count as "
                "|e|/sqrt(1 + phi'P phi); lower p0 or dead_zone"
            )
        self.frozen |= bool(stuck.any())

    def to_dict(self) -> dict[str, Any]:
        fields: dict[str, Any] = {"settings": self._orders | self._settings, "first": self._first}
        if self._first is not None:
            fields |= {"states": self._states.copy(), "dials": self._dials.copy()}
        return fields | {"errors": self.errors, "frozen": self.frozen}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        learner = cls(**fields["settings"])
        if fields["first"] is not None:
            learner._start(as_experiments(fields["first"])[0])
            for name, array in (("states", learner._states), ("dials", learner._dials)):
                array[...] = real_array(name, fields[name]).reshape(array.shape)
            errors = np.reshape(fields["errors"], (-1, learner._started().ny))
            learner._errors, learner.frozen = list(errors), bool(fields["frozen"])
        return learner


def _root_mean_square(values: Array) -> Array:
    """Of each column, over the values that are not missing; NaN if all are."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(np.sqrt(np.nansum(values**2, axis=0) / (~np.isnan(values)).sum(axis=0)))


@step_kernel
def _learn(states: Array, dials: Array, phi: Array, y: Array, errors: Array) -> None:
    skipped = len(errors) - len(y)
    for t in range(len(y)):
        for o in range(y.shape[1]):
            errors[skipped + t, o] = rls_step(states[t, o], dials[t, o], phi[t], y[t, o], 1.0, True)
