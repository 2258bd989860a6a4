"""`KernelNARX`: an online LS-SVM on a plant's lagged signals."""

from typing import Any, ClassVar, Literal, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from sysident.errors import LARGEST, ArgumentError, check_flag
from sysident.models.base import announced
from sysident.models.narx_base import equilibrium, regressor_taps
from sysident.models.narx_models import KernelNARXModel
from sysident.models.report import Report, criteria
from sysident.numerics import support
from sysident.numerics.arrays import Array, real_array
from sysident.numerics.compiled import kernel
from sysident.numerics.narx_map import Map, affine_terms
from sysident.numerics.support import GAMMA, LINEAR, RBF, SIGMA
from sysident.recursive.lssvm import LSSVM, Kernel, Prune
from sysident.recursive.online import OnlineEstimator
from sysident.recursive.settings import Channels

_SPIKE, _SETTLED = 20.0, 10  # spans of an output so far, once so many points are kept


@kernel
def _screen_outputs(past: Array, ranges: Array, ny: int, points: int) -> None:
    """Mark a wild output as missing: kept, it would set the scale of every regressor for good.

    The third in a row is believed.
    """
    for i in range(ny):
        y, low, high = past[0, i], ranges[0, i], ranges[1, i]
        far = points >= _SETTLED and 0 < _SPIKE * (high - low) < max(y - high, low - y)
        if not abs(y) < LARGEST or (far and not (np.isnan(past[1, i]) and np.isnan(past[2, i]))):
            past[0, i] = np.nan


class KernelNARX(OnlineEstimator, kind="recursive.KernelNARX"):
    """y(t) = f(``na`` lags of each output, ``nb`` of each input from ``nk``), by an `LSSVM`.

    By default each regressor is scaled by half the range of the kept points, so ``sigma`` and
    ``gamma`` mean the same in any units. ``scale`` may instead give a number for each output and
    then each input. ``differenced`` learns the signals' changes, which suits a load that wanders.

    >>> online, y = KernelNARX(na=1, nb=1), 0.0
    >>> for u in np.random.default_rng(0).uniform(-1, 1, 300):
    ...     error = online.update(y=y, u=u)
    ...     y = 0.5 * y + u**2
    >>> online.model.steady_output(0.5).round(1).tolist()
    [0.5]
    """

    _MEMORY: ClassVar[tuple[str, ...]] = (*OnlineEstimator._MEMORY, "_past", "_ranges")

    def __init__(
        self,
        na: ArrayLike = 1,
        nb: ArrayLike = 1,
        nk: ArrayLike = 1,
        *,
        sigma: float = 1.0,
        gamma: float = 100.0,
        budget: int = 200,
        kernel: Kernel = "linear+rbf",
        prune: Prune = "redundant",
        rbf_weight: float = 1.0,
        scale: ArrayLike | Literal["auto"] = "auto",
        differenced: bool = False,
        **channels: Unpack[Channels],
    ) -> None:
        self.differenced = check_flag("differenced", differenced)
        self._orders = {"na": na, "nb": nb, "nk": nk}
        self._learning: dict[str, Any] = {
            "sigma": sigma,
            "gamma": gamma,
            "budget": budget,
            "kernel": kernel,
            "prune": prune,
            "rbf_weight": rbf_weight,
            "scale": scale if isinstance(scale, str) else real_array("scale", scale),
        }
        super().__init__(**channels)

    def _allocate(self) -> None:
        ny, nu, scale = self.ny, self.nu, self._learning["scale"]
        self._taps = regressor_taps(ny, nu, **self._orders)
        self._orders = {name: np.array(value) for name, value in self._orders.items()}
        self._channel, self._lag = self._taps.T
        self.nk = int(min(self._lag[self._channel >= ny], default=1))
        if np.size(scale) > 1:
            if scale.shape != (ny + nu,):
                raise ArgumentError(
                    f"scale has shape {scale.shape}; pass one number, or one for each of the {ny} "
                    f"outputs and then the {nu} inputs. Name more channels by inputs= and outputs="
                )
            scale = scale[self._channel]
        self.machine = LSSVM(**self._learning | {"scale": scale})
        self.machine.allocate(len(self._taps), ny)
        # Row k holds the signals of k samples ago.
        self._past = np.full((int(self._lag.max()) + 2, ny + nu), np.nan)
        self._ranges = np.full((2, ny + nu), np.nan)
        self._places = self._lag * (ny + nu) + self._channel

    def _observe(self) -> None:
        past = self._past
        past[1:] = past[:-1]
        past[0, : self.ny], past[0, self.ny :] = self._y, np.nan
        _screen_outputs(past, self._ranges, self.ny, len(self.machine))
        self._error[:] = np.nan
        if self.nk:
            self._learn()

    def _apply(self) -> None:
        present, (lowest, highest) = self._past[0], self._ranges
        present[self.ny :] = np.where(np.abs(self._u) < LARGEST, self._u, np.nan)
        np.fmin(lowest, present, out=lowest)
        np.fmax(highest, present, out=highest)
        if not self.nk:
            self._learn()

    def _learn(self) -> None:
        past = self._past[:-1] - self._past[1:] if self.differenced else self._past
        x, y = past.take(self._places)[None], past[:1, : self.ny].copy()
        support.learn(self.machine.state, x, y, self._error[None])

    def _restart(self) -> None:
        self._past[:] = np.nan

    def map(self) -> Map:
        """The present function, without the cost of building a model."""
        state, count, width = self.machine.state, len(self.machine), len(self._taps)
        sigma, alpha = state.dials[SIGMA], state.weights[:, :count]
        frame = state.frame * [[1.0], [sigma]]
        centres = (state.samples[:width, :count] - frame[0, :, None]) / frame[1, :, None]
        affine = np.empty((self.ny, width + 1))
        affine[:, :-1], affine[:, -1] = (
            state.dials[LINEAR] * sigma**2 * alpha @ centres.T,
            state.bias,
        )
        gaussians = centres, np.ones(centres.shape), state.dials[RBF] * alpha
        return Map(self._taps, frame, affine_terms(width), affine, *gaussians, self.differenced)

    def _latest(self) -> Array:
        """The last known value of each signal."""
        latest = np.nan_to_num(self._ranges.mean(axis=0))
        for row in self._past[::-1]:
            latest = np.where(np.isnan(row), latest, row)
        return np.asarray(latest)

    @property
    def operating_input(self) -> Array:
        """The latest inputs (nu,); zero before any."""
        return self._latest()[self.ny :]

    @property
    def model(self) -> KernelNARXModel:
        """The present estimate. It rests at the latest input."""
        f, ny, latest = self.map(), self.ny, self._latest()
        y0, u0 = equilibrium(f, latest[ny:], latest[:ny]), latest[ny:]
        tables = (f.taps, f.coefficients, f.centres.T, f.weights)
        settings: dict[str, Any] = {
            "centre": f.frame[0],
            "scale": f.frame[1],
            "differenced": self.differenced,
        }
        point: dict[str, Any] = {"dt": self.dt, "u0": u0, "y0": y0, "report": self._report()}
        model = KernelNARXModel(*tables, nu=self.nu, **settings | point | self.labels)
        return model if model.report is None else announced(model)

    def _report(self) -> Report | None:
        """The loss is that of the kept points, whose residuals are α/γ."""
        state, count, ny = self.machine.state, len(self.machine), self.ny
        if not count:
            self._warn_unlearned()
            return None
        gamma, ranges = state.dials[GAMMA], self._ranges.copy()
        squares = np.square(state.weights[:, :count] / gamma).mean(axis=1)
        freedom = ny * float(np.clip(1 - state.inverse[0, :count] / gamma, 0, 1).sum())
        still = np.ptp(ranges, axis=0) <= 1 / LARGEST
        doubts = [
            f"{name!r} has not moved, so the model knows nothing of it"
            for name, idle in zip(self.outputs + self.inputs, still, strict=True)
            if idle
        ]
        return Report(
            method="recursive kernel NARX",
            samples=count,
            parameter_count=freedom,
            dt=self.dt,
            u_range=ranges[:, ny:],
            y_range=ranges[:, :ny],
            warnings=tuple(doubts),
            **criteria(float(np.log(squares + 1e-300).sum()), count, freedom, ny),
        )

    def _settings(self) -> dict[str, Any]:
        return self._orders | self._learning | self._channels | {"differenced": self.differenced}

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"machine": self.machine.to_dict()["memory"]}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        estimator = super().from_dict(fields)
        estimator.machine.restore(fields["machine"])
        return estimator
