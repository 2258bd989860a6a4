"""Match a structure to a black box by a similarity transform Q (Ljung 2019, eq. 37).

The residual [QA* - A(η)Q, QB* - B(η), C* - C(η)Q] is bilinear in (1, η) and (1, vec Q). It is
minimised locally, or globally through its sum-of-squares relaxation.
"""

import contextlib
import warnings

import numpy as np

from sysident.errors import LimitError, ModelError
from sysident.greybox.affine import AffineFamily
from sysident.greybox.trial import Evaluation, Objective, single_block
from sysident.numerics.arrays import Array
from sysident.numerics.linalg import solve_least_squares

LARGEST_MOMENT_MATRIX = 60


def bilinear_residual(family: AffineFamily) -> Array:
    """R (1 + k, residuals, 1 + n²), such that the residual is (1, η) · R · (1, vec Q)."""
    n, target = family.order, family.target
    members = np.concatenate([family.base[None], family.directions])
    # [[Q, 0], [0, I]] target - member [[Q, 0], [0, I]]
    tensor = np.zeros((*members.shape, 1 + n * n))
    tensor[:, :, n:, 0] = -members[:, :, n:]
    tensor[0, n:, :, 0] += target[n:]
    for i, j in np.ndindex(n, n):
        tensor[0, i, :, 1 + i * n + j] += target[j]
        tensor[:, :, j, 1 + i * n + j] -= members[:, :, i]
    return tensor.reshape(len(members), target.size, -1)


class SimilarityMatch(Objective):
    """The objective in η alone: Q is solved for at each point, and projected out of the slopes."""

    floor = 1e-24

    def __init__(self, family: AffineFamily) -> None:
        self._tensor, count = bilinear_residual(family), len(family.directions)
        self.lower, self.upper = np.full(count, -np.inf), np.full(count, np.inf)
        self.counts = np.array([float(self._tensor.shape[1])])

    def evaluate(self, vector: Array) -> Evaluation:
        linear = np.tensordot(np.append(1.0, vector), self._tensor, 1)
        transform = np.append(1.0, solve_least_squares(linear[:, 1:], -linear[:, 0])[0])

        def slopes() -> Array:
            direct = (self._tensor[1:] @ transform).T
            return np.asarray(
                (direct - linear[:, 1:] @ solve_least_squares(linear[:, 1:], direct)[0]).T
            )

        return single_block(vector, linear @ transform, slopes)


def sum_of_squares(family: AffineFamily) -> Array:
    """η from the moment relaxation in the basis (1, η) ⊗ (1, vec Q). It needs cvxpy."""
    outer, inner = 1 + len(family.directions), 1 + family.order**2
    size = outer * inner
    if size > LARGEST_MOMENT_MATRIX:
        raise LimitError(
            f"the sum-of-squares relaxation of {family.order} states and {outer - 1} free entries "
            f"has (1 + k)(1 + n²) = {size} moments, past the limit of {LARGEST_MOMENT_MATRIX}; "
            "use start='auto'"
        )
    try:
        import cvxpy
    except ImportError as error:
        raise ImportError("this start needs cvxpy: pip install 'sysident[sos]'") from error

    rows = bilinear_residual(family).transpose(1, 0, 2).reshape(-1, size)
    moments = cvxpy.Variable((size, size), PSD=True)
    blocks = [
        moments[i * inner : (i + 1) * inner, j * inner : (j + 1) * inner]
        for i in range(outer)
        for j in range(i)
    ]
    # η_i Q_a · η_j Q_b is one monomial with η_i Q_b · η_j Q_a, so each block is symmetric.
    constraints = [
        moments[0, 0] == 1,
        *(cvxpy.upper_tri(b - b.T) == 0 for b in blocks if inner > 1),
    ]
    cost = cvxpy.sum(cvxpy.multiply(rows.T @ rows + 1e-8 * np.eye(size), moments))
    with warnings.catch_warnings(), contextlib.suppress(cvxpy.SolverError):
        warnings.filterwarnings("ignore", "Solution may be inaccurate")  # enough for a start
        cvxpy.Problem(cvxpy.Minimize(cost), constraints).solve(solver="CLARABEL")
    if moments.value is None:
        raise ModelError("the solver failed on the sum-of-squares relaxation; use start='auto'")
    return np.asarray(moments.value[inner::inner, 0])
