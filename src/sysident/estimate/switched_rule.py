"""Learn which mode the signals call for: a softmax gate on the regressors."""

import numpy as np

from sysident.estimate.switched_refinement import numbered
from sysident.models.switched_form import Layout, filter_record, free_run, softmax
from sysident.numerics.arrays import Array, Mask, dense
from sysident.numerics.gated import run_gated
from sysident.numerics.linalg import symmetric_power
from sysident.numerics.mode_filter import Dynamics, Record
from sysident.numerics.optimiser import ResidualTrial, minimise

_MOST_SAMPLES = 20_000
_GATE_RIDGE = 1e-4  # keeps the gate finite when it parts the modes without an error
_CLEARLY_BETTER = 0.6  # of the mean square error that a simulation has without the rule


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

    def moved(self, step: Array) -> "_GateTrial":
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


def simulation_rule(
    layout: Layout, record: Record, dynamics: Dynamics, gate: Array, free: Mask, *, always: bool
) -> Array | None:
    """Laws and gates (modes, ny + 1, width) with the least simulation error.

    Unless ``always``, there is none if it does not clearly beat the mean over random switching.
    """
    measured = dense(record.y[:, :_MOST_SAMPLES])
    known, starts = dense(record.known[:, :_MOST_SAMPLES]), record.starts[:_MOST_SAMPLES]
    hidden = Record(np.where(np.isnan(known[-1]), measured, np.nan), known, starts)
    scored = (~np.isnan(measured) & ~np.isnan(known[-1])).T
    is_free = np.zeros((len(gate), layout.ny + 1, layout.width), dtype=bool)
    is_free[:, :-1, layout.measured] = free[:, layout.measured]
    is_free[1:, -1, layout.measured] = True
    places = numbered(is_free)

    def rows_of(theta: Array) -> Array:
        return np.asarray(np.append(0.0, theta)[places])

    def residuals(theta: Array) -> Array:
        return np.asarray((free_run(rows_of(theta), layout, hidden) - measured).T[scored])

    def jacobian(theta: Array) -> Array:
        slopes, labels = np.empty((*scored.shape, 1 + len(theta))), np.full(len(scored), -1)
        run_gated(rows_of(theta), layout.shift, labels, known, hidden.y.copy(), places, slopes)
        return np.asarray(slopes[scored][:, 1:])

    def descend(sharpness: float) -> ResidualTrial:
        rows = np.concatenate([dynamics.laws, sharpness * (gate - gate[0])[:, None]], axis=1)
        start = ResidualTrial(rows[is_free], residuals, jacobian)
        return minimise(start, iterations=60, tolerance=0.5).trial

    best = min(map(descend, (1.0, 0.3)), key=lambda trial: np.nan_to_num(trial.loss, nan=np.inf))
    ungated = dynamics._replace(gate=np.zeros_like(gate))
    with np.errstate(over="ignore", invalid="ignore"):
        errors = (filter_record(ungated, hidden)[1] - measured).T[scored]
        # An output that stays at its mean is the least that a rule must beat.
        rival = np.fmin(np.mean(errors**2), measured.T[scored].var())
    return rows_of(best.theta) if always or best.variance < _CLEARLY_BETTER * rival else None
