"""The difference-of-convex start on the Hankel matrix (Ljung 2019, eqs. 42-44).

    Z = [ X   O     Õ    ]     O = [C(η); O_1; ..; O_(v-1)],  Õ = [O_1; ..; O_v]
        [ K   I     A(η) ]     K = [B(η), K_1, .., K_(v-1)],  K̃ = [K_1, .., K_v]
        [ K̃   A(η)  A2   ]

Z is affine in the unknowns ξ = (η, X, O_i, K_i, A2), and has rank n exactly when X is the
structure's Hankel matrix. Each outer step minimises |Y - X|² + λ(|Z|_* - <U_n V_n', Z>), where Y is
the black box's Hankel matrix and U_n, V_n are the leading singular vectors of the last Z.
"""

import numpy as np
from scipy import sparse

from sysident.greybox.affine import AffineFamily
from sysident.numerics.arrays import Array

WEIGHT = 0.1  # λ, and ADMM's ρ too
_OUTER_STEPS, _INNER_STEPS = 50, 20


class HankelLift:
    """Z = ``offset`` + ``lift`` ξ, flattened. The entries ``fitted`` of ξ are X, to match ``Y``."""

    def __init__(self, family: AffineFamily) -> None:
        n, count, target = family.order, len(family.directions), family.target
        self.order, self.count, blocks = n, count, n + 1
        ny, nu = target.shape[0] - n, target.shape[1] - n
        markov = [
            target[n:, :n] @ np.linalg.matrix_power(target[:n, :n], k) @ target[:n, n:]
            for k in range(2 * blocks - 1)
        ]
        self.Y = np.block([[markov[i + j] for j in range(blocks)] for i in range(blocks)]).ravel()
        # Lay Z out in the numbers of its sources: the structure's entries, 0, 1, the free unknowns.
        known = target.size + 2
        entries = np.arange(target.size).reshape(target.shape)
        shapes = [(blocks * ny, blocks * nu), (blocks * ny, n), (n, blocks * nu), (n, n)]
        edges = known + np.cumsum([0] + [rows * columns for rows, columns in shapes])
        X, seen, reached, square = (
            np.arange(edges[k], edges[k + 1]).reshape(shape) for k, shape in enumerate(shapes)
        )
        A, identity = entries[:n, :n], target.size + np.eye(n, dtype=int)
        sources = np.block(
            [
                [X, np.vstack([entries[n:, :n], seen[:-ny]]), seen],
                [np.hstack([entries[:n, n:], reached[:, :-nu]]), identity, A],
                [reached, A, square],
            ]
        )
        free, self.shape = edges[-1] - known, sources.shape
        structured = np.vstack([family.directions.reshape(count, -1).T, np.zeros((2, count))])
        structured[np.abs(structured) < 1e-12] = 0.0
        self.lift = sparse.block_diag([structured, sparse.eye(free)], format="csr")[sources.ravel()]
        self.offset = np.concatenate([family.base.ravel(), [0, 1], np.zeros(free)])[sources.ravel()]
        self.fitted = slice(count, count + X.size)
        self.unknowns = np.zeros(count + free)
        self._low_rank, self._dual = np.zeros(sources.size), np.zeros(sources.size)
        self._prepare_solver()

    def _prepare_solver(self) -> None:
        """ξ = ``_fixed`` + ``_solver`` (wanted Z), from block-diagonal normal equations."""
        gram, count = WEIGHT * (self.lift.T @ self.lift).tocsr(), self.count
        pull, diagonal = np.zeros(len(self.unknowns)), gram.diagonal()
        pull[self.fitted] = 2 * self.Y
        diagonal[self.fitted] += 2
        dense = np.linalg.pinv(gram[:count, :count].toarray(), rcond=1e-10)
        inverse = sparse.block_diag([dense, sparse.diags(1 / diagonal[count:])], format="csr")
        self._solver = (WEIGHT * inverse @ self.lift.T).tocsr()
        self._fixed = inverse @ pull - self._solver @ self.offset

    def convex_step(self, tangent: Array, steps: int = _INNER_STEPS) -> Array:
        """Z after ADMM on one convex problem, warm-started; ``tangent`` is U_n V_n', flattened."""
        for _ in range(steps):
            self.unknowns = self._fixed + self._solver @ (self._low_rank - self._dual + tangent)
            lifted = self.offset + self.lift @ self.unknowns
            shifted = (lifted + self._dual).reshape(self.shape)
            # Singular values shrink by λ/ρ = 1. Only those above it matter, so Z'Z will do.
            squares, right = np.linalg.eigh(shifted.T @ shifted)
            kept = 1 - 1 / np.sqrt(np.maximum(squares, 1.0))
            self._low_rank = (shifted @ (right * kept) @ right.T).ravel()
            self._dual += lifted - self._low_rank
        return np.asarray(lifted.reshape(self.shape))


def difference_of_convex(family: AffineFamily) -> Array:
    """The structure's coordinates η."""
    problem = HankelLift(family)
    tangent = np.zeros(len(problem.offset))
    for _ in range(_OUTER_STEPS):
        left, _, right = np.linalg.svd(problem.convex_step(tangent), full_matrices=False)
        tangent = (left[:, : family.order] @ right[: family.order]).ravel()
    return problem.unknowns[: problem.count]
