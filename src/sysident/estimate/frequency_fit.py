"""`fit_frequency_response`: a stable model from measured gains and phases."""

import contextlib
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sysident.errors import (
    ArgumentError,
    DataError,
    ModelError,
    check_count,
    check_flag,
    check_memory,
    check_option,
)
from sysident.models.base import announced
from sysident.models.frequency_data import FrequencyResponse
from sysident.models.linear import LinearModel
from sysident.models.report import Report, criteria
from sysident.models.statespace import StateSpace
from sysident.numerics.arrays import Array, Complex, broadcast, dense
from sysident.numerics.rational import Rational, Samples, polished, vector_fit
from sysident.numerics.threads import single_threaded

HIGHEST_ORDER, HIGHEST_SOUGHT = 60, 30
_PATIENCE = 4  # orders tried beyond the best so far
_EXACT = 1e-6
_POOR = 0.2


class _Problem(NamedTuple):
    """``shares`` is how much of an independent measurement each value is."""

    measured: FrequencyResponse
    values: Complex
    errors: Array
    shares: Array

    @property
    def independent(self) -> float:
        """The number of independent real measurements."""
        return 2 * float(self.shares.sum())

    def samples(self, delay: Array, feedthrough: bool) -> Samples:
        """Sampled responses are fitted in s = (z - 1)/(z + 1), where z = ∞ becomes s = 1."""
        w, dt = self.measured.w, self.measured.dt
        weights = np.sqrt(self.shares) / self.errors
        return Samples(
            np.asarray(1j * (w if dt is None else np.tan(np.minimum(w * dt, np.pi) / 2))),
            self.values * np.exp(1j * np.outer(w, delay)),
            weights / np.sqrt(np.mean(np.abs(weights * self.values) ** 2)),
            None if feedthrough else np.inf if dt is None else 1.0,
        )


class _Candidate(NamedTuple):
    """``misfit`` is the weighted error as a share of the weighted response."""

    fit: Rational
    samples: Samples
    delay: Array
    misfit: float
    parameters: int
    bic: float

    @property
    def order(self) -> int:
        return len(self.fit.residues)


@single_threaded
def fit_frequency_response(
    response: FrequencyResponse,
    order: int | None = None,
    *,
    feedthrough: bool | None = None,
    delay: ArrayLike | Literal["estimate"] = 0.0,
) -> LinearModel:
    """The stable G with ``order`` poles, shared by all paths, that minimises Σ|G - measured|²/σ².

    σ is the response's ``standard_error``. Without one, σ² is |G|² plus a noise floor that the
    residuals decide. BIC chooses ``order`` and ``feedthrough`` unless they are given. ``delay`` is
    a known dead time, or "estimate" for one that all paths share.

    A continuous response gives a `TransferFunction`, and a sampled one a `Polynomial`. Several
    paths, or poles that coefficients cannot hold, give a `StateSpace`.

    >>> w = np.geomspace(0.01, 100, 50)
    >>> model = fit_frequency_response(FrequencyResponse(w, 2 / (10j * w + 1)))
    >>> model.den.round(6).tolist(), model.dc_gain().round(6).item()
    ([1.0, 0.1], 2.0)
    """
    problem = _problem(response)
    orders = _orders(problem, order)
    forms = [False, True] if feedthrough is None else [check_flag("feedthrough", feedthrough)]
    known = _known_delay(response, delay)
    best = _search(problem, orders, forms, known)
    if response.standard_error is None and best.misfit > _EXACT:
        problem = problem._replace(errors=_noise_levels(best))
        best = _search(problem, orders, forms, known)
    model = _state_space(best, response, _report(best, problem))
    with contextlib.suppress(ModelError):
        if model.ny == model.nu == 1:
            model = model.to_polynomial() if model.dt else model.to_transfer_function()
    return announced(model)


def _problem(response: FrequencyResponse) -> _Problem:
    if not isinstance(response, FrequencyResponse):
        raise ArgumentError(
            f"response is a {type(response).__name__}; pass sysident.FrequencyResponse(w, gains) "
            "or sysident.spectral_estimate(data)"
        )
    flat = (len(response.w), -1)
    if not response.response.size or not response.w.any():
        raise DataError("the response has no input, or no frequency above 0")
    values = response.response.reshape(flat)
    given = response.standard_error
    errors = np.abs(values) if given is None else given.reshape(flat)
    known = ~np.isnan(values + errors)
    values = np.where(known, values, 0)
    peaks = np.abs(values).max(axis=0)
    if not peaks.any() or not known.any(axis=0).all():
        raise DataError("the response is zero everywhere, or has a path with no known value")
    # An exact zero must not take all the weight.
    errors = np.where(known & (errors > 0), errors, np.inf)
    least = np.where(np.isfinite(errors).any(axis=0), errors.min(axis=0), peaks.max())
    shares = known.astype(np.float64)
    if response.bandwidth is not None and len(response.w) > 1:
        steps = np.diff(response.w)
        spacing = np.minimum(np.append(steps[0], steps), np.append(steps, steps[-1]))[:, None]
        widths = response.bandwidth.reshape(flat)
        shares *= np.divide(spacing, widths, out=np.ones(known.shape), where=widths > spacing)
    return _Problem(response, values, np.where(np.isinf(errors), least, errors), shares)


def _orders(problem: _Problem, order: int | None) -> range:
    points = min(len(np.unique(problem.measured.w[shares > 0])) for shares in problem.shares.T)
    if order is None:
        orders = range(
            1, max(min(HIGHEST_SOUGHT, int(problem.independent) // 4, points // 2), 1) + 1
        )
    else:
        orders = range(check_count("order", order, 1, HIGHEST_ORDER), order + 1)
    if points <= orders[0]:
        raise DataError(
            f"too few frequencies: order {orders[0]} needs {orders[0] + 1}, but {points} are "
            "known; measure more, or lower the order"
        )
    check_memory("the fit", 8.0 * problem.values.size * orders[-1], "keep fewer frequencies")
    return orders


def _known_delay(response: FrequencyResponse, delay: ArrayLike) -> Array | None:
    if isinstance(delay, str):
        check_option("delay", delay, ("estimate",))
        return None
    delays = broadcast("delay", delay, response.response.shape[1:]).ravel()
    if (delays < 0).any():
        raise ArgumentError(f"delay is {delay!r}; pass times of at least 0, or 'estimate'")
    return delays


def _search(problem: _Problem, orders: range, forms: list[bool], delay: Array | None) -> _Candidate:
    tried: list[_Candidate] = []
    for order in orders:
        for feedthrough in forms:
            lag = _best_delay(problem, order, feedthrough) if delay is None else delay
            samples = problem.samples(lag, feedthrough)
            tried.append(_scored(problem, samples, lag, vector_fit(samples, order), 0.5))
        best = min(tried, key=lambda candidate: candidate.bic)
        # While most of the response is unexplained, the next mode may still be waiting.
        patience = _PATIENCE * (1 + (best.misfit > _POOR))
        if best.misfit <= _EXACT or order >= best.order + patience:
            break
    return _scored(problem, best.samples, best.delay, best.fit, 1e-4)


def _scored(
    problem: _Problem, samples: Samples, delay: Array, fit: Rational, tolerance: float
) -> _Candidate:
    def misfit(fit: Rational) -> float:
        return float(np.linalg.norm(fit.errors(samples)) / np.sqrt(samples.values.size))

    if misfit(fit) > 1e-6 * _EXACT:
        fit = polished(samples, fit, tolerance)
    size = max(misfit(fit), _EXACT)
    parameters = len(fit.residues) + fit.residues.size + len(fit.constants) * (samples.root is None)
    bic = problem.independent * 2 * np.log(size) + parameters * np.log(max(problem.independent, 8))
    return _Candidate(fit, samples, delay, size, parameters, float(bic))


def _best_delay(problem: _Problem, order: int, feedthrough: bool) -> Array:
    """Scan about the delay that the phase shows, which the poles and zeros leave in doubt."""
    from scipy.optimize import minimize_scalar

    measured, ones = problem.measured, np.ones(problem.values.shape[1])

    def misfit(delay: float) -> float:
        samples = problem.samples(delay * ones, feedthrough)
        return float(np.sum(vector_fit(samples, order).errors(samples) ** 2))

    centre, doubt = _phase_delay(problem)
    reach = (order + 1) * doubt
    grid = np.linspace(max(centre - reach, 0), max(centre, 0) + reach / 2, 8 * order + 9)
    if measured.dt is not None:
        return ones * float(min(np.unique(np.round(grid / measured.dt)) * measured.dt, key=misfit))
    place = int(np.argmin([misfit(delay) for delay in grid]))
    bounds = grid[max(place - 1, 0)], grid[min(place + 1, len(grid) - 1)]
    found = minimize_scalar(misfit, bounds=bounds, options={"xatol": 1e-10 * reach}).x
    return ones * min(float(grid[place]), float(found), key=misfit)


def _phase_delay(problem: _Problem) -> tuple[float, float]:
    """The delay that would give all the phase lag of the clearest path, and a quarter turn's.

    The phase is followed by its slope so far, since a delay may turn it fully between two points.
    """
    clear = np.abs(problem.values) * (problem.shares > 0) >= problem.errors
    if problem.measured.standard_error is not None:
        clear &= np.abs(problem.values) > 3 * problem.errors
    path = int(np.argmax(clear.sum(axis=0)))
    kept = clear[:, path] & (problem.measured.w > 0)
    w, angles = problem.measured.w[kept], np.angle(problem.values[kept, path])
    if len(np.unique(w)) < 3:
        raise DataError("too few frequencies stand clear of the noise to estimate a delay")
    lag = 0.0
    for before, now, angle in zip(w, w[1:], angles[0] - angles[1:], strict=False):
        expected = lag + max(lag - np.pi, 0) * (now - before) / before
        lag = angle + 2 * np.pi * np.round((expected - angle) / (2 * np.pi))
    return float(lag / w[-1]), float(np.pi / 2 / w[-1])


def _noise_levels(best: _Candidate) -> Array:
    """√(|G|² + floor²) for each path, at the likeliest size and floor given the residuals."""
    levels = []
    for fitted, values, weights in zip(
        best.fit.values.T, best.samples.values.T, best.samples.weights.T, strict=True
    ):
        known, sizes = weights > 0, np.abs(fitted)
        top = sizes.max() or 1.0
        floors = np.geomspace(max(sizes.min(), 1e-14 * top) / 10, 10 * top, 40)
        variances = sizes**2 + floors[:, None] ** 2
        squares = np.abs(values - fitted)[known] ** 2 + (1e-15 * top) ** 2
        variances *= np.mean(squares / variances[:, known], axis=1, keepdims=True)
        levels.append(np.sqrt(variances[np.argmin(np.log(variances[:, known]).sum(axis=1))]))
    return np.column_stack(levels)


def _state_space(best: _Candidate, measured: FrequencyResponse, report: Report) -> LinearModel:
    """One copy of the poles for each input or for each output, whichever are fewer."""
    (_, ny, nu), (A, b) = measured.response.shape, best.fit.sections.matrices()
    residues, D = best.fit.residues, best.fit.constants
    if measured.dt is not None:
        inverse = np.linalg.inv(np.eye(len(A)) - A)
        D = (D + residues.T @ inverse @ b) * (best.samples.root is None)
        A, b, residues = inverse + inverse @ A, 2 * inverse @ b, inverse.T @ residues
    gains = residues.T.reshape(ny, nu, -1)
    labels = {name: getattr(measured, name) for name in ("inputs", "outputs", "units", "time_unit")}
    copies = np.eye(min(nu, ny))
    if nu <= ny:
        B, C = dense(np.kron(copies, b).T), dense(gains.reshape(ny, -1))
    else:
        A, B, C = A.T, gains.swapaxes(1, 2).reshape(-1, nu), dense(np.kron(copies, b))
    A, D, delay = dense(np.kron(copies, A)), D.reshape(ny, nu), best.delay.reshape(ny, nu)
    return StateSpace(A, B, C, D, measured.dt, delay=delay, report=report, **labels)


def _report(best: _Candidate, problem: _Problem) -> Report:
    measured, doubts = problem.measured, list(problem.measured.warnings)
    scatter = np.abs(best.samples.values - best.fit.values) / problem.errors
    noisy = measured.standard_error is not None and np.average(scatter**2, None, problem.shares) < 2
    if best.misfit > _POOR and not noisy:
        doubts.append(
            f"the model misses the response by {best.misfit:.0%}; the plant may be unstable, have "
            "a dead time (pass delay='estimate') or need a higher order, or the data be noisy"
        )
    _, ny, nu = measured.response.shape
    count = max(round(problem.independent), 1)
    return Report(
        method="vector fitting",
        samples=count,
        parameter_count=best.parameters,
        dt=measured.dt or float(np.pi / measured.w[-1]),
        u_range=np.full((2, nu), np.nan),
        y_range=np.full((2, ny), np.nan),
        converged=best.fit.converged or best.misfit <= _EXACT,
        warnings=tuple(doubts),
        details={"misfit": best.misfit},
        **criteria(2 * np.log(best.misfit), count, best.parameters, 1),
    )
