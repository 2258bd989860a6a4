"""Maximum likelihood for switched modes with coloured noise or missing outputs."""

import itertools
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sysident.estimate.switched_search import NoiseLimits
from sysident.models.switched_form import filter_record
from sysident.numerics.arrays import Array, Indices, Mask
from sysident.numerics.linalg import inverse_information
from sysident.numerics.markov import long_run_shares, smooth_chain, transition_matrix
from sysident.numerics.mode_filter import Dynamics, Record, Sums, new_belief, run_filter

_LEAST_DIFFERENCE = 0.02  # between two modes' predictions, as a share of the noise variance


def numbered(free: Mask) -> Indices:
    """1, 2, 3... at the True entries and 0 elsewhere."""
    return np.asarray(np.cumsum(free).reshape(free.shape) * free)


class Problem(NamedTuple):
    """The record, the ``free`` (ny, regressors) coefficients of a mode, and limits on its noise."""

    record: Record
    free: Mask
    limits: NoiseLimits


class ModeTrial:
    """A trial for `minimise`: the laws take Gauss-Newton steps, the noises and chain EM steps.

    The derivatives hold the filter's gains and the modes' chances fixed, which is exact once the
    modes are certain and y is measured. ``penalty`` is BIC's for the noises. ``scores`` spares a
    run of the filter, and is overwritten.
    """

    def __init__(
        self, dynamics: Dynamics, problem: Problem, penalty: float, scores: Array | None = None
    ) -> None:
        self.dynamics, self.problem, self.penalty = dynamics, problem, penalty
        self.record, self.free = problem.record, problem.free
        scores = filter_record(dynamics, self.record)[0] if scores is None else scores
        self.posterior = smooth_chain(scores, dynamics.transitions, self.record.starts)
        self.loss = penalty - 2 * self.posterior.log_likelihood

    @cached_property
    def sums(self) -> Sums:
        """The filter's sums at this point, weighted by the posterior."""
        dynamics, chances = self.dynamics, self.posterior.chances
        places = numbered(np.broadcast_to(self.free, dynamics.laws.shape))
        count = int(places.max())
        sums = Sums(places, chances, np.zeros((count + 1,) * 2), np.zeros_like(dynamics.noises))
        belief = new_belief(long_run_shares(dynamics.transitions), len(dynamics.shift), count)
        unused = np.empty_like(chances), np.empty_like(self.record.y)
        run_filter(dynamics, self.record, 0, chances.shape[1], False, belief, sums, *unused)
        return sums

    @property
    def counts(self) -> Array:
        """The expected number of samples in each mode."""
        return np.asarray(self.posterior.chances @ ~np.isnan(self.record.known[-1]))

    def has_twins(self) -> bool:
        """Whether two modes follow one law. Such modes only describe the timing of the switches.

        Wald's statistic for their difference must pass BIC's penalty, and matter in practice.
        """
        laws, noises, counts = self.dynamics.laws[:, self.free], self.dynamics.noises, self.counts
        modes, size = laws.shape
        for i, j in itertools.combinations(range(modes), 2):
            blocks = self.sums.gram[1:, 1:].reshape(modes, size, modes, size)
            first, second, gap = blocks[i, :, i], blocks[j, :, j], laws[i] - laws[j]
            statistic = gap @ first @ inverse_information(first + second)[0] @ second @ gap
            sizes = counts[[i, j]] + 1e-9
            pooled = np.tensordot(sizes / sizes.sum(), noises[[i, j]], 1)
            statistic += sizes @ (
                np.linalg.slogdet(pooled)[1] - np.linalg.slogdet(noises[[i, j]])[1]
            )
            if statistic < max(size * np.log(counts.sum()), _LEAST_DIFFERENCE * sizes.min()):
                return True
        return False

    def normal_equations(self) -> tuple[Array, Array]:
        return self.sums.gram[1:, 1:], self.sums.gram[0, 1:]

    def moved(self, step: Array) -> ModeTrial:
        dynamics, posterior = self.dynamics, self.posterior
        noises, penalty = self.problem.limits.noises(self.sums.spread, self.counts)
        laws = dynamics.laws + np.append(0.0, step)[self.sums.places]
        dynamics = dynamics._replace(laws=laws, noises=noises)
        if not dynamics.gate.any():
            dynamics = dynamics._replace(transitions=transition_matrix(posterior.counts))
        return ModeTrial(dynamics, self.problem, penalty)
