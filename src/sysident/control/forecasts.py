"""What GPC predicts with: any estimator's or model's present equation, run over the horizon."""

import functools
from typing import NamedTuple

import numpy as np

from sysident.errors import ArgumentError, check_memory
from sysident.models.narx_base import NonlinearARX
from sysident.models.polynomial import Polynomial
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.narx_map import (
    NO_SLOPES,
    Map,
    affine_terms,
    polynomial_map,
    propagate,
    run_map,
)
from sysident.recursive.kernel_signals import KernelNARX
from sysident.recursive.polynomials import PolynomialEstimator

Learner = PolynomialEstimator | KernelNARX
Source = Learner | NonlinearARX | Polynomial


class Dynamics(NamedTuple):
    """y = f(past) + noise. ``colour`` (ny, nc) holds a linear model's C after its leading one."""

    f: Map
    colour: Array


def present_equation(source: Source) -> Dynamics:
    """A linear equation comes in increments, as the CARIMA model A Δy = B Δu + C e."""
    if isinstance(source, KernelNARX | NonlinearARX):
        f = source.map() if isinstance(source, KernelNARX) else source.map
        return Dynamics(f, np.zeros((source.ny, 0)))
    if isinstance(source, PolynomialEstimator):
        A, B, C, _ = source.equation()
    else:
        A, B, C, _, _ = source.coefficients
    ny, nu, _ = B.shape
    taps = _linear_taps(ny, nu, A.shape[2], B.shape[2])
    parts = (-A[:, :, 1:].reshape(ny, -1), B[:, :, 1:].reshape(ny, -1), np.zeros((ny, 1)))
    f = polynomial_map(taps, affine_terms(len(taps)), np.hstack(parts), differenced=True)
    return Dynamics(f, C[:, 1:].copy())


@functools.lru_cache(maxsize=8)
def _linear_taps(ny: int, nu: int, a_size: int, b_size: int) -> Indices:
    taps = [(c, lag) for c in range(ny + nu) for lag in range(1, a_size if c < ny else b_size)]
    return np.array(taps, dtype=np.int64)


def slowest_input_lag(source: object) -> int:
    """The lag by which every input has begun to act, once the source is known to suit GPC."""
    if isinstance(source, KernelNARX | NonlinearARX):
        channels, lags = present_equation(source).f.taps.T
        by_input = [lags[channels == source.ny + j] for j in range(source.nu)]
    elif isinstance(source, PolynomialEstimator) or (
        isinstance(source, Polynomial) and not (source.orders.nf.any() or source.delay.any())
    ):
        orders = source.orders
        by_input = [nk[nb > 0] for nk, nb in zip(orders.nk.T, orders.nb.T, strict=True)]
    else:
        raise ArgumentError(
            f"estimator is a {type(source).__name__}; GPC takes an estimator on signals "
            "(recursive.ARX, ARMAX or KernelNARX), a NARX model, or a Polynomial with no F and no "
            "delay=. For any other linear model use control.MPC"
        )
    if not by_input or not all(map(len, by_input)):
        raise ArgumentError("GPC needs inputs that all act on the plant; nb must be at least 1")
    firsts = [int(own.min()) for own in by_input]
    if not min(firsts):
        raise ArgumentError(
            "nk is 0, but a controller's input cannot act on the measurement that it is computed "
            "from; use nk=1 or more"
        )
    return max(firsts)


class Forecaster:
    """Predicts with the ``source``'s present equation, and carries its present error forward.

    Row ``now`` of ``signals`` is this sample. Those before it are history, and those after it the
    latest forecast. ``shift`` is what the forecast adds to f, and ``residuals`` the latest e.
    """

    def __init__(self, source: Source, horizon: int, moves: int) -> None:
        self._source, (self.f, colour) = source, present_equation(source)
        self.now, self._ny, nu = self.f.history, source.ny, source.nu
        shape = (self.now + 1 + horizon, source.ny + nu)
        check_memory(
            "the prediction", 2.0 * shape[0] * shape[1] * moves * nu, "shorten the horizon"
        )
        self.signals, self._steps = np.zeros(shape), np.zeros((*shape, moves * nu))
        held = np.kron(np.tri(horizon + 1, moves), np.eye(nu))
        self._steps[self.now :, source.ny :] = held.reshape(horizon + 1, nu, -1)
        self.shift, self.residuals = np.zeros((horizon, source.ny)), np.zeros(colour.shape)

    @property
    def is_curved(self) -> bool:
        """Whether the equation is nonlinear."""
        return bool(self.f.weights.size or self.f.terms.shape[1] > 1)

    def advance(self, u: Array, y: Array) -> None:
        """Take the input since the last sample, and the measurement; a NaN is predicted."""
        self.f, colour = present_equation(self._source)
        signals, now, ny = self.signals, self.now, self._ny
        signals[:now] = signals[1 : now + 1]
        signals[now - 1 : now + 1, ny:], signals[now, :ny] = u, y
        if not np.isfinite(signals[:now]).all():  # at the start, take the plant to be steady
            signals[:now], self.shift[:], self.residuals[:] = signals[now], 0.0, 0.0
            if np.isnan(y).any():
                return
        with np.errstate(invalid="ignore"):
            self._carry_error(colour)

    def _carry_error(self, colour: Array) -> None:
        f, past, shift, residuals = self.f, self.signals[: self.now + 1], self.shift, self.residuals
        if not f.differenced and not np.isnan(past[-1]).any():
            shift[:] = 0.0  # so that a wild sample leaves no rounding error behind
        predicted = run_map(f, past, self.now, shift=shift)[0]
        error = past[-1, : self._ny] - predicted
        error[~np.isfinite(error)] = 0.0
        if not f.differenced:
            shift[:] = shift[0] + error
        elif f.weights.size:  # a plant that has stopped must be predicted to stay
            shift[:] = -run_map(f, np.zeros(past.shape), self.now)
        elif order := colour.shape[1]:
            residuals[:, 1:], residuals[:, 0] = residuals[:, :-1].copy(), error
            for j in range(min(order, len(shift))):
                shift[j] = (colour[:, j:] * residuals[:, : order - j]).sum(axis=1)

    def path(self, u: Array, plan: Array, slopes: Array = NO_SLOPES) -> Array:
        """The outputs (H·ny,) under the moves in ``plan``, from the input ``u``."""
        signals, now, ny = self.signals, self.now, self._ny
        signals[now:, ny:] = u + self._steps[now:, ny:] @ plan
        signals[now + 1 :, :ny] = np.nan
        return run_map(self.f, signals, now + 1, shift=self.shift, slopes=slopes).ravel()

    def linearised(self, u: Array, plan: Array) -> tuple[Array, Array]:
        """The free response and the dynamic matrix, along the path of ``plan``."""
        f, first = self.f, self.now + 1
        slopes, effects = np.empty((*self.shift.shape, len(f.taps))), self._steps.copy()
        path = self.path(u, plan, slopes)
        propagate(f.taps, f.differenced, slopes, first, effects)
        G = effects[first:, : self._ny].reshape(len(path), -1)
        if not (np.abs(G).max() < 1e100 and np.abs(path).max() < 1e100):
            return np.full(path.shape, np.nan), np.zeros(G.shape)
        return path - G @ plan, G
