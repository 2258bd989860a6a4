"""State-space fits of rising order, each started from convex models and from its neighbours."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from sysident.data.preparation import Prepared
from sysident.estimate.assembly import scaled_system
from sysident.estimate.kernel_regression import fit_kernel_arx
from sysident.estimate.noise_gain import with_noise_gain
from sysident.estimate.predictor import Predictor, Structure
from sysident.estimate.projection import Projection, Weighting
from sysident.estimate.statespace_search import StateSpaceTrial
from sysident.estimate.subspace_fit import choose_horizon, project, subspace_trial
from sysident.models.orders import checked_orders
from sysident.models.realisation import delayed
from sysident.models.reduction import Balancing
from sysident.numerics.linalg import solve_least_squares
from sysident.numerics.optimiser import Minimum, minimise
from sysident.numerics.recursion import system_matrix

Method = Literal["prediction error", "simulation error", "reduced kernel ARX"]
_HORIZONS, _ARX_LAGS, _GAIN_ITERATIONS = (20, 6), 30, 15


class Rung(NamedTuple):
    """One structure, and the way in which it is fitted."""

    order: int
    method: Method
    feedthrough: bool


def rough_fit(start: StateSpaceTrial, iterations: int = 25) -> StateSpaceTrial:
    """Near enough to the minimum to compare structures."""
    tolerance = max(0.2, 2e-4 * start.structure.prepared.samples)
    return minimise(start, iterations=iterations, tolerance=tolerance).trial


def bic(trial: StateSpaceTrial) -> float:
    """On the scaled signals, and without the constant."""
    count = trial.structure.parameter_count(trial.predictor.order)
    return trial.loss + count * float(np.log(trial.structure.prepared.samples))


class Ladder:
    """The fit of any `Rung` to data without gaps.

    ``radii`` bound the poles of a fit by prediction error and by simulation error.
    """

    def __init__(
        self,
        prepared: Prepared,
        weighting: Weighting,
        radii: tuple[float | None, float | None] = (None, None),
    ) -> None:
        self.prepared, self._weighting, self.radii = prepared, weighting, radii
        self._structures: dict[tuple[bool, bool], Structure] = {}
        self._projections: dict[tuple[int, bool], Projection] = {}
        self._balancings: dict[bool, Balancing] = {}
        self.fits: dict[Rung, StateSpaceTrial] = {}

    def fit(self, rung: Rung, hint: Predictor | None = None) -> StateSpaceTrial:
        """The rung's model. Only a fit by prediction error has a K. ``hint`` is one more start."""
        if rung not in self.fits:
            reduced = rung.method == "reduced kernel ARX"
            self.fits[rung] = self._reduced(rung) if reduced else self._searched(rung, hint)
        return self.fits[rung]

    def finished(self, rung: Rung, whole: Prepared) -> Minimum[StateSpaceTrial]:
        """The rung's model with its K, fitted fully to ``whole``, of which this data is a part."""
        ladder = self if whole is self.prepared else Ladder(whole, self._weighting, self.radii)
        if rung.method == "reduced kernel ARX":
            return Minimum(ladder.predicting(rung, _GAIN_ITERATIONS), True, 0)
        found = minimise(
            StateSpaceTrial(ladder._structure(rung), self.fit(rung).predictor), tolerance=0.01
        )
        ladder.fits[rung] = found.trial
        return replace(found, trial=ladder.predicting(rung, _GAIN_ITERATIONS))

    def _structure(self, rung: Rung) -> Structure:
        noise = rung.method == "prediction error"
        structure = Structure(self.prepared, noise, rung.feedthrough, self.radii[not noise])
        return self._structures.setdefault((noise, rung.feedthrough), structure)

    def predicting(self, rung: Rung, iterations: int = 0) -> StateSpaceTrial:
        """The rung's model with a K, unless BIC finds that its errors are white without one."""
        trial = self.fit(rung)
        if trial.structure.noise or not np.isfinite(trial.loss):
            return trial
        return min(trial, with_noise_gain(trial, iterations), key=bic)

    def _searched(self, rung: Rung, hint: Predictor | None) -> StateSpaceTrial:
        """Search from the best start of this order, and from the next lower order's fit."""
        structure = self._structure(rung)
        starts = [
            subspace_trial(projection, structure, rung.order)
            for projection in self._projected(rung)
        ]
        starts += [
            StateSpaceTrial(structure, trial.predictor.fitted_to(structure))
            for other, trial in self.fits.items()
            if other.order == rung.order and np.isfinite(trial.loss)
        ]
        starts += [] if hint is None else [StateSpaceTrial(structure, hint)]
        found = [rough_fit(min(starts, key=_loss))]
        below = [
            trial
            for other, trial in self.fits.items()
            if other[1:] == rung[1:] and other.order < rung.order and np.isfinite(trial.loss)
        ]
        if below:
            predictor = min(below, key=_loss).predictor
            for pole in np.linspace(0.5, 0.8, rung.order - predictor.order - 1).tolist():
                predictor = predictor.grown(pole)
            slow = 1 - min(0.02, 10 / self.prepared.samples)
            grown = (StateSpaceTrial(structure, predictor.grown(pole)) for pole in (0.3, 0.9, slow))
            found.append(rough_fit(min(grown, key=_expected_loss)))
        return min(found, key=_loss)

    def _projected(self, rung: Rung) -> list[Projection]:
        horizons = dict.fromkeys(
            choose_horizon(self.prepared, rung.order, wanted) for wanted in _HORIZONS
        )
        for horizon in horizons:
            if (horizon, rung.feedthrough) not in self._projections:
                self._projections[horizon, rung.feedthrough] = project(
                    self.prepared, horizon, self._weighting, rung.feedthrough
                )
        return [self._projections[horizon, rung.feedthrough] for horizon in horizons]

    def _reduced(self, rung: Rung) -> StateSpaceTrial:
        prepared, ny, nu = self.prepared, self.prepared.ny, self.prepared.nu
        if rung.feedthrough not in self._balancings:
            lags = max(
                2, min(_ARX_LAGS, prepared.samples // (12 * len(prepared.bounds)), 200 // (ny + nu))
            )
            orders = checked_orders(ny, nu, na=lags, nb=lags, nk=int(not rung.feedthrough))
            system, K = scaled_system(prepared, fit_kernel_arx(prepared, orders))
            n = len(K)
            whole = delayed(
                system[:n, :n],
                system[:n, n:-1],
                system[n:, :n],
                system[n:, n:-1],
                0 * K,
                system[:n, -1],
                np.zeros((ny, nu)),
            )
            self._balancings[rung.feedthrough] = Balancing(
                whole, True, np.ones(nu + ny), np.ones(ny)
            )
        part = self._balancings[rung.feedthrough].reduced(rung.order)
        predictor = Predictor.of(system_matrix(part.A, part.B, part.C, part.D), part.K)
        return _with_best_offset(
            StateSpaceTrial(self._structure(rung), predictor.held(self.radii[0]))
        )


def _with_best_offset(trial: StateSpaceTrial) -> StateSpaceTrial:
    """A trial without K, shifted so that its errors have no mean."""
    data, predictor = trial.structure.prepared, trial.predictor
    if not data.offset or not np.isfinite(trial.loss):
        return trial
    matrix = predictor.matrix.copy()
    matrix[predictor.order :, -1] += trial.errors.sum(axis=0) / data.samples
    return StateSpaceTrial(trial.structure, Predictor(matrix, predictor.order))


def _loss(trial: StateSpaceTrial) -> float:
    return trial.loss if np.isfinite(trial.loss) else np.inf


def _expected_loss(trial: StateSpaceTrial) -> float:
    """After one Gauss-Newton step."""
    hessian, gradient = trial.normal_equations()
    return trial.loss - float(gradient @ solve_least_squares(hessian, gradient)[0])
