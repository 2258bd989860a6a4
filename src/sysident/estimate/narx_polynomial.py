"""Polynomial NARX models, with their terms chosen by forward selection."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import blas, lapack

from sysident.data.record import Experiments
from sysident.errors import ArgumentError, LimitError, check_count, check_flag
from sysident.estimate.narx_data import POOR, NarxData, error_covariance, normal_equations
from sysident.estimate.narx_selection import Selection
from sysident.models.base import announced
from sysident.models.narx_models import NARXModel
from sysident.models.report import make_report
from sysident.numerics.arrays import Array, Indices, Mask
from sysident.numerics.linalg import inverse_information, solve_least_squares
from sysident.numerics.narx_map import Map, monomials, polynomial_map
from sysident.numerics.optimiser import VARIANCE_FLOOR, minimise
from sysident.numerics.threads import single_threaded

MOST_CANDIDATES, MOST_TERMS, HIGHEST_DEGREE = 8000, 500, 10
_ROWS_PER_TERM = 4


class _Fit(NamedTuple):
    """A map on the scaled signals, the coefficients ``used``, their covariance and the errors'."""

    f: Map
    used: Mask
    covariance: Array
    errors: Array
    converged: bool = True
    refined: bool = False


def _checked_degree(degree: int | None, width: int) -> int:
    if degree is None:
        return 3 if math.comb(width + 3, 3) <= MOST_CANDIDATES else 2
    return check_count("degree", degree, 1, HIGHEST_DEGREE)


def _candidates(width: int, degree: int) -> Indices:
    """Every monomial up to the degree, the lowest degrees first."""
    count = math.comb(width + degree, degree)
    if count > MOST_CANDIDATES:
        raise LimitError(
            f"{width} regressors of degree {degree} give {count:,} candidate terms, past the limit "
            f"of {MOST_CANDIDATES:,}; lower na, nb or degree, or use kernel_narx"
        )
    by_degree = (
        itertools.combinations_with_replacement(range(width), d) for d in range(degree + 1)
    )
    terms = [term + (width,) * (degree - len(term)) for term in itertools.chain(*by_degree)]
    return np.array(terms, dtype=np.int64)


def _selections(data: NarxData, candidates: Indices) -> list[Selection]:
    """One for each output. They share the Gram matrix, which takes one pass over the data."""
    count = len(candidates)
    gram, cross = np.zeros((count, count), order="F"), np.zeros((data.ny, count))
    energies = np.zeros(data.ny)
    for z, y in data.chunks(data.rows, count):
        values = monomials(z, candidates)
        gram = blas.dsyrk(1.0, values.T, 1.0, gram, trans=1, lower=1, overwrite_c=1)
        cross += y @ values.T
        energies += np.square(y).sum(axis=1)
    gram = gram.T + np.tril(gram, -1)
    degrees = (candidates < data.width).sum(axis=1)
    rows = len(data.rows)
    return [
        Selection(gram, c, e or 1.0, rows, degrees) for c, e in zip(cross, energies, strict=True)
    ]


def _choose(data: NarxData, selection: Selection, allowed: int, terms: int | None) -> list[int]:
    """Linear terms enter first, so that a power never stands in for one of them."""
    start = [0] * data.prepared.offset
    most = min(MOST_TERMS, max(len(data.rows) // _ROWS_PER_TERM, data.width + 1))
    chosen = selection.forward(start, data.width + 1, most)
    chosen = selection.stepwise(chosen, allowed, most, len(start))
    if terms is None:
        return chosen or [0]
    wanted = terms + len(start)
    if len(chosen) < wanted:
        return selection.forward(chosen, allowed, wanted, fill=True)
    return selection.backward(chosen, len(start), wanted)


def _least_squares(
    data: NarxData,
    candidates: Indices,
    chosen: list[list[int]],
    fitted: list[list[int]] | None = None,
) -> _Fit:
    """By QR on the chosen terms, which regains the digits that the Gram matrix lost.

    With ``fitted``, the other chosen terms stay at zero.
    """
    union = np.unique(np.concatenate(chosen))
    terms, count, rows = candidates[union], len(union), len(data.rows)
    factor = np.zeros((count + data.ny,) * 2, order="F")
    for z, y in data.chunks(data.rows, len(factor)):
        block = np.concatenate([monomials(z, terms), y]).T
        factor = lapack.dtpqrt(0, min(16, len(factor)), factor, block, True, True)[0]
    used, free = (
        np.array([np.isin(union, own) for own in sets]) for sets in (chosen, fitted or chosen)
    )
    theta, spreads = np.zeros(used.shape), []
    for i, own in enumerate(used):
        columns = (factor[:, :count] * free[i])[:, own]
        spreads.append(solve_least_squares(columns, np.eye(len(factor)), 1e-13)[0])
        theta[i, own] = spreads[-1] @ factor[:, count + i]
    residuals = factor[:, count:] - factor[:, :count] @ theta.T
    errors, spread, owners = residuals.T @ residuals / rows, np.vstack(spreads), np.nonzero(used)[0]
    unbiased = errors * rows / max(rows - used.sum(axis=1).max(), 1)
    f = polynomial_map(data.taps, terms, theta)
    return _Fit(f, used, spread @ spread.T * unbiased[np.ix_(owners, owners)], errors)


class _FreeRun:
    """A trial of the simulation error, in the coefficients that a fit uses."""

    def __init__(self, data: NarxData, f: Map, used: Mask) -> None:
        self._data, self.f, self._used = data, f, used
        self.errors = data.simulation_errors(f, data.pieces)
        with np.errstate(over="ignore"):
            self._variance = float(np.square(self.errors).mean()) + VARIANCE_FLOOR
        self.loss = self.errors.size * math.log(self._variance)

    def normal_equations(self) -> tuple[Array, Array]:
        data, features = self._data, functools.partial(monomials, terms=self.f.terms)
        parts = (data.simulation_jacobian(self.f, p, features, self._used) for p in data.pieces)
        hessian, gradient = normal_equations(parts, self.errors.ravel())
        return hessian / self._variance, gradient / self._variance

    def moved(self, step: Array) -> _FreeRun:
        coefficients = self.f.coefficients.copy()
        coefficients[self._used] += step
        return _FreeRun(self._data, self.f._replace(coefficients=coefficients), self._used)


def _refined(data: NarxData, fit: _Fit) -> _Fit:
    """Minimise the simulation error, which sensor noise does not bias."""
    start = _FreeRun(data, fit.f, fit.used)
    best = minimise(start, iterations=100, tolerance=max(1e-4 * start.errors.size, 0.1))
    errors, covariance = best.trial.errors, inverse_information(best.trial.normal_equations()[0])[0]
    noise = error_covariance(errors)
    return _Fit(best.trial.f, fit.used, covariance, noise, best.converged, True)


def _best_fit(data: NarxData, candidates: Indices, terms: int | None, refine: bool) -> _Fit:
    """Least squares; refined on request, or if it diverges though the plant is stable."""
    selections = _selections(data, candidates)
    chosen = [_choose(data, selection, len(candidates), terms) for selection in selections]
    fit = _least_squares(data, candidates, chosen)
    if not data.prepared.nu:
        return fit
    if data.simulation_loss(fit.f) < POOR:
        return _refined(data, fit) if refine else fit
    # The search cannot start from a model that diverges, so it starts from the linear terms alone.
    linear = [[k for k in own if k <= data.width] or own[:1] for own in chosen]
    start = _least_squares(data, candidates, chosen, linear)
    return _refined(data, start) if data.simulation_loss(start.f) < POOR else fit


@single_threaded
def narx(
    data: Experiments,
    na: ArrayLike = 3,
    nb: ArrayLike = 3,
    nk: ArrayLike = 1,
    degree: int | None = None,
    *,
    terms: int | None = None,
    refine: bool = False,
    offset: bool = True,
) -> NARXModel:
    """Fit y(t) = a polynomial in ``na`` lags of each output and ``nb`` of each input from ``nk``.

    Terms up to ``degree`` enter by orthogonal forward selection (FROLS) and leave by backward
    elimination, until the extended BIC is least; or ``terms`` fixes their number for each output.
    ``refine`` then minimises the simulation error, which suits noise in the sensor; it also runs
    unasked if the model of a stable plant would otherwise diverge on its own data. The polynomial
    is in deviations from the signals' means; ``offset=False`` uses the signals themselves.
    The default ``degree`` is 3, or 2 if there are more than 34 regressors.

    >>> import sysident as si
    >>> u, y = np.random.default_rng(0).uniform(-1, 1, 200), np.zeros(200)
    >>> for t in range(1, 200):
    ...     y[t] = 0.5 * y[t - 1] + u[t - 1] ** 3
    >>> narx(si.Data(y=y, u=u), offset=False).equations()
    ['y(t) = 0.5 y(t-1) + 1 u(t-1)^3']
    """
    terms = None if terms is None else check_count("terms", terms, 1, MOST_TERMS)
    lagged = NarxData(data, na, nb, nk, offset)
    degree = _checked_degree(degree, lagged.width)
    prepared, candidates = lagged.prepared, _candidates(lagged.width, degree)
    if terms is not None and terms >= len(candidates):
        raise ArgumentError(
            f"terms is {terms}, but there are only {len(candidates) - 1} candidates"
        )
    prepared.require_rows(len(lagged.rows), (terms or 0) + 1)
    fit = _best_fit(lagged, candidates, terms, check_flag("refine", refine))
    loss = lagged.simulation_loss(fit.f)
    scales = prepared.scale[: lagged.ny, None]
    coefficients = fit.f.coefficients * scales
    coefficients[:, 0] += prepared.centre[: lagged.ny]
    factors, kept = (fit.used * scales)[fit.used], (coefficients != 0)[fit.used]
    report = make_report(
        prepared,
        "polynomial NARX" + ", refined on simulation error" * fit.refined,
        fit.errors,
        len(lagged.rows),
        int(fit.used.sum()),
        converged=fit.converged,
        covariance=(fit.covariance * np.outer(factors, factors))[np.ix_(kept, kept)],
        warnings=lagged.doubts(loss, curved=degree > 1),
        details={"candidates": len(candidates), "simulation_loss": loss},
    )
    settings = lagged.settings(fit.f)
    return announced(
        NARXModel(monomials=fit.f.terms, coefficients=coefficients, report=report, **settings)
    )
