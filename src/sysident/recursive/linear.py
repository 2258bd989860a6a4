"""`LinearEstimator`: the settings, prior and report of estimators on a `Bank`."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from sysident.errors import (
    LARGEST,
    ArgumentError,
    ModelError,
    check_count,
    check_flag,
    check_keywords,
    check_positive,
)
from sysident.models.base import announced
from sysident.models.linear import LinearModel
from sysident.models.report import Report, criteria
from sysident.numerics.arrays import Array, Indices, broadcast, real_array
from sysident.numerics.rls import (
    DIAGONAL,
    NOISE,
    NOISE_COUNT,
    PAUSED,
    RESETS,
    SAMPLES,
    START,
    THETA,
    UPDATES,
    covariance_of,
    is_starved,
    new_state,
    reset_covariance,
)
from sysident.recursive.bank import (
    AFTER_RESET,
    BOOK_ROWS,
    CENTRE,
    DIFFUSE,
    GUESS,
    HIGHEST,
    LOWEST,
    MISSING,
    SIZE,
    UNKNOWN,
    Bank,
    noise_of,
)
from sysident.recursive.laws import (
    COUNTS,
    MOST_PARAMETERS,
    checked_covariance,
    covariance_roots,
)
from sysident.recursive.online import OnlineEstimator
from sysident.recursive.settings import Channels, Settings, law_dials

_BATCH_WORTH = 200.0  # samples: enough to skip the start-up of the noise estimate and of C


class LinearEstimator(OnlineEstimator):
    """One linear regression for each output. A subclass calls `_build` from `_allocate`."""

    _MEMORY: ClassVar[tuple[str, ...]] = (
        *OnlineEstimator._MEMORY,
        *("_states", "_counts", "_drift", "_prior", "_past", "_book", "_phi"),
    )

    def __init__(self, structure: dict[str, Any], settings: Settings) -> None:
        check_keywords(self, settings, Settings)
        given: dict[str, Any] = {k: v for k, v in settings.items() if v is not None}
        channels = {name: given.pop(name) for name in Channels.__annotations__ if name in given}
        for name in given.keys() & {"theta0", "p0", "drift"}:
            given[name] = real_array(name, given[name])
        self._structure, self._learning = structure, given
        self.law: str = given.get("law", "rls")
        super().__init__(**channels)

    def _settings(self) -> dict[str, Any]:
        return self._structure | self._learning | self._channels

    def _build(
        self, owners: Indices, taps: Indices, channels: int, *, centred: bool = True
    ) -> None:
        """Allocate for parameters with these outputs (p,) and these channels and lags (p, 2)."""
        counts, given = np.bincount(owners, minlength=self.ny), self._learning
        offset = check_flag("offset", given.get("offset", True)) and centred
        if not len(owners):
            raise ArgumentError("the orders leave nothing to estimate; raise one of them")
        check_count("the number of parameters", len(owners), 1, MOST_PARAMETERS)
        n, slots = int(counts.max()) + 1, np.zeros(len(owners), dtype=np.int64)
        for i in range(self.ny):
            slots[owners == i] = np.arange(counts[i])
        self._places, self._offset = (owners, slots), offset
        table = np.tile([channels + 1, 0], (self.ny, n, 1))
        table[self._places], table[:, -1, 0] = taps, channels + (not offset)
        self._past = np.zeros((2, channels + 2, int(taps[:, 1].max()) + 2))
        self._past[0, channels] = self._past[1, channels:] = 1.0
        self._book = np.zeros((BOOK_ROWS, channels + 2))
        self._book[LOWEST], self._book[HIGHEST], self._book[SIZE, channels] = np.inf, -np.inf, 1.0
        dials = np.tile(law_dials(given), (self.ny, 1))
        self._counts, self._phi = dials[:, COUNTS], np.zeros((self.ny, n))
        self._noise = check_positive("noise", given["noise"]) if "noise" in given else 0.0
        self._drift = np.zeros((self.ny, 0, n))
        if "drift" in given:
            drift = checked_covariance("drift", given["drift"], len(owners))
            self._drift = np.array([covariance_roots(block) for block in self._blocks(drift)])
        self._prior = np.zeros((2, self.ny, n))
        self._states = self._first_states(given.get("theta0", 0.0), given.get("p0"))
        arrays = self._states, dials, self._drift, self._prior, table, self._past, self._book
        self._bank = Bank(*arrays, self._phi, self._noise, "p0" not in given, offset)

    def _blocks(self, covariance: Array) -> Array:
        """Each output's part (ny, n, n) of a matrix over all parameters, or of its diagonal."""
        (owners, slots), n = self._places, self._phi.shape[1]
        whole = np.diag(covariance) if covariance.ndim == 1 else covariance
        blocks = np.zeros((self.ny, n, n))
        rows, columns = np.nonzero(owners[:, None] == owners)
        blocks[owners[rows], slots[rows], slots[columns]] = whole[rows, columns]
        return blocks

    def _first_states(self, theta0: ArrayLike, p0: ArrayLike | None) -> Array:
        count, guess = len(self._places[0]), self._prior[GUESS]
        guess[self._places] = broadcast("theta0", theta0, (count,))
        self._prior[UNKNOWN][self._places] = p0 is None
        blocks = self._blocks(checked_covariance("p0", 0.0 if p0 is None else p0, count))
        states = np.array([new_state(*pair) for pair in zip(guess, blocks, strict=True)])
        if self._offset:
            states[:, DIAGONAL, -1] = DIFFUSE * (self._noise or 1.0) if self.law == "rls" else 1.0
            states[:, START, -1] = AFTER_RESET * (self._noise or 1.0)
        return states

    def _set_centre(self, point: Array) -> None:
        """Measure the outputs and inputs from this point, in place of their first values."""
        self._book[[CENTRE, LOWEST, HIGHEST], : len(point)] = point

    def _set_covariance(self, covariance: Array, noise: Array) -> None:
        """Be as sure of ``theta0`` as a batch fit was. The constant is learned afresh."""
        for state, block, variance in zip(
            self._states, self._blocks(covariance), noise, strict=True
        ):
            block /= 1.0 if self._noise else variance
            block[-1, -1], starts = state[DIAGONAL, -1], state[START].copy()
            state[:] = new_state(state[THETA], block)
            state[START] = starts
        self._prior[UNKNOWN] = 0.0
        self.bank.dials[:, NOISE] = noise / (self._noise or 1.0)
        self.bank.dials[:, [NOISE_COUNT, UPDATES]] = _BATCH_WORTH

    @property
    def bank(self) -> Bank:
        """The live arrays, for a controller's compiled step."""
        return self._bank

    @property
    def theta(self) -> Array:
        """The present parameters, without the constant."""
        return np.asarray(self._states[:, THETA][self._places])

    @property
    def learning(self) -> dict[str, Any]:
        """The settings given, besides the model's structure and its channels."""
        return dict(self._learning)

    @property
    def operating_input(self) -> Array:
        """The inputs (nu,) from which deviations are counted: the first ones, or a batch fit's."""
        return np.array(self._book[CENTRE, self.ny : self.ny + self.nu])

    @property
    def noise_variance(self) -> Array:
        """The variance (ny,) of each output's noise: as stated, or from about 200 errors."""
        return np.array([noise_of(self.bank, i) for i in range(self.ny)])

    @property
    def covariance(self) -> Array:
        """The covariance of `theta`. The variance is infinite until a regressor has moved."""
        if self.law != "rls":
            raise ModelError(f"law={self.law!r} keeps no covariance; use law='rls'")
        owners, slots = self._places
        with np.errstate(over="ignore", invalid="ignore"):
            blocks = np.array([covariance_of(state) for state in self._states])
            blocks *= 1.0 if self._noise else self.noise_variance[:, None, None]
        whole = np.where(
            owners[:, None] == owners, blocks[owners[:, None], slots[:, None], slots], 0
        )
        unknown = np.flatnonzero(self._prior[UNKNOWN][self._places])
        whole[unknown, unknown] = np.inf
        return np.asarray(whole)

    @property
    def excited(self) -> bool:
        """Whether the data so far, or the recent data under forgetting, fix every parameter."""
        if self._prior[UNKNOWN].any():
            return False
        if self.law != "rls":
            return True
        sizes, noise = self._book[SIZE], self.noise_variance
        for i, (state, taps) in enumerate(zip(self._states, self.bank.taps, strict=True)):
            with np.errstate(over="ignore"):
                doubt = (state[DIAGONAL] * sizes[taps[:, 0]] ** 2).max() / (self._noise or 1.0)
            # A drift keeps P far above a small noise, so there it must also dwarf the output.
            unfixed = doubt > 0.1 * AFTER_RESET and not (
                self._drift.size and doubt < sizes[i] ** 2 / noise[i]
            )
            if unfixed or is_starved(state, self.bank.dials[i]):
                return False
        return True

    @property
    def paused(self) -> bool:
        """Set it to follow the signals without learning, as during a known upset."""
        return bool(self.bank.dials[0, PAUSED])

    @paused.setter
    def paused(self, value: bool) -> None:
        self.bank.dials[:, PAUSED] = bool(value)

    @property
    def skipped(self) -> int:
        """The number of values that were missing."""
        return int(self._book[MISSING].sum())

    @property
    def resets(self) -> int:
        """The number of times that the covariance has been reset, over all outputs."""
        return int(self.bank.dials[:, RESETS].sum())

    def reset(self, *, keep: bool = True) -> None:
        """Forget the estimate's certainty, as after a known change to the plant.

        Unless ``keep``, go back to ``theta0`` and learn the noise again too.
        """
        if not keep:
            self._states[:, THETA], self.bank.dials[:, NOISE_COUNT] = self._prior[GUESS], 0.0
        if self.law == "rls":
            for state, dials in zip(self._states, self.bank.dials, strict=True):
                reset_covariance(state, dials)

    def _check_finite(self) -> None:
        if not np.abs(self._states[:, THETA]).max() < LARGEST**2:
            raise ModelError(
                "the estimate has overflowed; raise forgetting, or lower gain or drift, and start "
                "a new estimator"
            )

    def _finished[Linear: LinearModel](self, model: Linear) -> Linear:
        """The model, with its report's warnings completed and issued."""
        if model.report is None:
            return model
        poles = model.poles()
        radius = np.abs(poles if model.dt else np.exp(np.minimum(poles.real * self.dt, 1.0))).max(
            initial=0.0
        )
        if (radius - 1) * model.report.samples > 1 and not model.report.warnings:
            doubt = "the present model is unstable; validate it by prediction, not by simulation"
            model = model.replace(report=model.report.replace(warnings=(doubt,)))
        return announced(model)

    def _model_settings(self, covariance: Array | None) -> dict[str, Any]:
        """Labels, noise and report for the present model. ``covariance`` is its parameters'."""
        samples, ny, noise = int(self.bank.dials[:, SAMPLES].min()), self.ny, self.noise_variance
        if not samples:
            self._warn_unlearned()
            return self.labels | {"noise_covariance": np.diag(noise) if self._noise else None}
        count = len(self._places[0]) + ny * self._offset
        ranges = self._book[[LOWEST, HIGHEST], : ny + self.nu]
        doubt = (
            "the signals do not excite every parameter at present, so the model may be arbitrary "
            "or out of date; move the inputs, or lower the orders"
        )
        report = Report(
            method=f"recursive {type(self).__name__}",
            samples=samples,
            parameter_count=count,
            dt=self.dt,
            u_range=ranges[:, ny:],
            y_range=ranges[:, :ny],
            covariance=covariance if covariance is None or np.isfinite(covariance).all() else None,
            warnings=() if self.excited else (doubt,),
            **criteria(float(np.log(noise).sum()), samples, count, ny),
        )
        return self.labels | {"noise_covariance": np.diag(noise), "report": report}
