"""One output's equation in a kernel-regularised regression."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from sysident.estimate.early_rows import EarlyRows
from sysident.estimate.kernel_priors import BlockPrior, Mixture, block_prior
from sysident.numerics.arrays import Array
from sysident.numerics.evidence import SWITCHED_OFF, Evidence, Posterior, majorise
from sysident.numerics.optimiser import Minimum, minimise

_TOLERANCE, _ROUGH_TOLERANCE = 0.02, 2.0  # in units of -2 ln likelihood
_MOST_REWEIGHTINGS = 8


@dataclass(frozen=True)
class Equation:
    """Compressed rows [regressors, constant, target], the constant only with ``offset``.

    ``sizes`` counts the coefficients in each block of regressors, and ``shapes`` holds each block's
    candidate responses as rows.
    """

    table: Array
    rows: int
    offset: bool
    sizes: Sequence[int]
    shapes: Sequence[Array]

    def with_rows(self, tables: Iterable[Array]) -> Equation:
        """The same equation with more observations."""
        parts, rows, width = [self.table], self.rows, self.table.shape[1]
        held = len(self.table)
        for table in tables:
            parts.append(table)
            rows, held = rows + len(table), held + len(table)
            if held > 12 * width:
                parts, held = [_compressed(np.vstack(parts))], width
        return Equation(np.vstack(parts), rows, self.offset, self.sizes, self.shapes)

    def evidence(self, prior: BlockPrior) -> Evidence:
        """The constant has a flat prior, so it is projected out at the price of one row."""
        table = self.table
        if self.offset:
            table = table - np.outer(table[:, -2], self._means())
        return Evidence(table[:, : sum(self.sizes)], table[:, -1], self.rows - self.offset, prior)

    def coefficients(self, theta: Array) -> Array:
        """``theta`` followed by the best constant for it, if there is one."""
        if not self.offset:
            return theta
        means = self._means()
        return np.append(theta, means[-1] - means[:-2] @ theta)

    def _means(self) -> Array:
        ones = self.table[:, -2]
        return np.asarray(ones @ self.table / (ones @ ones))


def _compressed(table: Array) -> Array:
    """A triangle with the same sums of squares as a tall table."""
    width = table.shape[1]
    return np.asarray(np.triu(lapack.dgeqrt(min(width, 16), table)[0][:width]))


@dataclass(frozen=True)
class EquationFit:
    """An equation, with its tuned prior and the posterior under it."""

    equation: Equation
    prior: BlockPrior
    posterior: Posterior
    converged: bool


def fit_equation(
    equation: Equation, kernel: str, stages: Sequence[EarlyRows] = (), output: int = 0
) -> EquationFit:
    """Tune a kernel. The early rows' weights depend on the estimate, so the two alternate.

    The last of the ``stages`` holds all early rows; any before it are samples to settle on first.
    """
    rows = equation.rows + (stages[-1].count if stages else 0)
    whole, prior = equation, block_prior(kernel, equation.sizes, rows, equation.shapes)
    if 2 * equation.rows < rows:  # too few complete rows to start from, so the prior stands in
        nothing = np.zeros(equation.table.shape[1] - 1)
        whole = whole.with_rows(stages[0].whitened(output, nothing, _prior_variances(prior), 1.0))
    found = _tuned(whole, prior, prior.start, _ROUGH_TOLERANCE if stages else _TOLERANCE)
    for early in stages:
        for _ in range(_MOST_REWEIGHTINGS):
            last = found.trial
            theta, doubt = whole.coefficients(last.theta), (last.spread**2).sum(axis=1)
            whole = equation.with_rows(early.whitened(output, theta, doubt, last.variance))
            found = _tuned(whole, prior, last.hyper, _TOLERANCE)
            if abs(np.log(found.trial.variance / last.variance)) < 0.25:
                break
    return EquationFit(whole, prior, found.trial, found.converged)


def _prior_variances(prior: BlockPrior) -> Array:
    root = prior.root(prior.start).matrix
    return np.asarray(((prior.basis @ (np.diag(root) if root.ndim == 1 else root)) ** 2).sum(1))


def _tuned(
    equation: Equation, prior: BlockPrior, hyper: Array, tolerance: float
) -> Minimum[Posterior]:
    return tuned(Posterior(equation.evidence(prior), hyper), tolerance)


def tuned(start: Posterior, tolerance: float) -> Minimum[Posterior]:
    """The hyperparameters of greatest marginal likelihood."""
    if isinstance(start.evidence.prior, Mixture):
        return majorise(start, tolerance)
    return minimise(start, tolerance=tolerance)


def without_idle_blocks(fit: EquationFit, blocks: Iterable[int]) -> EquationFit:
    """Switch off those of a mixture's ``blocks`` that do not earn BIC's price for two parameters.

    The likelihood alone is sparse in kernels, but by chance it keeps some for most idle inputs.
    """
    best, left = fit.posterior, list(blocks)
    price = 2 * np.log(best.evidence.rows)

    def without(block: int) -> Posterior:
        return Posterior(
            best.evidence, np.where(fit.prior.owner == block, SWITCHED_OFF, best.hyper)
        )

    while len(left) > 1:
        weakest = min(left, key=lambda block: without(block).loss)
        trial = majorise(without(weakest), _TOLERANCE).trial
        if not trial.loss < best.loss + price:
            break
        best = trial
        left.remove(weakest)
    return replace(fit, posterior=best)
