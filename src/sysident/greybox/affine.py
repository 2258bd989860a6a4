"""A linear structure as an affine family of scaled matrices, which the convex methods need."""

import numpy as np

from sysident.greybox.black_box import BlackBox
from sysident.greybox.linear_dynamics import system_matrices
from sysident.greybox.magnitudes import Magnitudes
from sysident.greybox.problem import Problem
from sysident.greybox.trial import Evaluation, single_block
from sysident.numerics.arrays import Array
from sysident.numerics.linalg import solve_least_squares, spectral_radius, symmetric_power


class AffineFamily:
    """[[A, B], [C, D]] = ``base`` + Σ η_i ``directions``[i], to be matched to ``target``.

    Entries such as -1/τ and β/τ are not affine in the physical parameters, so η are coordinates in
    the smallest affine set that holds the structure. Time is scaled by the black box's spectral
    radius, and the states so that the entries are of like size.
    """

    def __init__(self, problem: Problem, box: BlackBox, magnitudes: Magnitudes) -> None:
        self.problem, self.order = problem, len(box.A)
        n, typical = self.order, magnitudes.draw()
        rate = max(spectral_radius(box.A), 1 / problem.duration)
        self._columns = np.append(np.arange(n), n + box.inputs)
        self.target = _balanced(np.block([[box.A / rate, box.B / rate], [box.C, box.D]]), n)
        rng = np.random.default_rng(0)
        centre = magnitudes.signed(typical.theta)
        self._units = np.outer(
            np.append(1 / (rate * typical.states), 1 / problem.scale),
            np.append(typical.states, box.input_scale),
        )
        self._units *= _balancing(np.abs(self.matrices(centre)[0]), n)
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


class EntryMatch:
    """The objective that turns a member of the family back into physical parameters."""

    floor = 1e-24

    def __init__(self, family: AffineFamily, coordinates: Array) -> None:
        self._family, self._wanted = family, family.at(coordinates).ravel()
        equations = family.problem.equations
        self.lower, self.upper = equations.limits(equations.parameters)
        self.counts = np.array([float(len(self._wanted))])
        self._weights = 1 / (np.abs(self._wanted) + 1e-3)

    def evaluate(self, vector: Array) -> Evaluation:
        flat = self._family.matrices(vector).reshape(1 + len(vector), -1)
        errors = (flat[0] - self._wanted) * self._weights
        return single_block(vector, errors, lambda: flat[1:] * self._weights)


def _balancing(sizes: Array, order: int) -> Array:
    """Factors for the entries, from the state scaling that brings their logarithms nearest zero."""
    rows, columns = np.nonzero(np.isfinite(sizes) & (sizes > 0))
    effects = np.eye(sizes.shape[1], order)[columns] - np.eye(len(sizes), order)[rows]
    logs = solve_least_squares(effects, -np.log(sizes[rows, columns]))[0]
    return np.outer(
        np.exp(-np.eye(len(sizes), order) @ logs), np.exp(np.eye(sizes.shape[1], order) @ logs)
    )


def _balanced(matrix: Array, order: int) -> Array:
    """The realisation in which the first 2n steps reach and see every state equally well."""
    A, B, C = matrix[:order, :order], matrix[:order, order:], matrix[order:, :order]
    powers = [np.linalg.matrix_power(A, k) for k in range(2 * order)]
    reach, sight = np.hstack([one @ B for one in powers]), np.vstack([C @ one for one in powers])
    root = symmetric_power(reach @ reach.T, 0.5, 1e-10 * np.sum(reach**2) + 1e-300)
    gramian = root @ sight.T @ sight @ root
    T = root @ symmetric_power(gramian, -0.25, 1e-14 * np.trace(gramian) + 1e-300)
    return np.block(
        [[np.linalg.solve(T, A @ T), np.linalg.solve(T, B)], [C @ T, matrix[order:, order:]]]
    )
