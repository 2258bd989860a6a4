"""The number of modes, and a fit of each method for it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sysident.data.preparation import Prepared, runs_mask
from sysident.errors import ArgumentError, LimitError, check_count, check_memory
from sysident.estimate.missing import complete_rows
from sysident.estimate.switched_colour import is_coloured, memory_gain
from sysident.estimate.switched_mixture import cluster, extended_least_squares
from sysident.estimate.switched_refinement import ModeTrial, Problem
from sysident.estimate.switched_result import Outcome, deviance_constant
from sysident.estimate.switched_rule import Gating, fit_gate
from sysident.estimate.switched_search import Chain, NoiseLimits, SwitchingRegression
from sysident.models.switched_form import MOST_MODES, Layout
from sysident.numerics.arrays import Array, dense
from sysident.numerics.markov import transition_matrix
from sysident.numerics.mode_filter import Dynamics
from sysident.numerics.optimiser import minimise

MOST_PARAMETERS = 2000
_PATIENCE = 2  # numbers of modes tried past the best
_TELLING_GATE = 0.97  # of the modes' entropy, left over by a gate that is worth simulating


class _Candidate(NamedTuple):
    """A rough fit for one number of modes. Only the best is worth the cost of ``finish``."""

    loss: float
    parameter_count: float
    distinct: Callable[[], bool]
    finish: Callable[[], Outcome]


def _select(
    fit: Callable[[int], _Candidate], counts: range, penalty: float
) -> tuple[_Candidate, dict[int, float]]:
    chosen, best = counts[0], fit(counts[0])
    curve = {chosen: best.loss + penalty * best.parameter_count}
    for count in counts[1:]:
        candidate = fit(count)
        curve[count] = candidate.loss + penalty * candidate.parameter_count
        if curve[count] < curve[chosen] and candidate.distinct():
            best, chosen = candidate, count
        elif count - chosen >= _PATIENCE:
            break
    return best, curve


class Search:
    """The data in the forms that the two methods need, and a fit of each for a number of modes."""

    def __init__(
        self, prepared: Prepared, layout: Layout, starts: int, rng: np.random.Generator
    ) -> None:
        self.prepared, self.layout, self.starts, self.rng = prepared, layout, starts, rng
        self.free = layout.free.copy()
        self.free[:, -1] = prepared.offset
        if not self.free.any(axis=1).all():
            raise ArgumentError("an output has no coefficient to fit; raise na or nb")
        self.coefficients = int(self.free.sum(axis=1).max())
        prepared.require_rows(prepared.samples - layout.history, 2 * self.coefficients)
        self.record = layout.record(prepared.signals, prepared.bounds[:, 0])
        explained = ~np.isnan(self.record.known[-1])
        self.rows = self.record.rows
        prepared.require_rows(self.rows, 2 * self.coefficients)
        outputs = [(i, 0, 1) for i in range(layout.ny)]
        source, runs = complete_rows(prepared, np.vstack([layout.blocks, outputs]))
        self.usable = runs_mask(runs, len(explained)) & explained
        prepared.require_rows(int(self.usable.sum()), self.coefficients)
        columns = np.insert(layout.joint(source.signals), -layout.ny, 1.0, axis=0)
        columns[:, ~self.usable] = 0.0
        own = self.free[:, layout.measured]
        limits = NoiseLimits.of(self.record.y, self.free)
        self.regression = SwitchingRegression(columns, self.usable, self.record.starts, own, limits)
        self.problem = Problem(self.record, self.free, limits)
        self.fewer: Chain | None = None
        self.coloured = False  # whether the modes that were found only mimic coloured errors

    def selected(
        self, counts: range, method: str, criterion: str, rounded: bool
    ) -> tuple[Outcome, dict[int, float]]:
        """The best fit, and the criterion for each of the ``counts`` of modes that was tried."""
        penalty = float(np.log(self.rows)) if criterion == "bic" else 2.0
        if method == "gmm":
            best, curve = _select(lambda count: self._mixture(count, rounded), counts, penalty)
            return best.finish(), curve
        best, curve = _select(self._chain, counts, penalty)
        gain = curve[counts[0]] - (best.loss + penalty * best.parameter_count)
        may_mimic = gain > 0 and not self.layout.orders.nc.any()
        if may_mimic and gain < memory_gain(self.prepared, self.layout, self.rows, penalty):
            self.coloured, self.fewer = True, None
            best = self._chain(1)
        constant = deviance_constant(self.prepared, self.record)
        return best.finish(), {count: value + constant for count, value in curve.items()}

    def has_coloured_errors(self, outcome: Outcome) -> bool:
        """Whether ARX modes leave errors that their own past predicts, by more than chance."""
        layout, columns, dynamics = self.layout, self.regression.columns, outcome.trial.dynamics
        errors = (
            columns[-layout.ny :] - dynamics.laws[:, :, layout.measured] @ columns[: -layout.ny]
        )
        errors /= np.sqrt(np.einsum("kii->ki", dynamics.noises))[:, :, None]
        return self.coloured or is_coloured(
            np.einsum("kit,kt->it", errors, outcome.chances), int(layout.orders.na.max())
        )

    def mode_counts(self, modes: int | None, max_modes: int) -> range:
        """The numbers of modes to try, within the limits and what the samples can support."""
        most = check_count("max_modes", max_modes, 1, MOST_MODES)
        affordable = MOST_PARAMETERS // int(self.free.sum())
        fewest = 1 if modes is None else check_count("modes", modes, 1, MOST_MODES)
        if fewest > affordable:
            raise LimitError(
                f"the modes would have {fewest * self.free.sum():,} coefficients, past the limit "
                f"of {MOST_PARAMETERS:,}; lower the orders, or fit fewer outputs at a time"
            )
        self.prepared.require_rows(self.rows, 2 * fewest * self.coefficients)
        most = modes or max(1, min(most, affordable, self.rows // (3 * self.coefficients + 3)))
        cells = float(len(self.usable)) * most * self.layout.ny
        check_memory("the modes' errors", cells, "lower max_modes, or use fewer samples")
        return range(fewest, most + 1)

    def _chain(self, count: int) -> _Candidate:
        """ARX modes by EM on the complete rows, refined if the noise is coloured or y has gaps."""
        layout = self.layout
        self.fewer = chain = self.regression.best(count, self.starts, self.rng, self.fewer)
        laws = np.zeros((count, layout.ny, layout.width))
        laws[:, :, layout.measured] = chain.laws
        gate = np.zeros((count, layout.width))
        dynamics = Dynamics(laws, chain.noises, chain.transitions, gate, layout.shift)
        trial = ModeTrial(dynamics, self.problem, chain.loss + 2 * chain.posterior.log_likelihood)
        if layout.orders.nc.any() or self.prepared.has_gaps:
            trial = self._refined(trial)
        return _Candidate(
            -2 * trial.posterior.log_likelihood,
            self._parameter_count(trial.dynamics),
            lambda: not trial.has_twins(),
            lambda: self._polished(trial),
        )

    def _mixture(self, count: int, rounded: bool) -> _Candidate:
        """The Gaussian mixture, whose labels then go to recursive extended least squares."""
        layout, joint = self.layout, self._joint()
        found = cluster(dense(joint[:, self.usable]), count, self.starts, rounded, self.rng)

        def finish() -> Outcome:
            labels = found.mixture.scores(joint).argmax(axis=0)
            laws, errors = extended_least_squares(layout, self.record, labels, count, self.free)
            chances, whole = np.eye(count)[:, labels], ~np.isnan(errors.sum(axis=0))
            self.prepared.require_rows(int(whole.sum()), count * self.coefficients)
            errors, weights = errors[:, whole], chances[:, whole]
            spread = np.array([(errors * weight) @ errors.T for weight in weights])
            noises = self.problem.limits.noises(spread, weights.sum(axis=1))[0]
            counts = (chances[:, :-1] * (whole[:-1] & whole[1:])) @ chances[:, 1:].T
            gate = np.zeros((count, layout.width))
            dynamics = Dynamics(laws, noises, transition_matrix(counts), gate, layout.shift)
            trial = ModeTrial(dynamics, self.problem, 0.0)
            outcome = self._outcome(trial, "Gaussian mixture and extended least squares")
            return outcome._replace(
                chances=chances, mixture=found.mixture, converged=found.converged
            )

        return _Candidate(found.loss, found.parameter_count, lambda: True, finish)

    def with_gate(self, outcome: Outcome, wanted: bool | None) -> tuple[Outcome, Gating | None]:
        """Start a rule for simulation; and let its gate pick the modes, if it beats the chain."""
        if len(outcome.chances) == 1 or wanted is False:
            return outcome, None
        joint, chain = self._joint(), outcome.trial.dynamics
        gate, surprise = fit_gate(self.layout, joint, outcome.chances)
        shares = outcome.chances.mean(axis=1) + 1e-12
        if not wanted and surprise > -_TELLING_GATE * shares @ np.log(shares):
            return outcome, None
        chain_surprise = -shares @ (chain.transitions * np.log(chain.transitions)).sum(axis=1)
        if outcome.mixture is None and surprise < chain_surprise:
            outcome, gate = self._gated(outcome, gate, joint)
        columns = self.regression.columns
        moments = columns @ columns.T / self.usable.sum()
        always = bool(wanted or outcome.trial.dynamics.gate.any())
        return outcome, Gating(chain, gate, moments, always)

    def _gated(self, outcome: Outcome, gate: Array, joint: Array) -> tuple[Outcome, Array]:
        """Refit with the gate in place of the chain, and keep that if it is more likely."""
        trial, uniform = outcome.trial, np.full_like(outcome.transitions, 1 / len(gate))
        for _ in range(3):
            gated = trial.dynamics._replace(transitions=uniform, gate=gate)
            start = ModeTrial(gated, self.problem, trial.penalty)
            trial = minimise(start, iterations=5, tolerance=0.1).trial
            gate = fit_gate(self.layout, joint, trial.posterior.chances)[0]
        extra = (len(gate) - 1) * (len(self.layout.measured) - len(gate))
        if trial.loss + extra * np.log(self.rows) < outcome.trial.loss:
            count, chances = outcome.parameter_count + extra, trial.posterior.chances
            outcome = outcome._replace(trial=trial, chances=chances, parameter_count=count)
        return outcome, gate

    def _joint(self) -> Array:
        joint = np.delete(self.regression.columns, -self.layout.ny - 1, axis=0)
        joint[:, ~self.usable] = np.nan
        return joint

    def _refined(self, trial: ModeTrial) -> ModeTrial:
        """A few steps at a time: a surplus mode soon shows itself, and then only creeps."""
        for _ in range(7):
            found = minimise(trial, iterations=3, tolerance=max(0.5, 2e-5 * self.rows))
            trial = found.trial
            if found.converged or trial.has_twins():
                break
        return trial

    def _polished(self, start: ModeTrial) -> Outcome:
        found = minimise(start, iterations=100, tolerance=max(0.02, 1e-6 * self.rows))
        outcome = self._outcome(found.trial, "hidden-Markov switching regression")
        return outcome._replace(converged=found.converged)

    def _outcome(self, trial: ModeTrial, method: str) -> Outcome:
        count, chances = self._parameter_count(trial.dynamics), trial.posterior.chances
        return Outcome(method, trial, chances, trial.dynamics.transitions, self.rows, count)

    def _parameter_count(self, dynamics: Dynamics) -> float:
        modes, ny, _ = dynamics.noises.shape
        noises = 1 if (dynamics.noises == dynamics.noises[0]).all() else modes
        return float(modes * (self.free.sum() + modes - 1) + noises * ny * (ny + 1) // 2)
