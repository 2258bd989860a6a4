"""Learn which mode the signals call for: a softmax gate on the regressors."""

from typing import NamedTuple

import numpy as np

from sysident.estimate.switched_refinement import Problem, numbered
from sysident.models.switched_form import Layout, filter_record, free_run, softmax
from sysident.numerics.arrays import Array, Mask, dense
from sysident.numerics.gated import run_gated
from sysident.numerics.linalg import symmetric_power
from sysident.numerics.mode_filter import Dynamics, Record
from sysident.numerics.optimiser import ResidualTrial, minimise

_MOST_SAMPLES, _MOST_SLOPES = 20_000, 10_000_000
_RULE_RIDGE = 3e-3
_GATE_RIDGE = 1e-4  # keeps the gate finite when it parts the modes without an error
_CLEARLY_BETTER = 0.8  # of the mean square error that a simulation has without the rule


class _GateTrial:
    """Multinomial logistic regression of ``chances`` (modes, N) on ``regressors`` (count, N)."""

    def __init__(self, gate: Array, regressors: Array, chances: Array) -> None:
        self.gate, self.regressors, self.chances = gate, regressors, chances
        scores = gate @ regressors
        self.shares, total = softmax(scores)
        self.deviance = 2 * (total - float(np.vdot(chances, scores)))
        self.loss = self.deviance + _GATE_RIDGE * float(np.vdot(gate, gate))

    def normal_equations(self) -> tuple[Array, Array]:
        count, size = len(self.regressors), self.gate.size
        weighted = (self.shares[:, None] * self.regressors).reshape(size, -1)
        hessian = _GATE_RIDGE * np.eye(size) - weighted @ weighted.T
        for first in range(0, size, count):
            block = slice(first, first + count)
            hessian[block, block] += weighted[block] @ self.regressors.T
        gradient = (self.shares - self.chances) @ self.regressors.T + _GATE_RIDGE * self.gate
        return hessian, gradient.ravel()

    def moved(self, step: Array) -> _GateTrial:
        return _GateTrial(self.gate + step.reshape(self.gate.shape), self.regressors, self.chances)


def fit_gate(layout: Layout, joint: Array, chances: Array) -> tuple[Array, float]:
    """The gate (modes, width) that best predicts the modes, and its cross-entropy a sample.

    ``joint`` is `Layout.joint` of the signals, with NaN at the samples to leave out.
    """
    rows = np.flatnonzero(~np.isnan(joint).any(axis=0))
    rows = rows[:: len(rows) // _MOST_SAMPLES + 1]
    gate = np.zeros((len(chances), layout.width))
    if not len(rows):
        return gate, float(np.log(len(chances)))
    regressors = np.vstack([joint[: -layout.ny, rows], np.ones(len(rows))])
    # Whitened, so that the ridge does not hide a speed: the small gap between two lags.
    whiten = symmetric_power(regressors @ regressors.T / len(rows), -0.5, 1e-8)
    start = _GateTrial(gate[:, layout.measured], whiten @ regressors, dense(chances[:, rows]))
    best = minimise(start, iterations=30, tolerance=0.1).trial
    gate[:, layout.measured] = best.gate @ whiten
    return gate, best.deviance / (2 * len(rows))


class _Tuning:
    """Laws and gates (modes, ny + 1, width) by their simulation error on a record.

    A ridge pulls the modes together and softens the gate; without it the rule is brittle on new
    inputs. ``moments`` is the mean product of `Layout.joint`, with a 1 before the outputs.
    """

    def __init__(
        self, layout: Layout, record: Record, free: Mask, modes: int, moments: Array
    ) -> None:
        self.layout, self.measured = layout, record.y
        self.hidden = record._replace(y=np.where(np.isnan(record.known[-1]), record.y, np.nan))
        self.scored = (~np.isnan(record.y) & ~np.isnan(record.known[-1])).T
        self.free = np.zeros((modes, layout.ny + 1, layout.width), dtype=bool)
        self.free[:, :, layout.measured] = np.vstack([free, np.ones(layout.width, bool)])[
            :, layout.measured
        ]
        self.places, size = numbered(self.free), len(layout.measured)
        factor = np.linalg.cholesky(moments + 1e-12 * np.eye(len(moments))).T
        root = np.zeros((size, layout.width))
        root[:, layout.measured] = factor[:size, :size]
        # A law is measured against the one-step error of a single linear model.
        sizes = np.append(1 / np.linalg.norm(factor[size:, size:], axis=0), 1.0)
        ridge = np.kron(np.eye(modes) - 1 / modes, np.kron(np.diag(sizes), root))
        self.ridge = _RULE_RIDGE * np.sqrt(len(self.scored)) * ridge[:, self.free.ravel()]

    def errors(self, rows: Array) -> Array:
        """The simulation errors (N, ny), with zero where there is none."""
        errors = (free_run(rows, self.layout, self.hidden) - self.measured).T
        return np.where(self.scored, errors, 0.0)

    def tuned(self, rows: Array) -> Array:
        start = ResidualTrial(rows[self.free], self._residuals, self._jacobian)
        return self._rows(minimise(start, iterations=60, tolerance=0.5).trial.theta)

    def _rows(self, theta: Array) -> Array:
        return np.asarray(np.append(0.0, theta)[self.places])

    def _residuals(self, theta: Array) -> Array:
        return np.concatenate([self.errors(self._rows(theta))[self.scored], self.ridge @ theta])

    def _jacobian(self, theta: Array) -> Array:
        slopes, labels = (
            np.empty((*self.scored.shape, 1 + len(theta))),
            np.full(len(self.scored), -1),
        )
        y, known = self.hidden.y.copy(), self.hidden.known
        run_gated(self._rows(theta), self.layout.shift, labels, known, y, self.places, slopes)
        return np.vstack([slopes[self.scored][:, 1:], self.ridge])


class Gating(NamedTuple):
    """What a rule starts from: the modes as a ``chain``, a ``gate``, and `_Tuning`'s moments."""

    chain: Dynamics
    gate: Array
    moments: Array
    always: bool


def simulation_rule(layout: Layout, problem: Problem, laws: Array, gating: Gating) -> Array | None:
    """The laws and gates that simulate the record best: as they are, or tuned from two starts.

    Unless ``always``, there are none if they do not beat the mean over the chain's random
    switching on a part of the record that they were not tuned on.
    """
    chain, (_, gate, moments, always) = gating.chain._replace(laws=laws), gating
    size = min(
        problem.record.y.shape[1], _MOST_SAMPLES, _MOST_SLOPES // (chain.laws.size * layout.ny)
    )

    def tuning(stop: int) -> _Tuning:
        y, known, starts = problem.record
        part = Record(dense(y[:, :stop]), dense(known[:, :stop]), starts[:stop])
        return _Tuning(layout, part, problem.free, len(gate), moments)

    def square(errors: Array) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            return float(np.nan_to_num(np.vdot(errors, errors), nan=np.inf))

    whole, cut = tuning(size), int(0.7 * size)
    hard, sharp, soft = (
        np.concatenate([chain.laws, sharpness * (gate - gate.mean(axis=0))[:, None]], axis=1)
        for sharpness in (100.0, 1.0, 0.3)
    )
    rules = [sharp, tuning(cut).tuned(soft)]
    if not always:
        mean = filter_record(chain, whole.hidden)[1]
        # An output that stays at its mean is the least that a rule must beat.
        rivals = (mean, np.nanmean(problem.record.y, axis=1, keepdims=True))
        least = min(square((y - whole.measured).T[cut:][whole.scored[cut:]]) for y in rivals)
        if not min(square(whole.errors(rows)[cut:]) for rows in rules) < _CLEARLY_BETTER * least:
            return None
    rules = [hard, sharp, *map(whole.tuned, rules)]
    return min(rules, key=lambda rows: square(whole.errors(rows)))
