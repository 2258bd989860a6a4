"""The last steps of every polynomial fit: stability, missing outputs, warnings, report."""

from dataclasses import dataclass, replace

import numpy as np

from sysident.data.excitation import screen
from sysident.data.preparation import Prepared
from sysident.data.quiet_feedback import screen_thoroughly
from sysident.estimate.assembly import nonzero_sum, polynomial_model
from sysident.estimate.likelihood import is_affordable, maximise_likelihood, measured_samples
from sysident.models.orders import Orders
from sysident.models.polynomial import Polynomial
from sysident.models.polynomial_form import Coefficients, realise, slowest_path
from sysident.models.report import make_report
from sysident.numerics.arrays import Array
from sysident.numerics.filters import is_inside
from sysident.numerics.recursion import system_matrix
from sysident.numerics.stability import stable_polynomial

_POOR_ERRORS = 0.02  # of the output's variance


@dataclass(frozen=True)
class PolynomialFit:
    """A fit of A y = B/F u + constant + C/D e on ``rows`` samples of the scaled signals.

    ``theta`` is laid out by `Orders.gather`, ``errors`` is cov(e), and ``nuisance`` counts the
    offsets and initial conditions.
    """

    theta: Array
    constant: Array
    errors: Array
    covariance: Array
    rank: int
    rows: int
    nuisance: int
    converged: bool = True


def stabilised(orders: Orders, theta: Array, radius: float) -> Array | None:
    """``theta`` with the roots of A moved inside ``radius``; None if they already are."""
    model = orders.scatter(theta)
    largest = np.abs(model._replace(F=model.F[..., :1]).poles()).max(initial=0.0)
    if largest <= radius:
        return None
    if len(model.A) == 1:
        model.A[0, 0] = stable_polynomial(model.A[0, 0], radius)
    else:
        model.A[:] *= (min(radius, 1 / largest) / largest) ** np.arange(model.A.shape[2])
    return orders.gather(model)


def data_warnings(
    prepared: Prepared, orders: Orders, rank: int | None = None, *, poor: bool = False
) -> list[str]:
    """Warnings on excitation and feedback, and on a ``rank`` that is too low.

    A ``poor`` fit earns a closer look for feedback.
    """
    count = len(orders.owners())
    needed = int(
        ((orders.nb + orders.nf + np.diag(orders.na)[:, None]) * (orders.nb > 0)).max(initial=0)
    )
    # A fit with F keeps it stable, so it would miss an unstable plant without a word.
    check = screen_thoroughly if poor and orders.nf.any() and not prepared.has_gaps else screen
    found = check(prepared, needed).warnings(count, feedthrough=bool((orders.nk == 0).any()))
    if rank is not None and rank < count:
        found.append(
            f"the coefficients are not identifiable: the model has {count} parameters, but the "
            f"data have rank {rank}. The excitation is too weak, or the orders too high"
        )
    return found


def finished_polynomial(
    prepared: Prepared, orders: Orders, fit: PolynomialFit, radius: float | None, *, polish: bool
) -> Polynomial:
    """The model of a fit. ``polish`` says that it was made on a copy with the gaps filled in."""
    if polish:
        fit = _by_likelihood(prepared, orders, fit, radius)
    report = make_report(
        prepared,
        _structure_name(orders),
        fit.errors,
        fit.rows,
        len(fit.theta) + fit.nuisance,
        converged=fit.converged,
        covariance=fit.covariance,
        warnings=data_warnings(
            prepared, orders, fit.rank, poor=float(fit.errors.max()) > _POOR_ERRORS
        ),
    )
    return polynomial_model(prepared, orders, fit.theta, fit.constant, fit.errors, report)


def _structure_name(orders: Orders) -> str:
    used = "".join(name for name, count in zip("ABCDF", orders, strict=False) if count.any())
    names = {"A": "AR", "AB": "ARX", "B": "FIR", "AC": "ARMA", "ABC": "ARMAX", "BF": "OE"}
    return names.get(used, "polynomial prediction error" if "A" in used else "BJ")


def _drift_factors(model: Coefficients) -> Array:
    """Drift over constant for each output: F(1) of the slowest path, which carries the ramp."""
    paths = [slowest_path(model.A[i, i], F) for i, F in enumerate(model.F)]
    return np.array(
        [1.0 if j is None else nonzero_sum(F[j]) for F, j in zip(model.F, paths, strict=True)]
    )


def _by_likelihood(
    prepared: Prepared, orders: Orders, fit: PolynomialFit, radius: float | None
) -> PolynomialFit:
    """The fit refined by the likelihood of the measured outputs alone."""
    count, samples = len(fit.theta), measured_samples(prepared)
    # Dead times that all outputs share are shifts of the inputs, and need no states.
    lags = np.maximum(orders.nk.min(axis=0) - 1, 0)
    shifted, shorter = prepared.delayed(lags), orders._replace(nk=orders.nk - lags)

    def build(point: Array) -> tuple[Array, Array] | None:
        model, drift = (
            shorter.scatter(point[:count]),
            point[count:] if prepared.offset else np.zeros(prepared.ny),
        )
        denominators = [*model.C, *model.F.reshape(-1, model.F.shape[2])]
        if not all(is_inside(polynomial, 1 + 1e-9) for polynomial in denominators):
            return None
        if radius is not None and np.abs(model.poles()).max(initial=0.0) > (1 + radius) / 2:
            return None
        s = realise(model, drift, np.zeros(orders.nk.shape), as_taps=False)
        return system_matrix(s.A, s.B, s.C, s.D, s.drift), s.K

    drift = fit.constant * _drift_factors(orders.scatter(fit.theta))
    start = np.append(fit.theta, drift[: prepared.ny * prepared.offset])
    built, found = build(start), None
    if built is not None and is_affordable(prepared, len(built[1]), len(start)):
        found = maximise_likelihood(shifted, build, start, fit.errors, correlated=True)
    if found is None:
        return replace(fit, rows=samples, covariance=fit.covariance * fit.rows / samples)
    theta, constant = found.theta[:count], fit.constant
    if prepared.offset:
        constant = found.theta[count:] / _drift_factors(orders.scatter(theta))
    covariance = found.covariance[:count, :count]
    return PolynomialFit(
        theta, constant, found.errors, covariance, fit.rank, samples, fit.nuisance, found.converged
    )
