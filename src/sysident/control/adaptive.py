"""`LearningController`: a controller that owns a recursive estimator, and probes until it knows."""

from typing import Any, ClassVar

import numpy as np

from sysident.control.controller import Controller, Limits
from sysident.control.jumps import no_jumps
from sysident.errors import ArgumentError, check_count, check_positive
from sysident.numerics.arrays import Array
from sysident.recursive.polynomials import PolynomialEstimator

NOISE_KNOWN = 6.0  # errors behind the noise estimate before the covariance is believed
_FIRST_SHARE, _STAGES, _PATIENCE = 0.02, 6, 25
_SIGNS = 1021


class LearningController(Controller):
    """For one input and one output. ``estimator`` is used in place, so it can be watched."""

    _MEMORY: ClassVar[tuple[str, ...]] = (*Controller._MEMORY, "_rest", "_probed", "_jumps")

    def __init__(
        self,
        estimator: PolynomialEstimator,
        *,
        probe: float | None,
        seed: int,
        u_limits: Limits,
        u0: float | None,
    ) -> None:
        name = type(self).__name__
        if not isinstance(estimator, PolynomialEstimator):
            raise ArgumentError(
                f"estimator is a {type(estimator).__name__}; {name} takes recursive.ARX or "
                "recursive.ARMAX, whose law= and drift= choose among the update laws"
            )
        if (estimator.nu, estimator.ny) != (1, 1):
            raise ArgumentError(f"{name} has one input and one output; for more, use GPC")
        if not estimator.orders.nb.any() or estimator.nk == 0:
            raise ArgumentError(f"{name} needs an estimator with nb and nk of at least 1")
        u0 = float(estimator.operating_input[0]) if u0 is None else u0
        super().__init__(1, 1, dt=estimator.stated_dt, u_limits=u_limits, u0=u0)
        self._estimator, self._jumps = estimator, no_jumps(1)
        self.probe = None if probe is None else check_positive("probe", probe, or_zero=True)
        # Runs of about three samples reach slow plants better than white noise does.
        flips = np.random.default_rng(check_count("seed", seed)).random(_SIGNS) < 1 / 3
        self._signs: list[float] = ((-1.0) ** flips.cumsum()).tolist()
        self._rest, self._probed = self._u.copy(), np.zeros(1)
        self._given: dict[str, Any] = {"probe": probe, "seed": seed, "u0": self._u.item()}

    @property
    def estimator(self) -> PolynomialEstimator:
        """The estimator in use. The controller's arrays are sized for it, so it cannot be set."""
        return self._estimator

    def _settings(self) -> dict[str, Any]:
        return {"estimator": self.estimator.copy(), "u_limits": self.u_limits} | self._given

    def resume(self, memory: dict[str, Any]) -> None:
        super().resume(memory)
        check_count("the saved count of probes", int(self._probed.item()))

    def _observe(self, y: Array) -> None:
        if not self.samples:  # whatever the estimator saw before does not lead up to this sample
            self.estimator.restart()
            self._rest[:] = self._u
        self._learn(self._u.item(), y.item())

    def _learn(self, u: float, y: float) -> None:
        self.estimator.advance(u, y)

    def _follow(self, y: Array) -> None:
        self._rest[:] = self._u

    def _sign(self, index: int) -> float:
        """A value of the seeded ±1 signal."""
        return self._signs[index % _SIGNS]

    def _probing_move(self, reason: str, *, growing: bool = True) -> float:
        """An input that excites the plant about where it was found.

        The longer it is needed the slower it gets. The default size, while ``growing``, goes from
        2% to 16% of the limits' span, or with no limits from 1 to 8.
        """
        low, high, size, count = self._low[0], self._high[0], self.probe, int(self._probed.item())
        stage = min(count // _PATIENCE, _STAGES)
        if size is None:
            size = (high - low) * _FIRST_SHARE if high - low < np.inf else 1.0
            size *= 2 ** (stage // 2 * growing)
        self._probed += 1
        self.status = f"probing: {reason}"
        centre: float = min(max(self._rest.item(), low + size), high - size)
        return centre + size * self._sign(count >> min((stage + 1) // 2, 2))
