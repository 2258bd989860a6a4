"""Run equations at known parameters: simulation, state estimation, equilibrium and prediction."""

from dataclasses import replace

import numpy as np

from sysident.errors import ModelError
from sysident.greybox.dynamics import Stretch, integrate
from sysident.greybox.equations import Equations
from sysident.greybox.expression import numbers
from sysident.greybox.innovations import Kalman
from sysident.greybox.linear_dynamics import SampledSystem, drivers
from sysident.greybox.output_error import OutputError
from sysident.greybox.problem import Problem, algebraic_start, joined
from sysident.greybox.trial import Trial
from sysident.numerics.arrays import Array
from sysident.numerics.linalg import solve_least_squares
from sysident.numerics.recursion import run_system


class Response:
    """Any equations, by integration. With no noise model, a prediction is a simulation."""

    def __init__(self, equations: Equations, theta: Array) -> None:
        self._equations, self._system, self._theta = equations, equations.system, theta
        self._algebraic = algebraic_start(equations)

    def simulate(self, state: Array, stretch: Stretch) -> tuple[Array, Array]:
        """The outputs and the states."""
        runs = list(integrate(self._system, self._theta, state[None], stretch, self._algebraic))
        y = joined([run.y for run in runs])
        return np.where(np.isnan(y), np.inf, y), joined([run.states for run in runs])

    def predict(self, state: Array, stretch: Stretch, steps: int) -> tuple[Array, Array]:
        """The outputs from measurements ``steps`` samples old, and the one-step states."""
        return self.simulate(state, stretch)

    def estimate(self, usual: Array, stretch: Stretch, filtered: bool) -> Array:
        """The initial state that fits best, over a horizon that grows from the first samples."""
        measured = np.flatnonzero(~np.isnan(stretch.y).all(axis=1))
        if not len(measured):
            return usual
        whole, count = Problem.of_stretch(self._equations, stretch), len(self._theta)
        held = np.ones(count, dtype=bool)
        vectors = [
            np.append(self._theta, state) for state in (whole.observed(stretch, usual), usual)
        ]
        length = 8 * len(usual)
        while True:
            objective = OutputError(whole.on([stretch.part(0, measured[:length][-1] + 1)]))
            objective.lower[:count], objective.upper[:count] = -np.inf, np.inf
            trials = [Trial(objective, vector, held=held) for vector in vectors]
            best = min(trials, key=lambda trial: trial.loss).descend(20, 1e-3).trial.vector
            if length >= len(measured):
                return best[count:]
            vectors, length = [best, *vectors], 8 * length

    def tangent(self, state: Array, u: Array) -> tuple[Array, Array]:
        """[dx/dt; y] at a point, and its slopes [[A, B], [C, D]]."""
        system, algebraic = self._system, np.zeros(0)
        if system.z:
            probe = replace(system, outputs=tuple(system.z))
            point = Stretch(np.zeros(1), u[None], u[None], False, np.zeros(len(state), dtype=bool))
            algebraic = next(integrate(probe, self._theta, state[None], point, self._algebraic)).y[
                0
            ]
        roots = system.rates + system.outputs
        slopes = [node for column in system.slopes(roots, system.x + system.u) for node in column]
        values = np.array(
            numbers([*roots, *slopes], np.concatenate([state, algebraic, u, self._theta]))
        )
        return values[: len(roots)], values[len(roots) :].reshape(-1, len(roots)).T

    @np.errstate(all="ignore")
    def steady(self, usual: Array, u: Array, span: float) -> Array:
        """The equilibrium under a constant input: Newton's method, from where the state settles."""
        order, free = len(usual), np.zeros(len(usual), dtype=bool)
        holding = np.tile(u, (101, 1))
        stretch = Stretch(np.linspace(0, span, 101), holding, holding, False, free)
        settled = Response.simulate(self, usual, stretch)[1][-1]
        for state in (usual, settled) if self._system.is_linear else (settled, usual):
            for _ in range(50):
                values, slopes = self.tangent(state, u)
                if not np.isfinite(slopes.sum() + values.sum()):
                    break
                A, rates = slopes[:order, :order], values[:order]
                sizes = np.abs(slopes[:order]) @ np.abs(np.append(state, u))
                if (np.abs(rates) <= 1e-11 * sizes + 1e-100).all():
                    return state
                used = A.any(axis=1)
                rows = np.abs(A[used]).max(axis=1)
                step = solve_least_squares(A[used] / rows[:, None], rates[used] / rows, 1e-14)[0]
                state = state - step
        raise ModelError(
            f"no equilibrium was found for the input {u.tolist()}, as when a plant integrates; "
            "pass a state instead"
        )


class LinearResponse(Response):
    """Linear equations, sampled exactly. ``noise`` is that of the states, then of the outputs."""

    def __init__(
        self, equations: Equations, theta: Array, noise: Array, dt: float, ramped: bool
    ) -> None:
        super().__init__(equations, theta)
        self._sampled = SampledSystem(self._system, theta, dt, ramped)
        self._noise, self._dt = noise, dt

    def _kalman(self, filtered: bool) -> Kalman:
        noise = self._noise.copy()
        noise[: self._sampled.order] *= filtered
        return Kalman(self._sampled, noise, self._dt)

    def simulate(self, state: Array, stretch: Stretch) -> tuple[Array, Array]:
        y = self._sampled.outputs(state, stretch)
        return np.where(np.isnan(y), np.inf, y), self._sampled.states(state, drivers(stretch))

    def estimate(self, usual: Array, stretch: Stretch, filtered: bool) -> Array:
        return self._kalman(filtered).best_state(usual, stretch)[0]

    def predict(self, state: Array, stretch: Stretch, steps: int) -> tuple[Array, Array]:
        system, order, kalman = self._sampled, self._sampled.order, self._kalman(True)
        if steps >= len(stretch.y) or not self._noise[:order].any():
            return self.simulate(state, stretch)
        corrections = kalman.run(state, stretch, record=True).corrections
        forcing = kalman.forcing(stretch)
        identity, zeros = np.eye(order), np.zeros((order, 1))
        rows = np.block([[system.transition, identity, zeros], [identity, 0 * identity, zeros]])
        states = run_system(rows, state, forcing[:, :order] + corrections)[0]
        # Take out what the last steps - 1 measurements have added to each state.
        y, seen = states @ system.C.T + forcing[:, order:], system.C
        for lag in range(1, steps):
            y[lag:] -= corrections[:-lag] @ seen.T
            seen = seen @ system.transition
        return y, states
