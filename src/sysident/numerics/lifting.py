"""A long linear recursion, twelve samples at a time, so that matrix products do the work."""

import numpy as np

from sysident.numerics.arrays import TINY, Array, Indices
from sysident.numerics.compiled import vector_kernel

_LIFT, _BLOCKS = 12, 128
_MOST_GROWTH = 10.0  # in a power of A; past it, rounding could move poles that lie close together


@vector_kernel
def run_lifted(
    system: Array,
    states: Array,
    samples: Array,
    level: Array,
    places: Indices,
    stride: int,
    starts: Indices,
    rows: Indices,
    out: Array,
) -> None:
    """Fill as many whole blocks of each (start, stop) in ``rows`` of ``out`` as it safely can.

    The arguments are those of the plain recursion. ``states``, ``starts`` and ``rows`` move on to
    where it must take over.
    """
    order, channels = states.shape[1], len(places)
    later, reading = _lifted(system, order)
    for i in range(order):
        for j in range(order):
            if not abs(later[i, j]) < _MOST_GROWTH:
                return
    room = np.ones((_BLOCKS, len(later)))
    for k in range(len(starts)):
        state = states[k]
        while rows[k, 1] - rows[k, 0] >= _LIFT:
            blocks = room[: (rows[k, 1] - rows[k, 0]) // _LIFT]
            for row in range(len(blocks)):
                now = (starts[k] + row * _LIFT) * stride
                for i in range(order):
                    blocks[row, i] = 0.0
                for channel in range(channels):
                    first, place = np.uint64(order + channel * _LIFT), places[channel] + now
                    for t in range(_LIFT):
                        value = samples[np.uint64(place + t * stride)]
                        blocks[row, first + np.uint64(t)] = value - level[channel]
            pushes = np.dot(blocks, later)
            for row in range(len(blocks)):
                for i in range(order):
                    blocks[row, i] = state[i]
                for i in range(order):
                    total = pushes[row, i]
                    for j in range(order):
                        total += later[j, i] * blocks[row, j]
                    state[i] = 0.0 if abs(total) < TINY else total
            count = _LIFT * len(blocks)
            part = out[rows[k, 0] : rows[k, 0] + count]
            np.dot(blocks, reading, part.reshape(len(blocks), reading.shape[1]))
            starts[k] += count
            rows[k, 0] += count


@vector_kernel
def _lifted(system: Array, order: int) -> tuple[Array, Array]:
    """What [state, a block of each signal, 1] gives: the next block's state, and every output."""
    channels, outputs = system.shape[1] - order - 1, len(system) - order
    width = order + _LIFT * channels + 1
    state, both = np.zeros((order, width)), np.zeros((len(system), width))
    later, reading = np.zeros((width, order)), np.zeros((width, _LIFT * outputs))
    for i in range(order):
        state[i, i] = 1.0
    for t in range(_LIFT):
        for i in range(len(system)):
            for column in range(width):
                both[i, column] = 0.0
            for j in range(order):
                for column in range(width):
                    both[i, column] += system[i, j] * state[j, column]
            for channel in range(channels):
                both[i, order + channel * _LIFT + t] += system[i, order + channel]
            both[i, width - 1] += system[i, order + channels]
        for column in range(width):
            for i in range(order):
                later[column, i] = state[i, column] = both[i, column]
            for i in range(outputs):
                reading[column, t * outputs + i] = both[order + i, column]
    return later, reading
