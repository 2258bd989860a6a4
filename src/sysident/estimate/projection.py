"""Subspace identification on one triangular factor: N4SID, MOESP, CVA and SSARX.

Every signal below is a column in the factor's space, where inner products equal sums over time.
"""

from typing import Literal

import numpy as np
from scipy.linalg import lapack

from sysident.data.preparation import Prepared, row_count
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.gram import lagged_factor
from sysident.numerics.kalman import steady_gain
from sysident.numerics.linalg import solve_least_squares, spectral_radius
from sysident.numerics.stability import stable_matrix

Weighting = Literal["cva", "n4sid", "moesp", "ssarx"]


def window_blocks(prepared: Prepared, horizon: int) -> Indices:
    """Every channel over a past and a future of ``horizon`` samples each."""
    return np.array([(channel, 0, 2 * horizon) for channel in range(len(prepared.signals))])


def _ranking(matrix: Array) -> tuple[Array, Array]:
    """The singular values and right vectors; in half the time where squaring loses nothing."""
    squares, vectors, failed = lapack.dsyevd(matrix.T @ matrix)
    if not failed and squares[0] > 1e-8 * squares[-1]:
        return np.sqrt(squares[::-1]), vectors[:, ::-1].copy()
    _, values, rows, _ = lapack.dgesdd(matrix, full_matrices=False)
    return values, rows.T


class Projection:
    """The part of the future outputs that the past explains, ranked by singular value.

    The first three methods set the future inputs aside by projection, which is biased under
    feedback. SSARX takes their effect out with a high-order ARX model instead.
    """

    def __init__(
        self, prepared: Prepared, runs: Indices, horizon: int, method: Weighting, feedthrough: bool
    ) -> None:
        self.prepared, self.feedthrough, self.rows = prepared, feedthrough, row_count(runs)
        ny, channels, ones = prepared.ny, len(prepared.signals), int(prepared.offset)
        # index[t, channel], oldest sample first
        index = np.arange(channels * 2 * horizon).reshape(channels, -1)[:, ::-1].T
        past, future = index[:horizon].ravel(), index[horizon:]
        parts = (
            [past, future[:, ny:].ravel()] if method == "ssarx" else [future[:, ny:].ravel(), past]
        )
        order = np.concatenate(
            [np.arange(index.size, index.size + ones), *parts, future[:, :ny].ravel()]
        )
        self._factor = lagged_factor(
            prepared.signals, window_blocks(prepared, horizon), runs, ones=bool(ones), order=order
        )
        self._factor /= np.sqrt(self.rows)
        self._place = order.argsort()[index]
        first = int(self._place[0, 0])
        self._past = slice(first, first + len(past))
        future_outputs = self._factor[:, -horizon * ny :]
        if method == "ssarx":
            future_outputs = future_outputs - self._known_effects(horizon)
        explained = future_outputs[self._past]
        if method in ("cva", "ssarx"):
            unknown = future_outputs[first:]
            # The floor keeps rounding error from being weighed up when there is no noise.
            root = lapack.dpotrf(unknown.T @ unknown + 1e-13 * np.eye(horizon * ny))[0]
            explained = lapack.dtrtrs(root, explained.T, trans=1)[0].T
        ranked = explained
        if method == "n4sid":
            ranked = self._factor[ones : self._past.stop, self._past] @ self._on_past(explained)
        self.values, directions = _ranking(ranked)
        self._states = explained @ directions

    @property
    def rank(self) -> int:
        """The number of singular values that stand above rounding error."""
        return max(1, int(np.count_nonzero(self.values > 1e-6 * self.values[0])))

    def _on_past(self, target: Array) -> Array:
        """The weights on the past samples that give ``target``."""
        block = self._factor[self._past, self._past]
        if block.diagonal().min() > 1e-6:
            return np.asarray(lapack.dtrtrs(block, target)[0])
        return solve_least_squares(block, target)[0]

    def _known_effects(self, horizon: int) -> Array:
        """What an ARX model makes of the samples within the future, for each future output."""
        ny, factor = self.prepared.ny, self._factor
        stop = self._past.stop + self.prepared.nu * self.feedthrough
        theta = solve_least_squares(factor[:stop, :stop], factor[:stop, self._place[horizon, :ny]])[
            0
        ]
        taps = np.zeros((horizon + 1, len(self.prepared.signals), ny))
        taps[:horizon] = theta[self._past].reshape(horizon, -1, ny)
        taps[horizon, ny : ny + stop - self._past.stop] = theta[self._past.stop :]
        weights = np.zeros((len(factor), horizon, ny))
        for ahead in range(horizon):
            weights[self._place[horizon : horizon + ahead + 1], ahead] = taps[horizon - ahead :]
        return factor @ weights.reshape(len(factor), -1)

    def system(self, order: int, radius: float | None = None) -> tuple[Array, Array]:
        """(system, K) of [x⁺; y] = system [x; u; 1] + [K; I] e, by regression on the states.

        With ``radius``, A's poles are held inside it and B is refitted.
        """
        ny, nu, factor, ones = (
            self.prepared.ny,
            self.prepared.nu,
            self._factor,
            int(self.prepared.offset),
        )
        weights, horizon = self._on_past(self._states[:, :order]), len(self._place) // 2
        x = factor[:, self._past] @ weights
        size = np.sqrt(np.square(x[ones:]).sum(axis=0))
        size[size == 0] = 1.0
        following = factor[:, self._place[1 : horizon + 1].ravel()] @ weights / size
        y, u = factor[:, self._place[horizon, :ny]], factor[:, self._place[horizon, ny:]]
        regressors = np.concatenate([x / size, u, factor[:, :1] * ones], axis=1)
        direct = regressors.copy()
        direct[:, order:-1] *= self.feedthrough
        output = solve_least_squares(direct, y)[0]
        errors = y - direct @ output
        # Under feedback u(t) carries e(t), so e has to be among the state's regressors.
        noisy = errors * (np.abs(errors).max(axis=0) > 1e-8)
        solved = solve_least_squares(np.concatenate([regressors, noisy], axis=1), following)[0]
        A = solved[:order].T
        if radius is not None and spectral_radius(A) > radius:
            A = stable_matrix(A, radius)
            rest = np.concatenate([regressors[:, order:], noisy], axis=1)
            solved = np.concatenate(
                [A.T, solve_least_squares(rest, following - regressors[:, :order] @ A.T)[0]]
            )
        system = np.concatenate([solved[: order + nu + 1].T, output.T])
        K, C = solved[-ny:].T, output[:order].T
        if spectral_radius(A - K @ C) > 1 - 1e-6:
            process = following - regressors @ solved[:-ny]
            Q, R = (
                process.T @ process + 1e-22 * np.eye(order),
                errors.T @ errors + 1e-22 * np.eye(ny),
            )
            K = steady_gain(A, C, Q, R, process.T @ errors)[0]
        return system, K
