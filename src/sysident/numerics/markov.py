"""The posterior of a hidden Markov chain, by scaled forward and backward passes."""

import math
from typing import NamedTuple

import numpy as np

from sysident.numerics.arrays import Array, Mask
from sysident.numerics.compiled import vector_kernel

TINY_CHANCE = 1e-100  # keeps a forbidden transition from making the data impossible


class Posterior(NamedTuple):
    """Each mode's ``chances`` (modes, N) given all samples, and the expected transitions."""

    log_likelihood: float
    chances: Array
    counts: Array


def smooth_chain(scores: Array, transitions: Array, starts: Mask) -> Posterior:
    """Smooth the log-likelihoods ``scores`` (modes, N), which are overwritten.

    ``transitions[i, j]`` is the chance that mode j follows mode i. Wherever ``starts`` is True,
    as it must be at the first sample, the chain begins afresh with all modes equally likely.
    """
    peaks = scores.max(axis=0)
    with np.errstate(invalid="ignore"):
        scores -= peaks
    np.exp(np.maximum(scores, -300.0, out=scores), out=scores)
    chances, counts = np.empty_like(scores), np.zeros_like(transitions)
    total = _forward_backward(scores, transitions + TINY_CHANCE, starts, chances, counts)
    return Posterior(total + float(peaks.sum()), chances, counts)


@vector_kernel
def _forward_backward(
    evidence: Array, transitions: Array, starts: Mask, chances: Array, counts: Array
) -> float:
    modes, size = evidence.shape
    log_likelihood, product = 0.0, 1.0
    for t in range(size):
        total = 0.0
        for j in range(modes):
            prior = 1.0 / modes
            if not starts[t]:
                prior = 0.0
                for i in range(modes):
                    prior += chances[i, t - 1] * transitions[i, j]
            chances[j, t] = prior * evidence[j, t]
            total += chances[j, t]
        inverse = 1.0 / total
        for j in range(modes):
            chances[j, t] *= inverse
            evidence[j, t] *= inverse
        product *= total
        if product < 1e-100:  # one logarithm serves many samples
            log_likelihood, product = log_likelihood + math.log(product), 1.0
    future, ahead = np.ones(modes), np.ones(modes)
    for t in range(size - 2, -1, -1):
        for j in range(modes):
            ahead[j], future[j] = future[j] * evidence[j, t + 1], 1.0
        if starts[t + 1]:
            continue
        for i in range(modes):
            total = 0.0
            for j in range(modes):
                flow = transitions[i, j] * ahead[j]
                counts[i, j] += chances[i, t] * flow
                total += flow
            future[i] = total
            chances[i, t] *= total
    return log_likelihood + math.log(product)


def transition_matrix(counts: Array) -> Array:
    """Transition chances from counts. A switch that was never seen stays possible."""
    padded = counts + 0.5 / len(counts)
    return np.asarray(padded / padded.sum(axis=1, keepdims=True))


def long_run_shares(transitions: Array) -> Array:
    """The share of time that the chain spends in each mode."""
    modes = len(transitions)
    balance = np.eye(modes) - (1 - 1e-10) * transitions.T
    shares = np.linalg.solve(balance, np.ones(modes))
    return np.asarray(shares / shares.sum())
