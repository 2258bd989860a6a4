"""Continuous-time least squares, integrated exactly for signals held over each interval."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from sysident.errors import check_count, check_option, check_positive
from sysident.numerics.arrays import Array, broadcast
from sysident.numerics.rls import FORGETTING, covariance_of, new_state
from sysident.recursive.laws import (
    ENERGY,
    MOST_PARAMETERS,
    STOCHASTIC,
    WEIGHT,
    checked_covariance,
    gradient_dials,
    least_squares_dials,
)
from sysident.recursive.regressors import RegressorEstimator


class ContinuousLS(RegressorEstimator, kind="recursive.ContinuousLS"):
    """dθ/dt = Pφe and dP/dt = αP - Pφφ'P, where α is the forgetting ``rate`` per time unit.

    ``form="projection"`` has the scalar P = 1/r, with dr/dt = -αr + φ'φ. While φ and y are held,
    both equations are linear in P⁻¹ and P⁻¹θ. So an interval ``dt`` is exactly one discrete step
    with λ = exp(-α dt) and the weight (1 - λ)/α, and no step is too long to be stable.

    >>> estimator = ContinuousLS(1, dt=0.5, p0=2.0)
    >>> estimator.update([1.0], 3.0), estimator.theta.tolist()
    (3.0, [1.5])
    """

    def __init__(
        self,
        n: int,
        *,
        dt: float = 1.0,
        rate: float = 0.0,
        form: Literal["least_squares", "projection"] = "least_squares",
        p0: ArrayLike = 1e4,
        theta0: ArrayLike = 0.0,
    ) -> None:
        check_option("form", form, ("least_squares", "projection"))
        n = check_count("n", n, 1, MOST_PARAMETERS)
        theta = broadcast("theta0", theta0, (n,))
        self._rate = check_positive("rate", rate, or_zero=True)
        if form == "projection":
            state = np.vstack([theta, np.ones(n)])
            dials = gradient_dials(STOCHASTIC, 1.0, 1 / check_positive("p0", p0), 1.0, 0.0)
        else:
            p0 = checked_covariance("p0", p0, n)
            state, dials = new_state(theta, p0), least_squares_dials(1.0, {})
        given = {"dt": dt, "rate": rate, "form": form, "p0": p0, "theta0": theta}
        super().__init__(state, dials, given)
        self._set_interval(dt)

    def _set_interval(self, dt: float) -> None:
        decay = self._rate * check_positive("dt", dt)
        self._dials[FORGETTING] = math.exp(-min(decay, 30.0))
        self._dials[WEIGHT] = -math.expm1(-decay) / self._rate if decay else float(dt)

    @property
    def covariance(self) -> Array:
        """P (n, n)."""
        if self._given["form"] == "projection":
            return np.asarray(np.eye(self.n) / max(self._dials[ENERGY], 1e-300))
        return covariance_of(self._state)

    def update(
        self,
        phi: ArrayLike,
        y: ArrayLike,
        weight: ArrayLike | None = None,
        *,
        dt: float | None = None,
    ) -> Any:
        """Integrate over one interval, of length ``dt`` if that differs from the usual one."""
        if dt is None:
            return super().update(phi, y, weight)
        self._set_interval(dt)
        try:
            return super().update(phi, y, weight)
        finally:
            self._set_interval(self._given["dt"])
