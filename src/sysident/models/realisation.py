"""`Realisation`: the one internal form of every linear model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from sysident.errors import LimitError, ModelError, check_memory
from sysident.numerics.arrays import Array, Indices, Mask

MOST_STATES = 2000
LONGEST_DELAY = 10**8  # samples


@dataclass(frozen=True)
class Realisation:
    """x⁺ (or dx/dt) = A x + B z + K e + drift, y = C x + D z + e, in deviation variables.

    Each column of B and D is a tap: z_k is input ``source[k]`` of ``nu``, delayed by ``lag[k]``
    samples (or time units, in continuous time). A dead time therefore costs no states.
    The last ``noise_states`` states are reached by the noise alone.
    """

    A: Array
    B: Array
    C: Array
    D: Array
    K: Array
    drift: Array
    source: Indices
    lag: Array
    nu: int
    noise_states: int = 0

    @property
    def order(self) -> int:
        return len(self.A)

    @property
    def taps(self) -> Indices:
        """Rows of (input, lag in samples)."""
        return np.column_stack([self.source, np.rint(self.lag)]).astype(np.int64)

    @property
    def mixing(self) -> Array:
        """(taps, nu): B @ mixing adds up the taps of each input."""
        return np.eye(self.nu)[self.source]

    @property
    def reach(self) -> Indices:
        """The longest lag of each input, in samples."""
        reach = np.zeros(self.nu, dtype=np.int64)
        np.maximum.at(reach, self.source, self.taps[:, 1])
        return reach

    @property
    def shortest_lags(self) -> Array:
        """The dead time that all taps of each input share."""
        used = self.B.any(axis=0) | self.D.any(axis=0)
        lags = np.full(self.nu, np.inf)
        np.minimum.at(lags, self.source[used], self.lag[used])
        return np.where(np.isfinite(lags), lags, 0.0)

    def without_noise(self) -> Realisation:
        """The input-driven part alone."""
        kept = np.arange(self.order) < self.order - self.noise_states
        return replace(self.with_states(kept), K=np.zeros((int(kept.sum()), len(self.C))))

    def with_states(self, kept: Mask) -> Realisation:
        """Only the marked states."""
        A, B, C = self.A[kept][:, kept], self.B[kept], self.C[:, kept]
        return replace(self, A=A, B=B, C=C, K=self.K[kept], drift=self.drift[kept], noise_states=0)

    def projected(self, left: Array, right: Array) -> Realisation:
        """In the coordinates x = right ξ, ξ = left x."""
        A, B, C = left @ self.A @ right, left @ self.B, self.C @ right
        return replace(
            self, A=A, B=B, C=C, K=left @ self.K, drift=left @ self.drift, noise_states=0
        )

    def output(self, index: int) -> Realisation:
        """One output, with only the states that it depends on. K keeps all its columns."""
        seen, row = reached(self.A.T, self.C[index] != 0), slice(index, index + 1)
        return replace(self, C=self.C[row], D=self.D[row]).with_states(seen)

    def rescaled(self, scale: Array) -> Realisation:
        """In the coordinates x = scale ξ."""
        A, down = self.A * scale / scale[:, None], scale[:, None]
        B, K = self.B / down, self.K / down
        return replace(self, A=A, B=B, C=self.C * scale, K=K, drift=self.drift / scale)

    def absorbed(self, kept: Array | None = None) -> Realisation:
        """One tap for each input, at lag ``kept`` (zero by default); longer lags become states.

        The new states come last: for each input in turn, its past values, newest first.
        """
        kept = np.zeros(self.nu) if kept is None else kept
        extra = np.maximum(self.reach - kept.astype(np.int64), 0)
        order, size = self.order, self.order + int(extra.sum())
        if size > MOST_STATES:
            raise ModelError(
                f"holding the delays as states needs {size:,} of them, past the limit of "
                f"{MOST_STATES:,}; use a longer sample time"
            )
        firsts = order + np.cumsum(extra) - extra
        system = np.zeros((size + len(self.C), size + self.nu))
        rows = np.r_[:order, size : len(system)]
        system[rows, :order] = np.vstack([self.A, self.C])
        for j, (first, count) in enumerate(zip(firsts, extra, strict=True)):
            line = np.arange(first, first + count)
            system[line, np.append(size + j, line)[:count]] = 1.0
        for column, (j, lag) in zip(np.vstack([self.B, self.D]).T, self.taps, strict=True):
            age = lag - int(kept[j])
            system[rows, firsts[j] + age - 1 if age > 0 else size + j] += column
        return Realisation(
            system[:size, :size],
            system[:size, size:],
            system[size:, :size],
            system[size:, size:],
            np.pad(self.K, ((0, size - order), (0, 0))),
            np.pad(self.drift, (0, size - order)),
            np.arange(self.nu),
            kept,
            self.nu,
        )

    def response_at(self, points: np.ndarray, delays: np.ndarray) -> np.ndarray:
        """The transfer matrix (points, ny, nu) at complex ``points``, given each tap's factor."""
        check_memory("the response", 2.0 * len(points) * self.D.size, "use fewer frequencies")
        response = np.empty((len(points), *self.D.shape), dtype=complex)
        for k, point in enumerate(points):
            try:
                states = np.linalg.solve(point * np.eye(self.order) - self.A, self.B)
                response[k] = self.C @ states + self.D
            except np.linalg.LinAlgError:
                response[k] = np.nan  # exactly on a pole
        return np.asarray((response * delays[:, None, :]) @ self.mixing)


def check_delay(delay: Array, dt: float) -> None:
    """Refuse a dead time too long to count in samples."""
    if (longest := float(delay.max(initial=0.0))) > LONGEST_DELAY * dt:
        raise LimitError(
            f"a delay of {longest:g} is past the limit of {LONGEST_DELAY:,} samples of {dt:g}"
        )


def reached(A: Array, start: Mask) -> Mask:
    """The states in ``start``, and all that they drive through A."""
    while ((grown := start | A[:, start].any(axis=1)) != start).any():
        start = grown
    return start


def stack_outputs(parts: Sequence[Realisation]) -> Realisation:
    """Systems with the same inputs, side by side, with their outputs one after another."""
    return Realisation(
        block_diag(*(part.A for part in parts)),
        block_diag(*(part.B for part in parts)),
        block_diag(*(part.C for part in parts)),
        block_diag(*(part.D for part in parts)),
        np.vstack([part.K for part in parts]),
        np.concatenate([part.drift for part in parts]),
        np.concatenate([part.source for part in parts]),
        np.concatenate([part.lag for part in parts]),
        parts[0].nu,
    )


def delayed(
    A: Array, B: Array, C: Array, D: Array, K: Array, drift: Array, lags: Array
) -> Realisation:
    """A state-space system in which input j reaches output i after ``lags[i, j]``."""
    nu = B.shape[1]
    whole = Realisation(A, B, C, D, K, drift, np.arange(nu), lags[0], nu)
    if (lags == lags[0]).all():
        return whole
    return stack_outputs([replace(whole.output(i), lag=row) for i, row in enumerate(lags)])
