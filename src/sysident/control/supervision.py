"""A self-tuner's supervisor: when to learn, when to believe a new law, and when to give up."""

import math

import numpy as np

from sysident.control.adaptive import NOISE_KNOWN
from sysident.control.law_checks import Plant, R, U, Y, forecast, is_close, is_stable, sensitivity
from sysident.control.rst_kernels import SOUND, UNCONTROLLABLE, scaled
from sysident.control.tuner_learning import believed_noise, steer
from sysident.control.tuner_state import (
    ALARM,
    BAR,
    CAUTION,
    DESIGNED,
    FAILURES,
    LIMIT,
    POWER,
    QUIET,
    RESTS,
    SAFE_INPUT,
    SWING,
    USUAL,
    WAIT,
    Tuner,
)
from sysident.numerics.arrays import Array
from sysident.numerics.compiled import kernel
from sysident.numerics.filters import is_inside
from sysident.numerics.rls import THETA, is_starved, spread_along
from sysident.recursive.bank import SIZE, Bank, knows_noise, noise_of
from sysident.recursive.laws import LAW, LEAST_SQUARES

# Verdicts, after those of a design.
TOO_EARLY, UNEXCITED, DOUBTFUL, FAILED, FAILED_BEFORE, UNTIMELY, TIGHT = range(3, 10)
_UPSETS, _NEUTRAL, _RESCUES = range(3)
_CERTAIN, _TOLERABLE, _LAST_RESORT = 0.05, 0.15, 0.7  # levels of doubt
_SLACK = 2.0  # times the least doubt so far
_MOST_CAUTION = 8.0
_GAIN_MARGIN = 2.5  # an automatic weight rises until the loop around a stable plant has it
_RECENT, _PATIENCE = 10.0, 50.0  # samples
_AT_REST = 4.0  # noise variances
_GROWTH = 10.0  # of the error's power, in a loop that seems unstable, before that is believed
_RUNAWAY = 400.0  # times the usual power: a failure, whatever the estimate says
_SURPRISE = 5.0  # standard errors by which the estimate must move to contradict the last design
_HIGHEST_PEAK = 100.0  # of the sensitivity function
_WORSE, _FAR_WORSE = 1.2, 2.0  # ratios of two laws' forecast errors


@kernel
def is_at_rest(past: Array, notes: Array) -> bool:
    """Follow the size of the control error, and say whether noise explains it."""
    notes[POWER] += (min((past[Y, 0] - past[R, 1]) ** 2, 1e200) - notes[POWER]) / _RECENT
    notes[USUAL] = max(notes[USUAL], min((past[R, 1] - past[R, 2]) ** 2, 1e200))
    if notes[POWER] <= notes[USUAL] and not notes[ALARM]:
        notes[SAFE_INPUT] += (past[U, 1] - notes[SAFE_INPUT]) / (2.0 * _PATIENCE)
    return bool(notes[POWER] < notes[QUIET])


@kernel
def note_design(tuner: Tuner, bank: Bank, A: Array) -> None:
    """Record that a law has been adopted for the present estimate."""
    notes = tuner.notes
    if not notes[DESIGNED]:
        notes[RESTS] = not tuner.direct and is_inside(A, 1.0)
        notes[BAR] = notes[BAR] or _TOLERABLE
        notes[USUAL] = max(notes[USUAL], 10.0 * notes[POWER] / _RUNAWAY)
    if not notes[SWING]:
        notes[SWING] = bank.book[SIZE, 1]
        notes[USUAL] = max(notes[USUAL], bank.book[SIZE, 0] ** 2)
    notes[DESIGNED], notes[ALARM] = 1.0, 0.0
    for j in range(len(tuner.designed_for)):
        tuner.designed_for[j] = bank.states[0, THETA, j]


@kernel
def judge(tuner: Tuner, bank: Bank, plant: Plant, law: Array, verdict: int) -> int:
    """The verdict on a new ``law``, given that of its design."""
    state, notes, (A, B, _) = bank.states[0], tuner.notes, plant
    least_squares, noise = bank.dials[0, LAW] == LEAST_SQUARES, believed_noise(tuner, bank)
    notes[QUIET] = _AT_REST * noise * tuner.pauses * notes[DESIGNED]
    if bank.drift.shape[1]:
        noise = noise_of(bank, 0)  # a drift's share of the covariance has no floor
    elif notes[DESIGNED] and least_squares and tuner.na and not tuner.direct:
        steer(tuner, bank, noise)
    scale = noise / (bank.noise or 1.0)  # turns P into the covariance
    contradicted = notes[DESIGNED] > 0 and not (
        least_squares and knows_noise(bank, NOISE_KNOWN) and _agrees(tuner, bank, scale)
    )
    failing = notes[DESIGNED] > 0 and _is_failing(tuner, A, B, contradicted)
    if _gives_up(notes, failing):
        return FAILED
    # A gradient law has no covariance to show that it has settled, so it gets more time.
    if not (failing or knows_noise(bank, NOISE_KNOWN * (1 if least_squares else state.shape[1]))):
        return TOO_EARLY
    notes[WAIT] = max(notes[WAIT] - 1.0, 0.0) * (notes[POWER] > 0.1 * _RUNAWAY * notes[USUAL])
    if notes[WAIT]:
        return FAILED_BEFORE
    if verdict != SOUND:
        return verdict
    if tuner.direct:
        leading = scaled(np.ones(1), 1.0 / state[THETA, 0], state.shape[1])
        spread, gap = spread_along(state, leading), 0.0
    else:
        spread, peak, gap = sensitivity(state, plant, tuner.nk, law, tuner.law)
        if not peak < _HIGHEST_PEAK:
            return UNCONTROLLABLE
    if failing or not least_squares:
        return SOUND
    return _weigh(tuner, bank, plant, law, math.sqrt(scale * spread), gap, contradicted)


@kernel
def _weigh(
    tuner: Tuner, bank: Bank, plant: Plant, law: Array, doubt: float, gap: float, contradicted: bool
) -> int:
    """The verdict on a law that differs by ``gap`` from one that has not failed."""
    notes, outlook = tuner.notes, _outlook(tuner, plant, law)
    if outlook == _UPSETS:
        return UNTIMELY
    starved = is_starved(bank.states[0], bank.dials[0])
    needed = outlook == _RESCUES or not notes[DESIGNED]
    # A doubtful law is still the better one if the last is surely further from right.
    better = contradicted and doubt < min(gap / 2.0, _LAST_RESORT)
    if not (_is_convincing(notes, doubt, starved, contradicted, needed) or better):
        return UNEXCITED if starved else DOUBTFUL
    guarded = tuner.weighs and (notes[RESTS] or is_inside(plant.A, 1.0))
    if guarded and not is_stable(plant.A, plant.B, law, _GAIN_MARGIN):
        notes[CAUTION] = min(notes[CAUTION] + 0.2, _MOST_CAUTION)
        return TIGHT if notes[CAUTION] < _MOST_CAUTION else SOUND
    return SOUND


@kernel
def _outlook(tuner: Tuner, plant: Plant, law: Array) -> int:
    """How the errors to come would compare, by the estimate, if the new law took over now."""
    if not (tuner.foresees and tuner.notes[DESIGNED]) or is_close(law, tuner.law):
        return _NEUTRAL
    keep, switch = forecast(plant, tuner.law, tuner.past), forecast(plant, law, tuner.past)
    if switch > _WORSE * keep + _RECENT * tuner.notes[QUIET]:
        return _UPSETS
    return _RESCUES if keep > _FAR_WORSE * switch + tuner.notes[USUAL] else _NEUTRAL


@kernel
def _gives_up(notes: Array, failing: bool) -> bool:
    """Whether to open the loop. An unstable plant is left to itself only after a runaway."""
    runaway = 0 < _RUNAWAY * notes[USUAL] < notes[POWER]
    if not (notes[DESIGNED] and (runaway or (failing and notes[RESTS]))):
        return False
    notes[DESIGNED] = notes[ALARM] = notes[QUIET] = notes[LIMIT] = 0.0
    notes[WAIT] = _PATIENCE * (notes[RESTS] + notes[FAILURES] ** 2)
    notes[FAILURES] += 1.0
    notes[CAUTION] = min(notes[CAUTION] + 1.0, _MOST_CAUTION)
    return True


@kernel
def _is_convincing(
    notes: Array, doubt: float, starved: bool, contradicted: bool, needed: bool
) -> bool:
    """Whether to accept this doubt. A tuner that needs a law grows tolerant and cautious."""
    notes[LIMIT] = max(notes[LIMIT], _TOLERABLE)
    if contradicted or needed:
        notes[BAR] = notes[LIMIT]
    bar = notes[BAR] if starved else min(max(_SLACK * notes[BAR], _CERTAIN), notes[LIMIT])
    if doubt <= bar:
        notes[BAR] = min(doubt, notes[BAR])
        notes[LIMIT] = min(notes[LIMIT], _SLACK * doubt)
        notes[CAUTION] = max(notes[CAUTION] - 0.05 * (doubt < _CERTAIN), 0.0)
    elif needed:
        notes[LIMIT] = min(1.01 * notes[LIMIT], _LAST_RESORT)
        notes[CAUTION] = min(notes[CAUTION] + 0.05, _MOST_CAUTION)
    return bool(doubt <= bar)


@kernel
def _is_failing(tuner: Tuner, A: Array, B: Array, contradicted: bool) -> bool:
    """Whether the estimate calls the loop unstable, and the error has since grown to prove it."""
    notes = tuner.notes
    stable = not tuner.direct and is_stable(A, B, tuner.law, 1.0)
    if stable or tuner.past[R, 1] != tuner.past[R, 2]:
        notes[ALARM] = 0.0
    elif contradicted and not notes[ALARM]:
        notes[ALARM] = _GROWTH * notes[POWER]
    return bool(0 < notes[ALARM] < notes[POWER])


@kernel
def _agrees(tuner: Tuner, bank: Bank, scale: float) -> bool:
    """Whether the estimate still explains the latest sample as it did at the last design."""
    gap, phi = 0.0, bank.phi[0]
    for j in range(len(phi)):
        gap += phi[j] * (bank.states[0, THETA, j] - tuner.designed_for[j])
    return bool(gap**2 <= _SURPRISE**2 * scale * spread_along(bank.states[0], phi))
