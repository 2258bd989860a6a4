"""How a self-tuner steers its estimator, so that a change in the plant is learned as one."""

import numpy as np

from sysident.control.rst_kernels import place
from sysident.control.tuner_state import SUSPECTS, SWING, Tuner
from sysident.numerics.compiled import kernel
from sysident.numerics.rls import (
    ALARM,
    NOISE,
    PERSISTENT,
    SAMPLES,
    THETA,
    add_covariance,
    add_prior,
)
from sysident.recursive.bank import SIZE, Bank, noise_of

_LEAST_NOISE = 0.003  # of the input's effect on one sample: clean data prove no more than that
_PINNING_NOISE = 0.01  # likewise
_SUSPECT = 0.7 * PERSISTENT  # one more large error would reset the estimator
_FREEDOM = 100.0  # the relative variance of a freed parameter
_GRACE = 200.0  # samples in which a second run of errors shows that more has changed


@kernel
def believed_noise(tuner: Tuner, bank: Bank) -> float:
    """The noise variance, or the least that is believed."""
    return float(max(noise_of(bank, 0), (_LEAST_NOISE * _effect(tuner, bank)) ** 2))


@kernel
def steer(tuner: Tuner, bank: Bank, noise: float) -> None:
    """Adjust a least-squares estimate of A and B after a sample."""
    state, dials, notes = bank.states[0], bank.dials[0], tuner.notes
    effect, unit = _effect(tuner, bank), bank.noise or 1.0
    # On clean data a spare order stays free, and would hide a change as a factor common to A and
    # B. Noise would pin it down; so does this prior, on one coefficient at a time.
    j, dials[NOISE] = int(dials[SAMPLES]) % tuner.na, noise
    add_prior(state, j, state[THETA, j], tuner.na * (_PINNING_NOISE * effect) ** 2 / unit)
    # The gain and the load are the likeliest causes of a run of errors, and two samples give both.
    if dials[ALARM] > _SUSPECT and not notes[SUSPECTS]:
        causes = np.zeros((2, state.shape[1]))
        place(causes[0], tuner.na, state[THETA, tuner.na : tuner.na + tuner.nb], 1.0)
        causes[1, -1] = effect * bank.centred
        add_covariance(state, causes, _FREEDOM * unit / noise)
        notes[SUSPECTS] = _GRACE
    notes[SUSPECTS] = max(notes[SUSPECTS] - 1.0, 0.0)


@kernel
def _effect(tuner: Tuner, bank: Bank) -> float:
    """How far the input's swing can move the output in one sample."""
    effect, first = 0.0, 0 if tuner.direct else tuner.na
    for j in range(first, first + tuner.nb):
        effect += abs(bank.states[0, THETA, j]) * (tuner.notes[SWING] or bank.book[SIZE, 1])
    return effect
