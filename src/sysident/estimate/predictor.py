"""A state-space predictor on scaled data, and the directions in which a search may move it.

The predictor is x⁺ = Ā x + B̄ u + K y + f, ŷ = C x + D u + c, with Ā = A - KC and B̄ = B - KD.
For an observable model, every change that matters is a change of B̄, K, f, C, D or c, or an output
injection Ā += L C. These are the local coordinates of the search.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sysident.data.preparation import Prepared
from sysident.numerics.arrays import Array, Indices
from sysident.numerics.linalg import spectral_radius
from sysident.numerics.stability import MARGINAL, stable_matrix


@dataclass(frozen=True)
class Structure:
    """What is fitted. Without ``noise``, K is zero and the error is that of a simulation.

    ``radius`` bounds the poles of A, if given. The predictor's always stay inside the unit circle.
    """

    prepared: Prepared
    noise: bool
    feedthrough: bool
    radius: float | None = None

    @cached_property
    def groups(self) -> dict[int, Indices]:
        """The stretches of each length."""
        members: dict[int, list[int]] = {}
        for index, (start, stop) in enumerate(self.prepared.bounds.tolist()):
            members.setdefault(stop - start, []).append(index)
        return {length: np.array(indices) for length, indices in members.items()}

    def sizes(self, order: int) -> tuple[int, int]:
        """The number of signals that drive the state, and of those that enter each output."""
        ny, nu, offset = self.prepared.ny, self.prepared.nu, self.prepared.offset
        return ny + nu + ny * self.noise + offset, order * (ny > 1) + nu * self.feedthrough + offset

    def coordinates(self, order: int) -> int:
        """The length of a step in the search."""
        drivers, own = self.sizes(order)
        return order * drivers + own * self.prepared.ny

    def parameter_count(self, order: int) -> int:
        """The degrees of freedom, offsets and initial states included."""
        ny, nu, data = self.prepared.ny, self.prepared.nu, self.prepared
        count = order * (nu + ny + ny * self.noise) + ny * nu * self.feedthrough + ny * data.offset
        return count + order * len(data.bounds) * (not data.steady)


@dataclass(frozen=True)
class Predictor:
    """``matrix`` is [[Ā, K, B̄, f], [C, 0, D, c]], which acts on the state, the signals and 1."""

    matrix: Array
    order: int

    @classmethod
    def of(cls, system: Array, K: Array) -> Predictor:
        """From [x⁺; y] = system [x; u; 1] + [K; I] e."""
        order, ny = K.shape
        matrix = np.zeros((order + ny, system.shape[1] + ny))
        matrix[:, :order], matrix[:, order + ny :] = system[:, :order], system[:, order:]
        matrix[:order] -= K @ matrix[order:]
        matrix[:order, order : order + ny] = K
        return cls(matrix, order)

    def innovations_form(self) -> tuple[Array, Array]:
        """The inverse of `of`."""
        order, size = self.order, len(self.matrix)
        K = self.matrix[:order, order:size].copy()
        system = np.concatenate([self.matrix[:, :order], self.matrix[:, size:]], axis=1)
        system[:order] += K @ system[order:]
        return system, K

    def pole_radius(self) -> float:
        """The largest modulus of a pole of A."""
        return spectral_radius(self.innovations_form()[0][: self.order, : self.order])

    def grown(self, pole: float) -> Predictor:
        """The same predictor with one more state, which nothing drives yet."""
        n = self.order
        matrix = np.insert(np.insert(self.matrix, n, 0.0, axis=0), n, 0.0, axis=1)
        matrix[n, n], matrix[n + 1 :, n] = pole, 1.0
        return Predictor(matrix, n + 1)

    def fitted_to(self, structure: Structure) -> Predictor:
        """Without the parts that ``structure`` lacks, and stable."""
        system, K = self.innovations_form()
        system[self.order :, self.order : -1] *= structure.feedthrough
        system[:, -1] *= structure.prepared.offset
        return Predictor.of(system, K * structure.noise).held(structure.radius)

    def stepped(self, step: Array, structure: Structure, colour: Array) -> Predictor:
        """A step away. The outputs' own parameters are in units of ``colour``, a root of cov(e)."""
        n, ny, nu = self.order, structure.prepared.ny, structure.prepared.nu
        drivers = structure.sizes(n)[0]
        dynamic, direct = (
            step[: n * drivers].reshape(drivers, n).T,
            colour @ step[n * drivers :].reshape(ny, -1),
        )
        matrix, output = self.matrix.copy(), self.matrix[n:]
        matrix[:n, :n] += dynamic[:, :ny] @ output[:, :n]
        matrix[:n, n + ny : -1] += dynamic[:, ny : ny + nu]
        if structure.noise:  # this signal is y - ŷ
            gain = dynamic[:, ny + nu : 2 * ny + nu]
            matrix[:n] -= gain @ output
            matrix[:n, n : n + ny] += gain
        sensed = n * (ny > 1)
        matrix[n:, :sensed] += direct[:, :sensed]
        if structure.feedthrough:
            matrix[n:, n + ny : -1] += direct[:, sensed : sensed + nu]
        if structure.prepared.offset:
            matrix[:n, -1] += dynamic[:, -1]
            matrix[n:, -1] += direct[:, -1]
        return Predictor(matrix, n)

    def held(self, radius: float | None) -> Predictor:
        """With the poles of A moved inside ``radius``, and then the predictor's inside 1."""
        n, matrix = self.order, self.matrix.copy()
        if radius is not None and matrix[:n, n : len(matrix)].any():
            injection = matrix[:n, n : len(matrix)] @ matrix[n:, :n]
            matrix[:n, :n] = stable_matrix(matrix[:n, :n] + injection, radius) - injection
            radius = None
        # Without K the two sets of poles are one.
        matrix[:n, :n] = stable_matrix(matrix[:n, :n], min(radius or 1.0, MARGINAL))
        return Predictor(matrix, n)
