"""FIR and ARX models of high order, regularised by a kernel."""

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.preparation import Prepared, Start, prepare
from sysident.data.record import Experiments, as_experiments
from sysident.errors import check_option
from sysident.estimate.assembly import polynomial_model
from sysident.estimate.early_rows import EarlyRows
from sysident.estimate.kernel_equation import Equation, fit_equation
from sysident.estimate.kernel_priors import KERNELS
from sysident.estimate.regression import Regression, data_warnings
from sysident.models.base import announced
from sysident.models.orders import Orders, checked_orders
from sysident.models.polynomial import Polynomial
from sysident.models.report import make_report
from sysident.numerics.threads import single_threaded


@single_threaded
def fit_kernel_arx(prepared: Prepared, orders: Orders, kernel: str = "tc") -> Polynomial:
    """A kernel fit to prepared data. It neither checks the data nor issues warnings."""
    check_option("kernel", kernel, KERNELS)
    regression, owners, ny = Regression(prepared, orders), orders.owners(), prepared.ny
    early = None if orders.na.any() or prepared.steady else EarlyRows(prepared, orders)
    theta, constant = np.zeros(len(owners)), np.zeros(ny)
    covariance, residuals, freedom = np.zeros((len(owners), len(owners))), [], 0.0
    for i in range(ny):
        table = np.column_stack(
            [regression.regressors(i), regression.factor[:, regression.targets[i]]]
        )
        sizes = [size for size in [*orders.na[i].tolist(), *orders.nb[i].tolist()] if size]
        equation = Equation(
            table, regression.rows, prepared.offset, sizes, [np.zeros((0, n)) for n in sizes]
        )
        fit = fit_equation(equation, kernel, early, i)
        posterior, places = fit.posterior, np.flatnonzero(owners == i)
        whole = fit.equation.coefficients(posterior.theta)
        theta[places], constant[i] = whole[: len(places)], whole[len(places) :].sum()
        covariance[np.ix_(places, places)] = (
            posterior.variance * posterior.spread @ posterior.spread.T
        )
        residuals.append(table[:, -1] - table[:, :-1] @ whole)
        freedom += posterior.freedom + prepared.offset
    errors = np.array(residuals) @ np.transpose(residuals) / regression.rows
    report = make_report(
        prepared, "kernel ARX", errors, regression.rows, freedom, covariance=covariance
    )
    return polynomial_model(prepared, orders, theta, constant, errors, report)


def kernel_arx(
    data: Experiments,
    na: ArrayLike = 20,
    nb: ArrayLike = 20,
    nk: ArrayLike = 1,
    *,
    kernel: str = "tc",
    offset: bool = True,
    initial: Start = "auto",
) -> Polynomial:
    """Fit A(q) y = B(q) u + e under a kernel prior."""
    record = as_experiments(data)[0]
    orders = checked_orders(record.ny, record.nu, na=na, nb=nb, nk=nk)
    prepared = prepare(data, offset=offset, initial=initial, history=orders.history)
    prepared.warnings.extend(data_warnings(prepared, orders))
    return announced(fit_kernel_arx(prepared, orders, kernel))


def kernel_fir(
    data: Experiments,
    nb: ArrayLike = 100,
    nk: ArrayLike = 1,
    *,
    kernel: str = "tc",
    offset: bool = True,
    initial: Start = "auto",
) -> Polynomial:
    """Fit y = B(q) u + e under a kernel prior."""
    return kernel_arx(data, 0, nb, nk, kernel=kernel, offset=offset, initial=initial)
