"""ARMAX, output-error, Box-Jenkins and general polynomial models by prediction error."""

import contextlib
from typing import TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.excerpt import excerpt
from sysident.data.preparation import Prepared, Start, prepare
from sysident.data.record import Experiments, as_experiments
from sysident.errors import ArgumentError, DataError
from sysident.estimate.assembly import polynomial_scale
from sysident.estimate.missing import filled_in
from sysident.estimate.noise_restart import moved_pair
from sysident.estimate.polynomial_equation import Equation, total_history
from sysident.estimate.polynomial_result import PolynomialFit, finished_polynomial, stabilised
from sysident.estimate.polynomial_search import MovingTrial, PolynomialTrial, RestingTrial
from sysident.estimate.polynomial_starts import convex_starts
from sysident.models.base import announced
from sysident.models.orders import Orders, checked_orders
from sysident.models.polynomial import Polynomial
from sysident.models.report import check_parameters
from sysident.numerics.arrays import Array
from sysident.numerics.linalg import inverse_information
from sysident.numerics.optimiser import Minimum, minimise, minimise_from, tolerance_for
from sysident.numerics.stability import MARGINAL, stable_radius
from sysident.numerics.threads import single_threaded

_START_HISTORY = 60  # the lags that the high-order starts reach back over


class Options(TypedDict, total=False):
    """The keyword arguments of `polynomial_pem` that its special cases pass on."""

    offset: bool
    stable: bool
    initial: Start
    start: Polynomial | None


Found = list[Minimum[PolynomialTrial]]


def _search(
    prepared: Prepared, orders: Orders, radius: float, start: Array | None, may_rest: bool
) -> Found:
    """The best trial of each output: from rest unless the data say otherwise.

    Free initial conditions would tempt the roots of C and F onto the unit circle, where a
    transient never dies and can soak up noise. So they are fitted only where they are needed.
    """
    owners, outputs = orders.owners(), range(prepared.ny)
    if start is None and (part := excerpt(prepared)) is not prepared:
        with contextlib.suppress(DataError):  # many short stretches may need all of them
            start, may_rest = _gathered(orders, _search(part, orders, radius, None, False)), False
    given = [Equation(prepared, orders, i, radius) for i in outputs]
    starts = [
        list(convex_starts(equation))
        if start is None and equation.size
        else [(np.zeros(len(owners)) if start is None else start)[owners == i]]
        for i, equation in enumerate(given)
    ]

    def descend(kind: type[PolynomialTrial], equations: list[Equation]) -> Found:
        pairs = zip(equations, starts, strict=True)
        found = [
            minimise_from(
                [kind(one, theta.copy()) for theta in own], tolerance=tolerance_for(one.rows)
            )
            for one, own in pairs
        ]
        return found if start is not None else [_restarted(minimum) for minimum in found]

    if prepared.steady:
        return descend(RestingTrial, given)
    if may_rest:
        padded = prepared.at_rest(total_history(orders))
        found = descend(RestingTrial, [Equation(padded, orders, i, radius) for i in outputs])
        if all(
            _rested(minimum.trial, equation) for minimum, equation in zip(found, given, strict=True)
        ):
            return found
    return descend(MovingTrial, given)


def _restarted(minimum: Minimum[PolynomialTrial]) -> Minimum[PolynomialTrial]:
    best = minimum.trial
    if (theta := moved_pair(best)) is None:
        return minimum
    rival = minimise(type(best)(best.equation, theta), iterations=25, tolerance=0.02).trial
    return minimise(rival) if rival.loss < best.loss else minimum


def _rested(resting: PolynomialTrial, equation: Equation) -> bool:
    """Whether free initial conditions would explain no more than chance does."""
    moving = MovingTrial(equation, resting.theta.copy())
    moving = minimise(moving, iterations=1).trial
    freedom = resting.equation.rows - equation.rows + equation.nuisance
    gain = resting.equation.rows * resting.variance / (moving.variance + 1e-20) - equation.rows
    return bool(gain < freedom + 4 * np.sqrt(2 * freedom))


def _gathered(orders: Orders, found: Found) -> Array:
    owners, theta = orders.owners(), np.zeros(len(orders.owners()))
    for output, minimum in enumerate(found):
        if not np.isfinite(minimum.trial.loss):
            raise DataError(
                "no model of these orders with a stable predictor fits; lower the orders"
            )
        theta[owners == output] = minimum.trial.theta
    return theta


def _joined(orders: Orders, radius: float | None, found: Found) -> PolynomialFit:
    """The outputs' trials as one fit, refitted if A has poles outside ``radius``."""
    owners, theta = orders.owners(), _gathered(orders, found)
    held = None if radius is None else stabilised(orders, theta, radius)
    covariance, rank = np.zeros((len(theta), len(theta))), 0
    for output, minimum in enumerate(found):
        equation, own = minimum.trial.equation, np.flatnonzero(owners == output)
        if held is not None:
            equation.frozen = int(orders.na[output].sum())
            found[output] = minimum = minimise(type(minimum.trial)(equation, held[own]))
            theta[own], equation.frozen = minimum.trial.theta, 0
        inverse, gained = inverse_information(minimum.trial.normal_equations()[0])
        covariance[np.ix_(own, own)] = (
            inverse * equation.rows / (equation.rows - len(own) - equation.nuisance)
        )
        rank += gained
    errors = np.array([[a.trial.errors @ b.trial.errors for b in found] for a in found])
    rows, constant = found[0].trial.equation.rows, np.array([one.trial.constant for one in found])
    nuisance = sum(one.trial.equation.nuisance for one in found)
    return PolynomialFit(
        theta,
        constant,
        errors / rows,
        covariance,
        rank,
        rows,
        nuisance,
        all(one.converged for one in found),
    )


@single_threaded
def polynomial_pem(
    data: Experiments,
    *,
    na: ArrayLike = 0,
    nb: ArrayLike = 0,
    nc: ArrayLike = 0,
    nd: ArrayLike = 0,
    nf: ArrayLike = 0,
    nk: ArrayLike = 1,
    offset: bool = True,
    stable: bool = False,
    initial: Start = "auto",
    start: Polynomial | None = None,
) -> Polynomial:
    """Fit A(q) y = B(q)/F(q) u + C(q)/D(q) e by prediction error, with no initial guess.

    ``nb`` counts B's coefficients from lag ``nk``; the other orders are degrees. Each output's
    equation is fitted on its own. The search starts from high-order ARX models, or from ``start``.
    ``offset=False`` fits no operating point. ``stable`` keeps the poles inside the unit circle.
    ``initial="auto"`` takes the plant to start at rest, unless the first samples say otherwise.
    """
    record = as_experiments(data)[0]
    orders = checked_orders(record.ny, record.nu, na=na, nb=nb, nc=nc, nd=nd, nf=nf, nk=nk)
    check_parameters(orders.free)
    prepared = prepare(
        data, offset=offset, initial=initial, history=total_history(orders) + _START_HISTORY
    )
    prepared.require_rows(prepared.samples, orders.free // prepared.ny)
    radius = stable_radius(stable, prepared.samples)
    theta = None if start is None else _scaled_start(start, prepared, orders)
    found = _search(
        filled_in(prepared, orders.history), orders, radius or MARGINAL, theta, initial == "auto"
    )
    fit = _joined(orders, radius, found)
    return announced(finished_polynomial(prepared, orders, fit, radius, polish=prepared.has_gaps))


def _scaled_start(start: Polynomial, prepared: Prepared, orders: Orders) -> Array:
    try:
        return np.asarray(orders.gather(start.coefficients) / polynomial_scale(prepared, orders))
    except AttributeError, IndexError:
        raise ArgumentError(
            "start must be a Polynomial with the orders that are being fitted"
        ) from None


def armax(
    data: Experiments,
    na: ArrayLike,
    nb: ArrayLike = 0,
    nc: ArrayLike = 1,
    nk: ArrayLike = 1,
    **options: Unpack[Options],
) -> Polynomial:
    """Fit A(q) y = B(q) u + C(q) e, or with no input an ARMA model. See `polynomial_pem`."""
    return polynomial_pem(data, na=na, nb=nb, nc=nc, nk=nk, **options)


def oe(
    data: Experiments, nb: ArrayLike, nf: ArrayLike, nk: ArrayLike = 1, **options: Unpack[Options]
) -> Polynomial:
    """Fit y = B(q)/F(q) u + e, which minimises the simulation error. See `polynomial_pem`.

    >>> import sysident as si
    >>> u, e = np.random.default_rng(0).normal(size=(2, 2000))
    >>> y = si.Polynomial(A=[1, -0.9], B=[0, 1]).simulate(u)[:, 0] + 0.1 * e
    >>> oe(si.Data(y=y, u=u), nb=1, nf=1).F.round(2).tolist()
    [1.0, -0.9]
    """
    return polynomial_pem(data, nb=nb, nf=nf, nk=nk, **options)


def bj(
    data: Experiments,
    nb: ArrayLike,
    nc: ArrayLike,
    nd: ArrayLike,
    nf: ArrayLike,
    nk: ArrayLike = 1,
    **options: Unpack[Options],
) -> Polynomial:
    """Fit the Box-Jenkins model y = B(q)/F(q) u + C(q)/D(q) e. See `polynomial_pem`."""
    return polynomial_pem(data, nb=nb, nc=nc, nd=nd, nf=nf, nk=nk, **options)
