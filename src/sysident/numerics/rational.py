"""Fit stable rational functions with common poles to values on the imaginary axis.

Vector fitting (Gustavsen and Semlyen, 1999; relaxed as in Gustavsen, 2006) finds the poles, and
Levenberg-Marquardt polishes them. Both use partial fractions, never powers of s, so poles that
are decades apart do no harm.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from sysident.numerics.arrays import Array, Complex
from sysident.numerics.linalg import solve_least_squares
from sysident.numerics.optimiser import ResidualTrial, minimise

_RELOCATIONS = 12
_REACH = 1e6  # how far outside the band a pole may lie
_LEAST_DAMPING, _STEP = 1e-9, 1e-8


class Samples(NamedTuple):
    """``values`` (n, paths) at the points ``s``, with ``weights`` that are 0 where unknown.

    The function is zero at the real point ``root``, which may be infinite; or, with None, nowhere
    in particular.
    """

    s: Complex
    values: Complex
    weights: Array
    root: float | None

    @property
    def band(self) -> tuple[float, float]:
        """The range in which to place the first poles."""
        sizes = np.abs(self.s)
        sizes = sizes[(sizes > 0) & (sizes < 1e12 * np.median(sizes[sizes > 0]))]
        return float(sizes.min()), float(sizes.max())


class Sections(NamedTuple):
    """Denominators s + a, and s² + a s + b for each row (a, b) of ``pairs``. All are positive."""

    singles: Array
    pairs: Array

    @classmethod
    def from_poles(cls, poles: Complex, band: tuple[float, float]) -> Sections:
        """With unstable poles mirrored. Real ones are paired, so that they may turn complex."""
        sizes = np.clip(np.abs(poles), band[0] / _REACH, band[1] * _REACH)
        real, upper = np.sort(sizes[poles.imag == 0]), poles.imag > 0
        dampings = np.maximum(np.abs(np.cos(np.angle(poles[upper]))), _LEAST_DAMPING)
        twins = real[len(real) % 2 :].reshape(-1, 2)
        sums = np.append(2 * dampings * sizes[upper], twins.sum(axis=1))
        products = np.append(sizes[upper] ** 2, twins.prod(axis=1))
        return cls(real[: len(real) % 2], np.column_stack([sums, products]))

    def basis(self, s: Complex) -> Complex:
        """(n, order): the states (sI - A)⁻¹ b of `matrices`."""
        s, (a, b) = s[:, None], self.pairs.T
        shared = np.sqrt(b) / (s * (s + a) + b)
        paired = np.stack([np.sqrt(b) * shared, s * shared], axis=2).reshape(len(s), -1)
        return np.hstack([self.singles / (s + self.singles), paired])

    def matrices(self) -> tuple[Array, Array]:
        """A and b, block by block."""
        roots = np.sqrt(self.pairs[:, 1])
        blocks = [[[0, w], [-w, -a]] for a, w in zip(self.pairs[:, 0], roots, strict=True)]
        gains = np.append(self.singles, np.column_stack([0 * roots, roots]))
        return block_diag(np.diag(-self.singles), *blocks), gains


class Rational(NamedTuple):
    """residues' (sI - A)⁻¹ b + constants, for each path; and its ``values`` at the samples."""

    sections: Sections
    residues: Array
    constants: Array
    values: Complex
    converged: bool = True

    def errors(self, samples: Samples) -> Array:
        """The weighted errors' real and imaginary parts, as one vector."""
        return _real(samples.weights * (samples.values - self.values)).ravel()


def vector_fit(samples: Samples, order: int, known: Sections | None = None) -> Rational:
    """The best fit met while relocating poles that start across the band, or as ``known``."""
    low, high = samples.band
    spread = np.geomspace(low, high, order // 2 + 2)[1:-1]
    first = np.append(spread * (-0.01 + 1j), [-np.sqrt(low * high)] * (order % 2))
    best = with_residues(samples, known or Sections.from_poles(first, samples.band))
    sections, least, before = best.sections, np.inf, np.inf
    for _ in range(_RELOCATIONS):
        sections = _relocated(samples, sections)
        fit = with_residues(samples, sections)
        size = float(np.linalg.norm(fit.errors(samples)))
        if size < least:
            best, least = fit, size
        if abs(size - before) <= 1e-3 * size:
            break
        before = size
    return best


def polished(samples: Samples, fit: Rational, tolerance: float) -> Rational:
    """The least-squares fit nearby. The search is over logarithms, so the poles stay stable."""
    singles = len(fit.sections.singles)
    start = np.append(fit.sections.singles, fit.sections.pairs)

    def moved(theta: Array) -> Sections:
        sizes = start * np.exp(np.clip(theta, -12, 12))
        return Sections(sizes[:singles], sizes[singles:].reshape(-1, 2))

    def at(theta: Array) -> Rational:
        return with_residues(samples, moved(theta))

    def jacobian(theta: Array) -> Array:
        """Kaufman's: each pole's effect at fixed residues, less what the residues can take up."""
        columns, residues = _columns(samples, moved(theta))[0], at(theta).residues
        nearby = np.array([_columns(samples, moved(theta + step))[0] for step in steps])
        slopes = ((columns - nearby)[:, :, : len(residues)] / _STEP @ residues).T
        parts = []
        for slope, weights in zip(slopes, samples.weights.T[:, :, None], strict=True):
            basis, effects = _real(columns * weights), _real(slope * weights)
            parts.append(effects - basis @ _solved(basis, effects))
        return np.stack(parts, axis=1).reshape(-1, len(theta))

    steps = _STEP * np.eye(len(start))
    trial = ResidualTrial(np.zeros(len(start)), lambda theta: at(theta).errors(samples), jacobian)
    found = minimise(trial, iterations=60, tolerance=tolerance)
    return at(found.trial.theta)._replace(converged=found.converged)


def with_residues(samples: Samples, sections: Sections) -> Rational:
    """The least-squares fit with these poles."""
    columns, at_root = _columns(samples, sections)
    solved = np.column_stack(
        [
            _solved(_real(columns * weights[:, None]), _real(values * weights))
            for values, weights in zip(samples.values.T, samples.weights.T, strict=True)
        ]
    )
    residues = solved[: len(at_root)]
    constants = solved[-1] if samples.root is None else -at_root @ residues
    return Rational(sections, residues, constants, columns @ solved)


def _columns(samples: Samples, sections: Sections) -> tuple[Complex, Array]:
    """The functions of which a fit is a sum, and what was taken off them to give the root."""
    basis = sections.basis(samples.s)
    if samples.root is None:
        return np.column_stack([basis, np.ones(len(basis))]), np.zeros(basis.shape[1])
    if np.isinf(samples.root):
        return basis, np.zeros(basis.shape[1])
    at_root = sections.basis(np.array([samples.root + 0j]))[0].real
    return basis - at_root, at_root


def _relocated(samples: Samples, sections: Sections) -> Sections:
    """Fit σ G ≈ N, both over the present poles. The zeros of σ are better poles for G."""
    columns = _columns(samples, sections)[0]
    sigma = _columns(samples._replace(root=None), sections)[0]
    rows = []
    for values, weights in zip(samples.values.T, samples.weights.T, strict=True):
        both = _real(np.hstack([columns, values[:, None] * sigma]) * weights[:, None])
        rows.append(
            np.asarray(np.linalg.qr(both, mode="r"))[columns.shape[1] :, columns.shape[1] :]
        )
    # A mean of 1 for the real part of σ rules out σ = 0.
    size = np.linalg.norm(samples.weights * samples.values)
    matrix = np.vstack([*rows, size * sigma.real.mean(axis=0)])
    solved = _solved(matrix, np.append(np.zeros(len(matrix) - 1), size))
    A, b = sections.matrices()
    constant = np.copysign(max(abs(solved[-1]), 1e-10), solved[-1])
    zeros = np.linalg.eigvals(A - np.outer(b, solved[:-1]) / constant).astype(np.complex128)
    return Sections.from_poles(zeros, samples.band)


def _solved(matrix: Array, target: Array) -> Array:
    norms = np.maximum(np.abs(matrix).max(axis=0), 1e-300)
    return np.asarray((solve_least_squares(matrix / norms, target, 1e-13)[0].T / norms).T)


def _real(values: Complex) -> Array:
    return np.concatenate([values.real, values.imag])
