"""`OnlineEstimator`: the one interface of estimators that learn from a plant's signals."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.record import (
    Data,
    Experiments,
    as_experiments,
    check_same_order,
    checked_units,
)
from sysident.errors import (
    ArgumentError,
    DataError,
    ModelError,
    check_count,
    check_flag,
    check_keywords,
    check_memory,
    check_positive,
    warn,
)
from sysident.models.base import Model
from sysident.numerics.arrays import Array
from sysident.recursive.resumable import Resumable
from sysident.recursive.samples import Run, sample_array, sample_columns
from sysident.recursive.settings import Channels, is_count, names_of

_INPUT_OWED = "the last sample has no input yet; call apply(u) first"


class Equation(NamedTuple):
    """A(q) y = B(q) u + constant + C(q) e in the user's units, in ascending powers of q⁻¹.

    A is (ny, ny, na + 1), B (ny, nu, nk + nb), C (ny, nc + 1) and ``constant`` (ny,).
    """

    A: Array
    B: Array
    C: Array
    constant: Array


class OnlineEstimator(Resumable):
    """Each sample is ``observe(y)`` and then ``apply(u)``, with u the input applied from then on.

    `update` does both, and `run` a whole record. NaN means missing. A wrong shape raises, and
    leaves the estimator as it was.

    A controller may use, on any estimator: ``nu``, ``ny``, ``dt``, ``nk`` (the shortest input lag;
    a controller refuses 0), ``samples``, ``error``, `model`, saving, and `advance`, which passes
    on the input of the last sample and the new measurement. Linear discrete estimators also give
    `equation` in a few microseconds; the others raise a `ModelError`.

    A subclass supplies `model`, `_allocate`, `_observe`, `_apply`, `_restart` and `_settings`
    (which includes ``self._channels``), and extends ``_MEMORY``. It sets its own settings before
    it calls this constructor, because that calls `_allocate`.
    """

    _MEMORY: ClassVar[tuple[str, ...]] = ("samples", "_observed", "_error", "_y")
    nk: int = 1

    def __init__(self, **channels: Unpack[Channels]) -> None:
        check_keywords(self, channels, Channels)
        self.samples, self._observed = 0, False
        self._configure({name: value for name, value in channels.items() if value is not None})

    def _configure(self, channels: dict[str, Any]) -> None:
        inputs, outputs = names_of("inputs", channels), names_of("outputs", channels)
        check_count("the number of outputs", len(outputs), 1)
        self.dt = check_positive("dt", channels.get("dt", 1.0))
        self.units = checked_units(channels.get("units"), inputs + outputs)
        self.time_unit = str(channels.get("time_unit", "s"))
        self.inputs, self.outputs, self._channels = inputs, outputs, channels
        self.nu, self.ny = len(inputs), len(outputs)
        self._u, self._y = np.zeros(self.nu), np.zeros(self.ny)
        self._error = np.full(self.ny, np.nan)
        self._allocate()

    def _allocate(self) -> None:
        """Build the empty state for ``nu`` and ``ny``. The first sample may call this again."""
        raise NotImplementedError

    def _observe(self) -> None:
        """Take the outputs in ``_y``, and write the prediction errors into ``_error``."""
        raise NotImplementedError

    def _apply(self) -> None:
        """Take the inputs in ``_u``. Both hooks must copy what they keep, and treat ±inf as NaN."""
        raise NotImplementedError

    def _update(self) -> None:
        self._observe()
        self._apply()

    def _restart(self) -> None:
        """Forget the latest signals, and keep what has been learned."""
        raise NotImplementedError

    @property
    def model(self) -> Model:
        """The present estimate, as an immutable model."""
        raise NotImplementedError

    @property
    def theta(self) -> Array:
        """The present parameters, as one vector."""
        raise ModelError(f"a {type(self).__name__} has no parameter vector")

    def equation(self) -> Equation:
        """The present estimate as a difference equation, without the cost of building a model."""
        raise ModelError(f"a {type(self).__name__} has no linear difference equation")

    @property
    def error(self) -> Array:
        """The latest prediction error (ny,), from before learning; NaN where there was none."""
        return self._error.copy()

    @property
    def stated_dt(self) -> float | None:
        """The sample time if it was given or came with data, and None if 1 is merely assumed."""
        return self.dt if "dt" in self._channels else None

    @property
    def labels(self) -> dict[str, Any]:
        """Names and units, as a model's constructor takes them."""
        return {name: getattr(self, name) for name in ("inputs", "outputs", "units", "time_unit")}

    def observe(self, y: ArrayLike) -> None:
        """Learn from this sample's outputs (ny,)."""
        if self._observed:
            raise ArgumentError("observe(y) was called twice; call apply(u) in between")
        self._read("y", y)
        self._observe()
        self._observed = True

    def apply(self, u: ArrayLike | None = None) -> None:
        """Note the inputs (nu,) that act from this sample on."""
        if not self._observed:
            raise ArgumentError("apply(u) needs this sample's outputs; call observe(y) first")
        self._read("u", () if u is None else u)
        self._apply()
        self._observed = False
        self.samples += 1

    def update(self, y: ArrayLike, u: ArrayLike | None = None) -> Array:
        """`observe` and then `apply`. Returns the prediction error (ny,) from before learning."""
        if self._observed:
            raise ArgumentError(_INPUT_OWED)
        self._read("u", () if u is None else u)
        inputs = self._u
        self._read("y", y)
        if self._u is not inputs:  # the first sample has set the number of outputs
            self._u[:] = inputs
        self._update()
        self.samples += 1
        return self._error.copy()

    def advance(self, u: ArrayLike, y: ArrayLike) -> None:
        """A controller's order: the input since the last sample, if still owed, and the new y."""
        if self._observed:
            self.apply(u)
        self.observe(y)

    def restart(self) -> None:
        """Say that the next sample does not follow the last one. What was learned is kept."""
        self._observed = False
        self._restart()

    def run(
        self, y: Experiments | ArrayLike, u: ArrayLike | None = None, *, thetas: bool = False
    ) -> Run:
        """`update` for every sample of a `Data`, of several, or of arrays (N, ny) and (N, nu).

        It carries on from the last sample seen; each further experiment starts afresh.
        """
        if self._observed:
            raise ArgumentError(_INPUT_OWED)
        thetas = check_flag("thetas", thetas)
        runs: list[Run] = []
        for outputs, inputs in self._records(y, u):
            if thetas:
                check_memory("thetas", float(len(outputs)) * len(self.theta), "run it in pieces")
            if runs:
                self.restart()
            runs.append(self._run(outputs, inputs, thetas))
            self.samples += len(outputs)
        if len(runs) == 1:
            return runs[0]
        paths = [run.thetas for run in runs if run.thetas is not None]
        return Run(np.vstack([run.errors for run in runs]), np.vstack(paths) if thetas else None)

    def _run(self, y: Array, u: Array, thetas: bool) -> Run:
        errors = np.empty(y.shape)
        path = np.empty((len(y), len(self.theta))) if thetas else None
        for t in range(len(y)):
            self._y[:], self._u[:] = y[t], u[t]
            self._update()
            errors[t] = self._error
            if path is not None:
                path[t] = self.theta
        return Run(errors, path)

    def _records(self, y: Any, u: ArrayLike | None) -> list[tuple[Array, Array]]:
        if isinstance(y, Data) or (isinstance(y, Sequence) and y and isinstance(y[0], Data)):
            if u is not None:
                raise ArgumentError("a Data holds its own inputs; leave u out")
            records = as_experiments(y)
            self._adopt_labels(records[0])
            pairs = [(sample_array("y", one.y), sample_array("u", one.u)) for one in records]
        else:
            outputs = sample_columns("y", y)
            inputs = np.empty((len(outputs), 0)) if u is None else sample_columns("u", u)
            if len(inputs) != len(outputs):
                raise ArgumentError(
                    f"y has {len(outputs)} samples but u has {len(inputs)}; time runs along axis 0"
                )
            pairs = [(outputs, inputs)]
        self._expect(outputs=pairs[0][0].shape[1], inputs=pairs[0][1].shape[1])
        return pairs

    def _adopt_labels(self, data: Data) -> None:
        self._expect(outputs=data.ny, inputs=data.nu)
        stated = {k: v for k, v in self._channels.items() if not is_count(k, v)}
        if not self.samples and len(stated) < len(Channels.__annotations__):
            found = {name: getattr(data, name) for name in Channels.__annotations__}
            channels = found | stated
            names = names_of("inputs", channels) + names_of("outputs", channels)
            channels["units"] = {k: v for k, v in channels["units"].items() if k in names}
            self._configure(channels)
        check_same_order(self.inputs + self.outputs, data, "the data")
        if abs(data.dt / self.dt - 1) > 1e-3:
            raise DataError(
                f"the estimator's sample time is {self.dt:g} but the data's is {data.dt:g}; "
                "use data.resample(dt=...)"
            )

    def _read(self, name: str, value: Any) -> None:
        """Copy one sample into ``_y`` or ``_u``."""
        buffer = self._y if name == "y" else self._u
        if isinstance(value, float) and len(buffer) == 1:
            buffer[0] = value
            return
        array = sample_array(name, value)
        if array.ndim > 1:
            raise ArgumentError(f"{name} has shape {array.shape}; pass one sample, or use run")
        if array.size != len(buffer):
            self._expect(**{"outputs" if name == "y" else "inputs": array.size})
        (self._y if name == "y" else self._u)[:] = array

    def _expect(self, **counts: int) -> None:
        """Take the numbers of channels from the first sample; after that, insist on them."""
        wrong = {side: n for side, n in counts.items() if n != len(getattr(self, side))}
        for side, count in wrong.items():
            if self.samples or side in self._channels:
                raise ArgumentError(
                    f"the estimator has {len(getattr(self, side))} {side}, but was given {count}"
                )
        if wrong:
            before, y = self._channels, self._y
            try:
                self._configure(before | wrong)
            except ValueError:
                self._configure(before)
                raise
            finally:
                if self._observed:
                    self._y[:] = y
                    self._observe()

    def _warn_unlearned(self) -> None:
        if self.samples:
            warn(
                f"nothing has been learned from {self.samples} samples, so the model is still the "
                "first guess: they are too few, or each equation lacks a value that is missing "
                "or past 1e100"
            )
