"""Balanced reduction of a realisation."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag, solve_continuous_lyapunov

from sysident.errors import ArgumentError, ModelError
from sysident.models.modes import CLUSTERED, equilibrated, integrator_radius, split_modes
from sysident.models.realisation import Realisation
from sysident.numerics.arrays import Array
from sysident.numerics.kalman import solve_riccati


class Balancing:
    """The states of a system, ranked by how much they carry from ``drivers`` to the outputs.

    ``drivers`` weighs the columns of [B, K], and ``outputs`` the rows of C. Poles that are not
    stable are set aside and always kept. ``values`` are the Hankel singular values of the rest.
    """

    def __init__(self, system: Realisation, discrete: bool, drivers: Array, outputs: Array) -> None:
        system, self._discrete = equilibrated(system), discrete
        margin = 1e-10 * float(np.abs(system.A).max(initial=0.0))
        radius = integrator_radius(system.A, float(discrete))

        def lasts(pole: complex) -> bool:
            grows = abs(pole) > 1 - 1e-9 if discrete else pole.real >= -margin
            return grows or abs(pole - discrete) <= radius

        self.unstable, stable = split_modes(system, lasts)
        reach = self._gramian_root(stable.A, np.hstack([stable.B, stable.K]) * drivers)
        sight = self._gramian_root(stable.A.T, stable.C.T * outputs)
        left, values, right = np.linalg.svd(sight.T @ reach)
        self.values: Array = values
        kept = values > 1e-11 * values.max(initial=0.0)
        root = np.sqrt(values[kept])
        self._balanced = stable.projected(
            (sight @ left[:, kept] / root).T, reach @ right[kept].T / root
        )

    def reduced(self, order: int, match_gain: bool = False) -> Realisation:
        """At most ``order`` states. With ``match_gain`` the others settle at once, not vanish."""
        count, whole, unstable = order - self.unstable.order, self._balanced, self.unstable
        if count < 0:
            raise ArgumentError(
                f"order is {order}, but the model has {unstable.order} poles that are not stable "
                "and must all be kept"
            )
        kept = np.arange(whole.order) < count
        part = whole.with_states(kept)
        if match_gain and not kept.all():
            fast = self._discrete * np.eye(whole.order - count) - whole.A[count:, count:]
            driven = [whole.A[count:, :count], whole.B[count:], whole.drift[count:]]
            by_state, by_input, by_drift = (np.linalg.solve(fast, matrix) for matrix in driven)
            into, out = whole.A[:count, count:], whole.C[:, count:]
            A, B = part.A + into @ by_state, part.B + into @ by_input
            C, D = part.C + out @ by_state, part.D + out @ by_input
            part = replace(part, A=A, B=B, C=C, D=D, drift=part.drift + into @ by_drift)
        return replace(
            part,
            A=block_diag(unstable.A, part.A),
            B=np.vstack([unstable.B, part.B]),
            C=np.hstack([unstable.C, part.C]),
            K=np.vstack([unstable.K, part.K]),
            drift=np.concatenate([unstable.drift, part.drift]),
        )

    def _gramian_root(self, A: Array, B: Array) -> Array:
        size = np.abs(B).max(initial=0.0) or 1.0  # its square may be past the range of a float
        B = B / size
        if self._discrete or not len(A):
            gramian = solve_riccati(A, np.zeros_like(A), B @ B.T)
        else:
            gramian = solve_continuous_lyapunov(A, -B @ B.T)
        if not np.isfinite(gramian).all():
            raise ModelError(CLUSTERED)
        values, vectors = np.linalg.eigh(gramian)
        return np.asarray(vectors * np.sqrt(np.maximum(values, 0.0)) * size)
