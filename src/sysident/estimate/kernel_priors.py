"""Priors for impulse responses: one independent block for each lagged signal.

Lags are counted from 0 here, so a block's first hyperparameter is ln of its first tap's variance
over the noise's. The second is ln τ, with λ = exp(-1/τ), and DC's third is artanh ρ.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import block_diag, lapack, solve_triangular

from sysident.numerics.arrays import Array, Indices
from sysident.numerics.evidence import LARGEST_RATIO, SWITCHED_OFF, Blocks, Root

KERNELS = ("tc", "dc", "ss", "di", "multiple")
_TINY = -70.0  # smaller logarithms would make denormal numbers, which are very slow
_FIRST_RATIO = 1.0


class BlockPrior:
    """What the kernels share. ``owner`` is the block of each hyperparameter."""

    basis: Blocks
    limits: Array
    start: Array
    owner: Indices

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = list(sizes)
        stops = np.cumsum(sizes).tolist()
        self.parts = [slice(stop - size, stop) for stop, size in zip(stops, sizes, strict=True)]

    def root(self, hyper: Array) -> Root:
        raise NotImplementedError

    def described(self, hyper: Array, block: int, variance: float) -> dict[str, Any]:
        """One block's hyperparameters in the textbook's terms, with ``variance`` the unit of c."""
        raise NotImplementedError


class Decaying(BlockPrior):
    """DI, TC, DC or SS, with its own hyperparameters in each block."""

    def __init__(self, kernel: str, sizes: Sequence[int], rows: int) -> None:
        super().__init__(sizes)
        self.kernel, self.width = kernel, 3 if kernel == "dc" else 2
        self.owner = np.repeat(np.arange(len(sizes)), self.width)
        self._block = np.repeat(np.arange(len(sizes)), sizes)
        self._lag = np.concatenate([np.arange(size) for size in sizes])
        self.basis = Blocks([_summing(size) if kernel == "tc" else np.eye(size) for size in sizes])
        table = np.zeros((3, len(sizes), 3))
        for values, size in zip(table.swapaxes(0, 1), sizes, strict=True):
            decay = (size / 10 + 0.5) * (3 if kernel == "ss" else 1)
            slowest = min(100.0 * size, 300.0 if kernel == "ss" else np.inf)
            values[:, 0] = -30.0, np.log(LARGEST_RATIO / (rows * size)), np.log(_FIRST_RATIO)
            values[:, 1] = np.log([0.1, slowest, decay])
            values[:, 2] = -3.0, 6.0, 1.0
        flat = table[:, :, : self.width].reshape(3, -1)
        self.limits, self.start = flat[:2], flat[2]

    def root(self, hyper: Array) -> Root:
        table = hyper.reshape(-1, self.width)
        if self.kernel in ("dc", "ss"):
            blocks = [self._dense(*pair) for pair in zip(table, self.sizes, strict=True)]
            pairs = zip(self.parts, blocks, strict=True)
            slopes = [(part, slope) for part, (_, own) in pairs for slope in own]
            return Root(block_diag(*(root for root, _ in blocks)), slopes)
        rate = np.exp(-table[self._block, 1])
        logs, by_time = -self._lag * rate, self._lag * rate
        if self.kernel == "tc":
            inner = np.append(self._lag[1:] > 0, False)
            drop = -np.expm1(-rate)
            logs, by_time = logs + inner * np.log(drop), by_time - inner * rate * (1 / drop - 1)
        diagonals, columns = np.zeros((len(hyper), len(rate))), np.arange(len(rate))
        diagonals[2 * self._block, columns], diagonals[2 * self._block + 1, columns] = 1.0, by_time
        return Root(np.exp(np.maximum(table[self._block, 0] + logs, _TINY) / 2), diagonals)

    def _dense(self, hyper: Array, size: int) -> tuple[Array, list[Array]]:
        """DC and SS are a decaying envelope times a stationary correlation, which factors well."""
        rate, lags = np.exp(-hyper[1]), np.arange(size)
        if self.kernel == "dc":
            rho, envelope = np.tanh(hyper[2]), lags * rate / 2
            correlation = rho**lags
            by_time = np.zeros(size)
            others = [lags * np.append(0.0, correlation[:-1]) * (1 - rho**2)]
        else:
            envelope, half = 1.5 * lags * rate, np.exp(-lags * rate / 2)
            correlation = 1.5 * half - 0.5 * half**3
            by_time, others = 0.75 * lags * rate * (half - half**3), []
        distance = np.abs(lags[:, None] - lags)
        stationary = np.where(np.abs(correlation) > 1e-30, correlation, 0.0)[distance]
        lower = lapack.dpotrf(stationary, lower=True)[0]
        inverse = solve_triangular(lower, np.eye(size), lower=True, check_finite=False)
        changes = [by_time[distance] + stationary * (envelope[:, None] + envelope)]
        changes += [other[distance] for other in others]
        root = np.exp(np.maximum(hyper[0] / 2 - envelope, _TINY / 2))[:, None] * lower
        return root, [np.eye(size), *(inverse @ change @ inverse.T for change in changes)]

    def described(self, hyper: Array, block: int, variance: float) -> dict[str, Any]:
        own = hyper[self.owner == block]
        decay = float(np.exp(-np.exp(-own[1])))
        first = decay**3 / 3 if self.kernel == "ss" else decay
        found = {"c": float(np.exp(own[0]) * variance / first), "decay": decay}
        return found | ({"correlation": float(np.tanh(own[2]))} if self.kernel == "dc" else {})


class Mixture(BlockPrior):
    """In each block, a weighted sum of TC kernels and of g g' for each row g of its ``shapes``.

    The TC kernels share one basis, so the sum is diagonal in it. The hyperparameters are ln α.
    """

    def __init__(self, sizes: Sequence[int], rows: int, shapes: Sequence[Array]) -> None:
        super().__init__(sizes)
        bases, profiles, self._decays = [], [], []
        for size, own in zip(sizes, shapes, strict=True):
            times = np.geomspace(0.25, 2 * size, int(np.log2(8 * size)) + 1)
            levels = np.exp(np.maximum(-np.arange(size) / times[:, None], _TINY))
            bases.append(np.hstack([_summing(size), own.T]))
            profiles.append(block_diag(-np.diff(levels, append=0.0), np.eye(len(own))))
            self._decays.append(np.exp(-1 / times))
        self.basis, self._profiles = Blocks(bases), block_diag(*profiles)
        counts = [len(profile) for profile in profiles]
        self.owner = np.repeat(np.arange(len(sizes)), counts)
        squares = np.concatenate([(basis**2).sum(axis=0) for basis in bases])
        size = np.maximum(self._profiles @ squares, 1e-100)
        self.limits = np.array(
            [np.full(len(size), SWITCHED_OFF), np.log(LARGEST_RATIO / rows / size)]
        )
        self.start = np.log(_FIRST_RATIO / size)

    def root(self, hyper: Array) -> Root:
        shares = np.exp(hyper)[:, None] * self._profiles
        weights = shares.sum(axis=0) + np.exp(_TINY)
        return Root(np.sqrt(weights), shares / weights)

    def described(self, hyper: Array, block: int, variance: float) -> dict[str, Any]:
        own, decays = hyper[self.owner == block], self._decays[block]
        weights = np.exp(own) * (own > SWITCHED_OFF) * variance
        return {
            "c": weights[: len(decays)] / decays,
            "decay": decays,
            "candidates": weights[len(decays) :],
        }


def block_prior(
    kernel: str, sizes: Sequence[int], rows: int, shapes: Sequence[Array]
) -> BlockPrior:
    """The prior of one of `KERNELS`, for blocks of these ``sizes``."""
    return Mixture(sizes, rows, shapes) if kernel == "multiple" else Decaying(kernel, sizes, rows)


def _summing(size: int) -> Array:
    """An upper triangle of ones, U. TC is U diag(w) U': a random walk from the last tap back."""
    return np.tri(size).T
