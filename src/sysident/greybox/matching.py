"""Polynomial matching: make the structure's transfer function that of the black box."""

import numpy as np

from sysident.greybox.black_box import BlackBox
from sysident.greybox.linear_dynamics import system_matrices
from sysident.greybox.problem import Problem
from sysident.greybox.trial import Evaluation, Objective, single_block
from sysident.numerics.arrays import Array, Complex

_POLE_WEIGHT = 0.3


class PolynomialMatch(Objective):
    """With ρ = det(sI - A(θ))/det(sI - A*) at some frequencies, the errors [W(ρG - G*), w(ρ - 1)].

    With ``common`` they are Wρ(G - G*), which leaves the poles to follow from the response. Both
    are polynomial in the matrices' entries, so they have no poles and need no stability. W is
    |G*| to the power ``-flatten``.
    """

    floor = 1e-24

    def __init__(self, problem: Problem, box: BlackBox, common: bool, flatten: float) -> None:
        self._system, self._common, self._order = problem.system, common, len(box.A)
        self.lower, self.upper = problem.equations.limits()
        self._columns = np.append(np.arange(self._order), self._order + box.inputs)
        self._units = np.outer(
            np.append(np.ones(self._order), 1 / problem.scale),
            np.append(np.ones(self._order), box.input_scale),
        )
        rates = np.abs(np.linalg.eigvals(box.A))
        highest = np.clip(2 * rates.max(), 30 / problem.duration, 2.5 / problem.dt)
        lowest = min(max(rates.min() / 2, 2 / problem.duration), highest / 10)
        # Just off the imaginary axis, a sharp resonance cannot dominate.
        points = (0.05 + 1j) * np.geomspace(lowest, highest, max(12, 2 * self._order + 2))
        self._points = points[:, None, None] * np.eye(self._order)
        self._pencil = self._points - box.A
        self._target = box.C @ np.linalg.solve(self._pencil, box.B[None]) + box.D
        self._phase, self._log_size = np.linalg.slogdet(self._pencil)
        sizes = np.linalg.norm(self._target, axis=2, keepdims=True)
        sizes = sizes + 1e-6 * sizes.max() + 1e-300
        self._weights = sizes**-flatten
        self._weights /= np.sqrt(np.mean((self._weights * sizes) ** 2, axis=0))
        self.counts = np.array([2.0 * self._target.size])

    def evaluate(self, vector: Array) -> Evaluation:
        n = self._order
        matrices = system_matrices(self._system, vector)[:, :, self._columns] * self._units
        M, slopes = matrices[0], matrices[1:]
        pencil = self._points - M[:n, :n]
        phase, log_size = np.linalg.slogdet(pencil)
        if not np.isfinite(log_size).all():
            return single_block(vector, np.array([np.inf]), lambda: vector)
        ratio = (phase / self._phase * np.exp(log_size - self._log_size))[:, None, None]
        resolvent = np.linalg.inv(pencil)
        right = resolvent @ M[:n, n:]
        response = M[n:, :n] @ right + M[n:, n:]
        scaled = response - self._target if self._common else response
        miss = ratio * scaled - (0 if self._common else self._target)

        def derivatives() -> Array:
            count, (ny, nu) = len(right), response.shape[1:]
            left = np.concatenate(
                [M[n:, :n] @ resolvent, np.tile(np.eye(ny), (count, 1, 1))], axis=2
            )
            whole = np.concatenate([right, np.tile(np.eye(nu), (count, 1, 1))], axis=1)
            pairs = np.einsum("fyi,fju->ijfyu", left, whole).reshape(M.size, -1)
            moved = (slopes.reshape(len(vector), -1) @ pairs).reshape(len(vector), *response.shape)
            traces = slopes[:, :n, :n].reshape(len(vector), -1) @ resolvent.T.reshape(n * n, count)
            growth = -traces[:, :, None, None] * ratio
            return self._stacked(growth * scaled + ratio * moved, growth)

        return single_block(vector, self._stacked(miss[None], ratio[None] - 1)[0], derivatives)

    def _stacked(self, responses: Complex, ratios: Complex) -> Array:
        """Complex errors, or their slopes, as rows of real numbers."""
        parts = [responses * self._weights] + [ratios * _POLE_WEIGHT] * (not self._common)
        return np.hstack([part.reshape(len(part), -1) for part in parts]).view(np.float64)
