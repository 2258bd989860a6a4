"""Linear equations with process noise: the Kalman filter's exact likelihood."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import block_diag, expm

from sysident.greybox.dynamics import Stretch, initial_state, windows
from sysident.greybox.linear_dynamics import SampledSystem, drivers
from sysident.greybox.output_error import Meter, best_shift
from sysident.greybox.problem import Problem, joined
from sysident.greybox.trial import Block, Evaluation, Objective
from sysident.numerics.arrays import Array, Mask
from sysident.numerics.kalman import GapFilter

_LOG_RANGE = 9.0  # how far a noise level may move from its nominal size
_STEP = 1e-6


def sampled_noise(A: Array, intensities: Array, dt: float) -> Array:
    """The covariance that white noise of these intensities builds up in one sample.

    Van Loan's exponential overflows on fast modes, so it takes a short step that is then doubled.
    """
    order, size = len(A), float(intensities.max()) or 1.0
    doublings = int(np.ceil(np.log2(np.abs(A).sum() * dt + 1)))
    block = np.zeros((2 * order, 2 * order))
    block[:order, :order], block[order:, order:] = -A, A.T
    block[:order, order:] = np.diag((intensities / size) ** 2)
    whole = expm(block * (dt / 2**doublings))
    step = whole[order:, order:].T
    covariance = step @ whole[:order, order:]
    for _ in range(doublings):
        covariance, step = covariance + step @ covariance @ step.T, step @ step
    return np.asarray(covariance * size**2)


class Kalman:
    """The filter for given noise: ``levels`` are those of the states, then of the outputs."""

    def __init__(self, system: SampledSystem, levels: Array, dt: float) -> None:
        self.system, order = system, system.order
        process = sampled_noise(system.A, levels[:order], dt)
        self._noise = block_diag(process, np.diag(levels[order:] ** 2))

    def forcing(self, stretch: Stretch) -> Array:
        """What the inputs and constants add to [x⁺; y] at each sample."""
        rest = self.system.matrix[:, self.system.order :]
        forcing: Array = drivers(stretch) @ rest[:, :-1].T
        forcing += rest[:, -1]
        return forcing

    def run(self, state: Array, stretch: Stretch, **options: bool) -> GapFilter:
        """Filter from a known state."""
        transition, C = self.system.transition, self.system.C
        return GapFilter(
            transition, C, self._noise, self.forcing(stretch), stretch.y, state, **options
        )

    def best_state(self, state: Array, stretch: Stretch) -> tuple[Array, Array, float]:
        """The likeliest initial state, its whitened innovations, and their log-determinant."""
        run = self.run(state, stretch, sensitivity=bool(stretch.free.any()))
        innovations, state = run.innovations, state.copy()
        if stretch.free.any():
            shift = np.zeros(len(state))
            shift[stretch.free] = best_shift(
                np.concatenate([run.by_state[stretch.free, rows], innovations[None, rows]])
                for rows in windows(len(stretch.y))
                if not rows.start or run.by_state[:, rows].any()
            )
            state += shift
            innovations = innovations + np.tensordot(shift, run.by_state, 1)
        return state, innovations, run.log_determinant


class PredictionError(Objective):
    """One-step errors, scaled so that their sum of squares ranks fits as the likelihood does.

    The unknowns are those of the problem, followed by the logarithm of each noise level over its
    ``nominal`` size, for the ``noisy`` states and the outputs. Their common factor is found from
    the errors, and the initial states are solved for at once.
    """

    floor = 1e-22

    def __init__(self, problem: Problem, noisy: Mask, nominal: Array, meter: Meter) -> None:
        self.problem, self._nominal, self.meter = problem, nominal, meter
        self._active = np.append(noisy, np.ones(len(problem.scale), dtype=bool))
        self.extra = int(self._active.sum())
        ranges = np.outer([-_LOG_RANGE, _LOG_RANGE], np.ones(self.extra))
        self.lower, self.upper = np.hstack([problem.limits(), ranges])
        self.counts, self._layout = np.array([problem.counts.sum()]), list(problem.layout())
        self._log_scale = 2 * float(problem.counts @ np.log(problem.scale))

    def levels(self, vector: Array) -> Array:
        """The standard deviations of the noise on the states and the outputs, but for a factor."""
        levels = np.zeros(len(self._active))
        levels[self._active] = self._nominal[self._active] * np.exp(vector[-self.extra :])
        return levels

    def innovations(self, vector: Array) -> tuple[Array, Array, float]:
        """The vector with its best initial states, the innovations, and their log-determinant."""
        problem, vector, parts, total = self.problem, vector.copy(), [], 0.0
        theta = vector[: problem.count]
        for stretch, _, own in self._layout:
            system = SampledSystem(problem.system, theta, problem.dt, stretch.ramped)
            if not (system.is_finite and np.abs(system.matrix).max() < 1e50):
                return vector, np.full((len(problem.y), len(problem.scale)), np.inf), 0.0
            start = initial_state(problem.system, theta, stretch.free, vector[own])[0]
            kalman = Kalman(system, self.levels(vector), problem.dt)
            state, innovations, determinant = kalman.best_state(start, stretch)
            vector[own], total = state[stretch.free], total + determinant
            self.meter.work += innovations.size * system.order**2 * 5
            parts.append(innovations)
        return vector, joined(parts), total

    def _errors(self, vector: Array) -> tuple[Array, Array]:
        vector, innovations, determinant = self.innovations(vector)
        factor = np.exp((determinant - self._log_scale) / (2 * self.counts[0]))
        return vector, innovations.reshape(-1, 1) * factor

    def evaluate(self, vector: Array) -> Evaluation:
        vector, errors = self._errors(vector)
        count = self.problem.count
        unknowns = np.append(np.arange(count), np.arange(len(vector) - self.extra, len(vector)))

        def blocks() -> Iterator[Block]:
            base = self._errors(vector)[1]
            slopes = np.empty((len(unknowns), *base.shape))
            for k, place in enumerate(unknowns):
                move = np.zeros(len(vector))
                move[place] = _STEP * ((abs(vector[place]) or 1.0) if k < count else 1.0)
                slopes[k] = (self._errors(vector + move)[1] - base) / move[place]
            for rows in windows(len(base)):
                yield Block(unknowns, rows, base[rows], slopes[:, rows])

        return Evaluation(vector, errors, blocks)
