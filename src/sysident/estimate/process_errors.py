"""One output's simulation error under a process model, with all that is linear solved for.

The gains, the offset and the initial conditions enter linearly, so the search sees only lags,
zeros and delays (variable projection).
"""

from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import solve_toeplitz

from sysident.data.preparation import Prepared, runs_mask
from sysident.estimate.process_paths import DELAY, TIME, ZERO, Drive, Paths, Structure
from sysident.numerics.arrays import Array, Indices, Mask
from sysident.numerics.own_terms import OwnTerms, Spans, ridge_solve

_STEP = 1e-5  # of a central difference


class Opening(NamedTuple):
    """How each stretch began.

    "steady": at rest, under its first input. "stepped": at rest, under another input, to be
    estimated. "moving": in any state; the first ``skipped`` samples, which answer to inputs from
    before the record, are left out.
    """

    kind: Literal["steady", "stepped", "moving"]
    skipped: int = 0


class OutputErrors:
    """One output and its inputs, to be fitted by any table of path parameters."""

    def __init__(self, prepared: Prepared, structure: Structure, output: int, offset: bool) -> None:
        self.prepared, self.structure, self.offset = prepared, structure, offset
        self.y, bounds = prepared.y[output], prepared.bounds
        self.own_level = offset and (prepared.steady or structure.integrator)
        self.length = int(np.ptp(bounds, axis=1).max())
        rest = prepared.u.take(bounds[:, 0], axis=1) * prepared.offset
        self.drive = Drive(prepared.u, bounds, rest, prepared.experiments[0].hold == "first")
        self._spans: dict[int, Spans] = {}

    def spans(self, skipped: int) -> Spans:
        """The measured samples, less the first ``skipped`` of each stretch."""
        if skipped not in self._spans:
            runs = self.prepared.bounds + np.array([skipped, 0])
            used = runs_mask(runs, len(self.y)) & ~np.isnan(self.y)
            self._spans[skipped] = Spans.of(runs[runs[:, 0] < runs[:, 1]], used)
        return self._spans[skipped]

    def by_stretch(self, values: np.ndarray) -> np.ndarray:
        """One of the ``values`` for each stretch, at each of its samples and those before it."""
        return values.repeat(np.diff(self.prepared.bounds[:, 1], prepend=0), axis=-1)

    @cached_property
    def age(self) -> Indices:
        """The samples since a stretch began; negative before it."""
        return np.asarray(np.arange(len(self.y)) - self.by_stretch(self.prepared.bounds[:, 0]))

    def responses(self, paths: Paths, drifting: bool, spare: int = 0) -> Array:
        """Each input's response at unit gain, above ``spare`` empty rows.

        An integrator at rest does not move; if ``drifting``, it integrates the whole input.
        """
        nu, out = len(paths.shifts), np.zeros((len(paths.shifts) + spare, len(self.y)))
        if not paths.integrator or drifting:
            rest = self.drive.rest
            out[:nu] = rest if rest.shape[1] == 1 else self.by_stretch(rest)
        if paths.integrator and drifting:
            out[:nu] *= self.age
        paths.add_responses(self.drive, np.arange(nu), np.ones(nu), out)
        return out


class Solution:
    """The least errors over the linear terms, which are zero at the samples not fitted.

    ``shared`` holds the offset or drift, if any. ``own`` holds each stretch's terms: those of each
    input's transients, and last its level if it has its own. ``columns`` holds what the gains and
    ``shared`` multiply, less all that the stretches' own terms can stand in for.
    """

    def __init__(self, output: OutputErrors, table: Array, opening: Opening) -> None:
        self.output, self.table, self.opening = output, table, opening
        structure, nu, moving = output.structure, len(table), opening.kind == "moving"
        self.spans, paths = output.spans(opening.skipped), structure.sampled(table)
        shared = output.offset and (moving if structure.integrator else not output.own_level)
        whole = output.responses(paths, moving, shared + 1)
        whole[nu:-1], whole[-1] = output.age if structure.integrator and shared else 1.0, output.y
        self._terms = self._own_terms(paths)
        own = self._terms.remove_from(whole)
        self.columns, self.errors = whole[:-1], whole[-1]
        gram = whole @ whole.T
        self._gram, weights = gram[:-1, :-1], ridge_solve(gram[:-1, :-1], gram[:-1, -1:])[:, 0]
        self.errors -= weights @ self.columns
        self.gains, self.shared = weights[:nu], weights[nu:]
        self.own = own[:, :, -1] - own[:, :, :-1] @ weights
        self.squares = float(self.errors @ self.errors) + 1e-26 * self.spans.rows

    @property
    def nuisance(self) -> int:
        """The number of linear terms beside the gains."""
        return len(self.shared) + self.own.size

    @property
    def measured_errors(self) -> Array:
        """The errors of the fitted samples alone."""
        return np.asarray(self.errors[self.spans.used])

    def _own_terms(self, paths: Paths) -> OwnTerms:
        output, nu, stepped = self.output, len(self.table), self.opening.kind == "stepped"
        self._each = each = output.structure.order if self.opening.kind == "moving" else 1 * stepped
        self._reach = paths.reach(stepped, output.length)
        reach = np.append(self._reach.repeat(each), [output.length] * output.own_level)
        terms = np.zeros((len(reach), int(reach.max(initial=0))))
        terms[nu * each :] = 1.0
        if each:
            transients = terms[: nu * each].reshape(nu, each, -1)
            paths.add_transients(stepped, self._reach, np.ones(nu), transients)
        return OwnTerms(terms, reach.astype(np.int64), self.spans)

    def slopes(self, free: Mask) -> Array:
        """The fitted output's derivatives by the ``free`` entries of the table, like `columns`."""
        output, each, (inputs, places) = self.output, self._each, np.nonzero(free)
        rows, reach = self.table[inputs], self._reach[inputs]
        steps = np.where(places == ZERO, _STEP * np.exp(rows[:, TIME]), _STEP)
        moves = steps[:, None] * (places[:, None] == np.arange(rows.shape[1]))
        # The response has a kink at each whole sample of delay. Its slope is that of the far side.
        shifts = np.ceil(rows[:, DELAY] + np.where(places == DELAY, 1e-9, -1e-9)).astype(np.int64)
        slopes = np.zeros((len(rows), len(output.y)))
        changes = np.zeros((len(rows), each, int(reach.max(initial=0)) if each else 0))
        for sign in (1.0, -1.0):
            paths, weights = output.structure.sampled(rows + sign * moves, shifts), sign / 2 / steps
            paths.add_responses(output.drive, inputs, weights * self.gains[inputs], slopes)
            if each:
                paths.add_transients(self.opening.kind == "stepped", reach, weights, changes)
        for k, j in enumerate(inputs.tolist() if each else []):
            own = -self.own[:, j * each : (j + 1) * each, None]
            self.spans.subtract(changes[k], reach[k].repeat(each), own, slopes[k : k + 1])
        self._terms.remove_from(slopes)
        return slopes

    def normal_equations(self, free: Mask) -> tuple[Array, Array]:
        """J'J and J'e for the ``free`` entries, with the linear terms following them (Kaufman)."""
        slopes = self.slopes(free)
        cross = self.columns @ slopes.T
        return slopes @ slopes.T - cross.T @ ridge_solve(self._gram, cross), -(slopes @ self.errors)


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
