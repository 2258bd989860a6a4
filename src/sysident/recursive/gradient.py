"""Gradient laws: O(n) a sample and no covariance, at the price of slower learning than RLS."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sysident.errors import LARGEST, check_count, warn
from sysident.numerics.arrays import Array, broadcast
from sysident.recursive.laws import LEAST_MEAN_SQUARES, PROJECTION, STOCHASTIC, gradient_dials
from sysident.recursive.regressors import RegressorEstimator

_MOST_PARAMETERS = 10**6


class GradientEstimator(RegressorEstimator):
    """An estimator whose state is θ alone."""

    def __init__(self, n: int, law: int, theta0: ArrayLike, **settings: Any) -> None:
        n = check_count("n", n, 1, _MOST_PARAMETERS)
        theta = broadcast("theta0", theta0, (n,))
        dials = gradient_dials(law, **({"regularisation": 0.0, "forgetting": 1.0} | settings))
        super().__init__(np.vstack([theta, np.ones(n)]), dials, settings | {"theta0": theta})


class Projection(GradientEstimator, kind="recursive.Projection"):
    """θ += γ φ e/(α + φ'φ), with the ``gain`` 0 < γ < 2 and the ``regularisation`` α ≥ 0.

    The defaults give Kaczmarz's projection; any others, the normalised projection or NLMS. On
    noise-free data the distance to the true θ never grows.

    >>> kaczmarz = Projection(2)
    >>> kaczmarz.update([1.0, 1.0], 4.0), kaczmarz.theta.tolist()
    (4.0, [2.0, 2.0])
    """

    def __init__(
        self,
        n: int,
        *,
        gain: float = 1.0,
        regularisation: float = 0.0,
        dead_zone: float = 0.0,
        theta0: ArrayLike = 0.0,
    ) -> None:
        settings = {"gain": gain, "regularisation": regularisation, "dead_zone": dead_zone}
        super().__init__(n, PROJECTION, theta0, **settings)


class StochasticApproximation(GradientEstimator, kind="recursive.StochasticApproximation"):
    """r = λ r + φ'φ, θ += γ φ e/r, from r = ``regularisation``. With λ = 1 noise averages out.

    >>> mean = StochasticApproximation(1)
    >>> mean.run([1.0, 1.0, 1.0], [2.0, 4.0, 9.0]).errors.tolist(), mean.theta.tolist()
    ([2.0, 2.0, 6.0], [5.0])
    """

    def __init__(
        self,
        n: int,
        *,
        gain: float = 1.0,
        forgetting: float = 1.0,
        regularisation: float = 0.0,
        dead_zone: float = 0.0,
        theta0: ArrayLike = 0.0,
    ) -> None:
        settings = {"gain": gain, "regularisation": regularisation, "dead_zone": dead_zone}
        super().__init__(n, STOCHASTIC, theta0, forgetting=forgetting, **settings)


class LMS(GradientEstimator, kind="recursive.LMS"):
    """θ += γ φ e. The ``gain`` γ must stay below 2/φ'φ, so it depends on the regressors' units.

    >>> lms = LMS(2, gain=0.25)
    >>> lms.update([1.0, 2.0], 4.0), lms.theta.tolist()
    (4.0, [1.0, 2.0])
    """

    def __init__(
        self, n: int, *, gain: float = 0.01, dead_zone: float = 0.0, theta0: ArrayLike = 0.0
    ) -> None:
        super().__init__(n, LEAST_MEAN_SQUARES, theta0, gain=gain, dead_zone=dead_zone)

    @property
    def theta(self) -> Array:
        theta = super().theta
        if not np.abs(theta).max() < LARGEST:
            warn(
                f"LMS has diverged: its gain {self._given['gain']:g} is too large for these "
                "regressors; lower it, or use Projection, which normalises it"
            )
        return theta
