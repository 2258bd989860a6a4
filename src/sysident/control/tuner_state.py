"""What a self-tuner's kernels remember between samples."""

from typing import NamedTuple

from sysident.numerics.arrays import Array

# Entries of Tuner.notes.
(
    STARTED,
    DESIGNED,
    BIAS,  # the law's constant
    BAR,  # the least doubt since the last surprise; a new law must come near it
    LIMIT,  # the most doubt that is accepted
    CAUTION,  # ln of the factor on an automatic input weight
    POWER,  # the recent mean of (y - r)²
    QUIET,  # the loop is at rest while POWER is below this
    ALARM,  # and failing once POWER passes this, if it is set
    USUAL,  # the largest square of a set-point step, or of the output's swing while probing
    SWING,  # the input's size at the first design
    RESTS,  # the plant is stable without feedback
    SAFE_INPUT,  # where to probe if the loop fails
    FAILURES,
    WAIT,  # samples left for a burst to die away
    SUSPECTS,  # samples left in which the gain and the load are not freed again
    NOTES,
) = range(17)


class Tuner(NamedTuple):
    """``law`` holds R, S and T, and ``past`` the signals u, y and r that they multiply."""

    law: Array
    past: Array
    designed_for: Array  # the parameters behind the law
    notes: Array
    na: int
    nb: int
    nc: int
    nk: int
    direct: bool  # the parameters are R (nb) and then S (na)
    supervised: bool
    pauses: bool  # learning stops while the loop is at rest
    weighs: bool  # the input's weight is automatic
    foresees: bool  # the model gives levels, and the law has integral action
