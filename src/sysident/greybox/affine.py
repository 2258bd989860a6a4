"""A linear structure as an affine family of scaled matrices, which the convex methods need."""

import numpy as np

from sysident.greybox.black_box import BlackBox
from sysident.greybox.linear_dynamics import system_matrices
from sysident.greybox.magnitudes import Magnitudes
from sysident.greybox.problem import Problem
from sysident.greybox.trial import Evaluation, Objective, single_block
from sysident.numerics.arrays import Array
from sysident.numerics.linalg import spectral_radius, symmetric_power

_HANKEL_NORM = 2.0


class AffineFamily:
    """[[A, B], [C, D]] = ``base`` + Σ η_i ``directions``[i], to be matched to ``target``.

    Entries such as -1/τ and β/τ are not affine in the physical parameters, so η are coordinates in
    the smallest affine set that holds the structure. Time is scaled by the black box's spectral
    radius, the outputs by its Hankel matrix, and the states so that the entries are of like size.
    """

    def __init__(self, problem: Problem, box: BlackBox, magnitudes: Magnitudes) -> None:
        self.problem, self.order = problem, len(box.A)
        n, typical = self.order, magnitudes.draw()
        rate = max(spectral_radius(box.A), 1 / problem.duration)
        self._columns = np.append(np.arange(n), n + box.inputs)
        target = np.block([[box.A / rate, box.B / rate], [box.C, box.D]])
        reach, sight = _reach_and_sight(target, n)
        gain = _HANKEL_NORM / (np.linalg.norm(sight @ reach) or 1.0)
        target[n:] *= gain
        self.target = _balanced(target, n)
        rng = np.random.default_rng(0)
        centre = magnitudes.signed(typical.theta)
        self._units = np.outer(
            np.append(1 / (rate * typical.states), gain / problem.scale),
            np.append(typical.states, box.input_scale),
        )
        # Entries that are only guessed count for little beside those that are known.
        matrix, *moves = self.matrices(centre)
        self._units *= _balancing(matrix * np.where(np.any(moves, axis=0), 0.15, 1.0), n)
        self.base = np.nan_to_num(self.matrices(centre)[0], posinf=0.0, neginf=0.0)
        draws = 2 if problem.system.is_affine else 2 + self.base.size // max(problem.count, 1)
        nearby = centre * np.exp(0.5 * rng.normal(size=(draws, problem.count)))
        slopes = np.vstack([self.matrices(one)[1:].reshape(-1, self.base.size) for one in nearby])
        sizes = np.linalg.norm(slopes, axis=1)
        usable = np.isfinite(sizes) & (sizes > 0)
        _, values, rows = np.linalg.svd(slopes[usable] / sizes[usable, None], full_matrices=False)
        self.directions = rows[values > 1e-9].reshape(-1, *self.base.shape)
        self.base = self.at(-self.coordinates(2 * self.base))

    def matrices(self, theta: Array) -> Array:
        """The scaled matrix at some physical parameters, followed by its slopes."""
        return np.asarray(
            system_matrices(self.problem.system, theta)[:, :, self._columns] * self._units
        )

    def at(self, coordinates: Array) -> Array:
        """The member of the family at η."""
        return np.asarray(self.base + np.tensordot(coordinates, self.directions, 1))

    def coordinates(self, matrix: Array) -> Array:
        """The η of the member nearest to a matrix."""
        return np.asarray(np.tensordot(self.directions, matrix - self.base, 2))


class EntryMatch(Objective):
    """The objective that turns a member of the family back into physical parameters."""

    floor = 1e-24

    def __init__(self, family: AffineFamily, coordinates: Array) -> None:
        self._family, self._wanted = family, family.at(coordinates).ravel()
        self.lower, self.upper = family.problem.equations.limits()
        self.counts = np.array([float(len(self._wanted))])
        self._weights = 1 / (np.abs(self._wanted) + 1e-3)

    def evaluate(self, vector: Array) -> Evaluation:
        flat = self._family.matrices(vector).reshape(1 + len(vector), -1)
        errors = (flat[0] - self._wanted) * self._weights
        return single_block(vector, errors, lambda: flat[1:] * self._weights)


def _balancing(matrix: Array, order: int) -> Array:
    """Factors for the entries, from Osborne's scaling: each state's row as long as its column."""
    squares = np.nan_to_num(matrix**2, posinf=0.0)
    squares[range(order), range(order)] = 0.0
    factors = np.ones(matrix.shape)
    for state in list(range(order)) * 10:
        current = squares * factors**2
        row, column = current[state].sum(), current[:, state].sum()
        if row > 0 and column > 0:
            factors[state] /= (row / column) ** 0.25
            factors[:, state] *= (row / column) ** 0.25
    return factors


def _reach_and_sight(matrix: Array, order: int) -> tuple[Array, Array]:
    """The controllability and observability matrices, of n + 1 blocks."""
    A, B, C = matrix[:order, :order], matrix[:order, order:], matrix[order:, :order]
    powers = [np.linalg.matrix_power(A, k) for k in range(order + 1)]
    return np.hstack([one @ B for one in powers]), np.vstack([C @ one for one in powers])


def _balanced(matrix: Array, order: int) -> Array:
    """The realisation in which the first steps reach and see every state equally well."""
    A, B, C = matrix[:order, :order], matrix[:order, order:], matrix[order:, :order]
    reach, sight = _reach_and_sight(matrix, order)
    root = symmetric_power(reach @ reach.T, 0.5, 1e-10 * np.sum(reach**2) + 1e-300)
    gramian = root @ sight.T @ sight @ root
    T = root @ symmetric_power(gramian, -0.25, 1e-14 * np.trace(gramian) + 1e-300)
    return np.block(
        [[np.linalg.solve(T, A @ T), np.linalg.solve(T, B)], [C @ T, matrix[order:, order:]]]
    )
