"""`fit_frequency_response`: a stable model from measured gains and phases."""

import contextlib
from typing import Literal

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
from sysident.estimate.frequency_search import EXACT, POOR, Candidate, Problem, noise_levels, search
from sysident.models.base import announced
from sysident.models.frequency_data import FrequencyResponse
from sysident.models.linear import LinearModel
from sysident.models.report import Report, criteria
from sysident.models.statespace import StateSpace
from sysident.numerics.arrays import Array, broadcast, dense
from sysident.numerics.threads import single_threaded

HIGHEST_ORDER, HIGHEST_SOUGHT = 60, 30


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
    best = search(problem, orders, forms, known)
    if response.standard_error is None and best.misfit > EXACT:
        problem = problem._replace(errors=noise_levels(best))
        best = search(problem, orders, forms, known)
    model = _state_space(best, response, _report(best, problem))
    with contextlib.suppress(ModelError):
        if model.ny == model.nu == 1:
            model = model.to_polynomial() if model.dt else model.to_transfer_function()
    return announced(model)


def _problem(response: FrequencyResponse) -> Problem:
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
    return Problem(response, values, np.where(np.isinf(errors), least, errors), shares)


def _orders(problem: Problem, order: int | None) -> range:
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


def _state_space(best: Candidate, measured: FrequencyResponse, report: Report) -> LinearModel:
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


def _report(best: Candidate, problem: Problem) -> Report:
    measured, doubts = problem.measured, list(problem.measured.warnings)
    scatter = np.abs(best.samples.values - best.fit.values) / problem.errors
    noisy = measured.standard_error is not None and np.average(scatter**2, None, problem.shares) < 2
    if best.misfit > POOR and not noisy:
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
        converged=best.fit.converged or best.misfit <= EXACT,
        warnings=tuple(doubts),
        details={"misfit": best.misfit},
        **criteria(2 * np.log(best.misfit), count, best.parameters, 1),
    )
