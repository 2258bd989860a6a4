"""FIR and ARX models by least squares."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sysident.data.preparation import Prepared, Start, prepare, row_count
from sysident.data.record import Experiments, as_experiments
from sysident.errors import ArgumentError
from sysident.estimate.missing import complete_rows
from sysident.estimate.polynomial_result import PolynomialFit, finished_polynomial, stabilised
from sysident.models.base import announced
from sysident.models.orders import Orders, checked_orders
from sysident.models.polynomial import Polynomial
from sysident.models.report import check_parameters
from sysident.numerics.arrays import Array, Indices, real_array
from sysident.numerics.gram import lagged_factor, run_rows
from sysident.numerics.linalg import solve_least_squares
from sysident.numerics.stability import stable_radius
from sysident.numerics.threads import single_threaded


class Regression:
    """The lagged data of an ARX structure, compressed into one triangular factor.

    For any output i, least squares on ``regressors(i)`` against ``factor[:, targets[i]]`` equals
    least squares on all ``rows`` samples. The columns are the output's A coefficients, its B
    coefficients, and then the constant if there is an offset. A ``regularised`` fit may have
    fewer rows than columns.
    """

    def __init__(
        self,
        prepared: Prepared,
        orders: Orders,
        weights: Array | None = None,
        *,
        regularised: bool = False,
    ) -> None:
        ny, used = prepared.ny, orders.nb > 0
        firsts = np.where(used, orders.nk, orders.history).min(axis=0)
        counts = np.maximum((used * (orders.nk + orders.nb)).max(axis=0) - firsts, 0)
        firsts = np.concatenate([np.zeros(ny, dtype=np.int64), firsts])
        counts = np.concatenate([orders.na.max(axis=0) + 1, counts])
        self.blocks: Indices = np.column_stack([np.arange(len(counts)), firsts, counts])
        widest = int((orders.na.sum(axis=1) + orders.nb.sum(axis=1)).max()) + prepared.offset
        widest = -1 if regularised else widest
        prepared.require_rows(prepared.samples, widest)
        self.data, self.runs = complete_rows(prepared, self.blocks)
        self.rows = row_count(self.runs)
        if weights is not None:
            chosen = weights[run_rows(self.runs)]
            self.rows = int(np.count_nonzero(chosen))
            weights = weights * (self.rows / (chosen.sum() or 1.0))
        prepared.require_rows(self.rows, widest)
        self.factor = lagged_factor(
            self.data.signals, self.blocks, self.runs, ones=prepared.offset, weights=weights
        )
        lag_zero = np.cumsum(counts) - counts - firsts
        self.targets: Indices = lag_zero[:ny]
        self.columns: list[Indices] = []
        self.signs: list[Array] = []
        for a, b in zip(*orders.masks()[:2], strict=True):
            (outputs, a_lags), (inputs, b_lags) = np.nonzero(a), np.nonzero(b)
            constant = np.arange(counts.sum(), len(self.factor))
            columns = np.concatenate(
                [lag_zero[outputs] + a_lags, lag_zero[ny + inputs] + b_lags, constant]
            )
            self.columns.append(columns)
            self.signs.append(np.where(np.arange(len(columns)) < len(a_lags), -1.0, 1.0))

    def regressors(self, output: int) -> Array:
        """The compressed regressors of one output, signed so that their weights are A and B."""
        return np.asarray(self.factor[:, self.columns[output]] * self.signs[output])


def solve_regression(
    regression: Regression, orders: Orders, radius: float | None = None
) -> PolynomialFit:
    """Least squares for every output. With ``radius``, A is held inside it and B refitted."""
    owners, ny, factor = orders.owners(), len(orders.na), regression.factor
    theta, constant = np.zeros(len(owners)), np.zeros(ny)
    spread, residuals = np.zeros((len(owners), len(factor))), factor[:, regression.targets]
    offset = int(regression.data.offset)

    def fit(output: int, fixed: int) -> int:
        """Fit all but the first ``fixed`` coefficients of an output."""
        places, matrix = np.flatnonzero(owners == output), regression.regressors(output)
        target = factor[:, regression.targets[output]] - matrix[:, :fixed] @ theta[places[:fixed]]
        solved, found = solve_least_squares(
            matrix[:, fixed:], np.column_stack([target, np.eye(len(factor))])
        )
        free = places[fixed:]
        theta[free], constant[output] = solved[: len(free), 0], solved[len(free) :, 0].sum()
        residuals[:, output] = target - matrix[:, fixed:] @ solved[:, 0]
        if not fixed:
            spread[free] = solved[: len(free), 1:]
        return found - offset

    rank = sum(fit(output, 0) for output in range(ny))
    if radius is not None and (held := stabilised(orders, theta, radius)) is not None:
        theta[:] = held
        for output in range(ny):
            fit(output, int(orders.na[output].sum()))
    errors = residuals.T @ residuals / regression.rows
    unbiased = (
        errors
        * regression.rows
        / (regression.rows - np.bincount(owners, minlength=ny).max() - offset)
    )
    covariance = spread @ spread.T * unbiased[np.ix_(owners, owners)]
    return PolynomialFit(theta, constant, errors, covariance, rank, regression.rows, ny * offset)


def _sample_weights(prepared: Prepared, weights: ArrayLike | Sequence[ArrayLike]) -> Array:
    """The user's weights, laid out along the prepared signals."""
    lengths = [len(record) for record in prepared.experiments]
    several = isinstance(weights, Sequence) and len(weights) == len(lengths)
    given: Any = weights if several else [weights]
    parts = [real_array("weights", part).ravel() for part in given]
    if [len(part) for part in parts] != lengths or any((part < 0).any() for part in parts):
        raise ArgumentError(
            f"weights must hold one number of at least 0 for each sample, in one array for each "
            f"experiment; the experiments have {lengths} samples"
        )
    laid = np.zeros(prepared.signals.shape[1])
    for (start, stop), (experiment, first) in zip(prepared.bounds, prepared.sources, strict=True):
        laid[start:stop] = parts[experiment][first : first + stop - start]
    return laid


@single_threaded
def arx(
    data: Experiments,
    na: ArrayLike,
    nb: ArrayLike = 0,
    nk: ArrayLike = 1,
    *,
    weights: ArrayLike | Sequence[ArrayLike] | None = None,
    offset: bool = True,
    stable: bool = False,
    initial: Start = "auto",
) -> Polynomial:
    """Fit A(q) y = B(q) u + e by least squares.

    ``na`` is A's degree, ``nb`` the number of B's coefficients and ``nk`` the lag of the first.
    ``weights`` are proportional to each sample's inverse noise variance. ``offset=False`` fits no
    operating point. ``stable`` moves unstable poles inside the unit circle and refits the rest.

    >>> import sysident as si
    >>> u = np.random.default_rng(0).choice([-1.0, 1.0], 50)
    >>> y = si.Polynomial(A=[1, -0.9], B=[0, 0.1]).simulate(u)
    >>> arx(si.Data(y=y + 80, u=u + 50), na=1, nb=1).A.round(9).tolist()
    [1.0, -0.9]
    """
    record = as_experiments(data)[0]
    orders = checked_orders(record.ny, record.nu, na=na, nb=nb, nk=nk)
    check_parameters(orders.free)
    prepared = prepare(data, offset=offset, initial=initial, history=orders.history)
    laid = None if weights is None else _sample_weights(prepared, weights)
    regression = Regression(prepared, orders, laid)
    radius = stable_radius(stable, prepared.samples)
    fit = solve_regression(regression, orders, radius)
    polish = regression.data is not prepared and weights is None
    return announced(finished_polynomial(prepared, orders, fit, radius, polish=polish))


def fir(
    data: Experiments,
    nb: ArrayLike,
    nk: ArrayLike = 1,
    *,
    weights: ArrayLike | Sequence[ArrayLike] | None = None,
    offset: bool = True,
    initial: Start = "auto",
) -> Polynomial:
    """Fit y = B(q) u + e by least squares: ``nb`` taps of the impulse response, from lag ``nk``.

    With many taps and little data, `kernel_fir` is far more accurate.
    """
    return arx(data, 0, nb, nk, weights=weights, offset=offset, initial=initial)
