"""The interacting-multiple-model filter of a switched regression.

In mode j, y(t) = laws[j] [x(t); known(t)] + v(t). The state x holds past outputs and past noise,
which are uncertain after a missing sample or a doubtful mode. Each mode has one Kalman filter,
started at every sample from the mixture of all (Blom and Bar-Shalom's method). For ARX modes
without gaps the state is certain, and the filter is exact.
"""

import math
from typing import NamedTuple

import numpy as np

from sysident.numerics.arrays import Array, Indices, Mask
from sysident.numerics.compiled import kernel, vector_kernel
from sysident.numerics.markov import TINY_CHANCE
from sysident.numerics.steps import step_kernel, vector_step_kernel


class Dynamics(NamedTuple):
    """``laws`` (modes, ny, regressors), ``noises`` (modes, ny, ny), and what picks the next mode.

    The chance of mode j after i is ``transitions[i, j]`` times exp(``gate[j]`` · regressors),
    normalised. The next state is the entries ``shift`` of [x; y(t); v(t)].
    """

    laws: Array
    noises: Array
    transitions: Array
    gate: Array
    shift: Indices


class Record(NamedTuple):
    """Outputs ``y`` (ny, N), and ``known`` (count, N): lagged inputs and then a 1.

    In place of the 1, NaN marks a sample that no law can explain, because it lacks its history.
    ``starts`` is True where an experiment begins.
    """

    y: Array
    known: Array
    starts: Mask

    @property
    def rows(self) -> int:
        """The number of samples that have an output for a law to explain."""
        return int((~np.isnan(self.known[-1]) & ~np.isnan(self.y).all(axis=0)).sum())


class Belief(NamedTuple):
    """Each mode's chance, and the state's mean and covariance given that mode.

    ``means`` is (modes, states, 1 + parameters): the mean, and then its derivatives.
    """

    chances: Array
    means: Array
    covariances: Array


class Sums(NamedTuple):
    """What the filter adds up, under the mode ``weights`` (modes, N), for a Gauss-Newton step.

    ``places`` has the shape of the laws, and numbers the free coefficients from 1. ``gram`` is
    that of the whitened [error, its derivatives], and ``spread`` (modes, ny, ny) that of v.
    """

    places: Indices
    weights: Array
    gram: Array
    spread: Array


def new_belief(chances: Array, states: int, parameters: int = 0) -> Belief:
    """A belief before any sample. The first samples have no history, and so replace its state."""
    modes = len(chances)
    means, covariances = (
        np.zeros((modes, states, 1 + parameters)),
        np.zeros((modes, states, states)),
    )
    return Belief(chances.copy(), means, covariances)


def no_sums() -> Sums:
    """For a run that estimates nothing."""
    return Sums(np.zeros((0, 0, 0), np.int64), *(np.zeros((0,) * rank) for rank in (2, 2, 3)))


@vector_kernel
def run_filter(
    dynamics: Dynamics,
    record: Record,
    low: int,
    high: int,
    blind: bool,
    belief: Belief,
    sums: Sums,
    scores: Array,
    predictions: Array,
) -> None:
    """Move the belief over the samples low..high, without looking at the outputs if ``blind``.

    It fills in each mode's log-likelihood ``scores`` (modes, N), and ``predictions`` (ny, N).
    """
    laws, noises, transitions, gate, shift = dynamics
    y, known, starts = record
    chances, means, covariances = belief
    places, weights, gram, spread = sums
    modes, ny, _ = laws.shape
    states, columns = means.shape[1:]
    size, noise = states + 2 * ny, states + ny
    z, Z = np.zeros((modes, size, columns)), np.zeros((modes, size, size))
    priors, pulls, guesses = np.zeros(modes), np.zeros(modes), np.zeros((modes, ny))
    row, gain = np.zeros(columns), np.zeros(size)
    gated = False
    for value in gate.flat:
        gated = gated or value != 0.0
    for t in range(low, high):
        explained = not math.isnan(known[-1, t])
        if starts[t] and t > 0:
            for j in range(modes):
                chances[j] = 1.0 / modes
        for j in range(modes):
            priors[j] = _mix(chances, means, covariances, transitions, j, z, Z)
            if explained:
                _extend(laws, noises, places, known, t, j, z, Z)
            pulls[j] = 0.0
            if explained and gated:
                for a in range(gate.shape[1]):
                    pulls[j] += gate[j, a] * (z[j, a, 0] if a < states else known[a - states, t])
            for o in range(ny):
                guesses[j, o] = z[j, states + o, 0]
                if not explained:  # any value is possible, and says nothing about the noise
                    Z[j, states + o, states + o] = 1.0
                for p in range(ny):
                    Z[j, noise + o, noise + p] = noises[j, o, p]
        normaliser = _reweigh(priors, pulls) if gated else 0.0
        for o in range(ny):
            predictions[o, t] = 0.0 if explained else math.nan
            for j in range(modes):
                predictions[o, t] += priors[j] * guesses[j, o]
        for j in range(modes):
            weight = weights[j, t] if columns > 1 and explained else 0.0
            fit = 0.0
            for o in range(ny):
                if blind or math.isnan(y[o, t]):
                    continue
                variance = _measure(z, Z, j, states + o, y[o, t], row, gain)
                if explained:
                    fit -= 0.5 * (row[0] ** 2 / variance + math.log(variance))
                if weight > 1e-5:
                    for a in range(columns):
                        entry = weight * row[a] / variance
                        for b in range(columns):
                            gram[a, b] += entry * row[b]
            scores[j, t], pulls[j], chances[j] = fit + pulls[j] - normaliser, fit, priors[j]
            if weight > 0:
                for o in range(noise, size):
                    for p in range(noise, size):
                        moment = z[j, o, 0] * z[j, p, 0] + Z[j, o, p]
                        spread[j, o - noise, p - noise] += weight * moment
            for a in range(states):
                for c in range(columns):
                    means[j, a, c] = z[j, shift[a], c]
                for b in range(states):
                    covariances[j, a, b] = Z[j, shift[a], shift[b]]
        _reweigh(chances, pulls)


@vector_step_kernel
def _mix(
    chances: Array, means: Array, covariances: Array, transitions: Array, j: int, z: Array, Z: Array
) -> float:
    """Start mode j's state from those of the modes that may precede it; return j's chance."""
    modes, states, columns = means.shape
    prior = 0.0
    for i in range(modes):
        prior += chances[i] * (transitions[i, j] + TINY_CHANCE)
    for a in range(z.shape[1]):
        for c in range(columns):
            z[j, a, c] = 0.0
        for b in range(z.shape[1]):
            Z[j, a, b] = 0.0
    for i in range(modes):
        share = chances[i] * (transitions[i, j] + TINY_CHANCE) / prior
        if share > 1e-17:
            for a in range(states):
                for c in range(columns):
                    z[j, a, c] += share * means[i, a, c]
    for i in range(modes):
        share = chances[i] * (transitions[i, j] + TINY_CHANCE) / prior
        if share > 1e-17:
            for a in range(states):
                gap = means[i, a, 0] - z[j, a, 0]
                for b in range(states):
                    apart = gap * (means[i, b, 0] - z[j, b, 0])
                    Z[j, a, b] += share * (covariances[i, a, b] + apart)
    return prior


@vector_step_kernel
def _extend(
    laws: Array, noises: Array, places: Indices, known: Array, t: int, j: int, z: Array, Z: Array
) -> None:
    """Append y(t) by mode j's law to the state's mean z and covariance Z."""
    ny, columns = laws.shape[1], z.shape[2]
    states = z.shape[1] - 2 * ny
    for o in range(ny):
        k = states + o
        for a in range(laws.shape[2]):
            value = z[j, a, 0] if a < states else known[a - states, t]
            z[j, k, 0] += laws[j, o, a] * value
            if columns > 1 and places[j, o, a]:
                z[j, k, places[j, o, a]] += value
        for a in range(states):
            for c in range(1, columns):
                z[j, k, c] += laws[j, o, a] * z[j, a, c]
            for b in range(states):
                Z[j, k, b] += laws[j, o, a] * Z[j, a, b]
        for b in range(states):
            Z[j, b, k] = Z[j, k, b]
        for p in range(ny):
            total = Z[j, k, states + ny + p] = Z[j, states + ny + p, k] = noises[j, o, p]
            for b in range(states):
                total += Z[j, k, b] * laws[j, p, b]
            Z[j, k, states + p] = total


@vector_step_kernel
def _measure(z: Array, Z: Array, j: int, k: int, value: float, row: Array, gain: Array) -> float:
    """Condition on entry k. Leaves the error and its derivatives in ``row``; gives its variance."""
    size, columns = z.shape[1:]
    variance = max(Z[j, k, k], 1e-16)
    for c in range(columns):
        row[c] = -z[j, k, c]
    row[0] += value
    for a in range(size):
        gain[a] = Z[j, k, a]
    for a in range(size):
        pull = gain[a] / variance
        for c in range(columns):
            z[j, a, c] += pull * row[c]
        for b in range(size):
            Z[j, a, b] -= pull * gain[b]
    z[j, k, 0] = value
    for a in range(size):
        Z[j, a, k] = Z[j, k, a] = 0.0
    return float(variance)


@step_kernel
def _reweigh(chances: Array, logs: Array) -> float:
    """Multiply by exp(logs) and normalise; return the logarithm of what was divided out."""
    peak, total = -math.inf, 0.0
    for j in range(len(logs)):
        peak = max(peak, logs[j])
    for j in range(len(logs)):
        chances[j] *= math.exp(max(logs[j] - peak, -300.0))
        total += chances[j]
    for j in range(len(logs)):
        chances[j] /= total
    return peak + math.log(total)


@kernel
def look_ahead(
    dynamics: Dynamics, record: Record, steps: int, belief: Belief, sums: Sums, out: Array
) -> None:
    """Fill ``out`` (ny, N) with predictions from the outputs ``steps`` samples earlier."""
    size = out.shape[1]
    scores, guesses = np.zeros((len(belief.chances), size)), np.zeros(out.shape)
    fresh = True
    for t in range(size):
        if math.isnan(record.known[-1, t]):
            fresh = True
        elif fresh or t + steps <= size:
            twin = Belief(belief.chances.copy(), belief.means.copy(), belief.covariances.copy())
            stop = min(t + steps, size)
            run_filter(dynamics, record, t, stop, steps > 0, twin, sums, scores, guesses)
            for later in range(t if fresh else stop - 1, stop):
                for o in range(len(out)):
                    out[o, later] = guesses[o, later]
            fresh = False
        run_filter(dynamics, record, t, t + 1, steps < 0, belief, sums, scores, guesses)
