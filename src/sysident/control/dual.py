"""`Dual`: control of an ARX plant that takes the estimate's uncertainty into account."""

import math
from typing import Literal, get_args

import numpy as np

from sysident.control.adaptive import NOISE_KNOWN, LearningController
from sysident.control.controller import Limits
from sysident.control.dual_optimum import dual_programme
from sysident.control.rst import REFUSALS
from sysident.control.rst_kernels import UNSTABLE_ZERO
from sysident.errors import ArgumentError, check_option
from sysident.numerics.arrays import Array
from sysident.numerics.filters import is_inside
from sysident.numerics.rls import DIAGONAL, FACTOR, THETA
from sysident.recursive.bank import CENTRE, UNKNOWN, VALUE, knows_noise
from sysident.recursive.polynomials import PolynomialEstimator

_SURE = 10.0  # standard errors of b, by which a zero must be unstable
Law = Literal["approximate", "optimal", "probing", "cautious", "certainty_equivalence"]


class Dual(LearningController, kind="control.Dual"):
    """Steer the first output that the input reaches, y = b u + φ'θ + e, to the set point.

    With the estimate's covariance this reduces to η⁺ = η + βν + noise: η is the error, in standard
    deviations, under the input that teaches nothing about b; β = b̂/√P; and ν is the scaled move
    from that input. The ``law`` gives ν:

    - "certainty_equivalence": -η/β.
    - "cautious": -ηβ/(1 + β²), the best for one step. It may stop moving, and so learning.
    - "probing": that, and a seeded signal of size ``probe``; by default it fades as β grows.
    - "approximate": |ν| = (0.56 + |β|)|η|/(2.2 + 0.08|β| + β²) + 1.9/(1.7 + β⁴), signed as -ηβ.
    - "optimal": from `dual_programme`.

    Like minimum variance, these laws cancel the plant's zeros. Once one is known to be unstable,
    the input is held, and ``status`` says why.

    >>> import sysident as si
    >>> prior = si.recursive.ARX(1, 1, theta0=[-1, 0], p0=[0, 1], noise=1.0, offset=False)
    >>> Dual(prior).step(0.0, 0.0).round(3).tolist()  # on target, yet it probes
    [1.118]
    """

    def __init__(
        self,
        estimator: PolynomialEstimator,
        *,
        law: Law = "approximate",
        probe: float | None = None,
        seed: int = 0,
        u_limits: Limits = None,
        u0: float | None = None,
    ) -> None:
        check_option("law", law, get_args(Law))
        super().__init__(estimator, probe=probe, seed=seed, u_limits=u_limits, u0=u0)
        if estimator.law != "rls":
            raise ArgumentError(f"Dual needs a covariance, which law={estimator.law!r} lacks")
        self.law = self._given["law"] = law
        self._programme = dual_programme() if law == "optimal" else None

    def _decide(self, r: Array, y: Array) -> float | str:
        estimator, bank = self.estimator, self.estimator.bank
        state, slot = bank.states[0], int(estimator.orders.na.item())
        if bank.prior[UNKNOWN, 0, slot] or not (bank.noise or knows_noise(bank, NOISE_KNOWN)):
            return self._probing_move("too few samples have been learned")
        phi, level, rest = self._outlook(y.item())
        noise = float(estimator.noise_variance[0])
        # Rows of a square root of the covariance, so that no variance can come out negative.
        root = (state[FACTOR:] + np.eye(len(phi))) * np.sqrt(state[DIAGONAL])[:, None]
        root *= 1.0 if bank.noise else math.sqrt(noise)
        own, others = root[:, slot], root @ phi
        b, error = float(state[THETA, slot]), float(phi @ state[THETA]) + level - r.item()
        doubt = math.sqrt(own @ own)
        B = state[THETA, slot : slot + int(estimator.orders.nb.item())]
        if _SURE * doubt < abs(b) and not is_inside(B / b, 1.0 + _SURE * doubt / abs(b)):
            return f"{REFUSALS[UNSTABLE_ZERO]}; use SelfTuner or GPC"
        if doubt <= 1e-12 * abs(b):
            return rest - error / b if b else "the input is known to have no effect"
        blind = -float(own @ others) / doubt**2
        sigma = math.sqrt(noise + np.square(others + blind * own).sum())
        nu = self._scaled_move((error + b * blind) / sigma, b / doubt)
        dither = (
            self.probe * self._sign(self.samples) if self.law == "probing" and self.probe else 0.0
        )
        return rest + blind + nu * sigma / doubt + dither

    def _outlook(self, y: float) -> tuple[Array, float, float]:
        """The regressor of y(t + nk) if the input is ``rest``, the level it adds to, and ``rest``.

        The outputs in between are predicted, as if the estimate were right.
        """
        bank, differenced = self.estimator.bank, self.estimator.differenced
        past, (channels, lags) = bank.past[VALUE].copy(), bank.taps[0].T
        level, rest = (y, self._u.item()) if differenced else bank.book[CENTRE, :2].tolist()
        past[1, 0] = 0.0
        for _ in range(self.estimator.nk):
            past[:3, 1:], past[2, 0] = past[:3, :-1], 0.0
            phi = past[channels, lags]
            past[0, 0] = -phi @ bank.states[0, THETA]
            ahead, level = level, level - differenced * float(past[0, 0])
        return phi, ahead, rest

    def _scaled_move(self, eta: float, beta: float) -> float:
        if not abs(eta) + abs(beta) < 1e60:
            return math.nan
        if self._programme is not None:
            return self._programme.move(eta, beta)
        if self.law == "certainty_equivalence":
            return -eta / beta if beta else 1.0
        if self.law == "approximate":
            size = (0.56 + abs(beta)) * abs(eta) / (2.2 + 0.08 * abs(beta) + beta**2)
            size += 1.9 / (1.7 + beta**4)
            return -size if eta * beta > 0 else size
        fading = self._sign(self.samples) if self.law == "probing" and self.probe is None else 0.0
        return (fading - eta * beta) / (1 + beta**2)
