"""State-space fits of rising order, each started from convex models and from its neighbours."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from sysident.data.preparation import Prepared
from sysident.estimate.noise_gain import with_noise_gain
from sysident.estimate.predictor import Predictor, Structure
from sysident.estimate.projection import Projection, Weighting
from sysident.estimate.reductions import balanced_kernel_arx, balanced_mean, reduced_trial
from sysident.estimate.statespace_search import StateSpaceTrial, bic
from sysident.estimate.subspace_fit import choose_horizon, project, subspace_trial
from sysident.models.reduction import Balancing
from sysident.numerics.linalg import solve_least_squares
from sysident.numerics.optimiser import Minimum, minimise

Method = Literal["prediction error", "simulation error", "reduced kernel ARX", "reduced average"]
_HORIZONS, _GAIN_ITERATIONS = (20, 6), 15


class Rung(NamedTuple):
    """One structure, and the way in which it is fitted."""

    order: int
    method: Method
    feedthrough: bool

    @property
    def is_reduced(self) -> bool:
        return self.method.startswith("reduced")


def rough_fit(start: StateSpaceTrial) -> StateSpaceTrial:
    """Near enough to the minimum to compare structures."""
    tolerance = max(0.2, 2e-4 * start.structure.prepared.samples)
    return minimise(start, iterations=25, tolerance=tolerance).trial


class Ladder:
    """The fit of any `Rung` to data without gaps. The poles stay inside ``radius``, if given."""

    def __init__(
        self, prepared: Prepared, weighting: Weighting, radius: float | None = None
    ) -> None:
        self.prepared, self._weighting, self.radius = prepared, weighting, radius
        self._structures: dict[tuple[bool, bool], Structure] = {}
        self._projections: dict[tuple[int, bool], Projection] = {}
        self._balancings: dict[tuple[Method, bool], Balancing] = {}
        self.fits: dict[Rung, StateSpaceTrial] = {}

    def fit(self, rung: Rung, hint: Predictor | None = None) -> StateSpaceTrial:
        """The rung's model. Only a fit by prediction error has a K. ``hint`` is one more start."""
        if rung not in self.fits:
            self.fits[rung] = self._reduced(rung) if rung.is_reduced else self._searched(rung, hint)
        return self.fits[rung]

    def bound(self, radius: float) -> None:
        """Keep the poles inside ``radius`` from now on. Fits that already do are kept."""
        self.radius, self._structures = radius, {}
        self.fits = {
            rung: trial
            for rung, trial in self.fits.items()
            if trial.predictor.pole_radius() <= radius
        }

    def average(self, rungs: Sequence[Rung]) -> None:
        """Make the mean of these rungs' models the one that "reduced average" cuts down."""
        systems = [self.fit(rung).predictor.innovations_form()[0] for rung in rungs]
        key: tuple[Method, bool] = "reduced average", any(rung.feedthrough for rung in rungs)
        self._balancings[key] = balanced_mean(systems, self.prepared.ny)

    def finished(self, rung: Rung, whole: Prepared) -> Minimum[StateSpaceTrial]:
        """The rung's model with its K, fitted fully to ``whole``, of which this data is a part."""
        ladder = self if whole is self.prepared else Ladder(whole, self._weighting, self.radius)
        if rung.method == "reduced average":
            ladder._balancings = self._balancings
        if rung.is_reduced:
            return Minimum(ladder.predicting(rung, _GAIN_ITERATIONS), True, 0)
        start = StateSpaceTrial(ladder._structure(rung), self.fit(rung).predictor)
        found = minimise(start, tolerance=max(0.01, 1e-5 * whole.samples))
        ladder.fits[rung] = found.trial
        return replace(found, trial=ladder.predicting(rung, _GAIN_ITERATIONS))

    def _structure(self, rung: Rung) -> Structure:
        noise = rung.method == "prediction error"
        structure = Structure(self.prepared, noise, rung.feedthrough, self.radius)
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
        starts = [min(starts, key=_loss)]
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
            starts.append(min(grown, key=_expected_loss))
        return min(map(rough_fit, starts), key=_loss)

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
        key = rung.method, rung.feedthrough
        if key not in self._balancings:
            self._balancings[key] = balanced_kernel_arx(self.prepared, rung.feedthrough)
        return reduced_trial(self._balancings[key], rung.order, self._structure(rung))


def _loss(trial: StateSpaceTrial) -> float:
    return trial.loss if np.isfinite(trial.loss) else np.inf


def _expected_loss(trial: StateSpaceTrial) -> float:
    """After one Gauss-Newton step."""
    if not np.isfinite(trial.loss):
        return np.inf
    hessian, gradient = trial.normal_equations()
    return trial.loss - float(gradient @ solve_least_squares(hessian, gradient)[0])
