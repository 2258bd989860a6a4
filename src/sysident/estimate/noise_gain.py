"""Give a state-space model a noise model, without changing its simulation."""

from dataclasses import replace

import numpy as np

from sysident.estimate.predictor import Predictor
from sysident.estimate.statespace_search import StateSpaceTrial
from sysident.numerics.arrays import Array
from sysident.numerics.kalman import steady_gain
from sysident.numerics.linalg import spectral_radius
from sysident.numerics.optimiser import minimise
from sysident.numerics.recursion import system_blocks


class _GainTrial:
    """A trial in which only K moves. One that is not ``allowed`` has an infinite loss."""

    def __init__(self, whole: StateSpaceTrial, allowed: bool = True) -> None:
        self.whole, self.loss = whole, whole.loss if allowed else np.inf
        data, n = whole.structure.prepared, whole.predictor.order
        self._free = slice(n * (data.ny + data.nu), n * (2 * data.ny + data.nu))

    def normal_equations(self) -> tuple[Array, Array]:
        hessian, gradient = self.whole.normal_equations()
        return hessian[self._free, self._free], gradient[self._free]

    def moved(self, step: Array) -> _GainTrial:
        whole, n = self.whole, self.whole.predictor.order
        padded = np.zeros(whole.structure.coordinates(n))
        padded[self._free] = step
        predictor = whole.stepped(padded)
        if spectral_radius(predictor.matrix[:n, :n]) > 1:
            return _GainTrial(whole, allowed=False)
        return _GainTrial(StateSpaceTrial(whole.structure, predictor))


def with_noise_gain(trial: StateSpaceTrial, iterations: int) -> StateSpaceTrial:
    """``trial``, which has no K, with the K that predicts best. The start is a Kalman gain."""
    structure = replace(trial.structure, noise=True)
    system, K = trial.predictor.innovations_form()
    A, B, C, _ = system_blocks(system, len(K))
    # Disturbances enter as the inputs do, and keep alive what the initial state set going.
    spread = B @ B.T + trial.states.T @ trial.states / structure.prepared.samples
    gains = [steady_gain(A, C, size * spread, trial.covariance, K)[0] for size in (1e-3, 0.3)]
    starts = [StateSpaceTrial(structure, Predictor.of(system, gain)) for gain in (K, *gains)]
    start = _GainTrial(min(starts, key=lambda start: start.loss))
    return minimise(start, iterations=iterations, tolerance=1.0).trial.whole
