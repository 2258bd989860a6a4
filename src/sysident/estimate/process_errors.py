"""One output's simulation error under a process model, with all that is linear solved for.

The gains, the offset and the initial conditions enter linearly, so the search sees only lags,
zeros and delays (variable projection).
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_toeplitz

from sysident.data.preparation import Prepared
from sysident.estimate.process_paths import Path, Paths, Structure
from sysident.numerics.arrays import Array, Indices


class Opening(NamedTuple):
    """How each stretch began.

    "steady": at rest, under its first input. "stepped": at rest, under another input, to be
    estimated. "moving": in any state; the first ``skipped`` samples, which answer to inputs from
    before the record, are left out.
    """

    kind: Literal["steady", "stepped", "moving"]
    skipped: int = 0


@dataclass(frozen=True)
class Solution:
    """``shared`` holds the offset or drift, if any. ``own`` holds the first stretch's terms: one
    for each input if it was "stepped", and last its level if it has its own.
    """

    errors: Array
    gains: Array
    shared: Array
    own: Array
    nuisance: int


class OutputErrors:
    """The errors of one output, for any table of path parameters."""

    def __init__(self, prepared: Prepared, structure: Structure, output: int, offset: bool) -> None:
        self.prepared, self.structure, self.offset = prepared, structure, offset
        self.paths, self.y = Paths(prepared, structure), prepared.y[output]
        self.own_level = offset and (prepared.steady or structure.integrator)
        self.age = self.paths.drives[0].age
        self._rows: dict[int, list[Indices]] = {}

    def stretches(self, skipped: int) -> list[Indices]:
        """The measured samples of each stretch that has any."""
        if skipped not in self._rows:
            measured = (self.age >= skipped) & ~np.isnan(self.y)
            found = [a + np.flatnonzero(measured[a:b]) for a, b in self.prepared.bounds.tolist()]
            self._rows[skipped] = [rows for rows in found if len(rows)]
        return self._rows[skipped]

    def solve(self, table: Array, opening: Opening, gains: Array | None = None) -> Solution:
        """The least errors over the linear terms, or over all of those but the given ``gains``."""
        paths = self.paths(table)
        columns, target = [path.output for path in paths], self.y
        if self.structure.integrator and opening.kind != "moving":  # at rest it does not drift
            pairs = zip(columns, self.paths.drives, strict=True)
            columns = [column - drive.rest * self.age for column, drive in pairs]
        if gains is not None:
            columns, target = [], target - gains @ columns
        count, columns = len(columns), columns + self._shared(opening)
        whole, terms = np.array([*columns, target]), self._own_terms(paths, opening)
        parts, firsts = [], []
        for rows in self.stretches(opening.skipped):
            part = whole.take(rows, axis=1)
            if len(terms):
                own = terms.take(self.age[rows] - opening.skipped, axis=1)
                firsts.append(_regress(own, part))
                part -= firsts[-1].T @ own
            parts.append(part)
        whole = np.hstack(parts)
        weights = _regress(whole[:-1], whole[-1:])[:, 0]
        first = firsts[0] @ np.append(-weights, 1.0) if firsts else np.zeros(0)
        nuisance = len(weights) - count + len(terms) * len(parts)
        errors = whole[-1] - weights @ whole[:-1]
        return Solution(errors, weights[:count], weights[count:], first, nuisance)

    def _shared(self, opening: Opening) -> list[Array]:
        if self.structure.integrator:
            return [self.age * 1.0] if self.offset and opening.kind == "moving" else []
        return [np.ones(len(self.y))] if self.offset and not self.own_level else []

    def _own_terms(self, paths: list[Path], opening: Opening) -> Array:
        """(terms, age): what each stretch has its own weights for."""
        terms: list[Array] = []
        if opening.kind == "stepped":
            terms = [path.step - (not self.structure.integrator) for path in paths]
        elif opening.kind == "moving":
            terms = [row for path in paths for row in path.transients.T]
        return np.array(terms + [np.ones(self.age.max() + 1)] * self.own_level)


def _regress(regressors: Array, targets: Array) -> Array:
    """Weights (regressors, targets) for signals in rows.

    A trace of ridge keeps the errors smooth in the parameters where two regressors coincide;
    dropping one by rank would make them jump.
    """
    if not len(regressors):
        return np.zeros((0, len(targets)))
    gram = regressors @ regressors.T
    gram.ravel()[:: len(gram) + 1] = gram.diagonal() * (1 + 1e-12) + 1e-100
    return np.asarray(lapack.dposv(gram, regressors @ targets.T)[1])


def noise_model(errors: Array) -> tuple[Array, float]:
    """The autoregression A(q) errors = e of least BIC, and the variance of e."""
    size = len(errors)
    lags = range(min(8, size // 10) + 1)
    moments = np.array([errors[k:] @ errors[: size - k] for k in lags]) / size
    moments[0] = moments[0] * (1 + 1e-9) + 1e-300
    fits = [(np.ones(1), float(moments[0]))]
    for order in (k for k in (1, 2, 4, 8) if k in lags):
        weights = solve_toeplitz(moments[:order], moments[1 : order + 1], check_finite=False)
        fits.append((np.append(1.0, -weights), moments[0] - weights @ moments[1 : order + 1]))
    return min(fits, key=lambda fit: size * np.log(fit[1]) + len(fit[0]) * np.log(size))


def slow_variance(errors: Array) -> float:
    """The variance of the white noise that would disturb a slow signal as much as these errors."""
    polynomial, variance = noise_model(errors)
    return float(max(variance / polynomial.sum() ** 2, np.mean(errors**2), 1e-18))
