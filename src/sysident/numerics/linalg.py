"""Small dense problems, solved so that rank deficiency is an answer and not a crash."""

import numpy as np
from scipy.linalg import lapack

from sysident.numerics.arrays import Array, Complex

RANK_TOLERANCE = 1e-9  # on data scaled to unit size, smaller directions are rounding error


def solve_least_squares(
    matrix: Array, target: Array, tolerance: float = RANK_TOLERANCE
) -> tuple[Array, int]:
    """The minimum-norm minimiser of |matrix x - target|, and the matrix's numerical rank."""
    rows, columns = matrix.shape
    if rows == 0 or columns == 0 or target.size == 0:
        return np.zeros((columns, *target.shape[1:])), 0
    right = np.zeros((max(rows, columns), target.size // rows), order="F")
    right[:rows] = target.reshape(rows, -1)
    pivots = np.zeros(columns, dtype=np.int32)
    work = 64 * (2 * columns + right.shape[1] + 1)
    _, solution, _, rank, _ = lapack.dgelsy(matrix, right, pivots, tolerance, work, False, True)
    return solution[:columns].reshape(columns, *target.shape[1:]), int(rank)


def solve_normal(gram: Array, moment: Array) -> Array:
    """Normal equations: by Cholesky if its pivots are far from rank deficiency."""
    if moment.size:
        factor, solution, failed = lapack.dposv(gram, moment)
        pivots = factor.diagonal().tolist()
        if not failed and min(pivots) > 1e-4 * max(pivots):
            return np.asarray(solution)
    return solve_least_squares(gram, moment, 1e-13)[0]


def inverse_information(information: Array, tolerance: float = 1e-13) -> tuple[Array, int]:
    """A generalised inverse of a positive semi-definite matrix, and its rank.

    The diagonal is scaled to one first, so the parameters' units do not decide the rank.
    """
    scale = np.sqrt(np.maximum(np.diag(information), 0.0))
    scale[scale == 0] = 1.0
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    kept = values > tolerance * values.max(initial=0.0)
    root = vectors[:, kept] / np.sqrt(values[kept]) / scale[:, None]
    return root @ root.T, int(kept.sum())


def symmetric_power(matrix: Array, power: float, floor: float) -> Array:
    """A symmetric matrix to a power, with eigenvalues raised to ``floor`` first."""
    if len(matrix) == 1:
        return np.maximum(matrix, floor) ** power
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * np.maximum(values, floor) ** power) @ vectors.T)


def eigenvalues(matrix: Array) -> Complex:
    """Those of a finite matrix, without the checks that take NumPy longer than a small one does."""
    if matrix.size == 0:
        return np.zeros(0, dtype=complex)
    real, imaginary, *_ = lapack.dgeev(matrix, compute_vl=False, compute_vr=False)
    return np.asarray(real + 1j * imaginary)


def spectral_radius(matrix: Array) -> float:
    """The largest modulus of an eigenvalue; infinite if the matrix is not finite."""
    if matrix.size == 0:
        return 0.0
    if not np.isfinite(matrix).all():
        return float("inf")
    return float(max(np.abs(eigenvalues(matrix)).tolist()))


def orthonormal_basis(columns: Array) -> Array:
    """An orthonormal basis of the columns' span."""
    packed, _, reflectors, _, _ = lapack.dgeqp3(columns)
    diagonal = np.abs(np.diag(packed))
    rank = int(np.count_nonzero(diagonal > 1e-12 * diagonal[0]))
    if rank == 0:
        return columns[:, :0]
    return np.asarray(lapack.dorgqr(packed[:, :rank], reflectors[:rank])[0])
