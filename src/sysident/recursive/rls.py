"""Recursive least squares, and the Kalman estimator for parameters that drift."""

from typing import Any, Unpack

from numpy.typing import ArrayLike

from sysident.errors import check_count, check_keywords, check_positive, warn
from sysident.numerics.arrays import Array, broadcast
from sysident.numerics.rls import (
    DIAGONAL,
    FORGETTING,
    RESETS,
    START,
    UPDATES,
    covariance_of,
    new_state,
    reset_covariance,
)
from sysident.recursive.laws import (
    MOST_PARAMETERS,
    WEIGHT,
    Safeguards,
    checked_covariance,
    covariance_roots,
    least_squares_dials,
)
from sysident.recursive.regressors import RegressorEstimator

_USUAL_P0 = 1e4


class CovarianceEstimator(RegressorEstimator):
    """An estimator that carries P, as Bierman's factors."""

    def __init__(
        self, n: int, dials: Array, given: dict[str, Any], drift: Array | None = None
    ) -> None:
        theta, p0 = broadcast("theta0", given["theta0"], (n,)), given["p0"]
        covariance = checked_covariance("p0", p0, n)
        given = given | {"p0": covariance, "theta0": theta}
        super().__init__(new_state(theta, covariance), dials, given, drift)

    @property
    def covariance(self) -> Array:
        """P (n, n). It is the covariance of θ if each weight is an inverse noise variance."""
        return covariance_of(self._state)

    @property
    def resets(self) -> int:
        """The number of times that P has been reset."""
        return int(self._dials[RESETS])

    def reset(self, p0: ArrayLike | None = None) -> None:
        """Keep θ, and set P to the diagonal of the first ``p0``, or from now on of this one."""
        if p0 is not None:
            covariance = checked_covariance("p0", p0, self.n)
            self._state[START] = covariance if covariance.ndim == 1 else covariance.diagonal()
        reset_covariance(self._state, self._dials)


class RLS(CovarianceEstimator, kind="recursive.RLS"):
    """Least squares with exponential forgetting, on Bierman's factors of P.

    With e = y - φ'θ: K = Pφ/(λ + φ'Pφ), θ += K e, P = (I - Kφ')P/λ. ``p0`` is a number, (n,) or
    (n, n). Forgetting stops in any direction in which P has grown ``max_growth`` times past its
    level under excitation, so a quiet plant cannot wind it up. The other safeguards are off by
    default: ``dead_zone``, ``reset_every``, ``reset_trace``, ``detect_changes`` and ``robust``.

    >>> rls = RLS(2, forgetting=0.98)
    >>> rls.update([1.0, 0.0], 3.0), round(rls.update([1.0, 1.0], 2.0), 3)
    (3.0, -1.0)
    >>> rls.theta.round(3).tolist()
    [3.0, -1.0]
    """

    def __init__(
        self,
        n: int,
        *,
        forgetting: float = 1.0,
        p0: ArrayLike = _USUAL_P0,
        theta0: ArrayLike = 0.0,
        **safeguards: Unpack[Safeguards],
    ) -> None:
        check_keywords(self, safeguards, Safeguards)
        n = check_count("n", n, 1, MOST_PARAMETERS)
        given = {"forgetting": forgetting, "p0": p0, "theta0": theta0, **safeguards}
        super().__init__(n, least_squares_dials(forgetting, safeguards), given)

    @property
    def forgetting(self) -> float:
        """λ."""
        return float(self._dials[FORGETTING])

    def _review(self) -> None:
        """The default prior is weak only beside regressors that are not small."""
        state, plain = self._state, self.forgetting == 1 and not self.resets
        held = (state[START] == _USUAL_P0) & (state[DIAGONAL] > 0.05 * _USUAL_P0)
        if plain and self._dials[UPDATES] >= 20 * self.n and held.any():
            warn(
                f"the first guess still weighs on theta[{held.argmax()}]: its regressor is zero, "
                "collinear with others, or too small for p0=1e4; rescale it, or raise p0"
            )


class Kalman(CovarianceEstimator, kind="recursive.Kalman"):
    """The Kalman filter for parameters that follow a random walk.

    K = Pφ/(``noise`` + φ'Pφ), θ += K e, P = (I - Kφ')P + ``drift``. ``noise`` is the variance of
    e, and ``drift`` the covariance of θ's change in one sample: a number, (n,) or (n, n).

    >>> kalman = Kalman(1, drift=0.5, noise=1.0, p0=1.0)
    >>> kalman.update([1.0], 4.0), kalman.theta.tolist(), kalman.covariance.round(9).tolist()
    (4.0, [2.0], [[1.0]])
    """

    def __init__(
        self,
        n: int,
        *,
        drift: ArrayLike = 1e-4,
        noise: float = 1.0,
        p0: ArrayLike = _USUAL_P0,
        theta0: ArrayLike = 0.0,
        **safeguards: Unpack[Safeguards],
    ) -> None:
        check_keywords(self, safeguards, Safeguards)
        n = check_count("n", n, 1, MOST_PARAMETERS)
        covariance, dials = (
            checked_covariance("drift", drift, n),
            least_squares_dials(1, safeguards),
        )
        dials[WEIGHT] = 1 / check_positive("noise", noise)
        given = {"drift": covariance, "noise": noise, "p0": p0, "theta0": theta0, **safeguards}
        super().__init__(n, dials, given, covariance_roots(covariance))
