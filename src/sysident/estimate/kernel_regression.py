"""FIR and ARX models of high order, regularised by a kernel.

Source: L. Ljung, Avtomatika i Telemekhanika 9 (2019), section 3.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.preparation import Prepared, Start, prepare
from sysident.data.record import Experiments, as_experiments
from sysident.errors import ArgumentError, LimitError, check_option
from sysident.estimate.assembly import polynomial_model
from sysident.estimate.early_rows import EarlyRows
from sysident.estimate.kernel_candidates import candidate_shapes, checked_candidates
from sysident.estimate.kernel_equation import (
    Equation,
    EquationFit,
    fit_equation,
    without_idle_blocks,
)
from sysident.estimate.kernel_priors import KERNELS
from sysident.estimate.polynomial_result import data_warnings
from sysident.estimate.regression import Regression
from sysident.models.base import announced
from sysident.models.linear import LinearModel
from sysident.models.orders import Orders, checked_orders
from sysident.models.polynomial import Polynomial
from sysident.models.report import check_parameters, make_report
from sysident.numerics.arrays import Array
from sysident.numerics.evidence import SWITCHED_OFF
from sysident.numerics.threads import single_threaded

MOST_COEFFICIENTS = 2500  # in one output's equation; the time grows as their cube
_FEWEST_ROWS = 10
_SAMPLED_STRETCHES = 100  # enough to weigh the others by


@single_threaded
def fit_kernel_arx(
    prepared: Prepared, orders: Orders, kernel: str = "tc", candidates: Sequence[LinearModel] = ()
) -> Polynomial:
    """A kernel fit to prepared data. It neither checks the data nor issues warnings."""
    regression, owners = Regression(prepared, orders, regularised=True), orders.owners()
    early = [] if orders.na.any() or prepared.steady else _early_stages(prepared, orders)
    prepared.require_rows(regression.rows + (early[-1].count if early else 0), _FEWEST_ROWS)
    theta, constant = np.zeros(len(owners)), np.zeros(prepared.ny)
    covariance, residuals, fits = np.zeros((len(owners), len(owners))), [], []
    for i in range(prepared.ny):
        target = regression.factor[:, regression.targets[i]]
        table = np.column_stack([regression.regressors(i), target])
        shapes = candidate_shapes(candidates, prepared, orders, i)
        sizes = [shape.shape[1] for shape in shapes]
        equation = Equation(table, regression.rows, prepared.offset, sizes, shapes)
        fit = fit_equation(equation, kernel, early, i)
        if kernel == "multiple":
            fit = without_idle_blocks(fit, range(np.count_nonzero(orders.na[i]), len(sizes)))
        posterior, places = fit.posterior, np.flatnonzero(owners == i)
        mean, spread = posterior.theta, posterior.spread
        whole = fit.equation.coefficients(mean * _is_kept(fit).repeat(sizes))
        theta[places], constant[i] = whole[: len(places)], whole[len(places) :].sum()
        covariance[np.ix_(places, places)] = posterior.variance * (spread @ spread.T)
        residuals.append(table @ np.append(whole, -1.0))
        fits.append(fit)
    errors, rows = _error_covariance(np.array(residuals), fits, regression.rows)
    if regression.data is not prepared:  # filled-in outputs carry no information of their own
        measured = float(np.mean(~np.isnan(prepared.y)))
        covariance /= measured
        rows = round(rows * measured)
    report = make_report(
        prepared,
        f"kernel {'ARX' if orders.na.any() else 'FIR'} ({kernel})",
        errors,
        rows,
        sum(fit.posterior.freedom + prepared.offset for fit in fits),
        converged=all(fit.converged for fit in fits),
        covariance=covariance,
        details=_details(prepared, orders, fits),
    )
    return polynomial_model(prepared, orders, theta, constant, errors, report)


def _early_stages(prepared: Prepared, orders: Orders) -> list[EarlyRows]:
    """The early rows; and before them, if the stretches are many, those of a sample."""
    every, stride = EarlyRows(prepared, orders), len(prepared.bounds) // _SAMPLED_STRETCHES
    if stride < 4:
        return [every]
    sample = EarlyRows(replace(prepared, bounds=prepared.bounds[::stride]), orders)
    return [sample, every] if sample.count > orders.history + _FEWEST_ROWS else [every]


def _is_kept(fit: EquationFit) -> Array:
    """For each block, 1 unless all its kernels are switched off."""
    return np.sign(np.bincount(fit.prior.owner, fit.posterior.hyper > SWITCHED_OFF)) * 1.0


def _error_covariance(residuals: Array, fits: list[EquationFit], rows: int) -> tuple[Array, int]:
    """From the complete rows; where those are few, from the likelihood of all."""
    if rows > 2 * max(fit.posterior.freedom for fit in fits) + _FEWEST_ROWS:
        return residuals @ residuals.T / rows, rows
    return np.diag([fit.posterior.variance for fit in fits]), fits[0].equation.rows


def _details(prepared: Prepared, orders: Orders, fits: list[EquationFit]) -> dict[str, Any]:
    """Each block's hyperparameters in the user's units, and the inputs that each output uses."""
    record, ny = prepared.experiments[0], prepared.ny
    names, blocks, used = record.outputs + record.inputs, [], np.zeros(orders.nb.shape, dtype=bool)
    for i, fit in enumerate(fits):
        channels = np.flatnonzero(np.append(orders.na[i], orders.nb[i]))
        used[i, channels[channels >= ny] - ny] = _is_kept(fit)[channels >= ny]
        for block, channel in enumerate(channels.tolist()):
            unit = fit.posterior.variance * (prepared.scale[i] / prepared.scale[channel]) ** 2
            found = fit.prior.described(fit.posterior.hyper, block, unit)
            blocks.append({"output": names[i], "signal": names[channel]} | found)
    return {"hyperparameters": blocks, "used_inputs": used}


def _fir_warnings(model: Polynomial) -> list[str]:
    """A message for each impulse response that is cut off before it has died out."""
    orders, messages = model.orders, []
    spreads = orders.scatter(np.asarray(model.report.standard_errors), monic=False).B
    for i, j in np.argwhere(orders.nb >= 10).tolist():
        first, count = orders.nk[i, j], orders.nb[i, j]
        taps = model.coefficients.B[i, j, first : first + count]
        tail = slice(count - max(count // 10, 2), count)
        size = np.sqrt(np.mean(taps[tail] ** 2))
        if size > 0.05 * np.abs(taps).max() and size > 3 * spreads[i, j, first:][tail].mean():
            messages.append(
                f"the response of {model.outputs[i]!r} to {model.inputs[j]!r} has not died out "
                f"after {count} taps, so its gain is wrong; raise nb, or use kernel_arx"
            )
    return messages


def kernel_arx(
    data: Experiments,
    na: ArrayLike = 20,
    nb: ArrayLike = 20,
    nk: ArrayLike = 1,
    *,
    kernel: str | None = None,
    candidates: LinearModel | Sequence[LinearModel] = (),
    offset: bool = True,
    initial: Start = "auto",
) -> Polynomial:
    """Fit A(q) y = B(q) u + e, of high order, with a prior for the lags of each signal.

    Long enough polynomials hold any linear plant and its noise; ``reduce(order)`` then gives a
    small model. The settings are those of `kernel_fir`.

    >>> import sysident as si
    >>> u, e = np.random.default_rng(0).normal(size=(2, 500))
    >>> y = si.Polynomial(B=[0, 1], F=[1, -0.8]).simulate(u)[:, 0] + 0.1 * e
    >>> kernel_arx(si.Data(y=y, u=u)).reduce(1).poles().real.round(2).tolist()
    [0.8]
    """
    record = as_experiments(data)[0]
    orders = checked_orders(record.ny, record.nu, na=na, nb=nb, nk=nk)
    widths = orders.na.sum(axis=1) + orders.nb.sum(axis=1)
    if not widths.all():
        raise ArgumentError("an output has no coefficient to fit; raise na or nb, or add an input")
    if widths.max() > MOST_COEFFICIENTS:
        raise LimitError(
            f"one output has {widths.max():,} coefficients, past the limit of "
            f"{MOST_COEFFICIENTS:,} for a kernel fit; lower the orders, or resample the data"
        )
    check_parameters(orders.free)
    prepared = prepare(data, offset=offset, initial=initial, history=orders.history)
    models = checked_candidates(candidates, prepared)
    if kernel is None:
        kernel = "multiple" if models else "tc"
    check_option("kernel", kernel, KERNELS)
    if models and kernel != "multiple":
        raise ArgumentError(f'kernel is {kernel!r}, but candidates go with kernel="multiple"')
    prepared.warnings.extend(data_warnings(prepared, orders))
    model = fit_kernel_arx(prepared, orders, kernel, models)
    if not orders.na.any() and (messages := _fir_warnings(model)):
        model = model.replace(
            report=model.report.replace(warnings=(*model.report.warnings, *messages))
        )
    return announced(model)


def kernel_fir(
    data: Experiments,
    nb: ArrayLike = 100,
    nk: ArrayLike = 1,
    *,
    kernel: str | None = None,
    candidates: LinearModel | Sequence[LinearModel] = (),
    offset: bool = True,
    initial: Start = "auto",
) -> Polynomial:
    """Fit ``nb`` taps g of the impulse response, from lag ``nk``, under the prior g ~ N(0, P).

    ĝ = (Φ'Φ + σ²P⁻¹)⁻¹ Φ'y, with P and σ² tuned by marginal likelihood. ``kernel`` is "tc" (the
    default), "dc", "ss", "di" or "multiple". The last weighs TC kernels of many decay rates, and
    one kernel gg' for each of the ``candidates``, and switches off inputs that explain nothing.
    ``report.covariance`` is the posterior's; ``report.details`` holds the hyperparameters.

    >>> import sysident as si
    >>> u, e = np.random.default_rng(0).normal(size=(2, 300))
    >>> y = si.Polynomial(B=[0, 1], F=[1, -0.8]).simulate(u)[:, 0] + 0.1 * e
    >>> kernel_fir(si.Data(y=y, u=u)).B[:4].round(1).tolist()
    [0.0, 1.0, 0.8, 0.6]
    """
    return kernel_arx(
        data, 0, nb, nk, kernel=kernel, candidates=candidates, offset=offset, initial=initial
    )
